"""Leaves the people out of a place: out of its examples, and out of the hits that are searched with."""

import dataclasses
from collections.abc import Callable

import numpy as np

from insearch.channels.target import Target, within_boxes

HEAD = np.array([-0.8, -0.85, 0.8, 0.6])
BODY = np.array([-1.6, 0.5, 1.6, 8])
"""Boxes round the middle of a face, in its widths and heights."""
LEAST_LEFT = 0.15
"""A target of which less would be left is taken whole: it is a poster or a statue, say, and not a place behind one."""


def figures(faces: np.ndarray) -> np.ndarray:
    """The boxes that people cover, from those of their faces."""
    middles, sides = np.tile(faces[:, :2] + faces[:, 2:], 2) / 2, np.tile(faces[:, 2:] - faces[:, :2], 2)
    return np.concatenate([middles + HEAD * sides, middles + BODY * sides])


def without_people(target: Target, locate: Callable[..., np.ndarray]) -> Target:
    """`locate` gives a picture's faces in displayed pixels. A mask is the user's own choice, and stands."""
    if target.mask is not None or not len(faces := locate(target.whole)):
        return target
    x1, y1, x2, y2 = target.box or (0, 0, *target.whole.size)
    points = np.stack(np.meshgrid(np.linspace(x1, x2, 32, False), np.linspace(y1, y2, 32, False)), -1).reshape(-1, 2)
    hidden = figures(faces)
    return (
        target if within_boxes(points, hidden).mean() > 1 - LEAST_LEFT else dataclasses.replace(target, hidden=hidden)
    )
