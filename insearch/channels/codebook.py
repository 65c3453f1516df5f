"""One generation: a vocabulary, and the projection that turns a descriptor's residual into a signature."""

from typing import Self

import numpy as np

from insearch.native.arrayfile import Arrays
from insearch.native.signed import BITS, PROJECTION_RANGE, sign
from insearch.native.vocabulary import Vocabulary
from insearch.progress import Progress

WHITENING = 0.7
"""0 leaves the residuals' variances as they are and 1 makes them equal, which gives noise too much say."""
RESIDUALS = 20_000


class Codebook:
    """A signature's bits are the signs of projection @ (descriptor - its word's centroid), for uint8 descriptors."""

    def __init__(self, vocabulary: Vocabulary, projection: np.ndarray) -> None:
        self._vocabulary, self._projection = vocabulary, projection
        self._centroids = vocabulary.arrays()["centroids"]  # as stored: a million words are never copied to floats

    @classmethod
    def train(cls, sample: np.ndarray, words: int, iterations: int, device: str, progress: Progress) -> Self:
        """From descriptors in random order."""
        done = iter(range(1, iterations + 1))
        progress("training the vocabulary", 0)
        vocabulary = Vocabulary.train(
            sample,
            words,
            iterations=iterations,
            device=device,
            progress=lambda _: progress("training the vocabulary", next(done) / iterations),
        )
        if vocabulary.arrays()["centroids"].dtype != np.uint8:
            vocabulary = Vocabulary(np.rint(vocabulary.centroids).astype(np.uint8), device=device)
        some = sample[:RESIDUALS]
        residuals = some.astype(np.float64) - vocabulary.arrays()["centroids"][vocabulary.assign(some)[0][:, 0]]
        variances, axes = np.linalg.eigh(residuals.T @ residuals / len(some))
        # The floor keeps a tiny collection from stretching the directions that it happens not to use.
        whitening = axes * (variances + variances.mean() / 10 + 1e-9) ** (-WHITENING / 2) @ axes.T
        side = max(len(axes), BITS)
        rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(side, side)))[0][: len(axes), :BITS]
        projection = rotation.T @ whitening
        return cls(
            vocabulary, np.rint(projection * PROJECTION_RANGE / np.abs(projection).max()).astype(np.int16, order="C")
        )

    @classmethod
    def from_arrays(cls, arrays: Arrays, device: str) -> Self:
        return cls(Vocabulary.from_arrays(arrays, device=device), arrays["signature_projection"])

    def arrays(self) -> Arrays:
        return self._vocabulary.arrays() | {"signature_projection": self._projection}

    def __len__(self) -> int:
        return len(self._vocabulary)

    def encode(self, descriptors: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Each descriptor's nearest words, (n, k) or fewer in a tiny vocabulary, and its signature in each."""
        words = self._vocabulary.assign(descriptors, min(k, len(self)))[0].astype(np.uint32)
        return words, sign(descriptors, words, self._centroids, self._projection)
