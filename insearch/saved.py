"""Saved searches: examples, words and marks. They have a store of their own, so they never wait for a writer.

saved/searches.sqlite    `PRAGMA user_version` is the version
saved/searches.digest    its checksum
saved/searches.lock      locked by whoever changes them
saved/pictures/DIGEST    a copy of each example and mask, named by its SHA-256
"""

import contextlib
import fcntl
import functools
import json
import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote_to_bytes

from insearch.arguments import checked_path, checked_strings, checked_text, require
from insearch.channels.base import KINDS
from insearch.errors import InputError, InsearchError, NotFoundError
from insearch.native.checks import whole_number
from insearch.search import copies
from insearch.search.example import Example, as_examples
from insearch.search.feedback import MOST_MARKS, read_marks
from insearch.search.query import concept_names
from insearch.store import removed
from insearch.store.catalogue import NewerFormatError, make_subfolder
from insearch.store.database import DamageError, Digest, connect, locked, require_sound, store_error, vacuum
from insearch.store.places import along
from insearch.store.reader import REMOVED_PLACE, Reader, absolute, reading

VERSION = 1
_SCHEMA = (
    """CREATE TABLE searches (
        id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL, query TEXT NOT NULL, changed REAL NOT NULL)""",
    "CREATE TABLE marks (search INTEGER, shot TEXT, is_right INTEGER NOT NULL, PRIMARY KEY (search, shot))",
    f"PRAGMA user_version = {VERSION}",
)


@dataclass(frozen=True)
class Search:
    """A search's examples, concepts, words and marks, under a name."""

    name: str
    object: Sequence[Example] = ()
    person: Sequence[Example] = ()
    place: Sequence[Example] = ()
    concept: Sequence[str] = field(default=(), kw_only=True)
    text: Sequence[str] = ()
    within: str | os.PathLike[str] | None = None
    right: Sequence[str] = ()
    wrong: Sequence[str] = ()
    id: int | None = None
    """Given when it is saved."""
    changed: float | None = field(default=None, compare=False)
    """Seconds since 1970."""

    def arguments(self) -> dict[str, Any]:
        """For `Index.search`."""
        return {key: getattr(self, key) for key in (*KINDS, "concept", "text", "within", "right", "wrong")}


class SavedSearches:
    """`Index.saved`. Any number of threads and processes may use it at once."""

    def __init__(self, index_folder: Path) -> None:
        self.pictures = index_folder / "saved" / "pictures"
        self.file, self._index_folder = index_folder / "saved" / "searches.sqlite", index_folder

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
        require("search", search, Search, "a Search")
        if not isinstance(search.name, str) or not search.name.strip():
            raise InputError(f"a saved search needs a name, not {search.name!r}")
        checked_text("a saved search's name", search.name)
        query: dict[str, Any] = {"text": checked_strings("text", search.text), "within": None}
        if concepts := concept_names(search.concept):
            query["concept"] = concepts
        with reading(self._index_folder) as reader:
            read_marks(reader, search.right, search.wrong)
            if search.within is not None:
                query |= self._lasting(reader, checked_path("within", search.within))
        with self._transaction(write=True) as db:
            id = None if search.id is None else self._read(db, search.id).id
            query |= {
                kind: [kept for example in as_examples(getattr(search, kind)) for kept in self._copies(example)]
                for kind in KINDS
            }
            row = (id, search.name.strip(), json.dumps(query), time.time())
            id = db.execute("REPLACE INTO searches VALUES (?, ?, ?, ?)", row).lastrowid or 0
            db.execute("DELETE FROM marks WHERE search = ?", (id,))
            _mark(db, id, dict.fromkeys(search.right, True) | dict.fromkeys(search.wrong, False))
            saved = self._read(db, id)
        self._sweep()
        return saved

    def mark(self, id: int, marks: Mapping[str, bool | None]) -> Search:
        """Mark shots as right (True), wrong (False) or neither (None), and leave the others as they are."""
        id = _checked_id(id)
        require("marks", marks, Mapping, "a mapping of shot ids to True, False or None")
        with self._transaction(write=True) as db:
            _mark(db, id, marks)
            db.execute("UPDATE searches SET changed = ? WHERE id = ?", (time.time(), id))
            return self._read(db, id)

    def delete(self, id: int) -> None:
        """With those of its pictures that no other search has."""
        with self._transaction(write=True) as db:
            self._read(db, id := _checked_id(id))
            db.execute("DELETE FROM searches WHERE id = ?", (id,))
            db.execute("DELETE FROM marks WHERE search = ?", (id,))
        self._sweep()

    def erase(self, reader: Reader) -> None:
        """Drop the examples that came from removed files, and the marks that name nothing in the index.

        A `within` that holds nothing any more becomes REMOVED_PLACE, so that its search never widens.
        """

        @functools.cache
        def is_removed(picture: str) -> bool:
            return removed.has(reader.db, copies.origins(self.pictures / picture))

        if not self.file.exists():
            return
        with self._transaction(write=True) as db:
            self._drop_examples(db, lambda example: is_removed(example["picture"]))
            for id, text in db.execute("SELECT id, query FROM searches").fetchall():
                if (within := self._within(query := json.loads(text))) and not reader.files_within(within):
                    query["within"] = REMOVED_PLACE
                    db.execute("UPDATE searches SET query = ? WHERE id = ?", (json.dumps(query), id))
            marked = {shot for (shot,) in db.execute("SELECT shot FROM marks")}
            gone = marked - {shot.id for shot in reader.shots_named(list(marked))}
            db.executemany("DELETE FROM marks WHERE shot = ?", [(shot,) for shot in gone])
        self._sweep(wipe=True)

    def damaged_pictures(self) -> set[str]:
        """The names of those that are missing, or aren't what they were."""
        with self._transaction() as db:
            if (verdict := db.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
                raise DamageError(" ".join(verdict.split()))
            return {name for name in _pictures(db) if not copies.is_intact(self.pictures / name)}

    def drop_pictures(self, names: set[str]) -> None:
        """With the examples that have them."""
        with self._transaction(write=True) as db:
            self._drop_examples(db, lambda example: not names.isdisjoint((example["picture"], example["mask"])))
        self._sweep()

    def _drop_examples(self, db: sqlite3.Connection, is_dropped: Callable[[dict[str, Any]], bool]) -> None:
        for id, text in db.execute("SELECT id, query FROM searches").fetchall():
            query = json.loads(text)
            kept = query | {kind: [one for one in query[kind] if not is_dropped(one)] for kind in KINDS}
            if kept != query:
                db.execute("UPDATE searches SET query = ? WHERE id = ?", (json.dumps(kept), id))

    def _read(self, db: sqlite3.Connection, id: int) -> Search:
        id = _checked_id(id)
        if (row := db.execute("SELECT name, query, changed FROM searches WHERE id = ?", (id,)).fetchone()) is None:
            if db.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise DamageError(f"{self.file} is damaged")
            raise NotFoundError(f"there is no saved search {id}; it may have been deleted")
        query = {"concept": []} | json.loads(row[1])
        query["within"] = self._within(query)
        for kind in KINDS:
            query[kind] = [
                Example(self.pictures / one["picture"], one["box"], one["mask"] and self.pictures / one["mask"])
                for one in query[kind]
            ]
        marks = db.execute("SELECT shot, is_right FROM marks WHERE search = ? ORDER BY rowid", (id,)).fetchall()
        right, wrong = ([shot for shot, is_right in marks if is_right == wanted] for wanted in (1, 0))
        return Search(row[0], **query, right=right, wrong=wrong, id=id, changed=row[2])

    def _lasting(self, reader: Reader, within: str) -> dict[str, str]:
        """An indexed file goes by its path under the indexed folder, which outlasts a move of the media. A folder's
        path is made absolute, since the next process may have another working folder."""
        path = str(absolute(within))
        if (file := reader.file_at(path)) is not None:
            return {"within": os.fsdecode(unquote_to_bytes(file.name))}
        if within.startswith("/") or reader.files_under(path):
            return {"within": path, "home": str(self._index_folder)}
        return {"within": within}

    def _within(self, query: dict[str, Any]) -> str | None:
        """Takes out `home`, where the index was when the search was saved. The media may have moved with it since."""
        home, within = query.pop("home", None), query["within"]
        if within and home not in (None, str(self._index_folder)):
            with reading(self._index_folder) as reader:
                if reader.files_under(moved := along(within, home, str(self._index_folder))):
                    return moved
        return within

    def _copies(self, example: Example) -> list[dict[str, Any]]:
        return copies.keep_example(self.pictures, example, self._index_folder)

    def _sweep(self, wipe: bool = False) -> None:
        """After a commit, so that a search never loses a picture; and locked, so that none is being added."""
        with self._transaction(write=True, wipe=wipe) as db:
            used = _pictures(db)
            for path in self.pictures.iterdir():
                if path.name not in used:
                    path.unlink()

    @contextlib.contextmanager
    def _transaction(self, write: bool = False, wipe: bool = False) -> Iterator[sqlite3.Connection]:
        """Reading leaves the folder as it is, so that a read-only index can be served."""
        try:
            with self._writing(wipe) if write else self._reading() as db:
                if (version := _version(db)) > VERSION:
                    raise NewerFormatError(
                        f"{self.file} has version {version} and this program reads {VERSION}; upgrade it"
                    )
                for statement in () if version else _SCHEMA:
                    db.execute(statement)
                yield db
        except (OSError, sqlite3.DatabaseError) as error:
            raise store_error(f"can't use the saved searches in {self.file.parent}", error) from error
        except InsearchError:
            raise
        except Exception:
            if self.file.exists():
                require_sound(self.file)
            raise

    @contextlib.contextmanager
    def _reading(self) -> Iterator[sqlite3.Connection]:
        if self.file.exists():
            with connect(self.file) as db:
                db.execute("BEGIN")
                if _version(db):  # its first writer has committed
                    yield db
                    return
        with contextlib.closing(sqlite3.connect(":memory:")) as db:
            yield db

    @contextlib.contextmanager
    def _writing(self, wipe: bool) -> Iterator[sqlite3.Connection]:
        make_subfolder(self._index_folder, "saved")
        self.pictures.mkdir(exist_ok=True)
        with locked(self.file.with_suffix(".lock"), fcntl.LOCK_EX):
            digest = Digest(self.file)
            if not self.file.exists():
                digest.delete()
            with connect(self.file, "rwc") as db:
                db.execute("BEGIN IMMEDIATE")
                yield db
                digest.withdraw()
                db.execute("COMMIT")
                if wipe:
                    vacuum(db)
            digest.renew()


def _pictures(db: sqlite3.Connection) -> set[str]:
    queries = [json.loads(query) for (query,) in db.execute("SELECT query FROM searches")]
    examples = [one for query in queries for kind in KINDS for one in query[kind]]
    return {one[part] for one in examples for part in ("picture", "mask") if one[part]}


def _version(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def _checked_id(id: int) -> int:
    return whole_number("a saved search's id", id, 0, (1 << 63) - 1)


def _mark(db: sqlite3.Connection, id: int, marks: Mapping[str, bool | None]) -> None:
    for shot, verdict in marks.items():
        checked_text("a shot's id", shot)
        if verdict not in (True, False, None):
            raise InputError(f"the mark of {shot} must be True, False or None, not {verdict!r:.80}")
    db.executemany("DELETE FROM marks WHERE search = ? AND shot = ?", [(id, shot) for shot in marks])
    rows = [(id, shot, bool(verdict)) for shot, verdict in marks.items() if verdict is not None]
    db.executemany("INSERT INTO marks VALUES (?, ?, ?)", rows)
    counts = db.execute("SELECT count(*) FROM marks WHERE search = ? GROUP BY is_right", (id,))
    if any(count > MOST_MARKS for (count,) in counts):
        raise InputError(f"a search takes up to {MOST_MARKS} right marks, and as many wrong ones")
