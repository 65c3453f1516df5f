"""The two halves of an indexing run, which can be combined freely.

An `Executor` does the heavy work of reading files and writing segments, on this process's threads or on a cluster's
workers. A `CatalogueWriter` says which documents each keyframe belongs to, and records the results in the catalogue.
"""

import abc
import contextlib
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import ClassVar

import numpy as np

from insearch.channels.base import Channel
from insearch.common.progress import Progress
from insearch.indexing.pipeline import Event, Extracted, Pipeline
from insearch.indexing.plan import Source, rounds
from insearch.store.writer import NewKeyframe, Writer

COMMIT_SECONDS = 15
"""Extracted features wait no longer than this to be stored, which bounds what an interruption loses."""

Place = tuple[int, int, int]
"""A row of a segment's `documents`: the ids of a keyframe and its file, and its shot's number."""
Channels = Mapping[str, Channel]


class CatalogueWriter:
    """By default it ignores events, and gives keyframes to no document."""

    adds_keyframes: ClassVar[bool] = False
    """Whether the keyframes are new to the catalogue, which then gives them their ids."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer

    def watch(self, source: Source, event: Event) -> None:
        """Called with `Opened` and `Advanced` as they happen, before anything of the file is stored."""

    def places(self, source: Source, keyframe: Extracted) -> Sequence[Place]:
        """The documents that get a keyframe's features. Called again if a worker loses those features."""
        return []

    def note(self, source: Source, event: Event) -> None:
        """Record an event. Called once for each, in its file's order, when the keyframes up to it are stored."""

    def commit(self) -> None:
        self._writer.commit()


class Executor(abc.ABC):
    def prepare(self, sources: Collection[Source], channels: Channels) -> None:  # noqa: B027
        """Called before reading, with all the files that the channels are about to get."""

    def rounds(self, sources: Iterable[Source]) -> Iterable[Sequence[Source]]:
        """Divide the files into groups. The channels may train and merge between two groups."""
        return rounds(sources)

    @abc.abstractmethod
    def read(self, sources: Sequence[Source], channels: Channels, catalogue: CatalogueWriter) -> None:
        """Extract, store and commit."""

    @abc.abstractmethod
    def train_and_merge(self, channels: Channels, last: bool) -> None:
        """Let the channels train, and commit."""

    @abc.abstractmethod
    def stages(self) -> dict[str, float]:
        """The CPU seconds that each stage has taken so far."""


class LocalExecutor(Executor):
    def __init__(self, writer: Writer, pipeline: Pipeline, progress: Progress) -> None:
        self._writer, self._pipeline, self._progress = writer, pipeline, progress

    def read(self, sources: Sequence[Source], channels: Channels, catalogue: CatalogueWriter) -> None:
        batch: list[tuple[Place, Extracted]] = []
        unnoted: list[tuple[Source, Event]] = []

        def commit() -> float:
            with self._pipeline.stopwatch.stage("storing"):
                store(self._writer, channels, batch, catalogue.adds_keyframes)
                for source, event in unnoted:
                    catalogue.note(source, event)
                catalogue.commit()
            batch.clear()
            unnoted.clear()
            return time.monotonic() + COMMIT_SECONDS

        due = time.monotonic() + COMMIT_SECONDS
        with contextlib.closing(self._pipeline.extract(sources, channels)) as events:
            for source, event in events:
                catalogue.watch(source, event)
                unnoted.append((source, event))
                if isinstance(event, Extracted):
                    batch += [(place, event) for place in catalogue.places(source, event)]
                if len(batch) >= self._pipeline.commit_keyframes or time.monotonic() > due:
                    due = commit()
        commit()

    def train_and_merge(self, channels: Channels, last: bool) -> None:
        with self._pipeline.stopwatch.stage("training", time.process_time):
            for name, channel in channels.items():
                channel.store.train_and_merge(self._writer.storage(name), self._progress, last=last)
        self._writer.commit()

    def stages(self) -> dict[str, float]:
        return self._pipeline.stopwatch.seconds()


def store(writer: Writer, channels: Channels, batch: Sequence[tuple[Place, Extracted]], new: bool) -> None:
    """Give each channel its features of a batch. `new` keyframes enter the catalogue first."""
    if not batch:
        return
    if new:
        documents = writer.add_keyframes(
            [
                NewKeyframe(file, shot, one.frame, one.time, *one.size, one.thumbnail, one.corner)
                for (_, file, shot), one in batch
            ]
        )
    else:
        documents = np.array([place for place, _ in batch], np.int64)
    for name, channel in channels.items():
        channel.store.add(writer.storage(name), documents, [one.features[name] for _, one in batch])
