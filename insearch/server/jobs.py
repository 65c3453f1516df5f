"""Long work in the background. Each queue runs one job at a time, as the index's single writer must.

A mounted app is never told that its host is stopping. So the thread of the jobs is no daemon, and Python waits for it,
while the job notices that the interpreter is ending and stops as if it had been cancelled.
"""

import collections
import contextlib
import dataclasses
import logging
import secrets
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Literal

from starlette.exceptions import HTTPException

from insearch.common.progress import Progress
from insearch.errors import InsearchError
from insearch.native.device import CPU
from insearch.server.limits import QUEUE
from insearch.server.replies import public_message

log = logging.getLogger(__name__)

REMEMBERED = 100
"""How many of the jobs that have ended are kept."""

Action = Literal["add", "remove", "channels", "appearances", "copies", "people"]
Work = Callable[[Progress], dict[str, Any]]
"""Does a job, and returns its result."""


@dataclass
class Job:
    """`fraction` is of the current `stage`. `result` is what the command for its `action` gives with `--json`."""

    id: str
    action: Action
    paths: list[str]
    state: Literal["queued", "running", "done", "failed", "cancelled"] = "queued"
    stage: str = ""
    fraction: float = 0
    result: dict[str, Any] | None = None
    error: str | None = None


class _Cancelled(BaseException):
    """Unwinds a job from its progress report."""


class Jobs:
    def __init__(self, remembered: int = REMEMBERED) -> None:
        self._ended: collections.deque[Job] = collections.deque(maxlen=remembered)
        self._waiting: list[Job] = []
        """The jobs that haven't ended, of which the first is running."""
        self._work_of: dict[str, tuple[Work, contextlib.ExitStack]] = {}
        self._cancelled: Job | None = None
        self._lock = threading.Lock()
        self._writing = threading.Lock()
        self._thread: threading.Thread | None = None
        self._probe = ThreadPoolExecutor(1, "insearch-probe")

    def all(self) -> list[Job]:
        """Copies of the jobs as they are now, the latest first."""
        with self._lock:
            return [dataclasses.replace(job) for job in reversed([*self._ended, *self._waiting])]

    def submit(self, action: Action, paths: list[str], work: Work, held: contextlib.ExitStack | None = None) -> Job:
        """The job takes over what is `held`, such as an upload, and releases it however it ends."""
        job = Job(secrets.token_hex(8), action, paths)
        with self._lock:
            if len(self._waiting) > QUEUE:
                raise HTTPException(503, f"{QUEUE} jobs are waiting; try again later", {"Retry-After": "10"})
            self._waiting.append(job)
            self._work_of[job.id] = work, (held or contextlib.ExitStack()).pop_all()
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
                    self._work_of.pop(job.id)[1].close()

    def forget(self) -> None:
        """Drop the jobs that have ended, with their results."""
        with self._lock:
            self._ended.clear()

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
            work, held = self._work_of.pop(job.id)
            with self._writing, held:
                outcome = self._outcome(job, work)
            CPU.module.return_free_memory()
            with self._lock:
                self._ended.append(dataclasses.replace(self._waiting.pop(0), **outcome))
                job = self._waiting[0] if self._waiting else None

    def _outcome(self, job: Job, work: Work) -> dict[str, Any]:
        def progress(stage: str, fraction: float) -> None:
            if self._cancelled is job or self._is_python_ending():
                raise _Cancelled
            job.state, job.stage, job.fraction = "running", stage, fraction

        try:
            progress("erasing" if job.action == "remove" else "starting", 0)
            result = work(progress)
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

    def _is_python_ending(self) -> bool:
        """Python's first step in ending is to shut every thread pool, before it waits for threads or runs `atexit`."""
        try:
            self._probe.submit(lambda: None)
        except RuntimeError:
            return True
        return False
