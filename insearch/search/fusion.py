"""From the channels' odds on keyframes to one score for each shot.

Each part of a query puts its best shots forward, and every part is then asked about all of them: the two directions of
the 2018 paper. The channels of one kind make one probability, and those of the kinds are multiplied.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from insearch.channels.base import KINDS, Evidence
from insearch.errors import InputError
from insearch.search.calibration import SLOPE, blend, odds_of
from insearch.search.reranking import around, lent, over_graph
from insearch.store.shelf import FILE, SHOT

Part = tuple[str, str]
"""A kind of example, or of words, and a channel."""

DEPTH = 2000
ROWS_PER_SHOT = 4
"""A part puts forward so many rows for each of DEPTH shots, or for each that is asked for if those are more."""
ABSENT = -25.0
"""The log odds of a shot that a kind has nothing on."""


@dataclass(frozen=True)
class FusionOptions:
    hide_people: bool = True
    """Leave the people out of an example of a place."""
    graph: float = 0.5
    """The share of a shot's score that comes from those that look alike."""
    neighbours: float = 0.7
    """The chance that a shot is in the same place as the one before."""
    speech: float = 0.3
    """The share by which spoken words raise a shot's odds."""

    def __post_init__(self) -> None:
        for name, most in (("graph", 0.99), ("neighbours", 0.99), ("speech", 1e6)):
            if not 0 <= getattr(self, name) <= most:
                raise InputError(f"fusion.{name} must be from 0 to {most:g}, not {getattr(self, name)}")


class Judged(NamedTuple):
    """One kind's log odds for each shot, and the parts of them that re-ranking gave."""

    odds: np.ndarray
    graph: np.ndarray
    neighbours: np.ndarray


class Fused(NamedTuple):
    """The shots that some part of a query put forward."""

    rows: dict[Part, np.ndarray]
    """Each shot's best row in each part's evidence, or -1."""
    kinds: dict[str, Judged]
    scores: np.ndarray
    """From 0 to 1; -1 for a shot that is only there as a neighbour."""


def fuse(answers: Mapping[Part, Evidence], options: FusionOptions, top: int) -> Fused:
    leading = [part for part in answers if part[0] in KINDS] or list(answers)
    keys = {part: one.documents[:, FILE] << 32 | one.documents[:, SHOT] for part, one in answers.items()}
    shots = np.unique(np.concatenate([keys[part][_leaders(answers[part].odds, top)] for part in leading]))
    if options.neighbours and any(kind == "place" for kind, _ in leading):
        shots = around(shots)
    rows = {part: _best_rows(keys[part], answers[part].odds, shots) for part in answers}
    odds = {part: np.concatenate([answers[part].odds, [-np.inf]], dtype=float)[rows[part]] for part in answers}
    kinds = {}
    for kind in dict.fromkeys(kind for kind, _ in leading):
        own = {channel: values for (its, channel), values in odds.items() if its == kind}
        kinds[kind] = _judge(kind, own, answers.get((kind, "scene")), rows.get((kind, "scene")), shots, options)
    logs = -sum(np.logaddexp(0, -np.maximum(one.odds, ABSENT)) for one in kinds.values())
    scores = np.exp(logs)
    if spoken := [odds[part] >= 0 for part in answers if part not in leading]:
        bonus = options.speech * np.sum(spoken, axis=0)
        scores *= (1 + bonus) / (1 + bonus * scores)
    return Fused(rows, kinds, np.where(np.any([rows[part] >= 0 for part in leading], axis=0), scores, -1))


def _judge(
    kind: str,
    odds: Mapping[str, np.ndarray],
    scene: Evidence | None,
    rows: np.ndarray | None,
    shots: np.ndarray,
    options: FusionOptions,
) -> Judged:
    graph, neighbours = np.zeros((2, len(shots)))
    if scene is None or scene.vectors is None or rows is None:
        result = np.logaddexp.reduce(list(odds.values()))
    else:
        vectors, (strengths, trust) = scene.vectors, blend(kind, odds)
        result = odds_of(kind, strengths)
        if options.graph:
            spread = over_graph(strengths, rows >= 0, lambda some: vectors(rows[some]), options.graph)
            graph = SLOPE * np.log1p(trust * (spread - strengths) / np.maximum(strengths, 1e-30))
    result = result + graph
    if kind == "place" and options.neighbours:
        neighbours = lent(shots, result, options.neighbours)
    return Judged(result + neighbours, graph, neighbours)


def _leaders(odds: np.ndarray, top: int) -> np.ndarray:
    rows, count = np.flatnonzero(odds > -np.inf), ROWS_PER_SHOT * max(top, DEPTH)
    return rows if len(rows) <= count else rows[np.argpartition(-odds[rows], count - 1)[:count]]


def _best_rows(keys: np.ndarray, odds: np.ndarray, shots: np.ndarray) -> np.ndarray:
    """For each of the sorted `shots`, its row with the best odds, or -1."""
    result = np.full(len(shots), -1)
    places = np.searchsorted(shots, keys)
    rows = np.flatnonzero((np.concatenate([shots, [-1]])[places] == keys) & (odds > -np.inf))
    rows = rows[np.argsort(-odds[rows], kind="stable")]
    present, first = np.unique(places[rows], return_index=True)
    result[present] = rows[first]
    return result
