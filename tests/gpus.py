"""The shim's GPU as the tests see it, and a stand-in for CuPy whose arrays claim to be on it."""

import contextlib
import ctypes
import gc
from types import SimpleNamespace
from unittest import mock

import numpy as np

from insearch.indexing import batches
from insearch.models import runner
from insearch.native import device as devices

UNLIMITED = 2**64 - 1
OnWait = ctypes.CFUNCTYPE(None, ctypes.c_size_t)
capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class ShimGpu(ctypes.Structure):
    """That of tests/shim/gpu.cpp."""

    _fields_ = (
        *((name, ctypes.c_size_t) for name in ("limit", "used", "refusals", "uploaded", "downloaded", "waits")),
        ("on_wait", OnWait),
    )

    def leave(self, room):
        """Let only so many more bytes be allocated."""
        gc.collect()
        self.limit = self.used + room

    def count_afresh(self):
        self.refusals = self.uploaded = self.downloaded = self.waits = 0


@contextlib.contextmanager
def watching(device):
    gpu = ShimGpu.in_dll(ctypes.CDLL(device.module.__file__), "shim_gpu")
    gpu.device = device
    gpu.count_afresh()
    try:
        yield gpu
    finally:
        gpu.limit, gpu.on_wait = UNLIMITED, OnWait()


@contextlib.contextmanager
def standing_in(shim):
    """Device `cuda` is this one, and torch runs the networks on the CPU, whose memory is the shim's too."""
    start = runner.Network._torch
    devices._choose_gpu.cache_clear()
    with (
        mock.patch.object(devices, "gpu", lambda: shim),
        mock.patch.object(runner, "count_gpus", lambda: 1),
        mock.patch.object(runner.Network, "_torch", lambda network, _, *more: start(network, "cpu", *more)),
        mock.patch.object(batches, "LEAST_FOR_FRAMES", 0),
    ):
        try:
            yield
        finally:
            devices._choose_gpu.cache_clear()


@contextlib.contextmanager
def cuda_graphs(replays=True, memory=80 << 30):
    """Stand-ins for torch's streams and CUDA graphs. Yields the list of the graphs that get captured.

    A graph repeats the calls of its capture on the very same tensors, unless nothing `replays`.
    """
    import torch
    from torch.overrides import TorchFunctionMode

    class Graph(TorchFunctionMode):
        def __init__(self):
            self.calls, self.replayed = [], 0
            captured.append(self)

        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            if replays and isinstance(result, torch.Tensor):
                self.calls.append((function, args, kwargs or {}, result))
            return result

        def replay(self):
            self.replayed += 1
            for function, args, kwargs, result in self.calls:
                if (again := function(*args, **kwargs)).data_ptr() != result.data_ptr():
                    result.copy_(again)

    captured, stream = [], SimpleNamespace(synchronize=lambda: None)
    with mock.patch.multiple(
        torch.cuda,
        Stream=lambda: stream,
        current_stream=lambda: stream,
        stream=contextlib.nullcontext,
        CUDAGraph=Graph,
        graph=lambda graph, pool, stream, capture_error_mode: graph,
        graph_pool_handle=object,
        get_device_properties=lambda _: SimpleNamespace(total_memory=memory),
    ):
        yield captured


def on_gpu(capsule, number=0):
    """A DLPack capsule of host memory, relabelled."""
    (ctypes.c_int32 * 2).from_address(capsule_pointer(capsule, b"dltensor") + 8)[:] = 2, number
    return capsule


class FakeDevice(contextlib.nullcontext):
    def __init__(self, id):
        super().__init__()
        self.id = id


class FakeArray:
    def __init__(self, cupy, values, number=0):
        self._cupy, self._values, self.device = cupy, values, FakeDevice(number)
        self.shape, self.ndim, self.dtype = values.shape, values.ndim, values.dtype

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __dlpack__(self, *, stream):
        assert type(stream) is int and stream > 2  # what torch takes too
        self._cupy.behind.setdefault(stream, set()).update(range(len(self._cupy.queue)))
        return on_gpu(self._values.__dlpack__(), self.device.id)

    def __len__(self):
        return len(self._values)

    def __getitem__(self, index):
        if isinstance(index, tuple) and isinstance(index[0], FakeArray):
            return self._cupy.asarray(self.get()[tuple(axis.get() for axis in index)])
        return FakeArray(self._cupy, self._values[index], self.device.id)

    def get(self):
        self._cupy.finish()
        self._cupy.fetched += self._values.nbytes
        return self._values.copy()

    def min(self):
        return self._cupy.finish() or self._values.min()

    def max(self):
        return self._cupy.finish() or self._values.max()

    def nonzero(self):
        self._cupy.finish()
        return tuple(map(self._cupy.asarray, self._values.nonzero()))


class FakeCupy:
    """Its stream is as slow as can be: work runs only once something waits for it, or for a stream put behind it."""

    ndarray = FakeArray

    def __init__(self, gpu):
        self.queue, self.behind, self.fetched = [], {}, 0
        gpu.on_wait = self._on_wait = OnWait(lambda stream: self.finish(self.behind.get(stream, ())))

    def finish(self, jobs=None):
        for job in range(len(self.queue)) if jobs is None else sorted(jobs):
            work, self.queue[job] = self.queue[job], None
            if work:
                np.copyto(*work, casting="unsafe")

    def _later(self, values, shape, dtype, number=0):
        memory = np.full(shape, 77, dtype)
        self.queue.append((memory, values))
        return FakeArray(self, memory, number)

    def asarray(self, values, number=0):
        return self._later(values.copy(), values.shape, values.dtype, number)

    def empty(self, shape, dtype):
        """The memory's last owner has yet to write to it."""
        return self._later(np.array(55), shape, dtype)

    def ascontiguousarray(self, array, dtype):
        if array._values.flags.c_contiguous and array.dtype == dtype:
            return array
        return self._later(array._values, array.shape, dtype)
