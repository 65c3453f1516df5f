"""Video for a browser: whether a file plays as it is, and stretches of any file as H.264 and AAC."""

import contextlib
import io
import itertools
import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np
from PIL import Image

from insearch.errors import InputError, MediaError
from insearch.media.images.animation import Animation
from insearch.media.picture import FilePath, reading
from insearch.media.video.container import open_container, origin_of
from insearch.media.video.decoder import Video, open_media
from insearch.media.video.encoding import SOUND_BLOCK, TICKS, PictureWriter, Sound, sound_frame
from insearch.media.video.tracks import read_channels

SIDE = 960  # pixels on a clip's longer side
LONGEST_CLIP = 60  # seconds
LONGEST_FRAME = TICKS // 5
"""A picture that is held for longer is repeated, since a browser takes a long frame at a clip's end for a gap."""
SOUND_RATE = 32_000
"""Four seconds are a whole number of AAC's blocks at this rate, so clips of that length join without a click."""

_PLAYABLE = {
    "mov": ("video/mp4", {"h264"}, {"aac", "mp3"}),
    "matroska": ("video/webm", {"vp8", "vp9"}, {"opus", "vorbis"}),
}


def browser_type(path: FilePath) -> str | None:
    """The media type under which browsers play the file itself, with our times and picture; None if they may not."""
    with contextlib.suppress(MediaError), reading(path), open_container(path) as container:
        media_type, pictures, sounds = _PLAYABLE.get(container.format.name.split(",")[0], (None, (), ()))
        if len(container.streams.video) != 1 or abs(origin_of(container)) > 0.01:
            return None
        video = container.streams.video[0].codec_context
        audio = [stream.codec_context.codec.canonical_name for stream in container.streams.audio]
        if video.name in pictures and video.pix_fmt in ("yuv420p", "yuvj420p") and all(one in sounds for one in audio):
            return None if next(container.decode(video=0)).interlaced_frame else media_type
    return None


def clip(path: FilePath, start: float, end: float, video_track: int = 0) -> bytes:
    """A fragmented MP4 whose time 0 is `start`. It always has a sound track, so that any two can be joined."""
    import av

    if not 0 <= start < end <= start + LONGEST_CLIP or not math.isfinite(end):
        raise InputError(f"a clip runs from 0 s or later for up to {LONGEST_CLIP} s, not from {start} s to {end} s")
    with reading(path), contextlib.closing(open_media(path, SIDE, video_track=video_track)) as media:
        if isinstance(media, Image.Image):
            raise MediaError(path, "a still picture can't be played")
        out = io.BytesIO()
        with av.open(out, "w", "mp4", container_options={"movflags": "empty_moov+default_base_moof"}) as container:
            settings = {"preset": "ultrafast", "tune": "zerolatency", "crf": "24", "g": "50", "threads": "1"}
            video = PictureWriter(container, Fraction(25), settings)
            audio = container.add_stream("aac", SOUND_RATE, {"aac_coder": "fast"}, layout="mono")
            for until, pixels in _pictures(media, start, end):
                video.write(pixels, until)
            if not video.ticks:
                raise MediaError(path, f"{start:g} s is past the end of the video")
            video.finish()
            seek = isinstance(media, Video) and media.can_seek()
            _write_sound(container, audio, _pieces(path, start - 1 if seek else 0), start, video.ticks / TICKS)
        return out.getvalue()


def _pictures(media: Video | Animation, start: float, end: float) -> Iterator[tuple[int, np.ndarray]]:
    """The pictures of a clip, each after the tick at which it goes. The first appears at tick 0."""
    reached = 0
    for _, goes, pixels in media.frames_until_end(start) if isinstance(media, Video) else media.frames(start):
        if (until := round((min(goes, end) - start) * TICKS)) > reached:
            picture = pixels.picture().pixels
            for appears in range(reached, until, LONGEST_FRAME):
                yield min(appears + LONGEST_FRAME, until), picture
            reached = until
        if goes >= end:
            return


def _pieces(path: FilePath, start: float) -> Iterator[tuple[float, np.ndarray]]:
    """Sound that can't be decoded is left out, so that the pictures still play."""
    with contextlib.suppress(MediaError):
        yield from read_channels(str(path), SOUND_RATE, "mono", start)


def _write_sound(container: Any, stream: Any, pieces: Iterator[Any], start: float, seconds: float) -> None:
    """A block on each side primes the encoder and is left out, so that the track starts with the pictures."""
    count, sound = round(seconds * SOUND_RATE), Sound(pieces, start - SOUND_BLOCK / SOUND_RATE, SOUND_RATE, 1)
    frame = sound_frame(sound.take(count + 2 * SOUND_BLOCK), "mono", SOUND_RATE, -SOUND_BLOCK)
    for packet in itertools.chain(stream.encode(frame), stream.encode()):
        if 0 <= packet.pts < count:
            container.mux(packet)
