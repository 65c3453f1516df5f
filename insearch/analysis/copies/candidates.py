"""The keyframes that a picture may be a copy of, found through the postings of the `words` channel.

A banner, or the video behind an inset, can match far better than the footage itself. So the features that a strong
match explains are set aside, and the rest are searched with again.
"""

import io
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

from insearch.analysis.copies.film import small
from insearch.analysis.copies.ledger import Stretch, Track
from insearch.analysis.copies.overlap import Fit, best_fit, likeness_of_stills
from insearch.channels.base import Clause
from insearch.channels.target import Target
from insearch.channels.words.channel import WordsChannel
from insearch.channels.words.probes import LIGHT, ViewProbes, probes_from_row, probes_of
from insearch.errors import NoFeaturesError
from insearch.media.picture import Picture
from insearch.native.geometry import UNITS, outline_of, points_of, project
from insearch.store.reader import Reader, ShotRecord
from insearch.store.segments import KEYFRAME

NEAREST = 2
"""The number of words in which each feature looks."""
SHORTLIST, RANKED = 30, 300
"""How many keyframes are verified at a time, and how many are ranked so that enough wanted ones are among them."""
TOLERANCE = 0.03 * UNITS
"""The error that an inlier may have."""
LEAST_INLIERS, LEAST_CERTAINTY = 5, 1.0
"""Enough for a mapping that is worth trying. The pictures themselves decide."""
STRONG, ROUNDS = 10, 3
"""The certainty of a match that may hide another, and the most searches with one view of a picture."""
CELL = 0.04 * UNITS
"""Features are set aside in the cells of this size that hold an inlier."""

Wanted = Callable[[np.ndarray], np.ndarray]
"""Says which of some documents may be found."""


class Match(NamedTuple):
    """A keyframe whose features fit a picture's, by a mapping as in `overlap.py`."""

    record: ShotRecord
    mapping: np.ndarray
    thumbnail: bytes
    certainty: float

    @property
    def mirrored(self) -> bool:
        return bool(np.linalg.det(self.mapping) < 0)

    @property
    def time(self) -> float:
        return self.record.time or 0

    @property
    def stretch(self) -> Stretch:
        return stretch_of(self.record)

    def fit(self, frame: np.ndarray) -> Fit:
        """How well a small frame agrees with the thumbnail."""
        return best_fit(frame, small(decoded(self.thumbnail)), self.mapping)

    def likeness(self, frame: np.ndarray, fit: Fit) -> float:
        """How well their fine detail agrees. It takes all of the thumbnail's pixels, since the frame may be a crop."""
        return likeness_of_stills(frame, np.asarray(Image.open(io.BytesIO(self.thumbnail)).convert("L")), fit.mapping)


def stretch_of(shot: ShotRecord) -> Stretch:
    return Stretch(Track.of(shot), shot.start or 0, shot.end or 0)


def decoded(thumbnail: bytes) -> np.ndarray:
    return np.asarray(Image.open(io.BytesIO(thumbnail)).convert("RGB"))


class Lookup:
    """Searches one commit of the index."""

    def __init__(self, reader: Reader, words: WordsChannel) -> None:
        self._reader, self._words = reader, words
        self.stored = words.store.open(reader.storage("words"), reader.settings()["commit"])

    def row_of(self, document: np.ndarray, former: int) -> int | None:
        """A document's row, which is its `former` one unless a writer has merged segments since."""
        keyframes = self.stored.documents[:, KEYFRAME]
        if former < len(keyframes) and keyframes[former] == document[KEYFRAME]:
            return former
        return next(iter(np.flatnonzero(keyframes == document[KEYFRAME]).tolist()), None)

    def matches(self, pixels: np.ndarray, wanted: Wanted, row: int | None = None) -> list[list[Match]]:
        """A list from each search with a picture or its mirror image. The most certain matches and lists come first.

        If the picture is the thumbnail of a `row`, the row's stored features stand in for its own.
        """
        try:
            (views,) = self._words.prepare(Clause("place", [Target("a frame", Picture(pixels, pixels.shape[1::-1]))]))
        except NoFeaturesError:
            return []
        samples = [one for one in (views.target, views.mirrored) if one is not None]
        probes = probes_of(self.stored, samples, NEAREST, LIGHT)
        if row is not None:
            own = probes_from_row(self.stored, row, outline_of(np.array([0, 0, UNITS, UNITS])), np.empty((0, 4)))[0]
            probes[0] = ViewProbes(probes[0].scoring | own.scoring, probes[0].pairing | own.pairing)
        flip = np.array([[-1, 0, pixels.shape[1] / max(pixels.shape[:2])], [0, 1, 0], [0, 0, 1]])
        lists = [
            self._described(rows, verdicts, turn)
            for view, turn in zip(probes, (np.eye(3), flip), strict=False)
            for rows, verdicts in self._searches(view, wanted)
        ]
        return sorted(filter(None, lists), key=lambda matches: -matches[0].certainty)

    def _searches(self, view: ViewProbes, wanted: Wanted) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The rows that fit in each round, with their verdicts, the most certain first."""
        for _ in range(ROUNDS):
            rows = self.stored.best(view.scoring, RANKED, None).rows
            rows = rows[wanted(self.stored.documents[rows])][:SHORTLIST]
            verdicts = self.stored.verify(view.pairing, rows, TOLERANCE)
            fit = np.flatnonzero((verdicts["inliers"] >= LEAST_INLIERS) & (verdicts["certainty"] >= LEAST_CERTAINTY))
            fit = fit[np.argsort(-verdicts["certainty"][fit], kind="stable")]
            yield rows[fit], verdicts[fit]
            if not len(fit) or verdicts["certainty"][fit[0]] < STRONG:
                return
            view = self._without(view, int(rows[fit[0]]), verdicts[fit[0]])

    def _described(self, rows: np.ndarray, verdicts: np.ndarray, turn: np.ndarray) -> list[Match]:
        records = self._reader.shots(self.stored.documents[rows])
        thumbnails, units = self._reader.thumbnails([one.keyframe for one in records]), np.diag([UNITS, UNITS, 1])
        mappings = np.linalg.inv(units) @ verdicts["homography"].reshape(-1, 3, 3) @ units @ turn
        return [
            Match(record, _in_whole(record) @ mapping, thumbnail, certainty)
            for record, mapping, thumbnail, certainty in zip(
                records, mappings, thumbnails, verdicts["certainty"], strict=True
            )
            if thumbnail
        ]

    def _without(self, view: ViewProbes, row: int, verdict: np.void) -> ViewProbes:
        """The view without the features round those that fit a row."""
        generation, segment, document = self.stored.stored(row)
        probes, positions = view.pairing[generation]
        pairs = segment.match(probes, [document])
        here = points_of(positions[pairs.probes])
        errors = np.linalg.norm(project(verdict["homography"], here) - points_of(pairs.positions), axis=1)
        taken, rest = _cells(here[errors < TOLERANCE * verdict["zoom"] / 2]), ViewProbes({}, {})
        for id, (pairing, positions) in view.pairing.items():
            is_left = ~np.isin(_cells(points_of(positions)), taken)
            scoring, pairing = (
                one.weighed(one.weights, one.kernel, np.flatnonzero(is_left[one.order]))
                for one in (view.scoring[id], pairing)
            )
            rest.scoring[id], rest.pairing[id] = scoring, (pairing, positions)
        return rest


def _cells(points: np.ndarray) -> np.ndarray:
    return (points / CELL).astype(int) @ (1, UNITS)


def _in_whole(shot: ShotRecord) -> np.ndarray:
    """The mapping from a tile of a large photo to the whole of it. For any other keyframe, it changes nothing."""
    return np.array([[shot.side, 0, shot.left], [0, shot.side, shot.top], [0, 0, max(shot.width, shot.height)]])
