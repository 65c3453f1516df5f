"""Reading a photo or a video in one pass, as a stream of shots and keyframes."""

import contextlib
import dataclasses
import itertools
import logging
import math
import numbers
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from insearch.errors import InputError, MediaError
from insearch.media.events import Damage, Event, Keyframe, Shot
from insearch.media.flow import Budget, ahead
from insearch.media.images.animation import Animation
from insearch.media.images.pages import read_pages
from insearch.media.options import MediaOptions
from insearch.media.picture import FilePath, as_picture, reading
from insearch.media.shots.boundaries import mark_boundaries, takes
from insearch.media.shots.frame import Frame, PicturePixels, Pixels, numbered
from insearch.media.shots.glimpses import Watcher
from insearch.media.shots.parts import WHOLE, FramePosition, Part, PartFilter, Seam
from insearch.media.shots.table import Span
from insearch.media.video.decoder import CORES, MOST_CORES, Video, open_media
from insearch.media.video.extra_tracks import is_copy
from insearch.media.video.gpu_decoder import GpuVideo
from insearch.media.video.timeline import with_ends

__all__ = [
    "Damage",
    "Decoding",
    "Event",
    "Keyframe",
    "Shot",
    "detect_shots",
    "read_frames",
    "read_keyframes",
    "read_media",
]

log = logging.getLogger(__name__)

OnFraction = Callable[[float], None]
Moving = Video | GpuVideo | Animation

_FRAMES_PER_REPORT = 25


@dataclass(frozen=True)
class Decoding:
    """How one file is decoded. An undamaged file gives the same shots and keyframes with any of these settings."""

    cores: int = CORES
    staged: bool = False
    """Decoding, finding boundaries and choosing keyframes each get a thread, and `progress` is called on the first."""
    on_gpu: bool = False
    photo_pixels: Budget | None = None
    """A limit that the reading threads share, so that they don't all hold a huge picture at once."""
    glimpses: bool = False
    """Whether a video's keyframes get their `glimpses`."""


PLAIN = Decoding()


def read_media(
    path: FilePath,
    options: MediaOptions,
    spans: Sequence[Span] | None = None,
    progress: OnFraction | None = None,
    decoding: Decoding = PLAIN,
    part: Part | None = None,
) -> Iterator[Event | Seam]:
    """The shots of a file, each after its keyframes, and any damage. `spans` replace shot detection in a video.

    `progress` is given the fraction of the file that is done. Raises `MediaError` if nothing in it can be read.
    The events of a `part` of a video come between two seams, and its shots count from 0. A file's further video
    tracks follow the main one, in the part that reaches its end.
    """
    with reading(path):
        media = open_media(path, options.max_side, cores=decoding.cores)
    with contextlib.closing(media):
        if isinstance(media, Image.Image):
            with reading(path), _room_for(media, decoding):
                yield from read_pages(media, options)
        else:
            part_filter, shots = PartFilter(part or WHOLE), 0
            events = _read_track(path, media, options, spans, progress, decoding, part_filter)
            with contextlib.closing(events):
                for event in events if part is None else part_filter.seamed(events):
                    shots += isinstance(event, Shot)
                    yield event
            if isinstance(media, Video) and part_filter.entered and not part_filter.left:
                yield from _read_further_tracks(media, shots, options, spans, progress, decoding)
    if progress:
        progress(1.0)


def _read_track(
    path: FilePath,
    media: Video | Animation,
    options: MediaOptions,
    spans: Sequence[Span] | None,
    progress: OnFraction | None,
    decoding: Decoding,
    part_filter: PartFilter,
) -> Generator[Event, None, None]:
    from insearch.media.shots.takes import by_detection, by_table

    watcher = Watcher(decoding.glimpses)
    with _decoder(media, decoding.on_gpu and part_filter.part is WHOLE) as decoder, _stages(decoding) as relay:
        frames = _frames(path, decoder, _of_whole_file(progress, media), part_filter.part.lead_in, watcher)
        if spans is None:
            yield from watcher.carried(by_detection(frames, options, relay, part_filter), part_filter.holds)
        else:
            yield from watcher.carried(by_table(frames, spans, options, relay, part_filter), part_filter.holds)
        stopped_early = part_filter.left is not None
        if reason := decoder.damage_so_far() if stopped_early and isinstance(decoder, Video) else decoder.damage():
            yield Damage(reason)


def _read_further_tracks(
    main: Video,
    shots: int,
    options: MediaOptions,
    spans: Sequence[Span] | None,
    progress: OnFraction | None,
    decoding: Decoding,
) -> Iterator[Event]:
    """The events of the tracks after `main`, which had this many `shots`, and a `Damage` for all that is left out."""
    path = main.path
    if main.stills:
        yield Damage("its cover art or chapter pictures are left out")
    for track in range(1, main.tracks):
        first, has_begun = shots, False
        try:
            if spans is not None:
                raise MediaError(path, "the shot table describes only the main track")
            with reading(path), _track(path, track) as copy, _track(path, 0) as original:
                if is_copy(copy, original):
                    raise MediaError(path, "it is a copy of the main track")
            with _track(path, track, options.max_side, decoding.cores) as video:
                events = _read_track(path, video, options, None, progress, decoding, PartFilter(WHOLE))
                with contextlib.closing(events):
                    for event in events:
                        shots, has_begun = shots + isinstance(event, Shot), True
                        yield _in_track(event, track, first)
        except MediaError as error:
            if has_begun:  # its last shot is unfinished, so the whole file fails
                raise
            yield Damage(f"video track {track} is left out: {error.reason}")


def _in_track(event: Event, track: int, first_shot: int) -> Event:
    """An event of a further track, with its shot numbered from `first_shot`."""
    if isinstance(event, Keyframe):
        return dataclasses.replace(event, shot=first_shot + event.shot, video_track=track)
    if isinstance(event, Shot):
        return dataclasses.replace(event, number=first_shot + event.number, suffix=f"#track{track}-{event.first_frame}")
    return Damage(f"in video track {track}, {event.reason}")


def read_keyframes(
    path: FilePath,
    numbers: Collection[tuple[int, int]],
    options: MediaOptions,
    progress: OnFraction | None = None,
    decoding: Decoding = PLAIN,
) -> Iterator[Keyframe]:
    """The frames or pages that an earlier reading chose, as (video track, number). Their `shot` means nothing."""
    for track, last in dict(sorted(numbers)).items():
        with (
            reading(path),
            contextlib.closing(open_media(path, options.max_side, False, decoding.cores, track)) as media,
        ):
            if isinstance(media, Image.Image):
                with _room_for(media, decoding):
                    pages = read_pages(media, options)
                    yield from (page for page in pages if isinstance(page, Keyframe) and (0, page.frame) in numbers)
                return
            with _decoder(media, decoding.on_gpu) as decoder:
                watcher = Watcher(decoding.glimpses)
                frames = watcher.watched(itertools.islice(decoder.frames(), None if decoding.glimpses else last + 1))
                keyframes = (
                    Keyframe(0, number, time, pixels.picture(), track)
                    for number, (time, _, pixels) in enumerate(frames)
                    if (track, number) in numbers
                )
                for keyframe in watcher.carried(keyframes):
                    yield keyframe
                    if progress:
                        progress(decoder.fraction())


def read_frames(
    frames: Iterable[tuple[float, np.ndarray]], options: MediaOptions, decoding: Decoding = PLAIN
) -> Iterator[Event]:
    """As `read_media`, for (seconds, RGB array) pairs in order of time. Each is copied, so a buffer may be reused."""
    from insearch.media.shots.takes import by_detection

    watcher = Watcher(decoding.glimpses)
    with _stages(decoding) as relay:
        shown = numbered(watcher.watched(with_ends(_checked(frames, options))))
        yield from watcher.carried(by_detection(shown, options, relay, PartFilter(WHOLE)))


def detect_shots(path: FilePath, options: MediaOptions, progress: OnFraction | None = None) -> list[Shot]:
    """The shots between the cuts and gradual transitions of the main video track. Damage is logged as a warning."""
    with reading(path):
        media = open_media(path, options.max_side, quick=True, cores=2 * MOST_CORES)
    with contextlib.closing(media):
        if isinstance(media, Image.Image):
            raise MediaError(path, "a still picture has no shots to find; give a video")
        shots = []
        for number, take in enumerate(takes(mark_boundaries(_without_pixels(_frames(path, media, progress)), options))):
            first = last = next(take)
            for last in take:  # noqa: B007
                pass
            shots.append(Shot(number, first.number, last.number, first.time, last.end, f"#{first.number}"))
        if reason := media.damage():
            log.warning("%s: %s", path, reason)
    if progress:
        progress(1.0)
    return shots


def _track(path: FilePath, track: int, max_side: int | None = None, cores: int = CORES) -> contextlib.closing[Video]:
    with reading(path):
        return contextlib.closing(Video(path, max_side, cores=cores, track=track))


def _decoder(media: Video | Animation, on_gpu: bool) -> contextlib.closing[Moving]:
    return contextlib.closing(GpuVideo(media) if on_gpu and isinstance(media, Video) else media)


def _of_whole_file(progress: OnFraction | None, media: Video | Animation) -> OnFraction | None:
    """Turns the fraction of one video track into the fraction of all of them."""
    if progress is None or not isinstance(media, Video):
        return progress
    return lambda fraction: progress((media.track + fraction) / media.tracks)


def _room_for(image: Image.Image, decoding: Decoding) -> contextlib.AbstractContextManager[None]:
    """Reserves memory for decoding a picture. A baseline JPEG needs none, since it is reduced as it is decoded."""
    if decoding.photo_pixels is None or (image.format == "JPEG" and not image.info.get("progressive")):
        return contextlib.nullcontext()
    return decoding.photo_pixels.holding(image.width * image.height)


@contextlib.contextmanager
def _stages(decoding: Decoding) -> Iterator[Callable[[Iterator[Frame]], Iterator[Frame]]]:
    """A function that gives a stage its own thread if `decoding` is staged. The threads end with the context."""
    with contextlib.ExitStack() as threads:
        yield (lambda frames: threads.enter_context(ahead(frames, _share_of_batch))) if decoding.staged else iter


def _share_of_batch(frame: Frame) -> float:
    """A batch between two stages holds 4 frames with their pixels, or 64 without."""
    return 1 / 64 if frame.pixels is None else 1 / 4


def _frames(
    path: FilePath,
    media: Moving,
    progress: OnFraction | None,
    first: FramePosition | None = None,
    watcher: Watcher | None = None,
) -> Iterator[Frame]:
    frame = None
    for frame in _guarded(path, media, first, watcher or Watcher(False)):
        if progress and frame.number % _FRAMES_PER_REPORT == 0:
            progress(media.fraction())
        yield frame
    if frame is None:
        raise MediaError(path, "no frame of it can be decoded")


def _guarded(path: FilePath, media: Moving, first: FramePosition | None, watcher: Watcher) -> Iterator[Frame]:
    """This is apart from `_frames` so that an error in the caller's `progress` isn't blamed on the file."""
    with reading(path):
        if first is not None and isinstance(media, Video):
            yield from numbered(watcher.watched(media.frames_from(first.time)), first.number)
        else:
            yield from numbered(watcher.watched(media.frames()))


def _without_pixels(frames: Iterable[Frame]) -> Iterator[Frame]:
    for frame in frames:
        frame.pixels = None
        yield frame


def _checked(
    frames: Iterable[tuple[float, np.ndarray]], options: MediaOptions
) -> Iterator[tuple[float, float, Pixels]]:
    before = None
    for number, pair in enumerate(frames):
        if not isinstance(pair, tuple | list) or len(pair) != 2 or not isinstance(pair[0], numbers.Real):
            raise InputError(f"frame {number} must be a pair of a time in seconds and an array")
        time = float(pair[0])
        if not math.isfinite(time) or (before is not None and time <= before):
            raise InputError(f"the times of frames must be finite and rise, but frame {number} has {time}")
        yield time, 0.04 if before is None else time - before, PicturePixels(as_picture(pair[1], options.max_side))
        before = time
    if before is None:
        raise InputError("there are no frames")
