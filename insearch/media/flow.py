"""A weighted semaphore and a read-ahead thread, with which threads share the reading of media in bounded memory."""

import collections
import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

BATCHES_AHEAD = 4
"""How many batches of items a read-ahead thread may make before they are taken."""


class Stopped(BaseException):
    """Ends a thread whose work is no longer wanted."""


class Budget:
    """A weighted semaphore that serves in order of arrival. An amount above `size` is granted when none is in use."""

    def __init__(self, size: int) -> None:
        self.size, self.used = size, 0
        self._changed, self._turn, self._closed = threading.Condition(), threading.Lock(), False

    def take(self, amount: int = 1) -> None:
        with self._turn, self._changed:
            self._changed.wait_for(lambda: self._closed or not self.used or self.used + amount <= self.size)
            if self._closed:
                raise Stopped
            self.used += amount

    def give(self, amount: int = 1) -> None:
        with self._changed:
            self.used -= amount
            self._changed.notify()

    @contextlib.contextmanager
    def holding(self, amount: int) -> Iterator[None]:
        self.take(amount)
        try:
            yield
        finally:
            self.give(amount)

    def close(self) -> None:
        """From now on `take` raises `Stopped`, also in the threads that are waiting in it."""
        with self._changed:
            self._closed = True
            self._changed.notify()


@contextlib.contextmanager
def ahead(items: Iterable[T], share: Callable[[T], float]) -> Iterator[Iterator[T]]:
    """The same items, made on a thread of their own, which is done with `items` when the context ends.

    They are handed over in batches, so that the threads wake less often. `share` is the part of a batch that an item
    fills.
    """
    source, thread = iter(items), ThreadPoolExecutor(1, "insearch-ahead")

    def make_batch() -> list[T]:
        batch, filled = [], 0.0
        for item in source:
            batch.append(item)
            if (filled := filled + share(item)) >= 1:
                break
        return batch

    def handed_over() -> Iterator[T]:
        batches = collections.deque(thread.submit(make_batch) for _ in range(BATCHES_AHEAD))
        while batch := batches.popleft().result():
            batches.append(thread.submit(make_batch))
            yield from batch

    try:
        yield handed_over()
    finally:
        thread.shutdown(cancel_futures=True)
