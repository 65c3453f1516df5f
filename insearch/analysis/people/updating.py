"""Bringing the groups up to date with the catalogue. A face that has a group keeps it, so no id ever moves."""

import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from insearch.analysis.people.database import AMONG, CHUNK, Records, boxes_of, face_type, listed, views_of
from insearch.channels.faces.channel import FacesChannel
from insearch.channels.faces.gallery import Gallery
from insearch.channels.faces.named import SAME_FACE
from insearch.channels.faces.odds import PASSERS_BY
from insearch.common.progress import Progress
from insearch.models.faces.embedding import Views
from insearch.retrieval.shots import shot_key
from insearch.retrieval.vectors import unit
from insearch.store.database import format_of
from insearch.store.reader import Reader, reading
from insearch.store.segments import FILE, KEYFRAME, SHOT

SAME_PLACE = 0.01
"""What a face gains in cosine for lying in the same shot and place, which decides between copies of one picture."""
LOOSE_FACES, LOOSE_FOR_EACH_NEW = 2000, 2
"""How many of the latest faces without a group are tried again: this many, and more for each new face."""


class _Changes(NamedTuple):
    commit: str
    gone: dict[int, str]
    """The recorded files that have been replaced or removed: their names, by their ids."""
    added: dict[int, str]
    faces: np.ndarray
    """Those of the `added` files, in order of the files' names, so that the order of indexing doesn't matter."""
    mean: np.ndarray


def live_files(reader: Reader) -> dict[int, str]:
    return dict(reader.db.execute("SELECT id, name FROM files WHERE state = 'live' ORDER BY name"))


def update(records: Records, folder: Path, channel: FacesChannel, progress: Progress) -> None:
    with reading(folder) as reader:
        if records.commit_token() == reader.settings().get("commit", ""):
            return
        changes = _changes(records.files(), reader, channel)
    faces = changes.faces
    if len(faces):
        is_new = ~_inherit(records, changes)
        faces = np.concatenate([faces[~is_new], _grouped(records, faces[is_new], changes.mean, progress)])
        faces = faces[(faces["id"] == 0) | ~np.isin(faces["file"], list(changes.gone))]
    bereft = records.drop_files(changes.gone)
    records.db.executemany("INSERT INTO files VALUES (?, ?)", changes.added.items())
    records.add_faces(faces)
    records.count_again([*bereft, *np.unique(faces["person"])])
    records.note_commit(changes.commit)


def _changes(recorded: Mapping[int, str], reader: Reader, channel: FacesChannel) -> _Changes:
    """A file that is damaged, or lacks some of its faces, is left as it was recorded until it has been read again."""
    commit, live = reader.settings().get("commit", ""), live_files(reader)
    waiting = {file.name for file in reader.damaged().values()}
    if format_of(reader.db) >= 2:
        waiting |= {live.get(id, "") for (id,) in reader.db.execute("SELECT file FROM lacking WHERE channel = 'faces'")}
    gone = {id: name for id, name in recorded.items() if live.get(id) != name and name not in waiting}
    unseen = np.array([id for id, name in live.items() if recorded.get(id) != name and name not in waiting], np.int64)
    gallery: Gallery = channel.store.open(reader.storage("faces"), commit)
    if not len(rows := np.flatnonzero(np.isin(gallery.documents[:, FILE], unseen))):
        return _Changes(commit, gone, {}, np.empty(0, face_type(1)), np.empty(0))
    documents, by_id = gallery.documents[rows], np.argsort(unseen)
    ranks = by_id[np.searchsorted(unseen, documents[:, FILE], sorter=by_id)]
    faces = _copied(gallery, rows[np.lexsort([gallery.column("scales", rows), documents[:, SHOT], ranks])])
    return _Changes(commit, gone, {id: live[id] for id in np.unique(faces["file"]).tolist()}, faces, gallery.mean)


def _copied(gallery: Gallery, rows: np.ndarray) -> np.ndarray:
    codes = gallery.column("codes", rows)
    faces = np.zeros(len(rows), face_type(codes.shape[1]))
    faces["keyframe"], faces["file"], faces["shot"] = gallery.documents[rows][:, [KEYFRAME, FILE, SHOT]].T
    faces["clarity"] = gallery.column("clarities", rows)
    for name, values in (("box", gallery.column("boxes", rows)), ("codes", codes)):
        faces[name] = values.view(faces.dtype[name])[:, 0]
    return faces


def _inherit(records: Records, changes: _Changes) -> np.ndarray:
    """Give each face of a file that was read again the group and the correction that it had. Returns which had any."""
    earlier_ids = {name: id for id, name in changes.gone.items()}
    before = {id: earlier_ids[name] for id, name in changes.added.items() if name in earlier_ids}
    old = records.faces(f"person > 0 AND file {AMONG} ORDER BY file", listed(before.values()))
    old_files, faces = old["file"].copy(), changes.faces
    starts = np.flatnonzero(np.diff(faces["file"], prepend=-1, append=-1))
    for start, end in itertools.pairwise(starts) if len(old) else ():
        file = before.get(int(faces["file"][start]), -1)
        if len(earlier := old[slice(*np.searchsorted(old_files, [file, file + 1]))]):
            for part in np.array_split(faces[start:end], 1 + (end - start) * len(earlier) // CHUNK // 256):
                likeness = _likeness(part, earlier)
                is_same = likeness.max(axis=1) >= SAME_FACE
                for column in ("person", "look", "taken_from"):
                    part[column] = earlier[column][likeness.argmax(axis=1)] * is_same
    return faces["person"] > 0


def _likeness(faces: np.ndarray, others: np.ndarray) -> np.ndarray:
    apart = np.abs(boxes_of(faces)[:, None, :2] - boxes_of(others)[:, :2]).mean(axis=2)
    is_same_shot = faces["shot"][:, None] == others["shot"]
    return views_of(faces).vectors @ views_of(others).vectors.T + SAME_PLACE * (is_same_shot - apart)


def _grouped(records: Records, new: np.ndarray, mean: np.ndarray, progress: Progress) -> np.ndarray:
    """The `new` faces and some recorded ones that had no group, with the groups that they now have.

    The faces of a replaced file still count, so that a person keeps their id even if all their pictures have changed.
    """
    from insearch.analysis.people.grouping import group

    if not len(new):
        return new
    loose = records.faces("person = 0 ORDER BY id DESC LIMIT ?", LOOSE_FACES + LOOSE_FOR_EACH_NEW * len(new))
    faces = np.concatenate([new, *(some for some in (loose, records.faces("person > 0")) if len(some))])
    centred = Views(np.empty((len(faces), len(mean)), np.float32), faces["clarity"].astype(np.float32) / 255)
    for start in range(0, len(faces), CHUNK):
        centred.vectors[start : start + CHUNK] = unit(views_of(faces[start : start + CHUNK]).vectors - mean)
    labels = np.unique(group(centred, faces["look"], progress), return_inverse=True)[1]
    looks, people = np.zeros((2, labels.max() + 1), np.int64)
    np.maximum.at(looks, labels, faces["look"])
    np.maximum.at(people, labels, faces["person"])
    for label in _worth_an_id(faces, labels, looks == 0):
        looks[label] = people[label] = records.new_person()
    faces["look"], faces["person"] = looks[labels], people[labels]
    return faces[: len(new) + len(loose)]


def _worth_an_id(faces: np.ndarray, labels: np.ndarray, is_new: np.ndarray) -> np.ndarray:
    """The new groups, most often seen first, without the unclear faces that are seen once. Those may yet join one."""
    shots = np.unique(shot_key(faces["file"], faces["shot"]), return_inverse=True)[1]
    counts = np.bincount(np.unique(labels << 32 | shots) >> 32)
    is_clear = np.bincount(labels, faces["clarity"] >= 255 * PASSERS_BY) > 0
    chosen = np.flatnonzero(is_new & ((counts > 1) | is_clear))[::-1]
    return chosen[np.argsort(-counts[chosen], kind="stable")]
