"""How an object is found in a frame without a track to lead to it, and when a sighting counts as the object."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from insearch.analysis.appearances.appearance import Confirmation
from insearch.analysis.appearances.footage import Frame
from insearch.analysis.appearances.look import Look, Sighting
from insearch.analysis.appearances.pattern import Pattern
from insearch.analysis.appearances.views import View, Viewer
from insearch.channels.target import Target
from insearch.media.picture import Picture

SHIFTS = ((0.5, 0.3), (-0.5, -0.3), (0.3, -0.5), (-0.3, 0.5))
"""Views are moved aside by these margins in turn. Tokens know their place, and the middle must not become a cue."""
TARGET_CELLS, SCAN_CELLS = 8, (160, 700)
"""A whole frame is viewed so finely that the target would cover TARGET_CELLS, within the bounds of SCAN_CELLS."""
PEAKS, LEAST_PEAK = 2, 0.3
"""So many of a frame's hottest places get a close view, if they have this heat."""
LOOSE = 0.3
"""The stiffness with which a box is fitted where nothing says how large it should be."""
TWIN = 0.12
"""A thing beside the target that is more than sure by so much may be another of the same, and isn't a rival."""
HIT_BONUS, VERIFIED_BONUS = 0.1, 0.3
"""What the box of a confident hit counts for in sureness, and one that geometry has verified."""
MOST_EXAMPLES = 8
"""The look is learned from so many of a query's pictures, which are spread evenly over them."""


class Bars(NamedTuple):
    """The `sureness` that a sighting needs for each purpose."""

    expected: float
    """To be taken for the target where a confident hit says that it is somewhere."""
    keep: float
    """To go on with a track."""
    start: float
    """To start a track, which is doubtful until enough of its frames reach the next bar."""
    sure: float


WITH_BACKBONE, WITHOUT_BACKBONE = Bars(0.5, 0.58, 0.68, 0.81), Bars(0.5, 0.62, 0.7, 0.83)


class Lead(NamedTuple):
    """What a hit says of where the target is in its shot."""

    time: float
    box: Sequence[int] | None
    confident: bool
    is_verified: bool
    """Geometry or a face vouches for the box."""


class Candidate(NamedTuple):
    start: float
    end: float
    sighting: Sighting
    proven: bool = False
    """The person's face shows that it is the target."""
    bonus: float = 0
    """What a hit adds to its sureness."""

    @property
    def merit(self) -> float:
        return np.inf if self.proven else self.sighting.sureness + self.bonus


class Sought:
    """An object, with all that has been learned of its look."""

    proof: Confirmation = "look"
    """What confirms an appearance that has a proven candidate."""

    def __init__(self, viewer: Viewer, examples: Sequence[Target] = ()) -> None:
        self.viewer, self.look, self._pattern = viewer, Look(), Pattern()
        self.bars = WITHOUT_BACKBONE if viewer.backbone is None else WITH_BACKBONE
        self.sides = np.ones(2)
        """The size at which the target is expected, in pixels."""
        self.aspect = 1.0
        """Its width over its height in an example."""
        self.has_surroundings = any(map(_has_surroundings, examples))
        """Whether an example shows anything but the target. A logo's own file doesn't, so it teaches no background."""
        for target in examples[:: -(-len(examples) // MOST_EXAMPLES) or 1]:
            self.learn(target)

    def learn(self, target: Target) -> None:
        """Take a picture as an example: its target, that target mirrored, and what else in it looks most alike."""
        if target.box is None:
            target = _framed(target)
        picture, box = target.whole, np.array(target.box, float)
        self.sides = box[2:] - box[:2]
        self.aspect = self.sides[0] / self.sides[1]
        self._pattern.learn(picture, box)
        mirrored = Picture(np.ascontiguousarray(picture.pixels[:, ::-1]), picture.size)
        for shift in SHIFTS[:2]:
            view = self.viewer.close(picture, box, shift)
            self.look = self.look.with_example(view, _labels(view, target))
        view = self.viewer.close(mirrored, _mirrored(box, picture), SHIFTS[2])
        view = View(view.vectors[:, ::-1], _mirrored(view.window, picture))
        self.look = self.look.with_example(view, _labels(view, target))
        view = self._overview(picture)
        self.look = self.look.with_example(view, _labels(view, target))
        for rival in self.rivals(self.look, picture, box, view):
            self.look = self.look.with_example(rival, _labels(rival, target))

    def rivals(self, look: Look, picture: Picture, box: np.ndarray, overview: View | None = None) -> list[View]:
        """Close views of what is most like the target in a picture that has it in `box`, other than its twins."""
        peaks = look.peaks(overview or self._overview(picture), box[2:] - box[:2], PEAKS + 1)
        apart = [other for heat, other in peaks if heat > LEAST_PEAK / 2 and not overlap(other, box)]
        sightings = [look.judge(self.viewer.close(picture, other), other) for other in apart[:PEAKS]]
        return [one.view for one in sightings if one.sureness < self.bars.sure + TWIN]

    def candidates(self, frame: Frame, hints: Iterable[np.ndarray] = ()) -> list[Candidate]:
        """Where the target may be in a frame: at its hottest places, and in the boxes of `hints`."""
        if not self.look.examples.views:
            return []
        peaks = self.look.peaks(self._overview(frame.picture), self.sides, PEAKS)
        boxes = [*hints, *(box for heat, box in peaks if heat >= LEAST_PEAK)]
        return [Candidate(frame.start, frame.end, self.examine(frame.picture, box)) for box in boxes]

    def examine(self, picture: Picture, box: np.ndarray) -> Sighting:
        """Fit a box near a guess. If it is promising and has changed much, it is viewed and fitted once more."""
        sighting = self.look.locate(self.viewer.close(picture, box), box, LOOSE)
        if overlap(sighting.box, box) < 0.6 and sighting.heat > LEAST_PEAK:
            return self.look.locate(self.viewer.close(picture, sighting.box), sighting.box, LOOSE)
        return sighting

    def at_hit(self, frame: Frame, lead: Lead) -> list[Candidate]:
        """The candidates in the keyframe of a hit."""
        if lead.box is None:
            return self.candidates(frame)
        first, *rest = self.candidates(frame, [box := np.array(lead.box, float)])
        if lead.is_verified and first.sighting.sureness < self.bars.start:
            # The look knows too little here to improve on the box that the geometry has found.
            first = first._replace(sighting=self.look.judge(self.viewer.close(frame.picture, box), box))
        return [first._replace(bonus=VERIFIED_BONUS if lead.is_verified else HIT_BONUS * lead.confident), *rest]

    def identify(self, picture: Picture, box: np.ndarray) -> bool | None:
        """Check a box along a track. Returns whether it surely is the target or surely isn't, or else None."""
        self._pattern.note(picture, box)
        return None

    def rules_out(self, picture: Picture, box: np.ndarray) -> bool:
        """Whether a box that no unbroken track leads to is something else, however alike it looks."""
        return self._pattern.rules_out(picture, box)

    def _overview(self, picture: Picture) -> View:
        return self.viewer.whole(picture, np.clip(TARGET_CELLS * np.prod(picture.size / self.sides), *SCAN_CELLS))


def overlap(one: np.ndarray, other: np.ndarray) -> float:
    """The intersection of two boxes over their union."""
    both = (np.minimum(one[2:], other[2:]) - np.maximum(one[:2], other[:2])).clip(0).prod()
    return float(both / ((one[2:] - one[:2]).prod() + (other[2:] - other[:2]).prod() - both))


def _mirrored(box: np.ndarray, picture: Picture) -> np.ndarray:
    return np.array([picture.size[0] - box[2], box[1], picture.size[0] - box[0], box[3]])


def _labels(view: View, target: Target) -> np.ndarray:
    """The share of each cell that the target covers."""
    labels = view.cover(np.array(target.box, float))
    if target.mask is not None:
        centres = view.window[:2] + (np.argwhere(labels > 0)[:, ::-1] + 0.5) * view.pitch
        if (inside := target.contains(centres)).any():
            labels[labels > 0] *= inside
    return labels


def _has_surroundings(target: Target) -> bool:
    """Whether at least half of an example's picture lies outside its box."""
    return target.box is not None and overlap(np.array(target.box), np.array([0, 0, *target.whole.size])) <= 0.5


def _framed(target: Target) -> Target:
    """An example that is all target, set in a grey surround so that the regression has something to tell it from."""
    height, width, _ = target.whole.pixels.shape
    margin = round((height * width) ** 0.5 / 2)
    pixels = np.pad(target.whole.pixels, ((margin, margin), (margin, margin), (0, 0)), constant_values=128)
    picture = Picture(pixels, (pixels.shape[1], pixels.shape[0]))
    return dataclasses.replace(target, whole=picture, box=(margin, margin, margin + width, margin + height))
