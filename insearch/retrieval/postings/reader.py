"""All the segments of postings as one collection, whose documents are numbered as rows."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from insearch.models.runtime import Runtime
from insearch.native.geometry import VERDICT
from insearch.native.signed import Probes, SignedIndex
from insearch.retrieval.postings.coder import Coder
from insearch.retrieval.shards import FileFilter, PostingsShard, Ranked, best_of, joined, signed_index, stacked
from insearch.store.placement import Shards
from insearch.store.segments import FILE, SegmentStorage

SMALL_COLLECTION = 200_000
"""Scoring has a budget of postings per keyframe. A collection of fewer keyframes than this counts as this many."""

C = TypeVar("C", bound=Coder)
T = TypeVar("T")

Pairing = Mapping[int, tuple[Probes, np.ndarray]]
"""By generation, a view's probes for verification, with their positions."""


class Generation(NamedTuple):
    """The rows that were encoded with one vocabulary, and the number of features that they have in all."""

    shards: Shards[PostingsShard]
    first_row: int
    rows: int
    features: int


class PostingsSegment(NamedTuple):
    generation: int
    postings: SignedIndex
    first_row: int


class Postings(Generic[C]):
    """Rows are ordered by generation. A query gives its probes by generation, since each has its own words."""

    def __init__(self, storage: SegmentStorage, coder: type[C], runtime: Runtime) -> None:
        self._device, cache = runtime.device, runtime.placement.cache
        self._codebook_files = {one.id: cache.open(one.path) for one in storage.segments("codebook")}
        parse = functools.partial(coder.from_arrays, device=runtime.device)
        self.codebooks = {id: file.parsed(parse) for id, file in self._codebook_files.items()}
        segments = sorted(storage.segments("postings"), key=lambda one: one.facts["generation"])
        self._placed, self.documents, self._files = stacked(segments, cache)
        self._generation_of = [segment.facts["generation"] for segment in segments]
        self.generations: dict[int, Generation] = {}
        for id, run in itertools.groupby(range(len(segments)), self._generation_of.__getitem__):
            own = [(self._placed[at], segments[at].facts["features"]) for at in run]
            placed, features = zip(*own, strict=True)
            shards = runtime.placement.spread(PostingsShard, placed, runtime.device)
            rows = sum(one.rows for one in placed)
            self.generations[id] = Generation(shards, placed[0].first_row, rows, sum(features))
        self._frequencies: dict[int, np.ndarray] = {}
        self.live = storage.is_live(self.documents)
        self._live_files = FileFilter(tuple(np.unique(self.documents[~self.live, FILE]).tolist()), inside=False)

    def __len__(self) -> int:
        return len(self.documents)

    @property
    def resident(self) -> int:
        """The number of segments that are kept in a GPU's memory."""
        return sum(sum(one.shards.ask(PostingsShard.resident)) for one in self.generations.values())

    def frequencies(self, generation: int, words: np.ndarray) -> np.ndarray:
        """The number of the generation's documents that hold each word. The shards are asked once, for all words."""
        if generation not in self.generations:
            return np.zeros(len(words), np.int64)
        if generation not in self._frequencies:
            tables = self.generations[generation].shards.ask(PostingsShard.frequencies, len(self.codebooks[generation]))
            self._frequencies[generation] = np.sum(tables, axis=0)
        return self._frequencies[generation][words]

    def scores(self, probes: Mapping[int, Probes]) -> np.ndarray:
        """The selective match kernel of every row."""
        scores = [
            joined(one.shards.ask(PostingsShard.scores, probes[id])) if id in probes else np.zeros(one.rows, np.float32)
            for id, one in self.generations.items()
        ]
        return scores[0] if len(scores) == 1 else np.concatenate([np.empty(0, np.float32), *scores])

    def best(self, probes: Mapping[int, Probes], count: int, files: np.ndarray | None) -> Ranked:
        """The rows with the highest normalised scores above zero, in order, among `files` or else all live ones."""
        return self.best_of_each([probes], count, files)[0]

    def best_of_each(self, views: Sequence[Mapping[int, Probes]], count: int, files: np.ndarray | None) -> list[Ranked]:
        """`best` for several views, in one request."""
        among = self._live_files if files is None else FileFilter(tuple(files.tolist()), inside=True)
        calls = [{id: (own, count, among) for id, own in probes.items()} for probes in views]
        nothing = Ranked(np.empty(0, int), np.empty(0, np.float32))
        return [best_of(answers or [nothing], count) for answers in self._ask_each(PostingsShard.best, calls)]

    def verify(self, probes: Pairing, rows: np.ndarray, tolerance: float) -> np.ndarray:
        """The verdict of spatial verification for each of `rows`."""
        return self.verify_each([(probes, rows, tolerance)])[0]

    def verify_each(self, views: Sequence[tuple[Pairing, np.ndarray, float]]) -> list[np.ndarray]:
        """`verify` for several views, in one request."""
        calls = [{id: (*own, rows, tolerance) for id, own in probes.items()} for probes, rows, tolerance in views]
        verdicts = [np.zeros(len(rows), VERDICT) for _, rows, _ in views]
        for own, answers in zip(verdicts, self._ask_each(PostingsShard.verify, calls), strict=True):
            for at, found in answers:
                own[at] = found
        return verdicts

    def _ask_each(self, method: Callable[..., T], calls: Sequence[Mapping[int, Sequence[Any]]]) -> list[list[T]]:
        """For each call, the answers of all shards. A call has arguments for each generation that it concerns."""
        answers: list[list[T]] = [[] for _ in calls]
        for id, generation in self.generations.items():
            if asking := [number for number, call in enumerate(calls) if id in call]:
                for found in generation.shards.ask(PostingsShard.each, method, [calls[at][id] for at in asking]):
                    for number, answer in zip(asking, found, strict=True):
                        answers[number].append(answer)
        return answers

    def by_generation(self, rows: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Each generation that has some of `rows`, with a mask of which they are."""
        for id, one in self.generations.items():
            if (own := (rows >= one.first_row) & (rows < one.first_row + one.rows)).any():
                yield id, own

    def gather(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The `starts`, signatures (uint64 pairs) and positions of any rows, one after another."""
        pieces = [(np.empty(0, int), (np.zeros(1, np.int64), np.empty((0, 2), np.uint64), np.empty(0, np.uint32)))]
        for id, _ in self.by_generation(rows):
            answers = itertools.chain(*self.generations[id].shards.ask(PostingsShard.gather, rows))
            pieces += sorted(answers, key=lambda one: one[0][0])
        places, lengths, signatures, positions = map(
            np.concatenate, zip(*((at, np.diff(starts), *rest) for at, (starts, *rest) in pieces), strict=True)
        )
        if (np.diff(places) < 0).any():
            order = np.argsort(places.repeat(lengths), kind="stable")
            lengths, signatures, positions = lengths[np.argsort(places)], signatures[order], positions[order]
        return np.concatenate([[0], lengths]).cumsum(), signatures, positions

    @functools.cached_property
    def segments(self) -> list[PostingsSegment]:
        """The segments themselves, for what this process reads without the shards."""
        parts = zip(self._generation_of, self._files, self._placed, strict=True)
        return [PostingsSegment(id, signed_index(file, self._device), at.first_row) for id, file, at in parts]

    def stored(self, row: int) -> tuple[int, SignedIndex, int]:
        """A row's generation, its segment, and its number within that segment."""
        generation, postings, first_row = next(one for one in reversed(self.segments) if one.first_row <= row)
        return generation, postings, row - first_row
