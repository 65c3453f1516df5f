"""A target as a patch of tokens, and where that patch lies in the keyframes that it matches."""

from typing import NamedTuple

import numpy as np

from insearch.channels.target import within_boxes
from insearch.native.geometry import UNITS, points_of
from insearch.native.tokens import pitches_of

FEW_TOKENS = 300
"""A smaller view fits an affinity by chance more easily, so it is weighed as if it had so many."""
BAND = 1 / 4
"""The share of a view's width or height that a station's logo, a caption or a date stamp may take up."""


class View(NamedTuple):
    """The tokens on the target in one picture of it."""

    tokens: np.ndarray
    points: np.ndarray
    next: np.ndarray
    box: np.ndarray
    """The target's bounds, in tokens as `points` are."""
    generation: int | None = None
    """With this, `tokens` are that generation's whitened vectors and not the network's."""

    def centrality(self) -> np.ndarray:
        """A weight for each token that falls off from the middle of the box, since its corners are often background."""
        halves = (self.box[2:] - self.box[:2]) / 2
        return np.exp(
            -np.square((self.points - self.box[:2] - halves) / np.maximum(halves, 0.5)).sum(axis=1).clip(max=2)
        )


def following(points: np.ndarray) -> np.ndarray:
    """For tokens at the centres of a grid's cells, the one to the right of each and the one below it, or -1."""
    x, y = points.astype(int).T
    numbers = np.full((y.max(initial=0) + 2, x.max(initial=0) + 2), -1)
    numbers[y, x] = np.arange(len(points))
    return np.stack([numbers[y, x + 1], numbers[y + 1, x]], axis=1)


def stored_view(
    signatures: np.ndarray, positions: np.ndarray, box: np.ndarray | None, hidden: np.ndarray, generation: int
) -> View:
    """The view made of a keyframe's tokens within `box`, or of all of them, without those in `hidden` boxes.

    Boxes are in fractions of the longer side.
    """
    places, pitch = points_of(positions), float(pitches_of(positions[0]))
    points = np.stack([np.unique(axis, return_inverse=True)[1] for axis in places.T], axis=1).astype(np.float32) + 0.5
    bounds = np.array([0, 0, UNITS, UNITS]) if box is None else box * UNITS
    outside = np.maximum(bounds[:2] - places, places - bounds[2:]).max(axis=1)
    kept = (outside <= max(outside.min(), 0)) & ~within_boxes(places, hidden * UNITS)
    signs = np.unpackbits(signatures[kept].view(np.uint8), axis=1, bitorder="little").astype(np.float32) * 2 - 1
    vectors = signs / np.float32(signs.shape[1] ** 0.5)
    return View(vectors, points[kept], following(points[kept]), bounds / pitch, generation)


def locate(view: View, nearest: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit an affinity to each row's weighted matches. Returns the target's box under it, and the `aligned` figure:
    the weight per token of the matches that fit within a twentieth of the target's diagonal.

    The fit starts from the best match and widens, so that it settles on one of several instances.
    """
    pitches, middle = pitches_of(nearest[:, :1]).astype(np.float32), (view.box[:2] + view.box[2:]) / 2
    there = points_of(nearest, axis=1) / pitches[:, None]
    here = np.vstack([(view.points - middle).T, np.ones(len(view.points))]).astype(np.float32)
    squares = (here[:, None] * here).reshape(9, -1).T
    prior, reach = np.diag([0.3, 0.3, 0]), max(np.hypot(*(view.box[2:] - view.box[:2])) / 4, 1.5)
    offsets = there - here[:2]
    errors = offsets - np.take_along_axis(offsets, weights.argmax(axis=1)[:, None, None], axis=2)
    for tolerance in (2 * reach, reach, reach / 2 + 0.75):
        trust = weights / np.square(1 + np.square(errors / np.float32(tolerance)).sum(axis=1))
        trust /= trust.sum(axis=1, keepdims=True)
        moments, sums = (trust @ squares).reshape(-1, 3, 3), (there * trust[:, None]) @ here.T
        affinity = np.linalg.solve(moments + prior, sums.mT + prior[:, :2]).astype(np.float32)
        errors = affinity.mT @ here - there
    halves = np.maximum((view.box[2:] - middle) @ np.abs(affinity[:, :2]), 0.5)
    fitting = np.square(errors).sum(axis=1) < float(reach / 5) ** 2
    aligned = _beyond_any_band(view.points, weights * fitting) / max(len(view.points), FEW_TOKENS)
    return np.hstack([affinity[:, 2] - halves, affinity[:, 2] + halves]) * pitches / UNITS, aligned


def _beyond_any_band(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each row's total weight without its heaviest horizontal or vertical band, scaled up to the whole view.

    An overlay keeps its layout in unrelated pictures too, but it lies within one band, whereas a place fills the view.
    """
    bands = []
    for axis in points.T:
        offsets = axis[:, None] - np.unique(axis)
        bands.append((offsets >= 0) & (offsets < BAND * (np.ptp(axis) + 1)))
    # Summed in float64, since in float32 a row's last digits would depend on how many other rows there are.
    return (weights @ (~np.hstack(bands)).astype(float)).min(axis=1).astype(weights.dtype) / (1 - BAND)
