"""A concept over the whole collection: rough odds for all, through the inverted index and the frame vectors, and then
exact ones for a shortlist."""

import functools

import numpy as np

from insearch.analysis.concepts.base import LEAST_CONFIDENCE, ConceptEvidence, Learner, Lesson, sample
from insearch.analysis.concepts.learning import PartsModel, learn
from insearch.analysis.concepts.stored import Responses, SceneFeatures
from insearch.channels.base import Scope
from insearch.channels.evidence import Findings
from insearch.channels.scene.stored import StoredScene
from insearch.native.arrayfile import Arrays
from insearch.native.geometry import UNITS, points_of
from insearch.native.tokens import pitches_of
from insearch.retrieval.greatest import greatest

SHORTLIST = 1000
VOTES = 0.15
"""The weight of the parts' votes beside the frame vector's log odds. A part votes once for each match."""
SURVEY = 64
"""Keyframes from all over the collection that are matched too, to put rough scores on the scale of exact ones."""
SALIENT = 48
REACH, WIDTH = 3.0, 2.4
"""In deviations of the responses' places from a box's centre: how far they count, and how far the box goes."""


class PartsLearner(Learner):
    """Learns a concept from the parts that its examples' tokens share, and from their frame vectors."""

    def __init__(self) -> None:
        self._features = functools.lru_cache(1)(SceneFeatures)

    def edition(self, stored: StoredScene) -> str:
        return self._features(stored).edition

    def learn(self, stored: StoredScene, lesson: Lesson) -> Arrays:
        return learn(self._features(stored), lesson)._asdict()

    def find(self, stored: StoredScene, model: Arrays, scope: Scope) -> ConceptEvidence:
        finder = _Finder(scene := self._features(stored), PartsModel(**model), scope.allowed(stored))
        return ConceptEvidence(scene.documents, finder.odds, finder.explain, confidence=model["confidence"].item())


class _Finder:
    def __init__(self, scene: SceneFeatures, model: PartsModel, allowed: np.ndarray) -> None:
        self._scene, self._model = scene, model
        self._by_frame = scene.frame_products(model.frame_weights) + np.float32(model.bias[0])
        rows, rough = np.flatnonzero(allowed), None
        if len(rows) > SHORTLIST + SURVEY:
            rough = np.where(allowed, self._rough(), -np.inf)
            rows = np.union1d(greatest(rough, SHORTLIST, -np.inf), sample(scene.tags, rows, SURVEY))
        self._rows, self._responses = rows, scene.matcher(rows)(model.parts)
        exact = self._exact(rows, self._responses)
        self.odds = np.full(len(allowed), -np.inf, np.float32)
        if rough is not None:
            slope = max(np.cov(rough[rows], exact)[0, 1] / (rough[rows].var() + 1e-9), 1e-3)
            self.odds[:] = exact.mean() + slope * (rough - rough[rows].mean())
        self.odds[rows] = exact

    def _rough(self) -> np.ndarray:
        """The weightier half of the parts vote."""
        weights = self._model.part_weights
        voting = weights >= np.median(weights)
        return VOTES * self._scene.votes(self._model.parts[voting], weights[voting].clip(0)) + self._by_frame

    def _exact(self, rows: np.ndarray, responses: Responses) -> np.ndarray:
        return (responses.values - self._model.usual) @ self._model.part_weights + self._by_frame[rows]

    def explain(self, rows: np.ndarray) -> Findings:
        """Rows beyond the shortlist are matched now, so that every hit has a box and a true verdict."""
        slots = np.searchsorted(self._rows, rows).clip(max=len(self._rows) - 1)
        responses, missing = Responses(*(one[slots] for one in self._responses)), self._rows[slots] != rows
        responses.values[missing], responses.positions[missing] = self._scene.matcher(rows[missing])(self._model.parts)
        confident = (self._exact(rows, responses) > 0) & (self._model.confidence >= LEAST_CONFIDENCE)
        return Findings(confident, _boxes(self._model, responses), {})


def _boxes(model: PartsModel, responses: Responses) -> np.ndarray:
    """Round the strongest responses. The fit starts at the best and widens, so that it settles on one instance."""
    weights = np.maximum(responses.values - model.usual, 0) * model.salience + 1e-12
    best = np.argsort(-weights, axis=1, kind="stable")[:, :SALIENT]
    weights, positions = (np.take_along_axis(one, best, axis=1) for one in (weights, responses.positions))
    points, pitches = points_of(positions), pitches_of(positions[:, :1])
    centres, deviations = points[:, 0], np.tile(3 * pitches, 2)
    for _ in range(4):
        distances = (((points - centres[:, None]) / (REACH * deviations[:, None])) ** 2).sum(axis=2)
        shares = weights / (1 + distances**4)
        shares /= shares.sum(axis=1, keepdims=True)
        centres = np.einsum("rp,rpk->rk", shares, points)
        deviations = np.sqrt(np.einsum("rp,rpk->rk", shares, (points - centres[:, None]) ** 2) + pitches**2 / 4)
    return np.hstack([centres - WIDTH * deviations, centres + WIDTH * deviations]) / UNITS
