"""Following a target from one frame, forwards and backwards, until it is lost."""

import contextlib
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from insearch.analysis.appearances.footage import Footage, Frame, Frames
from insearch.analysis.appearances.look import Look, Sighting
from insearch.analysis.appearances.motion import moved
from insearch.analysis.appearances.sought import SHIFTS, VERIFIED_BONUS, Candidate, Sought

STEP = 0.12
"""The least time between two frames that are viewed, in seconds. Only at a track's ends is every frame viewed."""
PATIENCE = 0.6
"""For so many seconds, a target that is lost is still sought where it was heading."""
TRIAL = 1.0
"""A track that is still doubtful so many seconds from its first frame isn't followed further."""
CLEAR_FRAMES = 3
"""A doubtful track is confirmed by so many sure frames. Among many frames of a passer-by, one may be sure by chance."""
STIFFNESS = 2.0
"""How dearly a box pays for differing from what the optical flow expects."""
REMEMBER_EVERY, RIVALS_EVERY = 4, 16
"""In steps: how often a view is remembered and checked, and how often the frame is searched for rivals."""
SHAPE_PULL = 0.3
"""At each step, the expected box is drawn by this share towards the shape that the target has in an example."""
LEAST_INSIDE = 0.25
"""A target has left when less than this share of its expected box is in the frame."""


class Point(NamedTuple):
    start: float
    end: float
    box: np.ndarray


@dataclass
class Track:
    look: Look
    """What was known before the track, and all that it has taught."""
    proven: bool
    confident: bool
    """It is proven or expected, or its seed or CLEAR_FRAMES others are sure by what was known before the track."""
    points: list[Point] = field(default_factory=list)
    """In order of time."""
    clear_frames: int = 0
    gaps: list[float] = field(default_factory=list)
    """A time within each stretch in which the target was hidden."""


class Follower:
    """Makes one track, which stays between `start` and `end`."""

    def __init__(self, sought: Sought, footage: Footage, start: float, end: float) -> None:
        self._sought, self._footage, self._start, self._end = sought, footage, start, end

    def follow(self, seed: Candidate, is_expected: bool) -> Track | None:
        """The track through a candidate, or None if that is something else."""
        sought, (view, box) = self._sought, seed.sighting[:2]
        frame = self._footage.at(seed.start, seed.end)
        is_verified = seed.bonus >= VERIFIED_BONUS
        if frame is None or (not seed.proven and not is_verified and sought.rules_out(frame.picture, box)):
            return None
        look, confident = sought.look, seed.proven or is_expected or seed.sighting.sureness >= sought.bars.sure
        if confident and (seed.sighting.sureness < sought.bars.keep or (is_verified and not sought.has_surroundings)):
            # The examples haven't prepared the look for this light, angle or background, so the seed becomes one.
            look = look.with_example(view, view.cover(box))
        seen = look.judge(view, box)
        track = Track(look.with_sighting(seen), seed.proven, confident, [Point(seed.start, seed.end, box)])
        if confident and not seed.proven:
            sought.identify(frame.picture, box)
        ends = dict.fromkeys((True, False), (frame, seen))
        # A track that is confirmed on its way back goes on from where its trial had stopped it on the way out.
        for number, forwards in enumerate((True, False, True)):
            if forwards in ends and (track.confident or number < 2):
                ends |= self._one_way(track, *ends.pop(forwards), forwards)
        track.look = track.look.without_latest()
        track.points.sort(key=lambda point: point.start)
        return track

    def _one_way(self, track: Track, last: Frame, seen: Sighting, forwards: bool) -> dict[bool, tuple[Frame, Sighting]]:
        """Follow the target from where it was last `seen`. Returns where it stands if its trial ends it."""
        track.look = track.look.without_latest().with_latest(seen)
        missed: list[Frame] = []
        velocity = np.zeros(4)
        with self._frames(last, None, forwards, STEP) as frames:
            for step, frame in enumerate(frames):
                elapsed = frame.start - last.start
                if missed and abs(elapsed) > PATIENCE:
                    break
                if abs(frame.start - track.points[0].start) > TRIAL and not track.confident:
                    return {forwards: (last, seen)}
                sighting = self._step(track, last, seen, frame, velocity * elapsed, step)
                if sighting is None or (missed and self._sought.rules_out(frame.picture, sighting.box)):
                    missed.append(frame)
                    continue
                if not self._learn(track, frame, sighting, step):
                    return {}
                if len(missed) > 1:
                    track.gaps.append(missed[0].start)
                if abs(elapsed) > STEP / 2 or not step:
                    velocity = np.tile((sighting.box - seen.box).reshape(2, 2).mean(axis=0), 2) / elapsed
                last, seen, missed = frame, sighting, []
                track.points.append(Point(frame.start, frame.end, seen.box))
        if missed:
            self._to_the_frame(track, last, seen, missed[0], velocity)
        return {}

    def _to_the_frame(self, track: Track, last: Frame, seen: Sighting, missed: Frame, velocity: np.ndarray) -> None:
        """Go on frame by frame from the last one that has the target, towards one that doesn't."""
        with self._frames(last, missed, missed.start > last.start, 0) as frames:
            for frame in frames:
                if (sighting := self._step(track, last, seen, frame, velocity * (frame.start - last.start), 0)) is None:
                    return
                last, seen = frame, sighting
                track.points.append(Point(frame.start, frame.end, seen.box))

    def _frames(self, first: Frame, limit: Frame | None, forwards: bool, step: float) -> contextlib.closing[Frames]:
        """The frames beyond `first`, up to `limit` or as far as the track may go."""
        if forwards:
            return contextlib.closing(self._footage.forwards(first.end, limit.start if limit else self._end, step))
        return contextlib.closing(self._footage.backwards(limit.end if limit else self._start, first.start, step))

    def _step(
        self, track: Track, last: Frame, seen: Sighting, frame: Frame, drift: np.ndarray, step: int
    ) -> Sighting | None:
        """The target in `frame`, or None. It is expected to have moved by `drift` if the flow doesn't tell."""
        box, flowed = seen.box, moved(last.picture, frame.picture, seen, drift)
        expected = box + drift if flowed is None else flowed
        inside = expected.clip(0, frame.picture.size * 2)
        if (inside[2:] - inside[:2]).prod() < LEAST_INSIDE * (box[2:] - box[:2]).prod():
            return None
        if (inside > 0).all() and (inside < frame.picture.size * 2).all():
            inside = _reshaped(inside, self._sought.aspect)
        view = self._sought.viewer.close(frame.picture, expected, SHIFTS[step % len(SHIFTS)])
        sighting = track.look.locate(view, inside, STIFFNESS if flowed is not None else STIFFNESS / 2)
        return sighting if sighting.sureness >= self._sought.bars.keep else None

    def _learn(self, track: Track, frame: Frame, sighting: Sighting, step: int) -> bool:
        """Learn from a frame that has the target. Returns False if it turns out to be something else."""
        sought = self._sought
        if step % REMEMBER_EVERY == 1:
            if (is_target := sought.identify(frame.picture, sighting.box)) is False:
                return False
            track.proven |= bool(is_target)
            if sighting.sureness >= sought.bars.sure:
                track.look = track.look.with_sighting(sighting)
        if not track.confident:
            known = sought.look.judge(sighting.view, sighting.box)
            track.clear_frames += known.sureness >= sought.bars.sure
            track.confident = track.proven or track.clear_frames >= CLEAR_FRAMES
        if step % RIVALS_EVERY == 2 and track.confident:
            for view in sought.rivals(track.look, frame.picture, sighting.box):
                track.look = track.look.with_rival(view, sighting.box)
        track.look = track.look.with_latest(sighting)
        return True


def _reshaped(box: np.ndarray, aspect: float) -> np.ndarray:
    middle, sides = (box[:2] + box[2:]) / 2, box[2:] - box[:2]
    halves = sides * (aspect * sides[1] / sides[0]) ** (SHAPE_PULL * np.array([0.5, -0.5])) / 2
    return np.concatenate([middle - halves, middle + halves])
