"""The one runner of every network, and its choice of back end."""

import dataclasses
import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from insearch.common.extras import install
from insearch.errors import DeviceError, InputError, ModelError
from insearch.models.backends.base import Arrays, Input, Prepare, Read, Recipe, Session, joined
from insearch.models.backends.gpu import BATCHES, GpuSession
from insearch.models.files import one_line
from insearch.models.runtime import Runtime
from insearch.native.device import count_gpus
from insearch.native.device_array import AnyArray, DeviceArray

log = logging.getLogger(__name__)

SAMPLE_SIDE = 224
"""The side, in pixels, of the pictures that networks are tried on. It suits strides of 14, 16 and 32."""
TOLERANCE = 0.1
"""The relative L2 error that a GPU's outputs may have against the CPU's. fp16 is well within it, and a fault is not."""


class Network:
    """An ONNX graph on the back end that `runtime` chooses. Any number of threads may call it.

    Every input and output has the batch as its first axis. The inputs take any size along `free_axes`, and along those
    that the file leaves free, from `smallest` up. `read` makes the graph of a `source` that isn't an ONNX file,
    `read_int8` makes one for the CPU, and `prepare` rewrites it. The result is cached, so they run only once.

    Inputs may all be `DeviceArray`s of the graph's types. The outputs are then too, if the network runs `on_gpu`.
    """

    def __init__(
        self,
        source: Path,
        runtime: Runtime,
        *,
        prepare: Prepare | None = None,
        free_axes: Sequence[int] = (0,),
        smallest: int = 32,
        read: Read | None = None,
        read_int8: Read | None = None,
    ) -> None:
        self._recipe = Recipe(Path(source), read, prepare, tuple(free_axes))
        self._runtime, self._smallest, self._read_int8 = runtime, smallest, read_int8
        session = self._on_gpu()
        self._session, self.on_gpu = session or self._on_cpu(), session is not None
        self.description, self.precision = self._session.description, self._session.precision

    @property
    def inputs(self) -> list[Input]:
        return self._session.inputs

    def __call__(self, *inputs: AnyArray) -> list[AnyArray]:
        return self.each([inputs])[0]

    def each(self, requests: Sequence[Arrays]) -> list[list[AnyArray]]:
        """The outputs of several calls, whose shapes may differ. They share the cores, or a GPU's batches."""
        if not all(request and len(request[0]) for request in requests):
            raise InputError(f"{self._recipe.source.name} was given an empty batch")
        if not self.on_gpu and any(isinstance(request[0], DeviceArray) for request in requests):
            requests = [list(map(np.asarray, request)) for request in requests]
        return self._session.each(requests) if requests else []

    def _on_cpu(self) -> Session:
        from insearch.models.backends.cpu import CpuSession

        if self._runtime.options.backend == "torch":
            return self._torch("cpu", "fp32", 1)  # Joining calls gains nothing here, and not every graph bears it.
        if self._read_int8 and self._runtime.options.precision == "auto":
            return CpuSession(dataclasses.replace(self._recipe, read=self._read_int8), "int8")
        return CpuSession(self._recipe, "fp32")

    def _on_gpu(self) -> Session | None:
        """The first back end that starts and agrees with the CPU. None if the CPU is to be used."""
        from insearch.models.backends.cpu import CpuSession

        device, backend = self._runtime.device, self._runtime.options.backend
        required = device == "cuda" or (device == "auto" and backend == "tensorrt")
        if device == "cpu" or not (required or count_gpus()):
            return None
        if not count_gpus():
            raise DeviceError(f"{'device cuda' if device == 'cuda' else 'TensorRT'} can't be used: no GPU is visible")
        reference, name, faults = CpuSession(self._recipe, "fp32"), self._recipe.source.name, []
        largest = BATCHES[-1] if _takes_batches(reference) else 1
        for start in self._candidates(reference.inputs, largest):
            try:
                session = start()
                _check(session, reference)
            except DeviceError as fault:
                faults.append(str(fault))
                continue
            passed_over = "".join(f"; not chosen: {fault}" for fault in dict.fromkeys(faults))
            log.info("%s runs under %s%s", name, session.description, passed_over)
            return session
        reasons = "; ".join(dict.fromkeys(faults))
        if required:
            raise DeviceError(f"{name} can't run on the GPU", advice=reasons)
        log.warning("%s runs on the CPU, though there is a GPU: %s", name, reasons)
        return None

    def _candidates(self, inputs: list[Input], largest: int) -> Iterator[Callable[[], GpuSession]]:
        from insearch.models.backends.gpu_providers import CudaSession, TensorrtSession

        backend = self._runtime.options.backend
        precision = "fp16" if self._runtime.options.precision == "auto" else "fp32"
        if backend in ("auto", "tensorrt"):
            yield lambda: TensorrtSession(self._recipe, inputs, largest, precision, self._smallest)
        if backend in ("auto", "onnxruntime"):
            yield lambda: CudaSession(self._recipe, inputs, largest, precision)
        if backend in ("auto", "torch"):
            yield lambda: self._torch("cuda", precision, largest)

    def _torch(self, device: str, precision: str, largest: int) -> GpuSession:
        try:
            from insearch.models.backends.torch_session import TorchSession
        except (ImportError, OSError) as error:
            raise DeviceError("torch can't be imported", advice=f"{one_line(error)}; {install('torch')}") from error
        return TorchSession(self._recipe, device, precision, largest)


def _check(session: Session, reference: Session) -> None:
    """Raise `DeviceError` unless `session` agrees with `reference` on pixels up to 1 or on pixels up to 255.

    A graph doesn't say which scale it takes, and on the wrong one its outputs may be mostly rounding error.
    """
    for white in (1, 255):
        sample = _sample(reference.inputs, white)
        if (error := _error(joined(session.each(sample)), joined(reference.each(sample)))) <= TOLERANCE:
            return
    raise DeviceError(f"{session.description} differs from the CPU by {error:.0%}")


def _sample(inputs: Sequence[Input], white: int) -> list[Arrays]:
    """Two requests of seeded random pixels, whose values go up to `white`."""
    random = np.random.default_rng(0)

    def draw(value: Input) -> np.ndarray:
        shape = [1, *(size or SAMPLE_SIDE for size in value.shape[1:])]
        return (random.random(shape) * (255 if value.dtype == np.uint8 else white)).astype(value.dtype)

    return [list(map(draw, inputs)) for _ in range(2)]


def _takes_batches(reference: Session) -> bool:
    """A graph that was exported for one picture may fail on more, or interleave their outputs, as SCRFD's does."""
    sample = _sample(reference.inputs, 255)
    wanted = joined(reference.each(sample))
    try:
        return _error(reference.each([joined(sample)])[0], wanted) < 1e-3
    except ModelError:
        return False


def _error(got: Arrays, wanted: Arrays) -> float:
    ours, theirs = np.concatenate(got, None, dtype=float), np.concatenate(wanted, None, dtype=float)
    if ours.shape != theirs.shape:
        return np.inf
    return float(np.linalg.norm(ours - theirs) / (np.linalg.norm(theirs) or 1))
