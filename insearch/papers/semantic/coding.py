"""From a keyframe to the four vectors that the classifiers see."""

import functools
from collections.abc import Iterable
from typing import Self

import cv2
import numpy as np

from insearch.native.arrayfile import Arrays
from insearch.native.vocabulary import Vocabulary
from insearch.papers.semantic.descriptors import BYTE, RADII, olbp, opponent, opponent_sift, super_vector
from insearch.papers.semantic.nine import nine_features
from insearch.retrieval.vectors import unit

WORDS = {"dss": 256, "doss": 512}
"""The size of the codebook of each super-vector."""
COLUMNS = {"dss": slice(256, 384), "doss": slice(0, 384)}
"""The columns of opponent SIFT that each super-vector is made from."""
S = 0.1 * BYTE
"""The paper's small constant: a tenth of a SIFT descriptor's length."""
PER_PICTURE = 200
"""How many descriptors of each picture the codebooks are trained on."""
ITERATIONS = 8
LEAST_SIDE = 48
"""The shortest side, in pixels, that a picture is padded to."""


def shrunk(pixels: np.ndarray, side: int) -> np.ndarray:
    """The picture with a longer side of `side`. A thin one is padded at its right or bottom, so boxes stay put."""
    scale = side / max(pixels.shape[:2])
    width, height = (max(round(length * scale), 1) for length in pixels.shape[1::-1])
    small = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)
    bottom, right = (max(LEAST_SIDE - length, 0) for length in (height, width))
    return cv2.copyMakeBorder(small, 0, bottom, 0, right, cv2.BORDER_REPLICATE)


def some_descriptors(pixels: np.ndarray) -> np.ndarray:
    """A random few of a picture's descriptors, to train the codebooks on."""
    descriptors = opponent_sift(opponent(pixels)).reshape(-1, 384)
    return descriptors[np.random.default_rng(0).permutation(len(descriptors))[:PER_PICTURE]]


class SuperVectorCoder:
    """The two codebooks, with which it describes a picture."""

    def __init__(self, vocabularies: dict[str, Vocabulary]) -> None:
        self._vocabularies = vocabularies

    @classmethod
    def train(cls, samples: Iterable[np.ndarray], device: str) -> Self:
        sample = np.concatenate(list(samples))
        sample = np.resize(sample, (max(len(sample), *WORDS.values()), sample.shape[1]))
        train = functools.partial(Vocabulary.train, iterations=ITERATIONS, device=device)
        return cls({name: train(sample[:, COLUMNS[name]].copy(), words) for name, words in WORDS.items()})

    @classmethod
    def from_arrays(cls, arrays: Arrays, device: str) -> Self:
        own = {name: {key[len(name) + 1 :]: arrays[key] for key in arrays if key.startswith(name)} for name in WORDS}
        return cls({name: Vocabulary.from_arrays(its, device=device) for name, its in own.items()})

    def arrays(self) -> Arrays:
        return {f"{name}_{k}": array for name, one in self._vocabularies.items() for k, array in one.arrays().items()}

    def encode(self, pixels: np.ndarray) -> dict[str, np.ndarray]:
        """The picture's four vectors by name. All but `9f` have length 1."""
        planes = opponent(pixels)
        grid = opponent_sift(planes)
        rows, columns = np.indices(grid.shape[:2]).reshape(2, -1)
        quarters = 2 * (2 * rows >= grid.shape[0]) + (2 * columns >= grid.shape[1])
        vectors, bags = {}, []
        for name, regions in (("dss", quarters), ("doss", np.zeros_like(quarters))):
            vocabulary, descriptors = self._vocabularies[name], grid.reshape(-1, 384)[:, COLUMNS[name]].copy()
            words = vocabulary.assign(descriptors)[0][:, 0]
            inside = [regions == region for region in range(regions.max() + 1)]
            pooled = [super_vector(descriptors[own], words[own], vocabulary.centroids, S) for own in inside]
            vectors[name] = unit(np.concatenate(pooled))
            bags.append(np.bincount(regions * WORDS[name] + words, minlength=len(inside) * WORDS[name]))
        sums = np.array([olbp(plane, radius).ravel() for plane in planes for radius in RADII])
        return vectors | {
            "olbp": unit(unit(np.sign(sums) * np.sqrt(abs(sums))).ravel()),
            "9f": nine_features(pixels, bags),
        }
