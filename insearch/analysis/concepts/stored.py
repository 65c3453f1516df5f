"""The `scene` channel's stored features, as concepts read them."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from insearch.channels.scene.regions import KERNEL, RegionOptions
from insearch.channels.scene.stored import StoredScene
from insearch.native.signed import BITS, Probes
from insearch.native.tokens import QueryTokens, match_tokens
from insearch.retrieval.vectors import unit
from insearch.store.segments import KEYFRAME


class Tokens(NamedTuple):
    """The tokens of some keyframes. Those of the i-th are the rows starts[i]:starts[i + 1]."""

    starts: np.ndarray
    signatures: np.ndarray
    positions: np.ndarray


class Responses(NamedTuple):
    """For each keyframe and vector: the cubed cosine of its nearest token there, and that token's position."""

    values: np.ndarray
    positions: np.ndarray


class SceneFeatures:
    """The methods take and give vectors in the newest generation's whitening, whichever a keyframe is stored in."""

    def __init__(self, stored: StoredScene) -> None:
        self._postings, self._frames = stored.tokens, stored.frames
        self.documents, self.live = stored.documents, stored.live

    @cached_property
    def edition(self) -> str:
        """A string that changes whenever a keyframe or a generation of the vocabulary comes or goes."""
        return f"{self.live.sum()} {self.documents[self.live, KEYFRAME].sum()} {sorted(self._postings.codebooks)}"

    @cached_property
    def _frame_rows(self) -> np.ndarray:
        return self._frames.rows_of(self.documents)

    def frames(self, rows: np.ndarray) -> np.ndarray:
        return self._frames.vectors(self._frame_rows[rows])

    @cached_property
    def tags(self) -> np.ndarray:
        """A number for each row that depends on its picture and not on when it was indexed, for stable sampling."""
        return self._frames.column("scales")[self._frame_rows].view(np.uint32)

    def frame_products(self, weights: np.ndarray) -> np.ndarray:
        """The product of every row's frame vector with `weights`."""
        return self._frames.cosines(weights)[self._frame_rows]

    def tokens(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        """A keyframe's tokens as unit vectors, and their positions."""
        ((generation, _, (_, signatures, positions)),) = self._gather(np.array([row]))
        signs = np.unpackbits(signatures.view(np.uint8), axis=1, bitorder="little") * np.float32(2) - 1
        return self._turned(signs / np.float32(BITS**0.5), generation, max(self._postings.codebooks)), positions

    def matcher(self, rows: np.ndarray) -> Callable[[np.ndarray], Responses]:
        """A function that matches vectors exactly against `rows`, whose tokens are read only once."""
        gathered = self._gather(rows)

        def match(vectors: np.ndarray) -> Responses:
            count = len(vectors)
            result = Responses(np.zeros((len(rows), count), np.float32), np.zeros((len(rows), count), np.uint32))
            unlinked = np.zeros((count, 2), np.float32), np.full((count, 2), -1, np.int32), np.array([0, count])
            for generation, own, tokens in gathered:
                query = QueryTokens(self._turned(vectors, max(self._postings.codebooks), generation), *unlinked, 0)
                result.values[own], result.positions[own], *_ = match_tokens(query, *tokens)
            return result

        return match

    def votes(self, vectors: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """For every row, an estimate from the inverted index of the weighted sum of the vectors' strong responses."""
        probes = {}
        for generation, codebook in self._postings.codebooks.items():
            count = RegionOptions().probes_in(codebook)
            turned = self._turned(vectors, max(self._postings.codebooks), generation)
            words, signatures = codebook.encode_whitened(turned, count)
            shares = weights.repeat(words.shape[1])
            probes[generation] = Probes(words.ravel(), signatures.reshape(-1, 16), shares, KERNEL)
        return self._postings.scores(probes)

    def _gather(self, rows: np.ndarray) -> list[tuple[int, np.ndarray, Tokens]]:
        return [(id, own, Tokens(*self._postings.gather(rows[own]))) for id, own in self._postings.by_generation(rows)]

    def _turned(self, vectors: np.ndarray, source: int, target: int) -> np.ndarray:
        """Map vectors from one generation's whitening to another's. Both keep nearly the same principal directions."""
        if source != target:
            before, after = (self._postings.codebooks[id].projection for id in (source, target))
            vectors = unit(vectors @ np.linalg.lstsq(before, after)[0])
        return np.ascontiguousarray(vectors, np.float32)
