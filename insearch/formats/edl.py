"""Hits as a CMX 3600 edit decision list: their shots one after another, for an editor to link to the media."""

import collections
import contextlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from insearch.collection import Collection
from insearch.errors import MediaError
from insearch.media.picture import reading
from insearch.search.ranking import Hit

STILL_SECONDS = 4
DEFAULT_RATE = 25.0


class Clock(NamedTuple):
    """How timecode labels the frames of a video."""

    rate: float
    drops: bool = False
    """Two labels in 30 are skipped at each minute but every tenth, to keep up with a rate of 29.97."""

    def label(self, frames: int) -> str:
        base, skipped = self._counting()
        tens, rest = divmod(frames, 600 * base - 9 * skipped)
        frames += skipped * (9 * tens + max(rest - skipped, 0) // (60 * base - skipped))
        seconds, frame = divmod(frames, base)
        return f"{seconds // 3600 % 24:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{':;'[self.drops]}{frame:02}"

    def frames(self, hours: int, minutes: int, seconds: int, frame: int) -> int:
        (base, skipped), minutes = self._counting(), 60 * hours + minutes
        return (60 * minutes + seconds) * base + frame - skipped * (minutes - minutes // 10)

    def _counting(self) -> tuple[int, int]:
        base = max(round(self.rate), 1)
        return base, base // 15 * self.drops


class _Source(NamedTuple):
    clock: Clock
    origin: float = 0
    """The timecode of its first frame, in seconds."""


def format_edl(hits: Sequence[Hit], collection: Collection, title: str = "insearch") -> str:
    """A list has one frame rate: that of most of the hits. Source times count from each file's own timecode."""
    videos = {hit.file: hit.shot for hit in hits if hit.start is not None}
    sources = {file: _source(collection, shot) for file, shot in videos.items()}
    clocks = collections.Counter(sources[hit.file].clock for hit in hits if hit.file in sources)
    clock = clocks.most_common(1)[0][0] if clocks else Clock(DEFAULT_RATE)
    lines = [f"TITLE: {_line(title)[:70]}", f"FCM: {'DROP' if clock.drops else 'NON-DROP'} FRAME", ""]
    record = clock.frames(1, 0, 0, 0)
    for number, hit in enumerate(hits, 1):
        origin = sources[hit.file].origin if hit.file in sources else 0
        first, last = (round((origin + time) * clock.rate) for time in (hit.start or 0, hit.end or STILL_SECONDS))
        length = max(last - first, 1)
        times = " ".join(map(clock.label, (first, first + length, record, record + length)))
        lines.append(f"{number:03}  AX       {'B' if hit.file in sources else 'V'}     C        {times}")
        lines += [f"* FROM CLIP NAME: {_line(Path(hit.file).name)}", f"* SOURCE FILE: {_line(hit.file)}", ""]
        record += length
    return "\r\n".join(lines) + "\r\n"


def _source(collection: Collection, id: str) -> _Source:
    """From the file's header or, where that can't be read, from the frames and times of one of its shots."""
    from insearch.media.video import open_container

    shot = collection.shot(id)
    with contextlib.suppress(MediaError), reading(id), open_container(collection.media(shot.file_name)) as container:
        rate = round(float(container.streams.video[0].guessed_rate or DEFAULT_RATE), 6)
        tags = " ".join(part.metadata.get("timecode", "") for part in (container, *container.streams))
        if not (start := re.search(r"(\d\d):(\d\d):(\d\d)([:;])(\d\d)", tags)):
            return _Source(Clock(rate))
        clock = Clock(rate, start[4] == ";" and round(rate) % 30 == 0)
        return _Source(clock, clock.frames(*map(int, start.group(1, 2, 3, 5))) / rate)
    return _Source(Clock(round((shot.last_frame + 1) / shot.end, 2) if shot.end else DEFAULT_RATE))


def _line(text: str) -> str:
    """Nothing in a name may start a line of its own."""
    return "".join(letter if letter.isprintable() else "_" for letter in text)
