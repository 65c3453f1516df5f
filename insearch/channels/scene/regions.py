"""One search of the `scene` channel: score through the inverted index, then match the best keyframes in full.

A view of the target scores a keyframe by the mean weight of its tokens' nearest matches, and by how far neighbouring
tokens match neighbouring ones. A keyframe's score is the mean over the views.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from insearch.channels.base import Scope
from insearch.channels.evidence import Evidence, Findings, Pairs, odds_of_strengths
from insearch.channels.marks import NO_MARKS
from insearch.channels.scene.codebook import TokenCodebook
from insearch.channels.scene.stored import StoredScene
from insearch.channels.scene.views import View, locate
from insearch.errors import InputError
from insearch.native.checks import whole_number
from insearch.native.geometry import UNITS, points_of
from insearch.native.signed import BITS, Probes
from insearch.native.tokens import Extents, QueryTokens, TokenMatches, find_extents, match_tokens
from insearch.retrieval.greatest import distinct, greatest
from insearch.retrieval.postings.reader import SMALL_COLLECTION
from insearch.retrieval.vectors import unit
from insearch.store.segments import KEYFRAME

RADIUS = 46
"""The greatest Hamming distance, in bits, at which a stored token votes."""
KERNEL = np.where(np.arange(BITS + 1) <= RADIUS, np.cos(np.arange(BITS + 1) * np.pi / BITS) ** 3, 0)
"""The cube of the cosine that a Hamming distance stands for."""
SUPPORT = 0.6
"""The share of a view's score that comes from its neighbouring tokens."""
CROWDING = 0.4
"""For a place, n tokens that match one stored token each weigh n ** -CROWDING, so one wall can't answer for all."""
COMMON_PART = 0.5
"""The share of their mean that is taken from an object's tokens. The mean says what kind of thing it is, and the rest
says which part of it a token shows, so things that are only of the same kind lose more than the object does."""
EVEN_SCORE = 0.12
"""The score that gives even odds."""
MOST_EXTENTS = 200
"""An object's extent is worked out in this many of the best keyframes. The others get the box of an affinity."""
LEAST_SCORE = 1e-4
"""Added to every score, so that each keyframe is listed and ratios of scores are finite."""
PLACE_SHARES, OBJECT_SHARES = (0.6, 0.4), (0.53, 0.13, 0.34)
"""The shares of the parts of a keyframe's vector for re-ranking, in the order that `RegionMatcher.vectors` has."""
SCALE_ROWS, SCALE_POWER = 30, 0.7
"""An object's view is divided by this power of the mean score of so many of its best keyframes."""
FEEDBACK = 0.5
"""The share of a score that comes from the shots marked right."""
CONTRAST = 4
"""How steeply a score falls where a keyframe is more like the shots marked wrong than like those marked right."""
USUAL_TOKENS = 600
STRETCH = (0.4, 3)
MOST_PAIRS = 1 << 22
"""A shortlist is longer the fewer tokens a query has, within STRETCH, and tokens times rows stay within MOST_PAIRS."""
USUAL_WORDS = 2048
PROBE_GROWTH = 0.4
"""A finer vocabulary than usual is probed more widely, by this power of its size: four times at 65,536 words."""
POSTINGS = 16
"""The scoring budget, in postings per keyframe. To meet it, only some tokens are scored, evenly spread, which loses
less than fewer probes would."""
GOLDEN = (5**0.5 - 1) / 2
"""Its multiples have evenly spread fractions, by which the tokens to score are picked."""
MOST_SHOWN = 40
"""The most pairs of tokens that a comparison shows."""


@dataclass(frozen=True)
class RegionOptions:
    probes: int = 8
    """The number of nearest words in which each query token looks. It grows with a large vocabulary."""
    shortlist: int = 300
    """The number of keyframes that are matched in full, for a query of about two examples; 0 for none."""
    certainty: float = 0.35
    """The `similarity` that makes a hit confident."""

    def __post_init__(self) -> None:
        whole_number("scene.probes", self.probes, 1, 256)
        whole_number("scene.shortlist", self.shortlist, 0, 1_000_000)
        if not self.certainty > 0:
            raise InputError(f"scene.certainty must be above 0, not {self.certainty}")

    def probes_in(self, codebook: TokenCodebook) -> int:
        return round(self.probes * max(len(codebook) / USUAL_WORDS, 1) ** PROBE_GROWTH)


def search_regions(stored: StoredScene, options: RegionOptions, views: Sequence[View], scope: Scope) -> Evidence:
    """What the examples locate in the shots that are marked right is searched for in a second pass. For an object, a
    third pass does the same with the shots marked wrong, and a row that is more like those loses some of its score."""
    allowed, marks, is_place = scope.allowed(stored), scope.marks, scope.kind == "place"
    first = RegionMatcher(stored, options, views, allowed, scope)

    def search_with(rows: np.ndarray) -> RegionMatcher | None:
        if not len(rows):
            return None
        boxes = [None] * len(rows) if is_place else list(first.extents(rows).boxes)
        hidden = map(scope.hidden, stored.documents[rows, KEYFRAME].tolist())
        marked = [view for view in map(stored.view, rows.tolist(), boxes, hidden) if len(view.tokens)]
        return RegionMatcher(stored, options, marked, allowed, scope._replace(marks=NO_MARKS)) if marked else None

    def vectors(rows: np.ndarray) -> np.ndarray:
        return first.vectors(rows) if is_place or not right else np.hstack([first.vectors(rows), right.regions(rows)])

    scores, matched = first.scores, first.slots >= 0
    if right := search_with(marks.rows_to_search_with(stored.documents, first.scores, matched)):
        scores = (1 - FEEDBACK) * scores + FEEDBACK * right.scores
        if not is_place and (wrong := search_with(marks.best_wrong_rows(stored.documents, first.scores, matched))):
            scores *= np.minimum(2 * right.scores / (right.scores + wrong.scores), 1) ** CONTRAST
    return Evidence(stored.documents, odds_of_strengths(scores * allowed / EVEN_SCORE), first.explain, vectors)


def token_pairs(
    stored: StoredScene, options: RegionOptions, views: list[View], scope: Scope, keyframes: np.ndarray
) -> Pairs | None:
    """The best supported of the tokens whose nearest match lies where the target was located."""
    matcher = RegionMatcher(stored, options, views, np.isin(stored.documents[:, KEYFRAME], keyframes), scope)
    if not len(rows := np.flatnonzero(matcher.slots >= 0)):
        return None
    row = rows[matcher.scores[rows].argmax()]
    box, (view, nearest, support) = matcher.locate(np.array([row]))[0][0], matcher.nearest(row)
    there = points_of(nearest) / UNITS
    support = support * ((there >= box[:2]) & (there <= box[2:])).all(axis=1)
    kept = np.argsort(-support)[: min((support > 0).sum(), MOST_SHOWN)]
    return Pairs.of(stored.documents[row, KEYFRAME], box, view.points[kept], view.box, there[kept])


class RegionMatcher:
    """One pass. It leaves each row's score in `scores`, and its place in the shortlist, or -1, in `slots`."""

    def __init__(
        self, stored: StoredScene, options: RegionOptions, views: Sequence[View], allowed: np.ndarray, scope: Scope
    ) -> None:
        self._stored, self._options, self._views = stored, options, views
        self._is_place = scope.kind == "place"
        self._starts = np.cumsum([0, *(len(view.tokens) for view in views)])
        self._queries = {generation: self._query(generation) for generation in stored.tokens.codebooks}
        self.scores = rough = self._score() + LEAST_SCORE
        stretch = np.clip(USUAL_TOKENS / self._starts[-1], *STRETCH)
        rows = greatest(rough * allowed, min(int(options.shortlist * stretch), MOST_PAIRS // self._starts[-1]))
        rows = distinct(np.concatenate([rows, scope.marks.right_rows(stored.documents, rough, stored.live)]))
        self.slots = np.full(len(rough), -1)
        self.slots[rows] = np.arange(len(rows))
        self._extents = Extents(np.full((len(rows), 4), np.nan), np.zeros((len(rows), BITS), np.float32))
        self._matches = self._match(rows)
        self._by_view = self._view_scores(self._matches)
        if len(rows):
            # The rest are put on the same scale, by the ratio in the weaker half of the shortlist.
            exact = self._mean_of_views() + LEAST_SCORE
            self.scores = rough * np.median((exact / rough[rows])[rough[rows] <= np.median(rough[rows])])
            self.scores[rows] = exact

    def _query(self, generation: int) -> QueryTokens:
        """Tokens that were stored under another generation match nothing."""
        views, whiten = self._views, self._stored.tokens.codebooks[generation].whiten
        vectors = [
            whiten(view.tokens) if view.generation is None else view.tokens * (view.generation == generation)
            for view in views
        ]
        following = [np.where(one.next < 0, -1, one.next + at) for one, at in zip(views, self._starts, strict=False)]
        return QueryTokens(
            np.concatenate(vectors),
            np.concatenate([view.points for view in views]),
            np.concatenate(following).astype(np.int32),
            self._starts,
            CROWDING if self._is_place else 0,
        )

    def _score(self) -> np.ndarray:
        probes, sizes = {}, np.diff(self._starts)
        shares = np.repeat(1 / sizes / len(sizes), sizes)
        for id, generation in self._stored.tokens.generations.items():
            query, codebook = self._queries[id], self._stored.tokens.codebooks[id]
            count = self._options.probes_in(codebook)
            postings = len(shares) * count * generation.features / len(codebook)
            kept = POSTINGS * max(len(self._stored.tokens), SMALL_COLLECTION) / max(postings, 1)
            some = np.flatnonzero(np.arange(len(shares)) * GOLDEN % 1 < kept)
            words, signatures = codebook.encode_whitened(query.vectors[some], count)
            weights = (shares[some] / shares[some].sum()).repeat(words.shape[1])
            probes[id] = Probes(words.ravel(), signatures.reshape(-1, 16), weights, KERNEL)
        return self._stored.tokens.scores(probes)

    def _match(self, rows: np.ndarray) -> TokenMatches:
        """Match the query in full against `rows`, which must be sorted."""
        parts = [
            match_tokens(self._distinctive(self._queries[generation]), *self._stored.tokens.gather(rows[own]))
            for generation, own in self._stored.tokens.by_generation(rows)
        ]
        nothing = np.empty((0, self._starts[-1]), np.float32)
        parts = parts or [TokenMatches(nothing, nothing.astype(np.uint32), nothing, np.empty((0, BITS), np.float32))]
        return parts[0] if len(parts) == 1 else TokenMatches(*map(np.concatenate, zip(*parts, strict=True)))

    def _distinctive(self, query: QueryTokens) -> QueryTokens:
        """An object's tokens, less a share of what all of their view have in common."""
        if self._is_place:
            return query
        views = np.split(query.vectors, self._starts[1:-1])
        return query._replace(vectors=np.concatenate([one - COMMON_PART * one.mean(axis=0) for one in views]))

    def _view_scores(self, matches: TokenMatches) -> np.ndarray:
        """The scores as (rows, views). A view of single tokens has no neighbours, and only their weights count."""
        every = np.ones(self._starts[-1], np.float32)
        shares = every if self._is_place else np.concatenate([view.centrality() for view in self._views], dtype="f4")
        pairs = np.concatenate([(view.next >= 0).sum(axis=1) for view in self._views])

        def sums(values: np.ndarray) -> np.ndarray:
            return np.add.reduceat(values * shares, self._starts[:-1], axis=-1)

        support = sums(matches.support) / sums(pairs).clip(1e-9)
        return (1 - SUPPORT) * sums(matches.weights) / sums(every) + SUPPORT * support

    def _mean_of_views(self) -> np.ndarray:
        """Each shortlisted row's score. An object's views are first brought nearer to one scale by their best scores,
        since a small or blurred one matches everything more easily than a large one does."""
        if self._is_place:
            return self._by_view.mean(axis=1)
        best = np.sort(self._by_view, axis=0)[-SCALE_ROWS:].mean(axis=0) + LEAST_SCORE
        return (self._by_view * (best.mean() / best) ** SCALE_POWER).mean(axis=1)

    def extents(self, rows: np.ndarray) -> Extents:
        """The object's extent in some rows of the shortlist. Each is worked out once."""
        boxes, contents = self._extents
        new = distinct(rows[np.isnan(boxes[self.slots[rows], 0])])
        found = find_extents(self.regions(new), *self._stored.tokens.gather(new))
        boxes[self.slots[new]], contents[self.slots[new]] = found
        return Extents(boxes[self.slots[rows]], contents[self.slots[rows]])

    def regions(self, rows: np.ndarray) -> np.ndarray:
        """The mean direction of the tokens that matched in each row; zero beyond the shortlist."""
        regions, slots = np.zeros((len(rows), BITS), np.float32), self.slots[rows]
        regions[slots >= 0] = unit(self._matches.regions[slots[slots >= 0]])
        return regions

    def vectors(self, rows: np.ndarray) -> np.ndarray:
        """For re-ranking: the tokens that matched, the whole frame and, for an object, all the tokens in its box."""
        parts = [self.regions(rows), self._stored.whitened_frames(rows)]
        if not self._is_place:
            matched, contents = self.slots[rows] >= 0, np.zeros((len(rows), BITS), np.float32)
            contents[matched] = unit(self.extents(rows[matched]).contents)
            parts.append(contents)
        shares = PLACE_SHARES if self._is_place else OBJECT_SHARES
        return np.hstack([part * share**0.5 for part, share in zip(parts, shares, strict=True)])

    def explain(self, rows: np.ndarray) -> Findings:
        boxes, similarity, aligned = self.locate(rows)
        scale = RegionOptions.certainty / self._options.certainty
        measures = {"similarity": scale * similarity, "layout": scale * aligned}
        details = {"similarity": similarity, "aligned": aligned}
        return Findings(similarity >= self._options.certainty, boxes, details, measures=measures)

    def locate(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's box, similarity and `aligned` figure, by its best view. Beyond the shortlist: NaN, 0 and 0."""
        slots, boxes, similarity = self.slots[rows], np.full((len(rows), 4), np.nan), np.zeros(len(rows))
        matched, aligned = np.flatnonzero(slots >= 0), np.zeros(len(rows))
        by_view = self._by_view[slots[matched]]
        similarity[matched], best = by_view.max(axis=1), by_view.argmax(axis=1)
        for number in np.unique(best):
            own, columns = matched[best == number], slice(*self._starts[number : number + 2].tolist())
            weights, nearest, support = (one[slots[own], columns] for one in self._matches[:3])
            boxes[own], aligned[own] = locate(self._views[number], nearest, support + weights / 10 + 1e-9)
        if not self._is_place:
            best = np.flatnonzero(np.isin(rows, greatest(self.scores * (self.slots >= 0), MOST_EXTENTS)))
            boxes[best] = self.extents(rows[best]).boxes
        return boxes, similarity, aligned

    def nearest(self, row: int) -> tuple[View, np.ndarray, np.ndarray]:
        """For a row of the shortlist: its best view, and the position and support of each of its tokens' matches."""
        slot = self.slots[row]
        number = self._by_view[slot].argmax()
        columns = slice(*self._starts[number : number + 2].tolist())
        return self._views[number], self._matches.nearest[slot, columns], self._matches.support[slot, columns]
