"""One generation of `words`: a vocabulary, and the projection that turns a descriptor's residual into a signature.

Bit b of a signature is set where `signature_projection[b]` . (descriptor - its word's `signature_origins`) > 0.
"""

from typing import ClassVar, Self

import numpy as np

from insearch.common.progress import Progress
from insearch.native.arrayfile import Arrays
from insearch.native.signed import BITS, PROJECTION_RANGE, Signer
from insearch.native.vocabulary import Vocabulary
from insearch.retrieval.postings.coder import Sizing, train_vocabulary
from insearch.retrieval.postings.transform import Rate

WHITENING = 0.7
"""How far residuals are whitened. 0 leaves their variances, and 1 makes them equal, which amplifies noise."""
RESIDUALS = 20_000
MEMBERS_PER_WORD = 8
"""The projection is learned from RESIDUALS descriptors, and each word's variance from about this many."""
STEP = 0.45
TIGHT = 0.22
"""A word is tight if the radius of its descriptors is under TIGHT, and the origin of the tightest moves by STEP. Both
are fractions of the radius of all descriptors."""


class Codebook:
    """A signature's bits are the signs of projection @ (descriptor - its word's origin), for uint8 descriptors.

    A word's origin is its centroid, unless its descriptors are nearly copies, as those of a fixed camera are. Their
    residuals would then be noise, and match no other view. Such a word's origin lies some way towards the mean.
    """

    sizing: ClassVar = Sizing(young=64, frozen=32, most_words=1 << 20, raw=Rate(bytes=32, whitening=0.3))
    """A frozen vocabulary has fewer features to a word, since the collection will go on growing."""

    def __init__(self, vocabulary: Vocabulary, origins: np.ndarray, projection: np.ndarray) -> None:
        self._vocabulary, self._origins, self._projection = vocabulary, origins, projection
        self._signer = Signer(origins, projection, vocabulary.device)

    @classmethod
    def train(cls, sample: np.ndarray, words: int, iterations: int, device: str, progress: Progress) -> Self:
        vocabulary = train_vocabulary(sample, words, iterations, device, progress)
        members = sample[: max(MEMBERS_PER_WORD * words, RESIDUALS)]
        assigned, distances = (column[:, 0] for column in vocabulary.assign(members))
        variances = np.bincount(assigned, distances, words) / np.maximum(np.bincount(assigned, minlength=words), 1)
        some = members[:RESIDUALS].astype(np.float64)
        origins = _origins(vocabulary.arrays()["centroids"], variances, some)
        return cls(vocabulary, origins, _projection(some - origins[assigned[:RESIDUALS]]))

    @classmethod
    def from_arrays(cls, arrays: Arrays, device: str) -> Self:
        vocabulary = Vocabulary.from_arrays(arrays, device=device)
        return cls(vocabulary, arrays["signature_origins"], arrays["signature_projection"])

    def arrays(self) -> Arrays:
        return self._vocabulary.arrays() | {
            "signature_origins": self._origins,
            "signature_projection": self._projection,
        }

    def __len__(self) -> int:
        return len(self._vocabulary)

    def encode(self, descriptors: np.ndarray, k: int, effort: float = 1) -> tuple[np.ndarray, np.ndarray]:
        """Each descriptor's nearest words, (n, k) or fewer in a tiny vocabulary, and its signature in each."""
        words = np.asarray(self._vocabulary.assign(descriptors, min(k, len(self)), effort=effort)[0], np.uint32)
        return words, self._signer.sign(descriptors, words)


def _origins(centroids: np.ndarray, variances: np.ndarray, some: np.ndarray) -> np.ndarray:
    mean = some.mean(axis=0).astype(np.float32)
    overall = max(some.var(axis=0).sum(), 1)
    steps = (STEP * np.sqrt(np.maximum(overall - variances / TIGHT**2, 0))).astype(np.float32)
    origins = np.empty(centroids.shape, np.uint8)
    for start in range(0, len(centroids), RESIDUALS):
        rows = slice(start, start + RESIDUALS)
        way = mean - centroids[rows]
        share = np.minimum(steps[rows] / np.maximum(np.linalg.norm(way, axis=1), 1), 1)
        origins[rows] = np.rint(centroids[rows] + share[:, None] * way)
    return origins


def _projection(residuals: np.ndarray) -> np.ndarray:
    """Whitening, then a random rotation."""
    variances, axes = np.linalg.eigh(residuals.T @ residuals / len(residuals))
    # The floor keeps a tiny collection from stretching the directions that it happens not to use.
    whitening = axes * (variances + variances.mean() / 10 + 1e-9) ** (-WHITENING / 2) @ axes.T
    side = max(len(axes), BITS)
    projection = np.linalg.qr(np.random.default_rng(0).normal(size=(side, side)))[0][:BITS, : len(axes)] @ whitening
    return np.rint(projection * PROJECTION_RANGE / np.abs(projection).max()).astype(np.int16)
