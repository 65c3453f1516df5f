"""Sorting faces into groups, of one person each.

Every face begins as a group. In each round, a group joins the neighbour that is likeliest to be the same person, if
that is likelier than not: the first-neighbour rule of FINCH (Sarfraz et al., 2019), with the odds of a face search. A
group's vector is the blend of its faces, so it grows clearer and can then take in profiles and blurred faces. As a
group chooses only one other, no doubtful face can be a bridge between two people.
"""

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from insearch.channels.faces.odds import MOST_CLARITY, log_ratios
from insearch.common.progress import Progress, silent
from insearch.models.faces.embedding import Views
from insearch.native.device import CPU
from insearch.native.vocabulary import Vocabulary

LEAST_RATIO = 6.7
"""The log likelihood ratio that joins two groups, however few people there are. On portraits and on profiles, the
pairwise F was near its best from 6 to 7."""
SLACK = 1.1
"""Faces may be this much more alike than their clarities say before they count as copies. With no slack, the groups of
several people's profiles ran together, and with much more, the keyframes of one shot passed for many views."""
NEIGHBOURS = 4
"""So many of the nearest groups are weighed, since the nearest may be too blurred to be the likeliest."""
FULL_ROUNDS, MOST_ROUNDS = 4, 24
"""After the full rounds, only the groups that have just grown look for a neighbour."""
EFFORT, THOROUGH_QUERIES = (0.25, 4), 50_000
"""The bounds of the effort of the search for neighbours, and how many groups a round can afford at an effort of 1. A
neighbour that a large round misses is found in a later one, when the groups are fewer and clearer."""
CHUNK = 1 << 15
STAGE = "grouping faces"


def group(faces: Views, known: np.ndarray, progress: Progress = silent) -> np.ndarray:
    """A label for each of the centred faces. Those whose `known` label is above 0 keep it, and others may join them.

    The labels of new groups are negative.
    """
    names, labels = np.unique(np.where(known > 0, known, -1 - np.arange(len(known))), return_inverse=True)
    seekers = np.flatnonzero(names < 0)
    for number in range(1, MOST_ROUNDS + 1):
        if not len(seekers) or len(names) < 2:
            break
        joins = _joins(_blended(faces, labels), np.bincount(labels), seekers, number, progress)
        if not joins.nnz:
            break
        # A known group seeks no other, so no component has two of them.
        count, components = connected_components(joins, directed=False)
        before, names, labels = names, np.full(count, names.min()), components[labels]
        np.maximum.at(names, components, before)
        seekers = np.flatnonzero((names < 0) & ((np.bincount(components) > 1) | (number < FULL_ROUNDS)))
    return names[labels]


def _blended(faces: Views, labels: np.ndarray) -> Views:
    """The `blend` of each group. Copies of one picture share their errors, so they add length and no clarity."""
    clarities = faces.clarities.clip(0.01, MOST_CLARITY).astype(np.float32)
    weights = clarities / (1 - clarities**2)
    sums = scipy.sparse.csr_array((weights, (labels, np.arange(len(labels))))) @ faces.vectors
    signals, lengths = np.bincount(labels, weights * clarities), np.sqrt(np.einsum("ij,ij->i", sums, sums)).clip(1e-9)
    sums /= lengths[:, None]
    if_independent, by_length = np.sqrt(signals / (1 + signals)), SLACK * signals / lengths
    return Views(sums, np.minimum(if_independent, by_length).clip(max=MOST_CLARITY))


def _joins(
    groups: Views, sizes: np.ndarray, seekers: np.ndarray, number: int, progress: Progress
) -> scipy.sparse.coo_array:
    """A graph with an edge from each of the `seekers` to the group that is the same person, if any is."""
    (vectors, clarities), count = groups, len(sizes)
    forest, effort = Vocabulary(vectors, device=CPU), float(np.clip(THOROUGH_QUERIES / len(seekers), *EFFORT))
    edges = []
    for start in range(0, len(seekers), CHUNK):
        progress(STAGE, 1 - (2 - start / len(seekers)) / 2**number)  # a round takes about half of what is left
        own = seekers[start : start + CHUNK, None]
        near, distances = forest.assign(vectors[own[:, 0]], min(NEIGHBOURS + 1, count), effort=effort)
        pair = clarities[own], clarities[near]
        ratios = log_ratios(1 - distances / 2, np.minimum(*pair), np.maximum(*pair))
        # Before it is seen, a face is a given person's as often as the collection's faces are.
        rarity = np.log(sizes.sum() / np.maximum(sizes[own], sizes[near]))
        odds = np.where(near == own, -np.inf, ratios - rarity.clip(LEAST_RATIO))
        joining = np.flatnonzero(odds.max(axis=1) > 0)
        edges.append([own[joining, 0], near[joining, odds[joining].argmax(axis=1)]])
    sources, targets = np.concatenate(edges, axis=1)
    return scipy.sparse.coo_array((np.ones(len(sources), bool), (sources, targets)), shape=(count, count))
