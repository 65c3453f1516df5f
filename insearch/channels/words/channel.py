"""The `words` channel: local features as visual words with signatures, verified by their geometry."""

from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from insearch.channels.base import Channel, Clause, FrameBatch, Scope
from insearch.channels.evidence import Evidence, Pairs
from insearch.channels.target import Target
from insearch.channels.words.codebook import Codebook
from insearch.channels.words.matching import Matcher, MatchingOptions, Views
from insearch.channels.words.pairs import word_pairs
from insearch.errors import NoFeaturesError
from insearch.models.runtime import Runtime
from insearch.native.features import Extractor, FeatureOptions, Features
from insearch.native.geometry import UNITS, pack_positions
from insearch.retrieval.postings.raw import Sample
from insearch.retrieval.postings.reader import Postings
from insearch.retrieval.postings.store import PostingsStore, VocabularyOptions

LEAST_SIDE = 320
MOST_ENLARGEMENT = 4
"""A small target is enlarged towards LEAST_SIDE pixels, for the fine features that a closer shot of it will have."""
SIDE_FEATURES = 500
"""The negative, the mirror image and the background are each searched with this many of their strongest features."""


@dataclass(frozen=True)
class WordsOptions(MatchingOptions):
    negative: bool = True
    """Also look for an object with light and dark swapped."""
    mirrored: bool = True
    """Also look for the target's mirror image, as in flipped footage or a selfie."""
    features: FeatureOptions = field(default_factory=FeatureOptions)
    vocabulary: VocabularyOptions = field(default_factory=VocabularyOptions)


class WordsChannel(Channel):
    Options = WordsOptions
    pinned = ("features.",)
    kinds = ("object", "place")

    def __init__(self, options: WordsOptions, runtime: Runtime) -> None:
        self._options, self._extractor = options, Extractor(options.features, runtime.device)
        self.store = PostingsStore(runtime, Codebook, options.vocabulary, options.features.count)

    def takes_uploaded(self) -> bool:
        return self._extractor.works_in_place

    def extract(self, frames: FrameBatch) -> list[Sample]:
        if not frames.uploaded:
            return list(map(_sample, self._extractor.extract(frames.pixels), frames.pixels))
        found, descriptors = self._extractor.extract_in_place(frames.uploaded)
        counts, sides = list(map(len, descriptors)), [max(pixels.shape[:2]) for pixels in frames.uploaded]
        positions = pack_positions(found, np.repeat(np.array(sides, np.float32), counts))
        return list(map(Sample, descriptors, np.split(positions, np.cumsum(counts))))

    def prepare(self, clause: Clause) -> list[Views]:
        views = [self._views(clause.kind, target) for target in clause.targets]
        if not (views := [one for one in views if len(one.target.positions)]):
            raise NoFeaturesError(clause.targets[0].plain())
        return views

    def search(self, stored: Postings[Codebook], query: list[Views], scope: Scope) -> Evidence:
        return Matcher(stored, self._options, scope).run(query)

    def compare(self, stored: Postings[Codebook], query: list[Views], kind: str, keyframes: np.ndarray) -> Pairs | None:
        return word_pairs(stored, self._options, query[0], keyframes)

    def _views(self, kind: str, target: Target) -> Views:
        """The target is extracted from a crop, so that it gets a whole picture's share of features."""
        window = np.array(target.crop_box or (0, 0, *target.whole.size))
        pixels = _enlarged((target.crop or target.whole).pixels)
        features = self._extractor.extract([pixels])[0]
        features = _take(features, target.contains(_displayed(features, pixels, window)))
        side = max(window[2:] - window[:2])
        box = (np.array(target.box or window) - window[[0, 1, 0, 1]]) * UNITS / side
        return Views(
            _sample(features, pixels),
            box,
            np.array([*(window[:2] * UNITS), side]) / max(target.whole.size),
            self._negative(features, pixels) if kind == "object" and self._options.negative else None,
            self._background(target) if target.box is not None and self._options.background else None,
            target.template(),
            target.whole,
            self._mirrored(features, pixels, box) if self._options.mirrored else None,
        )

    def _negative(self, features: Features, pixels: np.ndarray) -> Sample:
        """Describe the same regions in the inverted picture. An orientation taken from gradients is reversed too."""
        frames = features.frames[:SIDE_FEATURES].copy()
        if not self._options.features.upright:
            frames[:, 2:] *= -1
        return _sample(Features(frames, self._extractor.describe(255 - pixels, frames)), pixels)

    def _mirrored(self, features: Features, pixels: np.ndarray, box: np.ndarray) -> Sample:
        """Describe the same regions with one axis reversed, and reflect their positions about the middle of `box`."""
        frames = features.frames[:SIDE_FEATURES].copy()
        frames[:, [2, 4] if self._options.features.upright else [3, 5]] *= -1
        descriptors = self._extractor.describe(pixels, frames)
        frames[:, 0] = (box[0] + box[2]) * max(pixels.shape[:2]) / UNITS - 1 - frames[:, 0]
        frames[:, [2, 3]] *= -1
        return _sample(Features(frames, descriptors), pixels)

    def _background(self, target: Target) -> Sample:
        pixels = target.whole.pixels
        features = self._extractor.extract([pixels])[0]
        outside = target.surrounds(_displayed(features, pixels, np.array([0, 0, *target.whole.size])))
        return _sample(_take(features, np.flatnonzero(outside)[:SIDE_FEATURES]), pixels)


def _sample(features: Features, pixels: np.ndarray) -> Sample:
    return Sample(features.descriptors, pack_positions(features.frames, max(pixels.shape[:2])))


def _take(features: Features, rows: np.ndarray) -> Features:
    return Features(features.frames[rows], features.descriptors[rows])


def _displayed(features: Features, pixels: np.ndarray, window: np.ndarray) -> np.ndarray:
    """Where the features lie in the displayed picture, of which `pixels` show the box `window`."""
    return window[:2] + (features.frames[:, :2] + 0.5) * (window[2:] - window[:2]) / pixels.shape[1::-1]


def _enlarged(pixels: np.ndarray) -> np.ndarray:
    height, width = pixels.shape[:2]
    factor = min(LEAST_SIDE / max(height, width), MOST_ENLARGEMENT)
    if factor <= 1:
        return pixels
    size = (round(width * factor), round(height * factor))
    return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC))
