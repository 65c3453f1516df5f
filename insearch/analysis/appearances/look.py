"""What a target looks like, and what it must not be taken for.

A ridge regression on the cells' vectors tells the target from its surroundings, as in discriminative trackers, and
gives a heat map from which the box is read. It is fitted to the examples, to what has been seen since and to the last
few frames in equal parts, so that it adapts and can't drift far. Whether a box holds the very same thing is judged
apart from that, by the nearest neighbours of its cells among those that are remembered.
"""

import dataclasses
import functools
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from insearch.analysis.appearances.views import View

RIDGE = 1.5e-3
"""The penalty on the weights, beside a mean squared error of 1 for each of the three parts."""
SEEN_VIEWS, RECENT_VIEWS = 50, 4
"""The moving averages of what has been seen, and of the last frames, span about so many views."""
REMEMBERED = 1500
"""The most cells that are kept of the target since the examples, and of other things."""
FINE = 4
"""Boxes are read from the heat map enlarged by this factor."""
EDGE_HEAT = 0.5
"""A box takes in what is hotter than this share of its own heat."""


class Sighting(NamedTuple):
    """A box that may hold the target, and how well it does."""

    view: View
    box: np.ndarray
    heat: float
    """The mean of the heat map within the box: about 0 on the background, and near 1 on the target."""
    likeness: float
    """The mean cosine of its cells to the nearest remembered cells of the target."""
    rival: float
    """The same, to those of other things."""


class Moments(NamedTuple):
    """A moving average of the normal equations of a regression."""

    count: int = 0
    gram: np.ndarray = np.zeros((1, 1), np.float32)
    moment: np.ndarray = np.zeros(1, np.float32)

    def with_view(self, view: View, labels: np.ndarray, span: float) -> "Moments":
        # The target and the rest weigh about the same, however small the target is in the view.
        labels = labels.ravel()
        weights = (labels / max(labels.sum(), 4) + (1 - labels) / max((1 - labels).sum(), 4)) / 2
        rows, share = _rows(view) * np.sqrt(weights)[:, None], 1 / min(self.count + 1, span)
        gram = (1 - share) * self.gram + share * (rows.T @ rows)
        return Moments(self.count + 1, gram, (1 - share) * self.moment + share * (labels * np.sqrt(weights)) @ rows)


@dataclass(frozen=True)
class Look:
    """Learning gives a new `Look`, so what was learned from a track that proves wrong is simply dropped."""

    examples: Moments = field(default_factory=Moments)
    seen: Moments = field(default_factory=Moments)
    recent: Moments = field(default_factory=Moments)
    shown: tuple[np.ndarray, ...] = ()
    """The target's cells in each view of an example."""
    own: tuple[np.ndarray, ...] = ()
    """Its cells in the views since then."""
    others: tuple[np.ndarray, ...] = ()
    last: tuple[np.ndarray, ...] = ()
    """Its cells in the latest frame of the track that is being followed."""

    def with_example(self, view: View, labels: np.ndarray) -> "Look":
        """`labels` has the share of each cell that the target covers."""
        own, others = _cells(view, labels)
        examples = self.examples.with_view(view, labels, np.inf)
        return dataclasses.replace(self, examples=examples, shown=(*self.shown, own), others=_kept(self.others, others))

    def with_view(self, view: View, box: np.ndarray | None) -> "Look":
        """Remember a view that has the target in `box`, or doesn't have it."""
        labels = np.zeros(view.vectors.shape[:2], np.float32) if box is None else view.cover(box)
        own, others = _cells(view, labels, self.heat(view))
        seen = self.seen.with_view(view, labels, SEEN_VIEWS)
        return dataclasses.replace(self, seen=seen, own=_kept(self.own, own), others=_kept(self.others, others))

    def with_latest(self, sighting: Sighting) -> "Look":
        labels = sighting.view.cover(sighting.box)
        recent = self.recent.with_view(sighting.view, labels, RECENT_VIEWS)
        return dataclasses.replace(self, recent=recent, last=_cells(sighting.view, labels)[:1])

    def without_latest(self) -> "Look":
        return dataclasses.replace(self, recent=Moments(), last=())

    @functools.cached_property
    def _weights(self) -> np.ndarray:
        from scipy.linalg import cho_factor, cho_solve

        parts = [part for part in (self.examples, self.seen, self.recent) if part.count]
        gram = np.sum([part.gram for part in parts], axis=0)
        gram[np.diag_indices_from(gram)] += RIDGE * len(parts)
        factor = cho_factor(gram.T, overwrite_a=True, check_finite=False)
        return cho_solve(factor, np.sum([part.moment for part in parts], axis=0), check_finite=False)

    def heat(self, view: View) -> np.ndarray:
        return (view.vectors @ self._weights[:-1] + self._weights[-1]).clip(0, 1)

    def locate(self, view: View, expected: np.ndarray, stiffness: float) -> Sighting:
        """The best box near the `expected` one. `stiffness` is how dearly a change of place and of size is paid for."""
        import cv2

        heat = cv2.resize(self.heat(view), None, fx=FINE, fy=FINE, interpolation=cv2.INTER_LINEAR)
        origin, pitch = np.tile(view.window[:2], 2), np.tile(view.pitch, 2) / FINE
        box = _fitted(heat, (expected - origin) / pitch, stiffness)
        return self.judge(view, origin + box * pitch)

    def judge(self, view: View, box: np.ndarray) -> Sighting:
        cover = view.cover(box)
        weights = (cover * self.heat(view).clip(0.01))[cover > 0]
        cells, shares = view.vectors[cover > 0], weights / weights.sum()
        likeness, rival = (
            float(shares @ (cells @ np.concatenate([cells[:0], *known]).T).max(axis=1, initial=0))
            for known in (self.shown + self.own + self.last, self.others)
        )
        return Sighting(view, box, float(weights.sum() / cover.sum()), likeness, rival)

    def peaks(self, view: View, sides: np.ndarray, count: int) -> list[tuple[float, np.ndarray]]:
        """The hottest boxes of about these sides that don't overlap, each after its mean heat."""
        import cv2

        extent = (sides / view.pitch * FINE * 0.8).clip(1).astype(int)
        heat = cv2.blur(cv2.resize(self.heat(view), None, fx=FINE, fy=FINE), extent.tolist())
        found = []
        for _ in range(count):
            _, best, _, place = cv2.minMaxLoc(heat)
            middle = view.window[:2] + (np.array(place) + 0.5) * view.pitch / FINE
            found.append((best, np.concatenate([middle - sides / 2, middle + sides / 2])))
            cv2.rectangle(heat, (place - extent).tolist(), (place + extent).tolist(), 0, cv2.FILLED)
        return [(best, box) for best, box in found if best > 0]


def _rows(view: View) -> np.ndarray:
    """The cells' vectors, with a constant for the regression's intercept."""
    vectors = view.vectors.reshape(-1, view.vectors.shape[2])
    return np.hstack([vectors, np.ones((len(vectors), 1), np.float32)])


def _cells(view: View, labels: np.ndarray, heat: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The cells on the target, and those off it. Of the latter, only the ones with some `heat` are worth keeping."""
    others = labels < 0.05 if heat is None else (labels < 0.05) & (heat > 0.25)
    return view.vectors[labels > max(labels.max() / 2, 0.05)], view.vectors[others]


def _kept(known: tuple[np.ndarray, ...], new: np.ndarray) -> tuple[np.ndarray, ...]:
    """When the memory is full, every other cell is forgotten, so that older views thin out and don't vanish."""
    cells = np.concatenate([*known, new])
    return (cells[::2].copy() if len(cells) > REMEMBERED else cells,)


def _fitted(heat: np.ndarray, expected: np.ndarray, stiffness: float) -> np.ndarray:
    """Move a box to the hottest place near it, and then each pair of its edges to where the heat falls off."""
    import cv2

    size = np.array(heat.shape[::-1])
    sides, middle = (expected[2:] - expected[:2]).clip(2, size), (expected[:2] + expected[2:]) / 2
    means = cv2.blur(heat, np.rint(sides).astype(int).tolist(), borderType=cv2.BORDER_CONSTANT)
    across, down = (np.square(np.arange(size[axis]) + 0.5 - middle[axis]) / sides.prod() for axis in (0, 1))
    place = np.unravel_index((means * np.exp(-stiffness * np.add.outer(down, across))).argmax(), means.shape)
    middle, gains = np.array(place[::-1]) + 0.5, heat - max(EDGE_HEAT * means[place] + 0.1, 0.3)
    box = np.rint([middle - sides / 2, middle + sides / 2]).clip(0, size).astype(int)
    before = box.copy()
    for axis in (0, 1, 0, 1):
        profile = (gains.T if axis else gains)[slice(*box[:, 1 - axis])].mean(axis=0)
        sums, edges = np.append(0, profile.cumsum()) / sides[axis], np.arange(size[axis] + 1)
        low, high = (stiffness * np.square((edges - edge) / sides[axis]) for edge in before[:, axis])
        merits = np.where(edges[:, None] + 2 <= edges, (sums - high) - (sums + low)[:, None], -np.inf)
        box[:, axis] = np.unravel_index(merits.argmax(), merits.shape)
    return box.ravel().astype(float)
