"""The kNN graph, and the propagation of scores over it. docs/reference/kernels.md is the manual."""

from collections.abc import Callable
from typing import Any

import numpy as np

from insearch.errors import InputError
from insearch.native.checks import finite, numeric, real_number, whole_number
from insearch.native.device import Device, check_agreement, choose
from insearch.native.gpu_arrays import GpuArray, in_place
from insearch.native.libraries import library_of

MOST_VECTORS = 10_000_000
MOST_DIMENSIONS = 1 << 20
MOST_NEIGHBOURS = 500_000_000
"""The limit on vectors times k."""
MOST_ALPHA = 0.999999

_TOLERANCE = 1e-7
"""A bound on the length of the error, as a share of the length of the scores."""


class KnnGraph:
    """A graph that joins each vector to the k others of the highest cosine, found exactly.

    An edge's weight is its cosine. Only positive cosines make edges, and an edge exists if either end chose the other.
    """

    def __init__(self, vectors: Any, k: int = 50, *, device: str | Device = "auto") -> None:
        self.device, self._library = choose(device, self_check), library_of(vectors)
        vectors = in_place("vectors", vectors, self.device, None, None)
        self.size, dimensions = vectors.shape
        if self.size > MOST_VECTORS or not 1 <= dimensions <= MOST_DIMENSIONS:
            wanted = f"up to {MOST_VECTORS} rows and from 1 to {MOST_DIMENSIONS} columns"
            raise InputError(f"vectors must have {wanted}, not shape {vectors.shape}")
        self.k = min(whole_number("k", k, 1), max(self.size - 1, 0))
        whole_number("k", self.k, 0, MOST_NEIGHBOURS // max(self.size, 1))
        dtype = np.float64 if vectors.dtype.itemsize > 4 else np.float32
        if isinstance(vectors, GpuArray):
            self._native = self.device.module.graph_in_place(vectors.contiguous(dtype).lend(), self.k)
        else:
            self._native = self.device.module.Graph(np.ascontiguousarray(vectors, dtype), self.k)
        self.degrees: np.ndarray = self._native.multiply(np.ones(self.size))

    def neighbours(self) -> tuple[Any, Any]:
        """Each vector's own choices and their cosines, nearest first, of shape (n, k); -1 and 0 after the last."""
        nodes, cosines = map(self._library.from_host, self._native.neighbours())
        return nodes, cosines

    def matrix(self) -> Any:
        """The symmetric weights W, as a new `scipy.sparse.csr_array`. `degrees` holds the sums of its rows."""
        import scipy.sparse

        matrix = scipy.sparse.csr_array(self._native.edges(), shape=(self.size, self.size))
        matrix.sort_indices()
        return matrix

    def propagate(self, scores: Any, alpha: float = 0.9) -> Any:
        """The limit of G = alpha S G + (1 - alpha) scores, where S = D^-1/2 W D^-1/2, as float64.

        `scores` has shape (n,), or (n, m) for m rankings. A node without edges keeps its score.
        """
        library = library_of(scores)
        nested = isinstance(scores, list | tuple) and scores and np.iterable(scores[0])
        scores = numeric("scores", scores, self.size, *([None] if nested or getattr(scores, "ndim", 1) == 2 else []))
        alpha = real_number("alpha", alpha, 0, MOST_ALPHA)
        result = finite("scores", scores.astype(np.float64))
        for ranking in np.atleast_2d(result.T):
            self._propagate_in_place(ranking, alpha)
        return library.from_host(result)

    def _propagate_in_place(self, scores: np.ndarray, alpha: float) -> None:
        joined = self.degrees > 0
        peak = np.abs(scores[joined]).max(initial=0)
        if peak == 0 or alpha == 0:
            return
        scale = np.divide(1, np.sqrt(self.degrees), out=np.zeros(self.size), where=joined)
        outer = alpha * scale
        solution = _conjugate_gradients(lambda x: x - outer * self._native.multiply(scale * x), scores * joined / peak)
        np.copyto(scores, (1 - alpha) * solution * peak, where=joined)


def _conjugate_gradients(multiply: Callable[[np.ndarray], np.ndarray], target: np.ndarray) -> np.ndarray:
    """The x with multiply(x) = target. SciPy's solver would take longer to import than a graph takes to build."""

    def dot(a: np.ndarray, b: np.ndarray) -> float:
        return float((a * b).sum())  # BLAS would wake its own threads, which then spin against ours

    solution, residual, direction = np.zeros_like(target), target, target
    squares = dot(target, target)
    enough = squares * _TOLERANCE**2
    while squares > enough:
        image = multiply(direction)
        step = squares / dot(direction, image)
        solution += step * direction
        residual = residual - step * image
        before, squares = squares, dot(residual, residual)
        direction = residual + squares / before * direction
    return solution


def self_check(gpu: Device) -> None:
    """Raise `DeviceError` unless `gpu` builds a small graph as the CPU does."""
    vectors = np.random.default_rng(0).standard_normal((150, 20))

    def edges(device: Device) -> np.ndarray:
        graph = KnnGraph(vectors, 5, device=device)
        return np.column_stack([graph.neighbours()[0], graph.degrees])

    check_agreement("nearest neighbours", gpu, edges, 1e-5)
