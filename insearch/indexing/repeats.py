"""Whether a keyframe is the one before it again, and so may take its features."""

import numpy as np

from insearch.media.picture import Picture

BLOCK = 8
MOST_IN_BLOCK = 2
"""Levels of mean difference, in any colour and any block: under the contrast of the faintest local feature."""
MOST_IN_PIXEL = 24


def repeats(old: Picture, new: Picture) -> bool:
    """Blocks are taken at every offset, at the size that is indexed."""
    if (old.size, old.pixels.shape) != (new.size, new.pixels.shape):
        return False
    import cv2

    if cv2.absdiff(old.pixels[::32], new.pixels[::32]).max() > MOST_IN_PIXEL:
        return False
    difference = cv2.absdiff(old.pixels, new.pixels)
    sums = cv2.boxFilter(difference, cv2.CV_16U, (BLOCK, BLOCK), normalize=False)
    return bool(np.max(difference) <= MOST_IN_PIXEL and np.max(sums) <= MOST_IN_BLOCK * BLOCK**2)
