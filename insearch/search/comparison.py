"""Why a shot matches an example: the places in both that each channel takes for the same."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from insearch.channels.base import Channel
from insearch.channels.evidence import Pairs
from insearch.channels.target import Target
from insearch.errors import NotFoundError
from insearch.store.reader import Reader, ShotRecord, in_pixels


@dataclass(frozen=True)
class Comparison:
    """What one channel matched. All places are in pixels of the pictures as displayed."""

    channel: str
    keyframe: int
    """The one of the shot that matches best, for `Collection.thumbnail`."""
    time: float | None
    size: list[int]
    example_box: list[float]
    box: list[float]
    points: list[list[float]]
    """x and y in the example, then x and y in the keyframe; best first. Faces are compared whole, and have none."""


def compare(
    reader: Reader,
    channels: Mapping[str, Channel],
    features: Mapping[tuple[str, str], Any],
    bounds: np.ndarray,
    shot: str,
) -> list[Comparison]:
    """`features` are one example's, by kind and channel, and `bounds` is where its target lies."""
    if not (named := reader.shots_named([shot])):
        raise NotFoundError(f"the index has no shot {shot}; it may have been removed")
    commit, file, number = reader.settings()["commit"], named[-1].file, named[-1].number
    keyframes = reader.db.execute("SELECT id FROM keyframes WHERE file = ? AND shot = ?", (file, number))
    ids = np.array([id for (id,) in keyframes])
    found = {
        name: channels[name].compare(channels[name].store.open(reader.storage(name), commit), query, kind, ids)
        for (kind, name), query in features.items()
        if kind not in channels[name].supports
    }
    return [
        _comparison(name, pairs, bounds, reader.shots(np.array([(pairs.keyframe, file, number)]))[0])
        for name, pairs in found.items()
        if pairs
    ]


def bounds_of(target: Target, faces: np.ndarray) -> np.ndarray:
    """The box of the largest of `faces` that lies on the target, or else the target's own."""
    if len(faces := faces[target.contains((faces[:, :2] + faces[:, 2:]) / 2)]):
        return faces[(faces[:, 2] - faces[:, 0]).argmax()]
    return np.array(target.box or (0, 0, *target.whole.size), float)


def _comparison(channel: str, pairs: Pairs, bounds: np.ndarray, record: ShotRecord) -> Comparison:
    size = [record.width, record.height]
    points = np.hstack([bounds[:2] + pairs.example * (bounds[2:] - bounds[:2]), in_pixels([record], pairs.stored)])
    box = in_pixels([record], pairs.box[None])[0].clip(0, size * 2)
    places = (values.astype(float).round(1).tolist() for values in (bounds, box, points))
    return Comparison(channel, record.keyframe, record.time, size, *places)
