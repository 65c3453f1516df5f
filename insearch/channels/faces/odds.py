"""From the cosine between a stored face and a query to the odds that they are one person.

A face's `clarity` is the expected cosine between its vector and its person's true one, so two faces of one person have
a cosine of about the product of their clarities. Strangers' cosines lie round zero, with a tail of look-alikes. The
ratio of the two densities weighs a blurred face at 0.3 above a sharp one at 0.3, which is surely someone else.

The figures were fitted to SFace, on portraits and on small, blurred, dark and compressed copies of them.
"""

import numpy as np

from insearch.retrieval.vectors import unit

SPREAD = 0.095
"""The standard deviation of every kind of cosine."""
LOOK_ALIKES = (0.005, 0.2)
"""The share of strangers that resemble the query, and their mean cosine."""
CHANGED = (0.08, 0.55)
"""The share of a person's faces that are turned, covered or aged, and the part of the cosine that they keep."""
PASSERS_BY = 0.65
"""Below this clarity, a face is ever more likely to be in a crowd, or no face at all: its odds fall in proportion."""
MOST_CLARITY = 0.95
"""The highest clarity of a query. However many views it has, they share some of their errors."""
PRIOR = (0.5, 5)
"""Before a collection is seen, it counts as so many faces of the person among so many faces."""
EM_STEPS = 8
RATIO_RANGE, RATIO_BINS = 24, 8
"""EM runs on a histogram of the log-ratios: its reach on either side of zero, and its bins to a unit."""


def log_ratios(cosines: np.ndarray, clarities: np.ndarray, query_clarity: float | np.ndarray) -> np.ndarray:
    """ln P(face | the person) / P(face | a stranger) for each face. It rises strictly with the cosine."""
    expected = clarities * query_clarity
    person = _mixture(cosines, expected, CHANGED[0], CHANGED[1] * expected)
    # Look-alikes fade with clarity as the person does, or the ratio would fall again at high cosines.
    stranger = _mixture(cosines * (expected / (2 * LOOK_ALIKES[1])).clip(max=1), 0, *LOOK_ALIKES)
    return person - stranger + np.log((clarities / PASSERS_BY).clip(max=1))


def _mixture(cosines: np.ndarray, mean: np.ndarray | float, share: float, other: np.ndarray | float) -> np.ndarray:
    """The log density of two Gaussians, over that of one at zero."""
    usual, unusual = ((cosines - centre / 2) * (centre / SPREAD**2) for centre in (mean, other))
    relative = np.exp((unusual - usual).clip(max=80))
    return usual + np.log(1 - share + share * relative)


def prior_odds(ratios: np.ndarray, strangers: int = 0) -> float:
    """The log-odds that any one face is the person: their share, by EM, of these faces and so many `strangers`."""
    bins = (ratios.clip(-RATIO_RANGE, RATIO_RANGE) + RATIO_RANGE) * RATIO_BINS
    counts = np.bincount(bins.round().astype(int))
    likelihoods = np.exp(np.arange(len(counts)) / RATIO_BINS - RATIO_RANGE)
    faces = len(ratios) + strangers + PRIOR[1]
    share = PRIOR[0] / faces
    for _ in range(EM_STEPS):
        found = counts @ (likelihoods / (likelihoods + (1 - share) / share))
        share = min(float(found + PRIOR[0]) / faces, 0.5)
    return float(np.log(share / (1 - share)))


def blend(vectors: np.ndarray, clarities: np.ndarray) -> tuple[np.ndarray, float]:
    """The best guess of a person's true vector from some views, and its clarity. Near copies count once."""
    shares = 1 / np.clip((vectors @ vectors.T - 0.8) / 0.2, 0, 1).sum(axis=1).clip(1)
    weights = shares * clarities / (1 - clarities**2)
    signal = float(weights @ clarities)
    return unit(weights @ vectors), min((signal / (1 + signal)) ** 0.5, MOST_CLARITY)
