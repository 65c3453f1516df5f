"""Checks of the numbers, choices and arrays that options and the kernel classes take."""

import math
import numbers
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from insearch.errors import InputError
from insearch.native.libraries import library_of


def whole_number(name: str, value: Any, least: int, most: int | None = None) -> int:
    """`value` as an int, if it is one from `least` to `most`."""
    if not isinstance(value, numbers.Integral) or value < least or (most is not None and int(value) > most):
        wanted = f"at least {least}" if most is None else f"from {least} to {most}"
        raise InputError(f"{name} must be a whole number {wanted}, not {value!r}")
    return int(value)


def real_number(name: str, value: Any, least: float, most: float = math.inf) -> float:
    """`value` as a float, if it is a number from `least` to `most`."""
    if not isinstance(value, numbers.Real) or not least <= float(value) <= most:
        wanted = f"of at least {least:g}" if most == math.inf else f"from {least:g} to {most:g}"
        raise InputError(f"{name} must be a number {wanted}, not {value!r}")
    return float(value)


def one_of(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in tuple(choices):
        raise InputError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}")


def numeric(name: str, values: Any, *shape: int | None) -> np.ndarray:
    """`values` as an array of real numbers with this shape, where None is any length. A GPU array is copied."""
    with readable(name):
        array = library_of(values).to_host(values)
    check_layout(name, array.dtype, array.shape, shape)
    return array


@contextmanager
def readable(name: str) -> Iterator[None]:
    """Turns a failure to convert the argument `name` to an array into an `InputError`."""
    try:
        yield
    except (TypeError, ValueError, NotImplementedError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from error


def check_layout(name: str, dtype: np.dtype, shape: tuple[int, ...], wanted: tuple[int | None, ...]) -> None:
    if dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not {dtype}")
    if len(shape) != len(wanted) or any(want not in (None, has) for want, has in zip(wanted, shape, strict=True)):
        lengths = ", ".join("any" if length is None else str(length) for length in wanted)
        raise InputError(f"{name} must have shape ({lengths}), not {shape}")


def finite(name: str, array: np.ndarray) -> np.ndarray:
    """`array`, if it holds no NaN or infinity. It allocates nothing, so a memory-mapped file may be any size."""
    if array.dtype.kind == "f" and array.size and not (np.isfinite(array.min()) and np.isfinite(array.max())):
        raise InputError(f"{name} holds NaN or infinity")
    return array
