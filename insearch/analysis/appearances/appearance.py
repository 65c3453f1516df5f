"""A stretch of video in which the target is on screen, and how such stretches are joined and intersected."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

TOUCHING = 1e-3
"""Stretches that are less than so many seconds apart have no frame between them."""

Confirmation = Literal["face", "look", "shot"]


class TrackPoint(NamedTuple):
    time: float | None
    box: list[int]


@dataclass(frozen=True)
class Appearance:
    """A stretch in which the target is on screen. Times are seconds as a player shows them, and None for a photo."""

    file: str
    start: float | None
    end: float | None
    """When its last frame leaves the screen."""
    confident: bool
    track: list[TrackPoint]
    """The target's `box` at each `time`, in the pixels of `size`. Between two points it moves in a straight line."""
    confirmed_by: Confirmation
    """`face` if the person's face was recognised in it, and `look` if only the look of the object, or of the person's
    figure and clothes, was. `shot` if nothing was followed, so that this is a hit's whole shot or photo."""
    shots: list[str]
    """The ids of the shots that it lies in, in order."""
    size: list[int]
    """The picture's [width, height]."""
    name: str
    """The file's name in the index."""
    video_track: int = 0

    @property
    def seconds(self) -> float:
        """How long it lasts, which is 0 for a photo."""
        return (self.end or 0) - (self.start or 0)

    def box_at(self, time: float) -> list[int] | None:
        """The box at a time, interpolated along the track; None if the target wasn't located."""
        if not self.track:
            return None
        times, edges = [point.time or 0 for point in self.track], np.array([point.box for point in self.track]).T
        return [round(float(np.interp(time, times, edge))) for edge in edges]

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"track": [point._asdict() for point in self.track]}


def joined(appearances: Iterable[Appearance]) -> list[Appearance]:
    """In order of time within each file, with those that touch made into one if they have the same standing."""
    by_track: dict[tuple[str, int], list[Appearance]] = {}
    for one in appearances:
        by_track.setdefault((one.name, one.video_track), []).append(one)
    result: list[Appearance] = []
    for own in by_track.values():
        for number, one in enumerate(sorted(own, key=lambda one: one.start or 0)):
            if number and _continues(last := result[-1], one):
                shots = list(dict.fromkeys(last.shots + one.shots))
                result[-1] = dataclasses.replace(last, end=one.end, track=last.track + one.track, shots=shots)
            else:
                result.append(one)
    return result


def _continues(first: Appearance, second: Appearance) -> bool:
    if first.end is None or second.start is None or second.start - first.end > TOUCHING:
        return False
    return (first.confident, first.confirmed_by, first.size) == (second.confident, second.confirmed_by, second.size)


def intersection(located: Sequence[Appearance], others: Sequence[Appearance]) -> list[Appearance]:
    """Where stretches of one shot overlap. The boxes are those of `located`, and a person's confirmation counts."""
    result = []
    for one in located:
        for other in others:
            start, end = max(one.start or 0, other.start or 0), min(one.end or 0, other.end or 0)
            if end - start > TOUCHING:
                times = [start, *(time for time, _ in one.track if time is not None and start < time < end)]
                track = [TrackPoint(time, box) for time in times if (box := one.box_at(time))]
                both = {"confident": one.confident and other.confident, "confirmed_by": other.confirmed_by}
                result.append(dataclasses.replace(one, start=start, end=end, track=track, **both))  # type: ignore[arg-type]
    return result
