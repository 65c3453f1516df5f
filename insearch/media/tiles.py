"""Tiles: further keyframes of a still picture that would lose too much by being shrunk to a single one.

Panoramas and very large scans get them. Ordinary photos, up to a camera's 50 megapixels, don't.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from insearch.media.images.base import Size
from insearch.media.picture import Picture, as_picture

LARGE_SIDE = 8192
"""A picture with a longer side than this, in pixels, is very large."""
LONG_RATIO = 2.5
"""A picture with a greater ratio of its sides is a panorama. The widest common film format has 2.39."""
LEAST_SHRINK = 2
"""A picture gets no tiles unless its keyframe is more than this many times smaller."""
TILE_SHRINK = 3
"""How many times a tile is shrunk, where the picture's shorter side and MOST_TILES allow that."""
OVERLAP = 0.2
"""The least share of a tile's side that the next tile repeats. Whatever is smaller lies whole in one of them."""
MOST_TILES = 16

Corner = tuple[int, int]
"""The left and top of a tile, in pixels of the whole picture as displayed."""


def side_to_decode(size: Size, max_side: int) -> int:
    """The longer side at which a picture of this size must be given to `with_tiles`."""
    return max_side * max(size) // _tile_side(size, max_side)


def with_tiles(picture: Picture, max_side: int) -> Iterator[tuple[Picture, Corner | None]]:
    """The whole picture and then its tiles, if it gets any, each shrunk to `max_side`."""
    yield _shrunk(picture.pixels, picture.size, max_side), None
    if (side := _tile_side(picture.size, max_side)) == max(picture.size):
        return
    width, height = (min(side, length) for length in picture.size)
    scales = np.divide(picture.pixels.shape[1::-1], picture.size)
    for top, left in itertools.product(_starts(picture.size[1], side), _starts(picture.size[0], side)):
        (x1, y1), (x2, y2) = np.rint([(left, top), (left + width, top + height)] * scales).astype(int)
        yield _shrunk(picture.pixels[y1:y2, x1:x2], (width, height), max_side), (left, top)


def _shrunk(pixels: np.ndarray, size: Size, max_side: int) -> Picture:
    fits = max(pixels.shape[:2]) <= max_side
    return Picture(np.ascontiguousarray(pixels) if fits else as_picture(pixels, max_side).pixels, size)


def _tile_side(size: Size, max_side: int) -> int:
    """In pixels of the whole picture. It is the picture's longer side if there are to be no tiles."""
    short, long = sorted(size)
    if long <= LEAST_SHRINK * max_side or long <= min(LARGE_SIDE, LONG_RATIO * short):
        return long
    side = min(max(short, max_side), TILE_SHRINK * max_side)
    while len(_starts(short, side)) * len(_starts(long, side)) > MOST_TILES:
        side += side // 16
    return min(side, long)


def _starts(length: int, side: int) -> list[int]:
    """Where the tiles begin along one axis, evenly spread from edge to edge."""
    room = max(length - side, 0)
    return np.linspace(0, room, 1 + math.ceil(room / (side * (1 - OVERLAP)))).round().astype(int).tolist()
