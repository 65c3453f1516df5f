"""Aligning two videos in time, by seeding and extending as BLAST does with sequences (Altschul et al., 1990).

1. A candidate says that a frame of the query looks like a keyframe. Its mapping is carried through the frames round
   that keyframe, since the camera may have moved, and the one that fits best is kept.
2. The frames round both are compared, each with each. The best straight line through that table gives offset and speed.
3. The line is a copy only if the two also change alike along it. Graphics and a fixed camera's background are alike at
   any time, but they don't move.
4. The line is extended both ways, a second at a time, until the frames have stopped agreeing.

All times are a `Film`'s ticks.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from insearch.analysis.copies.film import RATE, Film
from insearch.analysis.copies.overlap import Overlap, best_fit, similarities

SPEEDS = np.geomspace(0.4, 2.5, 75)
"""The speeds that are tried, in steps of 2.5%."""
SEED = 3 * RATE // 2
"""The ticks on each side of a query's frame from which the line is fitted."""
STEPS = 20
"""The most frames through which a mapping is carried on each side of a keyframe."""
OUTLIER = 0.1
"""The most that one frame counts against a line, in similarity. It may lie beyond the end of the copy."""
LEAST_SIMILARITY, LEAST_AGREEMENT, LEAST_MOTION = 0.45, 0.5, 0.35
"""What a seed needs: the frames' correlation, the share of them that agrees, and the correlation of their changes."""
STILL = 0.01
"""The mean square of change in detail that noise and compression cause in a still picture."""
STILL_SIMILARITY = 0.8
"""What still pictures need, as they have no changes to compare."""
LAG = 5
"""The ticks over which a change is measured. It spans several frames, whose rates may differ."""
DROP = 12
"""Extending stops once the sum of the frames' votes, each from -1 to 1, has fallen this far below its peak."""
DRIFTS = np.array([0, -1, 1, -2, 2, -3, 3])
"""The ticks by which the archive's time may stray from the line within one second."""


@dataclass
class End:
    """How far a copy has been followed one way. It ends with the ticks `query` and `archive`, as far as is known."""

    direction: int
    overlap: Overlap
    query: int
    archive: float
    reached: tuple[int, float]
    """The last pair of ticks that has been compared."""
    deficit: float = 0.0
    """How far the sum of the votes lies below its peak."""

    @property
    def is_open(self) -> bool:
        return self.deficit < DROP


class Alignment:
    """One copy. Its `first` end is final, and `extend` moves the `last` one on as the query is read."""

    def __init__(self, query: Film, archive: Film, seed: "_Seed") -> None:
        self._query, self._archive, self._seed = query, archive, seed
        at = seed.query, seed.archive
        self.first, self.last = (End(direction, seed.overlap, *at, at) for direction in (-1, 1))
        self._similarities = [seed.similarity]

    @classmethod
    def find(
        cls, query: Film, tick: int, archive: Film, keyframe: int, among: range, mapping: np.ndarray
    ) -> Self | None:
        """The copy that holds the query's `tick`, if its source is `among` the archive's ticks round a `keyframe`."""
        ours, theirs = query.frames(range(tick - SEED, tick + SEED + 1)), archive.frames(among)
        if tick not in ours or keyframe not in theirs:
            return None
        overlap = _best_overlap(ours[tick], theirs, keyframe, mapping)
        if overlap is None or (seed := _seed(ours, tick, theirs, overlap)) is None:
            return None
        found = cls(query, archive, seed)
        while found.first.is_open:
            found._step(found.first)
        found.extend(tick + RATE)
        return found

    @property
    def speed(self) -> float:
        """The seed's at first, and that between the two ends as they move apart."""
        ticks, span = self.last.query - self.first.query, self.last.archive - self.first.archive
        return (span + self._seed.speed * RATE) / (ticks + RATE)

    @property
    def score(self) -> float:
        return float(np.mean(self._similarities))

    def extend(self, until: float) -> None:
        while self.last.is_open and self.last.reached[0] < until:
            self._step(self.last)

    def _step(self, end: End) -> None:
        """Compare the next second. The LAG ticks before it are read too, for the changes."""
        (tick, there), steps = end.reached, np.arange(1 - LAG, RATE + 1)
        ticks = tick + end.direction * steps
        lines = there + end.direction * (self.speed * steps + DRIFTS[:, None] * steps.clip(0) / RATE)
        rounded = np.rint(lines).astype(int)
        ours = self._query.frames(range(ticks.min(), ticks.max() + 1))
        theirs = self._archive.frames(range(rounded.min(), rounded.max() + 1))
        if not ours or not theirs:
            end.deficit = DROP
            return
        (rows, has_row), (columns, has_column) = _places(ticks, ours), _places(rounded, theirs)
        own = end.overlap.details(ours.values(), True)[rows][:, self._seed.agreeing]
        stored = end.overlap.details(theirs.values(), False)[:, self._seed.agreeing]
        table = similarities(own, stored)
        along = table[np.arange(len(rows)), columns]
        losses = np.minimum(table.max(axis=1) - along, OUTLIER) * (along.max(axis=0) > self._seed.similarity / 2)
        best = (losses.mean(axis=1) + 0.001 * np.abs(DRIFTS)).argmin()
        votes = np.where(has_row & has_column[best], 1, -1)[LAG:]
        votes = np.minimum(votes, self._votes(own, stored[columns[best]], along[best]))
        for step, vote in enumerate(votes.tolist(), LAG):
            end.deficit, end.reached = max(end.deficit - vote, 0), (int(ticks[step]), float(lines[best, step]))
            if not end.is_open:
                return
            if not end.deficit:
                end.query, end.archive = end.reached
        self._similarities.append(float(along[best].mean()))
        if not end.deficit:  # a hand-held camera wanders over the screen that it films
            end.overlap = _refitted(end.overlap, [(ours[ticks[at]], theirs[rounded[best, at]]) for at in (-1,)])

    def _votes(self, own: np.ndarray, stored: np.ndarray, along: np.ndarray) -> np.ndarray:
        """For each pair after the first LAG, from -1 to 1: do they look alike, change alike, and have no rival?"""
        seed, along = self._seed, along[LAG:]
        ours, theirs = own[LAG:] - own[:-LAG], stored[LAG:] - stored[:-LAG]
        noise = STILL + (1 - seed.similarity) / 2
        motion = ((ours * theirs).mean(axis=1) + noise) / ((ours**2 + theirs**2).mean(axis=1) / 2 + noise)
        rival = similarities(own[LAG:], seed.rivals).max(axis=1)
        tests = (
            (along / seed.similarity - 0.5) * 5,
            (motion - LEAST_MOTION) * 5,
            ((1.02 - rival) / (1.02 - along) - 0.5) * 5,
        )
        return np.min(tests, axis=0).clip(-1, 1)


@dataclass(frozen=True)
class _Seed:
    overlap: Overlap
    query: int
    archive: float
    speed: float
    similarity: float
    agreeing: np.ndarray
    """Which columns of the details to compare. The others are under a banner or an inset."""
    rivals: np.ndarray
    """The details of the archive's frames nearby. One of them fits better than the line's after a jump cut."""


def _places(ticks: np.ndarray, frames: Mapping[int, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Where the nearest frame to each tick is among consecutive `frames`, and whether it is the tick's own."""
    places = ticks - next(iter(frames))
    return places.clip(0, len(frames) - 1), (places >= 0) & (places < len(frames))


def _best_overlap(
    frame: np.ndarray, theirs: Mapping[int, np.ndarray], keyframe: int, mapping: np.ndarray
) -> Overlap | None:
    """The overlap of a query's frame with whichever of the archive's it fits best."""
    fits = [(*best_fit(frame, theirs[keyframe], mapping), keyframe)]
    for last in (min(theirs), max(theirs)):
        count, (similarity, _, carried, _), worse = min(abs(last - keyframe) // LAG, STEPS), fits[0], 0
        for tick in np.linspace(keyframe, last, count + 1)[1:].round().astype(int).tolist():
            fits.append((*best_fit(frame, theirs[tick], carried), tick))
            if fits[-1][0] > 0.5 * fits[0][0]:
                carried = fits[-1][2]
            elif (worse := worse + 1) >= 3:
                break
    similarity, share, mapping, tick = max(fits, key=lambda fit: fit[0])
    return Overlap.of(mapping, frame.shape, theirs[keyframe].shape) if share >= LEAST_AGREEMENT * 0.8 else None


def _seed(
    ours: Mapping[int, np.ndarray], tick: int, theirs: Mapping[int, np.ndarray], overlap: Overlap
) -> _Seed | None:
    """The line through the query's `tick`, if it passes for a copy. Every second tick is enough to find it."""
    ticks, others = np.array([one for one in ours if (one - tick) % 2 == 0]), np.array(list(theirs)[::2])
    stored, middle = overlap.details((theirs[one] for one in others), False), int(np.searchsorted(ticks, tick))
    for is_last in (False, True):
        own = overlap.details((ours[one] for one in ticks), True)
        table = similarities(own, stored)
        run = _run_round(table.max(axis=1) > 0.6 * table[middle].max(), middle)
        if len(run) < 2:
            return None
        speed, column = _best_line(table[run], run - middle)
        columns = np.rint(column + speed * (run - middle)).astype(int).clip(0, len(others) - 1)
        along = table[run, columns]
        on_line = along > table[run].max(axis=1) - OUTLIER
        if on_line.sum() < LAG or not on_line[np.abs(run - middle) <= 1].any():
            return None
        run, columns = run[on_line], columns[on_line]
        if not is_last:
            some = np.linspace(0, len(run) - 1, 4).round().astype(int)
            overlap = _refitted(overlap, [(ours[ticks[run[at]]], theirs[others[columns[at]]]) for at in some])
    own, matched = own[run], stored[columns]
    agreeing, share = overlap.agreement(own, matched)
    if share < LEAST_AGREEMENT or not _is_same_footage(own, matched):
        return None
    similarity = float(similarities(own[:, agreeing], matched[:, agreeing]).diagonal().mean())
    return _Seed(overlap, tick, float(others[0] + 2 * column), speed, similarity, agreeing, stored[:, agreeing])


def _is_same_footage(own: np.ndarray, matched: np.ndarray) -> bool:
    similarity = similarities(own, matched).diagonal().mean()
    ours, theirs = own - own.mean(axis=0), matched - matched.mean(axis=0)
    energies = np.array([np.mean(ours**2), np.mean(theirs**2)])
    motion = np.mean(ours * theirs) / (np.sqrt(energies.prod()) + 1e-9)
    if energies.max() < STILL and similarity >= STILL_SIMILARITY:
        return True
    return bool(similarity >= LEAST_SIMILARITY and motion >= LEAST_MOTION)


def _run_round(flags: np.ndarray, middle: int) -> np.ndarray:
    """The places of the unbroken run of true flags that holds `middle`."""
    runs = np.cumsum(~flags)
    return np.flatnonzero(flags & (runs == runs[middle]))


def _best_line(table: np.ndarray, offsets: np.ndarray) -> tuple[float, int]:
    """The speed, and the column at offset 0, of the line that keeps closest to each row's best similarity."""
    losses, columns = np.minimum(table.max(axis=1, keepdims=True) - table, OUTLIER), table.shape[1]
    margin = int(np.abs(offsets).max() * SPEEDS[-1]) + 1
    padded = np.pad(losses, ((0, 0), (margin, margin)), constant_values=OUTLIER)
    windows = np.lib.stride_tricks.sliding_window_view(padded, columns, axis=1)
    totals = windows[np.arange(len(table)), margin + np.rint(SPEEDS[:, None] * offsets).astype(int)].mean(axis=1)
    totals += 0.002 * np.abs(np.log(SPEEDS))[:, None]  # where nothing tells, the speed is unchanged
    speed, column = np.unravel_index(totals.argmin(), totals.shape)
    return float(SPEEDS[speed]), int(column)


def _refitted(overlap: Overlap, pairs: list[tuple[np.ndarray, np.ndarray]]) -> Overlap:
    """The overlap as refitted to these pairs of frames, unless that makes them less alike."""
    ours, theirs = zip(*pairs, strict=True)
    stored = overlap.details(theirs, False)
    return max(overlap, overlap.refitted(pairs), key=lambda one: similarities(one.details(ours, True), stored).trace())
