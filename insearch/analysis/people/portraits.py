"""Small square pictures of stored faces."""

import contextlib
import io

import numpy as np
from PIL import Image

from insearch.collection import Collection
from insearch.errors import MediaError
from insearch.media.picture import Picture, encode
from insearch.store.reader import ShotRecord, in_pixels

SIDE = 160
MARGIN = 1.5
"""The side of a portrait, in sides of its face."""
ENOUGH_PIXELS = 96
"""A portrait is cut from the thumbnail if it has this side there, which spares reading the file."""


def portrait(collection: Collection, place: ShotRecord, keyframe: int, box: np.ndarray) -> bytes:
    """A JPEG round a `box` in fractions of a keyframe's longer side. The thumbnail has to do if the file is offline."""
    image = Image.open(io.BytesIO(collection.thumbnail(keyframe))).convert("RGB")
    side = MARGIN * (box[2:] - box[:2]).max()
    square = np.tile(box[:2] + box[2:], 2) / 2 + side / 2 * np.array([-1, -1, 1, 1])
    window = square * max(image.size)
    if side * max(image.size) < ENOUGH_PIXELS:
        shot, most = collection.shot(place.shot), round(SIDE / side * max(place.width, place.height) / place.side)
        with contextlib.suppress(MediaError):
            picture = collection.frame(place.file_name, place.time, shot.number, most, shot.video_track)
            image = Image.fromarray(picture.pixels)
            window = in_pixels([place], square[None])[0] * image.width / place.width
    small = image.crop(tuple(window.round())).resize((SIDE, SIDE), Image.Resampling.BICUBIC)
    return encode(Picture(np.asarray(small), small.size), "JPEG")
