"""The pixel loops of the second look. See csrc/geometry/warp.h."""

import numpy as np

from insearch.native.device import CPU

SAMPLES = 4
"""A warped pixel is the mean of this many samples."""


def warp_outline(picture: np.ndarray, corners: np.ndarray, width: int, height: int) -> np.ndarray:
    """What lies within four corners of an RGB picture, as planes: red, green, blue, and the samples that lie in it."""
    return CPU.module.warp_outline(picture, corners, width, height)


def nearest_colours(example: np.ndarray, others: np.ndarray, most: float) -> np.ndarray:
    """The distance, up to `most`, from each pixel of `example` to the nearest colour in each of `others` within one
    pixel of its place. A picture is three planes."""
    return CPU.module.nearest_colours(example, others, most)
