"""CEA-608 closed captions: finding their bytes in a video stream, and turning them into cues.

Captions travel as triplets: a byte that says whether the triplet is valid and which field it belongs to, then a pair of
bytes that is either a command or two characters. FFmpeg's decoder keeps the screen that those pairs draw.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from insearch.media.subtitles.cues import Cue, without_overrides

CODECS = ("h264", "hevc", "mpeg2video")
"""The video codecs whose streams are searched for captions."""
FIELD_1 = b"\xfc"
"""The first byte of a valid triplet of the first field."""
LINGER = 1.0
"""Seconds for which a line that is typed out counts as spoken after its last letter. It is shown far longer."""

# ATSC A/53, part 4: "GA94" and type 3 follow the provider code of an SEI message, or MPEG-2's user data start code.
_A53 = re.compile(rb"GA94\x03(?:(?<=\xb5\x00\x31.....)|(?<=\x00\x01\xb2.....))(.).", re.DOTALL)
_POP_ON, _PAINT_ON, _ERASE, _RETURN, _SHOW = 0x20, 0x29, 0x2C, 0x2D, 0x2F
_ROLL_UP = (0x25, 0x26, 0x27)


def triplets_in(packet: bytes | memoryview) -> bytes:
    """The caption triplets in a packet of video, which isn't decoded for them."""
    return b"".join(packet[found.end() :][: 3 * (found[1][0] & 0x1F)] for found in _A53.finditer(packet))


def decode_captions(triplets: Iterable[tuple[float, bytes]]) -> list[list[Cue]]:
    """The cues of each of the channels CC1 to CC4 that is in use, from triplets and their times in seconds."""
    channels: dict[int, _Channel] = {}
    current: list[int | None] = [1, 3]  # for each field, the channel that its last command was meant for
    time = 0.0
    for time, data in triplets:
        for field, first, second in _pairs(data):
            if 0x10 <= first & 0x7F < 0x20:
                current[field] = 1 + 2 * field + bool(first & 0x08)
                first ^= 0x88 if first & 0x08 else 0  # the decoder knows only a field's first channel; parity is kept
            elif 0 < first & 0x7F < 0x10:  # extended data, such as the programme's name and rating
                current[field] = None
            if (number := current[field]) is not None:
                if number not in channels:
                    channels[number] = _Channel()
                channels[number].feed(time, first, second)
    for channel in channels.values():
        channel.end_cue(time + LINGER)
    return [channels[number].cues for number in sorted(channels)]


def _pairs(data: bytes) -> Iterator[tuple[int, int, int]]:
    """The field and the two bytes of each CEA-608 triplet. Padding and CEA-708 are left out."""
    for marker, first, second in zip(data[::3], data[1::3], data[2::3], strict=False):
        if marker & 0x06 == 0x04 and (first | second) & 0x7F:
            yield marker & 1, first, second


class _Channel:
    """Watches one channel's screen. A pop-on caption is a cue, and so is each new line of roll-up captions."""

    def __init__(self) -> None:
        import av

        self.cues: list[Cue] = []
        self._open: Cue | None = None
        self._mode, self._fed = _POP_ON, 0
        self._decoder: Any = av.CodecContext.create("cc_dec", "r")
        self._decoder.options = {"real_time": "1", "real_time_latency_msec": "0", "pkt_timebase": "1/1000"}

    def feed(self, time: float, first: int, second: int) -> None:
        command = second & 0x7F if first & 0x7F in (0x14, 0x15) else None
        if command in (_POP_ON, _PAINT_ON, *_ROLL_UP):
            self._mode = command
        screen = self._screen_after(bytes((first, second)))
        if command in (_RETURN, _PAINT_ON) or (command in (_ERASE, _SHOW) and screen is not None):
            self.end_cue(time)
        if screen and (text := without_overrides(screen.split("\\N")[-1] if self._mode in _ROLL_UP else screen)):
            end = float("inf") if command == _SHOW else time + LINGER
            self._open = Cue(self._open.start if self._open else time, end, text)

    def end_cue(self, time: float) -> None:
        if cue := self._open:
            self.cues.append(Cue(round(cue.start, 6), round(max(cue.start, min(cue.end, time)), 6), cue.text))
        self._open = None

    def _screen_after(self, pair: bytes) -> str | None:
        """What the screen shows, as the text of a SubStation event, or None if the pair hasn't changed it."""
        import av

        packet = av.Packet(FIELD_1 + pair)
        packet.pts = self._fed = self._fed + 1
        shown = self._decoder.decode2(packet)
        return shown[-1].ass.decode(errors="replace").split(",", 8)[-1] if shown else None
