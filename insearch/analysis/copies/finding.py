"""Finding copies: pictures of the query are looked up in the index, and the videos are aligned round each match.

A video that the caller gives is sampled as it is read. A file of the archive is represented by its keyframes, and is
decoded only where they match another's. Photos, and videos that are offline, are compared by their thumbnails.
Each look-up is a transaction of its own, so that a long search holds up no writer.
"""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from insearch.analysis.copies.candidates import Lookup, Match, decoded, stretch_of
from insearch.analysis.copies.copy import Copies
from insearch.analysis.copies.film import RATE, Film, small
from insearch.analysis.copies.ledger import Ledger, Stretch, Track
from insearch.analysis.copies.overlap import similarity_in_place
from insearch.analysis.copies.tracing import Archive, Sample, Tracer
from insearch.channels.words.channel import WordsChannel
from insearch.collection import Collection
from insearch.common.forking import unforked
from insearch.common.progress import Progress
from insearch.common.shared_setting import one_blas_thread, one_opencv_thread
from insearch.errors import InputError
from insearch.media import picture
from insearch.media.video.decoder import open_media
from insearch.store.reader import absolute, reading
from insearch.store.segments import FILE, KEYFRAME, SHOT

PERIOD = 16
"""The ticks between two samples of a video. The shortest copy holds at least one."""
SAME_PICTURE = 0.85
"""A sample that is this similar to the last one that was looked up takes its matches."""
STAGE = "finding copies"


def find_copies(folder: Path, words: WordsChannel, path: str | None, max_side: int, progress: Progress) -> Copies:
    """The copies between the index in `folder` and the video or photo at `path`, or without one, within the index."""
    with reading(folder) as reader:
        if not reader.count_files():
            raise InputError(f"the index in {folder} holds no media yet")
    with contextlib.closing(Archive(Collection(folder))) as archive, one_blas_thread(), one_opencv_thread():
        finder = _Finder(folder, words, archive)
        for fraction in finder.within_archive() if path is None else finder.of_file(path, max_side):
            progress(STAGE, fraction)
    progress(STAGE, 1.0)
    return Copies(finder.ledger.copies(), archive.warnings)


class _Finder:
    """Its methods fill the `ledger`, and yield the fraction of their work that is done."""

    def __init__(self, folder: Path, words: WordsChannel, archive: Archive) -> None:
        self._folder, self._words, self._archive, self.ledger = folder, words, archive, Ledger()

    def of_file(self, path: str, max_side: int) -> Iterator[float]:
        """If the index has that very file, it is left out."""
        track = Track(str(absolute(path)))
        with picture.reading(path), contextlib.closing(open_media(path, max_side)) as media:
            is_photo = isinstance(media, Image.Image)
        if is_photo:
            pixels = picture.read_picture(path, max_side).pixels
            sample = Sample(small(pixels), 0, Stretch(track, 0, 0))
            Tracer(self._archive, self.ledger, track).examine(sample, self._matches(track, pixels))
            return
        with contextlib.closing(Film(path, 0, max_side)) as film:
            tracer, looked_up, matches = Tracer(self._archive, self.ledger, track, film), None, list[list[Match]]()
            for tick, shown in film.samples(PERIOD):
                frame, stretch = (
                    small(shown.pixels),
                    Stretch(track, (tick - PERIOD / 2) / RATE, (tick + PERIOD / 2) / RATE),
                )
                if looked_up is None or similarity_in_place(looked_up, frame) < SAME_PICTURE:
                    looked_up, matches = frame, self._matches(track, shown.pixels)
                tracer.examine(Sample(frame, (tick + 0.5) / RATE, stretch), matches)
                yield film.fraction
            tracer.finish()
            if film.damage:
                self._archive.warn(f"{path}: {film.damage}")

    def within_archive(self) -> Iterator[float]:
        with reading(self._folder) as reader:
            stored = Lookup(reader, self._words).stored
            rows = np.flatnonzero(stored.live)
            rows = rows[np.lexsort(stored.documents[rows][:, [KEYFRAME, SHOT, FILE]].T)]
            documents = stored.documents[rows]
        keyframes = filter(None, map(self._keyframe, itertools.count(), documents, rows.tolist()))
        for track, own in itertools.groupby(keyframes, lambda one: one[1].stretch.track):
            tracer = Tracer(self._archive, self.ledger, track)
            for done, sample, matches in own:
                tracer.examine(sample, matches)
                yield done / len(rows)
            tracer.finish()

    @unforked()
    def _matches(self, track: Track, pixels: np.ndarray) -> list[list[Match]]:
        with reading(self._folder) as reader:
            own = known.id if (known := reader.file_at(track.path)) else -1
            return Lookup(reader, self._words).matches(pixels, lambda documents: documents[:, FILE] != own)

    @unforked()
    def _keyframe(self, number: int, document: np.ndarray, row: int) -> tuple[int, Sample, list[list[Match]]] | None:
        """A keyframe with its matches in other shots. None for a tile, or if its file has been removed meanwhile."""
        with reading(self._folder) as reader:
            records, thumbnail = reader.shots(document[None]), reader.thumbnail(document[KEYFRAME])
            if not records or thumbnail is None or records[0].keyframe != document[KEYFRAME]:
                return None
            lookup, pixels = Lookup(reader, self._words), decoded(thumbnail)
            matches = lookup.matches(
                pixels, lambda others: (others != document)[:, [FILE, SHOT]].any(axis=1), lookup.row_of(document, row)
            )
        return number, Sample(small(pixels), records[0].time or 0, stretch_of(records[0])), matches
