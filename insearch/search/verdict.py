"""The probability that a shot shows the target, and is not merely the nearest thing.

It comes from two small logistic models. The first says whether the shot shows a thing of this design, from its fused
odds and what the channels measured there. The second says whether that thing is the target or a look-alike, from the
second look. The lower of the two counts. `bench/calibrate.py` fits them, and writes their weights to `verdict.json`.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from insearch.search.fusion import Judged
from insearch.search.second_look import Likeness

Weights = Mapping[str, Mapping[str, float]]
"""By model, the weight of each cue, and its `bias`."""
Measures = Mapping[str, np.ndarray]
"""For each shot, the greatest of the channels' `Findings.measures`."""

WEIGHTS: Weights = json.loads(Path(__file__).with_suffix(".json").read_text())
CONFIDENT = 0.8
"""The probability from which a hit is confident."""
MOST_ODDS = 8.0
"""Fused log odds beyond this say no more."""
CORROBORATED = 0.5
"""The corroboration from which a difference counts in full."""
LEVEL = 0.1
"""A shot within so many log odds of the best one counts as the best too."""


class Inputs(NamedTuple):
    """What one model gets: its cues for each shot, and which of the shots it judges."""

    model: str
    cues: Mapping[str, np.ndarray]
    applies: np.ndarray | bool = True

    def predict(self, weights: Weights) -> np.ndarray:
        own = weights[self.model]
        return logistic(own["bias"] + np.sum([own[name] * values for name, values in self.cues.items()], axis=0))


def probabilities(
    judged: Judged, chosen: np.ndarray, measures: Measures, is_place: bool, weights: Weights = WEIGHTS
) -> np.ndarray:
    """That each of the `chosen` shots shows the target. `is_place` says that a place is sought on its own."""
    judged = judged.for_verdict or judged
    result = np.max(
        [one.predict(weights) * one.applies for one in design_inputs(judged, chosen, measures, is_place)], 0
    )
    if judged.likeness is None:
        return result
    second = look_alike_inputs(judged.likeness.of(chosen))
    return np.where(second.applies, np.minimum(result, second.predict(weights)), result)


def design_inputs(judged: Judged, chosen: np.ndarray, measures: Measures, is_place: bool) -> list[Inputs]:
    """The first model has a form for each set of measures that the channels may give, and two for a place.

    A place's walls can be verified from the next place along, so geometry vouches only for its best shot. Other shots
    must keep more of the example's layout.
    """
    matches = {"matches": np.log1p(measures["matches"])} if "matches" in measures else {}
    if "similarity" not in measures:
        return [Inputs("matches", matches)]
    odds, similarity = judged.odds[chosen], {"similarity": np.log(measures["similarity"] + 0.01)}
    if not is_place:
        cues = {"odds": odds.clip(-MOST_ODDS, MOST_ODDS)} | similarity | matches
        return [Inputs("odds and matches" if matches else "odds and similarity", cues)]
    layout, best = {"layout": np.log(measures["layout"] + 0.002)}, odds >= judged.odds.max(initial=-np.inf) - LEVEL
    inputs = [Inputs("best place", layout, best), Inputs("other place", layout | similarity, ~best)]
    return [*inputs, Inputs("matches", matches, best)] if matches else inputs


def look_alike_inputs(likeness: Likeness) -> Inputs:
    """A look-alike differs in colour and in pattern at once, which the same thing in other colours doesn't.

    A mismatch that is large beside the example's own colours is more likely to come from the light. Both cues count
    only as far as another hit corroborates them.
    """
    mismatch, pattern, colourfulness, corroboration = map(np.nan_to_num, likeness)
    share = (corroboration / CORROBORATED).clip(max=1)
    difference, light = 10 * np.sqrt(mismatch) * (1 - pattern), mismatch / colourfulness.clip(0.02)
    cues = {"difference": share * difference, "light": share * light}
    return Inputs("look-alike", cues, ~np.isnan(likeness.mismatch))


def from_own_verdict(odds: np.ndarray, confident: np.ndarray) -> np.ndarray:
    """For a channel that gives no measures: its own odds, held to the side of CONFIDENT on which its verdict falls."""
    return np.where(confident, logistic(odds).clip(min=CONFIDENT), logistic(odds).clip(max=CONFIDENT - 0.01))


def logistic(odds: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -odds.astype(float)))
