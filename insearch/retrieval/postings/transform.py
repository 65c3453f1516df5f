"""Transform coding of uint8 descriptors: principal components, rounded to one of 16 levels each, and a Huffman code.

Level k of a descriptor x is round(`axes[k]` . (x - `mean`) / (127 `steps[k]`)) + 8, clipped to four bits. Of K levels,
byte k holds level k in its high half and level k + K/2 in its low half. The bytes of each BLOCK descriptors are
deflated column by column, so that each component has a Huffman code of its own. For SIFT that saves a tenth over a
fixed number of bits for each component.
"""

import functools
import itertools
import zlib
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from insearch.common.shared_setting import one_blas_thread
from insearch.native.arrayfile import Arrays
from insearch.native.device import side_by_side

BLOCK = 8192
MEMORY_LEVEL = 7
"""At this level zlib makes a new Huffman code for each BLOCK bytes."""
CHUNK = 1024
"""So many descriptors are transformed at a time, which keeps their floats in the processor's cache."""
MOST_COMPONENTS = 256
"""DINOv2's further components would nearly all be rounded to zero."""
UNIT = 127
"""The length of an axis. Its entries are whole numbers, so the sums are exact in float32, in any order."""
ZERO, TOP = 8, 15
REACH = 3
"""A step is at least so long that the levels cover this many standard deviations on each side."""
TRAINING_SIZE = 16_384
CALIBRATIONS = 5
"""Each round of calibration leaves less than half of the difference from the wanted size."""


class Rate(NamedTuple):
    """How a channel's raw descriptors are compressed."""

    bytes: int
    """What a descriptor takes on average."""
    whitening: float
    """At 0 all components get the same step, and at 1 each gets one in proportion to its standard deviation."""


class TransformCode(NamedTuple):
    """The fields are arrays of a segment."""

    mean: np.ndarray
    axes: np.ndarray
    steps: np.ndarray

    @classmethod
    @one_blas_thread()  # its rounding depends on the number of threads
    def train(cls, sample: np.ndarray, rate: Rate, count: int) -> Self:
        """Find the principal axes, and then the steps at which the sample deflates to the wanted size.

        That includes the code's own bytes, which `count` descriptors share, up to half of it.
        """
        mean = np.rint(sample.mean(axis=0)).astype(np.uint8)
        centred = sample - mean.astype(np.float32)
        variances, axes = np.linalg.eigh((centred.T @ centred).astype(np.float64) / len(sample))
        kept = min(len(mean), MOST_COMPONENTS)
        padding = (0, -kept % 16)  # a descriptor's levels are hashed as uint64
        axes = np.pad(np.rint(axes.T[::-1][:kept] * UNIT).astype(np.int8), (padding, (0, 0)))
        deviations = np.pad(np.sqrt(variances[::-1][:kept].clip(0)), padding)
        wanted = max(rate.bytes - axes.nbytes / count, rate.bytes / 2)
        some, step = sample[: BLOCK // 2], np.median(deviations) ** (1 - rate.whitening)
        for _ in range(CALIBRATIONS):
            steps = np.maximum(step * deviations**rate.whitening, deviations * REACH / ZERO).clip(1)
            code = cls(mean, axes, steps.astype(np.float32))
            excess = len(_deflate(code.encode(some))) / len(some) - wanted
            step *= 2 ** (8 * excess / kept)  # doubling the step saves about a bit for each component
        return code

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(*(arrays[name] for name in cls._fields))

    def encode(self, descriptors: np.ndarray) -> np.ndarray:
        """The levels, two to a byte."""
        axes, half = self.axes.T.astype(np.float32), len(self.axes) // 2
        scales = 1 / (UNIT * self.steps)
        offsets = ZERO + 0.5 - self.mean @ axes * scales

        def encode(chunk: np.ndarray) -> np.ndarray:
            values = chunk.astype(np.float32) @ axes
            values *= scales
            values += offsets
            levels = values.clip(0, TOP, out=values).astype(np.uint8)
            return levels[:, :half] * np.uint8(16) + levels[:, half:]

        return _by_chunks(encode, descriptors, half)

    def decode(self, levels: np.ndarray) -> np.ndarray:
        """Descriptors again. A step's vector is rounded to a multiple of 1/64, so that these sums are exact too."""
        vectors = np.rint(self.axes * self.steps[:, None] * (64 / UNIT)) / 64
        offsets = self.mean + np.float32(0.5) - ZERO * vectors.sum(axis=0)

        def decode(chunk: np.ndarray) -> np.ndarray:
            values = np.concatenate([chunk >> 4, chunk & TOP], axis=1, dtype=np.float32) @ vectors
            values += offsets
            return values.clip(0, 255, out=values)

        return _by_chunks(decode, levels, len(self.mean))


def deflated(levels: np.ndarray) -> dict[str, np.ndarray]:
    """The arrays of a segment that hold `levels`: the blocks one after another, and where each begins."""
    blocks = side_by_side([functools.partial(_deflate, levels[at : at + BLOCK]) for at in range(0, len(levels), BLOCK)])
    return {"blocks": np.frombuffer(b"".join(blocks), np.uint8), "block_starts": np.cumsum([0, *map(len, blocks)])}


def inflated(arrays: Arrays) -> np.ndarray:
    """The levels in a segment's arrays."""
    levels = np.empty((len(arrays["positions"]), len(arrays["axes"]) // 2), np.uint8)

    def inflate(number: int, start: int, end: int) -> None:
        columns = np.frombuffer(zlib.decompress(arrays["blocks"][start:end].data), np.uint8)
        levels[number * BLOCK :][:BLOCK] = columns.reshape(levels.shape[1], -1).T

    bounds = enumerate(itertools.pairwise(arrays["block_starts"]))
    side_by_side([functools.partial(inflate, number, *own) for number, own in bounds])
    return levels


def _deflate(levels: np.ndarray) -> bytes:
    compressor = zlib.compressobj(memLevel=MEMORY_LEVEL, strategy=zlib.Z_HUFFMAN_ONLY)
    return compressor.compress(np.ascontiguousarray(levels.T).data) + compressor.flush()


@one_blas_thread()
def _by_chunks(convert: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, width: int) -> np.ndarray:
    """Convert `rows` to rows of `width` bytes, on all cores."""
    converted = np.empty((len(rows), width), np.uint8)

    def fill(at: int) -> None:
        converted[at : at + CHUNK] = convert(rows[at : at + CHUNK])

    side_by_side([functools.partial(fill, at) for at in range(0, len(rows), CHUNK)])
    return converted
