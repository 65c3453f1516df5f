"""Perceptual hashes, by which a picture is known again after it has been saved anew, resized, turned or trimmed.

As in pHash, a picture is reduced to the 8 x 8 lowest frequencies of its grey levels. Those are mixed by an orthogonal
transform, and a sketch is the 64 signs of the result. The share of bits in which two sketches differ estimates the
angle between the two spectra (Charikar's SimHash). Eight bytes are far too few to show what a picture was of.
"""

import contextlib
import io
from collections.abc import Generator

import cv2
import numpy as np
from PIL import Image

from insearch.media.events import Keyframe
from insearch.media.images.pages import read_pages
from insearch.media.options import MediaOptions
from insearch.media.picture import reading
from insearch.media.shots.frame import is_blank, thumbnail
from insearch.media.video.decoder import open_media

PHOTO_BITS, FRAME_BITS = 12, 5
"""The most bits in which two sketches of one picture differ. On 240 photos, saving anew changed up to 4 and a new
gamma up to 7, and 0.1% of pairs of different photos came within 12. A video has many frames that could match by chance,
so each must be closer."""
_CENTRES = (1.0, 0.8)
"""The shares of a picture's width and height that are sketched, so that it is also known with its edges cut off."""
_SIDE, _FREQUENCIES = 32, 8
_READ_SIDE = 256
"""Pixels. Pictures are decoded at about the size of the thumbnails from which an index's sketches are made."""
_WEIGHTS = np.hypot(*np.mgrid[:_FREQUENCIES, :_FREQUENCIES])
"""A photo's amplitudes fall with frequency. Unweighted, any two with a bright sky would look alike."""


def sketch(jpeg: bytes) -> bytes:
    """Eight bytes for each of a thumbnail's `_CENTRES`."""
    grey = np.asarray(Image.open(io.BytesIO(jpeg)).convert("L"))
    return b"".join(_signs(_spectrum(grey, share)).tobytes() for share in _CENTRES)


def resembles(path: str, sketches: bytes) -> bool:
    """Whether a page or a frame of a file is one of the sketched pictures. Raises `MediaError` if it can't be read."""
    known = np.frombuffer(sketches, np.uint64)
    with contextlib.closing(_pictures(path)) as pictures:
        return any(distance(pixels, known) <= most for pixels, most in pictures)


def distance(pixels: np.ndarray, known: np.ndarray) -> int:
    """The fewest bits by which an RGB picture, turned or mirrored in any way, differs from one of the sketches."""
    spectrum = _spectrum(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), 1.0)
    mirror = (-1) ** np.arange(_FREQUENCIES)  # mirroring a picture negates its odd frequencies
    flips = (1, mirror, mirror[:, None], mirror * mirror[:, None])
    turns = [one * flip for one in (spectrum, spectrum.T) for flip in flips]
    return min(int(np.bitwise_count(known ^ _signs(turn)).min()) for turn in turns)


def _pictures(path: str) -> Generator[tuple[np.ndarray, int], None, None]:
    """Every page or frame that isn't blank, with the bits by which it may differ from a sketch."""
    with reading(path), contextlib.closing(open_media(path, _READ_SIDE)) as media:
        if isinstance(media, Image.Image):
            pages = read_pages(media, MediaOptions(max_side=_READ_SIDE), tiled=False)
            yield from ((page.picture.pixels, PHOTO_BITS) for page in pages if isinstance(page, Keyframe))
        else:
            for _, _, frame in media.frames():
                if not is_blank(thumbnail(frame)):
                    yield frame.picture().pixels, FRAME_BITS


def _spectrum(grey: np.ndarray, share: float) -> np.ndarray:
    top, left = (round(length * (1 - share) / 2) for length in grey.shape)
    centre = grey[top : grey.shape[0] - top, left : grey.shape[1] - left].astype(np.float32)
    small = cv2.resize(centre, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    return cv2.dct(small)[:_FREQUENCIES, :_FREQUENCIES] * _WEIGHTS


def _signs(spectrum: np.ndarray) -> np.ndarray:
    return np.packbits(cv2.dct(spectrum.reshape(1, -1)) > 0).view(np.uint64)
