"""The parts of a picture file that aren't indexed, so that the report can name them."""

import contextlib
import io
import os
import re
import struct
from pathlib import Path
from typing import Any

from PIL.TiffImagePlugin import ImageFileDirectory_v2

from insearch.media.images.base import LEFT_OUT

_CLIP = re.compile(rb"ftyp(mp4[12]|iso[m2-6]|qt  |avc1)")
"""The start of the video that phones append to a motion photo."""
_MOST_SEARCHED_BYTES = 1 << 28
_MP_ENTRIES = 0xB002  # the tag that lists the images of an MPO
_MULTI_FRAME = 0x020000  # the class of its views


def left_out(image: Any) -> list[str]:
    """A sentence for each such part of an open picture."""
    sentences = list(image.info.get(LEFT_OUT, ()))
    if image.format in ("JPEG", "AVIF", "HEIF") and _has_clip(Path(os.fsdecode(image.filename))):
        sentences.append("the clip in this motion photo isn't indexed; export it as a video to search it")
    if (views := _views(image.info.get("mp", b""))) > 1:
        sentences.append(f"only the first of its {views} views is indexed")
    return sentences


def _has_clip(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(-2, os.SEEK_END)
        if file.read() == b"\xff\xd9":  # a JPEG with nothing after it, as most are
            return False
        file.seek(0)
        return _CLIP.search(file.read(_MOST_SEARCHED_BYTES)) is not None


def _views(index: bytes) -> int:
    """How many images in an MPO's index (CIPA DC-007) are views, as of a stereo pair, and not previews or maps."""
    with contextlib.suppress(Exception):  # the index is absent or damaged, and the first picture doesn't need it
        tags, file = ImageFileDirectory_v2(index[:8]), io.BytesIO(index)
        file.seek(tags.next)
        tags.load(file)
        entries = struct.iter_unpack("<I12x" if index.startswith(b"II") else ">I12x", tags[_MP_ENTRIES])
        return sum(attributes & 0xFF0000 == _MULTI_FRAME for (attributes,) in entries)
    return 0
