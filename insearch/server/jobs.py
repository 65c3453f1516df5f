"""Adding and removing media in the background: one job at a time, since an index has one writer.

A mounted app is never told that its host is stopping. So the thread of the jobs is no daemon, and Python waits for it,
while the job notices that the interpreter is ending and stops as if it had been cancelled.
"""

import collections
import contextlib
import dataclasses
import logging
import secrets
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from starlette.exceptions import HTTPException

from insearch.errors import InsearchError, NotFoundError
from insearch.index import Index
from insearch.native.device import CPU
from insearch.server.limits import QUEUE
from insearch.server.pictures import Pictures
from insearch.server.replies import public_message
from insearch.store.reader import reading

log = logging.getLogger(__name__)

REMEMBERED = 100
"""How many of the jobs that have ended are kept."""


@dataclass
class Job:
    """`fraction` is of the current `stage`. `result` is what `index --json` or `remove --json` gives."""

    id: str
    action: Literal["add", "remove"]
    paths: list[str]
    state: Literal["queued", "running", "done", "failed", "cancelled"] = "queued"
    stage: str = ""
    fraction: float = 0
    result: dict[str, Any] | None = None
    error: str | None = None


class _Cancelled(BaseException):
    """Unwinds a job from its progress report."""


class Jobs:
    def __init__(self, index: Index, folders: Sequence[Path], pictures: Pictures) -> None:
        self._index, self._folders, self._pictures = index, folders, pictures
        self._ended: collections.deque[Job] = collections.deque(maxlen=REMEMBERED)
        self._waiting: list[Job] = []
        """The jobs that haven't ended, of which the first is running."""
        self._cancelled: Job | None = None
        self._lock = threading.Lock()
        self._writing = threading.Lock()
        self._thread: threading.Thread | None = None
        self._probe = ThreadPoolExecutor(1, "insearch-probe")

    def all(self) -> list[Job]:
        """Copies of the jobs as they are now, the latest first."""
        with self._lock:
            return [dataclasses.replace(job) for job in reversed([*self._ended, *self._waiting])]

    def get(self, id: str) -> Job:
        for job in self.all():
            if job.id == id:
                return job
        raise NotFoundError(f"there is no job {id!r:.40}; the last {REMEMBERED} since the server started are kept")

    def submit(self, action: Literal["add", "remove"], paths: list[str]) -> Job:
        job = Job(secrets.token_hex(8), action, paths)
        with self._lock:
            if len(self._waiting) > QUEUE:
                raise HTTPException(503, f"{QUEUE} jobs are waiting; try again later", {"Retry-After": "10"})
            self._waiting.append(job)
            if len(self._waiting) == 1:
                self._thread = threading.Thread(target=self._work, args=(job,), name="insearch-jobs", daemon=False)
                self._thread.start()
            return dataclasses.replace(job)

    def cancel(self, id: str) -> None:
        """A job that runs stops at its next report of progress, and what it has committed stays."""
        with self._lock:
            for job in [job for job in self._waiting if job.id == id]:
                if job is self._waiting[0]:
                    self._cancelled = job
                else:
                    job.state = "cancelled"
                    self._waiting.remove(job)
                    self._ended.append(job)

    @contextlib.contextmanager
    def between(self) -> Iterator[None]:
        """Makes room for another write to the index. It is refused while there are jobs, and new jobs wait."""
        while not self._waiting:
            if self._writing.acquire(timeout=0.1):
                try:
                    yield
                finally:
                    self._writing.release()
                return
        raise HTTPException(409, "media are being added or removed; try again when that has ended")

    def close(self) -> None:
        """Cancel all jobs and wait for the running one. It is cancelled last, so that no other starts."""
        for job in self.all():
            self.cancel(job.id)
        if self._thread is not None:
            self._thread.join(1)
            if self._thread.is_alive():
                log.warning("waiting for the running job to stop")
                self._thread.join()

    def _work(self, job: Job | None) -> None:
        while job is not None:
            with self._writing:
                outcome = self._outcome(job)
            CPU.module.return_free_memory()
            with self._lock:
                self._ended.append(dataclasses.replace(self._waiting.pop(0), **outcome))
                job = self._waiting[0] if self._waiting else None

    def _outcome(self, job: Job) -> dict[str, Any]:
        def progress(stage: str, fraction: float) -> None:
            if self._cancelled is job or self._is_python_ending():
                raise _Cancelled
            job.state, job.stage, job.fraction = "running", stage, fraction

        try:
            progress("starting" if job.action == "add" else "erasing", 0)
            if job.action == "add":
                result = self._index.add(job.paths, only_under=self._folders, progress=progress).to_json()
            else:
                result = {"removed": self._remove(job.paths)}
        except _Cancelled:
            return {"state": "cancelled"}
        except InsearchError as error:
            return {"state": "failed", "error": public_message(error)}
        except Exception as error:
            if self._is_python_ending():  # the job's own thread pools have refused it
                return {"state": "cancelled"}
            log.exception("a job failed: %r", error)
            return {"state": "failed", "error": "it failed unexpectedly; the server's log has the details"}
        return {"state": "done", "fraction": 1, "result": result}

    def _remove(self, paths: list[str]) -> list[str]:
        """What isn't an absolute path must be an indexed file's name: the server's working folder is no guide."""
        held = self._index.collection
        removed = self._index.remove([path if path.startswith("/") else held.file(path).path for path in paths])
        with reading(self._index.folder) as reader:
            self._pictures.erase_removed(reader)
        return removed

    def _is_python_ending(self) -> bool:
        """Python's first step in ending is to shut every thread pool, before it waits for threads or runs `atexit`."""
        try:
            self._probe.submit(lambda: None)
        except RuntimeError:
            return True
        return False
