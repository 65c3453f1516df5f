"""The driver's record of each job: what is left to hand out, what has come back, and which job a crash is blamed on."""

import collections
import dataclasses
import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from insearch.cluster.jobs import Job, Skip
from insearch.indexing.executor import CatalogueWriter
from insearch.indexing.pipeline import Advanced, Ended, Extracted
from insearch.media.shots.parts import FramePosition, Part, Seam
from insearch.media.stream import Shot

log = logging.getLogger(__name__)

CRASHES, KILLS = 2, 4
"""A file is skipped when this many workers crashed, or were killed, as they read it, and the last read nothing else.
After half as many it is a suspect, which is read alone."""


@dataclass(eq=False)
class Task:
    job: Job
    file: "File"
    events: collections.deque[Any] = field(default_factory=collections.deque)
    """The events that have been received, and whose storing hasn't begun."""
    keyframes: int = 0
    """How many of `events` are keyframes."""
    done: int = 0
    """How many events are in the catalogue."""
    ended: bool = False
    """Its last event has been received."""
    closed: bool = False
    """It is finished or cancelled, so its worker can forget it."""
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

    def lose(self, crashed: bool, alone: bool) -> bool:
        """Forget what its lost worker had sent. Returns whether this loss is the one that has its file skipped."""
        reading, self.ended, self.keyframes = not self.ended, False, 0
        self.events.clear()
        self.crashes += reading and crashed
        self.kills += reading and not crashed
        if isinstance(self.job, Skip) or not (reading and alone and (self.crashes >= CRASHES or self.kills >= KILLS)):
            return False
        killed = f"{KILLS} workers were killed as they read it, perhaps for want of memory"
        self.job = Skip(self.job.source, self.job.part, "it crashes the decoder" if crashed else killed)
        return True


class Backlog:
    """The tasks that no worker has."""

    def __init__(self) -> None:
        self.suspect: collections.deque[Task] = collections.deque()
        self.heavy: collections.deque[Task] = collections.deque()
        self.light: collections.deque[Task] = collections.deque()

    def put(self, task: Task, urgent: bool = True) -> None:
        queue = self.suspect if task.is_suspect else self.heavy if task.job.is_heavy else self.light
        (queue.appendleft if urgent else queue.append)(task)


class File:
    """A file's jobs: one, or one for each part of a video. They are read in any order, and stored in the file's.

    At most `ahead` of them are handed out at a time, because workers hold the features of those that wait their turn.
    """

    def __init__(self, jobs: Sequence[Job], backlog: Backlog, ahead: int) -> None:
        self.source, self._backlog, self._count = jobs[0].source, backlog, len(jobs)
        self.tasks = collections.deque(Task(job, self) for job in jobs[:ahead])
        self._later = collections.deque(jobs[ahead:])
        self._shots_before = self._shots = 0
        self._seam: FramePosition | None = None
        """The frame at which a part last began or ended."""
        self._unchecked: FramePosition | None = None
        """The frame at which the first task must begin, until that has been checked."""
        for task in self.tasks:
            backlog.put(task, urgent=False)

    def is_due(self, task: Task) -> bool:
        """Whether the task has events that may be stored now. A part that began at the wrong frame is replaced here."""
        if task.closed or not task.events or task is not self.tasks[0]:
            return False
        seam, self._unchecked = self._unchecked, None
        if seam and task.events[0] != Seam(seam, leaving=False):
            log.info("one worker reads %s from %.0f s on, as its parts don't meet there", self.source.path, seam.time)
            self._close_tasks()
            self._add(Job(self.source, Part(seam.number, math.inf, None)))
        return not task.closed

    def renumbered(self, event: Any) -> Any:
        """The event with its shot counted from the start of the file, where a worker counts from its part's."""
        if self._shots_before and isinstance(event, Extracted):
            return dataclasses.replace(event, shot=event.shot + self._shots_before)
        if self._shots_before and isinstance(event, Shot):
            return dataclasses.replace(event, number=event.number + self._shots_before)
        return event

    def record(self, task: Task, event: Any, catalogue: CatalogueWriter) -> None:
        """Put the first task's next event, already renumbered, in the catalogue."""
        task.done, task.kills = task.done + 1, 0
        self._shots += isinstance(event, Shot)
        if isinstance(event, Seam):
            self._seam = event.mark
        elif not isinstance(event, Ended):
            catalogue.note(self.source, event)
        elif event.failure is None and self._seam is not None:
            self._advance_to(self._seam)
            catalogue.watch(self.source, Advanced(1 - (len(self.tasks) + len(self._later)) / self._count))
        else:
            self._close_tasks()
            catalogue.note(self.source, event)

    def _advance_to(self, seam: FramePosition) -> None:
        """Go on to the part in which the next take begins. A long take may have covered several parts."""
        self._shots_before, self._unchecked = self._shots, seam
        while (part := self.tasks[0].job.part) and part.stop <= seam.number:
            self.tasks.popleft().closed = True
            if self._later:
                self._add(self._later.popleft())

    def _add(self, job: Job) -> None:
        self.tasks.append(Task(job, self))
        self._backlog.put(self.tasks[-1])

    def _close_tasks(self) -> None:
        self._later.clear()
        while self.tasks:
            self.tasks.pop().closed = True
