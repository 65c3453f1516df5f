"""What a worker can be asked to read. Doing a job again gives the same events."""

import contextlib
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, NamedTuple

from insearch.errors import MediaError
from insearch.indexing.pipeline import events_of, is_video
from insearch.indexing.plan import Source
from insearch.media.options import MediaOptions
from insearch.media.picture import reading
from insearch.media.shots.parts import Part, divide
from insearch.media.stream import Decoding, Keyframe, OnFraction
from insearch.media.video import frames_on
from insearch.media.video.decoder import Video, open_media

Events = Generator[Any, None, None]


class Answer(NamedTuple):
    """The one event of a job that answers a question about a file."""

    value: Any


@dataclass(frozen=True)
class Job:
    """Read a file, or a part of it."""

    source: Source
    part: Part | None = None

    @property
    def is_heavy(self) -> bool:
        """Heavy jobs decode video, so a worker takes only a few of them at a time."""
        return is_video(self.source)

    def events(self, options: MediaOptions, progress: OnFraction, decoding: Decoding) -> Events:
        return events_of(self.source, options, progress, decoding, self.part)


@dataclass(frozen=True)
class Measure(Job):
    """Read a video's length in seconds from its header."""

    is_heavy = False

    def events(self, options: MediaOptions, progress: OnFraction, decoding: Decoding) -> Events:
        with reading(self.source.path), contextlib.closing(open_media(self.source.path, None)) as media:
            yield Answer(media.seconds if isinstance(media, Video) else 0.0)


@dataclass(frozen=True)
class Divide(Job):
    """Divide a video into parts of about `seconds`, by counting its packets."""

    seconds: float = 0

    def events(self, options: MediaOptions, progress: OnFraction, decoding: Decoding) -> Events:
        with reading(self.source.path), contextlib.closing(open_media(self.source.path, None)) as media:
            yield Answer(divide(media.frame_times() if isinstance(media, Video) else [], self.seconds))


@dataclass(frozen=True)
class Sample(Job):
    """Take the frames at these `times`, in seconds, as keyframes to train on."""

    times: tuple[float, ...] = ()

    def events(self, options: MediaOptions, progress: OnFraction, decoding: Decoding) -> Events:
        with contextlib.closing(frames_on(self.source.path, self.times, options.max_side, 0)) as frames:  # type: ignore[type-var]
            for number, (time, picture) in enumerate(frames):
                yield Keyframe(0, number, time, picture)


@dataclass(frozen=True)
class Skip(Job):
    """Stands in for a job that kills its workers, and fails as an unreadable file does."""

    reason: str = ""

    def events(self, options: MediaOptions, progress: OnFraction, decoding: Decoding) -> Events:
        raise MediaError(self.source.path, self.reason)
