"""The raw descriptors that a young index keeps, so that it can train a larger vocabulary without reading the media.

They are stored exactly at first, and compressed at the end of a run, once its vocabulary has been trained. That is the
only rounding that they suffer: merging and erasing copy their levels, so errors don't add up over the generations.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from insearch.common.progress import Progress
from insearch.native.arrayfile import verify_arrays
from insearch.native.device_array import concatenate
from insearch.retrieval.postings.merging import fitting
from insearch.retrieval.postings.transform import TRAINING_SIZE, Rate, TransformCode, deflated, inflated
from insearch.retrieval.tiers import full_tiers
from insearch.store.segments import Segment, SegmentStorage

MERGED_FEATURES = 50_000
"""Raw segments are merged up to about this many features. Small ones arise when photos are added one by one."""
COMPRESSED_FEATURES = 1 << 18
"""The most features in a compressed segment. Each holds a copy of its code, so that it depends on no other."""
EXACT_SHARE = 1 / 64
"""Keyframes stay exact until they are this share of all. A code for fewer would take more room than it saves."""


class Sample(NamedTuple):
    """Local features of one picture: uint8 descriptors, which may be a `DeviceArray`, and their packed positions."""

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
        return cls(documents, lengths, list(map(concatenate, zip(*features, strict=True))))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        documents, lengths, columns = zip(*parts, strict=True)
        return cls(
            np.concatenate(documents), np.concatenate(lengths), list(map(np.concatenate, zip(*columns, strict=True)))
        )

    def size(self) -> tuple[int, int]:
        """The numbers of features and of documents."""
        return len(self.columns[0]), len(self.documents)

    def where(self, kept: np.ndarray) -> "Rows":
        if kept.all():
            return self
        rows = np.repeat(kept, self.lengths)
        return Rows(self.documents[kept], self.lengths[kept], [column[rows] for column in self.columns])


class _Stored(NamedTuple):
    """Rows as a segment holds them. With a `code`, their first column is its levels in place of descriptors."""

    rows: Rows
    code: TransformCode | None

    def descriptors(self, chosen: np.ndarray | slice) -> np.ndarray:
        values = self.rows.columns[0][chosen]
        return self.code.decode(values) if self.code else values


class RawDescriptors:
    """The segments of kind `raw`. Their columns are descriptors and positions."""

    def __init__(self, storage: SegmentStorage) -> None:
        self._storage = storage

    def add(self, rows: Rows) -> None:
        self._write(_Stored(rows._replace(columns=list(map(np.asarray, rows.columns))), None))  # maybe from a GPU
        sized = [segment for segment in self._exact() if "features" in segment.facts]
        for segments in full_tiers(sized, "features", MERGED_FEATURES):
            self._rewrite(segments)

    def compress(self, rate: Rate, least: int, progress: Progress) -> None:
        """Compress the exact segments with a code of their own, if all segments have at least `least` keyframes."""
        exact, keyframes = self._exact(), _count_documents(self._storage.segments("raw"))
        if keyframes < least or _count_documents(exact) < EXACT_SHARE * keyframes or not (count := self._count(exact)):
            return
        code = TransformCode.train(self._sample(exact, count, TRAINING_SIZE), rate, min(count, COMPRESSED_FEATURES))

        def encoded() -> Iterator[Rows]:
            for done, (rows, _) in enumerate(self._kept(exact)):
                progress("compressing descriptors", done / len(exact))
                levels, positions = code.encode(rows.columns[0]), rows.columns[1]
                yield Rows(rows.documents.copy(), rows.lengths.copy(), [levels, positions.copy()])

        for group in fitting(encoded(), Rows.size, COMPRESSED_FEATURES):
            self._write(_Stored(Rows.join(group), code))
        self._storage.drop(exact)

    def drop_dead(self, share: float) -> None:
        """Rewrite the segments in which more than this share of the documents belongs to deleted files."""
        for segment in self._storage.segments("raw"):
            if self._storage.dead_share(segment) > share:
                self._rewrite([segment])

    def __iter__(self) -> Iterator[Rows]:
        """The documents that aren't deleted. One segment is read at a time, so memory stays flat."""
        for stored in self._kept(self._storage.segments("raw")):
            yield stored.rows._replace(columns=[stored.descriptors(slice(None)), stored.rows.columns[1]])

    def count(self) -> int:
        """The number of descriptors of the documents that aren't deleted."""
        return self._count(self._storage.segments("raw"))

    def sample(self, count: int, size: int) -> np.ndarray:
        """Up to `size` distinct descriptors out of the `count` that are stored.

        They are chosen and ordered by their hashes, so the order in which the collection was read doesn't matter.
        """
        return self._sample(self._storage.segments("raw"), count, size)

    def _exact(self) -> list[Segment]:
        return [segment for segment in self._storage.segments("raw") if not segment.facts.get("compressed")]

    def _kept(self, segments: Iterable[Segment]) -> Iterator[_Stored]:
        for rows, code in map(_read, segments):
            if (kept := self._storage.is_kept(rows.documents)).any():
                yield _Stored(rows.where(kept), code)

    def _count(self, segments: Iterable[Segment]) -> int:
        def count(segment: Segment) -> int:
            if "features" in segment.facts and not self._storage.dead_share(segment):
                return int(segment.facts["features"])
            arrays = segment.load()
            return int(arrays["lengths"][self._storage.is_kept(arrays["documents"])].sum())

        return sum(map(count, segments))

    def _sample(self, segments: Sequence[Segment], count: int, size: int) -> np.ndarray:
        limit = np.uint64(min(2**64 * 2 * size // count, 2**64 - 1))
        low = np.concatenate([(found := _hashes(stored.rows))[found <= limit] for stored in self._kept(segments)])
        low.sort()  # np.unique, which uses a hash table, takes many times as long
        hashes = np.delete(low, np.flatnonzero(low[1:] == low[:-1]))[:size]
        if len(hashes) < size and size * 2 < count:  # the collection repeats itself
            return self._sample(segments, max(count // 8, 1), size)
        sample = None
        for stored in self._kept(segments):
            chosen = np.flatnonzero((found := _hashes(stored.rows)) <= hashes[-1])
            chosen = chosen[np.argsort(found[chosen])]  # so that the search and the writes below go in order
            descriptors = stored.descriptors(chosen)
            if sample is None:
                sample = self._storage.scratch((len(hashes), descriptors.shape[1]), descriptors.dtype)
            sample[np.searchsorted(hashes, found[chosen])] = descriptors
        return np.asarray(sample)

    def _write(self, stored: _Stored) -> None:
        (documents, lengths, (values, positions)), code = stored
        if len(documents):
            arrays = {"documents": documents, "lengths": lengths, "positions": positions}
            arrays |= code._asdict() | deflated(values) if code else {"descriptors": values}
            self._storage.add("raw", arrays, features=len(values), documents=len(documents), compressed=bool(code))

    def _rewrite(self, segments: Sequence[Segment]) -> None:
        """Several exact segments, or one of either kind."""
        parts, codes = zip(*map(_read, segments), strict=True)
        rows = Rows.join(parts)
        self._write(_Stored(rows.where(self._storage.is_kept(rows.documents)), codes[0]))
        self._storage.drop(segments)


def _count_documents(segments: Iterable[Segment]) -> int:
    return sum(one.facts.get("documents") or len(one.load()["documents"]) for one in segments)


def _read(segment: Segment) -> _Stored:
    arrays, code = segment.load(), None
    if segment.facts.get("compressed"):
        verify_arrays(segment.path)  # zlib's own error wouldn't name the file
        values, code = inflated(arrays), TransformCode.from_arrays(arrays)
    else:
        values = arrays["descriptors"]
    return _Stored(Rows(arrays["documents"], arrays["lengths"], [values, arrays["positions"]]), code)


def _hashes(rows: Rows) -> np.ndarray:
    pieces = rows.columns[0].view(np.uint64)
    odd = np.cumprod(np.full(pieces.shape[1], 0x9E3779B97F4A7C15, np.uint64))
    mixed = np.einsum("ij,j->i", pieces, odd)
    return (mixed ^ mixed >> np.uint64(32)) * odd[0]
