"""Finding lines of text, by differentiable binarisation (Liao et al., 2020).

The network marks a shrunken core of each line. A line is the smallest rectangle round its core, grown back by a margin.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from insearch.models.runner import Network

STRIDE = 32
"""The network's input has sides that are multiples of this."""
MEAN, DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
"""Of blue, green and red, in that order, as the makers' `inference.yml` has them."""
IN_CORE, LEAST_SCORE, GROWTH = 0.2, 0.45, 1.4
"""From the same file: the probability from which a pixel is in a core, the least mean of a core's, and the margin as a
multiple of a core's area over its perimeter."""
LEAST_SIDE = 3
"""A thinner core, in pixels of the network's input, is noise."""
UPRIGHT_RATIO = 1.5
"""A line that is this many times higher than wide runs down the picture."""


class Detector:
    def __init__(self, network: Network) -> None:
        self.network = network

    def find(self, pictures: Sequence[np.ndarray], zooms: Sequence[float]) -> list[np.ndarray]:
        """The lines in each uint8 RGB picture, which the network sees enlarged by its zoom.

        They are float32 (n, 4, 2): corners in pixels, clockwise from the top left of a line's first letter.
        """
        inputs = [[_normalised(pixels, zoom)] for pixels, zoom in zip(pictures, zooms, strict=True)]
        maps = [output[0, 0] for (output,) in self.network.each(inputs)]
        return [
            _lines(one) * np.float32(np.divide(pixels.shape[1::-1], one.shape[::-1]))
            for one, pixels in zip(maps, pictures, strict=True)
        ]


def _normalised(pixels: np.ndarray, zoom: float) -> np.ndarray:
    size = [max(round(side * zoom / STRIDE), 1) * STRIDE for side in pixels.shape[1::-1]]
    planes = cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR).transpose(2, 0, 1)[::-1]
    values = np.ascontiguousarray(planes, np.float32)
    values *= (1 / (255 * DEVIATION))[:, None, None]
    values -= (MEAN / DEVIATION)[:, None, None]
    return values[None]


def _lines(probabilities: np.ndarray) -> np.ndarray:
    cores, _ = cv2.findContours((probabilities > IN_CORE).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    lines = []
    for core in cores:
        (x, y), (width, height), angle = rectangle = cv2.minAreaRect(core)
        if min(width, height) >= LEAST_SIDE and _mean_within(probabilities, cv2.boxPoints(rectangle)) >= LEAST_SCORE:
            margins = GROWTH * width * height / (width + height)
            lines.append(_corners((x + 0.5, y + 0.5), width + margins, height + margins, angle))
    return np.array(lines, np.float32).reshape(-1, 4, 2)


def _mean_within(values: np.ndarray, corners: np.ndarray) -> float:
    left, top = np.maximum(corners.min(axis=0), 0).astype(int)
    right, bottom = np.ceil(corners.max(axis=0)).astype(int) + 1
    window = values[top:bottom, left:right]
    mask = cv2.fillConvexPoly(np.zeros(window.shape, np.uint8), np.rint(corners - (left, top)).astype(np.int32), (1,))
    return cv2.mean(window, mask)[0]


def _corners(centre: tuple[float, float], width: float, height: float, degrees: float) -> np.ndarray:
    """A line is read rightwards along the sides that are nearer the horizontal, or downwards if it is upright."""
    turns = round(degrees / 90)
    degrees, (width, height) = degrees - 90 * turns, (height, width) if turns % 2 else (width, height)
    if height >= UPRIGHT_RATIO * width:
        degrees, width, height = degrees + 90, height, width
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    halves = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * (width / 2, height / 2)
    return np.add(centre, halves @ np.array([[cosine, sine], [-sine, cosine]]))
