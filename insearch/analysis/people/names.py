"""From a name in a query to the faces that it stands for."""

import difflib
import json
from collections.abc import Sequence

import numpy as np

from insearch.analysis.people.database import AMONG, Records, listed, views_of
from insearch.channels.faces.named import NamedPerson
from insearch.errors import NotFoundError
from insearch.retrieval.shots import shot_key
from insearch.store.reader import Reader

MOST_LOOKS, MOST_VIEWS = 8, 64
"""A name stands for the largest of the groups that were merged under it, and each for so many of its faces."""
MOST_LISTED = 8


def person_named(records: Records, reader: Reader, name: str) -> NamedPerson:
    """All the groups that have a name, in either case. Files that have been removed since grouping don't count."""
    known = records.names().items()
    ids = listed(id for id, its in known if its.casefold() == name.casefold())
    faces, _ = _still_indexed(records, reader, records.faces(f"person {AMONG}", ids))
    if not len(faces):
        raise _unknown(name, sorted({its for _, its in known if its.casefold() != name.casefold()}))
    looks, sizes = np.unique(faces["look"], return_counts=True)
    members = [faces[faces["look"] == look] for look in looks[np.argsort(-sizes, kind="stable")[:MOST_LOOKS]]]
    wrong = records.faces(f"taken_from > 0 AND taken_from {AMONG} AND person NOT {AMONG}", ids, ids)
    wrong, files = _still_indexed(records, reader, wrong)
    views = [views_of(some[:: (len(some) - 1) // MOST_VIEWS + 1]) for some in members]
    return NamedPerson(views, shot_key(files, wrong["shot"]), views_of(wrong).vectors)


def _still_indexed(records: Records, reader: Reader, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The faces whose file is in the index, and the id that each file has there now."""
    names = dict(records.db.execute(f"SELECT id, name FROM files WHERE id {AMONG}", [listed(np.unique(faces["file"]))]))
    query = f"SELECT name, id FROM files WHERE state = 'live' AND name {AMONG}"
    now = dict(reader.db.execute(query, [json.dumps(list(names.values()))]))
    files = np.array([now.get(names[file], 0) for file in faces["file"].tolist()], np.int64)
    return faces[files > 0], files[files > 0]


def _unknown(name: str, names: Sequence[str]) -> NotFoundError:
    advice = "list the people with: insearch people --index DIR, and name one with: insearch people name ID NAME"
    if not names:
        return NotFoundError(f"nobody is named {name!r}, and the index has no names yet", advice=advice)
    sought = name.casefold()

    def likeness(other: str) -> float:
        return max(difflib.SequenceMatcher(None, sought, one.casefold()).ratio() for one in (other, *other.split()))

    nearest = sorted(names, key=likeness, reverse=True)[:MOST_LISTED]
    if near := [one for one in nearest if likeness(one) >= 0.6]:  # difflib's own bar for a close match
        return NotFoundError(f"nobody is named {name!r}; did you mean {' or '.join(map(repr, near))}?")
    listing = ", ".join(map(repr, nearest)) + (", ..." if len(names) > MOST_LISTED else "")
    return NotFoundError(f"nobody is named {name!r}; the names are {listing}", advice=advice)
