"""Whether a keyframe repeats the one before it, and so can reuse its features."""

import numpy as np

from insearch.media.picture import Picture

BLOCK = 8  # pixels along a side
MOST_IN_BLOCK = 2
"""The most mean difference in any block and colour, in levels. The faintest local feature has more contrast."""
MOST_IN_PIXEL = 24  # levels


def repeats(old: Picture, new: Picture) -> bool:
    """Compares the pictures at the size that is indexed, with a block at every offset."""
    if (old.size, old.pixels.shape) != (new.size, new.pixels.shape):
        return False
    import cv2

    if cv2.absdiff(old.pixels[::32], new.pixels[::32]).max() > MOST_IN_PIXEL:
        return False
    difference = cv2.absdiff(old.pixels, new.pixels)
    sums = cv2.boxFilter(difference, cv2.CV_16U, (BLOCK, BLOCK), normalize=False)
    return bool(np.max(difference) <= MOST_IN_PIXEL and np.max(sums) <= MOST_IN_BLOCK * BLOCK**2)
