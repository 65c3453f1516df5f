"""How much keyframes look like the examples of an object, by their SigLIP vectors."""

from collections.abc import Sequence

import numpy as np

from insearch.channels.description.odds import SAMPLE
from insearch.channels.marks import Marks
from insearch.retrieval.vectors import Vectors, unit


def likeness(stored: Vectors, examples: Sequence[np.ndarray], marks: Marks) -> np.ndarray:
    """Each row's mean cosine to the examples and to the shots that are marked right.

    The vectors of all pictures share much of their direction, so cosines are taken about the collection's mean.
    """
    mean = stored.vectors(stored.sample(SAMPLE)).mean(axis=0)

    def cosines_to(vectors: Sequence[np.ndarray]) -> np.ndarray:
        direction = unit(np.subtract(vectors, mean)).mean(axis=0)
        along, with_mean = stored.cosines(np.array([direction, mean])).T
        return (along - direction @ mean) / np.sqrt(np.maximum(1 - 2 * with_mean + mean @ mean, 1e-3))

    cosines = cosines_to(examples)
    right = marks.rows_to_search_with(stored.documents, cosines, stored.live)
    return cosines_to([*examples, *stored.vectors(right)]) if len(right) else cosines
