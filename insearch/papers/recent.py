"""A cache that is keyed by the content of arrays."""

import collections
import hashlib
import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

import numpy as np

T = TypeVar("T")


class ContentCache(Generic[T]):
    """The latest results of some work on arrays, so that topics with the same person or place don't repeat it."""

    def __init__(self, most: int) -> None:
        self._most, self._lock = most, threading.Lock()
        self._known: collections.OrderedDict[Hashable, T] = collections.OrderedDict()
        self._reader: object = None

    def __call__(self, work: Callable[[], T], arrays: list[np.ndarray], reader: object = None) -> T:
        """`work()`, or its earlier result for the same arrays. All is forgotten once a store's `reader` is new."""
        key = tuple((one.shape, hashlib.blake2b(one.tobytes()).digest()) for one in arrays)
        with self._lock:
            if reader is not self._reader:
                self._reader, self._known = reader, collections.OrderedDict()
            known = self._known
            value = known.pop(key, None)
        value = work() if value is None else value
        with self._lock:
            known[key] = value
            if len(known) > self._most:
                known.popitem(last=False)
        return value
