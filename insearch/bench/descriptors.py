"""RootSIFT descriptors for the vocabulary's suites, from the user's photos or from drawn pictures."""

import functools
import itertools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from insearch.bench.pictures import drawn_picture, photos_in
from insearch.errors import InputError
from insearch.native.device import threads

SIDE = 768
"""The longer side, in pixels, that photos are shrunk to."""
QUERY_SHARE = 8
"""One photo in so many is kept for the queries."""


@dataclass(frozen=True)
class Descriptors:
    """Descriptors as uint8 (n, 128), one picture's after another's. The queries come from pictures of their own."""

    collection: np.ndarray
    queries: np.ndarray
    source: str


@functools.cache
def descriptors(folders: tuple[Path, ...], collection: int, queries: int) -> Descriptors:
    """So many descriptors of each kind. Where the photos run out, they are used again, warped."""
    photos = photos_in(folders)
    if folders and len(photos) < 2:
        raise InputError(f"{', '.join(map(str, folders))} must hold two photos or more")
    photos = [photos[i] for i in np.random.default_rng(0).permutation(len(photos))]
    kept = max(len(photos) // QUERY_SHARE, 1)
    source = f"RootSIFT of {len(photos)} photos" if photos else "RootSIFT of drawn pictures"
    return Descriptors(_extract(photos[kept:], collection, seed=0), _extract(photos[:kept], queries, seed=1), source)


def _extract(photos: list[Path], count: int, seed: int) -> np.ndarray:
    def describe(number: int) -> np.ndarray:
        random = np.random.default_rng([seed, number])
        if not photos:
            return _describe(cv2.cvtColor(drawn_picture(2 * number + seed), cv2.COLOR_RGB2GRAY))
        picture = cv2.imread(str(photos[number % len(photos)]), cv2.IMREAD_GRAYSCALE)
        if picture is None:
            return np.empty((0, 128), np.uint8)
        shrink = min(SIDE / max(picture.shape), 1)
        picture = cv2.resize(picture, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA)
        return _describe(picture if number < len(photos) else _warped(picture, random))

    found: list[np.ndarray] = []
    numbers = itertools.count()
    with ThreadPoolExecutor(threads()) as pool:
        while (total := sum(map(len, found))) < count:
            if photos and len(found) >= len(photos) and total < len(found):
                raise InputError(f"the photos gave only {total} features; name a folder with more detailed ones")
            found += pool.map(describe, itertools.islice(numbers, 4 * threads()))
    return np.concatenate(found)[:count]


def root_sift(sift: np.ndarray | None) -> np.ndarray:
    """A peer's SIFT descriptors as uint8 RootSIFT, like ours. OpenCV gives None where it finds no features."""
    bins = np.asarray([] if sift is None else sift, np.float32).reshape(-1, 128)
    roots = np.sqrt(bins / np.maximum(bins.sum(axis=1, keepdims=True), 1))
    return np.minimum(np.rint(512 * roots), 255).astype(np.uint8)


def _describe(picture: np.ndarray) -> np.ndarray:
    return root_sift(cv2.SIFT.create(contrastThreshold=0.03).detectAndCompute(picture, None)[1])


def _warped(picture: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Stretched, and perhaps mirrored and negated: changes to which SIFT is not invariant."""
    stretch = random.uniform(0.7, 1.4, 2)
    picture = cv2.resize(picture, None, fx=stretch[0], fy=stretch[1])
    picture = cv2.flip(picture, 1) if random.random() < 0.5 else picture
    return 255 - picture if random.random() < 0.5 else picture
