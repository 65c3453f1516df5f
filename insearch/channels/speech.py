"""What is said in videos: subtitle files, text tracks and Whisper. It belongs to files, so it isn't a `Channel`."""

import math
import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from insearch.channels.base import Evidence, Findings
from insearch.errors import InputError, MediaError, Problem
from insearch.media.cues import Transcript
from insearch.media.files import OUTSIDE, lies_under
from insearch.models.runtime import Runtime
from insearch.progress import Progress, silent
from insearch.store import transcripts
from insearch.store.phrases import MOST_PHRASES, Match, Phrase
from insearch.store.reader import Reader
from insearch.store.transcripts import EMBEDDED, TRANSCRIBED, Place, Video

if TYPE_CHECKING:
    from insearch.models.whisper import Whisper
    from insearch.store.writer import Writer

COMMIT_SECONDS = 5
READERS = "readers 2"
"""Part of each source's stamp. Raising it makes the next `index` read all subtitles again, but no video's pictures."""

# Log odds. BM25 adds up to 2 and a small overlap takes off up to 1, so the three kinds of match never mix.
EXACT, SCATTERED, PARTIAL = 4.0, 1.0, -3.0


@dataclass(frozen=True)
class SpeechOptions:
    model: str = "openai/whisper-small"
    """The Whisper model that transcribes: a name on the hub, or a folder."""
    language: str = "auto"
    """The language that is spoken, as a code such as `en`; `auto` detects it in each passage."""


@dataclass
class SpeechReport:
    files: int = 0
    """The videos whose text changed."""
    problems: list[Problem] = field(default_factory=list)


class _Said(NamedTuple):
    """A match in one shot."""

    odds: float
    place: Place
    match: Match


class Speech:
    Options = SpeechOptions

    def __init__(self, options: SpeechOptions, runtime: Runtime) -> None:
        self._options, self._runtime = options, runtime

    @cached_property
    def _whisper(self) -> "Whisper":
        from insearch.models.whisper import Whisper

        return Whisper(self._options.model, self._options.language, self._runtime.device)

    def update(
        self,
        writer: "Writer",
        paths: Iterable[str],
        *,
        transcribe: bool = False,
        progress: Progress = silent,
        only_under: Sequence[Path] | None = None,
    ) -> SpeechReport:
        """Bring the text of these indexed files up to date. A `ModelError` comes after the subtitles are committed."""
        videos = dict(transcripts.videos_among(writer.db, paths))
        update = _Update(writer, only_under)
        at_hand = update.read_subtitles(videos, progress)
        update.commit()
        if transcribe:
            self._transcribe(update, {path: videos[path] for path in at_hand}, progress)
        return SpeechReport(len(update.changed), sorted(update.problems))

    def _transcribe(self, update: "_Update", videos: dict[str, Video], progress: Progress) -> None:
        from insearch.media.tracks import read_sound

        stamp, waiting = f"{self._options.model} {self._options.language}", {}
        for path, video in videos.items():
            if not _has_subtitles(video) and not _is_current(video, TRANSCRIBED, stamp):
                waiting[path] = transcripts.span_of(update.writer.db, video.id)[1]
        done, total = 0.0, max(sum(waiting.values()), 1e-3)
        for path, seconds in waiting.items():

            def advance(reached: float, before: float = done, seconds: float = seconds) -> None:
                progress("transcribing", min((before + min(reached, seconds)) / total, 1))

            advance(0)
            try:
                update.put(path, videos[path], TRANSCRIBED, stamp, self._whisper.transcribe(read_sound(path), advance))
            except MediaError as error:
                update.put(path, videos[path], TRANSCRIBED, "", Transcript([], f"not transcribed: {error.reason}"))
            update.commit()
            advance(seconds)
            done += seconds

    def describe(self, reader: Reader) -> dict[str, Any]:
        """The numbers of videos with text, of cues, and of videos that were transcribed."""
        return transcripts.totals(reader.db)

    def problems(self, reader: Reader) -> list[Problem]:
        """What was wrong with each source of text when it was last read."""
        return transcripts.problems(reader.db)

    def search(self, reader: Reader, phrases: Sequence[str], files: np.ndarray | None, *, any_of: bool) -> Evidence:
        """One row for each shot where the phrases are said: all of them, or `any_of` them.

        The odds are 0 or more where every word is said, and negative where only some are.
        """
        if not 1 <= len(phrases) <= MOST_PHRASES:
            raise InputError(f"a search takes 1 to {MOST_PHRASES} texts, not {len(phrases)}")
        within = None if files is None else set(files.tolist())
        shots: dict[tuple[int, int], list[_Said]] = {}
        for phrase in list(map(Phrase, phrases)):
            for key, said in _by_shot(reader, list(phrase.find(reader.db)), within).items():
                shots.setdefault(key, []).append(said)
        best = [max(found) for found in shots.values()]
        odds = np.array([max(found).odds if any_of else _all_of(found, len(phrases)) for found in shots.values()])

        def explain(rows: np.ndarray) -> Findings:
            chosen = [best[row] for row in rows.tolist()]
            texts = np.array([transcripts.text_of(reader.db, *said.match[:2]) for said in chosen], object)
            times = np.array([said.place.time for said in chosen])
            return Findings(odds[rows] >= 0, np.full((len(rows), 4), np.nan), {"text": texts}, times)

        documents = [(place.keyframe, place.file, place.shot) for _, place, _ in best]
        return Evidence(np.array(documents, np.int64).reshape(-1, 3), odds, explain)


def _by_shot(reader: Reader, matches: Sequence[Match], within: set[int] | None) -> dict[tuple[int, int], _Said]:
    """The best match in each shot, by file and shot number."""
    places: dict[int, list[Place]] = {}
    for place in transcripts.places_of(reader.db, {cue for one in matches for cue in range(one.first, one.last + 1)}):
        if within is None or place.file in within:
            places.setdefault(place.cue, []).append(place)
    best: dict[tuple[int, int], _Said] = {}
    for match in matches:
        shots: dict[int, Place] = {}
        for cue in range(match.first, match.last + 1):
            for place in places.get(cue, ()):
                earlier = shots.get(place.shot)
                shots[place.shot] = earlier._replace(overlap=earlier.overlap + place.overlap) if earlier else place
        kind = EXACT if match.exact else SCATTERED if match.share == 1 else PARTIAL + match.share
        most = max((place.overlap for place in shots.values()), default=1)
        for place in shots.values():
            said = _Said(kind + 2 * match.bm25 / (match.bm25 + 10) + place.overlap / most - 1, place, match)
            if (key := (place.file, place.shot)) not in best or said.odds > best[key].odds:
                best[key] = said
    return best


def _all_of(found: Sequence[_Said], wanted: int) -> float:
    """The odds of the weakest phrase. A shot that lacks some is a partial match, and the worse the more it lacks."""
    weakest = min(said.odds for said in found)
    return weakest if len(found) == wanted else min(weakest, weakest / 10 - 1) + math.log(len(found) / wanted)


def _is_current(video: Video, source: str, stamp: str) -> bool:
    return source in video.sources and video.sources[source].stamp == stamp


def _has_subtitles(video: Video) -> bool:
    return any(one.cues for source, one in video.sources.items() if source != TRANSCRIBED)


class _Update:
    """One run's changes to the text of an index."""

    def __init__(self, writer: "Writer", only_under: Sequence[Path] | None) -> None:
        self.writer, self._only_under = writer, only_under
        self.changed: set[int] = set()
        self.problems: set[Problem] = set()
        self._unsaved = bool(transcripts.place_inherited(writer.db))
        self._committed_at = time.monotonic()

    def read_subtitles(self, videos: dict[str, Video], progress: Progress) -> list[str]:
        """Returns the videos that are at hand. The others keep their text."""
        from insearch.media.subtitles_beside import find_subtitles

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
            from insearch.media.tracks import read_text_tracks

            try:
                self.put(path, video, EMBEDDED, READERS, read_text_tracks(path))
            except MediaError as error:
                self.put(path, video, EMBEDDED, "", Transcript([], f"its text tracks weren't read: {error.reason}"))
        for source in sidecars:
            file = transcripts.path_of(path, source)
            if not lies_under(file, self._only_under):
                self.problems.add(Problem(file, OUTSIDE))
            elif not _is_current(video, source, stamp := _stamp(file)):
                from insearch.media.subtitles import read_subtitles

                self.put(path, video, source, stamp, read_subtitles(file, path))
        if _is_current(video, TRANSCRIBED, "") and _has_subtitles(video):  # a failure that no longer matters
            self._drop(video, TRANSCRIBED)

    def put(self, path: str, video: Video, source: str, stamp: str, transcript: Transcript) -> None:
        """Store the text of a source in place of what it had."""
        self._drop(video, source)
        cues, problem = transcript
        if cues and (first := min(cues).start) > (end := transcripts.span_of(self.writer.db, video.id)[1]):
            cues, problem = [], f"its first cue is at {first:.1f} s, but the video ends at {end:.1f} s"
        video.sources[source] = transcripts.add(self.writer.db, video.id, source, stamp, cues, problem)
        self._unsaved = True
        if cues:
            self.changed.add(video.id)
        if problem:
            self.problems.add(Problem(transcripts.path_of(path, source), problem))

    def _drop(self, video: Video, source: str) -> None:
        if old := video.sources.pop(source, None):
            transcripts.remove(self.writer.db, old.id)
            self._unsaved = True
            if old.cues:
                self.changed.add(video.id)

    def commit(self) -> None:
        if self._unsaved:
            self.writer.commit()
        self._unsaved, self._committed_at = False, time.monotonic()


def _stamp(path: str) -> str:
    """The time of the last change of status is part of it, so that mended permissions are noticed."""
    try:
        status = os.stat(path)  # noqa: PTH116 - no Path for each file
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {READERS}"
