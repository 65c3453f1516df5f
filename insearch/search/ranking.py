"""From the channels' evidence on keyframes to hits on shots."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from insearch.channels.base import Evidence
from insearch.store.reader import Reader
from insearch.store.shelf import FILE, KEYFRAME, SHOT

Parts = Mapping[tuple[str, str], "_Listed"]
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


class _Listed(NamedTuple):
    documents: np.ndarray
    scores: np.ndarray
    confident: np.ndarray
    boxes: np.ndarray
    details: dict[str, np.ndarray]


def _listed(evidence: Evidence) -> _Listed:
    rows = np.argsort(-evidence.odds, kind="stable")[: np.isfinite(evidence.odds).sum()]
    scores = 1 / (1 + np.exp(-evidence.odds[rows].astype(float)))
    return _Listed(evidence.documents[rows], scores, *evidence.explain(rows)[:3])


def rank(reader: Reader, answers: Mapping[tuple[str, str], Evidence], top: int) -> list[Hit]:
    """The best shots. A shot must show every part of the query, so its score is their geometric mean."""
    parts = {key: _listed(evidence) for key, evidence in answers.items()}
    rows = _best_rows(parts)
    logs, confident = np.zeros(len(rows)), np.ones(len(rows), bool)
    for evidence, row in zip(parts.values(), rows.T, strict=True):
        # Row -1, for a shot that this part didn't put forward, is worse than any that it did.
        logs += np.log(np.append(evidence.scores, evidence.scores.min(initial=1e-3) / 2)[row])
        confident &= np.append(evidence.confident, False)[row]
    scores = np.exp(logs / len(parts))
    # All that tie for the last place are looked up, so that their ids decide and not the order of indexing.
    best = np.flatnonzero(scores >= (np.partition(scores, -top)[-top] if len(scores) > top else 0))
    rows, scores, confident = rows[best], scores[best], confident[best]
    keyframes, boxes = _locate(parts, rows)
    records = reader.keyframes(keyframes)
    sizes = np.array([(record.width, record.height) for record in records], int).reshape(-1, 2)
    pixels = np.rint(np.nan_to_num(boxes * sizes.max(axis=1, keepdims=True)).clip(0, np.tile(sizes, 2))).astype(int)
    shown = [box if box[0] < box[2] and box[1] < box[3] else None for box in pixels.tolist()]
    columns = zip(
        shown, sizes.tolist(), scores.tolist(), confident.tolist(), _details(parts, rows), keyframes, strict=True
    )
    hits = [Hit(*record[:5], *rest) for record, rest in zip(records, columns, strict=True)]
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


def _locate(parts: Parts, rows: np.ndarray) -> tuple[list[int], np.ndarray]:
    """Each shot's keyframe and box, from the first part that located its target there, or else that has the shot."""
    keyframes, boxes = np.full(len(rows), -1), np.full((len(rows), 4), np.nan)
    for evidence, row in zip(parts.values(), rows.T, strict=True):
        waiting = np.flatnonzero((row >= 0) & np.isnan(boxes[:, 0]))
        taken = waiting[(keyframes[waiting] < 0) | ~np.isnan(evidence.boxes[row[waiting], 0])]
        keyframes[taken], boxes[taken] = evidence.documents[row[taken], KEYFRAME], evidence.boxes[row[taken]]
    return keyframes.tolist(), boxes


def _details(parts: Parts, rows: np.ndarray) -> list[dict[str, dict[str, dict[str, Any]]]]:
    details: list[dict[str, dict[str, dict[str, Any]]]] = [{} for _ in rows]
    for ((kind, channel), evidence), row in zip(parts.items(), rows.T, strict=True):
        shots = np.flatnonzero(row >= 0)
        figures = {"score": evidence.scores, "confident": evidence.confident} | evidence.details
        for shot, *values in zip(shots.tolist(), *(one[row[shots]].tolist() for one in figures.values()), strict=True):
            details[shot].setdefault(kind, {})[channel] = dict(zip(figures, values, strict=True))
    return details
