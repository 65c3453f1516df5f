"""A channel's part of the store: its segments, and which of their documents still count."""

import json
import math
import secrets
import sqlite3
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from insearch.native.arrayfile import Pieces, load_arrays, save_arrays, verify_arrays
from insearch.store.catalogue import SEGMENTS
from insearch.store.lock import writing_in

KEYFRAME, FILE, SHOT = range(3)
"""The columns of a segment's `documents` array: a keyframe's id, its file's id, and its shot's number in that file."""
PART = "pair"
"""The fact that names a segment's part. On disk it is called after the papers' pairs of detector and descriptor."""


@dataclass(frozen=True)
class Segment:
    """An immutable file of arrays, and the channel's own few `facts` about it."""

    id: int
    kind: str
    path: Path
    facts: dict[str, Any]

    def load(self) -> dict[str, np.ndarray]:
        return load_arrays(self.path)


class SegmentStorage:
    """One channel's segments within a transaction. Changes show to readers at the writer's next commit."""

    def __init__(self, db: sqlite3.Connection, folder: Path, channel: str, part: str | None = None) -> None:
        self.db, self._folder, self.channel, self._part = db, folder / SEGMENTS, channel, part

    def part(self, name: str) -> "SegmentStorage":
        """The same storage, narrowed to the segments that were added through this name."""
        return SegmentStorage(self.db, self._folder.parent, self.channel, name)

    def state(self) -> object:
        """A value that changes whenever the segments do, or the files that are hidden from searches."""
        return self.all(), self._files("state != 'live'")

    def segments(self, kind: str) -> list[Segment]:
        """The segments of this kind, the oldest first."""
        return self._where("channel = ? AND kind = ?", self.channel, kind)

    def all(self) -> list[Segment]:
        return self._where("channel = ?", self.channel)

    def segment(self, id: int) -> Segment | None:
        return next(iter(self._where("id = ?", id)), None)

    def _where(self, condition: str, *values: object) -> list[Segment]:
        rows = self.db.execute(f"SELECT id, kind, file, facts FROM segments WHERE {condition} ORDER BY id", values)
        segments = [Segment(id, kind, self._folder / file, json.loads(facts)) for id, kind, file, facts in rows]
        return [one for one in segments if self._part is None or one.facts.get(PART) == self._part]

    def is_live(self, documents: np.ndarray) -> np.ndarray:
        """Which documents belong to a whole file that hasn't been replaced."""
        return ~np.isin(documents[:, FILE], self._files("state != 'live'"))

    def is_kept(self, documents: np.ndarray) -> np.ndarray:
        """Which documents a rewrite must keep: the live ones, and those of files still being read."""
        return ~np.isin(documents[:, FILE], self._files("state != 'live' AND state != 'pending'"))

    def dead_share(self, segment: Segment) -> float:
        """The share of its documents whose files are deleted. It is loaded only if its range of files has one."""
        first, last = segment.facts.get("files", (0, 1 << 62))
        if not self._files(f"state != 'live' AND state != 'pending' AND +id BETWEEN {first:d} AND {last:d} LIMIT 1"):
            return 0
        return float(1 - self.is_kept(segment.load()["documents"]).mean())

    def _files(self, condition: str) -> list[int]:
        return [id for (id,) in self.db.execute(f"SELECT id FROM files WHERE {condition}")]

    def add(self, kind: str, arrays: Mapping[str, np.ndarray | Pieces], **facts: Any) -> Segment:
        """Write a segment. Its fact `files` is the range of file ids in `documents`, for a repair that lacks those."""
        if isinstance(documents := arrays.get("documents"), np.ndarray) and len(documents):
            facts["files"] = [int(documents[:, FILE].min()), int(documents[:, FILE].max())]
        if self._part is not None:
            facts[PART] = self._part
        path = self._new_path(kind)
        with writing_in(self._folder):
            save_arrays(path, arrays)
        row = (self.channel, kind, path.name, json.dumps(facts))
        id = self.db.execute("INSERT INTO segments VALUES (NULL, ?, ?, ?, ?)", row).lastrowid
        return Segment(id or 0, kind, path, facts)

    def note(self, segment: Segment, **facts: Any) -> None:
        """Change some of a segment's facts."""
        self.db.execute("UPDATE segments SET facts = ? WHERE id = ?", (json.dumps(segment.facts | facts), segment.id))

    def drop(self, segments: Sequence[Segment]) -> None:
        """Verify segments and drop them. Unverified, a merge could copy damage into one with valid checksums."""
        for segment in segments:
            verify_arrays(segment.path)
        self.db.executemany("DELETE FROM segments WHERE id = ?", [(segment.id,) for segment in segments])

    def scratch(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """An array on the index's disk, for what may not fit in memory. It is gone with its last reference."""
        path = self._new_path("scratch")
        with writing_in(self._folder):
            # Writing the blocks now makes a full disk an error; a sparse file would make it a crash.
            with path.open("wb") as file:
                size = math.prod(shape) * dtype.itemsize
                for start in range(0, size, 1 << 24):
                    file.write(bytes(min(1 << 24, size - start)))
            array = np.memmap(path, dtype, "r+", shape=shape)
            path.unlink()
        return array

    def _new_path(self, kind: str) -> Path:
        return self._folder / f"{self.channel}-{kind}-{secrets.token_hex(8)}.arrays"
