"""Comparing the part that two pictures share, on a small grid and regardless of their brightness and contrast.

A mapping is a homography (3, 3) from the query's picture to the archive's, in fractions of their longer sides.
"""

import copy
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import cv2
import numpy as np

from insearch.native.geometry import outline_of, project

CELLS = 2300
"""The size of the grid, about 64 x 36. Blur, noise and compression leave this much detail of a picture."""
FINE = 2
"""Geometry is fitted on a grid that is finer by this factor."""
NOISE = 2.0
"""Grey levels of local contrast. Less than this is noise, and isn't amplified."""
FLAT = 0.03
"""The mean square of detail under which a place counts as flat. Texture has about 1."""
AGREEING = 0.4
"""The local similarity from which a place shows the same in both pictures."""
BLANKED = 0.35
"""The weight of a place that is flat in the query alone. A bar says less against a copy than other detail does."""
LEAST_SHARE = 0.3
"""The overlap must be this share of one of the pictures, as it is of a crop or of the source of an inset."""
LEAST_SIDE = 0.15
"""And it must be this large in both, as a fraction of the longer side."""
CONTAINED, UNCOVERED = 0.9, 0.7
"""Of a photo and its copy, this much of one lies within the other, and this much of that is under no banner."""
FOR_AFFINITY, FOR_HOMOGRAPHY = 8, 60
"""How many points each kind of correction needs."""
_INVERSE = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP


class Agreement(NamedTuple):
    agreeing: np.ndarray
    """Which columns of the details are alike."""
    shown: np.ndarray
    """Which columns the query doesn't blank out or blur, as it does beside an upright crop."""
    share: float
    """The share of the textured columns that agree."""


class Overlap:
    """A grid over the shared part of the archive's picture. A picture's detail is a vector over the grid's `mask`."""

    def __init__(
        self, mapping: np.ndarray, query_shape: Sequence[int], shape: Sequence[int], box: np.ndarray, cells: int
    ) -> None:
        """Use `Overlap.of`. `box` has the bounds of the shared part."""
        self.mapping, self._query_shape, self._shape, sides = mapping, query_shape, shape, box[2:] - box[:2]
        width, height = np.rint(sides * (cells / sides.prod()) ** 0.5).clip(12).astype(int).tolist()
        self._size, self._fine_size = (width, height), (FINE * width, FINE * height)
        x, y = sides / self._fine_size
        self._grid = np.array([[x, 0, box[0] + x / 2], [0, y, box[1] + y / 2], [0, 0, 1]])
        inside = cv2.warpPerspective(np.ones(query_shape, np.uint8), self._warp(True), self._fine_size, flags=_INVERSE)
        self._inside = cv2.erode(inside, np.ones((4 * FINE + 1,) * 2, np.uint8), borderValue=0)
        self.mask = self._inside[::FINE, ::FINE].astype(bool)

    @classmethod
    def of(
        cls,
        mapping: np.ndarray,
        query_shape: Sequence[int],
        shape: Sequence[int],
        cells: int = CELLS,
        share: float = LEAST_SHARE,
    ) -> Self | None:
        """The overlap of pictures of these shapes, or None if no edit of one gives the other by this mapping."""
        ours, theirs = (outline_of(np.array([0, 0, *one[::-1]], np.float32) / max(one)) for one in (query_shape, shape))
        mapped = project(mapping.ravel(), ours).astype(np.float32)
        if not np.isfinite(mapped).all() or not cv2.isContourConvex(mapped):
            return None
        area, corners = cv2.intersectConvexConvex(mapped * 1000, theirs * 1000)
        if corners is None or area < 1:
            return None
        corners = corners.reshape(-1, 2) / 1000
        back = project(np.linalg.inv(mapping).ravel(), corners).astype(np.float32)
        areas = np.array([cv2.contourArea(one) for one in (back, corners, ours, theirs)])
        if max(areas[:2] / areas[2:]) < share or areas[:2].min() < LEAST_SIDE**2:
            return None
        overlap = cls(mapping, query_shape, shape, np.concatenate([corners.min(axis=0), corners.max(axis=0)]), cells)
        return overlap if overlap.mask.sum() > cells / 8 else None

    def details(self, frames: Iterable[np.ndarray], of_query: bool) -> np.ndarray:
        """A row for each small frame of the query, or else of the archive."""
        warp = self._warp(of_query)
        shrunk = (cv2.resize(self._fine(one, warp), self._size, interpolation=cv2.INTER_AREA) for one in frames)
        return np.array([_detail(one)[self.mask] for one in shrunk], np.float32).reshape(-1, self.mask.sum())

    def refitted(self, pairs: Iterable[tuple[np.ndarray, np.ndarray]]) -> Self:
        """The same grid, with the mapping that optical flow finds between these frames of the query and the archive."""
        here, there = (np.concatenate(one) for one in zip(*(self._flow(*pair) for pair in pairs), strict=True))
        correction = _correction(here, there)
        other = copy.copy(self)
        if correction is not None and np.linalg.det(correction) > 0.25:
            other.mapping = self._grid @ correction @ np.linalg.inv(self._grid) @ self.mapping
        return other

    def improved(self, pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> Self:
        """As `refitted` if that makes the pairs more alike, and otherwise this very overlap."""
        ours, theirs = zip(*pairs, strict=True)
        stored, other = self.details(theirs, False), self.refitted(pairs)
        before, after = (similarities(one.details(ours, True), stored).diagonal().mean() for one in (self, other))
        return other if after > before + 0.005 else self

    def agreement(self, ours: np.ndarray, theirs: np.ndarray) -> Agreement:
        """Where details that are paired row by row are alike."""
        maps = np.zeros((3, *self.mask.shape), np.float32)
        maps[:, self.mask] = [one.mean(axis=0) for one in (ours * theirs, ours**2, theirs**2)]
        product, own, stored = (cv2.blur(one, (5, 5))[self.mask] for one in maps)
        energy = (own + stored) / 2
        agreeing = product + FLAT > AGREEING * (energy + FLAT)
        shown = agreeing | (own > FLAT + stored / 8)
        weights = energy / (energy + 4 * FLAT) * np.where(shown, 1, BLANKED)
        return Agreement(agreeing, shown, float(weights[agreeing].sum() / (weights.sum() + 1e-6)))

    def _flow(self, ours: np.ndarray, theirs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Corners of the query's frame on the fine grid, and where they are in the archive's."""
        fine = (self._fine(ours, self._warp(True)), self._fine(theirs, self._warp(False)))
        first, second = (cv2.convertScaleAbs(_detail(one, FINE), alpha=35, beta=128) for one in fine)
        if (corners := cv2.goodFeaturesToTrack(first, 50, 0.05, 7, mask=self._inside)) is None:
            return np.empty((0, 2), np.float32), np.empty((0, 2), np.float32)
        stop = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.05)
        moved, found, _ = cv2.calcOpticalFlowPyrLK(first, second, corners, None, None, None, (11, 11), 2, stop)
        return corners.reshape(-1, 2)[found.ravel() > 0], moved.reshape(-1, 2)[found.ravel() > 0]

    def _warp(self, of_query: bool) -> np.ndarray:
        """From the fine grid to a small frame's pixels."""
        side = max(self._query_shape if of_query else self._shape)
        to_pixels = np.array([[side, 0, -0.5], [0, side, -0.5], [0, 0, 1]])
        return to_pixels @ (np.linalg.solve(self.mapping, self._grid) if of_query else self._grid)

    def _fine(self, frame: np.ndarray, warp: np.ndarray) -> np.ndarray:
        return cv2.warpPerspective(frame, warp, self._fine_size, flags=_INVERSE, borderMode=cv2.BORDER_REPLICATE)


def _correction(here: np.ndarray, there: np.ndarray) -> np.ndarray | None:
    """The map that carries most points to within a pixel of their partners, if there are enough to fit one."""
    if len(here) >= FOR_HOMOGRAPHY:
        return cv2.findHomography(here, there, cv2.RANSAC, 1.0, maxIters=100)[0]
    affinity = cv2.estimateAffine2D(here, there, None, cv2.RANSAC, 1.0, 100)[0] if len(here) >= FOR_AFFINITY else None
    return None if affinity is None else np.vstack([affinity, [0, 0, 1]])


def _detail(grey: np.ndarray, scale: int = 1) -> np.ndarray:
    """The picture less its local mean, over its local contrast. Grading changes this little."""
    band = (levels := grey.astype(np.float32)) - cv2.blur(levels, (4 * scale + 1,) * 2)
    return band / (cv2.blur(np.abs(band), (8 * scale + 1,) * 2) + NOISE)


def similarities(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """The correlation of each row of `ours` with each of `theirs`. Two flat pictures have 1, as in SSIM."""
    energies = [np.einsum("ij,ij->i", one, one) / one.shape[1] + FLAT / 4 for one in (ours, theirs)]
    return (ours @ theirs.T / ours.shape[1] + FLAT / 4) / np.sqrt(np.outer(*energies))


class Fit(NamedTuple):
    """How alike two pictures are under a mapping: their correlation, and the share of their texture that agrees."""

    similarity: float
    share: float
    mapping: np.ndarray


def best_fit(ours: np.ndarray, theirs: np.ndarray, mapping: np.ndarray) -> Fit:
    """For a small frame of the query and one of the archive, by the better of `mapping` and its refit."""
    if (overlap := Overlap.of(mapping, ours.shape, theirs.shape)) is None:
        return Fit(0, 0, mapping)
    stored, fits = overlap.details([theirs], False), (overlap, overlap.refitted([(ours, theirs)]))
    details = np.concatenate([one.details([ours], True) for one in fits])
    best = (values := similarities(details, stored)[:, 0]).argmax()
    return Fit(float(values[best]), overlap.agreement(details[[best]], stored).share, fits[best].mapping)


def likeness_of_stills(ours: np.ndarray, theirs: np.ndarray, mapping: np.ndarray) -> float:
    """The correlation of the agreeing part of two small grey pictures, on a grid that is twice as fine.

    Two photos of one building agree on the usual grid. But parallax, light and passers-by change their fine detail.
    """
    if (overlap := Overlap.of(mapping, ours.shape, theirs.shape, 4 * CELLS, CONTAINED)) is None:
        return 0
    overlap = overlap.improved([(ours, theirs)])
    own, stored = overlap.details([ours], True), overlap.details([theirs], False)
    agreeing, _, share = overlap.agreement(own, stored)
    return float(similarities(own[:, agreeing], stored[:, agreeing])[0, 0]) if share > UNCOVERED else 0


def similarity_in_place(one: np.ndarray, other: np.ndarray) -> float:
    """The correlation of two small frames of one video, as they are."""
    if (overlap := Overlap.of(np.eye(3), one.shape, other.shape)) is None:
        return 0
    return float(similarities(overlap.details([one], True), overlap.details([other], False))[0, 0])
