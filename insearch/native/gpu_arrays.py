"""A caller's torch or CuPy arrays on the GPU, which the kernels read and write in place. docs/gpu.md has the rules."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from insearch.errors import InputError
from insearch.native.checks import check_layout, numeric, readable
from insearch.native.device import CPU, Device
from insearch.native.device_array import DeviceArray, empty
from insearch.native.libraries import GpuLibrary, library_of


@dataclass(frozen=True)
class OwnLibrary:
    """For a `DeviceArray`, what `libraries` has for the others."""

    device: Device

    def dtype(self, array: DeviceArray) -> np.dtype:
        return array.dtype

    def contiguous(self, array: DeviceArray, dtype: np.dtype) -> DeviceArray:
        return array  # The bindings refuse another type.

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> DeviceArray:
        return empty(self.device, shape, dtype)


@dataclass(frozen=True)
class GpuArray:
    """An array on the GPU of `device`."""

    array: Any
    library: GpuLibrary | OwnLibrary
    device: Device

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape)

    @property
    def dtype(self) -> np.dtype:
        return self.library.dtype(self.array)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> Self:
        return replace(self, array=self.array[rows])

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Self:
        """A new array of the same library."""
        return replace(self, array=self.library.empty(shape, np.dtype(dtype)))

    def contiguous(self, dtype: DTypeLike) -> Self:
        return replace(self, array=self.library.contiguous(self.array, np.dtype(dtype)))

    def lend(self) -> Any:
        """This contiguous array as the bindings take it, once the work in the caller's current stream is done.

        A new array waits too: its memory may have belonged to one that the stream still uses.
        """
        return (
            self.array.lend() if isinstance(self.array, DeviceArray) else self.device.module.BorrowedArray(self.array)
        )


def in_place(name: str, values: Any, device: Device, *shape: int | None) -> np.ndarray | GpuArray:
    """As `numeric`, but an array on a GPU stays there unless `device` is the CPU."""
    if isinstance(values, DeviceArray) and device is not CPU:
        check_layout(name, values.dtype, values.shape, shape)
        return GpuArray(values, OwnLibrary(device), device)
    library = library_of(values)
    if device is CPU or not isinstance(library, GpuLibrary) or library.gpu is None or not library.is_dense(values):
        return numeric(name, values, *shape)
    if library.gpu != 0:
        raise InputError(
            f"{name} is on GPU {library.gpu}, and insearch uses GPU 0; move it, or set CUDA_VISIBLE_DEVICES"
        )
    with readable(name):
        dtype = library.dtype(values)
    check_layout(name, dtype, tuple(values.shape), shape)
    return GpuArray(values, library, device)
