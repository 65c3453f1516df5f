"""All the tracks of a target in one shot.

The target is first followed from where a hit has it. What that leaves of the shot is scanned, a section at a time,
and the surest candidate is followed next, so that each track teaches the look before the harder ones are judged.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from insearch.analysis.appearances.appearance import TOUCHING, Confirmation
from insearch.analysis.appearances.following import Follower, Point, Track
from insearch.analysis.appearances.footage import Footage
from insearch.analysis.appearances.sought import Candidate, Sought

SCAN_STEP = 0.5
"""Seconds between the frames that are scanned. A shorter appearance may be missed, unless a hit lies in it."""
SECTION = 20.0
"""The candidates of so many seconds are held in memory at a time."""
BRIDGE = 0.2
"""Tracks that are less than so many seconds apart are one appearance."""


class Stretch(NamedTuple):
    points: list[Point]
    confident: bool
    confirmed_by: Confirmation

    @property
    def start(self) -> float:
        return self.points[0].start

    @property
    def end(self) -> float:
        return self.points[-1].end


class ShotSearch:
    def __init__(self, sought: Sought, footage: Footage, start: float, end: float) -> None:
        self._sought, self._footage, self._start, self._end = sought, footage, start, end
        self._found: list[Stretch] = []

    def follow_best(self, candidates: Iterable[Candidate], is_expected: bool = False) -> None:
        """Follow the candidates that are good enough, the best first.

        If the target `is_expected`, as in a confident hit, the best of them is taken for it on much less.
        """
        sought, waiting = self._sought, list(candidates)
        while waiting := [one for one in waiting if self._gap_round(one.start)]:
            waiting.sort(key=lambda one: one.merit)
            seed = waiting.pop()
            if seed.merit < (sought.bars.expected if is_expected else sought.bars.start):
                return
            follower = Follower(sought, self._footage, *self._gap_round(seed.start))
            if (track := follower.follow(seed, is_expected)) is None:
                continue
            is_expected = False
            self._found += _stretches(track, sought.proof if track.proven else "look")
            if track.confident:
                sought.look = track.look
                sought.sides = np.median([point.box[2:] - point.box[:2] for point in track.points], axis=0)
                waiting = [self._judged(one) for one in waiting if self._gap_round(one.start)]

    def candidates(self, start: float, end: float) -> list[Candidate]:
        """Those of the frames between these times that no track covers."""
        gaps = list(self._gaps(max(start, self._start), min(end, self._end)))
        frames = itertools.chain.from_iterable(self._footage.forwards(*gap, SCAN_STEP) for gap in gaps)
        return [one for frame in frames for one in self._sought.candidates(frame)]

    def scan(self) -> None:
        """Look for the target in all that no track covers, and in what was doubtful before it had been found."""
        self._found = [one for one in self._found if one.confident]
        for start in np.arange(self._start, self._end, SECTION).tolist():
            self.follow_best(self.candidates(start, start + SECTION))

    def is_found(self) -> bool:
        return any(one.confident for one in self._found)

    def stretches(self) -> list[Stretch]:
        result: list[Stretch] = []
        for one in sorted(self._found, key=lambda one: one.start):
            if result and one.start - result[-1].end < BRIDGE and one[1:] == result[-1][1:]:
                one = one._replace(points=result.pop().points + one.points)
            result.append(one)
        return result

    def _judged(self, candidate: Candidate) -> Candidate:
        """By all that has been learned since it was found."""
        return candidate._replace(sighting=self._sought.look.judge(*candidate.sighting[:2]), bonus=0)

    def _gaps(self, start: float, end: float) -> Iterator[tuple[float, float]]:
        """The parts of a span that no track covers."""
        for one in sorted(self._found, key=lambda one: one.start):
            if min(one.start, end) - start > TOUCHING:
                yield start, min(one.start, end)
            start = max(start, one.end)
        if end - start > TOUCHING:
            yield start, end

    def _gap_round(self, time: float) -> tuple[float, ...]:
        """The start and end of the gap that holds a time, or nothing if a track covers it."""
        gaps = self._gaps(self._start, self._end)
        return next(((start, end) for start, end in gaps if start - TOUCHING <= time < end - TOUCHING), ())


def _stretches(track: Track, confirmed_by: Confirmation) -> list[Stretch]:
    """A track, split where the target was hidden."""
    gaps = sorted(track.gaps)
    parts = itertools.groupby(track.points, lambda point: np.searchsorted(gaps, point.start))
    return [Stretch(list(points), track.confident, confirmed_by) for _, points in parts]
