"""The store of unit vectors. A search scans them all or, where there are millions, only the nearest cells.

A segment has a row for each vector in `documents`, in `codes` (int8), in `scales` (a code times its row's scale is the
vector's component), and in any further columns of the channel's own. A keyframe may have several rows, or none.
The rows of a large segment may be ordered by cell, with the arrays that `native/cells.py` adds.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from insearch.common.progress import Progress
from insearch.models.runtime import Runtime
from insearch.native import cells
from insearch.native.arrayfile import Arrays
from insearch.native.dense import quantised
from insearch.retrieval.base import Store
from insearch.retrieval.shards import Ranked, VectorsShard, best_of, joined, stacked
from insearch.retrieval.tiers import MERGE_FACTOR, full_tiers
from insearch.store.segments import KEYFRAME, Segment, SegmentStorage

SEGMENT_BYTES = 32 << 20
"""Segments with at most half this many bytes of codes are merged, so none grows much beyond twice this size."""
LEAST_FOR_CELLS = 1 << 15
"""A segment with fewer rows isn't divided into cells."""
EXACT_ROWS = 1 << 21
LEAST_SHARE = 0.3
"""Up to EXACT_ROWS are scanned whole. In a larger table as many are scanned, but at least this share of the cells."""


def unit(vectors: np.ndarray) -> np.ndarray:
    """`vectors` at length 1 along the last axis. A zero vector stays zero."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


class Vectors:
    """All the segments of one kind, mapped, as one table. `live` says which of its rows a search may return."""

    def __init__(self, storage: SegmentStorage, runtime: Runtime, kind: str = "vectors") -> None:
        placed, self.documents, self._files = stacked(storage.segments(kind), runtime.placement.cache)
        self._shards = runtime.placement.spread(VectorsShard, placed, runtime.device)
        self._starts = np.array([one.first_row for one in placed], np.int64)
        self.live = storage.is_live(self.documents)

    def __len__(self) -> int:
        return len(self.documents)

    def cosines(self, queries: np.ndarray) -> np.ndarray:
        """Each row's dot product with each of `queries` (m, d), as float32 (rows, m). One query (d) gives (rows)."""
        products = joined(self._shards.ask(VectorsShard.products, np.atleast_2d(queries)))
        return products[:, 0] if queries.ndim == 1 else products

    def nearest(self, query: np.ndarray, count: int) -> Ranked:
        """The rows, live or not, with the greatest product with `query` (d). Past EXACT_ROWS, a few may be missed."""
        share = max(EXACT_ROWS / max(len(self), 1), LEAST_SHARE)
        return best_of(self._shards.ask(VectorsShard.nearest, query, count, share), count)

    def sample(self, count: int) -> np.ndarray:
        """Up to `count` live rows, chosen and ordered by a hash of their vectors and not by when they were indexed."""
        rows = np.flatnonzero(self.live)
        hashes = self.column("scales")[rows].view(np.uint32) * np.uint32(0x9E3779B1)
        chosen = np.argpartition(hashes, min(count, len(rows)) - 1)[:count]
        return rows[chosen[np.argsort(hashes[chosen])]]

    def vectors(self, rows: np.ndarray) -> np.ndarray:
        """The unit vectors of `rows`, as float32."""
        return self.column("codes", rows) * self.column("scales", rows)[:, None]

    def column(self, name: str, rows: np.ndarray | None = None) -> np.ndarray:
        """One column's values in `rows`, or in all. An empty table has no columns."""
        parts = [file.arrays[name] for file in self._files]
        if rows is None:
            return np.concatenate(parts)
        rows = np.asarray(rows, np.int64)
        values = np.empty((len(rows), *parts[0].shape[1:]), parts[0].dtype)
        owners = np.searchsorted(self._starts, rows, "right") - 1
        for owner in np.unique(owners):
            own = owners == owner
            values[own] = parts[owner].take(rows[own] - self._starts[owner], axis=0)
        return values

    def rows_of(self, documents: np.ndarray) -> np.ndarray:
        """The row of each document's keyframe. A dead keyframe may be missing here, and then gets some other row."""
        order, keyframes = self._by_keyframe
        return order[np.searchsorted(keyframes, documents[:, KEYFRAME]).clip(max=len(order) - 1)]

    @functools.cached_property
    def _by_keyframe(self) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(self.documents[:, KEYFRAME], kind="stable")
        return order, self.documents[order, KEYFRAME]


class VectorStore(Store):
    """A keyframe's features are a vector, a matrix of several, or None. Only their directions are kept.

    They may also be a mapping with that matrix under `vectors`, and further columns that have a row for each vector.
    `kind` names the segments. With `cells`, large segments are prepared for `Vectors.nearest`.
    """

    reader: ClassVar[type[Vectors]] = Vectors

    def __init__(self, runtime: Runtime, kind: str = "vectors", *, cells: bool = False) -> None:
        self._runtime, self._kind, self._cells = runtime, kind, cells

    def read(self, storage: SegmentStorage) -> Any:
        return self.reader(storage, self._runtime, self._kind)

    def add(self, storage: SegmentStorage, documents: np.ndarray, features: Sequence[Any]) -> None:
        present = [at for at, one in enumerate(features) if one is not None]
        if tables := [_columns(features[at]) for at in present]:
            columns = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
            self.add_rows(storage, documents[present].repeat([len(one["vectors"]) for one in tables], 0), **columns)

    def add_rows(
        self, storage: SegmentStorage, documents: np.ndarray, vectors: np.ndarray, **columns: np.ndarray
    ) -> None:
        """As `add`, where `documents` and each column have one row for each vector."""
        if len(vectors):
            codes, scales = quantised(vectors)
            self._write(storage, {"documents": documents, "codes": codes, "scales": scales, **columns})
            self._merge(storage, vectors.shape[1])

    def train_and_merge(self, storage: SegmentStorage, progress: Progress, *, last: bool) -> None:
        """Merge what a cluster's workers have left, and rewrite the segments in which half of the rows are dead."""
        if last and (segments := storage.segments(self._kind)):
            self._merge(storage, segments[-1].load()["codes"].shape[1])
            for segment in storage.segments(self._kind):
                if storage.dead_share(segment) >= 0.5:
                    self._rewrite(storage, [segment])

    def erase(self, storage: SegmentStorage, progress: Progress) -> None:
        for segment in storage.segments(self._kind):
            if storage.dead_share(segment):
                self._rewrite(storage, [segment])

    def describe(self, storage: SegmentStorage, rows: str = "vectors") -> dict[str, Any]:
        """The number of `rows` includes the dead ones that are still stored."""
        segments = storage.segments(self._kind)
        return {rows: sum(segment.facts["rows"] for segment in segments), "segments": len(segments)}

    def _merge(self, storage: SegmentStorage, dimensions: int) -> None:
        while tiers := full_tiers(storage.segments(self._kind), "rows", SEGMENT_BYTES // dimensions):
            self._rewrite(storage, tiers[0][:MERGE_FACTOR])  # a cluster's workers may leave any number in a tier

    def _rewrite(self, storage: SegmentStorage, segments: Sequence[Segment]) -> None:
        parts = [segment.load() for segment in segments]
        kept = storage.is_kept(np.concatenate([part["documents"] for part in parts]))
        names = [name for name in parts[0] if name not in cells.ARRAYS]
        self._write(storage, {name: np.concatenate([part[name] for part in parts])[kept] for name in names})
        storage.drop(segments)

    def _write(self, storage: SegmentStorage, arrays: Arrays) -> None:
        if self._cells and len(arrays["documents"]) >= LEAST_FOR_CELLS:
            order, directory = cells.partition(arrays["codes"], arrays["scales"])
            arrays = {name: column[order] for name, column in arrays.items()} | directory
        if rows := len(arrays["documents"]):
            storage.add(self._kind, arrays, rows=rows)


def _columns(features: Any) -> Mapping[str, np.ndarray]:
    return features if isinstance(features, Mapping) else {"vectors": np.atleast_2d(features)}
