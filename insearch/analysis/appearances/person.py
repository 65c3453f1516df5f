"""A person, who is recognised by their face and followed by their figure and clothes."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from insearch.analysis.appearances.footage import Frame
from insearch.analysis.appearances.sought import Candidate, Lead, Sought
from insearch.analysis.appearances.views import Viewer
from insearch.channels.faces.channel import FacesChannel
from insearch.channels.faces.gallery import Gallery
from insearch.channels.faces.matching import SOMEONE_ELSE
from insearch.channels.faces.odds import PASSERS_BY, log_ratios
from insearch.channels.target import Target, within_boxes
from insearch.media.picture import Picture, as_picture
from insearch.models.faces.finder import find_faces

FIGURE = np.array([-1.3, -0.8, 1.3, 3.0])
"""The head and torso, round the middle of a face, in its widths and heights."""
RECOGNISED = 6.0
"""The log likelihood ratio from which a face is the person's. It is twice a hit's least, as many frames are tried."""
SEARCH_SIDE, HEAD_SIDE = 960, 192
"""Faces are sought in a frame, and in the top of a figure, with at most so many pixels on the longer side."""


class KnownFace(NamedTuple):
    """The face of a query's examples, as `blend` gives it."""

    channel: FacesChannel
    gallery: Gallery
    vector: np.ndarray
    clarity: float

    def judge(self, picture: Picture) -> tuple[np.ndarray, np.ndarray]:
        """The boxes of a picture's faces, and for each 1 if it is the person's, -1 if it surely isn't, or else 0."""
        models, pixels = self.channel.models(), picture.pixels
        faces = find_faces(models.detector, pixels, self.channel.options.min_side, enlarge=False)
        if not len(faces.scores):
            return np.empty((0, 4)), np.empty(0, int)
        views = self.gallery.centred(models.embedder.views([(pixels, points) for points in faces.landmarks]))
        ratios = log_ratios(views.vectors @ self.vector, views.clarities, self.clarity)
        is_stranger = (ratios <= SOMEONE_ELSE) & (views.clarities >= PASSERS_BY)
        boxes = faces.boxes * np.tile(np.divide(picture.size, pixels.shape[1::-1]), 2)
        return boxes, (ratios >= RECOGNISED).astype(int) - is_stranger


class Person(Sought):
    """Clothes change, so a person's look is learned anew from each shot that shows their face."""

    proof = "face"

    def __init__(self, viewer: Viewer, face: KnownFace) -> None:
        super().__init__(viewer)
        self._face = face

    def candidates(self, frame: Frame, hints: Iterable[np.ndarray] = ()) -> list[Candidate]:
        small = Picture(as_picture(frame.picture.pixels, SEARCH_SIDE).pixels, frame.picture.size)
        faces, verdicts = self._face.judge(small)
        if (verdicts > 0).any():
            return [self._by_face(frame, faces[verdicts.argmax()])]
        strangers = (faces[verdicts < 0, :2] + faces[verdicts < 0, 2:]) / 2
        found = [one for one in super().candidates(frame, hints) if _is_one_figure(one.sighting.box)]
        return [one for one in found if not within_boxes(strangers, _upper(one.sighting.box)[None]).any()]

    def at_hit(self, frame: Frame, lead: Lead) -> list[Candidate]:
        return (
            [self._by_face(frame, np.array(lead.box, float))]
            if lead.is_verified and lead.box
            else self.candidates(frame)
        )

    def identify(self, picture: Picture, box: np.ndarray) -> bool | None:
        scale = np.tile(np.divide(picture.pixels.shape[1::-1], picture.size), 2)
        margin = (box[2] - box[0]) / 8 * np.array([-1, -1, 1, 1])
        left, top, right, bottom = ((_upper(box) + margin) * scale).clip(0).astype(int)
        if min((part := picture.pixels[top:bottom, left:right]).shape[:2]) < self._face.channel.options.min_side:
            return None
        _, verdicts = self._face.judge(as_picture(part, HEAD_SIDE))
        return bool(verdicts.max() > 0) if len(verdicts) and verdicts.max() else None

    def rules_out(self, picture: Picture, box: np.ndarray) -> bool:
        return self.identify(picture, box) is False

    def _by_face(self, frame: Frame, face: np.ndarray) -> Candidate:
        middle, sides = np.tile(face[:2] + face[2:], 2) / 2, np.tile(face[2:] - face[:2], 2)
        figure = (middle + FIGURE * sides).clip(0, frame.picture.size * 2)
        if not self.look.examples.views:
            self.learn(Target("a frame", frame.picture, tuple(figure)))
        sighting = self.look.judge(self.viewer.close(frame.picture, figure), figure)
        return Candidate(frame.start, frame.end, sighting, proven=True)


def _is_one_figure(box: np.ndarray) -> bool:
    """A box that is twice as wide as it is high holds several people."""
    return bool(box[2] - box[0] < 2 * (box[3] - box[1]))


def _upper(figure: np.ndarray) -> np.ndarray:
    """The part of a figure that holds the head: its top, as high as the figure is wide."""
    return np.array([*figure[:3], min(figure[1] + figure[2] - figure[0], figure[3])])
