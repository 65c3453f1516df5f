"""The normalisation of a network's pixels, and the resizing of its grids of tokens."""

from typing import NamedTuple

import numpy as np


class Normalisation(NamedTuple):
    """The mean and standard deviation of red, green and blue, on a scale from 0 to 1."""

    mean: np.ndarray
    deviation: np.ndarray

    def planes(self, pictures: np.ndarray) -> np.ndarray:
        """uint8 (n, h, w, 3) as float32 (n, 3, h, w)."""
        planes = pictures.transpose(0, 3, 1, 2).astype(np.float32, order="C")
        planes -= 255 * self.mean[:, None, None]
        planes /= 255 * self.deviation[:, None, None]
        return planes


IMAGENET = Normalisation(np.array([0.485, 0.456, 0.406], np.float32), np.array([0.229, 0.224, 0.225], np.float32))
NORMALISATIONS = {
    "imagenet": IMAGENET,
    "clip": Normalisation(
        np.array([0.48145466, 0.4578275, 0.40821073], np.float32),
        np.array([0.26862954, 0.26130258, 0.27577711], np.float32),
    ),
    "0.5": Normalisation(np.full(3, 0.5, np.float32), np.full(3, 0.5, np.float32)),
    "none": Normalisation(np.zeros(3, np.float32), np.ones(3, np.float32)),
}
"""By the names that users give them. `0.5` maps pixels to -1..1, as SigLIP wants, and `none` leaves them at 0..1."""


def resize_grid(grid: np.ndarray, rows: int, columns: int, cubic: bool = False) -> np.ndarray:
    """Interpolate (h, w, d) to (rows, columns, d) as torch does: with cell centres aligned and edges repeated."""
    return _resample(_resample(grid, rows, cubic).swapaxes(0, 1), columns, cubic).swapaxes(0, 1)


def _resample(table: np.ndarray, size: int, cubic: bool) -> np.ndarray:
    """Along the first axis. The cubic kernel is Keys', with a = -0.75."""
    if size == len(table):
        return table
    centres = np.linspace(0, len(table), 2 * size + 1)[1::2] - 0.5
    taps = np.add.outer(np.floor(centres).astype(int), [-1, 0, 1, 2] if cubic else [0, 1])
    x = np.abs(taps - centres[:, None])
    weights = (
        np.where(x <= 1, np.polyval([1.25, -2.25, 0, 1], x), np.polyval([-0.75, 3.75, -6, 3], x)) if cubic else 1 - x
    )
    return np.einsum("st,st...->s...", weights.astype(np.float32), table[taps.clip(0, len(table) - 1)])
