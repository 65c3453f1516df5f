"""Reading and extraction on all cores, behind bounded queues.

Reader threads each stream a file and hand its keyframes to the extractors, so that one long video keeps the cores as
busy as many photos do. The events come out in each file's own order, and both queues' bounds keep memory flat.
"""

import contextlib
import queue
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from insearch.channels.base import Channel
from insearch.errors import MediaError
from insearch.indexing.batches import Batching, Extraction, Extractors
from insearch.indexing.plan import Source
from insearch.indexing.repeats import repeats
from insearch.indexing.stopwatch import Stopwatch
from insearch.media.files.digests import fingerprint, stamp_of
from insearch.media.files.finding import is_named_as_video
from insearch.media.flow import Budget
from insearch.media.options import MediaOptions
from insearch.media.picture import as_picture, checked_pixels
from insearch.media.shots.parts import Part
from insearch.media.stream import Damage, Decoding, Keyframe, Shot, read_frames, read_keyframes, read_media
from insearch.media.tiles import Corner, side_to_decode, with_tiles
from insearch.media.video.timecode import read_timecode
from insearch.native.device import CPU, threads

COMMIT_KEYFRAMES = 128
GPU_COMMIT_KEYFRAMES = 1024
"""Keyframes in one commit, on the CPU and on a GPU. As many again are extracted while a commit is written."""
CORES_PER_VIDEO = 4
"""The threads that one video keeps busy. Reading more videos at once would only hold more frames in memory."""
PHOTO_PIXELS = 200_000_000
"""The most pixels of all the photos that are open at full size at one time."""


@dataclass(frozen=True)
class Extracted:
    """A keyframe without its pixels."""

    shot: int
    frame: int
    time: float | None
    size: tuple[int, int]
    video_track: int
    corner: Corner | None
    thumbnail: bytes
    features: dict[str, Any]


@dataclass(frozen=True)
class Opened:
    """A new file's first event, with the digests and the change time by which a later run recognises it."""

    fingerprint: str | None = None
    stamp: tuple[int | None, str | None] = (None, None)
    timecode: str | None = None
    """A video's rate and first timecode, which an EDL needs even while the file is offline."""


@dataclass(frozen=True)
class Advanced:
    """This fraction of the file has been read."""

    fraction: float


@dataclass(frozen=True)
class Ended:
    """A file's last event. With a `failure`, its earlier events are void."""

    failure: str | None = None


Event = Opened | Extracted | Shot | Damage | Advanced | Ended
S = TypeVar("S")
Reader = Callable[[S, MediaOptions, Callable[[float], None], Decoding], Generator[Any, None, None]]
"""Yields a source's keyframes, and other events, which pass as they are."""


class _Pending(NamedTuple):
    """A keyframe whose thumbnail and features are still being made. `head` has the other fields of `Extracted`."""

    head: tuple[int, int, float | None, tuple[int, int], int, Corner | None]
    extraction: Future[Extraction]


class Pipeline:
    """The settings and the stopwatch that all the rounds of one run share."""

    def __init__(self, options: MediaOptions, batching: Batching) -> None:
        self.options, self.batching, self.stopwatch = options, batching, Stopwatch()
        self.commit_keyframes = GPU_COMMIT_KEYFRAMES if batching.on_gpu else COMMIT_KEYFRAMES

    def extract(
        self, sources: Sequence[Source], channels: Mapping[str, Channel]
    ) -> Generator[tuple[Source, Event], None, None]:
        """The events of all sources. Closing the generator stops the threads."""
        if not sources:
            return
        with contextlib.closing(Round(self, channels, events_of, sum(map(is_video, sources)))) as current:
            for source in sources:
                current.submit(source, is_video(source))
            remaining = len(sources)
            while remaining:
                source, event = current.take()
                remaining -= isinstance(event, Ended)
                yield source, event


class Round(Generic[S]):
    """The reader and extractor threads. `videos` is the expected number of videos, whose decoders share the cores."""

    def __init__(self, pipeline: Pipeline, channels: Mapping[str, Channel], reader: Reader[S], videos: int) -> None:
        self._options, self._reader = pipeline.options, reader
        self._extractors = Extractors(channels, pipeline.batching, pipeline.stopwatch)
        self._events: queue.SimpleQueue[tuple[S, Event | _Pending | BaseException]] = queue.SimpleQueue()
        self._unread = Budget(pipeline.commit_keyframes + 2 * pipeline.batching.at_once)
        self._photo_pixels = Budget(PHOTO_PIXELS)
        self._videos = ThreadPoolExecutor(most_videos(), "insearch-video")
        self._others = ThreadPoolExecutor(threads(), "insearch-read")
        cores = max(threads() // min(videos or 1, most_videos()), 1) + 1
        glimpses = any(channel.takes_glimpses for channel in channels.values())
        self._decoding = Decoding(cores, threads() > 1, pipeline.batching.on_gpu, self._photo_pixels, glimpses)

    def submit(self, source: S, video: bool) -> None:
        (self._videos if video else self._others).submit(self._read, source)

    def take(self, timeout: float | None = None) -> tuple[S, Event]:
        """The next event of any source. Raises `queue.Empty` after `timeout` seconds without one."""
        source, item = self._events.get(timeout=timeout)
        if isinstance(item, BaseException):
            raise item
        if not isinstance(item, _Pending):
            return source, item
        event = Extracted(*item.head, *item.extraction.result())
        self._unread.give()
        return source, event

    def close(self) -> None:
        self._unread.close()
        self._photo_pixels.close()
        self._extractors.stop()
        for readers in (self._videos, self._others):
            readers.shutdown(cancel_futures=True)
        self._extractors.join()
        CPU.module.return_free_memory()

    def _read(self, source: S) -> None:
        def put(item: Event | _Pending) -> None:
            self._unread.take(isinstance(item, _Pending))  # other events are too small to count
            self._events.put((source, item))

        last: tuple[Keyframe, Future[Extraction]] | None = None
        try:
            events = self._reader(source, self._options, lambda fraction: put(Advanced(fraction)), self._decoding)
            with contextlib.closing(events):
                for event in events:
                    if not isinstance(event, Keyframe):
                        put(event)
                        continue
                    # Compared with the last keyframe that was extracted, so that slow changes add up.
                    if not last or event.glimpses or last[0].glimpses or not repeats(last[0].picture, event.picture):
                        last = event, self._extractors.submit(event)
                    head = event.shot, event.frame, event.time, event.picture.size, event.video_track, event.corner
                    put(_Pending(head, last[1]))
            put(Ended())
        except MediaError as error:
            self._events.put((source, Ended(error.reason)))
        except BaseException as error:
            self._events.put((source, error))


def most_videos() -> int:
    """How many videos are decoded in parallel."""
    return max(threads() // CORES_PER_VIDEO, min(threads(), 2))


def is_video(source: Source) -> bool:
    return source.decoded is None and is_named_as_video(source.path)


def _timecode(source: Source) -> str | None:
    """None for a photo, and for a video that can't be opened, whose fault is reported when its frames are read."""
    with contextlib.suppress(MediaError):
        return read_timecode(source.path).to_text() if is_video(source) else None
    return None


def events_of(
    source: Source,
    options: MediaOptions,
    progress: Callable[[float], None],
    decoding: Decoding,
    part: Part | None = None,
) -> Generator[Any, None, None]:
    if source.keyframes is not None:
        yield from read_keyframes(source.path, source.keyframes, options, progress, decoding)
    elif source.decoded is None:
        yield Opened(fingerprint(source.path), stamp_of(source.path, source.size, source.mtime_ns), _timecode(source))
        yield from read_media(source.path, options, source.spans, progress, decoding, part)
    elif isinstance(source.decoded.frames, np.ndarray):
        pixels = checked_pixels(source.decoded.frames)
        picture = as_picture(pixels, side_to_decode((pixels.shape[1], pixels.shape[0]), options.max_side))
        for tile, corner in with_tiles(picture, options.max_side):
            yield Keyframe(0, 0, None, tile, corner=corner)
        yield Shot(0, 0, 0, None, None, "", None)
    else:
        yield from read_frames(source.decoded.frames, options, decoding)
    if source.decoded is not None:
        progress(1.0)
