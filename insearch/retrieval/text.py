"""The store of text, said or shown. It lies in the catalogue, whose full-text indexes find the cues with a phrase."""

import math
import sqlite3
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from insearch.common.progress import Progress
from insearch.errors import Problem
from insearch.retrieval.base import Store
from insearch.retrieval.misreadings import lines_with, near_matches
from insearch.retrieval.phrases import Match, Phrase, Tables
from insearch.store import lettering, transcripts
from insearch.store.lettering import Line
from insearch.store.segments import KEYFRAME, SegmentStorage
from insearch.store.transcripts import Place

__all__ = ["SAID", "SHOWN", "Cues", "Line", "Mention", "ShownCues", "TextStore", "documents_of"]

SAID, SHOWN = "said", "shown"
"""The values of `how`, which stands beside `text` in a hit's evidence."""
EXACT, SCATTERED, PARTIAL = 4.0, 1.0, -3.0
"""The log odds of a cue that has the whole phrase, all of its words, or some of them. BM25 adds up to 2 and a small
overlap with the shot takes off up to 1, so the three kinds of match never mix."""
RESPACED = 3.0
"""The log odds of shown text that differs from the phrase only in its spaces, or in digits that look like letters."""
FORGIVEN = 0.25
"""The `Match.errors` that leave even odds: one wrong letter in a phrase of six, or two in ten."""


class TextStore(Store):
    """If the text is `shown`, a keyframe's features are a list of `Line`s in reading order.

    Otherwise it is said, and belongs to whole files: one channel of an index writes it in `read_files`, through
    `store/transcripts.py`. The catalogue merges and erases both kinds along with a file's other records.
    """

    def __init__(self, *, shown: bool = False) -> None:
        self.shown = shown

    def open(self, storage: SegmentStorage, commit: str) -> "Cues":
        """The reader can't be kept, since it uses the transaction's connection."""
        return self.read(storage)

    def read(self, storage: SegmentStorage) -> "Cues":
        return ShownCues(storage.db, storage.channel) if self.shown else Cues(storage.db)

    def add(self, storage: SegmentStorage, documents: np.ndarray, features: Sequence[Any]) -> None:
        if not self.shown:
            raise TypeError("a channel that reads keyframes keeps their text in a TextStore(shown=True)")
        for keyframe, lines in zip(documents[:, KEYFRAME].tolist(), features, strict=True):
            lettering.add(storage.db, storage.channel, keyframe, lines)

    def train_and_merge(self, storage: SegmentStorage, progress: Progress, *, last: bool) -> None:
        """SQLite merges its full-text indexes by itself."""

    def erase(self, storage: SegmentStorage, progress: Progress) -> None:
        """`Writer.erase` rebuilds the full-text indexes, together with the rest of the catalogue."""

    def describe(self, storage: SegmentStorage) -> dict[str, Any]:
        return lettering.totals(storage.db, storage.channel) if self.shown else transcripts.totals(storage.db)

    def problems(self, storage: SegmentStorage) -> list[Problem]:
        return [] if self.shown else transcripts.problems(storage.db)


class Mention(NamedTuple):
    """A phrase's match in one shot."""

    odds: float
    place: Place
    match: Match
    phrase: Phrase


def documents_of(mentions: Sequence[Mention]) -> np.ndarray:
    """The `documents` of evidence that has a row for each mention."""
    return np.array([(one.place.keyframe, one.place.file, one.place.shot) for one in mentions], np.int64).reshape(-1, 3)


class Cues:
    """The text that is said, within one transaction and on its thread."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def find(self, phrases: Sequence[str], files: np.ndarray | None, *, any_of: bool) -> list[Mention]:
        """The best mention in each shot that has some of the phrases, with the odds that it has all, or `any_of` them.

        The odds are 0 or more where every word is there, and negative where only some are.
        """
        within = None if files is None else set(files.tolist())
        shots: dict[tuple[int, int], list[Mention]] = {}
        for phrase in map(Phrase, phrases):
            for key, mention in self._by_shot(phrase, within).items():
                shots.setdefault(key, []).append(mention)
        if any_of:
            return list(map(_best, shots.values()))
        return [_best(found)._replace(odds=_odds_of_all(found, len(phrases))) for found in shots.values()]

    def is_empty(self) -> bool:
        """Whether the index has no text at all, said or shown."""
        return not (self._db.execute("SELECT 1 FROM cues").fetchone() or lettering.has_any(self._db))

    def text_of(self, mention: Mention) -> str:
        return transcripts.text_of(self._db, mention.match.first, mention.match.last)

    def _matches(self, phrase: Phrase, within: set[int] | None) -> list[Match]:
        return list(phrase.find(self._db, Tables("cues", "cue_index")))

    def _places(self, cues: Iterable[int]) -> Iterable[Place]:
        return transcripts.places_of(self._db, cues)

    def _by_shot(self, phrase: Phrase, within: set[int] | None) -> dict[tuple[int, int], Mention]:
        """The best match in each shot, by the file's id and the shot's number."""
        places: dict[int, list[Place]] = {}
        matches = self._matches(phrase, within)
        cues = {cue for match in matches for cue in range(match.first, match.last + 1)}
        for place in self._places(cues):
            if within is None or place.file in within:
                places.setdefault(place.cue, []).append(place)
        best: dict[tuple[int, int], Mention] = {}
        for match in matches:
            shots: dict[int, Place] = {}
            for cue in range(match.first, match.last + 1):
                for place in places.get(cue, ()):
                    earlier = shots.get(place.shot)
                    shots[place.shot] = earlier._replace(overlap=earlier.overlap + place.overlap) if earlier else place
            most = max((place.overlap for place in shots.values()), default=1)
            for place in shots.values():
                mention = Mention(_odds(match) + (place.overlap / most - 1), place, match, phrase)
                if (key := (place.file, place.shot)) not in best or mention.odds > best[key].odds:
                    best[key] = mention
        return best


class ShownCues(Cues):
    """The text that one channel has read in pictures. Finding it forgives misreadings."""

    def __init__(self, db: sqlite3.Connection, channel: str) -> None:
        super().__init__(db)
        self._channel = channel

    def line_of(self, mention: Mention) -> Line:
        """The lines in which the phrase stands, as one."""
        lines = lettering.lines_of(self._db, mention.match.first, mention.match.last)
        lines = [lines[at] for at in lines_with(mention.phrase, [line.text for line in lines])]
        corners = np.reshape([line.box for line in lines], (-1, 2))
        return Line(" ".join(line.text for line in lines), [*corners.min(axis=0), *corners.max(axis=0)], lines[0].time)

    def count_keyframes(self) -> int:
        """About how many the index has, with or without text."""
        return self._db.execute("SELECT max(id) FROM keyframes").fetchone()[0] or 0

    def text_of(self, mention: Mention) -> str:
        return self.line_of(mention).text

    def _matches(self, phrase: Phrase, within: set[int] | None) -> list[Match]:
        matches = list(phrase.find(self._db, Tables("lettering", "lettering_index")))
        among = None if within is None else lettering.cues_in(self._db, within)
        return [*matches, *near_matches(self._db, phrase, [one.first for one in matches if one.exact], among)]

    def _places(self, cues: Iterable[int]) -> Iterable[Place]:
        return lettering.places_of(self._db, self._channel, cues)


def _odds(match: Match) -> float:
    if match.errors is not None:
        near = RESPACED * (1 - match.errors / FORGIVEN)
        return near if match.exact else min(near, near * SCATTERED / RESPACED)
    base = EXACT if match.exact else SCATTERED if match.share == 1 else PARTIAL + match.share
    return base + 2 * match.bm25 / (match.bm25 + 10)


def _best(found: Sequence[Mention]) -> Mention:
    return max(found, key=lambda mention: (mention.odds, mention.place.cue))


def _odds_of_all(found: Sequence[Mention], wanted: int) -> float:
    """The odds of the weakest phrase. A shot that lacks some is a partial match, and the worse the more it lacks."""
    weakest = min(mention.odds for mention in found)
    return weakest if len(found) == wanted else min(weakest, weakest / 10 - 1) + math.log(len(found) / wanted)
