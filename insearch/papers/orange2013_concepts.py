"""The preset `orange2013-concepts`: Orange Labs' semantic indexing system of TRECVID 2013.

The paper's sections, with their code in `semantic/`, and where this differs or had to choose:
- 2.1: candidates for keyframes are the sharpest frames, and not the I-frames, which depend on the encoder.
- 2.2 (`descriptors.py`): the paper gives no grid; ours has patches of 24 pixels at steps of 6. Its super-vector has the
  first centroid in every block, which we read as the block's own. OLBP's sums are rooted and normalised.
- 2.2 (`nine.py`): the paper doesn't name its nine features. Ours have 2,847 dimensions against its 8,916.
- 2.2, 4.1 (`classifiers.py`): the composite kernel isn't given, and ours is the mean of a Gaussian for each feature.
  Late fusion is fitted to five-fold cross-validation by shot. The detector re-ranks 300 shots and not 10,000, which the
  paper found too many. Unlabelled keyframes stand in where counter-examples are few.
- 2.3: the paper doesn't define a concept's confidence. Ours is its cross-validated average precision.
- 3, 4.2 (`dpm.py`, `dpm_training.py`): gradients are grey, and boxes aren't mirrored, since lettering isn't. The
  threshold has the best F-score on the training pictures. A frame every half second stands for the I-frames.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from insearch.analysis.concepts.base import ConceptEvidence, Learner, Locator, TrainingSet
from insearch.channels.base import Channel, Clause, FrameBatch, Scope
from insearch.channels.evidence import Evidence
from insearch.errors import InputError
from insearch.models.runtime import Runtime
from insearch.native.arrayfile import Arrays
from insearch.papers import check_installed
from insearch.papers.semantic.coding import shrunk
from insearch.papers.semantic.store import SemanticReader, SemanticStore, as_jpeg
from insearch.papers.semantic.system import SemanticOptions, SemanticSystem, locator_of
from insearch.search.default_fusion import DefaultFusion
from insearch.search.fusion import Candidates, Fusion, Judged

_ONLY_CONCEPTS = "an index of preset orange2013-concepts answers only concepts"
_USE_DEFAULT = "index with default to use examples"


class SemanticChannel(Channel, Learner):
    Options = SemanticOptions
    pinned = ("side",)
    kinds = ("object", "person", "place")
    """It declares these only so that it is asked about an example, and can say what to do instead."""
    stores_models = True

    def __init__(self, options: SemanticOptions, runtime: Runtime) -> None:
        self._options, self.store = options, SemanticStore(runtime, options.freeze)
        self._system = functools.lru_cache(1)(lambda stored: SemanticSystem(stored, options))

    def check_extras(self) -> None:
        check_installed("sklearn", "learning concepts in preset orange2013-concepts")

    def extract(self, frames: FrameBatch) -> list[np.ndarray]:
        return [as_jpeg(shrunk(pixels, self._options.side)) for pixels in frames.pixels]

    def prepare(self, clause: Clause) -> Sequence[Any]:
        raise InputError(_ONLY_CONCEPTS, advice=_USE_DEFAULT)

    def search(self, stored: SemanticReader, query: list[Any], scope: Scope) -> Evidence:
        raise InputError(_ONLY_CONCEPTS, advice=_USE_DEFAULT)

    def edition(self, stored: SemanticReader) -> str:
        return stored.edition

    def learn(self, stored: SemanticReader, training: TrainingSet) -> Arrays:
        return self._system(stored).learn(training)

    def find(self, stored: SemanticReader, model: Arrays, scope: Scope) -> ConceptEvidence:
        return self._system(stored).find(model, scope.files)

    def locator(self, model: Arrays) -> Locator | None:
        return locator_of(model, self._options.side)


@dataclass(frozen=True)
class ConceptFusion(Fusion):
    pairs: str = "confidence"
    """`confidence` is run P1, and `average` its baseline."""

    def __post_init__(self) -> None:
        DefaultFusion(pairs=self.pairs)

    def score(self, candidates: Candidates, listed: np.ndarray) -> tuple[dict[str, Judged], np.ndarray]:
        return DefaultFusion(pairs=self.pairs).score(candidates, listed)


CHANNELS = {"semantic": SemanticChannel}
FUSION = ConceptFusion
OPTIONS = {"media.max_side": 640}
