"""Trains SRCNN on an index's own faces, and keeps it there as a segment of the `faces` channel."""

import itertools
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from insearch.collection import Collection
from insearch.common.progress import Progress, silent
from insearch.errors import InputError, MediaError
from insearch.models.runtime import Runtime
from insearch.native.checks import whole_number
from insearch.native.device import threads
from insearch.papers import needed, srcnn
from insearch.papers.head import SAMPLE
from insearch.papers.pku_faces import SRCNN
from insearch.retrieval.vectors import Vectors
from insearch.store.reader import ShotRecord, in_pixels, reading
from insearch.store.writer import writing

log = logging.getLogger(__name__)

LEAST_SIDE, MOST_SIDE = 48, 256
"""The range of a training face's side, in pixels. A smaller face is left out, and of a larger one the middle is
taken."""
LEAST_FACES = 8
HELD_OUT = 8
"""One face in this many is left out of the training, to measure the result on."""


class Trained(NamedTuple):
    faces: int
    bicubic: float
    srcnn: float
    """The PSNR of each, in decibels, on faces that weren't trained on."""


def train_srcnn(folder: Path, faces: int = 200, steps: int = 2000, progress: Progress = silent) -> Trained:
    """Learn from up to so many of the clearest `faces`, which are read from the media. It replaces an earlier SRCNN."""
    faces, steps = whole_number("faces", faces, LEAST_FACES, 2048), whole_number("steps", steps, 1, 10_000_000)
    candidates = _candidates(folder)
    torch = needed("torch", "training SRCNN")
    pictures: list[np.ndarray] = []
    for picture in itertools.islice(_read(folder, candidates), faces):
        progress("reading faces", len(pictures) / min(faces, len(candidates)))
        pictures.append(picture)
    if len(pictures) < LEAST_FACES:
        raise InputError(
            f"training SRCNN takes {LEAST_FACES} faces of {LEAST_SIDE} pixels or more whose media can be read, and the "
            f"index has {len(pictures)}; index more, or search without it"
        )
    before = torch.get_num_threads()
    try:
        torch.set_num_threads(min(threads(), before))
        weights = srcnn.train([one for at, one in enumerate(pictures) if at % HELD_OUT], steps, progress)
    finally:
        torch.set_num_threads(before)
    result = Trained(len(pictures), *(srcnn.psnr(pictures[::HELD_OUT], one) for one in (None, weights)))
    with writing(folder) as writer:
        storage = writer.storage("faces")
        storage.drop(storage.segments(SRCNN))
        storage.add(SRCNN, weights, **result._asdict())
        writer.commit()
    return result


def _candidates(folder: Path) -> list[tuple[ShotRecord, np.ndarray]]:
    """Faces that are large enough, clearest first, with their boxes in displayed pixels."""
    with reading(folder) as reader:
        if (preset := reader.settings()["preset"]) != "pku2018":
            raise InputError(f"SRCNN is a part of preset pku2018, and the index was made with {preset}")
        if not (table := Vectors(reader.storage("faces"), Runtime("cpu"))).live.any():
            return []
        rows = table.sample(SAMPLE)
        rows = rows[np.argsort(255 - table.column("clarities", rows), kind="stable")]
        records, boxes = reader.shots(table.documents[rows]), table.column("boxes", rows).astype(float)
    found = []
    for record, box in zip(records, in_pixels(records, boxes), strict=True):
        size = (record.width, record.height)
        low, high = box.reshape(2, 2).clip(0, size).astype(int)
        if (high - low).min() >= LEAST_SIDE:
            beyond = np.maximum(high - low - MOST_SIDE, 0) // 2
            found.append((record, np.concatenate([low + beyond, high - beyond])))
    return found


def _read(folder: Path, candidates: list[tuple[ShotRecord, np.ndarray]]) -> Iterator[np.ndarray]:
    collection, unreadable = Collection(folder), set()
    for record, (left, top, right, bottom) in candidates:
        if record.file not in unreadable:
            shot = collection.shot(record.shot)
            try:
                frame = collection.frame(shot.file_name, record.time, shot.first_frame, None, shot.video_track)
            except MediaError as error:
                log.warning("SRCNN learns nothing from %s", error)
                unreadable.add(record.file)
            else:
                yield frame.pixels[top:bottom, left:right].copy()
