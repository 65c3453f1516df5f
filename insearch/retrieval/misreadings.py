"""Finding a phrase in text that was read from pictures, where a letter may be wrong and a space may be lost.

The index of trigrams names the cues that share the most with the phrase. In those, the phrase's letters are matched
against every stretch of the text without its spaces, by edit distance (Sellers, 1980). Costs are in half letters.
"""

import json
import sqlite3
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from insearch.retrieval.greatest import greatest
from insearch.retrieval.phrases import Match, Phrase
from insearch.store.terms import alike_words, grams_of, terms_of

EDIT = 2
"""The cost of a wrong, missing or surplus letter."""
LEFT_OVER = np.array([0, 2, 3, 1], np.int32)
"""The cost of beginning or ending within a word, by the letters that are left over. Three or more are cheap, since they
may be another word that lost its space."""
MOST_WRONG = 1 / 3
"""The share of the letters that may be wrong. On `signs`, a quarter gave 0.013 less mAP, and a half 0.006 more."""
SHORTLIST = 4000
"""The most cues that are matched letter by letter."""
MOST_LETTERS = 100
"""A longer phrase is found only by the words that were read right."""
_NEVER = 1 << 10  # the cost of crossing from one text to the next, which is more than any phrase may have


class Texts:
    """Several texts, given as words, laid end to end. A position is a gap between two letters."""

    def __init__(self, texts: Sequence[Sequence[str]]) -> None:
        spaced = _codes("".join(f" {' '.join(words)} \0" for words in texts) + " ")
        is_letter = spaced != ord(" ")
        self._letters = spaced[is_letter]
        self._steps = np.where(self._letters == 0, _NEVER, EDIT).astype(np.int32)
        self._skipped = np.concatenate([[0], self._steps.cumsum()], dtype=np.int32)
        self.starts = np.concatenate([[0], np.flatnonzero(self._letters == 0)[:-1] + 1])
        positions, is_edge = np.arange(len(self._letters) + 1), np.zeros(len(self._letters) + 1, bool)
        is_edge[is_letter.cumsum()[~is_letter]] = True
        before = positions - np.maximum.accumulate(positions * is_edge)
        after = np.minimum.accumulate(np.where(is_edge, positions, len(positions))[::-1])[::-1] - positions
        self._opening, self._closing = LEFT_OVER.take(before, mode="clip"), LEFT_OVER.take(after, mode="clip")

    def costs_by_end(self, letters: str) -> np.ndarray:
        """For each position, the least cost of a match that ends there."""
        row = self._opening
        for code in _codes(letters):
            above, row = row, row + EDIT
            np.minimum(row[1:], above[:-1] + self._steps * (self._letters != code), out=row[1:])
            row = np.minimum.accumulate(row - self._skipped) + self._skipped
        return row + self._closing

    def costs(self, letters: str) -> np.ndarray:
        """The least cost of a match in each text."""
        return np.minimum.reduceat(self.costs_by_end(letters), self.starts)


def _codes(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le"), np.uint32)


def most_cost(letters: str) -> int:
    """Three letters must all be right, and fewer must be a word of their own too."""
    return round(EDIT * MOST_WRONG * len(letters)) if len(letters) > 3 else int(len(letters) == 3)


def near_matches(
    db: sqlite3.Connection, phrase: Phrase, found: Collection[int], among: Sequence[int] | None
) -> Iterator[Match]:
    """The cues that nearly have the phrase, or each of its words, apart from those already `found`."""
    if len(whole := "".join(words := _words_of(phrase))) > MOST_LETTERS:
        return
    grams = set(grams_of(" ".join(phrase.terms)).split())
    wanted = "SELECT l.id, terms FROM json_each(?) CROSS JOIN lettering l ON l.id = value"
    if not (rows := db.execute(wanted, (json.dumps(_shortlist(db, grams, found, among)),)).fetchall()):
        return
    texts = Texts([alike_words(terms) for _, terms in rows])
    # One wrong character makes another number or another plate, so there it counts double.
    unit = (1 + any(map(str.isdigit, "".join(phrase.terms)))) / EDIT / max(len(whole) - 2, 1)
    for parts in [[whole], words] if len(words) > 1 else [words]:
        costs = np.array([texts.costs(part) for part in parts])
        for at in np.flatnonzero((costs <= np.c_[list(map(most_cost, parts))]).all(axis=0)).tolist():
            yield Match(rows[at][0], rows[at][0], len(parts) == 1, 1.0, 0.0, unit * int(costs[:, at].sum()))


def _shortlist(
    db: sqlite3.Connection, grams: Collection[str], found: Collection[int], among: Sequence[int] | None
) -> list[int]:
    """The cues with the most of the trigrams, of which the rare ones count for more."""
    scores = np.zeros((db.execute("SELECT max(id) FROM lettering").fetchone()[0] or 0) + 1)
    for gram in sorted(grams):
        query = "SELECT group_concat(rowid) FROM lettering_grams WHERE lettering_grams MATCH ?"
        if ids := db.execute(query, (f'"{gram}"',)).fetchone()[0]:
            cues = np.fromstring(ids, np.int64, sep=",")
            scores[cues] += np.log1p(len(scores) / len(cues))
    scores[list(found)] = 0
    if among is not None:
        scores *= np.bincount(np.array(among, np.int64), minlength=len(scores))
    return sorted(greatest(scores, SHORTLIST, 0).tolist())


def _words_of(phrase: Phrase) -> list[str]:
    return ["".join(alike_words(" ".join(word))) for word in phrase.words]


def lines_with(phrase: Phrase, lines: Sequence[str]) -> list[int]:
    """The numbers of the lines that hold a phrase or, if it isn't there in one piece, its words."""
    words, own = _words_of(phrase), [alike_words(terms_of(line)) for line in lines]
    texts, ends = Texts([[word for line in own for word in line]]), np.cumsum([len("".join(line)) for line in own])

    def match(letters: str) -> tuple[int, range]:
        costs = texts.costs_by_end(letters)[:-1]
        end, cost = int(costs.argmin()), int(costs.min())
        # Its first letter isn't known exactly, so this is the latest that it can be.
        first, last = np.searchsorted(ends, [min(end - len(letters) + cost // EDIT, end - 1), end - 1], "right")
        return cost, range(first, last + 1)

    (cost, whole), apart = match("".join(words)), list(map(match, words))
    if cost <= sum(its for its, _ in apart) and cost <= most_cost("".join(words)):
        return list(whole)
    near = [numbers for word, (its, numbers) in zip(words, apart, strict=True) if its <= most_cost(word)]
    return sorted(set().union(*near or [whole]))
