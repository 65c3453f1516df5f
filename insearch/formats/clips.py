"""Hits, appearances or copies as video files, one for each."""

import contextlib
import itertools
import logging
import os
import re
import secrets
from collections.abc import Callable, Sequence
from pathlib import Path

from insearch.collection import Collection
from insearch.common.arguments import checked_path
from insearch.common.progress import Progress, silent
from insearch.errors import InputError, MediaError, NotFoundError
from insearch.formats.excerpt import Excerpt
from insearch.media.picture import FilePath
from insearch.media.video.cutting import cut

log = logging.getLogger(__name__)

STAGE = "cutting clips"
NAME_BYTES = 120
"""How much of its source's name a clip's keeps. Most file systems allow 255 bytes in all."""


def write_clips(
    found: Sequence[Excerpt], collection: Collection, folder: FilePath, *, progress: Progress = silent
) -> list[Path | None]:
    """Cut each of some hits, appearances or copies to the frame, as an MP4 in `folder`. Returns the files in order.

    Nothing is overwritten, and no unfinished file is left. A photo, or a video that can't be read, gets None and a
    warning in the log.
    """
    folder, written = Path(checked_path("folder", folder)), list[Path | None]()
    lengths = [(one.end or 0) - (one.start or 0) for one in found]
    total, done = sum(lengths), 0.0

    def reached(seconds: float) -> None:
        progress(STAGE, min((done + seconds) / total, 1))

    for number, (one, length) in enumerate(zip(found, lengths, strict=True), 1):
        try:
            written.append(_write(one, collection, folder, f"{number:03}_{clip_name(one.file, one.start)}", reached))
        except (MediaError, NotFoundError) as error:
            log.warning("number %d gets no clip: %s", number, error)
            written.append(None)
        except OSError as error:
            raise InputError(f"can't write a clip in {folder}: {error.strerror}") from error
        done += length
    return written


def clip_name(file: str, start: float | None) -> str:
    """Such as `tape_1_00h01m02.400s`: only letters, digits and signs that no shell or file system minds."""
    stem = re.sub(r"[^\w-]+", "_", Path(file).stem).encode()[:NAME_BYTES].decode(errors="ignore").strip("_-")
    minutes, milliseconds = divmod(round((start or 0) * 1000), 60_000)
    return f"{stem or 'clip'}_{minutes // 60:02}h{minutes % 60:02}m{milliseconds / 1000:06.3f}s"


def _write(one: Excerpt, collection: Collection, folder: Path, name: str, reached: Callable[[float], None]) -> Path:
    if one.start is None or one.end is None:
        raise MediaError(one.file, "it is a still picture")
    source, unfinished = collection.media(one.name or one.file), folder / f".{secrets.token_hex(8)}.part"
    folder.mkdir(parents=True, exist_ok=True)
    try:
        cut(source, one.start, one.end, one.video_track, unfinished, reached)
        return _move_to_free_name(unfinished, name)
    finally:
        unfinished.unlink(missing_ok=True)


def _move_to_free_name(file: Path, name: str) -> Path:
    """The name is claimed by creating it, since a rename would replace whatever another program had put there."""
    for number in itertools.count(1):
        path = file.with_name(f"{name}.mp4" if number == 1 else f"{name}_{number}.mp4")
        with contextlib.suppress(FileExistsError):
            path.touch(exist_ok=False)
            break
    try:
        return file.replace(path)
    finally:
        if os.path.lexists(file):
            path.unlink()
