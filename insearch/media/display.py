"""From a decoded video frame to the picture that a player shows."""

import functools
import threading
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from insearch.media.picture import Orientation, Picture, fit

if TYPE_CHECKING:
    from av import VideoFrame

_PLANAR_BITS = {
    f"yuv{full}{sampling}p{suffix}": bits
    for full in ("", "j")
    for sampling in ("420", "422", "444", "411", "440")
    for suffix, bits in (("", 8), ("10le", 10), ("12le", 12))
}
_PQ, _HLG = 16, 18  # transfer characteristics, by their numbers in ITU-T H.273
_BT709_FROM_BT2020 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])
_WHITE_NITS = 203  # diffuse white in HDR, by ITU-R BT.2408
_KNEE = 0.7  # light above this share of white is compressed, to leave room for highlights


class Scalers(threading.local):
    """A scaler takes long to set up, and belongs to one thread."""

    def __init__(self) -> None:
        from av.video.reformatter import VideoReformatter

        self.to_planar, self.to_compact, self.to_rgb = VideoReformatter(), VideoReformatter(), VideoReformatter()


@dataclass(frozen=True)
class Display:
    """What the frames of one stream share."""

    orientation: Orientation
    max_side: int | None
    scalers: Scalers

    @classmethod
    def of(cls, frame: "VideoFrame", max_side: int | None) -> "Display":
        orientation = Orientation()
        if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
            a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()  # x' = ax + cy, y' = bx + dy
            orientation = Orientation(True, c < 0, b < 0) if abs(b) > abs(a) else Orientation(False, a < 0, d < 0)
        return cls(orientation, max_side, Scalers())


class VideoPixels:
    """The `Pixels` of a video frame, which become RGB only on demand."""

    def __init__(self, frame: "VideoFrame", pixel_aspect: float, display: Display) -> None:
        self._frame, self._display = frame, display
        self._size = max(1, round(frame.width * pixel_aspect)), frame.height
        self._planes: list[np.ndarray] | None = None
        self.bits = _PLANAR_BITS.get(frame.format.name, 8)

    def planes(self) -> list[np.ndarray]:
        if self._planes is None:
            frame, dtype = self._frame, np.dtype(np.uint8 if self.bits == 8 else np.uint16)
            if frame.format.name not in _PLANAR_BITS:
                frame = self._display.scalers.to_planar.reformat(frame, format="yuv420p", threads=1)
            self._planes = [
                np.ndarray((plane.height, plane.width), dtype, memoryview(plane), 0, (plane.line_size, dtype.itemsize))
                for plane in frame.planes
            ]
        return self._planes

    def compact(self) -> None:
        frame = self._frame
        width, height = fit(self._size, self._display.max_side)
        if frame.height > 2 * height and not frame.interlaced_frame and frame.format.name in _PLANAR_BITS:
            scaler = self._display.scalers.to_compact
            self._frame = scaler.reformat(frame, width, height, interpolation="BICUBIC", threads=1)
        self._planes = None

    def picture(self) -> Picture:
        frame = self._frame
        width, height = fit(self._size, self._display.max_side)
        hdr = frame.color_trc in (_PQ, _HLG)
        pixels = self._display.scalers.to_rgb.reformat(
            frame,
            width,
            frame.height if frame.interlaced_frame else height,
            "rgb48le" if hdr else "rgb24",
            interpolation="BICUBIC",
            threads=1,
        ).to_ndarray()
        if hdr:
            pixels = _tone_map(pixels, frame.color_trc)
        if frame.interlaced_frame:
            pixels = _deinterlace(pixels, height)
        return self._display.orientation.picture(pixels, self._size)


def _deinterlace(pixels: np.ndarray, height: int) -> np.ndarray:
    """Keeps both fields where nothing moves and only the upper one where they form a comb, then scales to `height`."""
    import cv2

    if len(pixels) > 2:
        above, lower, below = pixels[:-2:2], pixels[1:-1:2], pixels[2::2]
        beyond = cv2.subtract(lower, np.maximum(above, below)) + cv2.subtract(np.minimum(above, below), lower)
        combed = cv2.dilate(cv2.blur(beyond.max(axis=2), (5, 3)), np.ones((3, 5), np.uint8)) > 3
        np.copyto(lower, cv2.addWeighted(above, 0.5, below, 0.5, 0), where=combed[..., None])
    return cv2.resize(pixels, (pixels.shape[1], height), interpolation=cv2.INTER_AREA)


def _tone_map(pixels: np.ndarray, transfer: int) -> np.ndarray:
    """16-bit BT.2100 RGB as 8-bit BT.709."""
    import cv2

    light = cv2.transform(_light_table(transfer)[pixels], _BT709_FROM_BT2020)
    return _code_table()[np.asarray(light, np.uint16)]


@functools.cache
def _light_table(transfer: int) -> np.ndarray:
    """Linear light from 0 to 65535 for each 16-bit code, with the highlights rolled off."""
    code = np.linspace(0, 1, 1 << 16)
    if transfer == _PQ:
        root = code ** (1 / 78.84375)
        nits = 10000 * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
    else:
        scene = np.where(code <= 0.5, code**2 / 3, (np.exp((code - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        nits = 1000 * scene**1.2
    light = nits / _WHITE_NITS
    excess = np.maximum(light - _KNEE, 0)
    return np.rint(65535 * (np.minimum(light, _KNEE) + excess / (1 + excess / (1 - _KNEE)))).astype(np.uint16)


@functools.cache
def _code_table() -> np.ndarray:
    return np.rint(255 * np.linspace(0, 1, 1 << 16) ** (1 / 2.2)).astype(np.uint8)
