"""Dividing a video into parts that are read separately, and together give the shots and keyframes of the whole.

A part has the takes that begin in its range of frames. Its reader starts a little early, so that the detectors are in
the state that they would have had, and reads on to the end of its last take. Nothing carries over between takes. The
numbers of frames come from a count of packets, which may be wrong, so each part tells at which frame it entered and
left: a part is right if it entered where the one before it left.
"""

import bisect
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from insearch.media.shots.frame import Frame

T = TypeVar("T")

LEAD_IN = 12.0
"""Seconds that are decoded before a part. The stages that mark boundaries look back 0.4 s, 2.2 s and 8 s in turn."""


class FramePosition(NamedTuple):
    """A frame's number, and its time in seconds."""

    number: int
    time: float


class Part(NamedTuple):
    """The takes of a video that begin between the frames `first` and `stop`."""

    first: int
    stop: float
    """The first frame of the next part, or infinity."""
    lead_in: FramePosition | None
    """Where decoding starts, unless at the start of the file."""


WHOLE = Part(0, math.inf, None)


class Seam(NamedTuple):
    """An event with the first frame of a part or, if `leaving`, of the next part. It is None if there is none."""

    mark: FramePosition | None
    leaving: bool


def divide(times: Sequence[float], seconds: float) -> list[Part]:
    """Parts of about `seconds` each, for frames with these times."""
    count = max(round(times[-1] / seconds), 1) if times else 1
    firsts = sorted({0, *(bisect.bisect_left(times, times[-1] * k / count) for k in range(1, count))})
    early = [bisect.bisect_right(times, times[first] - LEAD_IN) - 1 if first else 0 for first in firsts]
    marks = [FramePosition(number, times[number]) if number > 0 else None for number in early]
    return list(map(Part, firsts, [*firsts[1:], math.inf], marks))


class PartFilter:
    """Passes on the frames of one part, and notes the frames at which it `entered` and `left`."""

    def __init__(self, part: Part) -> None:
        self.part = part
        self.entered: FramePosition | None = None
        self.left: FramePosition | None = None

    def admit(self, items: Iterable[T], frame_of: Callable[[T], Frame], begins: Callable[[T, T], bool]) -> Iterator[T]:
        """The part's items. `begins(a, b)` tells whether a new take begins between two neighbouring items."""
        before = None
        for item in items:
            frame = frame_of(item)
            if frame.number >= self.part.stop and (not self.entered or (before is not None and begins(before, item))):
                self.left = FramePosition(frame.number, frame.time)
                return
            due = not self.entered and frame.number >= self.part.first
            if due and (before is None or begins(before, item)):
                self.entered = FramePosition(frame.number, frame.time)
            if self.entered:
                yield item
            before = item

    def has_neighbours(self) -> bool:
        return self.part.first > 0 or self.left is not None

    def holds(self, time: float) -> bool:
        """Whether a time falls within the part. The answer is known only once the part has been read."""
        begun = not self.part.first or (self.entered is not None and time >= self.entered.time)
        return begun and (self.left is None or time < self.left.time)

    def seamed(self, events: Iterator[T]) -> Iterator[T | Seam]:
        """The `events` of the admitted frames, with a `Seam` before and after them."""
        first = list(itertools.islice(events, 1))
        yield Seam(self.entered, leaving=False)
        yield from itertools.chain(first, events)
        yield Seam(self.left, leaving=True)
