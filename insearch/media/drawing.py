"""Seeded drawings, for the demo, the benchmarks and the tests to have pictures of their own."""

import math
import random
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

Colour = tuple[int, int, int]


def _colour(chance: random.Random, darkest: int = 0, lightest: int = 255) -> Colour:
    grey = chance.randint(darkest, lightest)
    red, green, blue = (min(max(grey + chance.randint(-55, 55), 0), 255) for _ in range(3))
    return red, green, blue


def _scribble(draw: ImageDraw.ImageDraw, chance: random.Random, x: float, y: float, reach: float) -> None:
    """One random shape about (x, y)."""
    points = [
        (x + chance.uniform(-reach, reach), y + chance.uniform(-reach, reach)) for _ in range(chance.randint(3, 6))
    ]
    shape = chance.random()
    if shape < 0.6:
        draw.polygon(points, _colour(chance))
    elif shape < 0.8:
        draw.line(points, _colour(chance), max(1, round(reach / 6)))
    else:
        draw.ellipse((x, y, x + chance.uniform(0.3, 1) * reach, y + chance.uniform(0.3, 1) * reach), _colour(chance))


def street(seed: int, size: tuple[int, int] = (640, 480)) -> Image.Image:
    """A row of painted houses. Two seeds share a style and nothing more."""
    chance = random.Random(f"street {seed}")
    width, height = 2 * size[0], 2 * size[1]
    picture = Image.new("RGB", (width, height), _colour(chance, 120, 230))
    draw = ImageDraw.Draw(picture)
    left = 0.0
    while left < width:
        right, top = left + chance.uniform(0.15, 0.4) * height, chance.uniform(0.1, 0.45) * height
        ridge = (chance.uniform(left, right), top - chance.uniform(0, 0.1) * height)
        draw.polygon([(left, height), (left, top), ridge, (right, top), (right, height)], _colour(chance, 40, 210))
        for _ in range(round((right - left) * (height - top) / 2500)):
            _scribble(draw, chance, chance.uniform(left, right), chance.uniform(top, height), 8 * 5 ** chance.random())
        left = right
    return picture.reduce(2).filter(ImageFilter.GaussianBlur(0.5))


def emblem(seed: int, side: int = 256) -> Image.Image:
    """A square badge."""
    chance = random.Random(f"emblem {seed}")
    picture = Image.new("RGB", (2 * side, 2 * side), (245, 240, 225))
    draw = ImageDraw.Draw(picture)
    for _ in range(70):
        x, y = chance.uniform(0.1, 1.9) * side, chance.uniform(0.1, 1.9) * side
        _scribble(draw, chance, x, y, chance.uniform(0.1, 0.3) * side)
    draw.rectangle((0, 0, 2 * side, 2 * side), outline=(170, 20, 30), width=side // 14)
    return picture.reduce(2)


def place(
    picture: Image.Image,
    thing: Image.Image,
    centre: Sequence[float],
    side: float,
    degrees: float = 0,
    squeeze: float = 1,
) -> list[int]:
    """Paste `thing` into `picture`, `side` pixels high, narrowed by `squeeze` and then turned. Returns its box."""
    scaled = thing.resize((round(side * squeeze * thing.width / thing.height), round(side)), Image.Resampling.LANCZOS)
    turned = scaled.convert("RGBA").rotate(degrees, Image.Resampling.BICUBIC, expand=True)
    left, top = math.floor(centre[0] - turned.width / 2), math.floor(centre[1] - turned.height / 2)
    picture.paste(turned, (left, top), turned)
    return [left, top, left + turned.width, top + turned.height]


def write_video(path: Path, frames: Iterable[Image.Image | np.ndarray], rate: int = 25) -> None:
    """Encode RGB frames of one even size as H.264."""
    import av

    with av.open(f"file:{path}", "w") as container:
        stream = container.add_stream("libx264", rate, {"preset": "ultrafast", "crf": "23"})
        for number, frame in enumerate(frames):
            pixels = np.asarray(frame)
            if number == 0:
                stream.codec_context.height, stream.codec_context.width = pixels.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        container.mux(stream.encode())
