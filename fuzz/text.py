"""The readers of what people write: examples, topics, runs, tables and subtitles."""

import contextlib
import json
import math
import re
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import Any

from PIL import Image

from insearch.analysis.concepts.labels import Labels, read_boxes
from insearch.formats.topics import read_topics
from insearch.formats.trec import average_precisions, read_judgements, read_run
from insearch.media.shots.table import read_shot_table
from insearch.media.subtitles.reading import read_subtitles
from insearch.search.example import Example

SAMPLES = Path(__file__).parent / "samples"

_PIECES = [
    *"\0\r\n\t \"',;:.<>&{}[]\\/@#%-+\ufeff\u2028\u00b2\u0663\u0130",
    *["-1", "0", "1e999", "nan", "9" * 30, "9" * 5000, "a" * 5000, "&#0;", "&#99999999999;", "<![CDATA[", "-->"],
]
_VALUES = [None, True, -1, 0, 1, 65, 2**63, 10**400, 0.5, math.nan, "", "\0", "\ud800", "O", "V0", ">u4", "a" * 5000]


def mutated(text: str, random: Random) -> str:
    """With a few of its words, numbers and signs replaced, dropped, moved or repeated."""
    parts = re.findall(r"\d+|\w+|.", text, re.DOTALL)
    for _ in range(random.choice([1, 1, 2, 4, 8])):
        at, other = random.randrange(len(parts) + 1), random.randrange(len(parts) + 1)
        stretch, piece = parts[other : other + random.choice([1, 3, 30])], [random.choice(_PIECES)]
        parts[at : at + random.choice([0, 1, 1, 5])] = random.choice([[], piece, piece, stretch, stretch * 20])
    return "".join(parts)


def mutated_json(value: Any, random: Random) -> Any:
    """With one value replaced or dropped."""
    if not value or not isinstance(value, list | dict) or random.random() < 0.1:
        return random.choice([*_VALUES, [], {}, [value], [value, value]])
    key = random.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if random.random() < 0.1:
        del value[key]
    else:
        value[key] = mutated_json(value[key], random)
    return value


def _with_pictures(folder: Path) -> None:
    for name in ("a.png", "a@b.png", "jim.1.src.png", "jim.1.mask.png", "pub.1.src.png"):
        Image.new("L", (40, 30), 255).save(folder / name)


def _file(name: str, read: Callable[[Path], object]):
    def target(folder: Path):
        _with_pictures(folder)
        sound = (SAMPLES / name).read_text("utf-8")

        def case(random: Random) -> None:
            by_value = name.endswith(".json") and random.random() < 0.7
            text = json.dumps(mutated_json(json.loads(sound), random)) if by_value else mutated(sound, random)
            data = text.encode(random.choice([*["utf-8"] * 12, "utf-16", "cp1252"]), "replace")
            (folder / name).write_bytes(data[: random.randrange(len(data) + 1)] if random.random() < 0.1 else data)
            read(folder / name)

        return case

    return target


def _topics(path: Path) -> None:
    for topic in read_topics(path).values():
        for one in (one for given in topic.values() for one in given if isinstance(one, Example)):
            one.read(32)


def _subtitles(path: Path) -> None:
    path.with_name("talk.y4m").write_bytes(b"YUV4MPEG2 W2 H2 F25:1 Cmono\nFRAME\n1234")
    for cue in read_subtitles(str(path), str(path.with_name("talk.y4m"))).cues:
        assert 0 <= cue.start <= cue.end < math.inf and cue.text.encode(), cue


def _boxes(path: Path) -> None:
    for boxes in read_boxes(path).values():
        Labels.checked({}, boxes).arrays()


def _example(folder: Path):
    _with_pictures(folder)
    sound = ["a.png@2,3.5,30,20", "a@b.png@jim.1.mask.png", "a.png@1:02.5-70s@2,3,30,20"]

    def case(random: Random) -> None:
        with contextlib.chdir(folder):
            Example.parse(mutated(random.choice(sound), random)).read(32)

    return case


def _scored(run: Path, qrels: Path) -> None:
    assert all(0 <= score <= 1 for score in average_precisions(read_run(run), read_judgements(qrels)).values())


TARGETS = {
    "example": _example,
    "json_topics": _file("topics.json", _topics),
    "nist_topics": _file("topics.xml", _topics),
    "qrels": _file("qrels.txt", lambda path: _scored(SAMPLES / "run.txt", path)),
    "run": _file("run.txt", lambda path: _scored(path, SAMPLES / "qrels.txt")),
    "nist_run": _file("run.xml", lambda path: _scored(path, SAMPLES / "qrels.txt")),
    "boxes": _file("boxes.txt", _boxes),
    "shot_table": _file("shots.txt", lambda path: read_shot_table(path, SAMPLES / "videos.xml")),
    "video_list": _file("videos.xml", lambda path: read_shot_table(SAMPLES / "shots.txt", path)),
    **{kind: _file(f"talk.{kind}", _subtitles) for kind in ("srt", "vtt", "ass", "ttml", "sub", "smi", "sbv", "scc")},
}
