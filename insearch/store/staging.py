"""How another process writes segments for the index's one writer.

The writer gives it a `Lease`: a copy of some rows of the catalogue, and ranges of ids. The process works on those in
memory with a `StagedWriter`, whose files go to a folder of its own under `incoming`, and returns what changed. Only the
index's writer moves those files among the segments. So a process that is lost, or that lives on after it was given up,
changes nothing.
"""

import itertools
import secrets
import shutil
import sqlite3
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from insearch.store import lettering
from insearch.store.catalogue import SEGMENTS
from insearch.store.lock import writing_in
from insearch.store.writer import INCOMING, Writer

SEGMENT_IDS = 1 << 20
"""How many segment ids a lease reserves, which is far more than it will use."""

Rows = list[tuple[Any, ...]]


class Lease(NamedTuple):
    folder: Path
    schema: Sequence[str]
    rows: dict[str, Rows]
    after: dict[str, int]
    """By table, the id after which the lease's own ids begin."""


class Changes(NamedTuple):
    added: dict[str, Rows]
    files: list[str]
    """The names of the added segments' files."""
    facts: dict[int, str]
    """By id, the facts of each lent segment that hasn't been dropped."""


class StagingArea:
    """Gives out leases and adopts their changes. Closing it discards what hasn't been adopted."""

    def __init__(self, writer: Writer) -> None:
        self._writer, self._numbers = writer, itertools.count()
        self.folder = writer.folder / INCOMING / secrets.token_hex(8)
        tables = "SELECT sql FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%' AND rootpage"
        self._schema = [sql for (sql,) in writer.db.execute(tables)]
        self.close()  # what an earlier writer left
        with writing_in(writer.folder):
            self.folder.mkdir(parents=True)

    def close(self) -> None:
        shutil.rmtree(self.folder.parent, ignore_errors=True)

    def lend(self, storages: Collection[str], segments: Collection[int] = (), keyframes: int = 0) -> Lease:
        """Lend whole `storages` and the `segments` with these ids, and reserve ids for this many new `keyframes`.

        The rows of hidden files are lent only with a whole storage, which a merge needs in order to drop them.
        """
        db = self._writer.db
        wanted = f"id IN ({', '.join(map(str, segments))})"
        wanted += f" OR channel IN ({', '.join('?' * len(storages))})" if storages else ""
        rows = {"segments": db.execute(f"SELECT * FROM segments WHERE {wanted}", list(storages)).fetchall()}
        rows["files"] = db.execute("SELECT * FROM files WHERE state != 'live'").fetchall() if storages else []
        after = {"segments": _reserve(db, "segments", SEGMENT_IDS), "keyframes": _reserve(db, "keyframes", keyframes)}
        return Lease(self.folder / str(next(self._numbers)), self._schema, rows, after)

    def adopt(self, lease: Lease, changes: Changes) -> set[int]:
        """Make the changes part of the open transaction. Returns the ids of the new segments."""
        db = self._writer.db
        with writing_in(self._writer.folder):
            for name in changes.files:
                (lease.folder / SEGMENTS / name).rename(self._writer.folder / SEGMENTS / name)
        self.cancel(lease)
        _insert(db, changes.added)
        db.executemany(
            "UPDATE segments SET facts = ? WHERE id = ?", [(facts, id) for id, facts in changes.facts.items()]
        )
        dropped = [row[:1] for row in lease.rows["segments"] if row[0] not in changes.facts]
        db.executemany("DELETE FROM segments WHERE id = ?", dropped)
        return {row[0] for row in changes.added["segments"]}

    def cancel(self, lease: Lease) -> None:
        shutil.rmtree(lease.folder, ignore_errors=True)


class StagedWriter(Writer):
    """A writer on a lease's copy of the catalogue. It never commits; `changes` returns what it has done."""

    def __init__(self, lease: Lease) -> None:
        super().__init__(sqlite3.connect(":memory:"), lease.folder)
        self._after = lease.after
        with writing_in(lease.folder.parent):
            lease.folder.mkdir()  # and not its parents, which are gone once the writer is
            (lease.folder / SEGMENTS).mkdir()
        for statement in lease.schema:
            self.db.execute(statement)
        _insert(self.db, lease.rows)
        # The lent segments stay in the index's own folder, four levels up.
        self.db.execute("UPDATE segments SET file = ? || file", (f"../../../../{SEGMENTS}/",))
        self.db.execute("DELETE FROM sqlite_sequence")
        self.db.executemany("INSERT INTO sqlite_sequence VALUES (?, ?)", lease.after.items())

    def close(self) -> None:
        self.db.close()

    def changes(self) -> Changes:
        db, last = self.db, (self._after["segments"],)
        added = {name: db.execute(f"SELECT * FROM {name} WHERE id > ?", (id,)) for name, id in self._after.items()}
        return Changes(
            {name: rows.fetchall() for name, rows in added.items()} | {"lettering": lettering.new_rows(db)},
            [file for (file,) in db.execute("SELECT file FROM segments WHERE id > ?", last)],
            dict(db.execute("SELECT id, facts FROM segments WHERE id <= ?", last)),
        )


def _reserve(db: sqlite3.Connection, table: str, count: int) -> int:
    """Reserve the table's next `count` ids, and return the id before the first of them."""
    (last,) = db.execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = ?", (table,)).fetchone()
    db.execute("DELETE FROM sqlite_sequence WHERE name = ?", (table,))
    db.execute("INSERT INTO sqlite_sequence VALUES (?, ?)", (table, last + count))
    return int(last)


def _insert(db: sqlite3.Connection, tables: dict[str, Rows]) -> None:
    for table, rows in tables.items():
        if rows:
            db.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)
