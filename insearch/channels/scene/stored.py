"""What the `scene` channel stores of a keyframe: its tokens as postings, and one vector for the whole frame."""

import numpy as np

from insearch.channels.scene.codebook import TokenCodebook
from insearch.channels.scene.views import View, stored_view
from insearch.retrieval.base import StoreGroup
from insearch.retrieval.postings.reader import Postings
from insearch.retrieval.vectors import Vectors, unit
from insearch.store.segments import SegmentStorage


class SceneStore(StoreGroup):
    def read(self, storage: SegmentStorage) -> "StoredScene":
        return StoredScene(*super().read(storage))


class StoredScene:
    """Both stores' readers. Rows are those of `tokens`."""

    def __init__(self, tokens: Postings[TokenCodebook], frames: Vectors) -> None:
        self.tokens, self.frames = tokens, frames
        self.documents, self.live = tokens.documents, tokens.live

    def view(self, row: int, box: np.ndarray | None, hidden: np.ndarray) -> View:
        """A row's stored tokens as a view to search with."""
        generation, segment, document = self.tokens.stored(row)
        _, signatures, positions = segment.gather(np.array([document]))
        return stored_view(signatures, positions, box, hidden, generation)

    def whitened_frames(self, rows: np.ndarray) -> np.ndarray:
        """The frame vectors of live rows, in the newest tokens' dimensions and whitened among themselves."""
        vectors = self.frames.vectors(self.frames.rows_of(self.documents[rows]))
        projection = self.tokens.codebooks[max(self.tokens.codebooks)].projection
        vectors = (vectors - vectors.mean(axis=0)) @ projection[: vectors.shape[1]]
        covariance = vectors.T @ vectors
        covariance += np.eye(len(covariance)) * (0.3 * covariance.diagonal().mean() + 1e-9)
        return unit(vectors @ np.linalg.inv(np.linalg.cholesky(covariance)).T)
