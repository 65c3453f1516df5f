"""An inverted index whose postings carry a binary signature and a position. csrc/signed/signed.h has the method."""

import copy
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from insearch.errors import InputError
from insearch.native.arrayfile import Arrays
from insearch.native.checks import finite, numeric, whole_number
from insearch.native.device import CPU, Device, check_agreement, choose
from insearch.native.device_array import AnyArray, DeviceArray
from insearch.native.libraries import library_of

BITS = 128
"""The length of a signature, in bits."""
MOST_DOCUMENTS = 1 << 16
"""Document numbers take two bytes. A larger collection is several indexes, whose frequencies add up."""
PROJECTION_RANGE = 1 << 12
"""The largest magnitude of an entry of a `Signer`'s projection."""
DAMAGED = "the postings are damaged"


class Signer:
    """A signature is the signs of `projection` times a uint8 descriptor less its word's row of uint8 `origins`.

    The projection is int16, with BITS rows, and within PROJECTION_RANGE. Every device gives the same bits.
    """

    def __init__(self, origins: np.ndarray, projection: np.ndarray, device: str | Device) -> None:
        self._device = choose(device, self_check)
        self._native = self._device.module.Signer(*map(np.ascontiguousarray, (origins, projection)))

    def sign(self, descriptors: AnyArray, words: np.ndarray) -> np.ndarray:
        """The signatures (n, k, 16) of descriptors in their uint32 `words` (n, k), lowest bit first."""
        if isinstance(descriptors, DeviceArray) and self._device is not CPU:
            return self._native.sign_in_place(descriptors.lend(), words)
        return self._native.sign(descriptors, words)


def selective_kernel(radius: int, power: float) -> np.ndarray:
    """ASMK's table: at a Hamming distance h up to `radius`, (1 - 2 h / BITS) ** power; beyond it, nothing."""
    distances = np.arange(BITS + 1)
    return np.where(distances <= radius, np.maximum(1 - 2 * distances / BITS, 0) ** power, 0).astype(np.float32)


class Matches(NamedTuple):
    """Pairs of a probe and a stored feature. Those of the i-th document asked for are starts[i]:starts[i + 1]."""

    starts: np.ndarray
    probes: np.ndarray
    positions: np.ndarray
    weights: np.ndarray


class Probes:
    """A query: words, their signatures (n, 16 bytes) and weights, and the kernel's value at each Hamming distance.

    It is checked and ordered by word once, however many indexes it is put to. Results are of the library of
    `signatures`.
    """

    def __init__(self, words: Any, signatures: Any, weights: Any, kernel: Any) -> None:
        words = _unsigned("words", words, None)
        self.library = library_of(signatures)
        self.order = _by_word(words).astype(np.intp)
        self.words, self.signatures = words[self.order], _signatures(signatures, len(words)).take(self.order, axis=0)
        self.weights = finite("weights", numeric("weights", weights, len(words))).astype(np.float32)[self.order]
        self.kernel = finite("kernel", numeric("kernel", kernel, BITS + 1)).astype(np.float32)
        if (self.kernel < 0).any():
            raise InputError("kernel must not be negative")

    def weighed(self, weights: np.ndarray, kernel: np.ndarray, kept: np.ndarray | slice = slice(None)) -> Self:
        """The `kept` probes, with another kernel and with `weights` in the order of `self.words`, unchecked."""
        other = copy.copy(self)
        other.order, other.words, other.signatures = self.order[kept], self.words[kept], self.signatures[kept]
        other.weights, other.kernel = weights[kept].astype(np.float32), kernel
        return other

    def arrays(self) -> tuple[np.ndarray, ...]:
        """The probes' arrays, in the order that the bindings take them."""
        return self.words, self.signatures, self.weights, self.kernel


class SignedIndex:
    """Local features by word, for scoring, and by document, for verification and expansion.

    The features of document d are rows starts[d]:starts[d + 1] of `words`, `signatures` (n, 16 bytes) and `positions`
    (32 bits that the index doesn't interpret). A feature takes 26 bytes.
    """

    def __init__(
        self, starts: Any, words: Any, signatures: Any, positions: Any, *, device: str | Device = "auto"
    ) -> None:
        words = _unsigned("words", words, None)
        starts = _unsigned("starts", starts, None).astype(np.int64)
        if not 1 <= len(starts) <= MOST_DOCUMENTS + 1:
            raise InputError(f"starts must describe from 0 to {MOST_DOCUMENTS} documents, not {len(starts) - 1}")
        if starts[0] != 0 or starts[-1] != len(words) or (np.diff(starts) < 0).any():
            raise InputError(f"starts must rise from 0 to the number of words, {len(words)}")
        signatures, positions = _signatures(signatures, len(words)), _unsigned("positions", positions, len(words))
        self._arrays: Arrays = _invert(starts, words, signatures, positions)
        self._device = choose(device, self_check)

    @classmethod
    def from_arrays(cls, arrays: Arrays, *, device: str | Device = "auto") -> Self:
        """The index whose `arrays()` these are, without a copy."""
        index = cls.__new__(cls)
        index._arrays, index._device = arrays, choose(device, self_check)
        return index

    def arrays(self) -> Arrays:
        """The whole index, for `save_arrays`. csrc/signed/signed.h describes each array."""
        return self._arrays

    def __len__(self) -> int:
        return len(self._arrays["feature_starts"]) - 1

    @property
    def lengths(self) -> np.ndarray:
        """The number of features of each document."""
        return np.diff(self._arrays["feature_starts"])

    def frequencies(self, words: Any) -> Any:
        """The number of documents that hold each of `words`."""
        library, directory = library_of(words), self._arrays["words"]  # which ends in an empty sentinel
        words = library.to_host(words)
        slots = np.searchsorted(directory[:-1], words.astype(np.uint32, copy=False))
        return library.from_host(self._arrays["frequencies"][slots] * (directory[slots] == words))

    def features(self, first: int, count: int = 1) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The words, signatures and positions of `count` documents, ordered by document and then by word."""
        arrays, first = self._arrays, whole_number("first", first, 0, len(self))
        rows = slice(*arrays["feature_starts"][[first, first + whole_number("count", count, 0, len(self) - first)]])
        postings = arrays["feature_postings"][rows]
        words = _taken(arrays["words"], np.searchsorted(arrays["word_starts"], postings, side="right") - 1)
        return words, _taken(arrays["signatures"], postings).view(np.uint8), arrays["positions"][rows]

    def gather(self, documents: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The `starts`, signatures (uint64 pairs) and positions of any documents, one after another."""
        bounds = self._arrays["feature_starts"]
        firsts, lasts = bounds[documents].astype(np.int64), bounds[documents + 1].astype(np.int64)
        if ((firsts < 0) | (lasts < firsts) | (lasts > len(self._arrays["positions"]))).any():
            raise InputError(DAMAGED)
        starts = np.concatenate([[0], lasts - firsts]).cumsum()
        rows = np.arange(starts[-1]) + np.repeat(firsts - starts[:-1], lasts - firsts)
        signatures = _taken(self._arrays["signatures"], self._arrays["feature_postings"].take(rows))
        return starts, signatures, self._arrays["positions"].take(rows)

    def score(self, probes: Probes) -> Any:
        """The selective match kernel between the query and every document, not normalised."""
        return self._alone.score(probes)

    def match(self, probes: Probes, documents: Any) -> Matches:
        """The pairs that make up the score of each of `documents`."""
        return self._alone.match(probes, documents)

    @functools.cached_property
    def _segment(self) -> Any:
        return self._device.module.SignedSegment(dict(self._arrays))

    @functools.cached_property
    def _alone(self) -> "SignedGroup":
        return SignedGroup([self])


class SignedGroup:
    """One or more indexes of one device as one collection, whose documents are numbered through.

    The first search puts each index on the GPU that fits and isn't there yet. It stays until the index and its groups
    are gone.
    """

    def __init__(self, indexes: Sequence[SignedIndex]) -> None:
        self._device, self._size = indexes[0]._device, sum(map(len, indexes))
        self._segments = [index._segment for index in indexes]

    def __len__(self) -> int:
        return self._size

    @property
    def resident(self) -> int:
        """The number of indexes that are on the GPU."""
        return int(self._native.resident)

    def frequencies(self, words: np.ndarray) -> np.ndarray:
        """The number of documents that hold each of `words`. It is fastest if they rise."""
        return self._native.frequencies(_unsigned("words", words, None))

    def score(self, probes: Probes) -> Any:
        return probes.library.from_host(self._native.score(*probes.arrays()))

    def match(self, probes: Probes, documents: Any) -> Matches:
        documents = _unsigned("documents", documents, None)
        if (documents >= len(self)).any():
            raise InputError(f"documents must be below {len(self)}, not {documents.max()}")
        starts, pairs, positions, weights = self._native.match(*probes.arrays(), documents)
        return Matches(*map(probes.library.from_host, (starts, probes.order[pairs], positions, weights)))

    @functools.cached_property
    def _native(self) -> Any:
        return self._device.module.SignedGroup(self._segments)


def _taken(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`array[rows]`, where `rows` may be damaged: they come from an array too large to verify at every load."""
    try:
        return array.take(rows, axis=0)
    except IndexError:
        raise InputError(DAMAGED) from None


def _unsigned(name: str, values: Any, length: int | None) -> np.ndarray:
    array = numeric(name, values, length)
    if array.dtype != np.uint32 and array.size and (array.dtype.kind == "f" or array.min() < 0 or array.max() >> 32):
        raise InputError(f"{name} must be whole numbers from 0 to 2**32 - 1")
    return array.astype(np.uint32, copy=False)


def _signatures(values: Any, length: int) -> np.ndarray:
    array = numeric("signatures", values, length, BITS // 8)
    if array.dtype != np.uint8:
        raise InputError(f"signatures must be uint8, as numpy.packbits gives them, not {array.dtype}")
    return np.ascontiguousarray(array).view(np.uint64)


def _by_word(words: np.ndarray) -> np.ndarray:
    """A stable argsort, as uint32. Sorting word and row as one number is several times faster."""
    keys = np.left_shift(words, 32, dtype=np.uint64)
    keys |= np.arange(len(words), dtype=np.uint32)
    keys.sort()
    return keys.astype(np.uint32)


def _invert(starts: np.ndarray, words: np.ndarray, signatures: np.ndarray, positions: np.ndarray) -> Arrays:
    words = words[rows := _by_word(words)]
    documents = np.repeat(np.arange(len(starts) - 1).astype(np.uint16), np.diff(starts))[rows]
    new_word, new_pair = np.ones((2, len(words)), bool)
    new_word[1:] = words[1:] != words[:-1]
    new_pair[1:] = new_word[1:] | (documents[1:] != documents[:-1])
    word_starts = np.flatnonzero(new_word)
    by_document = np.argsort(documents, kind="stable").astype(np.uint32)
    return {
        "words": np.append(words[word_starts], np.uint32(0xFFFFFFFF)),
        "word_starts": np.append(word_starts, [len(words)] * 2).astype(np.uint32),
        "frequencies": np.append(np.add.reduceat(new_pair, word_starts, dtype=np.uint32), np.uint32(0)),
        "posting_documents": documents,
        "signatures": signatures.take(rows, axis=0),
        "feature_starts": starts.astype(np.uint32),
        "feature_postings": by_document,
        "positions": positions[rows[by_document]],
    }


def self_check(gpu: Device) -> None:
    """Score a small random index, and sign some descriptors, on `gpu` and on the CPU."""
    random = np.random.default_rng(0)
    words, signatures = random.integers(8, size=2000), random.integers(256, size=(2000, BITS // 8), dtype=np.uint8)
    arrays = SignedIndex(np.arange(0, 2001, 100), words, signatures, words, device=CPU).arrays()
    probes = Probes(words[:20], signatures[:20], random.random(20), selective_kernel(60, 1))
    check_agreement("scores", gpu, lambda on: SignedIndex.from_arrays(arrays, device=on).score(probes), 1e-4)
    projection = random.integers(-PROJECTION_RANGE, PROJECTION_RANGE, (BITS, BITS // 8), np.int16)
    given = signatures[:50], words[:50, None].astype(np.uint32)
    check_agreement("signatures", gpu, lambda on: Signer(signatures[:8], projection, on).sign(*given))
