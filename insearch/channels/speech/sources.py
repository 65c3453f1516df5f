"""Keeps the stored text in step with its sources: subtitle files, text tracks and transcription."""

import os
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from insearch.common.progress import Progress
from insearch.errors import MediaError, Problem
from insearch.media.files.finding import OUTSIDE, lies_under
from insearch.media.subtitles.cues import Transcript
from insearch.store import transcripts
from insearch.store.transcripts import EMBEDDED, TRANSCRIBED, Video
from insearch.store.writer import Writer

COMMIT_SECONDS = 5
READERS = "readers 2"
"""Part of each source's stamp. Raising it makes the next `index` read all subtitles again, but no video's pictures."""

Recogniser = Callable[[Iterable[tuple[float, np.ndarray]], Callable[[float], None]], Transcript]
"""Turns sound into text, and reports the seconds that it has reached."""


def _is_current(video: Video, source: str, stamp: str) -> bool:
    return source in video.sources and video.sources[source].stamp == stamp


def _has_subtitles(video: Video) -> bool:
    return any(one.cues for source, one in video.sources.items() if source != TRANSCRIBED)


class TextUpdate:
    """One run's changes to the text of an index."""

    def __init__(self, writer: "Writer", only_under: Sequence[Path] | None) -> None:
        self._writer, self._only_under = writer, only_under
        self.problems: set[Problem] = set()
        self._unsaved = bool(transcripts.place_inherited(writer.db))
        self._committed_at = time.monotonic()

    def read_subtitles(self, videos: dict[str, Video], progress: Progress) -> list[str]:
        """Read the subtitles that are new or changed. Returns the videos that are on disk; the rest keep their text."""
        from insearch.media.subtitles.sidecars import find_subtitles

        folders: dict[str, set[str]] = {}
        for folder, _, name in (path.rpartition("/") for path in videos):
            folders.setdefault(folder, set()).add(name)
        at_hand: list[str] = []
        for folder, names in folders.items():
            try:
                found = find_subtitles(folder or "/", names)
            except OSError as error:
                self.problems.add(Problem(error.filename, f"its subtitles can't be listed: {error.strerror}".lower()))
                continue
            for name, sidecars in found.items():
                at_hand.append(path := f"{folder}/{name}")
                self._read_video(path, videos[path], sidecars)
                if self._unsaved:
                    progress("reading subtitles", len(at_hand) / len(videos))
                    if time.monotonic() - self._committed_at > COMMIT_SECONDS:
                        self.commit()
        return sorted(at_hand)

    def _read_video(self, path: str, video: Video, sidecars: Sequence[str]) -> None:
        for source in video.sources.keys() - {EMBEDDED, TRANSCRIBED, *sidecars}:
            self._drop(video, source)
        if not _is_current(video, EMBEDDED, READERS):
            from insearch.media.video.tracks import read_text_tracks

            try:
                self._put(path, video, EMBEDDED, READERS, read_text_tracks(path))
            except MediaError as error:
                self._put(path, video, EMBEDDED, "", Transcript([], f"its text tracks weren't read: {error.reason}"))
        for source in sidecars:
            file = transcripts.path_of(path, source)
            if not lies_under(file, self._only_under):
                self.problems.add(Problem(file, OUTSIDE))
            elif not _is_current(video, source, stamp := _stamp(file)):
                from insearch.media.subtitles.reading import read_subtitles

                self._put(path, video, source, stamp, read_subtitles(file, path))
        if _is_current(video, TRANSCRIBED, "") and _has_subtitles(video):  # a failure that no longer matters
            self._drop(video, TRANSCRIBED)

    def transcribe(self, videos: dict[str, Video], stamp: str, recognise: Recogniser, progress: Progress) -> None:
        """Make the text of those videos that have no subtitles, unless the model named by `stamp` has made it."""
        from insearch.media.video.tracks import read_sound

        waiting = {}
        for path, video in videos.items():
            if not _has_subtitles(video) and not _is_current(video, TRANSCRIBED, stamp):
                waiting[path] = transcripts.span_of(self._writer.db, video.id)[1]
        done, total = 0.0, max(sum(waiting.values()), 1e-3)
        for path, seconds in waiting.items():

            def advance(reached: float, before: float = done, seconds: float = seconds) -> None:
                progress("transcribing", min((before + min(reached, seconds)) / total, 1))

            advance(0)
            try:
                self._put(path, videos[path], TRANSCRIBED, stamp, recognise(read_sound(path), advance))
            except MediaError as error:
                self._put(path, videos[path], TRANSCRIBED, "", Transcript([], f"not transcribed: {error.reason}"))
            self.commit()
            advance(seconds)
            done += seconds

    def _put(self, path: str, video: Video, source: str, stamp: str, transcript: Transcript) -> None:
        """Store the text of a source in place of what it had."""
        self._drop(video, source)
        cues, problem = transcript
        if cues and (first := min(cues).start) > (end := transcripts.span_of(self._writer.db, video.id)[1]):
            cues, problem = [], f"its first cue is at {first:.1f} s, but the video ends at {end:.1f} s"
        video.sources[source] = transcripts.add(self._writer.db, video.id, source, stamp, cues, problem)
        self._unsaved = True
        if problem:
            self.problems.add(Problem(transcripts.path_of(path, source), problem))

    def _drop(self, video: Video, source: str) -> None:
        if old := video.sources.pop(source, None):
            transcripts.remove(self._writer.db, old.id)
            self._unsaved = True

    def commit(self) -> None:
        if self._unsaved:
            self._writer.commit()
        self._unsaved, self._committed_at = False, time.monotonic()


def _stamp(path: str) -> str:
    """The time of the last change of status is part of it, so that mended permissions are noticed."""
    try:
        status = os.stat(path)  # noqa: PTH116 - no Path for each file
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {READERS}"
