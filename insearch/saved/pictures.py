"""Copies of examples that outlast their files. Each is named by its SHA-256, and can tell which file it came from."""

import dataclasses
import hashlib
import os
import secrets
from pathlib import Path
from typing import Any

import numpy as np

from insearch.media.files.digests import digest, fingerprint
from insearch.media.picture import Picture, as_picture, encode, reading
from insearch.search.example import Example
from insearch.store import removed
from insearch.store.reader import absolute

_ORIGIN = b"insearch origin "
"""After the end of a frame's PNG, where no decoder looks, and followed by digests of the file that it came from."""


def keep_example(folder: Path, example: Example, index_folder: Path) -> list[dict[str, Any]]:
    """Copy its picture, or its frames, and its mask. Returns each picture's name with the box and the mask's name."""
    from insearch.media.video import frames_at

    example.read(64)  # what can't be searched with isn't kept
    sources: list[Any] = [example.source]
    if not isinstance(example.source, np.ndarray) and (example.start, example.end) != (None, None):
        frames = frames_at(example.source, example.start or 0, example.end, video_track=example.video_track)
        sources = [frame_of(Path(example.source), frame, index_folder) for _, frame in frames]
    if isinstance(example.mask, np.ndarray):
        example = dataclasses.replace(example, mask=(example.mask > example.mask.max() / 2) * np.uint8(255))
    box = None if example.box is None else list(map(float, example.box))
    mask = None if example.mask is None else _copy(folder, example.mask)
    return [{"picture": _copy(folder, source), "box": box, "mask": mask} for source in sources]


def frame_of(media: Path, frame: Picture, index_folder: Path) -> bytes:
    """A PNG that is erased from the saved searches if the file that it was taken from is removed."""
    digests = (*removed.place_digests(str(absolute(media)), index_folder), *_content(media))
    return encode(frame, "PNG") + _ORIGIN + " ".join(digests).encode()


def _copy(folder: Path, source: Any) -> str:
    if isinstance(source, bytes):
        return keep_picture(folder, source).name
    if isinstance(source, np.ndarray):
        return keep_picture(folder, encode(as_picture(source), "PNG")).name
    with reading(source):
        data = Path(source).read_bytes()
    return keep_picture(folder, data).name


def keep_picture(folder: Path, data: bytes) -> Path:
    """Write a file that is named by its digest, and appears whole or not at all."""
    path = folder / _digest(data)
    if not path.exists():
        partial = folder / f"partial-{secrets.token_hex(8)}"
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    return path


def is_intact(picture: Path) -> bool:
    return picture.exists() and _digest(picture.read_bytes()) == picture.name


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _content(path: Path) -> list[str]:
    return removed.content_digests(path.stat().st_size, fingerprint(str(path)), digest(str(path)))


def origins(picture: Path) -> list[str]:
    """The digests of the file that a picture is a copy of, or a frame of."""
    if not picture.exists():
        return []
    _, marked, digests = picture.read_bytes()[-256:].rpartition(_ORIGIN)
    return [*_content(picture), *(digests.decode(errors="replace").split() if marked else ())]
