"""Reading the catalogue as it was at one commit."""

import contextlib
import functools
import json
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np

from insearch.errors import InsearchError, Problem
from insearch.native.arrayfile import verify_arrays
from insearch.store import removed
from insearch.store.catalogue import CATALOGUE, LACKING, LIVE_FILES, SEGMENTS, UNERASED, read_settings, transaction
from insearch.store.database import ASK_CHECK, format_of, require_sound
from insearch.store.places import UNDER, Relocation, bounds_under
from insearch.store.segments import SegmentStorage
from insearch.store.thumbnails import Thumbnails

REMOVED_PLACE = "(a removed file or folder)"
"""What a saved search's `within` becomes when all that lay there has been removed. No file lies within it."""
DIAGNOSED_BYTES = 1 << 30
"""An index of up to this size is verified after an unexpected error, which takes about a second."""


class FileRecord(NamedTuple):
    """A file as it was when indexed. `name` begins its shots' ids; `size` is None for arrays given by a caller."""

    id: int
    name: str
    size: int | None
    mtime_ns: int | None
    shot_table: str | None
    ctime_ns: int | None
    """None before format 3. It is negated when the file moves or is copied with the index, until it is next listed."""


class NamedShot(NamedTuple):
    id: str
    file: int
    number: int
    path: str


class ShotRecord(NamedTuple):
    """A shot, and one of its keyframes. If that is a tile, `width`, `height` and `keyframe` are the whole picture's."""

    shot: str
    file: str
    start: float | None
    end: float | None
    time: float | None
    width: int
    height: int
    keyframe: int
    left: int
    top: int
    side: int
    """With `left` and `top`, where the keyframe or tile lies in the picture: its corner and its longer side."""
    file_name: str


def in_pixels(records: Sequence[ShotRecord], fractions: np.ndarray) -> np.ndarray:
    """Points or boxes in pixels of the displayed pictures, from fractions of their keyframes' longer sides.

    `fractions` has a row of x, y pairs for each record, or any number of rows for a single record.
    """
    places = np.array([(record.left, record.top, record.side) for record in records], float).reshape(-1, 3)
    return fractions * places[:, 2:] + np.tile(places[:, :2], fractions.shape[1] // 2)


class Reader:
    """Queries on the catalogue. Only a writer migrates it, so these allow for the tables of older formats."""

    def __init__(self, db: sqlite3.Connection, folder: Path) -> None:
        self.db, self.folder = db, folder

    def settings(self) -> dict[str, Any]:
        return read_settings(self.db)

    @functools.cached_property
    def relocation(self) -> Relocation:
        return Relocation(self.db, self.settings().get("home", str(self.folder)), self.folder)

    def path(self, stored: bytes) -> str:
        """Where a path of the catalogue leads now."""
        return self.relocation.now(os.fsdecode(stored))

    def storage_names(self) -> list[str]:
        """The names of the storages that have segments: the channels', the thumbnails' and any others."""
        return [name for (name,) in self.db.execute("SELECT DISTINCT channel FROM segments")]

    def storage(self, channel: str) -> SegmentStorage:
        return SegmentStorage(self.db, self.folder, channel)

    def totals(self) -> dict[str, int]:
        """The numbers of files, shots and keyframes that can be found."""
        parts = "SELECT count(*) FROM {} WHERE file NOT IN (SELECT id FROM files WHERE state != 'live')"
        counts = {table: self.db.execute(parts.format(table)).fetchone()[0] for table in ("shots", "keyframes")}
        return {"files": self.count_files(), **counts}

    def count_files(self) -> int:
        if format_of(self.db) >= 3:
            return self.tally(LIVE_FILES)
        query = "SELECT (SELECT count(*) FROM files) - (SELECT count(*) FROM files WHERE state != 'live')"
        return int(self.db.execute(query).fetchone()[0])

    def count_unerased(self) -> int:
        """The files that have been removed and may still be on the disk. Before format 3, removing only hid them."""
        if (version := format_of(self.db)) >= 3:
            return self.tally(UNERASED)
        return self.db.execute("SELECT count(*) FROM removed").fetchone()[0] if version == 2 else 0

    def tally(self, name: str) -> int:
        """One of the running counts in the table `tallies`."""
        return int(self.db.execute("SELECT total(count) FROM tallies WHERE name = ?", (name,)).fetchone()[0])

    def bytes_on_disk(self) -> int:
        segments = [self.folder / SEGMENTS / file for (file,) in self.db.execute("SELECT file FROM segments")]
        return sum(path.stat().st_size for path in [self.folder / CATALOGUE, *segments] if path.exists())

    def problems(self, kind: str) -> list[Problem]:
        """The files that were `skipped`, or that have `warnings`."""
        rows = self.db.execute("SELECT path, reason FROM problems WHERE kind = ? ORDER BY path", (kind,))
        return [Problem(self.path(path), os.fsdecode(reason)) for path, reason in rows]

    def files_under(self, path: str | None) -> dict[str, FileRecord]:
        """The indexed files that are `path` or lie under it, by their paths; with None, all of them."""
        if path is None:
            return self._files("1")
        if not self.relocation.has_moved:
            return self._files(UNDER, *bounds_under(path))
        found = (self._files(UNDER, *bounds_under(stored)) for stored in self.relocation.before(path))
        stem = f"{path.rstrip('/')}/"
        return {now: file for files in found for now, file in files.items() if f"{now}/".startswith(stem)}

    def file_at(self, path: str) -> FileRecord | None:
        found = (self._files("path = ?", os.fsencode(stored)).get(path) for stored in self.relocation.before(path))
        return next(filter(None, found), None)

    def _files(self, condition: str, *values: object) -> dict[str, FileRecord]:
        columns = f"path, id, name, size, mtime_ns, shot_table, {'ctime_ns' if format_of(self.db) >= 3 else 'NULL'}"
        rows = self.db.execute(f"SELECT {columns} FROM files WHERE state = 'live' AND {condition}", values)
        path = self.path if self.relocation.has_moved else os.fsdecode
        return {path(row[0]): FileRecord._make(row[1:]) for row in rows}

    def damaged(self) -> dict[str, FileRecord]:
        """The files that lost something in a repair, and must be read again."""
        return self._files("id IN (SELECT file FROM damaged)") if format_of(self.db) >= 3 else {}

    def shots_named(self, ids: Sequence[str]) -> list[NamedShot]:
        """The shots that have these ids. An unknown id is passed over."""
        rows = self.db.execute(
            """SELECT s.name, s.file, s.number, f.path FROM shots s JOIN files f ON f.id = s.file
               WHERE f.state = 'live' AND s.name IN (SELECT value FROM json_each(?))""",
            (json.dumps(ids),),
        )
        return [NamedShot(id, file, number, self.path(path)) for id, file, number, path in rows]

    def files_within(self, path: str | os.PathLike[str]) -> list[int]:
        """The ids of the files under a path on disk or, failing that, under a path as it stands in shot ids."""
        if path == REMOVED_PLACE:
            return []
        if files := self.files_under(str(absolute(path))):
            return [file.id for file in files.values()]
        return self.files_named(path)

    def files_named(self, path: str | os.PathLike[str]) -> list[int]:
        """The ids of the files whose names, once decoded, are `path` or lie under it."""
        stem = encode_name(Path(path))
        query = "SELECT id FROM files WHERE state = 'live' AND (name = ? OR (name >= ? AND name < ?))"
        return [id for (id,) in self.db.execute(query, (stem, f"{stem}/", f"{stem}0"))]

    def videos_among(self, files: Iterable[int]) -> list[str]:
        """The paths of those files whose shots have times."""
        query = """SELECT (SELECT path FROM files WHERE id = value) FROM json_each(?)
                   WHERE (SELECT start FROM shots WHERE file = value LIMIT 1) IS NOT NULL"""
        return [self.path(path) for (path,) in self.db.execute(query, (json.dumps(sorted(files)),))]

    def name_of(self, file: str | os.PathLike[str]) -> str | None:
        """The name of the indexed file that has this name or else this path. A removed file's name finds no other."""
        if isinstance(file, str) and file.isascii():
            if self.has_name(file):
                return file
            if removed.is_reserved(self.db, self.folder, file):
                return None
        known = self.file_at(os.fspath(file)) or self.file_at(str(absolute(file)))
        return known.name if known else None

    def has_name(self, name: str) -> bool:
        return bool(self.db.execute("SELECT 1 FROM files WHERE name = ? AND state = 'live'", (name,)).fetchone())

    def prefix_of(self, root: str) -> str | None:
        """What the names under an indexed folder begin with; None if the folder hasn't been indexed."""
        row = self.db.execute("SELECT prefix FROM roots WHERE path = ?", (os.fsencode(root),)).fetchone()
        return row[0] if row else None

    def shots(self, documents: np.ndarray) -> list[ShotRecord]:
        """The shot of each document. A blank shot has no keyframe, and takes its size from another of its file."""
        left, top = ("k.tile_left", "k.tile_top") if format_of(self.db) >= 4 else ("NULL", "NULL")
        rows = self.db.execute(
            f"""SELECT s.name, f.path, s.start, s.end, k.time, coalesce(whole.width, k.width, 0),
                      coalesce(whole.height, k.height, 0),
                      CASE WHEN {left} IS NULL THEN coalesce(k.id, -1) ELSE whole.id END,
                      coalesce({left}, 0), coalesce({top}, 0), coalesce(max(k.width, k.height), 0), f.name
               FROM json_each(?) wanted
               CROSS JOIN shots s ON s.file = json_extract(value, '$[1]') AND s.number = json_extract(value, '$[2]')
               CROSS JOIN files f ON f.id = s.file
               LEFT JOIN keyframes k ON k.id = json_extract(value, '$[0]')
               LEFT JOIN keyframes whole ON whole.id = CASE
                   WHEN k.id IS NULL THEN (SELECT id FROM keyframes WHERE file = s.file)
                   WHEN {left} IS NOT NULL THEN (SELECT min(id) FROM keyframes WHERE file = s.file AND shot = s.number)
               END""",
            (json.dumps(documents.tolist()),),
        )
        return [ShotRecord(row[0], self.path(row[1]), *row[2:]) for row in rows]

    def first_keyframe(self, file: int, shot: int) -> int:
        """The id of a shot's first keyframe, or -1 if the shot is blank."""
        query = "SELECT coalesce(min(id), -1) FROM keyframes WHERE file = ? AND shot = ?"
        return int(self.db.execute(query, (file, shot)).fetchone()[0])

    def gaps(self) -> dict[str, int]:
        """For each channel that doesn't cover the whole collection, the number of files that lack it."""
        if (version := format_of(self.db)) >= 3:
            rows = self.db.execute("SELECT name, count FROM tallies WHERE count")
            return {name.removeprefix(LACKING): count for name, count in rows if name.startswith(LACKING)}
        return dict(self.db.execute("SELECT channel, count(*) FROM lacking GROUP BY channel")) if version == 2 else {}

    def thumbnail(self, keyframe: int) -> bytes | None:
        """A keyframe's small JPEG, unless its file has been replaced."""
        return self.thumbnails([int(keyframe)])[0]

    def thumbnails(self, keyframes: Sequence[int]) -> list[bytes | None]:
        return Thumbnails(self.db, self.folder).get(keyframes)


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
    """The last commit, which stays as it is until the block ends. Keep the block short: the writer waits for it.

    Large arrays and the catalogue are read unverified, so damage can cause any error. But so can a bug or a full
    memory, and an error is called damage only if a checksum fails.
    """
    try:
        with transaction(folder) as db:
            yield Reader(db, folder)
    except InsearchError:
        raise
    except Exception as error:
        has_digest = require_sound(folder / CATALOGUE)
        with transaction(folder) as db:
            is_small = Reader(db, folder).bytes_on_disk() <= DIAGNOSED_BYTES
            for (file,) in db.execute("SELECT file FROM segments").fetchall() if is_small else ():
                verify_arrays(folder / SEGMENTS / file)
        if not (has_digest and is_small):
            error.add_note(f"To rule out damage to the index, {ASK_CHECK}")
        raise
