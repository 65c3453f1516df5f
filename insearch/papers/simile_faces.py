"""The 2013 paper's faces: found by Viola-Jones, described by simile classifiers, and ranked by an SVM for each query.

The classifiers are trained when the first keyframes are stored, and kept in a `similes` segment. So the folder of
reference people is needed once.
"""

import dataclasses
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from insearch.channels.base import Clause, FrameBatch, Scope
from insearch.channels.evidence import Evidence, Findings
from insearch.channels.faces.channel import FacesChannel, face_rows
from insearch.channels.faces.examples import ExampleOptions, ExampleReader, Sighting
from insearch.channels.faces.gallery import FaceStore, Gallery
from insearch.errors import InputError, MediaError, ModelError, NoFeaturesError, Problem
from insearch.media.files.finding import find_media
from insearch.media.picture import Picture, read_picture
from insearch.models.faces.alignment import as_complex
from insearch.models.faces.detection import Faces, YuNet
from insearch.models.faces.embedding import Views
from insearch.models.faces.loading import PICTURE_AXES, YUNET, FaceModels
from insearch.models.files import digest, fetch
from insearch.models.runner import Network
from insearch.models.runtime import Runtime
from insearch.native.checks import one_of, whole_number
from insearch.papers import needed
from insearch.papers.similes import BINS, BLOCKS, NEGATIVES, Similes, components, low_level
from insearch.papers.viola_jones import ViolaJones
from insearch.retrieval.shots import best_rows, shot_keys
from insearch.retrieval.vectors import Vectors, unit
from insearch.store.segments import Segment, SegmentStorage

log = logging.getLogger(__name__)

REFERENCE_SIDE = 512
"""The longer side, in pixels, at which the reference photos are read."""
LEAST_REFERENCES = (2, 3)
"""The fewest reference people, and the fewest faces of each."""
GAMMA, PENALTY = 0.5, 10.0
"""The RBF kernel's gamma and the penalty C of each query's SVM."""
SLOPE = 4.0
"""The log odds of a face on the SVM's margin."""


@dataclass(frozen=True)
class SimileOptions:
    references: str = ""
    """A folder with a folder of photos for each reference person. They should be nobody who is sought."""
    detector: str = "viola-jones"
    """`viola-jones`, or `yunet`, which stands in where OpenCV has no cascades."""
    model: str = ""
    """An insightface pack, whose detector then takes YuNet's place."""
    classifiers: int = 1000
    """The number of simile classifiers that describe a face."""
    min_side: int = 24
    """The smallest face that is stored, in pixels of the keyframe."""

    def __post_init__(self) -> None:
        one_of("faces.detector", self.detector, ("viola-jones", "yunet"))
        whole_number("faces.classifiers", self.classifiers, 1, 8192)
        whole_number("faces.min_side", self.min_side, 1, 16384)


class _SimileExampleReader(ExampleReader):
    def embed(self, seen: Sighting) -> Views:
        return Views(_describe(seen.pixels, seen.faces), np.ones(1))


class _GalleryWithSimiles(Gallery):
    def __init__(self, storage: SegmentStorage, runtime: Runtime, kind: str) -> None:
        super().__init__(storage, runtime, kind)
        self.similes = _stored(storage) if len(self) else None


class _SimileStore(FaceStore):
    """It gets the faces' low-level features, and stores the classifiers' outputs for them."""

    reader = _GalleryWithSimiles

    def __init__(self, runtime: Runtime, options: SimileOptions, train: Callable[[], Similes]) -> None:
        super().__init__(runtime)
        self._options, self._train, self._warned = options, train, False

    def add(self, storage: SegmentStorage, documents: np.ndarray, features: Sequence[Any]) -> None:
        source = f"{self._options.references}, for up to {self._options.classifiers} classifiers"
        if not (stored := storage.segments("similes")):
            trained = self._train()
            storage.add("similes", trained._asdict(), classifiers=len(trained.blocks), source=source)
        elif stored[0].facts["source"] != source and not self._warned:
            self._warned = True
            log.warning("the index keeps its similes from %s; others need another folder", stored[0].facts["source"])
        describe = _stored(storage).describe
        super().add(storage, documents, [one and one | {"vectors": describe(one["vectors"])} for one in features])

    def shared_segments(self, storage: SegmentStorage) -> list[Segment] | None:
        return storage.segments("similes") or None

    def describe(self, storage: SegmentStorage, rows: str = "faces") -> dict[str, Any]:
        classifiers = sum(segment.facts["classifiers"] for segment in storage.segments("similes")[:1])
        return super().describe(storage) | {"classifiers": classifiers, "detector": self._options.detector}


class SimileChannel(FacesChannel):
    Options: ClassVar[Any] = SimileOptions
    options: Any

    def __init__(self, options: Any, runtime: Runtime) -> None:
        super().__init__(options, runtime)
        self.store, self._viola_jones = _SimileStore(runtime, options, lambda: self._trained), ViolaJones()

    def load(self) -> dict[str, str]:
        if not self.options.references:
            raise ModelError(
                "simile classifiers need reference people",
                advice="give --set faces.references=DIR, with a folder of photos for each",
            )
        for module in ("skimage", "sklearn"):
            needed(module, "describing faces by similes")
        if self.options.detector == "viola-jones":
            self._viola_jones.cascade()
        return {"detector": self.options.detector, **self.models().identities}

    def extract(self, frames: FrameBatch) -> list[dict[str, np.ndarray] | None]:
        return [
            face_rows(_describe(pixels, faces), np.ones(len(faces.scores)), faces, pixels)
            for pixels, faces in zip(frames.pixels, self.find(frames.pictures), strict=True)
        ]

    def prepare(self, clause: Clause) -> list[Views]:
        """A stretch of video gives its first face, since LBP alone can't tell whether the next is the same."""
        errors = []
        for target in clause.targets:
            try:
                reader = _SimileExampleReader(self.models(), ExampleOptions(), clause.warn)
                return [reader.views([dataclasses.replace(target, clip=None)])]
            except NoFeaturesError as error:
                errors.append(error)
        raise errors[0]

    def search(self, stored: Any, query: list[Views], scope: Scope) -> Evidence:
        """The likeliest face of a marked shot joins the positives or the negatives."""
        table: _GalleryWithSimiles = stored
        if (similes := table.similes) is None or not table.live.any():
            return Evidence.none()
        positives, negatives = unit(similes.describe(Views.join(query).vectors)), unit(similes.negatives)
        values = svm_outputs(table, positives, negatives)
        if any(map(len, scope.marks)):
            live = np.where(table.live, values, -np.inf)
            right = scope.marks.rows_to_search_with(table.documents, values, table.live)
            wrong = best_rows(shot_keys(table.documents), live, scope.marks.wrong)
            wrong = wrong[wrong >= 0][np.argsort(-values[wrong[wrong >= 0]])[:NEGATIVES]]
            values = svm_outputs(table, np.r_[positives, table.vectors(right)], np.r_[negatives, table.vectors(wrong)])

        def explain(rows: np.ndarray) -> Findings:
            return Findings(values[rows] > 0, table.boxes(rows), {"svm": values[rows]})

        return Evidence(table.documents, scope.restrict(table, SLOPE * values), explain)

    def load_models(self) -> FaceModels:
        """Only the detector is used: for landmarks, for the faces of examples, and where it is chosen for all faces."""
        if self.options.model:
            pack = super().load_models()
            return pack._replace(identities={"landmarks": pack.identities["detector"]})
        network = Network(path := fetch(YUNET), self.runtime, free_axes=PICTURE_AXES)
        return FaceModels(YuNet(network), None, {"landmarks": digest(path)})  # type: ignore[arg-type]

    def find(self, pictures: Sequence[Picture]) -> list[Faces]:
        if self.options.detector == "yunet":
            return super().find(pictures)
        return [self._viola_jones.find(one.pixels, self.options.min_side, self.models().detector) for one in pictures]

    @cached_property
    def _trained(self) -> Similes:
        folder, faces = Path(self.options.references), {}
        for person, paths in _photos(folder).items():
            if len(found := [face for path in paths for face in self._reference(path)]) >= LEAST_REFERENCES[1]:
                faces[person] = found
            else:
                log.warning("the reference person %s is left out: only %d faces were found", person, len(found))
        if len(faces) < LEAST_REFERENCES[0]:
            raise InputError(
                f"faces.references={folder} has {len(faces)} people; give a folder that holds a folder for each of "
                f"{LEAST_REFERENCES[0]} or more, with {LEAST_REFERENCES[1]} or more photos of their face in each"
            )
        people = np.arange(len(faces)).repeat(list(map(len, faces.values())))
        return Similes.train(np.array([one for its in faces.values() for one in its]), people, self.options.classifiers)

    def _reference(self, path: str) -> np.ndarray:
        """The face nearest to the middle of a photo, or none."""
        try:
            picture = read_picture(path, REFERENCE_SIDE)
        except MediaError as error:
            log.warning("a reference photo is left out: %s", error)
            return np.empty((0, BLOCKS, BINS), np.uint8)
        faces = self.find([picture])[0]
        offsets = abs(as_complex(faces.centres - np.array(picture.pixels.shape[1::-1]) / 2)) / faces.sides
        return _describe(picture.pixels, faces.take(np.argsort(offsets)[:1]))


def svm_outputs(table: Vectors, positives: np.ndarray, negatives: np.ndarray) -> np.ndarray:
    """For every stored face, the output of LIBSVM's RBF machine between these unit vectors."""
    labels = np.repeat([1, -1], [len(positives), len(negatives)])
    machine = needed("sklearn.svm", "an SVM").SVC(C=PENALTY, gamma=GAMMA).fit(np.r_[positives, negatives], labels)
    kernel = np.exp(2 * GAMMA * (table.cosines(machine.support_vectors_.astype(np.float32)) - 1))
    return kernel @ machine.dual_coef_[0].astype(np.float32) + machine.intercept_[0]


def _describe(pixels: np.ndarray, faces: Faces) -> np.ndarray:
    return np.array([low_level(components(pixels, one)) for one in faces.landmarks], np.uint8).reshape(-1, BLOCKS, BINS)


def _stored(storage: SegmentStorage) -> Similes:
    arrays = storage.segments("similes")[0].load()
    return Similes(*(arrays[name] for name in Similes._fields))


def _photos(folder: Path) -> dict[str, list[str]]:
    """The photos' paths, by the name of the person's folder."""
    people: dict[str, list[str]] = {}
    for found in find_media(folder):
        if isinstance(found, Problem):
            log.warning("among the reference photos, %s is left out: %s", *found)
        elif "/" in found.name:
            people.setdefault(found.name.partition("/")[0], []).append(found.path)
    return people
