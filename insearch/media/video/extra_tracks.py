"""Which of a file's further video tracks are worth indexing.

Dashboard cameras, 360-degree cameras and multi-angle discs store each view as a track of its own. Other files carry a
small copy of the main track, as a proxy or as thumbnails. No flag marks such a copy, so the pictures are compared.
"""

from collections.abc import Iterator

import numpy as np

from insearch.media.shots.frame import Frame, numbered
from insearch.media.video.decoder import Video
from insearch.media.video.timeline import ROUNDING

_CELL = 4  # thumbnail pixels along each side of the cells whose mean colours are compared
_ALIKE = 12  # grey levels; scaling and coding change a cell by less
_LASTING = 0.5  # seconds; two tracks with different frame rates differ for less than this at a cut


def is_copy(track: Video, main: Video) -> bool:
    """Whether `track` is no larger than `main` and shows the same throughout. It stops at the first difference."""
    if not 0 < track.area <= main.area:
        return False
    alike, unlike_seconds = False, 0.0
    for frame, original in _side_by_side(numbered(track.frames()), numbered(main.frames())):
        if original is not None and _is_alike(frame, original):
            alike, unlike_seconds = True, 0.0
        elif (unlike_seconds := unlike_seconds + frame.end - frame.time) >= _LASTING:
            return False
    return alike


def _side_by_side(frames: Iterator[Frame], originals: Iterator[Frame]) -> Iterator[tuple[Frame, Frame | None]]:
    """Each frame with the original that is on screen when it appears, or with None once the originals have ended."""
    original = next(originals, None)
    for frame in frames:
        while original is not None and original.end <= frame.time + ROUNDING:
            original = next(originals, None)
        yield frame, original


def _is_alike(a: Frame, b: Frame) -> bool:
    difference = a.thumbnail.astype(np.float32) - b.thumbnail
    cells = difference.reshape(3, -1, _CELL, difference.shape[2] // _CELL, _CELL).mean(axis=(2, 4))
    return bool(np.abs(cells).max() <= _ALIKE)
