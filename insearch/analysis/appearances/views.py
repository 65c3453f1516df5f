"""A window of a picture as a grid of cells, each with a vector that describes it."""

import functools
import math
from typing import NamedTuple

import numpy as np

from insearch.media.picture import Picture
from insearch.models.backbones.base import Backbone

CLOSE_CELLS = 130
"""The cells of a close view. DINOv2-S takes about 15 ms of a CPU core for them."""
MARGIN = 0.55
"""A close view reaches this far round a box, in units of the square root of its area."""
LEAST_CELL = 5.0
"""A close view is widened until its cells cover so many pixels, since enlarging further shows nothing new."""
COLOUR_SHARE = 0.3
"""The share of a vector's squared length that its colours have beside a backbone's token."""
PLAIN_CELL = 12
"""The side of a cell in pixels, where there is no backbone to fix it."""
COLOUR_BINS = (4, 5, 5)
"""For lightness, red against green, and yellow against blue."""
DIRECTIONS = 8
SHARPNESS, FREQUENCIES = 5.0, 192
"""Histograms are all much alike, so a cosine c between two becomes exp(SHARPNESS (c - 1)), on the scale of tokens."""


class View(NamedTuple):
    vectors: np.ndarray
    """(rows, columns, depth), of unit length."""
    window: np.ndarray
    """The box of the displayed picture that the grid covers."""

    @property
    def pitch(self) -> np.ndarray:
        """A cell's width and height in displayed pixels."""
        return (self.window[2:] - self.window[:2]) / self.vectors.shape[1::-1]

    def cover(self, box: np.ndarray) -> np.ndarray:
        """The share of each cell that lies within a box."""
        left, top, right, bottom = ((box.reshape(2, 2) - self.window[:2]) / self.pitch).ravel()
        rows, columns = map(np.arange, self.vectors.shape[:2])
        down = (np.minimum(rows + 1, bottom) - np.maximum(rows, top)).clip(0)
        across = (np.minimum(columns + 1, right) - np.maximum(columns, left)).clip(0)
        return np.outer(down, across).astype(np.float32)


class Viewer:
    """Makes views. A cell has its colours, and the backbone's token or, without one, the directions of its edges."""

    def __init__(self, backbone: Backbone | None) -> None:
        self.backbone = backbone

    def whole(self, picture: Picture, cells: float) -> View:
        return self._view(picture, np.array([0, 0, *picture.size], float), cells)

    def close(self, picture: Picture, box: np.ndarray, shift: tuple[float, float] = (0, 0)) -> View:
        """The surroundings of a box, moved aside by `shift` margins."""
        sides, size = box[2:] - box[:2], np.array(picture.size)
        margin = max(MARGIN * math.sqrt(sides.prod()), (LEAST_CELL * math.sqrt(CLOSE_CELLS) - sides.mean()) / 2)
        extent = np.minimum(sides + 2 * margin, size)
        corner = ((box[:2] + box[2:] - extent) / 2 + margin * np.array(shift)).clip(0, size - extent)
        return self._view(picture, np.concatenate([corner, corner + extent]), CLOSE_CELLS)

    def _view(self, picture: Picture, window: np.ndarray, cells: float) -> View:
        import cv2

        scale = np.tile(np.divide(picture.pixels.shape[1::-1], picture.size), 2)
        left, top = np.floor(window[:2] * scale[:2]).astype(int).tolist()
        part = picture.pixels[top : math.ceil(window[3] * scale[3]), left : math.ceil(window[2] * scale[2])]
        window = np.array([left, top, left + part.shape[1], top + part.shape[0]]) / scale
        aspect = np.clip(part.shape[1] / part.shape[0], 1 / 8, 8)
        columns, rows = (round(math.sqrt(cells * aspect**sign)) for sign in (1, -1))
        side = PLAIN_CELL if self.backbone is None else self.backbone.stride
        method = cv2.INTER_AREA if part.shape[1] > 1.5 * columns * side else cv2.INTER_LINEAR
        pixels = cv2.resize(part, (columns * side, rows * side), interpolation=method)
        colours = _colours(pixels, rows, columns)
        if self.backbone is None:
            own = np.dstack([colours, _edges(pixels, rows, columns)])
            return View(_sharpened(_unit(np.dstack([own, cv2.blur(own, (3, 3))]))), window)
        tokens = _unit(self.backbone.embed([pixels])[0][1])
        return View(np.dstack([tokens * (1 - COLOUR_SHARE) ** 0.5, colours * COLOUR_SHARE**0.5]), window)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-9)


@functools.cache
def _frequencies(depth: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((depth, FREQUENCIES), np.float32) * SHARPNESS**0.5


def _sharpened(vectors: np.ndarray) -> np.ndarray:
    """Random Fourier features (Rahimi and Recht, 2007), whose products are about those of a Gaussian kernel."""
    phases = vectors @ _frequencies(vectors.shape[2])
    return np.dstack([np.cos(phases), np.sin(phases)]) / FREQUENCIES**0.5


def _colours(pixels: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """The square roots of each cell's histogram in Lab, from 4x4 samples that are shared between neighbouring bins."""
    import cv2

    samples = cv2.resize(pixels, (4 * columns, 4 * rows), interpolation=cv2.INTER_AREA)
    lab = cv2.cvtColor(samples, cv2.COLOR_RGB2Lab).astype(np.float32)
    lab = lab.reshape(rows, 4, columns, 4, 3).swapaxes(1, 2).reshape(rows, columns, 16, 3)
    # Clothes and most things are dull, so the bins are finest round grey.
    axes = lab[..., 0] / 255, *(np.tanh((lab[..., axis] - 128) / 24) / 2 + 0.5 for axis in (1, 2))
    light, red, yellow = (
        (1 - abs(axis[..., None] * (bins - 1) - np.arange(bins, dtype=np.float32))).clip(0)
        for axis, bins in zip(axes, COLOUR_BINS, strict=True)
    )
    hues = (red[..., None] * yellow[..., None, :]).reshape(rows, columns, 16, -1)
    return np.sqrt((light.mT @ hues).reshape(rows, columns, -1) / 16)


def _edges(pixels: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """The square roots of each cell's histogram of gradient directions, with a last bin for being flat."""
    import cv2

    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype(np.float32)
    strength, angle = cv2.cartToPolar(cv2.Sobel(grey, -1, 1, 0), cv2.Sobel(grey, -1, 0, 1))
    bins = np.rint(angle * (DIRECTIONS / np.pi)).astype(int) % DIRECTIONS
    cells = np.add.outer(np.arange(len(grey)) // PLAIN_CELL * columns, np.arange(grey.shape[1]) // PLAIN_CELL)
    sums = np.bincount((cells * DIRECTIONS + bins).ravel(), strength.ravel(), rows * columns * DIRECTIONS)
    flat = np.full((rows, columns), 16.0 * PLAIN_CELL**2)  # as much as a slope of two levels a pixel
    return _unit(np.sqrt(np.dstack([sums.reshape(rows, columns, -1), flat]))).astype(np.float32)
