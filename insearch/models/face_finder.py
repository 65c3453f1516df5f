"""Finding every face in a picture, whatever its size, with landmarks good enough to recognise it by.

Two passes propose: one over the picture as it is, and one over a small, padded copy, for faces that fill it. Each
proposal then gets a second look, upright and at the size that detectors do best at. That costs a fiftieth of
embedding it, throws out what isn't a face, and lets the first passes accept faint ones.
"""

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
    proposals = Faces.join([detector(pixels[None], detector.faint)[0], _overview(detector, pixels)]).distinct()
    proposals = proposals.take(proposals.sides >= min_side)
    faces = _looks(detector, pixels, proposals, 1)
    leaning = np.abs(_angles(faces)) > LEANING
    faces = Faces.join([faces.take(~leaning), _looks(detector, pixels, faces.take(leaning), OVERTURN)])
    inside = ((faces.centres >= 0) & (faces.centres < pixels.shape[1::-1])).all(axis=1)
    return faces.take(inside & (faces.scores >= detector.likely)).distinct()


def _overview(detector: Detector, pixels: np.ndarray) -> Faces:
    import cv2

    size = np.array(pixels.shape[1::-1])
    small = np.maximum(np.rint(size * OVERVIEW_SIDE / size.max()), 1).astype(int)
    resized = cv2.resize(pixels, small.tolist(), interpolation=cv2.INTER_AREA)
    padded = np.pad(resized, [(OVERVIEW_MARGIN, OVERVIEW_MARGIN)] * 2 + [(0, 0)])
    faces = detector(padded[None], detector.faint)[0]
    return faces.take(faces.sides >= LEAST_IN_OVERVIEW).moved(size / small, -OVERVIEW_MARGIN * size / small)


def _angles(faces: Faces) -> np.ndarray:
    return np.angle([similarity(landmarks)[0] for landmarks in faces.landmarks])


def _looks(detector: Detector, pixels: np.ndarray, proposals: Faces, turn: float) -> Faces:
    """What the detector sees in a cut-out of each proposal, which is turned back by `turn` times its lean."""
    batches = (proposals.take(slice(at, at + LOOK_BATCH)) for at in range(0, len(proposals.scores), LOOK_BATCH))
    return Faces.join([_look(detector, pixels, batch, turn) for batch in batches])


def _look(detector: Detector, pixels: np.ndarray, proposals: Faces, turn: float) -> Faces:
    scales = np.exp(1j * turn * _angles(proposals)) * proposals.sides / LOOK_FACE
    shifts = as_complex(proposals.centres) - scales * LOOK_SIDE / 2 * (1 + 1j)
    cuts = np.stack([cut_out(pixels, scale, shift, LOOK_SIDE) for scale, shift in zip(scales, shifts, strict=True)])
    found = []
    for seen, scale, shift in zip(detector(cuts, detector.faint), scales, shifts, strict=True):
        central = np.linalg.norm(seen.centres - LOOK_SIDE / 2, axis=1) < LOOK_FACE / 2
        if len((seen := seen.take(central & (seen.sides > LOOK_FACE / 2))).scores):
            face = seen.consensus()
            centre = as_points(as_complex(face.centres) * scale + shift)
            half = (face.boxes[:, 2:] - face.boxes[:, :2]) * abs(scale) / 2
            landmarks = as_points(as_complex(face.landmarks) * scale + shift)
            found.append(Faces(np.hstack([centre - half, centre + half]), landmarks, face.scores))
    return Faces.join(found)
