"""What shots learn from others: from those that look alike, and from those before and after them."""

from collections.abc import Callable

import numpy as np

from insearch.native.device import CPU
from insearch.native.graph import KnnGraph
from insearch.retrieval.greatest import distinct, greatest

GRAPH_SHOTS = 1000
GRAPH_NEIGHBOURS = (3, 8)
STRONG = 0.3
STRONG_PER_NEIGHBOUR = 6
"""The graph is denser, and scores go farther in it, the more shots have at least STRONG of the best ones' strength."""
LEAST_GRAPH = 30
"""With fewer shots there is no graph, since a shot's nearest neighbours are then seldom like it."""
OBJECT_SHOTS, OBJECT_NEIGHBOURS = 220, 8
SHARPNESS, SELF_WEIGHT = 6, 0.05
"""In an object's graph, an edge weighs this power of its cosine, and each shot has an edge of this weight to itself.
So a shot that is like no other keeps its score, as it must where the object is rare."""
REACH = 4
"""The number of shots on either side that a place is lent to."""
MOST_AGAINST = 2.0
"""The most log odds that one shot holds against a place. It may be a close-up within the place."""


def over_graph(
    strengths: np.ndarray,
    rows: np.ndarray,
    vectors: Callable[[np.ndarray], np.ndarray],
    alpha: float,
    labels: np.ndarray,
) -> np.ndarray:
    """Propagate the strengths over a kNN graph of the best shots, as in equations 7 and 8 of the 2018 paper.

    `rows` has the row of each shot that `vectors` knows it by, or -1. `labels` has 1 and -1 for marked shots.
    Dividing by what the graph makes of a constant keeps a shot with many edges from rising for that alone.
    """
    best = greatest(strengths * (rows >= 0), GRAPH_SHOTS)
    if len(best) < LEAST_GRAPH:
        return strengths
    strong = np.count_nonzero(strengths[best] > STRONG * strengths[best[:3]].mean())
    k = int(np.clip(round(strong / STRONG_PER_NEIGHBOUR), *GRAPH_NEIGHBOURS))
    graph, alpha = KnnGraph(vectors(rows[best]), k, device=CPU), 1 - (1 - alpha) * (GRAPH_NEIGHBOURS[0] / k) ** 0.7
    return _propagated(strengths, best, labels[best], lambda start: graph.propagate(start, alpha))


def over_object_graph(
    strengths: np.ndarray,
    rows: np.ndarray,
    vectors: Callable[[np.ndarray], np.ndarray],
    alpha: float,
    labels: np.ndarray,
) -> np.ndarray:
    """As `over_graph`, but over fewer shots, and with edges that count only between shots that are much alike."""
    best = greatest(strengths * (rows >= 0), OBJECT_SHOTS)
    if len(best) < LEAST_GRAPH:
        return strengths
    nearest, cosines = KnnGraph(vectors(rows[best]), OBJECT_NEIGHBOURS, device=CPU).neighbours()
    weights = np.zeros((len(best), len(best)))
    np.add.at(weights, (np.arange(len(best))[:, None], nearest), cosines**SHARPNESS)
    weights = np.maximum(weights, weights.T) + SELF_WEIGHT * np.eye(len(best))
    scale = weights.sum(axis=1) ** -0.5
    system = np.eye(len(best)) - alpha**0.5 * weights * scale * scale[:, None]
    return _propagated(strengths, best, labels[best], lambda start: np.linalg.solve(system, start))


def _propagated(
    strengths: np.ndarray, best: np.ndarray, labels: np.ndarray, propagate: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """The strengths, with those of the `best` shots propagated. Marked ones start as the strongest or the weakest."""
    start = np.sqrt(strengths[best])
    start[labels > 0], start[labels < 0] = start.max(), start.min()
    spread, constant = propagate(np.column_stack([start, np.ones(len(best))])).T
    result = strengths.copy()
    result[best] = (spread / constant) ** 2
    return result


def around(shots: np.ndarray) -> np.ndarray:
    """The keys within reach of `shots`. A key's low half is the shot's number, so another file's are far away."""
    return distinct(shots[:, None] + np.arange(-REACH, REACH + 1))


def lent(shots: np.ndarray, odds: np.ndarray, stay: float) -> np.ndarray:
    """The log odds of being in a place that each of the sorted `shots` gets from those before and after it.

    These are the messages of a Markov chain in which a shot is in the same place as the last with the chance `stay`,
    and otherwise anywhere. Shots whose odds are minus infinity are blank or don't exist, and break the chain. Beyond
    its ends lie shots of other places, or a photo would outrank a shot between two cuts for having no neighbours.
    """

    def passed_on(own: np.ndarray, message: np.ndarray) -> np.ndarray:
        """Beliefs are the tanh of half their log odds, so that they add as velocities do."""
        return stay * (own + message) / (1 + own * message)

    exists = odds > -np.inf
    joined = (np.diff(shots) == 1) & exists[1:] & exists[:-1]
    own, total, elsewhere = np.tanh(np.maximum(odds, -MOST_AGAINST) / 2), np.zeros(len(odds)), np.zeros(1)
    for _ in range(REACH):
        elsewhere = passed_on(np.tanh([-MOST_AGAINST / 2]), elsewhere)
    for way in (slice(None), slice(None, None, -1)) if joined.any() else ():
        messages, before, linked = np.full(len(odds), elsewhere), own[way][:-1].copy(), joined[way].copy()
        for _ in range(REACH):
            messages[1:] = np.where(linked, passed_on(before, messages[:-1]), elsewhere)
        total += 2 * np.arctanh(messages)[way]
    return total
