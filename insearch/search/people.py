"""Leaves the people out of an example of a place."""

import dataclasses

import numpy as np

from insearch.channels.base import Target

HEAD = np.array([-0.8, -0.85, 0.8, 0.6])
BODY = np.array([-1.6, 0.5, 1.6, 8])
"""Boxes round the middle of a face, in its widths and heights."""
LEAST_LEFT = 0.15
"""A target of which less would be left is taken whole: it is a poster or a statue, say, and not a place behind one."""


def without_people(target: Target, faces: np.ndarray) -> Target:
    """`faces` are boxes in displayed pixels. A mask is the user's own choice, and stands."""
    if not len(faces) or target.mask is not None:
        return target
    middles, sides = np.tile(faces[:, :2] + faces[:, 2:], 2) / 2, np.tile(faces[:, 2:] - faces[:, :2], 2)
    hidden = dataclasses.replace(target, hidden=np.concatenate([middles + HEAD * sides, middles + BODY * sides]))
    x1, y1, x2, y2 = target.box or (0, 0, *target.whole.size)
    points = np.stack(np.meshgrid(np.linspace(x1, x2, 32, False), np.linspace(y1, y2, 32, False)), -1).reshape(-1, 2)
    return hidden if hidden.contains(points).mean() >= LEAST_LEFT else target
