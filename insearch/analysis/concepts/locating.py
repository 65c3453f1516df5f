"""A concept's place in each frame of some shots: the localisation subtask of TRECVID 2013."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from insearch.analysis.concepts.base import Locator
from insearch.collection import Collection, Shot
from insearch.media.picture import Picture

MAX_SIDE = 1024
"""The longer side, in pixels, at which frames are read for the detector."""


@dataclass(frozen=True)
class Location:
    shot: str
    time: float | None
    """The frame's time in seconds, or None for a photo."""
    box: list[int] | None
    """[x1, y1, x2, y2] in a picture of `size`; None where the detector finds nothing."""
    size: list[int]
    score: float
    """The detector's score, or 0 where it finds nothing."""


def locate(collection: Collection, locator: Locator, id: str, every: float) -> Iterator[Location]:
    for time, picture in _frames(collection, collection.shot(id), every):
        score, box = locator(picture.pixels)
        corners = np.rint(box * max(picture.size)).clip(0, picture.size * 2).astype(int).tolist() if score > 0 else None
        yield Location(id, time, corners, list(picture.size), max(score, 0))


def _frames(collection: Collection, shot: Shot, every: float) -> Iterator[tuple[float | None, Picture]]:
    from insearch.media.video import frames_on

    if shot.start is None or shot.end is None:
        yield None, collection.frame(shot.file_name, page=shot.number, max_side=MAX_SIDE)
        return
    seconds, frames = shot.end - shot.start, shot.last_frame - shot.first_frame + 1
    count = max(math.ceil(seconds / every), 1) if every * frames > seconds else frames
    times = [shot.start + seconds * (k + 0.5) / count for k in range(count)]
    yield from frames_on(collection.media(shot.file_name), times, MAX_SIDE, shot.end, shot.video_track)
