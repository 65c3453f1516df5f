"""When a shot is a match, and not merely the nearest thing. This joins the verdicts of one kind's channels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from insearch.channels.evidence import SLOPE
from insearch.search.fusion import Judged
from insearch.search.query import CONCEPT

LENT = 2.5
"""Log odds that only sure shots on both sides can lend to a shot."""
LEVEL, CLOSE = 0.97, 0.9
"""A shot is level with another, or close to it, if it has this share of its strength."""


class Verdicts(NamedTuple):
    """One channel's verdicts on the chosen shots, as in `Findings`."""

    confident: np.ndarray
    in_view: np.ndarray | None = None
    recognised: np.ndarray | None = None


def is_sure(kind: str, judged: Judged, chosen: np.ndarray, verdicts: Sequence[Verdicts], alone: bool) -> np.ndarray:
    """Whether each of the `chosen` shots surely shows this kind. `alone` says that the query has no other kind.

    One sure channel is enough, except for a place on its own. Its verified walls may be seen from the next place along,
    so more of the example must be in view, unless hardly any shot is nearer to it. Several concepts must each be sure.
    """
    if kind == CONCEPT:
        return np.all([one.confident for one in verdicts], axis=0)
    sure = np.any([one.confident for one in verdicts], axis=0)
    if kind != "place" or not (views := [one.in_view for one in verdicts if one.in_view is not None]):
        return sure
    in_view, neighbours = np.any(views, axis=0), np.broadcast_to(judged.neighbours, judged.odds.shape)
    if not alone:
        return sure | in_view | (neighbours[chosen] >= LENT) & (judged.odds[chosen] > 0)
    strengths = np.exp((judged.odds - neighbours) / SLOPE)
    own, best = strengths[chosen], strengths.max(initial=0)
    nearest = own >= max(LEVEL * own[sure].max(initial=0), CLOSE * best)
    recognised = np.any([one.recognised for one in verdicts if one.recognised is not None], axis=0)
    return sure & (nearest | in_view) | (own >= LEVEL * best) & recognised
