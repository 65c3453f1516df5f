"""Writing H.264 pictures and AAC sound, as both the page's previews and an editor's clips need them."""

from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from insearch.media.video.display import is_hd

TICKS = 120_000
"""Timestamps in a second. A frame at any rate of film or television, such as 23.976, lasts a whole number of them."""
SOUND_BLOCK = 1024
"""The samples in one of AAC's blocks."""

_BT709, _BT601 = 1, 6  # matrix coefficients, by their numbers in ITU-T H.273


class PictureWriter:
    """An H.264 track of the first picture's size. An odd size is scaled to an even one, unless `exact` forbids it."""

    def __init__(self, container: Any, rate: Fraction, settings: Mapping[str, str], exact: bool = False) -> None:
        from av.video.reformatter import VideoReformatter

        self._container, self._exact, self._scaler = container, exact, VideoReformatter()
        self._stream = container.add_stream("libx264", rate, {**settings, "bf": "0"}, time_base=Fraction(1, TICKS))
        self._durations: dict[int, int] = {}
        """By timestamp, for the pictures that the encoder still holds."""
        self.ticks = 0
        """How long the pictures last so far."""

    def write(self, pixels: np.ndarray, until: int) -> None:
        """Adds an RGB picture, which stays on screen until that tick."""
        import av
        from av.video.reformatter import Colorspace

        codec = self._stream.codec_context
        if not self.ticks:
            even = tuple(max(side // 2 * 2, 2) for side in pixels.shape[:2])
            codec.height, codec.width = pixels.shape[:2] if self._exact else even
            codec.pix_fmt = "yuv420p" if (codec.height, codec.width) == even else "yuv444p"
            codec.colorspace = _BT709 if is_hd(codec.width, codec.height) else _BT601
        matrix = Colorspace.ITU709 if codec.colorspace == _BT709 else Colorspace.ITU601
        frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
        frame = self._scaler.reformat(frame, codec.width, codec.height, codec.pix_fmt, dst_colorspace=matrix, threads=1)
        frame.pts, frame.time_base = self.ticks, Fraction(1, TICKS)
        self._durations[self.ticks], self.ticks = until - self.ticks, until
        self._mux(self._stream.encode(frame))

    def finish(self) -> None:
        self._mux(self._stream.encode())

    def _mux(self, packets: Iterable[Any]) -> None:
        for packet in packets:
            packet.duration = self._durations.pop(packet.pts)
            self._container.mux(packet)


def sound_frame(samples: np.ndarray, layout: str, rate: int, stamp: int) -> Any:
    """Float32 (channels, samples) as a frame to encode. `stamp` counts samples."""
    import av

    frame = av.AudioFrame.from_ndarray(samples, "fltp", layout)
    frame.sample_rate, frame.time_base, frame.pts = rate, Fraction(1, rate), stamp
    return frame


class Sound:
    """The samples of a track from `start` seconds on, out of the pieces that `read_channels` gives.

    Gaps are silent, as is all that follows the end, so that the sound keeps in step with the pictures.
    """

    def __init__(self, pieces: Iterator[tuple[float, np.ndarray]], start: float, rate: int, channels: int) -> None:
        self._pieces, self._start, self.rate, self._channels = pieces, start, rate, channels
        self._piece = np.zeros((self._channels, 0), np.float32)
        self._at: int | None = None
        """The number of the first sample of `_piece`, which is the latest to be read."""
        self.given = 0

    def take(self, count: int) -> np.ndarray:
        """The next samples, as float32 (channels, count)."""
        samples = np.zeros((self._channels, count), np.float32)
        while self._at is not None or self._advance():
            at, length = (self._at or 0) - self.given, self._piece.shape[1]
            if -length < at < count:
                samples[:, max(at, 0) : at + length] = self._piece[:, max(-at, 0) : count - at]
            if at + length >= count or not self._advance():
                break
        self.given += count
        return samples

    def _advance(self) -> bool:
        if (following := next(self._pieces, None)) is None:
            return False
        at = round((following[0] - self._start) * self.rate)
        if self._at is not None and abs(at - (end := self._at + self._piece.shape[1])) < SOUND_BLOCK:
            at = end  # timestamps are rounded, and samples aren't
        self._piece, self._at = following[1], at
        return True
