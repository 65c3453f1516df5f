"""The best few of very many scores."""

import numpy as np

STRIDE = 61
MARGIN = 1.5
"""Every STRIDE-th value is sampled, to set a threshold that about MARGIN times the wanted number of values pass."""


def greatest(values: np.ndarray, count: int, above: float = 0) -> np.ndarray:
    """The rows of up to `count` greatest values that are `above` a floor, greatest first, and equal ones by row."""
    rows, passing = np.empty(0, np.intp), int(MARGIN * count / STRIDE) + 16
    if len(sample := values[::STRIDE]) > 4 * passing and (bar := np.partition(sample, -passing)[-passing]) > above:
        rows = np.flatnonzero(values >= bar)
    if len(rows) < count:
        rows = np.flatnonzero(values > above)
    if 0 < 2 * count < len(rows):
        rows = rows[(found := values[rows]) >= np.partition(found, -count)[-count]]
    return _in_order(rows, values[rows])[:count]


def _in_order(rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Sort `rows` by falling value. A float32 and its row are packed in one number, which sorts several times
    faster."""
    if values.dtype != np.float32:
        return rows[np.argsort(-values, kind="stable")]
    bits = (0 - values).view(np.int32)  # so that both zeros are alike
    return np.sort((bits ^ (bits >> 31 & 0x7FFFFFFF)).astype(np.int64) << 32 | rows) & 0xFFFFFFFF


def distinct(keys: np.ndarray) -> np.ndarray:
    """The same as `numpy.unique`, whose hashing takes ten times as long on whole numbers."""
    keys = np.sort(keys, axis=None)
    return keys[np.append(True, keys[1:] != keys[:-1])[: len(keys)]]
