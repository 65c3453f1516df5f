"""The reader's side of a shelf of local features: all its segments as one collection, whose documents are rows."""

import functools
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from insearch.channels.base import within_boxes
from insearch.channels.codebook import Codebook, Coder
from insearch.channels.opened import opened
from insearch.native.geometry import VERDICT, points_of, verify, within_outline
from insearch.native.signed import Probes, SignedGroup, SignedIndex, selective_kernel
from insearch.store.shelf import FILE, Shelf

USUAL_DISTANCE = 32
"""Between the signatures of a true match. Both kernels are 1 there, so scores are in matches' worth."""
SCORING, PAIRING = (kernel / kernel[USUAL_DISTANCE] for kernel in (selective_kernel(44, 4), selective_kernel(48, 1)))
"""Scoring has only the signatures to go by, so it is strict. Pairing can leave more to geometry."""
USUAL_LENGTH = 1500


class Terms(NamedTuple):
    """Query features in the words of one generation: a row for each word that a feature probes."""

    scoring: Probes
    pairing: Probes
    positions: np.ndarray


Query = Mapping[int, Terms]
"""By generation."""


@dataclass(frozen=True)
class Part:
    generation: int
    index: SignedIndex
    first_row: int


C = TypeVar("C", bound=Coder)


class Postings(Generic[C]):
    def __init__(self, shelf: Shelf, coder: type[C], device: str) -> None:
        read_codebook = functools.partial(coder.from_arrays, device=device)
        read_index = functools.partial(SignedIndex.from_arrays, device=device)
        self.codebooks = {one.id: opened(one, device, read_codebook) for one in shelf.segments("codebook")}
        self._parts: list[Part] = []
        documents, rows = [np.empty((0, 3), np.int64)], 0
        for segment in sorted(shelf.segments("postings"), key=lambda one: one.facts["generation"]):
            index = opened(segment, device, read_index)
            self._parts.append(Part(segment.facts["generation"], index, rows))
            documents.append(index.arrays()["documents"])
            rows += len(index)
        self._groups: dict[int, tuple[SignedGroup, int]] = {}
        """Each generation's segments, and the first of their rows."""
        for generation, run in itertools.groupby(self._parts, lambda part: part.generation):
            parts = list(run)
            self._groups[generation] = SignedGroup([part.index for part in parts]), parts[0].first_row
        self.documents = np.concatenate(documents)
        self.live = shelf.is_live(self.documents)

    def __len__(self) -> int:
        return len(self.documents)

    @property
    def resident(self) -> int:
        """The number of segments that are on the card."""
        return sum(group.resident for group, _ in self._groups.values())

    def allowed(self, files: np.ndarray | None) -> np.ndarray:
        """Which rows a search may return."""
        return self.live if files is None else np.isin(self.documents[:, FILE], files)

    def scores(self, probes: Mapping[int, Probes]) -> np.ndarray:
        """The selective match kernel for every row, with the probes of its generation."""
        scores = [
            group.score(probes[generation]) if generation in probes else np.zeros(len(group), np.float32)
            for generation, (group, _) in self._groups.items()
        ]
        return scores[0] if len(scores) == 1 else np.concatenate([np.empty(0, np.float32), *scores])

    def owners(self, rows: np.ndarray) -> Iterator[tuple[Part, np.ndarray]]:
        """Each segment that has some of `rows`, and which they are."""
        for part in self._parts:
            if (own := (rows >= part.first_row) & (rows < part.first_row + len(part.index))).any():
                yield part, own


class Corpus(Postings[Codebook]):
    """That of the `words` channel."""

    def __init__(self, shelf: Shelf, device: str) -> None:
        super().__init__(shelf, Codebook, device)
        lengths = np.concatenate([np.empty(0), *(part.index.lengths for part in self._parts)])
        # A fourth root: with the cosine's square root, a small thing in a busy picture would count for too little.
        self._norms = ((lengths / USUAL_LENGTH + 0.1) ** 0.25).astype(np.float32)

    def query(self, descriptors: np.ndarray, positions: np.ndarray, probes: int) -> Query:
        return {
            generation: self._terms(generation, *codebook.encode(descriptors, probes), positions)
            for generation, codebook in self.codebooks.items()
            if generation in self._groups
        }

    def query_from(self, row: int, outline: np.ndarray, hidden: np.ndarray) -> tuple[Query, np.ndarray]:
        """The stored features of a document within an outline and in no `hidden` box, as a query and as points."""
        part = next(part for part in reversed(self._parts) if part.first_row <= row)
        words, signatures, positions = part.index.features(row - part.first_row)
        kept = within_outline(outline, points := points_of(positions)) & ~within_boxes(points, hidden)
        terms = self._terms(part.generation, words[kept, None], signatures[kept], positions[kept])
        return {part.generation: terms}, points[kept]

    def score(self, query: Query) -> np.ndarray:
        return self.scores({generation: terms.scoring for generation, terms in query.items()}) / self._norms

    def verify(self, query: Query, rows: np.ndarray, tolerance: float) -> np.ndarray:
        """A verdict for each of `rows`."""
        verdicts = np.zeros(len(rows), VERDICT)
        for generation, (group, first) in self._groups.items():
            if generation in query and (own := (rows >= first) & (rows < first + len(group))).any():
                terms = query[generation]
                verdicts[own] = verify(terms.positions, group.match(terms.pairing, rows[own] - first), tolerance)
        return verdicts

    def _terms(self, generation: int, words: np.ndarray, signatures: np.ndarray, positions: np.ndarray) -> Terms:
        """Words weigh the root of their idf, relative to the query's mean. It is above 0 even in one document."""
        positions, words = positions.repeat(words.shape[1]), words.ravel()
        order = np.argsort(words.astype(np.int64) << 32 | np.arange(len(words)))  # directories are read in order
        words, signatures, positions = words[order], signatures.reshape(-1, 16).take(order, axis=0), positions[order]
        group = self._groups[generation][0]
        idf = np.log1p(len(group) / np.maximum(group.frequencies(words), 1))
        weights = np.sqrt(idf * len(idf) / max(idf.sum(), 1e-9))
        return Terms(
            Probes(words, signatures, weights, SCORING), Probes(words, signatures, weights, PAIRING), positions
        )
