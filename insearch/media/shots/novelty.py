"""Finds what one frame of a take shows that another doesn't.

The frames are compared at 160x120. The older is laid over the newer, by phase correlation and then optical flow, and
given its exposure. What still differs over a window of the wanted area is new.
"""

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from insearch.media.shots.frame import kernels
from insearch.media.shots.noise import exposed_like, sensor_noise

WIDTH, HEIGHT = 160, 120

NOISE = 5.0  # grey levels of mean difference that count as no change in ordinary footage
_LEAST_NOISE = 1.5  # the same for a screen recording
_NOISE_PEAK = 2.5  # how far above its usual level sensor noise gets in the worst window
_MISALIGNED = 0.35  # what imperfect flow leaves, as a share of the local texture
_UNRELATED = 0.8  # the share that two different things leave, however much that place usually changes
_GRID = np.dstack(np.meshgrid(np.arange(WIDTH), np.arange(HEIGHT))).astype(np.float32)


@dataclass(frozen=True)
class Difference:
    residual: np.ndarray
    """The mean difference around each pixel of the newer frame, where the older shows that place."""
    texture: np.ndarray
    noise: float
    outside: float
    """The share of the newer frame that lies beyond the older's edges."""

    def strength(self, restless: np.ndarray | float = 0.0) -> float:
        """Over 1 if some part is new. `restless` is the residual that waves or leaves give from moment to moment."""
        allowed = np.minimum(_MISALIGNED * self.texture + 2 * restless, _UNRELATED * self.texture)
        return float((self.residual / (self.noise + allowed)).max())

    def area(self) -> float:
        """The share of the newer frame that is plainly new."""
        return self.outside + float(np.mean(self.residual > self.noise + _UNRELATED * self.texture))


def noise_level(frames: Sequence[np.ndarray], luma: np.ndarray, sharpness: float) -> float:
    """The difference that counts as no change in the last of `frames`, which at full size has this luma and sharpness.

    It is less on a recorded screen: a picture that stands quite still, with detail too fine to show at this size, on
    a plain ground. Noise that a codec holds still has no plain ground.
    """
    if len(frames) < 4 or sharpness < 2.5 * kernels.sharpness(frames[-1][..., 0].copy(), 8):
        return NOISE
    steps = (cv2.norm(a, b, cv2.NORM_L1) / (WIDTH * HEIGHT) for a, b in itertools.pairwise(frames))
    is_screen = statistics.median(steps) < 0.1 and np.mean(luma[::15, 1:] == luma[::15, :-1]) > 1 / 3
    return _LEAST_NOISE if is_screen else NOISE


class Comparer:
    """Compares uint8 (height, width, 3) YUV frames. One thread uses it at a time."""

    def __init__(self, min_area: float) -> None:
        side = max(3, round(0.7 * math.sqrt(min_area * WIDTH * HEIGHT)))
        self._window = side, side
        self._flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
        self._flow.setFinestScale(1)
        self._taper = cv2.createHanningWindow((WIDTH // 2, HEIGHT // 2), cv2.CV_32F)

    def __call__(self, old: np.ndarray, new: np.ndarray, noise: float = NOISE) -> Difference:
        texture = self._texture(new)
        exposed = exposed_like(old, new)
        unmoved = Difference(self._residual(exposed, new, None), texture, noise, 0.0)
        if unmoved.strength() < 0.7:
            return unmoved
        if noise > _LEAST_NOISE and (peak := _NOISE_PEAK * sensor_noise(exposed, new)) > noise:
            noise = peak
            if (noisy := Difference(unmoved.residual, texture, noise, 0.0)).strength() < 1:
                return noisy
        source = self._align(old[..., 0].copy(), new[..., 0].copy())
        inside = cv2.inRange(source, (-0.5, -0.5), (WIDTH - 0.5, HEIGHT - 0.5))
        moved = cv2.remap(old, source, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        residual = np.minimum(unmoved.residual, self._residual(exposed_like(moved, new, inside), new, inside))
        return Difference(residual, texture, noise, 1 - cv2.countNonZero(inside) / inside.size)

    def _mean(self, values: np.ndarray) -> np.ndarray:
        return cv2.boxFilter(values, cv2.CV_32F, self._window)

    def _texture(self, frame: np.ndarray) -> np.ndarray:
        luma = frame[..., 0].copy()
        return self._mean(cv2.absdiff(luma, cv2.blur(luma, self._window)))

    def _residual(self, old: np.ndarray, new: np.ndarray, inside: np.ndarray | None) -> np.ndarray:
        difference = cv2.transform(cv2.absdiff(old, new), np.ones((1, 3)))
        return self._mean(difference if inside is None else difference & inside)

    def _align(self, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        """For each pixel of `new`, its place in `old`."""
        small_new, small_old = (cv2.pyrDown(luma).astype(np.float32) for luma in (new, old))
        (dx, dy), response = cv2.phaseCorrelate(small_new - small_new.mean(), small_old - small_old.mean(), self._taper)
        shift = np.array([2 * dx, 2 * dy] if response > 0.1 else [0, 0], np.float32)
        shifted = cv2.remap(old, _GRID + shift, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        return _GRID + shift + self._flow.calc(new, shifted, None)  # type: ignore[call-overload]
