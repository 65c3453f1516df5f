"""Checks on descriptors and centroids, and their conversion, a chunk at a time, to what the kernels read."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from insearch.errors import InputError
from insearch.native.arrayfile import ALIGNMENT
from insearch.native.checks import finite, numeric

MAX_DIMS = 4096
MAX_VALUE = 1e17
"""Beyond this, a squared distance would overflow float32."""
CHUNK_BYTES = 2**28


def matrix(name: str, values: Any, dims: int | None = None) -> np.ndarray:
    """`values` as an array with a vector in each row. Its values are neither read nor copied."""
    array = numeric(name, values, None, dims)
    if not 1 <= array.shape[1] <= MAX_DIMS:
        raise InputError(f"{name} must have from 1 to {MAX_DIMS} columns, not {array.shape[1]}")
    return array


def native(name: str, array: np.ndarray) -> np.ndarray:
    """`array` as contiguous uint8 if it is uint8, and otherwise as checked float32."""
    if array.dtype == np.uint8:
        return np.ascontiguousarray(array)
    if array.size and not (float(array.min()) >= -MAX_VALUE and float(array.max()) <= MAX_VALUE):
        finite(name, array)
        raise InputError(f"{name} holds values beyond {MAX_VALUE:g}; scale them down")
    return np.require(array, np.float32, ["C_CONTIGUOUS", "ALIGNED"])


def chunks(name: str, array: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Runs of rows, each with its `native` form, so that a memory-mapped file of any size is streamed."""
    step = CHUNK_BYTES // (array.shape[1] * (1 if array.dtype == np.uint8 else 4))
    for start in range(0, len(array), step):
        rows = slice(start, start + step)
        yield rows, native(name, array[rows])


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An empty array that starts a cache line, so that a row lies in as few as it can."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:size].view(dtype).reshape(shape)


def aligned_copy(array: np.ndarray) -> np.ndarray:
    copy = aligned(array.shape, array.dtype)
    copy[...] = array
    return copy
