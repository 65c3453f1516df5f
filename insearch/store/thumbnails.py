"""The keyframes' small JPEGs, in segments under the name `pictures`. A keyframe's row says where its own lies."""

import itertools
import json
import sqlite3
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np

from insearch.native.arrayfile import Pieces
from insearch.store.segments import Segment, SegmentStorage

STORAGE, KIND = "pictures", "thumbnails"
SEGMENT_BYTES = 64 << 20
ROW_BYTES = 1000
"""What a picture counts for besides its own bytes, since a rewrite changes its keyframe's row."""
MERGE_FACTOR = 4
"""Small segments are merged once they add up to so many times the largest of them."""


def _size(segment: Segment) -> int:
    return int(segment.facts["bytes"] + ROW_BYTES * segment.facts["rows"])


class Thumbnails:
    def __init__(self, db: sqlite3.Connection, folder: Path) -> None:
        self._db, self._storage = db, SegmentStorage(db, folder, STORAGE)

    def get(self, keyframes: Sequence[int]) -> list[bytes | None]:
        """The JPEG of each keyframe, or None for one that the index doesn't have."""
        query = (
            "SELECT thumbnails, id, thumbnail FROM keyframes WHERE id IN (SELECT value FROM json_each(?)) ORDER BY 1"
        )
        found: dict[int, bytes] = {}
        for id, rows in itertools.groupby(self._db.execute(query, (json.dumps(keyframes),)), lambda row: row[0]):
            if segment := self._storage.segment(id):
                arrays = segment.load()
                found |= {key: arrays["jpeg"][slice(*arrays["starts"][at : at + 2])].tobytes() for _, key, at in rows}
        return list(map(found.get, keyframes))

    def add(self, jpegs: Sequence[bytes]) -> Segment:
        return self._write(np.array(list(map(len, jpegs))), iter([np.frombuffer(b"".join(jpegs), np.uint8)]))

    def merge(self) -> None:
        """One merge, if one is due. A segment is left alone from a quarter of the greatest size."""
        segments = sorted(map(self._sized, self._storage.segments(KIND)), key=_size)
        totals = zip(segments, itertools.accumulate(map(_size, segments)), itertools.count(1))
        due = [count for largest, total, count in totals if MERGE_FACTOR * _size(largest) <= total <= SEGMENT_BYTES]
        if due:
            self._rewrite(segments[: due[-1]])

    def reclaim(self, ids: Collection[int] | None, share: float) -> None:
        """Among these segments, or all, rewrite those in which more than `share` of the pictures have no keyframe."""
        for segment in self._storage.segments(KIND) if ids is None else filter(None, map(self._storage.segment, ids)):
            (used,) = self._db.execute("SELECT count(*) FROM keyframes WHERE thumbnails = ?", (segment.id,)).fetchone()
            if used < (1 - share) * self._sized(segment).facts["rows"]:
                self._rewrite([segment])

    def _sized(self, segment: Segment) -> Segment:
        """Before format 3 a segment had no facts."""
        if "bytes" in segment.facts:
            return segment
        starts = segment.load()["starts"]
        self._storage.note(segment, rows=len(starts) - 1, bytes=int(starts[-1]))
        return self._storage.segment(segment.id) or segment

    def _rewrite(self, segments: Sequence[Segment]) -> None:
        query = "SELECT id, thumbnail FROM keyframes WHERE thumbnails = ? ORDER BY thumbnail"
        used = [np.array(self._db.execute(query, (one.id,)).fetchall(), np.int64).reshape(-1, 2) for one in segments]

        def pieces() -> Iterator[np.ndarray]:
            for segment, its in zip(segments, used, strict=True):
                arrays = segment.load()
                lengths = np.diff(arrays["starts"])
                yield arrays["jpeg"][np.isin(np.arange(len(lengths)), its[:, 1]).repeat(lengths)]

        if len(ids := np.concatenate(used)[:, 0]):
            lengths = [np.diff(one.load()["starts"])[its[:, 1]] for one, its in zip(segments, used, strict=True)]
            new = self._write(np.concatenate(lengths), pieces())
            rows = [(new.id, row, id) for row, id in enumerate(ids.tolist())]
            self._db.executemany("UPDATE keyframes SET thumbnails = ?, thumbnail = ? WHERE id = ?", rows)
        self._storage.drop(segments)

    def _write(self, lengths: np.ndarray, pieces: Iterator[np.ndarray]) -> Segment:
        starts = np.append(0, lengths.cumsum()).astype(np.int64)
        jpeg = Pieces(np.dtype(np.uint8), (int(starts[-1]),), pieces)
        return self._storage.add(KIND, {"starts": starts, "jpeg": jpeg}, rows=len(lengths), bytes=jpeg.shape[0])
