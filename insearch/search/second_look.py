"""A closer look at the best verified hits of an object, which tells it from look-alikes that share part of its design.

Each hit's thumbnail is warped onto the example, balanced for its light, and compared with it in colour. A pixel counts
as far as it parts the hits: it weighs nothing where all of them match, as on a brand's logo, or none, as on the
example's background. Hits that look the same share their results, which evens out hands, glare and poor alignment.
"""

import functools
import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from insearch.channels.evidence import Alignment
from insearch.native.device import side_by_side
from insearch.native.warp import SAMPLES, nearest_colours, warp_outline

BLACK_LEVEL = 100
"""Added to each level before its logarithm is taken, so that noise in the shadows doesn't pass for colour."""
OPPONENT = np.array([[0.1, 0.1, 0.1], [1, -1, 0], [0.5, 0.5, -1]], np.float32)
"""From log RGB to brightness, which counts for little, red against green, and yellow against blue."""
FLAT = 0.02
"""A pixel of the example that differs from its neighbours by less than this is backdrop or blank, and is left out."""
MOST_DIFFERENCE = 0.3
"""A pixel differs by at most this much, so that something in front of the target doesn't outweigh the rest."""
BEST_SHARE = 0.1
"""A pixel's usual difference among the hits is compared with the one that this share of them achieves."""
NEIGHBOURS, SHARED, STEPS = 5, 0.8, 3
"""The share SHARED of a hit's figures comes from the hits that look most like it, in so many steps."""
COLOURLESS = 0.008
"""A picture whose colours vary less than this is taken for black and white, and isn't compared."""
LEAST_SEEN = 0.3
"""The share of the target that must lie within the hit's frame."""


class Likeness(NamedTuple):
    """For each hit, NaN where it wasn't compared."""

    mismatch: np.ndarray
    """How much more its colours differ from the example's than those of the best hit do."""
    pattern: np.ndarray
    """The correlation of its edges with the example's, from -1 to 1."""
    colourfulness: np.ndarray
    """How much the example's own colours vary."""
    corroboration: np.ndarray
    """How much nearer it is to some other hit than to the example, from 0 to 1. Pictures of one look-alike differ from
    the example in the same way, whereas what hides the target or lies behind it is different each time."""

    @classmethod
    def unknown(cls, count: int) -> "Likeness":
        return cls(*np.full((len(cls._fields), count), np.nan))

    def of(self, hits: np.ndarray) -> "Likeness":
        return Likeness(*(column[hits] for column in self))


def look_again(alignment: Alignment, thumbnails: Sequence[bytes | None], labels: np.ndarray) -> Likeness:
    """Compare hits with the example that located them. `labels` is 1 and -1 for those marked right and wrong.

    Pictures are held as planes, (hit, colour, y, x), on which NumPy is several times faster than on pixels.
    """
    result, template = Likeness.unknown(len(labels)), alignment.template.transpose(2, 0, 1)
    logs = np.log(template[:3] + np.float32(BLACK_LEVEL))
    steps = [np.abs(np.diff(logs, axis=axis, append=logs.take([-1], axis))).sum(axis=0) for axis in (1, 2)]
    example, target = _opponent(template[None])[0], (template[3] > 127) & (steps[0] + steps[1] > FLAT)
    if (colourfulness := _colourfulness(example[None], target[None])[0]) <= COLOURLESS:
        return result
    located = zip(thumbnails, alignment.outlines, strict=True)
    warped = np.array(side_by_side([functools.partial(_warped, *hit, *target.shape) for hit in located]))
    hits, seen = _opponent(warped), (warped[:, 3] == SAMPLES) & target
    usable = (seen.sum(axis=(1, 2)) > LEAST_SEEN * target.sum()) & (_colourfulness(hits, seen) > COLOURLESS)
    if not usable.any():
        return result
    hits, seen, labels = hits[usable], seen[usable], labels[usable]
    hits -= _medians(hits - example, seen)[..., None, None]
    differences = nearest_colours(example, hits, MOST_DIFFERENCE)
    parting = _parting(differences, seen)
    weights = seen * parting
    mismatch = (differences * weights).sum(axis=(1, 2)) / weights.sum(axis=(1, 2))
    figures = np.column_stack([mismatch, _pattern(example[0], hits[:, 0], seen, target * parting)]).astype(float)
    distances, to_example = _distances((hits - example) * np.sqrt(weights)[:, None])
    result.corroboration[usable] = 1 - (distances.min(axis=1) / to_example.clip(1e-12)).clip(0, 1) ** 0.5
    mismatch, result.pattern[usable] = _shared(figures, distances, labels).T
    result.mismatch[usable], result.colourfulness[usable] = mismatch - mismatch.min(), colourfulness
    return result


def _warped(jpeg: bytes | None, outline: np.ndarray, height: int, width: int) -> np.ndarray:
    """What lies within `outline` as planes of this size: red, green, blue, and the samples within the picture."""
    if jpeg is None:
        return np.zeros((4, height, width), np.uint8)
    picture = Image.open(io.BytesIO(jpeg))
    pixels = np.asarray(picture if picture.mode == "RGB" else picture.convert("RGB"))
    return warp_outline(pixels, outline * max(picture.size), width, height)


def _opponent(pictures: np.ndarray) -> np.ndarray:
    logs = np.add(pictures[:, :3], BLACK_LEVEL, dtype=np.float32, order="C")
    return (OPPONENT @ np.log(logs, out=logs).reshape(len(logs), 3, -1)).reshape(logs.shape)


def _colourfulness(pictures: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """The standard deviation of each picture's colours, over the pixels that are `seen`."""
    shares = seen.reshape(len(seen), -1, 1).astype(np.float32)
    shares /= shares.sum(axis=1, keepdims=True).clip(1)
    colours = pictures[:, 1:].reshape(len(seen), 2, -1)
    return np.sqrt((np.square(colours - colours @ shares) @ shares).sum(axis=(1, 2)))


def _medians(pictures: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """The median of each plane over the pixels that are `seen`. The others are sorted to the end."""
    rising = (pictures + ~seen[:, None] * np.float32(1e9)).reshape(len(seen), 3, -1)
    rising.sort()
    counts, hits = seen.sum(axis=(1, 2)), np.arange(len(seen))
    return (rising[hits, :, (counts - 1) // 2] + rising[hits, :, counts // 2]) / 2


def _parting(differences: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """The weight of each pixel: how far its usual difference among the hits exceeds that of the best of them."""
    rising = np.sort(np.maximum(differences, ~seen * np.float32(MOST_DIFFERENCE)), axis=0)
    below, share = divmod(BEST_SHARE * (len(seen) - 1), 1)
    best = (1 - share) * rising[int(below)] + share * rising[int(below) + (share > 0)]
    usual = (differences * seen).sum(axis=0) / seen.sum(axis=0, dtype=np.float32).clip(1)
    return np.square((usual - best).clip(0) + 1e-3)


def _pattern(example: np.ndarray, hits: np.ndarray, seen: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted correlation of the brightness gradients. They span two pixels, to forgive some misalignment."""
    both = (seen[:, 2:, 2:] & seen[:, :-2, 2:] & seen[:, 2:, :-2]) * np.sqrt(weights[1:-1, 1:-1])
    ours, theirs = (
        np.stack([one[:, 2:, 2:] - one[:, :-2, 2:], one[:, 2:, 2:] - one[:, 2:, :-2]]) * both
        for one in (example[None], hits)
    )
    product, *squares = (np.einsum("ahyx,ahyx->h", a, b) for a, b in ((ours, theirs), (ours, ours), (theirs, theirs)))
    return product / np.sqrt(squares[0] * squares[1] + 1e-12)


def _distances(looks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From the hits' differences to the example: their squared distances to each other, and to the example."""
    coarse = (looks[..., :-1:2, :-1:2] + looks[..., 1::2, 1::2]).reshape(len(looks), -1).astype(float)
    squares = (products := coarse @ coarse.T).diagonal()
    return squares[:, None] + squares - 2 * products + np.diag(np.full(len(looks), np.inf)), squares


def _shared(figures: np.ndarray, distances: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Spread each hit's mismatch and pattern over their kNN graph. A marked hit has the best or the worst."""
    figures[labels > 0, 0], figures[labels < 0, 0] = figures[:, 0].min(), figures[:, 0].max()
    if len(figures) <= 2 * NEIGHBOURS:
        return figures
    nearest, shares = np.argsort(distances, axis=1, kind="stable")[:, :NEIGHBOURS], SHARED * (labels == 0)[:, None]
    spread = figures
    for _ in range(STEPS):
        spread = (1 - shares) * figures + shares * spread[nearest].mean(axis=1)
    return spread
