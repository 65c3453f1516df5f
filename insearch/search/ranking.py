"""From the channels' evidence on keyframes to hits on shots."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from insearch.channels.base import Evidence
from insearch.store.reader import KeyframeRecord, Reader
from insearch.store.shelf import FILE, KEYFRAME, SHOT

FUSION_DEPTH = 2000
"""The shots that each part of a query puts forward when there are several parts."""

Parts = Mapping[tuple[str, str], Evidence]
"""By kind of example and channel."""


@dataclass(frozen=True)
class Hit:
    """A shot. Times are seconds as a player shows them, and None for a photo."""

    shot: str
    file: str
    start: float | None
    end: float | None
    time: float | None
    """Of the keyframe that matched best."""
    box: list[int] | None
    """[x1, y1, x2, y2] in pixels of the picture as displayed; None where the target couldn't be located."""
    size: list[int]
    score: float
    confident: bool
    """This is a match, and not merely the nearest thing."""
    evidence: dict[str, dict[str, dict[str, Any]]]
    """The figures behind the score, by kind of example and channel."""
    keyframe: int = field(repr=False, compare=False)
    """For `Index.thumbnail`."""

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "keyframe"}


def rank(reader: Reader, parts: Parts, top: int) -> list[Hit]:
    """The best shots. A shot must show every part of the query, so its score is their geometric mean."""
    rows = _best_rows(parts)
    logs, confident = np.zeros(len(rows)), np.ones(len(rows), bool)
    for evidence, row in zip(parts.values(), rows.T, strict=True):
        # Row -1, for a shot that this part didn't put forward, is worse than any that it did.
        logs += np.log(np.append(evidence.scores, evidence.scores.min(initial=1e-3) / 2)[row])
        confident &= np.append(evidence.confident, False)[row]
    scores = np.exp(logs / len(parts))
    # All that tie for the last place are looked up, so that their ids decide and not the order of indexing.
    best = np.flatnonzero(scores >= (np.partition(scores, -top)[-top] if len(scores) > top else 0))
    leads = [_lead(parts, row) for row in rows[best].tolist()]
    keyframes = [int(evidence.documents[row, KEYFRAME]) for evidence, row in leads]
    hits = [
        _hit(record, evidence.boxes[row], float(scores[at]), bool(confident[at]), _details(parts, rows[at]), keyframe)
        for at, (evidence, row), keyframe, record in zip(
            best, leads, keyframes, reader.keyframes(keyframes), strict=True
        )
    ]
    return sorted(hits, key=lambda hit: (-hit.score, hit.shot))[:top]


def _best_rows(parts: Parts) -> np.ndarray:
    """For each shot and each part, the row of the shot's best keyframe in that part's evidence, or -1."""
    keys = [part.documents[:, FILE] << 32 | part.documents[:, SHOT] for part in parts.values()]
    shots = np.unique(np.concatenate(keys))
    rows = np.full((len(shots), len(parts)), -1)
    for column, key in enumerate(keys):
        present, first = np.unique(key, return_index=True)
        rows[np.searchsorted(shots, present), column] = first
    return rows


def _lead(parts: Parts, rows: list[int]) -> tuple[Evidence, int]:
    """The part that gives a hit its time and box: the first that located its target, or else that has the shot."""
    present = [(evidence, row) for evidence, row in zip(parts.values(), rows, strict=True) if row >= 0]
    return next((one for one in present if not np.isnan(one[0].boxes[one[1], 0])), present[0])


def _details(parts: Parts, rows: np.ndarray) -> dict[str, dict[str, dict[str, Any]]]:
    details: dict[str, dict[str, dict[str, Any]]] = {}
    for ((kind, channel), evidence), row in zip(parts.items(), rows, strict=True):
        if row >= 0:
            figures = {"score": evidence.scores, "confident": evidence.confident} | evidence.details
            details.setdefault(kind, {})[channel] = {name: values[row].item() for name, values in figures.items()}
    return details


def _hit(record: KeyframeRecord, box: np.ndarray, score: float, confident: bool, details: Any, keyframe: int) -> Hit:
    size = [record.width, record.height]
    pixels = None
    if not np.isnan(box[0]):
        pixels = [round(min(max(value * max(size), 0), size[i % 2])) for i, value in enumerate(box.tolist())]
    return Hit(*record[:5], pixels, size, score, confident, details, keyframe)
