"""Shot boundaries, found on thumbnails as the frames stream by.

Both tests rest on `change`, the share of the picture that neither motion nor exposure explains.

- A cut is a change between two frames that stands out from those around it, unless the old picture soon returns.
- A gradual transition is a change between two distant frames whose middle is a mixture of both. That holds for
  dissolves, wipes and fades, which are dissolves with a blank picture, but not for a pan, a zoom or someone passing.

Each stage marks the frames and hands them on after a bounded delay.
"""

import bisect
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import cast

import numpy as np

from insearch.media.options import MediaOptions
from insearch.media.shots.frame import Frame, is_blank, kernels
from insearch.media.video.timeline import ROUNDING

_STILL = 1.5  # grey levels of mean difference under which two frames are the same picture
_FAINT = 40  # grey levels between the lightest and darkest pixels, under which a frame has nearly faded out
_NEAR, _FAR = 3, 5  # thumbnail pixels that a block may move between near and between distant frames
_TIME = operator.attrgetter("time")
_MOST_FRAMES = 300  # the most that a stage holds on either side of a frame, whatever the frame rate
_PEAK = 1.3  # how many times as sharp a picture between two dissolves is as their middles, at the least

# In seconds.
_FLASH = 0.4  # the longest that the old picture may be away for a change to be a flash, and not a cut
_HALF_WINDOWS = (0.08, 0.16, 0.32, 0.64, 1.2, 2.0)  # from the middle of a transition to the frames compared
_LONGEST_MIXTURE = 5.0  # a longer transition is a shot
_LEAST_SHOT = (0.06, 0.3, 0.5)  # the shortest shot beside no, one and two gradual transitions
_LEAST_BLANK_SHOT = (0.3, 3.0, 3.0)  # the same for a blank one

# What makes a gradual transition, in shares of the picture.
_ENDS_DIFFER = 0.55  # the least change from end to end
_BETWEEN = 0.27  # the least part of that change that lies between the middle and either end
_MISFIT = 0.38  # the greatest part of it that a mixture may leave unexplained


def mark_boundaries(frames: Iterable[Frame], options: MediaOptions) -> Iterator[Frame]:
    """The same frames, with `cut` and `gradual` set."""
    frames = _scan(_measure_steps(frames), _FLASH, lambda window, at: _mark_cut(window, at, options.cut_threshold))
    if options.gradual:
        frames = _scan(frames, _HALF_WINDOWS[-1] + 0.2, _mark_gradual)
    return _undo_transitions(_absorb_fragments(frames), options.min_seconds, _joins_neighbours)


def takes(frames: Iterable[Frame]) -> Iterator[Iterator[Frame]]:
    """The frames of each take, which is a run between two cuts or transitions. Those of transitions are left out."""
    cuts = 0

    def run(frame: Frame) -> tuple[int, bool]:
        nonlocal cuts
        cuts += frame.cut
        return cuts, frame.gradual

    return (take for (_, gradual), take in itertools.groupby(frames, run) if not gradual)


def keep_long_effects(frames: Iterable[Frame], seconds: float) -> Iterator[Frame]:
    """Makes a shot of any transition of over `seconds` that isn't plainly a mixture: it may be a pan or a zoom."""
    return _undo_transitions(frames, seconds, lambda run, _: _is_plain_mixture(run))


def _undo_transitions(
    frames: Iterable[Frame], seconds: float, is_real: Callable[[list[Frame], list[Frame]], bool]
) -> Iterator[Frame]:
    """Makes a shot of each transition that lasts over `seconds`, unless `is_real(its frames, neighbours)`.

    The neighbours are the frames just before and after it. A transition that is the whole video is always a shot.
    """
    before, undone = None, False
    with_next = cast(Iterator[tuple[Frame, Frame | None]], itertools.pairwise(itertools.chain(frames, [None])))
    for gradual, pairs in itertools.groupby(with_next, lambda pair: pair[0].gradual):
        held, shown = [], 0.0
        for frame, following in itertools.islice(pairs, 4 * _MOST_FRAMES if gradual else 1):
            held.append(frame)
            neighbours = [one for one in (before, following) if one is not None]
            shown += 0 if is_blank(frame.thumbnail) else frame.end - frame.time
            if shown > _LONGEST_MIXTURE:
                break
        if gradual:
            is_long = shown > seconds + ROUNDING
            undone = not neighbours or (is_long and (shown > _LONGEST_MIXTURE or not is_real(held, neighbours)))
        held[0].cut |= undone  # a new shot starts with an undone transition, and another after it
        for frame in itertools.chain(held, (frame for frame, _ in pairs)):
            if gradual and undone:
                frame.gradual, frame.cut = False, frame is held[0]
            yield frame
        before = frame


def _joins_neighbours(run: list[Frame], neighbours: list[Frame]) -> bool:
    """Whether the shots beside a transition show the pictures at both its ends, so that none is lost with it."""
    return _is_shown(run[0], neighbours) and _is_shown(run[-1], neighbours)


def _is_plain_mixture(run: list[Frame]) -> bool:
    """Whether a transition only mixes its two ends.

    Edges fade towards the middle of a dissolve. In a chain of dissolves they come back at each picture on the way.
    """
    sharpness = np.array([kernels.sharpness(frame.thumbnail[0], 8) for frame in run])
    dips = np.maximum(np.minimum.accumulate(sharpness), np.minimum.accumulate(sharpness[::-1])[::-1])
    peak, ends = int(np.argmax(sharpness - _PEAK * dips)), [run[0], run[-1]]
    passes_picture = sharpness[peak] > _PEAK * dips[peak] and not _is_shown(run[peak], ends)
    return not passes_picture and _is_pure(run[0], run[len(run) // 2], run[-1])


def _is_shown(frame: Frame, others: list[Frame]) -> bool:
    """Whether one of `others` shows much the same as `frame`, or `frame` shows next to nothing."""
    is_faint = kernels.value_range(frame.thumbnail) < _FAINT
    return is_faint or any(_change(other, frame, _FAR) < _ENDS_DIFFER for other in others)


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


def _change(a: Frame, b: Frame, reach: int, least: float = 0.1) -> float:
    return kernels.change(a.thumbnail, b.thumbnail, reach, least)


def _measure_steps(frames: Iterable[Frame]) -> Iterator[Frame]:
    """The same frames, with `step` set."""
    before = None
    for frame in frames:
        if before is not None and kernels.difference(before, frame.thumbnail) > _STILL:
            frame.step = kernels.change(before, frame.thumbnail, _NEAR, 0.1)
        before = frame.thumbnail
        yield frame


def _mark_cut(window: list[Frame], at: int, threshold: float) -> None:
    frame = window[at]
    if frame.step < threshold:
        return
    near = [k for k, other in enumerate(window) if abs(other.time - frame.time) <= _FLASH and k != at]
    for after in (k for k in near if k > at):
        if _change(window[at - 1], window[after], _FAR) < frame.step / 2:
            for flash in window[at : after + 1]:
                flash.step = 0.0
            return
    # The nearby steps measure the motion. The greatest of them may be other cuts, and the least repeated frames.
    steps = sorted((window[k].step for k in near if not window[k].cut), reverse=True)
    usual = steps[len(steps) // 5] if len(steps) > 2 else 0.0
    if frame.step < 0.5:  # a small step must also be no part of a burst of motion
        usual = max([usual, *(window[k].step for k in near if abs(k - at) <= 2)])
    stands_out = frame.step > usual + min(usual + threshold / 2, 0.45)
    if stands_out or (frame.step > 0.8 and _colours_jump(window, at)):
        frame.cut = not _is_noise(window[at - 1], frame)


def _is_noise(a: Frame, b: Frame) -> bool:
    from insearch.media.shots.noise import exposed_like, is_print, sensor_noise

    old, new = (np.dstack(list(frame.thumbnail)) for frame in (a, b))
    return sensor_noise(exposed_like(old, new), new) > 0 and not (b.rows is not None and is_print(b.rows))


def _colours_jump(window: list[Frame], at: int) -> bool:
    """In very fast motion every frame is new, but only a cut changes the colours all at once."""
    low = max(0, at - 2)
    jumps = [np.abs(a - b).sum() / 2 for a, b in itertools.pairwise(map(_colours, window[low : at + 2]))]
    jump = jumps.pop(at - low - 1)
    return bool(jump > max(0.3, 1.5 * max(jumps, default=0)))


def _colours(frame: Frame) -> np.ndarray:
    """The share of the pixels in each of 8 x 16 x 16 cells of YUV."""
    y, u, v = frame.thumbnail.reshape(3, -1).astype(np.intp)
    return np.bincount(y >> 5 << 8 | u >> 4 << 4 | v >> 4, minlength=2048) / len(y)


def _mark_gradual(window: list[Frame], at: int) -> None:
    middle = window[at]
    for scale, half in enumerate(_HALF_WINDOWS):
        if middle.gradual or middle.number % (1 << max(0, scale - 1)):  # wide windows are tried at fewer frames
            return
        first, last = _within_shot(window, at, half)
        if first < at < last and _is_mixture(window[first], middle, window[last]):
            for frame in _transition(window, first, at, last):
                frame.gradual = True


def _within_shot(window: list[Frame], at: int, seconds: float) -> tuple[int, int]:
    """The first and last frames within `seconds` of this one, without crossing a cut."""
    first = bisect.bisect_left(window, window[at].time - seconds - ROUNDING, key=_TIME)
    last = bisect.bisect_right(window, window[at].time + seconds + ROUNDING, key=_TIME) - 1
    first = next((k for k in range(at, first, -1) if window[k].cut and not _fades(window[k], window[k - 1])), first)
    return first, next((k for k in range(at, last) if window[k + 1].cut and not _fades(window[k], window[k + 1])), last)


def _fades(frame: Frame, neighbour: Frame) -> bool:
    """Whether what looked like a cut may be the last step of a fade."""
    return kernels.value_range(neighbour.thumbnail) < min(_FAINT, 0.75 * kernels.value_range(frame.thumbnail))


def _is_mixture(a: Frame, middle: Frame, b: Frame) -> bool:
    """Whether `a` and `b` are different pictures, and `middle` is a blend of the two."""
    whole = kernels.difference(a.thumbnail, b.thumbnail)
    if whole < 4 * _STILL:
        return False
    parts = kernels.difference(a.thumbnail, middle.thumbnail), kernels.difference(middle.thumbnail, b.thumbnail)
    if min(parts) < 0.3 * whole or sum(parts) > 1.5 * whole:
        return False
    ends = _change(a, b, _FAR, _ENDS_DIFFER)
    if ends < _ENDS_DIFFER or (ends := min(ends, _change(b, a, _FAR, _ENDS_DIFFER))) < _ENDS_DIFFER:
        return False
    unlike = min(_change(a, middle, _NEAR), _change(b, middle, _NEAR))
    fade = is_blank(a.thumbnail) or is_blank(b.thumbnail)  # a fade's middle is one end at another exposure
    if unlike < _BETWEEN * ends and not fade:
        return False
    if kernels.misfit(a.thumbnail, middle.thumbnail, b.thumbnail, _NEAR) < _MISFIT * ends:
        return True
    # Between shots that move too much to follow, the middle is like neither end and yet near the line between them.
    first, between, last = (frame.thumbnail[0].astype(np.float32) for frame in (a, middle, b))
    share = parts[0] / sum(parts)
    if np.abs(between - first - share * (last - first)).mean() > 0.45 * whole:
        return False
    return unlike > 0.7


def _is_pure(a: Frame, middle: Frame, b: Frame) -> bool:
    """Whether a mixture can't be motion instead: it fits without any, or its edges are as faint as in a dissolve."""
    first, between, last = (kernels.sharpness(frame.thumbnail[0], 8) for frame in (a, middle, b))
    return between < 0.35 * (first + last) or kernels.misfit(a.thumbnail, middle.thumbnail, b.thumbnail, 0) < 0.3


def _transition(window: list[Frame], first: int, at: int, last: int) -> list[Frame]:
    """The frames around `at` over which the picture moves steadily the way from `first` to `last`."""
    low, high = _within_shot(window, at, 4 * (window[last].time - window[first].time))
    pictures = np.array([frame.thumbnail.ravel() for frame in window[low : high + 1]], np.float32)
    first, at, last = first - low, at - low, last - low
    for _ in range(2):
        progress = np.einsum("ij,j->i", pictures, pictures[last] - pictures[first])
        # With part of its mean slope taken off, progress is least at the transition's start and greatest at its end.
        lead = progress - 0.4 * (progress[last] - progress[first]) / (last - first) * np.arange(len(progress))
        first, last = int(lead[:at].argmin()), at + 1 + int(lead[at + 1 :].argmax())
    sixths = np.diff(np.interp(np.linspace(first, last, 7), np.arange(len(progress)), progress))
    if sixths.min() < 0.35 * sixths.mean():  # a pause on the way is a shot between two other changes
        return []
    return window[low + first + 1 : low + last]


def _absorb_fragments(frames: Iterable[Frame]) -> Iterator[Frame]:
    """Adds to the transitions what is too short to be a shot, such as the blank pause within a fade."""
    held: list[Frame] = []
    is_shot, blank, after_gradual = False, True, False
    for frame in frames:
        if frame.gradual or frame.cut:
            yield from _absorbed_if_short(held, blank, after_gradual + frame.gradual)
            after_gradual = frame.gradual or (not is_shot and (held[0].gradual if held else after_gradual))
            held, is_shot, blank = [], False, True
        if frame.gradual or is_shot:
            yield frame
            continue
        held.append(frame)
        blank = blank and is_blank(frame.thumbnail)
        if not _is_fragment(held, blank, 2) or len(held) > _MOST_FRAMES:
            yield from held
            held, is_shot = [], True
    yield from _absorbed_if_short(held, blank, 1) if after_gradual and blank else held


def _is_fragment(frames: list[Frame], blank: bool, transitions: int) -> bool:
    return frames[-1].end - frames[0].time < (_LEAST_BLANK_SHOT if blank else _LEAST_SHOT)[transitions]


def _absorbed_if_short(frames: list[Frame], blank: bool, transitions: int) -> list[Frame]:
    """Marks the frames as gradual if they are too few for a shot that has this many `transitions` beside it."""
    if frames and _is_fragment(frames, blank, transitions):
        for frame in frames:
            frame.gradual = True
    return frames
