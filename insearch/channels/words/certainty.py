"""How far a verdict of spatial verification is believed. Edges, watermarks and shared letters fit a homography too."""

from typing import NamedTuple

import numpy as np

from insearch.native.geometry import UNITS

LEAST_SPREAD = 0.05
"""Inliers must spread over this share of the shorter side that both pictures show, or they may be a watermark."""
LEAST_SPREAD_IN_PLACE = 0.11
IN_PLACE = 12
"""Inliers need the larger spread if they lie within IN_PLACE units of where the example has them, as a logo would."""
WHOLE_FRAME = (0.4 * UNITS, 0.8 * UNITS)
"""A target with sides this long may take in such a logo by accident. A smaller box is taken to mean what it holds."""
STRAYS_PER_PATCH = 0.08
"""The `strays` that each of a verdict's `patches` excuses. Other words in the same type have a few letters in place,
each with many inliers, and the rest of the example's letters elsewhere. What is hidden or too small leaves no strays.
"""
JUMBLED_SHARE = 0.2
"""With too many strays, certainty is capped at this share of what is needed. It can still second an expansion."""
NEEDED = 5.0
"""The certainty that a confident hit needs by default."""


class Shape(NamedTuple):
    """Where a view has the target."""

    outline: np.ndarray
    sides: np.ndarray
    window: np.ndarray


def certainty_of(shape: Shape, verdicts: np.ndarray, needed: float) -> np.ndarray:
    """The certainty of each verdict after these checks. A confident hit must reach `needed`."""
    certainty = verdicts["certainty"] * (verdicts["spread"] >= _least_spread(shape, verdicts))
    jumbled = verdicts["strays"] > STRAYS_PER_PATCH * verdicts["patches"]
    return np.where(jumbled, np.minimum(certainty, JUMBLED_SHARE * needed), certainty)


def measures_of(certainty: np.ndarray, needed: float = NEEDED) -> dict[str, np.ndarray]:
    """The verdict's input. The little certainty that jumbled letters keep says nothing for a hit."""
    return {"matches": certainty * (certainty > JUMBLED_SHARE * needed) * (NEEDED / needed)}


def _least_spread(shape: Shape, verdicts: np.ndarray) -> np.ndarray:
    side = shape.sides.min()
    shared = side / np.maximum(side * verdicts["zoom"] / (0.75 * UNITS), 1)  # less in a close-up of one part
    moved = shape.window[:2] + shape.window[2] * verdicts["centres"][:, :2] - verdicts["centres"][:, 2:]
    overlay = (np.hypot(*moved.T) < IN_PLACE) & (np.sort(shape.sides) * shape.window[2] > WHOLE_FRAME).all()
    return shared * np.where(overlay, LEAST_SPREAD_IN_PLACE, LEAST_SPREAD)
