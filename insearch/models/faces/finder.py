"""Finding every face in a picture, whatever its size, with landmarks good enough to recognise it by.

Two passes propose: one over the picture as it is, and one over a small, padded copy, for faces that fill it. Each
proposal then gets a second look, upright and at the size that detectors do best at. That costs a fiftieth of
embedding it, throws out what isn't a face, and lets the first passes accept faint ones.
"""

import collections
from collections.abc import Sequence

import numpy as np

from insearch.models.faces.alignment import as_complex, as_points, cut_out, similarity
from insearch.models.faces.detection import Detector, Faces, Sightings

OVERVIEW_SIDE, OVERVIEW_MARGIN = 128, 32
"""The longer side of the small copy and the padding round it, in pixels."""
LEAST_IN_OVERVIEW = 24
"""Faces with a smaller side in the small copy, in pixels, are left to the pass at full size."""
LOOK_SIDE, LOOK_FACE = 96, 56
"""The sides of a second look's cut-out and of the face in it, in pixels."""
LOOK_BATCH = 16
LEANING = np.radians(8)
OVERTURN = 1.6
"""YuNet's landmarks understate a face's tilt, so one past LEANING gets a third look, turned by this multiple of it."""


def find_faces(detector: Detector, pixels: np.ndarray, min_side: float) -> Faces:
    """The faces of `min_side` pixels or more in uint8 RGB `pixels`, best first."""
    return find_faces_in_each(detector, [pixels], min_side)[0]


def find_faces_in_each(detector: Detector, pictures: Sequence[np.ndarray], min_side: float) -> list[Faces]:
    """The pictures share each pass of the network, and the arithmetic between them."""
    sizes = np.array([pixels.shape[1::-1] for pixels in pictures]).reshape(-1, 2)
    proposals = Sightings.join([_detect(detector, pictures), _overviews(detector, pictures, sizes)]).distinct()
    seen = _looks(detector, pictures, proposals.take(proposals.faces.sides >= min_side), 1)
    leaning = np.abs(_angles(seen.faces)) > LEANING
    seen = Sightings.join([seen.take(~leaning), _looks(detector, pictures, seen.take(leaning), OVERTURN)])
    centres = seen.faces.centres
    inside = ((centres >= 0) & (centres < sizes[seen.pictures])).all(axis=1)
    return seen.take(inside & (seen.faces.scores >= detector.likely)).distinct().split(len(pictures))


def _detect(detector: Detector, pictures: Sequence[np.ndarray]) -> Sightings:
    """A pass for each shape."""
    groups, found = collections.defaultdict(list), []
    for number, pixels in enumerate(pictures):
        groups[pixels.shape].append(number)
    for group in groups.values():
        places, faces = detector.sightings([pictures[number] for number in group], detector.faint)
        found.append(Sightings(np.array(group)[places], faces))
    return Sightings.join(found)


def _overviews(detector: Detector, pictures: Sequence[np.ndarray], sizes: np.ndarray) -> Sightings:
    import cv2

    small = np.maximum(np.rint(sizes * OVERVIEW_SIDE / sizes.max(axis=1, keepdims=True)), 1).astype(int)
    margin, padded = OVERVIEW_MARGIN, []
    for pixels, size in zip(pictures, small.tolist(), strict=True):
        resized = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
        padded.append(cv2.copyMakeBorder(resized, margin, margin, margin, margin, cv2.BORDER_CONSTANT))
    seen = _detect(detector, padded)
    places, faces = seen.take(seen.faces.sides >= LEAST_IN_OVERVIEW)
    scales = (sizes / small)[places, None]
    return Sightings(places, faces.moved(scales, -margin * scales))


def _angles(faces: Faces) -> np.ndarray:
    return np.angle(similarity(faces.landmarks)[0])


def _looks(detector: Detector, pictures: Sequence[np.ndarray], proposals: Sightings, turn: float) -> Sightings:
    """What the detector sees in a cut-out of each proposal, which is turned back by `turn` times its lean."""
    batches = (proposals.take(slice(at, at + LOOK_BATCH)) for at in range(0, len(proposals.pictures), LOOK_BATCH))
    return Sightings.join([_look(detector, pictures, batch, turn) for batch in batches])


def _look(detector: Detector, pictures: Sequence[np.ndarray], proposals: Sightings, turn: float) -> Sightings:
    scales = np.exp(1j * turn * _angles(proposals.faces)) * proposals.faces.sides / LOOK_FACE
    shifts = as_complex(proposals.faces.centres) - scales * LOOK_SIDE / 2 * (1 + 1j)
    ways = zip(proposals.pictures, scales.tolist(), shifts.tolist(), strict=True)
    seen = detector.sightings([cut_out(pictures[at], a, b, LOOK_SIDE) for at, a, b in ways], detector.faint)
    central = np.linalg.norm(seen.faces.centres - LOOK_SIDE / 2, axis=1) < LOOK_FACE / 2
    cuts, faces = seen.take(central & (seen.faces.sides > LOOK_FACE / 2)).consensus()
    scales, shifts = scales[cuts], shifts[cuts]
    centres = as_points(as_complex(faces.centres) * scales + shifts)
    halves = (faces.boxes[:, 2:] - faces.boxes[:, :2]) * abs(scales)[:, None] / 2
    landmarks = as_points(as_complex(faces.landmarks) * scales[:, None] + shifts[:, None])
    boxes = np.hstack([centres - halves, centres + halves])
    return Sightings(proposals.pictures[cuts], Faces(boxes, landmarks, faces.scores))
