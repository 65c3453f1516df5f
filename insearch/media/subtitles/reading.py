"""Subtitle files, whose format is told by their content and not by their name.

The common formats are parsed here, to keep every valid cue and name the first that isn't. Libraries refuse the whole
file, and FFmpeg silently drops some cues, such as SubViewer's that begin with a bracket. FFmpeg reads the rare formats.
"""

import io
import math
import re
import stat
from pathlib import Path

from insearch.errors import InputError, MediaError
from insearch.media.files.text import LINE_BREAK, read_text
from insearch.media.subtitles.captions import FIELD_1, decode_captions
from insearch.media.subtitles.cues import Cue, Transcript, until_next, without_overrides, without_tags
from insearch.media.subtitles.rolling import transcript_of
from insearch.media.subtitles.sami import parse_sami
from insearch.media.subtitles.ttml import parse_ttml
from insearch.media.video.timecode import LABEL, Clock, Timecode, read_timecode
from insearch.media.video.tracks import decode_tracks

MAX_BYTES = 64 << 20

_RARE_FORMATS = "aqtitle,jacosub,lrc,mcc,mpsub,pjs,realtext,stl,subviewer1,vplayer"
_BITMAP_STARTS = (b"\x00\x00\x01\xba", b"PG\x00")
"""How VobSub and Blu-ray subtitles begin."""
_NTSC_RATE = 30000 / 1001
_UNPRINTED = re.compile(r"\x1b\[[\d;]*[mHJK]|\x1b\(B|[\0\x1a\x1b\ufeff]")
"""A terminal's codes for colour and for clearing the screen, and control characters that old programs leave."""

_TIME = r"(?:(\d{1,4}):\s?)?(\d{1,2}):\s?(\d{1,2})(?:[,.:]\s?(\d{1,9}))?"
_ARROW = r"(?:[-\u2013\u2014]{1,3}\s?(?:>|&gt;)|\u2192)"
_TIMING = re.compile(rf"(?:\d+\s+)?{_TIME}\s*{_ARROW}\s*{_TIME}(?:\s.*)?")
_LIKE_TIMING = re.compile(rf"\S*\d:\w+[:.,]\w+\s*{_ARROW}|.*{_ARROW}\s*\d+:\d+[:.,]\d|\d+:\d\d:\d\d[,.]")
_SUBVIEWER = re.compile(r"(\d+:\d\d:\d\d\.\d+) ?, ?(\d+:\d\d:\d\d\.\d+)")
_COUNTED = re.compile(r"(?:\{(\d{1,9})\}\{(\d{0,9})\}|\[(\d{1,9})\]\[(\d{0,9})\])(.*)")
_FRAME_RATE = re.compile(r"\{[01]\}\{[01]?\}\s*([1-9]\d{0,2}(?:[.,]\d+)?)(?:\s*fps)?", re.IGNORECASE)
_SCC_LINE = re.compile(rf"{LABEL.pattern}((?:\s+[0-9a-fA-F]{{4}})+)")
_ASS_FIELDS = ["layer", "start", "end", "style", "name", "marginl", "marginr", "marginv", "effect", "text"]


def read_subtitles(path: str, video: str) -> Transcript:
    """The cues of a subtitle file, and what is wrong with it, which is never raised.

    Formats that count frames need the frame rate or the timecode of `video`. No other format opens it.
    """
    try:
        if not stat.S_ISREG(Path(path).stat().st_mode):
            return Transcript([], "not a regular file")
        with Path(path).open("rb") as file:
            if file.read(4).startswith(_BITMAP_STARTS):
                return Transcript([], "it holds pictures of words, which aren't read")
        return _parse(_UNPRINTED.sub("", read_text(path, MAX_BYTES)), path.lower(), video)
    except OSError as error:
        return Transcript([], str(error.strerror).lower())
    except MediaError as error:
        return Transcript([], f"it counts frames, and its video's frame rate can't be read: {error.reason}")
    except InputError as error:
        return Transcript([], str(error).replace(path, "it"))


def _parse(text: str, name: str, video: str) -> Transcript:
    is_markup = text.lstrip().startswith("<")
    if is_markup and re.search(r"<(\w+:)?tt[\s>]", text):
        return parse_ttml(text)
    if name.endswith(".xml"):
        return Transcript([])
    if is_markup and re.search(r"(?i)<sync\s", text):
        return parse_sami(text)
    lines = [line.strip() for line in LINE_BREAK.split(text)]
    if text.lstrip().startswith("Scenarist_SCC"):
        return _parse_scc(lines, read_timecode(video))
    if any(line.lower() == "[events]" for line in lines):
        return _parse_substation(lines)
    webvtt = text.lstrip().startswith("WEBVTT")
    if webvtt or any(_TIMING.fullmatch(line[:200]) for line in lines):
        return _parse_blocks(lines, webvtt or name.endswith(".vtt"))
    if 2 * sum(map(bool, map(_COUNTED.match, lines))) >= max(sum(map(bool, lines)), 1):
        return _parse_counted(lines, video)
    if any(map(_SUBVIEWER.fullmatch, lines)):
        return _parse_subviewer(lines)
    if (rare := _parse_rare(text, video)).cues or name.endswith(".txt"):  # most text files are no subtitles
        return rare
    if any(map(_is_timing, lines)):
        return _parse_blocks(lines, webvtt=False)
    return Transcript(
        [], "it isn't SRT, WebVTT or another known subtitle format" if any(lines) else "the file is empty"
    )


def _is_timing(line: str) -> bool:
    """Whether a line is meant to give a cue's times, even if they can't be read."""
    return ":" in line and bool(_TIMING.fullmatch(line[:200]) or _LIKE_TIMING.match(line[:200]))


def _parse_blocks(lines: list[str], webvtt: bool, numbered: bool = True) -> Transcript:
    """SubRip and WebVTT, in which a cue's text follows a line of times."""
    cues, faults = [], []
    timings = [number for number, line in enumerate(lines) if _is_timing(line)]
    for at, following in zip(timings, [*timings[1:], len(lines)], strict=False):
        times = _TIMING.fullmatch(lines[at][:200])
        if not times or (end := _seconds(*times.groups()[4:])) < (start := _seconds(*times.groups()[:4])):
            faults.append(f"line {at + 1}: {lines[at][:60]!r} isn't a start and a later end")
            continue
        body = _body(lines[at + 1 : following], webvtt, numbered and following < len(lines))
        if text := without_tags(" ".join(body)):
            cues.append(Cue(start, end, text))
    return transcript_of([cues], faults)


def _body(lines: list[str], webvtt: bool, before_number: bool) -> list[str]:
    """A cue's text: the lines between two timings, without the next cue's number or name, and without notes."""
    if before_number and lines and (lines[-1].isdigit() or (webvtt and "" in lines)):
        lines = lines[:-1]
    elif before_number and not webvtt:
        lines = re.sub(r"\n\n\d+\n?\Z", "", "\n".join(["", *lines])).split("\n")  # in a double-spaced file
    if webvtt:
        return re.split(r"\n\n(?:NOTE|STYLE|REGION)\b", "\n".join(["", *lines]))[:1]
    return lines


def _parse_substation(lines: list[str]) -> Transcript:
    """Cues are grouped by style, since one file may interleave two languages, songs and signs."""
    styles: dict[str, set[Cue]] = {}
    faults, fields, events = [], _ASS_FIELDS, False
    for number, line in enumerate(lines, 1):
        kind, _, rest = line.partition(":")
        if line.startswith("["):
            events = line.lower() == "[events]"
        elif events and kind.lower() == "format":
            fields = [name.strip().lower() for name in rest.split(",", 32)]
        elif events and kind.lower() == "dialogue":
            event = dict(zip(fields, rest.split(",", len(fields) - 1), strict=False))
            first, last = (re.fullmatch(_TIME, event.get(name, "").strip()) for name in ("start", "end"))
            if not first or not last or "text" not in event or _seconds(*last.groups()) < _seconds(*first.groups()):
                faults.append(f"line {number}: {line[:60]!r} lacks a start, a later end or its text")
            elif text := without_overrides(event["text"]):
                cue = Cue(_seconds(*first.groups()), _seconds(*last.groups()), text)
                styles.setdefault(event.get("style", ""), set()).add(cue)
    return transcript_of(styles.values(), faults)


def _parse_subviewer(lines: list[str]) -> Transcript:
    """SubViewer 2 and YouTube's SBV, which are SubRip with a comma for the arrow and no numbers."""
    lines = [
        f"{times[1]} --> {times[2]}" if (times := _SUBVIEWER.fullmatch(line)) else re.sub(r"(?i)\[br\]", " ", line)
        for line in lines
    ]
    return _parse_blocks(lines, webvtt=False, numbered=False)


def _parse_counted(lines: list[str], video: str) -> Transcript:
    """MicroDVD's `{start}{end}text` counts frames, and MPL2's `[start][end]text` counts tenths of a second."""
    cues, faults, rate = [], [], None
    for number, line in enumerate(lines, 1):
        if not line or line.startswith("{DEFAULT}"):
            continue
        if rate is None and (stated := _FRAME_RATE.fullmatch(line)):
            rate = float(stated[1].replace(",", "."))
            continue
        if parts := _COUNTED.match(line):
            if parts[1]:
                rate = rate or read_timecode(video).clock.rate
            first, last, unit = (parts[1], parts[2], rate or 1) if parts[1] else (parts[3], parts[4], 10)
            start, end = round(int(first) / unit, 6), round(int(last) / unit, 6) if last else math.inf
        if not parts or end < start:
            faults.append(f"line {number}: {line[:60]!r} lacks a start or a later end")
        else:  # a bar begins a new row, and a slash or an underscore there sets its style
            cues.append(Cue(start, end, without_tags(re.sub(r"(?:^|\|)[/_]*", " ", parts[5]))))
    return transcript_of([until_next(cues)], faults)


def _parse_scc(lines: list[str], timecode: Timecode) -> Transcript:
    """Scenarist's closed captions: a timecode, then CEA-608 pairs in hexadecimal, which are sent one to a frame.

    Labels count from the video's own timecode. If it has none, they count from the hour at which the file starts,
    since broadcast masters start at 01:00:00:00 or 10:00:00:00 and their copies often lose the label.
    """
    triplets, faults, frame, origin = [], [], 0, None
    for number, line in enumerate(lines, 1):
        if parts := _SCC_LINE.fullmatch(line):
            clock, first = Timecode.parse(line, _NTSC_RATE)
            if origin is None:
                origin = _origin(clock, first, timecode)
            frame = max(frame, first - origin)
            for pair in parts[6].split():
                triplets.append((frame / _NTSC_RATE, FIELD_1 + bytes.fromhex(pair)))
                frame += 1
        elif line and not line.startswith("Scenarist_SCC"):
            faults.append(f"line {number}: {line[:60]!r} isn't a timecode and pairs of bytes")
    return transcript_of(decode_captions(triplets), faults)


def _origin(clock: Clock, first: int, video: Timecode) -> int:
    """The frame of `clock` at which the video begins, given that of the first caption."""
    lead = clock.frames(0, 0, 10, 0)  # a caption is sent some seconds before it is shown
    start = clock.like(video.clock, video.origin)
    return start if 0 < start <= first + lead else clock.frames(clock.parts(first + lead)[0], 0, 0, 0)


def _parse_rare(text: str, video: str) -> Transcript:
    """Whichever of the rare formats FFmpeg finds. It is given the text alone, and may open nothing itself."""
    import av

    limits = {"format_whitelist": _RARE_FORMATS, "protocol_whitelist": "none"}
    try:
        with av.open(io.BytesIO(text.encode(errors="replace")), "r", container_options=limits) as container:
            tracks, faults = decode_tracks(container, 0.0)
            counts_frames = container.format.name == "aqtitle"  # which FFmpeg takes to be 25 a second
    except av.FFmpegError:
        return Transcript([])
    scale = 25 / read_timecode(video).clock.rate if counts_frames else 1
    scaled = ([Cue(a * scale, b * scale, without_tags(words)) for a, b, words in track] for track in tracks)
    return transcript_of(([cue for cue in track if cue.text and cue.start >= 0] for track in scaled), faults)


def _seconds(hours: str | None, minutes: str, seconds: str, fraction: str | None) -> float:
    return (int(hours or 0) * 60 + int(minutes)) * 60 + float(f"{seconds}.{fraction or 0}")
