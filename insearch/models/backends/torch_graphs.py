"""CUDA graphs, which launch all the kernels of a network's run in one call."""

import collections
import logging
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from insearch.models.files import one_line

log = logging.getLogger(__name__)

CAPTURED_AT = 3
"""A shape is captured at this run of it. A capture costs several plain runs, which a rare shape wouldn't repay."""
MEMORY_SHARE = 1 / 32
"""The share of the GPU's memory that the inputs and outputs of one network's graphs may hold."""

Forward = Callable[[Sequence[Tensor]], list[Tensor]]

_launching = threading.Lock()
"""torch allows one capture at a time in a process, and a replay beside it may fail."""


class Graph(NamedTuple):
    """Each replay reads these inputs and writes these outputs."""

    graph: Any
    inputs: list[Tensor]
    outputs: list[Tensor]


class CudaGraphs:
    """The graphs of one function. The current stream must be the same at each call, and not the default one.

    All graphs share one pool for their temporaries, so a replay may overwrite another graph's outputs. That is safe,
    since one thread at a time calls this, and gets copies.
    """

    def __init__(self, name: str, captures: bool) -> None:
        self._name, self._captures = name, captures
        self._room = torch.cuda.get_device_properties(0).total_memory * MEMORY_SHARE
        self._graphs: dict[object, Graph] = {}
        self._runs: collections.Counter[object] = collections.Counter()
        self.clear()

    def run(self, forward: Forward, inputs: Sequence[Tensor]) -> list[Tensor]:
        shapes = tuple(tensor.shape for tensor in inputs)
        with _launching:
            if known := self._graphs.get(shapes):
                for fixed, given in zip(known.inputs, inputs, strict=True):
                    fixed.copy_(given)
                known.graph.replay()
                return [output.clone() for output in known.outputs]
            outputs = forward(inputs)  # also readies this thread's cuBLAS and cuDNN, which a capture can't do
            self._runs[shapes] += 1
            size = sum(tensor.nbytes for tensor in (*inputs, *outputs))
            if self._captures and self._runs[shapes] >= CAPTURED_AT and size <= self._room:
                self._capture(forward, shapes, inputs, size)
            return outputs

    def clear(self) -> None:
        """Drop all the graphs and their pool. They go together, since they share cuBLAS's workspace too."""
        self._graphs.clear()
        self._runs.clear()
        self._pool, self._held = torch.cuda.graph_pool_handle(), 0

    def _capture(self, forward: Forward, shapes: object, inputs: Sequence[Tensor], size: int) -> None:
        stream = torch.cuda.current_stream()
        if self._held + size > self._room:
            stream.synchronize()
            self.clear()  # The next run of a shape that is still in use warms up anew.
            return
        graph, fixed = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in inputs]
        try:
            # The stricter modes would forbid other threads' allocations, or a free by this thread's garbage collector.
            with torch.cuda.graph(graph, pool=self._pool, stream=stream, capture_error_mode="relaxed"):
                outputs = forward(fixed)
        except RuntimeError as error:
            log.warning("%s goes on without CUDA graphs, which is slower: %s", self._name, one_line(error))
            self._captures = False
            self.clear()
            return
        self._graphs[shapes], self._held = Graph(graph, fixed, outputs), self._held + size
