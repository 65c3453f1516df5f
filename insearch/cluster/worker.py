"""One GPU's or one node's share of indexing. It holds what it extracts until the driver says where that belongs."""

import collections
import contextlib
import dataclasses
import faulthandler
import itertools
import os
import queue
import secrets
import socket
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from insearch.channel_set import ChannelSet, Models
from insearch.cluster.jobs import Events, Job
from insearch.common.shared_setting import single_threaded
from insearch.config import Configuration
from insearch.errors import ClusterError, MediaError
from insearch.indexing.batches import Batching
from insearch.indexing.executor import Channels, Place, store
from insearch.indexing.pipeline import Ended, Extracted, Opened, Pipeline, Round, most_videos
from insearch.indexing.plan import Source
from insearch.store.staging import Changes, Lease, StagedWriter

REPORT_SECONDS = 0.5
"""How long a worker collects events before it replies."""
PHOTOS_AHEAD = 8
"""Photos queued for each keyframe that is extracted at once. The worker asks for more when half of them are left."""


class Setup(NamedTuple):
    """What every worker of a run is built from."""

    configuration: Configuration
    channels: Sequence[str]
    device: str
    models: Models
    """The models that the index records, which a worker's must equal."""
    models_folder: Path | None
    """The driver's INSEARCH_MODELS, for a worker that has none."""
    staging_folder: Path


class Profile(NamedTuple):
    """What a worker tells the driver about itself."""

    heavy_jobs: int
    light_jobs: int
    commit_keyframes: int
    crash_file: Path
    """A fatal signal writes a traceback here, by which the driver tells a crash from a kill."""


class Ticket(NamedTuple):
    """One try at a job. Earlier tries have already put its first `done` events in the index."""

    number: int
    job: Job
    done: int


class Unseen(NamedTuple):
    """The event by which a worker says that it doesn't find a file as the driver listed it."""

    host: str


class Worker:
    """The object in each indexing actor. One call of `exchange` may run beside one of `store`."""

    def __init__(self, setup: Setup) -> None:
        self._held = contextlib.ExitStack()  # for the life of the process
        self._crash_file = setup.staging_folder / f"crash-{secrets.token_hex(8)}"
        try:
            faulthandler.enable(self._held.enter_context(self._crash_file.open("w")))
        except OSError as error:
            raise ClusterError(
                f"it can't write in {setup.staging_folder.parents[1]} ({error.strerror}); "
                "every node needs the index's folder, at the same path"
            ) from error
        if setup.models_folder:
            os.environ.setdefault("INSEARCH_MODELS", str(setup.models_folder))
        self._held.enter_context(single_threaded())
        self._channel_set = ChannelSet(setup.configuration, setup.channels, setup.device)
        for name in setup.channels:
            self._channel_set.check(name, setup.models)
        media = self._channel_set.sections["media"]
        self._pipeline = Pipeline(media, Batching.of(setup.device, media.max_side))
        self._round: Round[Ticket] | None = None
        self._channels: Channels = {}
        self._features: dict[int, collections.deque[Extracted]] = {}
        """By ticket, the keyframes that are waiting to be stored."""
        self._reading: set[int] = set()
        self._progress: tuple[str, float] | None = None

    def begin(self, channels: Sequence[str], videos: int) -> Profile:
        """Start a round of jobs, in which this worker will get about this many `videos`."""
        self._end_round()
        self._channels, pipeline = {name: self._channel_set.chosen[name] for name in channels}, self._pipeline
        self._round = Round(pipeline, self._channels, self._events, videos)
        return Profile(
            most_videos(), PHOTOS_AHEAD * pipeline.batching.at_once, pipeline.commit_keyframes, self._crash_file
        )

    def _end_round(self) -> None:
        self._features, self._reading = {}, set()
        if self._round is not None:
            self._round.close()
            self._round = None

    def _events(self, ticket: Ticket, *arguments: Any) -> Events:
        job, counted = ticket.job, itertools.count()
        if not is_as_listed(job.source):
            yield Unseen(socket.gethostname())
            if ticket.done or job.part:
                raise MediaError(job.source.path, "it changed while it was being read")
        with contextlib.closing(job.events(*arguments)) as events:
            for event in events:
                if ticket.number not in self._features:  # it has been cancelled
                    return
                if isinstance(event, Opened) or next(counted) >= ticket.done:
                    yield event

    def exchange(self, tickets: Sequence[Ticket], cancelled: Sequence[int]) -> list[tuple[int, Any]]:
        """Start on `tickets`, and forget the `cancelled` ones. Returns new events by ticket, without their features.

        It returns after `REPORT_SECONDS`, or as soon as there is room for more jobs.
        """
        assert self._round is not None
        for ticket in tickets:
            self._features[ticket.number] = collections.deque()
            self._reading.add(ticket.number)
            self._round.submit(ticket, ticket.job.is_heavy)
        for number in cancelled:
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
        """Write segments. Each of `keyframes` is a ticket, and the documents of its oldest waiting keyframe."""
        batch = []
        for number, places in keyframes:
            keyframe = self._features[number].popleft()
            batch += [(place, keyframe) for place in places]
        with self._pipeline.stopwatch.stage("storing"), contextlib.closing(StagedWriter(lease)) as writer:
            store(writer, self._channels, batch, new)
            return writer.changes()

    def train(self, lease: Lease, name: str, last: bool, sample: int | None) -> Changes:
        """Let a channel train and merge. With a `sample`, it trains once and for all on the file of that id."""
        self._end_round()
        channel, self._progress = self._channel_set.chosen[name], None
        with (
            self._pipeline.stopwatch.stage("training", time.process_time),
            contextlib.closing(StagedWriter(lease)) as writer,
        ):
            if sample is None:
                channel.store.train_and_merge(writer.storage(name), self._note_progress, last=last)
            else:
                channel.store.freeze(writer.storage(name), sample, self._note_progress)
            return writer.changes()

    def _note_progress(self, stage: str, fraction: float) -> None:
        self._progress = stage, fraction

    def progress(self) -> tuple[str, float] | None:
        """The stage and the fraction that `train` has reached."""
        return self._progress

    def stages(self) -> dict[str, float]:
        return self._pipeline.stopwatch.seconds()


def is_as_listed(source: Source) -> bool:
    try:
        return os.access(source.path, os.R_OK) and Path(source.path).stat().st_size == source.size
    except OSError:
        return False
