"""The settings of the media stage."""

from dataclasses import dataclass

from insearch.errors import InputError
from insearch.native.checks import real_number, whole_number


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
        real_number("cut_threshold", self.cut_threshold, 0.05, 1)
        real_number("min_seconds", self.min_seconds, 0.1, 60)
        real_number("min_area", self.min_area, 0.002, 1)
        real_number("long_take", self.long_take, 0, 120)
