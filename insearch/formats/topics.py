"""Topics files: `[{"id", "object" | "person" | "place": [{"image" | "video", "start", "end", "box", "mask"}]}]`."""

import json
from pathlib import Path
from typing import Any

from insearch.channels.base import KINDS
from insearch.errors import InputError
from insearch.media.text import read_text
from insearch.search.example import Example

Topic = dict[str, list[Example]]
"""Examples by kind: the arguments of `Index.search`."""


def read_topics(path: Path, examples: Path | None = None) -> dict[str, Topic]:
    """The topics by id. Their files are looked for under `examples`, or else beside the topics file."""
    try:
        entries = json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(entries, list) or not entries:
        raise InputError(f"{path} must hold a list of one or more topics")
    topics: dict[str, Topic] = {}
    for number, entry in enumerate(entries, 1):
        where = f"{path}, topic {number}"
        _check_keys(where, entry, ("id", *KINDS, "keywords"))
        id = str(entry["id"]).strip() if isinstance(entry.get("id"), str | int) else ""
        if len(id.split()) != 1 or id in topics:
            raise InputError(f"{where} needs an id of its own, without spaces, not {entry.get('id')!r}")
        lists = {kind: entry[kind] for kind in KINDS if entry.get(kind)}
        if not lists or not all(isinstance(given, list) for given in lists.values()):
            raise InputError(f"{where} needs a list of examples under 'object', 'person' or 'place'")
        folder = examples or path.parent
        topics[id] = {kind: [_example(where, one, folder) for one in given] for kind, given in lists.items()}
    return topics


def _example(where: str, entry: Any, folder: Path) -> Example:
    _check_keys(f"{where}: an example", entry, ("image", "video", "start", "end", "box", "mask"))
    source, mask = entry.get("image", entry.get("video")), entry.get("mask")
    if not isinstance(source, str) or ("image" in entry and "video" in entry) or not isinstance(mask, str | None):
        raise InputError(f"{where}: an example needs one path under 'image' or 'video', and at most one under 'mask'")
    return Example(
        folder / source, entry.get("box"), folder / mask if mask else None, entry.get("start"), entry.get("end")
    )


def _check_keys(where: str, entry: Any, known: tuple[str, ...]) -> None:
    if not isinstance(entry, dict):
        raise InputError(f"{where} must be an object with the keys {', '.join(known)}")
    for key in entry:
        if key not in known:
            raise InputError(f"{where} has the key {key!r}; the known ones are {', '.join(known)}")
