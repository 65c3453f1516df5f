"""The lettering on an example of an object, such as a logo or a label, as evidence for the shots that show its words.

A shot's strength grows with the share of the words that it shows. Rare words weigh most, since they tell the object
from others of its make, and so do those that several examples have, since they are on the object and not beside it.
"""

import collections
from collections.abc import Sequence

import numpy as np

from insearch.channels.target import Target
from insearch.models.ocr.reader import TextReader
from insearch.retrieval.text import Mention, ShownCues
from insearch.store.terms import words_of

LEAST_SIDE, MOST_ZOOM = 256, 4
"""A smaller target is enlarged towards this longer side, in pixels, for the detector."""
LEAST_LETTERS = 3
MOST_WORDS = 16
"""So many of the largest words of an example are sought."""
DOUBT = 2.0
"""The weight of an imagined word that no shot shows, so that one common word alone says little."""


def words_on(target: Target, reader: TextReader) -> list[str]:
    """The words on a target, the largest first."""
    pixels, window = (target.crop or target.whole).pixels, np.array(target.crop_box or (0, 0, *target.whole.size))
    (lines,) = reader.read([pixels], [float(np.clip(LEAST_SIDE / max(pixels.shape[:2]), 1, MOST_ZOOM))])
    corners = np.reshape([line.corners for line in lines], (-1, 4, 2))
    is_on = target.contains(window[:2] + corners.mean(axis=1).clip(0) / pixels.shape[1::-1] * (window[2:] - window[:2]))
    order = np.argsort(-np.linalg.norm(corners[:, 3] - corners[:, 0], axis=1), kind="stable")
    words = ("".join(word) for at in order[is_on[order]] for word in words_of(lines[at].text))
    return [word for word in dict.fromkeys(words) if len(word) >= LEAST_LETTERS][:MOST_WORDS]


def shares(stored: ShownCues, words: Sequence[str], files: np.ndarray | None) -> tuple[list[Mention], np.ndarray]:
    """For each shot that shows some of the words: its weightiest mention, and its share of all their weight."""
    shots: dict[tuple[int, int], list[tuple[float, Mention]]] = {}
    total, keyframes = DOUBT, stored.count_keyframes()
    for word, examples in collections.Counter(words).most_common(MOST_WORDS):
        if mentions := stored.find([word], files, any_of=True):
            chances = 1 / (1 + np.exp(-np.array([one.odds for one in mentions])))
            weight = examples * np.log1p(keyframes / (1 + chances.sum()))
            total += weight * chances.max()
            for mention, chance in zip(mentions, chances.tolist(), strict=True):
                shots.setdefault((mention.place.file, mention.place.shot), []).append((weight * chance, mention))
    best = [max(own, key=lambda one: one[0])[1] for own in shots.values()]
    return best, np.array([sum(weight for weight, _ in own) for own in shots.values()]) / total
