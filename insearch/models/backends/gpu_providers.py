"""ONNX Runtime's CUDA and TensorRT providers."""

import contextlib
import ctypes
import fcntl
import functools
import importlib
import io
import logging
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path

import onnxruntime as ort

from insearch.errors import DeviceError
from insearch.models import cache
from insearch.models.backends.base import Arrays, Input, Recipe
from insearch.models.backends.cpu import dtype_named, run_session, session_options
from insearch.models.backends.gpu import BATCHES, SMALL_GAIN, SMALL_SIDE, GpuSession, is_small
from insearch.models.files import one_line
from insearch.native.device_array import DeviceArray

log = logging.getLogger(__name__)

CUDA, TENSORRT = "CUDAExecutionProvider", "TensorrtExecutionProvider"
FIRST_CEILING = 1024
"""The pixels or tokens along a free axis that the first engine takes. Larger inputs get engines for twice as many."""
ENGINES = "*.engine"
UNREADABLE_ENGINE = "could not deserialize engine from cache"
"""What ONNX Runtime says if an engine's file is damaged, and also if its weights don't fit on the GPU."""
INSTALL = "docs/gpu.md has the command that installs it"

Provider = tuple[str, dict[str, str]]


class CudaSession(GpuSession):
    def __init__(self, recipe: Recipe, inputs: list[Input], largest: int, precision: str) -> None:
        super().__init__(recipe, inputs, largest)
        self.description, self.precision = f"ONNX Runtime's CUDA provider, {precision}", precision
        require(CUDA)
        self._session = _open(cache.cached(recipe.key(ort.__version__, precision), self._write), [_cuda(precision)])

    def _write(self, target: Path) -> None:
        if self.precision == "fp16":
            from onnxruntime.transformers.float16 import convert_float_to_float16

            from insearch.models.graphs import folded

            with warnings.catch_warnings(action="ignore"):
                model = convert_float_to_float16(folded(self._recipe), max_finite_val=65504, keep_io_types=True)
        else:
            model = self._recipe.graph()
        target.write_bytes(model.SerializeToString())

    def _run(self, batch: Arrays) -> Arrays:
        return _run(self._session, self.inputs, batch)


class TensorrtSession(GpuSession):
    """An engine is built for a profile: batches up to `_largest`, and sizes up to a ceiling along the other free axes.

    It reserves the memory for its profile's largest input as it is loaded. So a smaller batch saves memory only with
    an engine of its own, in place of the larger ones. Small pictures have their own engine too, for larger batches.
    """

    def __init__(self, recipe: Recipe, inputs: list[Input], largest: int, precision: str, smallest: int) -> None:
        super().__init__(recipe, inputs, largest)
        self.description, self.precision = f"TensorRT, {precision}", precision
        require(TENSORRT)
        self._smallest = smallest
        self._engines: dict[tuple[int, int], ort.InferenceSession] = {}
        """The loaded engines, by `_largest` and their profile's ceiling."""
        # A build that failed for want of memory would take minutes to fail again at every start.
        first = SMALL_SIDE if is_small([size or FIRST_CEILING for size in inputs[0].shape]) else FIRST_CEILING
        built = [size for size in BATCHES if size <= largest and any(self._folder(size, first).glob(ENGINES))]
        self._largest = max(built, default=largest)

    def _reserved(self, size: int, most: int) -> int:
        return most

    def _run(self, batch: Arrays) -> Arrays:
        sides = zip(batch[0].shape[1:], self.inputs[0].shape[1:], strict=True)
        longest = max((size for size, fixed in sides if not fixed), default=1)
        ceiling = SMALL_SIDE if is_small(batch[0].shape) else max(FIRST_CEILING, 1 << (longest - 1).bit_length())
        profile = self._largest, ceiling
        if profile not in self._engines:
            self._engines = {other: engine for other, engine in self._engines.items() if other[0] == self._largest}
            self._engines[profile] = self._load_or_build(*profile)
        return _run(self._engines[profile], self.inputs, batch)

    def _folder(self, batch: int, ceiling: int) -> Path:
        variant = ort.__version__, _engine_target(), self.precision, self._smallest, batch, ceiling
        return cache.subfolder(self._recipe.key(*variant))

    def _load_or_build(self, batch: int, ceiling: int) -> ort.InferenceSession:
        """A build goes to a draft folder, so that the cached engine is replaced only by one that works."""
        folder, reason = self._folder(batch, ceiling), "once"
        with (folder / "lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if any(folder.glob(ENGINES)):
                try:
                    return self._open_engine(folder, batch, ceiling)
                except DeviceError as error:
                    if UNREADABLE_ENGINE not in str(error):
                        raise
                    reason = "since the cached one can't be loaded"
            name = self._recipe.source.name
            log.warning("TensorRT is building an engine for %s, which takes minutes, %s", name, reason)
            with tempfile.TemporaryDirectory(dir=folder, prefix="draft-") as draft:
                engine = self._open_engine(Path(draft), batch, ceiling)
                for file in Path(draft).iterdir():
                    file.replace(folder / file.name)
            return engine

    def _open_engine(self, folder: Path, batch: int, ceiling: int) -> ort.InferenceSession:
        options = {
            "trt_fp16_enable": str(self.precision == "fp16"),
            "trt_layer_norm_fp32_fallback": "True",
            "trt_engine_cache_enable": "True",
            "trt_engine_cache_path": str(folder),
        }
        if any(None in value.shape for value in self.inputs):
            batch *= SMALL_GAIN if ceiling == SMALL_SIDE and batch > 1 else 1
            options["trt_profile_min_shapes"] = self._shapes(1, self._smallest)
            options["trt_profile_opt_shapes"] = self._shapes(max(batch // 2, 1), ceiling // 2)
            options["trt_profile_max_shapes"] = self._shapes(batch, ceiling)
        return _open(cache.cached(self._recipe.key(), self._write), [(TENSORRT, options), _cuda(self.precision)])

    def _write(self, target: Path) -> None:
        from onnx.shape_inference import infer_shapes

        target.write_bytes(infer_shapes(self._recipe.graph()).SerializeToString())

    def _shapes(self, batch: int, side: int) -> str:
        def sizes(value: Input) -> str:
            return "x".join(str(size or (side if axis else batch)) for axis, size in enumerate(value.shape))

        return ",".join(f"{value.name}:{sizes(value)}" for value in self.inputs if None in value.shape)


def _run(session: ort.InferenceSession, inputs: Sequence[Input], batch: Arrays) -> Arrays:
    """Arrays on the GPU are bound where they lie, and the outputs stay there. A run returns when it is done."""
    if not isinstance(batch[0], DeviceArray):
        return run_session(session, inputs, batch)
    binding = session.io_binding()
    for value, array in zip(inputs, batch, strict=True):
        binding.bind_input(value.name, "cuda", 0, array.dtype, array.shape, array.address)
    for output in session.get_outputs():
        binding.bind_output(output.name, "cuda", 0)
    session.run_with_iobinding(binding)
    return [
        DeviceArray(batch[0].device, (binding, one), one.data_ptr(), tuple(one.shape()), dtype_named(one.data_type()))
        for one in binding.get_outputs()
    ]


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


@functools.cache
def _engine_target() -> tuple[int, bytes]:
    """TensorRT's version and the GPU's model. With another of either, ONNX Runtime would build anew without a word."""
    driver, gpu, name = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.create_string_buffer(256)
    driver.cuDeviceGet(ctypes.byref(gpu), 0)
    driver.cuDeviceGetName(name, len(name), gpu)
    return ctypes.CDLL("libnvinfer.so.10").getInferLibVersion(), name.value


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
