"""One search of the `words` channel: score, verify, then expand from the verified hits.

A view of the target scores every row by its signatures, and its best rows are verified. Its strength for a row is

    (damped signature score + VERIFIED * verified score) / sqrt(the view's features + FEW_FEATURES).

A row's total is the mean over the examples of their best view's strength, plus two kinds of hint that level off, so
that they can lift a weak row but never outweigh a clear match: each example's background, and the expansions.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from insearch.channels.base import Scope
from insearch.channels.evidence import Alignment, Evidence, Findings, Placements, odds_of_strengths
from insearch.channels.words.certainty import NEEDED, Shape, certainty_of, measures_of
from insearch.channels.words.codebook import Codebook
from insearch.channels.words.probes import FULL, LIGHT, ViewProbes, probes_from_row, probes_of
from insearch.errors import InputError
from insearch.media.picture import Picture
from insearch.native.checks import whole_number
from insearch.native.device import side_by_side
from insearch.native.geometry import UNITS, box_of_object, outline_of, project
from insearch.retrieval.greatest import greatest
from insearch.retrieval.postings.raw import Sample
from insearch.retrieval.postings.reader import Postings
from insearch.retrieval.shards import Ranked
from insearch.store.segments import KEYFRAME

VERIFIED = 12
"""The weight of the verified score against the signature score."""
USUALLY_VERIFIED = 0.5
"""A true match's verified score, as a share of its signature score. Expansions assume it for confident rows."""
UNCERTAIN_SCORE, SCORE_PER_CERTAINTY = 8, 4
"""An object's verified score is capped by its certainty, since other words in the same type give many inliers and no
certainty. A place's isn't, because its depth leaves true matches far from any one homography."""
FEW_FEATURES = 30
"""Added to a view's number of features, so that a few chance matches of a tiny view don't make it strong."""
SIGNATURE_KNEE = 10
"""The signature score grows as a logarithm beyond this, since repeated patterns inflate it and not the verified one."""
VARIANT_WEIGHT = 0.8
"""What a match with the target's negative or its mirror image is worth, against one with the target itself."""
MIRRORED_BATCHES = 8
"""The first batch that is verified for the mirror image is the shortlist divided by this."""
BACKGROUND_LIMIT = 1
EXPANSION_LIMIT = 4
"""The most that the background and the expansions can add to a total."""
TOTAL_KNEE = 3
OBJECT_GROWTH, PLACE_GROWTH = 0.7, 0.01
"""The power at which a total counts towards the odds, beyond TOTAL_KNEE. More matches single an object out from its
like, but say little more about a place, whose walls are seen from all round. Tuned on the labelled sets."""

TOLERANCE = 0.044
"""The error that an inlier may have, as a fraction of the target's diagonal."""
LOCATED = 4
"""The number of inliers that make a box worth showing."""
SEED_SHARE = 0.5
"""A hit is expanded from if it has this share of the certainty that a confident hit needs."""
SAME_PLACE = 0.25
"""How far apart the corners of two outlines of one thing may lie on average, as a fraction of the diagonal."""
SURE_SHARE = 0.1
"""Verification goes on, in batches that double, while this share of a batch is confident."""
PLACED = 8
"""The number of inliers from which a row is among the `Placements`."""
SURROUNDINGS = 16
"""So many of the rows that have the target's background are verified, to see whether they are from the same camera."""
FRAME = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], np.float32) * UNITS
MOST_ROWS = 20_000
"""One view gives a strength to at most this many rows, so little of a query's work grows with the collection."""


@dataclass(frozen=True)
class MatchingOptions:
    probes: int = 3
    """The number of nearest words in which each query feature looks."""
    background: float = 1 / 3
    """The weight of an example's features outside its target; the 2013 paper has 1 to the target's 3."""
    shortlist: int = 150
    """The least number of keyframes that are verified for each example; 0 turns verification off."""
    certainty: float = NEEDED
    """The distinct, well-placed matches beyond chance that a confident hit needs."""
    expansions: int = 10
    """The number of verified hits that are searched with in turn (query expansion)."""

    def __post_init__(self) -> None:
        whole_number("probes", self.probes, 1, 64)
        whole_number("shortlist", self.shortlist, 0, 1_000_000)
        whole_number("expansions", self.expansions, 0, 1000)
        if not 0 <= self.background <= 1:
            raise InputError(f"background must be from 0 to 1, not {self.background}")
        if not self.certainty > 0:
            raise InputError(f"certainty must be above 0, not {self.certainty}")


@dataclass(frozen=True)
class Views:
    """The features of one picture of the target."""

    target: Sample
    box: np.ndarray
    """The target's bounds, in the units of its positions."""
    window: np.ndarray
    """Maps those units to the whole picture's: x and y of their origin, and their scale."""
    negative: Sample | None
    """The target with light and dark swapped, as logos and prints often are."""
    background: Sample | None
    template: np.ndarray
    whole: Picture
    mirrored: Sample | None = None
    """The target's mirror image, within the same `box`."""


class _Strengths(NamedTuple):
    rows: np.ndarray
    values: np.ndarray


class _Verified(NamedTuple):
    rows: np.ndarray
    verdicts: np.ndarray
    certainty: np.ndarray
    outlines: np.ndarray


@dataclass
class _Answer:
    """What one view has found so far: rows in order of their signature scores, with strengths not yet normalised."""

    query: ViewProbes
    shape: Shape | None
    """Where the view has the target. A background has none."""
    rows: np.ndarray
    values: np.ndarray
    due: np.ndarray
    """The places among `rows` that are to be verified next."""
    batches: list[_Verified] = field(default_factory=list)


class Matcher:
    """The state of one search. Each row remembers its most certain verdict.

    All views take each step together, in one request to the shards. Their verdicts are remembered afterwards, in order.
    """

    def __init__(self, stored: Postings[Codebook], options: MatchingOptions, scope: Scope) -> None:
        self._stored, self._options, self._scope = stored, options, scope
        self._certainty, self._inliers = np.zeros(len(stored), np.float32), np.zeros(len(stored), np.int32)
        self._outlines = np.zeros((len(stored), 4, 2), np.float32)
        self._example = np.full(len(stored), -1, np.int16)
        """The example that each outline is of, or -1 if it is of a negative."""
        self._expanded = np.zeros(len(stored), bool)
        self._direct = np.zeros(len(stored), np.float32), np.zeros((len(stored), 4, 2), np.float32)
        """The certainties and outlines that the examples gave, before any expansion."""

    def run(self, examples: Sequence[Views]) -> Evidence:
        totals, is_place = np.zeros(len(self._stored), np.float32), self._scope.kind == "place"
        placements = []
        for number, answers in enumerate(self._answers(examples)):
            placements.append(self._placements(examples[number], answers))
            for rows, values in self._strengths(number, examples[number], answers):
                totals[rows] += values / len(examples)
        seen = np.flatnonzero(self._inliers > 0)
        self._direct[0][seen], self._direct[1][seen] = self._certainty[seen], self._outlines[seen]
        right, best = self._seeds(totals)
        outlines = [FRAME if is_place and row in right else self._direct[1][row] for row in right + best]
        examples_of = dict(zip(right + best, self._example[right + best], strict=True))
        for row, answer in self._expansions(right + best, outlines).items():
            self._remember(answer.batches, examples_of[row], seed=np.inf if row in right else self._direct[0][row])
            totals[answer.rows] += (
                answer.values / len(right)
                if row in right
                else _level_off(answer.values, EXPANSION_LIMIT) / len(best) ** 0.5
            )
        self._listed = rows = np.flatnonzero((totals > 0) & self._scope.allowed(self._stored))
        odds, verified = odds_of_totals(totals[rows], is_place), self._certainty[rows] >= self._options.certainty
        documents, align = self._stored.documents.take(rows, axis=0), partial(self._align, examples)
        return Evidence(documents, odds, self._explain, verified=verified, align=align, placements=placements)

    def _placements(self, views: Views, answers: Mapping[str, _Answer]) -> Placements:
        found = [(np.empty(0, int), np.empty((0, 5)))]
        for name, window in (("background", np.array([0, 0, 1])), ("target", views.window)):
            for rows, verdicts, *_ in answers[name].batches if name in answers else ():
                centres = np.column_stack([verdicts["centres"] / UNITS, verdicts["zoom"] / window[2]])
                centres[:, :2] = window[:2] / UNITS + window[2] * centres[:, :2]
                placed = (verdicts["inliers"] >= PLACED) & (verdicts["zoom"] > 0)
                found.append((rows[placed], centres[placed]))
        rows, centres = map(np.concatenate, zip(*found, strict=True))
        first = np.sort(np.unique(rows, return_index=True)[1])
        return Placements(views.whole, self._stored.documents[rows[first]], centres[first])

    def _align(self, examples: Sequence[Views], rows: np.ndarray) -> list[Alignment]:
        rows = self._listed[rows]
        located = (self._certainty[rows] >= SEED_SHARE * self._options.certainty) | self._expanded[rows]
        groups = [np.flatnonzero(located & (self._example[rows] == number)) for number in range(len(examples))]
        return [
            Alignment(views.template, members, self._outlines[rows[members]] / UNITS)
            for views, members in zip(examples, groups, strict=True)
            if len(members)
        ]

    def _explain(self, rows: np.ndarray) -> Findings:
        rows = self._listed[rows]
        located, boxes = np.flatnonzero(self._inliers[rows] >= LOCATED), np.full((len(rows), 4), np.nan, np.float32)
        boxes[located] = box_of_object(self._outlines[rows[located]] / UNITS)
        details = {"inliers": self._inliers[rows], "certainty": self._certainty[rows], "expanded": self._expanded[rows]}
        measures = measures_of(self._certainty[rows], self._options.certainty)
        return Findings(self._certainty[rows] >= self._options.certainty, boxes, details, measures=measures)

    def _answers(self, examples: Sequence[Views]) -> list[dict[str, _Answer]]:
        """For each example, the answers of its views, by their names."""
        queries: dict[tuple[int, str], ViewProbes] = {}
        for effort, names in ((FULL, ["target"]), (LIGHT, ["negative", "mirrored", "background"])):
            samples = {
                (number, name): sample
                for number, views in enumerate(examples)
                for name in names
                if (sample := getattr(views, name)) is not None
            }
            queries |= zip(
                samples, probes_of(self._stored, [*samples.values()], self._options.probes, effort), strict=True
            )
        answers: list[dict[str, _Answer]] = [{} for _ in examples]
        for ((number, name), query), scored in zip(queries.items(), self._score([*queries.values()]), strict=True):
            answers[number][name] = self._unverified(examples[number], name, query, *scored)
        unfinished = [answer for own in answers for answer in own.values()]
        while unfinished := [answer for answer in unfinished if len(answer.due)]:
            self._verify(unfinished)
        for own in answers:
            if mirrored := own.get("mirrored"):
                self._keep_certain(mirrored)
        return answers

    def _unverified(self, views: Views, name: str, query: ViewProbes, rows: np.ndarray, scores: np.ndarray) -> _Answer:
        if name == "background":  # It counts by its signatures alone. Some rows are verified for the `Placements`.
            good = np.flatnonzero(scores > max(scores.max(initial=0) / 4, SIGNATURE_KNEE))
            return _Answer(query, None, rows, scores, good[:: len(good) // SURROUNDINGS + 1])
        shape = Shape(outline_of(views.box), views.box[2:] - views.box[:2], views.window)
        batch = self._options.shortlist // (1 if name == "target" else 2)
        if name == "mirrored":
            shape = shape._replace(outline=shape.outline[[1, 0, 3, 2]])
            batch = -(-self._options.shortlist // MIRRORED_BATCHES)
        return _Answer(query, shape, rows, _damped(scores), np.arange(min(batch, len(rows))))

    def _keep_certain(self, answer: _Answer) -> None:
        """Mirrored footage is rare, so few rows are verified at first, and only those that are certain count."""
        needed = self._options.certainty
        answer.batches = [_Verified(*(column[one.certainty >= needed] for column in one)) for one in answer.batches]
        kept = np.isin(answer.rows, [row for one in answer.batches for row in one.rows])
        answer.rows, answer.values = answer.rows[kept], answer.values[kept]

    def _strengths(self, number: int, views: Views, answers: Mapping[str, _Answer]) -> Iterator[_Strengths]:
        norm, target = _norm(len(views.target.positions)), answers["target"]
        self._remember(target.batches, number)
        best = np.zeros(len(self._stored), np.float32)
        best[target.rows] = target.values
        for name, example in (("negative", -1), ("mirrored", number)):
            if other := answers.get(name):
                self._remember(other.batches, example)
                best[other.rows] = np.maximum(best[other.rows], VARIANT_WEIGHT * other.values)
        yield _Strengths(rows := np.flatnonzero(best > 0), best[rows] / norm)
        if background := answers.get("background"):
            hints = self._options.background * background.values / norm
            yield _Strengths(background.rows, _level_off(hints, BACKGROUND_LIMIT))

    def _seeds(self, totals: np.ndarray) -> tuple[list[int], list[int]]:
        """The hits to search with: those marked right, and the best of the rest.

        Only hits that an example itself verified are taken unasked, so the search can't wander off step by step.
        """
        documents, verified = self._stored.documents, self._certainty >= self._options.certainty * SEED_SHARE
        marks, best = self._scope.marks, np.flatnonzero(verified)
        right = marks.rows_to_search_with(
            documents, totals, self._stored.live & (verified | (self._scope.kind == "place"))
        )
        best = best[~marks.is_wrong(documents[best]) & ~np.isin(best, right)]
        return right.tolist(), best[greatest(totals[best], max(self._options.expansions - len(right), 0))].tolist()

    def _expansions(self, seeds: Sequence[int], outlines: Sequence[np.ndarray]) -> dict[int, _Answer]:
        """Search with what lies within an outline in each hit. These strengths are normalised."""
        hidden = [self._scope.hidden(keyframe) * UNITS for keyframe in self._stored.documents[seeds, KEYFRAME].tolist()]
        calls = [partial(probes_from_row, self._stored, *seed) for seed in zip(seeds, outlines, hidden, strict=True)]
        views = [
            (seed, query, Shape(outline, np.ptp(points, axis=0), np.array([0, 0, 1])), len(points))
            for seed, outline, (query, points) in zip(seeds, outlines, side_by_side(calls), strict=True)
            if len(points) >= LOCATED
        ]
        answers = {}
        for (seed, query, shape, _), (rows, scores) in zip(views, self._score([one[1] for one in views]), strict=True):
            rows, scores = rows[rows != seed], scores[rows != seed]
            values, first = _damped(scores), np.arange(min(self._options.shortlist // 2, len(rows)))
            known = self._direct[0][rows[first]] >= self._options.certainty
            values[first[known]] += VERIFIED * USUALLY_VERIFIED * scores[first[known]]
            answers[seed] = _Answer(query, shape, rows, values, first[~known])
        self._verify([answer for answer in answers.values() if len(answer.due)])
        for (seed, *_, features), answer in zip(views, answers.values(), strict=True):
            own = answer.values.max(initial=0)  # a hit's match with itself says nothing, but mustn't set it back
            answer.rows, answer.values = np.append(answer.rows, seed), np.append(answer.values, own) / _norm(features)
        return answers

    def _score(self, queries: Sequence[ViewProbes]) -> list[Ranked]:
        """Each view's best signature scores, in order."""
        count = max(self._options.shortlist, MOST_ROWS)
        return self._stored.best_of_each([query.scoring for query in queries], count, self._scope.files)

    def _verify(self, answers: Sequence[_Answer]) -> None:
        """Verify the rows that are due. Where enough of the later half are confident, twice as many fall due."""
        asked = [
            (one.query.pairing, one.rows[one.due], TOLERANCE * (np.hypot(*one.shape.sides) if one.shape else UNITS))
            for one in answers
        ]
        for answer, verdicts in zip(answers, self._stored.verify_each(asked), strict=True):
            shape, places, certainty, more = answer.shape, answer.due, verdicts["certainty"], 0
            if shape:
                certainty = certainty_of(shape, verdicts, self._options.certainty)
                most = np.inf if self._scope.kind == "place" else UNCERTAIN_SCORE + SCORE_PER_CERTAINTY * certainty
                answer.values[places] += VERIFIED * np.minimum(verdicts["score"], most)
                if np.mean(certainty[len(places) // 2 :] >= self._options.certainty) >= SURE_SHARE:
                    more = 2 * len(places)
            outlines = project(verdicts["homography"], shape.outline if shape else FRAME)
            answer.batches.append(_Verified(answer.rows[places], verdicts, certainty, outlines))
            answer.due = np.arange(places[-1] + 1, min(places[-1] + 1 + more, len(answer.rows)))

    def _remember(self, batches: Sequence[_Verified], example: int, seed: float | None = None) -> None:
        """For an expansion, `seed` is the certainty of the hit that was searched with."""
        if not batches:
            return
        rows, verdicts, certainty, outlines = map(np.concatenate, zip(*batches, strict=True))
        known, inliers = self._certainty[rows], verdicts["inliers"]
        if seed is None:
            better = (certainty > known) | ((known == 0) & (inliers > self._inliers[rows]))
        else:
            # What a hit shows within the outline may be a passer-by or a caption. So a match with a hit gives a box,
            # but certainty only where the example's own few matches put the target in the same place.
            found = (certainty >= self._options.certainty) & (known < self._options.certainty)
            seconded = (self._direct[0][rows] > 0) & _same_place(outlines, self._direct[1][rows])
            better = found & (seconded | (known < self._options.certainty * SEED_SHARE) & ~self._expanded[rows])
            # It has at most the example's certainty with both, or one chance match would make all its copies sure.
            certainty = np.where(seconded, np.minimum(certainty, seed + known), known)
        rows = rows[better]
        self._certainty[rows], self._inliers[rows] = certainty[better], inliers[better]
        self._outlines[rows], self._expanded[rows], self._example[rows] = outlines[better], seed is not None, example


def odds_of_totals(totals: np.ndarray, is_place: bool) -> np.ndarray:
    growth = PLACE_GROWTH if is_place else OBJECT_GROWTH
    return odds_of_strengths(np.expm1(growth * np.log1p(totals / TOTAL_KNEE, dtype=float)) / (growth * TOTAL_KNEE))


def _damped(scores: np.ndarray) -> np.ndarray:
    return SIGNATURE_KNEE * np.log1p(scores / SIGNATURE_KNEE)


def _norm(features: int) -> float:
    return (features + FEW_FEATURES) ** 0.5


def _same_place(outlines: np.ndarray, others: np.ndarray) -> np.ndarray:
    diagonals = np.linalg.norm(outlines[:, 2] - outlines[:, 0], axis=1)
    return np.linalg.norm(outlines - others, axis=2).mean(axis=1) < SAME_PLACE * diagonals


def _level_off(values: np.ndarray, limit: float) -> np.ndarray:
    return values * limit / (values + limit)
