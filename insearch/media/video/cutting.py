"""Cutting a stretch out of a video, to the frame, with its size and all its sound."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Generator
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from insearch.errors import MediaError
from insearch.media.picture import reading
from insearch.media.video.decoder import Video, open_media
from insearch.media.video.encoding import TICKS, PictureWriter, Sound, sound_frame
from insearch.media.video.tracks import read_channels, sound_tracks
from insearch.native.device import threads

OVERLAP = 0.02
"""A frame belongs to a stretch that has half of it, or this many seconds of it."""
OVERHANG = 0.1
"""The most seconds by which a frame is let run over a stretch's end. A picture that is held for longer is cut short."""
AAC_BITS = 128_000  # a second, for each channel
USUAL_SOUND_RATE = 48_000  # samples a second, for a track whose own rate AAC lacks
AAC_LAYOUTS = ("mono", "stereo", "3.0", "4.0", "5.0", "5.1", "7.1")
"""The layouts that all decoders know. The channels of any other become mono tracks, so that none is mixed or lost."""


def cut(path: Path, start: float, end: float, video_track: int, out: Path, reached: Callable[[float], None]) -> None:
    """Writes an MP4 of the pictures as they are displayed. `reached` is told how many seconds have been written.

    A fault of the source raises `MediaError`, and a failure to write raises `OSError`.
    """
    import av

    with contextlib.ExitStack() as stack:
        with reading(path):
            media = stack.enter_context(contextlib.closing(open_media(path, None, video_track=video_track)))
            if isinstance(media, Image.Image):
                raise MediaError(path, "a still picture has no frames to cut")
            # The question moves the reading position, which `frames` sets afresh only for a start after 0.
            seek = start > 0 and isinstance(media, Video) and media.can_seek()
        frames = stack.enter_context(contextlib.closing(_frames(path, media, start, end)))
        if (first := next(frames, None)) is None:
            raise MediaError(path, f"it has no frame from {start:g} s to {end:g} s")
        origin, rate = first[0], Fraction(1 / min(first[1] - first[0], 1)).limit_denominator(1001)
        container = stack.enter_context(av.open(str(out.absolute()), "w", "mp4", {"movflags": "faststart"}))
        settings = {"preset": "veryfast", "crf": "16", "threads": str(threads())}
        pictures, sounds = PictureWriter(container, rate, settings, exact=True), []
        for number, (sound_rate, layout) in enumerate(sound_tracks(str(path))):
            read = functools.partial(read_channels, str(path), start=origin - 1 if seek else 0, track=number)
            sounds.append(_SoundWriter(container, read, origin, sound_rate, layout))
            stack.callback(sounds[-1].close)
        for _, goes, pixels in itertools.chain([first], frames):
            pictures.write(pixels, round((goes - origin) * TICKS))
            for sound in sounds:
                sound.write(goes - origin)
            reached(goes - origin)
        pictures.finish()
        for sound in sounds:
            sound.finish()


def _frames(path: Path, media: Any, start: float, end: float) -> Generator[tuple[float, float, np.ndarray], None, None]:
    """The pictures of the stretch, each after the times at which it appears and goes."""
    with reading(path):
        for appears, goes, pixels in media.frames(start):
            if min(goes, end) - max(appears, start) >= min((goes - appears) / 2, (end - start) / 2, OVERLAP) > 0:
                appears = start if appears < start - OVERHANG else appears
                yield appears, end if goes > end + OVERHANG else goes, pixels.picture().pixels
            if goes >= end:
                return


class _SoundWriter:
    """Encodes one sound track from `origin` on. `read` takes a rate and a layout, and gives the track's pieces."""

    def __init__(self, container: Any, read: Callable[..., Any], origin: float, rate: int, layout: Any) -> None:
        import av

        channels, name = layout.nb_channels, layout.name.removesuffix("(side)")
        name = {1: "mono", 2: "stereo"}.get(channels, name)
        rate = rate if rate in (av.Codec("aac", "w").audio_rates or ()) else USUAL_SOUND_RATE
        self._layout: str = name if name in AAC_LAYOUTS else "mono"
        count = 1 if name in AAC_LAYOUTS else channels
        self._container, self._streams = container, list[Any]()
        for _ in range(count):
            self._streams.append(container.add_stream("aac", rate, {"aac_coder": "fast"}, layout=self._layout))
            self._streams[-1].codec_context.bit_rate = min(AAC_BITS, 4 * rate) * channels // count
        pieces = read(rate, name if name in AAC_LAYOUTS else layout.name)
        self._sound, self.close = Sound(pieces, origin, rate, channels), pieces.close

    def write(self, seconds: float) -> None:
        """Brings the track to that length, by at most a second at a time."""
        sound = self._sound
        while (due := round(seconds * sound.rate) - (stamp := sound.given)) > 0:
            parts = np.split(sound.take(min(due, sound.rate)), len(self._streams))
            for stream, samples in zip(self._streams, parts, strict=True):
                self._container.mux(stream.encode(sound_frame(samples, self._layout, sound.rate, stamp)))

    def finish(self) -> None:
        for stream in self._streams:
            self._container.mux(stream.encode())
