"""The paper's three runs: learning a concept's classifiers and detector, and ranking keyframes by them."""

from dataclasses import dataclass

import numpy as np

from insearch.analysis.concepts.base import (
    LEAST_CONFIDENCE,
    ConceptEvidence,
    Locator,
    TooFewError,
    TrainingSet,
    average_precision,
    sample,
)
from insearch.channels.evidence import Findings
from insearch.errors import InputError
from insearch.native.arrayfile import Arrays
from insearch.native.checks import one_of, real_number, whole_number
from insearch.papers.semantic import classifiers, dpm, dpm_training
from insearch.papers.semantic.classifiers import FEATURES, Svm, composite_kernel, squared_distances
from insearch.papers.semantic.coding import shrunk
from insearch.papers.semantic.store import SemanticReader, on_all_cores
from insearch.retrieval.greatest import greatest
from insearch.retrieval.shots import shot_keys
from insearch.store.segments import FILE, KEYFRAME

STAND_INS = 200
"""How many unlabelled keyframes serve as counter-examples too, where those are fewer than the examples."""
MOST_BOXES, DETECTOR_WRONG = 200, 60
"""The most boxes, and the most counter-examples, that a detector is trained on."""
CHUNK = 2048
"""How many keyframes the composite kernel is computed for at a time, which bounds the memory."""


@dataclass(frozen=True)
class SemanticOptions:
    side: int = 320
    """Pixels: a keyframe's longer side."""
    freeze: int = 1000
    """The number of keyframes at which the codebooks become final."""
    examples: int = 1500
    """The most keyframes that a concept's classifiers learn from. Up to half are examples."""
    features: str = "dss,olbp,9f"
    """The classifiers that are fused, of `dss`, `doss`, `olbp` and `9f`."""
    weights: str = "liblinear"
    """How the classifiers are weighted: as `liblinear` learns, or by each one's own `map`."""
    candidates: int = 300
    """The best shots, in which a concept's detector looks; 0 for none."""
    detection: float = 4.0
    """The log odds that each unit of a positive detection adds."""

    def __post_init__(self) -> None:
        for name, least, most in (("side", 96, 1024), ("freeze", 1, 1 << 30), ("examples", 8, 20_000)):
            whole_number(f"semantic.{name}", getattr(self, name), least, most)
        whole_number("semantic.candidates", self.candidates, 0, 1_000_000)
        if not set(names := self.features.split(",")) <= set(FEATURES) or len(set(names)) < len(names):
            raise InputError(f"semantic.features must list some of {','.join(FEATURES)}, not {self.features!r}")
        one_of("semantic.weights", self.weights, ("liblinear", "map"))
        real_number("semantic.detection", self.detection, 0)


class SemanticSystem:
    """The system over one state of the store."""

    def __init__(self, stored: SemanticReader, options: SemanticOptions) -> None:
        if not len(stored.documents):
            raise TooFewError("the index has no keyframes with features yet; index the media, to the end")
        self.stored, self._documents, self._options = stored, stored.documents, options
        self._last: tuple[np.ndarray, dict[str, np.ndarray], np.ndarray] | None = None

    def learn(self, training: TrainingSet) -> Arrays:
        """All four classifiers, and their held-out decisions, so that a search can fuse any of them."""
        classifiers.sklearn("svm")
        documents, most = self._documents, self._options.examples
        labelled = training.rows(documents, np.ones(len(documents), bool))
        right = sample(documents[:, KEYFRAME], labelled.right, most // 2)
        wrong = sample(documents[:, KEYFRAME], labelled.wrong, most - len(right))
        count = min(max(STAND_INS, len(right)), most - len(right) - len(wrong)) if len(wrong) < len(right) else 0
        wrong = np.concatenate([wrong, stand_ins := sample(documents[:, KEYFRAME], labelled.unknown, count)])
        rows = np.union1d(right, wrong)
        is_right, (kernels, widths) = np.isin(rows, right), self._kernels(rows)
        decisions = np.column_stack(
            [classifiers.held_out(kernels[name], is_right, shot_keys(documents[rows])) for name in FEATURES]
        )
        model = {"decisions": decisions, "is_right": is_right.astype(np.uint8), "widths": widths}
        model["stand_ins"] = np.where(np.isin(rows, stand_ins), documents[rows, KEYFRAME], -1)
        for name in FEATURES:
            svm = Svm.fit(kernels[name], is_right, np.arange(len(rows)))
            slices = self.stored.slices(name, rows[svm.support])
            if name == "9f":
                model |= {"support": next(slices), "duals": svm.duals}
            else:
                model[name] = np.concatenate([svm.duals @ vectors for vectors in slices])
            model[f"{name}_bias"] = np.array([svm.bias])
        boxed, detector = self._detector(training, wrong[:DETECTOR_WRONG])
        confidence = np.array([self._confidence(model)])
        return {**model, **detector, "documents": documents[np.union1d(rows, boxed)], "confidence": confidence}

    def find(self, model: Arrays, files: np.ndarray | None) -> ConceptEvidence:
        names = self._options.features.split(",")
        decisions = np.column_stack([self._decisions(model, name) for name in names])
        # An SVM has memorised a stand-in as wrong, though it may be a match. Its held-out decisions count instead.
        _, here, trained = np.intersect1d(self._documents[:, KEYFRAME], model["stand_ins"], return_indices=True)
        decisions[here] = self._held_out(model)[trained]
        odds = self._fused(model, decisions)
        if files is not None:
            odds[~np.isin(self._documents[:, FILE], files)] = -np.inf
        detections, boxes = self._detections(_components(model), odds)
        odds, confidence = classifiers.reranked(odds, detections, self._options.detection), self._confidence(model)

        def explain(rows: np.ndarray) -> Findings:
            details = {name: decisions[rows, at] for at, name in enumerate(names)} | {"detection": detections[rows]}
            return Findings((odds[rows] > 0) & (confidence >= LEAST_CONFIDENCE), boxes[rows], details)

        return ConceptEvidence(self._documents, odds, explain, confidence=confidence)

    def _kernels(self, rows: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Each feature's kernel, and the composite one's widths. They are cached, as concepts often share shots."""
        if (last := self._last) is None or not np.array_equal(last[0], rows):
            kernels = {
                name: np.sum([vectors @ vectors.T for vectors in self.stored.slices(name, rows)], axis=0)
                for name in FEATURES[:-1]
            }
            distances = squared_distances(nine := next(self.stored.slices("9f", rows)), nine)
            widths = np.array([one.mean() + 1e-6 for one in distances])
            last = self._last = rows, kernels | {"9f": composite_kernel(distances, widths)}, widths
        return last[1:]

    def _decisions(self, model: Arrays, name: str) -> np.ndarray:
        if name != "9f":
            return self.stored.products(name, model[name]) + model[f"{name}_bias"]
        chunks = np.array_split(np.arange(len(self._documents)), len(self._documents) // CHUNK + 1)
        distances = (squared_distances(next(self.stored.slices(name, rows)), model["support"]) for rows in chunks)
        products = [composite_kernel(some, model["widths"]) @ model["duals"] for some in distances]
        return np.concatenate(products) + model["9f_bias"]

    def _held_out(self, model: Arrays) -> np.ndarray:
        return model["decisions"][:, [FEATURES.index(name) for name in self._options.features.split(",")]]

    def _fused(self, model: Arrays, decisions: np.ndarray) -> np.ndarray:
        return classifiers.late_fusion(decisions, self._held_out(model), model["is_right"] > 0, self._options.weights)

    def _confidence(self, model: Arrays) -> float:
        return average_precision(self._fused(model, self._held_out(model)), model["is_right"] > 0)

    def _detector(self, training: TrainingSet, wrong: np.ndarray) -> tuple[np.ndarray, Arrays]:
        """The rows that have boxes, and the detector's arrays."""
        ids = self._documents[:, KEYFRAME]
        usable = np.flatnonzero(np.isin(training.boxed, ids))
        usable = np.random.default_rng(0).permutation(usable)[:MOST_BOXES]
        if not len(rows := np.searchsorted(ids, training.boxed[usable])):
            return rows, {}
        pyramids = on_all_cores(lambda row: dpm.pyramid(self.stored.picture(row)), [*rows, *wrong])
        boxed = list(zip(pyramids, training.boxes[usable], strict=False))
        components = dpm_training.train(boxed, pyramids[len(rows) :], self._options.side)
        return rows, {f"dpm{at}_{k}": array for at, one in enumerate(components) for k, array in one._asdict().items()}

    def _detections(self, components: list[dpm.Component], odds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's positive score and its box, or 0 and NaN. Every keyframe of the best shots is looked at."""
        detections, boxes = np.zeros(len(odds)), np.full((len(odds), 4), np.nan)
        if components:
            keys = shot_keys(self._documents)
            best = list(dict.fromkeys(keys[greatest(odds, len(odds), -np.inf)].tolist()))[: self._options.candidates]
            rows = np.flatnonzero(np.isin(keys, best))
            found = on_all_cores(lambda row: dpm.detect(components, dpm.pyramid(self.stored.picture(row))), rows)
            for row, (score, box) in zip(rows, found, strict=True):
                if score > 0:
                    detections[row], boxes[row] = score, box
        return detections, boxes


def locator_of(model: Arrays, side: int) -> Locator | None:
    components = _components(model)
    return (lambda pixels: dpm.detect(components, dpm.pyramid(shrunk(pixels, side)))) if components else None


def _components(model: Arrays) -> list[dpm.Component]:
    present = [at for at in range(dpm_training.MOST_COMPONENTS) if f"dpm{at}_root" in model]
    return [dpm.Component(*(model[f"dpm{at}_{field}"] for field in dpm.Component._fields)) for at in present]
