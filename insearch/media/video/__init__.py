"""Video: decoding its frames as a player shows them, and what else a file holds. These functions take single frames."""

import contextlib
import math
from collections.abc import Iterable, Iterator

from PIL import Image

from insearch.errors import InputError, MediaError
from insearch.media.picture import FilePath, Picture, reading
from insearch.media.video.timeline import ROUNDING
from insearch.native.checks import whole_number

_SEEK_SECONDS = 10
"""A frame that is further ahead than this is reached by seeking, and not by decoding up to it."""


def frames_at(
    path: FilePath,
    start: float,
    end: float | None = None,
    max_side: int | None = None,
    most: int = 4,
    video_track: int = 0,
) -> list[tuple[float, Picture]]:
    """The frame on screen at `start` seconds, or up to `most` spread from there to `end`, each with its own time."""
    whole_number("most", most, 1)
    if not 0 <= start <= (start if end is None else end) < math.inf:
        wanted = f"{start} s" if end is None else f"{start} s to {end} s"
        raise InputError(f"{wanted} in {path}: times count from 0, and a range runs from the earlier to the later")
    times = [start] if end is None else [start + (end - start) * (k + 0.5) / most for k in range(most)]
    return list(frames_on(path, times, max_side, end or start, video_track))


def frames_on(
    path: FilePath, times: Iterable[float], max_side: int | None, end: float, video_track: int = 0
) -> Iterator[tuple[float, Picture]]:
    """The frames on screen at rising `times`, each once and with its own time. An error quotes the time `end`."""
    from insearch.media.shots.frame import Shown
    from insearch.media.video.decoder import open_media
    from insearch.media.video.display import VideoPixels

    frames: Iterator[Shown] = iter(())
    shown = given = None
    with reading(path), contextlib.ExitStack() as opened:
        for time in times:
            if shown is None or (isinstance(shown[2], VideoPixels) and time > shown[1] + _SEEK_SECONDS):
                opened.close()
                media = opened.enter_context(contextlib.closing(open_media(path, max_side, video_track=video_track)))
                if isinstance(media, Image.Image):
                    raise MediaError(path, "a still picture has no times; give it without one")
                frames = media.frames(time + ROUNDING)
            while (shown is None or shown[1] <= time + ROUNDING) and (following := next(frames, None)):
                shown = following
            if shown is None:
                raise MediaError(path, "no frame of it can be decoded")
            if time > shown[1] + ROUNDING:
                raise MediaError(path, f"{end:g} s is past the end of the video, which lasts {shown[1]:.2f} s")
            if shown[0] != given:
                given = shown[0]
                yield given, shown[2].picture()
