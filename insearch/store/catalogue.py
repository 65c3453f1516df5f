"""The catalogue's schema, and how its folder is made and opened."""

import contextlib
import fcntl
import json
import os
import secrets
import shutil
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from insearch.errors import StoreError
from insearch.store import transcripts

FORMAT = 2
CATALOGUE = "insearch.sqlite"
SEGMENTS = "segments"

_APPLICATION_ID = int.from_bytes(b"insr")
_PARTIAL = ".insearch-partial-"
_BUSY_SECONDS = 600

# Paths are blobs, since a file's name need not be valid text.
_SCHEMA = """
CREATE TABLE settings (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE roots (path BLOB PRIMARY KEY, prefix TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE files (
    id INTEGER PRIMARY KEY AUTOINCREMENT, path BLOB NOT NULL, name TEXT NOT NULL, size INTEGER, mtime_ns INTEGER,
    fingerprint TEXT, shot_table TEXT, state TEXT NOT NULL CHECK (state IN ('pending', 'live', 'deleted')));
CREATE INDEX files_by_path ON files (path);
CREATE INDEX files_by_name ON files (name);
CREATE INDEX files_by_content ON files (size, fingerprint);
CREATE INDEX hidden_files ON files (id) WHERE state != 'live';
CREATE TABLE problems (
    path BLOB PRIMARY KEY, kind TEXT NOT NULL CHECK (kind IN ('skipped', 'warnings')), reason BLOB NOT NULL
) WITHOUT ROWID;
CREATE TABLE shots (
    file INTEGER, number INTEGER, name TEXT NOT NULL, first_frame INTEGER, last_frame INTEGER, start REAL, end REAL,
    PRIMARY KEY (file, number)) WITHOUT ROWID;
CREATE TABLE keyframes (
    id INTEGER PRIMARY KEY AUTOINCREMENT, file INTEGER NOT NULL, shot INTEGER NOT NULL, frame INTEGER, time REAL,
    width INTEGER NOT NULL, height INTEGER NOT NULL, thumbnails INTEGER NOT NULL, thumbnail INTEGER NOT NULL);
CREATE INDEX keyframes_by_shot ON keyframes (file, shot);
CREATE TABLE segments (
    id INTEGER PRIMARY KEY AUTOINCREMENT, channel TEXT NOT NULL, kind TEXT NOT NULL, file TEXT NOT NULL,
    facts TEXT NOT NULL);
"""
_ADDITIONS = {
    2: (
        "CREATE TABLE lacking (channel TEXT, file INTEGER, done INTEGER NOT NULL, PRIMARY KEY (file, channel))",
        "CREATE INDEX shots_by_name ON shots (name)",
        *transcripts.SCHEMA,
        "CREATE TABLE removed (path BLOB PRIMARY KEY, size INTEGER, fingerprint TEXT) WITHOUT ROWID",
        "CREATE INDEX removed_by_size ON removed (size)",
    ),
}
"""What each format adds to the one before. `_SCHEMA` is format 1."""


def create_folder(folder: Path, settings: Callable[[], Mapping[str, Any]]) -> None:
    """Make an empty index where there is none. It appears whole or not at all; a folder in use is left alone."""
    try:
        if (folder / CATALOGUE).exists():
            return
        exists = folder.exists()
        if exists and (not folder.is_dir() or any(not one.name.startswith(_PARTIAL) for one in folder.iterdir())):
            raise StoreError(f"{folder} holds something other than an index; name a new or empty folder")
        first_settings = settings()
        partial = (folder if exists else folder.parent) / f"{_PARTIAL}{secrets.token_hex(4)}"
        partial.mkdir(parents=True)
        try:
            _create_catalogue(partial / CATALOGUE, first_settings)
            if exists:
                (partial / CATALOGUE).rename(folder / CATALOGUE)
            else:
                partial.rename(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    except (OSError, sqlite3.Error) as error:
        if not os.path.exists(folder / CATALOGUE):  # noqa: PTH110 - otherwise another process has just made it
            raise StoreError(f"can't create an index in {folder}: {_cause(error)}") from error


def _create_catalogue(path: Path, settings: Mapping[str, Any]) -> None:
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.executescript(f"BEGIN; PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = 1;{_SCHEMA}")
        migrate(db)
        write_settings(db, settings)
        db.execute("COMMIT")


def format_of(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def migrate(db: sqlite3.Connection) -> None:
    """Bring the catalogue to this program's format, as part of the open transaction. Only a writer does so."""
    for version in range(format_of(db) + 1, FORMAT + 1):
        for statement in _ADDITIONS[version]:
            db.execute(statement)
        db.execute(f"PRAGMA user_version = {version}")


@contextlib.contextmanager
def transaction(folder: Path) -> Iterator[sqlite3.Connection]:
    """A connection that sees one commit until it commits itself. What it hasn't committed at the end is undone.

    The journal is SQLite's default, since WAL fails on network folders. So a commit waits for open readers, and a
    segment file can't be deleted under one.
    """
    try:
        if not (folder / CATALOGUE).is_file():
            raise StoreError(f"there is no index in {folder}; make one with: insearch index MEDIA --index DIR")
        address = f"{(folder / CATALOGUE).as_uri()}?mode=rw"
        with contextlib.closing(sqlite3.connect(address, _BUSY_SECONDS, isolation_level=None, uri=True)) as db:
            db.execute("PRAGMA cache_spill = OFF")  # a spill would lock readers out until the commit
            db.execute("BEGIN")
            with contextlib.suppress(OSError), turnstile(folder, fcntl.LOCK_SH):  # no folder, so no commit yet
                pass
            if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
                raise StoreError(f"{folder / CATALOGUE} is not the catalogue of an index")
            if (version := format_of(db)) > FORMAT:
                raise StoreError(f"{folder} has format {version} and this program reads up to {FORMAT}; upgrade it")
            yield db
    except (sqlite3.DatabaseError, PermissionError) as error:
        raise StoreError(f"can't use the index in {folder}: {_cause(error)}") from error


@contextlib.contextmanager
def turnstile(folder: Path, lock: int) -> Iterator[int]:
    """The segments' folder, open and locked. A commit holds it alone, and each transaction passes it before it starts.

    To SQLite the threads of one process are one reader, so a busy server would otherwise never let a commit through.
    """
    descriptor = os.open(folder / SEGMENTS, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, lock)
        try:
            yield descriptor
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing isn't enough once a child shares it
    finally:
        os.close(descriptor)


def read_settings(db: sqlite3.Connection) -> dict[str, Any]:
    return {key: json.loads(value) for key, value in db.execute("SELECT key, value FROM settings")}


def write_settings(db: sqlite3.Connection, settings: Mapping[str, Any]) -> None:
    db.executemany("REPLACE INTO settings VALUES (?, ?)", [(key, json.dumps(value)) for key, value in settings.items()])


def _cause(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
