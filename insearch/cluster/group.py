"""The workers of one run, and what each may see of the index."""

import contextlib
import itertools
import logging
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from insearch.cluster.link import Actor, Link, Lost, result
from insearch.cluster.pool import Pool, Seat
from insearch.cluster.worker import Brief, Setup, Worker
from insearch.errors import ClusterError
from insearch.indexing.executor import Channels
from insearch.models.files import models_folder
from insearch.progress import Progress
from insearch.store.staging import Changes, Lease, StagingArea
from insearch.store.writer import Writer

log = logging.getLogger(__name__)

FUTILE_LOSSES = 6
"""For each worker, while nothing gets done, after which the run ends."""


class WorkerGroup:
    def __init__(self, link: Link, writer: Writer, staging: StagingArea, brief: Brief) -> None:
        self._writer, self._staging, self._numbers = writer, staging, itertools.count()
        self._crash_files: dict[Seat, Path] = {}
        self._own: dict[Actor, set[int]] = {}
        """The segments that each has written, and may merge."""
        self._futile = 0
        self._setup = (brief, writer.settings()["models"], models_folder())
        self.pool = Pool(link, brief.device, self._guest, reserve=True)

    def _guest(self, seat: Seat) -> Sequence[Any]:
        self._crash_files[seat] = self._staging.folder / f"crash-{next(self._numbers)}"
        return Worker, Setup(*self._setup, seat.cores, self._crash_files[seat])

    def size(self) -> int:
        return max(len(self.pool.ready), 1)

    def takes_turns(self, channels: Channels) -> bool:
        """Whether only one worker at a time may store."""
        return any(channel.basis(self._writer.shelf(name)) is None for name, channel in channels.items())

    def lend(self, actor: Actor, channels: Channels, keyframes: int) -> Lease:
        bases = {name: channel.basis(self._writer.shelf(name)) for name, channel in channels.items()}
        shared = {segment.id for basis in bases.values() for segment in basis or ()}
        whole = [name for name, basis in bases.items() if basis is None]
        return self._staging.lend(whole, shared | self._own.get(actor, set()), keyframes)

    def adopt(self, actor: Actor, lease: Lease, changes: Changes) -> None:
        added = self._staging.adopt(lease, changes)
        self._own[actor] = (self._own.get(actor, set()) & changes.facts.keys()) | added

    def got_further(self) -> None:
        self._futile = 0

    def dismiss(self, actor: Actor, lease: Lease | None) -> bool:
        """Give up a lost worker. Returns whether it crashed, as opposed to being killed or cut off."""
        seat = next(seat for seat, one in self.pool.ready.items() if one is actor)
        crashed = False
        with contextlib.suppress(OSError):
            crashed = self._crash_files[seat].read_bytes() != b""
        self._futile += 1
        if self._futile > FUTILE_LOSSES * len(self._crash_files):
            raise ClusterError(f"{self._futile} workers were lost with nothing done; Ray's logs on the nodes say why")
        log.warning("a worker on %s %s; its work is done again", seat.node.name, "crashed" if crashed else "was lost")
        self.pool.dismiss(actor)
        self._own.pop(actor, None)
        if lease is not None:
            self._staging.cancel(lease)
        return crashed

    def train(self, names: Sequence[str], last: bool, sample: int | None, progress: Progress) -> None:
        """`Worker.train` for each channel, on as many workers."""
        self._own.clear()
        waiting, running = list(names), dict[Actor, tuple[str, Lease, Future[bytes]]]()
        while waiting or running:
            for actor in [actor for actor in self.pool.ready.values() if actor not in running][: len(waiting)]:
                lease = self._staging.lend([name := waiting.pop(0)])
                running[actor] = name, lease, actor.call("train", lease, name, last, sample)
            self.pool.wait([future for _, _, future in running.values()])
            for actor, (name, lease, future) in list(running.items()):
                if future.done():
                    del running[actor]
                    try:
                        self._staging.adopt(lease, result(future))
                    except Lost:
                        self.dismiss(actor, lease)
                        waiting.append(name)
            with contextlib.suppress(Lost):
                if running and (reached := result(next(iter(running)).call("progress"))):
                    progress(*reached)

    def stages(self) -> list[dict[str, float]]:
        """Of the workers that are left."""
        found = []
        for future in [actor.call("stages") for actor in self.pool.ready.values()]:
            with contextlib.suppress(Lost):
                found.append(result(future))
        return found
