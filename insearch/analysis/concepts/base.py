"""What the library of concepts, the search and a preset's way of learning know of each other."""

import abc
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from insearch.channels.base import Scope
from insearch.channels.evidence import Evidence
from insearch.channels.marks import Marks
from insearch.errors import InputError
from insearch.native.arrayfile import Arrays
from insearch.retrieval.shots import shot_keys

LEAST_EXAMPLES = 2
"""The fewest examples of a concept: one is held out, to show what a new match scores, and the rest are learned from."""
LEAST_CONFIDENCE = 0.5
"""The average precision on its own held-out examples below which a concept gives no confident hit."""

Locator = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""From RGB pixels to the best detection's score, above 0 for a match, and its box as fractions of the longer side."""


class TooFewError(InputError):
    """The index holds too little of what a concept needs."""


class TrainingSet(NamedTuple):
    """A concept's labels on those of its shots that the index has. Each kind of label is a sorted array of shot
    keys."""

    right: np.ndarray
    wrong: np.ndarray
    junk: np.ndarray
    boxed: np.ndarray
    """The id of each box's keyframe."""
    boxes: np.ndarray
    """The boxes, as fractions of their keyframe's longer side."""

    def with_marks(self, marks: Marks) -> "TrainingSet":
        """Where a mark and a label differ, the mark holds, unless that would leave too few examples to learn from."""
        right = np.union1d(np.setdiff1d(self.right, marks.wrong), marks.right)
        if len(right) < LEAST_EXAMPLES:
            right = np.union1d(self.right, marks.right)
        return self._replace(right=right, wrong=np.setdiff1d(np.union1d(self.wrong, marks.wrong), right))

    def rows(self, documents: np.ndarray, live: np.ndarray) -> "LabelledRows":
        """Sort a store's rows by their labels. Raises `TooFewError` unless there is enough to learn from."""
        keys = shot_keys(documents)
        right, wrong, junk = (np.isin(keys, shots) & live for shots in self[:3])
        found = LabelledRows(*map(np.flatnonzero, (right, wrong, live & ~(right | wrong | junk))))
        if (count := len(np.unique(keys[found.right]))) < LEAST_EXAMPLES:
            raise TooFewError(
                f"it needs at least {LEAST_EXAMPLES} examples with features in the index, and has {count}; "
                "label more shots that show it, and train it again"
            )
        if (count := len(np.unique(keys[found.wrong])) + len(np.unique(keys[found.unknown[:1000]]))) < LEAST_EXAMPLES:
            raise TooFewError(
                f"it needs at least {LEAST_EXAMPLES} other shots to tell its examples from, and the index has {count}; "
                "index more media, and train it again"
            )
        return found


class LabelledRows(NamedTuple):
    """The live rows of a channel's store, by their label. Those of junk shots are in none of the three."""

    right: np.ndarray
    wrong: np.ndarray
    unknown: np.ndarray


def sample(tags: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` of `rows`, shuffled by their whole-number `tags`, so that most stay chosen as the index grows."""
    hashes = tags[rows].astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    hashes = (hashes ^ hashes >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9)
    chosen = np.argpartition(hashes, count)[:count] if count < len(rows) else np.arange(len(rows))
    return rows[chosen[np.argsort(hashes[chosen])]]


def average_precision(scores: np.ndarray, is_right: np.ndarray) -> float:
    """The average precision of the ranking by `scores`. Among equal scores, the wrong ones are ranked first."""
    ranks = np.flatnonzero(is_right[np.lexsort((is_right, -scores))]) + 1
    return float((np.arange(1, len(ranks) + 1) / ranks).mean())


@dataclass(frozen=True)
class ConceptEvidence(Evidence):
    confidence: float = 1
    """The concept's average precision on held-out examples. A pair of concepts is weighted by it."""


class Learner(abc.ABC):
    """A way of learning concepts from the reader of one channel's store. A model is arrays, with its `confidence`."""

    stores_models: ClassVar[bool] = False
    """True where learning is slow, so that models are kept in the index. Each lists its training `documents`."""

    @abc.abstractmethod
    def edition(self, stored: Any) -> str:
        """A string that identifies the stored features. A model is learned again once it has changed."""

    @abc.abstractmethod
    def learn(self, stored: Any, training: TrainingSet) -> Arrays: ...

    @abc.abstractmethod
    def find(self, stored: Any, model: Arrays, scope: Scope) -> ConceptEvidence: ...

    def locator(self, model: Arrays) -> Locator | None:
        """A function that finds the concept in any picture, or None if the model has no detector."""
        return None
