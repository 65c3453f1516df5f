"""From one frame that looks like a keyframe to a line in time, along which two videos show the same footage.

1. The match's mapping is carried through the frames round the keyframe, since the camera or the subject may have moved
   between the two moments. The mapping of the frame that fits best is kept.
2. The frames round both are compared, each with each. The best straight line through that table gives the offset and
   the speed, and the mapping is fitted again to the pairs on that line.
3. The line is a copy only if the two also change alike along it. Graphics and a fixed camera's background look alike
   at any two times, but they don't move.

All times are a `Film`'s ticks. The thresholds were set on labelled programmes, between the true lines and the false.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from insearch.analysis.copies.film import RATE
from insearch.analysis.copies.overlap import Fit, Overlap, best_fit, similarities

Frames = Mapping[int, np.ndarray]
"""Consecutive small frames, by their ticks."""

REACH = 3 * RATE // 2
"""The ticks on each side of a query's frame from which the line is fitted."""
SPEEDS = np.geomspace(0.44, 1 / 0.44, 67)
"""The speeds that are tried, in steps of 2.5%. A line that wants the first or the last is no copy."""
DISTANCES = np.cumsum(np.geomspace(2, 150, 20)).round().astype(int)
"""The ticks from a keyframe at which its mapping is fitted. The source is most likely near it."""
LOST = 3
"""A mapping is carried no further after this many frames in a row that it doesn't fit."""
LEADING, MOMENT = 6, 8
"""How many of the best fits are also tried on the query's frames before and after, and how many ticks away."""
CLOSE, STEADY = 0.7, 2.4
"""The search widens round a fit that is this similar, if its merit is less than this many times its similarity."""
SURE = 0.9
"""The similarity of a line that needs no second opinion."""
REFITS = 2
"""The most times that a mapping is fitted again to a line."""
OUTLIER = 0.1
"""The most that one frame counts against a line, in similarity. It may lie beyond the end of the copy."""
LEAST_PAIRS = 6
"""Of every second tick, so about half a second."""
LEAST_SIMILARITY, LEAST_SHARE, LEAST_MOTION = 0.5, 0.5, 0.6
"""What a line needs: the frames' correlation, the share of them that agrees, and the correlation of their changes."""
STILL, STILL_SIMILARITY = 0.02, 0.8
"""The variance of detail that noise and compression cause in a still picture, and the correlation that stills need."""


class Seed(NamedTuple):
    """The query's tick `query` shows the archive's tick `archive`."""

    overlap: Overlap
    query: int
    archive: float
    speed: float
    similarity: float
    agreeing: np.ndarray
    """Which columns of the details to compare. The others are under a banner or an inset."""
    nearby: np.ndarray
    """Those columns of the archive's frames nearby."""


def find_seed(ours: Frames, tick: int, theirs: Frames, keyframe: int, mapping: np.ndarray) -> Seed | None:
    """The line through the query's `tick`, whose frame fits the archive's `keyframe` by about this mapping."""
    if tick not in ours or keyframe not in theirs:
        return None
    seeds = []
    for guess in _mappings(ours, tick, theirs, keyframe, mapping):
        overlap = Overlap.of(guess, ours[tick].shape, theirs[keyframe].shape)
        if overlap and (seed := _seed(ours, tick, theirs, overlap)):
            seeds.append(seed)
            if seed.similarity >= SURE:
                break
    return max(seeds, key=lambda seed: seed.similarity * seed.agreeing.mean(), default=None)


def nearest_fit(table: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """For each row of a table of similarities, the best column within one of `columns`, since frame rates differ."""
    choices = (columns[..., None] + (0, -1, 1)).clip(0, table.shape[1] - 1)
    best = table[np.arange(len(table))[:, None], choices].argmax(axis=-1)
    return np.take_along_axis(choices, best[..., None], -1)[..., 0]


def _mappings(ours: Frames, tick: int, theirs: Frames, keyframe: int, mapping: np.ndarray) -> Iterator[np.ndarray]:
    """The mapping that fits the archive's frames best. Then the commonest one: of the whole onto the whole."""
    fits = _carried(ours[tick], theirs, keyframe, mapping)
    if max(fit.share for fit in fits.values()) < LEAST_SHARE:
        return
    yield _climb(ours, tick, theirs, fits).mapping
    own, other = (np.array(one.shape[::-1]) / max(one.shape) for one in (ours[tick], theirs[keyframe]))
    flip = np.array([[-1, 0, own[0]], [0, 1, 0], [0, 0, 1]]) if np.linalg.det(mapping) < 0 else np.eye(3)
    yield np.diag([*(other / own), 1]) @ flip


def _carried(frame: np.ndarray, theirs: Frames, keyframe: int, mapping: np.ndarray) -> dict[int, Fit]:
    """The frame's fit to some of the archive's frames, each starting from the last on the way from the keyframe."""
    fits = {keyframe: best_fit(frame, theirs[keyframe], mapping)}
    for direction in (-1, 1):
        carried, lost = fits[keyframe], 0
        for tick in (keyframe + direction * DISTANCES).tolist():
            if tick not in theirs or lost == LOST:
                break
            fits[tick] = fit = best_fit(frame, theirs[tick], carried.mapping)
            carried, lost = (fit, 0) if fit.similarity > fits[keyframe].similarity / 2 else (carried, lost + 1)
    return fits


def _climb(ours: Frames, tick: int, theirs: Frames, fits: dict[int, Fit]) -> Fit:
    """The best fit, once its neighbours have been tried too. At a low frame rate, the nearest are the same frame."""
    leading = sorted(fits, key=lambda there: -fits[there].similarity)[:LEADING]
    merits = {there: _merit(ours, tick, theirs, there, fits[there]) for there in leading}
    while True:
        best = max(merits, key=merits.__getitem__)
        reach = MOMENT if merits[best] < STEADY * fits[best].similarity and fits[best].similarity > CLOSE else 2
        if not (untried := {there for there in range(best - reach, best + reach + 1) if there in theirs} - set(merits)):
            return fits[best]
        for there in sorted(untried, key=lambda one: abs(one - best)):
            nearest = min(merits, key=lambda one: abs(one - there))
            fits[there] = best_fit(ours[tick], theirs[there], fits[nearest].mapping)
            merits[there] = _merit(ours, tick, theirs, there, fits[there])


def _merit(ours: Frames, tick: int, theirs: Frames, there: int, fit: Fit) -> float:
    """The sum of a fit's similarity now, a moment before and a moment after.

    During a pan, every frame fits by some mapping, but only the right mapping holds at all three.
    """
    if (overlap := Overlap.of(fit.mapping, ours[tick].shape, theirs[there].shape)) is None:
        return 0
    merit = fit.similarity
    for direction in (-1, 1):
        others = [
            theirs[one]
            for step in range(MOMENT // 2, 3 * MOMENT // 2 + 1)
            if (one := there + direction * step) in theirs
        ]
        if others and (frame := ours.get(tick + direction * MOMENT)) is not None:
            merit += similarities(overlap.details([frame], True), overlap.details(others, False)).max()
    return merit


def _seed(ours: Frames, tick: int, theirs: Frames, overlap: Overlap) -> Seed | None:
    ticks, first = np.array([one for one in ours if (one - tick) % 2 == 0]), next(iter(theirs))
    stored, middle = overlap.details(theirs.values(), False), int(np.searchsorted(ticks, tick))
    for refits in range(REFITS + 1):
        own = overlap.details((ours[one] for one in ticks), True)
        table = similarities(own, stored)
        if (best := table.max(axis=1))[middle] < LEAST_SIMILARITY * 0.8:
            return None
        rows = _run_round(best > best[middle] / 2, middle)
        speed, column = _best_line(table[rows], ticks[rows] - tick)
        columns = nearest_fit(table[rows], np.rint(column + speed * (ticks[rows] - tick)).astype(int))
        on_line = table[rows, columns] > best[rows] - OUTLIER
        rows, columns = rows[on_line], columns[on_line]
        if not np.any(np.abs(rows - middle) <= 1):
            return None
        some = np.unique(np.linspace(0, len(rows) - 1, 4).round().astype(int))
        pairs = [(ours[ticks[rows[at]]], theirs[first + columns[at]]) for at in some]
        if refits == REFITS or (better := overlap.improved(pairs)) is overlap:
            break
        overlap = better
    own, matched = own[rows], stored[columns]
    agreeing, shown, share = overlap.agreement(own, matched)
    if len(rows) < LEAST_PAIRS or share < LEAST_SHARE or not SPEEDS[0] < speed < SPEEDS[-1]:
        return None
    if not _moves_alike(own[:, shown], matched[:, shown]) and not _is_same_still(own, matched):
        return None
    along = similarities(own[:, agreeing], matched[:, agreeing]).diagonal()
    anchor = int(min(ticks[rows][along >= np.median(along)], key=lambda one: abs(one - tick)))  # surely in the copy
    there = first + column + speed * (anchor - tick)
    return Seed(overlap, anchor, there, speed, float(along.mean()), agreeing, stored[:, agreeing])


def _moves_alike(own: np.ndarray, matched: np.ndarray) -> bool:
    similarity = similarities(own, matched).diagonal().mean()
    ours, theirs = own - own.mean(axis=0), matched - matched.mean(axis=0)
    motion = 2 * np.mean(ours * theirs) / (np.mean(ours**2 + theirs**2) + 1e-9)
    return bool(similarity >= LEAST_SIMILARITY and motion >= LEAST_MOTION)


def _is_same_still(own: np.ndarray, matched: np.ndarray) -> bool:
    stillest, liveliest = sorted(one.var(axis=0).mean() for one in (own, matched))
    similarity = similarities(own, matched).diagonal().mean()
    return bool(similarity >= STILL_SIMILARITY and stillest < STILL and liveliest < 3 * STILL)


def _run_round(flags: np.ndarray, middle: int) -> np.ndarray:
    """The places of the unbroken run of true flags that holds `middle`."""
    runs = np.cumsum(~flags)
    return np.flatnonzero(flags & (runs == runs[middle]))


def _best_line(table: np.ndarray, offsets: np.ndarray) -> tuple[float, int]:
    """The speed, and the column at offset 0, of the line that keeps closest to each row's best similarity."""
    losses, columns = np.minimum(table.max(axis=1, keepdims=True) - table, OUTLIER), table.shape[1]
    margin = int(np.abs(offsets).max() * SPEEDS[-1]) + 2
    padded = np.pad(losses, ((0, 0), (margin, margin)), constant_values=OUTLIER)
    padded += np.minimum(np.roll(padded, 1, axis=1), np.roll(padded, -1, axis=1)).clip(max=padded)  # as in nearest_fit
    windows = np.lib.stride_tricks.sliding_window_view(padded, columns, axis=1)
    totals = windows[np.arange(len(table)), margin + np.rint(SPEEDS[:, None] * offsets).astype(int)].mean(axis=1)
    totals += 0.002 * np.abs(np.log(SPEEDS))[:, None]  # where nothing tells, the speed is unchanged
    speed, column = np.unravel_index(totals.argmin(), totals.shape)
    return float(SPEEDS[speed]), int(column)
