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
"""One is held out while the rest are learned from, which is how a concept knows what a new match scores."""
LEAST_CONFIDENCE = 0.5
"""A concept that can't find its own held-out examples is never confident."""

Locator = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""From RGB pixels to the best detection's score, above 0 for a match, and its box as fractions of the longer side."""


class TooFewError(InputError):
    """The index holds too little of what a concept needs."""


class Lesson(NamedTuple):
    """A concept's labels, as far as their shots are in the index. Shots are sorted keys."""

    right: np.ndarray
    wrong: np.ndarray
    junk: np.ndarray
    boxed: np.ndarray
    """The id of each box's keyframe."""
    boxes: np.ndarray
    """As fractions of the keyframe's longer side."""

    def with_marks(self, marks: Marks) -> "Lesson":
        """Where a mark and a label differ, the mark holds, unless that would leave too few examples to learn from."""
        right = np.union1d(np.setdiff1d(self.right, marks.wrong), marks.right)
        if len(right) < LEAST_EXAMPLES:
            right = np.union1d(self.right, marks.right)
        return self._replace(right=right, wrong=np.setdiff1d(np.union1d(self.wrong, marks.wrong), right))

    def rows(self, documents: np.ndarray, live: np.ndarray) -> "Labelled":
        """Raises `TooFewError` unless there is enough to learn from."""
        keys = shot_keys(documents)
        right, wrong, junk = (np.isin(keys, shots) & live for shots in self[:3])
        found = Labelled(*map(np.flatnonzero, (right, wrong, live & ~(right | wrong | junk))))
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


class Labelled(NamedTuple):
    """A channel's live rows, without those of junk."""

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
    """Among equal scores, the wrong ones come first."""
    ranks = np.flatnonzero(is_right[np.lexsort((is_right, -scores))]) + 1
    return float((np.arange(1, len(ranks) + 1) / ranks).mean())


@dataclass(frozen=True)
class ConceptEvidence(Evidence):
    confidence: float = 1
    """The concept's average precision on held-out examples. A pair of concepts is weighted by it."""


class Learner(abc.ABC):
    """A way of learning concepts from the reader of one channel's store. A model is arrays, with its `confidence`."""

    stores_models: ClassVar[bool] = False
    """Learning is slow, so models are kept in the index. Each then lists the `documents` that it has learned from."""

    @abc.abstractmethod
    def edition(self, stored: Any) -> str:
        """A model is learned again once this has changed."""

    @abc.abstractmethod
    def learn(self, stored: Any, lesson: Lesson) -> Arrays: ...

    @abc.abstractmethod
    def find(self, stored: Any, model: Arrays, scope: Scope) -> ConceptEvidence: ...

    def locator(self, model: Arrays) -> Locator | None:
        """What finds the concept in a picture that isn't a keyframe, if the model can."""
        return None
