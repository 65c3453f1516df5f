"""The raw descriptors that a young index keeps, so that it can train a larger vocabulary without reading the media."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from insearch.retrieval.tiers import full_tiers
from insearch.store.segments import Segment, SegmentStorage

MERGED_FEATURES = 50_000
"""Raw segments are merged up to about this many features. Small ones arise when photos are added one by one."""


class Sample(NamedTuple):
    """Local features of one picture: uint8 descriptors, and their packed positions."""

    descriptors: np.ndarray
    positions: np.ndarray


class Rows(NamedTuple):
    """Documents and their features: `lengths[i]` rows of each column belong to `documents[i]`."""

    documents: np.ndarray
    lengths: np.ndarray
    columns: Sequence[np.ndarray]

    @classmethod
    def of(cls, documents: np.ndarray, features: Sequence[Sequence[np.ndarray]]) -> Self:
        """From the columns of each document."""
        lengths = np.array([len(columns[0]) for columns in features], np.int64)
        return cls(documents, lengths, list(map(np.concatenate, zip(*features, strict=True))))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        documents, lengths, columns = zip(*parts, strict=True)
        return cls(
            np.concatenate(documents), np.concatenate(lengths), list(map(np.concatenate, zip(*columns, strict=True)))
        )

    def where(self, kept: np.ndarray) -> "Rows":
        if kept.all():
            return self
        rows = np.repeat(kept, self.lengths)
        return Rows(self.documents[kept], self.lengths[kept], [column[rows] for column in self.columns])


class RawDescriptors:
    """The segments of kind `raw`. Their columns are descriptors and positions."""

    def __init__(self, storage: SegmentStorage) -> None:
        self._storage = storage

    def add(self, rows: Rows) -> None:
        self._write(rows)
        sized = [segment for segment in self._storage.segments("raw") if "features" in segment.facts]
        for segments in full_tiers(sized, "features", MERGED_FEATURES):
            self._rewrite(segments)

    def drop_dead(self, share: float) -> None:
        """Rewrite the segments in which more than this share of the documents belongs to deleted files."""
        for segment in self._storage.segments("raw"):
            if self._storage.dead_share(segment) > share:
                self._rewrite([segment])

    def __iter__(self) -> Iterator[Rows]:
        """The documents that aren't deleted. One segment is mapped at a time, so memory stays flat."""
        for segment in self._storage.segments("raw"):
            rows = _read(segment)
            if (kept := self._storage.is_kept(rows.documents)).any():
                yield rows.where(kept)
            else:
                self._storage.drop([segment])

    def count(self) -> int:
        """The number of descriptors of the documents that aren't deleted."""

        def count(segment: Segment) -> int:
            if "features" in segment.facts and not self._storage.dead_share(segment):
                return int(segment.facts["features"])
            arrays = segment.load()
            return int(arrays["lengths"][self._storage.is_kept(arrays["documents"])].sum())

        return sum(map(count, self._storage.segments("raw")))

    def sample(self, count: int, size: int) -> np.ndarray:
        """Up to `size` distinct descriptors out of the `count` that are stored.

        They are chosen and ordered by their hashes, so the order in which the collection was read doesn't matter.
        """
        limit = np.uint64(min(2**64 * 2 * size // count, 2**64 - 1))
        hashes = np.unique(np.concatenate([(found := _hashes(rows))[found <= limit] for rows in self]))[:size]
        if len(hashes) < size and size * 2 < count:  # the collection repeats itself
            return self.sample(max(count // 8, 1), size)
        sample = None
        for rows in self:
            descriptors, found = rows.columns[0], _hashes(rows)
            if sample is None:
                sample = self._storage.scratch((len(hashes), descriptors.shape[1]), descriptors.dtype)
            chosen = np.flatnonzero(found <= hashes[-1])
            sample[np.searchsorted(hashes, found[chosen])] = descriptors[chosen]
        return np.asarray(sample)

    def _write(self, rows: Rows) -> None:
        if len(rows.documents):
            columns = dict(zip(("descriptors", "positions"), rows.columns, strict=True))
            arrays = {"documents": rows.documents, "lengths": rows.lengths, **columns}
            self._storage.add("raw", arrays, features=len(rows.columns[0]))

    def _rewrite(self, segments: Sequence[Segment]) -> None:
        rows = Rows.join(list(map(_read, segments)))
        self._write(rows.where(self._storage.is_kept(rows.documents)))
        self._storage.drop(segments)


def _read(segment: Segment) -> Rows:
    arrays = segment.load()
    return Rows(arrays["documents"], arrays["lengths"], [arrays["descriptors"], arrays["positions"]])


def _hashes(rows: Rows) -> np.ndarray:
    pieces = rows.columns[0].view(np.uint64)
    odd = np.cumprod(np.full(pieces.shape[1], 0x9E3779B97F4A7C15, np.uint64))
    mixed = np.einsum("ij,j->i", pieces, odd)
    return (mixed ^ mixed >> np.uint64(32)) * odd[0]
