"""Examples: how they are written, and how they are read into checked targets."""

import dataclasses
import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from insearch.channels.target import Target
from insearch.common.arguments import checked_path
from insearch.errors import InputError
from insearch.media.files.finding import file_named, is_named_as_video
from insearch.media.picture import Picture, as_picture, open_still, read_mask, read_picture
from insearch.native.checks import finite, numeric

_NUMBER = r"\s*([-+]?(?:\d+(?:\.\d*)?|\.\d+))\s*"
_MOMENT = r"(\d+(?::\d\d){1,2}(?:\.\d+)?s?|(?:\d+(?:\.\d*)?|\.\d+)(?:s|(?=-)))"
_TIME = re.compile(rf"{_MOMENT}(?:-{_MOMENT})?(?:@(.+))?", re.DOTALL)
_TRACK = re.compile(r"track(\d{1,4})@(.+)", re.DOTALL)
_BOX = re.compile(",".join([_NUMBER] * 4))

LONGEST_TEXT = 10_000
"""Room for two paths."""
OVERSHOOT = 0.02
"""A box may pass its picture's edge by this fraction, as drawn boxes do. More means it was meant for another size."""
MARGIN = 0.15
"""The context kept round a target, as a fraction of its longer side, so that features at its edge are whole."""

Box = tuple[float, float, float, float]
_Bytes = bytes | bytearray | memoryview


@dataclass(frozen=True, eq=False)
class Example:
    """A picture of what is sought: a file or a uint8 array, or with `start` (and `end`) seconds of a video.

    `box` is (x1, y1, x2, y2) in pixels of the picture as displayed. `mask` is a file or an array of that size, white
    on the target. With both, the target is where they overlap; with neither, it is the whole picture.
    """

    source: str | os.PathLike[str] | np.ndarray
    box: Sequence[float] | None = None
    mask: str | os.PathLike[str] | np.ndarray | None = None
    start: float | None = None
    end: float | None = None
    video_track: int = 0

    @classmethod
    def parse(cls, text: str) -> Self:
        """`FILE`, then optionally `@12.5s`, `@1:02.5` or `@12.5s-15s`, then optionally `@x1,y1,x2,y2` or `@MASK`.

        `@track1` before the time chooses a further video track.
        """
        if len(text) > LONGEST_TEXT:
            raise InputError(f"the example {text[:60]}... is longer than {LONGEST_TEXT:,} characters")
        # A file's name may hold "@" too, so the file is the longest beginning that exists.
        for at in (len(text), *(at for at in reversed(range(len(text))) if text[at] == "@")):
            if file := file_named(text[:at]):
                break
        else:
            raise InputError(f"the example {text} names no file that exists")
        example, region = cls(file), text[at + 1 :]
        if (track := _TRACK.fullmatch(region)) and _TIME.fullmatch(track[2]):
            example, region = cls(file, video_track=int(track[1])), track[2]
        if time := _TIME.fullmatch(region):
            example = dataclasses.replace(example, start=_seconds(time[1]), end=_seconds(time[2]) if time[2] else None)
            region = time[3]
        elif not region and at < len(text):
            raise InputError(f"the example {text} ends in @; a box, a mask or a time must follow")
        if not region:
            return example
        if box := _BOX.fullmatch(region):
            return dataclasses.replace(example, box=[float(value) for value in box.groups()])
        if not (mask := file_named(region)):
            raise InputError(f"in {text}, {region!r} is not a box x1,y1,x2,y2, a time like 12.5s or a mask that exists")
        return dataclasses.replace(example, mask=mask)

    def read(self, max_side: int) -> list[Target]:
        """One target for a picture or a moment, and a few for a range."""
        name = "the example array" if isinstance(self.source, np.ndarray) else _path("an example", self.source)
        side = max_side if self.box is None and self.mask is None else None
        if self.start is None and self.end is None:
            return [self._still(name, side, max_side)]
        from insearch.media.video import frames_at, frames_on

        start, end = self._times(name)

        def targets(frames: Iterable[tuple[float, Picture]]) -> Iterator[Target]:
            for time, picture in frames:
                target = self._target(name, picture, max_side)
                yield dataclasses.replace(target, time=time, clip=None if end is None else clip)

        def clip(most: int) -> Iterator[Target]:
            last = start if end is None else end
            times = np.linspace(start, last, most, endpoint=False).tolist()
            return targets(frames_on(name, times, side, last, self.video_track))

        return list(targets(frames_at(name, start, end, side, video_track=self.video_track)))

    def _still(self, name: str, side: int | None, max_side: int) -> Target:
        if isinstance(self.source, np.ndarray):
            return self._target(name, as_picture(self.source, side), max_side)
        if is_named_as_video(name):
            raise InputError(
                f"{name} is a video", advice=f"say when the target is seen, as in {name}@12.5s, or with start"
            )
        if side is not None:
            return Target(name, read_picture(name, side))
        with open_still(name) as still:
            box, window, mask = self._region(name, *still.size)
            whole, crop = still.with_part(window, max_side)
        return Target(name, whole, box, crop, window, mask)

    def _times(self, name: str) -> tuple[float, float | None]:
        label = f"the times of {name}"
        times = [0 if self.start is None else self.start, *([] if self.end is None else [self.end])]
        start, *end = finite(label, numeric(label, times, None)).tolist()
        if isinstance(self.source, np.ndarray) or start < 0 or (end and end[0] < start):
            raise InputError(f"{label} must be seconds of a video file, from 0 and in order, not {times}")
        return start, end[0] if end else None

    def _target(self, name: str, picture: Picture, max_side: int) -> Target:
        if self.box is None and self.mask is None:
            return Target(name, picture)
        box, (left, top, right, bottom), mask = self._region(name, *picture.size)
        whole = Picture(as_picture(picture.pixels, max_side).pixels, picture.size)
        crop = as_picture(picture.pixels[top:bottom, left:right], max_side)
        return Target(name, whole, box, crop, (left, top, right, bottom), mask)

    def _region(self, name: str, width: int, height: int) -> tuple[Box, tuple[int, int, int, int], np.ndarray | None]:
        """The target's bounds, the same with a margin, and its mask."""
        box = (0, 0, width, height) if self.box is None else _checked_box(self.box, name, width, height)
        mask = None
        if self.mask is not None:
            mask, box = _checked_mask(self.mask, box, name, width, height)
        margin = MARGIN * max(box[2] - box[0], box[3] - box[1])
        left, top = (max(0, math.floor(low - margin)) for low in box[:2])
        return box, (left, top, min(width, math.ceil(box[2] + margin)), min(height, math.ceil(box[3] + margin))), mask


ExampleLike = Example | str | os.PathLike[str] | np.ndarray


def as_examples(given: ExampleLike | Sequence[ExampleLike]) -> list[Example]:
    """One example or several, each as `Example`, as text for `Example.parse`, as a path or as an array."""
    items = given if isinstance(given, Sequence) and not isinstance(given, str | _Bytes) else [given]
    return [
        item if isinstance(item, Example) else Example.parse(item) if isinstance(item, str) else Example(item)
        for item in items
    ]


def one_target(given: ExampleLike, max_side: int) -> Target:
    examples = as_examples(given)
    if len(examples) != 1 or examples[0].end is not None:
        raise InputError("give one picture or one moment of a video, not several or a stretch")
    return examples[0].read(max_side)[0]


def _seconds(moment: str) -> float:
    return sum(float(part) * 60**place for place, part in enumerate(reversed(moment.rstrip("s").split(":"))))


def _path(what: str, value: object) -> str:
    if isinstance(value, _Bytes):
        raise InputError(f"{what} must be a path or a NumPy array, not bytes; decode the picture, or save it as a file")
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"{what} must be a path or a NumPy array, not {type(value).__name__}")
    return checked_path(what, value)


def _checked_box(box: Sequence[float], name: str, width: int, height: int) -> Box:
    try:
        x1, y1, x2, y2 = finite("it", numeric("it", box, 4)).tolist()
    except InputError as error:
        raise InputError(f"the box {box!r:.80} of {name} must be four numbers, x1, y1, x2 and y2: {error}") from error
    text = f"box {x1:g},{y1:g},{x2:g},{y2:g}"
    if x2 <= x1 or y2 <= y1:
        raise InputError(f"{text} of {name} is empty; give x1,y1,x2,y2 with x1 < x2 and y1 < y2")
    clipped = (max(x1, 0), max(y1, 0), min(x2, width), min(y2, height))
    beyond = max(-x1 / width, -y1 / height, x2 / width - 1, y2 / height - 1)
    if clipped[2] <= clipped[0] or clipped[3] <= clipped[1]:
        raise InputError(f"{text} lies outside {name} ({width}x{height})")
    if beyond > OVERSHOOT:
        raise InputError(f"{text} lies partly outside {name} ({width}x{height})")
    if min(clipped[2] - clipped[0], clipped[3] - clipped[1]) <= 1:
        raise InputError(f"{text} of {name} is too small; give pixels, not fractions of the picture")
    return clipped


def _checked_mask(given: object, box: Box, name: str, width: int, height: int) -> tuple[np.ndarray, Box]:
    """The mask, and its bounds within `box`."""
    if isinstance(given, np.ndarray):
        label = f"the mask of {name}"
        values = finite(label, numeric(label, given, None, None))
        mask = values > values.max(initial=0) / 2
    else:
        label = f"the mask {_path('a mask', given)}"
        mask = read_mask(_path("a mask", given))
    if mask.shape != (height, width):
        raise InputError(f"{label} is {mask.shape[1]}x{mask.shape[0]}, but {name} is {width}x{height}")
    left, top = int(box[0]), int(box[1])
    inside = mask[top : math.ceil(box[3]), left : math.ceil(box[2])]
    rows, columns = np.flatnonzero(inside.any(axis=1)) + top, np.flatnonzero(inside.any(axis=0)) + left
    if not len(rows):
        raise InputError(f"{label} is empty{' within the box' if mask.any() else ''}; paint the target white")
    return mask, (int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1)
