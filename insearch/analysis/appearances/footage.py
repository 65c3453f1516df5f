"""Reading a stretch of one video forwards or backwards, with no more than a few seconds of it in memory."""

import contextlib
import math
from collections.abc import Callable, Generator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from insearch.errors import MediaError
from insearch.media.picture import Picture, reading
from insearch.media.video.decoder import open_media
from insearch.media.video.timeline import ROUNDING

SIDE = 1280
"""Frames are read with at most so many pixels on their longer side."""
CHUNK = 24
"""To go backwards, so many of the frames that are wanted are decoded forwards and held at a time."""


class Frame(NamedTuple):
    start: float
    end: float
    picture: Picture


Frames = Generator[Frame, None, None]


@dataclass(frozen=True)
class Footage:
    path: Path
    video_track: int
    reached: Callable[[float], None]
    """Is told the time of each frame that is given."""

    def forwards(self, start: float, end: float, step: float) -> Frames:
        """The first and last of the frames that appear from `start` and before `end`, and one every `step` seconds."""
        with contextlib.closing(self._decoded(start, end, step)) as frames:
            for frame in frames:
                self.reached(frame.start)  # outside `reading`, which would blame the file for what this raises
                yield frame

    def _decoded(self, start: float, end: float, step: float) -> Frames:
        with reading(self.path), contextlib.closing(open_media(self.path, SIDE, video_track=self.video_track)) as media:
            if isinstance(media, Image.Image):
                raise MediaError(self.path, "a still picture has no times")
            due = start
            for appears, goes, pixels in media.frames(start + ROUNDING):
                is_last = goes >= end - ROUNDING
                if start - ROUNDING <= appears < end - ROUNDING and (is_last or appears >= due - ROUNDING):
                    due = appears + step
                    yield Frame(appears, goes, pixels.picture())
                if is_last:
                    return

    def backwards(self, start: float, end: float, step: float) -> Frames:
        """As `forwards`, from the last frame to the first."""
        length = max(CHUNK * step, 0.5)
        for chunk in range(math.ceil((end - start) / length)):
            until = end - chunk * length
            yield from reversed(list(self.forwards(max(until - length, start), until, step)))

    def at(self, time: float, end: float) -> Frame | None:
        """The first frame that appears from `time` and before `end`."""
        with contextlib.closing(self.forwards(time, end, 0)) as frames:
            return next(frames, None)
