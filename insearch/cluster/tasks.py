"""The driver's record of each job: what is left to hand out, what is known of it, and who is to blame for a crash."""

import collections
import dataclasses
import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from insearch.cluster.jobs import Job
from insearch.indexing.executor import CatalogueWriter
from insearch.indexing.pipeline import Advanced, Ended, Extracted
from insearch.media.parts import Mark, Part, Seam
from insearch.media.stream import Shot

log = logging.getLogger(__name__)

CRASHES, KILLS = 2, 4
"""After half as many of its workers crashed, or were killed before it got further, a job is read alone. After this
many, the last of them alone, its file is skipped."""


@dataclass(eq=False)
class Task:
    job: Job
    file: "File"
    events: collections.deque[Any] = field(default_factory=collections.deque)
    """Received, and not yet on their way to being stored."""
    keyframes: int = 0
    """Among `events`."""
    done: int = 0
    """The events that have been entered."""
    ended: bool = False
    """All its events have been received."""
    void: bool = False
    """It is finished, or of no more use."""
    crashes: int = 0
    kills: int = 0

    @property
    def is_suspect(self) -> bool:
        return 2 * self.crashes >= CRASHES or 2 * self.kills >= KILLS

    def receive(self, event: Any) -> None:
        self.events.append(event)
        self.keyframes += isinstance(event, Extracted)
        if isinstance(event, Ended):
            self.ended, self.crashes = True, 0

    def lose(self, crashed: bool, alone: bool) -> str | None:
        """Forget what its worker had. Returns the reason to skip its file, if there now is one."""
        reading, self.ended, self.keyframes = not self.ended, False, 0
        self.events.clear()
        self.crashes += reading and crashed
        self.kills += reading and not crashed
        if reading and alone and self.crashes >= CRASHES:
            return "it crashes the decoder"
        if reading and alone and self.kills >= KILLS:
            return f"{KILLS} workers were killed as they read it, perhaps for want of memory"
        return None


class Backlog:
    """The tasks that no worker has."""

    def __init__(self) -> None:
        self.suspect: collections.deque[Task] = collections.deque()
        self.heavy: collections.deque[Task] = collections.deque()
        self.light: collections.deque[Task] = collections.deque()

    def put(self, task: Task, urgent: bool = True) -> None:
        line = self.suspect if task.is_suspect else self.heavy if task.job.is_heavy else self.light
        (line.appendleft if urgent else line.append)(task)


class File:
    """A file's jobs, which are read in any order and entered in their own. At most `ahead` are out at a time, since
    their workers hold the features of those that wait."""

    def __init__(self, jobs: Sequence[Job], backlog: Backlog, ahead: int) -> None:
        self.source, self._backlog, self._count = jobs[0].source, backlog, len(jobs)
        self.tasks = collections.deque(Task(job, self) for job in jobs[:ahead])
        self._later = collections.deque(jobs[ahead:])
        self._shots_before = self._shots = 0
        self._seam: Mark | None = None
        self._unchecked: Mark | None = None
        """Where the first task must enter."""
        for task in self.tasks:
            backlog.put(task, urgent=False)

    def is_due(self, task: Task) -> bool:
        """Whether its events may be stored. A part that entered at the wrong frame is replaced here."""
        if task.void or not task.events or task is not self.tasks[0]:
            return False
        seam, self._unchecked = self._unchecked, None
        if seam and task.events[0] != Seam(seam, leaving=False):
            log.info("one worker reads %s from %.0f s on, as its parts don't meet there", self.source.path, seam.time)
            self._drop_tasks()
            self._add(Job(self.source, Part(seam.number, math.inf, None)))
        return not task.void

    def renumbered(self, event: Any) -> Any:
        if self._shots_before and isinstance(event, Extracted):
            return dataclasses.replace(event, shot=event.shot + self._shots_before)
        if self._shots_before and isinstance(event, Shot):
            return dataclasses.replace(event, number=event.number + self._shots_before)
        return event

    def enter(self, task: Task, event: Any, catalogue: CatalogueWriter) -> None:
        """The next event of the first task, renumbered."""
        task.done, task.kills = task.done + 1, 0
        self._shots += isinstance(event, Shot)
        if isinstance(event, Seam):
            self._seam = event.mark
        elif not isinstance(event, Ended):
            catalogue.note(self.source, event)
        elif event.failure is None and self._seam is not None:
            self._pass_on(self._seam)
            catalogue.watch(self.source, Advanced(1 - (len(self.tasks) + len(self._later)) / self._count))
        else:
            self.end(event, catalogue)

    def end(self, event: Ended, catalogue: CatalogueWriter) -> None:
        self._drop_tasks()
        catalogue.note(self.source, event)

    def _pass_on(self, seam: Mark) -> None:
        """To the part in which the next take begins."""
        self._shots_before, self._unchecked = self._shots, seam
        while (part := self.tasks[0].job.part) and part.stop <= seam.number:
            self.tasks.popleft().void = True
            if self._later:
                self._add(self._later.popleft())

    def _add(self, job: Job) -> None:
        self.tasks.append(Task(job, self))
        self._backlog.put(self.tasks[-1])

    def _drop_tasks(self) -> None:
        self._later.clear()
        while self.tasks:
            self.tasks.pop().void = True
