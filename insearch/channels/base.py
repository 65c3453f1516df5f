"""The contract of a channel. docs/channels.md shows a whole one."""

import abc
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

import numpy as np

from insearch.channels.evidence import Evidence, Pairs
from insearch.channels.marks import NO_MARKS, Marks
from insearch.channels.target import Target
from insearch.common.progress import Progress, silent
from insearch.errors import NoFeaturesError, Problem
from insearch.media.picture import Picture
from insearch.models.runtime import Runtime
from insearch.native.device_array import DeviceArray
from insearch.retrieval.base import Store
from insearch.store.segments import FILE, KEYFRAME

if TYPE_CHECKING:
    from insearch.media.stream import Keyframe
    from insearch.store.writer import Writer

log = logging.getLogger(__name__)

Warn = Callable[[str], None]
"""Takes a warning for whoever asked for the search."""


class FrameBatch(NamedTuple):
    """Keyframes that are extracted together, on the `device` "cpu" or "cuda". They may come from several files.

    Each has its `picture`, the number of its `shot` and `frame`, and its `time` in seconds, or None in a photo.
    A keyframe that repeats the last one is left out and takes its features, and a cluster's worker counts shots from
    the start of its part of a video. So features shouldn't hold these numbers: the store records them for each row.
    """

    keyframes: Sequence["Keyframe"]
    device: str
    uploaded: Sequence[DeviceArray] | None = None
    """The `pixels` on the GPU, if they are there and the channel `takes_uploaded` frames."""

    @property
    def pictures(self) -> list[Picture]:
        return [keyframe.picture for keyframe in self.keyframes]

    @property
    def pixels(self) -> list[np.ndarray]:
        """The pictures as uint8 RGB (height, width, 3)."""
        return [keyframe.picture.pixels for keyframe in self.keyframes]


class FileBatch(NamedTuple):
    """The indexed files of one run, for a channel that reads whole files. The rest are arguments of `Index.add`."""

    paths: Sequence[str]
    transcribe: bool = False
    only_under: Sequence[Path] | None = None
    progress: Progress = silent


class Clause(NamedTuple):
    """One example or one string of a query. An example has several `targets` if it is a stretch of video."""

    kind: str
    targets: Sequence[Target] = ()
    text: str = ""
    warn: Warn = log.warning

    def crops(self) -> list[np.ndarray]:
        """What a network is shown of an example: each target with its margin. It raises if all are too plain."""
        if not (crops := [(target.crop or target.whole).pixels for target in self.targets if target.has_detail()]):
            raise NoFeaturesError(self.targets[0].plain())
        return crops


class Table(Protocol):
    """What the readers of postings and of vectors both have: each row's document, and whether its file is current."""

    documents: np.ndarray
    live: np.ndarray


def nothing_hidden(keyframe: int) -> np.ndarray:
    return np.empty((0, 4))


class Scope(NamedTuple):
    """What a search for one `kind` knows besides its examples."""

    kind: str
    files: np.ndarray | None = None
    """The ids of the only files that may be found, or None for all."""
    marks: Marks = NO_MARKS
    hidden: Callable[[int], np.ndarray] = nothing_hidden
    """For a keyframe's id, the boxes of what stands in front of the target, as fractions of the longer side."""
    warn: Warn = log.warning

    def allowed(self, table: Table) -> np.ndarray:
        """Which rows may be found. Evidence must leave out all others."""
        return table.live if self.files is None else table.live & np.isin(table.documents[:, FILE], self.files)

    def restrict(self, table: Table, odds: np.ndarray) -> np.ndarray:
        """The odds of all rows, with minus infinity for those that may not be found."""
        return np.where(self.allowed(table), odds, -np.inf)


@dataclass(frozen=True)
class NoOptions:
    """For a channel that has none."""


class Channel(abc.ABC):
    """One source of evidence. `extract`, `prepare` and `search` may run on any thread, and on several at once."""

    kinds: ClassVar[tuple[str, ...]]
    """The kinds of a query that it answers, such as "object"."""
    supports: tuple[str, ...] = ()
    """The kinds to which it only adds evidence, where another channel answers them. Its options may decide."""
    Options: ClassVar[Any] = NoOptions
    """A frozen dataclass, whose fields users set as `CHANNEL.FIELD`."""
    pinned: ClassVar[tuple[str, ...]] = ()
    """Prefixes of the options that shape what is stored. An index keeps the values that it was made with."""
    reads_keyframes: ClassVar[bool] = True
    """If false, indexing calls `read_files` in place of `extract`."""
    takes_glimpses: ClassVar[bool] = False
    """If true, a video's keyframes have `glimpses` of the lettering that comes and goes between them."""
    searches_with_models: ClassVar[bool] = True
    """If false, a search for one of its `kinds` doesn't call `load`."""
    store: Store
    """Keeps what `extract` gives, and does all the training, merging, erasing and sharding."""

    @abc.abstractmethod
    def __init__(self, options: Any, runtime: Runtime) -> None:
        """Set `store`. This must be cheap, so it loads no model."""

    def check_extras(self) -> None:  # noqa: B027
        """Raise `ModelError` if searching will need a package that is missing. Indexing doesn't begin without it."""

    def load(self) -> dict[str, str]:
        """Load the models, once, before `extract` or `prepare`. Raise `ModelError` if one can't be had.

        Returns what identifies each model, by its role. An index records these, and refuses to mix them with others.
        """
        return {}

    def takes_uploaded(self) -> bool:
        """Whether `extract` does all its heavy work on frames that are on the GPU. Asked after `load`."""
        return False

    def extract(self, frames: FrameBatch) -> Sequence[Any]:
        """The features of each keyframe, in the form that `store` takes."""
        raise NotImplementedError

    def read_files(self, writer: "Writer", files: FileBatch) -> list[Problem]:
        """Bring what is stored of these files up to date. Returns what was wrong with them."""
        raise NotImplementedError

    @abc.abstractmethod
    def prepare(self, clause: Clause) -> Sequence[Any]:
        """The features of one clause. Raise `NoFeaturesError` if it has nothing to search with."""

    @abc.abstractmethod
    def search(self, stored: Any, query: list[Any], scope: Scope) -> Evidence:
        """`stored` is the reader of `store`, and `query` has all that `prepare` gave for the clauses of one kind."""

    def compare(self, stored: Any, query: list[Any], kind: str, keyframes: np.ndarray) -> Pairs | None:
        """What matches one example, in the best of the keyframes with these ids. By default, that is only a box."""
        evidence = self.search(stored, query, Scope(kind))
        if not len(rows := np.flatnonzero(np.isin(evidence.documents[:, KEYFRAME], keyframes))):
            return None
        row = rows[[evidence.odds[rows].argmax()]]
        if (boxes := evidence.explain(row).boxes) is None or np.isnan(boxes[0, 0]):
            return None
        return Pairs(int(evidence.documents[row[0], KEYFRAME]), boxes[0])


def coverage(channel: str, lacking: int, files: int) -> str:
    """The warning for a channel that some files lack."""
    return f"the {channel} channel covers {files - lacking:,} of the {files:,} files; index them again to complete it"


def how_to_add(channel: str) -> str:
    """The advice for an index that lacks a channel."""
    return f"add it with: insearch index --index DIR --channels {channel}"
