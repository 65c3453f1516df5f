"""Reading and extraction on all cores, behind one bounded queue.

Reader threads each stream a file and hand its keyframes to extractor threads, so that one long video keeps the cores as
busy as many photos do. The queue keeps each file's events in order, and its bound keeps memory flat.
"""

import contextlib
import io
import queue
import threading
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from insearch.channels.base import Channel
from insearch.errors import MediaError
from insearch.indexing.plan import Source
from insearch.media.options import MediaOptions
from insearch.media.picture import as_picture
from insearch.media.stream import Damage, Keyframe, Shot, read_frames, read_keyframes, read_media
from insearch.native.device import CPU, threads

COMMIT_KEYFRAMES = 128
THUMBNAIL_SIDE = 256
THUMBNAIL_QUALITY = 70


@dataclass(frozen=True)
class Extracted:
    """A keyframe without its pixels."""

    shot: int
    frame: int
    time: float | None
    size: tuple[int, int]
    thumbnail: bytes
    features: dict[str, Any]


@dataclass(frozen=True)
class Advanced:
    """This fraction of the file has been read."""

    fraction: float


@dataclass(frozen=True)
class Ended:
    """A file's last event. With a `failure`, its earlier events are void."""

    failure: str | None = None


Event = Extracted | Shot | Damage | Advanced | Ended


class _Stopped(BaseException):
    """Unwinds a reader once nobody is listening."""


def extract_all(
    sources: Sequence[Source], options: MediaOptions, channels: Mapping[str, Channel]
) -> Generator[tuple[Source, Event], None, None]:
    """The events of all sources. Closing the generator stops the threads."""
    count = threads()
    events: queue.Queue[tuple[Source, Event | Future[Extracted] | BaseException]] = queue.Queue(4 * count)
    stop = threading.Event()

    def put(source: Source, item: Event | Future[Extracted] | BaseException) -> None:
        while not stop.is_set():
            with contextlib.suppress(queue.Full):
                return events.put((source, item), timeout=0.1)
        raise _Stopped

    def read(source: Source) -> None:
        try:
            for event in _read(source, options, lambda fraction: put(source, Advanced(fraction))):
                put(source, extractors.submit(_extract, event, channels) if isinstance(event, Keyframe) else event)
            put(source, Ended())
        except MediaError as error:
            put(source, Ended(error.reason))
        except BaseException as error:
            put(source, error)

    readers, extractors = ThreadPoolExecutor(count, "insearch-read"), ThreadPoolExecutor(count, "insearch-extract")
    try:
        for source in sources:
            readers.submit(read, source)
        remaining = len(sources)
        while remaining:
            source, item = events.get()
            if isinstance(item, BaseException):
                raise item
            remaining -= isinstance(item, Ended)
            yield source, item.result() if isinstance(item, Future) else item
    finally:
        stop.set()
        readers.shutdown(cancel_futures=True)
        extractors.shutdown(cancel_futures=True)
        CPU.module.return_free_memory()


def _read(
    source: Source, options: MediaOptions, progress: Callable[[float], None]
) -> Iterator[Keyframe | Shot | Damage]:
    if source.keyframes is not None:
        return read_keyframes(source.path, source.keyframes, options, progress)
    if source.decoded is None:
        return read_media(source.path, options, source.spans, progress)
    if not isinstance(source.decoded.frames, np.ndarray):
        return read_frames(source.decoded.frames, options)
    picture = as_picture(source.decoded.frames, options.max_side)
    return iter([Keyframe(0, 0, None, picture), Shot(0, 0, 0, None, None, "", None)])


def _extract(keyframe: Keyframe, channels: Mapping[str, Channel]) -> Extracted:
    picture = keyframe.picture
    features = {name: channel.extract([picture])[0] for name, channel in channels.items()}
    small, jpeg = Image.fromarray(picture.pixels), io.BytesIO()
    small.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BILINEAR, reducing_gap=1)
    small.save(jpeg, "JPEG", quality=THUMBNAIL_QUALITY)
    return Extracted(keyframe.shot, keyframe.frame, keyframe.time, picture.size, jpeg.getvalue(), features)
