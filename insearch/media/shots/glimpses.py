"""Glimpses: the parts of frames between keyframes in which something like lettering has come to rest.

A name strap is too small and too brief to earn a keyframe, which every channel would pay for. So a frame is sampled
twice a second, and its strokes are the pixels with a steep horizontal gradient. Where many strokes have stood still
since the last sample, and weren't there before that, a band of the frame is kept unless a keyframe shows the same.
"""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from insearch.media.events import Event, Glimpse, Keyframe
from insearch.media.shots.frame import Pixels, Shown

E = TypeVar("E", bound=Event)

PERIOD = 0.5
"""Seconds between samples. Text that stands still for twice as long is in two of them."""
SIDE = 640
"""The longer side of a sample, in pixels. The sizes below are in those."""
STROKE = 40
"""The least difference across a stroke's edge, in grey levels. Where half of it is left, the stroke is still there."""
WINDOW, DENSITY = (32, 8), 0.15
"""New strokes must fill this share of a window that is about as large as a short word in a strap."""
MARGIN = 20
"""The rows that are kept above and below the strokes, for the rest of the letters and the space round them."""
QUALITY = 95
"""A glimpse waits for its keyframe as a JPEG, since an hour of slides or captions may have only one keyframe."""


class _Sighting(NamedTuple):
    glimpse: Glimpse
    shape: tuple[int, ...]
    """That of the sample."""
    strokes: np.ndarray
    signs: np.ndarray
    """The new strokes, as flat indices into the sample, and the sign of each one's gradient."""

    def is_in(self, keyframe: Keyframe) -> bool:
        import cv2

        grey = cv2.cvtColor(keyframe.picture.pixels, cv2.COLOR_RGB2GRAY)
        gradient = _gradient(cv2.resize(grey, self.shape[::-1], interpolation=cv2.INTER_AREA))
        lacking = np.zeros(self.shape, bool)
        lacking.flat[self.strokes] = _lacks(gradient.flat[self.strokes], self.signs)
        return not _dense(lacking).any()


class Watcher:
    """Watches one video track, or passes all on as it is unless `wanted`. `watched` may run ahead on another thread."""

    def __init__(self, wanted: bool) -> None:
        self._wanted = wanted
        self._sightings: collections.deque[_Sighting] = collections.deque()
        self._before = self._settled = np.empty((0, 0), np.int16)
        """The gradient of the last sample, and each pixel's as it was when it last stood still."""
        self._tick: float | None = None

    def watched(self, frames: Iterable[Shown]) -> Iterator[Shown]:
        for frame in frames:
            if self._wanted:
                self._look(*frame)
            yield frame

    def _look(self, time: float, end: float, pixels: Pixels) -> None:
        is_held = end - time > PERIOD  # as in a screen recording, where one frame may be all there is of a slide
        if time // PERIOD == self._tick and not is_held:
            return
        self._tick, gradient = time // PERIOD, _gradient(pixels.grey(SIDE))
        if gradient.shape != self._before.shape:
            self._before, self._settled = np.zeros_like(gradient), np.zeros_like(gradient)
        before, self._before, signs = gradient if is_held else self._before, gradient, np.sign(gradient)
        new = (np.abs(gradient) > STROKE) & ~_lacks(before, signs) & _lacks(self._settled, signs)
        np.copyto(self._settled, gradient, where=new | (np.abs(gradient - before) < STROKE // 2))
        if len(rows := np.flatnonzero(_dense(new))):
            glimpse = _band(time, pixels, (rows[0] - MARGIN) / len(new), (rows[-1] + MARGIN) / len(new))
            self._sightings.append(_Sighting(glimpse, new.shape, np.flatnonzero(new).astype(np.int32), signs[new]))

    def carried(self, events: Iterable[E], holds: Callable[[float], bool] = lambda _: True) -> Iterator[E | Keyframe]:
        """The track's events, in which each keyframe has the glimpses up to the next one, if `holds` their time."""
        if not self._wanted:
            yield from events
            return
        waiting: list[E] = []
        last: Keyframe | None = None
        for event in events:
            if isinstance(event, Keyframe):
                if last is not None:
                    yield self._loaded([last, event], event.time or 0, holds)
                yield from waiting
                last, waiting = event, []
            else:
                waiting.append(event)
        if last is not None:
            yield self._loaded([last], np.inf, holds)
        yield from waiting

    def _loaded(self, keyframes: list[Keyframe], until: float, holds: Callable[[float], bool]) -> Keyframe:
        """The first of `keyframes`, with the glimpses before the time `until` that none of them shows."""
        glimpses = []
        while self._sightings and self._sightings[0].glimpse.time < until:
            sighting = self._sightings.popleft()
            if holds(sighting.glimpse.time) and not any(map(sighting.is_in, keyframes)):
                glimpses.append(sighting.glimpse)
        return dataclasses.replace(keyframes[0], glimpses=tuple(glimpses))


def _gradient(grey: np.ndarray) -> np.ndarray:
    import cv2

    return cv2.Sobel(grey, cv2.CV_16S, 1, 0, ksize=1)


def _lacks(gradient: np.ndarray, signs: np.ndarray) -> np.ndarray:
    return gradient * signs < STROKE // 2


def _dense(strokes: np.ndarray) -> np.ndarray:
    """Which rows have a window that is full enough of strokes."""
    import cv2

    counts = cv2.boxFilter(strokes.view(np.uint8), cv2.CV_16U, WINDOW, normalize=False, borderType=cv2.BORDER_CONSTANT)
    return counts.max(axis=1) >= DENSITY * WINDOW[0] * WINDOW[1]


def _band(time: float, pixels: Pixels, top: float, bottom: float) -> Glimpse:
    """`top` and `bottom` are fractions of the frame's height. The band is as wide as the frame, so it cuts no line."""
    import cv2

    whole = pixels.picture().pixels
    first, last = max(int(top * len(whole)), 0), int(bottom * len(whole)) + 1
    jpeg = cv2.imencode(".jpg", whole[first:last, :, ::-1], (cv2.IMWRITE_JPEG_QUALITY, QUALITY))[1]
    return Glimpse(time, first, jpeg.tobytes())
