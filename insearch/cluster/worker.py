"""One GPU's or one node's share of indexing. It holds what it extracts until it is told where that belongs."""

import collections
import contextlib
import dataclasses
import faulthandler
import os
import queue
import socket
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from insearch.cluster.jobs import Events, Ticket
from insearch.errors import ClusterError, MediaError
from insearch.indexing.batches import Pace
from insearch.indexing.executor import Place, store
from insearch.indexing.libraries import single_threaded
from insearch.indexing.pipeline import Ended, Extracted, Pipeline, Round, most_videos
from insearch.indexing.plan import Source
from insearch.native.device import set_threads
from insearch.presets import Configuration
from insearch.roster import Models, Roster
from insearch.store.staging import Changes, Lease, StagedWriter

REPORT_SECONDS = 0.5
PHOTOS_AHEAD = 8
"""For each keyframe that the channels have at once. Half of them outlast the asking for more."""


class Brief(NamedTuple):
    """What all workers of a run are to use."""

    configuration: Configuration
    channels: Sequence[str]
    device: str


class Setup(NamedTuple):
    brief: Brief
    models: Models
    models_folder: Path | None
    """The driver's INSEARCH_MODELS, for a worker that has none."""
    cores: int
    crash_file: Path
    """In the index's folder. A fatal signal leaves it with content, which tells a crash from a kill."""


class Capacity(NamedTuple):
    heavy_jobs: int
    light_jobs: int
    commit_keyframes: int


class Unseen(NamedTuple):
    """An event: this worker doesn't find the file as it was listed."""

    host: str


class Worker:
    """One `exchange` may run beside one `store`."""

    def __init__(self, setup: Setup) -> None:
        self._held = contextlib.ExitStack()  # for the life of the process
        try:
            faulthandler.enable(self._held.enter_context(setup.crash_file.open("w")))
        except OSError as error:
            raise ClusterError(
                f"it can't write in {setup.crash_file.parents[2]} ({error.strerror}); "
                "every node needs the index's folder, at the same path"
            ) from error
        if setup.models_folder:
            os.environ.setdefault("INSEARCH_MODELS", str(setup.models_folder))
        set_threads(max(setup.cores, 1))
        self._held.enter_context(single_threaded())
        self._roster = Roster(*setup.brief)
        for name in setup.brief.channels:
            self._roster.check(name, setup.models)
        media = self._roster.sections["media"]
        self._pipeline = Pipeline(media, Pace.of(setup.brief.device, media.max_side))
        self._round: Round[Ticket] | None = None
        self._channels: Mapping[str, Any] = {}
        self._features: dict[int, collections.deque[Extracted]] = {}
        self._reading: set[int] = set()
        self._progress: tuple[str, float] | None = None

    def begin(self, channels: Sequence[str], videos: int) -> Capacity:
        """Start a round of jobs, with about so many `videos` among this worker's."""
        self._end()
        self._channels = {name: self._roster.visual[name] for name in channels}
        self._round = Round(self._pipeline, self._channels, self._events, videos)
        return Capacity(most_videos(), PHOTOS_AHEAD * self._pipeline.pace.at_once, self._pipeline.commit_keyframes)

    def _end(self) -> None:
        self._features, self._reading = {}, set()
        if self._round is not None:
            self._round.close()
            self._round = None

    def _events(self, ticket: Ticket, *arguments: Any) -> Events:
        if not is_as_listed(ticket.job.source):
            yield Unseen(socket.gethostname())
            if ticket.done or ticket.job.part:
                raise MediaError(ticket.job.source.path, "it changed while it was being read")
        with contextlib.closing(ticket.events(*arguments)) as events:
            for event in events:
                if ticket.number not in self._features:
                    return
                yield event

    def exchange(self, tickets: Sequence[Ticket], void: Sequence[int]) -> list[tuple[int, Any]]:
        """Take on `tickets`, and forget the `void` ones. Returns events without their features, by ticket: those of
        the next moment, or fewer if there is room for more jobs."""
        assert self._round is not None
        for ticket in tickets:
            self._features[ticket.number] = collections.deque()
            self._reading.add(ticket.number)
            self._round.submit(ticket, ticket.job.is_heavy)
        for number in void:
            self._features.pop(number, None)
        events, low, until = [], len(self._reading) // 2, time.monotonic() + REPORT_SECONDS
        with contextlib.suppress(queue.Empty):
            while len(self._reading) > low and (left := until - time.monotonic()) > 0:
                ticket, event = self._round.take(left)
                if isinstance(event, Extracted):
                    self._features.get(ticket.number, collections.deque()).append(event)
                    event = dataclasses.replace(event, thumbnail=b"", features={})
                events.append((ticket.number, event))
                if isinstance(event, Ended):
                    self._reading.remove(ticket.number)
                    if ticket.job.is_heavy:
                        break
        return events

    def store(self, lease: Lease, keyframes: Sequence[tuple[int, Sequence[Place]]], new: bool) -> Changes:
        """Each of `keyframes` is a ticket, and the places of the oldest keyframe that is held for it."""
        batch = []
        for number, places in keyframes:
            keyframe = self._features[number].popleft()
            batch += [(place, keyframe) for place in places]
        with self._pipeline.stopwatch.stage("storing"), contextlib.closing(StagedWriter(lease)) as writer:
            store(writer, self._channels, batch, new)
            return writer.changes()

    def train(self, lease: Lease, name: str, last: bool, sample: int | None) -> Changes:
        """Settle a channel, or freeze it with a `sample`."""
        self._end()
        channel, self._progress = self._roster.visual[name], None
        with (
            self._pipeline.stopwatch.stage("training", time.process_time),
            contextlib.closing(StagedWriter(lease)) as writer,
        ):
            if sample is None:
                channel.settle(writer.shelf(name), self._note_progress, last=last)
            else:
                channel.freeze(writer.shelf(name), sample, self._note_progress)
            return writer.changes()

    def _note_progress(self, stage: str, fraction: float) -> None:
        self._progress = stage, fraction

    def progress(self) -> tuple[str, float] | None:
        """Of `train`."""
        return self._progress

    def stages(self) -> dict[str, float]:
        return self._pipeline.stopwatch.seconds()


def is_as_listed(source: Source) -> bool:
    try:
        return os.access(source.path, os.R_OK) and Path(source.path).stat().st_size == source.size
    except OSError:
        return False
