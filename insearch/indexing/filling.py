"""Gives a channel to files that were indexed without it, from the keyframes that they already have."""

import collections
from collections.abc import Mapping, Sequence

from insearch.common.progress import Progress
from insearch.errors import Problem
from insearch.indexing.executor import CatalogueWriter, Channels, Executor, Place
from insearch.indexing.pipeline import Ended, Event, Extracted
from insearch.indexing.plan import Plan, Source
from insearch.store.segments import KEYFRAME
from insearch.store.writer import KeyframeKey, Writer


class Filler(CatalogueWriter):
    """One run over the unchanged files of a plan. Commits note how far each file has come, so a killed run resumes."""

    def __init__(self, writer: Writer, executor: Executor, channels: Channels, progress: Progress) -> None:
        super().__init__(writer)
        self._executor, self._channels, self._progress = executor, channels, progress
        self._files: Mapping[str, int] = {}
        self._names: Sequence[str] = ()
        self._waiting: dict[str, dict[KeyframeKey, list[Place]]] = {}
        """Each file's keyframes, until they are filled. A file indexed before format 4 has no tiles to fill."""
        self._reached: dict[int, int | None] = {}
        self._fraction = self._step = 0.0
        self.filled: set[str] = set()
        self.problems: list[Problem] = []

    def run(self, plan: Plan) -> None:
        self._files = plan.unchanged
        wanted = collections.defaultdict(list)
        for gap in self._writer.lacking():
            if gap.channel in self._channels and gap.path in plan.unchanged:
                wanted[gap.path, gap.done].append(gap.channel)
        groups = collections.defaultdict(list)
        for (path, done), names in wanted.items():
            if file := self._writer.file_at(path):
                groups[tuple(names), done].append(Source(path, file.name, file.size))
        for (lacking, done), sources in groups.items():
            self._fill(sources, lacking, done)

    def _fill(self, sources: Sequence[Source], names: Sequence[str], done: int) -> None:
        """Give the named channels the files' keyframes whose ids are above `done`."""
        self._names, self._fraction = names, 0
        channels = {name: self._channels[name] for name in names}
        self._executor.prepare(sources, channels)
        for some in self._executor.rounds(sources):
            self._waiting = {one.path: self._writer.keyframes_after(self._files[one.path], done) for one in some}
            self._step = len(some) / len(sources) / max(sum(map(len, self._waiting.values())), 1)
            frames = {path: frozenset(key[:2] for key in keys) for path, keys in self._waiting.items()}
            wanted = [Source(one.path, one.name, one.size, keyframes=frames[one.path]) for one in some]
            self._executor.read(wanted, channels, self)
            self._executor.train_and_merge(channels, last=False)

    def places(self, source: Source, keyframe: Extracted) -> Sequence[Place]:
        self._fraction = min(self._fraction + self._step, 1)
        self._progress(f"adding {' and '.join(self._names)}", self._fraction)
        return self._waiting[source.path].get((keyframe.video_track, keyframe.frame, keyframe.corner), [])

    def note(self, source: Source, event: Event) -> None:
        file, waiting = self._files[source.path], self._waiting[source.path]
        if isinstance(event, Extracted) and (places := waiting.pop((event.video_track, event.frame, event.corner), [])):
            self._reached[file] = places[-1][KEYFRAME]
        elif isinstance(event, Ended) and waiting:
            cause = event.failure or "some of its keyframes can't be decoded"
            self.problems.append(Problem(source.path, f"it still lacks {' and '.join(self._names)}: {cause}"))
        elif isinstance(event, Ended):
            self._reached[file] = None
            self.filled.add(source.path)

    def commit(self) -> None:
        for name in self._names:
            for file, keyframe in self._reached.items():
                self._writer.note_filled(name, file, keyframe)
        self._reached.clear()
        super().commit()
