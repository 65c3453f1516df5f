"""Bai et al., "Orange Labs Beijing (FTRDBJ) at TRECVID 2013: Instance Search", and its four runs.

The paper's sections, and where this differs or had to choose:
- 2.1 (`local.py`): the paper gives only the length of its colour SIFT. Ours has 128 luma and 64 opponent bins.
- 2.2 (`bag_store.py`): there is a word for 8 features, up to a million, so that a small collection works. The sample
  has up to 8.4 million descriptors and not 75 million, and our forest replaces FLANN's.
- 2.3 (`bag_scores.py`): the factors are those of Lucene 4's DefaultSimilarity, without its rounding of norms.
- 2.4 (`bags.py`): the target's weight of 3 counts as three clauses, in the coordination factor too.
- 3 (`viola_jones.py`, `similes.py`): YuNet stands in for the unpublished DPM, and finds the faces of examples. The
  paper lists neither its components nor its classifiers. Ours are linear least-squares SVMs, 36 for each reference
  person (it has 128 people), chosen by their leave-one-out outputs.
- 3.2 (`simile_faces.py`): the SVM's positives are the examples, however many, and its negatives are reference faces.
- 4 (`LastMapsChannel`): ResNet-18's maps of 6x6x512 stand in for AlexNet's 6x6x256.
- 5.2 (`Orange2013Fusion`): the paper gives no rule for faces with SIFT. Each score is taken as a share of its best.
- 5.3 (`random_walk`): the paper leaves the walk to another. Ours is over the best 1,000 shots.
A keyframe scores the mean over the examples, a shot its best keyframe, and several kinds are multiplied. Up to ten
shots that are marked right are searched with, and together count as much as the examples.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from insearch.channels.base import how_to_add
from insearch.errors import InputError
from insearch.native.checks import one_of, whole_number
from insearch.native.device import CPU
from insearch.native.graph import KnnGraph
from insearch.papers.bags import LuceneChannel
from insearch.papers.cnn import CnnChannel, as_cosines
from insearch.papers.simile_faces import SimileChannel
from insearch.retrieval.greatest import greatest
from insearch.search.fusion import Candidates, Fusion, Judged, Part

RUNS = {1: ("words", "faces"), 2: ("words",), 3: ("cnn",), 4: ("words",)}
"""The channels that each of the paper's runs ranks by."""
WALKED_SHOTS = 1000
"""How many of the best shots the random walk goes over."""
TINY = 1e-12


class LastMapsChannel(CnnChannel):
    kinds = ("object", "person", "place")


@dataclass(frozen=True)
class Orange2013Fusion(Fusion):
    run: int = 1
    """1: words, and faces for a person. 2: words. 3: the CNN. 4: words, then the random walk."""
    faces: float = 0.8
    """In run 1, the faces' share of a person's score."""
    walk: float = 0.8
    """In run 4, the chance that the walker takes another step."""
    neighbours: int = 5
    """In run 4, the number of nearest shots that each shot is joined to."""
    graph: str = "words"
    """The channel that says which shots are neighbours: `words` or `cnn`."""

    def __post_init__(self) -> None:
        whole_number("fusion.run", self.run, 1, len(RUNS))
        whole_number("fusion.neighbours", self.neighbours, 1, WALKED_SHOTS)
        self.check_ranges(faces=(0, 1), walk=(0, 0.99))
        one_of("fusion.graph", self.graph, ("words", "cnn"))

    def counts(self, part: Part) -> bool:
        return part[1] in RUNS[self.run]

    def score(self, candidates: Candidates, listed: np.ndarray) -> tuple[dict[str, Judged], np.ndarray]:
        """A channel's scores are taken as shares of its best. Those of several kinds are multiplied."""
        kinds, scores = {}, np.ones(len(listed))
        for kind in candidates.kinds:
            odds = {name: its for name, its in candidates.odds_by_channel(kind).items() if self.counts((kind, name))}
            values = self._joined({name: _shares(name, its, candidates.right) for name, its in odds.items()})
            kinds[kind] = Judged(np.log(values + TINY) - np.log1p(TINY - values))
            scores *= np.maximum(values, TINY)
        scores = np.where(candidates.right, 1, scores * listed)
        return kinds, self._walked(candidates, scores) if self.run == 4 else scores

    def _joined(self, shares: Mapping[str, np.ndarray]) -> np.ndarray:
        if not shares:
            raise _lacking(f"fusion.run={self.run}", RUNS[self.run][0])
        if len(shares) == 1:
            return next(iter(shares.values()))
        return (1 - self.faces) * shares["words"] + self.faces * shares["faces"]

    def _walked(self, candidates: Candidates, scores: np.ndarray) -> np.ndarray:
        answers, rows, marked = candidates.answers, candidates.rows, candidates.right | candidates.wrong
        part = next((part for part in answers if part[1] == self.graph), None)
        if part is None or (vectors := answers[part].vectors) is None:
            raise _lacking(f"fusion.graph={self.graph}", self.graph)
        best, result = greatest((scores + marked) * (rows[part] >= 0), WALKED_SHOTS), (1 - self.walk) * scores
        if len(best) < 2:
            return scores
        edges = KnnGraph(vectors(rows[part][best]), self.neighbours, device=CPU).matrix()
        result[best] = random_walk(edges, scores[best], marked[best], self.walk)
        return np.where(marked, scores, result)


def random_walk(edges: Any, scores: np.ndarray, marked: np.ndarray, onward: float) -> np.ndarray:
    """For each node, the expected score of the node at which a walker who starts there stops.

    Another step is taken with the chance `onward`, along an edge that is chosen by its weight. The walk ends at a
    `marked` node, and at one without edges.
    """
    degrees = edges.sum(axis=1)
    chances = np.where(marked | (degrees == 0), 0, onward)
    steps = edges.toarray() * (chances / np.maximum(degrees, TINY))[:, None]
    return np.linalg.solve(np.eye(len(scores)) - steps, (1 - chances) * scores).clip(0, 1)


def _shares(channel: str, odds: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Scores as shares of the best. Shots marked right don't set the best, since they were searched with."""
    scores = (1 + as_cosines(odds)) / 2 if channel == "cnn" else np.exp(odds)
    return np.minimum(scores / max(scores[~right].max(initial=0), TINY), 1)


def _lacking(option: str, channel: str) -> InputError:
    return InputError(f"{option} needs the {channel} channel", advice=how_to_add(channel))


CHANNELS = {"faces": SimileChannel, "words": LuceneChannel, "cnn": LastMapsChannel}
"""The order matters: where two channels are confident, the earlier one gives a hit its box."""
OPTIONAL = ("cnn",)
FUSION = Orange2013Fusion
OPTIONS = {"media.max_side": 768, "cnn.cells": 6}
