"""An example as the channels get it: decoded, checked, and with the target's region worked out."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from insearch.media.picture import Picture

TEMPLATE_PIXELS = 1600
LEAST_PIXELS = 8
LEAST_CONTRAST = 2
"""The shortest side in pixels, and the least standard deviation in levels, of a target that has detail."""


@dataclass(frozen=True)
class Target:
    """An example, read and checked: pictures of the thing sought, which is all of `whole` unless `box` is set."""

    name: str
    """How messages refer to the example."""
    whole: Picture
    """The whole picture, at the resolution at which keyframes are indexed."""
    box: tuple[float, float, float, float] | None = None
    """The bounds of the target, in displayed pixels."""
    crop: Picture | None = None
    """The part within `crop_box`, at the picture's own resolution but no larger than a keyframe."""
    crop_box: tuple[int, int, int, int] | None = None
    """`box` with a margin, within the picture."""
    mask: np.ndarray | None = None
    """True on the target, at the displayed size."""
    time: float | None = None
    """The frame's time in seconds, if the example is from a video."""
    clip: "Callable[[int], Iterator[Target]] | None" = None
    """For a stretch of video: a call that reads up to the given number of frames, spread evenly from its start."""
    hidden: np.ndarray | None = None
    """Boxes (n, 4) of what is left out: people in front of a place, an overlay or a fixed background."""

    def plain(self) -> str:
        """The message for a target with nothing to search by."""
        part = "" if self.box is None else "the target in "
        return f"{part}{self.name} has no features: it is blank, too plain or too small"

    def has_detail(self) -> bool:
        """Whether the target is large and varied enough for a network to have something to go by."""
        x1, y1, x2, y2 = self.box or (0, 0, *self.whole.size)
        pixels = (self.crop or self.whole).pixels
        some = pixels[:: max(len(pixels) // 128, 1), :: max(pixels.shape[1] // 128, 1)]
        return bool(min(x2 - x1, y2 - y1) >= LEAST_PIXELS and some.std(axis=(0, 1)).max() >= LEAST_CONTRAST)

    def template(self) -> np.ndarray:
        """The target's bounds as RGBA of about TEMPLATE_PIXELS pixels, transparent where the target isn't."""
        box, window = (np.array(one or (0, 0, *self.whole.size), float) for one in (self.box, self.crop_box))
        picture, sides = Image.fromarray((self.crop or self.whole).pixels), box[2:] - box[:2]
        width, height = np.rint(sides * (TEMPLATE_PIXELS / sides.prod()) ** 0.5).clip(4, 256).astype(int).tolist()
        within = (box.reshape(2, 2) - window[:2]) / (window[2:] - window[:2]) * picture.size
        colours = picture.resize((width, height), Image.Resampling.BOX, tuple(within.clip(0, picture.size).ravel()))
        centres = box[:2] + (np.indices((height, width))[::-1].reshape(2, -1).T + 0.5) * sides / (width, height)
        return np.dstack([np.asarray(colours), self.contains(centres).reshape(height, width) * np.uint8(255)])

    def contains(self, points: np.ndarray) -> np.ndarray:
        """Which of the points (x, y), in displayed pixels, lie on the target."""
        inside = np.ones(len(points), bool) if self.box is None else within_boxes(points, np.array([self.box]))
        if self.hidden is not None:
            inside &= ~within_boxes(points, self.hidden)
        if self.mask is not None:
            x, y = points[inside].astype(int).T
            inside[inside] = self.mask[y, x]
        return inside

    def surrounds(self, points: np.ndarray) -> np.ndarray:
        """Which of the points lie on the target's surroundings, which are neither the target nor hidden."""
        outside = ~self.contains(points)
        return outside if self.hidden is None else outside & ~within_boxes(points, self.hidden)

    def blanked(self) -> "Target":
        """With what is `hidden` painted grey in its crop, for a network that gives one vector for all of it."""
        if self.hidden is None:
            return self
        pixels, window = (self.crop or self.whole).pixels.copy(), np.array(self.crop_box or (0, 0, *self.whole.size))
        corners = (self.hidden.reshape(-1, 2, 2) - window[:2]) / (window[2:] - window[:2]) * pixels.shape[1::-1]
        for (left, top), (right, bottom) in corners.round().clip(0).astype(int):
            pixels[top:bottom, left:right] = 128
        return replace(self, crop=Picture(pixels, pixels.shape[1::-1]), crop_box=tuple(window.tolist()))

    def without(self, boxes: np.ndarray) -> "Target":
        return replace(self, hidden=boxes if self.hidden is None else np.concatenate([self.hidden, boxes]))


def within_boxes(points: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Which of the points (n, 2) lie in any of the boxes (m, 4)."""
    (x, y), (left, top, right, bottom) = points.T, boxes.T[..., None]
    return np.any((x >= left) & (x < right) & (y >= top) & (y < bottom), axis=0)
