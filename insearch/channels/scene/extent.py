"""How far an object extends in a keyframe, judged by the keyframe's own tokens.

The nearest matches of an example's tokens cover only the parts that look as they do in the example. The rest of the
object still looks more like those parts than its surroundings do. So each token is scored by its likeness to the
matched ones, and the box is the rectangle with the greatest sum (as in Lampert et al., "Beyond sliding windows", 2008).
"""

import functools
from typing import NamedTuple

import numpy as np

from insearch.native.geometry import UNITS
from insearch.native.signed import BITS

LEAST_LIKENESS = 0.35
"""A token counts for the object if it has this share of the best tokens' likeness. Tuned on the labelled boxes."""
BEST_TOKENS = 3
LEVELS = 1000
"""Likenesses are multiplied by this and rounded, since the search is quicker on whole numbers."""
SURROUNDINGS = 0.7
"""How much a token's likeness to the keyframe's mean token counts against it."""


class Extent(NamedTuple):
    box: np.ndarray
    """In fractions of the keyframe's longer side."""
    vector: np.ndarray
    """The mean of the tokens within the box."""


def extent_of(signatures: np.ndarray, positions: np.ndarray, matched: np.ndarray) -> Extent:
    """From all of one keyframe's tokens, and the direction of those that `matched` the example."""
    places = positions & (1 << 20) - 1
    order = places.argsort()  # row by row, since y has the higher bits
    (top_y, left_x), (bottom_y, right_x) = (divmod(int(places[order[at]]), 1 << 10) for at in (0, -1))
    columns = np.count_nonzero(places >> 10 == top_y)
    bits = np.unpackbits(signatures.take(order, axis=0).view(np.uint8), axis=1, bitorder="little").astype(np.float32)
    wanted = matched - SURROUNDINGS / BITS**0.5 * _mean_signs(bits)
    likeness = bits @ wanted - wanted.sum() / 2
    likeness -= LEAST_LIKENESS / BEST_TOKENS * np.sort(likeness)[-BEST_TOKENS:].sum()
    left, top, right, bottom = best_rectangle((likeness * LEVELS).astype(np.int32).reshape(-1, columns))
    inside = bits.reshape(-1, columns, BITS)[top:bottom, left:right].reshape(-1, BITS)
    # The centres of the first and the last cell add up to the grid's width and height.
    across, down = (left_x + right_x + 1) / columns, (top_y + bottom_y + 1) * columns / len(order)
    return Extent(np.array([left * across, top * down, right * across, bottom * down]) / UNITS, _mean_signs(inside))


def _mean_signs(bits: np.ndarray) -> np.ndarray:
    return np.ones(len(bits), np.float32) @ bits * (2 / len(bits)) - 1


def best_rectangle(values: np.ndarray) -> tuple[int, int, int, int]:
    """The left, top, right and bottom of the rectangle of cells with the greatest sum. It has at least one cell."""
    sums = np.zeros((values.shape[0] + 1, values.shape[1] + 1), values.dtype)
    sums[1:, 1:] = values.cumsum(axis=0).cumsum(axis=1)
    tops, bottoms = _bands(len(values))
    bands = sums.take(bottoms, axis=0) - sums.take(tops, axis=0)
    gains = bands[:, 1:] - np.minimum.accumulate(bands[:, :-1], axis=1)
    band, last = divmod(int(gains.argmax()), values.shape[1])
    return int(bands[band, : last + 1].argmin()), int(tops[band]), last + 1, int(bottoms[band])


@functools.lru_cache(64)
def _bands(rows: int) -> tuple[np.ndarray, ...]:
    """The top and the bottom of every band of whole rows."""
    return np.triu_indices(rows + 1, 1)
