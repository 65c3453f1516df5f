"""The papers' vectors of whole frames. Their equations work on cosines, so the odds must lead back to those."""

import numpy as np

from insearch.channels.embedding import EmbeddingChannel


class CnnChannel(EmbeddingChannel):
    def odds(self, cosines: np.ndarray) -> np.ndarray:
        return as_odds(cosines)


def as_odds(cosines: np.ndarray) -> np.ndarray:
    """A cosine as `Evidence.odds`: the log odds of the probability (1 + cosine) / 2."""
    return 2 * np.arctanh(cosines.astype(float).clip(-1 + 1e-9, 1 - 1e-9))


def as_cosines(odds: np.ndarray) -> np.ndarray:
    return np.tanh(odds / 2)
