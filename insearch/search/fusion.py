"""From the channels' odds on keyframes to one score for each shot."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from insearch.channels.base import KINDS, Evidence
from insearch.store.shelf import FILE, SHOT

Part = tuple[str, str]
"""A kind of example, or of words, and a channel."""

DEPTH = 2000
ROWS_PER_SHOT = 4
ABSENT = -12.0


@dataclass(frozen=True)
class FusionOptions:
    hide_people: bool = True
    speech: float = 0.3


class Fused(NamedTuple):
    """The shots that some part of a query put forward."""

    rows: dict[Part, np.ndarray]
    """Each shot's best row in each part's evidence, or -1."""
    scores: np.ndarray


def fuse(answers: Mapping[Part, Evidence], options: FusionOptions, top: int) -> Fused:
    keys = {part: _keys(evidence.documents) for part, evidence in answers.items()}
    kinds = [kind for kind in KINDS if any(part[0] == kind for part in answers)]
    leading = [part for part in answers if part[0] in kinds or not kinds]
    depth = ROWS_PER_SHOT * max(top, DEPTH)
    shots = np.unique(np.concatenate([keys[part][best(answers[part].odds, depth)] for part in leading]))
    rows = {part: _best_rows(keys[part], answers[part].odds, shots) for part in answers}
    odds = {part: np.append(answers[part].odds, -np.inf)[rows[part]].astype(float) for part in answers}
    logs = np.zeros(len(shots))
    for kind in kinds or {part[0] for part in answers}:
        own = np.logaddexp.reduce([odds[part] for part in odds if part[0] == kind], initial=-np.inf)
        logs -= np.logaddexp(0, -np.where(np.isfinite(own), own, ABSENT))
    return Fused(rows, np.exp(logs))


def best(values: np.ndarray, count: int) -> np.ndarray:
    rows = np.flatnonzero(values > -np.inf)
    return rows if len(rows) <= count else rows[np.argpartition(-values[rows], count - 1)[:count]]


def _keys(documents: np.ndarray) -> np.ndarray:
    return documents[:, FILE] << 32 | documents[:, SHOT]


def _best_rows(keys: np.ndarray, odds: np.ndarray, shots: np.ndarray) -> np.ndarray:
    """For each of the sorted `shots`, its row with the best odds, or -1."""
    result = np.full(len(shots), -1)
    rows = np.flatnonzero((np.append(shots, -1)[np.searchsorted(shots, keys)] == keys) & (odds > -np.inf))
    rows = rows[np.argsort(-odds[rows], kind="stable")]
    present, first = np.unique(keys[rows], return_index=True)
    result[np.searchsorted(shots, present)] = rows[first]
    return result
