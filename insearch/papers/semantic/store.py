"""The store of the `semantic` channel.

`pictures` are the keyframes as small JPEGs. The detector reads them, and all else is computed from them, so a new
codebook (`coder`) needs no media: it is trained at each doubling until it freezes. A segment of pictures names
the codebook under which its vectors are stored. Those are segments of vectors, a kind for each slice of each feature,
since a super-vector is longer than a stored vector may be. A slice's `norms` restore its share of the whole.
"""

import itertools
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cv2
import numpy as np

from insearch.common.progress import Progress, silent
from insearch.errors import StoreError
from insearch.models.runtime import Runtime
from insearch.native.device import threads
from insearch.papers.semantic.coding import SuperVectorCoder, some_descriptors
from insearch.retrieval.base import Store
from insearch.retrieval.postings.raw import Rows
from insearch.retrieval.postings.store import GROWTH
from insearch.retrieval.tiers import full_tiers
from insearch.retrieval.vectors import Vectors, VectorStore
from insearch.store.segments import KEYFRAME, Segment, SegmentStorage

SLICES = {"dss": 4, "doss": 4, "olbp": 1, "9f": 1}
"""How many slices each feature's vector is cut into to be stored."""
KINDS = {name: [f"{name}{part}" for part in range(count)] for name, count in SLICES.items()}
SAMPLED = 200
"""How many pictures a codebook is trained on."""
BATCH = 128
"""How many pictures are encoded before their vectors are written."""
PICTURES_A_SEGMENT = 4096
_JPEG = [cv2.IMWRITE_JPEG_QUALITY, 92, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]


def as_jpeg(pixels: np.ndarray) -> np.ndarray:
    return cv2.imencode(".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), _JPEG)[1].ravel()


def from_jpeg(jpeg: np.ndarray) -> np.ndarray:
    if (pixels := cv2.imdecode(jpeg, cv2.IMREAD_COLOR)) is None:
        raise StoreError("a stored keyframe of the semantic channel is damaged", advice="run: insearch check")
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)


def on_all_cores(work: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    with ThreadPoolExecutor(threads(), "insearch-semantic") as pool:
        return list(pool.map(work, items))


class SemanticStore(Store):
    """A keyframe's features are its JPEG."""

    def __init__(self, runtime: Runtime, freeze: int) -> None:
        self._runtime, self._freeze = runtime, freeze
        self._dense = {kind: VectorStore(runtime, kind) for kind in itertools.chain(*KINDS.values())}

    def read(self, storage: SegmentStorage) -> "SemanticReader":
        return SemanticReader(storage, self._runtime)

    def add(self, storage: SegmentStorage, documents: np.ndarray, features: Sequence[np.ndarray]) -> None:
        self._write(storage, Rows(documents, np.array(list(map(len, features))), [np.concatenate(features)]), None)
        if (codebook := self._codebook(storage)) and codebook.facts["pictures"] >= self._freeze:
            self._encode(storage, codebook, silent)

    def train_and_merge(self, storage: SegmentStorage, progress: Progress, *, last: bool) -> None:
        codebook = self._codebook(storage)
        trained = codebook.facts["pictures"] if codebook else 0
        if trained < self._freeze:
            count = sum(len(self._kept(storage, one).documents) for one in storage.segments("pictures"))
            if count >= self._freeze or (last and count and count >= GROWTH * trained):
                codebook = self._train(storage, count, progress)
        if codebook:
            self._encode(storage, codebook, progress)
        for store in self._dense.values():
            store.train_and_merge(storage, progress, last=last)

    def erase(self, storage: SegmentStorage, progress: Progress) -> None:
        """A codebook of few pictures is trained again, since a word of it may be a copy of one descriptor."""
        for segment in storage.segments("pictures"):
            if storage.dead_share(segment):
                self._rewrite(storage, [segment])
        for store in self._dense.values():
            store.erase(storage, progress)
        if (codebook := self._codebook(storage)) and codebook.facts["pictures"] < SAMPLED:
            storage.drop([codebook])
            self.train_and_merge(storage, progress, last=True)

    def retrain(self, storage: SegmentStorage) -> set[int]:
        if codebook := self._codebook(storage):
            storage.note(codebook, pictures=0)
        return set()

    def shared_segments(self, storage: SegmentStorage) -> None:
        """`add` merges stored pictures, so a cluster's workers take turns."""

    def describe(self, storage: SegmentStorage) -> dict[str, Any]:
        codebook = self._codebook(storage)
        state = "untrained" if not codebook else "frozen" if codebook.facts["pictures"] >= self._freeze else "young"
        return {"vocabulary": state, **self._dense["olbp0"].describe(storage, "rows")}

    def _codebook(self, storage: SegmentStorage) -> Segment | None:
        return next(iter(storage.segments("coder")), None)

    def _train(self, storage: SegmentStorage, count: int, progress: Progress) -> Segment:
        """The sample is chosen by content, so it is the same in whatever order the collection was read."""
        progress("training the vocabulary", 0)
        sample: list[np.ndarray] = []
        for segment in storage.segments("pictures"):
            sample += _jpegs(self._kept(storage, segment))
            sample = sorted(sample, key=lambda jpeg: zlib.crc32(jpeg.data))[:SAMPLED]
        coder = SuperVectorCoder.train(
            on_all_cores(lambda jpeg: some_descriptors(from_jpeg(jpeg)), sample), self._runtime.device
        )
        for kind in ("coder", *self._dense):
            storage.drop(storage.segments(kind))
        return storage.add("coder", coder.arrays(), pictures=count)

    def _encode(self, storage: SegmentStorage, codebook: Segment, progress: Progress) -> None:
        """Encode the pictures that have no vectors under this codebook yet."""
        due = [one for one in storage.segments("pictures") if one.facts["codebook"] != codebook.id]
        coder, done = SuperVectorCoder.from_arrays(codebook.load(), self._runtime.device), 0
        for segment in due:
            rows = self._kept(storage, segment)
            jpegs = _jpegs(rows)
            for at in range(0, len(jpegs), BATCH):
                progress("coding keyframes", (done + at) / sum(one.facts["rows"] for one in due))
                coded = on_all_cores(lambda jpeg: coder.encode(from_jpeg(jpeg)), jpegs[at : at + BATCH])
                self._add_vectors(storage, rows.documents[at : at + BATCH], coded)
            storage.note(segment, codebook=codebook.id)
            done += segment.facts["rows"]
        for tier in full_tiers(storage.segments("pictures"), "rows", PICTURES_A_SEGMENT):
            self._rewrite(storage, tier)

    def _add_vectors(
        self, storage: SegmentStorage, documents: np.ndarray, coded: Sequence[dict[str, np.ndarray]]
    ) -> None:
        for name, kinds in KINDS.items():
            for part, kind in enumerate(kinds):
                vectors = np.array([one[name].reshape(len(kinds), -1)[part] for one in coded], np.float32)
                self._dense[kind].add_rows(storage, documents, vectors, norms=np.linalg.norm(vectors, axis=1))

    def _kept(self, storage: SegmentStorage, segment: Segment) -> Rows:
        rows = _read(segment)
        return rows.where(storage.is_kept(rows.documents))

    def _rewrite(self, storage: SegmentStorage, segments: Sequence[Segment]) -> None:
        self._write(storage, Rows.join([self._kept(storage, one) for one in segments]), segments[0].facts["codebook"])
        storage.drop(segments)

    def _write(self, storage: SegmentStorage, rows: Rows, codebook: int | None) -> None:
        if len(rows.documents):
            arrays = {"documents": rows.documents, "lengths": rows.lengths, "jpeg": rows.columns[0]}
            storage.add("pictures", arrays, rows=len(rows.documents), codebook=codebook)


class SemanticReader:
    """Its rows are the keyframes that have vectors, in order of their ids."""

    def __init__(self, storage: SegmentStorage, runtime: Runtime) -> None:
        self.edition = str([segment.id for segment in storage.segments("coder")])
        tables = {name: [Vectors(storage, runtime, kind) for kind in kinds] for name, kinds in KINDS.items()}
        documents = tables["olbp"][0].documents[tables["olbp"][0].live]
        self.documents = documents[np.argsort(documents[:, KEYFRAME])]
        self._slices = {name: [(one, one.rows_of(self.documents)) for one in its] for name, its in tables.items()}
        self._jpegs: dict[int, np.ndarray] = {}
        for rows in map(_read, storage.segments("pictures")):
            self._jpegs.update(zip(rows.documents[:, KEYFRAME].tolist(), _jpegs(rows), strict=True))

    def picture(self, row: int) -> np.ndarray:
        return from_jpeg(self._jpegs[int(self.documents[row, KEYFRAME])])

    def slices(self, name: str, rows: np.ndarray) -> Iterator[np.ndarray]:
        """A feature's vectors for `rows`, some columns at a time."""
        for table, own in self._slices[name]:
            yield table.vectors(own[rows]) * table.column("norms", own[rows])[:, None]

    def products(self, name: str, weights: np.ndarray) -> np.ndarray:
        """The product of every row's vector for a feature with `weights`."""
        pairs = zip(self._slices[name], np.split(weights, SLICES[name]), strict=True)
        return np.sum([(one.cosines(part) * one.column("norms"))[own] for (one, own), part in pairs], axis=0)


def _read(segment: Segment) -> Rows:
    arrays = segment.load()
    return Rows(arrays["documents"], arrays["lengths"], [arrays["jpeg"]])


def _jpegs(rows: Rows) -> list[np.ndarray]:
    return [rows.columns[0][start:end] for start, end in itertools.pairwise([0, *rows.lengths.cumsum().tolist()])]
