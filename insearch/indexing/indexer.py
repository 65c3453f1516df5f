"""Turns the pipeline's events into commits."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from insearch.common.progress import Progress
from insearch.common.shared_setting import single_threaded
from insearch.errors import Problem
from insearch.indexing.executor import CatalogueWriter, Channels, Executor, Place
from insearch.indexing.filling import Filler
from insearch.indexing.pipeline import Advanced, Ended, Event, Extracted, Opened
from insearch.indexing.plan import Plan, Source
from insearch.media.stream import Damage, Shot
from insearch.media.subtitles.sidecars import SUBTITLE_ENDINGS
from insearch.store.writer import Writer

_UNREAD = Opened()


@dataclass
class Report:
    """What one call of `Index.add` did. `files`, `shots` and `keyframes` count what it added or replaced."""

    files: int = 0
    shots: int = 0
    keyframes: int = 0
    unchanged: int = 0
    removed: int = 0
    """The files in the given folders that stay out because they had been removed."""
    filled: int = 0
    """The unchanged files that got a channel which they lacked."""
    untried: dict[str, int] = field(default_factory=dict)
    """The files in the given folders that aren't named as media or subtitles, by extension, the commonest first."""
    seconds: float = 0
    stages: dict[str, float] = field(default_factory=dict)
    """CPU seconds: reading, thumbnails, each channel's extraction, storing and training."""
    channels: list[str] = field(default_factory=list)
    missing: dict[str, str] = field(default_factory=dict)
    """The channels that couldn't run, each with the reason."""
    skipped: list[Problem] = field(default_factory=list)
    """The files that couldn't be read, each as `file` and `reason`. `warnings` has those that were read in part."""
    warnings: list[Problem] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        problems = {kind: [problem._asdict() for problem in getattr(self, kind)] for kind in ("skipped", "warnings")}
        return vars(self) | problems


@dataclass
class _OpenFile:
    id: int
    shots: int = 0
    keyframes: int = 0
    fraction: float = 0
    warnings: list[str] = field(default_factory=list)


class Indexer(CatalogueWriter):
    """One run over a plan. `lacking` names the index's other channels, which this run doesn't extract."""

    adds_keyframes = True

    def __init__(
        self, writer: Writer, executor: Executor, channels: Channels, lacking: Sequence[str], progress: Progress
    ) -> None:
        super().__init__(writer)
        self._executor, self._channels, self._progress = executor, channels, progress
        self._lacking, self._report = lacking, Report(channels=list(channels))
        self._open: dict[str, _OpenFile] = {}
        self._done = self._total = 0.0
        self._has_table = False

    @single_threaded()
    def run(self, plan: Plan) -> Report:
        self._report.unchanged, self._has_table = len(plan.unchanged), plan.table is not None
        self._report.removed, self._report.warnings = plan.removed, list(plan.doubts)
        self._report.untried = {end: count for end, count in plan.others.most_common() if end not in SUBTITLE_ENDINGS}
        for problem in plan.skipped:
            self._note("skipped", problem)
        self._total = sum(map(_work, plan.sources.values()))
        self._executor.prepare(plan.sources.values(), self._channels)
        for number, sources in enumerate(self._executor.rounds(plan.sources.values())):
            if number:
                self._executor.train_and_merge(self._channels, last=False)
            self._executor.read(sources, self._channels, self)
        if self._report.files:
            self._writer.drop_unused_thumbnails()
        filler = Filler(self._writer, self._executor, self._channels, self._progress)
        filler.run(plan)
        self._report.filled = len(filler.filled)
        self._report.warnings += filler.problems
        self._executor.train_and_merge(self._channels, last=True)
        self._report.stages = self._executor.stages()
        self._report.skipped.sort()
        self._report.warnings.sort()
        return self._report

    def watch(self, source: Source, event: Event) -> None:
        match event:
            case Opened():
                self._file(source, event)
            case Advanced():
                self._advance(source, event.fraction)

    def places(self, source: Source, keyframe: Extracted) -> Sequence[Place]:
        return [(0, self._file(source).id, keyframe.shot)]

    def note(self, source: Source, event: Event) -> None:
        file = self._file(source)
        match event:
            case Extracted():
                file.keyframes += 1
            case Shot():
                if not file.shots and self._has_table and source.spans is None and event.start is not None:
                    file.warnings.append("the shot table doesn't list it, so its shots were detected")
                file.shots += 1
                name = event.name or source.name + event.suffix
                frames, times = (event.first_frame, event.last_frame), (event.start, event.end)
                self._writer.add_shot(file.id, event.number, name, frames, times)
            case Damage() if event.reason not in file.warnings:
                file.warnings.append(event.reason)
            case Ended():
                self._advance(source, 1)
                self._end(source, self._open.pop(source.path), event.failure)

    def _file(self, source: Source, opened: Opened = _UNREAD) -> _OpenFile:
        if source.path not in self._open:
            content = (source.size, source.mtime_ns, opened.fingerprint, source.shot_table)
            id = self._writer.begin_file(source.path, source.name, *content, opened.stamp, opened.timecode)
            self._open[source.path] = _OpenFile(id)
        return self._open[source.path]

    def _advance(self, source: Source, fraction: float) -> None:
        if (gain := fraction - (file := self._file(source)).fraction) >= 0 and file.fraction < 1:
            self._done += gain * _work(source)
            file.fraction = fraction
            self._progress("reading", min(self._done / self._total, 1))

    def _end(self, source: Source, file: _OpenFile, failure: str | None) -> None:
        if failure is not None:
            self._writer.abandon_file(file.id)
            if self._writer.file_at(source.path):
                failure += "; its earlier version stays in the index"
            self._note("skipped", Problem(source.path, failure))
            return
        self._writer.finish_file(file.id, source.path, self._lacking)
        if not file.keyframes:
            file.warnings.append("it is blank, so nothing can match it")
        if file.warnings:
            self._note("warnings", Problem(source.path, "; ".join(file.warnings)))
        self._report.files += 1
        self._report.shots += file.shots
        self._report.keyframes += file.keyframes

    def _note(self, kind: str, problem: Problem) -> None:
        self._writer.note_problem(kind, problem)
        getattr(self._report, kind).append(problem)


def _work(source: Source) -> int:
    """A guess at the time that a file takes, in bytes: its size, plus a small photo's for opening it."""
    return (source.size or 0) + 200_000
