"""Finding the pictures and videos in a folder."""

import operator
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_PICTURES = (
    "apng avif bmp dib gif heic heif hif j2k jfif jp2 jpe jpeg jpg jxl mpo pbm pgm png pnm ppm psd qoi tif tiff webp"
)
_VIDEOS = (
    "264 265 3g2 3gp asf avi dav divx dv f4v flv h264 h265 hevc ivf m1v m2t m2ts m2v m4v mjpeg mjpg mkv mod mov mp4 "
    "mpe mpeg mpg mts mxf nut ogm ogv qt rm rmvb tod ts vob webm wmv wtv y4m"
)
EXTENSIONS = frozenset(f".{extension}" for extension in f"{_PICTURES} {_VIDEOS}".split())
CATALOGUE = "insearch.sqlite"


class Found(NamedTuple):
    path: str
    name: str
    """The path under the folder that was searched, with forward slashes."""
    size: int
    mtime_ns: int


class Skipped(NamedTuple):
    file: str
    reason: str


def find_media(root: Path, exclude: Path | None = None) -> Iterator[Found | Skipped]:
    """The media files under `root` in order of name, or `root` itself if it is a file.

    Links are followed, and each folder is visited once. Hidden entries, indexes and `exclude` are passed over.
    """
    visited = {_identity(exclude.stat())} if exclude is not None and exclude.is_dir() else set()
    stack = [(str(root), root.name, "")]
    while stack:
        path, name, prefix = stack.pop()
        try:
            status = os.stat(path)  # noqa: PTH116 (a Path for each file would double the time)
            if stat.S_ISREG(status.st_mode):
                yield Found(path, name, status.st_size, status.st_mtime_ns)
            elif not stat.S_ISDIR(status.st_mode):
                yield Skipped(path, "not a regular file")
            elif _identity(status) not in visited:
                visited.add(_identity(status))
                for entry in reversed(_entries(path)):
                    stack.append((entry.path, prefix + entry.name, f"{prefix}{entry.name}/"))
        except OSError as error:
            dangling = isinstance(error, FileNotFoundError) and Path(path).is_symlink()
            yield Skipped(path, "a link to something that isn't there" if dangling else str(error.strerror).lower())


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _entries(folder: str) -> list[os.DirEntry[str]]:
    """What is worth a look in a folder, sorted."""
    entries = []
    with os.scandir(folder) as listing:
        for entry in listing:
            name = entry.name
            if name == CATALOGUE:
                return []
            if name[0] != "." and (name[name.rfind(".") :].lower() in EXTENSIONS or _may_be_folder(entry)):
                entries.append(entry)
    return sorted(entries, key=operator.attrgetter("name"))


def _may_be_folder(entry: os.DirEntry[str]) -> bool:
    """A link that leads nowhere counts: it may be to a disk that isn't mounted."""
    try:
        return entry.is_dir() or (entry.is_symlink() and not entry.is_file())
    except OSError:
        return True
