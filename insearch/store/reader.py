"""Questions to one commit of the catalogue."""

import contextlib
import json
import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np

from insearch.errors import Problem
from insearch.native.arrayfile import load_arrays
from insearch.store.catalogue import CATALOGUE, SEGMENTS, format_of, read_settings, transaction
from insearch.store.shelf import Shelf

UNDER = "(path = ? OR (path >= ? AND path < ?))"
MOST_COPIES = 64
"""Of one content, that are considered as the origin of a moved file."""


class FileRecord(NamedTuple):
    """A file as it was when indexed. `name` begins its shots' ids; `size` is None for arrays given by a caller."""

    id: int
    name: str
    size: int | None
    mtime_ns: int | None
    shot_table: str | None


class NamedShot(NamedTuple):
    id: str
    file: int
    number: int
    path: str


class ShotRecord(NamedTuple):
    """A shot, and one of its keyframes."""

    shot: str
    file: str
    start: float | None
    end: float | None
    time: float | None
    width: int
    height: int


class Reader:
    def __init__(self, db: sqlite3.Connection, folder: Path) -> None:
        self.db, self.folder = db, folder

    def settings(self) -> dict[str, Any]:
        return read_settings(self.db)

    def shelf(self, channel: str) -> Shelf:
        return Shelf(self.db, self.folder, channel)

    def totals(self) -> dict[str, int]:
        """The numbers of files, shots and keyframes that can be found."""
        parts = "SELECT count(*) FROM {} WHERE file NOT IN (SELECT id FROM files WHERE state != 'live')"
        counts = {table: self.db.execute(parts.format(table)).fetchone()[0] for table in ("shots", "keyframes")}
        return {"files": self.count_files(), **counts}

    def count_files(self) -> int:
        query = "SELECT (SELECT count(*) FROM files) - (SELECT count(*) FROM files WHERE state != 'live')"
        return int(self.db.execute(query).fetchone()[0])

    def is_empty(self) -> bool:
        return not self.db.execute("SELECT 1 FROM files WHERE state = 'live'").fetchone()

    def bytes_on_disk(self) -> int:
        segments = [self.folder / SEGMENTS / file for (file,) in self.db.execute("SELECT file FROM segments")]
        return sum(path.stat().st_size for path in [self.folder / CATALOGUE, *segments] if path.exists())

    def problems(self, kind: str) -> list[Problem]:
        """The files that were `skipped`, or that have `warnings`."""
        rows = self.db.execute("SELECT path, reason FROM problems WHERE kind = ? ORDER BY path", (kind,))
        return [Problem(os.fsdecode(path), os.fsdecode(reason)) for path, reason in rows]

    def files_under(self, path: str | None) -> dict[str, FileRecord]:
        """The indexed files that are `path` or lie under it, by their paths; with None, all of them."""
        return self._files("1") if path is None else self._files(UNDER, *bounds_under(path))

    def file_at(self, path: str) -> FileRecord | None:
        return self._files("path = ?", os.fsencode(path)).get(path)

    def files_like(self, size: int, fingerprint: Callable[[], str | None]) -> dict[str, FileRecord]:
        """The indexed files that seem to have this content. `fingerprint` is asked only if one has the size."""
        if not self.db.execute("SELECT 1 FROM files WHERE size = ?", (size,)).fetchone():
            return {}
        return self._files(f"size = ? AND fingerprint = ? LIMIT {MOST_COPIES}", size, fingerprint())

    def _files(self, condition: str, *values: object) -> dict[str, FileRecord]:
        query = f"SELECT path, id, name, size, mtime_ns, shot_table FROM files WHERE state = 'live' AND {condition}"
        return {os.fsdecode(row[0]): FileRecord(*row[1:]) for row in self.db.execute(query, values)}

    def shots_named(self, ids: Sequence[str]) -> list[NamedShot]:
        """Those of the shot ids that are in use."""
        rows = self.db.execute(
            """SELECT s.name, s.file, s.number, f.path FROM shots s JOIN files f ON f.id = s.file
               WHERE f.state = 'live' AND s.name IN (SELECT value FROM json_each(?))""",
            (json.dumps(ids),),
        )
        return [NamedShot(id, file, number, os.fsdecode(path)) for id, file, number, path in rows]

    def files_named(self, path: str | os.PathLike[str]) -> list[int]:
        """The indexed files whose name is the relative `path` or lies under it."""
        stem = encode_name(Path(path))
        query = "SELECT id FROM files WHERE state = 'live' AND (name = ? OR (name >= ? AND name < ?))"
        return [id for (id,) in self.db.execute(query, (stem, f"{stem}/", f"{stem}0"))]

    def has_name(self, name: str) -> bool:
        return bool(self.db.execute("SELECT 1 FROM files WHERE name = ? AND state = 'live'", (name,)).fetchone())

    def roots(self) -> dict[str, str]:
        """The folders that were indexed, and the prefix of the names under each."""
        return {os.fsdecode(path): prefix for path, prefix in self.db.execute("SELECT path, prefix FROM roots")}

    def shots(self, documents: np.ndarray) -> list[ShotRecord]:
        """A blank shot has no keyframe, and takes its size from another of its file."""
        rows = self.db.execute(
            """SELECT s.name, f.path, s.start, s.end, k.time, coalesce(k.width, other.width, 0),
                      coalesce(k.height, other.height, 0)
               FROM json_each(?) wanted
               CROSS JOIN shots s ON s.file = json_extract(value, '$[1]') AND s.number = json_extract(value, '$[2]')
               CROSS JOIN files f ON f.id = s.file
               LEFT JOIN keyframes k ON k.id = json_extract(value, '$[0]')
               LEFT JOIN keyframes other
               ON other.id = CASE WHEN k.id IS NULL THEN (SELECT id FROM keyframes WHERE file = s.file) END""",
            (json.dumps(documents.tolist()),),
        )
        return [ShotRecord(row[0], os.fsdecode(row[1]), *row[2:]) for row in rows]

    def first_keyframe(self, file: int, shot: int) -> int:
        """Its id, or -1 in a blank shot."""
        query = "SELECT coalesce(min(id), -1) FROM keyframes WHERE file = ? AND shot = ?"
        return int(self.db.execute(query, (file, shot)).fetchone()[0])

    def gaps(self) -> dict[str, int]:
        """For each channel that doesn't cover the whole collection, the number of files that lack it."""
        if format_of(self.db) < 2:
            return {}
        return dict(self.db.execute("SELECT channel, count(*) FROM lacking GROUP BY channel"))

    def thumbnail(self, keyframe: int) -> bytes | None:
        """A keyframe's small JPEG, unless its file has been replaced."""
        query = "SELECT s.file, k.thumbnail FROM keyframes k JOIN segments s ON s.id = k.thumbnails WHERE k.id = ?"
        for file, row in self.db.execute(query, (keyframe,)):
            arrays = load_arrays(self.folder / SEGMENTS / file)
            start, end = arrays["starts"][row : row + 2].tolist()
            return arrays["jpeg"][start:end].tobytes()
        return None


def bounds_under(path: str) -> tuple[bytes, bytes, bytes]:
    """The values for UNDER, which holds for `path` and for what lies under it."""
    stem = os.fsencode(path).rstrip(b"/")
    return stem, stem + b"/", stem + b"0"  # "0" follows "/"


def absolute(path: str | os.PathLike[str]) -> Path:
    """The path by which the catalogue knows a folder or a file. A file that is a link keeps its own name."""
    path = Path(path)
    real = os.path.realpath
    return Path(real(path)) if os.path.isdir(path) else Path(real(path.parent), path.name)  # noqa: PTH112 - never raises


def encode_name(name: str | os.PathLike[str]) -> str:
    """A relative path as it stands in shot ids."""
    return quote(os.fsencode(name))


@contextlib.contextmanager
def reading(folder: Path) -> Iterator[Reader]:
    """The last commit, which stays as it is until the block ends. Keep the block short: the writer waits for it."""
    with transaction(folder) as db:
        yield Reader(db, folder)
