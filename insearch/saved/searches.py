"""Saving, changing and erasing searches."""

import contextlib
import functools
import hashlib
import json
import logging
import os
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote_to_bytes

from insearch.analysis.concepts.labels import checked_name
from insearch.analysis.concepts.library import STORAGE
from insearch.common.arguments import checked_path, checked_text, require
from insearch.errors import ConflictError, InputError
from insearch.saved import pictures
from insearch.saved.database import Record, transaction
from insearch.saved.losses import Loss, digests_of, has_removed, is_of_removed_file, unknown_shots
from insearch.search.feedback import MOST_MARKS, read_marks
from insearch.search.query import Query
from insearch.search.query_json import examples_in, from_json, read_stored_example, to_json
from insearch.store.database import DamageError
from insearch.store.places import along
from insearch.store.reader import REMOVED_PLACE, Reader, absolute, reading

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Search(Query):
    """A query under a name."""

    name: str
    id: int | None = field(default=None, kw_only=True)
    """Given when it is saved."""
    changed: float | None = field(default=None, compare=False, kw_only=True)
    """When it was last changed, in seconds since 1970."""
    version: str | None = field(default=None, compare=False, kw_only=True)
    """A digest of its name, query and marks as they were stored, for `SavedSearches.save`."""


class SavedSearches:
    """`Index.saved`. Any number of threads and processes may use it at once."""

    def __init__(self, index_folder: Path) -> None:
        self.pictures = index_folder / "saved" / "pictures"
        self.file, self._index_folder = index_folder / "saved" / "searches.sqlite", index_folder

    def all(self) -> list[Search]:
        """All of them, the one that was changed last first."""
        with transaction(self.file) as records:
            return list(map(self._search, records.all()))

    def get(self, id: int) -> Search:
        with transaction(self.file) as records:
            return self._search(records.get(id))

    def save(self, search: Search, *, if_version: str | None = None) -> Search:
        """Keep a new search, or replace the one that has its `id`. Its examples are copied, a video's as frames.

        With `if_version`, it raises `ConflictError` unless that is still the `version` of the stored search.
        Examples from removed files, and marks on them, are left out with a warning and counted in `losses`.
        """
        require("search", search, Search, "a Search")
        name = _checked_name(search.name)
        checked = Query(**search.clauses(), within=search.within)
        with reading(self._index_folder) as reader:
            read_marks(reader, search.right, search.wrong, log.warning)
        with transaction(self.file, write=True) as records:
            stored = None if search.id is None else self._search(records.get(search.id))
            if stored and if_version not in (None, stored.version):
                raise ConflictError(f"the saved search {stored.name!r} has changed since it was opened")
            query = to_json(checked, lambda example: pictures.keep_example(self.pictures, example, self._index_folder))
            del query["right"], query["wrong"]
            record = Record(stored.id if stored else None, name, query)
            # The catalogue is read under this lock, so a removal is either seen here or erases after this commit.
            with reading(self._index_folder) as reader:
                if query["within"]:
                    query |= self._lasting_within(reader, query["within"])
                if count := self._drop_removed_examples(reader, record):
                    log.warning("%d of the examples came from removed files, and aren't saved", count)
                _mark(reader, record, dict.fromkeys(search.right, True) | dict.fromkeys(search.wrong, False))
            records.put(record)
        self._sweep()
        return self._search(record)

    def rename(self, id: int, name: str) -> Search:
        """Change its name, and nothing else."""
        name = _checked_name(name)
        with self._changing(id) as record:
            record.name = name
            return self._search(record)

    def mark(self, id: int, marks: Mapping[str, bool | None]) -> Search:
        """Mark shots as right (True), wrong (False) or neither (None), and leave the others as they are."""
        require("marks", marks, Mapping, "a mapping of shot ids to True, False or None")
        with self._changing(id) as record, reading(self._index_folder) as reader:
            _mark(reader, record, marks)
            return self._search(record)

    def delete(self, id: int) -> None:
        """Delete a search, and those of its pictures that no other search has."""
        with transaction(self.file, write=True) as records:
            records.delete(records.get(id))
        self._sweep()

    def losses(self) -> list[Loss]:
        """For each search that isn't whole, what it has lost. Examples and marks count since it was last saved."""
        with transaction(self.file) as records, reading(self._index_folder) as reader:
            taught = {segment.facts["name"] for segment in reader.storage(STORAGE).segments("labels")}

            def loss(record: Record) -> Loss:
                within = self._within(record)
                return Loss(
                    record.id or 0,
                    record.name,
                    **record.query.get("lost", {}),
                    within=bool(within and not reader.files_within(within)),
                    concepts=[name for name in record.query.get("concept", ()) if name not in taught],
                )

            return list(filter(None, map(loss, records.all())))

    def losses_without_concept(self, name: str) -> list[Loss]:
        """What deleting a concept would take from the searches."""
        name = checked_name(name)
        return [Loss(search.id or 0, search.name, concepts=[name]) for search in self.all() if name in search.concept]

    def losses_without_files(self, path: str | os.PathLike[str]) -> list[Loss]:
        """What `Index.remove` of a file or folder would take from the searches."""
        searches = self.all()
        with reading(self._index_folder) as reader:
            files = set(reader.files_within(checked_path("path", path)))
            digests = {digest for file in files for digest in digests_of(reader, file)}

            def loss(search: Search) -> Loss:
                origins = [pictures.origins(example.source) for example in examples_in(search.arguments())]
                scope = reader.files_within(search.within) if search.within else []
                return Loss(
                    search.id or 0,
                    search.name,
                    examples=sum(not digests.isdisjoint(origin) for origin in origins),
                    marks=sum(shot.file in files for shot in reader.shots_named([*search.right, *search.wrong])),
                    within=bool(scope) and files.issuperset(scope),
                )

            return list(filter(None, map(loss, searches)))

    def erase(self, reader: Reader) -> None:
        """Drop the examples that came from removed files, and the marks that name nothing in the index.

        A `within` that holds nothing any more becomes REMOVED_PLACE, so that its search never widens.
        """
        if not self.file.exists():
            return
        with transaction(self.file, write=True) as records:
            for record in records.all():
                self._drop_removed_examples(reader, record)
                record.drop_marks(unknown_shots(reader, record.marks))
                if (within := self._within(record)) and not reader.files_within(within):
                    record.query |= {"within": REMOVED_PLACE, "home": None}
                records.put(record)
        self._sweep(wipe=True)

    def damaged_pictures(self) -> set[str]:
        """The names of the stored pictures that are missing, or differ from their digest."""
        with transaction(self.file) as records:
            records.verify()
            return {name for name in records.pictures() if not pictures.is_intact(self.pictures / name)}

    def drop_pictures(self, names: set[str]) -> None:
        """Delete these stored pictures, and the examples that use them."""
        with transaction(self.file, write=True) as records:
            for record in records.all():
                record.drop_examples(lambda example: not names.isdisjoint((example["picture"], example["mask"])))
                records.put(record)
        self._sweep()

    @contextlib.contextmanager
    def _changing(self, id: int) -> Iterator[Record]:
        with transaction(self.file, write=True) as records:
            record = records.get(id)
            record.changed = time.time()
            yield record
            records.put(record)

    def _drop_removed_examples(self, reader: Reader, record: Record) -> int:
        return record.drop_examples(lambda example: is_of_removed_file(reader, self.pictures / example["picture"]))

    def _search(self, record: Record) -> Search:
        document = record.query | {
            "within": self._within(record),
            "right": [shot for shot, is_right in record.marks.items() if is_right],
            "wrong": [shot for shot, is_right in record.marks.items() if not is_right],
        }
        # Empty fields are left out, so that the version stays the same when `Query` gains a kind.
        document = {key: value for key, value in document.items() if value and key not in ("lost", "home")}
        version = hashlib.sha256(json.dumps([record.name, document], sort_keys=True).encode()).hexdigest()[:32]
        try:
            arguments = from_json(document, functools.partial(read_stored_example, self.pictures.joinpath))
        except InputError as error:
            raise DamageError(f"the search {record.id} is damaged, or needs a newer insearch: {error}") from error
        return Search(record.name, **arguments, id=record.id, changed=record.changed, version=version)

    def _lasting_within(self, reader: Reader, within: str) -> dict[str, str]:
        """The fields that store `within`. A file is stored by its name in the index, which outlasts a move.
        A folder's path is made absolute, since the next process may have another working folder."""
        if has_removed(reader) and not reader.files_within(within):
            return {"within": REMOVED_PLACE}
        path = str(absolute(within))
        if (file := reader.file_at(path)) is not None:
            return {"within": os.fsdecode(unquote_to_bytes(file.name))}
        if within.startswith("/") or reader.files_under(path):
            return {"within": path, "home": str(self._index_folder)}
        return {"within": within}

    def _within(self, record: Record) -> str | None:
        """Where its file or folder is now. The media may have moved together with the index since it was saved."""
        home, within = record.query.get("home"), record.query["within"]
        if within and home not in (None, str(self._index_folder)):
            with reading(self._index_folder) as reader:
                if reader.files_under(moved := along(within, home, str(self._index_folder))):
                    return moved
        return within

    def _sweep(self, wipe: bool = False) -> None:
        """Delete the pictures that no search uses. Call it after a commit; it locks, so that none is being added."""
        with transaction(self.file, write=True, wipe=wipe) as records:
            used = records.pictures()
            for path in self.pictures.iterdir():
                if path.name not in used:
                    path.unlink()


def _checked_name(name: str) -> str:
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"a saved search needs a name, not {name!r}")
    return checked_text("a saved search's name", name).strip()


def _mark(reader: Reader, record: Record, marks: Mapping[str, bool | None]) -> None:
    for shot, verdict in marks.items():
        record.marks.pop(checked_text("a shot's id", shot), None)
        if verdict not in (True, False, None):
            raise InputError(f"the mark of {shot} must be True, False or None, not {verdict!r:.80}")
    record.marks |= (added := {shot: bool(verdict) for shot, verdict in marks.items() if verdict is not None})
    # A shot's id holds its file's name, so the mark of a removed file must never be written again.
    if has_removed(reader) and (count := record.drop_marks(unknown_shots(reader, added))):
        log.warning("%d of the marked shots aren't in the index any more, and their marks aren't saved", count)
    if max(Counter(record.marks.values()).values(), default=0) > MOST_MARKS:
        raise InputError(f"a search takes up to {MOST_MARKS} right marks, and as many wrong ones")
