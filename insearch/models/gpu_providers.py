"""ONNX Runtime's CUDA and TensorRT providers."""

import contextlib
import ctypes
import functools
import importlib
import io
import logging
import warnings
from collections.abc import Sequence
from pathlib import Path

import onnxruntime as ort

from insearch.errors import DeviceError
from insearch.models import cache
from insearch.models.card_session import BATCHES, GpuSession
from insearch.models.cpu_session import inputs_of, run_session, session_options
from insearch.models.files import one_line
from insearch.models.session import Arrays, Input, Recipe

log = logging.getLogger(__name__)

CUDA, TENSORRT = "CUDAExecutionProvider", "TensorrtExecutionProvider"
FIRST_CEILING = 1024
"""The pixels or tokens along a free axis that the first engine takes. Larger inputs get engines for twice as many."""
INSTALL = "docs/gpu.md has the command that installs it"

Provider = tuple[str, dict[str, str]]


class CudaSession(GpuSession):
    def __init__(self, recipe: Recipe, precision: str) -> None:
        super().__init__(recipe)
        self.description, self.precision = f"ONNX Runtime's CUDA provider, {precision}", precision
        require(CUDA)
        graph = cache.cached(recipe.key(ort.__version__, precision), self._write)
        self._session = _open(graph, [_cuda(precision)])
        self._inputs = inputs_of(self._session)

    @property
    def inputs(self) -> list[Input]:
        return self._inputs

    def _write(self, target: Path) -> None:
        model = self._recipe.graph()
        if self.precision == "fp16":
            from onnxruntime.transformers.float16 import convert_float_to_float16

            from insearch.models.graphs import folded

            with warnings.catch_warnings(action="ignore"):
                model = convert_float_to_float16(folded(model), max_finite_val=65504, keep_io_types=True)
        target.write_bytes(model.SerializeToString())

    def _run(self, batch: Arrays) -> Arrays:
        return run_session(self._session, self.inputs, batch)


class TensorrtSession(GpuSession):
    """An engine covers every batch size and a range along the other free axes, so that no input starts a new build."""

    def __init__(self, recipe: Recipe, precision: str, inputs: list[Input], smallest: int) -> None:
        super().__init__(recipe)
        self.description, self.precision = f"TensorRT, {precision}", precision
        require(TENSORRT)
        self._inputs, self._smallest = inputs, smallest
        self._engines = {FIRST_CEILING: self._engine(FIRST_CEILING)}

    @property
    def inputs(self) -> list[Input]:
        return self._inputs

    def _engine(self, ceiling: int) -> ort.InferenceSession:
        graph = cache.cached(self._recipe.key(), self._write)
        engines = cache.subfolder(self._recipe.key(ort.__version__, self.precision, self._smallest, ceiling))
        if not any(engines.glob("*.engine")):
            log.warning("TensorRT is building an engine for %s, which takes minutes, once", self._recipe.source.name)
        options = {
            "trt_fp16_enable": str(self.precision == "fp16"),
            "trt_layer_norm_fp32_fallback": "True",
            "trt_engine_cache_enable": "True",
            "trt_engine_cache_path": str(engines),
            "trt_timing_cache_enable": "True",
            "trt_timing_cache_path": str(engines),
        }
        if any(None in value.shape for value in self.inputs):
            options["trt_profile_min_shapes"] = self._shapes(1, self._smallest)
            options["trt_profile_opt_shapes"] = self._shapes(BATCHES[-2], ceiling // 2)
            options["trt_profile_max_shapes"] = self._shapes(BATCHES[-1], ceiling)
        with cache.building(engines):
            return _open(graph, [(TENSORRT, options), _cuda(self.precision)])

    def _write(self, target: Path) -> None:
        from onnx.shape_inference import infer_shapes

        target.write_bytes(infer_shapes(self._recipe.graph()).SerializeToString())

    def _shapes(self, batch: int, side: int) -> str:
        def sizes(value: Input) -> str:
            return "x".join(str(size or (side if axis else batch)) for axis, size in enumerate(value.shape))

        return ",".join(f"{value.name}:{sizes(value)}" for value in self.inputs if None in value.shape)

    def _run(self, batch: Arrays) -> Arrays:
        sides = zip(batch[0].shape[1:], self.inputs[0].shape[1:], strict=True)
        longest = max((size for size, fixed in sides if not fixed), default=1)
        ceiling = max(FIRST_CEILING, 1 << (longest - 1).bit_length())
        if ceiling not in self._engines:
            self._engines[ceiling] = self._engine(ceiling)
        return run_session(self._engines[ceiling], self.inputs, batch)


def require(provider: str) -> None:
    """Load the libraries that `provider` needs, or raise `DeviceError`."""
    if provider not in ort.get_available_providers():
        raise DeviceError(f"this ONNX Runtime is built for the CPU only, unlike onnxruntime-gpu; {INSTALL}")
    if problem := _load_cuda() or (provider == TENSORRT and _load_tensorrt()):
        raise DeviceError(f"{problem}; {INSTALL}")


@functools.cache
def _load_cuda() -> str:
    """NVIDIA's wheels aren't on the loader's path. ONNX Runtime finds them, and prints what it misses."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        ort.preload_dlls()
    return next((line for line in printed.getvalue().splitlines() if line.startswith("Failed to load")), "")


@functools.cache
def _load_tensorrt() -> str:
    with contextlib.suppress(ImportError):
        importlib.import_module("tensorrt_libs")  # It loads the wheel's libraries.
    try:
        ctypes.CDLL("libnvinfer.so.10")
        ctypes.CDLL("libnvonnxparser.so.10")
    except OSError as error:
        return f"TensorRT 10 isn't installed ({error})"
    return ""


def _cuda(precision: str) -> Provider:
    return CUDA, {
        "cudnn_conv_algo_search": "HEURISTIC",  # The default times every algorithm for each new size of picture.
        "arena_extend_strategy": "kSameAsRequested",
        "use_tf32": "0" if precision == "fp32" else "1",
    }


def _open(graph: Path, providers: Sequence[Provider]) -> ort.InferenceSession:
    """Left to itself, ONNX Runtime goes on with the CPU when a provider fails to load or to run."""
    wanted = providers[0][0]
    try:
        session = ort.InferenceSession(graph, session_options(1), providers, enable_fallback=False)
    except Exception as error:
        raise DeviceError(f"{wanted} failed to start: {one_line(error)}") from error
    session.disable_fallback()
    if session.get_providers()[0] != wanted:
        raise DeviceError(f"{wanted} didn't load; it needs CUDA 13, cuDNN 9 and a driver from 580 on, and {INSTALL}")
    return session
