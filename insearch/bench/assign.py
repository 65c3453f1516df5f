"""Assignment of RootSIFT descriptors to a million words: in bulk, and one picture at a time from a mapped file."""

import itertools
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from insearch.bench.descriptors import descriptors
from insearch.bench.measure import Row, Settings, timed
from insearch.bench.neighbours import (
    Search,
    Truth,
    exact_search,
    faiss_has_gpu,
    faiss_peers,
    flann_search,
    least_setting,
)
from insearch.native.vocabulary import Vocabulary

PICTURE = 1500
"""The descriptors of one picture, as many as `words` extracts by default."""
FLANN_TREES = 8


@dataclass(frozen=True)
class _Work:
    truth: Truth
    queries: np.ndarray
    """The descriptors to assign, one picture's after another's."""
    source: str

    def bulk(
        self, method: str, search: Search | None, count: int = 1, memory: int | None = None, note: str = ""
    ) -> Row:
        """`count` descriptors in one call; the queries are repeated if they are fewer."""
        work = f"assign {self.source} to {len(self.truth.centroids):,} words"
        if search is None:
            return Row(work, method, note=note)
        batch = np.resize(self.queries, (count, self.queries.shape[1]))
        seconds = timed(lambda: search(batch), repeats=3)
        return Row(work, method, seconds, count, f"recall@1 {self.truth.recall(search):.3f}", memory, note)

    def picture(self, method: str, search: Search, memory: int | None = None) -> Row:
        """Another picture in each call, so that the cache doesn't hold its words."""
        pictures = itertools.cycle(np.split(self.queries, range(PICTURE, len(self.queries), PICTURE))[:-1])
        seconds = timed(lambda: search(next(pictures)), repeats=15)
        work = f"assign one picture's {PICTURE:,} descriptors to {len(self.truth.centroids):,} words"
        return Row(work, method, seconds, PICTURE, f"recall@1 {self.truth.recall(search):.3f}", memory)


def run(settings: Settings) -> Iterator[Row]:
    words, queries, checked = (8000, 6000, 500) if settings.quick else (1_000_000, 200_000, 3000)
    data = descriptors(settings.pictures, 2 * words, queries)
    centroids = data.collection[::2]
    exact_name, exact = exact_search(centroids, settings.device)
    work = _Work(Truth(centroids, data.queries[:: queries // checked], exact), data.queries, data.source)
    on_gpu = settings.device.name == "cuda"

    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "vocabulary"
        Vocabulary(centroids, device="cpu").save(file)
        vocabulary, size = Vocabulary.load(file, device=settings.device), file.stat().st_size

        def ours(batch: np.ndarray) -> np.ndarray:
            return vocabulary.assign(batch)[0][:, 0]

        recall = work.truth.recall(ours)
        yield work.bulk("insearch", ours, 50 * queries if on_gpu else queries, size)
        pictures = [work.picture("insearch, from a mapped file", ours, size)]

    with_gpu = on_gpu and faiss_has_gpu()
    try:
        for peer in faiss_peers(work.truth, recall, data.queries[: queries // 20], with_gpu):
            yield work.bulk(peer.name, peer.search(), queries if with_gpu else queries // 5)
            pictures.append(work.picture(peer.name, peer.search()))
    except ImportError:
        yield work.bulk("faiss", None, note="not installed")
    if on_gpu and not with_gpu:
        yield work.bulk("faiss-gpu", None, note="not installed")
    if not on_gpu:
        yield _flann(replace(work, truth=Truth(centroids, work.truth.descriptors[::3], exact)), recall)  # it is slow
    yield work.bulk(exact_name, exact, queries // (2 if on_gpu else 200))
    yield from pictures


def _flann(work: _Work, recall: float) -> Row:
    search_at = flann_search(work.truth.centroids, FLANN_TREES)
    checks = least_setting(search_at, work.truth, recall, 64, 2**15)
    if checks is None:
        return work.bulk("FLANN", None, note=f"doesn't reach recall {recall:.3f}")
    return work.bulk(f"FLANN, {FLANN_TREES} trees, {checks} checks", search_at(checks), len(work.queries) // 200)
