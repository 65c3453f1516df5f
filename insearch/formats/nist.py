"""TRECVID's instance search files: topic XML in, run XML out."""

import functools
import logging
import os
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from insearch.errors import InputError, concerning
from insearch.formats.trec import DEPTH
from insearch.media.files.finding import EXTENSIONS, is_named_as_video, name_key
from insearch.media.files.xmltree import read_xml
from insearch.search.example import Example

log = logging.getLogger(__name__)

MOST_FILES = 100_000
"""How many files the folder of examples may hold."""

_KINDS = {"OBJECT": "object", "PERSON": "person", "CHARACTER": "person", "LOCATION": "place"}
_IN_PLACE = re.compile(r"(?:find )?(?:shots of )?(.+?) ?(?: in | at |\+) ?(?:th(?:e|is) )?(.+?)\.?", re.IGNORECASE)
_DOING = re.compile(r"(?:[Ff]ind )?(?:shots of )?(.+?)(?: and | ?\+ ?| (?=[a-z]|\w*(?:ing\b|_)))(.+?)\.?")
"""A name ends at "and" or a plus, or before a word that is in lower case, ends in -ing or has an underscore."""
_NAME = re.compile(r"(?:[Ff]ind )?(?!(?:Th(?:e|is|ese|at)|An?)\b)((?:[A-Z][\w.'-]*)(?: [A-Z][\w.'-]*)*)")
_DTD = "http://www-nlpir.nist.gov/projects/tv2016/dtds/videoSearchResults.dtd"
"""The DTD of a run. Runs have had this form since 2016, when the attribute `condition` was dropped."""


def parse_topics(path: Path, text: str, folder: Path) -> Iterator[tuple[str, str | None, dict[str, Any]]]:
    """For each topic: how messages refer to it, its number, and its fields."""
    if not (elements := list(read_xml(path, text).iter("videoinstancetopic"))):
        raise InputError(f"{path}: it has no <videoInstanceTopic>")
    pictures = _Pictures(folder)
    for number, element in enumerate(elements, 1):
        where = f"{path}, topic {element.get('num', '').strip() or number}"
        with concerning(where):
            yield where, element.get("num"), _topic(element, pictures)


def _topic(element: ElementTree.Element, pictures: "_Pictures") -> dict[str, Any]:
    given = {name: " ".join(value.split())[:500] for name, value in element.attrib.items()}
    given, action = _without_action(given)
    sources = [image.get("src", "").strip() for image in element.iter("imageexample")]
    if not sources or not all(sources):
        raise InputError("it needs one or more <imageExample>, each with a src")
    kind, name, place = _subject(given, pictures)
    topic: dict[str, Any] = {kind: [pictures.example(source, masked=kind != "place") for source in sources]}
    if place:
        topic["place"] = pictures.of_place(place)
    if action:
        topic["description"] = [f"a person {action.replace('_', ' ').lower()}"]
    if kind == "person" and (named := _NAME.fullmatch(name)):
        topic["keywords"] = [named[1]]
    return topic


def _without_action(given: dict[str, str]) -> tuple[dict[str, str], str | None]:
    """A topic's attributes as if it asked only for its person, and what that person is doing, if it says so."""
    if "action" not in given and "ACTION" not in given.get("type", "").upper():
        return given, None
    both = _DOING.fullmatch(given.get("text", ""))
    if not (action := given.get("action") or (both and both[2])):
        raise InputError("it must name a person and an action, as 'Find Jim holding a glass' does")
    person = given.get("person") or (both[1] if both else given.get("text", ""))
    return given | {"type": "PERSON", "text": person, "person": person}, action


def _subject(given: Mapping[str, str], pictures: "_Pictures") -> tuple[str, str, str | None]:
    """The kind of the topic's own examples, what it calls them, and the place in which they are sought."""
    text, types = given.get("text", ""), re.findall("[A-Z]+", given.get("type", "").upper())
    kinds = {_KINDS.get(one) for one in types if one != "AND"}
    both = _IN_PLACE.fullmatch(text)
    place = given.get("location") or given.get("place")
    if kinds in ({"object"}, {"place"}):
        return str(kinds.pop()), text, None
    if not kinds <= {"person", "place"} or not (kinds or both or place or "person" in given):
        raise InputError(f"its type must be OBJECT, PERSON or LOCATION, not {given.get('type', '')!r}")
    # "Jim in the Pub" names a place, and "this man in a hat" doesn't.
    if not place and both and (kinds != {"person"} or _NAME.fullmatch(both[1]) or pictures.has_place(both[2])):
        place = both[2]
    if not place and "place" in kinds:
        raise InputError(f"its text must name a person and a place, as 'Find Jim in the Pub' does, not {text!r}")
    return "person", given.get("person") or (both[1] if both and place else text), place


class _Pictures:
    """The pictures anywhere under a folder, since NIST's archives each unpack into one of their own."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @functools.cached_property
    def _all(self) -> list[Path]:
        paths, seen, visited = [], 0, set()
        for parent, folders, names in os.walk(self._folder, followlinks=True):
            if (real := os.path.realpath(parent)) in visited:
                folders.clear()
                continue
            visited.add(real)
            folders[:] = sorted(name for name in folders if name[0] != ".")
            if (seen := seen + len(names) + 1) > MOST_FILES:
                raise InputError(f"{self._folder} holds over {MOST_FILES} files; name the examples' own folder")
            paths += [Path(parent, name) for name in names if name[0] != "." and not is_named_as_video(name)]
        return sorted(path for path in paths if path.suffix.lower() in EXTENSIONS)

    def example(self, source: str, masked: bool) -> Example:
        """`NAME.K.src.bmp` may have been converted to another format. Its mask is `NAME.K.mask` beside it."""
        path = self._folder / source
        if not os.path.isfile(path):  # noqa: PTH113 - never raises
            found = self._named(Path(source.replace("\\", "/")).stem)
            if len({one.parent for one in found}) != 1:
                fault = f"both in {found[0].parent} and in {found[-1].parent}" if found else f"not under {self._folder}"
                raise InputError(f"its example {source} is {fault}", advice="name the examples' folder with --examples")
            path = found[0]
        if not path.stem.lower().endswith(".src"):
            return Example(path)
        stem = f"{path.stem[:-4]}.mask"
        beside = (path.with_name(stem + suffix) for suffix in (".png", path.suffix, ".bmp"))
        mask = next(filter(os.path.isfile, beside), None)
        if mask is None and masked:
            if len(masks := self._named(stem)) != 1:
                raise InputError(f"its example {path} has no mask {stem}.png beside it")
            mask = masks[0]
        return Example(path, mask=mask)

    def _named(self, stem: str) -> list[Path]:
        return self._stems.get(name_key(stem), [])

    @functools.cached_property
    def _stems(self) -> dict[str, list[Path]]:
        stems: dict[str, list[Path]] = {}
        for path in self._all:
            stems.setdefault(name_key(path.stem), []).append(path)
        return stems

    @functools.cached_property
    def _places(self) -> dict[str, list[Path]]:
        """The pictures that may show each place, by the first part of their name and by the name of their folder."""
        places: dict[str, list[Path]] = {}
        for path in self._all:
            if ".mask." not in path.name.lower():
                for key in {_key(path.name.partition(".")[0]), _key(path.parent.name)}:
                    places.setdefault(key, []).append(path)
        return places

    def has_place(self, name: str) -> bool:
        return _key(name) in self._places

    def of_place(self, name: str) -> list[Example]:
        places, key = self._places, _key(name)
        if key not in places:
            masked = {_key(path.name.partition(".")[0]) for path in self._all if ".mask." in path.name.lower()}
            short = [one for one in places if one not in masked and _abbreviates(one, name)]
            if len(short) != 1:
                raise InputError(
                    f"there are no pictures of the place {name!r} under {self._folder}; "
                    f"name them {key}.1.src.png and so on, or put them in a folder named {key}"
                )
            log.warning("the pictures named %s are taken for the place %r", key := short[0], name)
        # A picture that is there in two formats counts once.
        return [Example(path) for path in {path.with_suffix(""): path for path in places[key]}.values()]


def _key(name: str) -> str:
    """The name without case, spaces, punctuation or accents."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", name.casefold())))


def _abbreviates(short: str, name: str) -> bool:
    """Whether `short` stands for `name`, as `laun` does for Laundrette and `lr1` for Living Room 1."""
    letters, number = short.rstrip("0123456789"), re.sub(r"\D", "", name)
    initials = "".join(word[0] for word in re.findall("[A-Z]?[a-z]+", name)).lower()
    begins = len(letters) >= 3 and _key(name).startswith(letters)
    return short[len(letters) :] == number and (begins or (len(letters) >= 2 and letters == initials))


def format_run_xml(
    results: Mapping[str, Sequence[tuple[str, float]]], seconds: Mapping[str, float], *, example_set: str = "A"
) -> str:
    """A fully automatic run, from each topic's shots and scores, best first, and the seconds that it took.

    `example_set` is A where only pictures were examples, and E where video was too. The text is ASCII.
    """
    root = ElementTree.Element("videoSearchResults")
    facts = {"pType": "F", "pid": "insearch", "priority": "1", "exampleSet": example_set}
    run = ElementTree.SubElement(root, "videoSearchRunResult", facts, desc="An automatic run of insearch")
    for id, hits in results.items():
        topic = ElementTree.SubElement(
            run, "videoSearchTopicResult", tNum=id, elapsedTime=f"{seconds[id]:.3f}", searcherId="insearch"
        )
        for rank, (shot, _) in enumerate(hits[:DEPTH], 1):
            ElementTree.SubElement(topic, "item", seqNum=str(rank), shotId=shot)
    ElementTree.indent(root)
    body = ElementTree.tostring(root, "us-ascii").decode()
    return f'<?xml version="1.0" encoding="ISO-8859-1"?>\n<!DOCTYPE videoSearchResults SYSTEM "{_DTD}">\n{body}\n'
