"""A user's marks on shots, as the channels use them for relevance feedback."""

from typing import NamedTuple

import numpy as np

from insearch.retrieval.shots import best_rows, shot_keys

MOST_EXPANDED = 10
"""The most shots marked right whose stored features join the query."""


class Marks(NamedTuple):
    """The sorted keys of the shots that show the target, and of those that don't."""

    right: np.ndarray = np.empty(0, np.int64)
    wrong: np.ndarray = np.empty(0, np.int64)

    def right_rows(self, documents: np.ndarray, scores: np.ndarray, among: np.ndarray) -> np.ndarray:
        """The best row of each right shot within the mask `among`, best first."""
        if not len(self.right):
            return self.right
        rows = best_rows(shot_keys(documents), np.where(among, scores, -np.inf), self.right)
        return rows[rows >= 0][np.argsort(-scores[rows[rows >= 0]], kind="stable")]

    def rows_to_search_with(self, documents: np.ndarray, scores: np.ndarray, among: np.ndarray) -> np.ndarray:
        """Some of `right_rows`, from the best to the weakest. Weak ones are least like the examples, and add most."""
        rows = self.right_rows(documents, scores, among)
        return rows[np.linspace(0, len(rows) - 1, min(len(rows), MOST_EXPANDED)).round().astype(int)]

    def best_wrong_rows(self, documents: np.ndarray, scores: np.ndarray, among: np.ndarray) -> np.ndarray:
        """The best rows of the wrong shots that scored highest, which are the likeliest to have look-alikes."""
        return Marks(self.wrong).right_rows(documents, scores, among)[:MOST_EXPANDED]

    def is_right(self, documents: np.ndarray) -> np.ndarray:
        return _among(documents, self.right)

    def is_wrong(self, documents: np.ndarray) -> np.ndarray:
        return _among(documents, self.wrong)


def _among(documents: np.ndarray, shots: np.ndarray) -> np.ndarray:
    return np.isin(shot_keys(documents), shots) if len(shots) else np.zeros(len(documents), bool)


NO_MARKS = Marks()
