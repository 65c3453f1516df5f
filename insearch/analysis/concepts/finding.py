"""Finding a concept in the whole collection.

Every keyframe gets approximate odds, from the inverted index and its frame vector, and a shortlist gets exact ones.
"""

import functools

import numpy as np

from insearch.analysis.concepts.base import LEAST_CONFIDENCE, ConceptEvidence, Learner, TrainingSet, sample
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
"""How many of the best keyframes are matched against the parts exactly."""
VOTES = 0.15
"""The weight of the parts' votes beside the frame vector's log odds. A part votes once for each match."""
SURVEY = 64
"""How many keyframes from all over the collection are matched too, to put rough scores on the scale of exact ones."""
SALIENT = 48
"""How many of a keyframe's strongest responses its box is fitted to."""
REACH, WIDTH = 3.0, 2.4
"""In standard deviations from a box's centre: how far away a response still counts, and where the box's edge lies."""


class PartsLearner(Learner):
    """Learns a concept from the parts that its examples' tokens share, and from their frame vectors."""

    def __init__(self) -> None:
        self._features = functools.lru_cache(1)(SceneFeatures)

    def edition(self, stored: StoredScene) -> str:
        return self._features(stored).edition

    def learn(self, stored: StoredScene, training: TrainingSet) -> Arrays:
        return learn(self._features(stored), training)._asdict()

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
        """Approximate scores for all rows, in which only the half of the parts with the greater weights vote."""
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
    """A box around each row's strongest responses. The fit starts at the best one, so it settles on one instance."""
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
