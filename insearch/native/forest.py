"""A vocabulary's forest: its shape, its arrays and how widely to search. csrc/vocabulary/forest.h has the method."""

import math
from dataclasses import dataclass

import numpy as np

from insearch.native.arrayfile import ALIGNMENT, Arrays
from insearch.native.device import CPU, Device

TILE = 32
CODE_LIMIT, CODE_NORM, MAX_CODE_DIMS = 63, 180, 256
INPUT_STEPS, PROJECTION_STEPS = 2**4, 2**11
"""Fixed-point steps of the input in one step of a code, and of the projection in 1."""
MAX_BEAM = 8192
EXACT_WORDS = 256
"""Up to this many words, measuring them all is about as fast as a search."""

Beam = tuple[int, int, int]


@dataclass(frozen=True)
class Encoder:
    """Turns a vector into its code: `(vector - mean) * scale` times `projection`, in fixed point."""

    mean: np.ndarray
    projection: np.ndarray
    scale: float

    @classmethod
    def fit(cls, centroids: np.ndarray, code_dims: int | None = None) -> "Encoder":
        """Keep the principal components that hold nine tenths of the variance, and spread them evenly by a rotation."""
        from threadpoolctl import threadpool_limits

        random = np.random.default_rng(0)
        sample = centroids[np.sort(random.choice(len(centroids), min(len(centroids), 8192), replace=False))]
        mean = sample.mean(axis=0, dtype=np.float64).astype(np.float32)
        centred = sample.astype(np.float64) - mean
        with threadpool_limits(1, "blas"):  # its rounding depends on the number of threads
            variances, axes = np.linalg.eigh(centred.T @ centred)
            needed = np.searchsorted(np.cumsum(variances[::-1]), 0.9 * variances.sum()) + 1
            code_dims = code_dims or int(np.clip(32 * math.ceil(needed / 32), 64, MAX_CODE_DIMS))
            axes = axes[:, ::-1][:, :code_dims]
            projection = axes @ np.linalg.qr(random.standard_normal((code_dims, code_dims)))[0][: axes.shape[1]]
            projected = centred @ projection
        extent = np.maximum(np.linalg.norm(projected, axis=1) / CODE_NORM, np.abs(projected).max(axis=1) / CODE_LIMIT)
        step = max(float(np.quantile(extent, 0.99)), 1e-30)
        pairs = np.pad(np.rint(projection * PROJECTION_STEPS), ((0, len(mean) % 2), (0, 0))).reshape(-1, 2, code_dims)
        return cls(mean, _aligned_copy(pairs.transpose(0, 2, 1), np.int16), float(np.float32(INPUT_STEPS / step)))


def _aligned(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """An empty array that starts a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:size].view(dtype).reshape(shape)


def _aligned_copy(array: np.ndarray, dtype: type) -> np.ndarray:
    copy = _aligned(array.shape, dtype)
    copy[...] = array
    return copy


def shape(words: int) -> tuple[int, list[int]]:
    """The number of trees, and the fanout of each level."""
    if words <= 2048:
        return 1, [words]
    trees = 2
    lower = [64] if words <= 16384 else [32, 64]
    return trees, [trees * math.ceil(words / math.prod(lower)), *lower]


def grow(
    centroids: np.ndarray, encoder: Encoder, seed: int, form: tuple[int, list[int]] | None = None
) -> dict[str, np.ndarray]:
    """The arrays of a forest over `centroids`, which docs/vocabulary.md describes."""
    trees, fanouts = form or shape(len(centroids))
    tiles = sum(math.ceil(nodes / TILE) for nodes in np.cumprod(fanouts))
    codes = _aligned((tiles, encoder.projection.shape[1] // 4, TILE, 4), np.int8)
    biases = _aligned((tiles, TILE), np.uint16)
    words = np.empty((trees, math.prod(fanouts) // trees), np.int32)
    CPU.module.grow_forest(
        centroids, encoder.mean, encoder.projection, encoder.scale, fanouts, trees, seed, codes, biases, words
    )
    return {
        "centroids": centroids,
        "mean": encoder.mean,
        "projection": encoder.projection,
        "scale": np.array([encoder.scale], np.float32),
        "fanouts": np.array(fanouts, np.int32),
        "codes": codes,
        "biases": biases,
        "words": words,
    }


class Forest:
    """A forest's arrays, ready to search on a device."""

    def __init__(self, arrays: Arrays, device: Device) -> None:
        self.arrays = arrays
        self._fanouts = arrays["fanouts"].tolist()
        self._native = device.module.Forest(
            arrays["centroids"],
            arrays["mean"],
            arrays["projection"],
            arrays["scale"].item(),
            self._fanouts,
            arrays["codes"],
            arrays["biases"],
            arrays["words"],
        )

    def search(self, descriptors: np.ndarray, effort: float, words: np.ndarray, distances: np.ndarray) -> None:
        """Fill `words` and `distances`, of shape (n, k)."""
        self._native.search(descriptors, self._beams(words.shape[1], effort), words, distances)

    def _beams(self, k: int, effort: float) -> list[Beam]:
        """(least, most, reach) for each level; none for an exact search."""
        size, trees = len(self.arrays["centroids"]), len(self.arrays["words"])
        if size <= EXACT_WORDS or math.isinf(effort):
            return []
        listed = (k - 1) * (trees + 1) + 1
        leaves = math.ceil(effort * 64 * (size / 1e6) ** 0.35) + k
        beams = [(leaves // 2 + 1, leaves // 2 + 1, 0), (leaves, leaves, 0), (listed, listed + 12, 64)]
        return beams[-len(self._fanouts) :]
