"""Fine-tuning as a head over stored vectors, so that no query reads the media again.

The head is one linear layer. It takes off the collection's mean, damps the few directions in which the collection
varies most, and stretches the one that a logistic regression then finds between the target and the rest. So it differs
from the identity only in a small subspace, and a table's tuned vectors are never made: their cosines take one scan.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from insearch.papers import needed
from insearch.retrieval.vectors import Vectors, unit

SAMPLE = 2048
"""How many stored vectors are drawn from the collection, to take the negatives from."""
LEAST_NEGATIVES = 16
"""With fewer negatives than this, nothing is trained."""
DAMPED = 8
"""How many principal directions are damped. Each is shrunk to the spread of the first one that isn't."""
LEAST_DAMPED, STRETCH = 0.25, 2.0
"""The smallest factor by which a direction is damped, and the multiple of the learned direction that is added."""


class Head(NamedTuple):
    mean: np.ndarray
    basis: np.ndarray
    """Orthonormal rows, which span all that the layer changes."""
    images: np.ndarray
    """What the layer maps each row of `basis` to."""

    @classmethod
    def untrained(cls, dimensions: int) -> Self:
        return cls(np.zeros(dimensions, np.float32), *np.zeros((2, 0, dimensions), np.float32))

    @classmethod
    def train(cls, positives: np.ndarray, negatives: np.ndarray) -> Self:
        if len(negatives) < LEAST_NEGATIVES:
            return cls.untrained(positives.shape[1])
        model = needed("sklearn.linear_model", "fine-tuning").LogisticRegression(class_weight="balanced")
        mean, decompose = negatives.mean(axis=0), needed("sklearn.utils.extmath", "fine-tuning").randomized_svd
        _, spreads, axes = decompose(negatives - mean, DAMPED + 1, random_state=0)
        damped = cls(mean, axes, axes * (spreads[-1] / spreads.clip(1e-6)).clip(LEAST_DAMPED)[:, None])
        direction = unit(fitted(model, damped(positives), damped(negatives)).coef_)
        basis = np.linalg.qr(np.concatenate([axes, direction]).T)[0].T
        images = damped.layer(basis)
        return cls(mean, *np.array([basis, images + STRETCH * images @ direction.T @ direction], np.float32))

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        """The tuned vectors, at unit length."""
        return unit(self.layer(vectors - self.mean))

    def layer(self, centred: np.ndarray) -> np.ndarray:
        return centred + centred @ self.basis.T @ (self.images - self.basis)

    def cosines(self, table: Vectors, vectors: np.ndarray) -> np.ndarray:
        """Every row's mean cosine to `vectors`, with both sides tuned."""
        return self.products(table, self(vectors).mean(axis=0))

    def products(self, table: Vectors, vector: np.ndarray) -> np.ndarray:
        """`self(row) @ vector` for every row."""
        axes = np.array([vector, self.mean, *self.basis], np.float32)
        products = table.cosines(axes) - axes @ self.mean
        onto, central, within = products[:, 0], products[:, 1], products[:, 2:]
        growth = self.images @ self.images.T - np.eye(len(self.basis), dtype=np.float32)
        squares = 1 - 2 * central - self.mean @ self.mean + np.vecdot(within @ growth, within)
        return (onto + within @ ((self.images - self.basis) @ axes[0])) / np.sqrt(squares.clip(1e-6))


def fitted(model: Any, positives: np.ndarray, negatives: np.ndarray) -> Any:
    """Fit one of scikit-learn's classifiers to the two classes, and return it."""
    return model.fit(np.concatenate([positives, negatives]), np.repeat([1, 0], [len(positives), len(negatives)]))
