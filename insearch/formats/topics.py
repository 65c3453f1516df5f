"""Topics files: NIST's XML, or JSON as `[{"id", "object" | "person" | "place": [EXAMPLE], "concept", "text"}]`."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from insearch.errors import InputError
from insearch.formats.nist import parse_topics
from insearch.media.files import file_named, is_named_as_video
from insearch.media.text import read_text
from insearch.retrieval.phrases import Phrase
from insearch.search.example import Example
from insearch.search.query import CONCEPT, EXAMPLE_KINDS, KINDS, clauses_of

Topic = dict[str, Any]
"""Lists of `Example`s by kind, and of strings under `concept`, `keywords` and `text`. None of them is empty."""

MAX_BYTES = 16 << 20

_WORDS = ("keywords", "text")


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
        for file in (file for kind in EXAMPLE_KINDS for one in topic.get(kind, ()) for file in (one.source, one.mask)):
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
        _check_keys(where, entry, ("id", *EXAMPLE_KINDS, CONCEPT, *_WORDS))
        lists = {kind: entry[kind] for kind in EXAMPLE_KINDS if entry.get(kind)}
        words = {key: found for key in _WORDS if (found := _phrases(where, key, entry.get(key)))}
        words |= {CONCEPT: _concepts(where, entry[CONCEPT])} if entry.get(CONCEPT) else {}
        if not (lists or words.keys() - {"keywords"}) or not all(isinstance(given, list) for given in lists.values()):
            wanted = "a list of examples under 'object', 'person' or 'place', or a 'text' or a 'concept'"
            raise InputError(f"{where} needs {wanted}")
        found_examples = {kind: [_example(where, one, folder) for one in given] for kind, given in lists.items()}
        yield where, entry.get("id"), {**found_examples, **words}


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entry: dict[str, Any] = {}
    for key, value in pairs:
        if key in entry:
            raise ValueError(f"the key {key!r:.40} is given twice in one object; put its values in one list")
        entry[key] = value
    return entry


def _concepts(where: str, given: Any) -> list[str]:
    try:
        return clauses_of({CONCEPT: given})[CONCEPT]
    except InputError as error:
        raise error.about(where) from None


def _phrases(where: str, key: str, given: Any) -> list[str]:
    """One string or a list of them, without the blank ones."""
    phrases = [] if given is None else given if isinstance(given, list) else [given]
    phrases = [phrase for phrase in phrases if not isinstance(phrase, str) or phrase.strip()]
    if len(phrases) > KINDS[key].most:
        raise InputError(f"{where} has {len(phrases)} strings under {key!r}; give up to {KINDS[key].most}")
    try:
        for phrase in phrases:
            Phrase(phrase)
    except InputError as error:
        raise error.about(f"{where}, under {key!r}") from None
    return phrases


def _example(where: str, entry: Any, folder: Path) -> Example:
    _check_keys(f"{where}: an example", entry, ("image", "video", "start", "end", "box", "mask"))
    source, mask = entry.get("image", entry.get("video")), entry.get("mask")
    if not isinstance(source, str) or ("image" in entry and "video" in entry) or not isinstance(mask, str | None):
        raise InputError(f"{where}: an example needs one path under 'image' or 'video', and at most one under 'mask'")
    if "" in (source, mask):
        raise InputError(f"{where}: an example has an empty path")
    box, start, end = map(entry.get, ("box", "start", "end"))
    if box is not None and not (isinstance(box, list) and len(box) == 4 and all(map(_is_number, box))):
        raise InputError(f"{where}: the box of {source} must be four numbers, [x1, y1, x2, y2], not {box!r:.80}")
    times = [time for time in (start, end) if time is not None]
    if not all(map(_is_number, times)) or times != sorted(times) or (is_named_as_video(source) and not times):
        raise InputError(f"{where}: {source} needs its 'start', and any later 'end', as a number of seconds")
    source, mask = _file(folder / source), _file(folder / mask) if mask else None
    return Example(source, box, mask, start, end)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < math.inf


def _file(path: Path) -> Path:
    return Path(file_named(path) or path)


def _check_keys(where: str, entry: Any, known: tuple[str, ...]) -> None:
    if not isinstance(entry, dict):
        raise InputError(f"{where} must be an object with the keys {', '.join(known)}")
    for key in entry:
        if key not in known:
            raise InputError(f"{where} has the key {key!r}; the known ones are {', '.join(known)}")
