"""Which face an example means, and the views that it gives of that face."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from insearch.channels.base import Warn
from insearch.channels.target import Target
from insearch.errors import InputError, NoFeaturesError
from insearch.models.faces.alignment import SIDE
from insearch.models.faces.detection import Faces
from insearch.models.faces.embedding import Views
from insearch.models.faces.finder import find_faces
from insearch.models.faces.loading import FaceModels
from insearch.native.checks import whole_number

LEAST_SIDE = 8
"""The smallest face in an example, in pixels. The user says that one is there, so it is less than `min_side`."""
SMALL_TARGET = 320
"""An example whose longer side has fewer pixels may be enlarged."""
LEAST_COVER = 0.5
"""The share of a face's middle that a box or mask must hold."""
CLOSE_CALL = 0.85
"""The user is warned if a second face in the target has this share of the chosen face's merit."""
MOST_LISTED = 24
SAME_PERSON = 0.55
"""The cosine at which a face in a clip is the tracked one: to the first view, or to the last if it is near that."""
STILL_LIKE = 0.42
"""The cosine to the first view below which none is, so that a dissolve can't lead from one person to another."""
MOST_TRIED = 4
"""In each frame of a clip, this many of the nearest faces are compared with the tracked one."""

_MIDDLE = np.array(list(itertools.product(np.linspace(0.2, 0.8, 7), repeat=2)))


@dataclass(frozen=True)
class ExampleOptions:
    enlarge: bool = True
    """Where a small example shows no face, look again at twice the size."""
    track: int = 12
    """The number of frames of a range of video in which the face is sought."""

    def __post_init__(self) -> None:
        whole_number("faces.track", self.track, 1, 256)


class Sighting(NamedTuple):
    """Faces, and the pixels that they are measured in."""

    faces: Faces
    pixels: np.ndarray
    window: np.ndarray
    """The box of the displayed picture that `pixels` show."""

    def displayed(self) -> Faces:
        return self.faces.moved((self.window[2:] - self.window[:2]) / self.pixels.shape[1::-1], self.window[:2])

    def only(self, row: int) -> "Sighting":
        return self._replace(faces=self.faces.take([row]))


class ExampleReader:
    def __init__(self, models: FaceModels, options: ExampleOptions, warn: Warn) -> None:
        self._models, self._options, self._warn = models, options, warn

    def views(self, targets: Sequence[Target]) -> Views:
        """One view for a picture, and one for each frame of a range in which the face is found."""
        first = targets[0]
        frames = iter(targets if first.clip is None else first.clip(self._options.track))
        for target in frames:
            if (chosen := self._choose(target)) is not None:
                return self._track(chosen, frames)
        where = first.name if first.clip or first.time is None else f"{first.name} at {first.time:g} s"
        if first.box is None:
            raise NoFeaturesError(f"no face was found in {where}; a person example must show the face")
        part = "box" if first.mask is None else "mask"
        raise NoFeaturesError(f"no face was found within the {part} of {where}; a person example must show the face")

    def _choose(self, target: Target) -> Sighting | None:
        if target.crop is None:
            seen = self._look(target.whole.pixels, (0, 0, *target.whole.size))
            return self._sole(seen, target) if len(seen.faces.scores) else None
        close = _marked(self._look(target.crop.pixels, target.crop_box or ()), target, self._warn)
        if close is None:  # the box may hold too little of the face to find it by
            return _marked(self._look(target.whole.pixels, (0, 0, *target.whole.size)), target, self._warn)
        # The whole picture has what surrounds a tight box, but may have been shrunk.
        scale = np.array(target.whole.pixels.shape[1::-1]) / target.whole.size
        if scale[0] == 1 or close.displayed().sides[0] * scale[0] >= SIDE:
            return Sighting(close.displayed().moved(scale), target.whole.pixels, np.array([0, 0, *target.whole.size]))
        return close

    def _look(self, pixels: np.ndarray, window: Sequence[int]) -> Sighting:
        faces = find_faces(self._models.detector, pixels, LEAST_SIDE, enlarge=False)
        if not len(faces.scores) and self._options.enlarge and max(pixels.shape[:2]) < SMALL_TARGET:
            size = (2 * pixels.shape[1], 2 * pixels.shape[0])
            pixels = np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC))
            faces = find_faces(self._models.detector, pixels, 2 * LEAST_SIDE, enlarge=False)
        return Sighting(faces, pixels, np.array(window))

    def _sole(self, seen: Sighting, target: Target) -> Sighting:
        """The only face. A doubtful detection doesn't count beside a plain face that is larger."""
        faces = seen.displayed()
        plain = faces.scores >= self._models.detector.plain
        rows = np.flatnonzero(plain | (faces.sides >= faces.sides[plain].max(initial=0)))
        if len(rows) == 1:
            return seen.only(int(rows[0]))
        boxes = faces.boxes[rows[np.argsort(-faces.sides[rows])][:MOST_LISTED]]
        listed = [",".join(map(str, box)) for box in boxes.clip(0, target.whole.size * 2).round().astype(int)]
        source = target.name if target.time is None else f"{target.name}@{target.time:.3f}s"
        raise InputError(
            f"{source} shows {len(rows)} faces",
            advice=f"pick one with a mask, or with its box as in {source}@{listed[0]} "
            f"(largest first: {' '.join(listed)}{' ...' if len(rows) > MOST_LISTED else ''})",
        )

    def _track(self, last: Sighting, frames: Iterable[Target]) -> Views:
        """Only its looks show that a face is the same one: after a cut, another person's is often in the same place."""
        views = [self.embed(last)]
        for frame in frames:
            for candidate, near in _nearest(self._look(frame.whole.pixels, (0, 0, *frame.whole.size)), last):
                vector = (view := self.embed(candidate)).vectors[0]
                follows = near and vector @ views[-1].vectors[0] >= SAME_PERSON
                if vector @ views[0].vectors[0] >= (STILL_LIKE if follows else SAME_PERSON):
                    views.append(view)
                    last = candidate
                    break
        return Views.join(views)

    def embed(self, seen: Sighting) -> Views:
        """The view of the one face in `seen`."""
        return self._models.embedder.views([(seen.pixels, seen.faces.landmarks[0])])


def _marked(seen: Sighting, target: Target, warn: Warn) -> Sighting | None:
    """The face that a box or mask means: one that it holds whole, large, and near its middle from left to right."""
    faces, (left, _, right, _) = seen.displayed(), target.box or (0, 0, *target.whole.size)
    points = faces.boxes[:, None, :2] + _MIDDLE * (faces.boxes[:, None, 2:] - faces.boxes[:, None, :2])
    cover = target.contains(points.reshape(-1, 2)).reshape(-1, len(_MIDDLE)).mean(axis=1)
    aside = abs((faces.centres[:, 0] - left) / (right - left) - 0.5).clip(max=0.5)
    merits = (cover >= LEAST_COVER) * cover**3 * (1 - aside) * faces.sides * faces.scores**2
    if not merits.any():
        return None
    if (merits > CLOSE_CALL * merits.max()).sum() > 1:
        box = ",".join(f"{edge:.0f}" for edge in faces.boxes[merits.argmax()].clip(0, target.whole.size * 2))
        warn(f"the target in {target.name} holds several faces; the one at {box} is used")
    return seen.only(int(merits.argmax()))


def _nearest(seen: Sighting, last: Sighting) -> Iterator[tuple[Sighting, bool]]:
    """The faces closest to the last one in place and size, and whether each is close enough to be it, moved."""
    faces, before = seen.displayed(), last.displayed()
    distances = np.linalg.norm(faces.centres - before.centres, axis=1) / before.sides
    distances += abs(np.log2(faces.sides / before.sides))
    for row in np.argsort(distances)[:MOST_TRIED]:
        yield seen.only(row), bool(distances[row] < 1)
