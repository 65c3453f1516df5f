"""Hits, appearances or copies as a CMX 3600 edit decision list, one after another, for an editor to link to media."""

import collections
import logging
import math
import re
from collections.abc import Sequence
from pathlib import Path

from insearch.collection import Collection
from insearch.errors import MediaError, NotFoundError
from insearch.formats.excerpt import Excerpt
from insearch.media.video.timecode import DEFAULT_RATE, Clock, Timecode

log = logging.getLogger(__name__)

STILL_SECONDS = 4
"""How long a photo is shown."""
RATES = (24000 / 1001, 24, 25, 30000 / 1001, 30, 48, 50, 60000 / 1001, 60)
"""The frame rates that SMPTE timecode has. Editors refuse a list at any other."""

_SAME_RATE = 4e-4
"""The relative difference under which two rates are the same. 29.97 and 30 differ by a thousandth."""
_UNKNOWN = "its timecode is unknown, so its source times count from zero"


def format_edl(hits: Sequence[Excerpt], collection: Collection, title: str = "insearch") -> str:
    """`hits` may also be appearances or copies. A list has one frame rate: that of most of them.

    Source times count from each file's own timecode. Where that can't be had, the event says so in a comment, and a
    warning is logged.
    """
    videos = {hit.file: hit.name or hit.file for hit in hits if hit.start is not None}
    timecodes, warnings = {}, {}
    for file, name in videos.items():
        try:
            timecodes[file] = collection.timecode(name)
        except MediaError as error:  # its frame rate still follows from the frames and times of its last shot
            shot = [one for one in collection.shots(name) if not one.video_track][-1]
            timecodes[file] = Timecode(Clock((shot.last_frame + 1) / shot.end if shot.end else DEFAULT_RATE))
            warnings[file] = f"{_UNKNOWN}: {error.reason}"
        except NotFoundError:
            warnings[file] = f"{_UNKNOWN}: it has been removed from the index"
    for file, warning in warnings.items():
        log.warning("%s: %s", file, warning)
    clocks = collections.Counter(_standard(timecodes[hit.file].clock) for hit in hits if hit.file in timecodes)
    clock = clocks.most_common(1)[0][0] if clocks else Clock(DEFAULT_RATE)
    lines = [f"TITLE: {_line(title)[:70]}", f"FCM: {'DROP' if clock.drops else 'NON-DROP'} FRAME", ""]
    record = clock.frames(1, 0, 0, 0)
    for number, hit in enumerate(hits, 1):
        timecode = timecodes.get(hit.file, Timecode(clock))
        start, end = hit.start or 0, hit.end or STILL_SECONDS
        first = _source_frame(clock, timecode, start)
        length = max(round(end * clock.rate) - round(start * clock.rate), 1)
        times = " ".join(map(clock.label, (first, first + length, record, record + length)))
        lines.append(f"{number:03}  AX       {'B' if hit.file in videos else 'V'}     C        {times}")
        # Editors differ in which of these comments they link the media by. OpenTimelineIO reads FROM FILE.
        comments = {"FROM CLIP NAME": Path(hit.file).name, "FROM FILE": hit.file, "SOURCE FILE": hit.file}
        if hit.video_track:
            comments["VIDEO TRACK"] = f"{hit.video_track}, where the main one is 0"
        if hit.file in warnings:
            comments["WARNING"] = warnings[hit.file]
        elif not math.isclose(timecode.clock.rate, clock.rate, rel_tol=_SAME_RATE):
            comments["NOTE"] = f"the file has {timecode.clock.rate:.5g} frames a second, and this list {clock.rate:.5g}"
        lines += [*(f"* {name}: {_line(text)}" for name, text in comments.items()), ""]
        record += length
    return "\r\n".join(lines) + "\r\n"


def _standard(clock: Clock) -> Clock:
    """The clock at the nearest of RATES that is a multiple or a divisor of its own rate, or else at the nearest."""

    def distance(rate: float) -> tuple[bool, float]:
        ratio = max(rate / clock.rate, clock.rate / rate)
        return not math.isclose(ratio, round(ratio), rel_tol=_SAME_RATE), ratio

    rate = min(RATES, key=distance)
    return Clock(rate, clock.drops and round(rate) % 30 == 0 and rate != round(rate))


def _source_frame(clock: Clock, timecode: Timecode, seconds: float) -> int:
    """The frame of `clock` that has the label of a video at `seconds`.

    Labels start again at midnight. Only an event's start is wrapped, since readers refuse an end that comes before it.
    """
    its = _standard(timecode.clock)
    frames = its.like(timecode.clock, timecode.origin) + round(seconds * its.rate)
    return clock.like(its, frames) % clock.frames(24, 0, 0, 0)


def _line(text: str) -> str:
    """Nothing in a name may start a line of its own. Wide spaces and joiners stay, or an editor won't find the file."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]", "_", text)
