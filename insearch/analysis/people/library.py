"""The people of an index, and what users say of them."""

import contextlib
import logging
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from insearch.analysis.concepts.labels import checked_name
from insearch.analysis.people.database import AMONG, Records, boxes_of, listed, transaction, views_of
from insearch.analysis.people.names import person_named
from insearch.analysis.people.portraits import portrait
from insearch.analysis.people.updating import live_files, update
from insearch.channels.base import Channel, coverage, how_to_add
from insearch.channels.faces.channel import FacesChannel
from insearch.channels.faces.named import SAME_FACE, NamedPerson
from insearch.collection import MOST_ROWS, Collection
from insearch.common.arguments import checked_text
from insearch.common.progress import Progress, silent
from insearch.errors import InputError, NotFoundError, StoreError
from insearch.native.checks import whole_number
from insearch.retrieval.shots import shot_key
from insearch.store.database import Digest
from insearch.store.lock import writing_in
from insearch.store.reader import Reader, in_pixels, reading
from insearch.store.side_database import changing

log = logging.getLogger(__name__)

READ_ONLY = "the index is read-only, so the groups of its newest faces aren't kept, and their ids may change"


@dataclass(frozen=True)
class Person:
    """A group of faces."""

    id: int
    name: str | None
    shots: list[str]
    """The ids of the shots that show them, by file and then by time."""


@dataclass(frozen=True)
class Summary:
    """A person, with only the number of their shots."""

    id: int
    name: str | None
    count: int
    face: int
    """The id of their clearest face, for `People.portrait`."""


@dataclass(frozen=True)
class Face:
    id: int
    """It changes when the face's file is read again."""
    shot: str
    time: float | None
    box: list[int]
    """[x1, y1, x2, y2] in pixels of the picture as displayed."""


class People:
    """`Index.people`. Any number of threads and processes may use it at once, also while media are being added.

    `all`, `summaries` and `faces` first group the faces that have been indexed since the last call.
    """

    def __init__(self, folder: Path, channel: Channel | None = None) -> None:
        self._folder, self._channel, self.file = folder, channel, folder / "people" / "people.sqlite"
        self._unkept: bytes | None = None
        """In a read-only index, the database as it would be if it could be written."""

    def all(self, offset: int = 0, limit: int | None = None, *, progress: Progress = silent) -> list[Person]:
        """The people, the most often seen first."""
        window = _window(offset, limit)
        with self._current(progress) as records:
            return self._people(records, [(one.id, one.name) for one in _summaries(records, window)])

    def summaries(self, offset: int = 0, limit: int | None = None, *, progress: Progress = silent) -> list[Summary]:
        """As `all`, but quick however many shots they have."""
        window = _window(offset, limit)
        with self._current(progress) as records:
            return _summaries(records, window)

    def faces(self, id: int, offset: int = 0, limit: int | None = None, *, doubtful_first: bool = False) -> list[Face]:
        """A person's faces, from the most typical to the least, or the other way round."""
        limit, offset = _window(offset, limit)
        with self._current() as records:
            records.name_of(id)
            faces = records.faces("person = ?", int(id))
        vectors = views_of(faces).vectors
        order = np.argsort(vectors @ vectors.sum(axis=0) * (1 if doubtful_first else -1), kind="stable")
        faces = faces[order[offset:][:limit]]
        with reading(self._folder) as reader:
            faces = faces[np.isin(keys := shot_key(faces["file"], faces["shot"]), list(_shot_ids(reader, keys)))]
            places = reader.shots(_documents(faces))
        sizes = np.array([(one.width, one.height) * 2 for one in places]).reshape(-1, 4)
        boxes = in_pixels(places, boxes_of(faces)).clip(0, sizes).round().astype(int).tolist()
        rows = zip(faces["id"].tolist(), places, boxes, strict=True)
        return [Face(face, place.shot, place.time, box) for face, place, box in rows]

    def portrait(self, face: int) -> bytes:
        """A small square JPEG of the face with this id."""
        with self._last_grouped() as records, reading(self._folder) as reader:
            faces = records.faces("id = ?", whole_number("a face's id", face, 0, MOST_ROWS))
            if not (places := reader.shots(_documents(faces))):
                raise NotFoundError(f"there is no face {face}; its file may have been removed or read again")
        return portrait(Collection(self._folder), places[0], int(faces["keyframe"][0]), boxes_of(faces)[0])

    def name(self, id: int, name: str | None) -> Person:
        """Give a person a name, for `named=`, or with None take it away. Several groups may share one."""
        name = None if name is None else checked_name(name, "a person's")
        with self._changing(id) as records:
            records.db.execute("UPDATE people SET name = ? WHERE id = ?", (name, int(id)))
            return self._person(records, id)

    def merge(self, id: int, other: int) -> Person:
        """Give a person all the faces of the `other`, whose id ends. Its name is taken if the person has none."""
        with self._changing(id, other) as records:
            if id == other:
                raise InputError(f"person {id} can't be merged with itself")
            name = records.name_of(id) or records.name_of(other)
            records.db.execute("UPDATE people SET name = ? WHERE id = ?", (name, int(id)))
            for column in ("person", "taken_from"):
                update = f"UPDATE faces SET {column} = ? WHERE {column} > 0 AND {column} = ?"
                records.db.execute(update, (int(id), int(other)))
            records.count_again([id, other])
            return self._person(records, id)

    def take_out(self, id: int, shot: str, face: int | None = None) -> Person:
        """Say that a person's faces in a shot, or only the one with the id `face`, are someone else's.

        They become a new person, who is returned. A search for the first one's name no longer finds them.
        """
        with self._changing(id) as records:
            wrong = listed(self._faces_in(records, int(id), checked_text("a shot's id", shot), face)["id"])
            if not len(records.faces(f"person = ? AND id NOT {AMONG} LIMIT 1", int(id), wrong)):
                raise InputError(f"that is the only face of person {id}; change the name instead")
            new = records.new_person()
            update = f"UPDATE faces SET taken_from = person, person = ?1, look = ?1 WHERE id {AMONG}"
            records.db.execute(update, (new, wrong))
            records.count_again([id, new])
            return self._person(records, new)

    def forget(self) -> None:
        """Erase all groups, names and corrections. The faces stay in the index, and can be grouped afresh."""
        self._unkept = None
        if self.file.parent.exists():
            with writing_in(self.file.parent), changing(self.file):
                Digest(self.file).delete()
                for path in (self.file, self.file.with_suffix(".sqlite-journal")):
                    path.unlink(missing_ok=True)

    def is_grouped(self) -> bool:
        """Whether the faces have been grouped before. This groups none."""
        with self._last_grouped() as records:
            return records.commit_token() is not None

    def names(self) -> list[str]:
        """The names that have been given, in order."""
        with transaction(self.file) as records:
            return sorted(set(records.names().values()), key=str.casefold)

    def known_as(self, names: Sequence[str]) -> list[NamedPerson]:
        """What a search for these names goes by. This groups nothing."""
        with transaction(self.file) as records, reading(self._folder) as reader:
            self._checked_channel(reader)
            return [person_named(records, reader, name) for name in names]

    def erase(self, reader: Reader) -> None:
        """Drop the faces of the files that are no longer in the index, and the people who have no others."""
        if self.file.parent.exists():
            with transaction(self.file, write=True, wipe=True) as records:
                names = set(live_files(reader).values())
                records.count_again(records.drop_files(id for id, name in records.files().items() if name not in names))

    def verify(self) -> None:
        """Raises `StoreError` if the tables are broken, or disagree."""
        with transaction(self.file) as records:
            records.verify()

    def _checked_channel(self, reader: Reader) -> FacesChannel:
        if self._channel is None:
            is_left_out = "faces" in reader.settings()["channels"]
            reason = "the chosen channels leave out" if is_left_out else "the index lacks"
            advice = "" if is_left_out else how_to_add("faces")
            raise InputError(f"people need the faces channel, which {reason}", advice=advice)
        if type(self._channel) is not FacesChannel:
            raise InputError(f"preset {reader.settings()['preset']} has no people", advice="index with the default")
        return self._channel

    def _is_writable(self) -> bool:
        paths = [path for path in (self.file.parent, self.file) if path.exists()] or [self._folder]
        return all(os.access(path, os.W_OK) for path in paths)

    @contextlib.contextmanager
    def _last_grouped(self) -> Iterator[Records]:
        if self._unkept is None:
            with transaction(self.file) as records:
                yield records
        else:
            with _in_memory(self._unkept) as records:
                yield records

    @contextlib.contextmanager
    def _current(self, progress: Progress = silent) -> Iterator[Records]:
        with reading(self._folder) as reader:
            channel, commit = self._checked_channel(reader), reader.settings().get("commit", "")
            if lacking := reader.gaps().get("faces"):
                log.warning("%s", coverage("faces", lacking, reader.count_files()))
        with transaction(self.file) as records:
            is_due = records.commit_token() != commit
        if is_due and not self._is_writable():
            self._group_in_memory(channel, commit, progress)
        else:
            self._unkept = None
            if is_due:
                with transaction(self.file, write=True) as records:
                    update(records, self._folder, channel, progress)
        with self._last_grouped() as records:
            yield records

    def _group_in_memory(self, channel: FacesChannel, commit: str, progress: Progress) -> None:
        with self._last_grouped() as records:
            if records.commit_token() == commit:
                return
            content = records.db.serialize()
        log.warning("%s", READ_ONLY)
        with _in_memory(content) as records:
            update(records, self._folder, channel, progress)
            records.db.commit()
            self._unkept = records.db.serialize()

    @contextlib.contextmanager
    def _changing(self, *people: int) -> Iterator[Records]:
        if not self._is_writable():
            raise StoreError(f"the index in {self._folder} is read-only, so its people can't be named or corrected")
        with reading(self._folder) as reader:
            channel = self._checked_channel(reader)
        with transaction(self.file, write=self.is_grouped()) as records:
            if records.commit_token() is not None:
                update(records, self._folder, channel, silent)
            for id in people:
                records.name_of(id)
            yield records

    def _person(self, records: Records, id: int) -> Person:
        return self._people(records, [(int(id), records.name_of(id))])[0]

    def _people(self, records: Records, people: Sequence[tuple[int, str | None]]) -> list[Person]:
        found = {id: Person(id, name, []) for id, name in people}
        query = f"""SELECT DISTINCT person, file << 32 | shot FROM faces JOIN files ON files.id = file
                    WHERE person {AMONG} ORDER BY person, name, shot"""
        seen = records.db.execute(query, (listed(found),)).fetchall()
        with reading(self._folder) as reader:
            shots = _shot_ids(reader, {key for _, key in seen})
        for id, key in seen:
            if key in shots:
                found[id].shots.append(shots[key])
        return list(found.values())

    def _faces_in(self, records: Records, id: int, shot: str, face: int | None) -> np.ndarray:
        """A person's faces in a shot. With `face`, only that one, and the same face in the shot's other keyframes."""
        with reading(self._folder) as reader:
            place = next(((one.file, one.number) for one in reader.shots_named([shot])), (0, 0))
        faces = records.faces("person = ? AND file = ? AND shot = ?", id, *place)
        if face is not None:
            is_it, vectors = faces["id"] == whole_number("a face's id", face, 0), views_of(faces).vectors
            is_elsewhere = ~np.isin(faces["keyframe"], faces["keyframe"][is_it])
            faces = faces[is_it | (is_elsewhere & (vectors @ vectors[is_it].T >= SAME_FACE).any(axis=1))]
        if not len(faces):
            raise NotFoundError(f"person {id} has no {'face' if face is None else f'face {face}'} in {shot}")
        return faces


@contextlib.contextmanager
def _in_memory(content: bytes) -> Iterator[Records]:
    with contextlib.closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
        db.deserialize(content)
        db.execute("BEGIN")
        yield Records(db)


def _window(offset: int, limit: int | None) -> tuple[int, int]:
    most = MOST_ROWS if limit is None else whole_number("limit", limit, 0, MOST_ROWS)
    return most, whole_number("offset", offset, 0, MOST_ROWS)


def _summaries(records: Records, window: tuple[int, int]) -> list[Summary]:
    query = "SELECT id, name, shots, face FROM people ORDER BY shots DESC, id LIMIT ? OFFSET ?"
    return [Summary(*row) for row in records.db.execute(query, window)]


def _shot_ids(reader: Reader, keys: Iterable[int]) -> dict[int, str]:
    """By their keys, the ids of those shots that are still in the index."""
    query = (
        "SELECT value, name FROM json_each(?) CROSS JOIN shots ON file = value >> 32 AND number = value & 0xFFFFFFFF"
    )
    return dict(reader.db.execute(query, (listed(sorted(keys)),)))


def _documents(faces: np.ndarray) -> np.ndarray:
    return np.column_stack([faces["keyframe"], faces["file"], faces["shot"]])
