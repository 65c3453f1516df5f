"""What an index remembers of a removed file, so that it stays out: digests, and sketches of a few of its pictures.

They can confirm a guess at the file's path, name or content. None of those can be read from them.
"""

import hashlib
import os
import sqlite3
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from insearch.store.database import format_of

_INDEXES = ("CREATE INDEX removed_by_route ON removed (route)", "CREATE INDEX removed_by_content ON removed (content)")
FORMAT_3 = ("CREATE TABLE removed (path TEXT PRIMARY KEY, route TEXT NOT NULL, content TEXT) WITHOUT ROWID", *_INDEXES)
FORMAT_4 = (
    "ALTER TABLE removed RENAME TO removed_before",
    """CREATE TABLE removed (
        path TEXT NOT NULL, route TEXT NOT NULL, content TEXT, sketches BLOB, is_reused INTEGER NOT NULL DEFAULT 0)""",
    "INSERT INTO removed (path, route, content) SELECT * FROM removed_before",
    "DROP TABLE removed_before",
    "CREATE INDEX removed_by_path ON removed (path)",
    *_INDEXES,
    "CREATE TABLE reserved_names (name TEXT PRIMARY KEY, path TEXT NOT NULL, route TEXT NOT NULL) WITHOUT ROWID",
)
_AT = "(path = ? OR route = ?)"


class Trace(NamedTuple):
    """What is known of one file that was removed from a path."""

    sketches: bytes | None
    """None if it had no thumbnails, as when it was skipped, or if it was removed before format 4."""
    is_reused: bool
    """Whether a file has been indexed at the path since."""


def place_digests(path: str, index: Path) -> tuple[str, str]:
    """Digests of a path, and of the route to it from the index's folder, which outlasts a move of both."""
    route = os.path.relpath(path, index) if path.startswith("/") else path
    return _digest(f"path {path}"), _digest(f"route {route}")


def content_digests(size: int | None, fingerprint: str | None, digest: str | None) -> list[str]:
    """A digest of a file's size and its two ends, and then that digest followed by one of the rest of the file.

    Scans with blank margins share the first. The last is the one that is remembered, and a file that was indexed
    before format 3 has only the first.
    """
    if fingerprint is None:
        return []
    ends = _digest(f"content {size} {fingerprint}")
    return [ends] if digest is None else [ends, ends + _digest(f"whole {digest}")]


def remember(
    db: sqlite3.Connection, index: Path, path: str, content: Sequence[str] = (), sketches: bytes = b""
) -> None:
    row = (*place_digests(path, index), max(content, default=None), sketches or None)
    db.execute("INSERT INTO removed (path, route, content, sketches) VALUES (?, ?, ?, ?)", row)


def traces_at(db: sqlite3.Connection, index: Path, path: str) -> list[Trace]:
    rows = db.execute(f"SELECT sketches, is_reused FROM removed WHERE {_AT}", place_digests(path, index))
    return list(map(Trace._make, rows))


def forget_sketches(db: sqlite3.Connection, index: Path, path: str) -> None:
    """Stop comparing this path's file with removed ones, since the user has asked for it by name."""
    db.execute(f"UPDATE removed SET sketches = NULL WHERE {_AT} AND sketches NOT NULL", place_digests(path, index))


def note_indexed(db: sqlite3.Connection, index: Path, path: str, content: Sequence[str]) -> None:
    """A file has been indexed, so its path and content are wanted again. Removed copies at other paths stay out."""
    if is_any(db):
        db.execute(f"UPDATE removed SET is_reused = 1 WHERE {_AT}", place_digests(path, index))
        db.executemany("UPDATE removed SET content = NULL WHERE content = ?", [(digest,) for digest in content])


def is_any(db: sqlite3.Connection) -> bool:
    return bool(db.execute("SELECT 1 FROM removed").fetchone())


def may_have(db: sqlite3.Connection, size: int, fingerprint: str | None) -> bool:
    """Whether a removed file has this size and these ends, so that the rest is worth reading."""
    query = "SELECT 1 FROM removed WHERE content >= ?1 AND content < ?1 || 'g'"  # "g" follows the hex digits
    return any(db.execute(query, (ends,)).fetchone() for ends in content_digests(size, fingerprint, None))


def has(db: sqlite3.Connection, digests: Iterable[str]) -> bool:
    """Whether one of the digests is of a removed file's content, or of its path while no other file has taken that."""
    reused = "is_reused" if format_of(db) >= 4 else "0"
    query = f"SELECT 1 FROM removed WHERE ((path = ?1 OR route = ?1) AND NOT {reused}) OR content = ?1"
    return any(db.execute(query, (digest,)).fetchone() for digest in digests)


def reserve_name(db: sqlite3.Connection, index: Path, name: str, path: str) -> None:
    """Keep the name of a file that leaves the index for its path, since a page or a script may still hold the name."""
    db.execute("REPLACE INTO reserved_names VALUES (?, ?, ?)", (_digest(f"name {name}"), *place_digests(path, index)))


def is_reserved(db: sqlite3.Connection, index: Path, name: str, unless_for: str | None = None) -> bool:
    """Whether a name was that of a file which has left the index, from another path than `unless_for`."""
    query = "SELECT path, route FROM reserved_names WHERE name = ?"
    if format_of(db) < 4 or (place := db.execute(query, (_digest(f"name {name}"),)).fetchone()) is None:
        return False
    return unless_for is None or set(place).isdisjoint(place_digests(unless_for, index))


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]
