"""Tells a printed thing, such as a logo, from another in the same style, which its look alone doesn't.

Local features match an example only while the thing is rigid and is seen from about the same side. So they count
against a box only once they have matched nearly all along the target's tracks.
"""

from typing import NamedTuple

import numpy as np

from insearch.media.picture import Picture

SIDE = 160
"""A box is scaled until the square root of its area is so many pixels."""
MATCHED = 14
"""So many inliers show that a box has the pattern."""
CHANCE, FEW = 7, 0.1
"""A box lacks the pattern if it has fewer inliers than chance may give, or than this share of the weakest match's."""
LEAST_CHECKS, LEAST_SHARE = 2, 0.75
"""The pattern is relied on after it has matched so many times, while it matches in this share of the checks."""
RATIO, TOLERANCE = 0.8, 4.0
"""Lowe's ratio, and the error of an inlier in pixels."""


class _Features(NamedTuple):
    points: np.ndarray
    descriptors: np.ndarray


class Pattern:
    def __init__(self) -> None:
        self._examples: list[_Features] = []
        self._matches = self._checks = 0
        self._least_area = self._least_inliers = np.inf

    def learn(self, picture: Picture, box: np.ndarray) -> None:
        self._examples.append(_features(picture, box))

    def note(self, picture: Picture, box: np.ndarray) -> None:
        """Check a box that has the target. This stops once the pattern has proved to be of no use."""
        if self._checks < 4 * LEAST_CHECKS or self._matches >= self._checks / 2:
            self._checks += 1
            if (inliers := self._inliers(picture, box)) >= MATCHED:
                self._matches += 1
                self._least_inliers = min(self._least_inliers, inliers)
                self._least_area = min(self._least_area, (box[2:] - box[:2]).prod())

    def rules_out(self, picture: Picture, box: np.ndarray) -> bool:
        """Whether a box lacks the pattern, though it is about as large as others in which it was found."""
        is_reliable = self._matches >= max(LEAST_CHECKS, LEAST_SHARE * self._checks)
        is_large = (box[2:] - box[:2]).prod() >= self._least_area / 3
        return bool(is_reliable and is_large and self._inliers(picture, box) < max(CHANCE, FEW * self._least_inliers))

    def _inliers(self, picture: Picture, box: np.ndarray) -> int:
        import cv2

        best, (points, descriptors) = 0, _features(picture, box)
        for example in self._examples if len(points) > 1 else ():
            pairs = cv2.BFMatcher().knnMatch(example.descriptors, descriptors, 2)
            good = {one.trainIdx: one.queryIdx for one, other in pairs if one.distance < RATIO * other.distance}
            if len(good) > max(best, 3):
                ours, theirs = example.points[list(good.values())], points[list(good)]
                best = max(best, int(cv2.estimateAffine2D(ours, theirs, ransacReprojThreshold=TOLERANCE)[1].sum()))
        return best


def _features(picture: Picture, box: np.ndarray) -> _Features:
    import cv2

    edges = (box * np.tile(np.divide(picture.pixels.shape[1::-1], picture.size), 2)).clip(0)
    left, top, right, bottom = edges.astype(int).tolist()
    none = _Features(np.empty((0, 2), np.float32), np.empty((0, 128), np.float32))
    if not (part := picture.pixels[top : bottom + 1, left : right + 1]).size:
        return none
    size = np.ceil(np.multiply(part.shape[1::-1], SIDE / np.sqrt(part.size / 3))).astype(int).tolist()
    method = cv2.INTER_AREA if size[0] < part.shape[1] else cv2.INTER_LINEAR
    grey = cv2.resize(cv2.cvtColor(part, cv2.COLOR_RGB2GRAY), size, interpolation=method)
    found, descriptors = cv2.SIFT.create().detectAndCompute(grey, None)
    return _Features(np.array([one.pt for one in found], np.float32), descriptors) if found else none
