"""Saved searches: examples, words and marks. They have a store of their own, so they never wait for a writer.

saved/searches.sqlite    `PRAGMA user_version` is the version
saved/searches.digest    its checksum
saved/searches.lock      locked by whoever changes them
saved/pictures/DIGEST    a copy of each example and mask, named by its SHA-256
"""

import contextlib
import fcntl
import hashlib
import json
import logging
import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote_to_bytes

from insearch.arguments import checked_path, checked_strings, checked_text, require
from insearch.concepts.labels import checked_name
from insearch.concepts.library import SHELF
from insearch.errors import ConflictError, InputError, InsearchError, NotFoundError
from insearch.native.checks import whole_number
from insearch.search import copies
from insearch.search.example import Example, as_examples
from insearch.search.feedback import MOST_MARKS, read_marks
from insearch.search.query import EXAMPLE_KINDS, clauses_of
from insearch.store import removed
from insearch.store.catalogue import NewerFormatError, format_of, make_subfolder
from insearch.store.database import DamageError, Digest, connect, locked, require_sound, store_error, vacuum
from insearch.store.places import along
from insearch.store.reader import REMOVED_PLACE, Reader, absolute, reading

log = logging.getLogger(__name__)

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
    version: str | None = field(default=None, compare=False, kw_only=True)
    """A digest of its name, query and marks as they were stored, for `SavedSearches.save`."""

    def arguments(self) -> dict[str, Any]:
        """The keyword arguments of `Index.search` that run this search."""
        return {key: getattr(self, key) for key in (*EXAMPLE_KINDS, "concept", "text", "within", "right", "wrong")}


@dataclass(frozen=True)
class Loss:
    """What a saved search loses, or has lost, with files that are removed or concepts that are deleted."""

    id: int
    name: str
    examples: int
    marks: int
    within: bool
    """Whether no file is left in the file or folder that it is limited to."""
    concepts: list[str]
    """It keeps their names, and so has them again if they are taught again."""


class SavedSearches:
    """`Index.saved`. Any number of threads and processes may use it at once."""

    def __init__(self, index_folder: Path) -> None:
        self.pictures = index_folder / "saved" / "pictures"
        self.file, self._index_folder = index_folder / "saved" / "searches.sqlite", index_folder

    def all(self) -> list[Search]:
        """All of them, the one that was changed last first."""
        with self._transaction() as db:
            ids = db.execute("SELECT id FROM searches ORDER BY changed DESC").fetchall()
            return [self._read(db, id) for (id,) in ids]

    def get(self, id: int) -> Search:
        with self._transaction() as db:
            return self._read(db, id)

    def save(self, search: Search, *, if_version: str | None = None) -> Search:
        """Keep a new search, or replace the one that has its `id`. Its examples are copied, a video's as frames.

        With `if_version`, it raises `ConflictError` unless that is still the `version` of the stored search.
        Examples from removed files, and marks on them, are left out with a warning and counted in `losses`.
        """
        require("search", search, Search, "a Search")
        name = _checked_name(search.name)
        query: dict[str, Any] = {"text": checked_strings("text", search.text), "within": None}
        if concepts := clauses_of({"concept": search.concept}).get("concept"):
            query["concept"] = concepts
        with reading(self._index_folder) as reader:
            read_marks(reader, search.right, search.wrong, log.warning)
        with self._transaction(write=True) as db:
            stored = None if search.id is None else self._read(db, search.id)
            if stored and if_version not in (None, stored.version):
                raise ConflictError(f"the saved search {stored.name!r} has changed since it was opened")
            query |= {
                kind: [kept for example in as_examples(getattr(search, kind)) for kept in self._copies(example)]
                for kind in EXAMPLE_KINDS
            }
            # The catalogue is read under this lock, so a removal is either seen here or erases after this commit.
            with reading(self._index_folder) as reader:
                if search.within is not None:
                    query |= self._lasting(reader, checked_path("within", search.within))
                if count := _drop_examples(query, lambda example: self._is_removed(reader, example)):
                    log.warning("%d of the examples came from removed files, and aren't saved", count)
                row = (stored and stored.id, name, json.dumps(query), time.time())
                id = db.execute("REPLACE INTO searches VALUES (?, ?, ?, ?)", row).lastrowid or 0
                db.execute("DELETE FROM marks WHERE search = ?", (id,))
                _mark(db, reader, id, dict.fromkeys(search.right, True) | dict.fromkeys(search.wrong, False))
            saved = self._read(db, id)
        self._sweep()
        return saved

    def rename(self, id: int, name: str) -> Search:
        """Change its name, and nothing else."""
        row = _checked_name(name), time.time(), _checked_id(id)
        with self._transaction(write=True) as db:
            db.execute("UPDATE searches SET name = ?, changed = ? WHERE id = ?", row)
            return self._read(db, id)

    def mark(self, id: int, marks: Mapping[str, bool | None]) -> Search:
        """Mark shots as right (True), wrong (False) or neither (None), and leave the others as they are."""
        require("marks", marks, Mapping, "a mapping of shot ids to True, False or None")
        with self._transaction(write=True) as db:
            self._read(db, id := _checked_id(id))
            with reading(self._index_folder) as reader:
                _mark(db, reader, id, marks)
            db.execute("UPDATE searches SET changed = ? WHERE id = ?", (time.time(), id))
            return self._read(db, id)

    def delete(self, id: int) -> None:
        """Delete a search, and those of its pictures that no other search has."""
        with self._transaction(write=True) as db:
            self._read(db, id := _checked_id(id))
            db.execute("DELETE FROM searches WHERE id = ?", (id,))
            db.execute("DELETE FROM marks WHERE search = ?", (id,))
        self._sweep()

    def losses(self) -> list[Loss]:
        """For each search that isn't whole, what it has lost. Examples and marks count since it was last saved."""
        with self._transaction() as db:
            searches = [(self._read(db, id), query.get("lost", {})) for id, query in _queries(db)]
        with reading(self._index_folder) as reader:
            taught = {segment.facts["name"] for segment in reader.shelf(SHELF).segments("labels")}
            return _not_empty(
                _loss(
                    search,
                    examples=lost.get("examples", 0),
                    marks=lost.get("marks", 0),
                    within=bool(search.within and not reader.files_within(search.within)),
                    concepts=[name for name in search.concept if name not in taught],
                )
                for search, lost in searches
            )

    def losses_without_concept(self, name: str) -> list[Loss]:
        """What deleting a concept would take from the searches."""
        name = checked_name(name)
        return [_loss(search, concepts=[name]) for search in self.all() if name in search.concept]

    def losses_without_files(self, path: str | os.PathLike[str]) -> list[Loss]:
        """What `Index.remove` of a file or folder would take from the searches."""
        searches = self.all()
        with reading(self._index_folder) as reader:
            files = set(reader.files_within(checked_path("path", path)))
            digests = {digest for file in files for digest in _digests_of(reader, file)}

            def loss(search: Search) -> Loss:
                pictures = [Path(one.source) for kind in EXAMPLE_KINDS for one in getattr(search, kind)]
                scope = reader.files_within(search.within) if search.within else []
                return _loss(
                    search,
                    examples=sum(not digests.isdisjoint(copies.origins(picture)) for picture in pictures),
                    marks=sum(shot.file in files for shot in reader.shots_named([*search.right, *search.wrong])),
                    within=bool(scope) and files.issuperset(scope),
                )

            return _not_empty(map(loss, searches))

    def erase(self, reader: Reader) -> None:
        """Drop the examples that came from removed files, and the marks that name nothing in the index.

        A `within` that holds nothing any more becomes REMOVED_PLACE, so that its search never widens.
        """
        if not self.file.exists():
            return
        with self._transaction(write=True) as db:
            for id, query in _queries(db):
                _drop_examples(query, lambda example: self._is_removed(reader, example))
                if (within := self._within(query)) and not reader.files_within(within):
                    query["within"] = REMOVED_PLACE
                    query.pop("home", None)
                _store_query(db, id, query)
                marked = [shot for (shot,) in db.execute("SELECT shot FROM marks WHERE search = ?", (id,))]
                _lose_marks(db, id, unknown_shots(reader, marked))
        self._sweep(wipe=True)

    def damaged_pictures(self) -> set[str]:
        """The names of the stored pictures that are missing, or differ from their digest."""
        with self._transaction() as db:
            if (verdict := db.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
                raise DamageError(" ".join(verdict.split()))
            return {name for name in _pictures(db) if not copies.is_intact(self.pictures / name)}

    def drop_pictures(self, names: set[str]) -> None:
        """Delete these stored pictures, and the examples that use them."""
        with self._transaction(write=True) as db:
            for id, query in _queries(db):
                _drop_examples(query, lambda example: not names.isdisjoint((example["picture"], example["mask"])))
                _store_query(db, id, query)
        self._sweep()

    def _is_removed(self, reader: Reader, example: dict[str, Any]) -> bool:
        return is_of_removed_file(reader, self.pictures / example["picture"])

    def _read(self, db: sqlite3.Connection, id: int) -> Search:
        id = _checked_id(id)
        if (row := db.execute("SELECT name, query, changed FROM searches WHERE id = ?", (id,)).fetchone()) is None:
            if db.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise DamageError(f"{self.file} is damaged")
            raise NotFoundError(f"there is no saved search {id}; it may have been deleted")
        name, query, changed = row[0], json.loads(row[1]), row[2]
        marks = db.execute("SELECT shot, is_right FROM marks WHERE search = ? ORDER BY rowid", (id,)).fetchall()
        right, wrong = ([shot for shot, is_right in marks if is_right == wanted] for wanted in (1, 0))
        fields = {"concept": query.get("concept", []), "text": query["text"], "within": self._within(query)}
        fields |= {"right": right, "wrong": wrong}
        version = hashlib.sha256(
            json.dumps([name, fields, [query[kind] for kind in EXAMPLE_KINDS]]).encode()
        ).hexdigest()[:32]
        for kind in EXAMPLE_KINDS:
            fields[kind] = [
                Example(self.pictures / one["picture"], one["box"], one["mask"] and self.pictures / one["mask"])
                for one in query[kind]
            ]
        return Search(name, **fields, id=id, changed=changed, version=version)

    def _lasting(self, reader: Reader, within: str) -> dict[str, str]:
        """An indexed file goes by its path under the indexed folder, which outlasts a move of the media. A folder's
        path is made absolute, since the next process may have another working folder."""
        if _has_removed(reader) and not reader.files_within(within):
            return {"within": REMOVED_PLACE}
        path = str(absolute(within))
        if (file := reader.file_at(path)) is not None:
            return {"within": os.fsdecode(unquote_to_bytes(file.name))}
        if within.startswith("/") or reader.files_under(path):
            return {"within": path, "home": str(self._index_folder)}
        return {"within": within}

    def _within(self, query: dict[str, Any]) -> str | None:
        """`home` is where the index was when the search was saved. The media may have moved with it since."""
        home, within = query.get("home"), query["within"]
        if within and home not in (None, str(self._index_folder)):
            with reading(self._index_folder) as reader:
                if reader.files_under(moved := along(within, home, str(self._index_folder))):
                    return moved
        return within

    def _copies(self, example: Example) -> list[dict[str, Any]]:
        return copies.keep_example(self.pictures, example, self._index_folder)

    def _sweep(self, wipe: bool = False) -> None:
        """Delete the pictures that no search uses. Call it after a commit; it locks, so that none is being added."""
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


def is_of_removed_file(reader: Reader, picture: Path) -> bool:
    """Whether a picture is a copy of a file that was removed from the index, or a frame of one."""
    return _has_removed(reader) and removed.has(reader.db, copies.origins(picture))


def unknown_shots(reader: Reader, ids: Sequence[str]) -> list[str]:
    """Those of the shot ids that the index doesn't have."""
    known = {shot.id for shot in reader.shots_named(ids)}
    return [id for id in ids if id not in known]


def _has_removed(reader: Reader) -> bool:
    """Formats before 3 kept no digests of removed files."""
    return format_of(reader.db) >= 3 and removed.any_at_all(reader.db)


def _queries(db: sqlite3.Connection) -> list[tuple[int, dict[str, Any]]]:
    """Each search's id and stored query. Under `lost`, a query counts the examples and marks that were erased."""
    return [(id, json.loads(text)) for id, text in db.execute("SELECT id, query FROM searches ORDER BY changed DESC")]


def _store_query(db: sqlite3.Connection, id: int, query: dict[str, Any]) -> None:
    db.execute("UPDATE searches SET query = ? WHERE id = ?", (json.dumps(query), id))


def _count_lost(query: dict[str, Any], what: str, count: int) -> None:
    if count:
        lost = query.setdefault("lost", {})
        lost[what] = lost.get(what, 0) + count


def _drop_examples(query: dict[str, Any], is_dropped: Callable[[dict[str, Any]], bool]) -> int:
    """Returns how many were dropped."""
    kept = {kind: [one for one in query[kind] if not is_dropped(one)] for kind in EXAMPLE_KINDS}
    count = sum(len(query[kind]) - len(kept[kind]) for kind in EXAMPLE_KINDS)
    query |= kept
    _count_lost(query, "examples", count)
    return count


def _lose_marks(db: sqlite3.Connection, id: int, shots: Sequence[str]) -> None:
    if shots:
        db.executemany("DELETE FROM marks WHERE search = ? AND shot = ?", [(id, shot) for shot in shots])
        query = json.loads(db.execute("SELECT query FROM searches WHERE id = ?", (id,)).fetchone()[0])
        _count_lost(query, "marks", len(shots))
        _store_query(db, id, query)


def _loss(
    search: Search, examples: int = 0, marks: int = 0, within: bool = False, concepts: Iterable[str] = ()
) -> Loss:
    return Loss(search.id or 0, search.name, examples, marks, within, list(concepts))


def _not_empty(losses: Iterable[Loss]) -> list[Loss]:
    return [loss for loss in losses if loss.examples or loss.marks or loss.within or loss.concepts]


def _digests_of(reader: Reader, file: int) -> list[str]:
    """Those by which the index would know a file, and the pictures that came from it, once it was removed."""
    digest = "digest" if format_of(reader.db) >= 3 else "NULL"
    path, *content = reader.db.execute(
        f"SELECT path, size, fingerprint, {digest} FROM files WHERE id = ?", (file,)
    ).fetchone()
    return [*removed.place_digests(reader.path(path), reader.folder), *removed.content_digests(*content)[-1:]]


def _pictures(db: sqlite3.Connection) -> set[str]:
    examples = [one for _, query in _queries(db) for kind in EXAMPLE_KINDS for one in query[kind]]
    return {one[part] for one in examples for part in ("picture", "mask") if one[part]}


def _version(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def _checked_id(id: int) -> int:
    return whole_number("a saved search's id", id, 0, (1 << 63) - 1)


def _checked_name(name: str) -> str:
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"a saved search needs a name, not {name!r}")
    return checked_text("a saved search's name", name).strip()


def _mark(db: sqlite3.Connection, reader: Reader, id: int, marks: Mapping[str, bool | None]) -> None:
    for shot, verdict in marks.items():
        checked_text("a shot's id", shot)
        if verdict not in (True, False, None):
            raise InputError(f"the mark of {shot} must be True, False or None, not {verdict!r:.80}")
    db.executemany("DELETE FROM marks WHERE search = ? AND shot = ?", [(id, shot) for shot in marks])
    verdicts = {shot: bool(verdict) for shot, verdict in marks.items() if verdict is not None}
    # A shot's id holds its file's name, so the mark of a removed file must never be written again.
    if _has_removed(reader) and (gone := unknown_shots(reader, list(verdicts))):
        log.warning("%d of the marked shots aren't in the index any more, and their marks aren't saved", len(gone))
        _lose_marks(db, id, gone)
        for shot in gone:
            del verdicts[shot]
    db.executemany("INSERT INTO marks VALUES (?, ?, ?)", [(id, *mark) for mark in verdicts.items()])
    counts = db.execute("SELECT count(*) FROM marks WHERE search = ? GROUP BY is_right", (id,))
    if any(count > MOST_MARKS for (count,) in counts):
        raise InputError(f"a search takes up to {MOST_MARKS} right marks, and as many wrong ones")
