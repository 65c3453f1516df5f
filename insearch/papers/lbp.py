"""The uniform ones among the local binary patterns of eight neighbours."""

import numpy as np

CODES, UNIFORM = 256, 59
"""The number of patterns, and the number of bins once all those that aren't uniform share one."""

_CODES = np.arange(CODES, dtype=np.uint8)
_IS_UNIFORM = np.bitwise_count(_CODES ^ (_CODES << 1 | _CODES >> 7)) <= 2

UNIFORM_BIN = np.where(_IS_UNIFORM, _IS_UNIFORM.cumsum() - 1, UNIFORM - 1).astype(np.uint8)
"""Each pattern's bin: one of its own for the 58 that change at most twice around the circle, and the last for
others."""
