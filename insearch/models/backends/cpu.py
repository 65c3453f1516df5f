"""ONNX Runtime on the CPU.

A call takes all cores or one, as `cores_of_a_call` says. ONNX Runtime fixes the number of threads when it opens a
session, so each of the two ways has its own, opened at first use.
"""

import contextlib
import functools
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnxruntime as ort

from insearch.common import forking
from insearch.errors import ModelError
from insearch.models import cache
from insearch.models.backends.base import Arrays, Input, Recipe, Session, cores_of_a_call, in_batches, side_by_side
from insearch.models.files import one_line
from insearch.native.device import CPU

log = logging.getLogger(__name__)

MOST_THREADS = 16
"""The most threads of one call. A single picture doesn't keep more of them busy."""
KEPT_SESSIONS = 12
"""How many sessions with a pool of threads stay open: more than the networks of any preset."""

Level: TypeAlias = ort.GraphOptimizationLevel
_opening = threading.Lock()


class CpuSession(Session):
    def __init__(self, recipe: Recipe, precision: str) -> None:
        self.description, self.precision = f"ONNX Runtime on the CPU, {precision}", precision
        self._recipe, self._name = recipe, recipe.key(ort.__version__, _processor())
        self._unsaved: bytes | None = None
        try:
            self._optimised_graph()
        except cache.CacheError as error:
            log.warning("%s is prepared in memory, since %s", recipe.source.name, error)
            self._unsaved = recipe.graph().SerializeToString()

    @functools.cached_property
    def inputs(self) -> list[Input]:  # type: ignore[override]
        return inputs_of(self._session(cores_of_a_call()))

    def each(self, requests: Sequence[Arrays]) -> list[list[np.ndarray]]:
        cores = cores_of_a_call()
        session = self._session(cores if len(requests) < cores else 1)  # or there is a request for each core
        return side_by_side(functools.partial(self._run, session, inputs_of(session)), requests, cores)

    def _run(self, session: ort.InferenceSession, inputs: list[Input], request: Arrays) -> list[np.ndarray]:
        size = 1 if self.precision == "int8" else inputs[0].shape[0]
        try:
            return in_batches(functools.partial(run_session, session, inputs), request, [size] if size else [])
        except Exception as error:
            raise ModelError(
                f"{self._recipe.source} can't run on {request[0].shape}", advice=one_line(error)
            ) from error

    def _session(self, cores: int) -> ort.InferenceSession:
        with _opening:
            if cores == 1:
                return self._single_threaded
            return _pooled(_Graph(self._name, self._open), min(cores, MOST_THREADS))

    @functools.cached_property
    def _single_threaded(self) -> ort.InferenceSession:
        return self._open(1)

    def _open(self, thread_count: int) -> ort.InferenceSession:
        if self._unsaved:
            return _open(self._recipe, self._unsaved, session_options(thread_count))
        return _open(self._recipe, self._optimised_graph(), session_options(thread_count, Level.ORT_DISABLE_ALL))

    def _optimised_graph(self) -> Path:
        return cache.cached(self._name, functools.partial(save_optimised, self._recipe, Level.ORT_ENABLE_ALL))


@dataclass(frozen=True)
class _Graph:
    """The key of `_pooled`. Two graphs with the same name in the cache are the same graph."""

    name: str
    open: Callable[[int], ort.InferenceSession] = field(compare=False)


@functools.lru_cache(KEPT_SESSIONS)
def _pooled(graph: _Graph, thread_count: int) -> ort.InferenceSession:
    """Sessions that own threads are kept here and nowhere else, so that a fork can close them all."""
    return graph.open(thread_count)


@contextlib.contextmanager
def _without_pools() -> Iterator[None]:
    """A forked child would get a session without its threads, and wait for them for ever when it frees it."""
    with _opening:
        _pooled.cache_clear()
        yield


forking.during_fork.append(_without_pools)


def save_optimised(recipe: Recipe, level: Level, target: Path) -> None:
    """Write the recipe's graph as ONNX Runtime optimises it. A failed write is an `OSError`."""
    model, options = recipe.graph().SerializeToString(), session_options(1, level)
    options.optimized_model_filepath = str(target)
    try:
        _open(recipe, model, options)
    except ModelError as error:
        _open(recipe, model, session_options(1, level))  # If the model is at fault, it fails without the write too.
        raise OSError("ONNX Runtime couldn't save a graph; the disk may be full") from error


def _open(recipe: Recipe, model: Path | bytes, options: ort.SessionOptions) -> ort.InferenceSession:
    try:
        return ort.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)
    except Exception as error:
        raise recipe.damaged(error) from error


def session_options(thread_count: int, level: Level = Level.ORT_ENABLE_ALL) -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.graph_optimization_level = thread_count, level
    options.log_severity_level = 4  # Errors come as exceptions.
    options.enable_mem_pattern = False  # It keeps a plan for every shape that it has seen.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # The kernels need the idle cores.
    return options


def inputs_of(session: ort.InferenceSession) -> list[Input]:
    def describe(value: ort.NodeArg) -> Input:
        shape = tuple(size if isinstance(size, int) else None for size in value.shape)
        return Input(value.name, shape, dtype_named(value.type))

    return list(map(describe, session.get_inputs()))


def dtype_named(name: str) -> np.dtype:
    """From ONNX Runtime's name for a type of tensor."""
    kind = name.removeprefix("tensor(").removesuffix(")")
    return np.dtype("float32" if kind == "float" else kind)


def run_session(session: ort.InferenceSession, inputs: Sequence[Input], arrays: Arrays) -> list[np.ndarray]:
    feeds = {value.name: np.ascontiguousarray(a, value.dtype) for value, a in zip(inputs, arrays, strict=True)}
    return session.run(None, feeds)


@functools.cache
def _processor() -> str:
    """An optimised graph is laid out for one instruction set, and machines may share a home folder."""
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        return next((line for line in lines if line.startswith(("flags", "Features"))), "")
    return CPU.description
