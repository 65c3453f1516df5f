"""The paths by which files were reached through links to folders.

The catalogue knows a file by its real path. Without these, removing a folder would miss what a link in it led to.
"""

import functools
import os
import sqlite3
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote_to_bytes

from insearch.store.places import bounds_under

SCHEMA = (
    "CREATE TABLE links (path BLOB, via BLOB, PRIMARY KEY (path, via)) WITHOUT ROWID",
    "CREATE INDEX links_by_via ON links (via)",
)


def note(db: sqlite3.Connection, path: str, vias: Iterable[str]) -> None:
    """The file at the real `path` is being indexed under each of `vias`."""
    rows = [(os.fsencode(path), os.fsencode(via)) for via in vias if via != path]
    db.executemany("INSERT OR IGNORE INTO links VALUES (?, ?)", rows)


def is_linked(db: sqlite3.Connection, path: str) -> bool:
    """Whether the file at the real `path` was indexed through a link."""
    return bool(db.execute("SELECT 1 FROM links WHERE path = ?", (os.fsencode(path),)).fetchone())


def reached_under(db: sqlite3.Connection, given: str) -> set[str]:
    """The real paths of the files that were indexed through links under a folder, which may be gone by now."""
    path = Path(os.path.abspath(given))  # noqa: PTH100 - resolve would follow the links
    spellings = {str(path), os.path.realpath(path), str(Path(os.path.realpath(path.parent), path.name))}
    query = "SELECT path FROM links WHERE via = ? OR (via >= ? AND via < ?)"
    return {os.fsdecode(real) for one in spellings for (real,) in db.execute(query, bounds_under(one))}


def drop_unused(db: sqlite3.Connection) -> None:
    db.execute("DELETE FROM links WHERE path NOT IN (SELECT path FROM files UNION ALL SELECT path FROM problems)")


def recover(db: sqlite3.Connection) -> None:
    """Work out the links of an index from before format 4: a file's name under an indexed folder still leads to it."""
    roots, real = db.execute("SELECT path, prefix FROM roots").fetchall(), functools.cache(os.path.realpath)
    for path, name in db.execute("SELECT path, name FROM files WHERE state = 'live' AND size NOT NULL").fetchall():
        if not path.endswith(b"/" + unquote_to_bytes(name)):
            for root, prefix in roots:
                folder, base = os.path.split(via := root + b"/" + unquote_to_bytes(name.removeprefix(prefix)))
                if real(folder) + b"/" + base == path:
                    note(db, os.fsdecode(path), [os.fsdecode(via)])
