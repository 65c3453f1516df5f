"""What a target looks like, and what it must not be taken for.

Two models give each cell of a view its heat, from which the box is read. One is a ridge regression that tells the
target from its surroundings, as in discriminative trackers. It is fitted to the examples, to what has been seen since
and to the last few frames in equal parts, so that it adapts and can't drift far. The other compares the cell's nearest
neighbours among the remembered cells of the target and of other things, which parts a person from the one beside them.
"""

import dataclasses
import functools
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from insearch.analysis.appearances.views import View

RIDGE = 3e-4
"""The penalty on the weights, beside a mean squared error of 1 for each of the three parts."""
SEEN_VIEWS, RECENT_VIEWS = 50, 4
"""The moving averages of what has been seen, and of the last frames, span about so many views."""
REMEMBERED = 1200
"""The most cells that are kept of the target since the examples, and of other things."""
FINE = 4
"""Boxes are read from the heat map enlarged by this factor."""
EDGE_HEAT, LEAST_HEAT = 0.5, 0.15
"""A box takes in what is hotter than this share of its own heat, and than this least heat."""
LEAD, SOFTNESS = 0.02, 0.05
"""In cosines: by how much a cell must be nearer to the target for even odds, and the scale of the log odds."""
SUPPLE = 0.3
"""Moving an edge of a box costs this share of what moving the whole box does."""
THIN_HEAT, THIN_GAIN = 0.72, 2.0
"""A spot with more than this heat counts so many times for its whole row or column, so that a box takes in limbs."""
AGREEMENT = (0.3, 0.6)
"""Between these heats, a cell within a box goes from being learned as something else to being the target."""
AFFINITY = 0.08
"""The temperature, in cosines, with which labels spread between the cells of one view."""


class Sighting(NamedTuple):
    """A box that may hold the target, and how well it does."""

    view: View
    box: np.ndarray
    heat: float
    """The mean heat within the box, from 0 to 1. In both means a cell weighs as much as its heat."""
    likeness: float
    """The mean cosine of its cells to the nearest remembered cells of the target."""
    heats: np.ndarray
    """The heat of each cell of the view."""

    @property
    def sureness(self) -> float:
        """About 0.8 for the target, and 0.5 for another thing of its kind, with a backbone."""
        return self.likeness + self.heat - 0.7


class Moments(NamedTuple):
    """A moving average of the normal equations of a regression."""

    views: int = 0
    gram: np.ndarray = np.zeros((1, 1), np.float32)
    moment: np.ndarray = np.zeros(1, np.float32)

    def with_view(self, view: View, labels: np.ndarray, others: np.ndarray, span: float) -> "Moments":
        # The target and the rest weigh about the same, however small the target is in the view.
        labels = labels.ravel()
        rest = (1 - labels) * others.ravel()
        weights = (labels / max(labels.sum(), 4) + rest / max(rest.sum(), 4)) / 2
        rows, share = _rows(view) * np.sqrt(weights)[:, None], 1 / min(self.views + 1, span)
        gram = (1 - share) * self.gram + share * (rows.T @ rows)
        return Moments(self.views + 1, gram, (1 - share) * self.moment + share * (labels * np.sqrt(weights)) @ rows)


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
    beside: tuple[np.ndarray, ...] = ()
    """The cells round the target in the latest frame of the track that is being followed."""

    def with_example(self, view: View, labels: np.ndarray) -> "Look":
        """`labels` has the share of each cell that the target covers."""
        mask = _segmented(view, labels)
        own, others = _own_cells(view, mask), view.vectors[labels == 0]
        examples = self.examples.with_view(view, mask, mask < 1, np.inf)
        return dataclasses.replace(self, examples=examples, shown=(*self.shown, own), others=_kept(self.others, others))

    def with_sighting(self, sighting: Sighting) -> "Look":
        view, (mask, others) = sighting.view, self._labels(sighting)
        return dataclasses.replace(
            self,
            seen=self.seen.with_view(view, mask, others, SEEN_VIEWS),
            own=_kept(self.own, _own_cells(view, mask)),
            others=_kept(self.others, view.vectors[others & (self._regression(view) > LEAST_HEAT)]),
        )

    def with_rival(self, view: View, box: np.ndarray) -> "Look":
        """Remember that a view has something else, except where it takes in the target's `box`."""
        others = view.cover(box) == 0
        return dataclasses.replace(
            self,
            seen=self.seen.with_view(view, np.zeros(others.shape, np.float32), others, SEEN_VIEWS),
            others=_kept(self.others, view.vectors[others & (self._regression(view) > LEAST_HEAT)]),
        )

    def with_latest(self, sighting: Sighting) -> "Look":
        view, (mask, others) = sighting.view, self._labels(sighting)
        recent = self.recent.with_view(view, mask, others, RECENT_VIEWS)
        return dataclasses.replace(self, recent=recent, beside=(view.vectors[others],))

    def without_latest(self) -> "Look":
        return dataclasses.replace(self, recent=Moments(), beside=())

    def _labels(self, sighting: Sighting) -> tuple[np.ndarray, np.ndarray]:
        """How far each cell is to be learned as the target, and which are to be learned as something else.

        A box is never exact, so a cell is learned only where the box and the look agree. Otherwise a part of the
        target that one box missed would be lost for good, and what one box took in would be followed from then on.
        """
        cover, heats = sighting.view.cover(sighting.box), sighting.heats
        mask = _segmented(sighting.view, cover) * np.interp(heats, AGREEMENT, (0, 1)).astype(np.float32)
        is_foreign = _nearest(sighting.view, self.shown) < _nearest(sighting.view, self.others)
        return mask, is_foreign & ((cover == 0) | (heats < AGREEMENT[0]))

    @functools.cached_property
    def _weights(self) -> np.ndarray:
        from scipy.linalg import cho_factor, cho_solve

        parts = [part for part in (self.examples, self.seen, self.recent) if part.views]
        gram = np.sum([part.gram for part in parts], axis=0)
        gram[np.diag_indices_from(gram)] += RIDGE * len(parts)
        factor = cho_factor(gram.T, overwrite_a=True, check_finite=False)
        return cho_solve(factor, np.sum([part.moment for part in parts], axis=0), check_finite=False)

    def _regression(self, view: View) -> np.ndarray:
        return (view.vectors @ self._weights[:-1] + self._weights[-1]).clip(0, 1)

    def _maps(self, view: View) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's heat, and its cosine to the nearest cell of the target."""
        own, other = (_nearest(view, known) for known in (self.shown + self.own, self.others + self.beside))
        return (self._regression(view) + 1 / (1 + np.exp((other + LEAD - own) / SOFTNESS))) / 2, own

    def locate(self, view: View, expected: np.ndarray, stiffness: float) -> Sighting:
        """The best box near the `expected` one. `stiffness` is how dearly a change of place and of size is paid for."""
        import cv2

        heat, cosines = self._maps(view)
        origin, pitch = np.tile(view.window[:2], 2), np.tile(view.pitch, 2) / FINE
        box = _fitted(cv2.resize(heat, None, fx=FINE, fy=FINE), (expected - origin) / pitch, stiffness)
        return _sighting(view, origin + box * pitch, heat, cosines)

    def judge(self, view: View, box: np.ndarray) -> Sighting:
        return _sighting(view, box, *self._maps(view))

    def peaks(self, view: View, sides: np.ndarray, count: int) -> list[tuple[float, np.ndarray]]:
        """The hottest boxes of about these sides that don't overlap, each after its mean heat."""
        import cv2

        extent = (sides / view.pitch * FINE * 0.8).clip(1).astype(int)
        heat = cv2.blur(cv2.resize(self._regression(view), None, fx=FINE, fy=FINE), extent.tolist())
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


def _nearest(view: View, known: tuple[np.ndarray, ...]) -> np.ndarray:
    vectors = view.vectors.reshape(-1, view.vectors.shape[2])
    return np.max([(vectors @ part.T).max(axis=1, initial=0) for part in known], axis=0).reshape(view.vectors.shape[:2])


def _sighting(view: View, box: np.ndarray, heat: np.ndarray, cosines: np.ndarray) -> Sighting:
    cover = view.cover(box) + 1e-9
    weights = cover * heat.clip(0.01)
    mean_heat, likeness = (float(np.average(one, weights=weights)) for one in (heat, cosines))
    return Sighting(view, box, mean_heat, likeness, heat)


def _segmented(view: View, labels: np.ndarray) -> np.ndarray:
    """Labels without the background that a box takes in, whose cells are most like those outside the box.

    Otherwise the background would be learned as the target, and a track would stay on it when the target moves off.
    """
    vectors, inside = view.vectors.reshape(labels.size, -1), labels.ravel()
    if not inside.any():
        return labels
    cosines = vectors @ vectors.T - 2 * np.eye(labels.size, dtype=np.float32)
    affinities = np.exp((cosines - cosines.max(axis=1, keepdims=True)) / AFFINITY)
    affinities /= affinities.sum(axis=1, keepdims=True)
    spread = affinities @ (affinities @ inside * (inside > 0.05))
    spread /= max(np.quantile(spread[inside >= inside.max() / 2], 0.8), 1e-6)
    return labels * np.interp(spread, (0.2, 0.6), (0, 1)).astype(np.float32).reshape(labels.shape)


def _own_cells(view: View, mask: np.ndarray) -> np.ndarray:
    return view.vectors[mask > max(mask.max() / 2, 0.05)]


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
    middle, edge = np.array(place[::-1]) + 0.5, max(EDGE_HEAT * means[place], LEAST_HEAT)
    box = np.rint([middle - sides / 2, middle + sides / 2]).clip(0, size).astype(int)
    before = box.copy()
    for axis in (0, 1, 0, 1):
        band = (heat.T if axis else heat)[slice(*box[:, 1 - axis])]
        profile = band.mean(axis=0) - edge + THIN_GAIN * (band.max(axis=0) - THIN_HEAT).clip(0)
        sums, edges = np.append(0, profile.cumsum()) / sides[axis], np.arange(size[axis] + 1)
        low, high = (stiffness * SUPPLE * np.square((edges - edge) / sides[axis]) for edge in before[:, axis])
        merits = np.where(edges[:, None] + 2 <= edges, (sums - high) - (sums + low)[:, None], -np.inf)
        box[:, axis] = np.unravel_index(merits.argmax(), merits.shape)
    return box.ravel().astype(float)
