"""What a user says of a concept: its name, which shots show it, and where in them."""

import math
import numbers
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from insearch.analysis.concepts.base import TrainingSet
from insearch.errors import InputError
from insearch.media.files.text import read_rows
from insearch.native.arrayfile import Arrays
from insearch.retrieval.shots import file_and_number, shot_key
from insearch.store.reader import Reader

MOST_NAME = 200
"""The most characters in the name of a concept or a person."""
OVERHANG = 0.02
"""The share of a side by which a box may pass the picture's edge."""


class Box(NamedTuple):
    """Where an example shows a concept."""

    shot: str
    box: Sequence[float]
    """x1, y1, x2, y2 in pixels of the picture as displayed."""
    time: float | None = None
    """The time in a video, in seconds. The box is on the shot's nearest keyframe, or on its first if there is none."""


def checked_name(name: Any, whose: str = "a concept's") -> str:
    """A name, checked, and with its accents composed as a keyboard types them."""
    if not (isinstance(name, str) and name.isprintable() and name == name.strip() and 0 < len(name) <= MOST_NAME):
        wanted = f"1 to {MOST_NAME} printable characters with no space at either end"
        raise InputError(f"{whose} name must be {wanted}, not {name!r:.80}")
    return unicodedata.normalize("NFC", name)


def read_boxes(path: Path) -> dict[str, list[Box]]:
    """The boxes of each concept, from lines of `concept shot x1,y1,x2,y2`, followed by the seconds for a video."""
    boxes: dict[str, list[Box]] = {}
    for _, (name, box) in read_rows(path, "concept shot x1,y1,x2,y2 [seconds]", _parse_box):
        boxes.setdefault(name, []).append(box)
    return boxes


def _parse_box(fields: list[str]) -> tuple[str, Box]:
    name, shot, *rest = fields
    x1, y1, x2, y2, *time = map(float, " ".join(rest).replace(",", " ").split())
    if len(time) > 1 or (len(rest) > 3 and "," in "".join(rest)):
        raise ValueError("too many numbers, or decimal commas")
    return name, Box(shot, (x1, y1, x2, y2), *time)


class Labels(NamedTuple):
    """A concept's labels as they are stored. They name shots by id, so they outlast retraining and reindexing."""

    relevance: dict[str, int]
    """1 for an example, 0 for a counter-example and -1 for junk."""
    boxes: list[Box]

    @classmethod
    def checked(cls, relevance: Any, boxes: Iterable[Any]) -> Self:
        """A shot with a box is an example, unless it is labelled otherwise."""
        if not isinstance(relevance, Mapping):
            raise InputError(f"its labels must map shot ids to 1, 0 or -1, not {relevance!r:.80}")
        for shot, value in relevance.items():
            if not isinstance(shot, str) or not isinstance(value, numbers.Integral | np.bool_):
                raise InputError(f"its labels must map shot ids to 1, 0 or -1, not {shot!r:.80} to {value!r:.40}")
        signs = {shot: min(max(int(value), -1), 1) for shot, value in relevance.items()}
        checked = list(map(_checked_box, boxes))
        for box in checked:
            if signs.setdefault(box.shot, 1) != 1:
                raise InputError(f"{box.shot} has a box but isn't labelled as an example; drop one of the two")
        return cls(signs, checked)

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        shots = arrays["shots"].tobytes().decode().split("\0")
        rows = zip(arrays["boxed"].tolist(), arrays["boxes"].tolist(), strict=True)
        boxes = [Box(shots[at], row[:4], None if math.isnan(row[4]) else row[4]) for at, row in rows]
        return cls(dict(zip(shots, arrays["relevance"].tolist(), strict=False)), boxes)

    def arrays(self) -> Arrays:
        places = {shot: at for at, shot in enumerate(self.relevance)}
        return {
            "shots": np.frombuffer("\0".join(self.relevance).encode(), np.uint8),
            "relevance": np.array(list(self.relevance.values()), np.int8),
            "boxed": np.array([places[box.shot] for box in self.boxes], np.int64),
            "boxes": np.array([(*box.box, box.time) for box in self.boxes], float).reshape(-1, 5),
        }

    def counts(self) -> dict[str, int]:
        values = list(self.relevance.values())
        return {"examples": values.count(1), "counter_examples": values.count(0), "boxes": len(self.boxes)}

    def keys(self, reader: Reader) -> dict[str, int]:
        """The key of each labelled shot that the index has, by the shot's id."""
        return {shot.id: shot_key(shot.file, shot.number) for shot in reader.shots_named(list(self.relevance))}

    def only(self, keys: Mapping[str, int]) -> "Labels":
        relevance = {shot: value for shot, value in self.relevance.items() if shot in keys}
        return Labels(relevance, [box for box in self.boxes if box.shot in keys])

    def resolved(self, reader: Reader, keys: Mapping[str, int], strict: bool = False) -> TrainingSet:
        """The labels as a learner takes them. A box outside its picture is left out, or with `strict` refused."""
        right, wrong, junk = (
            np.unique(np.array([key for shot, key in keys.items() if self.relevance[shot] == value], np.int64))
            for value in (1, 0, -1)
        )
        placed = []
        for box in self.only(keys).boxes:
            try:
                placed.append(_placed(reader, keys[box.shot], box))
            except InputError:
                if strict:
                    raise
        boxed, boxes = np.array([id for id, _ in placed], np.int64), np.array([box for _, box in placed])
        return TrainingSet(right, wrong, junk, boxed, boxes.reshape(-1, 4))


def _checked_box(given: Any) -> Box:
    try:
        shot, corners, time = Box(*given)
        x1, y1, x2, y2 = map(float, corners)
        if isinstance(shot, str) and x1 < x2 and y1 < y2 and math.isfinite(x1 + y1 + x2 + y2 + (time or 0)):
            return Box(shot, (x1, y1, x2, y2), time)
    except (TypeError, ValueError):
        pass
    raise InputError(f"a box must be a shot, x1,y1,x2,y2 with x1 < x2 and y1 < y2, and any time, not {given!r:.120}")


def _placed(reader: Reader, key: int, box: Box) -> tuple[int, np.ndarray]:
    """The box's keyframe, and the box as fractions of its longer side."""
    query = """SELECT id, width, height FROM keyframes WHERE file = ? AND shot = ?
               ORDER BY abs(coalesce(time - ?, 0)), id"""
    for id, *size in reader.db.execute(query, (*file_and_number(key), box.time)):
        sides = np.tile(size, 2)
        if (abs(box.box / sides - 0.5) > 0.5 + OVERHANG).any():
            corners = ",".join(f"{value:g}" for value in box.box)
            raise InputError(f"box {corners} lies outside {box.shot} ({size[0]}x{size[1]}); give it in those pixels")
        return id, np.clip(box.box, 0, sides) / max(size)
    raise InputError(f"{box.shot} is blank, so it can't have a box; drop that box")
