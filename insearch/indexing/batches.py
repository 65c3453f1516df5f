"""The threads that run the channels on keyframes, in batches where there is a GPU.

A thread takes whatever is waiting, up to a batch, and never waits for more. So batches fill when the GPU is behind and
cost no delay when it isn't. A batch's pixels go up to the GPU once, for all the channels. Each thread has its own
stream, so one batch's copies overlap another's kernels and a third's work on the host. If the GPU runs out of memory,
frames stay on the host from then on, and each kernel and network shrinks its own batches.
"""

import collections
import functools
import logging
import threading
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from insearch.channels.base import Channel, FrameBatch
from insearch.errors import DeviceError
from insearch.indexing.stopwatch import Stopwatch
from insearch.media.flow import Budget
from insearch.media.picture import Picture, fit
from insearch.media.stream import Keyframe
from insearch.models.backends.gpu import OUT_OF_MEMORY
from insearch.models.pictures import self_check
from insearch.native.device import CPU, Device, choose, count_gpus, side_by_side, threads
from insearch.native.device_array import upload

log = logging.getLogger(__name__)

THUMBNAIL_SIDE = 256
"""The longer side of a thumbnail, in pixels."""
THUMBNAIL_QUALITY = 70

GPU_BATCH = 8
"""The most keyframes in one call where there is a GPU, and a channel needs the cores to prepare them for it."""
MOST_ON_GPU = 256
"""The most keyframes in all calls at once. Twice as many are held in the host's memory."""
STREAMS = 4
"""If no channel needs the cores, the keyframes go in so few calls, since each call costs the interpreter's time."""
GPU_BYTES_PER_PIXEL = 51
"""GPU memory for a keyframe's pixels, pyramid and keypoints. Keyframes get half of what is free."""
LEAST_FOR_FRAMES = 4 << 30
"""The free bytes that a GPU needs for frames to stay on it. The features that await a commit take about 1 GB."""


@dataclass(frozen=True)
class Batching:
    """How many keyframes the channels get in one call, and in all the calls that run at once."""

    batch: int
    at_once: int
    on_gpu: bool
    home: Device | None = None
    """The GPU on which frames and their features stay, if they do."""

    @classmethod
    def of(cls, device: str | Device, max_side: int) -> Self:
        if (kernels := choose(device, self_check)) is not CPU:
            free = kernels.module.free_bytes()
            at_once = min(max(free // 2 // (GPU_BYTES_PER_PIXEL * max_side**2), 1), MOST_ON_GPU)
            if free >= LEAST_FOR_FRAMES:
                return cls(GPU_BATCH, at_once, True, kernels)
            return cls(GPU_BATCH, min(at_once, GPU_BATCH * threads()), True)
        if device == "auto" and count_gpus():  # for the networks alone
            return cls(GPU_BATCH, GPU_BATCH * threads(), True)
        return cls(1, threads(), False)


class Extraction(NamedTuple):
    """What is kept of a keyframe's picture."""

    thumbnail: bytes
    features: dict[str, Any]


class Extractors:
    """The extraction threads. `submit` may be called from any thread, and blocks while their queue is full."""

    def __init__(self, channels: Mapping[str, Channel], batching: Batching, stopwatch: Stopwatch) -> None:
        self._channels, self._stopwatch = channels, stopwatch
        self._on_gpu = {name for name, channel in channels.items() if batching.home and channel.takes_uploaded()}
        self._home = batching.home if self._on_gpu else None
        batch = batching.batch if len(self._on_gpu) < len(channels) else max(batching.at_once // STREAMS, 1)
        self._batch = min(batch, batching.at_once)
        self._waiting: collections.deque[tuple[Keyframe, Future[Extraction]]] = collections.deque()
        self._held = Budget(2 * batching.at_once + 2)
        self._lock, self._device = threading.Lock(), "cuda" if batching.on_gpu else "cpu"
        self._threads = ThreadPoolExecutor(batching.at_once // self._batch, "insearch-extract")

    def submit(self, keyframe: Keyframe) -> Future[Extraction]:
        self._held.take()
        future: Future[Extraction] = Future()
        self._waiting.append((keyframe, future))
        self._threads.submit(self._serve)
        return future

    def stop(self) -> None:
        """From now on, a thread that waits for room gets `Stopped`."""
        self._held.close()

    def join(self) -> None:
        self._threads.shutdown(cancel_futures=True)

    def _serve(self) -> None:
        with self._lock:
            taken = [self._waiting.popleft() for _ in range(min(len(self._waiting), self._batch))]
        if not taken:  # an earlier call's batch included this call's picture
            return
        try:
            frames = FrameBatch([keyframe for keyframe, _ in taken], self._device)
            calls = [functools.partial(self._thumbnail, picture) for picture in frames.pictures]
            thumbnails = side_by_side(calls) if len(calls) > 1 else [calls[0]()]
            features = self._extract_on_gpu(frames) or self._extract(frames)
            for (_, future), extraction in zip(taken, map(Extraction, thumbnails, features), strict=True):
                future.set_result(extraction)
        except BaseException as error:
            for _, future in taken:
                future.set_exception(error)
        finally:
            self._held.give(len(taken))

    def _thumbnail(self, picture: Picture) -> bytes:
        with self._stopwatch.stage("thumbnails"):
            return _thumbnail(picture)

    def _extract_on_gpu(self, frames: FrameBatch) -> list[dict[str, Any]] | None:
        """None if frames don't stay on a GPU, or no longer fit there."""
        if not (home := self._home):
            return None
        try:
            with self._stopwatch.stage("uploading"):
                uploaded = upload(home, frames.pixels)
            return self._extract(frames._replace(uploaded=uploaded))
        except DeviceError as error:
            if not OUT_OF_MEMORY.search(str(error)):
                raise
            log.warning("the GPU ran out of memory; frames stay on the host from now on, which is slower")
            self._home = None
            return None

    def _extract(self, frames: FrameBatch) -> list[dict[str, Any]]:
        features: list[dict[str, Any]] = [{} for _ in frames.keyframes]
        for name, channel in self._channels.items():
            given = frames if name in self._on_gpu else frames._replace(uploaded=None)
            with self._stopwatch.stage(name):
                for own, found in zip(features, channel.extract(given), strict=True):
                    own[name] = found
        return features


def _thumbnail(picture: Picture) -> bytes:
    """A small JPEG. OpenCV makes it, since Pillow would hold the GIL for a third of the time."""
    import cv2

    height, width, _ = picture.pixels.shape
    small = cv2.resize(picture.pixels, fit((width, height), THUMBNAIL_SIDE), interpolation=cv2.INTER_AREA)
    quality = (cv2.IMWRITE_JPEG_QUALITY, THUMBNAIL_QUALITY)
    return cv2.imencode(".jpg", cv2.cvtColor(small, cv2.COLOR_RGB2BGR), quality)[1].tobytes()
