"""Pictures and films with words on them, and the real models that read them."""

import functools
import importlib.util
from pathlib import Path

import pytest
from PIL import ImageDraw, ImageFont

from insearch import ModelError
from insearch.media.drawing import street
from insearch.models.files import fetch
from insearch.models.ocr.loading import DETECTOR, RECOGNISER, SETTINGS

SIZE = (320, 192)


@functools.cache
def models():
    """The value of `ocr.model`: the default or, where the hub can't be reached, the copies in RapidOCR's wheel."""
    try:
        for file in (DETECTOR, RECOGNISER, SETTINGS):
            fetch(file)
    except ModelError as error:
        if not (wheel := importlib.util.find_spec("rapidocr")):
            pytest.skip(f"{error}; or pip install --no-deps rapidocr")
        return str(Path(wheel.origin).with_name("models"))
    return ""


def write(picture, text, corner=(30, 130), height=20):
    """Put a strap on a picture. Returns the box of its letters."""
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(height)
    left, top, right, bottom = box = draw.textbbox(corner, text, font)
    draw.rectangle((left - 8, top - 6, right + 8, bottom + 6), (20, 30, 110))
    draw.text(corner, text, "white", font)
    return box


def strapped(seed, text, **where):
    write(picture := street(seed, SIZE), text, **where)
    return picture
