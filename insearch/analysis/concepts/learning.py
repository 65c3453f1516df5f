"""A concept from labelled keyframes of the `scene` channel, with no boxes needed.

1. A token of an example is telling if the other examples have its like and other keyframes don't.
2. The telling tokens are clustered into parts. A keyframe's response to a part is its nearest token's cubed cosine.
3. One ridge regression weighs the responses, which serve small things, and one the frame vector, for kinds of scene.
   Unlabelled keyframes serve as counter-examples, except those that seem to be matches.
4. Leave-one-out scores set the odds. In them an example meets parts that were made without it, as a new match does.
"""

from typing import NamedTuple

import numpy as np

from insearch.analysis.concepts.base import TrainingSet, average_precision, sample
from insearch.analysis.concepts.stored import SceneFeatures
from insearch.channels.target import within_boxes
from insearch.native.geometry import UNITS, points_of
from insearch.retrieval.shots import shot_keys
from insearch.retrieval.vectors import unit
from insearch.store.segments import KEYFRAME

MOST_RIGHT, MOST_WRONG = 384, 768
"""The most keyframes of examples, and of counter-examples, that are learned from."""
BACKGROUND = (128, 384)
"""Unlabelled keyframes serve as counter-examples too: at least the first number, and up to the second in all."""
DONORS = 24
"""How many of the examples have their tokens considered as parts."""
CANDIDATES, TELLING, PARTS = 3000, 1600, 128
"""How many tokens are tried, how many of the most telling are clustered, and the most parts that come of them."""
LEAST_GAIN = 1e-3
STRANGERS = 40
"""How many counter-examples are used to estimate a token's usual response."""
FRAME_SHARE = 0.25
"""The weight of the frame vector's regression in the score. That of the parts' regression is the rest."""
RIDGE = 1.0
"""The ridge regressions' penalty, as a multiple of their features' total variance."""
OWN = 0.5
"""In training, the share of an example's responses that is kept where its own tokens are what brings them about."""
SUSPECT, OUTLYING = 0.6, 4.0
"""An unlabelled keyframe is taken for a match, and left out, if its score lies both this share of the way from the
usual score to the examples' mean and this many standard deviations above the usual."""
EVEN = 0.5
"""The odds are even at this share of the way from the usual score to the examples' mean, or higher as DOUBT says."""
DOUBT = 0.5
"""Even odds lie at least this many standard deviations above the best score that chance gives a whole collection."""
STEEPNESS = 5.0
"""How much the log odds rise between the usual score and the score of even odds."""


class PartsModel(NamedTuple):
    """A keyframe's log odds are (responses - usual) @ part_weights + frame vector @ frame_weights + bias."""

    parts: np.ndarray
    usual: np.ndarray
    part_weights: np.ndarray
    frame_weights: np.ndarray
    bias: np.ndarray
    salience: np.ndarray
    """How much a response above the usual says that the concept is at that place."""
    confidence: np.ndarray


def learn(scene: SceneFeatures, training: TrainingSet) -> PartsModel:
    labelled = training.rows(scene.documents, scene.live)
    right, wrong = _examples(scene, labelled.right, training), sample(scene.tags, labelled.wrong, MOST_WRONG)
    unknown = sample(scene.tags, labelled.unknown, max(BACKGROUND[0], BACKGROUND[1] - len(wrong)))
    rows = np.concatenate([right, wrong, unknown])
    kinds = np.repeat([1, 0, -1], [len(right), len(wrong), len(unknown)])
    frames = scene.frames(rows)
    others = _unsuspected(frames, kinds) & (kinds < 1)
    parts, *without = _parts(scene, right[:DONORS], sample(scene.tags, rows[others], STRANGERS), training)
    responses = scene.matcher(rows)(parts).values
    usual = responses[others].mean(axis=0)
    as_if_new = responses.copy()
    for donor, rest in enumerate(without):
        as_if_new[donor] = np.where(rest.any(axis=1), scene.matcher(rows[[donor]])(rest).values[0], usual)
    kept = _unsuspected(np.hstack([one / _spread(one) for one in (as_if_new, frames)]), kinds)
    is_right, taught = kinds[kept] == 1, as_if_new + OWN * (responses - as_if_new)
    by_parts, by_frame = _ridge(taught[kept], as_if_new[kept], is_right), _ridge(frames[kept], frames[kept], is_right)
    held_out = (1 - FRAME_SHARE) * by_parts.held_out + FRAME_SHARE * by_frame.held_out
    even, slope = _calibration(held_out, is_right, int(scene.live.sum()))
    bias = (1 - FRAME_SHARE) * (by_parts.bias + usual @ by_parts.weights) + FRAME_SHARE * by_frame.bias - even
    return PartsModel(
        parts,
        usual,
        slope * (1 - FRAME_SHARE) * by_parts.weights,
        slope * FRAME_SHARE * by_frame.weights,
        np.array([slope * bias]),
        np.maximum(as_if_new[kinds == 1].mean(axis=0) - usual, 0),
        np.array([average_precision(held_out, is_right)]),
    )


def _examples(scene: SceneFeatures, rows: np.ndarray, training: TrainingSet) -> np.ndarray:
    """One keyframe of each example shot: a boxed one, or else the one most like the other shots. Boxed ones lead."""
    rows = sample(scene.tags, rows, len(rows))
    boxed = np.isin(scene.documents[rows, KEYFRAME], training.boxed)
    first = np.argsort(~boxed, kind="stable")[: 4 * MOST_RIGHT]
    rows, boxed = rows[first], boxed[first]
    shots, frames = np.unique(shot_keys(scene.documents[rows]), return_inverse=True)[1], scene.frames(rows)
    means = unit(_sums(frames, shots, shots.max() + 1))
    order = np.lexsort((-np.einsum("ij,ij->i", frames, means.sum(axis=0) - means[shots]), ~boxed))
    return rows[np.sort(order[np.unique(shots[order], return_index=True)[1]])][:MOST_RIGHT]


def _parts(scene: SceneFeatures, donors: np.ndarray, strangers: np.ndarray, training: TrainingSet) -> np.ndarray:
    """The parts, and then the same as they would be without each donor: zero where one has only its tokens."""
    random = np.random.default_rng(0)
    given = [_tokens(scene, row, training) for row in donors.tolist()]
    tokens, owners = np.concatenate(given), np.repeat(np.arange(len(donors)), list(map(len, given)))
    chosen = random.permutation(len(tokens))[:CANDIDATES]
    tokens, owners = tokens[chosen], owners[chosen]
    among, elsewhere = np.split(scene.matcher(np.concatenate([donors, strangers]))(tokens).values, [len(donors)])
    bar = elsewhere.mean(axis=0) + 2 * elsewhere.std(axis=0)
    among[owners, np.arange(len(tokens))] = 0
    among, elsewhere = (np.sqrt(np.maximum(one - bar, 0)) for one in (among, elsewhere))
    among /= len(donors) - 1
    gains = np.maximum(among.sum(axis=0) - elsewhere.mean(axis=0), LEAST_GAIN)
    without = np.maximum(gains - among, LEAST_GAIN) * (owners != np.arange(len(donors))[:, None])
    telling = np.argsort(-gains, kind="stable")[:TELLING]
    return _clustered(tokens[telling], np.vstack([gains, without])[:, telling], random)


def _clustered(tokens: np.ndarray, weights: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Cluster by k-means, weighted by the first row of `weights`. Returns the clusters' directions under each row."""
    gains = weights[0].astype(float)
    count = min(PARTS, -(-len(tokens) // 3))
    centres = tokens[random.choice(len(tokens), count, replace=False, p=gains / gains.sum())]
    weighted = tokens * gains[:, None].astype(np.float32)
    for _ in range(3):
        nearest = np.unique((tokens @ centres.T).argmax(axis=1), return_inverse=True)[1]
        centres = unit(_sums(weighted, nearest, nearest.max() + 1))
    members = (np.flatnonzero(nearest == part) for part in range(len(centres)))
    return unit(np.stack([weights[:, own] @ tokens[own] for own in members], axis=1))


def _tokens(scene: SceneFeatures, row: int, training: TrainingSet) -> np.ndarray:
    """The tokens in the keyframe's boxes, or all its tokens if the boxes hold none."""
    tokens, positions = scene.tokens(row)
    inside = within_boxes(
        points_of(positions), training.boxes[training.boxed == scene.documents[row, KEYFRAME]] * UNITS
    )
    return tokens[inside] if inside.any() else tokens


def _sums(vectors: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    cells = groups[:, None] * vectors.shape[1] + np.arange(vectors.shape[1])
    return np.bincount(cells.ravel(), vectors.ravel(), count * vectors.shape[1]).reshape(count, -1).astype(np.float32)


def _spread(features: np.ndarray) -> float:
    """The root of the mean squared distance from their mean."""
    return float(features.var(axis=0).sum() + 1e-6) ** 0.5


class _Fit(NamedTuple):
    weights: np.ndarray
    bias: float
    held_out: np.ndarray


def _ridge(taught: np.ndarray, tested: np.ndarray, is_right: np.ndarray) -> _Fit:
    """A fit to the rows of `taught`, with the score of each of `tested` under a fit without that row."""
    mean, share = taught.mean(axis=0), float(is_right.mean())
    taught, tested, ridge = taught - mean, tested - mean, RIDGE * _spread(taught) ** 2
    pulls = np.linalg.solve(taught.T @ taught + ridge * np.eye(len(mean), dtype=np.float32), taught.T).T
    weights = is_right.astype(np.float32) @ pulls
    own, crossed = (np.einsum("ij,ij->i", one, pulls) + 1 / len(taught) for one in (taught, tested))
    residuals = (is_right - share - taught @ weights) / (1 - own)
    return _Fit(weights, float(share - mean @ weights), tested @ weights + share - residuals * crossed)


def _unsuspected(features: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """A mask of all rows but the unlabelled ones that seem to be matches, as SUSPECT defines them."""
    is_right, features = kinds == 1, features - features[kinds < 1].mean(axis=0)
    examples = features[is_right]
    scores = features @ examples.mean(axis=0)
    level = (scores[is_right].sum() - (examples**2).sum() / len(examples)) / (len(examples) - 1)
    low, usual = np.quantile(scores[~is_right], [0.16, 0.5])
    return (kinds >= 0) | (scores <= usual + max(SUSPECT * (level - usual), OUTLYING * (usual - low)))


def _calibration(scores: np.ndarray, is_right: np.ndarray, keyframes: int) -> tuple[float, float]:
    """The score of even odds, and the log odds for each unit of score."""
    usual, deviation = scores[~is_right].mean(), scores[~is_right].std()
    way = max(EVEN * (scores[is_right].mean() - usual), (np.sqrt(2 * np.log(keyframes)) + DOUBT) * deviation, 1e-3)
    return float(usual + way), float(STEEPNESS / way)
