"""Searching on a cluster: each actor keeps some of the segments open, and answers for them.

A segment stays with its actor from one commit to the next, so that it stays in that node's page cache or on its GPU.
"""

import collections
import contextlib
import copy
import itertools
import logging
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from insearch.cluster import Cluster
from insearch.cluster.actors import Actor, ActorLost, result
from insearch.cluster.pool import Pool
from insearch.common.shared_setting import one_blas_thread
from insearch.errors import ClusterError, StoreError
from insearch.store.placement import Make, Placed, SegmentCache, ShardPlacement, Shards

log = logging.getLogger(__name__)

S = TypeVar("S")
T = TypeVar("T")

TRIES = 4
"""A search fails after this many tries have each lost an actor."""


class ShardServer:
    """The object in each actor. It holds shards by the key of their placement."""

    def __init__(self) -> None:
        self._shards: dict[int, Any] = {}
        self._cache = SegmentCache()

    def open(self, key: int, make: Make[Any], segments: Sequence[Placed], device: str) -> None:
        self._shards[key] = make(segments, device, self._cache)

    def drop(self, key: int) -> None:
        self._shards.pop(key, None)

    @one_blas_thread()
    def ask(self, key: int, method: Callable[..., T], arguments: Sequence[Any]) -> T:
        return method(self._shards[key], *arguments)


@dataclass
class Placement:
    """Some segments, opened on `actors` under `key`. They are dropped there once nothing refers to this object."""

    key: int
    actors: list[Actor]


class ClusterPlacement(ShardPlacement):
    """Places shards on a cluster, whose actors start at first use. Threads may share it."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__()
        self._cluster, self._lock, self._keys = cluster, threading.RLock(), itertools.count()
        self._pool: Pool | None = None
        self._shares: dict[int, dict[Actor, list[Placed]]] = {}
        """By a placement's key, the segments of each of its actors."""
        self._unused_keys: collections.deque[int] = collections.deque()

    def connect(self) -> None:
        self._actors()

    def close(self) -> None:
        with self._lock:
            if self._pool is not None:
                self._pool = None
                self._close_pool()

    def spread(self, make: Make[S], segments: Sequence[Placed], device: Any) -> Shards[S]:
        return RemoteShards(self, make, segments) if segments else super().spread(make, segments, device)

    def place(self, make: Make[Any], segments: Sequence[Placed], current: Placement | None) -> Placement:
        """Returns `current` if all its actors are alive. Otherwise it shares the segments out anew and opens them."""
        with self._lock:
            actors = self._actors()
            while self._unused_keys:
                for actor in self._shares.pop(key := self._unused_keys.popleft()).keys() & actors:
                    actor.call("drop", key)
            if current is not None and set(current.actors) <= set(actors):
                return current
            shares, key, device = self._share_out(segments, actors), next(self._keys), self._cluster.device
            self._shares[key], placement = shares, Placement(key, list(shares))
            weakref.finalize(placement, self._unused_keys.append, key)
            self.call("open", {actor: (key, make, own, device) for actor, own in shares.items()})
            return placement

    def call(self, method: str, arguments: Mapping[Actor, Sequence[Any]]) -> list[Any]:
        """Call several actors at once. If any are lost, replace them and raise `ActorLost`."""
        answers = []
        for actor, future in [(actor, actor.call(method, *own)) for actor, own in arguments.items()]:
            try:
                answers.append(result(future))
            except ActorLost:
                self._replace(actor)
            except StoreError as error:
                error.advice = error.advice or "each node needs the index, at the same path"
                raise error.about(f"on {actor.slot.node.name}") from None
        if len(answers) < len(arguments):
            raise ActorLost
        return answers

    def _actors(self) -> list[Actor]:
        with self._lock:
            if self._pool is None or not self._pool.backend.is_open():
                self._pool = Pool(self._cluster, ShardServer, reserve=False)
                self._close_pool = weakref.finalize(self, self._pool.close)
                self._pool.gather()
            self._pool.wait((), 0)
            return list(self._pool.ready)

    def _replace(self, actor: Actor) -> None:
        with self._lock:
            if self._pool is not None and actor in self._pool.ready:
                log.warning("the shards on %s were lost, and are opened again", actor.slot.node.name)
                self._pool.replace(actor)
                self._pool.gather()

    def _share_out(self, segments: Sequence[Placed], actors: Sequence[Actor]) -> dict[Actor, list[Placed]]:
        """An open segment keeps its actor. The others go, the largest first, to the actor that has the fewest bytes."""
        held = [(actor, own) for shares in self._shares.values() for actor, own in shares.items() if actor in actors]
        homes = {segment.path: actor for actor, own in held for segment in own}
        try:
            sizes = {segment.path: segment.path.stat().st_size for segment in segments}
        except OSError as error:
            raise StoreError(f"can't read {error.filename}: {error.strerror}") from error
        load = dict.fromkeys(actors, 0)
        for path in sorted(sizes, key=lambda path: (path not in homes, -sizes[path])):
            load[homes.setdefault(path, min(load, key=load.__getitem__))] += sizes[path]
        return {actor: own for actor in actors if (own := [one for one in segments if homes[one.path] is actor])}


class RemoteShards:
    def __init__(self, cluster: ClusterPlacement, make: Make[Any], segments: Sequence[Placed]) -> None:
        self._cluster, self._make, self._segments = cluster, make, segments
        self._placement: Placement | None = None
        with contextlib.suppress(ActorLost):  # open them now, while the actors still have the last commit's segments
            self._placement = cluster.place(make, segments, None)

    def ask(self, method: Callable[..., T], *arguments: Any) -> list[T]:
        for _ in range(TRIES):
            with contextlib.suppress(ActorLost):
                self._placement = placement = self._cluster.place(self._make, self._segments, self._placement)
                answers = self._cluster.call("ask", dict.fromkeys(placement.actors, (placement.key, method, arguments)))
                return copy.deepcopy(answers)  # Ray's arrays are read-only
        raise ClusterError(f"one search lost {TRIES} actors in a row; the workers' logs say why")
