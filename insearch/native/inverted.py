"""Tf-idf cosine search over compressed postings. docs/reference/kernels.md is the manual."""

import itertools
import os
import zlib
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from insearch.errors import DeviceError, InputError, StoreError
from insearch.native.arrayfile import Arrays, load_arrays, save_arrays
from insearch.native.checks import finite, numeric, readable, whole_number
from insearch.native.device import CPU, Device, choose
from insearch.native.libraries import library_of

MOST_DOCUMENTS = 250_000_000
MOST_WORDS = 2**28
MOST_COUNT = 1e20
"""The limits on an index's documents and words, and on one word's count in one document."""
MOST_RESULTS = 2**31
"""The limit on queries times k in one call."""

_FORMAT = 1
_OWN_STATISTICS = -1
"""Stands in the header for the checksum of `Statistics`, where the norms come from the index's own frequencies."""
_LISTS = {"words": np.uint32, "frequencies": np.uint32, "offsets": np.uint64, "lists": np.uint8}
_TILES = (4096, 8192, 16384, 32768, 65536)
"""The numbers of documents that may be scored together, in one tile."""
_RUN_LENGTH = 256
"""How many postings an average word should have in one tile."""
_POSTINGS_A_STEP = 1 << 22


class Statistics:
    """What idf is made from: a collection's number of documents, and how many of them hold each word."""

    def __init__(self, documents: int, frequencies: Any) -> None:
        self.documents = whole_number("documents", documents, 0, 2**32 - 1)
        given = finite("frequencies", numeric("frequencies", frequencies, None))
        if given.size and not 0 <= given.min() <= given.max() <= self.documents:
            raise InputError(f"frequencies must be from 0 to {documents}, not {given.min()} to {given.max()}")
        self.frequencies = given.astype(np.uint32)
        if not np.array_equal(self.frequencies, given):
            raise InputError("frequencies must be whole numbers; round them first")
        self.frequencies.flags.writeable = False
        self.checksum = zlib.crc32(self.frequencies.data, self.documents)


class InvertedIndex:
    """Documents as bags of words, ranked by the cosine of count * ln(N / df).

    `counts` is a SciPy sparse matrix, documents x words. N and df are its own, unless it is one segment of a
    collection with these `statistics`. An index never changes, and any number of threads may search it.
    """

    def __init__(self, counts: Any, *, statistics: Statistics | None = None, device: str | Device = "auto") -> None:
        device = choose(device, self_check)
        self._open(_build([counts], statistics), statistics, device)

    @classmethod
    def from_blocks(
        cls, blocks: Iterable[Any], *, statistics: Statistics | None = None, device: str | Device = "auto"
    ) -> Self:
        """The index of these sparse matrices, one below the other. Only one is held at a time."""
        if not isinstance(blocks, Iterable):
            raise InputError(f"blocks must be an iterable of sparse matrices, not {type(blocks).__name__}")
        device = choose(device, self_check)
        return cls.from_arrays(_build(blocks, statistics), statistics=statistics, device=device)

    @classmethod
    def from_arrays(
        cls, arrays: Arrays, *, statistics: Statistics | None = None, device: str | Device = "auto"
    ) -> Self:
        """The index whose `arrays()` these are, without a copy. Norms made from other statistics are made anew."""
        index = cls.__new__(cls)
        index._open(arrays, statistics, choose(device, self_check))
        return index

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], *, statistics: Statistics | None = None, device: str | Device = "auto"
    ) -> Self:
        """Memory-map a file that `save` wrote."""
        try:
            return cls.from_arrays(load_arrays(path), statistics=statistics, device=device)
        except _UnsoundError as error:
            raise StoreError(f"can't read {path}: {error}") from error

    def _open(self, arrays: Arrays, statistics: Statistics | None, device: Device) -> None:
        documents, words, tile, made_from = _header(arrays)
        _check_statistics(statistics, words)
        checksum = statistics.checksum if statistics else _OWN_STATISTICS
        lists = {name: arrays[name] for name in _LISTS}
        try:
            self._native = device.module.InvertedIndex(
                documents,
                words,
                tile,
                *lists.values(),
                statistics.documents if statistics else documents,
                statistics.frequencies if statistics else None,
                arrays.get("inverse_norms") if made_from == checksum else None,
            )
        except InputError as error:
            raise _UnsoundError(str(error)) from error
        self.device = device
        self.shape = (documents, words)
        header = np.array([_FORMAT, documents, words, tile, checksum], np.int64)
        self._arrays = {"header": header, **lists, "inverse_norms": self._native.inverse_norms}

    def search(self, queries: Any, k: int = 1000) -> tuple[Any, Any]:
        """The k best documents for each row of `queries`, and their scores: int64 and float32 of shape (n, k).

        Best first, and equal scores by document number. After a row's last match come document -1 and score 0.
        """
        library, queries = library_of(queries), _csr("queries", queries, self.shape[1])
        k = whole_number("k", k, 1, MOST_RESULTS // max(queries.shape[0], 1))
        documents, scores = self._native.search(*_rows("queries", queries, 0, queries.shape[0]), k)
        return library.from_host(documents), library.from_host(scores)

    @property
    def frequencies(self) -> np.ndarray:
        """For each word, the number of this index's documents that hold it."""
        frequencies = np.zeros(self.shape[1], np.int64)
        frequencies[self._arrays["words"]] = self._arrays["frequencies"]
        return frequencies

    @property
    def nbytes(self) -> int:
        """The size of the postings with their directory and norms."""
        return sum(array.nbytes for array in self._arrays.values())

    def arrays(self) -> dict[str, np.ndarray]:
        """All that `from_arrays` needs, as read-only views."""
        return {name: np.broadcast_to(array, array.shape) for name, array in self._arrays.items()}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the index to one file."""
        save_arrays(path, self._arrays)


class _UnsoundError(InputError):
    """The arrays aren't those of an index."""


def _header(arrays: Arrays) -> tuple[int, int, int, int]:
    """Documents, words, documents in a tile, and the checksum of the statistics that made the norms."""
    types = {"header": np.int64, **_LISTS} | ({"inverse_norms": np.float32} if "inverse_norms" in arrays else {})
    for name, dtype in types.items():
        if name not in arrays or arrays[name].dtype != dtype or arrays[name].ndim != 1:
            raise _UnsoundError(f"this is no inverted index: it needs a flat {dtype.__name__} array {name!r}")
    header = arrays["header"].tolist()
    if len(header) != 5 or header[0] != _FORMAT:
        raise _UnsoundError(f"the inverted index isn't in format {_FORMAT}; upgrade insearch or build it again")
    if not (0 <= header[1] <= MOST_DOCUMENTS and 0 <= header[2] <= MOST_WORDS):
        raise _UnsoundError(f"the inverted index claims {header[1]} documents of {header[2]} words; build it again")
    return header[1], header[2], header[3], header[4]


def _check_statistics(statistics: Statistics | None, words: int) -> None:
    if statistics is not None and not isinstance(statistics, Statistics):
        raise InputError(f"statistics must be Statistics(documents, frequencies), not {type(statistics).__name__}")
    if statistics and len(statistics.frequencies) != words:
        raise InputError(f"statistics must have {words} frequencies, one a word, not {len(statistics.frequencies)}")


def _csr(name: str, matrix: Any, words: int | None) -> Any:
    """`matrix` in CSR form, if it has this many columns. A flat array is one row."""
    import scipy.sparse

    with readable(name):
        matrix = library_of(matrix).to_scipy(matrix)
    if not scipy.sparse.issparse(matrix):
        if not isinstance(matrix, np.ndarray):
            raise InputError(f"{name} must be a SciPy sparse matrix or a NumPy array, not {type(matrix).__name__}")
        matrix = numeric(name, matrix, *matrix.shape)
        matrix = matrix.astype(np.promote_types(matrix.dtype, np.float32), copy=False)
    if matrix.ndim == 1:
        matrix = matrix.reshape(1, matrix.shape[0])
    if matrix.ndim != 2 or words not in (None, matrix.shape[1]):
        raise InputError(f"{name} must have shape (any, {'any' if words is None else words}), not {matrix.shape}")
    if matrix.shape[0] > MOST_DOCUMENTS or matrix.shape[1] > MOST_WORDS:
        raise InputError(f"{name} may have shape ({MOST_DOCUMENTS}, {MOST_WORDS}) at most, not {matrix.shape}")
    return matrix if getattr(matrix, "format", None) == "csr" else scipy.sparse.csr_array(matrix)


def _rows(name: str, matrix: Any, first: int, end: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """These rows of a CSR matrix, in the types that the kernels take."""
    starts = matrix.indptr[first : end + 1].astype(np.int64)
    span = slice(starts[0], starts[-1])
    counts, words = numeric(name, matrix.data[span], None), matrix.indices[span]
    if counts.size:
        least, most = float(counts.min()), float(counts.max())
        if not 0 <= least <= most <= MOST_COUNT:
            raise InputError(f"{name} must hold numbers from 0 to {MOST_COUNT:g}, not {least if least < 0 else most:g}")
    if words.dtype != np.int32:
        words = words.clip(-1, MOST_WORDS).astype(np.int32)
    return starts - starts[0], words, counts.astype(np.float32, copy=False)


def _tile(block: Any) -> int:
    """The smallest tile in which an average word has a long run. Small tiles fit the cache and divide evenly."""
    cells = block.shape[0] * block.shape[1]
    return next((tile for tile in _TILES if tile * block.nnz > _RUN_LENGTH * cells), _TILES[-1])


def _build(blocks: Iterable[Any], statistics: Statistics | None) -> dict[str, np.ndarray]:
    """The arrays of an index, all but its norms."""
    builder, documents, words, tile = None, 0, None, 0
    for given in blocks:
        block = _csr("counts", given, words)
        if builder is None:
            words, tile = block.shape[1], _tile(block)
            _check_statistics(statistics, words)
            builder = CPU.module.InvertedBuilder(words, tile)
        rows = block.shape[0]
        documents = whole_number("the number of documents", documents + rows, 0, MOST_DOCUMENTS)
        cuts = np.searchsorted(block.indptr, np.arange(_POSTINGS_A_STEP, block.nnz, _POSTINGS_A_STEP))
        for first, end in itertools.pairwise([0, *cuts, rows]):
            builder.add(*_rows("counts", block, first, end))
        del given, block
    if builder is None:
        raise InputError("blocks is empty; give at least one sparse matrix")
    return {"header": np.array([_FORMAT, documents, words, tile, _OWN_STATISTICS], np.int64), **builder.finish()}


def self_check(gpu: Device) -> None:
    """Raise `DeviceError` unless `gpu` scores a small index, with every kind of run, as the CPU does."""
    documents, words, k = 5000, 24, 20
    random = np.random.default_rng(0)
    counts = random.integers(1, 5, (documents, words)) * (random.random((documents, words)) < 0.7 ** np.arange(words))
    counts = np.where(np.arange(words) % 5 == 4, counts / 3, counts).astype(np.float32)
    columns = np.tile(np.arange(words, dtype=np.int32), documents)
    builder = CPU.module.InvertedBuilder(words, _TILES[0])
    builder.add(np.arange(documents + 1) * words, columns, counts.ravel())
    arrays = {"header": np.array([_FORMAT, documents, words, _TILES[0], _OWN_STATISTICS]), **builder.finish()}
    queries = (np.arange(3) * words, columns, random.random(2 * words, np.float32))
    found, scores = InvertedIndex.from_arrays(arrays, device=gpu)._native.search(*queries, k)
    ranking, expected = InvertedIndex.from_arrays(arrays, device=CPU)._native.search(*queries, documents)
    same_documents = (ranking[:, None] == found[..., None]) & np.isclose(expected[:, None], scores[..., None])
    if not (np.allclose(scores, expected[:, :k]) and same_documents.any(axis=2).all()):
        raise DeviceError("the GPU's scores of an inverted index differ from the CPU's")
