"""Extending a seed to the ends of its copy, as BLAST does with sequences (Altschul et al., 1990).

Each further pair of frames casts a vote from -1 to 1. The copy ends where the sum of the votes peaks, and extending
stops once the sum has fallen well below that peak. All times are a `Film`'s ticks.
"""

from dataclasses import dataclass

import numpy as np

from insearch.analysis.copies.film import RATE, Film
from insearch.analysis.copies.overlap import Overlap, similarities
from insearch.analysis.copies.seeding import OUTLIER, STILL, Frames, Seed, nearest_fit

DROP = 12
"""How far the sum of the votes may fall, which is about half a second of frames that don't agree."""
LAG = 5
"""The ticks over which a change is measured. It spans several frames, whose rates may differ."""
DRIFTS = np.array([0, -1, 1, -2, 2, -3, 3])
"""The ticks by which the archive's time may stray from the line within one second."""
KEPT_SIMILARITY, KEPT_MOTION, RIVAL = 0.5, 0.35, 0.5
"""A vote is 0 where a pair has this share of the seed's similarity, where its changes correlate this well, or where
another of the archive's frames has this share of its error, as after a jump cut. The least of the three counts."""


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

    def __init__(self, query: Film, archive: Film, seed: Seed) -> None:
        self._query, self._archive, self._seed = query, archive, seed
        at = seed.query, seed.archive
        self.first, self.last = (End(direction, seed.overlap, *at, at) for direction in (-1, 1))
        self._similarities = [seed.similarity]
        while self.first.is_open:
            self._step(self.first)
        self.extend(seed.query + RATE)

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
        theirs = self._archive.frames(range(rounded.min() - 1, rounded.max() + 2))
        if not ours or not theirs:
            end.deficit = DROP
            return
        (rows, has_row), (columns, has_column) = _places(ticks, ours, 0), _places(rounded, theirs, 1)
        own = end.overlap.details(ours.values(), True)[rows][:, self._seed.agreeing]
        stored = end.overlap.details(theirs.values(), False)[:, self._seed.agreeing]
        table, each = similarities(own, stored), np.arange(len(rows))
        near = nearest_fit(table, columns)
        losses = sum(np.minimum(table.max(axis=1) - table[each, one], OUTLIER) for one in (columns, near))
        is_alike = table.max(axis=1) > KEPT_SIMILARITY * self._seed.similarity
        best = (np.mean(losses * is_alike, axis=1) + 0.001 * np.abs(DRIFTS)).argmin()
        votes = self._votes(own, stored[near[best]], table[each, near[best]])
        votes[~(has_row & has_column[best])[LAG:]] = -1
        for step, vote in enumerate(votes.tolist(), LAG):
            end.deficit, end.reached = max(end.deficit - vote, 0), (int(ticks[step]), float(lines[best, step]))
            if not end.is_open:
                return
            if not end.deficit:
                end.query, end.archive = end.reached
        if not end.deficit:
            self._similarities.append(float(table[each, near[best]].mean()))
            last = ours[ticks[-1]], theirs[next(iter(theirs)) + near[best, -1]]
            end.overlap = end.overlap.improved([last])  # a hand-held camera wanders over the screen that it films

    def _votes(self, own: np.ndarray, matched: np.ndarray, along: np.ndarray) -> np.ndarray:
        """For each pair of details after the first LAG. `along` has the pairs' similarities."""
        seed, along = self._seed, along[LAG:]
        ours, theirs = own[LAG:] - own[:-LAG], matched[LAG:] - matched[:-LAG]
        noise = STILL + (1 - seed.similarity) / 2
        motion = ((ours * theirs).mean(axis=1) + noise) / ((ours**2 + theirs**2).mean(axis=1) / 2 + noise)
        rival = (1 + STILL - similarities(own[LAG:], seed.nearby).max(axis=1)) / (1 + STILL - along)
        margins = along / seed.similarity - KEPT_SIMILARITY, motion - KEPT_MOTION, rival - RIVAL
        return (5 * np.min(margins, axis=0)).clip(-1, 1)


def _places(ticks: np.ndarray, frames: Frames, slack: int) -> tuple[np.ndarray, np.ndarray]:
    """Where the nearest frame to each tick is among `frames`, and whether it is within `slack` ticks."""
    places = ticks - next(iter(frames))
    nearest = places.clip(0, len(frames) - 1)
    return nearest, np.abs(places - nearest) <= slack
