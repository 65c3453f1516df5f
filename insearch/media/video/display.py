"""From a decoded video frame to the picture that a player shows."""

import threading
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from insearch.media.images.tone_map import HDR_TRANSFERS, tone_map
from insearch.media.picture import Orientation, Picture, fit
from insearch.media.shots.frame import kernels

if TYPE_CHECKING:
    from av import VideoFrame

_PLANAR_BITS = {
    f"yuv{full}{sampling}p{suffix}": bits
    for full in ("", "j")
    for sampling in ("420", "422", "444", "411", "440")
    for suffix, bits in (("", 8), ("10le", 10), ("12le", 12))
}
_BT709, _UNSPECIFIED, _BT2020 = 1, 2, 9  # matrix coefficients and primaries, by their numbers in ITU-T H.273
_SD_PRIMARIES = (4, 5, 6)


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
        if frame.colorspace == _UNSPECIFIED:
            frame.colorspace = _usual_matrix(frame)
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

    def grey(self, side: int) -> np.ndarray:
        luma = kernels.shrink(self.planes()[:1], self.bits, *fit(self._size, side))[0]
        return self._display.orientation.apply(luma)

    def picture(self) -> Picture:
        frame = self._frame
        width, height = fit(self._size, self._display.max_side)
        hdr = frame.color_trc in HDR_TRANSFERS
        pixels = self._display.scalers.to_rgb.reformat(
            frame,
            width,
            frame.height if frame.interlaced_frame else height,
            "rgb48le" if hdr else "rgb24",
            interpolation="BICUBIC",
            threads=1,
        ).to_ndarray()
        if hdr:
            pixels = tone_map(pixels, frame.color_trc, frame.color_primaries)
        if frame.interlaced_frame:
            pixels = _deinterlace(pixels, height)
        return self._display.orientation.picture(pixels, self._size)


def _usual_matrix(frame: "VideoFrame") -> int:
    """The YUV matrix that players assume where a video names none. The scaler takes `_UNSPECIFIED` for BT.601."""
    if frame.color_primaries == _BT2020 or frame.color_trc in HDR_TRANSFERS:
        return _BT2020
    return _BT709 if is_hd(frame.width, frame.height) and frame.color_primaries not in _SD_PRIMARIES else _UNSPECIFIED


def is_hd(width: int, height: int) -> bool:
    """Whether players take a picture of this size for high definition."""
    return max(width, height) >= 1280 or min(width, height) > 576


def _deinterlace(pixels: np.ndarray, height: int) -> np.ndarray:
    """Keeps both fields where nothing moves and only the upper one where they form a comb, then scales to `height`."""
    import cv2

    if len(pixels) > 2:
        above, lower, below = pixels[:-2:2], pixels[1:-1:2], pixels[2::2]
        beyond = cv2.subtract(lower, np.maximum(above, below)) + cv2.subtract(np.minimum(above, below), lower)
        combed = cv2.dilate(cv2.blur(beyond.max(axis=2), (5, 3)), np.ones((3, 5), np.uint8)) > 3
        np.copyto(lower, cv2.addWeighted(above, 0.5, below, 0.5, 0), where=combed[..., None])
    return cv2.resize(pixels, (pixels.shape[1], height), interpolation=cv2.INTER_AREA)
