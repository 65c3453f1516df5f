"""Where a box has moved to between two frames, by the median of the optical flow within it (Kalal et al., 2010)."""

import numpy as np

from insearch.analysis.appearances.look import Sighting
from insearch.media.picture import Picture

POINTS = 9
"""The flow is measured on a grid of so many points a side, of which the hotter half is on the target."""
BOX_PIXELS = 64
"""A larger box is shrunk until the square root of its area is this."""
MOST_ERROR = 1.5
"""A point counts if following it there and back ends within so many pixels of where it began."""
LEAST_POINTS = 6


def moved(before: Picture, after: Picture, seen: Sighting, drift: np.ndarray) -> np.ndarray | None:
    """The box in the second picture, or None if too little of it could be followed. `drift` is a first guess."""
    import cv2

    box = seen.box
    sides, middle = box[2:] - box[:2], (box[:2] + box[2:]) / 2
    scale = min(BOX_PIXELS / np.sqrt(sides.prod()), 1)
    extent = np.rint(sides * scale + 3 * BOX_PIXELS).astype(int)
    first, second = _grey(before, middle, scale, extent), _grey(after, middle + drift[:2], scale, extent)
    steps = np.linspace(-0.35, 0.35, POINTS)
    offsets = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2) * sides * scale
    cells = ((middle + offsets / scale - seen.view.window[:2]) // seen.view.pitch).astype(int)
    heats = seen.heats[tuple(cells[:, ::-1].clip(0, np.array(seen.heats.shape) - 1).T)]
    points = (extent / 2 + offsets[heats >= np.median(heats)]).astype(np.float32)
    there, found, _ = cv2.calcOpticalFlowPyrLK(first, second, points, points.copy(), winSize=(13, 13), maxLevel=3)
    back, returned, _ = cv2.calcOpticalFlowPyrLK(second, first, there, there.copy(), winSize=(13, 13), maxLevel=3)
    good = np.logical_and(found, returned).ravel() & (np.linalg.norm(back - points, axis=1) < MOST_ERROR)
    if good.sum() < LEAST_POINTS:
        return None
    return box + drift + np.tile(np.median((there - points)[good], axis=0) / scale, 2)


def _grey(picture: Picture, middle: np.ndarray, scale: float, extent: np.ndarray) -> np.ndarray:
    """A part of the picture round `middle`, with `scale` pixels to each displayed one."""
    import cv2

    x, y = np.divide(picture.pixels.shape[1::-1], picture.size) / scale
    left, top = middle * scale - extent / 2
    mapping, flags = np.array([[x, 0, left * x], [0, y, top * y]]), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    part = cv2.warpAffine(picture.pixels, mapping, extent.tolist(), flags=flags, borderMode=cv2.BORDER_REPLICATE)
    return cv2.cvtColor(part, cv2.COLOR_RGB2GRAY)
