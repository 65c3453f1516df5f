"""TTML, with its older name DFXP and its profiles EBU-TT, IMSC and iTT. Namespaces vary, so they are ignored."""

import contextlib
import math
import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from insearch.errors import InputError
from insearch.media.files.xmltree import parse_xml
from insearch.media.subtitles.cues import Cue, Transcript, tidy
from insearch.media.subtitles.rolling import transcript_of

_CLOCK = re.compile(r"(\d{1,4}):(\d\d?):(\d\d?(?:[.,]\d+)?)(?:[:;](\d{1,4})(?:\.\d+)?)?")
_OFFSET = re.compile(r"(\d{1,20}(?:\.\d+)?)(h|m|s|ms|f|t|)")
_PARAGRAPH = re.compile(r"<((?:\w+:)?p)\s(?:(?!</?(?:\w+:)?(?:p|div)[\s>]).)*+(?:</\1>)?", re.DOTALL)


def parse_ttml(text: str) -> Transcript:
    root, damage = parse_xml(text)
    if damage:
        root, further = parse_xml(_PARAGRAPH.sub(_if_well_formed, text))
        damage = f"{further}; any cues after that are lost" if further else f"{damage}; that cue is left out"
    document = _Document(root)
    for body in root.iterfind("body"):
        document.visit(body, 0.0, math.inf)
    transcript = transcript_of([document.cues], document.faults)
    return Transcript(transcript.cues, damage or transcript.problem)


def _if_well_formed(paragraph: re.Match[str]) -> str:
    """A paragraph that is well-formed by itself, or else only its line breaks."""
    with contextlib.suppress(InputError):
        if not parse_xml(paragraph[0])[1]:
            return paragraph[0]
    return "\n" * paragraph[0].count("\n")


class _Document:
    def __init__(self, root: Element) -> None:
        self.cues: list[Cue] = []
        self.faults: list[str] = []
        given = root.attrib
        self._nominal = _rate(given, "frameRate", 30)
        self._frames = self._nominal * _rate(given, "frameRateMultiplier", 1)
        ticks = _rate(given, "tickRate", self._frames * _rate(given, "subFrameRate", 1) if "framerate" in given else 1)
        self._units = {"h": 3600, "m": 60, "s": 1, "": 1, "ms": 1e-3, "f": 1 / self._frames, "t": 1 / ticks}
        self._timecode = given.get("timebase") == "smpte"
        self._dropped = {"dropNTSC": 2 * 9 / 10, "dropPAL": 4 * 9 / 20}.get(given.get("dropmode", ""), 0)

    def visit(self, element: Element, origin: float, limit: float, timed: bool = False) -> float:
        """Collect the cues of an element whose times count from `origin`. Returns when it ends."""
        try:
            start, end = self._interval(element, origin)
        except ValueError as error:
            self.faults.append(str(error))
            return origin
        timed, end = timed or _is_timed(element), min(end, limit)
        spoken = element.tag in ("p", "span")
        if spoken and (text := tidy("".join(_words(element)))):
            if timed:
                self.cues.append(Cue(round(start, 6), round(max(start, end) if end < math.inf else start, 6), text))
            else:
                self.faults.append(f"{text[:40]!r} has no time")
        reached = start
        for child in _parts(element, spoken):
            after = reached if element.get("timecontainer") == "seq" else start
            reached = max(reached, self.visit(child, after, end, timed))
        return end if "end" in element.attrib or "dur" in element.attrib else reached

    def _interval(self, element: Element, origin: float) -> tuple[float, float]:
        begin, end, duration = (self._seconds(element.get(name)) for name in ("begin", "end", "dur"))
        start = origin + (begin or 0)
        stop = min(math.inf if end is None else origin + end, math.inf if duration is None else start + duration)
        if stop < start:
            raise ValueError(f"a cue ends at {element.get('end')}, before it begins at {element.get('begin')}")
        return start, stop

    def _seconds(self, time: str | None) -> float | None:
        if time is None:
            return None
        if offset := _OFFSET.fullmatch(time.strip()):
            return float(offset[1]) * self._units[offset[2]]
        if not (clock := _CLOCK.fullmatch(time.strip())):
            raise ValueError(f"{time[:40]!r} isn't a time")
        minutes = int(clock[1]) * 60 + int(clock[2])
        seconds, frames = minutes * 60 + float(clock[3].replace(",", ".")), int(clock[4] or 0)
        if self._timecode:  # the time is a frame's label, and drop-frame timecode skips `_dropped` labels a minute
            return (seconds * self._nominal + frames - self._dropped * minutes) / self._frames
        return seconds + frames / self._frames


def _parts(element: Element, spoken: bool) -> Iterator[Element]:
    """The children with times of their own. In a paragraph, they may lie within spans that have none."""
    waiting = list(reversed(element))
    while waiting:
        child = waiting.pop()
        if spoken and child.tag == "span" and not _is_timed(child):
            waiting += reversed(child)
        elif child.tag in ("div", "p", "span"):
            yield child


def _words(element: Element) -> Iterator[str]:
    """The text that shares an element's times, without ruby annotations."""
    yield element.text or ""
    for child in element:
        if child.tag == "br" or _is_timed(child):
            yield " "
        elif child.tag == "span" and child.get("ruby") not in ("text", "delimiter"):
            yield from _words(child)
        yield child.tail or ""


def _is_timed(element: Element) -> bool:
    return any(name in element.attrib for name in ("begin", "end", "dur"))


def _rate(given: dict[str, str], name: str, default: float) -> float:
    """A positive number, or a ratio written as two."""
    if (value := given.get(name.lower())) is None:
        return default
    parts = re.fullmatch(r"\s*([1-9]\d{0,12}(?:\.\d+)?)(?:[\s:/]+([1-9]\d{0,12}))?\s*", value)
    if not parts:
        raise InputError(f"its {name} must be a positive number, not {value[:40]!r}")
    return float(parts[1]) / float(parts[2] or 1)
