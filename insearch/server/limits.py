"""How much the server takes on, and how it refuses more."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from starlette.exceptions import HTTPException

T = TypeVar("T")

PICTURE_BYTES = 64 << 20
JSON_BYTES = 8 << 20
"""The largest picture, and the largest body of any request that is neither an upload nor an export."""
EXPORT_BYTES = 32 << 20
"""The largest body of an export. MOST_HITS hits, with evidence for every kind of example, take about half of it."""
VIDEO_BYTES = 2 << 30
UPLOADS = 4
"""The largest video whose copies are sought, and how many such videos may lie in the temporary folder."""
CUT_SECONDS = 600
"""The longest clip that is cut at full size."""
BODY_SECONDS = 60
"""The longest pause within a request's body."""
MOST_HITS = 10_000
QUEUE = 64
"""How many requests may wait for the threads of one `BoundedExecutor`."""
MOST_REQUESTS = 512
"""How many requests of all kinds may be in progress at once."""


def body_bytes(path: str) -> int:
    """The largest body that a request to this path may have."""
    uploads = {"/api/pictures": PICTURE_BYTES, "/api/copies/upload": VIDEO_BYTES}
    return uploads.get(path, EXPORT_BYTES if path.startswith("/api/export/") else JSON_BYTES)


class Quota:
    """Counts what is in progress. Past `most`, the answer is 503 at once."""

    def __init__(self, most: int, what: str) -> None:
        self._free = threading.Semaphore(most)
        self._refusal = f"the server has {most} {what} in progress; try again soon"

    @contextlib.contextmanager
    def one(self) -> Iterator[None]:
        if not self._free.acquire(blocking=False):
            raise HTTPException(503, self._refusal, {"Retry-After": "1"})
        try:
            yield
        finally:
            self._free.release()


class BoundedExecutor(Quota):
    """A few threads for one kind of work, so that slow kinds don't hold up quick ones and memory has a bound."""

    def __init__(self, workers: int, queue: int, what: str) -> None:
        super().__init__(workers + queue, what)
        self._threads = ThreadPoolExecutor(workers, "insearch-serve")

    async def run(self, work: Callable[[], T]) -> T:
        with self.one():
            return await self.run_admitted(work)

    async def run_admitted(self, work: Callable[[], T]) -> T:
        """Like `run`, for a caller who has already taken a place with `one`."""
        return await asyncio.wrap_future(self._threads.submit(work))
