"""Turning the matches of a query's pictures, which come in order of time, into copies."""

import collections
import logging
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from insearch.analysis.copies.alignment import Alignment
from insearch.analysis.copies.candidates import Match
from insearch.analysis.copies.film import RATE, Film
from insearch.analysis.copies.ledger import Ledger, Piece, Stretch, Track
from insearch.analysis.copies.overlap import Fit, Overlap, similarities
from insearch.analysis.copies.seeding import REACH, find_seed
from insearch.collection import Collection
from insearch.common.forking import unforked
from insearch.errors import MediaError

log = logging.getLogger(__name__)

LEAST_TICKS = 20
"""The shortest copy of footage that is reported."""
AROUND, FURTHEST = 4 * RATE, 30 * RATE
"""A frame's source is sought within a keyframe's shot, but at least and at most this many ticks from the keyframe."""
WORTH_READING = 0.35
"""The share of a keyframe's thumbnail that must agree with a picture for its video to be read. A banner has less."""
SAME_VIEW = 0.65
"""The similarity, and the share that agrees, that a thumbnail needs. An offline keyframe may be of another moment."""
SAME_PHOTO = 0.925
"""The likeness that a photo also needs. Edited copies have 0.92 to 0.99, and few other photos of a building do."""
CUT = 0.5
"""Two frames in a row that are less similar than this have a cut between them."""
MOST_REFUSED, MOST_FAILED = 3, 2
"""In one list of matches, how many may be refused by their thumbnails, and how many may fail to align."""
PAUSES = (0, 0, RATE, 2 * RATE, 4 * RATE)
"""The ticks for which a shot is passed over after each failure to align. A studio's shots all look alike."""
SETTLED = 0.85
"""A copy with a lower score may lie on a wrong line, so it is sought once more."""
OPEN_FILMS = 6


class Sample(NamedTuple):
    """A small frame of the query at `time` seconds, and the stretch that it stands for."""

    frame: np.ndarray
    time: float
    stretch: Stretch


class Archive:
    """The indexed videos, of which a few are kept open."""

    def __init__(self, collection: Collection) -> None:
        self._collection, self._films = collection, collections.OrderedDict[Track, Film]()
        self._online: dict[str, bool] = {}
        self.warnings: list[str] = []

    def close(self) -> None:
        for film in self._films.values():
            film.close()

    def film(self, track: Track) -> Film | None:
        """None if the file is offline."""
        if not self._is_online(track.name):
            return None
        self._films[track] = film = self._films.pop(track, None) or Film(track.path, track.video_track)
        if len(self._films) > OPEN_FILMS:
            self._films.popitem(last=False)[1].close()
        return film

    def warn(self, message: str) -> None:
        log.warning("%s", message)
        self.warnings.append(message)

    def _is_online(self, name: str) -> bool:
        if name not in self._online:
            try:
                self._online[name] = bool(self._collection.media(name))
            except MediaError as error:
                self._online[name] = False
                self.warn(f"times are estimated from the keyframes of {error}")
        return self._online[name]


class Tracer:
    """For one track of the query. Its `film` is the caller's video, or None for a photo or a file of the archive."""

    def __init__(self, archive: Archive, ledger: Ledger, track: Track, film: Film | None = None) -> None:
        self._archive, self._ledger, self._track, self._film = archive, ledger, track, film
        self._following: list[tuple[Match, Alignment]] = []
        self._failures: dict[tuple[str, bool], tuple[int, int]] = {}
        """For a shot, plain or mirrored: how often it has failed to align, and the tick of its next try."""

    @unforked()
    def examine(self, sample: Sample, lists: Sequence[Sequence[Match]]) -> None:
        """Try the best matches of each list, except those whose copy is known."""
        tick, tried = int(sample.time * RATE), set[tuple[str, bool]]()
        self._follow(tick)
        for matches in lists:
            refused = failed = 0
            for match in matches:
                if refused >= MOST_REFUSED or failed >= MOST_FAILED:
                    break
                shot = match.record.shot, match.mirrored
                failures, due = self._failures.get(shot, (0, 0))
                if shot in tried or tick < due or self._is_known(sample, match):
                    continue
                fit = match.fit(sample.frame)
                if fit.share < WORTH_READING:
                    refused += 1
                elif (films := self._films(sample, match)) is None:
                    refused += not self._estimate(sample, match, fit)
                elif self._align(*films, tick, match, fit):
                    self._failures.pop(shot, None)
                    tried.add(shot)
                else:
                    self._failures[shot] = failures + 1, tick + PAUSES[min(failures, len(PAUSES) - 1)]
                    failed += 1
                    tried.add(shot)

    @unforked()
    def finish(self) -> None:
        self._follow(math.inf)

    def _films(self, sample: Sample, match: Match) -> tuple[Film, Film] | None:
        """The query's video and the match's, if both can be read."""
        if not sample.stretch.seconds or match.record.time is None:
            return None
        ours, theirs = self._film or self._archive.film(self._track), self._archive.film(Track.of(match.record))
        return (ours, theirs) if ours and theirs else None

    def _is_known(self, sample: Sample, match: Match) -> bool:
        moment, shot = Stretch(self._track, sample.time, sample.time), match.stretch
        pieces = [*self._ledger.between(self._track, shot.track), *(self._piece(*one) for one in self._following)]
        known = [
            one for one in pieces if one.exact and one.query.meets(moment) and one.source.meets(shot, AROUND / RATE)
        ]
        return len(known) > 1 or any(one.score >= SETTLED for one in known)

    def _align(self, ours: Film, theirs: Film, tick: int, match: Match, fit: Fit) -> bool:
        start, keyframe, end = (round(time * RATE) for time in (match.stretch.start, match.time, match.stretch.end))
        first = keyframe - min(max(keyframe - start, AROUND), FURTHEST)
        last = keyframe + min(max(end - keyframe, AROUND), FURTHEST)
        if match.stretch.track == self._track:  # a frame is no copy of itself
            first, last = (max(first, tick + RATE), last) if keyframe > tick else (first, min(last, tick - RATE))
        around = ours.frames(range(tick - REACH, tick + REACH + 1))
        if (seed := find_seed(around, tick, theirs.frames(range(first, last)), keyframe, fit.mapping)) is None:
            return False
        found = Alignment(ours, theirs, seed)
        if found.last.query - found.first.query < LEAST_TICKS:
            return False
        self._following.append((match, found))
        return True

    def _follow(self, tick: float) -> None:
        """Extend the alignments a little beyond a tick of the query, and record those that have ended."""
        for match, found in self._following:
            found.extend(tick + RATE)
            piece = self._piece(match, found)
            if not found.last.is_open and not piece.query.meets(piece.source, -piece.query.seconds / 2):
                self._ledger.add(piece)
        self._following = [(match, found) for match, found in self._following if found.last.is_open]

    def _piece(self, match: Match, found: Alignment) -> Piece:
        first, last, half = found.first, found.last, found.speed / 2
        query = Stretch(self._track, first.query / RATE, (last.query + 1) / RATE)
        start, end = max(first.archive + 0.5 - half, 0) / RATE, (last.archive + 0.5 + half) / RATE
        return Piece(query, Stretch(match.stretch.track, start, end), match.mirrored, found.score, True)

    def _take(self, film: Film, sample: Sample, match: Match, fit: Fit) -> Stretch:
        """The query's frames round a sample that no cut parts from it. A keyframe stands for more than a photo does."""
        tick, reach = int(sample.time * RATE), 2 * RATE if match.stretch.seconds else RATE
        frames = film.frames(range(tick - reach, tick + reach + 1))
        if (overlap := Overlap.of(fit.mapping, sample.frame.shape, (match.record.height, match.record.width))) is None:
            return sample.stretch
        details, ticks = overlap.details(frames.values(), True), np.array(list(frames))
        is_cut = similarities(details[1:], details[:-1]).diagonal() < CUT
        takes = np.concatenate([[0], is_cut.cumsum()])
        own = ticks[takes == takes[tick - ticks[0]]]
        return Stretch(self._track, int(own[0]) / RATE, int(own[-1] + 1) / RATE)

    def _estimate(self, sample: Sample, match: Match, fit: Fit) -> bool:
        """Record what a thumbnail alone shows, if it is alike enough. Two stretches of video are taken to keep pace."""
        query, source = sample.stretch, match.stretch
        is_footage = bool(query.seconds and source.seconds)
        if min(fit.similarity, fit.share) < SAME_VIEW:
            return False
        if not is_footage and match.likeness(sample.frame, fit) < SAME_PHOTO:
            return False
        if self._film:
            query = self._take(self._film, sample, match, fit)
        if is_footage:
            before = min(sample.time - query.start, match.time - source.start)
            after = min(query.end - sample.time, source.end - match.time)
            query = Stretch(query.track, sample.time - before, sample.time + after)
            source = Stretch(source.track, match.time - before, match.time + after)
        if not query.meets(source):
            is_exact = not query.seconds and not source.seconds
            self._ledger.add(Piece(query, source, match.mirrored, fit.similarity, is_exact))
        return True
