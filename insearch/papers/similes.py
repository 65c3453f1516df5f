"""Simile classifiers (Kumar et al., 2009): a face as how much each of its parts is like that of reference people."""

from typing import NamedTuple, Self

import numpy as np

from insearch.models.faces.alignment import as_complex, similarity
from insearch.models.pictures import cut_out
from insearch.papers import needed
from insearch.papers.lbp import CODES, UNIFORM, UNIFORM_BIN

LEFT_EYE, RIGHT_EYE, NOSE, LEFT_CORNER, RIGHT_CORNER = range(5)
COMPONENTS = {
    "face": ((LEFT_EYE, RIGHT_EYE, NOSE, LEFT_CORNER, RIGHT_CORNER), -4, 88),
    "forehead": ((LEFT_EYE, RIGHT_EYE), -22, 56),
    "eyes": ((LEFT_EYE, RIGHT_EYE), 0, 60),
    "left brow": ((LEFT_EYE,), -10, 36),
    "right brow": ((RIGHT_EYE,), -10, 36),
    "left eye": ((LEFT_EYE,), 2, 30),
    "right eye": ((RIGHT_EYE,), 2, 30),
    "nose": ((NOSE,), -3, 38),
    "left cheek": ((LEFT_EYE, LEFT_CORNER), 4, 40),
    "right cheek": ((RIGHT_EYE, RIGHT_CORNER), 4, 40),
    "mouth": ((LEFT_CORNER, RIGHT_CORNER), 0, 44),
    "chin": ((LEFT_CORNER, RIGHT_CORNER), 12, 56),
}
"""The landmarks that each is centred on, how far below them, and its side, in pixels of the 112-pixel template."""
CELLS, CELL = 3, 12
"""A component is described in CELLS by CELLS cells of CELL pixels. Its SIDE adds the border that LBP needs."""
SIDE = CELLS * CELL + 2
BINS = CELLS * CELLS * UNIFORM
BLOCKS = 3 * len(COMPONENTS)
"""A block is one low-level descriptor of one component."""
RIDGE = 1.0
"""The least-squares SVMs' penalty, as a share of the mean eigenvalue of a block's scatter matrix."""
NEGATIVES = 50
"""How many reference faces are the negatives of each query's SVM."""


def components(pixels: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """A face's grey components as uint8 (12, SIDE, SIDE). Each has the face's size and lean, around its landmarks."""
    import cv2

    scale, points, parts = complex(similarity(landmarks)[0]), as_complex(landmarks), []
    for anchors, below, side in COMPONENTS.values():
        centre, step = points[list(anchors)].mean() + 1j * below * scale, scale * side / SIDE
        parts.append(cut_out(pixels, step, centre - step * (SIDE - 1) / 2 * (1 + 1j), SIDE))
    return np.array([cv2.cvtColor(part, cv2.COLOR_RGB2GRAY) for part in parts])


def low_level(parts: np.ndarray) -> np.ndarray:
    """uint8 (3 * parts, BINS): 255 times the roots of histograms, which are padded with zeros.

    They are uniform LBP in 3 x 3 cells, all 256 patterns over the whole part ("global"), and uniform LBP of the
    gradient's length in 3 x 3 cells.
    """
    slopes = np.hypot(*np.gradient(parts.astype(np.float32), axis=(1, 2)))
    plain, of_slopes = _patterns(parts), _patterns((16 * slopes).astype(np.int32))
    blocks = np.zeros((3, len(parts), BINS))
    blocks[0], blocks[2] = (_histograms(UNIFORM_BIN[one], CELLS, UNIFORM) for one in (plain, of_slopes))
    blocks[1, :, :CODES] = _histograms(plain, 1, CODES)
    return (255 * np.sqrt(blocks)).round().astype(np.uint8).reshape(-1, BINS)


def _patterns(parts: np.ndarray) -> np.ndarray:
    codes = needed("skimage.feature", "LBP").local_binary_pattern(parts.reshape(-1, SIDE), 8, 1)
    return codes.reshape(parts.shape)[:, 1:-1, 1:-1].astype(np.intp)


def _histograms(codes: np.ndarray, cells: int, bins: int) -> np.ndarray:
    count, side, _ = codes.shape
    along = np.arange(side) * cells // side
    places = (np.arange(count)[:, None, None] * cells + along[:, None]) * cells + along
    counts = np.bincount((places * bins + codes).ravel(), minlength=count * cells * cells * bins)
    return counts.reshape(count, -1) / (side // cells) ** 2


class Similes(NamedTuple):
    """Linear classifiers, each of one block and one reference person. Their outputs have variance 1."""

    blocks: np.ndarray
    weights: np.ndarray
    """The classifiers' weights, of shape (classifiers, BINS)."""
    biases: np.ndarray
    negatives: np.ndarray
    """Outputs for faces of the reference people, as they would be for strangers: each was left out of the training."""

    @classmethod
    def train(cls, faces: np.ndarray, people: np.ndarray, most: int) -> Self:
        """The `most` that best tell their person from the rest, when each of `faces` (n, BLOCKS, BINS) is held out.

        They are least-squares SVMs, since one factorisation then gives every person's, and every held-out output.
        """
        own = people[:, None] == np.unique(people)
        turns = own.cumsum(axis=0)[own]  # so that the negatives are of as many people as can be
        negatives = np.argsort(turns, kind="stable")[:NEGATIVES]
        fits = []
        for block in range(faces.shape[1]):
            weights, biases, held_out = _least_squares(faces[:, block].astype(float), own.astype(float))
            spreads = held_out.std(axis=0).clip(1e-12)
            merits = (held_out * own).sum(axis=0) / own.sum(axis=0) / spreads
            columns = np.full(own.shape[1], block), (weights / spreads).T, biases / spreads
            fits.append((merits, *columns, (held_out[negatives] / spreads).T))
        merits, blocks, *values = map(np.concatenate, zip(*fits, strict=True))
        best = np.sort(np.argsort(-merits, kind="stable")[:most])
        weights, biases, outputs = (one[best].astype(np.float32) for one in values)
        return cls(blocks[best], weights, biases, outputs.T.copy())

    def describe(self, faces: np.ndarray) -> np.ndarray:
        """The high-level descriptor of each of `faces` (n, BLOCKS, BINS)."""
        outputs = np.empty((len(faces), len(self.blocks)), np.float32)
        for block in np.unique(self.blocks):
            own = self.blocks == block
            outputs[:, own] = faces[:, block] @ self.weights[own].T
        return outputs + self.biases


def _least_squares(features: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Ridge regression of the centred targets: weights, biases, and each row's output without it in the training."""
    mean = features.mean(axis=0)
    features, targets = features - mean, targets - targets.mean(axis=0)
    scatter = features.T @ features
    scatter += RIDGE * max(scatter.trace() / np.count_nonzero(mean), 1) * np.eye(len(scatter))
    solved = np.linalg.solve(scatter, features.T)
    weights, leverages = solved @ targets, np.einsum("ij,ji->i", features, solved)[:, None] + 1 / len(features)
    return weights, -mean @ weights, (features @ weights - leverages * targets) / (1 - leverages)
