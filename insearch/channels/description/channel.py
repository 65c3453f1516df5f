"""One SigLIP 2 vector for each keyframe, which is compared with that of a description."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from insearch.channels.base import Channel, Clause, FrameBatch, Scope
from insearch.channels.description.likeness import likeness
from insearch.channels.description.odds import CONFIDENT, Wording, refined, squeezed
from insearch.channels.evidence import Evidence, Findings, odds_by_contrast, odds_of_strengths
from insearch.models.runtime import Runtime
from insearch.models.siglip.checkpoint import DEFAULT
from insearch.native.checks import real_number
from insearch.retrieval.vectors import Vectors, VectorStore, unit

if TYPE_CHECKING:
    from insearch.models.siglip.model import Siglip


@dataclass(frozen=True)
class DescriptionOptions:
    model: str = DEFAULT
    """A SigLIP 2 with a fixed resolution: its name on the hub, or a folder."""
    examples: float = 0.5
    """How much it counts that a keyframe looks like the examples of an object; 0 for not at all."""

    def __post_init__(self) -> None:
        real_number("description.examples", self.examples, 0, 100)


class DescriptionChannel(Channel):
    Options = DescriptionOptions
    pinned = ("model",)
    kinds = ("description",)

    def __init__(self, options: DescriptionOptions, runtime: Runtime) -> None:
        self._options, self._runtime, self.store = options, runtime, VectorStore(runtime)
        self.supports = ("object",) if options.examples else ()  # places rank no better with it

    @cached_property
    def _model(self) -> "Siglip":
        from insearch.models.siglip.model import Siglip

        return Siglip(self._options.model, self._runtime)

    def load(self) -> dict[str, str]:
        return {"model": self._model.identity}

    def extract(self, frames: FrameBatch) -> list[np.ndarray]:
        return list(unit(self._model.embed_pictures(frames.pixels)))

    def prepare(self, clause: Clause) -> list[Any]:
        if clause.kind == "object":
            crops = clause._replace(targets=[target.blanked() for target in clause.targets]).crops()
            return list(unit(self._model.embed_pictures(crops)))
        if len(self._model.tokens(clause.text)) >= self._model.length:
            clause.warn(f"only the beginning of a description is read, about 50 words: {clause.text!r:.60}")
        return [Wording.of(clause.text, self._model)]

    def search(self, stored: Vectors, query: list[Any], scope: Scope) -> Evidence:
        """Several descriptions have the mean of their log odds."""
        if not stored.live.any():
            return Evidence.none()
        if scope.kind == "object":
            return self._like_examples(stored, query, scope)
        vector, slope, intercept = (np.mean(column, axis=0) for column in zip(*query, strict=True))
        cosines = stored.cosines(vector)
        odds = refined(stored, cosines * float(slope) + float(intercept), scope.marks)

        def explain(rows: np.ndarray) -> Findings:
            return Findings(odds[rows] >= CONFIDENT, details={"cosine": cosines[rows].astype(float).round(3)})

        return Evidence(stored.documents, scope.restrict(stored, squeezed(odds)), explain)

    def _like_examples(self, stored: Vectors, examples: list[np.ndarray], scope: Scope) -> Evidence:
        """A frame's vector can't tell a thing from another of its kind, so this is never confident."""
        cosines = likeness(stored, examples, scope.marks)
        odds = odds_by_contrast(cosines) + odds_of_strengths(np.array(self._options.examples))

        def explain(rows: np.ndarray) -> Findings:
            return Findings(np.zeros(len(rows), bool), details={"cosine": cosines[rows].astype(float).round(3)})

        return Evidence(stored.documents, scope.restrict(stored, odds), explain, only_ranks=True)
