"""Reading one line of text. The network gives each 8 columns a character or a blank, as CTC does."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from insearch.errors import ModelError
from insearch.models.runner import Network

HEIGHT = 48
"""The height of the network's input, in pixels."""
WIDTH_STEP, MOST_WIDTH = 16, 3200
"""A line is stretched to a multiple of WIDTH_STEP, so that lines share shapes on a GPU. The makers set MOST_WIDTH."""


class Reading(NamedTuple):
    text: str
    mean: float
    least: float
    """The mean of its characters' probabilities, and the least among the letters and digits, by which it is found."""


class Recogniser:
    def __init__(self, network: Network, characters: Sequence[str]) -> None:
        self.network, self._characters = network, ["", *characters, " "]

    def read(self, lines: Sequence[np.ndarray]) -> list[Reading]:
        """Read lines that `straightened` has cut out."""
        inputs = [[line.transpose(2, 0, 1)[None, ::-1] / np.float32(127.5) - 1] for line in lines]
        return [self._decoded(output[0]) for (output,) in self.network.each(inputs)]

    def _decoded(self, probabilities: np.ndarray) -> Reading:
        if probabilities.shape[1] != len(self._characters):
            raise ModelError(
                f"the recogniser knows {probabilities.shape[1] - 2:,} characters, and its list has "
                f"{len(self._characters) - 2:,}; use the inference.yml that came with it"
            )
        best = probabilities.argmax(axis=1)
        steps = np.flatnonzero((best > 0) & (np.diff(best, prepend=0) != 0))
        characters = [self._characters[index] for index in best[steps]]
        if not (text := "".join(characters).strip()):
            return Reading("", 0, 0)
        own = probabilities[steps, best[steps]]
        return Reading(text, float(own.mean()), float(own.min(initial=1, where=list(map(str.isalnum, characters)))))


def straightened(pixels: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """The line with these corners, level and HEIGHT pixels high."""
    along, across = np.linalg.norm(corners[[1, 3]] - corners[0], axis=1)
    width = int(np.clip(round(HEIGHT * along / across / WIDTH_STEP) * WIDTH_STEP, 2 * WIDTH_STEP, MOST_WIDTH))
    # A warp doesn't average, so large letters are first cut out at about their own size.
    zoom = max(int(across // HEIGHT), 1)
    targets = np.array([(0, 0), (zoom * width, 0), (0, zoom * HEIGHT)], np.float32)
    mapping = cv2.getAffineTransform(corners[[0, 1, 3]].astype(np.float32) - 0.5, targets - 0.5)
    line = cv2.warpAffine(
        pixels, mapping, (zoom * width, zoom * HEIGHT), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
    )
    return cv2.resize(line, (width, HEIGHT), interpolation=cv2.INTER_AREA)
