"""The frame that every preset's fusion shares: from the channels' odds on keyframes to one score for each shot.

Each part of a query puts its best shots forward, and every part is then asked about all of them. Those are the two
directions of the 2018 paper. A preset says only how the odds of those shots make a score.
"""

import abc
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from insearch.channels.evidence import Evidence
from insearch.channels.marks import NO_MARKS, Marks
from insearch.native.checks import real_number
from insearch.native.device import side_by_side
from insearch.retrieval.greatest import distinct, greatest
from insearch.retrieval.shots import best_rows, shot_keys
from insearch.search.query import KINDS, WORDS
from insearch.search.second_look import Likeness

Part = tuple[str, str]
"""A kind and the channel that answers it; or CONCEPT and a concept's name."""
ReadThumbnails = Callable[[Sequence[int]], Sequence[bytes | None]]
"""Gives the small JPEG of each of some keyframes, by their ids."""

DEPTH = 2000
ROWS_PER_SHOT = 4
"""A part puts forward this many rows for each of DEPTH shots, or for each shot that is asked for if those are more."""


class Judged(NamedTuple):
    """One kind's log odds for each shot. Where it was re-ranked, the parts of them that each step gave."""

    odds: np.ndarray
    graph: np.ndarray | None = None
    neighbours: np.ndarray | None = None
    likeness: Likeness | None = None
    """What the second look found, if there was one."""
    for_verdict: "Judged | None" = None
    """The same without the evidence that `only_ranks`, if there is any."""


class Fused(NamedTuple):
    """The result of fusion, with an item in each array for each shot that was put forward."""

    shots: np.ndarray
    """The shots' keys, sorted."""
    rows: dict[Part, np.ndarray]
    """Each shot's best row in the evidence of each part that counts, or -1."""
    kinds: dict[str, Judged]
    scores: np.ndarray
    """From 0 to 1; -1 for a shot that isn't to be listed."""
    right: np.ndarray
    """Which shots are marked right."""


def leading_parts(parts: Sequence[Part]) -> list[Part]:
    """The parts that decide which shots are found. Words do so only where the query has nothing else."""
    return [part for part in parts if KINDS[part[0]].takes != WORDS] or list(parts)


class Candidates:
    """The shots that were put forward, and what each part says of each. Where it says nothing, odds are -infinity."""

    def __init__(
        self,
        answers: Mapping[Part, Evidence],
        keys: Mapping[Part, np.ndarray],
        shots: np.ndarray,
        marks: Marks,
        thumbnails: ReadThumbnails | None,
    ) -> None:
        self.answers, self.shots, self.thumbnails = answers, shots, thumbnails
        calls = [functools.partial(best_rows, keys[part], answers[part].odds, shots) for part in answers]
        self.rows = dict(zip(answers, side_by_side(calls), strict=True))
        self.odds = {part: self.per_shot(part, answers[part].odds, -np.inf).astype(float) for part in answers}
        self.right, self.wrong = (np.isin(shots, some) for some in marks)
        self.leading = leading_parts(list(answers))
        self.kinds = list(dict.fromkeys(kind for kind, _ in self.leading))

    def per_shot(self, part: Part, values: np.ndarray, missing: float) -> np.ndarray:
        """From a value for each row of a part's evidence to that of each shot's best row."""
        rows = self.rows[part]
        return np.where(rows >= 0, values[rows], missing) if len(values) else np.full(len(rows), missing)

    def odds_by_channel(self, kind: str) -> dict[str, np.ndarray]:
        return {channel: odds for (its, channel), odds in self.odds.items() if its == kind}

    def spoken(self) -> list[np.ndarray]:
        """For each part that is only a bonus, which shots have its words."""
        return [odds >= 0 for part, odds in self.odds.items() if part not in self.leading]


class Fusion(abc.ABC):
    """How a preset joins its channels. A subclass is a frozen dataclass, whose fields users set as `fusion.FIELD`."""

    hide_people: bool = False

    def usable(self, clauses: Mapping[str, list[Any]]) -> Mapping[str, list[Any]]:
        """A query's clauses, without the examples that this way of searching leaves out."""
        return clauses

    def counts(self, part: Part) -> bool:
        """Whether a part's evidence counts towards the ranking, and appears in hits."""
        return True

    def put_forward(self, keys: np.ndarray, odds: np.ndarray, top: int) -> np.ndarray:
        """The keys of the shots that one part wants scored, from the `keys` and `odds` of its rows."""
        return keys[greatest(odds, ROWS_PER_SHOT * max(top, DEPTH), -np.inf)]

    def widened(self, shots: np.ndarray, kinds: Sequence[str]) -> np.ndarray:
        """The sorted shots that were put forward, with any others that their scores depend on."""
        return shots

    @abc.abstractmethod
    def score(self, candidates: Candidates, listed: np.ndarray) -> tuple[dict[str, Judged], np.ndarray]:
        """Each kind's odds, and each shot's score from 0 to 1, or -1 to drop it. Only `listed` shots become hits."""

    def fuse(
        self,
        answers: Mapping[Part, Evidence],
        top: int,
        marks: Marks = NO_MARKS,
        thumbnails: ReadThumbnails | None = None,
    ) -> Fused:
        """Shots that are marked right lead with a score above one half, and those marked wrong are dropped."""
        keys = {part: shot_keys(evidence.documents) for part, evidence in answers.items()}
        leading = list(filter(self.counts, leading_parts(list(answers))))
        best = [self.put_forward(keys[part], answers[part].odds, top) for part in leading]
        shots = self.widened(distinct(np.concatenate([*best, *marks])), [kind for kind, _ in leading])
        candidates = Candidates(answers, keys, shots, marks, thumbnails)
        right, rows = candidates.right, {part: its for part, its in candidates.rows.items() if self.counts(part)}
        listed = np.any([right, *(rows[part] >= 0 for part in leading)], axis=0) & ~candidates.wrong
        kinds, scores = self.score(candidates, listed)
        listed &= right | (scores >= 0)
        if len(marks.right):
            scores = (scores.clip(0) + right) / 2
        return Fused(shots, rows, kinds, np.where(listed, scores, -1), right)

    def check_ranges(self, **ranges: tuple[float, float]) -> None:
        for name, (low, high) in ranges.items():
            real_number(f"fusion.{name}", getattr(self, name), low, high)
