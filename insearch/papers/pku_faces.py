"""Sections 2.2.1 and 2.2.2 of the 2018 paper: super-resolution, outliers, progressive fine-tuning and the SVM.

The faces are found and stored as `default` does it. An example is embedded in `search`, where the index's SRCNN is.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from insearch.channels.base import Clause, Scope
from insearch.channels.evidence import Evidence, Findings
from insearch.channels.faces.channel import FacesChannel
from insearch.channels.faces.examples import ExampleOptions, ExampleReader, Sighting
from insearch.channels.faces.gallery import FaceStore, Gallery
from insearch.channels.faces.matching import without_outliers
from insearch.channels.target import Target
from insearch.models.faces.alignment import SIDE, align, as_points, similarity
from insearch.models.faces.embedding import Views
from insearch.models.runtime import Runtime
from insearch.native.checks import one_of, real_number, whole_number
from insearch.papers import check_installed, needed, srcnn
from insearch.papers.cnn import as_odds
from insearch.papers.head import LEAST_NEGATIVES, SAMPLE, Head, fitted
from insearch.papers.recent import ContentCache
from insearch.retrieval.greatest import greatest
from insearch.retrieval.shots import shot_keys
from insearch.retrieval.vectors import Vectors, unit
from insearch.store.segments import SegmentStorage

SRCNN = "srcnn"
"""The kind of the segment that holds the weights of the super-resolution network."""
STRANGER, LIKELY, SURE = 0.25, 0.35, 0.45
"""Thresholds on a face's cosine to the examples' mean, before fine-tuning. Below STRANGER it is a negative. It can be a
positive only from LIKELY up, since in a small collection most of the best shots show others. From SURE it is
confident."""
MOST_PER_SIM = 2
"""The most that the paper's PerSim, a cosine plus a probability, can be. The evidence holds PerSim divided by this."""


@dataclass(frozen=True)
class PersonOptions(ExampleOptions):
    model: str = ""
    """The folder or name of an insightface pack, to use in place of YuNet and SFace."""
    min_side: int = 12
    """The smallest face that is stored, in pixels of the keyframe."""
    super_resolution: str = SRCNN
    """How the face of an example is enlarged: `srcnn`, `bicubic` or `none`."""
    outlier_margin: float = 0.05
    """The paper's theta, for leaving out examples that are unlike the others."""
    fine_tune: int = 100
    """The number of best shots whose faces the head is trained on; 0 for no head."""
    svm: int = 200
    """The number of best shots whose faces the SVM is trained on; 0 for no SVM."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, least in (("min_side", 1), ("fine_tune", 0), ("svm", 0)):
            whole_number(f"faces.{name}", getattr(self, name), least, 16384)
        one_of("faces.super_resolution", self.super_resolution, (SRCNN, "bicubic", "none"))
        real_number("faces.outlier_margin", self.outlier_margin, 0)


class Face(NamedTuple):
    """One view of an example."""

    pixels: np.ndarray
    landmarks: np.ndarray | None
    """None for a face that is large enough as it is, and has been aligned."""

    @classmethod
    def cut_out(cls, pixels: np.ndarray, landmarks: np.ndarray) -> "Face":
        scale, shift = similarity(landmarks)
        if abs(scale) >= 1:
            return cls(align(pixels, landmarks), None)
        corners = as_points(scale * SIDE * np.array([0, 1, 1j, 1 + 1j]) + shift)
        low, high = np.maximum([corners.min(axis=0) - srcnn.BORDER, corners.max(axis=0) + srcnn.BORDER], 0).astype(int)
        return cls(pixels[low[1] : high[1], low[0] : high[0]].copy(), landmarks - low)

    def aligned(self, enlarge: bool, weights: srcnn.Weights | None) -> np.ndarray:
        if self.landmarks is None:
            return self.pixels
        if not enlarge:
            return align(self.pixels, self.landmarks)
        return align(srcnn.enlarged(self.pixels, weights), (self.landmarks + 0.5) * srcnn.FACTOR - 0.5)


class Person(NamedTuple):
    """What has been learned of one person."""

    examples: np.ndarray
    """The vectors of the examples that aren't outliers."""
    head: Head
    svm: tuple[np.ndarray, float] | None
    """The SVM's weights and bias, over the tuned vectors."""


class _CropReader(ExampleReader):
    """Reads examples as `default` does, but gives the crops of their faces, to be enlarged and embedded later."""

    def faces(self, targets: Sequence[Target]) -> list[Face]:
        self._tried: dict[bytes, Face] = {}
        return [self._tried[vector.tobytes()] for vector in self.views(targets).vectors]

    def embed(self, seen: Sighting) -> Views:
        view = super().embed(seen)
        self._tried[view.vectors[0].tobytes()] = Face.cut_out(seen.pixels, seen.faces.landmarks[0])
        return view


class _GalleryWithSrcnn(Gallery):
    """The faces, and the weights of the index's SRCNN if it has one."""

    def __init__(self, storage: SegmentStorage, runtime: Runtime, kind: str) -> None:
        super().__init__(storage, runtime, kind)
        self.srcnn = next((segment.load() for segment in storage.segments(SRCNN)), None)


class _StoreWithSrcnn(FaceStore):
    reader = _GalleryWithSrcnn

    def describe(self, storage: SegmentStorage, rows: str = "faces") -> dict[str, Any]:
        return super().describe(storage) | {SRCNN: "trained" if storage.segments(SRCNN) else "untrained"}


class PersonChannel(FacesChannel):
    Options: ClassVar[Any] = PersonOptions
    options: Any

    def __init__(self, options: Any, runtime: Runtime) -> None:
        super().__init__(options, runtime)
        self.store, self._people, self._warned = _StoreWithSrcnn(runtime), ContentCache[Person](64), False

    def check_extras(self) -> None:
        if self.options.fine_tune or self.options.svm:
            check_installed("sklearn", "learning a person's face")

    def prepare(self, clause: Clause) -> list[Any]:
        return [_CropReader(self.models(), self.options, clause.warn).faces(clause.targets)]

    def search(self, stored: Any, query: list[Any], scope: Scope) -> Evidence:
        table: _GalleryWithSrcnn = stored
        if not table.live.any():
            return Evidence.none()
        known_by = [np.array(list(map(len, query)))]
        known_by += [part for faces in query for face in faces for part in face if part is not None]
        person = self._people(lambda: self._learn(table, self._examples(table.srcnn, query, scope)), known_by, table)
        head, plain = person.head, _plain_cosines(table, person.examples)
        cosines = head.cosines(table, person.examples)
        if len(right := scope.marks.rows_to_search_with(table.documents, cosines, table.live & (plain > 0))):
            cosines = (cosines + head.cosines(table, table.vectors(right))) / 2
        chances = np.zeros(len(table))
        if person.svm is not None:
            chances = probability(head.products(table, person.svm[0]) + person.svm[1])

        def explain(rows: np.ndarray) -> Findings:
            details = {name: its[rows].astype(float).round(3) for name, its in (("cosine", cosines), ("svm", chances))}
            return Findings(plain[rows] >= SURE, table.boxes(rows), details)

        return Evidence(table.documents, scope.restrict(table, as_odds((cosines + chances) / MOST_PER_SIM)), explain)

    def _examples(self, weights: srcnn.Weights | None, query: list[list[Face]], scope: Scope) -> np.ndarray:
        """A vector for each example that isn't an outlier. That of a stretch of video is the mean of its views."""
        wanted = self.options.super_resolution
        weights = weights if wanted == SRCNN else None
        if wanted == SRCNN and weights is None and not self._warned:
            scope.warn("the index has no SRCNN, so faces are enlarged by bicubic interpolation until one is trained")
            self._warned = True
        views = [self.models().embedder(face.aligned(wanted != "none", weights) for face in faces) for faces in query]
        vectors = unit(np.array([one.vectors.mean(axis=0) for one in views]))
        return without_outliers(Views(vectors, np.ones(len(vectors))), self.options.outlier_margin).vectors

    def _learn(self, table: Vectors, examples: np.ndarray) -> Person:
        plain, sample = _plain_cosines(table, examples), table.sample(SAMPLE)
        strangers, likely = table.vectors(sample[plain[sample] < STRANGER]), table.live & (plain >= LIKELY)

        def with_best(scores: np.ndarray, shots: int) -> np.ndarray:
            return np.concatenate([examples, table.vectors(best_faces(table.documents, scores, likely, shots))])

        head, svm = Head.untrained(examples.shape[1]), None
        if self.options.fine_tune:
            head = Head.train(with_best(plain, self.options.fine_tune), strangers)
        if self.options.svm and len(strangers) >= LEAST_NEGATIVES:
            positives = with_best(head.cosines(table, examples), self.options.svm)
            model = needed("sklearn.svm", "the SVM of faces").SVC(kernel="linear", class_weight="balanced")
            fitted(model, head(positives), head(strangers))
            svm = model.coef_[0], float(model.intercept_[0])
        return Person(examples, head, svm)


def best_faces(documents: np.ndarray, scores: np.ndarray, among: np.ndarray, shots: int) -> np.ndarray:
    """The row of the best face in each of the best `shots`."""
    rows = greatest(np.where(among, scores, -np.inf), len(scores), -np.inf)
    return rows[np.sort(np.unique(shot_keys(documents[rows]), return_index=True)[1])[:shots]]


def probability(margins: np.ndarray) -> np.ndarray:
    """Platt's sigmoid with a fixed slope: the training faces are too well apart to fit one."""
    return (1 + np.tanh(2 * margins)) / 2


def _plain_cosines(table: Vectors, examples: np.ndarray) -> np.ndarray:
    return table.cosines(unit(examples.mean(axis=0)))
