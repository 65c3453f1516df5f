"""Which points of one example match which points of a shot, for a person to look at."""

import numpy as np

from insearch.channels.evidence import Pairs
from insearch.channels.words.codebook import Codebook
from insearch.channels.words.matching import LOCATED, TOLERANCE, MatchingOptions, Views
from insearch.channels.words.probes import probes_of
from insearch.native.geometry import UNITS, box_of_object, outline_of, points_of, project
from insearch.retrieval.postings.reader import Postings
from insearch.store.segments import KEYFRAME


def word_pairs(
    stored: Postings[Codebook], options: MatchingOptions, views: Views, keyframes: np.ndarray
) -> Pairs | None:
    """The matches that fit the best homography into any of the keyframes."""
    rows = np.flatnonzero(np.isin(stored.documents[:, KEYFRAME], keyframes))
    tolerance = TOLERANCE * np.hypot(*(views.box[2:] - views.box[:2]))
    samples = [sample for sample in (views.target, views.negative, views.mirrored) if sample is not None]
    queries = [view.pairing for view in probes_of(stored, samples, options.probes)]
    verdicts = np.stack([stored.verify(query, rows, tolerance) for query in queries])
    if verdicts["inliers"].max(initial=0) < LOCATED:
        return None
    which, at = np.unravel_index((verdicts["score"] * (verdicts["inliers"] >= LOCATED)).argmax(), verdicts.shape)
    verdict, row = verdicts[which, at], rows[at : at + 1]
    generation, segment, document = stored.stored(int(row[0]))
    probes, positions = queries[which][generation]
    matches = segment.match(probes, [document])
    here, there = points_of(positions[matches.probes]), points_of(matches.positions)
    errors = np.linalg.norm(project(verdict["homography"], here) - there, axis=1)
    kept = np.argsort(errors)[: (errors < tolerance * verdict["zoom"]).sum()]
    for points in (here, there):  # each spot once, in the pair that fits best
        kept = kept[np.sort(np.unique(points[kept], axis=0, return_index=True)[1])]
    kept = kept[: verdict["inliers"]]
    box = box_of_object(project(verdict["homography"], outline_of(views.box)) / UNITS)
    if samples[which] is views.mirrored:
        here[:, 0] = views.box[0] + views.box[2] - here[:, 0]
    return Pairs.of(stored.documents[row[0], KEYFRAME], box, here[kept], views.box, there[kept] / UNITS)
