"""From pictures to their lines of text, in reading order. A line that stays on screen is recognised only once."""

import collections
import threading
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from insearch.models.ocr.loading import OcrModels
from insearch.models.ocr.recognition import Reading, straightened

LEAST_PROBABILITY = 0.5
"""A line whose characters have a lower mean probability is dropped, as RapidOCR drops it."""
SURE = 0.8
"""A reading is reused only if each letter has this probability. A doubtful line gets a chance in every picture."""
LINES_AT_ONCE = 16
"""How many lines are recognised in one call. The output for a long one takes 30 MB."""
REMEMBERED_LINES = 256
SAME_PLACE = 0.3
"""How far the corners of a line that stays may shift, as a share of its height."""
SAME_LOOK = 14
"""How much its pixels may change, in grey levels of mean difference over a square of a quarter of its height. On real
footage a codec gives less than this, and the one stroke that tells 8 from 9 gives several times as much."""


class FoundLine(NamedTuple):
    text: str
    corners: np.ndarray
    """(4, 2) in the picture's pixels."""


class _Seen(NamedTuple):
    corners: np.ndarray
    look: np.ndarray
    reading: Reading


class TextReader:
    """Any number of threads may call it."""

    def __init__(self, models: OcrModels) -> None:
        self.models = models
        self._seen: collections.deque[_Seen] = collections.deque(maxlen=REMEMBERED_LINES)
        self._lock = threading.Lock()

    def read(self, pictures: Sequence[np.ndarray], zooms: Sequence[float]) -> list[list[FoundLine]]:
        """The lines of each uint8 RGB picture. They are sought in the picture as enlarged by its zoom."""
        found = self.models.detector.find(pictures, zooms)
        return [self._lines(pixels, _in_order(lines)) for pixels, lines in zip(pictures, found, strict=True)]

    def _lines(self, pixels: np.ndarray, lines: np.ndarray) -> list[FoundLine]:
        readings = self._recalled(pixels, lines)
        unread = [at for at in range(len(lines)) if at not in readings]
        for start in range(0, len(unread), LINES_AT_ONCE):
            some = unread[start : start + LINES_AT_ONCE]
            cut = [straightened(pixels, lines[at]) for at in some]
            readings.update(zip(some, self.models.recogniser.read(cut), strict=True))
            with self._lock:
                looks = zip(some, map(_look, cut), strict=True)
                self._seen += [_Seen(lines[at], look, readings[at]) for at, look in looks if readings[at].least >= SURE]
        legible = [at for at in range(len(lines)) if readings[at].mean >= LEAST_PROBABILITY]
        return [FoundLine(readings[at].text, lines[at]) for at in legible]

    def _recalled(self, pixels: np.ndarray, lines: np.ndarray) -> dict[int, Reading]:
        """By number, the readings of the lines that lie where one lay lately, and look as that did."""
        with self._lock:
            seen = list(reversed(self._seen))
        places, readings = np.reshape([one.corners for one in seen], (-1, 4, 2)), {}
        for at, corners in enumerate(lines):
            near = np.abs(places - corners).max(axis=(1, 2)) <= SAME_PLACE * np.linalg.norm(corners[3] - corners[0])
            for one in (seen[index] for index in np.flatnonzero(near)[:3]):
                difference = cv2.absdiff(_look(straightened(pixels, one.corners)), one.look)
                if cv2.blur(difference, (len(difference) // 4,) * 2).max() <= SAME_LOOK:
                    readings[at] = one.reading
                    break
        return readings


def _look(line: np.ndarray) -> np.ndarray:
    """A line in grey at half its size, and at full contrast, so that a change in faint letters counts as much."""
    grey = cv2.pyrDown(cv2.cvtColor(line, cv2.COLOR_RGB2GRAY))
    return cv2.normalize(grey, grey, 0, 255, cv2.NORM_MINMAX)


def _in_order(lines: np.ndarray) -> np.ndarray:
    """From top to bottom, and from left to right within a row. A row's lines are level to half a line's height."""
    lines = lines[np.argsort(lines[:, :, 1].mean(axis=1), kind="stable")]
    (x, y), heights = lines.mean(axis=1).T, np.linalg.norm(lines[:, 3] - lines[:, 0], axis=1)
    rows = np.cumsum(np.diff(y, prepend=y[:1]) > heights / 2)
    return lines[np.lexsort((x, rows))]
