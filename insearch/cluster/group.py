"""The workers of one indexing run, and the part of the index that each is lent."""

import collections
import contextlib
import functools
import logging
from collections.abc import Sequence
from concurrent.futures import Future

from insearch.cluster import Cluster
from insearch.cluster.actors import Actor, ActorLost, Reply, Slot, result
from insearch.cluster.pool import Pool
from insearch.cluster.worker import Setup, Worker
from insearch.common.progress import Progress
from insearch.errors import ClusterError
from insearch.indexing.executor import Channels
from insearch.store.staging import Changes, Lease, StagingArea
from insearch.store.writer import Writer

log = logging.getLogger(__name__)

FUTILE_LOSSES = 6
"""The run ends when a slot has lost more than this many workers while nothing got done."""


class WorkerGroup:
    def __init__(self, cluster: Cluster, writer: Writer, staging: StagingArea, setup: Setup) -> None:
        self._writer, self._staging = writer, staging
        self._own: dict[Actor, set[int]] = collections.defaultdict(set)
        """The segments that each worker has written, which only it may merge."""
        self.futile_losses: collections.Counter[Slot] = collections.Counter()
        self.pool = Pool(cluster, functools.partial(Worker, setup), reserve=True)

    def size(self) -> int:
        return max(len(self.pool.ready), 1)

    def takes_turns(self, channels: Channels) -> bool:
        """Whether only one worker at a time may store, because a channel needs all its segments in order to add."""
        return any(
            channel.store.shared_segments(self._writer.storage(name)) is None for name, channel in channels.items()
        )

    def lend(self, actor: Actor, channels: Channels, keyframes: int) -> Lease:
        """A lease of what a worker needs in order to store: the shared segments, such as a vocabulary, and its own."""
        needed = {name: channel.store.shared_segments(self._writer.storage(name)) for name, channel in channels.items()}
        shared = {segment.id for segments in needed.values() for segment in segments or ()}
        whole = [name for name, segments in needed.items() if segments is None]
        return self._staging.lend(whole, shared | self._own[actor], keyframes)

    def adopt(self, actor: Actor, lease: Lease, changes: Changes) -> None:
        added = self._staging.adopt(lease, changes)
        self._own[actor] = (self._own[actor] & changes.facts.keys()) | added

    def replace(self, actor: Actor, lease: Lease | None, fate: str = "was lost") -> None:
        """Give up a lost worker, and whatever it has written under `lease`."""
        self.futile_losses[actor.slot] += 1
        if self.futile_losses[actor.slot] > FUTILE_LOSSES:
            lost = self.futile_losses.total()
            raise ClusterError(f"{lost} workers were lost with nothing done; the workers' logs say why")
        log.warning("a worker on %s %s; its work is done again", actor.slot.node.name, fate)
        self.pool.replace(actor)
        if lease is not None:
            self._staging.cancel(lease)

    def train(self, names: Sequence[str], last: bool, sample: int | None, progress: Progress) -> None:
        """Run `Worker.train` for each of these channels, on different workers where there are enough."""
        self._own.clear()
        waiting, running = list(names), dict[Actor, tuple[str, Lease, Future[Reply]]]()
        while waiting or running:
            for actor in [actor for actor in self.pool.ready if actor not in running][: len(waiting)]:
                lease = self._staging.lend([name := waiting.pop(0)])
                running[actor] = name, lease, actor.call("train", lease, name, last, sample)
            self.pool.wait([future for _, _, future in running.values()])
            for actor, (name, lease, future) in list(running.items()):
                if future.done():
                    del running[actor]
                    try:
                        self._staging.adopt(lease, result(future))
                    except ActorLost:
                        self.replace(actor, lease)
                        waiting.append(name)
            with contextlib.suppress(ActorLost):
                if running and (reached := result(next(iter(running)).call("progress"))):
                    progress(*reached)
