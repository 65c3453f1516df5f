"""What the store of postings needs from a channel: a way to turn descriptors into visual words and signatures."""

from typing import ClassVar, NamedTuple, Protocol, Self

import numpy as np

from insearch.common.progress import Progress
from insearch.native.arrayfile import Arrays
from insearch.native.vocabulary import Vocabulary
from insearch.retrieval.postings.transform import Rate


class Sizing(NamedTuple):
    """How large a vocabulary is made: the descriptors per word while it is young and once it is frozen, and a cap."""

    young: int
    frozen: int
    most_words: int
    raw: Rate | None = None
    """How the descriptors that a young index keeps are compressed. None keeps them exact."""


class Coder(Protocol):
    """One generation's vocabulary, with whatever else it has learned. Its length is the number of words."""

    sizing: ClassVar[Sizing]

    @classmethod
    def train(cls, sample: np.ndarray, words: int, iterations: int, device: str, progress: Progress) -> Self:
        """Learn from uint8 descriptors, which come in random order."""

    @classmethod
    def from_arrays(cls, arrays: Arrays, device: str) -> Self: ...

    def arrays(self) -> Arrays: ...

    def __len__(self) -> int: ...

    def encode(self, descriptors: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Each descriptor's nearest words as (n, k), and its signature in each of them as (n, k, 16) bytes."""


def train_vocabulary(sample: np.ndarray, words: int, iterations: int, device: str, progress: Progress) -> Vocabulary:
    progress("training the vocabulary", 0)
    return Vocabulary.train(
        sample,
        words,
        iterations=iterations,
        device=device,
        progress=lambda iteration: progress("training the vocabulary", iteration.number / iterations),
    )
