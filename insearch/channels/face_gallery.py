"""The reader's side of a shelf of faces.

All faces' vectors share a component, which makes strangers look alike. The gallery measures cosines from the
collection's mean face instead of from zero.
"""

import numpy as np

from insearch.channels.dense import DenseReader, unit
from insearch.models.face_embedding import Views
from insearch.store.shelf import Shelf

SAMPLE = 1024
SAME_PERSON = 0.45
"""Faces of the sample with this cosine share one vote, so that the mean isn't the leading actor's face."""
UNSEEN_PEOPLE = 8
"""The mean of few people is mostly their own looks, so it is shrunk as if this many more had averaged to zero."""


class Gallery:
    def __init__(self, shelf: Shelf, device: str) -> None:
        self._table = table = DenseReader(shelf, device=device)
        self.documents, self.live = table.documents, table.live
        if not self.live.any():
            return
        self.clarities = table.column("clarities") / np.float32(255)
        # Chosen by a hash of each vector, so that it doesn't matter in what order the collection was read.
        rows = np.flatnonzero(self.live)
        hashes = table.column("scales")[rows].view(np.uint32) * np.uint32(0x9E3779B1)
        chosen = np.argpartition(hashes, min(SAMPLE, len(rows)) - 1)[:SAMPLE]
        sample = table.vectors(rows[chosen[np.argsort(hashes[chosen])]])
        votes = 1 / np.maximum((sample @ sample.T > SAME_PERSON).sum(axis=1), 1)
        self._mean = (votes @ sample / (votes.sum() + UNSEEN_PEOPLE)).astype(np.float32)
        squares = 1 - 2 * table.cosines(self._mean[None])[:, 0] + self._mean @ self._mean
        self._lengths = squares.clip(1e-6) ** 0.5

    def centred(self, views: Views) -> Views:
        return views._replace(vectors=unit(views.vectors - self._mean))

    def cosines(self, centred: np.ndarray) -> np.ndarray:
        """Of every row with one centred vector."""
        return (self._table.cosines(centred[None])[:, 0] - np.float32(self._mean @ centred)) / self._lengths

    def views(self, rows: np.ndarray) -> Views:
        """Stored faces, as the embedder gave them."""
        return Views(self._table.vectors(rows), self.clarities[rows])

    def boxes(self, rows: np.ndarray) -> np.ndarray:
        return self._table.column("boxes", rows).astype(float)
