"""Finds the parts of an example that belong to its frame and not to its target: overlays, and a fixed background.

Both show in keyframes that line up with the example, so it is compared with their thumbnails, pixel by pixel.

- A keyframe that agrees with little of the example is another picture. What such pictures still share with the example
  is burned in, as a logo, a date stamp or a watermark is.
- A keyframe that agrees with much of it is from the same fixed camera. If the middle of the box has changed, the target
  has left, and what still agrees within the box stood behind it.
"""

import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from insearch.channels.evidence import Placements
from insearch.channels.target import Target
from insearch.search.fusion import ReadThumbnails

SIDE = 256
"""The longer side in pixels at which pictures are compared, which is that of a thumbnail."""
MOST_KEYFRAMES, MOST_PICTURES = 16, 5
"""How many keyframes are looked at for one example, and from how many different pictures an overlay is learned."""
SAME_PLACEMENT = 0.012
"""Two placements are one if they differ by less than this, in zoom or as a fraction of the longer side."""
WINDOW = 7
"""The side in pixels of the window in which edges are correlated. It holds a line of a date stamp."""
SAME_EDGES, SHARED_EDGES = 0.5, 0.35
"""The correlation of edges that one picture seldom reaches by chance, and the same for the mean of very many."""
SAME_COLOUR = 24
"""The most that a level of a pixel changes through noise and compression."""
SAME_VIEW = 0.35
"""The share of two pictures that agrees if they are one view. A news banner gives 0.2, and a crowded street 0.5."""
MARGIN = 4
"""An overlay is widened by this many pixels, since features beside it describe it too."""
SUBJECT = 0.2
"""One piece that covers this share of the target, and reaches its middle, is what the example is meant to show."""
LEAST_LEFT = 0.25
"""Nothing is left out if less than this share of the target would remain."""


class StaticParts(NamedTuple):
    """Boxes (n, 4) of what to leave out."""

    example: np.ndarray
    """In the example's displayed pixels."""
    keyframes: np.ndarray
    """Where keyframes have the overlay, as fractions of the longer side. A background has none."""


def static_parts(target: Target, placements: Placements, thumbnails: ReadThumbnails) -> StaticParts | None:
    """What to leave out of the target, if the keyframes that line up with it show anything."""
    keyframes, placement = _commonest(placements, may_move=target.box is None)
    if not len(keyframes):
        return None
    scale = SIDE / max(target.whole.size)
    width, height = (max(round(side * scale), 1) for side in target.whole.size)
    example = np.asarray(Image.fromarray(target.whole.pixels).resize((width, height), Image.Resampling.BOX), np.float32)
    inside = target.contains((np.indices((height, width))[::-1].reshape(2, -1).T + 0.5) / scale).reshape(height, width)
    if min(width, height) < 4 * WINDOW or not inside.any():
        return None
    spread = keyframes[np.linspace(0, len(keyframes) - 1, min(len(keyframes), MOST_KEYFRAMES)).round().astype(int)]
    pictures = [_placed(jpeg, placement, width, height) for jpeg in thumbnails(spread.tolist()) if jpeg is not None]
    same = [_is_same_view(example, picture) for picture in pictures]
    others = _different([picture for picture, is_same in zip(pictures, same, strict=True) if not is_same])
    # One other picture may be the target, mostly hidden, or a view that lines up by chance.
    enough = 1 if target.box is None and placement.tolist() == [1, 0, 0] else 2
    if len(others) >= enough and (overlay := _overlay(example, others, inside)) is not None:
        return StaticParts(_boxes(overlay) / scale, _boxes(overlay) / SIDE * placement[0] + np.tile(placement[1:], 2))
    views = [picture for picture, is_same in zip(pictures, same, strict=True) if is_same]
    if target.box is not None and target.mask is None and (behind := _background(example, views, inside)) is not None:
        return StaticParts(_boxes(behind) / scale, np.empty((0, 4)))
    return None


def _commonest(placements: Placements, may_move: bool) -> tuple[np.ndarray, np.ndarray]:
    """The keyframes that have the example in place, or else those that share the commonest other placement.

    An overlay lies elsewhere in frames of another shape or size. But what is boxed may well be found anywhere.
    """
    keyframes, transforms, unmoved = placements.keyframes, placements.transforms, np.array([1.0, 0, 0])
    in_place = (transforms == unmoved).all(axis=1)
    if not may_move or in_place.all():
        return keyframes[in_place], unmoved
    some = transforms[:: len(transforms) // 64 + 1]
    near = np.abs(some[:, None] - transforms).max(axis=2) < SAME_PLACEMENT
    shared = near[near.sum(axis=1).argmax()]
    if shared.sum() <= max(in_place.sum(), 1) or in_place[shared].any():
        return keyframes[in_place], unmoved
    return keyframes[shared], np.median(transforms[shared], axis=0)


def _placed(jpeg: bytes, placement: np.ndarray, width: int, height: int) -> np.ndarray:
    """A thumbnail in the example's frame."""
    picture = Image.open(io.BytesIO(jpeg)).convert("RGB")
    zoom, left, top = (placement * max(picture.size) / (SIDE, 1, 1)).tolist()
    affinity = (zoom, 0, left, 0, zoom, top)
    placed = picture.transform((width, height), Image.Transform.AFFINE, affinity, Image.Resampling.BILINEAR)
    return np.asarray(placed, np.float32)


def _correlation(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """How well two pictures' edges agree round each pixel, from -1 to 1, and 0 where either is flat.

    Strong edges count little more than faint ones, so that a translucent watermark shows through a busy picture.
    """
    import cv2

    def edges(picture: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
        across, down = (cv2.Sobel(grey, -1, x, 1 - x, ksize=1) for x in (1, 0))
        length = np.sqrt(across**2 + down**2 + 100)
        return across / length, down / length

    a, b = edges(one), edges(other)
    product, *squares = (cv2.blur(p[0] * q[0] + p[1] * q[1], (WINDOW, WINDOW)) for p, q in ((a, b), (a, a), (b, b)))
    return product / np.sqrt((squares[0] + 0.05) * (squares[1] + 0.05))


def _same_colour(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    red, green, blue = np.moveaxis(np.abs(one - other) < SAME_COLOUR, -1, 0)
    return red & green & blue


def _is_same_view(one: np.ndarray, other: np.ndarray) -> bool:
    """Pictures are compared at a quarter of their size here, which forgives a camera that has moved a little."""
    import cv2

    one, other = (cv2.resize(each, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA) for each in (one, other))
    return bool(np.mean(_correlation(one, other) > SAME_EDGES) > SAME_VIEW)


def _different(pictures: Sequence[np.ndarray]) -> list[np.ndarray]:
    """One picture of each view."""
    kept: list[np.ndarray] = []
    for picture in pictures:
        if len(kept) < MOST_PICTURES and not any(_is_same_view(picture, other) for other in kept):
            kept.append(picture)
    return kept


def _middle(inside: np.ndarray) -> np.ndarray:
    """The part of a region that lies in the middle half of its width and of its height."""
    axes = []
    for axis in (1, 0):
        low, high = np.flatnonzero(inside.any(axis=axis))[[0, -1]]
        axes.append(np.abs(np.arange(inside.shape[1 - axis]) - (low + high) / 2) <= (high - low + 2) / 4)
    return inside & np.outer(*axes)


def _overlay(example: np.ndarray, others: Sequence[np.ndarray], inside: np.ndarray) -> np.ndarray | None:
    """The pixels whose edges the other pictures share, unless the target itself is among them."""
    import cv2

    correlation = np.mean([_correlation(example, other) for other in others], axis=0)
    shared = (correlation > SHARED_EDGES + (SAME_EDGES - SHARED_EDGES) / len(others)).astype(np.uint8)
    shared = cv2.morphologyEx(shared, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    pieces = cv2.connectedComponents(shared)[1]
    central = np.unique(pieces[_middle(inside) & (shared > 0)])
    if (np.bincount(pieces[inside])[central] > SUBJECT * inside.sum()).any():
        return None
    overlay = cv2.dilate(shared, np.ones((2 * MARGIN + 1,) * 2, np.uint8)) > 0
    return overlay if 0 < overlay[inside].mean() < 1 - LEAST_LEFT else None


def _background(example: np.ndarray, views: Sequence[np.ndarray], inside: np.ndarray) -> np.ndarray | None:
    """All but the pixels of the box that differ from the views which the target has left.

    Those views must agree with each other in the box. Otherwise the target is still there, behind passers-by.
    """
    middle = _middle(inside)
    empty = np.array([view[inside] for view in views if _same_colour(example[middle], view[middle]).mean() < 0.5])
    if len(empty) < 2:
        return None
    usual = np.median(empty, axis=0)
    if _same_colour(empty, usual)[:, middle[inside]].mean() < 0.4:
        return None
    behind = np.ones(inside.shape, bool)
    behind[inside] = _same_colour(example[inside], usual) | (_same_colour(example[inside], empty).mean(axis=0) > 0.3)
    return behind if behind[inside].mean() < 1 - LEAST_LEFT else None


def _boxes(pixels: np.ndarray) -> np.ndarray:
    """A box for each run of true pixels within a row."""
    rows, ends = np.nonzero(np.diff(pixels, axis=1, prepend=False, append=False))
    return np.column_stack([ends[::2], rows[::2], ends[1::2], rows[::2] + 1])
