"""How `words` and `scene` make one strength for each shot.

Their scores are added, since each is near zero where its channel sees nothing. What is set for each query is the trust
in `scene`: where the shots that `words` has verified beyond doubt don't stand out in `scene`, it is blind to this
target, as it is to the wording of a page, and its noise is turned down.
"""

from collections.abc import Mapping

import numpy as np

from insearch.channels import matching, regions

WORDS_WEIGHT = 0.04
WORDS_KNEE = 3
GROWTH = {"object": 0.7, "person": 0.7, "place": 0.01}
"""The power at which verified matches count beyond the knee. More of them single an object out from its like, but say
little more of a place, whose walls are seen from all round."""
BEYOND_DOUBT = 8
WITNESSES = 5
FULL_AGREEMENT = 0.85
SLOPE = 3.0
EVEN = 0.12
"""A strength s has the odds (s / EVEN) ** SLOPE."""
EVEN_OVER_USUAL = 3.5
LEAST_EVEN = 0.05
"""A place may have even odds lower down, at so many times the median strength, as a dim one is weak in every shot."""


def blend(kind: str, odds: Mapping[str, np.ndarray]) -> tuple[np.ndarray, float]:
    """The shots' strengths, on the scale of `scene`'s scores, and the trust in that channel."""
    scene = regions.HALF_SCORE * np.exp(odds["scene"])
    if "words" not in odds:
        return scene, 1
    words = matching.HALF_SCORE * np.exp(odds["words"])
    trust = 1 if kind == "place" else _agreement(words, scene) ** 2
    return trust * scene + WORDS_WEIGHT * ((1 + words / WORDS_KNEE) ** GROWTH[kind] - 1) / GROWTH[kind], trust


def odds_of(kind: str, strengths: np.ndarray) -> np.ndarray:
    even = EVEN
    if kind == "place" and strengths.any():
        even = float(np.clip(EVEN_OVER_USUAL * np.median(strengths[strengths > 0]), LEAST_EVEN, EVEN))
    with np.errstate(divide="ignore"):
        return SLOPE * np.log(strengths / even)


def _agreement(words: np.ndarray, scene: np.ndarray) -> float:
    """How far the best shots of `words` rise in `scene`, as a share of how far its own best do."""
    seen = np.flatnonzero(scene > 0)
    witnesses = seen[np.argsort(-words[seen], kind="stable")[:WITNESSES]]
    if not len(witnesses):
        return 1
    weights, usual = np.maximum(words[witnesses] - BEYOND_DOUBT, 0), np.median(scene[seen])
    best = -np.sort(-scene)[: len(witnesses)]
    shares = np.clip((scene[witnesses] - usual + 1e-6) / (np.maximum(best - usual, 0) + 1e-6), 0, 1)
    return min(float((weights @ shares + 3) / (weights.sum() + 3)) / FULL_AGREEMENT, 1)
