"""A cluster as the indexer's executor: what it samples, and how files become jobs.

A small collection trains its vocabularies once, at the end. A large one trains them at the start, on frames at even
steps through the whole collection, which are so extracted twice. Neither depends on the number of workers.
"""

import collections
import contextlib
import hashlib
import logging
import math
import os
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from insearch.cluster import Cluster
from insearch.cluster.actors import ActorLost, result
from insearch.cluster.dispatch import Dispatch
from insearch.cluster.group import WorkerGroup
from insearch.cluster.jobs import Answer, Divide, Job, Measure, Sample
from insearch.cluster.worker import Setup
from insearch.common.progress import Progress
from insearch.config import Configuration
from insearch.indexing.executor import CatalogueWriter, Channels, Executor, Place
from insearch.indexing.pipeline import Extracted, is_video
from insearch.indexing.plan import Source, rounds
from insearch.models.files import models_folder
from insearch.store.staging import StagingArea
from insearch.store.writer import Writer

log = logging.getLogger(__name__)

SECONDS_PER_KEYFRAME = 2.0
"""A guess, by which a video's keyframes are estimated from its length."""
BYTES_PER_SECOND = 500_000
"""A guess, by which a video's length is estimated if its header doesn't give it."""
SAMPLED_FROM = 2
SAMPLE_SHARE = 1 / 3
"""The size of the smallest collection that is sampled, and of the sample, as multiples of a channel's training size."""
FRAMES_PER_JOB = 32
"""How many frames of the sample one job takes from a video."""
PART_SECONDS = (60, 1200)
"""The seconds in the shortest and the longest part of a video."""
PARTS_PER_WORKER = 4
"""Long videos are divided so that each worker's share of the work is at least this many jobs."""
ROUNDS_IN_ONE = 64
"""How many of one process's rounds make a cluster's, at the end of which all workers wait for the slowest."""


@contextlib.contextmanager
def cluster_executor(
    cluster: Cluster, writer: Writer, configuration: Configuration, channels: Sequence[str], progress: Progress
) -> Iterator[Executor]:
    """Start workers that run these channels, and end them afterwards."""
    progress("starting the workers", 0)
    with contextlib.closing(StagingArea(writer)) as staging:
        models = writer.settings()["models"]
        setup = Setup(configuration, channels, cluster.device, models, models_folder(), staging.folder)
        group = WorkerGroup(cluster, writer, staging, setup)
        with contextlib.closing(group.pool):
            group.pool.gather()
            slots = [actor.slot for actor in group.pool.ready]
            gpus, cores = sum(slot.gpu is not None for slot in slots), sum(slot.cores for slot in slots)
            log.info("workers: %d, with %d GPUs and %d cores", len(slots), gpus, cores)
            progress("starting the workers", 1)
            yield ClusterExecutor(group, writer, progress)


class ClusterExecutor(Executor):
    def __init__(self, group: WorkerGroup, writer: Writer, progress: Progress) -> None:
        self._group, self._writer, self._progress = group, writer, progress
        self._seconds: dict[str, float] = {}
        self._rounds_in_one, self._began = 1, time.process_time()

    def prepare(self, sources: Collection[Source], channels: Channels) -> None:
        """Train on a sample, if the collection is large. A smaller one is trained on whole, at the end."""
        sizes = {name: channel.store.training_size(self._writer.storage(name)) for name, channel in channels.items()}
        may_train_later = self._group.takes_turns({name: channels[name] for name in channels if not sizes[name]})
        self._rounds_in_one = 1 if may_train_later else ROUNDS_IN_ONE
        if not any(sizes.values()):
            return
        ordered = sorted(sources, key=_shuffled)
        self._measure(ordered)
        keyframes = np.array([max(self._length(source) / SECONDS_PER_KEYFRAME, 1) for source in ordered])
        if sampled := {name: size for name, size in sizes.items() if 0 < SAMPLED_FROM * size <= keyframes.sum()}:
            jobs = list(self._sample(ordered, keyframes, math.ceil(SAMPLE_SHARE * max(sampled.values()))))
            file = self._writer.begin_file("", "", None, None, None, None)
            self._run("sampling", jobs, {name: channels[name] for name in sampled}, _Sampler(self._writer, file))
            self._group.train(list(sampled), False, file, self._progress)
            self._writer.abandon_file(file)
            self._writer.commit()

    def _sample(self, sources: Sequence[Source], keyframes: np.ndarray, size: int) -> Iterator[Job]:
        """Jobs that take `size` pictures, at even steps through the estimated `keyframes` of the sources."""
        ends = keyframes.cumsum()
        steps = (np.arange(size) + 0.5) * ends[-1] / size
        owners = np.searchsorted(ends, steps)
        for owner in np.unique(owners).tolist():
            if not self._length(source := sources[owner]):
                yield Job(source)
                continue
            times = ((1 - (ends[owner] - steps[owners == owner]) / keyframes[owner]) * self._length(source)).tolist()
            yield from (
                Sample(source, times=tuple(times[at : at + FRAMES_PER_JOB]))
                for at in range(0, len(times), FRAMES_PER_JOB)
            )

    def rounds(self, sources: Iterable[Source]) -> Iterator[Sequence[Source]]:
        """The files are shuffled, so that a channel which trains between rounds sees all of the collection."""
        small = list(rounds(sorted(sources, key=_shuffled)))
        for at in range(0, len(small), self._rounds_in_one):
            yield [source for some in small[at : at + self._rounds_in_one] for source in some]

    def read(self, sources: Sequence[Source], channels: Channels, catalogue: CatalogueWriter) -> None:
        parts = self._divide(sources) if self._group.size() > 1 else {}
        ordered = sorted(sources, key=lambda source: (-self._length(source), source.path))
        files = [[Job(one, part) for part in parts.get(one.path, [None])] for one in ordered]
        Dispatch(self._group, files, channels, catalogue).run()

    def _divide(self, sources: Sequence[Source]) -> dict[str, Any]:
        """The parts of the videos that would keep one worker busy after the others."""
        self._measure(sources)
        total = sum(max(self._length(one), SECONDS_PER_KEYFRAME) for one in sources)
        share = max(total / (PARTS_PER_WORKER * self._group.size()), PART_SECONDS[0])
        long = [one for one in sources if one.keyframes is None and self._length(one) > 1.5 * share]
        found = self._ask("dividing videos", [Divide(one, seconds=min(share, PART_SECONDS[1])) for one in long])
        return {path: parts for path, parts in found.items() if len(parts) > 1}

    def _measure(self, sources: Sequence[Source]) -> None:
        unknown = [source for source in sources if is_video(source) and source.path not in self._seconds]
        found = self._ask("measuring videos", [Measure(source) for source in unknown])
        self._seconds |= {one.path: found.get(one.path) or (one.size or 0) / BYTES_PER_SECOND for one in unknown}

    def _length(self, source: Source) -> float:
        return self._seconds.get(source.path, 0)

    def _ask(self, stage: str, jobs: Sequence[Job]) -> dict[str, Any]:
        """Returns what the jobs found, by path. A file that fails has no answer, and is reported when it is read."""
        listener = _Listener(self._writer)
        self._run(stage, jobs, {}, listener)
        return listener.answers

    def _run(self, stage: str, jobs: Sequence[Job], channels: Channels, catalogue: CatalogueWriter) -> None:
        if jobs:
            dispatch = Dispatch(self._group, [[job] for job in jobs], channels, catalogue)
            dispatch.run(lambda left: self._progress(stage, 1 - left / len(jobs)))

    def train_and_merge(self, channels: Channels, last: bool) -> None:
        self._group.train(list(channels), last, None, self._progress)
        self._writer.commit()

    def stages(self) -> dict[str, float]:
        seconds: dict[str, float] = collections.defaultdict(float, driver=time.process_time() - self._began)
        for call in [actor.call("stages") for actor in self._group.pool.ready]:
            with contextlib.suppress(ActorLost):
                for name, spent in result(call).items():
                    seconds[name] += spent
        return dict(seconds)


class _Sampler(CatalogueWriter):
    """Gives all keyframes to one file that is never finished, so no search finds them."""

    def __init__(self, writer: Writer, file: int) -> None:
        super().__init__(writer)
        self._file, self._count = file, 0

    def places(self, source: Source, keyframe: Extracted) -> Sequence[Place]:
        self._count += 1
        return [(-self._count, self._file, self._count)]


class _Listener(CatalogueWriter):
    """Collects what each job gives as its `Answer`, and writes nothing."""

    def __init__(self, writer: Writer) -> None:
        super().__init__(writer)
        self.answers: dict[str, Any] = {}

    def note(self, source: Source, event: Any) -> None:
        if isinstance(event, Answer):
            self.answers[source.path] = event.value


def _shuffled(source: Source) -> bytes:
    return hashlib.sha256(os.fsencode(source.name)).digest()
