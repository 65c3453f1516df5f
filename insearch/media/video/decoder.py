"""Decoding video: each frame with the time at which a player shows it, through whatever damage the file has."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image

from insearch.errors import MediaError
from insearch.media.images.animation import Animation
from insearch.media.images.base import MAX_PIXELS, check_size
from insearch.media.images.opening import open_image
from insearch.media.picture import FilePath
from insearch.media.shots.frame import Pixels, Shown
from insearch.media.video.container import READ_ATTEMPTS, open_container, origin_of
from insearch.media.video.display import Display, VideoPixels
from insearch.media.video.timeline import ROUNDING, timeline
from insearch.native.checks import whole_number
from insearch.native.device import threads

if TYPE_CHECKING:
    from av import Packet, VideoFrame, VideoStream

_MOTION_JPEG = (".mjpeg", ".mjpg")  # such a file is a run of JPEGs, so only its name tells it from a photo
_PLANAR = {"nv12": "yuv420p", "p010le": "yuv420p10le"}  # the GPU decoder's layouts of the same samples
_SMALL_FRAME = 500_000  # pixels under which handing frames between threads adds a third to their decoding
_UNREAD_SHARE = 0.2  # the most of a transport stream that sound and padding take after its last frame
CORES = 8
"""How many threads decode one video by default."""
MOST_CORES = 16
"""The most threads that FFmpeg recommends for one decoder."""


class Video:
    """One video track of a file, decoded by up to `cores` threads.

    Track 0 is the one that a player chooses, and the others follow in the file's order. `quick` gives up some
    fidelity for speed, where only thumbnails are wanted.
    """

    def __init__(
        self,
        path: FilePath,
        max_side: int | None,
        quick: bool = False,
        cores: int = CORES,
        on_gpu: bool = False,
        track: int = 0,
    ) -> None:
        self.path, self._max_side, self._quick, self._cores, self._on_gpu = path, max_side, quick, cores, on_gpu
        self.track, self._bytes = track, Path(path).stat().st_size
        self._open()

    def _open(self) -> None:
        with contextlib.ExitStack() as opened:
            self._container = opened.enter_context(open_container(self.path, self._on_gpu))
            self._stream = self._choose_stream()
            self._opened = opened.pop_all()
        codec = self._stream.codec_context
        codec.thread_type = "AUTO"
        cores = self._cores // 2 if codec.width * codec.height < _SMALL_FRAME else self._cores
        codec.thread_count = 1 if threads() == 1 or self._on_gpu else max(min(threads() + 1, cores, MOST_CORES), 1)
        codec.options = {"max_pixels": str(MAX_PIXELS), "skip_loop_filter": "all" if self._quick else "default"}
        # The container's aspect ratio overrules the codec's, but only the codec's can change along the way.
        aspect = self._stream.sample_aspect_ratio
        self._fixed_aspect = aspect if aspect != codec.sample_aspect_ratio else None
        self._origin = origin_of(self._container)
        self._period = 1 / float(self._stream.guessed_rate or 25)
        self.codec_name, self.area = codec.name, codec.width * codec.height
        self.seconds = self._promised_end()
        """The length that the header gives, or 0 if it gives none."""
        self.errors, self._position, self._reached = 0, 0, 0.0

    def close(self) -> None:
        self._opened.close()

    def on_gpu(self) -> "Video":
        """The same video, opened for the GPU's decoder."""
        return Video(self.path, self._max_side, on_gpu=True, track=self.track)

    def fraction(self) -> float:
        """How much of the file has been read."""
        return min(1.0, self._position / self._bytes)

    def damage(self) -> str | None:
        """What was wrong with the file, once all its frames have been read."""
        if self.seconds - self._reached > max(0.5, 3 * self._period):
            return f"the video stops at {self._reached:.1f} s of {self.seconds:.1f} s"
        # A transport stream's header promises nothing of a programme that starts later, and PyAV doesn't list it.
        unread = 1 - self.fraction()
        if self._container.format.name == "mpegts" and self.tracks == 1 and unread > _UNREAD_SHARE:
            return f"no video is found in the last {unread:.0%} of the file, where another programme may start"
        return self.damage_so_far()

    def damage_so_far(self) -> str | None:
        """What was wrong with the frames that have been read."""
        return "part of the video is damaged" if self.errors else None

    def frame_times(self) -> list[float]:
        """The frames' times, read from the packets without decoding; empty if any is missing. Damage can skew them."""
        if not self.can_seek():
            return []
        self.close()
        self._open()
        tick, avi = float(self._stream.time_base or 0), self._container.format.name == "avi"
        stamps = [one.dts if avi or one.pts is None else one.pts for one in self._packets() if not one.is_discard]
        known = sorted(stamp * tick - self._origin for stamp in stamps if stamp is not None)
        return known if len(known) == len(stamps) else []

    def frames_from(self, time: float) -> Iterator[Shown]:
        """The frames from the one that appears at `time`. Errors before it come from the seek, and aren't damage."""
        frames = itertools.dropwhile(lambda shown: shown[0] < time - ROUNDING / 2, self.frames(time + ROUNDING))
        first = list(itertools.islice(frames, 1))
        self.errors = 0
        return itertools.chain(first, frames)

    def frames(self, start: float = 0.0) -> Iterator[Shown]:
        """The frames in order, from the one on screen at `start` or some before it."""
        if start > 0:
            # A seek may land late, or on frames that lack their references.
            for margin in (0, 1, 4, 16, 64, 256) if self.can_seek() else ():
                if margin < start and self._seek(start - margin):
                    frames = timeline(self._stamped(from_key_frame=True))
                    if (first := next(frames, None)) is not None and first[0] <= start:
                        return itertools.chain([first], frames)
            self.close()
            self._open()
        return timeline(self._stamped())

    def frames_until_end(self, start: float) -> Iterator[Shown]:
        """As `frames`, but the last one stays on screen for as long as another video track goes on."""
        shown = None
        for shown in self.frames(start):
            yield shown
        if shown is not None and self.tracks > 1:
            yield shown[1], (self._container.duration or 0) / 1e6, shown[2]

    def _choose_stream(self) -> "VideoStream":
        """The stream of this track. It also counts the `tracks`, and the `stills` such as cover art."""
        import av

        still = av.stream.Disposition.attached_pic | av.stream.Disposition.timed_thumbnails
        videos = [stream for stream in self._container.streams.video if not stream.disposition & still]
        if not videos:
            raise MediaError(self.path, "it has sound but no video" if self._container.streams.audio else "no video")
        self.tracks, self.stills = len(videos), len(self._container.streams.video) - len(videos)
        if self.track >= self.tracks:
            raise MediaError(self.path, f"it has no video track {self.track}; its last is {self.tracks - 1}")
        best = self._container.streams.best("video")
        videos.sort(key=lambda video: (video.codec_context is None, best is None or video.index != best.index))
        stream = videos[self.track]
        if stream.codec_context is None:
            raise MediaError(self.path, "there is no decoder for its video")
        check_size(stream.codec_context.width, stream.codec_context.height)
        return stream

    def _promised_end(self) -> float:
        """Where the header says that the video ends. The file's own duration may be that of a longer sound track."""
        stream, container = self._stream, self._container
        if container.start_time is None:  # a raw stream, whose duration is a guess from the bit rate
            return 0.0
        if stream.duration and stream.time_base:
            return float(((stream.start_time or 0) + stream.duration) * stream.time_base) - self._origin
        with contextlib.suppress(KeyError, ValueError):
            hours, minutes, seconds = map(float, stream.metadata["DURATION"].split(":"))
            return (hours * 60 + minutes) * 60 + seconds - self._origin
        return (container.duration or 0) / 1e6 - self._origin if len(container.streams) == 1 else 0.0

    def can_seek(self) -> bool:
        """Whether timestamps lead to the right place. In recordings that were joined, they start again."""
        import av

        if self._container.start_time is None:
            return False
        if not av.format.Flags(self._container.format.flags) & av.format.Flags.ts_discont:
            return True
        stamps: list[int] = []
        with contextlib.suppress(av.FFmpegError):
            for part in range(64):
                self._container.seek(self._bytes * part // 64, unsupported_byte_offset=True)
                stamps += itertools.islice((packet.dts for packet in self._packets() if packet.dts is not None), 1)
        return stamps == sorted(stamps)

    def _seek(self, time: float) -> bool:
        import av

        try:
            self._container.seek(int((time + self._origin) / float(self._stream.time_base or 1)), stream=self._stream)
        except (av.FFmpegError, OverflowError):
            return False
        return True

    def _packets(self) -> Iterator["Packet"]:
        import av

        for _ in range(READ_ATTEMPTS):
            try:
                for packet in self._container.demux(self._stream):
                    if packet.size:
                        self._position = self._position if packet.pos is None else packet.pos + packet.size
                        self.errors += packet.is_corrupt
                        yield packet
                return
            except av.FFmpegError:
                self.errors += 1

    def _decoded(self) -> Iterator["VideoFrame"]:
        import av

        codec = self._stream.codec_context
        for packet in itertools.chain(self._packets(), [None]):
            try:
                yield from codec.decode(packet)
            except av.FFmpegError:
                self.errors += 1

    def _stamped(self, from_key_frame: bool = False) -> Iterator[tuple[float | None, float, Pixels]]:
        """Each frame's timestamp and duration in seconds, and its pixels."""
        tick, codec = float(self._stream.time_base or 0), self._stream.codec_context
        # AVI stamps only the order of decoding, from which frames come out late by the depth of their reordering.
        avi = self._container.format.name == "avi"
        origin = self._origin + (codec.reorder_depth * self._period if avi else 0)
        display = None
        frames = _planar(self._decoded()) if self._on_gpu else self._decoded()
        for frame in itertools.dropwhile(lambda frame: not frame.key_frame, frames) if from_key_frame else frames:
            stamp = frame.dts if avi or frame.pts is None else frame.pts
            time = None if stamp is None else stamp * tick - origin
            duration = frame.duration * tick if frame.duration > 0 else self._period
            self._reached = (self._reached if time is None else time) + duration
            self.errors += frame.is_corrupt
            display = display or Display.of(frame, self._max_side)
            aspect = float(self._fixed_aspect or codec.sample_aspect_ratio or 1)
            yield time, duration, VideoPixels(frame, aspect if 0.1 < aspect < 10 else 1, display)


def _planar(frames: Iterable["VideoFrame"]) -> Iterator["VideoFrame"]:
    """The GPU's frames in the CPU decoder's layout, so that both are scaled and converted in the same way."""
    from av.video.reformatter import VideoReformatter

    scaler = VideoReformatter()
    return (scaler.reformat(frame, format=_PLANAR.get(frame.format.name), threads=1) for frame in frames)


def open_media(
    path: FilePath, max_side: int | None, quick: bool = False, cores: int = CORES, video_track: int = 0
) -> Video | Animation | Image.Image:
    """The video, animation or picture that a file holds. The caller closes it."""
    track = whole_number("video_track", video_track, 0)
    image = None if track or Path(path).suffix.lower() in _MOTION_JPEG else open_image(path)
    if image is None:
        return Video(path, max_side, quick, cores, track=track)
    if image.format in ("GIF", "PNG", "WEBP", "AVIF") and getattr(image, "is_animated", False):
        return Animation(image, max_side)
    return image
