"""The papers' bags of words: a vocabulary for each detector and descriptor, and the mean of their scores.

Neither paper verifies its hits, so geometry has no say in the ranking. It only finds boxes and tells what is confident.
"""

import abc
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from insearch.channels.base import Channel, Clause, FrameBatch, Scope
from insearch.channels.evidence import Evidence, Findings
from insearch.channels.target import Target, within_boxes
from insearch.channels.words.certainty import NEEDED, Shape, certainty_of, measures_of
from insearch.channels.words.matching import LOCATED, TOLERANCE
from insearch.common.progress import Progress
from insearch.errors import NoFeaturesError
from insearch.models.runtime import Runtime
from insearch.native.checks import real_number
from insearch.native.geometry import UNITS, box_round, outline_of, pack_positions, points_of, project
from insearch.papers.bag_scores import ShotLengths, cosine_shares, likeness, lucene_scores
from insearch.papers.bag_store import Bag, Bags, Quantiser, Words
from insearch.papers.local import LocalExtractor, LocalOptions
from insearch.retrieval.base import StoreGroup
from insearch.retrieval.postings.raw import Sample
from insearch.retrieval.postings.store import PostingsStore, VocabularyOptions
from insearch.retrieval.shots import best_rows, shot_keys
from insearch.store.segments import KEYFRAME, SegmentStorage

MOST_LOCATING = 8
"""A hit's box is sought with at most this many of the examples."""


@dataclass(frozen=True)
class BagOptions:
    target: float = 3.0
    """The weight of an example's features within its box or mask."""
    background: float = 1.0
    """The weight of its other features."""
    features: LocalOptions = field(default_factory=LocalOptions)
    vocabulary: VocabularyOptions = field(default_factory=VocabularyOptions)

    def __post_init__(self) -> None:
        real_number("the target's weight", self.target, 1e-3, 1000)
        real_number("the background's weight", self.background, 0, 1000)


@dataclass(frozen=True)
class LuceneOptions(BagOptions):
    features: LocalOptions = field(default_factory=lambda: LocalOptions("hessian-colour", max_side=384))
    coordination: bool = True
    """Multiply by the share of the query's words that a keyframe has."""


@dataclass(frozen=True)
class CosineOptions(BagOptions):
    closeness: bool = True
    """Weigh a feature by how close it is to its word."""
    idf: bool = True
    """Weigh the query's words by their rarity."""


class ExampleFeatures(NamedTuple):
    """The features of one picture of an example. Each list has an item for each pair of detector and descriptor."""

    samples: list[Sample]
    inside: list[np.ndarray]
    weights: list[np.ndarray]
    box: np.ndarray
    """The target's bounds, in the units of the positions."""


class Locations(NamedTuple):
    inliers: np.ndarray
    certainty: np.ndarray
    boxes: np.ndarray


class BagTable:
    """Every pair's bags, and the keyframes that have any. A row is one of those keyframes."""

    def __init__(self, pairs: Sequence[Bags]) -> None:
        self.pairs = pairs
        documents = np.concatenate([bags.documents for bags in self.pairs])
        keyframes, firsts = np.unique(documents[:, KEYFRAME], return_index=True)
        self.documents, self.live = documents[firsts], np.concatenate([bags.live for bags in self.pairs])[firsts]
        self.rows = [np.searchsorted(keyframes, bags.documents[:, KEYFRAME]) for bags in self.pairs]
        """For each pair, the row here of each of its own rows."""
        self.own = np.full((len(self.pairs), len(keyframes)), -1)
        """For each pair, its own row for each row here, or -1."""
        for own, rows in zip(self.own, self.rows, strict=True):
            own[rows] = np.arange(len(rows))
        self.lengths: list[np.ndarray] = []
        """For each pair, the lengths of the shots' bags, where the score needs them."""

    def locate(self, examples: Sequence[ExampleFeatures], bags: Sequence[Bag], rows: np.ndarray) -> Locations:
        """Find the target in `rows`, by verifying the examples' `bags` of the first pair against them."""
        found = Locations(np.zeros(len(rows), int), np.zeros(len(rows)), np.full((len(rows), 4), np.nan))
        seen = np.flatnonzero(self.own[0, rows] >= 0)
        for at in np.unique(np.linspace(0, len(examples) - 1, MOST_LOCATING).round().astype(int)):
            box, bag = examples[at].box, {key: one.where(examples[at].inside[0]) for key, one in bags[at].items()}
            shape = Shape(outline_of(box), box[2:] - box[:2], np.array([0, 0, 1]))
            verdicts = self.pairs[0].verify_bag(bag, self.own[0, rows[seen]], TOLERANCE * np.hypot(*shape.sides))
            certainty = certainty_of(shape, verdicts, NEEDED)
            better = (certainty > found.certainty[seen]) & (verdicts["inliers"] >= LOCATED)
            found.boxes[seen[better]] = box_round(project(verdicts["homography"][better], shape.outline) / UNITS)
            found.inliers[seen[better]], found.certainty[seen[better]] = verdicts["inliers"][better], certainty[better]
        return found

    def vectors(self, rows: np.ndarray) -> np.ndarray:
        vectors = np.zeros((len(rows), max(len(rows), 1)))
        if len(seen := np.flatnonzero(self.own[0, rows] >= 0)):
            vectors[seen, : len(seen)] = likeness(self.pairs[0], self.own[0, rows[seen]])
        return vectors


class BagStore(StoreGroup):
    """A store of postings for each pair. With `lengths`, it also keeps the length of each shot's bag."""

    def __init__(self, runtime: Runtime, options: BagOptions, lengths: bool) -> None:
        store = PostingsStore(runtime, Quantiser, options.vocabulary, options.features.count)
        super().__init__([store] * len(options.features.names), options.features.names)
        self._runtime, self._keeps_lengths = runtime, lengths

    def read(self, storage: SegmentStorage) -> BagTable:
        parts = [own for _, own in self.members(storage)]
        table = BagTable([Bags(own, self._runtime) for own in parts])
        if self._keeps_lengths:
            table.lengths = [ShotLengths(*one).by_row() for one in zip(parts, table.pairs, strict=True)]
        return table

    def train_and_merge(self, storage: SegmentStorage, progress: Progress, *, last: bool) -> None:
        super().train_and_merge(storage, progress, last=last)
        if last:
            self._save_lengths(storage)

    def erase(self, storage: SegmentStorage, progress: Progress) -> None:
        super().erase(storage, progress)
        self._save_lengths(storage)

    def describe(self, storage: SegmentStorage) -> dict[str, Any]:
        """The figures are summed over the pairs."""
        figures = [store.describe(own) for store, own in self.members(storage)]
        sums = {name: sum(one[name] for one in figures) for name in ("words", "features", "segments")}
        return figures[0] | sums | {"vocabularies": len(figures)}

    def _save_lengths(self, storage: SegmentStorage) -> None:
        for _, own in self.members(storage) if self._keeps_lengths else ():
            ShotLengths(own, Bags(own, Runtime("cpu"))).save(own)


class BagChannel(Channel):
    """What the two papers' channels share, which is all but the score."""

    pinned = ("features.",)
    kinds: ClassVar[tuple[str, ...]] = ("object", "place")
    needs_lengths: ClassVar[bool] = False

    def __init__(self, options: Any, runtime: Runtime) -> None:
        self._options, self._extractor = options, LocalExtractor(options.features, runtime.device)
        self.store = BagStore(runtime, options, self.needs_lengths)

    def extract(self, frames: FrameBatch) -> list[list[Sample]]:
        return self._samples(frames.pixels)

    def _samples(self, pictures: Sequence[np.ndarray]) -> list[list[Sample]]:
        small = list(map(self._extractor.shrunk, pictures))
        return [
            [Sample(one.descriptors, pack_positions(one.frames, max(pixels.shape[:2]))) for one in pairs]
            for pairs, pixels in zip(self._extractor.extract(small), small, strict=True)
        ]

    def prepare(self, clause: Clause) -> list[ExampleFeatures]:
        shown = map(
            self._example_features, clause.targets, self._samples([target.whole.pixels for target in clause.targets])
        )
        if not (usable := [one for one in shown if any(map(len, one.weights))]):
            raise NoFeaturesError(clause.targets[0].plain())
        return usable

    def search(self, stored: BagTable, query: list[ExampleFeatures], scope: Scope) -> Evidence:
        """The shots that are marked right are searched with too, and together count as much as the examples."""
        bags = [[one.encode(*its.samples[at], its.weights[at]) for its in query] for at, one in enumerate(stored.pairs)]
        scores = self._mean(stored, bags)
        if len(right := scope.marks.rows_to_search_with(stored.documents, scores, stored.live)):
            boxes = stored.locate(query, bags[0], right).boxes + (np.nan if scope.kind == "place" else 0)
            expansions = [list(self._marked(stored, at, right, boxes, scope)) for at in range(len(stored.pairs))]
            scores = (scores + self._mean(stored, expansions)) / 2
        rows, scores = self._listed(stored, scores * scope.allowed(stored))

        def explain(some: np.ndarray) -> Findings:
            inliers, certainty, boxes = stored.locate(query, bags[0], rows[some])
            details = {"similarity": scores[some], "inliers": inliers, "certainty": certainty}
            return Findings(certainty >= NEEDED, boxes, details, measures=measures_of(certainty))

        return Evidence(stored.documents[rows], np.log(scores), explain, lambda some: stored.vectors(rows[some]))

    @abc.abstractmethod
    def _score(self, table: BagTable, pair: int, bags: Sequence[Bag]) -> np.ndarray:
        """The score of each of the pair's own rows."""

    def _listed(self, table: BagTable, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows of the evidence, and their scores."""
        rows = np.flatnonzero(scores > 0)
        return rows, scores[rows]

    def _mean(self, table: BagTable, bags: Sequence[Sequence[Bag]]) -> np.ndarray:
        """The mean of the pairs' scores, which is equation 1 of the 2018 paper."""
        total = np.zeros(len(table.documents))
        for pair, its in enumerate(bags):
            total[table.rows[pair]] += self._score(table, pair, its)
        return total / len(bags)

    def _example_features(self, target: Target, samples: Sequence[Sample]) -> ExampleFeatures:
        unit = max(target.whole.size) / UNITS
        shown = ExampleFeatures([], [], [], np.array(target.box or (0, 0, *target.whole.size)) / unit)
        for descriptors, positions in samples:
            points = np.minimum(points_of(positions) * unit, np.array(target.whole.size) - 0.5)
            inside = target.contains(points)
            weights = self._weights(inside, points, target.hidden)
            kept = weights > 0
            shown.samples.append(Sample(descriptors[kept], positions[kept]))
            shown.inside.append(inside[kept])
            shown.weights.append(weights[kept])
        return shown

    def _marked(self, table: BagTable, pair: int, rows: np.ndarray, boxes: np.ndarray, scope: Scope) -> Iterator[Bag]:
        """The stored features of `rows`. Where the target has no box, it is the whole keyframe."""
        bags = table.pairs[pair]
        for own, box in zip(table.own[pair, rows].tolist(), boxes, strict=True):
            if own >= 0:
                points = points_of((words := bags.words_of(np.array([own]))).positions) / UNITS
                inside = within_boxes(points, box[None]) | np.isnan(box[0])
                weights = self._weights(inside, points, scope.hidden(int(bags.documents[own, KEYFRAME])))
                if weights.any():
                    yield {int(bags.generation_of[own]): words._replace(weights=weights).where(weights > 0)}

    def _weights(self, inside: np.ndarray, points: np.ndarray, hidden: np.ndarray | None) -> np.ndarray:
        weights = np.where(inside, self._options.target, self._options.background)
        return weights if hidden is None else weights * ~within_boxes(points, hidden)


class LuceneChannel(BagChannel):
    """The 2013 paper's channel. The odds of a keyframe are the mean of the examples' Lucene scores."""

    Options: ClassVar[Any] = LuceneOptions
    kinds = ("object", "person", "place")

    def _score(self, table: BagTable, pair: int, bags: Sequence[Bag]) -> np.ndarray:
        scores = (lucene_scores(table.pairs[pair], bag, self._options.coordination) for bag in bags)
        return sum(scores, np.zeros(len(table.pairs[pair]))) / max(len(bags), 1)


class CosineChannel(BagChannel):
    """The 2018 paper's channel. All the examples make one bag, as do all the keyframes of a shot.

    The evidence has one row for a shot, its best keyframe, whose odds are AKM: `np.exp(evidence.odds)`.
    """

    Options: ClassVar[Any] = CosineOptions
    needs_lengths = True

    def _score(self, table: BagTable, pair: int, bags: Sequence[Bag]) -> np.ndarray:
        joined = {
            generation: Words(
                *map(np.concatenate, zip(*(one[generation] for one in bags if generation in one), strict=True))
            )
            for generation in set().union(*bags)
        }
        return cosine_shares(table.pairs[pair], table.lengths[pair], joined, self._options.closeness, self._options.idf)

    def _listed(self, table: BagTable, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, shares = super()._listed(table, scores)
        shots, shot_of = np.unique(keys := shot_keys(table.documents[rows]), return_inverse=True)
        return rows[best_rows(keys, shares, shots)], np.bincount(shot_of, shares)
