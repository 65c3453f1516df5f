"""Approximate k-means (Philbin et al., 2007), with the robust step of the 2013 paper."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from insearch.native import vectors
from insearch.native.device import CPU, Device
from insearch.native.forest import Encoder, Forest, grow

EFFORT = 0.5
"""The search effort in training. It can be low, since the trees change and a descriptor keeps its best word so far."""
ROUNDING_COST = 0.002
"""The centroids of uint8 descriptors are rounded to uint8 where that adds no more than this share to the objective."""


@dataclass(frozen=True)
class Iteration:
    """The figures of one iteration, taken after its assignment and before its centroids move."""

    number: int
    """Counts from 1."""
    objective: float
    """The mean squared distance from a descriptor to its word."""
    moved: int
    """Descriptors that changed word."""
    empty: int
    """Words without a descriptor, which are seeded again."""
    imbalance: float
    """The mean of the words' squared sizes over their squared mean size: 1 if all are equal."""
    seconds: float


class KMeans:
    """Holds 8 bytes for each descriptor, and reads the descriptors themselves in order, once an iteration."""

    def __init__(self, descriptors: np.ndarray, words: int, seed: int, device: Device) -> None:
        self._descriptors, self._device = descriptors, device
        self._random = np.random.default_rng(seed)
        self.centroids = self._rows(self._sample(words))
        self._encoder = Encoder.fit(self.centroids)
        self._words = np.full(len(descriptors), -1, np.int32)
        self._distances = np.empty(len(descriptors), np.float32)
        self._residuals = vectors.aligned(self.centroids.shape, np.float32)
        self._residuals.fill(0)

    def run(self, iterations: int) -> Iterator[Iteration]:
        for number in range(1, iterations + 1):
            start = time.perf_counter()
            counts = np.zeros(len(self.centroids), np.int64)
            moved = self._assign(counts)
            objective = float(self._distances.mean(dtype=np.float64))
            self._move(counts, objective)
            empty = np.flatnonzero(counts == 0)
            self._seed_again(empty)
            imbalance = float(np.mean(np.square(counts / counts.mean())))
            yield Iteration(number, objective, moved, len(empty), imbalance, time.perf_counter() - start)

    def _sample(self, count: int) -> np.ndarray:
        return np.sort(self._random.choice(len(self._descriptors), count, replace=False, shuffle=False))

    def _rows(self, indices: np.ndarray) -> np.ndarray:
        rows = self._descriptors[indices]
        vectors.release_pages(self._descriptors)
        return vectors.native("descriptors", rows)

    def _assign(self, counts: np.ndarray) -> int:
        forest = Forest(grow(self.centroids, self._encoder, int(self._random.integers(2**63))), self._device)
        moved = 0
        for rows, chunk in vectors.chunks("descriptors", self._descriptors):
            found, distances = np.empty((len(chunk), 1), np.int32), self._distances[rows]
            forest.search(chunk, EFFORT, found, distances)
            moved += CPU.module.gather_descriptors(
                self.centroids, chunk, found, self._words[rows], distances, self._residuals, counts
            )
        return moved

    def _move(self, counts: np.ndarray, objective: float) -> None:
        rounded = self._descriptors.dtype == np.uint8 and self.centroids.shape[1] / 12 <= ROUNDING_COST * objective
        moved = vectors.aligned(self.centroids.shape, np.uint8 if rounded else np.float32)
        CPU.module.move_centroids(self.centroids, self._residuals, counts, moved)
        self.centroids = moved

    def _seed_again(self, empty: np.ndarray) -> None:
        """Put each empty word on one of the descriptors, among a sample, that lie farthest from their words."""
        if len(empty):
            sample = self._sample(min(len(self._descriptors), 16 * len(empty) + 4096))
            distances, first = np.unique(self._distances[sample], return_index=True)  # a descriptor's copies count once
            farthest = np.sort(sample[first[distances > 0]][-len(empty) :])
            self.centroids[empty[: len(farthest)]] = self._rows(farthest)
