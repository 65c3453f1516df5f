"""Int8 vectors in small cells, so that a search can scan only the nearest: an inverted file, trained by `Vocabulary`.

Each segment has cells of its own, so nothing is retrained as a collection grows.
"""

import numpy as np

from insearch.native.arrayfile import Arrays
from insearch.native.dense import DenseSegment, DenseTable, quantised
from insearch.native.device import CPU
from insearch.native.vocabulary import Vocabulary

ARRAYS = ("cell_codes", "cell_scales", "cell_starts")
ROWS_A_CELL = 32
"""The mean number of rows in a cell."""
ITERATIONS = 2
"""The iterations of k-means that place a segment's cells."""
SPREAD = 32
"""The standard deviation that a unit vector's components get when they are scaled to bytes for training."""


def partition(codes: np.ndarray, scales: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The order in which to store the rows, and the ARRAYS: each cell's direction, and its first row."""
    factors, points = scales * np.float32(SPREAD * codes.shape[1] ** 0.5), np.empty(codes.shape, np.uint8)
    for at in range(0, len(codes), 4096):
        points[at : at + 4096] = (codes[at : at + 4096] * factors[at : at + 4096, None] + 128.5).clip(0, 255)
    vocabulary = Vocabulary.train(points, max(len(points) // ROWS_A_CELL, 1), iterations=ITERATIONS, device=CPU)
    owners = vocabulary.assign(points)[0][:, 0]
    starts = np.concatenate([[0], np.bincount(owners, minlength=len(vocabulary))]).cumsum()
    directory = zip(ARRAYS, (*quantised(vocabulary.centroids - 128), starts), strict=True)
    return np.argsort(owners, kind="stable"), dict(directory)


def scan(arrays: Arrays, query: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the nearest `share` of the cells (all, if there are none), and their products with `query`."""
    codes, scales, query = arrays["codes"], arrays["scales"], np.asarray(query, np.float32)
    if "cell_starts" not in arrays:
        return np.arange(len(codes)), _products(codes, scales, query)
    near, starts = _products(arrays["cell_codes"], arrays["cell_scales"], query), arrays["cell_starts"]
    count = max(int(share * len(near)), 1)
    chosen = np.flatnonzero(near >= np.partition(near, -count)[-count])
    return CPU.module.scan_runs(DenseSegment(codes, scales, CPU).native, query, starts[chosen], starts[chosen + 1])


def _products(codes: np.ndarray, scales: np.ndarray, query: np.ndarray) -> np.ndarray:
    return DenseTable([DenseSegment(codes, scales, CPU)], CPU).products(query[None])[:, 0]
