"""The `embedding` channel: one vector for each keyframe, from any image network that the user names."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from insearch.channels.base import Channel, Clause, FrameBatch, Scope
from insearch.channels.evidence import Evidence, Findings, odds_by_contrast
from insearch.errors import InputError
from insearch.models.backbone import Backbone, load_backbone
from insearch.models.backbones.pixels import NORMALISATIONS
from insearch.models.runtime import Runtime
from insearch.native.checks import one_of, whole_number
from insearch.retrieval.vectors import Vectors, VectorStore, unit

NEAR_COPY = 0.9
"""The cosine that a confident hit needs. A frame's vector tells a near copy from a look-alike, and little else."""
STANDING_OUT = -1.0
"""The log odds that a confident hit needs too, since some networks give all pictures a high cosine. This is about five
standard deviations above the collection's median."""


@dataclass(frozen=True)
class EmbeddingOptions:
    model: str = "timm/resnet18.a1_in1k"
    """An ONNX file, `timm/NAME`, or a DINOv2 on the hub."""
    side: int = 224
    """The side in pixels of the square that a picture is squeezed into, unless the network fixes it."""
    cells: int = 0
    """The last feature map is averaged over `cells` by `cells` parts, laid end to end. 0 takes the network's vector."""
    normalisation: str = "imagenet"
    """How an ONNX file wants its pixels: `imagenet`, `clip`, `0.5` (from -1 to 1) or `none` (from 0 to 1)."""

    def __post_init__(self) -> None:
        whole_number("a network's side", self.side, 32, 1024)
        whole_number("a network's cells", self.cells, 0, 8)
        one_of("normalisation", self.normalisation, NORMALISATIONS)
        if self.normalisation != "imagenet" and not self.model.lower().endswith(".onnx"):
            raise InputError(f"normalisation can be set only for an ONNX file, and {self.model} has its own")


class EmbeddingChannel(Channel):
    """A keyframe's similarity is its mean cosine to the examples."""

    Options: ClassVar[Any] = EmbeddingOptions
    pinned = ("model", "side", "cells", "normalisation")
    kinds: ClassVar[tuple[str, ...]] = ("object", "place")

    def __init__(self, options: EmbeddingOptions, runtime: Runtime) -> None:
        self._options, self._runtime, self.store = options, runtime, VectorStore(runtime)

    @cached_property
    def _backbone(self) -> Backbone:
        options, normalisation = self._options, NORMALISATIONS[self._options.normalisation]
        return load_backbone(options.model, self._runtime, needs_tokens=options.cells > 0, normalisation=normalisation)

    def load(self) -> dict[str, str]:
        return {"backbone": self._backbone.identity}

    def extract(self, frames: FrameBatch) -> list[np.ndarray]:
        return list(self.embed(frames.pixels))

    def prepare(self, clause: Clause) -> list[Any]:
        return list(self.embed(clause.crops()))

    def search(self, stored: Vectors, query: list[Any], scope: Scope) -> Evidence:
        if not stored.live.any():
            return Evidence.none()
        cosines = self.cosines(stored, query, scope)
        odds = self.odds(cosines)

        def explain(rows: np.ndarray) -> Findings:
            confident = (cosines[rows] >= NEAR_COPY) & (odds[rows] >= STANDING_OUT)
            return Findings(confident, details={"cosine": cosines[rows].astype(float).round(3)})

        return Evidence(stored.documents, scope.restrict(stored, odds), explain, stored.vectors)

    def embed(self, pictures: Sequence[np.ndarray]) -> np.ndarray:
        """A unit vector for each uint8 RGB picture."""
        embedded, cells = self._backbone.embed_whole(pictures, self._options.side), self._options.cells
        return unit(np.array([_pooled(grid, cells) if cells else vector for vector, grid in embedded]))

    def cosines(self, stored: Vectors, query: list[Any], scope: Scope) -> np.ndarray:
        """Every row's similarity. The shots that are marked right count as examples."""
        cosines = stored.cosines(np.mean(query, axis=0))
        if len(right := scope.marks.rows_to_search_with(stored.documents, cosines, stored.live)):
            cosines = stored.cosines(np.mean([*query, *stored.vectors(right)], axis=0))
        return cosines

    def odds(self, cosines: np.ndarray) -> np.ndarray:
        return odds_by_contrast(cosines)


def _pooled(grid: np.ndarray, cells: int) -> np.ndarray:
    """The same as torch's adaptive average pooling, whose cells overlap where they don't divide the map."""
    rows, columns = ([slice(at * n // cells, -(-(at + 1) * n // cells)) for at in range(cells)] for n in grid.shape[:2])
    return np.concatenate([grid[row, column].mean((0, 1)) for row in rows for column in columns])
