"""Cutting faces out upright, with their landmarks on the five-point template of ArcFace (Deng et al., 2019).

Points are complex numbers here, so a similarity transform is `scale * point + shift`.
"""

from typing import Any

import numpy as np

from insearch.models.pictures import cut_out

SIDE = 112
TEMPLATE = np.array(
    [38.2946 + 51.6963j, 73.5318 + 51.5014j, 56.0252 + 71.7366j, 41.5493 + 92.3655j, 70.7299 + 92.2041j]
)
_TEMPLATE_MIDDLE = TEMPLATE.mean()
PROFILE_EYES = 0.6
"""In a profile, the eyes are closer than this share of their distance from the mouth. The template has 0.87."""


def as_complex(points: np.ndarray) -> np.ndarray:
    return points[..., 0] + 1j * points[..., 1]


def as_points(values: np.ndarray) -> np.ndarray:
    return np.array(values, complex, order="C")[..., None].view(float)


def similarity(landmarks: np.ndarray) -> tuple[Any, Any]:
    """The scale and shift from the template to the picture, for each face of `landmarks` (..., 5, 2).

    They are the inverse of the least-squares fit of the landmarks.
    """
    points = as_complex(landmarks)
    middle = points.sum(-1) / len(TEMPLATE)
    centred = points - middle[..., None]
    spread, agreement = np.vecdot(centred, centred).real, np.vecdot(centred, TEMPLATE)
    scale = np.divide(spread, agreement, out=np.ones_like(agreement), where=abs(agreement) > 1e-3)[()]
    return scale, middle - _TEMPLATE_MIDDLE * scale


def is_profile(landmarks: np.ndarray) -> np.ndarray:
    """Which of the faces with these `landmarks` (n, 5, 2) are seen from the side."""
    left_eye, right_eye, _, *mouth = as_complex(landmarks).T
    return abs(right_eye - left_eye) < PROFILE_EYES * abs(sum(mouth) - left_eye - right_eye) / 2


def align(pixels: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """uint8 (SIDE, SIDE, 3): the face with these `landmarks` (5, 2)."""
    return cut_out(pixels, *similarity(landmarks), SIDE)
