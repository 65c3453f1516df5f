"""Section 3 of the 2013 paper: faces by OpenCV's cascade, with landmarks from a network that looks at each closely."""

import threading
from pathlib import Path
from typing import Any

import numpy as np

from insearch.errors import ModelError
from insearch.models.faces.alignment import as_points
from insearch.models.faces.detection import Detector, Faces
from insearch.models.faces.finder import find_faces_in_each
from insearch.models.pictures import cut_out

CASCADE = "haarcascade_frontalface_alt2.xml"
LOOK_SIDE, LOOK_FACE = 96, 56
"""The side, in pixels, of the crop in which a face's landmarks are sought, and of the face within it."""


class ViolaJones:
    def __init__(self) -> None:
        self._own = threading.local()

    def cascade(self) -> Any:
        """This thread's own copy of the cascade. Raises `ModelError` if OpenCV has none."""
        import cv2

        if not hasattr(self._own, "cascade"):
            path = Path(cv2.__file__).parent / "data" / CASCADE
            if not (hasattr(cv2, "CascadeClassifier") and path.is_file()):
                raise ModelError(
                    f"this OpenCV {cv2.__version__} has no Viola-Jones cascade",
                    advice="upgrade opencv-contrib-python-headless, or use its stand-in, --set faces.detector=yunet",
                )
            self._own.cascade = vars(cv2)["CascadeClassifier"](str(path))
        return self._own.cascade

    def find(self, pixels: np.ndarray, least_side: int, landmarks: Detector) -> Faces:
        """The cascade's faces in which landmarks are found."""
        import cv2

        grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
        squares = sorted(map(tuple, self.cascade().detectMultiScale(grey, 1.15, 2, minSize=(least_side, least_side))))
        scales = [side / LOOK_FACE for _, _, side, _ in squares]
        shifts = [complex(x, y) + side * (1 - LOOK_SIDE / LOOK_FACE) / 2 * (1 + 1j) for x, y, side, _ in squares]
        cuts = [cut_out(pixels, scale, shift, LOOK_SIDE) for scale, shift in zip(scales, shifts, strict=True)]
        found = find_faces_in_each(landmarks, cuts, LOOK_FACE / 2, enlarge=False) if cuts else []
        moved = (one.take(slice(1)).moved(a, as_points(b)) for one, a, b in zip(found, scales, shifts, strict=True))
        return Faces.join(list(moved)).distinct()
