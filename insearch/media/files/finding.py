"""Finding the pictures and videos in a folder."""

import collections
import operator
import os
import stat
import unicodedata
from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from insearch.errors import Problem
from insearch.media.files.signatures import begins_as_media
from insearch.media.images import raw

_PICTURES = (
    "apng avif avifs bmp dib gif heic heics heif hif insp j2c j2k jfi jfif jif jp2 jpe jpeg jpf jpg jps jpx jxl mpo "
    "pbm pcx pdf pgm pjpeg png pnm ppm psb psd qoi tga tif tiff webp"
)
_VIDEOS = (
    "264 265 360 3g2 3gp 3gp2 3gpp amv asf avi dav dif divx dv dvr-ms f4v flv gxf h264 h265 hevc insv ismv ivf lrf lrv "
    "m1v m2p m2t m2ts m2v m4v mj2 mjpeg mjpg mk3d mkv mod mov mp4 mpe mpeg mpg mpv mqv mts mxf nsv nut nuv ogm ogv osv "
    "qt rm rmvb tod tp trp ts vob vro webm wmv wtv xvid y4m"
)
_NEVER_MEDIA = (
    "7z aac aae aif aiff ass bz2 c cfg cpp crdownload css csv db dll doc docx eml epub exe flac gpx gz h htm html ini "
    "java js json jsonl kml log m4a m4b md mka mp3 npy npz o odp ods odt oga opus parquet part pkl ppt pptx py pyc rar "
    "rtf sh so sql sqlite srt ssa sub svg tar toml tsv ttml txt vtt wav wma xls xlsx xml xmp xz yaml yml zip zst"
)


def _endings(*lists: str) -> frozenset[str]:
    return frozenset(f".{extension}" for extensions in lists for extension in extensions.split())


EXTENSIONS = _endings(_PICTURES, raw.EXTENSIONS, _VIDEOS)
_VIDEO_ENDINGS = tuple(_endings(_VIDEOS))
_UNOPENED = _endings(_NEVER_MEDIA)
"""Files with these extensions aren't opened to see what they hold, which keeps the pass over a large folder quick."""
_HIDDEN = frozenset(("$RECYCLE.BIN", "$Recycle.Bin", "System Volume Information", "@eaDir", "#recycle", "@Recycle"))
"""Bins and caches of thumbnails, which Windows and network drives hide without a dot."""
OUTSIDE = "it leads outside the folders that media may be added from"


class Found(NamedTuple):
    path: str
    name: str
    """The path under the folder that was searched, with forward slashes."""
    size: int
    mtime_ns: int
    ctime_ns: int


def lies_under(path: str | Path, folders: Sequence[Path] | None) -> bool:
    """Whether `path`, with every link followed, is in one of the real `folders`. None stands for anywhere."""
    return folders is None or any(map(Path(os.path.realpath(path)).is_relative_to, folders))


def find_media(
    root: Path,
    marker: str | None = None,
    only: Sequence[Path] | None = None,
    others: collections.Counter[str] | None = None,
    known: Container[str] = (),
) -> Iterator[Found | Problem]:
    """The media files under `root` in order of name, or `root` itself if it is a file.

    Links are followed: each folder is visited once, and by its real path. Hidden entries are passed over, and so are
    folders that hold a file named `marker`. A path that really lies outside the folders `only` is a problem.
    `others` counts the files that aren't media, by their extension. The paths in `known` are media whatever their name.
    """
    visited: set[tuple[int, int]] = set()
    stack = [(str(root), root.name)]
    while stack:
        path, name = stack.pop()
        if only is not None and not lies_under(path, only):
            yield Problem(path, OUTSIDE)
            continue
        try:
            status = os.stat(path)  # noqa: PTH116 (a Path for each file would double the time)
            if stat.S_ISREG(status.st_mode):
                yield Found(path, name, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            elif not stat.S_ISDIR(status.st_mode):
                yield Problem(path, "not a regular file")
            elif (inode := (status.st_dev, status.st_ino)) not in visited:
                prefix = f"{name}/" if visited else ""
                visited.add(inode)
                entries = entries_of(os.path.realpath(path), marker, others, known)
                stack += [(entry.path, prefix + entry.name) for entry in reversed(entries)]
        except OSError as error:
            dangling = isinstance(error, FileNotFoundError) and Path(path).is_symlink()
            yield Problem(path, "a link to something that isn't there" if dangling else str(error.strerror).lower())


def is_named_as_video(path: str) -> bool:
    return path.lower().endswith(_VIDEO_ENDINGS)


def name_key(name: str) -> str:
    """A key for comparing names. It ignores letter case, and whether accents are composed or, as on a Mac, apart."""
    return unicodedata.normalize("NFC", name).casefold()


def file_named(path: str | Path) -> str | None:
    """The file at `path`, or at its NFC or NFD form; None if there is none."""
    text = os.fspath(path)
    return next(filter(os.path.isfile, (text, *(unicodedata.normalize(form, text) for form in ("NFC", "NFD")))), None)


def entries_of(
    folder: str, marker: str | None, others: collections.Counter[str] | None = None, known: Container[str] = ()
) -> list[os.DirEntry[str]]:
    """A folder's subfolders and media files, sorted. Content decides where the extension is unknown or absent."""
    entries, endings = [], []
    with os.scandir(folder) as listing:
        for entry in listing:
            name = entry.name
            if name == marker:
                return []
            if name[0] == "." or name in _HIDDEN:
                continue
            ending = name[name.rfind(".") :].lower() if "." in name else ""
            if ending in EXTENSIONS or _may_be_folder(entry) or (ending not in _UNOPENED and _is_media(entry, known)):
                entries.append(entry)
            else:
                endings.append(ending)
    if others is not None:
        others.update(endings)
    return sorted(entries, key=operator.attrgetter("name"))


def _is_media(entry: os.DirEntry[str], known: Container[str]) -> bool:
    """Only regular files are opened, since reading from a pipe or a device may wait for ever."""
    return entry.path in known or (entry.is_file() and begins_as_media(entry.path))


def _may_be_folder(entry: os.DirEntry[str]) -> bool:
    """A link that leads nowhere counts: it may be to a disk that isn't mounted."""
    try:
        return entry.is_dir() or (entry.is_symlink() and not entry.is_file())
    except OSError:
        return True
