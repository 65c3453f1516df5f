"""A vocabulary's forest: its shape, its arrays and how widely to search. csrc/vocabulary/forest.h has the method."""

import math
from dataclasses import dataclass

import numpy as np

from insearch.common.shared_setting import one_blas_thread
from insearch.native.arrayfile import Arrays
from insearch.native.device import CPU, Device
from insearch.native.gpu_arrays import GpuArray
from insearch.native.vectors import Rows, aligned, aligned_copy

TILE = 32
"""How many nodes' codes are stored together, to be scored at once."""
CODE_LIMIT, CODE_NORM, MAX_CODE_DIMS = 63, 180, 256
"""A code's largest component, its greatest length, and the most dimensions that it has."""
INPUT_STEPS, PROJECTION_STEPS = 2**4, 2**11
"""Fixed-point steps of the input in one step of a code, and of the projection in 1."""
MAX_BEAM = 8192
EXACT_WORDS = 256
"""Up to this many words, measuring them all is about as fast as a search."""

FLAT_WORDS, TWO_LEVEL_WORDS = 1024, 8192
"""Up to these sizes, it is faster to score every word, or every leaf, than to add a level above them."""
TREES, BRANCH, LEAF = 2, 32, 64
"""The number of trees, the children of an inner node, and the words in a leaf."""
SHORTLIST, REACH = 12, 32
"""At most SHORTLIST words are measured exactly: those whose score is within REACH 256ths of the best."""
LONGEST_SHORTLIST = 512
ROUTING_REACH = 160
"""Above the last level the reach decides nothing, and is only where the bisection starts."""
WIDEST_EFFORT = 32
"""The greatest factor by which `calibrate` widens a search."""

Beam = tuple[int, int, int]


@dataclass(frozen=True)
class Encoder:
    """Turns a vector into its code: `(vector - mean) * scale` times `projection`, in fixed point."""

    mean: np.ndarray
    projection: np.ndarray
    scale: float

    @classmethod
    def fit(cls, centroids: np.ndarray) -> "Encoder":
        """Keep the principal components that hold nine tenths of the variance, and spread them evenly by a rotation."""
        random = np.random.default_rng(0)
        sample = centroids[np.sort(random.choice(len(centroids), min(len(centroids), 8192), replace=False))]
        mean = sample.mean(axis=0, dtype=np.float64).astype(np.float32)
        centred = sample.astype(np.float64) - mean
        with one_blas_thread():  # its rounding depends on the number of threads
            variances, axes = np.linalg.eigh(centred.T @ centred)
            needed = np.searchsorted(np.cumsum(variances[::-1]), 0.9 * variances.sum()) + 1
            code_dims = int(np.clip(32 * math.ceil(needed / 32), 64, MAX_CODE_DIMS))
            axes = axes[:, ::-1][:, :code_dims]
            projection = axes @ np.linalg.qr(random.standard_normal((code_dims, code_dims)))[0][: axes.shape[1]]
            projected = centred @ projection
        extent = np.maximum(np.linalg.norm(projected, axis=1) / CODE_NORM, np.abs(projected).max(axis=1) / CODE_LIMIT)
        step = max(float(np.quantile(extent, 0.99)), 1e-30)
        pairs = np.pad(np.rint(projection * PROJECTION_STEPS), ((0, len(mean) % 2), (0, 0))).reshape(-1, 2, code_dims)
        return cls(mean, aligned_copy(pairs.transpose(0, 2, 1).astype(np.int16)), float(np.float32(INPUT_STEPS / step)))


def _shape(size: int) -> tuple[int, list[int], list[int]]:
    """For `size` words: the number of trees, each level's fanout, and how many of its nodes a search keeps.

    Those widths find the nearest word for about 93% of RootSIFT descriptors, and for more once the words are trained.
    """
    if size <= FLAT_WORDS:
        return 1, [size], [SHORTLIST]
    leaves = math.ceil(100 * (size / 1e6) ** 0.4)
    if size <= TWO_LEVEL_WORDS:
        return TREES, [TREES * math.ceil(size / LEAF), LEAF], [leaves, SHORTLIST]
    branches = TREES * math.ceil(size / (BRANCH * LEAF))
    return TREES, [branches, BRANCH, LEAF], [leaves // 4 + 6, leaves, SHORTLIST]


def grow(centroids: np.ndarray, encoder: Encoder, seed: int) -> dict[str, np.ndarray]:
    """The arrays of a forest over `centroids`, which csrc/vocabulary/forest.h describes."""
    trees, fanouts, widths = _shape(len(centroids))
    tiles = sum(math.ceil(nodes / TILE) for nodes in np.cumprod(fanouts))
    codes = aligned((tiles, encoder.projection.shape[1] // 4, TILE, 4), np.int8)
    biases = aligned((tiles, TILE), np.uint16)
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
        "widths": np.array(widths, np.int32),
        "codes": codes,
        "biases": biases,
        "words": words,
    }


def calibrate(arrays: Arrays) -> np.ndarray:
    """The forest's widths, made greater if its words are harder to tell apart than RootSIFT's.

    Some words look for their nearest other word, and should find the one that an exact search does; in a large
    vocabulary, a far wider search stands in for that.
    """
    forest, centroids = Forest(arrays, CPU), arrays["centroids"]
    probes = centroids[:: math.ceil(len(centroids) / 512)].copy()

    def neighbour_distances(effort: float) -> np.ndarray:
        words, distances = np.empty((len(probes), 2), np.int32), np.empty((len(probes), 2), np.float32)
        forest.search(probes, effort, words, distances)
        return distances[:, 1]

    if len(centroids) <= EXACT_WORDS:
        return arrays["widths"]
    nearest = neighbour_distances(math.inf if len(centroids) <= TWO_LEVEL_WORDS else WIDEST_EFFORT)
    effort, wanted = 1.0, 0.9
    while effort < WIDEST_EFFORT and np.mean(neighbour_distances(effort) <= nearest) < wanted:
        effort, wanted = effort * 2**0.5, 0.95  # on such data the words are an uncertain guide, so leave a margin
    return np.ceil(arrays["widths"] * effort).astype(np.int32)


class Forest:
    """A forest's arrays, ready to search on a device."""

    def __init__(self, arrays: Arrays, device: Device) -> None:
        self.arrays = arrays
        self._levels = list(zip(arrays["fanouts"].tolist(), arrays["widths"].tolist(), strict=True))
        self._native = device.module.Forest(
            arrays["centroids"],
            arrays["mean"],
            arrays["projection"],
            arrays["scale"].item(),
            arrays["fanouts"].tolist(),
            arrays["codes"],
            arrays["biases"],
            arrays["words"],
        )

    def search(self, descriptors: Rows, effort: float, words: Rows, distances: Rows) -> None:
        """Fill `words` and `distances`, of shape (n, k)."""
        beams = self._beams(words.shape[1], effort)
        if isinstance(descriptors, GpuArray):
            self._native.search_in_place(descriptors.lend(), beams, words.lend(), distances.lend())
        else:
            self._native.search(descriptors, beams, words, distances)

    def _beams(self, k: int, effort: float) -> list[Beam]:
        """(least, most, reach) for each level, as in forest.h; none for an exact search."""
        if len(self.arrays["centroids"]) <= EXACT_WORDS or math.isinf(effort):
            return []
        # A word is in each tree, and may pad one of them: this many nodes hold k different words.
        needed = (k - 1) * (len(self.arrays["words"]) + 1) + 1
        beams, kept = [], 1
        for level, (fanout, width) in enumerate(self._levels[:-1]):
            span = math.prod(below for below, _ in self._levels[level + 1 :])
            kept = min(max(math.ceil(min(width * effort, MAX_BEAM)), 1) + 8 * needed // span, kept * fanout, MAX_BEAM)
            beams.append((kept, kept, ROUTING_REACH))
        fanout, width = self._levels[-1]
        listed = math.ceil(min(max(width * math.sqrt(effort), 1), LONGEST_SHORTLIST))
        most = min(needed + listed - 1, kept * fanout, MAX_BEAM)
        return [*beams, (1 if k == 1 else most, most, min(REACH * listed // SHORTLIST, 2048))]
