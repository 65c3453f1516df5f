"""A deformable part model (Felzenszwalb et al. 2010) over a pyramid of gradient histograms.

A window's score is a root filter's response, plus that of each part at twice the resolution, at its best place near
its anchor and less the cost of going there. That is linear in the weights once the places are chosen, which
`dpm_training.py` uses.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from insearch.papers.semantic.descriptors import orientation_cells

CELL = 8
"""The side of a root filter's cell, in pixels. A part's cell is half as wide."""
DIRECTIONS = 12
"""The gradient directions in a full turn. A cell also has half as many without their sign, which makes DEPTH."""
DEPTH = DIRECTIONS * 3 // 2
LEVELS_AN_OCTAVE = 3
MARGIN = 2
"""The cells by which a root may pass the picture's edge."""
PART = 4
SLACK = 2
"""The side of a part, and how far it may move from its anchor, both in its own cells."""

_dy, _dx = np.indices((2 * SLACK + 1,) * 2, np.float32) - SLACK
MOVES = np.stack([_dx, _dy, _dx**2, _dy**2], axis=2) / 4
"""The deformation features of each displacement."""


class Level(NamedTuple):
    coarse: np.ndarray
    fine: np.ndarray
    """Cells at twice the resolution, with SLACK more of them on every side."""
    cell: float
    """A coarse cell, as a fraction of the picture's longer side."""


def pyramid(pixels: np.ndarray) -> list[Level]:
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype(np.float32)
    levels: list[Level] = []
    while min(grey.shape) * (scale := 0.5 ** (len(levels) / LEVELS_AN_OCTAVE)) >= 3 * CELL:
        plane = cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        rows, columns = (side // CELL for side in plane.shape)
        fine = orientation_cells(plane, CELL // 2, DIRECTIONS)[: 2 * rows, : 2 * columns]
        coarse = (fine[::2, ::2] + fine[::2, 1::2] + fine[1::2, ::2] + fine[1::2, 1::2]) / 4
        cell = CELL / scale / max(grey.shape)
        levels.append(Level(_normalised(coarse, MARGIN), _normalised(fine, 2 * MARGIN + SLACK), cell))
    return levels


def _normalised(cells: np.ndarray, margin: int) -> np.ndarray:
    """Each cell's directions with and without their sign, divided by the local contrast and padded with zeros."""
    unsigned = cells[..., : DIRECTIONS // 2] + cells[..., DIRECTIONS // 2 :]
    contrast = np.sqrt(np.abs(cv2.blur(np.einsum("yxk,yxk->yx", unsigned, unsigned), (3, 3))) + 400)
    features = np.minimum(np.concatenate([cells, unsigned], axis=2) / (2 * contrast[..., None]), 0.3)
    return np.pad(features, ((margin, margin), (margin, margin), (0, 0)))


def responses(features: np.ndarray, filters: np.ndarray) -> np.ndarray:
    """(filters, rows, columns): each filter's dot product with every window that fits."""
    count, height, width, _ = filters.shape
    rows, columns = features.shape[0] - height + 1, features.shape[1] - width + 1
    products = filters.reshape(-1, DEPTH) @ features.reshape(-1, DEPTH).T
    products = products.reshape(count, height, width, *features.shape[:2])
    total = np.zeros((count, rows, columns), np.float32)
    for y, x in np.ndindex(height, width):
        total += products[:, y, x, y : y + rows, x : x + columns]
    return total


class Component(NamedTuple):
    """The model for one shape of box."""

    root: np.ndarray
    parts: np.ndarray
    anchors: np.ndarray
    """(y, x) of each part's corner within the root, in fine cells."""
    costs: np.ndarray
    """Each part's weights for MOVES."""
    bias: np.ndarray

    def scores(self, levels: Sequence[Level]) -> Iterator[tuple[Level, np.ndarray]]:
        """The score of each position of the root's corner, in each level that the root fits in."""
        for level in levels:
            if (np.array(level.coarse.shape) < self.root.shape).any():
                return
            total = responses(level.coarse, self.root[None])[0] + self.bias
            rows, columns = total.shape
            for response, (y, x), cost in zip(responses(level.fine, self.parts), self.anchors, self.costs, strict=True):
                # The cost is a sum over the two axes, so the best move is found one axis at a time.
                penalties, steps = MOVES @ cost, range(len(MOVES))
                across = np.max([response[:, x + k :: 2][:, :columns] - penalties[SLACK, k] for k in steps], axis=0)
                total += np.max([across[y + k :: 2][:rows] - penalties[k, SLACK] for k in steps], axis=0)
            yield level, total

    def boxes(self, level: Level, ys: np.ndarray, xs: np.ndarray) -> np.ndarray:
        """The windows at these positions, as fractions of the picture's longer side."""
        height, width, _ = self.root.shape
        return (np.stack([xs, ys, xs + width, ys + height], axis=-1) - MARGIN) * level.cell

    def features(self, level: Level, y: int, x: int) -> np.ndarray:
        """A window's features with its parts at their best places, in the order of `root`, `parts` and `costs`."""
        height, width, _ = self.root.shape
        parts, moves, reach = [], [], PART + 2 * SLACK
        for weights, (top, left), cost in zip(
            self.parts, self.anchors + np.array([2 * y, 2 * x]), self.costs, strict=True
        ):
            windows = sliding_window_view(level.fine[top : top + reach, left : left + reach], weights.shape)[:, :, 0]
            gains = np.tensordot(windows, weights, 3) - MOVES @ cost
            best = np.unravel_index(gains.argmax(), gains.shape)
            parts.append(windows[best].ravel())
            moves.append(-MOVES[best])
        return np.concatenate([level.coarse[y : y + height, x : x + width].ravel(), *parts, *moves])


def detect(components: Sequence[Component], levels: Sequence[Level]) -> tuple[float, np.ndarray]:
    """The best window's score and box; minus infinity and NaN if none fits."""
    best = -np.inf, np.full(4, np.nan)
    for component in components:
        for level, scores in component.scores(levels):
            if scores.max() > best[0]:
                best = float(scores.max()), component.boxes(level, *np.divmod(scores.argmax(), scores.shape[1]))
    return best
