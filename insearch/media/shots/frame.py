"""A frame on its way through shot detection and keyframe selection, whichever decoder it came from."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from insearch.media.picture import Picture, fit
from insearch.native.device import CPU

kernels = CPU.module.frames

_ROWS = 8  # about how many rows of luma a frame keeps at full size
BLANK_RANGE = 12  # grey levels between the lightest and darkest pixels of a blank frame's thumbnail


class Pixels(Protocol):
    """A decoded frame, in whatever form was cheapest."""

    def planes(self) -> list[np.ndarray]:
        """Luma and the two chroma planes, of uint8 or uint16, as stored."""

    @property
    def bits(self) -> int:
        """The bits per sample of the planes."""

    def compact(self) -> None:
        """Gives up the memory that `picture` doesn't need."""

    def picture(self) -> Picture: ...

    def grey(self, side: int) -> np.ndarray:
        """The luma of `picture` as uint8, shrunk to a longer side of at most `side`. It costs far less."""


Shown = tuple[float, float, Pixels]
"""When a frame appears, when it goes, and the frame."""


@dataclass(slots=True, eq=False)
class Frame:
    number: int
    time: float
    end: float
    """When the next frame replaces it."""
    thumbnail: np.ndarray
    """uint8 (3, 48, 64) YUV."""
    pixels: Pixels | None
    """Kept only while the frame may become a keyframe."""
    step: float = 0.0
    """The share of the picture that is new since the frame before."""
    cut: bool = False
    """It follows a cut."""
    gradual: bool = False
    """It is part of a gradual transition."""
    sample: "Sample | None" = None
    rows: np.ndarray | None = None
    """A few rows of its luma at full size, in 8 bits, which tell small print from noise."""


@dataclass(slots=True)
class Sample:
    """A short stretch of frames. Its sharpest frame carries it, and stands for the others as a candidate keyframe."""

    first_frame: int
    start: float
    end: float
    sharpness: float


class PicturePixels:
    """The `Pixels` of a frame that is RGB already."""

    bits = 8

    def __init__(self, picture: Picture) -> None:
        self._picture = picture

    def planes(self) -> list[np.ndarray]:
        import cv2

        return list(cv2.split(cv2.cvtColor(self._picture.pixels, cv2.COLOR_RGB2YCrCb)))

    def compact(self) -> None:
        pass

    def picture(self) -> Picture:
        return self._picture

    def grey(self, side: int) -> np.ndarray:
        return kernels.shrink(self.planes()[:1], self.bits, *fit(self._picture.size, side))[0]


def is_blank(thumbnail: np.ndarray) -> bool:
    return bool(kernels.value_range(thumbnail) <= BLANK_RANGE)


def thumbnail(pixels: Pixels) -> np.ndarray:
    return kernels.shrink(pixels.planes(), pixels.bits, kernels.WIDTH, kernels.HEIGHT)


def numbered(shown: Iterable[Shown], first: int = 0) -> Iterator[Frame]:
    """Makes a `Frame` of each decoded one, numbered from `first`."""
    for number, (start, end, pixels) in enumerate(shown, first):
        planes = pixels.planes()
        small = kernels.shrink(planes, pixels.bits, kernels.WIDTH, kernels.HEIGHT)
        rows = planes[0][:: len(planes[0]) // _ROWS | 1]
        rows = rows.copy() if pixels.bits == 8 else rows >> (pixels.bits - 8)
        yield Frame(number, start, end, small, pixels, rows=rows)
