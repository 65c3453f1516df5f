"""Gives a channel to files that were indexed without it, from the keyframes that they already have."""

import collections
import contextlib
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from insearch.channels.base import Channel
from insearch.errors import Problem
from insearch.indexing.pipeline import Ended, Extracted, Pipeline
from insearch.indexing.plan import Plan, Source, rounds
from insearch.progress import Progress
from insearch.store.shelf import FILE, KEYFRAME
from insearch.store.writer import Writer


class Filler:
    """One run over the unchanged files of a plan. Commits note how far each file has come, so a killed run resumes."""

    def __init__(self, writer: Writer, pipeline: Pipeline, channels: Mapping[str, Channel], progress: Progress) -> None:
        self._writer, self._pipeline, self._channels, self._progress = writer, pipeline, channels, progress
        self._batch: list[tuple[Sequence[int], dict[str, Any]]] = []
        self._finished: list[int] = []
        self.filled: set[str] = set()
        self.problems: list[Problem] = []

    def run(self, plan: Plan) -> None:
        wanted = collections.defaultdict(list)
        for gap in self._writer.lacking():
            if gap.channel in self._channels and gap.path in plan.unchanged:
                wanted[gap.path, gap.done].append(gap.channel)
        groups = collections.defaultdict(list)
        for (path, done), names in wanted.items():
            groups[tuple(names), done].append(Source(path, plan.unchanged[path].name, plan.unchanged[path].size))
        for (group, done), sources in groups.items():
            channels, count = {name: self._channels[name] for name in group}, 0
            for some in rounds(sources):
                waiting = {one.path: self._writer.keyframes_after(plan.unchanged[one.path].id, done) for one in some}
                self._fill(channels, plan, waiting, (count, len(some), len(sources)))
                count += len(some)
                with self._pipeline.stopwatch.stage("training", time.process_time):
                    for name, channel in channels.items():
                        channel.settle(self._writer.shelf(name), self._progress, last=False)

    def _fill(
        self,
        channels: Mapping[str, Channel],
        plan: Plan,
        waiting: Mapping[str, dict[int, list[tuple[int, int, int]]]],
        share: tuple[int, int, int],
    ) -> None:
        """`waiting` has each file's keyframes by frame; `share` counts the files before these, these, and all."""
        sources = [Source(path, path, keyframes=frozenset(frames)) for path, frames in waiting.items()]
        total, done = sum(map(len, waiting.values())), 0
        with contextlib.closing(self._pipeline.extract(sources, channels)) as events:
            for source, event in events:
                if isinstance(event, Extracted):
                    self._batch += [(document, event.features) for document in waiting[source.path].pop(event.frame)]
                    done += 1
                    self._progress(f"adding {' and '.join(channels)}", (share[0] + share[1] * done / total) / share[2])
                elif isinstance(event, Ended) and waiting[source.path]:
                    cause = event.failure or "some of its keyframes can't be decoded"
                    self.problems.append(Problem(source.path, f"it still lacks {' and '.join(channels)}: {cause}"))
                elif isinstance(event, Ended):
                    self._finished.append(plan.unchanged[source.path].id)
                    self.filled.add(source.path)
                if len(self._batch) >= self._pipeline.commit_keyframes:
                    self._commit(channels)
        self._commit(channels)

    def _commit(self, channels: Mapping[str, Channel]) -> None:
        batch, finished, self._batch, self._finished = self._batch, self._finished, [], []
        documents = np.array([document for document, _ in batch], np.int64).reshape(-1, 3)
        reached = dict(documents[:, [FILE, KEYFRAME]].tolist()) | dict.fromkeys(finished)
        with self._pipeline.stopwatch.stage("storing"):
            for name, channel in channels.items():
                if batch:
                    channel.add(self._writer.shelf(name), documents, [features[name] for _, features in batch])
                for file, keyframe in reached.items():
                    self._writer.note_filled(name, file, keyframe)
            self._writer.commit()
