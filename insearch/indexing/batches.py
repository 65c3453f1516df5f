"""The threads that run the channels on keyframes, in batches where there is a GPU.

A thread takes whatever is waiting, up to a batch, and never waits for more. So batches fill when the GPU is behind and
cost no delay when it isn't. While one thread's batch is on the GPU, the others prepare and finish theirs.
A kernel or a network that runs out of GPU memory shrinks its own batches.
"""

import collections
import threading
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from insearch.channels.base import Channel, FrameBatch
from insearch.indexing.stopwatch import Stopwatch
from insearch.media.flow import Budget
from insearch.media.picture import Picture, fit
from insearch.media.stream import Keyframe
from insearch.native.device import CPU, Device, choose, count_gpus, threads

THUMBNAIL_SIDE = 256
"""The longer side of a thumbnail, in pixels."""
THUMBNAIL_QUALITY = 70

GPU_BATCH = 8
"""The most keyframes that a channel gets in one call where there is a GPU."""
MOST_ON_GPU = 96
"""The most keyframes in all calls at once. A network joins several threads' calls, but each costs host memory too."""
GPU_BYTES_PER_PIXEL = 48
"""GPU memory for a keyframe's pyramid and keypoints. Keyframes get half of what is free, and networks the rest."""


@dataclass(frozen=True)
class Batching:
    """How many keyframes the channels get in one call, and in all the calls that run at once."""

    batch: int
    at_once: int
    on_gpu: bool

    @classmethod
    def of(cls, device: str | Device, max_side: int) -> Self:
        if (kernels := choose(device)) is not CPU:
            fitting = kernels.module.free_bytes() // 2 // (GPU_BYTES_PER_PIXEL * max_side**2)
            return cls(GPU_BATCH, min(max(fitting, 1), MOST_ON_GPU), True)
        if device == "auto" and count_gpus():  # for the networks alone
            return cls(GPU_BATCH, MOST_ON_GPU, True)
        return cls(1, threads(), False)


class Extraction(NamedTuple):
    """What is kept of a keyframe's picture."""

    thumbnail: bytes
    features: dict[str, Any]


class Extractors:
    """The extraction threads. `submit` may be called from any thread, and blocks while their queue is full."""

    def __init__(self, channels: Mapping[str, Channel], batching: Batching, stopwatch: Stopwatch) -> None:
        self._channels, self._batch, self._stopwatch = channels, min(batching.batch, batching.at_once), stopwatch
        self._waiting: collections.deque[tuple[Keyframe, Future[Extraction]]] = collections.deque()
        self._held = Budget(2 * batching.at_once + 2)
        self._lock, self._device = threading.Lock(), "cuda" if batching.on_gpu else "cpu"
        self._running = Budget(batching.at_once)
        # A thread whose batch is on the GPU leaves its core to another.
        count = max(threads(), batching.at_once // batching.batch) if batching.on_gpu else batching.at_once
        self._threads = ThreadPoolExecutor(min(count, batching.at_once), "insearch-extract")

    def submit(self, keyframe: Keyframe) -> Future[Extraction]:
        self._held.take()
        future: Future[Extraction] = Future()
        self._waiting.append((keyframe, future))
        self._threads.submit(self._serve)
        return future

    def stop(self) -> None:
        """From now on, a thread that waits for room gets `Stopped`."""
        self._held.close()
        self._running.close()

    def join(self) -> None:
        self._threads.shutdown(cancel_futures=True)

    def _serve(self) -> None:
        with self._lock:
            taken = [self._waiting.popleft() for _ in range(min(len(self._waiting), self._batch))]
        if not taken:  # an earlier call's batch included this call's picture
            return
        try:
            frames = FrameBatch([keyframe for keyframe, _ in taken], self._device)
            with self._stopwatch.stage("thumbnails"):
                thumbnails = list(map(_thumbnail, frames.pictures))
            with self._running.holding(len(taken)):
                features = self._extract(frames)
            for (_, future), extraction in zip(taken, map(Extraction, thumbnails, features), strict=True):
                future.set_result(extraction)
        except BaseException as error:
            for _, future in taken:
                future.set_exception(error)
        finally:
            self._held.give(len(taken))

    def _extract(self, frames: FrameBatch) -> list[dict[str, Any]]:
        features: list[dict[str, Any]] = [{} for _ in frames.keyframes]
        for name, channel in self._channels.items():
            with self._stopwatch.stage(name):
                for own, found in zip(features, channel.extract(frames), strict=True):
                    own[name] = found
        return features


def _thumbnail(picture: Picture) -> bytes:
    """A small JPEG. OpenCV makes it, since Pillow would hold the GIL for a third of the time."""
    import cv2

    height, width, _ = picture.pixels.shape
    small = cv2.resize(picture.pixels, fit((width, height), THUMBNAIL_SIDE), interpolation=cv2.INTER_AREA)
    quality = (cv2.IMWRITE_JPEG_QUALITY, THUMBNAIL_QUALITY)
    return cv2.imencode(".jpg", cv2.cvtColor(small, cv2.COLOR_RGB2BGR), quality)[1].tobytes()
