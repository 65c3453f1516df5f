"""Topics files: NIST's XML, or a JSON list of queries that each have an `id`."""

import functools
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from insearch.errors import InputError, concerning
from insearch.formats.nist import parse_topics
from insearch.media.files.finding import file_named, is_named_as_video
from insearch.media.files.text import read_text
from insearch.retrieval.phrases import Phrase
from insearch.search.example import Example
from insearch.search.query import FIELDS, KINDS, WORDS, Query
from insearch.search.query_json import check_keys, examples_in, from_json

Topic = dict[str, Any]
"""The arguments of a `Query`, without the empty ones. Each kind has a list."""

MAX_BYTES = 16 << 20
"""The largest topics file that is read."""


def read_topics(path: Path, examples: Path | None = None) -> dict[str, Topic]:
    """The topics by id. Their files are looked for under `examples`, or else beside the topics file."""
    text = read_text(path, MAX_BYTES)
    is_xml = text.lstrip().startswith("<") or path.suffix.lower() == ".xml"
    topics: dict[str, Topic] = {}
    for where, given, topic in (parse_topics if is_xml else _parse_json)(path, text, examples or path.parent):
        id = str(given).strip() if type(given) in (str, int) else ""
        if len(id.split()) != 1 or not id.isprintable() or id in topics:
            raise InputError(
                f"{where} needs {'a num' if is_xml else 'an id'} of its own, without spaces, not {given!r}"
            )
        topics[id] = topic
    return topics


def check_files(path: Path, topics: dict[str, Topic]) -> None:
    """Raises `InputError` unless every example and mask is there, so that a long run doesn't stop late."""
    for id, topic in topics.items():
        for file in (file for one in examples_in(topic) for file in (one.source, one.mask)):
            if file is not None and not file_named(file):
                raise InputError(
                    f"{path}, topic {id}: {file}: no such file", advice="name the examples' folder with --examples"
                )


def _parse_json(path: Path, text: str, folder: Path) -> Iterator[tuple[str, Any, Topic]]:
    try:
        entries = json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(entries, list) or not entries:
        raise InputError(f"{path} must hold a list of one or more topics")
    for number, entry in enumerate(entries, 1):
        where = f"{path}, topic {number}"
        check_keys(where, entry, ("id", *FIELDS))
        with concerning(where):
            yield where, entry.pop("id", None), _topic(entry, folder)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entry: dict[str, Any] = {}
    for key, value in pairs:
        if key in entry:
            raise ValueError(f"the key {key!r:.40} is given twice in one object; put its values in one list")
        entry[key] = value
    return entry


def _topic(document: dict[str, Any], folder: Path) -> Topic:
    """Checks all that can be checked without the index, so that a long run doesn't stop late."""
    topic = from_json(document, functools.partial(_example, folder))
    for name in (name for name, kind in KINDS.items() if kind.takes == WORDS):
        topic[name] = [phrase for phrase in topic[name] if phrase.strip()]
        with concerning(f"under {name!r}"):
            for phrase in topic[name]:
                Phrase(phrase)
    if all(KINDS[name].is_hint for name in Query(**topic).clauses()):
        wanted = ", ".join(name for name, kind in KINDS.items() if not kind.is_hint)
        raise InputError(f"it needs a list of examples or of strings under one of {wanted}")
    return {name: given for name, given in topic.items() if given}


def _example(folder: Path, entry: Any) -> Example:
    check_keys("an example", entry, ("image", "video", "start", "end", "box", "mask"))
    source, mask = entry.get("image", entry.get("video")), entry.get("mask")
    if not isinstance(source, str) or ("image" in entry and "video" in entry) or not isinstance(mask, str | None):
        raise InputError("an example needs one path under 'image' or 'video', and at most one under 'mask'")
    if "" in (source, mask):
        raise InputError("an example has an empty path")
    box, start, end = map(entry.get, ("box", "start", "end"))
    if box is not None and not (isinstance(box, list) and len(box) == 4 and all(map(_is_number, box))):
        raise InputError(f"the box of {source} must be four numbers, [x1, y1, x2, y2], not {box!r:.80}")
    times = [time for time in (start, end) if time is not None]
    if not all(map(_is_number, times)) or times != sorted(times) or (is_named_as_video(source) and not times):
        raise InputError(f"{source} needs its 'start', and any later 'end', as a number of seconds")
    return Example(_file(folder / source), box, _file(folder / mask) if mask else None, start, end)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < math.inf


def _file(path: Path) -> Path:
    return Path(file_named(path) or path)
