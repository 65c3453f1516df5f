"""A visual vocabulary: centroids, and a forest of randomized k-d trees that finds a descriptor's nearest."""

import functools
import numbers
import os
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from insearch.errors import InputError, StoreError
from insearch.native import vectors
from insearch.native.arrayfile import Arrays, load_arrays, save_arrays
from insearch.native.checks import whole_number
from insearch.native.device import CPU, Device, check_agreement, choose
from insearch.native.forest import Encoder, Forest, calibrate, grow
from insearch.native.gpu_arrays import GpuArray, in_place
from insearch.native.kmeans import Iteration, KMeans
from insearch.native.libraries import library_of
from insearch.native.vectors import Rows

__all__ = ["Iteration", "Vocabulary", "self_check"]

FORMAT = 1
MAX_WORDS = 2**24
MAX_K = 1024


class Vocabulary:
    """Words, numbered from 0, and a fast search for the nearest. It never changes, and threads may share it."""

    history: tuple[Iteration, ...] = ()
    """The figures of each iteration, if `train` made this vocabulary."""

    def __init__(self, centroids: Any, *, device: str | Device = "auto") -> None:
        """Grow a forest over a copy of `centroids`, of shape (words, dimensions)."""
        centroids = vectors.matrix("centroids", centroids)
        whole_number("the number of centroids", len(centroids), 1, MAX_WORDS)
        self.device = choose(device, self_check)
        centroids = vectors.aligned_copy(vectors.native("centroids", centroids))
        arrays = grow(centroids, Encoder.fit(centroids), seed=0)
        self._forest = Forest({**arrays, "widths": calibrate(arrays)}, self.device)

    @classmethod
    def train(
        cls,
        descriptors: Any,
        words: int,
        *,
        iterations: int = 10,
        seed: int = 0,
        device: str | Device = "auto",
        progress: Callable[[Iteration], None] | None = None,
    ) -> Self:
        """Cluster `descriptors`, of shape (n, dimensions), by approximate k-means.

        A memory-mapped array is streamed. The same seed gives the same words on any device and number of threads.
        `progress` is called after each iteration.
        """
        descriptors = vectors.matrix("descriptors", descriptors)
        words = whole_number("words", words, 1, MAX_WORDS)
        if words > len(descriptors):
            raise InputError(f"words is {words}, but there are only {len(descriptors)} descriptors; ask for fewer")
        iterations, seed = whole_number("iterations", iterations, 1), whole_number("seed", seed, 0)
        device = choose(device, self_check)
        kmeans = KMeans(descriptors, words, seed, device)
        history = []
        for iteration in kmeans.run(iterations):
            history.append(iteration)
            if progress:
                progress(iteration)
        centroids = kmeans.centroids
        del kmeans
        vocabulary = cls(centroids, device=device)
        vocabulary.history = tuple(history)
        return vocabulary

    def __len__(self) -> int:
        return len(self._forest.arrays["centroids"])

    @property
    def dimensions(self) -> int:
        return int(self._forest.arrays["centroids"].shape[1])

    @functools.cached_property
    def centroids(self) -> np.ndarray:
        """Read-only float32, of shape (words, dimensions)."""
        centroids = self._forest.arrays["centroids"].astype(np.float32, copy=False).view()
        centroids.flags.writeable = False
        return centroids

    def assign(self, descriptors: Any, k: int = 1, *, effort: float = 1.0) -> tuple[Any, Any]:
        """Each descriptor's `k` nearest words (int32), nearest first, and their squared L2 distances (float32).

        Both have shape (n, k), and are of the library of `descriptors`. The search is approximate and the distances are
        exact. `effort` multiplies the number of leaves that are searched; `math.inf` measures every word.
        """
        given = in_place("descriptors", descriptors, self.device, None, self.dimensions)
        k = whole_number("k", k, 1, min(len(self), MAX_K))
        if not isinstance(effort, numbers.Real) or not effort > 0:
            raise InputError(f"effort must be a number above 0, not {effort!r}")
        shape = (len(given), k)
        if isinstance(given, GpuArray):
            results = given.empty(shape, np.int32), given.empty(shape, np.float32)
            self._assign(given, float(effort), *results)
            return results[0].array, results[1].array
        words, distances, library = np.empty(shape, np.int32), np.empty(shape, np.float32), library_of(descriptors)
        self._assign(given, float(effort), words, distances)
        return library.from_host(words), library.from_host(distances)

    def _assign(self, descriptors: Rows, effort: float, words: Rows, distances: Rows) -> None:
        for rows, chunk in vectors.chunks("descriptors", descriptors):
            self._forest.search(chunk, effort, words[rows], distances[rows])

    def arrays(self) -> dict[str, np.ndarray]:
        """All that `from_arrays` needs. csrc/vocabulary/forest.h describes them."""
        return {**self._forest.arrays, "format": np.array([FORMAT], np.int32)}

    @classmethod
    def from_arrays(cls, arrays: Arrays, *, device: str | Device = "auto") -> Self:
        """The vocabulary whose `arrays()` these are. On the CPU they are neither read nor copied."""
        vocabulary = cls.__new__(cls)
        vocabulary.device = choose(device, self_check)
        try:
            if (version := arrays["format"].item()) != FORMAT:
                raise StoreError(f"the vocabulary has format {version}; upgrade insearch to read it")
            vocabulary._forest = Forest(dict(arrays), vocabulary.device)
        except KeyError as error:
            raise StoreError(f"these arrays are no vocabulary: {error} is missing") from error
        except (TypeError, ValueError) as error:
            raise StoreError(f"the vocabulary is damaged: {str(error).splitlines()[0]}") from error
        return vocabulary

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the centroids and the forest to one file."""
        save_arrays(path, self.arrays())

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, device: str | Device = "auto") -> Self:
        """Map a file that `save` wrote."""
        return cls.from_arrays(load_arrays(path), device=device)


def self_check(gpu: Device) -> None:
    """Raise `DeviceError` unless `gpu` finds the same words as the CPU in a small forest."""
    descriptors = np.random.default_rng(0).integers(0, 256, (2200, 32), np.uint8)
    arrays = Vocabulary(descriptors[32:], device=CPU).arrays()
    check_agreement(
        "nearest words", gpu, lambda on: Vocabulary.from_arrays(arrays, device=on).assign(descriptors[:32], 2)
    )
