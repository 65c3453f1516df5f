"""Cutting a stretch out of a video, to the frame, with its size and all its sound."""

import contextlib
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
from insearch.media.video.encoding import TICKS, PictureWriter, Sound
from insearch.media.video.tracks import read_channels, sound_tracks
from insearch.native.device import threads

OVERLAP = 0.02
"""A frame belongs to a stretch that has half of it, or this many seconds of it."""
OVERHANG = 0.1
"""The most seconds by which a frame is let run over a stretch's end. A picture that is held for longer is cut short."""
AAC_BITS = 128_000  # a second, for each channel
USUAL_SOUND_RATE = 48_000  # samples a second, for a track whose own rate AAC lacks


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
        for number, (own_rate, layout) in enumerate(sound_tracks(str(path))):
            stream, sound_rate = _sound_stream(container, own_rate, layout, path)
            pieces = read_channels(str(path), sound_rate, layout, origin - 1 if seek else 0, number)
            stack.callback(pieces.close)
            sounds.append((stream, Sound(pieces, origin, sound_rate, layout)))
        for _, goes, pixels in itertools.chain([first], frames):
            pictures.write(pixels, round((goes - origin) * TICKS))
            for stream, sound in sounds:
                while (due := round((goes - origin) * sound.rate) - sound.given) > 0:
                    container.mux(stream.encode(sound.take(min(due, sound.rate))))
            reached(goes - origin)
        pictures.finish()
        for stream, _ in sounds:
            container.mux(stream.encode())


def _frames(path: Path, media: Any, start: float, end: float) -> Generator[tuple[float, float, np.ndarray], None, None]:
    """The pictures of the stretch, each after the times at which it appears and goes."""
    with reading(path):
        for appears, goes, pixels in media.frames(start):
            if min(goes, end) - max(appears, start) >= min((goes - appears) / 2, (end - start) / 2, OVERLAP) > 0:
                appears = start if appears < start - OVERHANG else appears
                yield appears, end if goes > end + OVERHANG else goes, pixels.picture().pixels
            if goes >= end:
                return


def _sound_stream(container: Any, rate: int, layout: str, source: Path) -> tuple[Any, int]:
    import av

    rate = rate if rate in (av.Codec("aac", "w").audio_rates or ()) else USUAL_SOUND_RATE
    stream = container.add_stream("aac", rate, {"aac_coder": "fast"}, layout=layout)
    stream.codec_context.bit_rate = min(AAC_BITS, 4 * rate) * av.AudioLayout(layout).nb_channels
    try:
        stream.codec_context.open()
    except av.FFmpegError as error:
        raise MediaError(source, f"a clip can't hold its sound, whose layout is {layout}") from error
    return stream, rate
