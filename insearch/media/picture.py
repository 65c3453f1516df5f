"""Still pictures, as they are displayed: upright, 8-bit RGB, on white where they are transparent."""

import contextlib
import io
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from insearch.errors import InputError, MediaError
from insearch.media.images.base import CICP, FULL_SIZE
from insearch.media.images.opening import load, open_image
from insearch.media.images.quiet import quiet_pillow
from insearch.media.images.samples import eight_bits
from insearch.media.images.tone_map import HDR_TRANSFERS, tone_map

FilePath = str | os.PathLike[str]

_ICC_CICP = re.compile(rb"cicp\0\0\0\0(.)(.)", re.DOTALL)
"""The tag in which an ICC profile gives its primaries and transfer function."""


@dataclass(frozen=True)
class Picture:
    pixels: np.ndarray
    """uint8 (height, width, 3) RGB, upright, with square pixels; possibly shrunk."""
    size: tuple[int, int]
    """Width and height as displayed at full size."""


@dataclass(frozen=True)
class Orientation:
    """The way from stored to displayed pixels: transpose first, then flip."""

    transpose: bool = False
    flip_x: bool = False
    flip_y: bool = False

    @classmethod
    def from_exif(cls, code: object) -> "Orientation":
        return cls(code in (5, 6, 7, 8), code in (2, 3, 6, 7), code in (3, 4, 7, 8))

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        pixels = pixels.swapaxes(0, 1) if self.transpose else pixels
        return np.ascontiguousarray(pixels[:: -1 if self.flip_y else 1, :: -1 if self.flip_x else 1])

    def picture(self, pixels: np.ndarray, size: tuple[int, int]) -> Picture:
        """The displayed picture, from the pixels and the full size as they are stored."""
        return Picture(self.apply(pixels), self.displayed(size))

    def displayed(self, size: tuple[int, int]) -> tuple[int, int]:
        return (size[1], size[0]) if self.transpose else size

    def stored(self, box: tuple[int, int, int, int], size: tuple[int, int]) -> tuple[int, int, int, int]:
        """Where a box of a picture of this displayed `size` lies before it is turned."""
        left, top, right, bottom = box
        left, right = (size[0] - right, size[0] - left) if self.flip_x else (left, right)
        top, bottom = (size[1] - bottom, size[1] - top) if self.flip_y else (top, bottom)
        return (top, left, bottom, right) if self.transpose else (left, top, right, bottom)


def read_picture(path: FilePath, max_side: int | None = None) -> Picture:
    """The picture in a file, or its first page. Raises `MediaError`."""
    with _open_still(path) as image:
        return decode(image, max_side)[0]


class Still:
    """An open picture, of which a part is wanted. A JPEG is decoded no finer than that part needs."""

    def __init__(self, image: Image.Image) -> None:
        self._image = image if image.format == "JPEG" else load(image)[0]
        self._orientation, self._stored = _orientation(self._image), self._image.size
        self.size = self._orientation.displayed(self._stored)

    def with_part(self, box: tuple[int, int, int, int], max_side: int) -> tuple[Picture, Picture]:
        """The whole picture and a box of it, each shrunk to at most `max_side`. It can be called only once."""
        left, top, right, bottom = self._orientation.stored(box, self.size)
        (width, height), size, image = self._stored, (right - left, bottom - top), self._image
        if image.format == "JPEG":
            image, _ = load(image, fit(self._stored, -(-max(width, height) * max_side // max(size))))
        image, step = eight_bits(image), round(max(width, height) / max(image.size))
        part = image.crop((round(left / step), round(top / step), round(right / step), round(bottom / step)))
        whole = self._orientation.picture(_rgb(image, fit(self._stored, max_side)), self._stored)
        return whole, self._orientation.picture(_rgb(part, fit(size, max_side)), size)


@contextlib.contextmanager
def open_still(path: FilePath) -> Iterator[Still]:
    """The picture in a file, or its first page, ready to be cropped. Raises `MediaError`."""
    with _open_still(path) as image:
        yield Still(image)


def as_picture(array: Any, max_side: int | None = None) -> Picture:
    """A picture made from a copy of the caller's array."""
    pixels = checked_pixels(array)
    size = pixels.shape[1], pixels.shape[0]
    if pixels.shape[2:] == (3,) and fit(size, max_side) == size:
        return Picture(pixels.copy(), size)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    return Picture(_rgb(image, fit(size, max_side)), size)


def checked_pixels(array: Any) -> np.ndarray:
    """A uint8 array of shape (height, width) or (height, width, 1, 3 or 4), in RGB order."""
    try:
        pixels = np.asarray(array)
    except (TypeError, ValueError) as error:
        raise InputError(f"a picture must be an array of uint8: {error}") from error
    if pixels.dtype != np.uint8:
        raise InputError(f"a picture must be an array of uint8 from 0 to 255, not of {pixels.dtype}")
    if pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,), (4,)) or not pixels.size:
        raise InputError(f"a picture must have shape (height, width) or (height, width, 3 or 4), not {pixels.shape}")
    return pixels


def read_mask(path: FilePath) -> np.ndarray:
    """An upright bool array that is true where the mask is light, or opaque if it has only one colour."""
    with _open_still(path) as image:
        image, _ = load(image)
        orientation = _orientation(image)
        grey, alpha = np.asarray(eight_bits(image).convert("RGBA").convert("LA")).transpose(2, 0, 1)
    if alpha.min() < alpha.max():
        opaque = alpha > alpha.max() // 2
        if not grey[opaque].any():
            return orientation.apply(opaque)
        grey = grey * opaque
    return orientation.apply(grey > grey.max() // 2)


def encode(picture: Picture, format: str) -> bytes:
    """The picture as a file: "JPEG" for viewing, or "PNG" where nothing may be lost."""
    out = io.BytesIO()
    Image.fromarray(picture.pixels).save(out, format, quality=88, compress_level=1)
    return out.getvalue()


def fit(size: tuple[int, int], max_side: int | None) -> tuple[int, int]:
    """`size`, shrunk if its longer side is over `max_side`."""
    if max_side is None or max(size) <= max_side:
        return size
    scale = max_side / max(size)
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


@contextlib.contextmanager
def reading(path: FilePath) -> Iterator[None]:
    """Turns what a decoder raises, which on a damaged file may be anything, into a `MediaError`."""
    try:
        with quiet_pillow():
            yield
    except InputError:
        raise
    except Exception as error:
        cause, detail = cause_of(error), describe(error)
        raise MediaError(path, cause, advice="" if cause == detail else f"the decoder says: {detail}") from error


def cause_of(error: Exception) -> str:
    """Why decoding failed, in words that need no knowledge of the decoder."""
    if isinstance(error, Image.DecompressionBombError) or (isinstance(error, OSError) and error.errno):
        return describe(error)
    return "it is damaged, or of a kind that can't be decoded"


def describe(error: Exception) -> str:
    """A library's error as one line without a file name."""
    if isinstance(error, Image.DecompressionBombError):
        most = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        return f"it has more than the {most / 1e6:.0f} megapixels that such a picture may have"
    text = " ".join(str(getattr(error, "strerror", None) or error).split()) or type(error).__name__
    return text[0].lower() + text[1:]


def decode(image: Image.Image, max_side: int | None) -> tuple[Picture, bool]:
    """The current page of an open picture, and whether all of it was there."""
    image, whole = load(image, fit(image.size, max_side))
    size = image.info.get(FULL_SIZE, image.size)
    return _orientation(image).picture(_rgb(image, fit(size, max_side)), size), whole


@contextlib.contextmanager
def _open_still(path: FilePath) -> Iterator[Image.Image]:
    with reading(path):
        image = open_image(path)
        if image is None:
            raise MediaError(path, "not a picture in a known format")
        with contextlib.closing(image):
            yield image


def _orientation(image: Image.Image) -> Orientation:
    try:
        return Orientation.from_exif(image.getexif().get(ExifTags.Base.Orientation))
    except Exception:  # viewers show a picture with broken EXIF as it is stored
        return Orientation()


def _cicp(image: Image.Image) -> tuple[int, int]:
    """The primaries and the transfer function by their numbers in ITU-T H.273, where 2 stands for unspecified."""
    profile = image.info.get("icc_profile")
    found = _ICC_CICP.search(profile) if isinstance(profile, bytes) else None
    return image.info.get(CICP, (ord(found[1]), ord(found[2])) if found else (2, 2))


def _rgb(image: Image.Image, size: tuple[int, int]) -> np.ndarray:
    """The image at this size, tone-mapped if it is HDR, and on white."""
    primaries, transfer = _cicp(image)
    image = eight_bits(image)
    mode = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"
    if image.mode != mode:
        image = image.convert(mode)
    if image.size != size:
        image = image.resize(size, Image.Resampling.BICUBIC, reducing_gap=2.0)
    if transfer in HDR_TRANSFERS:
        pixels = np.array(image.convert("RGBA"))
        pixels[..., :3] = tone_map(pixels[..., :3] * np.uint16(257), transfer, primaries)
        image, mode = Image.fromarray(pixels), "RGBA"
    if mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", size, "white"), image)
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))
