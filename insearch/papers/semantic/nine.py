"""The nine features of the composite kernel. The paper doesn't name them; these are the usual ones of its time."""

import functools
from collections.abc import Sequence

import cv2
import numpy as np

from insearch.papers.lbp import UNIFORM
from insearch.papers.semantic.descriptors import local_differences, orientation_cells, patterns
from insearch.retrieval.vectors import unit

SIDE = 120
"""The first seven features see the picture as a square with this side, in pixels."""
SIZES = {
    "colour moments": 225,
    "colour histogram": 162,
    "colour correlogram": 256,
    "edge directions": 72,
    "gradient pyramid": 168,
    "local binary patterns": 236,
    "Gabor energy": 192,
    "bag of dense SIFT": 1024,
    "bag of opponent SIFT": 512,
}


def nine_features(pixels: np.ndarray, bags: Sequence[np.ndarray]) -> np.ndarray:
    """The nine features end to end, each at length 1. `bags` are the counts of the last two.

    The histograms' square roots are taken, so that the Euclidean distance between them is Hellinger's.
    """
    small = cv2.resize(pixels, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    grey = cv2.cvtColor(small, cv2.COLOR_RGB2GRAY)
    plane = grey.astype(np.float32)
    histograms = [
        cv2.calcHist([cv2.cvtColor(small, cv2.COLOR_RGB2HSV)], [0, 1, 2], None, [18, 3, 3], [0, 180, 0, 256, 0, 256]),
        _correlogram(small),
        _edge_directions(grey),
        _gradient_pyramid(plane),
        _counts(patterns(local_differences(plane, 1)), UNIFORM, 2),
        _gabor_energy(plane),
        *bags,
    ]
    features = [_colour_moments(small), *(np.sqrt(np.maximum(one, 0)) for one in histograms)]
    return np.concatenate([unit(one.ravel()) for one in features])


def _blocks(values: np.ndarray, grid: int) -> np.ndarray:
    """The means in grid x grid blocks of a square."""
    side = len(values) // grid
    return values.reshape(grid, side, grid, side, -1).mean(axis=1).mean(axis=2)


def _counts(labels: np.ndarray, count: int, grid: int) -> np.ndarray:
    """(grid * grid, count): how often each label occurs in each block of a square."""
    places = np.arange(len(labels)) * grid // len(labels)
    slots = (places[:, None] * grid + places) * count + labels
    return np.bincount(slots.ravel(), minlength=grid * grid * count).reshape(-1, count)


def _colour_moments(small: np.ndarray) -> np.ndarray:
    lab = cv2.cvtColor(small, cv2.COLOR_RGB2Lab).astype(np.float32) - 128
    means = _blocks(lab, 5)
    offsets = lab - means.repeat(SIDE // 5, axis=0).repeat(SIDE // 5, axis=1)
    squares = offsets * offsets
    return np.stack([means, np.sqrt(_blocks(squares, 5)), np.cbrt(_blocks(squares * offsets, 5))])


def _correlogram(small: np.ndarray) -> np.ndarray:
    """For each of 64 colours, how often the pixel at each of four distances has it too."""
    colours = small[..., 0] >> 6 << 4 | small[..., 1] >> 6 << 2 | small[..., 2] >> 6
    counts = [
        sum(np.bincount(one[step:][one[step:] == one[:-step]], minlength=64) for one in (colours, colours.T))
        for step in (1, 3, 5, 7)
    ]
    return np.array(counts) / (np.bincount(colours.ravel(), minlength=64) + 10)


def _edge_directions(grey: np.ndarray) -> np.ndarray:
    angles = cv2.phase(cv2.Sobel(grey, cv2.CV_32F, 1, 0), cv2.Sobel(grey, cv2.CV_32F, 0, 1))
    directions = np.rint(angles * 8 / np.pi).astype(int) % 8
    return _counts(np.where(cv2.Canny(grey, 80, 160) > 0, directions, 8), 9, 3)[:, :8]


def _gradient_pyramid(plane: np.ndarray) -> np.ndarray:
    cells = orientation_cells(plane, SIDE // 4, 8)
    return np.concatenate([_blocks(cells, grid).ravel() / grid for grid in (1, 2, 4)])


def _gabor_energy(plane: np.ndarray) -> np.ndarray:
    levels = [cv2.resize(plane, (side, side), interpolation=cv2.INTER_AREA) for side in (64, 32, 16)]
    energies = (np.dstack([abs(cv2.filter2D(level, -1, one)) for one in _gabor_filters()]) for level in levels)
    return np.array([_blocks(one, 4) for one in energies])


@functools.cache
def _gabor_filters() -> list[np.ndarray]:
    return [cv2.getGaborKernel((7, 7), 1.6, k * np.pi / 4, 4, 1, np.pi / 2, cv2.CV_32F) for k in range(4)]
