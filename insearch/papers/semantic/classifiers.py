"""Section 2.2's classifiers: a linear SVM for each long feature, the composite-kernel SVM, and their late fusion."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from insearch.analysis.concepts.base import average_precision
from insearch.papers import needed
from insearch.papers.semantic.nine import SIZES

FEATURES = ("dss", "doss", "olbp", "9f")
"""The paper's names for dense SIFT and opponent SIFT as super-vectors, OLBP, and the nine features of `nine.py`."""
COST = 10.0
"""The SVMs' penalty C."""
FOLDS = 5
"""The folds of the cross-validation that gives the held-out decisions."""


def sklearn(module: str) -> Any:
    return needed(f"sklearn.{module}", "a concept of preset orange2013-concepts")


def squared_distances(some: np.ndarray, others: np.ndarray) -> list[np.ndarray]:
    """The squared distances between two sets of rows, in each of the nine features."""
    bounds = np.cumsum(list(SIZES.values()))[:-1]
    pairs = zip(np.split(some, bounds, axis=1), np.split(others, bounds, axis=1), strict=True)
    return [((a * a).sum(axis=1)[:, None] + (b * b).sum(axis=1) - 2 * a @ b.T).clip(0) for a, b in pairs]


def composite_kernel(distances: Sequence[np.ndarray], widths: np.ndarray) -> np.ndarray:
    """The mean of a Gaussian kernel for each feature. A width is the feature's mean squared distance in training."""
    return np.mean([np.exp(-one / width) for one, width in zip(distances, widths, strict=True)], axis=0)


class Svm(NamedTuple):
    """A row's decision is its kernel values with the `support` rows @ duals + bias."""

    support: np.ndarray
    duals: np.ndarray
    bias: float

    @classmethod
    def fit(cls, kernel: np.ndarray, is_right: np.ndarray, rows: np.ndarray) -> "Svm":
        """Fit an SVM to `rows`. The linear ones use a kernel too, since examples are far fewer than dimensions."""
        machine = sklearn("svm").SVC(C=COST, kernel="precomputed", class_weight="balanced")
        machine.fit(kernel[np.ix_(rows, rows)], is_right[rows])
        return cls(rows[machine.support_], machine.dual_coef_[0].astype(np.float32), float(machine.intercept_[0]))


def held_out(kernel: np.ndarray, is_right: np.ndarray, shots: np.ndarray) -> np.ndarray:
    """Each row's decision by an SVM that hasn't seen its shot."""
    folds, decisions = np.zeros(len(shots), int), np.zeros(len(shots))
    for side in (is_right, ~is_right):
        folds[side] = np.unique(shots[side], return_inverse=True)[1]
    folds %= min(FOLDS, folds[is_right].max() + 1)
    for fold in np.unique(folds):
        svm = Svm.fit(kernel, is_right, np.flatnonzero(folds != fold))
        decisions[folds == fold] = kernel[np.ix_(folds == fold, svm.support)] @ svm.duals + svm.bias
    return decisions


def late_fusion(decisions: np.ndarray, trained: np.ndarray, is_right: np.ndarray, weights: str) -> np.ndarray:
    """Log odds from a column of `decisions` for each classifier, by their held-out ones on the `trained` rows.

    The columns are standardised, and weighed by LIBLINEAR's logistic regression or each by its own average precision.
    """
    mean, deviation = trained.mean(axis=0), trained.std(axis=0) + 1e-9
    decisions, trained = (decisions - mean) / deviation, (trained - mean) / deviation
    if weights == "map":
        shares = map_weights(trained, is_right)[:, None]
        decisions, trained = decisions @ shares, trained @ shares
    regression = sklearn("linear_model").LogisticRegression(solver="liblinear", intercept_scaling=10, random_state=0)
    regression.fit(trained, is_right)
    # With a handful of examples, a weight can be negative by chance, and would turn a classifier on its head.
    return decisions @ regression.coef_[0].clip(1e-3) + regression.intercept_[0]


def map_weights(trained: np.ndarray, is_right: np.ndarray) -> np.ndarray:
    precisions = np.array([average_precision(column, is_right) for column in trained.T])
    return precisions / precisions.sum()


def reranked(scores: np.ndarray, detections: np.ndarray, weight: float) -> np.ndarray:
    """The third run: a shot's highest detection, if it is positive, is added to its score."""
    return scores + weight * np.maximum(detections, 0)
