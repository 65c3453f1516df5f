"""Finding every face in a picture, whatever its size, with landmarks good enough to recognise it by.

Two passes propose: one over the picture as it is, and one over a small, padded copy, for faces that fill it. Each
proposal then gets a second look, upright and at the size that detectors do best at. That costs a fiftieth of
embedding it, throws out what isn't a face, and lets the first passes accept faint ones.
"""

import collections
from collections.abc import Sequence

import numpy as np

from insearch.models.face_alignment import as_complex, as_points, cut_out, similarity
from insearch.models.face_detection import Detector, Faces

OVERVIEW_SIDE = 128
OVERVIEW_MARGIN = 32
LEAST_IN_OVERVIEW = 24
"""Pixels. Smaller faces are left to the pass at full size."""
LOOK_SIDE = 96
LOOK_FACE = 56
LOOK_BATCH = 16
LEANING = np.radians(8)
OVERTURN = 1.6
"""YuNet's landmarks show only part of a face's lean, so one that leans gets a third look, turned further."""


def find_faces(detector: Detector, pixels: np.ndarray, min_side: float) -> Faces:
    """The faces of `min_side` pixels or more in uint8 RGB `pixels`, best first."""
    return find_faces_in_each(detector, [pixels], min_side)[0]


def find_faces_in_each(detector: Detector, pictures: Sequence[np.ndarray], min_side: float) -> list[Faces]:
    """The pictures share each pass of the network."""
    passes = zip(_detect(detector, pictures), _overviews(detector, pictures), strict=True)
    proposals = [Faces.join(both).distinct() for both in passes]
    seen = _looks(detector, pictures, [some.take(some.sides >= min_side) for some in proposals], 1)
    leaning = [np.abs(_angles(faces)) > LEANING for faces in seen]
    turned = _looks(detector, pictures, list(map(Faces.take, seen, leaning)), OVERTURN)
    found = []
    for pixels, first, again, second in zip(pictures, seen, leaning, turned, strict=True):
        faces = Faces.join([first.take(~again), second])
        inside = ((faces.centres >= 0) & (faces.centres < pixels.shape[1::-1])).all(axis=1)
        found.append(faces.take(inside & (faces.scores >= detector.likely)).distinct())
    return found


def _detect(detector: Detector, pictures: Sequence[np.ndarray]) -> list[Faces]:
    """A pass for each shape."""
    groups = collections.defaultdict(list)
    for number, pixels in enumerate(pictures):
        groups[pixels.shape].append(number)
    found: dict[int, Faces] = {}
    for group in groups.values():
        found.update(zip(group, detector([pictures[number] for number in group], detector.faint), strict=True))
    return [found[number] for number in range(len(pictures))]


def _overviews(detector: Detector, pictures: Sequence[np.ndarray]) -> list[Faces]:
    import cv2

    padded, moves = [], []
    for pixels in pictures:
        size = np.array(pixels.shape[1::-1])
        small = np.maximum(np.rint(size * OVERVIEW_SIDE / size.max()), 1).astype(int)
        resized = cv2.resize(pixels, small.tolist(), interpolation=cv2.INTER_AREA)
        margin = OVERVIEW_MARGIN
        padded.append(cv2.copyMakeBorder(resized, margin, margin, margin, margin, cv2.BORDER_CONSTANT))
        moves.append((size / small, -margin * size / small))
    found = zip(_detect(detector, padded), moves, strict=True)
    return [faces.take(faces.sides >= LEAST_IN_OVERVIEW).moved(*move) for faces, move in found]


def _angles(faces: Faces) -> np.ndarray:
    return np.angle([similarity(landmarks)[0] for landmarks in faces.landmarks])


def _looks(detector: Detector, pictures: Sequence[np.ndarray], proposals: Sequence[Faces], turn: float) -> list[Faces]:
    """What the detector sees in a cut-out of each proposal, which is turned back by `turn` times its lean."""
    every = Faces.join(proposals)
    owners = [number for number, some in enumerate(proposals) for _ in some.scores]
    scales = np.exp(1j * turn * _angles(every)) * every.sides / LOOK_FACE
    shifts = as_complex(every.centres) - scales * LOOK_SIDE / 2 * (1 + 1j)
    looks = list(zip(owners, scales, shifts, strict=True))
    found: list[list[Faces]] = [[] for _ in pictures]
    for batch in (looks[at : at + LOOK_BATCH] for at in range(0, len(looks), LOOK_BATCH)):
        cuts = [cut_out(pictures[owner], scale, shift, LOOK_SIDE) for owner, scale, shift in batch]
        for seen, (owner, scale, shift) in zip(detector(cuts, detector.faint), batch, strict=True):
            central = np.linalg.norm(seen.centres - LOOK_SIDE / 2, axis=1) < LOOK_FACE / 2
            if len((seen := seen.take(central & (seen.sides > LOOK_FACE / 2))).scores):
                found[owner].append(_in_picture(seen.consensus(), scale, shift))
    return list(map(Faces.join, found))


def _in_picture(face: Faces, scale: complex, shift: complex) -> Faces:
    centre = as_points(as_complex(face.centres) * scale + shift)
    half = (face.boxes[:, 2:] - face.boxes[:, :2]) * abs(scale) / 2
    landmarks = as_points(as_complex(face.landmarks) * scale + shift)
    return Faces(np.hstack([centre - half, centre + half]), landmarks, face.scores)
