"""What the runner and its back ends share."""

import abc
import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from insearch.common.shared_setting import one_network_thread, searches
from insearch.errors import ModelError
from insearch.models import cache
from insearch.models.files import graph_digest, one_line
from insearch.native.device import threads
from insearch.native.device_array import AnyArray, concatenate

if TYPE_CHECKING:
    import onnx

Arrays = Sequence[AnyArray]
"""A network's inputs or its outputs, each with the batch as its first axis."""
Read = Callable[[Path], "onnx.ModelProto"]
Prepare = Callable[["onnx.ModelProto"], "onnx.ModelProto"]


class Input(NamedTuple):
    name: str
    shape: tuple[int | None, ...]
    """None for an axis of any size."""
    dtype: np.dtype


@dataclass(frozen=True)
class Recipe:
    """How to get from a model's file to its graph."""

    source: Path
    read: Read | None
    prepare: Prepare | None
    free_axes: tuple[int, ...]

    def graph(self) -> "onnx.ModelProto":
        from insearch.models import graphs

        model = (self.read or graphs.read)(self.source)
        try:
            model = graphs.clean(model, self.free_axes)
            return self.prepare(model) if self.prepare else model
        except (ValueError, TypeError, IndexError, KeyError) as error:
            raise self.damaged(error) from error

    def key(self, *variant: object) -> str:
        """A name for the cache, which changes with the file and with the code that makes the graph."""
        steps = map(_fingerprint, (self.read, self.prepare))
        return cache.key(graph_digest(self.source), _own_code(), self.free_axes, *steps, *variant)

    def damaged(self, error: Exception) -> ModelError:
        return ModelError(f"{self.source} is damaged or can't be run", advice=one_line(error))


class Session(abc.ABC):
    """A graph on one back end."""

    description: str
    precision: str
    inputs: list[Input]

    @abc.abstractmethod
    def each(self, requests: Sequence[Arrays]) -> list[list[np.ndarray]]:
        """The outputs for each request. Any number of threads may call it."""


def cores_of_a_call() -> int:
    """How many cores a network's call may take on the CPU.

    A search on its own is fastest with all of them. Indexing, and several searches at once, are fastest if each call
    stays on its thread; callers say what they do through `one_network_thread` and `searches`.
    """
    return 1 if one_network_thread.holders or searches.holders > 1 else threads()


def side_by_side(
    run: Callable[[Arrays], list[np.ndarray]], requests: Sequence[Arrays], cores: int
) -> list[list[np.ndarray]]:
    """What `run` gives for each request, on a thread for each core."""
    if (workers := min(cores, len(requests))) == 1:
        return list(map(run, requests))
    with ThreadPoolExecutor(workers, "insearch-network") as pool:
        largest_first = sorted(range(len(requests)), key=lambda index: -requests[index][0].size)
        futures = {index: pool.submit(run, requests[index]) for index in largest_first}
    return [futures[index].result() for index in range(len(requests))]


def in_batches(run: Callable[[Arrays], Arrays], inputs: Arrays, sizes: Sequence[int] = ()) -> list[np.ndarray]:
    """Call `run` on parts of `inputs`, each padded to one of the rising `sizes`. Without sizes, call it once."""
    step, parts = sizes[-1] if sizes else len(inputs[0]), []
    for start in range(0, len(inputs[0]), step):
        part = [array[start : start + step] for array in inputs]
        count = len(part[0])
        size = next((size for size in sizes if size >= count), count)
        if size > count:
            part = [array.take(np.minimum(np.arange(size), count - 1), 0) for array in part]
        outputs = [_batch_first(output, size) for output in run(part)]
        parts.append([output[:count] for output in outputs] if size > count else outputs)
    return parts[0] if len(parts) == 1 else joined(parts)


def joined(batches: Sequence[Arrays]) -> list[AnyArray]:
    return [concatenate(arrays) for arrays in zip(*batches, strict=True)]


def _batch_first(output: np.ndarray, count: int) -> np.ndarray:
    """Detectors lay the anchors of a batch end to end, as (1, n * anchors, k) or as (n * anchors, k)."""
    if output.shape[:1] == (count,):
        return output
    return output.reshape(count, -1, *output.shape[2 if output.shape[:1] == (1,) else 1 :])


@functools.cache
def _own_code() -> list[str]:
    return [cache.digest(path) for path in sorted(Path(__file__).parents[1].rglob("*.py"))]


def _fingerprint(function: Any) -> object:
    """A value that changes with a function's code and with what it has captured."""
    if isinstance(function, functools.partial):
        return _fingerprint(function.func), function.args, function.keywords
    if (code := getattr(function, "__code__", None)) is None:
        return function
    module = Path(code.co_filename)
    captured = [cell.cell_contents for cell in function.__closure__ or ()]
    body = (cache.digest(module), code.co_firstlineno) if module.is_file() else code.co_consts
    return code.co_qualname, code.co_code, body, captured, function.__defaults__, getattr(function, "__self__", None)
