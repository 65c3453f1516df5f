"""Whether a network has the cores to itself."""

import contextlib
import math
import time
from collections.abc import Iterator

CROWDED_FOR = 2.0
"""Seconds after two calls overlapped during which calls stay narrow."""


class Crowd:
    """The calls of all networks in this process."""

    def __init__(self) -> None:
        self.disperse()

    def disperse(self) -> None:
        self._calls: list[None] = []
        self._overlapped = -math.inf

    @contextlib.contextmanager
    def join(self) -> Iterator[bool]:
        """Whether this call has company, or others lately had."""
        calls = self._calls
        calls.append(None)
        try:
            yield len(calls) > 1 or time.monotonic() - self._overlapped < CROWDED_FOR
        finally:
            calls.pop()
            if calls:
                self._overlapped = time.monotonic()


crowd = Crowd()
