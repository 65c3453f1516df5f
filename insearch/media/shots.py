"""Shot boundaries, found on thumbnails as the frames stream by.

Both tests rest on `change`, the share of the picture that neither motion nor exposure explains.

- A cut is a change between two frames that stands out from those around it, unless the old picture soon returns.
- A gradual transition is a change between two distant frames whose middle is a mixture of both. That holds for
  dissolves, wipes and fades, which are dissolves with a blank picture, but not for a pan, a zoom or someone passing.

Each stage marks the frames and hands them on after a bounded delay.
"""

import bisect
import itertools
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from insearch.media.frame import Frame, is_blank, kernels
from insearch.media.options import MediaOptions

_STILL = 1.5  # grey levels of mean difference under which two frames are the same picture
_STEP_REACH, _END_REACH, _MIDDLE_REACH = 3, 5, 3  # thumbnail pixels that a block may move
_CUT_RATIO = 2.0  # how far a cut stands out
_FLASH = 0.4  # seconds
_HALF_WINDOWS = (0.08, 0.16, 0.32, 0.64, 1.2, 2.0)  # seconds from the middle of a transition to the frames compared
_ENDS_DIFFER = 0.55
_MISFIT = 0.5
_PURE_MISFIT = 0.3
_FRAGMENT = 0.3  # seconds: anything shorter beside a gradual transition is part of it
_PAUSE = 3.0  # seconds for which a fade may rest on a blank picture
_MOST_FRAMES = 300  # in a window, however close their times


def mark_boundaries(frames: Iterable[Frame], options: MediaOptions) -> Iterator[Frame]:
    """The same frames, with `cut` and `gradual` set."""
    frames = _scan(_measure_steps(frames), _FLASH, lambda window, at: _mark_cut(window, at, options.cut_threshold))
    if options.gradual:
        frames = _scan(frames, _HALF_WINDOWS[-1] + 0.2, _mark_gradual)
    return _absorb_fragments(frames)


def takes(frames: Iterable[Frame]) -> Iterator[Iterator[Frame]]:
    """The runs of marked frames between boundaries."""
    cuts = 0

    def run(frame: Frame) -> tuple[int, bool]:
        nonlocal cuts
        cuts += frame.cut
        return cuts, frame.gradual

    return (take for (_, gradual), take in itertools.groupby(frames, run) if not gradual)


def keep_long_effects(frames: Iterable[Frame], seconds: float) -> Iterator[Frame]:
    """Makes a shot of any transition that lasts `seconds` without being a pure mixture: it may be a pan or a zoom."""
    held: list[Frame] = []
    keeping = False
    for frame in frames:
        if frame.gradual and not frame.blend:
            held.append(frame)
            if not keeping and (frame.end - held[0].time >= seconds or len(held) > _MOST_FRAMES):
                keeping = held[0].cut = True
            if not keeping:
                continue
            for kept in held:
                kept.gradual = False
        else:
            frame.cut |= keeping
            keeping = False
            held.append(frame)
        yield from held
        held.clear()
    yield from held


def _scan(frames: Iterable[Frame], seconds: float, visit: Callable[[list[Frame], int], None]) -> Iterator[Frame]:
    """Calls `visit(window, index)` for each frame, in a window that reaches `seconds` to either side."""
    window: list[Frame] = []
    at = 0
    for frame in frames:
        window.append(frame)
        while frame.time - window[at].time > seconds or len(window) - at > _MOST_FRAMES:
            visit(window, at)
            at += 1
        while at > 1 and (window[at].time - window[1].time > seconds or at > _MOST_FRAMES):
            yield window.pop(0)
            at -= 1
    for rest in range(at, len(window)):
        visit(window, rest)
    yield from window


def _change(a: Frame, b: Frame, reach: int) -> float:
    return kernels.change(a.thumbnail, b.thumbnail, reach)


def _measure_steps(frames: Iterable[Frame]) -> Iterator[Frame]:
    before = None
    for frame in frames:
        if before is not None and kernels.difference(before, frame.thumbnail) > _STILL:
            frame.step = kernels.change(before, frame.thumbnail, _STEP_REACH)
        before = frame.thumbnail
        yield frame


def _mark_cut(window: list[Frame], at: int, threshold: float) -> None:
    frame = window[at]
    if frame.step < threshold:
        return
    near = [k for k, other in enumerate(window) if abs(other.time - frame.time) <= _FLASH and k != at]
    for after in (k for k in near if k > at):
        if _change(window[at - 1], window[after], _END_REACH) < frame.step / 2:
            for flash in window[at : after + 1]:
                flash.step = 0.0
            return
    # The steps around it tell how lively the shots are; the greatest two may be cuts themselves.
    steps = sorted((window[k].step for k in near if not window[k].cut), reverse=True)
    usual = steps[len(steps) // 5] if len(steps) > 2 else 0.0
    frame.cut = frame.step > min(_CUT_RATIO * usual, usual + threshold)


def _mark_gradual(window: list[Frame], at: int) -> None:
    middle = window[at]
    if middle.gradual or not 0 < at < len(window) - 1:
        return
    for scale, half in enumerate(_HALF_WINDOWS):
        if middle.number % (1 << max(0, scale - 1)):
            return
        first, last = _within_shot(window, at, half)
        if first < at < last and _is_mixture(window[first], middle, window[last]):
            blend = kernels.misfit(window[first].thumbnail, middle.thumbnail, window[last].thumbnail, 0) < _PURE_MISFIT
            for frame in _transition(window, first, at, last):
                frame.gradual, frame.blend = True, blend or frame.blend
            return


def _within_shot(window: list[Frame], at: int, seconds: float) -> tuple[int, int]:
    """The first and last frames within `seconds` that no cut parts from this one."""
    first = bisect.bisect_left(window, window[at].time - seconds - 1e-3, key=lambda frame: frame.time)
    last = bisect.bisect_right(window, window[at].time + seconds + 1e-3, key=lambda frame: frame.time) - 1
    first = next((k for k in range(at, first, -1) if window[k].cut), first)
    return first, next((k for k in range(at, last) if window[k + 1].cut), last)


def _is_mixture(a: Frame, middle: Frame, b: Frame) -> bool:
    whole = kernels.difference(a.thumbnail, b.thumbnail)
    parts = kernels.difference(a.thumbnail, middle.thumbnail), kernels.difference(middle.thumbnail, b.thumbnail)
    if whole < 4 * _STILL or min(parts) < 0.3 * whole or sum(parts) > 1.5 * whole:
        return False
    ends = _change(a, b, _END_REACH)
    if ends < _ENDS_DIFFER or _change(b, a, _END_REACH) < _ENDS_DIFFER:
        return False
    return kernels.misfit(a.thumbnail, middle.thumbnail, b.thumbnail, _MIDDLE_REACH) < _MISFIT * ends


def _transition(window: list[Frame], first: int, at: int, last: int) -> list[Frame]:
    """The frames around `at` over which the picture keeps moving from that of `first` towards that of `last`."""
    low, high = _within_shot(window, at, 4 * (window[last].time - window[first].time))
    pictures = np.array([frame.thumbnail.ravel() for frame in window[low : high + 1]], np.float32)
    progress = np.einsum("ij,j->i", pictures, pictures[last - low] - pictures[first - low])
    # Less half the mean pace, progress is lowest where the transition starts and highest where it ends.
    pace = (progress[last - low] - progress[first - low]) / (last - first)
    lead = progress - 0.4 * pace * np.arange(len(progress))
    start, end = low + int(lead[: at - low].argmin()), at + 1 + int(lead[at - low + 1 :].argmax())
    return window[start + 1 : end]


def _absorb_fragments(frames: Iterable[Frame]) -> Iterator[Frame]:
    """Adds to a transition what is too short to be a shot beside it, and the blank pause within a fade."""
    held: list[Frame] = []
    proven, blank, after_gradual, before = False, True, False, None
    for frame in frames:
        if frame.gradual or frame.cut:
            if held and (frame.gradual or after_gradual or (blank and held[-1].end - held[0].time < _FRAGMENT)):
                _absorb(held, blank)
            yield from held
            held, proven, blank = [], False, True
        if frame.gradual or proven:
            yield frame
        else:
            if not held:
                after_gradual = before is not None and before.gradual
            held.append(frame)
            blank = blank and is_blank(frame.thumbnail)
            if frame.end - held[0].time > (_PAUSE if blank else _FRAGMENT) or len(held) > _MOST_FRAMES:
                yield from held
                held, proven = [], True
        before = frame
    if after_gradual and blank:
        _absorb(held, blank)
    yield from held


def _absorb(frames: list[Frame], blank: bool) -> None:
    for frame in frames:
        frame.gradual, frame.blend = True, blank
