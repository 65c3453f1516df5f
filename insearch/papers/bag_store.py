"""How bags of words are kept: one store of postings for each pair of detector and descriptor.

Assignment is hard and there are no signatures. The first four bytes of a posting's signature hold, as float32, how
close its feature is to its word.
"""

from collections.abc import Iterator, Mapping
from typing import ClassVar, NamedTuple, Self

import numpy as np

from insearch.common.progress import Progress
from insearch.models.runtime import Runtime
from insearch.native.arrayfile import Arrays
from insearch.native.signed import BITS, Probes
from insearch.native.vocabulary import Vocabulary
from insearch.retrieval.postings.coder import Sizing, train_vocabulary
from insearch.retrieval.postings.reader import Postings
from insearch.store.segments import SegmentStorage

MEASURED = 20_000
"""How many of the training descriptors the variance of `closeness` is estimated from."""
ANY_DISTANCE = np.ones(BITS + 1, np.float32)
"""The match kernel that ignores signatures, so that any two features of one word are a match."""


def closeness(squared_distances: np.ndarray, variance: float) -> np.ndarray:
    """The 2018 paper's keypoint-to-word similarity, as the Gaussian of Philbin et al. (2008)."""
    return np.exp(-squared_distances / np.float32(2 * variance))


class Quantiser:
    """A vocabulary, and the mean squared distance from a descriptor to the nearest word that isn't its own."""

    sizing: ClassVar = Sizing(young=8, frozen=8, most_words=1_000_000)

    def __init__(self, vocabulary: Vocabulary, variance: float) -> None:
        self._vocabulary, self._variance = vocabulary, variance

    @classmethod
    def train(cls, sample: np.ndarray, words: int, iterations: int, device: str, progress: Progress) -> Self:
        """The variance is measured to the second nearest word, since the nearest was fitted to the descriptor."""
        vocabulary = train_vocabulary(sample, words, iterations, device, progress)
        return cls(vocabulary, max(float(vocabulary.assign(sample[:MEASURED], min(words, 2))[1][:, -1].mean()), 1))

    @classmethod
    def from_arrays(cls, arrays: Arrays, device: str) -> Self:
        return cls(Vocabulary.from_arrays(arrays, device=device), arrays["variance"].item())

    def arrays(self) -> Arrays:
        return self._vocabulary.arrays() | {"variance": np.array([self._variance])}

    def __len__(self) -> int:
        return len(self._vocabulary)

    def encode(self, descriptors: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        words, distances = self._vocabulary.assign(descriptors, k)
        payloads = np.zeros((*words.shape, BITS // 32), np.float32)
        payloads[..., 0] = closeness(distances, self._variance)
        return words.astype(np.uint32), payloads.view(np.uint8)


class Words(NamedTuple):
    """Some features in the words of one generation."""

    words: np.ndarray
    closeness: np.ndarray
    positions: np.ndarray
    weights: np.ndarray
    """Each feature's weight, which depends on whether it lies in the target or in the background."""

    def where(self, kept: np.ndarray) -> "Words":
        return Words(*(column[kept] for column in self))


Bag = Mapping[int, Words]
"""A picture's features in the words of each generation."""


class Occurrences(NamedTuple):
    """The stored features of one segment that are in some words, ordered by word and then by document."""

    rows: slice
    """The segment's rows among those of the whole store."""
    terms: np.ndarray
    """For each occurrence, the index of its word among those that were asked for."""
    documents: np.ndarray
    """For each occurrence, its document's number within the segment."""
    closeness: np.ndarray

    def sums(self, values: np.ndarray, chosen: np.ndarray | slice = slice(None)) -> np.ndarray:
        """For each document, the sum of `values`, which has an item for each of the `chosen` occurrences."""
        return np.bincount(self.documents[chosen], values, self.rows.stop - self.rows.start)


class Bags(Postings[Quantiser]):
    """The reader of one pair's postings. A row is a keyframe."""

    def __init__(self, storage: SegmentStorage, runtime: Runtime) -> None:
        super().__init__(storage, Quantiser, runtime)
        self.lengths = np.concatenate([np.empty(0, np.int64), *(one.postings.lengths for one in self.segments)])
        sizes = [one.rows for one in self.generations.values()]
        self.generation_of = np.repeat(list(self.generations), sizes).astype(np.int64)

    def encode(self, descriptors: np.ndarray, positions: np.ndarray, weights: np.ndarray) -> Bag:
        coded = {one: self.codebooks[one].encode(descriptors, 1) for one in self.generations if len(descriptors)}
        return {
            generation: Words(words[:, 0], _closeness_in(payloads[:, 0]), positions, weights)
            for generation, (words, payloads) in coded.items()
        }

    def words_of(self, rows: np.ndarray) -> Words:
        """The features of one or more `rows`, one after another."""
        parts, owners = [], np.searchsorted([one.first_row for one in self.segments], rows, "right") - 1
        for run in np.split(np.arange(len(rows)), np.flatnonzero((np.diff(rows) != 1) | (np.diff(owners) != 0)) + 1):
            part = self.segments[owners[run[0]]]
            words, payloads, positions = part.postings.features(int(rows[run[0]]) - part.first_row, len(run))
            parts.append((words, _closeness_in(payloads), positions, np.ones(len(words), np.float32)))
        return Words(*map(np.concatenate, zip(*parts, strict=True)))

    def occurrences(self, generation: int, words: np.ndarray) -> Iterator[Occurrences]:
        """The occurrences of some sorted, distinct `words` in each segment."""
        for part in (one for one in self.segments if one.generation == generation):
            arrays = part.postings.arrays()
            slots = np.searchsorted(arrays["words"][:-1], words)
            firsts = arrays["word_starts"][slots].astype(np.int64)
            counts = (arrays["word_starts"][slots + 1] - firsts) * (arrays["words"][slots] == words)
            postings = np.arange(counts.sum()) + np.repeat(firsts - (counts.cumsum() - counts), counts)
            yield Occurrences(
                slice(part.first_row, part.first_row + len(part.postings)),
                np.repeat(np.arange(len(words)), counts),
                arrays["posting_documents"][postings],
                _closeness_in(arrays["signatures"])[postings],
            )

    def verify_bag(self, bag: Bag, rows: np.ndarray, tolerance: float) -> np.ndarray:
        """A verdict for each of `rows`, in which any two features of one word are a match."""
        probes = {}
        for id, (words, _, positions, _) in bag.items():
            blank = np.zeros((len(words), BITS // 8), np.uint8)
            probes[id] = Probes(words, blank, np.ones(len(words)), ANY_DISTANCE), positions
        return self.verify(probes, rows, tolerance)


def _closeness_in(payloads: np.ndarray) -> np.ndarray:
    return payloads.view(np.float32)[:, 0]
