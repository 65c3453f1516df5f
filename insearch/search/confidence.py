"""When a shot is a match, and not merely the nearest thing."""

from collections.abc import Mapping

import numpy as np

from insearch.search.calibration import SLOPE
from insearch.search.fusion import Judged

IN_VIEW = 0.15
"""The `scene` similarity at which a good part of an example of a place is in view."""
LENT = 2.5
"""Log odds that only sure shots on both sides can lend."""
LEVEL_WITH_BEST = 0.97
LEAST_SIMILARITY = 0.04
STANDING_OUT = 3
LEAST_SHOTS = 30
"""The best shot stands out if it has so many times the strength that a quarter of at least so many shots reach."""


def is_sure(
    kind: str, judged: Judged, chosen: np.ndarray, sure: Mapping[str, np.ndarray], similarity: np.ndarray, alone: bool
) -> np.ndarray:
    """For the `chosen` shots, of which `sure` has each channel's own verdict. `alone`: the query has no other kind.

    One sure channel is enough, except for a place on its own. Verified walls may then be seen from the next place
    along, so more of the example must be in view, unless no shot is nearer to it.
    """
    verified = np.logical_or.reduce(list(sure.values()))
    if kind != "place" or "scene" not in sure:
        return verified
    if not alone:
        return verified | (similarity >= IN_VIEW) | (judged.neighbours[chosen] >= LENT) & (judged.odds[chosen] > 0)
    strengths = np.exp((judged.odds - judged.neighbours) / SLOPE)
    known, own = strengths[strengths > 0], strengths[chosen]
    usual = np.percentile(known, 75) if len(known) >= LEAST_SHOTS else np.inf
    stands_out = (own >= STANDING_OUT * usual) & (similarity >= LEAST_SIMILARITY)
    return verified & (similarity >= IN_VIEW) | (verified | stands_out) & (
        own >= LEVEL_WITH_BEST * known.max(initial=0)
    )
