"""How a network wants its pixels."""

from typing import NamedTuple

import numpy as np


class Normalisation(NamedTuple):
    """For red, green and blue between 0 and 1."""

    mean: np.ndarray
    deviation: np.ndarray

    def planes(self, pictures: np.ndarray) -> np.ndarray:
        """uint8 (n, h, w, 3) as float32 (n, 3, h, w)."""
        planes = pictures.transpose(0, 3, 1, 2).astype(np.float32, order="C")
        planes -= 255 * self.mean[:, None, None]
        planes /= 255 * self.deviation[:, None, None]
        return planes


IMAGENET = Normalisation(np.array([0.485, 0.456, 0.406], np.float32), np.array([0.229, 0.224, 0.225], np.float32))
