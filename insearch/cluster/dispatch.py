"""One round of jobs on a cluster.

A worker is dealt jobs and sends back their events without the features. When it has a commit's worth, it is told the
documents that they belong to, and writes segments in a folder of its own. The driver adopts those and enters the
events in one transaction. A lost worker's jobs are dealt again, each from the first event that wasn't entered.
"""

import concurrent.futures
import itertools
import math
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from insearch.cluster.group import WorkerGroup
from insearch.cluster.jobs import Job, Ticket
from insearch.cluster.link import Actor, Lost, result
from insearch.cluster.tasks import Backlog, File, Task
from insearch.cluster.worker import Capacity, Unseen, is_as_listed
from insearch.errors import ClusterError
from insearch.indexing.executor import COMMIT_SECONDS, CatalogueWriter, Channels, Place
from insearch.indexing.pipeline import Advanced, Ended, Extracted, Opened
from insearch.store.staging import Lease

LEAST_COMMIT_SECONDS = 2
COMMIT_SHARE = 0.1
"""Of the driver's time, however many workers there are and however large the catalogue."""
PARTS_AHEAD = 8
"""For each worker."""

Entries = list[tuple[Task, Any]]


class _Storing(NamedTuple):
    future: Future[bytes]
    lease: Lease
    entries: Entries


@dataclass(eq=False)
class WorkerState:
    """A worker, as the driver sees it."""

    actor: Actor
    call: Future[bytes] | None
    """Its `begin`, and then its `exchange`."""
    capacity: Capacity | None = None
    tasks: dict[int, Task] = field(default_factory=dict)
    """By ticket, those that it holds anything of."""
    reading: dict[int, Task] = field(default_factory=dict)
    dealt: list[Ticket] = field(default_factory=list)
    storing: _Storing | None = None
    store_at: float = field(default_factory=lambda: time.monotonic() + COMMIT_SECONDS)

    def has_room(self, heavy: bool, most_light: int) -> bool:
        assert self.capacity is not None
        if len(self.reading) == 1 and next(iter(self.reading.values())).is_suspect:
            return False
        if heavy:
            return sum(task.job.is_heavy for task in self.reading.values()) < self.capacity.heavy_jobs
        return len(self.reading) < self.capacity.heavy_jobs + min(self.capacity.light_jobs, most_light)


class Dispatch:
    """`files` has each file's jobs in their order."""

    def __init__(
        self, group: WorkerGroup, files: Iterable[Sequence[Job]], channels: Channels, catalogue: CatalogueWriter
    ) -> None:
        self._group, self._channels, self._catalogue = group, channels, catalogue
        self._backlog, self._workers, self._tickets = Backlog(), dict[Actor, WorkerState](), itertools.count()
        self._open = {File(jobs, self._backlog, PARTS_AHEAD * group.size()) for jobs in files}
        self._videos = math.ceil(len(self._backlog.heavy) / group.size())
        self._commit_at, self._changed = 0.0, False
        self._condemned: list[Task] = []

    def run(self, on_file: Callable[[int], None] = lambda _: None) -> None:
        """`on_file` is told now and then how many files are left."""
        self._enlist()
        self._await_calls()  # or the quickest would be dealt all of a few jobs
        while self._open:
            self._enlist()
            workers = list(self._workers.values())
            calls = [worker.call for worker in workers if worker.call]
            self._group.pool.wait([*calls, *(worker.storing.future for worker in workers if worker.storing)])
            for worker in workers:
                self._hear(worker)
            self._instruct()
            if self._changed and time.monotonic() > self._commit_at:
                self._commit()
            on_file(len(self._open))
        self._commit()
        self._await_calls()  # so that the next round finds the workers idle

    def _enlist(self) -> None:
        for actor in self._group.pool.ready.values():
            if actor not in self._workers:
                self._workers[actor] = WorkerState(actor, actor.call("begin", list(self._channels), self._videos))

    def _await_calls(self) -> None:
        concurrent.futures.wait([worker.call for worker in self._workers.values() if worker.call])

    def _commit(self) -> None:
        began = time.monotonic()
        self._catalogue.commit()
        self._commit_at = began + max(LEAST_COMMIT_SECONDS, (time.monotonic() - began) / COMMIT_SHARE)
        self._changed = False

    def _hear(self, worker: WorkerState) -> None:
        try:
            if worker.storing and worker.storing.future.done():
                self._group.adopt(worker.actor, worker.storing.lease, result(worker.storing.future))
                entries, worker.storing = worker.storing.entries, None
                self._enter(entries)
            if worker.call and worker.call.done():
                answer, worker.call = result(worker.call), None
                if worker.capacity is None:
                    worker.capacity = answer
                else:
                    for ticket, event in answer:
                        self._receive(worker, ticket, event)
        except Lost:
            self._lose(worker)

    def _receive(self, worker: WorkerState, ticket: int, event: Any) -> None:
        task = worker.reading.pop(ticket) if isinstance(event, Ended) else worker.reading[ticket]
        source = task.job.source
        if isinstance(event, Unseen):
            if is_as_listed(source):
                raise ClusterError(
                    f"the worker on {event.host} can't read {source.path}, or has another file there; "
                    "every node needs the media, at the same path"
                )
        elif task.void or (isinstance(event, Advanced) and task.job.part):
            pass
        elif isinstance(event, Opened | Advanced):
            self._catalogue.watch(source, event)
        else:
            task.receive(event)

    def _enter(self, entries: Entries) -> None:
        for task, event in entries:
            task.file.enter(task, event, self._catalogue)
            if not task.file.tasks:
                self._open.remove(task.file)
        self._changed = True
        self._group.got_further()

    def _lose(self, worker: WorkerState) -> None:
        del self._workers[worker.actor]
        crashed = self._group.dismiss(worker.actor, worker.storing.lease if worker.storing else None)
        for task in reversed(worker.tasks.values()):
            if task.void:
                continue
            if (reason := task.lose(crashed, alone=len(worker.reading) == 1)) is None:
                self._backlog.put(task)
            else:  # in its turn, since an earlier part may be on its way into the index
                task.receive(Ended(reason))
                self._condemned.append(task)
                self._group.got_further()

    def _instruct(self) -> None:
        for task in [task for task in self._condemned if task.void or task.file.is_due(task)]:
            self._condemned.remove(task)
            self._enter([] if task.void else [(task, task.events.pop())])
        workers = [worker for worker in self._workers.values() if worker.capacity]
        free = [worker for worker in workers if self._store(worker) and worker.call is None]
        self._deal(free, len(workers))
        for worker in free:
            void = [ticket for ticket, task in worker.tasks.items() if task.void]
            if worker.reading or void:
                worker.call = worker.actor.call("exchange", worker.dealt, void)
                worker.dealt, worker.tasks = (
                    [],
                    {ticket: task for ticket, task in worker.tasks.items() if not task.void},
                )

    def _deal(self, workers: Sequence[WorkerState], count: int) -> None:
        """One to each in turn, so that a few jobs are spread."""
        backlog, most_light = self._backlog, math.ceil(len(self._backlog.light) / max(count, 1))
        for line in (backlog.suspect, backlog.heavy, backlog.light):
            takers = sorted(workers, key=lambda worker: len(worker.reading))
            while line and takers:
                if line is backlog.suspect:
                    takers = [worker for worker in takers if not worker.reading]
                else:
                    takers = [worker for worker in takers if worker.has_room(line is backlog.heavy, most_light)]
                for worker in takers[: len(line)]:
                    if not (task := line.popleft()).void:
                        worker.dealt.append(Ticket(ticket := next(self._tickets), task.job, task.done))
                        worker.tasks[ticket] = worker.reading[ticket] = task

    def _store(self, worker: WorkerState) -> bool:
        """Have it store what is due. Returns whether it has room for more features."""
        assert worker.capacity is not None
        full = worker.capacity.commit_keyframes
        due = {ticket: task for ticket, task in worker.tasks.items() if task.file.is_due(task)}
        held = sum(task.keyframes for task in due.values())
        awaited = any(task.ended and task.job.part for task in due.values())
        idle = not (worker.reading or self._backlog.suspect or self._backlog.heavy or self._backlog.light)
        ripe = not self._channels or held >= full or awaited or idle or time.monotonic() > worker.store_at
        if due and ripe and worker.storing is None and not (held and self._must_wait()):
            self._send(worker, due, full)
            held = max(held - full, 0)
        return held < full

    def _must_wait(self) -> bool:
        return any(worker.storing for worker in self._workers.values()) and self._group.takes_turns(self._channels)

    def _send(self, worker: WorkerState, due: dict[int, Task], most: int) -> None:
        entries: Entries = []
        keyframes: list[tuple[int, Sequence[Place]]] = []
        for ticket, task in due.items():
            while task.events and (len(keyframes) < most or not isinstance(task.events[0], Extracted)):
                entries.append((task, event := task.file.renumbered(task.events.popleft())))
                if isinstance(event, Extracted):
                    task.keyframes -= 1
                    keyframes.append((ticket, self._catalogue.places(task.job.source, event)))
        worker.store_at = time.monotonic() + COMMIT_SECONDS
        if keyframes:
            new = self._catalogue.adds_keyframes
            lease = self._group.lend(worker.actor, self._channels, len(keyframes) * new)
            worker.storing = _Storing(worker.actor.call("store", lease, keyframes, new), lease, entries)
        else:
            self._enter(entries)
