"""Section 2.1.2 of the 2018 paper: a network that is fine-tuned on a place's examples and on altered copies of them."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image, ImageFilter

from insearch.channels.base import Clause, Scope
from insearch.channels.embedding import EmbeddingOptions
from insearch.models.runtime import Runtime
from insearch.native.checks import whole_number
from insearch.papers import check_installed
from insearch.papers.cnn import CnnChannel
from insearch.papers.head import SAMPLE, Head
from insearch.papers.recent import ContentCache
from insearch.retrieval.greatest import greatest
from insearch.retrieval.vectors import Vectors

SCALES = (0.9, 0.4)
"""The first and the last copy show this share of each side."""
MOST_BLUR = 0.008
"""The strongest blur: a Gaussian's deviation, as a share of the side."""
MOST_NOISE = 8
"""The strongest noise, in grey levels."""
LIKELY = 0.05
"""The share of the collection that is nearest to the examples may show the place, so it isn't trained against."""


@dataclass(frozen=True)
class PlaceOptions(EmbeddingOptions):
    fine_tune: bool = True
    """Train a linear layer on the examples of each place."""
    copies: int = 4
    """The number of scaled, blurred and noisy copies of each example to fine-tune on."""

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number("a network's copies", self.copies, 0, 64)


class PlaceChannel(CnnChannel):
    """An example's features are a matrix: its own vector, then those of its copies."""

    Options = PlaceOptions
    _options: PlaceOptions

    def __init__(self, options: PlaceOptions, runtime: Runtime) -> None:
        super().__init__(options, runtime)
        self._examples, self._heads = ContentCache[np.ndarray](512), ContentCache[Head](64)

    def check_extras(self) -> None:
        if self._options.fine_tune:
            check_installed("sklearn", "fine-tuning for places")

    def prepare(self, clause: Clause) -> list[Any]:
        return [self._examples(functools.partial(self._with_copies, one), [one]) for one in clause.crops()]

    def _with_copies(self, picture: np.ndarray) -> np.ndarray:
        count = self._options.copies if self._options.fine_tune else 0
        return self.embed([picture, *augmented(picture, count, self._options.side)])

    def cosines(self, stored: Vectors, query: list[Any], scope: Scope) -> np.ndarray:
        """The mean cosine to the examples, averaged with that to the shots that are marked right (section 3)."""
        examples = np.array([one[0] for one in query])
        head = Head.untrained(examples.shape[1])
        if self._options.fine_tune:
            head = self._heads(lambda: _trained(stored, query), query, stored)
        cosines = head.cosines(stored, examples)
        if len(right := scope.marks.rows_to_search_with(stored.documents, cosines, stored.live)):
            cosines = (cosines + head.cosines(stored, stored.vectors(right))) / 2
        return cosines


def augmented(picture: np.ndarray, count: int, side: int) -> list[np.ndarray]:
    """Squares of `side` that show ever smaller parts, each with some blur and noise. They are the same each time."""
    random, image, copies = np.random.default_rng(0), Image.fromarray(picture), []
    for scale in np.geomspace(*SCALES, count):
        corner = random.random(2) * (1 - scale)
        box = np.concatenate([corner, corner + scale]) * (image.size * 2)
        part = image.resize((side, side), Image.Resampling.BILINEAR, tuple(box))
        pixels = np.asarray(part.filter(ImageFilter.GaussianBlur(random.uniform(0, MOST_BLUR) * side)))
        noise = random.normal(0, random.uniform(0, MOST_NOISE), pixels.shape)
        copies.append((pixels + noise).clip(0, 255).astype(np.uint8))
    return copies


def _trained(stored: Vectors, query: list[np.ndarray]) -> Head:
    positives, sample = np.concatenate(query), stored.vectors(stored.sample(SAMPLE))
    likely = greatest(sample @ np.mean([one[0] for one in query], axis=0), int(np.ceil(LIKELY * len(sample))), -np.inf)
    return Head.train(positives, np.delete(sample, likely, axis=0))
