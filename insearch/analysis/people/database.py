"""How people lie in an index's folder: in people/people.sqlite, beside its digest and its lock.

- `state` has the catalogue's commit up to which faces have been grouped.
- `files` has the id and the name of each file with faces. The name outlasts reading the file again, and the id doesn't.
- `faces` has a copy of each stored face, by which it is recognised in a later version of its file. Its `person` is 0
  while it is in no group. Its `look` is the id of the group that it first joined, which a merge leaves as it is.
  `taken_from` is the person whom a user has said that it isn't, or 0.
- `people` has each group's name, with its number of shots and its clearest face.
"""

import contextlib
import json
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from insearch.errors import NotFoundError
from insearch.models.faces.embedding import Views
from insearch.native.checks import whole_number
from insearch.retrieval.vectors import unit
from insearch.store.database import DamageError, require_integrity
from insearch.store.side_database import SideDatabase

CHUNK = 1 << 14
_NUMBERS = ("id", "file", "shot", "keyframe", "person", "look", "taken_from", "clarity")
_DATABASE = SideDatabase(
    "the people",
    1,
    (
        "CREATE TABLE state (commit_token TEXT NOT NULL)",
        "CREATE TABLE files (id INTEGER PRIMARY KEY, name TEXT NOT NULL)",
        """CREATE TABLE faces (
            id INTEGER PRIMARY KEY AUTOINCREMENT, file INTEGER NOT NULL, shot INTEGER NOT NULL,
            keyframe INTEGER NOT NULL, person INTEGER NOT NULL, look INTEGER NOT NULL, taken_from INTEGER NOT NULL,
            clarity INTEGER NOT NULL, box BLOB NOT NULL, codes BLOB NOT NULL)""",
        "CREATE INDEX faces_by_person ON faces (person, file, shot, clarity)",
        "CREATE INDEX corrections ON faces (taken_from) WHERE taken_from > 0",
        "CREATE TABLE people (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT, shots INTEGER DEFAULT 0, face INTEGER)",
        "CREATE INDEX most_seen ON people (shots DESC)",
        "CREATE INDEX named ON people (name) WHERE name IS NOT NULL",
    ),
)
_RULES = {
    "a face has no file": "SELECT 1 FROM faces WHERE file NOT IN (SELECT id FROM files)",
    "a face has a person who is gone": "SELECT 1 FROM faces WHERE person > 0 AND person NOT IN (SELECT id FROM people)",
    "a person has no face": "SELECT 1 FROM people WHERE id NOT IN (SELECT person FROM faces)",
}
"""For each breach of the rules between the tables, a query that finds one."""
AMONG = "IN (SELECT value FROM json_each(?))"


def face_type(dimensions: int) -> np.dtype:
    """A row of `faces`. Its clarity, box (float16) and codes (int8) are as the `faces` channel stores them."""
    return np.dtype([*((name, np.int64) for name in _NUMBERS), ("box", "V8"), ("codes", f"V{dimensions}")])


def boxes_of(faces: np.ndarray) -> np.ndarray:
    return faces["box"].copy().view(np.float16).reshape(-1, 4).astype(float)


def views_of(faces: np.ndarray) -> Views:
    codes = faces["codes"].copy().view(np.int8).reshape(-1, faces.dtype["codes"].itemsize)
    return Views(unit(codes.astype(np.float32)), faces["clarity"].astype(np.float32) / 255)


def listed(numbers: Iterable[Any]) -> str:
    """The parameter of AMONG."""
    return json.dumps(list(map(int, numbers)))


class Records:
    """The stored people, within one transaction."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db

    def commit_token(self) -> str | None:
        """None if nothing has been grouped yet."""
        return self.db.execute("SELECT max(commit_token) FROM state").fetchone()[0]

    def note_commit(self, token: str) -> None:
        self.db.execute("REPLACE INTO state (rowid, commit_token) VALUES (1, ?)", (token,))

    def files(self) -> dict[int, str]:
        return dict(self.db.execute("SELECT id, name FROM files"))

    def names(self) -> dict[int, str]:
        return dict(self.db.execute("SELECT id, name FROM people WHERE name IS NOT NULL"))

    def faces(self, condition: str, *values: object) -> np.ndarray:
        """An array of `face_type`."""
        (dimensions,) = self.db.execute("SELECT length(codes) FROM faces LIMIT 1").fetchone() or (1,)
        return np.fromiter(self.db.execute(f"SELECT * FROM faces WHERE {condition}", values), face_type(dimensions))

    def add_faces(self, faces: np.ndarray) -> None:
        """A face whose id is 0 is given one. Any other takes the place of the face that has its id."""
        for start in range(0, len(faces), CHUNK):
            rows = faces[start : start + CHUNK].tolist()
            self.db.executemany("REPLACE INTO faces VALUES (nullif(?, 0), ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def drop_files(self, files: Iterable[int]) -> list[int]:
        """Delete files and their faces. Returns the people who must be counted again."""
        ids = (listed(files),)
        people = self.db.execute(f"SELECT DISTINCT person FROM faces WHERE file {AMONG}", ids).fetchall()
        self.db.execute(f"DELETE FROM faces WHERE file {AMONG}", ids)
        self.db.execute(f"DELETE FROM files WHERE id {AMONG}", ids)
        return [person for (person,) in people]

    def new_person(self) -> int:
        return self.db.execute("INSERT INTO people DEFAULT VALUES").lastrowid or 0

    def name_of(self, id: int) -> str | None:
        """Raises `NotFoundError` if there is no such person."""
        id = whole_number("a person's id", id, 0, (1 << 63) - 1)
        if row := self.db.execute("SELECT name FROM people WHERE id = ?", (id,)).fetchone():
            return row[0]
        why = (
            "it may have been merged or removed"
            if self.commit_token() is not None
            else "the faces haven't been grouped yet"
        )
        raise NotFoundError(f"there is no person {id}; {why}", advice="list them with: insearch people --index DIR")

    def count_again(self, people: Iterable[int]) -> None:
        """Call it after these people's faces have changed. One who has none left is deleted, with their name."""
        own = "FROM faces WHERE person = people.id"
        shots, face = f"SELECT count(DISTINCT file << 32 | shot) {own}", f"SELECT id {own} ORDER BY clarity DESC"
        self.db.execute(f"UPDATE people SET shots = ({shots}), face = ({face}) WHERE id {AMONG}", (listed(people),))
        self.db.execute("DELETE FROM people WHERE shots = 0")

    def verify(self) -> None:
        require_integrity(self.db)
        self.names()  # which raises if one isn't valid text
        for breach, query in _RULES.items():
            if self.db.execute(query).fetchone():
                raise DamageError(breach)


@contextlib.contextmanager
def transaction(file: Path, write: bool = False, wipe: bool = False) -> Iterator[Records]:
    with _DATABASE.transaction(file, write, wipe) as db:
        yield Records(db)
