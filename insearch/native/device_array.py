"""Our own arrays on the GPU, in which a batch of frames and all that is made from it stay there.

They have the few methods of NumPy's arrays that move rows about, so code that only does that serves both. Every
operation has finished when it returns, so an array may go to any thread, and by its `address` to any library.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from insearch.errors import InputError
from insearch.native.device import Device


class DeviceArray:
    """C-contiguous memory at `address` on the GPU of `device`, which `owner` holds. `np.asarray` downloads it."""

    __slots__ = ("address", "device", "dtype", "owner", "shape")

    def __init__(self, device: Device, owner: object, address: int, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.device, self.owner, self.address, self.shape, self.dtype = device, owner, address, shape, dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: int | slice) -> "DeviceArray":
        """A view of one row, or of consecutive rows."""
        chosen, rest = range(self.shape[0])[rows], self.shape[1:]
        if isinstance(chosen, int):
            return self._view(chosen * math.prod(rest), rest)
        if chosen.step != 1:
            raise InputError("an array on the GPU can't be sliced with a step")
        return self._view(chosen.start * math.prod(rest), (len(chosen), *rest))

    def __iter__(self) -> Iterator["DeviceArray"]:
        return map(self.__getitem__, range(len(self)))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        host = np.empty(self.shape, self.dtype)
        if host.size:
            self.device.module.download(self.lend(), host)
        return host if dtype is None else host.astype(dtype, copy=False)

    def reshape(self, *shape: int) -> "DeviceArray":
        sides = tuple(self.size // -math.prod(shape) if side == -1 else side for side in shape)
        if math.prod(sides) != self.size:
            raise InputError(f"an array of shape {self.shape} can't take the shape {shape}")
        return self._view(0, sides)

    def take(self, rows: ArrayLike, axis: int, fill: int = 0) -> "DeviceArray":
        """As NumPy's, except that a negative row is new, with `fill` in each of its bytes."""
        rows = np.asarray(rows, np.int32)
        taken = empty(self.device, (*self.shape[:axis], len(rows), *self.shape[axis + 1 :]), self.dtype)
        if len(rows):
            self.device.module.take(self.lend(), axis, rows, fill, taken.lend())
        return taken

    def lend(self) -> Any:
        """This array as the bindings take it."""
        return self.device.module.BorrowedArray(self.owner, self.address, self.shape, self.dtype)

    def _view(self, first: int, shape: tuple[int, ...]) -> "DeviceArray":
        return DeviceArray(self.device, self.owner, self.address + first * self.dtype.itemsize, shape, self.dtype)


AnyArray: TypeAlias = Any
"""A NumPy array or a `DeviceArray`. What is made from one is of the same kind."""


def empty(device: Device, shape: tuple[int, ...], dtype: DTypeLike) -> DeviceArray:
    size, dtype = math.prod(shape), np.dtype(dtype)
    owner, address = device.module.allocate(size * dtype.itemsize) if size else (None, 0)
    return DeviceArray(device, owner, address, shape, dtype)


def upload(device: Device, arrays: Sequence[np.ndarray]) -> list[DeviceArray]:
    """Arrays of one type, which go up through pinned memory in one call and share one allocation."""
    starts = [0, *itertools.accumulate(array.size for array in arrays)]
    whole = empty(device, (starts[-1],), arrays[0].dtype)
    device.module.upload(list(map(np.ascontiguousarray, arrays)), whole.lend())
    return [whole._view(start, array.shape) for start, array in zip(starts, arrays, strict=False)]


def concatenate(arrays: Sequence[AnyArray]) -> AnyArray:
    """Along the first axis. The result is on the GPU if all of `arrays` are."""
    if not all(isinstance(array, DeviceArray) for array in arrays):
        return np.concatenate(arrays)
    if len(arrays) == 1:
        return arrays[0]
    whole = empty(arrays[0].device, (sum(map(len, arrays)), *arrays[0].shape[1:]), arrays[0].dtype)
    whole.device.module.concatenate(lend(arrays), whole.lend())
    return whole


def all_finite(arrays: Sequence[AnyArray]) -> bool:
    if not isinstance(arrays[0], DeviceArray):
        return all(np.isfinite(array).all() for array in arrays)
    return bool(arrays[0].device.module.all_finite(lend([array for array in arrays if array.dtype == np.float32])))


def lend(arrays: DeviceArray | Sequence[DeviceArray]) -> list[Any]:
    """A list for the bindings, which take a batch in one array as they do its rows in several."""
    return [arrays.lend()] if isinstance(arrays, DeviceArray) else [array.lend() for array in arrays]
