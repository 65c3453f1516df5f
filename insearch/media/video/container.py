"""Opening a video file with FFmpeg, for its pictures, its sound or its text."""

import contextlib
import types
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from insearch.errors import MediaError
from insearch.media.picture import FilePath

if TYPE_CHECKING:
    from av.container import InputContainer

# Formats that hold their own video. Playlists, scripts and image sequences would make FFmpeg open other files or URLs.
_CONTAINERS = (
    "asf,av1,avi,dhav,dnxhd,dv,flv,gxf,h261,h263,h264,hevc,ivf,jpeg_pipe,live_flv,m4v,matroska,mjpeg,mov,mpeg,mpegts,"
    "mpegvideo,mpjpeg,mxf,nsv,nut,nuv,obu,ogg,rm,swf,vc1,vvc,wtv,yuv4mpegpipe"
)
READ_ATTEMPTS = 100
"""The errors after which the rest of a file's packets are given up."""


@contextlib.contextmanager
def open_container(path: FilePath, on_gpu: bool = False) -> Iterator["InputContainer"]:
    """A video file's streams. FFmpeg gets no name, from which it would guess a format, and may open nothing itself."""
    import av
    from av.codec.hwaccel import HWAccel

    decoder = HWAccel("cuda", allow_software_fallback=False) if on_gpu else None
    with Path(path).open("rb", buffering=0) as file:
        source = types.SimpleNamespace(read=file.read, seek=file.seek, tell=file.tell)
        limits = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "none"}
        # Python 3.11 gets PyAV 18, which would otherwise refuse a file whose tags aren't UTF-8.
        lenient: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}
        try:
            container = av.open(source, "r", container_options=limits, hwaccel=decoder, **lenient)
        except av.FFmpegError as error:
            if on_gpu:
                raise
            raise MediaError(path, _why_unreadable(path)) from error
        with container:
            yield container


def origin_of(container: "InputContainer") -> float:
    """The timestamp, in seconds, that a player shows as zero."""
    return (container.start_time or 0) / 1e6


def _why_unreadable(path: FilePath) -> str:
    with Path(path).open("rb") as file:
        if file.read(8)[4:] == b"ftyp":
            return "an MP4 or QuickTime file whose index is missing or damaged, as when a recording is cut short"
    return "not a picture or a video in a known format"
