"""The `faces` channel: every face of every keyframe as one vector."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from insearch.channels.base import Channel, Clause, FrameBatch, Scope
from insearch.channels.evidence import Evidence
from insearch.channels.faces.examples import ExampleOptions, ExampleReader
from insearch.channels.faces.gallery import FaceStore, Gallery
from insearch.channels.faces.matching import MatchingOptions, match
from insearch.channels.faces.named import NamedPerson, match_named
from insearch.media.picture import Picture
from insearch.models.faces.detection import Faces
from insearch.models.faces.embedding import Views
from insearch.models.faces.finder import find_faces_in_each
from insearch.models.faces.loading import FaceModels, load_face_models
from insearch.models.runtime import Runtime
from insearch.native.checks import whole_number
from insearch.native.device_array import AnyArray


@dataclass(frozen=True)
class FacesOptions(MatchingOptions, ExampleOptions):
    model: str = ""
    """The folder or name of an insightface pack, to use in place of YuNet and SFace."""
    min_side: int = 12
    """The smallest face that is stored, in pixels of the keyframe."""

    def __post_init__(self) -> None:
        MatchingOptions.__post_init__(self)
        ExampleOptions.__post_init__(self)
        whole_number("faces.min_side", self.min_side, 1, 16384)


class FacesChannel(Channel):
    """A subclass may `find` faces in another way, or `load_models` of its own."""

    Options = FacesOptions
    pinned = ("min_side",)
    kinds = ("person",)

    def __init__(self, options: FacesOptions, runtime: Runtime) -> None:
        self.options, self.runtime = options, runtime
        self._loading = threading.Lock()
        self._loaded: FaceModels | None = None
        self.store = FaceStore(runtime)

    def load(self) -> dict[str, str]:
        return self.models().identities

    def locate(self, picture: Picture) -> np.ndarray:
        """The boxes (n, 4) of the faces that would be stored, in displayed pixels and within the picture."""
        faces = self.find([picture])[0].moved(np.array(picture.size) / picture.pixels.shape[1::-1])
        return faces.boxes.clip(0, picture.size * 2)

    def takes_uploaded(self) -> bool:
        return self.models().on_gpu

    def extract(self, frames: FrameBatch) -> list[dict[str, np.ndarray] | None]:
        given: Sequence[AnyArray] = frames.uploaded or frames.pixels
        pictures = [Picture(pixels, one.size) for pixels, one in zip(given, frames.pictures, strict=True)]
        found = list(zip(given, self.find(pictures), strict=True))
        counts = [len(faces.scores) for _, faces in found]
        if not any(counts):
            return [None] * len(found)
        views = self.models().embedder.views([(pixels, one) for pixels, faces in found for one in faces.landmarks])
        vectors, clarities = (np.split(column, np.cumsum(counts)) for column in views)
        return [face_rows(vectors[at], clarities[at], faces, pixels) for at, (pixels, faces) in enumerate(found)]

    def prepare(self, clause: Clause) -> list[Views]:
        return [ExampleReader(self.models(), self.options, clause.warn).views(clause.targets)]

    def search(self, stored: Gallery, query: list[Any], scope: Scope) -> Evidence:
        """`query` has the `Views` of each example, and a `NamedPerson` for each name."""
        if not stored.live.any():
            return Evidence.none()

        def find(views: Sequence[Views], allowed: np.ndarray) -> Evidence:
            return match(stored, views, self.options, allowed, scope.marks)

        examples, allowed = [one for one in query if isinstance(one, Views)], scope.allowed(stored)
        if named := [one for one in query if isinstance(one, NamedPerson)]:
            return match_named(stored, named, examples, allowed, find)
        return find(examples, allowed)

    def models(self) -> FaceModels:
        with self._loading:
            self._loaded = self._loaded or self.load_models()
            return self._loaded

    def load_models(self) -> FaceModels:
        return load_face_models(self.options.model, self.runtime)

    def find(self, pictures: Sequence[Picture]) -> list[Faces]:
        pixels = [picture.pixels for picture in pictures]
        return find_faces_in_each(self.models().detector, pixels, self.options.min_side)


def face_rows(
    vectors: np.ndarray, clarities: np.ndarray, faces: Faces, pixels: np.ndarray
) -> dict[str, np.ndarray] | None:
    """What is stored of one keyframe's faces. Boxes are fractions of its longer side."""
    if not len(vectors):
        return None
    boxes, clarities = faces.boxes / max(pixels.shape[:2]), (clarities * 255).round().astype(np.uint8)
    return {"vectors": vectors, "clarities": clarities, "boxes": boxes.astype(np.float16)}
