"""Section 3: a deformable part model from boxes, by a latent SVM, with its threshold set on the training pictures."""

from collections.abc import Sequence

import cv2
import numpy as np

from insearch.papers.semantic.classifiers import sklearn
from insearch.papers.semantic.dpm import CELL, DEPTH, PART, Component, Level, detect

Levels = Sequence[Level]
Boxed = tuple[Levels, np.ndarray]
"""A picture's pyramid, and one box in it."""

MOST_COMPONENTS, BOXES_A_COMPONENT = 3, 15
"""A model has a component for every so many boxes, up to the most."""
ROOT_CELLS = (12, 36)
"""The least and the greatest area of a root filter, in cells."""
PARTS = 6
ROUNDS = 2
"""How often the windows are chosen and the SVM is fitted, first without parts and then again with them."""
OVERLAP = 0.65
"""The intersection over union from which a window counts as lying on a box."""
MINED = 2
"""How many hard negatives each level of a counter-example gives in a round."""
COST = 0.1
"""The SVM's penalty C."""
LEAST_COST = 0.04
"""The least weight of a part's squared displacement, so that no part moves for free."""


def train(boxed: Sequence[Boxed], wrong: Sequence[Levels], side: int) -> list[Component]:
    """A component for each group of boxes of like shape. Half of the `wrong` pictures only set the threshold."""
    boxed = sorted(boxed, key=lambda one: _aspect(one[1]))
    groups = np.array_split(np.arange(len(boxed)), np.clip(len(boxed) // BOXES_A_COMPONENT, 1, MOST_COMPONENTS))
    components = [_component([boxed[at] for at in group], wrong[::2], side) for group in groups]
    scores = (np.array([detect(components, one)[0] for one in some]) for some in ([one for one, _ in boxed], wrong))
    bar = threshold(*scores)
    return [one._replace(bias=one.bias - np.float32(bar)) for one in components]


def threshold(right: np.ndarray, wrong: np.ndarray) -> float:
    """The threshold with the best F-score, chosen among the scores of the wrong pictures."""
    bars = wrong[np.isfinite(wrong)]
    found, false = ((one[:, None] > bars).sum(axis=0) for one in (right, wrong))
    return float(bars[np.lexsort((bars, found / (len(right) + found + false)))[-1]]) if len(bars) else 0.0


def overlaps(boxes: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Intersection over union."""
    both = (np.minimum(boxes[..., 2:], box[2:]) - np.maximum(boxes[..., :2], box[:2])).clip(0).prod(axis=-1)
    return both / ((boxes[..., 2:] - boxes[..., :2]).prod(axis=-1) + (box[2:] - box[:2]).prod() - both)


def _aspect(box: np.ndarray) -> float:
    return float((box[2] - box[0] + 1e-3) / (box[3] - box[1] + 1e-3))


def _component(boxed: Sequence[Boxed], wrong: Sequence[Levels], side: int) -> Component:
    aspect = np.clip(np.median([_aspect(box) for _, box in boxed]), 1 / 6, 6)
    area = np.clip(np.quantile([(box[2:] - box[:2]).prod() for _, box in boxed], 0.2) * (side / CELL) ** 2, *ROOT_CELLS)
    shape = [int(np.clip(round((area * aspect**sign) ** 0.5), PART // 2, 10)) for sign in (-1, 1)]
    empty = np.empty((0, PART, PART, DEPTH), np.float32), np.empty((0, 2), int), np.empty((0, 4), np.float32)
    model = Component(np.zeros((*shape, DEPTH), np.float32), *empty, np.zeros(1, np.float32))
    root = np.mean([window for one in boxed for window in _best_on(model, *one)], axis=0).reshape(model.root.shape)
    return _refined(_with_parts(_refined(model._replace(root=root - root.mean()), boxed, wrong)), boxed, wrong)


def _refined(model: Component, boxed: Sequence[Boxed], wrong: Sequence[Levels]) -> Component:
    against = []
    for _ in range(ROUNDS):
        against += [window for levels in wrong for window in _hardest(model, levels)]
        model = _fitted(model, [window for one in boxed for window in _best_on(model, *one)], against)
    return model


def _with_parts(model: Component) -> Component:
    """Parts start as the root at twice the resolution, where that has the most positive weight."""
    fine = cv2.resize(model.root, None, fx=2, fy=2, interpolation=cv2.INTER_LINEAR) / 4
    energy, anchors = (np.maximum(fine, 0) ** 2).sum(axis=2), []
    for _ in range(min(PARTS, energy.size // PART**2)):
        sums = np.lib.stride_tricks.sliding_window_view(energy, (PART, PART)).sum(axis=(2, 3))
        anchors.append(np.unravel_index(sums.argmax(), sums.shape))
        energy[tuple(slice(at, at + PART) for at in anchors[-1])] = 0
    parts = np.array([fine[y : y + PART, x : x + PART] for y, x in anchors])
    costs = np.tile(np.array([0, 0, LEAST_COST, LEAST_COST], np.float32), (len(anchors), 1))
    return model._replace(parts=parts, anchors=np.array(anchors), costs=costs)


def _best_on(model: Component, levels: Levels, box: np.ndarray) -> list[np.ndarray]:
    """The features of the best window among those that fit a box, and of the one that fits it best."""
    choices: list[list[tuple[float, Level, int, int]]] = [[], []]
    for level, scores in model.scores(levels):
        fits = overlaps(model.boxes(level, *np.indices(scores.shape)), box)
        for choice, merits in zip(choices, (np.minimum(fits, OVERLAP) * 1e3 + scores, fits), strict=True):
            y, x = divmod(int(merits.argmax()), merits.shape[1])
            choice.append((merits[y, x], level, y, x))
    return [model.features(*max(choice, key=lambda one: one[0])[1:]) for choice in choices if choice]


def _hardest(model: Component, levels: Levels) -> list[np.ndarray]:
    return [
        model.features(level, *divmod(at, scores.shape[1]))
        for level, scores in model.scores(levels)
        for at in np.argsort(-scores.ravel())[:MINED].tolist()
    ]


def _fitted(model: Component, right: Sequence[np.ndarray], wrong: Sequence[np.ndarray]) -> Component:
    machine = sklearn("svm").LinearSVC(C=COST, class_weight="balanced", intercept_scaling=5, dual=False, tol=1e-3)
    machine.fit(np.array([*right, *wrong]), np.repeat([1, 0], [len(right), len(wrong)]))
    root, parts, costs = np.split(machine.coef_[0].astype(np.float32), np.cumsum([model.root.size, model.parts.size]))
    costs = np.maximum(costs.reshape(-1, 4), np.array([-np.inf, -np.inf, LEAST_COST, LEAST_COST], np.float32))
    bias = machine.intercept_.astype(np.float32)
    return Component(root.reshape(model.root.shape), parts.reshape(model.parts.shape), model.anchors, costs, bias)
