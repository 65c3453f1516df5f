"""Finds the parts of an example that belong to its frame and not to its target: overlays, and a fixed background.

Both show in keyframes that line up with the example, so it is compared with their thumbnails, pixel by pixel.

- A keyframe that agrees with little of the example is another picture. What such pictures still share with the example
  is burned in, as a logo, a date stamp or a watermark is.
- A keyframe that agrees with much of it is from the same fixed camera. If the middle of the box has changed, the target
  has left, and what still agrees within the box stood behind it.
"""

import io
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from insearch.channels.evidence import Placements
from insearch.channels.target import Target
from insearch.store.reader import Reader
from insearch.store.segments import KEYFRAME

Transform = tuple[float, float, float]
"""The zoom and the shift (x, y) from the example's frame to a keyframe's, in fractions of their longer sides."""
IN_PLACE = (1.0, 0.0, 0.0)
SIDE = 256
"""The longer side in pixels at which pictures are compared, which is that of a thumbnail."""
MOST_KEYFRAMES, MOST_PICTURES = 16, 5
"""How many keyframes are looked at for one example, and from how many different pictures an overlay is learned."""
TICKER = 0.15
"""A ticker lies within this share of the height from the top or the bottom."""
SAME_POINT, SAME_ZOOM = 0.003, 0.08
"""The error of a point, as a fraction of the longer side, and that of the logarithm of a zoom."""
WINDOW = 7
"""The side in pixels of the window in which edges are correlated. It holds a line of a date stamp."""
SAME_EDGES, SHARED_EDGES = 0.5, 0.3
"""The correlation of edges that one picture seldom reaches by chance, and the same for the mean of very many.
These and the shares below were chosen on photos with drawn stamps, banners and watermarks, and on a street video."""
SAME_COLOUR = 24
"""The most that a level of a pixel changes through noise and compression."""
SAME_VIEW = 0.35
"""The share of two pictures that agrees if they are one view. A news banner gives 0.2, and a crowded street 0.5."""
MARGIN = 4
"""An overlay is widened by this many pixels, since features beside it describe it too."""
CLEAR_MIDDLE = 0.05
"""An overlay that covers more of the frame's middle is a watermark, which never changes."""
RUN_ON, BANNER = 20, 0.8
"""Near the top and the bottom, parts of an overlay change. So it is taken to run on sideways by RUN_ON pixels, as a
clock does after a date, and to the frame's edge from a row of which it fills the share BANNER, as a ticker does."""
LEAST_PIECE = 100
"""An overlay has a piece of this many pixels, which chance does not give."""
SUBJECT = 0.2
"""One piece that covers this share of the target, and reaches its middle, is what the example is meant to show."""
UNCHANGED = 0.4
"""A region is unchanged if this share of it has kept its colour."""
OFTEN = 0.3
"""A pixel is background if it has the example's colour in this share of the views that the target has left."""
LEAST_LEFT = 0.25
"""Nothing is left out if less than this share of the target would remain."""


class StaticParts(NamedTuple):
    """Boxes (n, 4) of what to leave out."""

    example: np.ndarray
    """In the example's displayed pixels."""
    keyframes: np.ndarray
    """Where keyframes have the overlay, as fractions of the longer side. A background has none."""


class _Witness(NamedTuple):
    """A keyframe that lines up with the example."""

    pixels: np.ndarray
    """Its thumbnail in the example's frame."""
    transform: Transform


def static_parts(kind: str, target: Target, placements: Placements, reader: Reader) -> StaticParts | None:
    """What to leave out of the target, if the keyframes that line up with it show anything."""
    scale = SIDE / max(target.whole.size)
    width, height = (round(side * scale) for side in target.whole.size)
    if min(width, height) < 4 * WINDOW or not (witnesses := _witnesses(target, placements, reader, (width, height))):
        return None
    example = np.asarray(Image.fromarray(target.whole.pixels).resize((width, height), Image.Resampling.BOX), np.float32)
    views, others = list[np.ndarray](), list[_Witness]()
    for one in witnesses:
        if _is_same_view(example, one.pixels):
            views.append(one.pixels)
        elif len(others) < MOST_PICTURES and not any(_is_same_view(one.pixels, other.pixels) for other in others):
            others.append(one)
    # A single other picture may show the target mostly hidden, or line up by chance.
    has_others = len(others) > (target.box is not None or any(one.transform != IN_PLACE for one in others))
    has_views = kind == "object" and target.box is not None and target.mask is None and len(views) > 1
    if not (has_others or has_views):
        return None
    inside = target.contains((np.indices((height, width))[::-1].reshape(2, -1).T + 0.5) / scale).reshape(height, width)
    if not inside.any():
        return None
    if has_others and (overlay := _overlay(example, [one.pixels for one in others], inside)) is not None:
        boxes, transforms = _boxes(overlay), np.unique([one.transform for one in others], axis=0)
        return StaticParts(
            boxes / scale, np.vstack([boxes / SIDE * one[0] + np.tile(one[1:], 2) for one in transforms])
        )
    if has_views and (behind := _background(example, views, inside)) is not None:
        return StaticParts(_boxes(behind) / scale, np.empty((0, 4)))
    return None


def _witnesses(target: Target, placements: Placements, reader: Reader, size: tuple[int, int]) -> list[_Witness]:
    """The keyframes that have the example in place. What is boxed may well be found anywhere, so only an example
    without a box also gets those in which it has moved as an overlay would."""
    documents, (here, there, zooms) = placements.documents, np.hsplit(placements.centres, [2, 4])
    (across, down), sides = np.abs(there - here).T, np.array(target.whole.size)
    # A ticker's words move along their line, but its frame is in place.
    is_ticker = (target.box is None) & (np.abs(here[:, 1] * sides.max() / sides[1] - 0.5) > 0.5 - TICKER)
    in_place = (np.abs(np.log(zooms[:, 0])) < SAME_ZOOM) & (down < SAME_POINT) & ((across < SAME_POINT) | is_ticker)
    transforms = dict.fromkeys(_spread(np.flatnonzero(in_place), MOST_KEYFRAMES).tolist(), IN_PLACE)
    if target.box is None and len(moved := _spread(np.flatnonzero(~in_place), 2 * MOST_KEYFRAMES)) > 1:
        theirs = np.array([(record.width, record.height) for record in reader.shots(documents[moved])]).clip(1)
        transforms |= {moved[at]: one for at, one in _anchored(sides, theirs, here[moved], there[moved], zooms[moved])}
    if len(transforms) < (1 if target.box is None else 2):  # one says nothing of a box, and is often the example itself
        return []
    jpegs = reader.thumbnails(documents[list(transforms), KEYFRAME].tolist())
    return [
        _Witness(_placed(jpeg, one, size), one) for jpeg, one in zip(jpegs, transforms.values(), strict=True) if jpeg
    ]


def _anchored(
    ours: np.ndarray, theirs: np.ndarray, here: np.ndarray, there: np.ndarray, zooms: np.ndarray
) -> Iterator[tuple[int, Transform]]:
    """The keyframes in which a point has moved as an overlay does in a frame of other sides, with their transforms.

    An overlay keeps its size in pixels, or grows with the width or the height. It stays with a corner, the middle of
    an edge or the centre.
    """
    longer = theirs.max(axis=1, keepdims=True)
    options = np.column_stack([theirs / ours, np.ones(len(theirs))]) * ours.max() / longer  # (keyframe, zoom)
    anchors = np.array(list(itertools.product((0, 0.5, 1), repeat=2)))
    shifts = anchors * (theirs / longer)[:, None, None] - anchors * ours / ours.max() * options[..., None, None]
    errors = np.abs(options[..., None, None] * here[:, None, None] + shifts - there[:, None, None]).max(axis=3)
    # The measured zoom only breaks ties, since one homography may have been stretched over two stamps.
    errors += 3 * SAME_POINT * np.abs(np.log(options / zooms))[..., None]
    for at in np.flatnonzero(errors.min(axis=(1, 2)) < 2 * SAME_POINT).tolist():
        zoom = options[at, errors[at].min(axis=1).argmin()]
        yield at, (zoom, *(there[at] - zoom * here[at]))


def _spread(items: np.ndarray, most: int) -> np.ndarray:
    """At most so many items, from the first to the last."""
    return items[np.linspace(0, len(items) - 1, min(len(items), most)).round().astype(int)]


def _placed(jpeg: bytes, transform: Transform, size: tuple[int, int]) -> np.ndarray:
    """A thumbnail in the example's frame."""
    picture = Image.open(io.BytesIO(jpeg)).convert("RGB")
    zoom, left, top = (np.array(transform) * max(picture.size) / (SIDE, 1, 1)).tolist()
    affinity = (zoom, 0, left, 0, zoom, top)
    return np.asarray(picture.transform(size, Image.Transform.AFFINE, affinity, Image.Resampling.BILINEAR), np.float32)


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
    """Pictures are compared at a quarter of their size here, which forgives a camera that has moved a little.

    The middle counts extra, since graphics keep to the edges.
    """
    import cv2

    one, other = (cv2.resize(each, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA) for each in (one, other))
    same = _correlation(one, other) > SAME_EDGES
    return bool(same.mean() + same[_middle(np.ones_like(same))].mean() > 2 * SAME_VIEW)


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

    correlations = np.array([_correlation(example, other) for other in others])
    shared = correlations.mean(axis=0) > SHARED_EDGES * (1 + 1 / len(others))
    shared |= (correlations > SAME_EDGES).sum(axis=0) > 1
    shared = cv2.morphologyEx(shared.astype(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    pieces = cv2.connectedComponents(shared)[1]
    if np.bincount(pieces.ravel())[1:].max(initial=0) < LEAST_PIECE:
        return None
    central = np.unique(pieces[_middle(inside) & (shared > 0)])
    if (np.bincount(pieces[inside])[central] > SUBJECT * inside.sum()).any():
        return None
    overlay = cv2.dilate(shared, np.ones((2 * MARGIN + 1,) * 2, np.uint8)) > 0
    if shared[_middle(np.ones_like(overlay))].mean() < CLEAR_MIDDLE:
        for band in (np.s_[: len(overlay) // 4], np.s_[: -len(overlay) // 4 : -1]):  # from each edge inwards
            overlay[band] = cv2.dilate(overlay[band].astype(np.uint8), np.ones((1, 2 * RUN_ON + 1), np.uint8))
            overlay[band][: np.flatnonzero(shared[band].mean(axis=1) > BANNER).max(initial=0)] = True
    return overlay if 0 < overlay[inside].mean() < 1 - LEAST_LEFT else None


def _background(example: np.ndarray, views: Sequence[np.ndarray], inside: np.ndarray) -> np.ndarray | None:
    """All but the pixels of the box that differ from the views which the target has left.

    Those views have the example's light, and must agree with each other in the box. Otherwise the target is still
    there, behind passers-by.
    """
    middle = _middle(inside)
    same = [(view, _same_colour(example, view)) for view in views]
    empty = np.array([view[inside] for view, its in same if its[middle].mean() < UNCHANGED < its.mean()])
    if len(empty) < 2:
        return None
    usual = np.median(empty, axis=0)
    if _same_colour(empty, usual)[:, middle[inside]].mean() < UNCHANGED:
        return None
    behind = np.ones(inside.shape, bool)
    behind[inside] = _same_colour(example[inside], empty).mean(axis=0) > OFTEN
    return behind if behind[inside].mean() < 1 - LEAST_LEFT else None


def _boxes(pixels: np.ndarray) -> np.ndarray:
    """A box for each run of true pixels within a row."""
    rows, ends = np.nonzero(np.diff(pixels, axis=1, prepend=False, append=False))
    return np.column_stack([ends[::2], rows[::2], ends[1::2], rows[::2] + 1])
