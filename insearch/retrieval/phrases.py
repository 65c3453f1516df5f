"""Finding a phrase among the cues. FTS5 names the candidates and gives BM25; their terms say how well each matches."""

import math
import re
import sqlite3
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from insearch.errors import InputError
from insearch.store.terms import PAUSE, RUNS_ON, words_of

MOST_CHARACTERS = 1000
"""The longest phrase that may be searched for."""
LEAST_SHARE = 0.5
"""A cue must hold this share of a phrase's weight to be put forward."""

_GAP = f" (?:{PAUSE} )?"


class Tables(NamedTuple):
    """Where some cues lie: a table with their `id` and `terms`, and its full-text index."""

    cues: str
    fts: str

    @property
    def matching(self) -> str:
        return f"SELECT rowid FROM {self.fts} WHERE {self.fts} MATCH ?"


class Match(NamedTuple):
    """The cues with ids from `first` to `last`."""

    first: int
    last: int
    exact: bool
    """The words stand together and in order."""
    share: float
    """The weight of the words that are there, by their rarity: 1 if all are."""
    bm25: float
    errors: float | None = None
    """If it was matched letter by letter: the wrong letters, as a share of all but two."""


class Phrase:
    """A user's text. Only its terms reach FTS5, in quotes, so nothing in it is an operator."""

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise InputError(f"text to search for must be a string, not {text!r:.80}")
        if len(text) > MOST_CHARACTERS:
            raise InputError(f"the text {text[:30]!r}... has {len(text)} characters; give up to {MOST_CHARACTERS}")
        words = words_of(text)
        if not words:
            raise InputError(f"the text {text!r} has no letter or digit to search for")
        self.words, self.terms = words, [term for word in words for term in word]
        self._whole = re.compile(f" (?=({_GAP.join(map(_pattern, words))}) )")  # matches may overlap
        self._words = {_quoted(word): re.compile(f" {_pattern(word)} ") for word in words}

    def find(self, db: sqlite3.Connection, tables: Tables) -> Iterator[Match]:
        total = db.execute(f"SELECT max(id) FROM {tables.cues}").fetchone()[0] or 0
        counting = f"SELECT count(*) FROM ({tables.matching})"
        counts = {word: db.execute(counting, (word,)).fetchone()[0] for word in self._words}
        weights = {word: math.log(1 + (total - count + 0.5) / (count + 0.5)) for word, count in counts.items()}
        yield from self._within_cues(db, tables, weights)
        if len(self.terms) > 1:
            yield from self._across_cues(db, tables, sum(weights.values()))

    def _within_cues(self, db: sqlite3.Connection, tables: Tables, weights: dict[str, float]) -> Iterator[Match]:
        # A cue with none of the rarest words can't have its share, so common words bring in no candidates.
        whole, rarest = sum(weights.values()), []
        left = whole
        for word in sorted(weights, key=lambda word: -weights[word]):
            if left >= LEAST_SHARE * whole:
                rarest.append(word)
                left -= weights[word]
        query = f"SELECT rowid, terms, -rank FROM {tables.fts}(?) WHERE +rowid IN ({tables.matching})"
        for id, terms, bm25 in db.execute(query, (" OR ".join(weights), " OR ".join(rarest))):
            terms = f" {terms} "
            if self._whole.search(terms):
                yield Match(id, id, True, 1.0, bm25)
                continue
            missing = sum(weights[word] for word, pattern in self._words.items() if not pattern.search(terms))
            if (share := 1 - missing / whole) >= LEAST_SHARE:
                yield Match(id, id, False, share, bm25)

    def _across_cues(self, db: sqlite3.Connection, tables: Tables, weight: float) -> Iterator[Match]:
        """Matches that span cues. The first cue ends with the phrase's beginning, and the next begins with more."""
        cuts = range(1, len(self.terms))
        ends = {_quoted([*self.terms[max(cut - 3, 0) : cut], RUNS_ON]) for cut in cuts}
        beginnings = {f"^{_quoted([self.terms[cut]])}" for cut in cuts}
        query = f"{tables.matching} AND rowid + 1 IN ({tables.matching})"
        for (first,) in db.execute(query, (" OR ".join(ends), " OR ".join(beginnings))).fetchall():
            text, seam = " ", 0
            following = f"SELECT id, terms FROM {tables.cues} WHERE id BETWEEN ? AND ?"
            for last, terms in db.execute(following, (first, first + len(self.terms) - 1)):
                before, text = len(text), text + terms.removesuffix(RUNS_ON).strip() + " "
                seam = seam or len(text) - 1
                if any(found.start() < seam < before < found.end(1) for found in self._whole.finditer(text)):
                    yield Match(first, last, True, 1.0, weight / 2)  # about the BM25 of a cue of twice the length
                if not terms.endswith(RUNS_ON) or text.count(" ", seam) > 2 * len(self.terms):
                    break


def _pattern(word: Sequence[str]) -> str:
    """A regular expression for a word's terms, which are its characters in a script without spaces.

    Two characters with punctuation between them aren't a word. More may be a sentence that was typed without any.
    """
    return (" " if len(word) == 2 else _GAP).join(map(re.escape, word))


def _quoted(terms: Sequence[str]) -> str:
    return f'"{" ".join(terms)}"'
