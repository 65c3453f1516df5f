"""The stored faces, and how a search reads them.

All faces' vectors share a component, which makes strangers look alike. The gallery measures cosines from the
collection's mean face instead of from zero.
"""

import functools
from typing import Any, ClassVar

import numpy as np

from insearch.models.faces.embedding import Views
from insearch.models.runtime import Runtime
from insearch.native.dense import DenseSegment, DenseTable
from insearch.native.device import CPU
from insearch.retrieval.vectors import Vectors, VectorStore, unit
from insearch.store.segments import KEYFRAME, SegmentStorage

SAMPLE = 1024
SAME_PERSON = 0.45
"""Faces of the sample with this cosine share one vote, so that the mean isn't the leading actor's face."""
UNSEEN_PEOPLE = 8
"""The mean of few people is mostly their own looks, so it is shrunk as if this many more had averaged to zero."""
CROWD = (20_000, 1 << 18)
CROWD_SHARE = 1 / 16
"""A search weighs this share of the faces, within the bounds of CROWD: those nearest to its examples."""


class Gallery(Vectors):
    @functools.cached_property
    def mean(self) -> np.ndarray:
        sample = self.vectors(self.sample(SAMPLE))
        votes = 1 / np.maximum((sample @ sample.T > SAME_PERSON).sum(axis=1), 1)
        return (votes @ sample / (votes.sum() + UNSEEN_PEOPLE)).astype(np.float32)

    def centred(self, views: Views) -> Views:
        return views._replace(vectors=unit(views.vectors - self.mean))

    def around(self, centred: np.ndarray, wanted: np.ndarray, allowed: np.ndarray) -> "Crowd":
        """The live faces nearest to a vector, those of the mask `wanted`, and the `allowed` ones if they are few."""
        count, chosen = int(np.clip(CROWD_SHARE * len(self.live), *CROWD)), self.live
        if len(self.live) > count:
            chosen = wanted | (allowed if np.count_nonzero(allowed) <= count else False)
            chosen[self.nearest(centred, count).rows] = True
        return Crowd(self, np.flatnonzero(chosen & self.live))

    def boxes(self, rows: np.ndarray) -> np.ndarray:
        return self.column("boxes", rows).astype(float)

    def boxes_in(self, keyframe: int) -> np.ndarray:
        """The boxes of a keyframe's faces, as fractions of its longer side."""
        rows = np.flatnonzero(self._keyframes == keyframe)
        return self.boxes(rows) if len(rows) else np.empty((0, 4))

    @functools.cached_property
    def _keyframes(self) -> np.ndarray:
        return self.documents[:, KEYFRAME].copy()


class FaceStore(VectorStore):
    reader: ClassVar[type[Vectors]] = Gallery

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime, cells=True)

    def describe(self, storage: SegmentStorage, rows: str = "faces") -> dict[str, Any]:
        return super().describe(storage, rows)


class Crowd:
    """The `rows` of a gallery that one search weighs, numbered anew. `others` counts the live faces beyond them."""

    def __init__(self, gallery: Gallery, rows: np.ndarray) -> None:
        self._gallery, self.rows, self.others = gallery, rows, int(gallery.live.sum()) - len(rows)
        self.documents, self._mean = gallery.documents.take(rows, axis=0), gallery.mean
        codes, scales, clarities = (gallery.column(name, rows) for name in ("codes", "scales", "clarities"))
        self._table, self.clarities = DenseTable([DenseSegment(codes, scales, CPU)], CPU), clarities / np.float32(255)
        self._lengths = (1 - 2 * self._products(self._mean) + self._mean @ self._mean).clip(1e-6) ** 0.5

    def cosines(self, centred: np.ndarray) -> np.ndarray:
        """Every row's cosine with one centred vector."""
        return (self._products(centred) - np.float32(self._mean @ centred)) / self._lengths

    def views(self, rows: np.ndarray) -> Views:
        """Stored faces, centred."""
        return self._gallery.centred(Views(self._gallery.vectors(self.rows[rows]), self.clarities[rows]))

    def _products(self, vector: np.ndarray) -> np.ndarray:
        return self._table.products(vector[None])[:, 0]
