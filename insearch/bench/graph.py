"""The kNN graph, built and propagated, beside NumPy with SciPy."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import aslinearoperator, cg

from insearch.bench.measure import Row, Settings, timed
from insearch.native.graph import KnnGraph

DIMENSIONS = 384
K = 50
ALPHA = 0.9
BAND = 3000
"""Rows of cosines that NumPy holds at a time."""


def with_numpy(vectors: np.ndarray, scores: np.ndarray, tolerance: float = 1e-6) -> np.ndarray:
    """BLAS in the precision of `vectors`, a partial sort of each row, and conjugate gradients on a sparse matrix."""
    size = len(vectors)
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    columns, weights = np.empty((size, K), np.int32), np.empty((size, K), units.dtype)
    for first in range(0, size, BAND):
        band = slice(first, first + BAND)
        cosines = units[band] @ units.T
        np.fill_diagonal(cosines[:, band], -1)
        columns[band] = np.argpartition(cosines, -K, axis=1)[:, -K:]
        weights[band] = np.take_along_axis(cosines, columns[band], axis=1).clip(0)
    chosen = scipy.sparse.csr_array((weights.ravel(), columns.ravel(), np.arange(size + 1) * K), shape=(size, size))
    graph = chosen.maximum(chosen.T)
    scale = 1 / np.sqrt(graph.sum(axis=1))
    graph.data *= -ALPHA * np.repeat(scale, np.diff(graph.indptr)) * scale[graph.indices]
    system = aslinearoperator(graph) + aslinearoperator(scipy.sparse.eye_array(size, dtype=graph.dtype))
    return cg(system, ((1 - ALPHA) * scores).astype(units.dtype), rtol=tolerance)[0]


def compare(size: int, settings: Settings, repeats: int) -> Iterator[Row]:
    random = np.random.default_rng(0)
    places = random.standard_normal((size // 30, DIMENSIONS), np.float32)
    vectors = random.standard_normal((size, DIMENSIONS), np.float32) + places[random.integers(0, len(places), size)]
    scores = random.random(size)
    methods = {
        "insearch": lambda: KnnGraph(vectors, K, device=settings.device).propagate(scores, ALPHA),
        "NumPy + SciPy": lambda: with_numpy(vectors, scores),
    }
    seconds = {name: timed(method, repeats) for name, method in methods.items()}
    truth = with_numpy(vectors.astype(np.float64), scores, 1e-10)
    for name, method in methods.items():
        error = np.linalg.norm(method() - truth) / np.linalg.norm(truth)
        work = f"graph of {size:,} x {DIMENSIONS}, built and propagated"
        yield Row(work, name, seconds[name], quality=f"error {error:.0e} against float64")


def run(settings: Settings) -> Iterator[Row]:
    yield from compare(3000, settings, 5 if settings.quick else 21)
    if not settings.quick:
        yield from compare(20_000, settings, 1)
