"""How saved searches lie in an index's folder.

saved/searches.sqlite    `PRAGMA user_version` is the version
saved/searches.digest    its checksum
saved/searches.lock      locked by whoever changes them
saved/pictures/DIGEST    a copy of each example and mask, named by its SHA-256
"""

import contextlib
import json
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from insearch.errors import NotFoundError
from insearch.native.checks import whole_number
from insearch.search.query import EXAMPLE_KINDS
from insearch.search.query_json import examples_in
from insearch.store.database import require_integrity
from insearch.store.side_database import SideDatabase

VERSION = 1
_SCHEMA = (
    """CREATE TABLE searches (
        id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL, query TEXT NOT NULL, changed REAL NOT NULL)""",
    "CREATE TABLE marks (search INTEGER, shot TEXT, is_right INTEGER NOT NULL, PRIMARY KEY (search, shot))",
)
_DATABASE = SideDatabase("the saved searches", VERSION, _SCHEMA)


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
    with _DATABASE.transaction(file, write, wipe) as db:
        if write:
            file.with_name("pictures").mkdir(exist_ok=True)
        yield Records(db)
