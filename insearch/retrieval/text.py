"""The store of timed text. It lies in the catalogue, whose full-text index finds the cues that hold a phrase."""

import math
import sqlite3
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from insearch.common.progress import Progress
from insearch.errors import Problem
from insearch.retrieval.base import Store
from insearch.retrieval.phrases import Match, Phrase
from insearch.store import transcripts
from insearch.store.segments import SegmentStorage
from insearch.store.transcripts import Place

EXACT, SCATTERED, PARTIAL = 4.0, 1.0, -3.0
"""The log odds of a cue that has the whole phrase, all of its words, or some of them. BM25 adds up to 2 and a small
overlap with the shot takes off up to 1, so the three kinds of match never mix."""


class TextStore(Store):
    """Text belongs to whole files, so a channel writes it in `read_files`, through `store/transcripts.py`.

    An index has one such store. The catalogue merges and erases its text along with the file's other records.
    """

    def open(self, storage: SegmentStorage, commit: str) -> "Cues":
        """The reader can't be kept, since it uses the transaction's connection."""
        return self.read(storage)

    def read(self, storage: SegmentStorage) -> "Cues":
        return Cues(storage.db)

    def add(self, storage: SegmentStorage, documents: np.ndarray, features: Sequence[Any]) -> None:
        raise TypeError("a TextStore holds the text of whole files, so its channel must set reads_keyframes = False")

    def train_and_merge(self, storage: SegmentStorage, progress: Progress, *, last: bool) -> None:
        """SQLite merges its full-text index by itself."""

    def erase(self, storage: SegmentStorage, progress: Progress) -> None:
        """`Writer.erase` rebuilds the full-text index, together with the rest of the catalogue."""

    def describe(self, storage: SegmentStorage) -> dict[str, Any]:
        return transcripts.totals(storage.db)

    def problems(self, storage: SegmentStorage) -> list[Problem]:
        return transcripts.problems(storage.db)


class Mention(NamedTuple):
    """A phrase's match in one shot."""

    odds: float
    place: Place
    match: Match


class Cues:
    """The stored text, within one transaction and on its thread."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def find(self, phrases: Sequence[str], files: np.ndarray | None, *, any_of: bool) -> list[Mention]:
        """The best mention in each shot that has some of the phrases, with the odds that it has all, or `any_of` them.

        The odds are 0 or more where every word is there, and negative where only some are.
        """
        within = None if files is None else set(files.tolist())
        shots: dict[tuple[int, int], list[Mention]] = {}
        for phrase in map(Phrase, phrases):
            for key, mention in self._by_shot(list(phrase.find(self._db)), within).items():
                shots.setdefault(key, []).append(mention)
        if any_of:
            return list(map(max, shots.values()))
        return [max(found)._replace(odds=_odds_of_all(found, len(phrases))) for found in shots.values()]

    def is_empty(self) -> bool:
        return self._db.execute("SELECT 1 FROM cues LIMIT 1").fetchone() is None

    def text_of(self, mention: Mention) -> str:
        return transcripts.text_of(self._db, mention.match.first, mention.match.last)

    def _by_shot(self, matches: Sequence[Match], within: set[int] | None) -> dict[tuple[int, int], Mention]:
        """The best match in each shot, by the file's id and the shot's number."""
        places: dict[int, list[Place]] = {}
        cues = {cue for match in matches for cue in range(match.first, match.last + 1)}
        for place in transcripts.places_of(self._db, cues):
            if within is None or place.file in within:
                places.setdefault(place.cue, []).append(place)
        best: dict[tuple[int, int], Mention] = {}
        for match in matches:
            shots: dict[int, Place] = {}
            for cue in range(match.first, match.last + 1):
                for place in places.get(cue, ()):
                    earlier = shots.get(place.shot)
                    shots[place.shot] = earlier._replace(overlap=earlier.overlap + place.overlap) if earlier else place
            base = EXACT if match.exact else SCATTERED if match.share == 1 else PARTIAL + match.share
            most = max((place.overlap for place in shots.values()), default=1)
            for place in shots.values():
                mention = Mention(base + 2 * match.bm25 / (match.bm25 + 10) + place.overlap / most - 1, place, match)
                if (key := (place.file, place.shot)) not in best or mention.odds > best[key].odds:
                    best[key] = mention
        return best


def _odds_of_all(found: Sequence[Mention], wanted: int) -> float:
    """The odds of the weakest phrase. A shot that lacks some is a partial match, and the worse the more it lacks."""
    weakest = min(mention.odds for mention in found)
    return weakest if len(found) == wanted else min(weakest, weakest / 10 - 1) + math.log(len(found) / wanted)
