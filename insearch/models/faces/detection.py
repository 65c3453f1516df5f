"""Face detectors: YuNet (Wu, Peng and Yu, 2023) and SCRFD (Guo et al., 2021).

Each predicts, for every cell of a few grids, a score, a box and five landmarks relative to the cell's corner.
"""

import abc
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from insearch.models.pictures import Pictures, planes
from insearch.native.device_array import AnyArray, concatenate

Run = Callable[[AnyArray], list[AnyArray]]
"""A network, whose outputs each have the batch as their first axis."""
Level = tuple[int, np.ndarray, AnyArray, AnyArray]
"""A grid's stride, its anchors' scores on the host, and their boxes and landmarks as the network gives them."""

SAME_FACE = 0.3
"""Boxes whose intersection is more than this share of their union show one face."""
WITHIN = 0.7
"""Two boxes also show one face if this share of one's area lies inside the other."""
MOST_CANDIDATES = 20_000
"""The most anchors of one picture that are kept, which bounds the time of non-maximum suppression."""


class Faces(NamedTuple):
    """Detections, in pixels."""

    boxes: np.ndarray
    """(n, 4): x1, y1, x2, y2. They may pass the picture's edge."""
    landmarks: np.ndarray
    """(n, 5, 2): the eyes, the nose and the mouth's corners, each pair from the picture's left."""
    scores: np.ndarray

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        none = (np.empty((0, 4)), np.empty((0, 5, 2)), np.empty(0))
        return cls(*map(np.concatenate, zip(none, *parts, strict=True)))

    @property
    def centres(self) -> np.ndarray:
        return (self.boxes[:, :2] + self.boxes[:, 2:]) / 2

    @property
    def sides(self) -> np.ndarray:
        """The geometric mean of each box's width and height."""
        return np.sqrt(_areas(self.boxes))

    def take(self, rows: np.ndarray | slice | list[int]) -> "Faces":
        return Faces(*(column[rows] for column in self))

    def moved(self, scale: float | np.ndarray, shift: float | np.ndarray = 0) -> "Faces":
        """Each point times `scale`, plus `shift`. Those of shape (n, 1, 2) give each face its own."""
        boxes = (self.boxes.reshape(-1, 2, 2) * scale + shift).reshape(-1, 4)
        return Faces(boxes, self.landmarks * scale + shift, self.scores)

    def mirrored(self, width: int) -> "Faces":
        """As they are in the mirror image of a picture of this width, where left and right change places."""
        boxes, landmarks, scores = self.moved(np.array([-1, 1]), np.array([width - 1, 0]))
        return Faces(boxes[:, [2, 1, 0, 3]], landmarks[:, [1, 0, 2, 4, 3]], scores)

    def distinct(self) -> "Faces":
        """One detection of each face, best first: greedy non-maximum suppression."""
        return Sightings(np.zeros(len(self.scores), int), self).distinct().faces


class Sightings(NamedTuple):
    """The detections of a batch of pictures."""

    pictures: np.ndarray
    """For each detection, the number of its picture in the batch."""
    faces: Faces

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(
            np.concatenate([np.empty(0, int), *(p.pictures for p in parts)]), Faces.join([p.faces for p in parts])
        )

    def take(self, rows: np.ndarray | slice) -> "Sightings":
        return Sightings(self.pictures[rows], self.faces.take(rows))

    def ordered(self) -> "Sightings":
        """By picture, and then best first."""
        return self.take(np.lexsort((-self.faces.scores, self.pictures)))

    def ranks(self) -> np.ndarray:
        """Each detection's place among those of its picture, from 0. The sightings must be ordered."""
        return np.arange(len(self.pictures)) - np.searchsorted(self.pictures, self.pictures)

    def first(self, count: int) -> "Sightings":
        """At most so many of each picture. The sightings must be ordered."""
        return self.take(self.ranks() < count)

    def split(self, count: int) -> list[Faces]:
        """The faces of each of `count` pictures. The sightings must be ordered."""
        starts = np.searchsorted(self.pictures, np.arange(count + 1)).tolist()
        return [self.faces.take(slice(start, end)) for start, end in itertools.pairwise(starts)]

    def distinct(self) -> "Sightings":
        """One detection of each face, ordered: greedy non-maximum suppression, in all the pictures at once."""
        ordered = self.ordered()
        waiting, kept = np.arange(len(self.pictures)), np.zeros(len(self.pictures), bool)
        sides = np.ascontiguousarray(ordered.faces.boxes.T)  # NumPy is several times as fast along the longer axis
        while len(waiting):
            pictures = ordered.pictures[waiting]
            bests = waiting[np.searchsorted(pictures, pictures)]
            kept[bests] = True
            waiting = waiting[(waiting != bests) & ~same_face(sides.take(waiting, 1).T, sides.take(bests, 1).T)]
        return ordered.take(kept)

    def consensus(self) -> "Sightings":
        """Each picture's best face, averaged over the anchors that score almost as high. They must be ordered."""
        (boxes, landmarks, scores), own = self.faces, np.searchsorted(self.pictures, self.pictures)
        firsts = np.flatnonzero(own == np.arange(len(own)))
        weights = (same_face(boxes, boxes[own]) & (scores > scores[own] - 0.15)) * scores**4
        totals = np.add.reduceat(weights, firsts)
        boxes = np.add.reduceat(boxes * weights[:, None], firsts) / totals[:, None]
        landmarks = np.add.reduceat(landmarks * weights[:, None, None], firsts) / totals[:, None, None]
        return Sightings(self.pictures[firsts], Faces(boxes, landmarks, scores[firsts]))


def intersections(boxes: np.ndarray, box: np.ndarray) -> np.ndarray:
    """The area that each of `boxes` shares with `box`, which is one box or has a row for each."""
    return _areas_between(np.maximum(boxes[:, :2], box[..., :2]), np.minimum(boxes[:, 2:], box[..., 2:]))


def same_face(boxes: np.ndarray, box: np.ndarray) -> np.ndarray:
    shared, areas, area = intersections(boxes, box), _areas(boxes), _areas(box)
    return (shared > SAME_FACE * (areas + area - shared)) | (shared > WITHIN * np.minimum(areas, area))


def _areas(boxes: np.ndarray) -> np.ndarray:
    return _areas_between(boxes[..., :2], boxes[..., 2:])


def _areas_between(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    sides = np.maximum(high - low, 0)
    return sides[..., 0] * sides[..., 1]


class Detector(abc.ABC):
    """One pass of a network over pictures at the size that they have."""

    strides: tuple[int, ...] = (8, 16, 32)
    bgr, divisor, offset = False, 1.0, 0.0
    """How the network wants its pixels, as `planes` takes these."""
    enlargement = 1.0
    """The factor by which a small picture is enlarged, so that faces of about 20 pixels aren't missed."""
    faint: float
    """The least score of a proposal, which the face finder then looks at again, upright and enlarged."""
    likely: float
    """The least score, at that second look, of what is kept as a face."""
    plain: float
    """The score that hardly anything but a face reaches."""

    def __init__(self, network: Run) -> None:
        self._network = network

    def __call__(self, pictures: Pictures, least_score: float) -> list[Faces]:
        """For uint8 RGB pictures of one shape, what each anchor with that score sees. Many see the same face."""
        return self.sightings(pictures, least_score).split(len(pictures))

    def sightings(self, pictures: Pictures, least_score: float, margin: int = 0, mirrored: bool = False) -> Sightings:
        """The detections of all pictures in one table, ordered by picture and then best first.

        Their places are those in the picture as the network sees it: within its black `margin`, and maybe `mirrored`.
        """
        colours: dict[str, Any] = {"bgr": self.bgr, "divisor": self.divisor, "offset": self.offset}
        batch = planes(pictures, margin=margin, step=self.strides[-1], mirrored=mirrored, **colours)
        seen = self._decode(self._levels(batch), batch.shape[2:], least_score)
        sides = seen.faces.sides
        seen = seen.take(np.isfinite(sides + seen.faces.landmarks.sum(axis=(1, 2))) & (sides >= 1)).ordered()
        return seen.first(MOST_CANDIDATES)

    def _decode(self, levels: Iterator[Level], shape: Sequence[int], least_score: float) -> Sightings:
        parts = []
        for stride, scores, boxes, landmarks in levels:
            rows, columns = shape[0] // stride, shape[1] // stride
            items, anchors = np.divmod(at := np.flatnonzero(scores >= least_score), scores.shape[1])
            y, x = np.divmod(anchors // (scores.shape[1] // (rows * columns)), columns)
            chosen = (np.asarray(its.reshape(-1, its.shape[2]).take(at, 0)) for its in (boxes, landmarks))
            parts.append((items, x, y, np.full(len(x), stride), *chosen, scores.take(at)))
        items, x, y, strides, boxes, landmarks, scores = map(np.concatenate, zip(*parts, strict=True))
        cells = np.array([x, y, x, y]).T
        corners = (self._corners(boxes) + cells) * strides[:, None]
        points = (landmarks.reshape(-1, 5, 2) + cells[:, None, :2]) * strides[:, None, None]
        return Sightings(items, Faces(corners, points, scores.astype(float)))

    @abc.abstractmethod
    def _levels(self, batch: AnyArray) -> Iterator[Level]:
        """Run the network on planes."""

    @abc.abstractmethod
    def _corners(self, predicted: np.ndarray) -> np.ndarray:
        """Boxes, in strides from their cell's corner."""


class YuNet(Detector):
    bgr, enlargement = True, 1.5
    faint, likely, plain = 0.3, 0.75, 0.87

    def _levels(self, batch: AnyArray) -> Iterator[Level]:
        outputs = self._network(batch)
        for level, stride in enumerate(self.strides):
            classes, objects, boxes, landmarks = outputs[level::3]
            yield stride, np.sqrt(np.maximum(np.asarray(classes) * np.asarray(objects), 0)), boxes, landmarks

    def _corners(self, predicted: np.ndarray) -> np.ndarray:
        half = np.exp(np.minimum(predicted[:, 2:], 20)) / 2
        return np.hstack([predicted[:, :2] - half, predicted[:, :2] + half])


class Scrfd(Detector):
    divisor, offset = 128, -127.5 / 128
    faint, likely, plain = 0.3, 0.5, 0.65

    def __init__(self, network: Run, levels: int) -> None:
        super().__init__(network)
        self.strides = tuple(8 << level for level in range(levels))

    def _levels(self, batch: AnyArray) -> Iterator[Level]:
        # One at a time: the published graphs interleave the anchors of a batch.
        runs = [self._network(batch[at : at + 1]) for at in range(len(batch))]
        outputs = [concatenate(output) for output in zip(*runs, strict=True)]
        for level, stride in enumerate(self.strides):
            scores, boxes, landmarks = outputs[level :: len(self.strides)]
            yield stride, np.asarray(scores), boxes, landmarks

    def _corners(self, predicted: np.ndarray) -> np.ndarray:
        return predicted * (-1, -1, 1, 1)
