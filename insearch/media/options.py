"""The settings of the media stage."""

import math
import numbers
from dataclasses import dataclass

from insearch.errors import InputError
from insearch.native.checks import whole_number


@dataclass(frozen=True)
class MediaOptions:
    max_side: int = 1024
    """Pixels: the longer side of a keyframe is shrunk to this."""
    cut_threshold: float = 0.2
    """The share of the picture that must change at a cut, beyond what motion explains."""
    gradual: bool = True
    """Whether to look for fades, dissolves and wipes."""
    min_seconds: float = 1.0
    """Whatever is on screen for this long gets into a keyframe."""
    min_area: float = 0.02
    """Whatever fills this share of the frame gets into a keyframe."""
    long_take: float = 30.0
    """Seconds: a longer take is split into shots wherever part of the picture changes."""

    def __post_init__(self) -> None:
        whole_number("max_side", self.max_side, 32, 16384)
        if not isinstance(self.gradual, bool):
            raise InputError(f"gradual must be true or false, not {self.gradual!r}")
        for name, least, most in (
            ("cut_threshold", 0.05, 1),
            ("min_seconds", 0.1, 60),
            ("min_area", 0.002, 1),
            ("long_take", 0, 120),
        ):
            value = getattr(self, name)
            if not isinstance(value, numbers.Real) or math.isnan(value) or not least <= float(value) <= most:
                raise InputError(f"{name} must be a number from {least} to {most}, not {value!r}")
