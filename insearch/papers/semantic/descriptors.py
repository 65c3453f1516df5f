"""Section 2.2's features: dense SIFT and opponent SIFT, their super-vectors, and OLBP."""

import functools

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from insearch.papers.lbp import UNIFORM, UNIFORM_BIN

OPPONENT = np.array([[1, -1, 0] / np.sqrt(2), [1, 1, -2] / np.sqrt(6), [1, 1, 1] / np.sqrt(3)], np.float32)
CELL = 6
"""Pixels: the side of each of a descriptor's 4 x 4 cells, and the step between descriptors."""
FLAT = 120.0
"""The length under which a descriptor is mostly noise, and isn't stretched to the full length."""
BYTE = 512
"""The length of each colour's part of a descriptor."""
POINTS, RADII = 8, (1, 2, 3, 4)
"""OLBP's number of neighbours on a circle, and the circles' radii in pixels."""

_NEIGHBOURS = np.array([1, 6, 1], np.float32) / 8
_FALL_OFF = np.exp(-((np.arange(4, dtype=np.float32) - 1.5) ** 2) / 8)


def opponent(pixels: np.ndarray) -> list[np.ndarray]:
    """Red less green, yellow less blue, and intensity."""
    return list(cv2.split(cv2.transform(pixels.astype(np.float32), OPPONENT)))


def orientation_cells(plane: np.ndarray, cell: int, bins: int) -> np.ndarray:
    """(rows, columns, bins): each cell's gradients, shared between two directions and a little with its neighbours.

    Every dense descriptor is a window on these, so a pixel is read once and not by each of the 16 that cover it.
    """
    rows, columns = plane.shape[0] // cell, plane.shape[1] // cell
    across, down = (cv2.Sobel(plane, -1, x, 1 - x, ksize=1)[: rows * cell, : columns * cell] for x in (1, 0))
    lengths, angles = (one.ravel() for one in cv2.cartToPolar(across, down))
    angles = angles * np.float32(bins / (2 * np.pi))
    lower = np.minimum(angles.astype(np.int32), bins - 1)
    beyond = lengths * (angles - lower.astype(np.float32))
    slots = _first_slots(rows, columns, cell, bins) + lower
    own, next = (np.bincount(slots, one, rows * columns * bins) for one in (lengths - beyond, beyond))
    cells = own.reshape(rows, columns, bins) + np.roll(next.reshape(rows, columns, bins), 1, axis=2)
    return cv2.sepFilter2D(cells.astype(np.float32), -1, _NEIGHBOURS, _NEIGHBOURS)


@functools.lru_cache(32)
def _first_slots(rows: int, columns: int, cell: int, bins: int) -> np.ndarray:
    return (bins * (np.arange(rows * cell)[:, None] // cell * columns + np.arange(columns * cell) // cell)).ravel()


def dense_sift(plane: np.ndarray) -> np.ndarray:
    """uint8 (rows, columns, 128), upright. The one at (0, 0) is centred 2 * CELL pixels from the corner."""
    cells = orientation_cells(cv2.GaussianBlur(plane, (7, 7), 1.2), CELL, 8)
    windows = sliding_window_view(cells, (4, 4, 8))[:, :, 0] * np.outer(_FALL_OFF, _FALL_OFF)[..., None]
    flat = windows.reshape(-1, 128)
    lengths = np.sqrt(np.einsum("ij,ij->i", flat, flat))
    np.minimum(flat, 0.2 * lengths[:, None], out=flat)
    flat *= (BYTE * np.minimum(lengths / FLAT, 1) / np.sqrt(np.einsum("ij,ij->i", flat, flat) + 1e-9))[:, None]
    return cv2.convertScaleAbs(flat).reshape(*windows.shape[:2], 128)


def opponent_sift(planes: list[np.ndarray]) -> np.ndarray:
    """uint8 (rows, columns, 384). The last 128, those of the intensity, are dense SIFT."""
    return np.concatenate([dense_sift(plane) for plane in planes], axis=2)


def super_vector(descriptors: np.ndarray, words: np.ndarray, centroids: np.ndarray, s: float) -> np.ndarray:
    """x = 1/n * sum of beta_i / sqrt(w of z_i's word), where beta_i is (s, z_i - c) in that word's block, and 0 in the
    others, and w is the word's share of the n descriptors."""
    counts = np.bincount(words, minlength=len(centroids)).astype(np.float32)[:, None]
    blocks = np.hstack([counts * s, _sums(descriptors, words, len(centroids)) - counts * centroids])
    return (blocks / np.sqrt(np.maximum(counts * len(words), 1))).ravel()


def olbp(plane: np.ndarray, radius: int) -> np.ndarray:
    """(UNIFORM, POINTS): the sum of the local difference vectors f of the pixels that have each uniform pattern."""
    differences = local_differences(plane, radius)
    return _sums(cv2.merge(differences).reshape(-1, POINTS), patterns(differences).ravel(), UNIFORM)


def local_differences(plane: np.ndarray, radius: int) -> list[np.ndarray]:
    """g_p - g_c for each neighbour p, from the right and then clockwise, at the pixels that have them all."""
    height, width = (side - 2 * radius for side in plane.shape)

    def shifted(values: np.ndarray, by: float, axis: int) -> np.ndarray:
        first, share = divmod(round(radius + by, 6), 1)
        near, far = (
            values[:, at : at + width] if axis else values[at : at + height] for at in (int(first), int(first) + 1)
        )
        return cv2.addWeighted(near, 1 - share, far, share, 0) if share else near

    steps = [radius * np.exp(2j * np.pi * p / POINTS) for p in range(POINTS)]
    columns = {x: shifted(plane, x, 1) for x in {round(step.real, 6) for step in steps}}
    centre = shifted(columns[0], 0, 0)
    return [cv2.subtract(shifted(columns[round(step.real, 6)], step.imag, 0), centre) for step in steps]


def patterns(differences: list[np.ndarray]) -> np.ndarray:
    """Each pixel's bin: that of its code of signs, in rising order, if that changes at most twice, or else the last."""
    codes = np.zeros(differences[0].shape, np.uint8)
    for bit, plane in enumerate(differences):
        codes += (plane > -1e-3).view(np.uint8) * np.uint8(1 << bit)
    return cv2.LUT(codes, UNIFORM_BIN)


def _sums(vectors: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    from scipy.sparse import csc_array

    members = np.ones(len(groups), np.float32), groups.astype(np.int32), np.arange(len(groups) + 1, dtype=np.int32)
    return csc_array(members, (count, len(groups))) @ vectors.astype(np.float32, copy=False)
