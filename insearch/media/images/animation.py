"""Decoding animated pictures, which Pillow reads, as if they were video."""

import contextlib
import itertools
from collections.abc import Iterator

from PIL import Image

from insearch.media.picture import cause_of, decode
from insearch.media.shots.frame import PicturePixels, Shown

MOST_ANIMATED_PIXELS = 1 << 35
"""The limit on the pixels of all frames together. A frame of a few bytes still costs the whole canvas to decode."""


class Animation:
    """An animated GIF, PNG, WebP or AVIF, with the same methods as `Video`."""

    def __init__(self, image: Image.Image, max_side: int | None) -> None:
        self._image, self._max_side = image, max_side
        self._count = 1
        self._damage: str | None = None

    def close(self) -> None:
        self._image.close()

    def fraction(self) -> float:
        return min(1.0, self._image.tell() / self._count)

    def damage(self) -> str | None:
        return self._damage

    def frames(self, start: float = 0.0) -> Iterator[Shown]:
        elapsed = 0.0
        with contextlib.suppress(Exception):  # the same damage is met, and reported, below
            self._count = getattr(self._image, "n_frames", 1)
        width, height = self._image.size
        if self._count * width * height > MOST_ANIMATED_PIXELS:
            most = f"{MOST_ANIMATED_PIXELS // 10**9} gigapixels that an animation may have; convert it to a video"
            raise ValueError(f"{self._count:,} frames of {width}x{height} are more than the {most}")
        for number in itertools.count(int(self._image.info.get("default_image", False))):
            try:
                self._image.seek(number)
                picture, whole = decode(self._image, self._max_side)
            except EOFError:
                return
            except Exception as error:
                self._damage = f"the animation stops at frame {number}: {cause_of(error)}"
                return
            milliseconds = self._image.info.get("duration") or 0
            milliseconds = milliseconds if milliseconds > 10 else 100  # as in browsers
            yield elapsed / 1000, (elapsed + milliseconds) / 1000, PicturePixels(picture)
            elapsed += milliseconds
            if not whole:
                self._damage = f"the animation stops at frame {number}"
                return
