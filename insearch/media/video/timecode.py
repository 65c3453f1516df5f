"""SMPTE timecode: how it labels frames, and which label a video's first frame has."""

import re
from typing import NamedTuple

from insearch.media.picture import FilePath, reading
from insearch.media.video.container import open_container

DEFAULT_RATE = 25.0
"""Frames per second, where a file states none. FFmpeg assumes the same."""
LABEL = re.compile(r"(\d\d):(\d\d):(\d\d)([:;.,])(\d{2,3})")
"""Hours, minutes, seconds, a separator and frames. Any separator but a colon means drop-frame timecode."""


class Clock(NamedTuple):
    """A way of labelling frames. Hours go on counting after midnight."""

    rate: float
    drops: bool = False
    """Drop-frame timecode skips two labels in 30 at each minute but every tenth, to keep up with a rate of 29.97."""

    def label(self, frames: int) -> str:
        hours, minutes, seconds, frame = self.parts(frames)
        return f"{hours:02}:{minutes:02}:{seconds:02}{':;'[self.drops]}{frame:02}"

    def parts(self, frames: int) -> tuple[int, int, int, int]:
        """The hours, minutes, seconds and frames of a frame's label."""
        base, skipped = self._counting()
        tens, rest = divmod(frames, 600 * base - 9 * skipped)
        frames += skipped * (9 * tens + max(rest - skipped, 0) // (60 * base - skipped))
        seconds, frame = divmod(frames, base)
        return seconds // 3600, seconds // 60 % 60, seconds % 60, frame

    def frames(self, hours: int, minutes: int, seconds: int, frame: int) -> int:
        """How many frames lie between 00:00:00:00 and this label."""
        (base, skipped), minutes = self._counting(), 60 * hours + minutes
        return (60 * minutes + seconds) * base + frame - skipped * (minutes - minutes // 10)

    def like(self, other: "Clock", frames: int) -> int:
        """The frame whose label is nearest to the one that `other` gives to `frames`.

        Matching times instead would be wrong: at 23.976 frames per second, labels lag 36 s behind after ten hours.
        """
        hours, minutes, seconds, frame = other.parts(frames)
        (base, skipped), (its_base, _) = self._counting(), other._counting()
        first = skipped if minutes % 10 and not seconds else 0
        return self.frames(hours, minutes, seconds, max(round(frame * base / its_base), first))

    def _counting(self) -> tuple[int, int]:
        """The labels in a second, and how many are skipped at a time."""
        base = max(round(self.rate), 1)
        return base, base // 15 * self.drops


class Timecode(NamedTuple):
    """The timecode of a video."""

    clock: Clock
    origin: int = 0
    """The label of its first frame, counted in frames."""

    @classmethod
    def parse(cls, label: str, rate: float) -> "Timecode":
        """From the first label in a text. Without one, the video starts at 00:00:00:00."""
        if not (start := LABEL.search(label)):
            return cls(Clock(rate))
        clock = Clock(rate, start[4] != ":" and round(rate) % 30 == 0)
        return cls(clock, clock.frames(*map(int, start.group(1, 2, 3, 5))))

    def to_text(self) -> str:
        """As the catalogue keeps it, such as `29.97003 10:00:00;00`."""
        return f"{self.clock.rate} {self.clock.label(self.origin)}"

    @classmethod
    def from_text(cls, text: str) -> "Timecode":
        rate, label = text.split()
        return cls.parse(label, float(rate))


def read_timecode(video: FilePath) -> Timecode:
    """The frame rate and the starting timecode in a video's header. Raises `MediaError`."""
    with reading(video), open_container(video) as container:
        stream = container.streams.best("video")
        rate = round(float(getattr(stream, "guessed_rate", None) or DEFAULT_RATE), 6)
        labels = (part.metadata.get("timecode", "") for part in (container, *container.streams))
        return Timecode.parse(" ".join(labels), rate)
