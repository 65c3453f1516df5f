"""Photoshop's PSD and PSB files, read by psd-tools."""

import struct
from pathlib import Path

from PIL import Image

from insearch.media.images.base import MAX_FLOAT_PIXELS, MAX_OTHER_PIXELS, MAX_SAMPLE_BYTES, LazyImage, Size
from insearch.media.images.samples import from_samples

_HEADER = struct.Struct(">12xHIIH")
"""Channels, height, width and bits. psd-tools gives them only once it has read all the layers."""


class PsdImage(LazyImage):
    format = "PSD"

    def __init__(self, path: Path, head: bytes) -> None:
        super().__init__()
        self._path = path
        channels, height, width, bits = _HEADER.unpack_from(head)
        most = MAX_FLOAT_PIXELS if bits == 32 else MAX_OTHER_PIXELS
        self.announce((width, height), most, channels * height * width * bits // 8)

    def render(self, least: Size | None) -> Image.Image:
        """The merged picture that Photoshop saves with the layers, or the layers themselves if it is absent."""
        from psd_tools import PSDImage

        document = PSDImage.open(self._path, max_alloc_bytes=2 * MAX_SAMPLE_BYTES)
        if document.depth == 32 and document.has_preview():
            return from_samples(
                document.numpy()[..., : 2 if document.color_mode.name == "GRAYSCALE" else 4], linear=True
            )
        return document.composite(apply_icc=False)
