"""A still picture as shots: one for a photo, and one for each page of a TIFF or a PDF."""

import contextlib
import itertools
from collections.abc import Iterator

from PIL import ExifTags, Image

from insearch.errors import MediaError
from insearch.media.events import Damage, Event, Keyframe, Shot
from insearch.media.images.base import LazyImage, check_pages
from insearch.media.images.left_out import left_out
from insearch.media.images.tiff import NOT_A_PAGE
from insearch.media.options import MediaOptions
from insearch.media.picture import FilePath, Picture, cause_of, decode, reading
from insearch.media.shots.frame import PicturePixels, is_blank, thumbnail
from insearch.media.tiles import side_to_decode, with_tiles
from insearch.media.video.decoder import open_media

_PAGED = ("TIFF", "PDF")


def read_page(path: FilePath, number: int, max_side: int | None) -> Picture:
    """A photo, or one page of a file that has several."""
    with reading(path), contextlib.closing(open_media(path, max_side)) as image:
        if not isinstance(image, Image.Image) or number >= len(pages := _pages(image)):
            raise MediaError(path, f"it has no page {number}")
        if image.format in _PAGED:
            image.seek(pages[number])
        return decode(image, max_side)[0]


def read_pages(image: Image.Image, options: MediaOptions, tiled: bool = True) -> Iterator[Event]:
    """Each page's keyframes and shot, and then whatever part of the file isn't indexed."""
    pages = _pages(image)
    for number, page in enumerate(pages):
        try:
            if image.format in _PAGED:
                image.seek(page)
            side = side_to_decode(image.size, options.max_side) if tiled else options.max_side
            picture, whole = decode(image, side)
        except Exception as error:
            if not number:
                raise
            yield Damage(f"page {number + 1} of {len(pages)} can't be read: {cause_of(error)}")
            picture = None
        if picture is not None:
            keyframes = keyframes_of(picture, number, options.max_side)
            yield from itertools.islice(keyframes, None if tiled else 1)
        yield Shot(number, number, number, None, None, f"#{number}" if len(pages) > 1 else "")
        if picture is not None and not whole:
            yield Damage("the picture is cut short or damaged")
    yield from map(Damage, left_out(image))


def keyframes_of(picture: Picture, number: int, max_side: int) -> Iterator[Keyframe]:
    """The keyframe of a page, and then those of its tiles. A blank page has none, and a blank tile is left out."""
    for part, corner in with_tiles(picture, max_side):
        if not is_blank(thumbnail(PicturePixels(part))):
            yield Keyframe(number, number, None, part, corner=corner)
        elif corner is None:
            return


def _pages(image: Image.Image) -> list[int]:
    """The pages' indexes among the file's images. Some of a TIFF's images may be previews or masks."""
    if isinstance(image, LazyImage):
        return list(range(image.pages))
    pages: list[int] = []
    if image.format == "TIFF":
        with contextlib.suppress(EOFError):
            for index in itertools.count():
                try:
                    image.seek(index)
                except (OSError, SyntaxError, TypeError, ValueError):
                    return [*pages, index]  # reading it will report the damage
                check_pages(index + 1)
                if not image.getexif().get(ExifTags.Base.NewSubfileType, 0) & NOT_A_PAGE:
                    pages.append(index)
    return pages or [0]
