"""Checks on descriptors and centroids, and their conversion, a chunk at a time, to what the kernels read."""

import contextlib
import math
import mmap
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from insearch.errors import InputError
from insearch.native.arrayfile import ALIGNMENT
from insearch.native.checks import finite, numeric
from insearch.native.gpu_arrays import GpuArray

MAX_DIMS = 4096
MAX_VALUE = 1e17
"""Beyond this, a squared distance would overflow float32."""
CHUNK_BYTES = 2**28
"""How many bytes of descriptors are converted and searched at a time."""


Rows = TypeVar("Rows", np.ndarray, GpuArray)


def matrix(name: str, values: Any) -> np.ndarray:
    """`values` as an array with a vector in each row. On the host, its values are neither read nor copied."""
    array = numeric(name, values, None, None)
    if not 1 <= array.shape[1] <= MAX_DIMS:
        raise InputError(f"{name} must have from 1 to {MAX_DIMS} columns, not {array.shape[1]}")
    return array


def native(name: str, array: Rows) -> Rows:
    """`array` as contiguous uint8 if it is uint8, and otherwise as checked float32."""
    dtype = np.uint8 if array.dtype == np.uint8 else np.float32
    if isinstance(array, GpuArray):
        converted = array.contiguous(dtype)
        _check_range(name, converted.array, dtype)
        return converted
    _check_range(name, array, dtype)
    return np.require(array, dtype, ["C_CONTIGUOUS", "ALIGNED"])


def _check_range(name: str, array: Any, dtype: type) -> None:
    if dtype is np.float32 and len(array):
        extremes = finite(name, np.array([float(array.min()), float(array.max())]))
        if np.abs(extremes).max() > MAX_VALUE:
            raise InputError(f"{name} holds values beyond {MAX_VALUE:g}; scale them down")


def chunks(name: str, array: Rows) -> Iterator[tuple[slice, Rows]]:
    """Runs of rows, each with its `native` form, so that a memory-mapped file of any size is streamed."""
    step = CHUNK_BYTES // (array.shape[1] * (1 if array.dtype == np.uint8 else 4))
    for start in range(0, len(array), step):
        rows = slice(start, start + step)
        yield rows, native(name, array[rows])
        release_pages(array)


def release_pages(array: object) -> None:
    """If `array` is part of a `np.memmap`, leave its pages to the system's cache, so that they don't count as ours."""
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap) and array.mode != "c":
            with contextlib.suppress(OSError):  # locked pages stay
                array.base.madvise(mmap.MADV_DONTNEED)
        array = array.base


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An empty array that starts a cache line, so that a row lies in as few as it can."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:size].view(dtype).reshape(shape)


def aligned_copy(array: np.ndarray) -> np.ndarray:
    copy = aligned(array.shape, array.dtype)
    copy[...] = array
    return copy
