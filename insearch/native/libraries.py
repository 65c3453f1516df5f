"""What NumPy, torch and CuPy each do differently. A library is used only if the caller has imported it."""

import sys
from typing import Any

import numpy as np


class Library:
    """NumPy, and whatever it can read. A call's results go to the library and the place of its main argument."""

    gpu: int | None = None
    """The number of the GPU that the array is on."""

    def to_host(self, array: Any) -> np.ndarray:
        """A dense array as NumPy's, which is a view unless it was on a GPU."""
        return np.asarray(array)

    def from_host(self, array: np.ndarray) -> Any:
        return array

    def to_scipy(self, matrix: Any) -> Any:
        """A sparse or dense matrix as SciPy or NumPy has it. Only the entries that aren't zero leave a GPU."""
        return matrix


class Torch(Library):
    def __init__(self, torch: Any, device: Any) -> None:
        self._torch, self._device = torch, device
        self.gpu = device.index if device.type == "cuda" else None

    def is_dense(self, array: Any) -> bool:
        return bool(array.layout == self._torch.strided)

    def dtype(self, array: Any) -> np.dtype:
        """The array's type as NumPy names it. float32 stands for the short floats that NumPy lacks."""
        name = str(array.dtype).removeprefix("torch.")
        return np.dtype("float32" if name.startswith(("bfloat", "float8")) else name)

    def to_host(self, array: Any) -> np.ndarray:
        return array.to(getattr(self._torch, self.dtype(array).name)).numpy(force=True)

    def from_host(self, array: np.ndarray) -> Any:
        return self._torch.from_numpy(array).to(self._device)

    def to_scipy(self, matrix: Any) -> Any:
        if matrix.ndim not in (1, 2) or (self.gpu is None and self.is_dense(matrix)):
            return self.to_host(matrix)
        entries = matrix.detach().to_sparse_coo().coalesce()
        return _coo(self.to_host(entries.values()), list(self.to_host(entries.indices())), matrix.shape)

    def contiguous(self, array: Any, dtype: np.dtype) -> Any:
        """`array` itself if it is C-contiguous and of this type."""
        return array.detach().to(getattr(self._torch, dtype.name)).resolve_neg().contiguous()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Any:
        return self._torch.empty(shape, dtype=getattr(self._torch, dtype.name), device=self._device)


class Cupy(Library):
    def __init__(self, cupy: Any, device: Any) -> None:
        self._cupy, self._device = cupy, device
        self.gpu = device.id

    def is_dense(self, array: Any) -> bool:
        return isinstance(array, self._cupy.ndarray)

    def dtype(self, array: Any) -> np.dtype:
        return array.dtype

    def to_host(self, array: Any) -> np.ndarray:
        return np.asarray(array.get())

    def from_host(self, array: np.ndarray) -> Any:
        with self._device:
            return self._cupy.asarray(array)

    def to_scipy(self, matrix: Any) -> Any:
        if not self.is_dense(matrix) or matrix.ndim not in (1, 2):
            return matrix.get()
        with self._device:
            places = matrix.nonzero()
            return _coo(matrix[places].get(), [axis.get() for axis in places], matrix.shape)

    def contiguous(self, array: Any, dtype: np.dtype) -> Any:
        return self._cupy.ascontiguousarray(array, dtype)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Any:
        return self._cupy.empty(shape, dtype)


NUMPY = Library()
GpuLibrary = Torch | Cupy
"""The libraries whose arrays may be on a GPU. Their operations run in the caller's current stream."""


def library_of(values: Any) -> Library:
    torch, cupy, sparse = map(sys.modules.get, ("torch", "cupy", "cupyx.scipy.sparse"))
    if _is_a(values, torch, "Tensor"):
        return Torch(torch, values.device)
    if _is_a(values, cupy, "ndarray"):
        return Cupy(cupy, values.device)
    if sparse and hasattr(sparse, "issparse") and sparse.issparse(values):
        return Cupy(cupy, values.data.device)
    return NUMPY


def _is_a(values: Any, module: Any, name: str) -> bool:
    return isinstance(values, getattr(module, name, ()))  # another thread may still be importing the module


def _coo(values: np.ndarray, places: list[np.ndarray], shape: tuple[int, ...]) -> Any:
    """A flat array becomes one row."""
    import scipy.sparse

    if len(shape) == 1:
        places, shape = [np.zeros_like(places[0]), *places], (1, *shape)
    values = values.astype(np.promote_types(values.dtype, np.float32), copy=False)
    return scipy.sparse.coo_array((values, tuple(places)), shape=tuple(shape))
