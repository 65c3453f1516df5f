"""The repair of a catalogue whose tables are broken: a new one is made from what the media can't give again."""

import contextlib
import fcntl
import sqlite3
from pathlib import Path

from insearch.errors import StoreError
from insearch.store import thumbnails
from insearch.store.catalogue import (
    CATALOGUE,
    COMMIT_LOCK,
    UNERASED,
    migrate,
    new_catalogue,
    read_settings,
    transaction,
)
from insearch.store.consistency import require_consistent
from insearch.store.database import Digest, connect, format_of, locked
from insearch.store.lock import holding, sign
from insearch.store.reader import Reader

_FROM_MEDIA = ("keyframes", "lacking", "damaged", "transcripts", "cue", "lettering")
"""Prefixes of the tables that reading the media fills again. Shots are kept, since marks and labels name them."""
_KEPT_ROWS = {"tallies": f"name = '{UNERASED}'"}
"""The condition for the rows that are copied, where it isn't all. Triggers make the other tallies afresh."""


def is_legible(db: sqlite3.Connection) -> bool:
    """Whether a catalogue that fails its digest still has its format's schema, and valid text in its list of files."""
    schema = "SELECT name, CAST(sql AS BLOB) FROM sqlite_master"
    with contextlib.closing(new_catalogue(Path(":memory:"), format_of(db))) as new:
        db.execute("SELECT * FROM files").fetchall()  # which raises if it isn't valid
        return set(db.execute(schema)) == set(new.execute(schema))


def salvage(folder: Path) -> None:
    """Rebuild the catalogue, with every file due to be read again. Raises `StoreError` if the list of files is lost."""
    with holding(folder) as lock, contextlib.closing(new_catalogue(Path(":memory:"), 1)) as new:
        try:
            with transaction(folder) as old:
                old.execute("PRAGMA writable_schema = ON")  # so that SQLite passes over a table that it can't parse
                old.text_factory = lambda text: text.decode(errors="replace")
                migrate(new, folder, format_of(old))
                _copy_tables(old, new)
            migrate(new, folder)
            _forget_features(new)
            require_consistent(Reader(new, folder))
        except (StoreError, sqlite3.DatabaseError, ValueError, KeyError) as error:
            raise StoreError(
                f"{folder / CATALOGUE} is beyond repair ({getattr(error, 'cause', error)})",
                advice="restore a copy of the index, or index into a new folder",
            ) from error
        new.execute("COMMIT")
        sign(folder, lock)  # so that the next writer deletes the segments that are no longer named
        with locked(folder / COMMIT_LOCK, fcntl.LOCK_EX), connect(folder / CATALOGUE) as old:
            new.backup(old)
        Digest(folder / CATALOGUE).delete()


def _copy_tables(old: sqlite3.Connection, new: sqlite3.Connection) -> None:
    """Rows are read without their indexes, which the new catalogue builds afresh, as it does its counts."""
    tables = "SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY name = 'sqlite_sequence'"
    for (table,) in new.execute(tables).fetchall():
        if not table.startswith(_FROM_MEDIA):
            rows = old.execute(f"SELECT * FROM {table} NOT INDEXED WHERE {_KEPT_ROWS.get(table, 1)}")
            if table == "sqlite_sequence":  # it comes last, and has no key by which to replace a row
                new.execute(f"DELETE FROM {table}")
            new.executemany(f"REPLACE INTO {table} VALUES ({', '.join('?' * len(rows.description))})", rows)


def _forget_features(db: sqlite3.Connection) -> None:
    storages = [thumbnails.STORAGE, *read_settings(db)["channels"]]
    db.executemany("DELETE FROM segments WHERE channel = ?", [(storage,) for storage in storages])
    db.execute("DELETE FROM shots WHERE file NOT IN (SELECT id FROM files WHERE state != 'deleted')")
    db.execute("INSERT INTO damaged SELECT id FROM files WHERE state = 'live'")
