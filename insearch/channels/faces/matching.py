"""A search for one person among the stored faces: section 2.2 of Peng et al., TRECVID 2018, in closed form.

The examples are averaged by clarity, without outliers. The surest hits then join them, and a linear classifier
separates the person from the strangers who score highest, in place of the paper's fine-tuning and SVM. Both steps run
once, and part of the evidence stays with the examples alone, so the search doesn't drift.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from insearch.channels.evidence import Evidence, Findings
from insearch.channels.faces.gallery import Gallery
from insearch.channels.faces.odds import blend, log_ratios, prior_odds
from insearch.channels.marks import NO_MARKS, Marks
from insearch.models.faces.embedding import Views
from insearch.native.checks import real_number, whole_number
from insearch.retrieval.vectors import unit

SURE_ODDS = 2.0
"""The log-odds from which a hit is searched with."""
CONFIDENT_ODDS = 1.5
LEAST_RATIO = 3.0
"""A face needs this much evidence of its own for either, however common the person is."""
ANCHOR = 0.25
"""The share of the evidence that stays with the examples alone."""
NEGATIVES = 100
NEGATIVE_WEIGHT = 0.15
"""The number of strangers that the query is steered away from, and how strongly."""
STRANGER_RATIO = -1.0
SOMEONE_ELSE = -3.0
"""The log likelihood ratios below which a face counts as a stranger, and as surely another person."""


@dataclass(frozen=True)
class MatchingOptions:
    outlier_margin: float = 0.3
    """The paper's theta: an example is left out if its summed cosine to the others is this far below their mean."""
    expansions: int = 32
    """The number of sure hits that join the examples."""
    classifier: bool = True
    """Tell the person from the strangers who are most like them."""

    def __post_init__(self) -> None:
        whole_number("faces.expansions", self.expansions, 0, 1000)
        real_number("faces.outlier_margin", self.outlier_margin, 0)


def match(
    gallery: Gallery, query: Sequence[Views], options: MatchingOptions, allowed: np.ndarray, marks: Marks = NO_MARKS
) -> Evidence:
    """The odds for the `allowed` faces of the crowd round the examples. The rest of the crowd informs them too."""
    examples = [blend(*gallery.centred(views)) for views in query]
    known = without_outliers(Views(*map(np.array, zip(*examples, strict=True))), options.outlier_margin)
    vector, clarity = blend(*known)
    crowd = gallery.around(vector, marks.is_right(gallery.documents), allowed)
    cosines = crowd.cosines(vector)
    ratios = first = log_ratios(cosines, crowd.clarities, clarity)
    wrong = marks.is_wrong(crowd.documents)
    # The person may be unseen in a right shot, so a face that is surely someone else isn't taken for theirs.
    right = marks.rows_to_search_with(crowd.documents, first, first > SOMEONE_ELSE)
    if len(right):
        known = Views.join([known, crowd.views(right)])
        vector, clarity = blend(*known)
        ratios = first = log_ratios(crowd.cosines(vector), crowd.clarities, clarity)
    sure = _highest(first, ~wrong & _is_above(first, prior_odds(first, crowd.others), SURE_ODDS), options.expansions)
    if len(sure) or options.classifier:
        vector, clarity = blend(*Views.join([known, crowd.views(sure)]))
        if options.classifier:
            vector = _discriminant(vector, crowd.views(_highest(cosines, wrong | (first < STRANGER_RATIO), NEGATIVES)))
        ratios = ANCHOR * first + (1 - ANCHOR) * log_ratios(crowd.cosines(vector), crowd.clarities, clarity)
    prior = prior_odds(ratios, crowd.others)

    def explain(rows: np.ndarray) -> Findings:
        details = {
            "cosine": cosines[rows].astype(float).round(3),
            "clarity": crowd.clarities[rows].astype(float).round(2),
        }
        return Findings(_is_above(ratios[rows], prior, CONFIDENT_ODDS), gallery.boxes(crowd.rows[rows]), details)

    return Evidence(crowd.documents, np.where(allowed[crowd.rows], ratios + prior, -np.inf), explain)


def without_outliers(examples: Views, margin: float) -> Views:
    """The paper's rule. Its sums have three terms, so the margin grows with their number."""
    if (count := len(examples.vectors)) < 3:
        return examples
    support = examples.vectors @ examples.vectors.sum(axis=0) - 1
    kept = support + margin * (count - 1) / 3 >= (support.sum() - support) / (count - 1)
    kept[support.argmax()] = True
    return Views(examples.vectors[kept], examples.clarities[kept])


def _is_above(ratios: np.ndarray, prior: float, odds: float) -> np.ndarray:
    return ratios > max(odds - prior, LEAST_RATIO)


def _highest(values: np.ndarray, among: np.ndarray, count: int) -> np.ndarray:
    rows = np.flatnonzero(among)
    return rows if len(rows) <= count else rows[np.argpartition(-values[rows], count)[:count]]


def _discriminant(vector: np.ndarray, strangers: Views) -> np.ndarray:
    """Regularised least squares: the direction closest to `vector` on which the strangers score closest to zero."""
    rows = strangers.vectors * strangers.clarities[:, None] ** 2
    pulls = np.linalg.solve(rows @ rows.T + np.eye(len(rows)) / NEGATIVE_WEIGHT, rows @ vector)
    return unit(vector - pulls @ rows)
