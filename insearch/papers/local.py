"""The papers' local features: Hessian-Affine, Harris-Laplace and MSER regions, each with SIFT or colour SIFT."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from insearch.errors import InputError
from insearch.media.picture import fit
from insearch.native.checks import whole_number
from insearch.native.features import DIMENSIONS, Extractor, FeatureOptions, Features

AFFINE = {"hessian": True, "harris": False, "mser": True}
"""For each detector, whether its regions are ellipses and not circles."""
PAIRS = tuple(f"{detector}-{descriptor}" for detector in AFFINE for descriptor in DIMENSIONS)


@dataclass(frozen=True)
class LocalOptions:
    pairs: str = ",".join(PAIRS)
    """Pairs of a detector and a descriptor, with commas between them."""
    max_side: int = 768
    """Pixels: a picture's longer side is shrunk to this."""
    count: int = 1000
    """The most features that one detector gives a picture."""
    upright: bool = True
    """Take "down" from the picture. Otherwise a turned object is matched too, and all others less surely."""
    magnification: float = 3.0
    """The width of each of the descriptor's 4 x 4 cells, in multiples of the detection scale."""
    enlarge_below: int = 100_000
    """A picture with fewer pixels is searched at twice its resolution, for features half as large."""

    def __post_init__(self) -> None:
        if not set(self.names) <= set(PAIRS) or len(set(self.names)) < len(self.names):
            raise InputError(f"features.pairs must list some of {','.join(PAIRS)}, once each, not {self.pairs!r}")
        whole_number("features.max_side", self.max_side, 32, 16384)
        self.of("hessian")

    @property
    def names(self) -> list[str]:
        return self.pairs.split(",")

    def of(self, detector: str) -> FeatureOptions:
        return FeatureOptions(
            detector,
            AFFINE[detector],
            self.upright,
            "colour" if f"{detector}-colour" in self.names else "sift",
            self.count,
            magnification=self.magnification,
            enlarge_below=self.enlarge_below,
        )


class LocalExtractor:
    """Each detector runs once, and describes once: SIFT is the luma part of colour SIFT."""

    def __init__(self, options: LocalOptions, device: str) -> None:
        self._options, self._pairs = options, [name.split("-") for name in options.names]
        self._extractors = {detector: Extractor(options.of(detector), device) for detector, _ in self._pairs}

    def shrunk(self, pixels: np.ndarray) -> np.ndarray:
        import cv2

        size = fit((pixels.shape[1], pixels.shape[0]), self._options.max_side)
        return pixels if size == pixels.shape[1::-1] else cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)

    def extract(self, pictures: Sequence[np.ndarray]) -> list[list[Features]]:
        """For each picture, the features of each pair."""
        found = {detector: extractor.extract(pictures) for detector, extractor in self._extractors.items()}
        return [
            [_as(descriptor, found[detector][at]) for detector, descriptor in self._pairs]
            for at in range(len(pictures))
        ]


def _as(descriptor: str, features: Features) -> Features:
    if features.descriptors.shape[1] == DIMENSIONS[descriptor]:
        return features
    luma = features.descriptors[:, : DIMENSIONS["sift"]].astype(np.float32)
    luma *= 512 / np.sqrt(np.einsum("ij,ij->i", luma, luma)).clip(1)[:, None]
    return Features(features.frames, luma.round().clip(0, 255).astype(np.uint8))
