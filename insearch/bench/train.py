"""Training of a vocabulary from RootSIFT descriptors; on a GPU, also at the size of the 2013 paper."""

import functools
import time
from collections.abc import Iterator

import numpy as np

from insearch.bench.descriptors import descriptors
from insearch.bench.measure import Row, Settings, time_of
from insearch.bench.neighbours import Truth, exact_search, faiss_has_gpu, faiss_peers
from insearch.native import kmeans
from insearch.native.device import Device
from insearch.native.vocabulary import Vocabulary

ITERATIONS = 5
PAPER_DESCRIPTORS, PAPER_WORDS, PAPER_ITERATIONS = 75_000_000, 1_000_000, 10


def run(settings: Settings) -> Iterator[Row]:
    count, words, queries = (16_000, 2048, 6000) if settings.quick else (2_000_000, 262_144, 200_000)
    data = descriptors(settings.pictures, count, queries)
    work = _work(data.collection, words, ITERATIONS, data.source)
    yield _ours(work, data.collection, words, ITERATIONS, settings.device)
    try:
        yield _faiss(work, data.collection, words, settings.device)
    except ImportError:
        yield Row(work, "faiss", note="not installed")
    if settings.device.name == "cuda" and not faiss_has_gpu():
        yield Row(work, "faiss-gpu", note="not installed")
    if settings.device.name == "cuda" and not settings.quick:
        many = _noisy_copies(data.collection, PAPER_DESCRIPTORS)
        work = _work(many, PAPER_WORDS, PAPER_ITERATIONS, f"noisy copies of {count:,} {data.source}")
        yield _ours(work, many, PAPER_WORDS, PAPER_ITERATIONS, settings.device)


def _work(collection: np.ndarray, words: int, iterations: int, source: str) -> str:
    return f"train {words:,} words in {iterations} iterations on {len(collection):,} {source}"


def _sample(collection: np.ndarray, count: int, seed: int) -> np.ndarray:
    return collection[np.random.default_rng(seed).choice(len(collection), min(count, len(collection)), replace=False)]


def _objective(centroids: np.ndarray, collection: np.ndarray, device: Device) -> str:
    """On the same sample for every method, which is large enough to tell 0.2% apart, by an all but exact search."""
    distances = Vocabulary(centroids, device=device).assign(_sample(collection, 200_000, seed=1), effort=8)[1]
    return f"objective {distances.mean(dtype=np.float64):.0f}"


def _ours(work: str, collection: np.ndarray, words: int, iterations: int, device: Device) -> Row:
    start = time.perf_counter()
    vocabulary = Vocabulary.train(collection, words, iterations=iterations, device=device)
    seconds = time.perf_counter() - start
    return Row(work, "insearch", seconds, len(collection), _objective(vocabulary.centroids, collection, device))


def _faiss(work: str, collection: np.ndarray, words: int, device: Device) -> Row:
    """faiss's k-means, with whichever index does an iteration soonest at the recall that our iterations have."""
    import faiss

    seeds = _sample(collection, words, seed=2)
    truth = Truth(seeds, _sample(collection, 2000, seed=3), exact_search(seeds, device)[1])
    ours = Vocabulary(seeds, device=device)
    recall = truth.recall(lambda batch: ours.assign(batch, effort=kmeans.EFFORT)[0][:, 0])
    peers = faiss_peers(
        truth, recall, collection[:: len(collection) // 16_000], device.name == "cuda" and faiss_has_gpu()
    )
    peer = min(peers, key=lambda peer: peer.seconds_to_add + peer.seconds_each * len(collection))
    peer.search()  # sets its parameters
    peer.index.reset()
    clustering = faiss.Clustering(collection.shape[1], words)
    clustering.niter, clustering.min_points_per_centroid = ITERATIONS, 1
    seconds = time_of(functools.partial(clustering.train, collection.astype(np.float32), peer.index))
    centroids = faiss.vector_to_array(clustering.centroids).reshape(words, -1)
    objective = _objective(centroids, collection, device)
    return Row(work, peer.name, seconds, len(collection), objective, note="the index's own training is not counted")


def _noisy_copies(collection: np.ndarray, count: int) -> np.ndarray:
    """The descriptors over and over, each time with other random values in the low four bits."""
    noise = np.random.default_rng(3).integers(0, 16, (len(collection) + count // len(collection), 128), np.uint8)
    copies = np.empty((count, 128), np.uint8)
    for number, start in enumerate(range(0, count, len(collection))):
        copy = copies[start : start + len(collection)]
        np.bitwise_xor(collection[: len(copy)], noise[number : number + len(copy)], out=copy)
    return copies
