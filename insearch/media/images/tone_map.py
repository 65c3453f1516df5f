"""Tone mapping of HDR pictures and video frames (ITU-R BT.2100) to ordinary 8-bit RGB."""

import functools

import numpy as np

PQ, HLG = HDR_TRANSFERS = 16, 18
"""Transfer characteristics, by their numbers in ITU-T H.273."""
_BT2020 = 9
_TO_BT709 = {
    1: np.eye(3),
    _BT2020: np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]),
    12: np.array([[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]]),
}
"""Matrices for linear light, by the H.273 number of the source's primaries: BT.709, BT.2020 and Display P3."""
_WHITE_NITS = 203  # diffuse white in HDR, by ITU-R BT.2408
_KNEE = 0.7  # light above this share of white is compressed, to leave room for highlights


def tone_map(pixels: np.ndarray, transfer: int, primaries: int) -> np.ndarray:
    """16-bit PQ or HLG RGB as 8-bit BT.709. Primaries that aren't known are taken for BT.2020."""
    import cv2

    light = cv2.transform(_light_table(transfer)[pixels], _TO_BT709.get(primaries, _TO_BT709[_BT2020]))
    return _code_table()[np.asarray(light, np.uint16)]


@functools.cache
def _light_table(transfer: int) -> np.ndarray:
    """Linear light from 0 to 65535 for each 16-bit code, with the highlights rolled off."""
    code = np.linspace(0, 1, 1 << 16)
    if transfer == PQ:
        root = code ** (1 / 78.84375)
        nits = 10000 * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
    else:
        scene = np.where(code <= 0.5, code**2 / 3, (np.exp((code - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        nits = 1000 * scene**1.2
    light = nits / _WHITE_NITS
    excess = np.maximum(light - _KNEE, 0)
    return np.rint(65535 * (np.minimum(light, _KNEE) + excess / (1 + excess / (1 - _KNEE)))).astype(np.uint16)


@functools.cache
def _code_table() -> np.ndarray:
    return np.rint(255 * np.linspace(0, 1, 1 << 16) ** (1 / 2.2)).astype(np.uint8)
