"""From scored shots to hits, with their times, boxes and evidence."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from insearch.channels.evidence import Evidence, Findings
from insearch.media.events import video_track_of
from insearch.retrieval.shots import file_and_number
from insearch.retrieval.text import SAID, SHOWN
from insearch.search import verdict
from insearch.search.fusion import Fused, Part, leading_parts
from insearch.search.query import CONCEPT, KINDS, WORDS
from insearch.store.reader import Reader, in_pixels
from insearch.store.segments import FILE

GEOMETRY_LEAD = 3.0
"""Where no channel is sure, a box that geometry has fitted is preferred by this many log odds."""


@dataclass(frozen=True)
class Hit:
    """A shot. Times are seconds as a player shows them, and None for a photo."""

    shot: str
    """Its id in the shot table, or else its percent-encoded path under the indexed folder, with `#FIRST_FRAME` in a
    video or `#PAGE` in a file of pages. A later folder whose paths collide gets its name as a prefix."""
    file: str
    """The absolute path at which it was last indexed, or to which it has moved with the index."""
    start: float | None
    end: float | None
    time: float | None
    """The time of the keyframe that matched best, or of the words that were sought."""
    box: list[int] | None
    """[x1, y1, x2, y2] in pixels of the picture as displayed. It is None where the target couldn't be located, and a
    guess where the hit isn't confident."""
    size: list[int]
    """The picture's [width, height]."""
    score: float
    confident: bool
    """This is a match, and not merely the nearest thing: its `probability` is at least 0.8."""
    evidence: dict[str, dict[str, dict[str, Any]]]
    """The figures behind the score, by kind of example and channel."""
    keyframe: int = field(repr=False, compare=False)
    """For `Index.thumbnail`."""
    video_track: int = 0
    """Which of its file's video tracks the shot is in; 0 is the main one."""
    probability: float = field(default=0.0, kw_only=True)
    """The calibrated probability that the shot shows the target. With several kinds, it is that of the least sure."""
    name: str = field(default="", kw_only=True)
    """The file's name in the index, with which its shots' ids usually begin."""

    @property
    def said(self) -> str:
        """The spoken words that matched, if any."""
        return self._words(SAID)

    @property
    def shown(self) -> str:
        """The words in the picture that matched, as they were read, if any."""
        return self._words(SHOWN)

    def _words(self, how: str) -> str:
        worded = (sources for kind, sources in self.evidence.items() if kind in KINDS and KINDS[kind].takes == WORDS)
        found = (one for sources in worded for one in sources.values() if "text" in one)
        return str(next((one["text"] for one in found if one.get("how", SAID) == how), ""))

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "keyframe"}


class Hits(list[Hit]):
    """A list of hits, best first, with the `warnings` that preparing and searching gave."""

    def __init__(self, hits: Iterable[Hit] = (), warnings: Sequence[str] = ()) -> None:
        super().__init__(hits)
        self.warnings = list(warnings)


class _Told(NamedTuple):
    """What one part has to say: `shots` are positions among the hits, and the rest has a row for each of them."""

    shots: np.ndarray
    documents: np.ndarray
    odds: np.ndarray
    findings: Findings
    verifies: bool

    def spread(self, values: np.ndarray, count: int) -> np.ndarray:
        """From a value for each row to one for each of all `count` hits, which is 0 where this part has no row."""
        return np.bincount(self.shots, values, count)


def best_hits(reader: Reader, answers: Mapping[Part, Evidence], fused: Fused, top: int) -> list[Hit]:
    # All that tie for the last place are looked up, so that their ids decide and not the order of indexing.
    bar = np.partition(fused.scores, -top)[-top] if len(fused.scores) > top else 0
    chosen = np.flatnonzero(fused.scores >= max(bar, 0))
    told = {}
    for part, best in fused.rows.items():
        shots = np.flatnonzero(best[chosen] >= 0)
        evidence, rows = answers[part], best[chosen[shots]]
        told[part] = _Told(
            shots, evidence.documents[rows], evidence.odds[rows], evidence.explain(rows), evidence.verified is not None
        )
    documents, boxes, times = _locate({part: told[part] for part in leading_parts(list(told))}, len(chosen))
    for unseen in np.flatnonzero(documents[:, FILE] == 0).tolist():  # marked right, though no channel has it
        file, shot = file_and_number(int(fused.shots[chosen[unseen]]))
        documents[unseen] = reader.first_keyframe(file, shot), file, shot
    proving = {part: one for part, one in told.items() if not answers[part].only_ranks}
    by_kind = {kind: _probabilities(kind, proving, fused, chosen) for kind in fused.kinds}
    probabilities = np.where(fused.right[chosen], 1, np.min(list(by_kind.values()), axis=0))
    records = reader.shots(documents)
    sizes = np.array([(record.width, record.height) for record in records], int).reshape(-1, 2)
    pixels = np.rint(np.nan_to_num(in_pixels(records, boxes)).clip(0, np.tile(sizes, 2))).astype(int)
    columns = zip(
        [record.time if time != time else time for record, time in zip(records, times.tolist(), strict=True)],
        [box if box[0] < box[2] and box[1] < box[3] else None for box in pixels.tolist()],
        sizes.tolist(),
        fused.scores[chosen].tolist(),
        (probabilities >= verdict.CONFIDENT).tolist(),
        _details(told, fused, chosen, by_kind),
        [record.keyframe for record in records],
        [video_track_of(record.shot) for record in records],
        strict=True,
    )
    hits = [
        Hit(*record[:4], *rest, probability=probability, name=record.file_name)
        for record, rest, probability in zip(records, columns, probabilities.tolist(), strict=True)
    ]
    return sorted(hits, key=lambda hit: (-hit.score, hit.shot))[:top]


def _probabilities(kind: str, told: Mapping[Part, _Told], fused: Fused, chosen: np.ndarray) -> np.ndarray:
    """That each of the chosen shots shows one kind. One sure channel is enough, but several concepts must each be."""
    own, measures, count = [], dict[str, np.ndarray](), len(chosen)
    for one in (one for (its, _), one in told.items() if its == kind):
        for name, values in one.findings.measures.items():
            measures[name] = np.maximum(one.spread(values, count), measures.get(name, 0))
        if not one.findings.measures:
            own.append(one.spread(verdict.from_own_verdict(one.odds, one.findings.confident), count))
    if not measures:
        return np.min(own, axis=0) if kind == CONCEPT else np.max([np.zeros(count), *own], axis=0)
    probabilities = verdict.probabilities(fused.kinds[kind], chosen, measures, list(fused.kinds) == ["place"])
    # The fused odds already hold what the other channels think, so only their own confident verdicts add to it.
    return np.max([probabilities, *(one * (one >= verdict.CONFIDENT) for one in own)], axis=0)


def _locate(told: Mapping[Part, _Told], count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each shot's document, box and time, from the first kind that has a box there and its surest channel."""
    documents, boxes, times = np.zeros((count, 3), np.int64), np.full((count, 4), np.nan), np.full(count, np.nan)
    claims, kinds = np.full(count, -np.inf), list(dict.fromkeys(kind for kind, _ in told))
    for (kind, _), (shots, rows, odds, findings, verifies) in told.items():
        found = np.full((len(shots), 4), np.nan) if findings.boxes is None else findings.boxes
        sureness = np.where(findings.confident, 2, np.tanh((odds + GEOMETRY_LEAD * verifies) / 30))
        claim = 100 * ~np.isnan(found[:, 0]) - 10 * kinds.index(kind) + sureness
        taken = claim > claims[shots]
        where = shots[taken]
        claims[where], documents[where], boxes[where] = claim[taken], rows[taken], found[taken]
        times[where] = np.nan if findings.times is None else findings.times[taken]
    return documents, boxes, times


def _details(
    told: Mapping[Part, _Told], fused: Fused, chosen: np.ndarray, probabilities: Mapping[str, np.ndarray]
) -> list[dict[str, dict[str, dict[str, Any]]]]:
    details: list[dict[str, dict[str, dict[str, Any]]]] = [{} for _ in chosen]

    def note(kind: str, source: str, shots: np.ndarray, odds: np.ndarray, **figures: np.ndarray) -> None:
        figures = {"score": verdict.logistic(odds)} | figures
        for shot, *values in zip(shots.tolist(), *(one.tolist() for one in figures.values()), strict=True):
            details[shot].setdefault(kind, {})[source] = dict(zip(figures, values, strict=True))

    for (kind, channel), (shots, _, odds, findings, _) in told.items():
        note(kind, channel, shots, odds, confident=findings.confident, **findings.details)
    for kind, judged in fused.kinds.items():
        if judged.graph is not None and judged.neighbours is not None:
            steps = {"graph": judged.graph[chosen], "neighbours": judged.neighbours[chosen]}
            sure = probabilities[kind] >= verdict.CONFIDENT
            note(kind, "fused", np.arange(len(chosen)), judged.odds[chosen], confident=sure, **steps)
        if judged.likeness is not None:
            likeness = judged.likeness.of(chosen)
            for shot in np.flatnonzero(~np.isnan(likeness.mismatch)).tolist():
                figures = {name: round(float(column[shot]), 4) for name, column in likeness._asdict().items()}
                details[shot][kind].get("fused", {}).update(figures)
    return details
