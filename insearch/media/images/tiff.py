"""The kinds of TIFF that Pillow refuses or misreads, decoded by tifffile, and the raw files that begin as TIFF."""

import contextlib
import itertools
import math
import re
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from insearch.media.images.base import (
    MAX_FLOAT_PIXELS,
    MAX_OTHER_PIXELS,
    MOST_PAGES,
    LazyImage,
    Size,
    check_pages,
    check_size,
)
from insearch.media.images.raw import RawImage
from insearch.media.images.samples import from_samples, scaled

SIGNATURE = re.compile(rb"II[*+]\0|MM\0[*+]")
NOT_A_PAGE = 0b101
"""The bits of NewSubfileType that mark a preview or a mask."""

# The values of PhotometricInterpretation, and the channels of colour that each has.
_WHITE_IS_ZERO, _GREY, _RGB, _PALETTE, _CMYK, _YCBCR, _LAB, _ICC_LAB = 0, 1, 2, 3, 5, 6, 8, 9
_COLOURS = {_WHITE_IS_ZERO: 1, _GREY: 1, _RGB: 3, _PALETTE: 1, _CMYK: 4, _YCBCR: 3, _LAB: 3, _ICC_LAB: 3}
_SENSOR = (32803, 34892)  # a colour filter array, and linear raw
_PREMULTIPLIED, _OPACITY = 1, 2  # the values of ExtraSamples; any other channel is a spot colour or a selection
_PILLOW_COMPRESSIONS = (1, 2, 3, 4, 5, 6, 7, 8, 32771, 32773, 32809, 32946, 34676, 34677, 34925)
_JPEG_COMPRESSIONS = (6, 7)
_UNSIGNED, _FLOAT = 1, 3  # values of SampleFormat
_INTERLEAVED = 1  # a value of PlanarConfiguration
_UNREAD = "a TIFF that is damaged, or of a kind that isn't read"


def open_tiff(path: Path, is_named_as_raw: bool) -> Image.Image:
    """A raw file, or a TIFF for Pillow, which also reads what is left of a cut one, or a TIFF for tifffile."""
    import tifffile

    pages: list[Any] = []
    with contextlib.suppress(Exception), tifffile.TiffFile(path) as file:  # the decoder will report the damage
        pages.extend(itertools.islice(file.pages, MOST_PAGES + 1))
    check_pages(len(pages))
    if is_named_as_raw or (pages and _may_be_raw(pages[0])):
        try:
            return RawImage(path)
        except ValueError:
            if not pages or _has_only_previews(pages, is_named_as_raw):
                raise
    if all(_suits_pillow(page) for page in pages if not page.subfiletype & NOT_A_PAGE):
        with contextlib.suppress(Image.UnidentifiedImageError):
            return Image.open(path, formats=["TIFF"])
    if not pages:
        raise ValueError(_UNREAD)
    return TiffImage(path)


def _may_be_raw(first: Any) -> bool:
    """LibRaw isn't asked about every TIFF, because it takes a scanner's 16-bit grey for a sensor's data."""
    has_preview_first = "Make" in first.tags and (first.subifds or first.is_reduced)
    return bool(first.is_dng or first.photometric in _SENSOR or has_preview_first)


def _has_only_previews(pages: list[Any], is_named_as_raw: bool) -> bool:
    """Whether a file that LibRaw refuses would give a thumbnail, or nothing, if it were read as a TIFF."""
    first = pages[0]
    hides_sensor_data = first.subifds and (first.is_dng or is_named_as_raw)
    return bool(hides_sensor_data or first.photometric in _SENSOR or all(page.is_reduced for page in pages))


def _suits_pillow(page: Any) -> bool:
    if page.compression not in _PILLOW_COMPRESSIONS:
        return False
    if page.samplesperpixel == 1:
        return bool(page.bitspersample <= 8 or page.photometric == _GREY)
    is_plain_rgb = page.photometric == _RGB and page.bitspersample == 8
    if page.sampleformat != _UNSIGNED or not (page.planarconfig == _INTERLEAVED or is_plain_rgb):
        return False
    if page.photometric == _RGB:
        return page.samplesperpixel <= 4 and page.bitspersample in (8, 16)
    return bool(page.bitspersample == 8 and page.samplesperpixel == _COLOURS.get(page.photometric))


class TiffImage(LazyImage):
    format = "TIFF"

    def __init__(self, path: Path, only: int | None = None) -> None:
        """Its pages are those of the file, or `only` the image with this index."""
        import tifffile

        super().__init__()
        with contextlib.ExitStack() as opened:
            images: Any = opened.enter_context(tifffile.TiffFile(path)).pages
            pages = [one for one in images if not one.subfiletype & NOT_A_PAGE] if only is None else []
            self._pages = pages or [images[only or 0]]
            self.pages = len(self._pages)
            self.seek(0)
            self._opened = opened.pop_all()

    def close(self) -> None:
        self._opened.close()

    def seek(self, frame: int) -> None:
        page = self._page = self._pages[frame]
        most = MAX_FLOAT_PIXELS if page.sampleformat == _FLOAT and page.samplesperpixel > 1 else MAX_OTHER_PIXELS
        check_size(page.tilewidth, page.tilelength, most)
        sample_bytes = max(page.nbytes, math.prod(page.chunks) * page.bitspersample // 8)
        self.announce((page.imagewidth, page.imagelength), most, sample_bytes)
        is_subsampled = page.photometric == _YCBCR and page.compression not in _JPEG_COMPRESSIONS
        if page.samplesperpixel < _COLOURS.get(page.photometric, math.inf) or is_subsampled:
            raise ValueError(_UNREAD)

    def render(self, least: Size | None) -> Image.Image:
        page = self._page
        try:
            samples = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # (planes, height, width, interleaved channels)
        except (IndexError, RuntimeError, TypeError, ValueError) as error:
            raise ValueError(_UNREAD) from error
        samples = np.moveaxis(samples, 0, 2).reshape(self.height, self.width, -1)
        count = _COLOURS[page.photometric]
        colour, opacity = _colour(page, samples[..., :count]), None
        extra = page.extrasamples[: samples.shape[2] - count]
        if (at := next((at for at, kind in enumerate(extra) if kind in (_PREMULTIPLIED, _OPACITY)), None)) is not None:
            opacity = Image.fromarray(scaled(samples[..., count + at]))
        if opacity is None or (extra[at] == _PREMULTIPLIED and colour.mode == "CMYK"):
            image = colour  # premultiplied ink is already on white paper
        else:
            mode = "RGBa" if extra[at] == _PREMULTIPLIED else "RGBA"
            image = Image.merge(mode, [*colour.convert("RGB").split(), opacity]).convert("RGBA")
        image.getexif()[ExifTags.Base.Orientation] = int(page.tags.valueof("Orientation", 1))
        image.info["icc_profile"] = page.iccprofile
        return image


def _colour(page: Any, samples: np.ndarray) -> Image.Image:
    """A page's channels of colour as an 8-bit image. Only grey and RGB may leave their top bits unused."""
    size, bits = samples.shape[1::-1], page.bitspersample
    white = 1 if page.sampleformat == _FLOAT else 2**bits - 1
    if page.photometric == _PALETTE:
        return Image.fromarray(scaled(page.colormap.T)[samples[..., 0].astype(np.uint16)])
    if page.photometric == _CMYK:
        return Image.frombytes("CMYK", size, scaled(samples, white).tobytes())
    if page.photometric in (_LAB, _ICC_LAB):
        top_bytes = (samples >> (bits - 8)).astype(np.uint8)
        top_bytes[..., 1:] ^= 128 * (page.photometric == _ICC_LAB)  # Pillow wants a and b signed
        return Image.frombytes("LAB", size, top_bytes.tobytes())
    if page.photometric == _WHITE_IS_ZERO:
        return from_samples(255 - scaled(samples, white))
    return from_samples(scaled(samples, white) if bits < 8 else samples)
