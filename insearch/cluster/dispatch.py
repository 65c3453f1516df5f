"""One round of jobs on a cluster.

A worker is dealt jobs and sends back their events without the features. When it holds a commit's worth, it is told the
documents that they belong to, and writes segments in a folder of its own. The driver adopts those and records the
events in one transaction. A lost worker's jobs are dealt again, each from the first event that wasn't recorded.
"""

import concurrent.futures
import itertools
import math
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from insearch.cluster.actors import Actor, ActorLost, Reply, result
from insearch.cluster.group import WorkerGroup
from insearch.cluster.jobs import Job
from insearch.cluster.tasks import Backlog, File, Task
from insearch.cluster.worker import Profile, Ticket, Unseen, is_as_listed
from insearch.errors import ClusterError
from insearch.indexing.executor import COMMIT_SECONDS, CatalogueWriter, Channels, Place
from insearch.indexing.pipeline import Advanced, Ended, Extracted, Opened
from insearch.store.staging import Lease

LEAST_COMMIT_SECONDS = 2
"""The shortest time between two of the driver's commits."""
COMMIT_SHARE = 0.1
"""The share of the driver's time that commits may take, however many workers there are."""
PARTS_AHEAD = 8
"""How many parts of one video may be handed out at a time, for each worker."""

Entries = list[tuple[Task, Any]]


class Storing(NamedTuple):
    """A call of `Worker.store`, and the events to record when it has succeeded."""

    future: Future[Reply]
    lease: Lease
    entries: Entries


@dataclass(eq=False)
class WorkerState:
    """A worker, as the driver sees it."""

    actor: Actor
    profile: Profile
    tasks: dict[int, Task] = field(default_factory=dict)
    """By ticket, every task of which it holds anything."""
    reading: dict[int, Task] = field(default_factory=dict)
    """Those of `tasks` that haven't ended."""
    dealt: list[Ticket] = field(default_factory=list)
    """The tickets that go out with the next exchange."""
    exchange: Future[Reply] | None = None
    storing: Storing | None = None
    store_at: float = field(default_factory=lambda: time.monotonic() + COMMIT_SECONDS)

    def has_room(self, heavy: bool, most_light: int) -> bool:
        if len(self.reading) == 1 and next(iter(self.reading.values())).is_suspect:
            return False
        if heavy:
            return sum(task.job.is_heavy for task in self.reading.values()) < self.profile.heavy_jobs
        return len(self.reading) < self.profile.heavy_jobs + min(self.profile.light_jobs, most_light)

    def has_crashed(self) -> bool:
        try:
            return self.profile.crash_file.read_bytes() != b""
        except OSError:
            return False


class Dispatch:
    """Deals out the jobs of `files`, each of which is a list of one file's jobs in order, and records the results."""

    def __init__(
        self, group: WorkerGroup, files: Iterable[Sequence[Job]], channels: Channels, catalogue: CatalogueWriter
    ) -> None:
        self._group, self._channels, self._catalogue = group, channels, catalogue
        self._backlog, self._workers, self._tickets = Backlog(), dict[Actor, WorkerState](), itertools.count()
        self._open = {File(jobs, self._backlog, PARTS_AHEAD * group.size()) for jobs in files}
        self._videos = math.ceil(len(self._backlog.heavy) / group.size())
        self._commit_at, self._changed = 0.0, False

    def run(self, on_files_left: Callable[[int], None] = lambda _: None) -> None:
        while self._open:
            self._begin_new_workers()
            self._instruct()
            storing = [worker.storing.future for worker in self._workers.values() if worker.storing]
            calls = [*self._exchanges(), *storing]
            self._group.pool.wait(calls, 0.5 if calls else 0)
            for worker in list(self._workers.values()):
                self._collect(worker)
            if self._changed and time.monotonic() > self._commit_at:
                self._commit()
            on_files_left(len(self._open))
        self._commit()
        concurrent.futures.wait(self._exchanges())  # so that the next round finds the workers idle

    def _exchanges(self) -> list[Future[Reply]]:
        return [worker.exchange for worker in self._workers.values() if worker.exchange]

    def _begin_new_workers(self) -> None:
        """Begin the round on the workers that have started since the last call."""
        new = [actor for actor in self._group.pool.ready if actor not in self._workers]
        for actor, begun in [(actor, actor.call("begin", list(self._channels), self._videos)) for actor in new]:
            try:
                self._workers[actor] = WorkerState(actor, result(begun))
            except ActorLost:
                self._group.replace(actor, None)

    def _commit(self) -> None:
        began = time.monotonic()
        self._catalogue.commit()
        self._commit_at = began + max(LEAST_COMMIT_SECONDS, (time.monotonic() - began) / COMMIT_SHARE)
        self._changed = False

    def _collect(self, worker: WorkerState) -> None:
        """Take the results of the worker's calls that have returned."""
        try:
            if (storing := worker.storing) and storing.future.done():
                self._group.adopt(worker.actor, storing.lease, result(storing.future))
                worker.storing = None
                self._record(storing.entries)
            if (exchange := worker.exchange) and exchange.done():
                worker.exchange = None
                for ticket, event in result(exchange):
                    self._receive(worker, ticket, event)
        except ActorLost:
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
        elif task.closed or (isinstance(event, Advanced) and task.job.part):
            pass
        elif isinstance(event, Opened | Advanced):
            self._catalogue.watch(source, event)
        else:
            task.receive(event)

    def _record(self, entries: Entries) -> None:
        for task, event in entries:
            task.file.record(task, event, self._catalogue)
            if not task.file.tasks:
                self._open.remove(task.file)
        self._changed = True
        self._group.futile_losses.clear()

    def _lose(self, worker: WorkerState) -> None:
        del self._workers[worker.actor]
        crashed, lease = worker.has_crashed(), worker.storing.lease if worker.storing else None
        self._group.replace(worker.actor, lease, "crashed" if crashed else "was lost")
        for task in reversed(worker.tasks.values()):
            if not task.closed:
                if task.lose(crashed, alone=len(worker.reading) == 1):
                    self._group.futile_losses.clear()
                self._backlog.put(task)

    def _instruct(self) -> None:
        """Have the workers store what is due, and give those with room for more features their next exchange."""
        free = [worker for worker in self._workers.values() if self._store_due(worker) and worker.exchange is None]
        self._deal(free)
        for worker in free:
            closed = [ticket for ticket, task in worker.tasks.items() if task.closed]
            if worker.reading or closed:
                worker.exchange, worker.dealt = worker.actor.call("exchange", worker.dealt, closed), []
                worker.tasks = {ticket: task for ticket, task in worker.tasks.items() if not task.closed}

    def _deal(self, workers: Sequence[WorkerState]) -> None:
        """Give one job to each worker in turn, so that a few jobs are spread out. Suspects go only to idle workers."""
        backlog, most_light = self._backlog, math.ceil(len(self._backlog.light) / self._group.size())
        for queue in (backlog.suspect, backlog.heavy, backlog.light):
            takers = sorted(workers, key=lambda worker: len(worker.reading))
            while queue and takers:
                if queue is backlog.suspect:
                    takers = [worker for worker in takers if not worker.reading]
                else:
                    takers = [worker for worker in takers if worker.has_room(queue is backlog.heavy, most_light)]
                for worker in takers[: len(queue)]:
                    if not (task := queue.popleft()).closed:
                        worker.dealt.append(Ticket(ticket := next(self._tickets), task.job, task.done))
                        worker.tasks[ticket] = worker.reading[ticket] = task

    def _store_due(self, worker: WorkerState) -> bool:
        """Have the worker store its features if it is time to. Returns whether it has room for more of them."""
        full = worker.profile.commit_keyframes
        due = {ticket: task for ticket, task in worker.tasks.items() if task.file.is_due(task)}
        held = sum(task.keyframes for task in due.values())
        next_part_waits = any(task.ended and task.job.part for task in due.values())
        idle = not (worker.reading or self._backlog.suspect or self._backlog.heavy or self._backlog.light)
        is_time = not self._channels or held >= full or next_part_waits or idle or time.monotonic() > worker.store_at
        if due and is_time and worker.storing is None and not (held and self._must_wait()):
            self._store(worker, due, full)
            held = max(held - full, 0)
        return held < full

    def _must_wait(self) -> bool:
        """Whether another worker is storing, and the channels allow only one at a time."""
        return any(worker.storing for worker in self._workers.values()) and self._group.takes_turns(self._channels)

    def _store(self, worker: WorkerState, due: dict[int, Task], most: int) -> None:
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
            worker.storing = Storing(worker.actor.call("store", lease, keyframes, new), lease, entries)
        else:
            self._record(entries)
