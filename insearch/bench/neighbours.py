"""The peers' nearest-neighbour searches, and the sweep that finds their fastest settings at a given recall."""

import functools
import importlib
import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from insearch.bench.measure import time_of, torch_on_gpu
from insearch.native.device import Device, threads

Search = Callable[[np.ndarray], np.ndarray]
"""From descriptors to the nearest word of each."""


def exact_search(centroids: np.ndarray, device: Device) -> tuple[str, Search]:
    """Brute force by matrix products, and its name: in torch on a GPU if that is installed, and otherwise in NumPy."""
    if device.name == "cuda" and (torch := torch_on_gpu()):
        return "exact, torch on the GPU", _torch_search(torch, centroids)
    return "exact, NumPy", functools.partial(_numpy_search, centroids)


def _numpy_search(centroids: np.ndarray, descriptors: np.ndarray) -> np.ndarray:
    doubled, rows = -2 * descriptors.astype(np.float32), np.arange(len(descriptors))
    nearest, least = np.zeros(len(descriptors), np.int64), np.full(len(descriptors), np.inf, np.float32)
    for start in range(0, len(centroids), 2048):
        block = centroids[start : start + 2048].astype(np.float32)
        scores = doubled @ block.T
        scores += np.square(block).sum(axis=1)
        best = scores.argmin(axis=1)
        nearest = np.where(scores[rows, best] < least, start + best, nearest)
        least = np.minimum(scores[rows, best], least)
    return nearest


def _torch_search(torch: Any, centroids: np.ndarray) -> Search:
    words = torch.tensor(centroids, device="cuda").float()
    norms = words.square().sum(dim=1)

    def search(descriptors: np.ndarray) -> np.ndarray:
        torch.set_float32_matmul_precision("high")  # tensor cores; they hold uint8 values exactly
        batches = torch.tensor(descriptors, device="cuda").float().split(512)
        nearest = [torch.addmm(norms, batch, words.T, alpha=-2).argmin(dim=1) for batch in batches]
        return torch.cat(nearest).cpu().numpy()

    return search


def squared_distances(centroids: np.ndarray, descriptors: np.ndarray, words: np.ndarray) -> np.ndarray:
    return np.square(centroids[words].astype(np.float32) - descriptors).sum(axis=1)


class Truth:
    """Some descriptors, and how far each is from its nearest word."""

    def __init__(self, centroids: np.ndarray, descriptors: np.ndarray, exact: Search) -> None:
        self.centroids, self.descriptors = centroids, descriptors
        self.distances = squared_distances(centroids, descriptors, exact(descriptors))

    def recall(self, search: Search) -> float:
        found = squared_distances(self.centroids, self.descriptors, search(self.descriptors))
        return float(np.mean(found <= self.distances))


def least_setting(search_at: Callable[[int], Search], truth: Truth, recall: float, low: int, high: int) -> int | None:
    """The least setting from `low` to `high`, to within 5%, at which a search reaches `recall`."""
    failing, passing = low - 1, low
    while truth.recall(search_at(passing)) < recall:
        if passing >= high:
            return None
        failing, passing = passing, 2 * passing
    while passing > max(failing + 1, 1.05 * failing):
        middle = (failing + passing) // 2
        failing, passing = (middle, passing) if truth.recall(search_at(middle)) < recall else (failing, middle)
    return passing


@dataclass(frozen=True)
class FaissPeer:
    """A faiss index with the parameters that made it fastest."""

    factory: str
    index: Any
    parameters: str
    seconds_to_add: float
    seconds_each: float
    on_gpu: bool = False

    @property
    def name(self) -> str:
        return f"faiss{'-gpu' if self.on_gpu else ''} {self.factory} {self.parameters}".strip()

    def search(self) -> Search:
        return _faiss_search(self.index, self.on_gpu, self.parameters)


def _faiss_search(index: Any, on_gpu: bool, parameters: str) -> Search:
    faiss: Any = importlib.import_module("faiss")  # its type stubs lack the GPU, and the form that takes text
    if parameters:
        (faiss.GpuParameterSpace() if on_gpu else faiss.ParameterSpace()).set_index_parameters(index, parameters)
    return lambda descriptors: index.search(descriptors.astype(np.float32), 1)[1][:, 0]


def faiss_has_gpu() -> bool:
    try:
        faiss = importlib.import_module("faiss")
    except ImportError:
        return False
    return hasattr(faiss, "StandardGpuResources") and faiss.get_num_gpus() > 0


def faiss_factories(words: int, on_gpu: bool) -> list[str]:
    lists = 2 ** round(math.log2(4 * math.sqrt(words)))
    if on_gpu:
        return ["Flat", f"IVF{lists},Flat", f"IVF{lists},SQ8"]
    for_many_words = [f"PCAR64,IVF{lists},PQ32x4fs,RFlat", "HNSW16"]
    return [f"IVF{lists},PQ64x4fs,RFlat", *(for_many_words if words > 10_000 else [])]


def _trained_index(factory: str, centroids: np.ndarray, on_gpu: bool) -> Any:
    faiss: Any = importlib.import_module("faiss")
    index, sample = faiss.index_factory(centroids.shape[1], factory), None
    if inverted := faiss.try_extract_index_ivf(index):
        inverted.cp.min_points_per_centroid = 1
        sample = centroids[:: max(len(centroids) // (24 * inverted.nlist), 1)]
    if on_gpu:
        options = faiss.GpuMultipleClonerOptions()
        options.useFloat16 = factory == "Flat"  # which holds uint8 values exactly
        index = faiss.index_cpu_to_all_gpus(index, options, ngpu=1)
    if sample is not None:
        index.train(sample)
    return index


def faiss_peers(truth: Truth, recall: float, timed_on: np.ndarray, on_gpu: bool) -> Iterator[FaissPeer]:
    """The best setting of each kind of index that can reach `recall`. Raises ImportError without faiss."""
    importlib.import_module("faiss").omp_set_num_threads(threads())
    centroids = truth.centroids.astype(np.float32)
    for factory in faiss_factories(len(centroids), on_gpu):
        index = _trained_index(factory, centroids, on_gpu)
        seconds_to_add = time_of(functools.partial(index.add, centroids))
        timings, search_with = [], functools.partial(_faiss_search, index, on_gpu)
        for parameters in _faiss_settings(search_with, factory, truth, recall):
            timings.append((time_of(functools.partial(search_with(parameters), timed_on)) / len(timed_on), parameters))
        if timings:
            yield FaissPeer(factory, index, min(timings)[1], seconds_to_add, min(timings)[0], on_gpu)


def _faiss_settings(search_with: Callable[[str], Search], factory: str, truth: Truth, recall: float) -> Iterator[str]:
    """For each depth of re-ranking, the narrowest search that reaches `recall`."""

    def search_at(template: str, width: int) -> Search:
        return search_with(template.format(width))

    if factory.endswith("RFlat"):
        templates = [f"k_factor_rf={depth},nprobe={{}}" for depth in (10, 20, 40, 80)]
    else:
        templates = ["" if factory == "Flat" else "efSearch={}" if factory.startswith("HNSW") else "nprobe={}"]
    for template in templates:
        if width := least_setting(functools.partial(search_at, template), truth, recall, 2, 256):
            yield template.format(width)


def flann_search(centroids: np.ndarray, trees: int) -> Callable[[int], Search]:
    """OpenCV's copy of FLANN's randomized k-d trees, on all threads, for a given number of checks."""
    index = cv2.flann.Index(centroids.astype(np.float32), {"algorithm": 1, "trees": trees})

    def search(checks: int, descriptors: np.ndarray) -> np.ndarray:
        def nearest(part: np.ndarray) -> np.ndarray:
            return index.knnSearch(part, 1, params={"checks": checks})[0][:, 0]

        with ThreadPoolExecutor(threads()) as pool:
            return np.concatenate(list(pool.map(nearest, np.array_split(descriptors.astype(np.float32), threads()))))

    return lambda checks: functools.partial(search, checks)
