"""Argument checks that the kernel classes share."""

import numbers
from typing import Any

import numpy as np

from insearch.errors import InputError


def whole_number(name: str, value: Any, least: int, most: int | None = None) -> int:
    """`value` as an int, if it is one from `least` to `most`."""
    if not isinstance(value, numbers.Integral) or value < least or (most is not None and int(value) > most):
        wanted = f"at least {least}" if most is None else f"from {least} to {most}"
        raise InputError(f"{name} must be a whole number {wanted}, not {value!r}")
    return int(value)


def numeric(name: str, values: Any, *shape: int | None) -> np.ndarray:
    """`values` as an array of real numbers with this shape, where None is any length. An array isn't copied."""
    try:
        array = np.asarray(values)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not {array.dtype}")
    if array.ndim != len(shape) or any(want not in (None, has) for want, has in zip(shape, array.shape, strict=True)):
        wanted = ", ".join("any" if length is None else str(length) for length in shape)
        raise InputError(f"{name} must have shape ({wanted}), not {array.shape}")
    return array


def finite(name: str, array: np.ndarray) -> np.ndarray:
    """`array`, if it holds no NaN or infinity. It allocates nothing, so a memory-mapped file may be any size."""
    if array.dtype.kind == "f" and array.size and not (np.isfinite(array.min()) and np.isfinite(array.max())):
        raise InputError(f"{name} holds NaN or infinity")
    return array
