"""Batches for a GPU, whichever back end runs them, and smaller batches when its memory runs out.

A caller leaves its requests in a list and waits for the GPU. Whoever gets the GPU runs everything in the list, joined
by shape, so threads that each bring one picture still fill batches, and nobody waits for a timer.
"""

import abc
import collections
import itertools
import logging
import re
import threading
from collections.abc import Sequence
from concurrent.futures import Future

import numpy as np

from insearch.errors import DeviceError
from insearch.models.backends.base import Arrays, Input, Recipe, Session, in_batches, joined
from insearch.models.files import one_line
from insearch.native.device_array import all_finite

log = logging.getLogger(__name__)

BATCHES = (1, 2, 4, 8, 16)
"""Batches are padded to these sizes, since cuDNN, TensorRT and CUDA graphs plan anew for each shape."""
SMALL_SIDE, SMALL_GAIN = 192, 16
"""Pictures of up to this side, such as the dozens of cut-outs that each keyframe's faces need, go in batches of up to
so many times the size. Those have fewer pixels than a batch of keyframes."""
OUT_OF_MEMORY = re.compile(
    r"out ?of ?memory|failed to allocate|alloc\w*_failed|available memory of"
    r"|could not build execution context|failed to create engine from network",
    re.IGNORECASE,
)
"""What torch, CUDA's libraries and ONNX Runtime say. The last two are all that its TensorRT provider reports."""

Waiting = tuple[Arrays, Future[list[np.ndarray]]]


class GpuSession(Session):
    def __init__(self, recipe: Recipe, inputs: list[Input], largest: int) -> None:
        self.inputs, self._recipe = inputs, recipe
        self._largest = largest
        """The size of the largest batch."""
        self._waiting: collections.deque[Waiting] = collections.deque()
        self._gpu_lock = threading.Lock()

    @abc.abstractmethod
    def _run(self, batch: Arrays) -> Arrays:
        """The outputs for one padded batch, which stay on the GPU if it is there. One thread at a time calls it."""

    def _reserved(self, size: int, most: int) -> int:
        """The size of the batch whose memory the back end takes to run a batch of `size`, of a possible `most`."""
        return size

    def _release(self) -> None:
        """Free what the back end keeps for speed, since the memory has run out."""

    def _gain(self, shape: Sequence[int]) -> int:
        """How many times `_largest` a batch of this shape may be."""
        return SMALL_GAIN if is_small(shape) and self._largest > 1 else 1

    def each(self, requests: Sequence[Arrays]) -> list[list[np.ndarray]]:
        mine: list[Waiting] = [(request, Future()) for request in requests]
        self._waiting.extend(mine)
        with self._gpu_lock:
            groups = collections.defaultdict(list)
            for _ in range(len(self._waiting)):
                waiting = self._waiting.popleft()
                groups[tuple((type(array), array.shape[1:]) for array in waiting[0])].append(waiting)
            try:
                while groups:
                    self._serve(groups[shapes := next(iter(groups))])
                    del groups[shapes]
            finally:
                # After Ctrl-C, the other threads serve their own requests.
                self._waiting.extend(waiting for group in groups.values() for waiting in group if not waiting[1].done())
        return [future.result() for _, future in mine]

    def _serve(self, group: Sequence[Waiting]) -> None:
        requests, futures = zip(*group, strict=True)
        try:
            outputs = self._within_memory(joined(requests))
            if self.precision == "fp16" and not all_finite(outputs):
                name = self._recipe.source.name
                raise DeviceError(f"{name} overflows under {self.description}", advice="set inference.precision=fp32")
        except DeviceError as error:
            for future in futures:
                future.set_exception(error)
            return
        if len(futures) == 1:
            futures[0].set_result(outputs)
            return
        ends = itertools.accumulate(len(request[0]) for request in requests)
        for request, future, end in zip(requests, futures, ends, strict=True):
            future.set_result([output[end - len(request[0]) : end] for output in outputs])

    def _within_memory(self, inputs: Arrays) -> list[np.ndarray]:
        """Run `inputs` in batches, which are halved for good whenever the memory runs out."""
        fixed, name = self.inputs[0].shape[0], self._recipe.source.name
        while True:
            gain = self._gain(inputs[0].shape)
            sizes = [fixed] if fixed else [1 << power for power in range((self._largest * gain).bit_length())]
            try:
                return in_batches(self._run, inputs, sizes)
            except Exception as error:
                if not OUT_OF_MEMORY.search(str(error)):
                    raise DeviceError(f"{name} failed under {self.description}", advice=one_line(error)) from error
                tried = self._reserved(next((size for size in sizes if size >= len(inputs[0])), sizes[-1]), sizes[-1])
                if fixed or tried == 1:
                    raise DeviceError(
                        f"the GPU has too little free memory for {name} on {(sizes[0], *inputs[0].shape[1:])}",
                        advice=f"{one_line(error)}; end other programs that use it, or use device cpu",
                    ) from error
                self._release()
                self._largest = max(tried // gain // 2, 1)
                log.warning("the GPU ran out of memory; %s goes on in batches of %d", name, self._largest)


def is_small(shape: Sequence[int]) -> bool:
    """Whether a batch is of small pictures."""
    return len(shape) == 4 and max(shape[1:]) <= SMALL_SIDE
