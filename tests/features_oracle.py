"""The textbook's Hessian detector and RootSIFT in float64, with no pyramid: each scale is blurred from the picture."""

import numpy as np
from scipy import ndimage

CAMERA_VARIANCE = 0.25


def luma(picture):
    return picture @ [0.299, 0.587, 0.114] if picture.ndim == 3 else picture.astype(float)


def hessian_peaks(picture, scales):
    """Rows of x, y, sigma and contrast at the peaks of the determinant, in which saddles count for half."""
    responses = []
    for sigma in scales:
        xx, yy, xy = (
            ndimage.gaussian_filter(
                luma(picture), np.sqrt(sigma**2 - CAMERA_VARIANCE), order, mode="nearest", truncate=6
            )
            for order in ((0, 2), (2, 0), (1, 1))
        )
        determinant = 16 * sigma**4 * (xx * yy - xy**2)
        responses.append(np.maximum(determinant, -determinant / 2))
    stack = np.array(responses)
    level, y, x = np.nonzero((stack == ndimage.maximum_filter(stack, 3))[1:-1])
    return np.column_stack([x, y, scales[level + 1], np.sqrt(stack[level + 1, y, x])])


def histogram(plane, frame, magnification=3):
    """Lowe's 4 x 4 x 8 bins, with a Gaussian window and linear interpolation in place and angle."""
    centre, axes = frame[:2], frame[2:].reshape(2, 2).astype(float)
    scale = magnification * np.sqrt(abs(np.linalg.det(axes)))
    smooth = ndimage.gaussian_filter(plane, max(0.17 * scale, 0.9), mode="nearest")
    steps = np.linspace(-2.5, 2.5, 51)
    x, y = centre[:, None, None] + magnification * np.tensordot(axes, np.meshgrid(steps, steps), 1)
    down, right = np.gradient(ndimage.map_coordinates(smooth, [y, x], order=1, mode="nearest"))
    turn = (np.arctan2(down, right)[..., None] * 4 / np.pi - np.arange(8) + 4) % 8 - 4
    votes = np.hypot(down, right)[..., None] * np.maximum(1 - abs(turn), 0)
    cells = np.maximum(1 - abs(steps - np.arange(-1.5, 2)[:, None]), 0) * np.exp(-(steps**2) / 8)
    return np.einsum("ry,cx,yxk->rck", cells, cells, votes)


def root_sift(picture, frame, magnification=3, colour=False):
    """A unit vector of 128 bins, or 192 with the quadrants of the two opponent channels."""
    parts = [histogram(luma(picture), frame, magnification)]
    for mix in ([0.5, -0.5, 0], [0.25, 0.25, -0.5]) if colour else ():
        parts.append(histogram(picture @ mix, frame, magnification).reshape(2, 2, 2, 2, 8).sum((1, 3)))
    bins = np.concatenate([part.ravel() for part in parts])
    return np.sqrt(bins / bins.sum())
