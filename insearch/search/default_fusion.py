"""The default preset's fusion, which takes any channels.

The channels of one kind add up their strengths, since each is near zero where it sees nothing. The sum is re-ranked and
becomes a probability, and the probabilities of the kinds are multiplied. Concepts are one kind, whose probability is
their average, as in the pair runs of the 2013 paper. The constants were tuned on the labelled sets.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from insearch.analysis.concepts.base import ConceptEvidence
from insearch.channels.evidence import SLOPE, Evidence, odds_of_strengths
from insearch.native.checks import one_of
from insearch.retrieval.greatest import greatest
from insearch.search.fusion import Candidates, Fusion, Judged, Part
from insearch.search.query import CONCEPT
from insearch.search.reranking import around, lent, over_graph, over_object_graph
from insearch.search.second_look import Likeness, look_again
from insearch.store.segments import KEYFRAME

SURELY = 4.0
"""The log odds that a user's mark stands for."""
ABSENT = -25.0
"""The log odds of a shot that a kind has nothing on."""
UNSAID = 0.5
"""What is left of a shot's score where a concept's `text` isn't said. So many shots may surely show a concept that
raising their odds would hardly tell them apart."""
EVEN_OVER_USUAL, LEAST_EVEN = 3.5, 5 / 12
"""A dim place is weak in every shot, so it has even odds at this many times the median strength, if that is below 1."""
WITNESSES, BEYOND_DOUBT = 5, 0.7
"""The best shots of a verifying channel test the others. Each weighs as much as its strength exceeds BEYOND_DOUBT."""
BENEFIT_OF_DOUBT = 0.225
"""The weight of an imagined witness that agrees with every channel."""
FULL_AGREEMENT = 0.85
"""A channel is fully trusted if the witnesses rise this far in it, as a share of how far its own best shots do."""
MISMATCH_ODDS = 60
"""The log odds that a hit loses for each unit of mismatch, against the others that had a second look."""
PAIRS = ("confidence", "average")


@dataclass(frozen=True)
class DefaultFusion(Fusion):
    hide_people: bool = True
    """Leave the people out of an example of a place."""
    graph: float = 0.5
    """The share of a shot's score that comes from the shots that look like it; 0 for none."""
    neighbours: float = 0.7
    """The chance that a shot is in the same place as the one before it; 0 ignores neighbours."""
    speech: float = 0.3
    """The share by which spoken words raise a shot's odds."""
    second_look: int = 100
    """The number of an object's best hits whose colours are compared with the example's; 0 for none."""
    pairs: str = "confidence"
    """Several concepts are weighted by their `confidence`, or count alike with `average`."""

    def __post_init__(self) -> None:
        one_of("fusion.pairs", self.pairs, PAIRS)
        self.check_ranges(graph=(0, 0.99), neighbours=(0, 0.99), speech=(0, 1e6))

    def widened(self, shots: np.ndarray, kinds: Sequence[str]) -> np.ndarray:
        return around(shots) if self.neighbours and "place" in kinds else shots

    def score(self, candidates: Candidates, listed: np.ndarray) -> tuple[dict[str, Judged], np.ndarray]:
        kinds = {
            kind: self._concepts(candidates) if kind == CONCEPT else self._judge(kind, candidates)
            for kind in candidates.kinds
        }
        scores = 1 / np.prod([1 + np.exp(-np.maximum(one.odds, ABSENT)) for one in kinds.values()], axis=0)
        bonus = self.speech * np.sum(candidates.spoken(), axis=0)
        scores *= (1 + bonus) / (1 + bonus * scores)
        if CONCEPT in kinds and self.speech and (text := candidates.odds_by_channel("text")):
            scores *= np.where(np.max(list(text.values()), axis=0) >= 0, 1, UNSAID)
        return kinds, scores

    def _concepts(self, candidates: Candidates) -> Judged:
        odds = candidates.odds_by_channel(CONCEPT)
        return Judged(averaged(list(odds.values()), [self._weight(candidates.answers[CONCEPT, name]) for name in odds]))

    def _weight(self, evidence: Evidence) -> float:
        return evidence.confidence if self.pairs == "confidence" and isinstance(evidence, ConceptEvidence) else 1

    def _judge(self, kind: str, candidates: Candidates) -> Judged:
        parts = [part for part in candidates.answers if part[0] == kind]
        judged = self._combine(kind, parts, candidates)
        proving = [part for part in parts if not candidates.answers[part].only_ranks]
        if 0 < len(proving) < len(parts):
            return judged._replace(for_verdict=self._combine(kind, proving, candidates))
        return judged

    def _combine(self, kind: str, parts: Sequence[Part], candidates: Candidates) -> Judged:
        strengths = {part: np.exp(candidates.odds[part] / SLOPE) for part in parts}
        # Verified walls may be those of the next place along, so a place has neither witnesses nor a floor.
        proofs = {
            part: its for part in parts if kind != "place" and (its := candidates.answers[part].verified) is not None
        }
        witnesses = np.max([strengths[part] for part in proofs], axis=0) if proofs else None
        trust = {
            part: 1 if witnesses is None or part in proofs else _trust(strengths[part], witnesses) for part in parts
        }
        total = np.sum([trust[part] * strengths[part] for part in parts], axis=0)
        total = _from_usual(total) if kind == "place" else total
        odds, labels = odds_of_strengths(total), _labels(candidates)
        graph = self._graph(candidates, total, trust, labels)
        odds = odds if graph is None else odds + graph
        neighbours = np.zeros(len(odds))
        if kind == "place" and self.neighbours:
            neighbours = lent(candidates.shots, np.where(labels != 0, SURELY * labels, odds), self.neighbours)
        if proofs:  # a verified thing has at least even odds, however small it is and whatever the graph makes of it
            verified = np.any([candidates.per_shot(part, rows, False) for part, rows in proofs.items()], axis=0)
            odds[verified] = SLOPE / 2 * np.logaddexp(odds[verified] * 2 / SLOPE, 0)
        likeness = self._look_again(candidates, list(proofs), odds, labels)
        return Judged(odds + neighbours, graph, neighbours, likeness)

    def _look_again(
        self, candidates: Candidates, parts: Sequence[Part], odds: np.ndarray, labels: np.ndarray
    ) -> Likeness:
        """Give the best shots a second look, and reorder them by it, in place. They only trade their `odds` among
        themselves, so a thing in other colours still ranks above what isn't verified at all."""
        likeness, best = Likeness.unknown(len(odds)), greatest(odds, self.second_look, -np.inf)
        for part in parts:
            evidence, shots = candidates.answers[part], best[candidates.rows[part][best] >= 0]
            if evidence.align is None or candidates.thumbnails is None:
                continue
            for alignment in evidence.align(candidates.rows[part][shots]):
                own = shots[alignment.members]
                keyframes = evidence.documents[candidates.rows[part][own], KEYFRAME].tolist()
                found = look_again(alignment, candidates.thumbnails(keyframes), labels[own])
                for column, values in zip(likeness, found, strict=True):
                    column[own] = values
                own = own[~np.isnan(found.mismatch)]
                odds[own[np.argsort(MISMATCH_ODDS * likeness.mismatch[own] - odds[own], kind="stable")]] = odds[own]
        return likeness

    def _graph(
        self, candidates: Candidates, total: np.ndarray, trust: dict[Part, float], labels: np.ndarray
    ) -> np.ndarray | None:
        """The log odds that each shot gains over the graph of the first channel that has vectors, if any has."""
        for part in trust:
            if (vectors := candidates.answers[part].vectors) is None:
                continue
            if not self.graph:
                return np.zeros(len(total))
            propagate = over_object_graph if part[0] == "object" else over_graph
            spread = propagate(total, candidates.rows[part], vectors, self.graph, labels)
            return SLOPE * np.log1p(trust[part] * (spread - total) / np.maximum(total, 1e-30))
        return None


def averaged(odds: Sequence[np.ndarray], weights: Sequence[float]) -> np.ndarray:
    """The log odds of the weighted average of some probabilities, which are given as log odds."""
    shares, values = np.log(weights)[:, None], np.array(odds)
    chances = [np.logaddexp.reduce(shares - np.logaddexp(0, sign * values)) for sign in (-1, 1)]
    return chances[0] - chances[1]


def _labels(candidates: Candidates) -> np.ndarray:
    """1 for a shot that is known to show a kind, -1 for one that is known not to, and otherwise 0.

    Among several kinds, a wrong shot tells against the place or the object only where the person is surely there.
    """
    person = np.max([np.zeros(len(candidates.shots)), *candidates.odds_by_channel("person").values()], axis=0)
    return candidates.right.astype(int) - (candidates.wrong & ((len(candidates.kinds) == 1) | (person > SURELY)))


def _from_usual(strengths: np.ndarray) -> np.ndarray:
    """A place's strengths, measured from their median. Where the channels give the usual shot next to nothing, as local
    features alone do, all are lifted, since a shot that shows little of a place may still be a close-up within it."""
    if not (seen := strengths > 0).any():
        return strengths
    usual = np.median(strengths[seen])
    even = np.clip(EVEN_OVER_USUAL * usual, LEAST_EVEN, 1)
    return (strengths + seen * max(even / EVEN_OVER_USUAL - usual, 0)) / even


def _trust(strengths: np.ndarray, proven: np.ndarray) -> float:
    """How far to believe a channel's `strengths` for this query, from 0 to 1.

    If the shots that another channel has `proven` don't stand out here, this channel is blind to the target, as a
    network is to the wording of a page, and its noise is turned down.
    """
    seen = np.flatnonzero(strengths > 0)
    if not len(witnesses := seen[np.argsort(-proven[seen], kind="stable")[:WITNESSES]]):
        return 1
    weights, usual = np.maximum(proven[witnesses] - BEYOND_DOUBT, 0), np.median(strengths[seen])
    best = -np.sort(-strengths)[: len(witnesses)]
    shares = np.clip((strengths[witnesses] - usual + 1e-5) / (np.maximum(best - usual, 0) + 1e-5), 0, 1)
    agreement = float((weights @ shares + BENEFIT_OF_DOUBT) / (weights.sum() + BENEFIT_OF_DOUBT))
    return min(agreement / FULL_AGREEMENT, 1) ** 2
