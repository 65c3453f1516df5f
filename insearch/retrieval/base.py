"""The contract of a store: how features reach the disk, are kept in order there, and are read back for a search."""

import abc
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from insearch.common.progress import Progress
from insearch.errors import Problem
from insearch.store.segments import Segment, SegmentStorage


class _Opened(NamedTuple):
    commit: str
    state: object
    reader: Any


class Store(abc.ABC):
    """One way of keeping features. Each method runs inside a transaction, and gets the channel's `storage` in it.

    The defaults suit a store that needs no training.
    """

    _opened: _Opened | None = None

    @abc.abstractmethod
    def add(self, storage: SegmentStorage, documents: np.ndarray, features: Sequence[Any]) -> None:
        """Store the features of each keyframe in `documents`, ready to be searched."""

    @abc.abstractmethod
    def train_and_merge(self, storage: SegmentStorage, progress: Progress, *, last: bool) -> None:
        """Do the training and merging that are due between two rounds of files, or after the `last` round."""

    @abc.abstractmethod
    def erase(self, storage: SegmentStorage, progress: Progress) -> None:
        """Rewrite whatever holds something of a deleted file, without it."""

    @abc.abstractmethod
    def describe(self, storage: SegmentStorage) -> dict[str, Any]:
        """The figures that `info` shows."""

    @abc.abstractmethod
    def read(self, storage: SegmentStorage) -> Any:
        """A new reader of everything that is stored. The channel's `search` gets it."""

    def open(self, storage: SegmentStorage, commit: str) -> Any:
        """The reader for this commit. It is reused until a commit changes these segments or hides a file."""
        last = self._opened
        if last is None or last.commit != commit:
            state = storage.state()
            reader = last.reader if last is not None and last.state == state else self.read(storage)
            self._opened = last = _Opened(commit, state, reader)
        return last.reader

    def problems(self, storage: SegmentStorage) -> list[Problem]:
        """What was wrong with the files whose features are stored, for `info`."""
        return []

    def retrain(self, storage: SegmentStorage) -> set[int]:
        """Make training due again. Returns the ids of the files that must be read again for it."""
        return set()

    def shared_segments(self, storage: SegmentStorage) -> list[Segment] | None:
        """The segments that `add` reads and doesn't change. A cluster's workers get only these, and add in parallel.

        None means that `add` needs the whole storage, so the workers take turns.
        """
        return []

    def training_size(self, storage: SegmentStorage) -> int:
        """About how many keyframes make the training final, or 0 if it is final. A cluster samples by this number."""
        return 0

    def freeze(self, storage: SegmentStorage, sample: int, progress: Progress) -> None:  # noqa: B027
        """Make the training final now. The file with the id `sample` holds a cluster's sample, and is about to go."""

    def members(self, storage: SegmentStorage) -> Iterator[tuple["Store", SegmentStorage]]:
        """The single stores that this one consists of, each with its own storage."""
        yield self, storage


class StoreGroup(Store):
    """Several stores as one. A keyframe's features have an item for each store, and the reader is a list of theirs.

    Stores of one class would mistake each other's segments for their own, so they need `names` to keep them apart.
    """

    def __init__(self, stores: Sequence[Store], names: Sequence[str] | None = None) -> None:
        if names is None and len(set(map(type, stores))) < len(stores):
            raise ValueError("a group with several stores of one class needs a name for each store")
        self._stores, self._names = stores, names

    def members(self, storage: SegmentStorage) -> Iterator[tuple[Store, SegmentStorage]]:
        for number, store in enumerate(self._stores):
            yield store, storage if self._names is None else storage.part(self._names[number])

    def add(self, storage: SegmentStorage, documents: np.ndarray, features: Sequence[Sequence[Any]]) -> None:
        for (store, own), column in zip(self.members(storage), zip(*features, strict=True), strict=True):
            store.add(own, documents, column)

    def train_and_merge(self, storage: SegmentStorage, progress: Progress, *, last: bool) -> None:
        for store, own in self.members(storage):
            store.train_and_merge(own, progress, last=last)

    def erase(self, storage: SegmentStorage, progress: Progress) -> None:
        for store, own in self.members(storage):
            store.erase(own, progress)

    def describe(self, storage: SegmentStorage) -> dict[str, Any]:
        """The figures of the first store, which is the main one."""
        store, own = next(self.members(storage))
        return store.describe(own)

    def read(self, storage: SegmentStorage) -> Any:
        return [store.read(own) for store, own in self.members(storage)]

    def retrain(self, storage: SegmentStorage) -> set[int]:
        return set().union(*(store.retrain(own) for store, own in self.members(storage)))

    def shared_segments(self, storage: SegmentStorage) -> list[Segment] | None:
        shared = [store.shared_segments(own) for store, own in self.members(storage)]
        return None if None in shared else [segment for some in shared for segment in some or ()]

    def training_size(self, storage: SegmentStorage) -> int:
        return max(store.training_size(own) for store, own in self.members(storage))

    def freeze(self, storage: SegmentStorage, sample: int, progress: Progress) -> None:
        for store, own in self.members(storage):
            store.freeze(own, sample, progress)
