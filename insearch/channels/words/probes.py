"""Turns a query's local features into weighted probes of the inverted index."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from insearch.channels.target import within_boxes
from insearch.channels.words.codebook import Codebook
from insearch.native.device import side_by_side
from insearch.native.geometry import points_of, within_outline
from insearch.native.signed import Probes, selective_kernel
from insearch.retrieval.postings.raw import Sample
from insearch.retrieval.postings.reader import SMALL_COLLECTION, Postings

USUAL_DISTANCE = 32
"""The Hamming distance between the signatures of a true match. Both kernels are 1 there, so scores count matches."""
SCORING, PAIRING = (kernel / kernel[USUAL_DISTANCE] for kernel in (selective_kernel(44, 4), selective_kernel(48, 1)))
"""Scoring has only the signatures to go by, so its kernel is strict. Pairing can leave more to geometry."""
MANY_WORDS = 1 << 17
"""From this size on, a vocabulary is searched with less effort, since a missed word has others nearly as near."""


class Effort(NamedTuple):
    """What is spent on one view of the target."""

    leaves: float
    """The `effort` of assignment in a vocabulary of MANY_WORDS or more."""
    postings: float
    """The scoring budget, in postings per keyframe. The commonest words are left out to meet it."""


FULL, LIGHT = Effort(0.5, 4), Effort(0.25, 1.2)
"""For the target itself, and for the views that only second it."""


class ViewProbes(NamedTuple):
    """One view's probes by generation, as `Postings.best` and `Postings.verify` take them."""

    scoring: dict[int, Probes]
    pairing: dict[int, tuple[Probes, np.ndarray]]


def probes_of(
    stored: Postings[Codebook], samples: Sequence[Sample], nearest: int, effort: Effort = FULL
) -> list[ViewProbes]:
    """The probes of each sample in its `nearest` words. Assigning them together reads each leaf only once."""
    views = [ViewProbes({}, {}) for _ in samples]
    for generation in stored.generations if samples else ():
        descriptors, positions = zip(*samples, strict=True)
        codebook, ends = stored.codebooks[generation], np.cumsum([len(one) for one in positions])[:-1]
        coded = codebook.encode(
            np.concatenate(descriptors), nearest, effort.leaves if len(codebook) >= MANY_WORDS else 1
        )
        parts = zip(*(np.split(one, ends) for one in coded), positions, strict=True)
        calls = [functools.partial(_weighed, stored, generation, effort, *part) for part in parts]
        for view, (scoring, pairing) in zip(views, side_by_side(calls), strict=True):
            view.scoring[generation], view.pairing[generation] = scoring, pairing
    return views


def probes_from_row(
    stored: Postings[Codebook], row: int, outline: np.ndarray, hidden: np.ndarray
) -> tuple[ViewProbes, np.ndarray]:
    """The probes and the points of a row's stored features that lie within an outline and in no `hidden` box."""
    generation, segment, document = stored.stored(row)
    words, signatures, positions = segment.features(document)
    kept = within_outline(outline, points := points_of(positions)) & ~within_boxes(points, hidden)
    scoring, pairing = _weighed(stored, generation, LIGHT, words[kept, None], signatures[kept], positions[kept])
    return ViewProbes({generation: scoring}, {generation: pairing}), points[kept]


def _weighed(
    stored: Postings[Codebook],
    generation: int,
    effort: Effort,
    words: np.ndarray,
    signatures: np.ndarray,
    positions: np.ndarray,
) -> tuple[Probes, tuple[Probes, np.ndarray]]:
    """A word weighs the root of its idf, relative to the query's mean. This idf is above 0 even in one document."""
    probes = Probes(words.ravel(), signatures.reshape(-1, 16), np.ones(words.size, np.float32), PAIRING)
    rows, frequencies = stored.generations[generation].rows, stored.frequencies(generation, probes.words)
    idf = np.log1p(rows / np.maximum(frequencies, 1), dtype=np.float32)
    weights = np.sqrt(idf * (len(idf) / max(idf.sum(), 1e-9)))
    if frequencies.sum() <= (budget := effort.postings * max(rows, SMALL_COLLECTION)):
        scoring = probes.weighed(weights, SCORING)
    else:
        rising = np.sort(frequencies)
        kept = np.flatnonzero(frequencies <= rising[np.searchsorted(rising.cumsum(), budget)])
        scoring = probes.weighed(weights * (weights.sum() / weights[kept].sum()), SCORING, kept)
    return scoring, (probes.weighed(weights, PAIRING), positions.repeat(words.shape[1]))
