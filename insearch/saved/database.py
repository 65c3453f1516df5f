"""How saved searches lie in an index's folder.

saved/searches.sqlite    `PRAGMA user_version` is the version
saved/searches.digest    its checksum
saved/searches.lock      locked by whoever changes them
saved/pictures/DIGEST    a copy of each example and mask, named by its SHA-256
"""

import contextlib
import fcntl
import json
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from insearch.errors import InsearchError, NotFoundError
from insearch.native.checks import whole_number
from insearch.search.query import EXAMPLE_KINDS
from insearch.search.query_json import examples_in
from insearch.store.catalogue import NewerFormatError, make_subfolder
from insearch.store.database import (
    Digest,
    connect,
    format_of,
    locked,
    require_integrity,
    require_sound,
    store_error,
    vacuum,
)

VERSION = 1
_SCHEMA = (
    """CREATE TABLE searches (
        id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL, query TEXT NOT NULL, changed REAL NOT NULL)""",
    "CREATE TABLE marks (search INTEGER, shot TEXT, is_right INTEGER NOT NULL, PRIMARY KEY (search, shot))",
    f"PRAGMA user_version = {VERSION}",
)


@dataclass
class Record:
    """One search as it is stored."""

    id: int | None
    name: str
    query: dict[str, Any]
    """Its JSON form without the marks. `lost` counts the examples and marks that were erased since it was saved, and
    `home` is where the index was then."""
    marks: dict[str, bool] = field(default_factory=dict)
    changed: float = field(default_factory=time.time)

    def drop_examples(self, is_dropped: Callable[[dict[str, Any]], bool]) -> int:
        """Drop the examples for which `is_dropped` holds, and return how many there were."""
        dropped = list(filter(is_dropped, examples_in(self.query)))
        for kind in self.query.keys() & EXAMPLE_KINDS:
            self.query[kind] = [one for one in self.query[kind] if one not in dropped]
        return self._count_lost("examples", len(dropped))

    def drop_marks(self, shots: Sequence[str]) -> int:
        for shot in shots:
            del self.marks[shot]
        return self._count_lost("marks", len(shots))

    def _count_lost(self, what: str, count: int) -> int:
        if count:
            lost = self.query.setdefault("lost", {})
            lost[what] = lost.get(what, 0) + count
        return count


class Records:
    """The stored searches, within one transaction."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def all(self) -> list[Record]:
        return [self.get(id) for (id,) in self._db.execute("SELECT id FROM searches ORDER BY changed DESC").fetchall()]

    def get(self, id: int) -> Record:
        id = whole_number("a saved search's id", id, 0, (1 << 63) - 1)
        if not (row := self._db.execute("SELECT name, query, changed FROM searches WHERE id = ?", (id,)).fetchone()):
            self.verify()
            raise NotFoundError(f"there is no saved search {id}; it may have been deleted")
        marks = self._db.execute("SELECT shot, is_right FROM marks WHERE search = ? ORDER BY rowid", (id,))
        return Record(id, row[0], json.loads(row[1]), {shot: bool(is_right) for shot, is_right in marks}, row[2])

    def put(self, record: Record) -> None:
        """Store it in place of the one with its id. A new record is given an id."""
        row = record.id, record.name, json.dumps(record.query), record.changed
        record.id = self._db.execute("REPLACE INTO searches VALUES (?, ?, ?, ?)", row).lastrowid
        self._db.execute("DELETE FROM marks WHERE search = ?", (record.id,))
        self._db.executemany("INSERT INTO marks VALUES (?, ?, ?)", [(record.id, *one) for one in record.marks.items()])

    def delete(self, record: Record) -> None:
        self._db.execute("DELETE FROM searches WHERE id = ?", (record.id,))
        self._db.execute("DELETE FROM marks WHERE search = ?", (record.id,))

    def pictures(self) -> set[str]:
        """The ids of the pictures and masks that any search uses."""
        queries = [json.loads(text) for (text,) in self._db.execute("SELECT query FROM searches")]
        examples = [one for query in queries for one in examples_in(query)]
        return {one[part] for one in examples for part in ("picture", "mask") if one[part]}

    def verify(self) -> None:
        require_integrity(self._db)


@contextlib.contextmanager
def transaction(file: Path, write: bool = False, wipe: bool = False) -> Iterator[Records]:
    """Reading leaves the folder as it is, so that a read-only index can be served. `wipe` clears what was deleted."""
    try:
        with _writing(file, wipe) if write else _reading(file) as db:
            if (version := format_of(db)) > VERSION:
                raise NewerFormatError(f"{file} has version {version} and this program reads {VERSION}; upgrade it")
            for statement in () if version else _SCHEMA:
                db.execute(statement)
            yield Records(db)
    except (OSError, sqlite3.DatabaseError) as error:
        raise store_error(f"can't use the saved searches in {file.parent}", error) from error
    except InsearchError:
        raise
    except Exception:
        if file.exists():
            require_sound(file)
        raise


@contextlib.contextmanager
def _reading(file: Path) -> Iterator[sqlite3.Connection]:
    if file.exists():
        with connect(file) as db:
            db.execute("BEGIN")
            if format_of(db):  # its first writer has committed
                yield db
                return
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        yield db


@contextlib.contextmanager
def _writing(file: Path, wipe: bool) -> Iterator[sqlite3.Connection]:
    make_subfolder(file.parent.parent, file.parent.name)
    file.with_name("pictures").mkdir(exist_ok=True)
    with locked(file.with_suffix(".lock"), fcntl.LOCK_EX):
        digest = Digest(file)
        if not file.exists():
            digest.delete()
        with connect(file, "rwc") as db:
            db.execute("BEGIN IMMEDIATE")
            yield db
            digest.withdraw()
            db.execute("COMMIT")
            if wipe:
                vacuum(db)
        digest.renew()
