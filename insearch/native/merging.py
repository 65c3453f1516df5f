"""Several `SignedIndex` files as one, a piece at a time. csrc/signed/merge.h has the method."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from insearch.errors import InputError
from insearch.native.arrayfile import Arrays, Pieces
from insearch.native.checks import whole_number
from insearch.native.device import CPU
from insearch.native.signed import DAMAGED, MOST_DOCUMENTS

PIECE_BYTES = 32 << 20
"""About how much of a merged array is held in memory at a time."""


class _Part(NamedTuple):
    load: Callable[[], Arrays]
    numbers: np.ndarray
    bases: np.ndarray

    def native(self) -> tuple[Any, ...]:
        return _segment(self.load()), self.numbers, self.bases


def merged(loads: Sequence[Callable[[], Arrays]], kept: Sequence[np.ndarray]) -> dict[str, np.ndarray | Pieces]:
    """What `SignedIndex` would make of each part's `kept` documents, for `save_arrays`.

    A part is loaded anew for each piece, so that the pages of a mapped one don't pile up in memory.
    """
    firsts = np.cumsum([0, *(mask.sum() for mask in kept)])
    whole_number("the number of documents", int(firsts[-1]), 0, MOST_DOCUMENTS)
    numbers = [
        np.where(mask, mask.cumsum() - 1 + at, -1).astype(np.int32) for mask, at in zip(kept, firsts, strict=False)
    ]
    directory, bases = _directory(loads, numbers)
    parts, starts = list(map(_Part, loads, numbers, bases)), directory["word_starts"][:-1]
    lengths = [_lengths(load())[mask] for load, mask in zip(loads, kept, strict=True)]
    size, short, long, wide = int(starts[-1]), np.dtype(np.uint16), np.dtype(np.uint32), np.dtype(np.uint64)
    if sum(int(some.sum()) for some in lengths) != size:
        raise InputError(DAMAGED)
    return {
        **directory,
        "posting_documents": Pieces(short, (size,), _by_word(parts, starts, CPU.module.copy_documents, short, 1)),
        "signatures": Pieces(wide, (size, 2), _by_word(parts, starts, CPU.module.copy_signatures, wide, 2)),
        "feature_starts": np.concatenate([[0], *lengths]).cumsum().astype(long),
        "feature_postings": Pieces(long, (size,), _by_document(parts, _postings)),
        "positions": Pieces(long, (size,), _by_document(parts, _positions)),
    }


def _segment(arrays: Arrays) -> Any:
    return CPU.module.SignedSegment(dict(arrays))


def _lengths(arrays: Arrays) -> np.ndarray:
    starts = arrays["feature_starts"]
    if (starts[1:] < starts[:-1]).any() or starts[-1] > len(arrays["positions"]):
        raise InputError(DAMAGED)
    return np.diff(starts)


def _directory(
    loads: Sequence[Callable[[], Arrays]], numbers: Sequence[np.ndarray]
) -> tuple[dict[str, np.ndarray], list[np.ndarray]]:
    """The merged directory, and where each part's share of each of its words begins."""
    own = [load()["words"][:-1].copy() for load in loads]
    words = np.sort(np.concatenate(own), kind="stable")
    words = words[np.append(True, words[1:] != words[:-1])[: len(words)]]
    sizes, frequencies = np.zeros((2, len(words)), np.uint32)
    shares = []
    for load, its_numbers, its_words in zip(loads, numbers, own, strict=True):
        postings, documents = CPU.module.count_kept(_segment(load()), its_numbers)
        slots = np.searchsorted(words, its_words).astype(np.int32)
        shares.append((slots, sizes[slots]))
        sizes[slots] += postings
        frequencies[slots] += documents
    starts, left = sizes.cumsum(dtype=np.uint32) - sizes, sizes > 0
    return {
        "words": np.append(words[left], np.uint32(0xFFFFFFFF)),
        "word_starts": np.append(starts[left], [sizes.sum()] * 2).astype(np.uint32),
        "frequencies": np.append(frequencies[left], np.uint32(0)),
    }, [starts[slots] + before for slots, before in shares]


def _stretches(starts: np.ndarray, item_bytes: int) -> Iterator[tuple[int, int]]:
    """Runs of the lists that `starts` bounds, of about PIECE_BYTES each."""
    cuts = np.searchsorted(starts, np.arange(0, int(starts[-1]), max(PIECE_BYTES // item_bytes, 1)))
    return itertools.pairwise(sorted({*cuts.tolist(), len(starts) - 1}))


def _by_word(
    parts: Sequence[_Part], starts: np.ndarray, copy: Callable[..., None], dtype: np.dtype, width: int
) -> Iterator[np.ndarray]:
    for begin, end in _stretches(starts, dtype.itemsize * width):
        piece = np.empty(int(starts[end] - starts[begin]) * width, dtype)
        for part in parts:
            copy(*part.native(), int(starts[begin]), piece)
        yield piece


def _by_document(parts: Sequence[_Part], read: Callable[[_Part, int, int], np.ndarray]) -> Iterator[np.ndarray]:
    for part in parts:
        starts = part.load()["feature_starts"].copy()
        for begin, end in _stretches(starts, 4):
            piece, kept = read(part, begin, end), part.numbers[begin:end] >= 0
            yield piece if kept.all() else piece[kept.repeat(np.diff(starts[begin : end + 1]))]


def _postings(part: _Part, begin: int, end: int) -> np.ndarray:
    return CPU.module.list_features(*part.native(), begin, end)


def _positions(part: _Part, begin: int, end: int) -> np.ndarray:
    arrays = part.load()
    return arrays["positions"][slice(*arrays["feature_starts"][[begin, end]])]
