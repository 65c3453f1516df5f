"""One generation of the `scene` channel: the whitening of tokens, and a vocabulary of the whitened ones.

A signature is the signs of (unit token - `token_mean`) @ `token_projection`. It doesn't depend on the token's word, so
the size of the vocabulary decides only which keyframes are shortlisted.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import ClassVar, Self, TypeVar

import numpy as np

from insearch.common.progress import Progress
from insearch.native.arrayfile import Arrays
from insearch.native.device import threads
from insearch.native.device_array import AnyArray, DeviceArray
from insearch.native.signed import BITS
from insearch.native.token_coding import Whitener, token_bytes
from insearch.native.vocabulary import Vocabulary
from insearch.retrieval.postings.coder import Sizing, train_vocabulary
from insearch.retrieval.postings.transform import Rate
from insearch.retrieval.vectors import unit

T = TypeVar("T")

MOST_FOR_WHITENING = 60_000
CHUNK = 2048
BYTE_SCALE = 400
"""A component of a whitened unit vector is seldom beyond 0.3, which this takes to the ends of a byte."""
NOISE = 1e-4
"""Added to each variance of the unit tokens, so that a tiny collection doesn't stretch directions it hardly uses."""


def as_bytes(tokens: AnyArray) -> AnyArray:
    """The direction of each token as uint8 round 128, with enough columns for a signature and for hashing."""
    padding = max(BITS - tokens.shape[1], -tokens.shape[1] % 8)
    if isinstance(tokens, DeviceArray):
        return token_bytes(tokens, tokens.shape[1] + padding)
    codes = np.rint(tokens * (127 / np.maximum(np.abs(tokens).max(axis=1, keepdims=True), 1e-12))) + 128
    return np.pad(codes.astype(np.uint8), ((0, 0), (0, padding)), constant_values=128)


class TokenCodebook:
    """A signature is the signs of a whitened token, whatever its word. So words only choose which tokens are compared,
    and any two pictures can be matched in full."""

    sizing: ClassVar = Sizing(young=128, frozen=128, most_words=1 << 16, raw=Rate(bytes=44, whitening=0))

    def __init__(self, vocabulary: Vocabulary, mean: np.ndarray, projection: np.ndarray) -> None:
        self._vocabulary, self._mean, self.projection = vocabulary, mean, projection

    @classmethod
    def train(cls, sample: np.ndarray, words: int, iterations: int, device: str, progress: Progress) -> Self:
        """Learn from tokens as `as_bytes` gives them, in random order."""
        some = _directions(sample[:MOST_FOR_WHITENING])
        mean = some.mean(axis=0, dtype=np.float64).astype(np.float32)
        some -= mean
        variances, axes = np.linalg.eigh((some.T @ some).astype(np.float64) / len(some))
        rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(BITS, BITS)))[0]
        noise = NOISE * 384 / sample.shape[1]
        projection = (axes[:, -BITS:] / np.sqrt(variances[-BITS:] + noise) @ rotation).astype(np.float32)
        whitened = _in_chunks(lambda chunk: _bytes(_whiten(chunk, mean, projection)), sample)
        return cls(train_vocabulary(np.concatenate(whitened), words, iterations, device, progress), mean, projection)

    @classmethod
    def from_arrays(cls, arrays: Arrays, device: str) -> Self:
        return cls(Vocabulary.from_arrays(arrays, device=device), arrays["token_mean"], arrays["token_projection"])

    def arrays(self) -> Arrays:
        return self._vocabulary.arrays() | {"token_mean": self._mean, "token_projection": self.projection}

    def __len__(self) -> int:
        return len(self._vocabulary)

    def whiten(self, tokens: np.ndarray) -> np.ndarray:
        """Unit vectors of 128 dimensions."""
        return _whiten(tokens, self._mean, self.projection)

    def encode(self, descriptors: AnyArray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Each token's nearest words, (n, k) or fewer in a tiny vocabulary, and its signature once for each."""
        if isinstance(descriptors, DeviceArray):
            return self._assigned(*self._whitener.code(descriptors), k)
        parts = _in_chunks(lambda chunk: _coded(self.whiten(chunk)), descriptors)
        codes, signatures = map(np.concatenate, zip(*parts, strict=True))
        return self._assigned(codes, signatures, k)

    def encode_whitened(self, vectors: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        return self._assigned(*_coded(vectors), k)

    @cached_property
    def _whitener(self) -> Whitener:
        return Whitener(self._vocabulary.device, self._mean, self.projection, BYTE_SCALE)

    def _assigned(self, codes: AnyArray, signatures: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        words = np.asarray(self._vocabulary.assign(codes, min(k, len(self)))[0], np.uint32)
        return words, signatures[:, None].repeat(words.shape[1], axis=1)


def _in_chunks(work: Callable[[np.ndarray], T], tokens: np.ndarray) -> list[T]:
    """Work on all cores. On one, whitening would take most of a commit's time."""
    with ThreadPoolExecutor(threads(), "insearch-whiten") as pool:
        return list(pool.map(work, (tokens[at : at + CHUNK] for at in range(0, len(tokens), CHUNK))))


def _coded(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whitened tokens as bytes, and their signatures."""
    return _bytes(vectors), np.packbits(vectors > 0, axis=1, bitorder="little")


def _directions(tokens: np.ndarray) -> np.ndarray:
    return unit(tokens.astype(np.float32) - 128)


def _whiten(tokens: np.ndarray, mean: np.ndarray, projection: np.ndarray) -> np.ndarray:
    return unit((_directions(tokens) - mean) @ projection)


def _bytes(vectors: np.ndarray) -> np.ndarray:
    return (vectors * BYTE_SCALE + 128.5).clip(0, 255).astype(np.uint8)
