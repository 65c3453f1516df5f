"""Pictures for the suites: the user's photos, or drawn ones where the user names none."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from insearch.bench.measure import Settings
from insearch.errors import InputError

SIZE = (768, 576)
"""The width and height of a frame of standard-definition television, as in TRECVID's collection."""
SUFFIXES = (".jpg", ".jpeg", ".png", ".webp")


def photos_in(folders: Sequence[Path]) -> list[Path]:
    """All the photos under these folders, in order of path."""
    photos = sorted(path for folder in folders for path in folder.rglob("*") if path.suffix.lower() in SUFFIXES)
    if folders and not photos:
        raise InputError(f"pictures {', '.join(map(str, folders))} holds no {', '.join(SUFFIXES)} file")
    return photos


def frames_for(settings: Settings, count: int, size: tuple[int, int] = SIZE) -> list[np.ndarray]:
    """`count` RGB frames, from evenly spaced photos of the user's if there are any."""
    if not (photos := photos_in(settings.pictures)):
        return [drawn_picture(seed, size) for seed in range(count)]
    frames = []
    for i in range(count):
        with Image.open(photos[i * len(photos) // count]) as photo:
            frames.append(np.asarray(photo.convert("RGB").resize(size)))
    return frames


def drawn_picture(seed: int, size: tuple[int, int] = SIZE) -> np.ndarray:
    """Overlapping shapes of many sizes and colours, whose statistics are close to a photograph's."""
    random = np.random.default_rng(seed)
    canvas = np.full((2 * size[1], 2 * size[0], 3), 128, np.uint8)
    radii = np.sort(7 / np.sqrt(random.uniform(0.002, 1, size[0] * size[1] // 120)))[::-1]
    for radius in radii:
        corners = random.uniform(0, canvas.shape[1::-1]) + random.normal(0, radius, (5, 2))
        colour = (random.uniform(30, 225) + random.normal(0, 20, 3)).tolist()
        cv2.fillConvexPoly(canvas, cv2.convexHull(corners.astype(np.int32)), colour)
    return cv2.resize(canvas, size, interpolation=cv2.INTER_AREA)
