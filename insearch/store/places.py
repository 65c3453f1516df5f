"""Where the media are once the index's folder has been moved or copied.

The catalogue has absolute paths, and `home`, the folder that it was in when they were stored. Seen from there, each
path lies in a branch: the folder or file at which it parts from `home`. A branch has moved with the index if the same
route from the new folder leads to some of its files, and not to copies that are indexed themselves. Otherwise it is
taken to be where it was.
"""

import functools
import os
import sqlite3
from collections.abc import Mapping
from pathlib import Path

from insearch.media.files.digests import fingerprint

UNDER = "(path = ? OR (path >= ? AND path < ?))"
SAMPLES = 16
"""How many of a branch's first files, and of its last, are looked for at its new place."""


class Relocation:
    """Translates between the catalogue's paths and the present ones, for the length of one transaction."""

    def __init__(self, db: sqlite3.Connection, home: str, folder: Path) -> None:
        self._db, self._home, self._folder = db, home, str(folder)
        self.has_moved = home != self._folder
        self._branches: dict[str, str] = {}

    def now(self, stored: str) -> str:
        """The present path of what the catalogue has at `stored`."""
        if not self.has_moved or not stored.startswith("/"):
            return stored
        branch = self._branch(stored)
        if branch not in self._branches:
            self._branches[branch] = self._follow(branch)
        return self._branches[branch] + stored[len(branch) :]

    def before(self, path: str) -> set[str]:
        """The stored paths that may now be `path`."""
        if not self.has_moved or not path.startswith("/"):
            return {path}
        return {path, along(path, self._folder, self._home)}

    def store(self) -> None:
        """Put the present paths in the catalogue, whose `home` must then be the present folder."""
        changes = {table: self._changed(table) for table in ("files", "problems", "roots", "links")}
        vias = self._changed("links", "via")
        # An indexed folder that holds the index itself is in no branch. It has moved if its files have.
        for root, prefix in self._db.execute("SELECT path, prefix FROM roots").fetchall():
            if Path(self._home).is_relative_to(path := os.fsdecode(root)) and changes["files"]:
                moved = os.fsencode(along(path, self._home, self._folder))
                self._db.execute("INSERT OR IGNORE INTO roots VALUES (?, ?)", (moved, prefix))
        for table, moves in changes.items():
            change_paths(self._db, table, moves)
        change_paths(self._db, "links", vias, "via")
        travelled = [(os.fsencode(path),) for path in changes["files"].values()]
        self._db.executemany("UPDATE files SET ctime_ns = -abs(ctime_ns) WHERE path = ?", travelled)
        self.has_moved = False

    def _changed(self, table: str, column: str = "path") -> dict[str, str]:
        stored = [os.fsdecode(path) for (path,) in self._db.execute(f"SELECT {column} FROM {table}")]
        return {old: new for old in stored if (new := self.now(old)) != old}

    def _branch(self, stored: str) -> str:
        shared = os.path.commonprefix([f"{stored}/", f"{self._home}/"]).rfind("/")  # noqa: RUF071
        return stored[: f"{stored}//".index("/", shared + 1)]

    def _follow(self, branch: str) -> str:
        moved = along(branch, self._home, self._folder)
        if moved == branch or not os.path.lexists(moved) or Path(self._home).is_relative_to(branch):
            return branch
        moved = os.path.realpath(moved) if os.path.isdir(moved) else moved  # noqa: PTH112 - never raises
        others = f"SELECT 1 FROM files WHERE {UNDER} AND NOT {UNDER} AND state = 'live'"
        if self._db.execute(others, (*bounds_under(moved), *bounds_under(branch))).fetchone():
            return branch
        for order in ("ASC", "DESC"):
            query = f"SELECT path, size, fingerprint FROM files WHERE {UNDER} ORDER BY path {order} LIMIT {SAMPLES}"
            for stored, size, content in self._db.execute(query, bounds_under(branch)):
                if _holds(moved + os.fsdecode(stored)[len(branch) :], size, content):
                    return moved
        return branch


def change_paths(db: sqlite3.Connection, table: str, moves: Mapping[str, str], column: str = "path") -> None:
    """Change rows from old paths to new ones, all at once, since one row's new path may be another's old one."""
    old, new = (list(map(os.fsencode, paths)) for paths in (moves, moves.values()))
    between = [b"\0" + path for path in new]
    for sources, targets in ((old, between), (between, new)):
        db.executemany(
            f"UPDATE OR REPLACE {table} SET {column} = ? WHERE {column} = ?", zip(targets, sources, strict=True)
        )


def bounds_under(path: str) -> tuple[bytes, bytes, bytes]:
    """The values for UNDER, which holds for `path` and for what lies under it."""
    stem = os.fsencode(path).rstrip(b"/")
    return stem, stem + b"/", stem + b"0"  # "0" follows "/"


def along(path: str, old: str, new: str) -> str:
    """Where the route from `old` to `path` leads from `new`."""
    return os.path.normpath(f"{new}/{os.path.relpath(path, old)}")


def _holds(path: str, size: int | None, content: str | None) -> bool:
    try:
        status = Path(path).stat()
    except OSError:
        return False
    return status.st_size == size and _fingerprint(path, status.st_ctime_ns) == content


@functools.lru_cache(1 << 16)
def _fingerprint(path: str, ctime_ns: int) -> str | None:
    """This is cached, since every search asks again until a writer has stored the new paths."""
    return fingerprint(path)
