"""The threads that run the channels on keyframes, in batches where there is a card.

A thread takes whatever is waiting, up to a batch, and never waits for more. So batches fill when the card is behind and
cost no delay when it isn't. While one thread's batch is on the card, the others prepare and finish theirs.
"""

import collections
import logging
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from insearch.channels.base import Channel
from insearch.errors import DeviceError
from insearch.indexing.stopwatch import Stopwatch
from insearch.media.flow import Budget
from insearch.media.picture import Picture, fit
from insearch.models.card_session import OUT_OF_MEMORY
from insearch.native.device import CPU, Device, choose, count_gpus, threads

log = logging.getLogger(__name__)

THUMBNAIL_SIDE = 256
THUMBNAIL_QUALITY = 70

CARD_BATCH = 8
MOST_ON_CARD = 96
"""Keyframes. A network joins the batches of several threads, and the host holds each keyframe as floats too."""
CARD_BYTES_PER_PIXEL = 48
"""A keyframe's pyramid and its room for keypoints. The networks get the other half of the free memory."""


@dataclass(frozen=True)
class Pace:
    """How many keyframes the channels get in one call, and in all the calls that run at once."""

    batch: int
    at_once: int
    on_card: bool

    @classmethod
    def of(cls, device: str | Device, max_side: int) -> Self:
        if (kernels := choose(device)) is not CPU:
            fitting = kernels.module.free_bytes() // 2 // (CARD_BYTES_PER_PIXEL * max_side**2)
            return cls(CARD_BATCH, min(max(fitting, 1), MOST_ON_CARD), True)
        if device == "auto" and count_gpus():  # for the networks alone
            return cls(CARD_BATCH, MOST_ON_CARD, True)
        return cls(1, threads(), False)


class Seen(NamedTuple):
    """What is kept of a picture."""

    thumbnail: bytes
    features: dict[str, Any]


class Extractors:
    """`submit` may be called from any thread, and waits while enough pictures are waiting."""

    def __init__(self, channels: Mapping[str, Channel], pace: Pace, stopwatch: Stopwatch) -> None:
        self._channels, self._batch, self._stopwatch = channels, pace.batch, stopwatch
        self._waiting: collections.deque[tuple[Picture, Future[Seen]]] = collections.deque()
        self._held, self._running = Budget(2 * pace.at_once + 2), Budget(pace.at_once)
        self._lock = threading.Lock()
        # A thread whose batch is on the card leaves its core to another.
        count = max(threads(), pace.at_once // pace.batch) if pace.on_card else pace.at_once
        self._threads = ThreadPoolExecutor(min(count, pace.at_once), "insearch-extract")

    def submit(self, picture: Picture) -> Future[Seen]:
        self._held.take()
        future: Future[Seen] = Future()
        self._waiting.append((picture, future))
        self._threads.submit(self._serve)
        return future

    def stop(self) -> None:
        """Whoever waits for room, now or later, gets `Stopped`."""
        self._held.close()
        self._running.close()

    def join(self) -> None:
        self._threads.shutdown(cancel_futures=True)

    def _serve(self) -> None:
        with self._lock:
            taken = [self._waiting.popleft() for _ in range(min(len(self._waiting), self._batch))]
        try:
            pictures = [picture for picture, _ in taken]
            with self._stopwatch.stage("thumbnails"):
                thumbnails = list(map(_thumbnail, pictures))
            for (_, future), seen in zip(taken, map(Seen, thumbnails, self._within_memory(pictures)), strict=True):
                future.set_result(seen)
        except BaseException as error:
            for _, future in taken:
                future.set_exception(error)
        finally:
            self._held.give(len(taken))

    def _within_memory(self, pictures: Sequence[Picture]) -> list[dict[str, Any]]:
        """All threads share the card, so what is halved is their total, and a keyframe fails only if it was alone."""
        features: list[dict[str, Any]] = []
        while some := pictures[len(features) :][: (allowed := self._running.size)]:
            with self._running.holding(len(some)):
                try:
                    features += self._extract(some)
                except DeviceError as error:
                    if not OUT_OF_MEMORY.search(str(error)):
                        raise
                    if allowed == 1:
                        raise DeviceError(f"not even one keyframe fits on the card: {error}") from error
                    self._halve(allowed)
        return features

    def _halve(self, allowed: int) -> None:
        with self._lock:
            if self._running.size == allowed:  # or another thread has met the same shortage
                self._running.size = max(min(allowed, self._running.used) // 2, 1)
                log.warning("the card ran out of memory; going on with %d keyframes at a time", self._running.size)

    def _extract(self, pictures: Sequence[Picture]) -> list[dict[str, Any]]:
        features: list[dict[str, Any]] = [{} for _ in pictures]
        for name, channel in self._channels.items():
            with self._stopwatch.stage(name):
                for own, found in zip(features, channel.extract(pictures), strict=True):
                    own[name] = found
        return features


def _thumbnail(picture: Picture) -> bytes:
    """By OpenCV, since Pillow would hold the interpreter's lock for a third of it."""
    import cv2

    height, width, _ = picture.pixels.shape
    small = cv2.resize(picture.pixels, fit((width, height), THUMBNAIL_SIDE), interpolation=cv2.INTER_AREA)
    quality = (cv2.IMWRITE_JPEG_QUALITY, THUMBNAIL_QUALITY)
    return cv2.imencode(".jpg", cv2.cvtColor(small, cv2.COLOR_RGB2BGR), quality)[1].tobytes()
