"""What a channel answers: calibrated odds for its rows, and a verdict on those that become hits."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from insearch.media.picture import Picture

SLOPE = 3.0
"""A row's strength is its odds to the power 1 / SLOPE. Strengths are what fusion adds up over the channels."""
CHANCE_DEVIATIONS, EVEN_DEVIATIONS = 3.0, 6.0
"""In robust standard deviations above the collection's median: how far a similarity gets by chance, and where its odds
are even. With lower values, a weak channel's noise spoilt the other channels' ranking on the labelled sets."""


class Findings(NamedTuple):
    """What a channel can tell of some rows of its evidence. Each array has an item for each of those rows."""

    confident: np.ndarray
    """The channel's verdict that the row shows the target, and isn't merely the nearest thing."""
    boxes: np.ndarray | None = None
    """(x1, y1, x2, y2) as fractions of the keyframe's longer side, not clipped; NaN where the target wasn't located."""
    details: Mapping[str, np.ndarray] = {}
    """The channel's own figures, which appear in a hit's `evidence`."""
    times: np.ndarray | None = None
    """The moment in seconds, where that isn't the keyframe's own."""
    measures: Mapping[str, np.ndarray] = {}
    """Inputs of the calibrated verdict, which then replaces `confident`: `matches`, the geometric matches beyond
    chance; or `similarity` and `layout`, as `scene` measures them."""


class Alignment(NamedTuple):
    """Where geometry has put one example's target in some rows of the evidence."""

    template: np.ndarray
    """The target as a small RGBA picture, which is transparent outside its mask."""
    members: np.ndarray
    """Which of the rows that were asked about it was found in, as positions among them."""
    outlines: np.ndarray
    """For each of those, the template's corners (4, 2) clockwise from the top left, in fractions of the longer side."""


class Placements(NamedTuple):
    """The keyframes in which geometry has found some part of one example, best first, and where that part lies."""

    example: Picture
    """The `whole` of the example's target."""
    documents: np.ndarray
    centres: np.ndarray
    """For each: x and y in the example, x and y in the keyframe, and the zoom, all relative to their longer sides."""


@dataclass(frozen=True)
class Evidence:
    """A channel's answer to one kind of a query. A keyframe may have several rows, as for several faces, or none.

    There should be a row for everything in which the channel sees something, so that fusion can look any shot up.
    """

    documents: np.ndarray
    """For each row, in any order: the ids of its keyframe and its file, and the number of its shot."""
    odds: np.ndarray
    """The natural logarithm of the odds that the row shows the target. Minus infinity leaves the row out."""
    explain: Callable[[np.ndarray], Findings]
    """Gives the findings for some row numbers. It is asked only about the best rows, within the same transaction."""
    vectors: Callable[[np.ndarray], np.ndarray] | None = None
    """Gives a vector for each of some rows, for re-ranking: their cosines say how alike the rows look."""
    verified: np.ndarray | None = None
    """Which rows are proven by geometry. Fusion checks the channels that prove nothing against one that does."""
    align: Callable[[np.ndarray], list[Alignment]] | None = None
    """Says for some rows where each example lies in them, so that they can get a second look."""
    placements: Sequence[Placements] = ()
    """The search looks at these keyframes to tell whether an example has an overlay or a fixed background."""
    only_ranks: bool = False
    """If true, it changes the order of the hits and not their probability, whose model wasn't fitted with it."""

    @classmethod
    def none(cls) -> Self:
        return cls(np.empty((0, 3), np.int64), np.empty(0), lambda _: Findings(np.empty(0, bool)))


class Pairs(NamedTuple):
    """Where one keyframe shows an example's target. `box` and `stored` are fractions of the keyframe's longer side."""

    keyframe: int
    box: np.ndarray
    example: np.ndarray = np.empty((0, 2))
    """Points of the example, as fractions of the sides of its target's bounds."""
    stored: np.ndarray = np.empty((0, 2))
    """The point of the keyframe that each of those matches."""

    @classmethod
    def of(cls, keyframe: int, box: np.ndarray, points: np.ndarray, bounds: np.ndarray, stored: np.ndarray) -> Self:
        """From the example's `points` and its target's `bounds`, in any one unit."""
        return cls(int(keyframe), box, (points - bounds[:2]) / (bounds[2:] - bounds[:2]), stored)


def odds_of_strengths(strengths: np.ndarray) -> np.ndarray:
    """Log odds from a score that is near 0 where the channel sees nothing, and 1 where the odds are even."""
    with np.errstate(divide="ignore"):
        return SLOPE * np.log(strengths)


def odds_by_contrast(similarities: np.ndarray) -> np.ndarray:
    """Log odds from similarities on any scale, by how far each stands out from the rest of the collection."""
    sample = similarities[:: len(similarities) // 4096 + 1] if len(similarities) else np.zeros(1)
    usual = np.median(sample)
    deviation = 1.4826 * np.median(np.abs(sample - usual)) or sample.std() or 1
    excess = np.logaddexp(0, (similarities - usual) / deviation - CHANCE_DEVIATIONS).clip(1e-9)
    return odds_of_strengths(excess / np.logaddexp(0, EVEN_DEVIATIONS - CHANCE_DEVIATIONS))
