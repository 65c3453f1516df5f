"""Tf-idf scoring with top-k, beside SciPy and, on a GPU, cuSPARSE.

Every timed query is a different one. The peers are given only the columns that the queries touch, as float32 that is
already weighted and normalised: the whole matrix would take them 12 GB, and the other columns are never read.
"""

import functools
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from insearch.bench.measure import Row, Settings, time_of, timed, torch_on_gpu
from insearch.native.device import Device, threads
from insearch.native.inverted import InvertedIndex

LENGTH = 1000
"""How many words are drawn for a document or a query."""
K = 1000
BLOCK = 10_000
"""How many documents are drawn at a time."""
PEER_NOTE = "holds only the queries' columns"


@dataclass(frozen=True)
class RandomCorpus:
    documents: int
    words: int
    zipf: bool
    """Whether a word's frequency is inverse to its rank; otherwise all are equally likely."""
    queries: int
    """How many the peers answer."""

    def __str__(self) -> str:
        return f"{self.documents:,} documents, {self.words:,} {'Zipf' if self.zipf else 'uniform'} words"

    def draw(self, rows: int, seed: int) -> Any:
        """A sparse matrix of word counts, with this many random rows."""
        random = np.random.default_rng(seed)
        if self.zipf:
            words = (self.words ** random.random(rows * LENGTH, np.float32)).astype(np.int32) - 1
        else:
            words = random.integers(0, self.words, rows * LENGTH, np.int32)
        words.reshape(rows, LENGTH).sort()
        starts = np.arange(rows + 1, dtype=np.int32) * LENGTH
        counts = scipy.sparse.csr_array((np.ones(len(words), np.float32), words, starts), shape=(rows, self.words))
        counts.sum_duplicates()
        return counts

    def draw_queries(self, rows: int, seed: int) -> Any:
        return self.draw(rows, 10**6 + seed)

    def seeds(self) -> range:
        """The random seed of each block of documents."""
        return range(self.documents // BLOCK)

    def index(self, device: Device) -> tuple[InvertedIndex, float]:
        """The index, and the seconds that it took without the drawing."""
        drawing = 0.0

        def blocks(pool: Executor) -> Iterator[Any]:
            nonlocal drawing
            for first in self.seeds()[:: workers()]:
                start = time.perf_counter()
                drawn = list(pool.map(functools.partial(self.draw, BLOCK), self.seeds()[first : first + workers()]))
                drawing += time.perf_counter() - start
                yield from drawn

        start = time.perf_counter()
        with ThreadPoolExecutor(workers()) as pool:
            index = InvertedIndex.from_blocks(blocks(pool), device=device)
        return index, time.perf_counter() - start - drawing


def workers() -> int:
    """How many threads draw blocks. Each block takes some 200 MB."""
    return min(threads(), 12)


@dataclass(frozen=True)
class Weighted:
    """Unit tf-idf vectors, cut down to the queries' words: the documents as CSC, and the queries as CSR."""

    documents: Any
    queries: Any

    @classmethod
    def of(cls, collection: RandomCorpus, queries: Any, frequencies: np.ndarray) -> "Weighted":
        idf = np.log(collection.documents / np.where(frequencies, frequencies, collection.documents)).astype(np.float32)
        touched = np.unique(queries.indices)

        def weigh(counts: Any) -> Any:
            values = counts.data * idf[counts.indices]
            norms = np.sqrt(np.add.reduceat(values * values, counts.indptr[:-1]))
            counts.data = values
            kept = counts[:, touched]
            kept.data /= np.repeat(norms, np.diff(kept.indptr))
            return kept

        with ThreadPoolExecutor(workers()) as pool:
            blocks = pool.map(lambda seed: weigh(collection.draw(BLOCK, seed)), collection.seeds())
            return cls(scipy.sparse.vstack(list(blocks)).tocsc(), weigh(queries.copy()))

    def query(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        span = slice(*self.queries.indptr[row : row + 2])
        return self.queries.indices[span], self.queries.data[span]

    def scores(self, row: int) -> np.ndarray:
        words, weights = self.query(row)
        return self.documents[:, words] @ weights

    def search(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        scores = self.scores(row)
        best = np.argpartition(scores, -K)[-K:]
        best = best[np.argsort(-scores[best])]
        return best, scores[best]

    def error(self, documents: np.ndarray, scores: np.ndarray) -> str:
        """How far results are from SciPy's scores for the same documents, and from its scores at the same ranks."""
        worst = 0.0
        for row in range(min(len(documents), self.queries.shape[0])):
            truth = self.scores(row)
            for expected in (truth[documents[row]], np.sort(truth)[: -K - 1 : -1]):
                worst = max(worst, np.abs(scores[row] / expected - 1).max())
        return f"scores within {worst:.0e} of SciPy's"


def median_seconds(work: Callable[[int], object], calls: int) -> float:
    """The median time of work(1) ... work(calls - 1), after work(0)."""
    return statistics.median([time_of(functools.partial(work, call)) for call in range(calls)][1:])


def with_cusparse(work: str, weighted: Weighted) -> Iterator[Row]:
    """Each way of using cuSPARSE, with torch's top-k, from host arrays to host arrays."""
    if (torch := torch_on_gpu()) is None:
        yield Row(work, "cuSPARSE", note="needs torch with CUDA")
        return
    warnings.filterwarnings("ignore", "Sparse", UserWarning)  # torch calls its sparse tensors beta

    def on_gpu(matrix: Any) -> Any:
        parts = (matrix.indptr.astype(np.int32), matrix.indices.astype(np.int32), matrix.data)
        return torch.sparse_csr_tensor(*(torch.from_numpy(part).cuda() for part in parts), size=matrix.shape)

    def best(scores: Any) -> tuple[np.ndarray, np.ndarray]:
        values, documents = scores.topk(K)
        return documents.cpu().numpy(), values.cpu().numpy()

    by_word, by_document = on_gpu(weighted.documents.T), on_gpu(weighted.documents.tocsr())
    ways = {
        "cuSPARSE SpGEMM": lambda queries: best((on_gpu(queries) @ by_word).to_dense()),
        "cuSPARSE SpMM": lambda queries: best((by_document @ on_gpu(queries).to_dense().T.contiguous()).T),
    }
    queries = weighted.queries
    for name, way in ways.items():
        try:
            seconds = timed(functools.partial(way, queries))
            yield Row(work, name, seconds, queries.shape[0], weighted.error(*way(queries)), note=PEER_NOTE)
        except RuntimeError as error:
            yield Row(work, name, note=str(error).splitlines()[0])


def compare(collection: RandomCorpus, settings: Settings) -> Iterator[Row]:
    index, seconds = collection.index(settings.device)
    postings = int(index.frequencies.sum())
    size = f"{index.nbytes / postings:.2f} bytes a posting"
    yield Row(f"indexing postings of {collection}", "insearch", seconds, postings, memory=index.nbytes, note=size)

    queries = collection.draw_queries(collection.queries, 0)
    weighted = Weighted.of(collection, queries, index.frequencies)
    rows = [queries[[row]] for row in range(collection.queries)]
    ours = median_seconds(lambda row: index.search(rows[row], K), len(rows))
    theirs = median_seconds(weighted.search, len(rows))
    error = weighted.error(*index.search(queries, K))
    work = f"one query, top {K:,} of {collection}"
    yield Row(work, "insearch", ours, quality=error, memory=index.nbytes, note=size)
    yield Row(work, "SciPy", theirs, memory=8 * postings, note=PEER_NOTE)

    on_gpu = settings.device.name == "cuda"
    count = 4096 if on_gpu else 2 * collection.queries
    batches = [collection.draw_queries(count, seed) for seed in range(1, 7)]
    work = f"batches of queries, top {K:,} of {collection}"
    yield Row(work, "insearch", median_seconds(lambda i: index.search(batches[i], K), len(batches)), count, error)
    yield Row(work, "SciPy", theirs, note="one by one, which is its fastest")
    if on_gpu:
        yield from with_cusparse(work, weighted)


def run(settings: Settings) -> Iterator[Row]:
    if settings.quick:
        collections = [RandomCorpus(60_000, 65_536, False, 16)]
    else:
        collections = [
            RandomCorpus(1_500_000, 1_000_000, False, 128),
            RandomCorpus(150_000, 1_000_000, True, 16),
            RandomCorpus(100_000, 16_384, False, 16),
        ]
    for collection in collections:
        yield from compare(collection, settings)
