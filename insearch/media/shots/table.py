"""NIST's master shot table and video list."""

import os
import re
import unicodedata
from dataclasses import dataclass

from insearch.errors import InputError
from insearch.media.files.text import read_rows
from insearch.media.files.xmltree import read_xml

_TIME = re.compile(r"T(\d{1,4}):([0-5]?\d):([0-5]?\d):(\d{1,9})F(\d{1,9})", re.IGNORECASE)
_LAYOUT = "videoId shotId T00:00:00:00F25 T00:00:01:08F25"


@dataclass(frozen=True)
class Span:
    """A shot of the table: the ticks from `first` to `last` inclusive, at `rate` a second."""

    name: str
    first: int
    last: int
    rate: int = 25

    @property
    def start(self) -> float:
        return self.first / self.rate

    @property
    def end(self) -> float:
        return (self.last + 1) / self.rate

    def holds(self, start: float, end: float) -> bool:
        """Whether the frame on screen between these seconds is the span's: it begins there, or covers its middle."""
        moment = start + min(end - start, 1 / self.rate) / 2
        return self.start <= moment < self.end or start <= (self.start + self.end) / 2 < end


def read_shot_table(table: str | os.PathLike[str], collection: str | os.PathLike[str]) -> dict[str, list[Span]]:
    """The shots of each video, in order of time, by the file name that `collection` gives it, in NFC.

    A video that `collection` marks as a sample has no shots, since NIST allows none of them in a run.
    """
    names, samples = _read_video_list(collection)
    spans: dict[str, list[Span]] = {name: [] for name in samples}
    lines: dict[str, int] = {}
    for number, (video, span) in read_rows(table, _LAYOUT, _parse_row, data=_TIME):
        if video not in names:
            raise InputError(f"{table}, line {number}: video {video} isn't in {collection}")
        if lines.setdefault(span.name, number) != number:
            raise InputError(f"{table}, line {number}: {span.name} is already on line {lines[span.name]}")
        if names[video] not in samples:
            spans.setdefault(names[video], []).append(span)
    return {name: sorted(shots, key=lambda span: span.start) for name, shots in spans.items()}


def _parse_row(fields: list[str]) -> tuple[str, Span]:
    fields = [field.strip("'") for field in fields]
    if len(fields) != 4 or fields[0].startswith("#"):
        raise InputError(f"expected `videoId shotId start end`, but there are {len(fields)} fields")
    (first, rate), (last, last_rate) = _parse_time(fields[2]), _parse_time(fields[3])
    if rate != last_rate:
        raise InputError(f"{fields[2]} and {fields[3]} count at different rates")
    if last < first:
        raise InputError(f"{fields[1]} ends at {fields[3]}, before its start at {fields[2]}")
    return fields[0], Span(fields[1], first, last, rate)


def _parse_time(text: str) -> tuple[int, int]:
    """The tick, and the ticks in a second."""
    if match := _TIME.fullmatch(text):
        hours, minutes, seconds, ticks, rate = map(int, match.groups())
        if ticks < rate:
            return ((hours * 60 + minutes) * 60 + seconds) * rate + ticks, rate
    raise InputError(f"{text[:40]!r} isn't a time like T00:01:30:12F25")


def _read_video_list(path: str | os.PathLike[str]) -> tuple[dict[str, str], set[str]]:
    """File names by video id, and the names of the videos that have `<use>sample</use>`."""
    names: dict[str, str] = {}
    samples = set()
    for number, video in enumerate(read_xml(path).iter("videofile"), 1):
        key, name = (unicodedata.normalize("NFC", video.findtext(tag, "").strip()) for tag in ("id", "filename"))
        if not key or not name:
            raise InputError(f"{path}: VideoFile number {number} needs an <id> and a <filename>")
        if names.setdefault(key, name) != name:
            raise InputError(f"{path}: id {key} is given to both {names[key]} and {name}")
        if video.findtext("use", "").strip().lower() == "sample":
            samples.add(name)
    if not names:
        raise InputError(f"{path} lists no <VideoFile>")
    return names, samples
