"""Timed text, whatever its source."""

import bisect
import html
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

LONGEST_OPEN_CUE = 7.0
"""Seconds that a cue with no end of its own may last. Subtitlers' style guides allow a cue about this long."""

_RUBY = re.compile(r"<r[tp](?:\.[^<>]*)?>[^<]*")
_TAG = re.compile(r"</?\s?(?:[a-zA-Z][^<>]*|[\d:.]+)>")
_OVERRIDE = re.compile(r"\{(?:\\|[a-zA-Z]:)[^{}]*\}")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_DRAWING = re.compile(r"\\p(\d+)")


class Cue(NamedTuple):
    """Plain text on one line, and the seconds between which it is spoken."""

    start: float
    end: float
    text: str


class Transcript(NamedTuple):
    """Cues in the order in which they follow on from each other, and what was wrong with their source."""

    cues: list[Cue]
    problem: str | None = None


def tidy(text: str) -> str:
    """One line with single spaces, and nothing that would steer the terminal on which a hit is shown."""
    return " ".join(_CONTROL.sub(" ", text).split())


def without_tags(text: str) -> str:
    """The words of a SubRip or WebVTT cue."""
    text = _OVERRIDE.sub("", _TAG.sub("", re.sub(r"(?i)<br\s?/?>|\\[Nh]", " ", _RUBY.sub("", text))))
    return tidy(re.sub(r"&#?\w{1,32};", lambda entity: html.unescape(entity[0]), text))


def without_overrides(text: str) -> str:
    """The words of a SubStation event, which has styles and comments in braces and may draw shapes."""
    kept, drawing = [], False
    for number, part in enumerate(re.split(r"\{([^{}]*)\}", text)):
        if number % 2 and (scales := _DRAWING.findall(part)):
            drawing = bool(scales[-1].strip("0"))
        elif not number % 2 and not drawing:
            kept.append(part)
    return tidy(re.sub(r"\\[Nnh]", " ", "".join(kept)))


def until_next(cues: Sequence[Cue]) -> list[Cue]:
    """Gives each cue whose end is infinite the start of the next as its end. Blank cues only serve as such ends."""
    starts, ended = [*sorted(cue.start for cue in cues), math.inf], []
    for start, end, text in cues:
        if end == math.inf:
            end = min(starts[bisect.bisect_right(starts, start)], start + LONGEST_OPEN_CUE)
        if text:
            ended.append(Cue(start, end, text))
    return ended
