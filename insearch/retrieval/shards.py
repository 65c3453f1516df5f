"""The parts of a search that read the large arrays. A shard has some segments of one kind, and may be on another host.

Rows are numbered through the whole collection. Weights come with the query, so no answer depends on how the segments
are shared out, and the answers of all shards together are that of one which has them all.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from insearch.native import cells, dense
from insearch.native.arrayfile import Arrays
from insearch.native.device import Device, choose, side_by_side
from insearch.native.geometry import verify
from insearch.native.signed import Probes, SignedGroup, SignedIndex
from insearch.retrieval.greatest import greatest
from insearch.store.placement import OpenSegment, Placed, SegmentCache
from insearch.store.segments import FILE, Segment

USUAL_LENGTH = 1500
"""The features of a typical keyframe. Scores are normalised relative to this length."""

T = TypeVar("T")


class Ranked(NamedTuple):
    rows: np.ndarray
    scores: np.ndarray


class FileFilter(NamedTuple):
    """Selects the documents of these `files` or, unless `inside`, those of all other files."""

    files: tuple[int, ...]
    inside: bool


def stacked(segments: Sequence[Segment], cache: SegmentCache) -> tuple[list[Placed], np.ndarray, list[OpenSegment]]:
    """Number the segments' rows one after another. Returns their places, all their documents, and the open files."""
    files = [cache.open(segment.path) for segment in segments]
    documents = [file.arrays["documents"] for file in files]
    firsts = itertools.accumulate(map(len, documents), initial=0)
    placed = [Placed(one.path, first, len(own)) for one, first, own in zip(segments, firsts, documents, strict=False)]
    return placed, np.concatenate([np.empty((0, 3), np.int64), *documents]), files


def best_of(answers: Sequence[Ranked], count: int) -> Ranked:
    """The best `count` of all the shards' answers: the greatest first, and equal ones by row."""
    if len(answers) == 1:
        return answers[0]
    rows, scores = map(np.concatenate, zip(*answers, strict=True))
    order = np.lexsort((rows, -scores))[:count]
    return Ranked(rows[order], scores[order])


def joined(answers: Sequence[tuple[Sequence[Placed], np.ndarray]]) -> np.ndarray:
    """Each shard's values for all its rows, in the order of the rows."""
    if len(answers) == 1:
        return answers[0][1]
    pieces = {
        segment.first_row: piece
        for segments, values in answers
        for segment, piece in zip(segments, np.split(values, np.cumsum([one.rows for one in segments])), strict=False)
    }
    return np.concatenate([pieces[first] for first in sorted(pieces)])


class _Shard:
    def __init__(self, segments: Sequence[Placed], cache: SegmentCache) -> None:
        self._segments, self._files = list(segments), [cache.open(segment.path) for segment in segments]
        self._firsts, self._sizes = np.array([one[1:] for one in segments], np.int64).reshape(-1, 2).T
        self._starts = self._sizes.cumsum() - self._sizes

    def each(self, method: Callable[..., T], calls: Sequence[Sequence[Any]]) -> list[T]:
        """`method(self, *arguments)` for each of `calls`, side by side. On a cluster they share one round trip."""
        return side_by_side([functools.partial(method, self, *arguments) for arguments in calls])

    def _rows(self, own: np.ndarray) -> np.ndarray:
        """Translate this shard's row numbers into those of the whole collection."""
        shifts = self._firsts - self._starts
        return own + (shifts[np.searchsorted(self._starts, own, "right") - 1] if shifts.any() else 0)

    def _owners(self, rows: np.ndarray) -> np.ndarray:
        """The segment of each of the collection's `rows`, or -1."""
        owners = np.searchsorted(self._firsts, rows, "right") - 1
        return np.where(rows < (self._firsts + self._sizes)[owners], owners, -1)


class PostingsShard(_Shard):
    """Some segments of one generation."""

    def __init__(self, segments: Sequence[Placed], device: str | Device, cache: SegmentCache) -> None:
        super().__init__(segments, cache)
        self._indexes = [signed_index(file, device) for file in self._files]
        self._group = SignedGroup(self._indexes)
        self._last: tuple[FileFilter, np.ndarray] | None = None

    def resident(self) -> int:
        return self._group.resident

    def frequencies(self, words: int) -> np.ndarray:
        """The number of documents that hold each word of a vocabulary of this size."""
        return self._group.frequencies(np.arange(words, dtype=np.uint32))

    def scores(self, probes: Probes) -> tuple[list[Placed], np.ndarray]:
        return self._segments, self._group.score(probes)

    def best(self, probes: Probes, count: int, among: FileFilter) -> Ranked:
        """Rank by the scores divided by the documents' norms."""
        scores = self._group.score(probes)
        scores *= self._weights(among)
        own = greatest(scores, count)
        return Ranked(self._rows(own), scores[own])

    def verify(
        self, probes: Probes, positions: np.ndarray, rows: np.ndarray, tolerance: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Which of `rows` are here, and a verdict for each of those."""
        here = np.flatnonzero((owners := self._owners(rows)) >= 0)
        own = rows[here] - (self._firsts - self._starts)[owners[here]]
        return here, verify(positions, self._group.match(probes, own), tolerance)

    def gather(self, rows: np.ndarray) -> list[tuple[np.ndarray, tuple[np.ndarray, np.ndarray, np.ndarray]]]:
        """For each segment, which of `rows` it has, and `SignedIndex.gather` of those."""
        return [(at, self._indexes[owner].gather(rows[at] - self._firsts[owner])) for owner, at in self._held(rows)]

    def _held(self, rows: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        owners = self._owners(rows)
        return ((owner, np.flatnonzero(owners == owner)) for owner in sorted(set(owners.tolist()) - {-1}))

    def _weights(self, among: FileFilter) -> np.ndarray:
        if (last := self._last) is None or last[0] != among:
            files = np.concatenate([index.arrays()["documents"][:, FILE] for index in self._indexes])
            lengths = np.concatenate([index.lengths for index in self._indexes])
            # A fourth root: with the cosine's square root, a small thing in a busy picture would count for too little.
            norms = np.sqrt(np.sqrt(lengths.astype(np.float32) / USUAL_LENGTH + 0.1))
            self._last = last = among, (np.isin(files, among.files) == among.inside) / norms
        return last[1]


def signed_index(file: OpenSegment, device: str | Device) -> SignedIndex:
    return file.parsed(functools.partial(SignedIndex.from_arrays, device=device))


class VectorsShard(_Shard):
    def __init__(self, segments: Sequence[Placed], device: str | Device, cache: SegmentCache) -> None:
        super().__init__(segments, cache)
        self._device = choose(device, dense.self_check)
        parts = [file.parsed(self._parse) for file in self._files]
        self._table = dense.DenseTable(parts, self._device)

    def _parse(self, arrays: Arrays) -> dense.DenseSegment:
        return dense.DenseSegment(arrays["codes"], arrays["scales"], self._device)

    def products(self, queries: np.ndarray) -> tuple[list[Placed], np.ndarray]:
        return self._segments, self._table.products(queries)

    def nearest(self, query: np.ndarray, count: int, share: float) -> Ranked:
        """Rank by the product with `query`, in this `share` of each segment's cells. A GPU scans them all."""
        if share >= 1 or self._device.name != "cpu":
            products = self._table.products(query[None])[:, 0]
            own = greatest(products, count, -np.inf)
            return Ranked(self._rows(own), products[own])

        def best_in(number: int) -> Ranked:
            own, products = cells.scan(self._files[number].arrays, query, share)
            best = greatest(products, count, -np.inf)
            return Ranked(own[best] + self._firsts[number], products[best])

        return best_of(side_by_side([functools.partial(best_in, at) for at in range(len(self._files))]), count)
