"""Following a target from one frame, forwards and backwards, until it is lost."""

import contextlib
import itertools
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from insearch.analysis.appearances.footage import Footage, Frame
from insearch.analysis.appearances.look import Look, Sighting
from insearch.analysis.appearances.motion import moved
from insearch.analysis.appearances.sought import SHIFTS, Candidate, Sought, sureness

STEP = 0.12
"""The least time between two frames that are viewed, in seconds. Only at a track's ends is every frame viewed."""
PATIENCE = 0.6
"""For so many seconds, a target that is lost is still sought where it was heading."""
STIFFNESS = 1.0
"""How dearly a box pays for differing from what the optical flow expects."""
REMEMBER_EVERY, RIVALS_EVERY = 4, 16
"""In steps: how often a view is remembered and a face is checked, and how often the frame is searched for rivals."""
LEAST_INSIDE = 0.25
"""A target has left when less than this share of its expected box is in the frame."""


class Point(NamedTuple):
    start: float
    end: float
    box: np.ndarray
    after_gap: bool = False
    """The target was lost between this frame and the one that was followed before it."""


@dataclass
class Track:
    look: Look
    """What was known before the track, and all that it has taught."""
    proven: bool
    points: list[Point] = field(default_factory=list)
    """In order of time."""
    gaps: list[float] = field(default_factory=list)
    """A time within each stretch in which the target was hidden."""
    sureness: list[float] = field(default_factory=list)
    """That of its clearest frames, by what was known before the track."""


class Follower:
    """Makes one track, which stays between `start` and `end`."""

    def __init__(self, sought: Sought, footage: Footage, start: float, end: float) -> None:
        self._sought, self._footage, self._start, self._end = sought, footage, start, end

    def follow(self, seed: Candidate) -> Track:
        track = Track(self._sought.look.with_view(seed.sighting.view, seed.sighting.box), seed.proven)
        if (frame := self._footage.at(seed.start, seed.end)) is not None:
            track.points.append(Point(seed.start, seed.end, seed.sighting.box))
            track.sureness.append(sureness(seed.sighting))
            for forwards in (True, False):
                track.look = track.look.with_latest(seed.sighting)
                self._one_way(track, frame, seed.sighting.box, forwards)
                track.look = track.look.without_latest()
            track.points.sort(key=lambda point: point.start)
        return track

    def _one_way(self, track: Track, last: Frame, box: np.ndarray, forwards: bool) -> None:
        """`last` and `box` are where the target was last seen, and `missed` is the first frame since then."""
        read = self._footage.forwards if forwards else self._footage.backwards
        span = (last.end, self._end) if forwards else (self._start, last.start)
        missed, velocity, misses = None, np.zeros(4), 0
        with contextlib.closing(read(*span, STEP)) as frames:
            for step, frame in enumerate(frames):
                elapsed = frame.start - last.start
                if missed is not None and abs(elapsed) > PATIENCE:
                    break
                if (sighting := self._step(track, last, box, frame, velocity * elapsed, step)) is None:
                    missed, misses = missed or frame, misses + 1
                    continue
                if missed is not None and misses > 1:
                    track.gaps.append(missed.start)
                if not self._learn(track, frame, sighting, step):
                    missed = frame
                    break
                shift = (sighting.box - box).reshape(2, 2).mean(axis=0)
                velocity = (velocity + np.tile(shift, 2) / elapsed) / 2 if abs(elapsed) > STEP / 2 else velocity
                last, box, missed, misses = frame, sighting.box, None, 0
                track.points.append(Point(frame.start, frame.end, box))
        if missed is not None:
            with contextlib.closing(
                read(last.end, missed.start, 0) if forwards else read(missed.end, last.start, 0)
            ) as frames:
                for frame in itertools.islice(frames, 8):
                    if (sighting := self._step(track, last, box, frame, np.zeros(4), 0)) is None:
                        break
                    last, box = frame, sighting.box
                    track.points.append(Point(frame.start, frame.end, box))

    def _step(
        self, track: Track, last: Frame, box: np.ndarray, frame: Frame, drift: np.ndarray, step: int
    ) -> Sighting | None:
        """The target in `frame`, or None. It is expected to have moved by `drift` if the flow doesn't tell."""
        flowed = moved(last.picture, frame.picture, box)
        expected = box + drift if flowed is None else flowed
        inside = expected.clip(0, frame.picture.size * 2)
        if (inside[2:] - inside[:2]).prod() < LEAST_INSIDE * (box[2:] - box[:2]).prod():
            return None
        view = self._sought.viewer.close(frame.picture, expected, SHIFTS[step % len(SHIFTS)])
        sighting = track.look.locate(view, inside, STIFFNESS if flowed is not None else STIFFNESS / 2)
        return sighting if sureness(sighting) >= self._sought.bars.keep else None

    def _learn(self, track: Track, frame: Frame, sighting: Sighting, step: int) -> bool:
        """Learn from a frame that has the target. Returns False if it turns out to be something else."""
        sought = self._sought
        if step % REMEMBER_EVERY == REMEMBER_EVERY - 1:
            if (is_target := sought.identify(frame.picture, sighting.box)) is False:
                return False
            track.proven |= bool(is_target)
            track.sureness = sorted([*track.sureness, sureness(sought.look.judge(sighting.view, sighting.box))])[-3:]
            if sureness(sighting) >= sought.bars.sure:
                track.look = track.look.with_view(sighting.view, sighting.box)
        if step % RIVALS_EVERY == RIVALS_EVERY // 2:
            for view in sought.rivals(track.look, frame.picture, sighting.box):
                track.look = track.look.with_view(view, sighting.box)
        track.look = track.look.with_latest(sighting)
        return True
