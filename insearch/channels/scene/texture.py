"""Turns the `scene` channel down for a target that is a texture, such as typed text or a brick wall.

A token that has a twin far away in its own picture matches as well anywhere in the texture, and so in any other sample
of it. It says what kind of surface is shown, and not which one.
"""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from insearch.channels.evidence import SLOPE, Evidence, Findings
from insearch.channels.scene.views import View
from insearch.retrieval.vectors import unit

DISTINCT, TWIN = 0.85, 0.95
"""A token is distinct if its cosine with every far token is below the first, and has a twin from the second on. These
were measured with the default backbone, as was the next."""
ENOUGH = 0.35
"""The share of distinct tokens that counts in full. Typed text and bricks have about 0.1, and most objects more."""
LEAST_FAR = 3
"""Tokens are far apart from this many tokens on, or from a third of the view's side if that is more."""
MOST_TOKENS = 48
"""The share is estimated from about this many tokens of each view."""


def distinctness(views: Sequence[View]) -> float:
    """How far a match with these views says that it is the same thing, from nearly 0 to 1."""
    shares = []
    for view in views:
        tokens, some = unit(view.tokens.astype(np.float32) - 128), np.s_[:: len(view.tokens) // MOST_TOKENS + 1]
        across, down = (np.abs(axis[some, None] - axis) for axis in view.points.T)
        far = np.maximum(across, down) >= max(LEAST_FAR, np.ptp(view.points, axis=0).max() / 3)
        nearest = (tokens[some] @ tokens.T * far).max(axis=1)
        shares.append(np.interp(nearest, (DISTINCT, TWIN), (1, 0)).mean())
    return float(np.clip(np.mean(shares) / ENOUGH, 0.1, 1) ** 2)


def turned_down(evidence: Evidence, share: float, certainty: float) -> Evidence:
    """The evidence with a `share` of its strengths and measures. `certainty` is a confident row's similarity."""

    def explain(rows: np.ndarray) -> Findings:
        found = evidence.explain(rows)
        details, measures = (
            {name: share * its for name, its in one.items()} for one in (found.details, found.measures)
        )
        return found._replace(confident=details["similarity"] >= certainty, details=details, measures=measures)

    if share == 1:
        return evidence
    return dataclasses.replace(evidence, odds=evidence.odds + SLOPE * math.log(share), explain=explain)
