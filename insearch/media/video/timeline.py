"""From the timestamps in a file, which may be missing, damaged or start again, to times that rise."""

import math
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

ROUNDING = 1e-3
"""Seconds by which a frame's time may be off, as after it has been printed and typed again."""
_RESTART = 0.5  # seconds: a longer step back is a recording that was joined to the one before


def timeline(stamped: Iterable[tuple[float | None, float, T]]) -> Iterator[tuple[float, float, T]]:
    """Turns (timestamp, duration, frame) into (time, end, frame), all in seconds."""
    return with_ends(_rising(_without_outliers(stamped)))


def with_ends(timed: Iterable[tuple[float, float, T]]) -> Iterator[tuple[float, float, T]]:
    """Turns (time, duration, frame) into (time, end, frame): each lasts until the next, the last for its duration."""
    last = None
    for current in timed:
        if last is not None:
            yield last[0], current[0], last[2]
        last = current
    if last is not None:
        yield last[0], round(last[0] + last[1], 6), last[2]


def _without_outliers(stamped: Iterable[tuple[float | None, float, T]]) -> Iterator[tuple[float | None, float, T]]:
    """Drops a timestamp that doesn't lie between its neighbours."""
    before, held = None, None
    for current in stamped:
        if held is not None:
            stamp, after = held[0], current[0]
            if before is not None and stamp is not None and after is not None and before < after:
                stamp = stamp if before <= stamp <= after else None
            yield stamp, held[1], held[2]
            before = stamp
        held = current
    if held is not None:
        yield held


def _rising(stamped: Iterable[tuple[float | None, float, T]]) -> Iterator[tuple[float, float, T]]:
    offset, last, expected = 0.0, -math.inf, 0.0
    for stamp, duration, frame in stamped:
        time = expected if stamp is None else stamp + offset
        if time < last - _RESTART:
            offset, time = offset + expected - time, expected
        last = round(max(time, last + 1e-3, 0.0), 6)
        expected = last + duration
        yield last, duration, frame
