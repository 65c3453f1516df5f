"""Shots as single numbers, called keys, so that arrays of them can be sorted and looked up."""

from typing import Any

import numpy as np

from insearch.native.device import CPU
from insearch.store.segments import FILE, SHOT


def shot_key(file: Any, number: Any) -> Any:
    """The file's id in the high half and the shot's number in the low half, so neighbouring shots differ by one."""
    return file << 32 | number


def file_and_number(key: Any) -> tuple[Any, Any]:
    """The inverse of `shot_key`. Both take whole numbers or arrays of them."""
    return key >> 32, key & 0xFFFFFFFF


def shot_keys(documents: np.ndarray) -> np.ndarray:
    return shot_key(documents[:, FILE], documents[:, SHOT])


def best_rows(keys: np.ndarray, values: np.ndarray, shots: np.ndarray) -> np.ndarray:
    """For each of the sorted `shots`, the row of `keys` with the greatest value above minus infinity, or -1."""
    return CPU.module.best_rows(keys, values, shots)
