"""Where a run's CPU time goes."""

import collections
import contextlib
import threading
import time
from collections.abc import Callable, Iterator


class Stopwatch:
    """Adds up CPU seconds by stage. Any number of threads may use it."""

    def __init__(self) -> None:
        self._seconds: dict[str, float] = collections.defaultdict(float)
        self._lock, self._began = threading.Lock(), time.process_time()

    @contextlib.contextmanager
    def stage(self, name: str, clock: Callable[[], float] = time.thread_time) -> Iterator[None]:
        """Counts the calling thread's time. A stage that runs alone may give `time.process_time`."""
        began = clock()
        try:
            yield
        finally:
            with self._lock:
                self._seconds[name] += clock() - began

    def seconds(self) -> dict[str, float]:
        """By stage. Decoders have threads of their own, so `reading` is all that the process did outside the others."""
        return {"reading": max(time.process_time() - self._began - sum(self._seconds.values()), 0), **self._seconds}
