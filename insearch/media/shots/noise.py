"""Telling sensor noise from a change in the picture.

Noise is measured on the two frames that are compared, and not over time. So it works at any frame rate, from the first
frame on, and where a codec holds the noise still and renews it at each key frame. The difference of two frames is
noise if it has all of these signs:

- it averages out over a large window, as another picture or a change of light doesn't;
- it does so everywhere, as it doesn't where someone has come in;
- it is no stronger at the picture's edges than beside them, as the difference that motion makes is.

The limits lie between the values measured on noisy fixed cameras (1 to 25 frames a second, a standard deviation of up
to 60 levels, x264 at CRF 18 to 38) and those at the cuts and keyframes of edited video.
"""

import cv2
import numpy as np

_WINDOW = 0.17  # the side of the large window, as a share of the picture's width
_USUAL = 80  # the percentile of places that gives a level, so that black bars and a burnt-out sky don't lower it
_LEFT_OVER = 0.6  # the most of the noise's level that is usually left in the mean of a window
_PEAK, _SLACK = 2.7, 2.5  # noise leaves at most _PEAK times the usual mean, plus _SLACK grey levels, in any window
_MOST_IN_WINDOW = 16.0  # grey levels that no noise leaves in the mean of a window
_INK = 80  # grey levels from one pixel to the next that print often has, and noise seldom
_AT_EDGES = 1.27  # how much stronger a codec makes noise at edges


def sensor_noise(old: np.ndarray, new: np.ndarray) -> float:
    """The mean difference, summed over Y, U and V, that noise makes between two (height, width, 3) frames.

    The frames have the same exposure. The result is 0 if something else has changed as well, though changes in a very
    small part of the picture go unnoticed.
    """
    difference = cv2.subtract(new, old, dtype=cv2.CV_32F)
    side = round(_WINDOW * new.shape[1])
    means = _strength(cv2.blur(difference, (side, side), borderType=cv2.BORDER_CONSTANT))
    if means.max() > _MOST_IN_WINDOW:
        return 0.0
    level, left_over = _usual(cv2.blur(_strength(difference), (side, side))), _usual(means)
    if left_over >= _LEFT_OVER * level or means.max() > _PEAK * left_over + _SLACK:
        return 0.0
    both, change = old[..., 0].astype(np.float32) + new[..., 0], np.abs(difference[..., 0])
    edges = cv2.magnitude(*(cv2.Sobel(both, -1, dx, 1 - dx) for dx in (0, 1)))
    at_edges, near_edges = (change * edges).mean(), (cv2.blur(change, (side, side)) * edges).mean()
    return level if at_edges <= _AT_EDGES * near_edges else 0.0


def is_print(rows: np.ndarray) -> bool:
    """Whether these rows of luma, at full size, show sharp marks on a plain ground.

    In a thumbnail, one page of small print differs from the next as one frame of noise does from the next.
    """
    steps = np.abs(np.diff(rows.astype(np.int16)))
    flat = steps <= 1
    return bool(flat.mean() > 0.45 and np.mean(steps > _INK) > 0.15 * np.mean(~flat))


def exposed_like(old: np.ndarray, new: np.ndarray, inside: np.ndarray | None = None) -> np.ndarray:
    """`old` with the brightness and contrast that `new` has within the mask `inside`."""
    (level, contrast), (wanted_level, wanted_contrast) = (cv2.meanStdDev(one, mask=inside) for one in (old, new))
    gain = float(np.clip((wanted_contrast[0, 0] + 1) / (contrast[0, 0] + 1), 0.5, 2))
    return cv2.transform(old, np.hstack([gain * np.eye(3), wanted_level - gain * level]))


def _strength(difference: np.ndarray) -> np.ndarray:
    return cv2.transform(np.abs(difference), np.ones((1, 3)))


def _usual(values: np.ndarray) -> float:
    return float(np.percentile(values[::4, ::4], _USUAL))
