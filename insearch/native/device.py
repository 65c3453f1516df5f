"""The choice between the CPU and a GPU, and the number of threads."""

import contextlib
import ctypes
import functools
import importlib
import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from insearch.errors import DeviceError, InputError
from insearch.native import _cpu

log = logging.getLogger(__name__)

T = TypeVar("T")

RESIDENT_SHARE = 0.75
"""The default of `INSEARCH_GPU_SHARE`. The other quarter of the free memory is left for queries and networks."""
DRIVER_FILES = ("/dev/nvidiactl", "/usr/lib/wsl/lib/libcuda.so.1")
"""One of these exists where NVIDIA's driver is loaded, on Linux and under WSL."""
PCI_DEVICES = Path("/sys/bus/pci/devices")
NVIDIA_VENDOR, DISPLAY_CLASS = "0x10de", "0x03"


@dataclass(frozen=True)
class Device:
    """A place to run kernels. `module` has the same functions whichever it is."""

    name: str
    description: str
    module: ModuleType = field(repr=False)


SelfCheck = Callable[[Device], None]
"""Runs one kernel on a small input, on the given device and on the CPU; raises `DeviceError` if they differ."""


def cores() -> int:
    """The number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


if TYPE_CHECKING:

    class _Cpu(Device):
        """Has calls through `CPU.module` checked against the stubs."""

        from insearch.native import _cpu as module


_cpu.set_threads(cores())
CPU = cast("_Cpu", Device("cpu", _cpu.simd(), _cpu))
_modules: list[ModuleType] = [_cpu]


def threads() -> int:
    """The number of threads that the kernels and the indexer use."""
    return _cpu.threads()


def set_threads(count: int) -> None:
    """Use `count` threads from now on, in the whole process. The default is every core."""
    for module in _modules:
        module.set_threads(count)


def gpu_is_installed() -> bool:
    """Whether the machine has an NVIDIA GPU, usable or not. It doesn't start the driver, which can take seconds."""
    for device in PCI_DEVICES.glob("*"):
        with contextlib.suppress(OSError):
            is_nvidia = (device / "vendor").read_text().strip() == NVIDIA_VENDOR
            if is_nvidia and (device / "class").read_text().startswith(DISPLAY_CLASS):
                return True
    return any(map(os.path.exists, DRIVER_FILES))


@functools.cache
def count_gpus() -> int:
    """How many GPUs the driver offers this process. It works in a build without our CUDA module too."""
    try:
        driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    except OSError:
        return 0
    return count.value if driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 else 0


@functools.cache
def gpu(module_name: str = "_cuda") -> Device:
    """The first visible GPU, unchecked. Raises `DeviceError` with the reason if there is none."""
    try:
        module = importlib.import_module(f"insearch.native.{module_name}")
    except ImportError as error:
        advice = "install again where the GPU is, with nvcc on the PATH, or anywhere with CUDACXX naming nvcc"
        raise DeviceError("this build has no CUDA module", advice=advice) from error
    device = Device("cuda", module.open_gpu(), module)
    module.set_threads(threads())
    module.set_resident_share(resident_share())
    _modules.append(module)
    return device


def side_by_side(calls: Sequence[Callable[[], T]]) -> list[T]:
    """Make the calls at once on the kernels' threads. A thread whose call has ended helps with the others' kernels."""
    return CPU.module.side_by_side(list(calls))


def resident_share() -> float:
    """The share of a GPU's free memory that the segments which stay on it may take."""
    text = os.environ.get("INSEARCH_GPU_SHARE", RESIDENT_SHARE)
    with contextlib.suppress(ValueError):
        if 0 <= (share := float(text)) <= 1:
            return share
    raise InputError(f"INSEARCH_GPU_SHARE must be a number from 0 to 1, not {text!r}")


def check_agreement(what: str, gpu: Device, run: Callable[[Device], Any], tolerance: float = 0) -> None:
    """For a `SelfCheck`: raise `DeviceError` unless `run` gives the same numbers on both, to a relative `tolerance`."""
    if not np.allclose(run(gpu), run(CPU), rtol=tolerance):
        raise DeviceError(f"the {what} of {gpu.description} differ from the CPU's")


def check_name(device: str) -> None:
    if device not in ("auto", "cpu", "cuda"):
        raise InputError(f"device must be auto, cpu or cuda, not {device!r}")


def choose(device: str | Device, *checks: SelfCheck) -> Device:
    """The device for `auto`, `cpu` or `cuda`. A GPU passes each of `checks` once in a process before it is used."""
    if isinstance(device, Device):
        return device
    check_name(device)
    return CPU if device == "cpu" else _choose_gpu(device == "cuda", checks)


@functools.cache
def _choose_gpu(required: bool, checks: tuple[SelfCheck, ...]) -> Device:
    found = None
    try:
        found = gpu()
        for check in checks:
            check(found)
    except DeviceError as error:
        if required:
            raise DeviceError(f"device cuda can't be used: {error}") from error
        level = logging.WARNING if found or gpu_is_installed() else logging.DEBUG
        log.log(level, "device auto chose cpu (%s): %s", CPU.description, error)
        return CPU
    if not required:
        log.info("device auto chose cuda (%s)", found.description)
    return found
