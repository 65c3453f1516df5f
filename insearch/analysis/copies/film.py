"""A video as small grey frames at a fixed rate, which are decoded when they are asked for and kept for a while."""

import collections
import contextlib
import math
from collections.abc import Iterator

import cv2
import numpy as np
from PIL import Image

from insearch.errors import MediaError
from insearch.media.picture import FilePath, Picture, fit, reading
from insearch.media.shots.frame import Shown
from insearch.media.video.decoder import open_media

RATE = 25
"""Ticks a second. Tick n has the frame that is on screen at (n + 0.5) / RATE seconds, whatever the video's own rate."""
SIDE = 192
"""The longer side of a small frame in pixels. An inset of a third of it still fills an `Overlap`'s grid."""
KEPT = 70 * RATE
"""How many ticks stay in memory, which is about 40 MB."""
SEEK = 10 * RATE
"""A tick that is further ahead than this is reached by seeking, and not by decoding up to it."""


def small(pixels: np.ndarray) -> np.ndarray:
    """An RGB picture as a small grey frame."""
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    return cv2.resize(grey, fit((grey.shape[1], grey.shape[0]), SIDE), interpolation=cv2.INTER_AREA)


class Film:
    """One video track. `max_side` is the size of the pictures that `samples` gives."""

    def __init__(self, path: FilePath, video_track: int = 0, max_side: int = SIDE) -> None:
        self._path, self._video_track, self._max_side = path, video_track, max_side
        self._frames: dict[int, np.ndarray] = {}
        self._decoded: Iterator[Shown] = iter(())
        self._opened = contextlib.ExitStack()
        self._next = self._length = self._next_sample = math.inf
        self._period, self._samples = 0, collections.deque[tuple[int, Picture]]()
        self.fraction = 0.0
        """How far into the file decoding has got."""
        self.damage: str | None = None

    def close(self) -> None:
        """Close the file. It is opened again if more frames are asked for."""
        self._opened.close()
        self._next = math.inf

    def frames(self, ticks: range) -> dict[int, np.ndarray]:
        """The small frames of those of the rising `ticks` that the video has."""
        found = {}
        for tick in ticks:
            if 0 <= tick < self._length and tick not in self._frames:
                self._read(tick, min(ticks[-1], tick + RATE))
            if tick in self._frames:
                found[tick] = self._frames[tick]
        return found

    def samples(self, period: int) -> Iterator[tuple[int, Picture]]:
        """A tick and its picture every `period` ticks. They come from the same decoding as `frames`."""
        self._period, self._next_sample = period, period // 2
        while self._samples or self._next_sample < self._length:
            if self._samples:
                yield self._samples.popleft()
            else:
                self._read(int(self._next_sample), int(self._next_sample))

    def _read(self, tick: int, last: int) -> None:
        """Decode from a tick to the `last` one. Frames that come before it are kept too."""
        with reading(self._path):
            if not self._next <= tick <= self._next + SEEK:
                self._seek(tick)
            for shown in self._decoded:
                self._keep(shown, max(tick, int(self._next)))
                if self._next > last:
                    return
            if self._next == -1:
                raise MediaError(self._path, "no frame of it can be decoded")
            self._length, self._next = self._next, math.inf
            self.damage = self._media.damage()

    def _seek(self, tick: int) -> None:
        self._opened.close()
        media = open_media(self._path, self._max_side, video_track=self._video_track)
        self._opened.callback(media.close)
        if isinstance(media, Image.Image):
            raise MediaError(self._path, "it is a still picture")
        self._media, self._decoded, self._next = media, media.frames(tick / RATE if tick > RATE else 0), -1

    def _keep(self, shown: Shown, wanted: int) -> None:
        """A video's first frame also stands for the time before it."""
        start, end, pixels = shown
        first, self._next = math.ceil(start * RATE - 0.5), max(math.ceil(end * RATE - 0.5), 0)
        first = max(min(first, wanted), wanted - KEPT // 2)
        ticks = range(first, min(self._next, first + KEPT // 2 + 1))
        if ticks and not all(tick in self._frames for tick in ticks):
            self._frames |= dict.fromkeys(ticks, pixels.grey(SIDE))
            while len(self._frames) > KEPT:
                del self._frames[next(iter(self._frames))]
        if ticks and first <= self._next_sample < self._next:
            picture = pixels.picture()
            while self._next_sample < self._next:
                self._samples.append((int(self._next_sample), picture))
                self._next_sample += self._period
        self.fraction = max(self.fraction, self._media.fraction())
