"""Saved searches: examples, words and marks. They have a store of their own, so they never wait for a writer.

saved/searches.sqlite    `PRAGMA user_version` is the version
saved/pictures/DIGEST    a copy of each example and mask, named by its SHA-256
"""

import contextlib
import dataclasses
import hashlib
import json
import secrets
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from insearch.channels.base import KINDS
from insearch.errors import InputError, NotFoundError, StoreError
from insearch.media.picture import as_picture, encode, reading
from insearch.search.example import Example, as_examples
from insearch.search.feedback import MOST_MARKS

VERSION = 1
_SCHEMA = (
    """CREATE TABLE searches (
        id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL, query TEXT NOT NULL, changed REAL NOT NULL)""",
    "CREATE TABLE marks (search INTEGER, shot TEXT, is_right INTEGER NOT NULL, PRIMARY KEY (search, shot))",
    f"PRAGMA user_version = {VERSION}",
)


@dataclass(frozen=True)
class Search:
    """All that a search takes, under a name."""

    name: str
    object: Sequence[Example] = ()
    person: Sequence[Example] = ()
    place: Sequence[Example] = ()
    text: Sequence[str] = ()
    within: str | None = None
    right: Sequence[str] = ()
    wrong: Sequence[str] = ()
    id: int | None = None
    """Given when it is saved."""
    changed: float | None = field(default=None, compare=False)
    """Seconds since 1970."""

    def arguments(self) -> dict[str, Any]:
        """For `Index.search`."""
        return {key: getattr(self, key) for key in (*KINDS, "text", "within", "right", "wrong")}


class SavedSearches:
    """`Index.saved`. Any number of threads and processes may use it at once."""

    def __init__(self, index_folder: Path) -> None:
        self.pictures = index_folder / "saved" / "pictures"
        self._file = index_folder / "saved" / "searches.sqlite"

    def all(self) -> list[Search]:
        """The latest first."""
        with self._transaction() as db:
            ids = db.execute("SELECT id FROM searches ORDER BY changed DESC").fetchall()
            return [self._read(db, id) for (id,) in ids]

    def get(self, id: int) -> Search:
        with self._transaction() as db:
            return self._read(db, id)

    def save(self, search: Search) -> Search:
        """Keep a new search, or replace the one that has its `id`. Its examples are copied, a video's as frames."""
        if not isinstance(search.name, str) or not search.name.strip():
            raise InputError(f"a saved search needs a name, not {search.name!r}")
        if both := set(search.right) & set(search.wrong):
            raise InputError(f"the shot {min(both)} is marked both right and wrong")
        with self._transaction(write=True) as db:
            if search.id is not None:
                self._read(db, search.id)
            query: dict[str, Any] = {
                kind: [kept for example in as_examples(getattr(search, kind)) for kept in self._copies(example)]
                for kind in KINDS
            }
            query["text"] = [search.text] if isinstance(search.text, str) else list(search.text)
            query["within"] = str(search.within) if search.within else None
            row = (search.id, search.name.strip(), json.dumps(query), time.time())
            id = db.execute("REPLACE INTO searches VALUES (?, ?, ?, ?)", row).lastrowid or 0
            db.execute("DELETE FROM marks WHERE search = ?", (id,))
            _mark(db, id, dict.fromkeys(search.right, True) | dict.fromkeys(search.wrong, False))
            saved = self._read(db, id)
        self._sweep()
        return saved

    def mark(self, id: int, marks: Mapping[str, bool | None]) -> Search:
        """Mark shots as right (True), wrong (False) or neither (None), and leave the others as they are."""
        with self._transaction(write=True) as db:
            _mark(db, id, marks)
            db.execute("UPDATE searches SET changed = ? WHERE id = ?", (time.time(), id))
            return self._read(db, id)

    def delete(self, id: int) -> None:
        """With those of its pictures that no other search has."""
        with self._transaction(write=True) as db:
            self._read(db, id)
            db.execute("DELETE FROM searches WHERE id = ?", (id,))
            db.execute("DELETE FROM marks WHERE search = ?", (id,))
        self._sweep()

    def _read(self, db: sqlite3.Connection, id: int) -> Search:
        if (row := db.execute("SELECT name, query, changed FROM searches WHERE id = ?", (id,)).fetchone()) is None:
            raise NotFoundError(f"there is no saved search {id}; it may have been deleted")
        query = json.loads(row[1])
        for kind in KINDS:
            query[kind] = [
                Example(self.pictures / one["picture"], one["box"], one["mask"] and self.pictures / one["mask"])
                for one in query[kind]
            ]
        marks = db.execute("SELECT shot, is_right FROM marks WHERE search = ? ORDER BY rowid", (id,)).fetchall()
        right, wrong = ([shot for shot, is_right in marks if is_right == wanted] for wanted in (1, 0))
        return Search(row[0], **query, right=right, wrong=wrong, id=id, changed=row[2])

    def _copies(self, example: Example) -> list[dict[str, Any]]:
        from insearch.media.video import frames_at

        example.read(64)  # what can't be searched with isn't kept
        sources = [example.source]
        if not isinstance(example.source, np.ndarray) and (example.start, example.end) != (None, None):
            sources = [frame.pixels for _, frame in frames_at(example.source, example.start or 0, example.end)]
        if isinstance(example.mask, np.ndarray):
            example = dataclasses.replace(example, mask=(example.mask > example.mask.max() / 2) * np.uint8(255))
        box = None if example.box is None else list(map(float, example.box))
        mask = None if example.mask is None else self._copy(example.mask)
        return [{"picture": self._copy(source), "box": box, "mask": mask} for source in sources]

    def _copy(self, source: Any) -> str:
        if isinstance(source, np.ndarray):
            return keep_picture(self.pictures, encode(as_picture(source), "PNG")).name
        with reading(source):
            data = Path(source).read_bytes()
        return keep_picture(self.pictures, data).name

    def _sweep(self) -> None:
        """After a commit, so that a search never loses a picture; and locked, so that none is being added."""
        with self._transaction(write=True) as db:
            queries = [json.loads(query) for (query,) in db.execute("SELECT query FROM searches")]
            examples = [one for query in queries for kind in KINDS for one in query[kind]]
            used = {one[part] for one in examples for part in ("picture", "mask")}
            for path in self.pictures.iterdir():
                if path.name not in used:
                    path.unlink()

    @contextlib.contextmanager
    def _transaction(self, write: bool = False) -> Iterator[sqlite3.Connection]:
        """Reading leaves the folder as it is, so that a read-only index can be served."""
        try:
            if write:
                self.pictures.mkdir(parents=True, exist_ok=True)
            address = self._file if write or self._file.exists() else ":memory:"
            with contextlib.closing(sqlite3.connect(address, 60, isolation_level=None)) as db:
                db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                if not write and address == self._file and not _version(db):  # its first writer hasn't committed
                    db.execute("COMMIT")
                    db.execute("BEGIN IMMEDIATE")
                if (version := _version(db)) > VERSION:
                    raise StoreError(f"{self._file} has version {version} and this program reads {VERSION}; upgrade it")
                for statement in () if version else _SCHEMA:
                    db.execute(statement)
                yield db
                db.execute("COMMIT")
        except (OSError, sqlite3.DatabaseError) as error:
            cause = getattr(error, "strerror", None) or error
            raise StoreError(f"can't use the saved searches in {self._file.parent}: {cause}") from error


def keep_picture(folder: Path, data: bytes) -> Path:
    """Write a file that is named by its digest, and appears whole or not at all."""
    path = folder / hashlib.sha256(data).hexdigest()
    if not path.exists():
        partial = folder / f"partial-{secrets.token_hex(8)}"
        partial.write_bytes(data)
        partial.replace(path)
    return path


def _version(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def _mark(db: sqlite3.Connection, id: int, marks: Mapping[str, bool | None]) -> None:
    db.executemany("DELETE FROM marks WHERE search = ? AND shot = ?", [(id, shot) for shot in marks])
    rows = [(id, shot, bool(verdict)) for shot, verdict in marks.items() if verdict is not None]
    db.executemany("INSERT INTO marks VALUES (?, ?, ?)", rows)
    counts = db.execute("SELECT count(*) FROM marks WHERE search = ? GROUP BY is_right", (id,))
    if any(count > MOST_MARKS for (count,) in counts):
        raise InputError(f"a search takes up to {MOST_MARKS} right marks, and as many wrong ones")
