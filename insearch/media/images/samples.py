"""From samples of any depth to 8 bits."""

import numpy as np
from PIL import Image

_STRIP_SAMPLES = 1 << 20
"""How many samples are converted at a time, so that no copy of the whole picture is made in floating point."""


def from_samples(values: np.ndarray, linear: bool = False) -> Image.Image:
    """Grey or RGB of shape (height, width, channels), with or without opacity, which has a white level of its own.

    `linear` says that the colours are proportional to light, and need a display's gamma.
    """
    colours = 1 if values.shape[2] < 3 else 3
    if values.dtype != np.uint8 or linear:
        opacity = [scaled(values[..., colours:])] if values.shape[2] > colours else []
        values = np.dstack([scaled(values[..., :colours], gamma=2.2 if linear else 1), *opacity])
    return Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)


def eight_bits(image: Image.Image) -> Image.Image:
    """A grey picture of 16 or 32 bits as one of 8. Any other is returned as it is."""
    return Image.fromarray(scaled(np.asarray(image))) if image.mode.startswith(("I", "F")) else image


def scaled(values: np.ndarray, white: float | None = None, gamma: float = 1) -> np.ndarray:
    """The samples as uint8. Unless `white` is given, it is found from the samples.

    Sensors put 10, 12 or 14 bits into 16, so white is the least such depth that fits. In floating point it is
    usually 1, and highlights pass it.
    """
    strips = np.array_split(values, 1 + values.size // _STRIP_SAMPLES)
    if white is None:
        peaks, sums = zip(*((float(one.max(initial=0)), float(one.sum())) for one in map(_levels, strips)), strict=True)
        peak = 1 if values.dtype.kind == "f" and sum(sums) <= values.size else max(peaks)
        white = next((2**bits - 1 for bits in (1, 8, 10, 12, 14, 16) if peak <= 2**bits - 1), peak)
    shares = (_levels(one).clip(max=white) / white for one in strips)
    return np.concatenate([(share ** (1 / gamma) * 255 + 0.5).astype(np.uint8) for share in shares])


def _levels(values: np.ndarray) -> np.ndarray:
    return np.nan_to_num(values.astype(np.float32), copy=False, posinf=0).clip(0)
