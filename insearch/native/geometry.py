"""Packed feature positions and spatial verification. csrc/geometry/verify.h has the layout and the method."""

import numpy as np

from insearch.native.device import CPU
from insearch.native.signed import Matches

UNITS = 1024
"""Positions are measured in this many units to a picture's longer side, from its top left corner."""
VERDICT = CPU.module.verdict_dtype
ROUNDNESS = 1.5
"""The shape that an object is taken to have within its outline: 1 is the whole rectangle, and 2 an ellipse."""


def pack_positions(frames: np.ndarray, longer_side: float | np.ndarray) -> np.ndarray:
    """32 bits for each affine frame (x, y, a11, a12, a21, a22), in pixels whose centres are whole numbers."""
    x, y, a11, a12, a21, a22 = frames.T
    unit = UNITS / longer_side
    column, row = (np.clip((along + 0.5) * unit, 0, UNITS - 1).astype(np.uint32) for along in (x, y))
    scale = np.clip(np.rint(3.5 * np.log2((a11 * a22 - a12 * a21) * unit**2) + 8), 0, 63).astype(np.uint32)
    turn = (np.rint(np.arctan2(a21 - a12, a11 + a22) * 32 / np.pi) % 64).astype(np.uint32)
    return column | row << 10 | scale << 20 | turn << 26


def points_of(positions: np.ndarray, axis: int = -1) -> np.ndarray:
    """The x and y of packed positions, in units, along a new `axis`."""
    return np.stack([positions & 1023, positions >> 10 & 1023], axis=axis, dtype=np.float32) + 0.5


def verify(positions: np.ndarray, matches: Matches, tolerance: float) -> np.ndarray:
    """A record with the fields of the native `Verdict` for each document of `matches`.

    `positions` has one entry for each probe, and `tolerance` is in the query's units.
    """
    return CPU.module.verify(matches.starts, positions[matches.probes], matches.positions, matches.weights, tolerance)


def project(homographies: np.ndarray, points: np.ndarray) -> np.ndarray:
    """`points` (n, 2) under each of `homographies` (..., 9). One at or beyond the horizon goes far out towards it."""
    mapped = homographies.reshape(-1, 3) @ np.vstack([points.T, np.ones(len(points))])
    mapped = mapped.reshape(*homographies.shape[:-1], 3, len(points))
    return (mapped[..., :2, :] / np.maximum(mapped[..., 2:, :], 1e-3)).mT


def outline_of(box: np.ndarray) -> np.ndarray:
    """The corners (4, 2) of a box, clockwise on the screen."""
    return box[[[0, 1], [2, 1], [2, 3], [0, 3]]]


def box_round(outlines: np.ndarray) -> np.ndarray:
    """The bounds (..., 4) of each of `outlines` (..., 4, 2)."""
    return np.concatenate([outlines.min(axis=-2), outlines.max(axis=-2)], axis=-1)


def box_of_object(outlines: np.ndarray) -> np.ndarray:
    """The box (..., 4) of an object that each of `outlines` (..., 4, 2) holds. An object seldom fills the corners of
    its outline, which stick out when that is turned, so they are rounded off to a superellipse."""
    a, b, c, d = np.moveaxis(outlines, -2, 0)
    middle, across, down = (a + b + c + d) / 4, (b + c - a - d) / 4, (c + d - a - b) / 4
    halves = (np.abs(across) ** ROUNDNESS + np.abs(down) ** ROUNDNESS) ** (1 / ROUNDNESS)
    return np.concatenate([middle - halves, middle + halves], axis=-1)


def within_outline(outline: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Which of `points` lie inside a convex outline whose corners may run either way round."""
    (x, y), (left, top) = points.T, outline.T[..., None]
    across, down = (np.roll(outline, -1, axis=0) - outline).T[..., None]
    sides = across * (y - top) - down * (x - left)
    return (sides >= 0).all(axis=0) | (sides <= 0).all(axis=0)
