"""Where the large arrays of an index are searched: in this process, or in shards on a cluster."""

import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from insearch.native.arrayfile import Arrays, load_arrays

S = TypeVar("S")
S_co = TypeVar("S_co", covariant=True)
T = TypeVar("T")


class Placed(NamedTuple):
    """A segment's file, and the range of the whole collection's rows that it holds."""

    path: Path
    first_row: int
    rows: int


class OpenSegment:
    """A segment's mapped `arrays`, and the object that searches make of them."""

    def __init__(self, path: Path) -> None:
        self.arrays, self._parsed = load_arrays(path), None

    def parsed(self, parse: Callable[[Arrays], Any]) -> Any:
        """`parse(arrays)`, which is called only once. So a kind of segment must have one way of being parsed."""
        if self._parsed is None:
            self._parsed = parse(self.arrays)
        return self._parsed


class SegmentCache:
    """The segments that one index has open in this process. Each stays for as long as some reader holds it.

    A segment never changes, so the reader of a new commit takes over most of the last one's, with any copies on a GPU.
    """

    def __init__(self) -> None:
        self._open = weakref.WeakValueDictionary[Path, OpenSegment]()

    def open(self, path: Path) -> OpenSegment:
        return self._open.get(path) or self._open.setdefault(path, OpenSegment(path))


Make = Callable[[Sequence[Placed], Any, SegmentCache], S]
"""Makes a shard from its segments in their order, the device, and the cache of the process that it is in."""


class Shards(Protocol[S_co]):
    def ask(self, method: Callable[..., T], *arguments: Any) -> list[T]:
        """`method(shard, *arguments)` of every shard, in any order. Several threads may call it at once."""


class _OneShard(Generic[S]):
    def __init__(self, shard: S) -> None:
        self._shard = shard

    def ask(self, method: Callable[..., T], *arguments: Any) -> list[T]:
        return [method(self._shard, *arguments)]


class ShardPlacement:
    """Places an index's segments in one shard in this process. A subclass spreads them over a cluster."""

    def __init__(self) -> None:
        self.cache = SegmentCache()

    def spread(self, make: Make[S], segments: Sequence[Placed], device: Any) -> Shards[S]:
        """Divide the segments among one or more shards, which last as long as the result does."""
        return _OneShard(make(segments, device, self.cache))

    def connect(self) -> None:
        """Start any processes now, and not at the first search."""

    def close(self) -> None:
        """End the processes that it has started."""
