"""JPEG XL, decoded by libjxl through imagecodecs.

imagecodecs gives only pixels. The size, which must be checked before decoding, and the transfer function are read here
from the SizeHeader and the ImageMetadata of ISO/IEC 18181-1.
"""

import math
import re
from pathlib import Path

import numpy as np
from PIL import Image

from insearch.media.images.base import CICP, MAX_FLOAT_PIXELS, MAX_OTHER_PIXELS, LazyImage, Size
from insearch.media.images.samples import from_samples

SIGNATURE = re.compile(rb"\xff\x0a|\0\0\0\x0cJXL \r\n\x87\n")
_HEADER_BYTES = 4096
_RATIOS = ((1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))
_GREY, _XYB = 1, 2  # colour spaces
_CUSTOM = 2  # a white point or primaries that are given as coordinates
_LINEAR = 8  # a transfer function
_SRGB = (1, 13)
_H273_PRIMARIES = {11: 12}  # JPEG XL numbers P3 as the cinema's, whatever its white point


class JxlImage(LazyImage):
    format = "JXL"

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._data = path.read_bytes()
        bits = _Bits(_codestream(self._data))
        size, self._cicp = bits.size(), _SRGB
        depth, extra_channels, self._is_premultiplied = 8, 0, False
        if not bits.read(1):  # unless all the metadata have their defaults
            if bits.read(1) and bits.is_animated():
                self.leave_out("only the first frame of this JPEG XL animation is indexed")
            depth, _, extra_channels = bits.depth(), bits.read(1), bits.choice((0, 0), (1, 0), (2, 4), (1, 12))
            self._is_premultiplied = sum(bits.is_premultiplied() for _ in range(extra_channels)) > 0
            self._cicp = bits.colours()
        sample_bytes = math.prod(size) * (3 + extra_channels) * math.ceil(depth / 8)
        self.announce(size, MAX_FLOAT_PIXELS if depth > 16 else MAX_OTHER_PIXELS, sample_bytes)

    def render(self, least: Size | None) -> Image.Image:
        """libjxl turns the picture upright."""
        import imagecodecs

        try:
            values = np.atleast_3d(imagecodecs.jpegxl_decode(self._data, index=0, numthreads=1))
        except RuntimeError as error:
            raise ValueError("the JPEG XL file is damaged or cut short") from error
        if sorted(values.shape[:2]) != sorted(self.size):  # grey with extra channels comes as planes
            values = values[0, ..., None]
        image = from_samples(values, linear=self._cicp[1] == _LINEAR)
        if self._is_premultiplied and image.mode == "RGBA":
            image = Image.merge("RGBa", image.split()).convert("RGBA")
        image.info[CICP] = self._cicp
        return image


def _codestream(data: bytes) -> bytes:
    """The start of the codestream, after its signature. A container may split it over several boxes."""
    stream, at = (data, len(data)) if data.startswith(b"\xff\x0a") else (b"", 0)
    while at < len(data) and len(stream) < _HEADER_BYTES:
        length, kind, body = int.from_bytes(data[at : at + 4]), data[at + 4 : at + 8], at + 8
        if length == 1:
            length, body = int.from_bytes(data[body : body + 8]), body + 8
        at = at + length if length >= 8 else len(data)
        if kind in (b"jxlc", b"jxlp"):
            stream += data[body + 4 * (kind == b"jxlp") : min(at, body + _HEADER_BYTES)]
    return stream[2:_HEADER_BYTES]


class _Bits:
    """The header's fields in their order, from the least significant bit."""

    def __init__(self, data: bytes) -> None:
        self._rest = int.from_bytes(data, "little")

    def read(self, count: int) -> int:
        self._rest, value = divmod(self._rest, 1 << count)
        return value

    def choice(self, *ways: tuple[int, int]) -> int:
        """The standard's U32: two bits choose an offset, and how many bits follow to be added to it."""
        offset, count = ways[self.read(2)]
        return offset + self.read(count)

    def enum(self) -> int:
        return self.choice((0, 0), (1, 0), (2, 4), (18, 6))

    def size(self) -> Size:
        is_small = self.read(1)

        def side() -> int:
            return 8 * (1 + self.read(5)) if is_small else self.choice((1, 9), (1, 13), (1, 18), (1, 30))

        height, ratio = side(), self.read(3)
        return height * _RATIOS[ratio - 1][0] // _RATIOS[ratio - 1][1] if ratio else side(), height

    def is_animated(self) -> bool:
        """Reads the orientation, the intrinsic size, the preview's size and the animation's timing."""
        self.read(3)
        if self.read(1):
            self.size()
        if self.read(1):
            side = ((16, 0), (32, 0), (1, 5), (33, 9)) if self.read(1) else ((1, 6), (65, 8), (321, 10), (1345, 12))
            self.choice(*side)
            if not self.read(3):
                self.choice(*side)
        if is_animated := bool(self.read(1)):
            self.choice((100, 0), (1000, 0), (1, 10), (1, 30))
            self.choice((1, 0), (1001, 0), (1, 8), (1, 10))
            self.choice((0, 0), (0, 3), (0, 16), (0, 32))
            self.read(1)
        return is_animated

    def depth(self) -> int:
        if not self.read(1):
            return self.choice((8, 0), (10, 0), (12, 0), (1, 6))
        bits, _exponent = self.choice((32, 0), (16, 0), (24, 0), (1, 6)), self.read(4)
        return bits

    def is_premultiplied(self) -> bool:
        """Reads the description of one extra channel."""
        if self.read(1):  # plain opacity
            return False
        kind, _depth, _shift = self.enum(), self.depth(), self.choice((0, 0), (3, 0), (4, 0), (1, 3))
        self.read(8 * self.choice((0, 0), (0, 4), (16, 5), (48, 10)))  # its name
        if kind == 2:  # a spot colour
            self.read(64)
        if kind == 5:  # a colour filter array's channel
            self.choice((1, 0), (0, 2), (3, 4), (19, 8))
        return kind == 0 and bool(self.read(1))

    def colours(self) -> tuple[int, int]:
        """The primaries and the transfer function of the decoded pixels. A profile or a gamma is taken for sRGB."""
        is_xyb = self.read(1)
        if self.read(1):
            return _SRGB
        if self.read(1):  # an ICC profile, in place of which libjxl gives a lossy picture in linear light
            return (1, _LINEAR) if is_xyb else _SRGB
        if (space := self.enum()) == _XYB:
            return _SRGB
        self._chromaticities(1)
        primaries = 1 if space == _GREY else self._chromaticities(3)
        return _SRGB if self.read(1) else (_H273_PRIMARIES.get(primaries, primaries), self.enum())

    def _chromaticities(self, points: int) -> int:
        kind = self.enum()
        for _ in range(2 * points if kind == _CUSTOM else 0):
            self.choice((0, 19), (0, 19), (0, 20), (0, 21))
        return kind
