"""Keeps an actor in each slot of a cluster, while nodes come and go and actors die."""

import collections
import concurrent.futures
import logging
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from typing import Any

from insearch.cluster import Cluster
from insearch.cluster.actors import Actor, ActorLost, Node, Reply, Slot, result
from insearch.errors import ClusterError, InsearchError

log = logging.getLogger(__name__)

REFRESH_SECONDS = 3
"""How often the list of nodes is read."""
STRAGGLER_SECONDS = 20
"""How long the first actor that is ready waits for the others."""
PATIENCE_SECONDS = 600
"""How long the pool may be without any actor."""
FAILED_STARTS = 4
"""A slot is given up after this many actors in a row have died as they started."""


def slots(nodes: Sequence[Node], device: str) -> list[Slot]:
    """One for each GPU. If no GPU is wanted, or `auto` finds none, one for each node that has cores."""
    if device != "cpu" and any(node.gpus for node in nodes):
        return [Slot(node, node.cpus // node.gpus, gpu) for node in nodes for gpu in range(node.gpus)]
    return [] if device == "cuda" else [Slot(node, node.cpus, None) for node in nodes if node.cpus]


class Pool:
    """Each actor hosts the object that `build()` returns there. `ready` lists those that have built it."""

    def __init__(self, cluster: Cluster, build: Callable[[], Any], reserve: bool) -> None:
        self.backend, self._device, self._build, self._reserve = cluster.connect(), cluster.device, build, reserve
        self.ready: list[Actor] = []
        self._starting: dict[Actor, Future[Reply]] = {}
        self._failures: collections.Counter[Slot] = collections.Counter()
        self._fill_slots()
        if not self._starting:
            wanted = "GPU" if cluster.device == "cuda" else "CPU"
            raise ClusterError(f"no node of the cluster {cluster.address} offers a {wanted}")

    def gather(self) -> None:
        """Wait for one actor, and then a while for the others that are starting."""
        self.wait((), 0)
        until = time.monotonic() + STRAGGLER_SECONDS
        while self._starting and time.monotonic() < until:
            self.wait(())

    def wait(self, futures: Iterable[Future[Any]], seconds: float = 0.5) -> None:
        """Wait until one of `futures` is done, an actor has started or the time is up, and then until one is ready."""
        began, warned = time.monotonic(), False
        while True:
            awaited = [*futures, *self._starting.values()] or [Future()]
            concurrent.futures.wait(awaited, seconds, concurrent.futures.FIRST_COMPLETED)
            for actor in [actor for actor, start in self._starting.items() if start.done()]:
                self._admit(actor)
            if time.monotonic() > self._refresh_at:
                self._fill_slots()
            if self.ready:
                return
            futures, seconds, waited = (), 0.5, time.monotonic() - began
            if waited > PATIENCE_SECONDS:
                raise ClusterError(f"the cluster has had no room for a worker in {PATIENCE_SECONDS} s")
            if waited > 2 * STRAGGLER_SECONDS and not warned:
                warned = True
                log.warning("still waiting for a worker to start; another job may hold the cluster's cores or GPUs")

    def replace(self, actor: Actor) -> None:
        """Give up a lost actor. The next `wait` fills its slot again."""
        actor.kill()
        self.ready.remove(actor)
        self._refresh_at = 0.0

    def close(self) -> None:
        if self.backend.is_open():  # a forked child leaves its parent's actors alone
            for actor in [*self.ready, *self._starting]:
                actor.kill()

    def _fill_slots(self) -> None:
        self._refresh_at = time.monotonic() + REFRESH_SECONDS
        present = slots(self.backend.nodes(), self._device)
        if present and all(self._failures[slot] >= FAILED_STARTS for slot in present):
            raise ClusterError("every worker dies as it starts; the workers' logs say why")
        filled = {actor.slot for actor in [*self.ready, *self._starting]}
        for slot in present:
            if slot not in filled and self._failures[slot] < FAILED_STARTS:
                actor = self.backend.spawn(slot, self._reserve)
                self._starting[actor] = actor.call("start", self._build)

    def _admit(self, actor: Actor) -> None:
        slot = actor.slot
        try:
            result(self._starting.pop(actor))
        except ActorLost as error:
            actor.kill()
            self._failures[slot] += 1
            if self._failures[slot] == FAILED_STARTS:
                log.warning("going on without a worker on %s, where they die as they start: %s", slot.node.name, error)
        except InsearchError as error:
            actor.kill()
            raise error.about(f"the worker on {slot.node.name} can't start") from None
        else:
            self.ready.append(actor)
            self._failures[slot] = 0
