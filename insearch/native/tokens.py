"""Region matching between neural tokens and stored signatures. csrc/tokens/tokens.h has the method."""

from typing import NamedTuple

import numpy as np

from insearch.native.device import CPU
from insearch.native.geometry import UNITS


class QueryTokens(NamedTuple):
    vectors: np.ndarray
    """float32 (n, 128), whitened."""
    points: np.ndarray
    """float32 (n, 2), in tokens."""
    next: np.ndarray
    """int32 (n, 2): the token to the right of each and the one below it, or -1."""
    views: np.ndarray
    """int64: the tokens of view v are views[v]:views[v + 1]."""
    crowding: float
    """Where n tokens of a view match one stored token, each match weighs n ** -crowding as much."""


class TokenMatches(NamedTuple):
    """A row for each picture. The first three have a column for each query token."""

    weights: np.ndarray
    nearest: np.ndarray
    support: np.ndarray
    regions: np.ndarray


def match_tokens(query: QueryTokens, starts: np.ndarray, signatures: np.ndarray, positions: np.ndarray) -> TokenMatches:
    """The tokens of picture p are rows starts[p]:starts[p + 1] of `signatures`, uint64 (n, 2), and `positions`."""
    return TokenMatches(*CPU.module.match_tokens(*query, signatures, positions, starts))


class Extents(NamedTuple):
    """How far an object extends in each of some pictures."""

    boxes: np.ndarray
    """In fractions of the picture's longer side."""
    contents: np.ndarray
    """The mean of the tokens within each box."""


def find_extents(matched: np.ndarray, starts: np.ndarray, signatures: np.ndarray, positions: np.ndarray) -> Extents:
    """From all of each picture's tokens, and the direction of those that `matched`. See csrc/tokens/extent.cpp."""
    return Extents(*CPU.module.find_extents(matched, signatures, positions, starts))


def centres(rows: int, columns: int) -> np.ndarray:
    """The (x, y) of a grid's tokens, row by row, in tokens from its corner."""
    return np.indices((rows, columns), np.float32)[::-1].reshape(2, -1).T + 0.5


def pack_grid(rows: int, columns: int, size: tuple[int, int]) -> np.ndarray:
    """The positions of a grid that covers a picture of `size`. `points_of` reads them as it does a feature's."""
    steps = np.array(size) * UNITS / max(size) / (columns, rows)
    x, y = np.minimum(centres(rows, columns) * steps, UNITS - 1).astype(np.uint32).T
    return x | y << 10 | np.uint32(np.clip(round(4 * steps.mean()), 1, 4095) << 20)


def pitches_of(positions: np.ndarray) -> np.ndarray:
    """The distance between tokens, in units."""
    return (positions >> 20) / 4
