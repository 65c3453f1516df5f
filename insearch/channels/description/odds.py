"""From cosines to the odds that a keyframe fits a description, and what a user's marks change in them."""

import math
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from insearch.channels.marks import Marks
from insearch.retrieval.vectors import Vectors, unit

if TYPE_CHECKING:
    from insearch.models.siglip.model import Siglip

PER_LOGIT, PER_LOG_TOKEN, BIAS = 0.8, -1.42, 2.92
"""A logistic regression on the model's own logit and the description's length, since a longer one has a higher logit
with pictures that fit only part of it. `bench/description_odds.py` fits it."""
FAINT = -12.0
"""Log odds below this are squeezed together. They still rank, but can't outweigh what another kind has to say."""
CONFIDENT = math.log(4)
"""The log odds of a probability of 0.8."""
MARKED = 4.0
"""The log odds that a mark stands for, for or against."""
MOST_MARKED = 100
"""The most right shots, and the most wrong ones, that are learned from."""
RIDGE = 0.3
"""How far a mark may be missed, as a share of a keyframe's usual squared distance from the collection's mean. From 0.1
to 1, it made no difference to the ranking of Caltech 101."""
SAMPLE = 512
"""How many keyframes the collection's mean is taken from."""


class Wording(NamedTuple):
    """One description. A keyframe's log odds are its cosine to `vector` times `slope`, plus `intercept`."""

    vector: np.ndarray
    slope: float
    intercept: float

    @classmethod
    def of(cls, text: str, model: "Siglip") -> Self:
        tokens = min(max(len(model.tokens(text)), 1), model.length)
        intercept = PER_LOGIT * model.bias + PER_LOG_TOKEN * math.log(tokens) + BIAS
        return cls(unit(model.embed_texts([text])[0]), PER_LOGIT * model.scale, intercept)


def squeezed(odds: np.ndarray) -> np.ndarray:
    return np.maximum(odds, FAINT - np.log1p(np.abs(FAINT - odds)))


def refined(stored: Vectors, odds: np.ndarray, marks: Marks) -> np.ndarray:
    """The odds plus a ridge regression, over the centred vectors, of what they got wrong about the marked shots.

    A mark that the description already agrees with changes little. The result stays in units of log odds.
    """
    right, wrong = (Marks(shots).right_rows(stored.documents, odds, stored.live) for shots in marks)
    right, wrong = right[-MOST_MARKED:], wrong[:MOST_MARKED]  # those that it misjudged most
    if not len(rows := np.concatenate([right, wrong])):
        return odds
    errors = np.concatenate([np.maximum(MARKED - odds[right], 0), np.minimum(-MARKED - odds[wrong], 0)])
    sample = stored.vectors(stored.sample(SAMPLE))
    centred = stored.vectors(rows) - (mean := sample.mean(axis=0))
    penalty = RIDGE * sample.var(axis=0).sum() + 1e-6
    direction = np.linalg.solve(centred @ centred.T + penalty * np.eye(len(rows)), errors) @ centred
    return odds + stored.cosines(direction) - float(direction @ mean)
