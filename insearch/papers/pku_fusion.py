"""The equations of the 2018 paper that join the channels: 2 to 8, LocSim and PerSim."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from insearch.channels.evidence import Evidence
from insearch.channels.marks import NO_MARKS, Marks
from insearch.errors import InputError
from insearch.native.checks import whole_number
from insearch.native.device import CPU
from insearch.native.graph import KnnGraph
from insearch.papers.cnn import as_cosines
from insearch.papers.pku_faces import MOST_PER_SIM
from insearch.retrieval.greatest import greatest
from insearch.retrieval.shots import shot_keys
from insearch.search.default_fusion import DefaultFusion
from insearch.search.fusion import Candidates, Fused, Fusion, Judged, Part, ReadThumbnails
from insearch.search.query import EXAMPLE_KINDS

NETWORKS = ("googlenet", "vgg")
"""The graph is of the first that the query has."""
RERANKED_SHOTS = 1000


@dataclass(frozen=True)
class Pku2018Fusion(Fusion):
    run: int = 3
    """1: places and faces. 2: with the transcripts. 3: with those and the graph. 4: as 2, for a user's marks."""
    videos: bool = True
    """Use the examples that are stretches of video, as the runs E do and the runs A don't."""
    hide_people: bool = True
    """Leave the people out of a place's region of interest."""
    dnn: float = 3.0
    """The weight of the networks in LocSim, where the bags have 1."""
    candidates: int = 2000
    """N and M: the best shots for the place, and for the person."""
    mu: float = 1.03
    """The bonus of a shot in which a keyword is said."""
    alpha: float = 1.75
    """The weight of the person."""
    beta: float = 1.0
    """The weight of the place."""
    omega: float = 1.2
    """The bonus of a shot that is a candidate for both."""
    reach: int = 3
    """T: the shots that are less than so far apart add to each other's scores."""
    theta: float = 0.15
    """The weight of the next shot. That of the k-th is its k-th power."""
    neighbours: int = 10
    """The k of the kNN graph."""
    graph: float = 0.2
    """The share of a score that comes through the graph."""

    def __post_init__(self) -> None:
        for name, most in (("run", 4), ("candidates", 1 << 31), ("reach", 100), ("neighbours", RERANKED_SHOTS)):
            whole_number(f"fusion.{name}", getattr(self, name), 1, most)
        self.check_ranges(dnn=(0, 100), alpha=(0, 100), beta=(0, 100), mu=(1, 100), omega=(1, 100))
        self.check_ranges(theta=(0, 1), graph=(0, 0.99))

    def usable(self, clauses: Mapping[str, list[Any]]) -> Mapping[str, list[Any]]:
        result = dict(clauses)
        for kind in () if self.videos else clauses.keys() & EXAMPLE_KINDS:
            result[kind] = [example for example in clauses[kind] if example.end is None]
            if not result[kind]:
                raise InputError(f"fusion.videos=false leaves no example under {kind}; give a picture or a moment")
        return result

    def fuse(
        self,
        answers: Mapping[Part, Evidence],
        top: int,
        marks: Marks = NO_MARKS,
        thumbnails: ReadThumbnails | None = None,
    ) -> Fused:
        """The paper has no search by words alone, so that is left to the default."""
        if not any(kind in EXAMPLE_KINDS for kind, _ in answers):
            return DefaultFusion().fuse(answers, top, marks)
        return super().fuse(answers, top, marks)

    def counts(self, part: Part) -> bool:
        return self.run > 1 or part[0] in EXAMPLE_KINDS

    def put_forward(self, keys: np.ndarray, odds: np.ndarray, top: int) -> np.ndarray:
        """All shots are scored, since the paper chooses its candidates from the joined similarities."""
        return keys

    def score(self, candidates: Candidates, listed: np.ndarray) -> tuple[dict[str, Judged], np.ndarray]:
        similar = {kind: self.similarity(candidates.odds_by_channel(kind)) for kind in candidates.kinds}
        said = np.any([np.zeros(len(listed)), *candidates.spoken()], axis=0) & (self.run > 1)
        scores = self._ranked(candidates.shots, similar, said, listed)
        graphs = [candidates.answers[part] for name in NETWORKS for part in candidates.leading if part[1] == name]
        if self.run == 3 and len(similar) > 1 and graphs:
            scores = self.over_graph(candidates.shots, scores, graphs[0])
        with np.errstate(divide="ignore"):
            kinds = {kind: Judged(np.log(its)) for kind, its in similar.items()}
        return kinds, np.where(scores > 0, scores / (1 + scores), -1)

    def similarity(self, odds: Mapping[str, np.ndarray]) -> np.ndarray:
        """PerSim, or LocSim with equation 2, from one kind's odds by channel. It is 0 where no channel has anything.

        A bonus would lower a negative similarity, so those are squeezed in just above zero, in their order.
        """
        total = np.exp(odds.get("words", -np.inf))
        if odds.keys() == {"words"}:  # AKM is far smaller than the rest, so alone it takes all of LocSim's range
            total = (1 + self.dnn) * total / max(total.max(initial=0), 1e-12)
        if "faces" in odds:
            total = total + MOST_PER_SIM * as_cosines(odds["faces"])
        if cosines := [as_cosines(odds[name]) for name in NETWORKS if name in odds]:
            total = total + self.dnn * np.mean(cosines, axis=0)
        return np.maximum(total, 1e-9 / (1 + np.abs(total))) * (np.max(list(odds.values()), axis=0) > -np.inf)

    def _ranked(
        self, shots: np.ndarray, similar: Mapping[str, np.ndarray], said: np.ndarray, listed: np.ndarray
    ) -> np.ndarray:
        """A kind on its own has only its similarity and the bonus for words."""
        values = [one * listed for one in similar.values()]
        if len(values) == 1:
            return values[0] * np.where(said, self.mu, 1)
        weights = [self.alpha if kind == "person" else self.beta for kind in similar]
        return self.in_time(shots, self.instance_scores(values, weights, said)) * listed

    def instance_scores(
        self, similarities: Sequence[np.ndarray], weights: Sequence[float], said: np.ndarray
    ) -> np.ndarray:
        """Equations 3 to 5. Each kind scores the shots that are among the `candidates` of every other kind."""
        chosen = np.zeros((len(similarities), len(said)), bool)
        for its, values in zip(chosen, similarities, strict=True):
            its[greatest(values, self.candidates)] = True
        others = [np.delete(chosen, kind, axis=0).all(axis=0) for kind in range(len(chosen))]
        directions = np.where(said, self.mu, 1) * np.array(similarities) * others
        return np.where(chosen.all(axis=0), self.omega, 1) * (np.array(weights) @ directions)

    def in_time(self, shots: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Equation 6, over the sorted keys of `shots`, with theta as the weight of each term."""
        result = np.zeros(len(shots))
        for k in range(1 - self.reach, self.reach):
            places = np.searchsorted(shots, shots + k).clip(max=len(shots) - 1)
            result += self.theta ** abs(k) * scores[places] * (shots[places] == shots + k)
        return result

    def over_graph(self, shots: np.ndarray, scores: np.ndarray, frames: Evidence) -> np.ndarray:
        """Section 2.4. A shot takes the mean of its keyframes, and the best ones stay above the rest."""
        best, keys = np.sort(greatest(scores, RERANKED_SHOTS)), shot_keys(frames.documents)
        rows = np.flatnonzero(np.isin(keys, shots[best]) & (frames.odds > -np.inf))
        if not len(rows) or frames.vectors is None:
            return scores
        owners = np.searchsorted(shots[best], keys[rows])
        spread = KnnGraph(frames.vectors(rows), self.neighbours, device=CPU).propagate(scores[best][owners], self.graph)
        sums, counts = (np.bincount(owners, weights, len(best)) for weights in (spread, None))
        result = scores.copy()
        result[best] = np.delete(scores, best).max(initial=0) + np.where(counts, sums / counts.clip(1), scores[best])
        return result
