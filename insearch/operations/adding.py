"""One call of `Index.add`, from the lock to the report."""

import contextlib
import itertools
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from insearch.analysis.concepts.library import Concepts
from insearch.channel_set import ChannelSet, ChannelsInRun
from insearch.channels.base import FileBatch
from insearch.cluster import Cluster
from insearch.common.progress import Progress
from insearch.errors import InputError
from insearch.indexing.batches import Batching
from insearch.indexing.executor import Executor, LocalExecutor
from insearch.indexing.indexer import Indexer, Report
from insearch.indexing.pipeline import Pipeline
from insearch.indexing.plan import Media, Plan, read_table
from insearch.media.picture import FilePath
from insearch.operations.removal import finish_erasing
from insearch.store.reader import absolute
from insearch.store.writer import writing


class Request(NamedTuple):
    """The arguments of `Index.add`."""

    media: Media | Iterable[Media] | None
    """None stands for the indexed files that lack one of the channels."""
    device: str
    shots: FilePath | None = None
    collection: FilePath | None = None
    retrain: bool = False
    transcribe: bool = False
    only_under: Sequence[FilePath] | None = None
    cluster: Cluster | None = None


def add(folder: Path, channels: ChannelSet, concepts: Concepts, request: Request, progress: Progress) -> Report:
    began, cluster = time.perf_counter(), request.cluster
    table = read_table(request.shots, request.collection)
    if request.transcribe and "speech" not in channels.chosen:
        raise InputError("transcribing needs the speech channel; name it among the channels")
    folders = None if request.only_under is None else [absolute(one) for one in request.only_under]
    with writing(folder) as writer:
        finish_erasing(writer, channels.device, progress)
        # A cluster's driver only identifies the models, and leaves the GPUs to the workers.
        own = channels if cluster is None else ChannelSet(channels.configuration, list(channels.chosen), "cpu")
        run = own.begin(writer)
        plan = Plan(writer, table, folders)
        if request.media is None:
            plan.add_lacking(channels.chosen)
        else:
            plan.add_all(request.media)
        if request.retrain:
            _retrain(plan, run)
        with _executor(plan, channels, run, request, progress) as executor:
            report = Indexer(writer, executor, run.running, run.lacking, progress).run(plan)
        for name, channel in run.afterwards.items():
            paths = [*plan.sources, *writer.videos_among(plan.unchanged.values())]
            problems = channel.read_files(writer, FileBatch(paths, request.transcribe, folders, progress))
            writer.note_covered(name, itertools.chain(plan.sources, plan.unchanged))
            writer.commit()
            report.channels.append(name)
            report.warnings = sorted(report.warnings + problems)
        concepts.refresh(writer, progress)
    report.missing, report.seconds = run.missing, time.perf_counter() - began
    return report


def _retrain(plan: Plan, run: ChannelsInRun) -> None:
    for name, channel in run.running.items():
        if (again := channel.store.retrain(plan.writer.storage(name))) and run.built:
            others = " and ".join(run.built)
            raise InputError(f"retraining reads the media again, which would lose {others}; run every channel")
        plan.add_again(again)


def _executor(
    plan: Plan, channels: ChannelSet, run: ChannelsInRun, request: Request, progress: Progress
) -> contextlib.AbstractContextManager[Executor]:
    if request.cluster is None:
        media = channels.sections["media"]
        pipeline = Pipeline(media, Batching.of(request.device, media.max_side))
        return contextlib.nullcontext(LocalExecutor(plan.writer, pipeline, progress))
    from insearch.cluster.executor import cluster_executor

    if decoded := next((source.path for source in plan.sources.values() if source.decoded), None):
        raise InputError(f"a cluster's workers read files, and {decoded} is in memory; add it without a cluster")
    return cluster_executor(request.cluster, plan.writer, channels.configuration, list(run.running), progress)
