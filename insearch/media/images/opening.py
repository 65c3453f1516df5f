"""Opening a still picture with the decoder that its content calls for, and decoding what is left of a cut file."""

import contextlib
import io
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image, JpegImagePlugin, UnidentifiedImageError

from insearch.common.shared_setting import SharedSetting
from insearch.errors import MediaError
from insearch.media.images import heif, jxl, raw, tiff
from insearch.media.images.base import CICP, FULL_SIZE, MAX_PIXELS, LazyImage, Size, check_size
from insearch.media.images.pdf import PdfImage
from insearch.media.images.psd import PsdImage
from insearch.media.images.samples import from_samples

# Pillow knows more formats, but those are stubs, have no signature, or run another program.
_FORMATS = ("PNG", "GIF", "BMP", "PPM", "WEBP", "AVIF", "JPEG2000", "QOI")
_BY_NAME = {".tga": ("TGA",), ".pcx": ("PCX",)}
"""These formats are tried only for their extension, because too many other files begin as they do."""
_READ_IN_PART = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "TGA", "PCX")
"""The formats of which Pillow decodes the first rows of a cut file."""
_HEAD_BYTES = 1 << 16
"""How much of a file is searched for its colour tags."""
_CICP_TAGS = {
    "PNG": re.compile(rb"\0\0\0\x04cICP(.)(.)", re.DOTALL),
    "AVIF": re.compile(rb"colr(?:nclx\0(.)\0(.)|prof|rICC)", re.DOTALL),  # the first is the primary image's
}
"""Where these formats give their primaries and transfer function, which Pillow doesn't report."""
_PNG_DEPTH = 24  # the offset of the bits per sample
_END_OF_JPEG = b"\xff\xd9"


def open_image(path: str | os.PathLike[str]) -> Image.Image | None:
    """The picture that a file's first bytes announce, not yet decoded; None if they announce none."""
    status = Path(path).stat()
    if not stat.S_ISREG(status.st_mode):
        raise MediaError(path, "not a regular file")
    if not status.st_size:
        raise MediaError(path, "the file is empty")
    with Path(path).open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if head[:4] + head[8:12] == b"RIFFWEBP" and (promised := 8 + int.from_bytes(head[4:8], "little")) > status.st_size:
        raise MediaError(path, f"a WebP that is cut short, at {status.st_size:,} of {promised:,} bytes")
    image = _open_by_signature(Path(path), head)
    tag = _CICP_TAGS.get(image.format or "") if image is not None else None
    if image is not None and tag and (found := tag.search(head)) and found[1]:
        image.info[CICP] = ord(found[1]), ord(found[2])
    return image


def _open_by_signature(path: Path, head: bytes) -> Image.Image | None:
    suffix = path.suffix.lower()
    if head.startswith(b"\xff\xd8\xff"):
        return _open_jpeg(path)
    if raw.SIGNATURE.match(head):
        return raw.RawImage(path)
    if tiff.SIGNATURE.match(head):
        return tiff.open_tiff(path, suffix[1:] in raw.EXTENSIONS.split())
    if jxl.SIGNATURE.match(head):
        return jxl.JxlImage(path)
    if head.startswith(b"8BPS"):
        return PsdImage(path, head)
    if head.startswith(b"%PDF-") or (suffix == ".pdf" and b"%PDF-" in head[:1024]):  # as viewers allow
        return PdfImage(path)
    try:
        return Image.open(path, formats=_FORMATS + _BY_NAME.get(suffix, ()))
    except UnidentifiedImageError:
        return heif.HeifImage(path) if heif.SIGNATURE.match(head) else None


def _open_jpeg(source: Path | bytes) -> Image.Image:
    """`Image.open` would take a phone's depth or gain map for a second page, and refuse a photo of 200 megapixels."""
    for limit in (contextlib.nullcontext, _our_limit):
        with limit(), contextlib.suppress(Image.DecompressionBombError):
            return JpegImagePlugin.JpegImageFile(io.BytesIO(source) if isinstance(source, bytes) else source)
    raise ValueError(f"it has more than the {MAX_PIXELS // 10**6} megapixels that such a picture may have")


@contextlib.contextmanager
def _raise_limit() -> Iterator[None]:
    """From 13.1, Pillow checks a JPEG's header against twice `MAX_IMAGE_PIXELS`."""
    before, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS // 2
    try:
        yield
    finally:
        Image.MAX_IMAGE_PIXELS = before


_our_limit = SharedSetting(_raise_limit).held


def load(image: Image.Image, least: Size | None = None) -> tuple[Image.Image, bool]:
    """Decodes as much of the current page as there is, and says whether that was all of it.

    Some formats are reduced as they are decoded, to no less than `least`, and then have `FULL_SIZE` in their `info`.
    Pillow's own switch for cut files isn't used: it is global, and doesn't say when it was needed.
    """
    if isinstance(image, LazyImage):
        return image.render(least), True
    size = image.size
    check_size(*size)
    image.draft(None, least)
    buffers: list[Any] = []
    whole = True
    try:
        with _noting_pixels(image, buffers):
            image.load()
    except OSError as error:
        whole = False
        if isinstance(image, JpegImagePlugin.JpegImageFile) and "truncated" in str(error):
            image = _open_jpeg(Path(os.fsdecode(image.filename)).read_bytes() + _END_OF_JPEG)
            image.draft(None, least)
            image.load()
        elif image.format in _READ_IN_PART and buffers and buffers[-1].getbbox(False):
            image.im, image.tile = buffers[-1], []  # type: ignore[attr-defined]
            if image.format == "TIFF":
                image.load_end()  # type: ignore[attr-defined]  # which applies the orientation
        else:
            raise
    if image.format == "JPEG":
        image.info[FULL_SIZE] = size
    return _with_low_bytes(image) if whole and _lacks_low_bytes(image) else image, whole


def _lacks_low_bytes(image: Any) -> bool:
    """Pillow keeps the high byte of 16-bit colour. That is too little where only 14 bits or fewer are used."""
    if image.mode not in ("RGB", "RGBA") or CICP in image.info:
        return False
    if image.format == "PNG" and not image.is_animated:
        with Path(os.fsdecode(image.filename)).open("rb") as file:
            is_deep = file.read(_PNG_DEPTH + 1)[_PNG_DEPTH] == 16
    else:
        is_deep = image.format == "TIFF" and 16 in image.tag_v2[ExifTags.Base.BitsPerSample]
    return is_deep and max(peak for _, peak in image.getextrema()[:3]) < 64


def _with_low_bytes(image: Any) -> Image.Image:
    """The same page, decoded again with all its bits and scaled as deep grey is."""
    import imagecodecs

    path = Path(os.fsdecode(image.filename))
    if image.format == "TIFF":
        with contextlib.closing(tiff.TiffImage(path, only=image.tell())) as page:
            return page.render(None)
    again = from_samples(imagecodecs.png_decode(path.read_bytes()))
    again.getexif().update(image.getexif())
    return again


@contextlib.contextmanager
def _noting_pixels(image: Any, buffers: list[Any]) -> Iterator[None]:
    """Collects the decoder's buffer, since Pillow from 13.1 drops it when it finds the file cut short."""

    def prepare() -> None:
        type(image).load_prepare(image)
        buffers.append(image.im)

    image.load_prepare = prepare
    try:
        yield
    finally:
        del image.load_prepare
