"""What the still formats share: the limits on size, and the form in which the rest of insearch sees them."""

from PIL import Image

Size = tuple[int, int]

MAX_PIXELS = 1 << 28
"""The most pixels of a JPEG, a HEIC or a video frame. Phones take photos of 200 megapixels."""
MAX_OTHER_PIXELS = 178_956_970
"""The most pixels in the other formats. It is Pillow's default limit."""
MAX_FLOAT_PIXELS = 1 << 26
"""The most pixels of colour in floating point, which takes up to 16 bytes a pixel."""
MAX_SAMPLE_BYTES = 1 << 31
"""The most bytes in all the channels of one picture, of which a header may announce thousands."""
MAX_SIDE = 1 << 18
"""The longest side, in pixels. A decoder spends memory on each row, however short."""
MOST_PAGES = 10_000
"""Pillow compares each TIFF page's offset with all those before it, so the time grows with the square of the count."""

# The keys that insearch adds to an image's `info`.
FULL_SIZE = "insearch.full_size"
"""The width and height of a picture that was decoded at a reduced size."""
CICP = "insearch.cicp"
"""The colour primaries and the transfer characteristics, by their numbers in ITU-T H.273."""
LEFT_OUT = "insearch.left_out"
"""Sentences for the report, one for each part of the file that isn't indexed."""


class LazyImage(Image.Image):
    """A picture whose header another library has read. It has a size and pages, and `render` gives its pixels."""

    pages = 1

    def announce(self, size: Size, most: int = MAX_OTHER_PIXELS, sample_bytes: int = 0) -> None:
        """Sets the current page's size, as a Pillow plugin does, unless it is past a limit."""
        check_size(*size, most)
        if sample_bytes > MAX_SAMPLE_BYTES:
            raise ValueError(f"its channels take more than the {MAX_SAMPLE_BYTES >> 30} GiB that a picture may take")
        self._size = size

    def leave_out(self, sentence: str) -> None:
        self.info.setdefault(LEFT_OUT, []).append(sentence)

    def render(self, least: Size | None) -> Image.Image:
        """The current page. It may be reduced to `least`, and then has `FULL_SIZE` in its `info`."""
        raise NotImplementedError


def check_size(width: int, height: int, most: int = MAX_PIXELS) -> None:
    if width * height > most:
        raise ValueError(f"{width}x{height} is more than the {most / 1e6:.0f} megapixels that such a picture may have")
    if max(width, height) > MAX_SIDE:
        raise ValueError(f"{width}x{height} has a side of more than {MAX_SIDE:,} pixels")


def check_pages(count: int) -> None:
    if count > MOST_PAGES:
        raise ValueError(f"it has more than the {MOST_PAGES:,} pages that a file may have; split it")
