"""When a shot is a match, and not merely the nearest thing."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from insearch.concepts.base import CONCEPT
from insearch.search.calibration import SLOPE
from insearch.search.fusion import Judged

IN_VIEW = 0.17
"""The `scene` similarity at which a good part of an example of a place is in view."""
LENT = 2.5
"""Log odds that only sure shots on both sides can lend."""
LEVEL, CLOSE = 0.97, 0.9
"""Shares of another shot's strength."""
UNVERIFIED = 0.11
"""The similarity that the best shot needs without verification. Other places of its kind seldom reach it."""
ALIGNED = 0.02
"""Or the weight that fits one affinity. Other light weakens a place's matches but leaves them where they are, whereas
another place of its kind has like things in other spots."""


class Likeness(NamedTuple):
    """The `scene` channel's figures for a place."""

    similarity: np.ndarray
    aligned: np.ndarray


def is_sure(
    kind: str, judged: Judged, chosen: np.ndarray, sure: Mapping[str, np.ndarray], likeness: Likeness, alone: bool
) -> np.ndarray:
    """For the `chosen` shots, of which `sure` has each channel's own verdict. `alone`: the query has no other kind.

    One sure channel is enough, except for a place on its own. Verified walls may then be seen from the next place
    along, so more of the example must be in view, unless hardly any shot is nearer to it. Of several
    concepts, each must be sure.
    """
    if kind == CONCEPT:
        return np.logical_and.reduce(list(sure.values()))
    verified = np.logical_or.reduce(list(sure.values()))
    if kind != "place" or "scene" not in sure:
        return verified
    in_view = likeness.similarity >= IN_VIEW
    if not alone:
        return verified | in_view | (judged.neighbours[chosen] >= LENT) & (judged.odds[chosen] > 0)
    strengths = np.exp((judged.odds - judged.neighbours) / SLOPE)
    own, best = strengths[chosen], strengths.max(initial=0)
    nearest = own >= max(LEVEL * own[verified].max(initial=0), CLOSE * best)
    recognised = (likeness.similarity >= UNVERIFIED) | (likeness.aligned >= ALIGNED)
    return verified & (nearest | in_view) | (own >= LEVEL * best) & recognised
