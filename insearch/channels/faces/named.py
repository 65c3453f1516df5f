"""A search for people who are known by name, and so by stored faces and not by examples."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from insearch.channels.evidence import Evidence, Findings
from insearch.channels.faces.gallery import Gallery
from insearch.models.faces.embedding import Views
from insearch.retrieval.shots import best_rows, shot_keys

SAME_FACE = 0.7
"""The cosine from which two faces of one file are taken for the same one, seen again."""
BEYOND_DOUBT, SLOPE_BEYOND = 8.0, 0.005
"""A person's own faces have log odds of up to 40. From 8 on, they only break ties, so that the shots in which the name
is said or shown come first among the sure ones."""

Match = Callable[[Sequence[Views], np.ndarray], Evidence]
"""Gives the evidence for some examples of one person, among the faces that are allowed."""


class NamedPerson(NamedTuple):
    looks: list[Views]
    """Each is sought by itself, since a user may have merged a child's faces with the adult's."""
    wrong_shots: np.ndarray
    wrong_vectors: np.ndarray
    """With the keys in `wrong_shots`, the faces that a user has said aren't this person's."""


def match_named(
    gallery: Gallery, people: Sequence[NamedPerson], examples: Sequence[Views], allowed: np.ndarray, match: Match
) -> Evidence:
    """The faces of the first person, who is also in the `examples`, in the shots that show all the others."""
    found: list[Evidence] = []
    for person in people:
        own = allowed & ~_is_wrong(gallery, person)
        found.append(_either([match([look, *([] if found else examples)], own) for look in person.looks]))
    return functools.reduce(_beside, found)


def _is_wrong(gallery: Gallery, person: NamedPerson) -> np.ndarray:
    keys = shot_keys(gallery.documents)
    is_wrong = np.isin(keys, person.wrong_shots)
    if len(rows := np.flatnonzero(is_wrong)):
        is_same = gallery.vectors(rows) @ person.wrong_vectors.T >= SAME_FACE
        is_wrong[rows] = (is_same & (keys[rows, None] == person.wrong_shots)).any(axis=1)
    return is_wrong


def _either(parts: Sequence[Evidence]) -> Evidence:
    """The rows of all the parts. A shot is judged by its best row."""
    starts = np.cumsum([0, *(len(one.odds) for one in parts)])

    def explain(rows: np.ndarray) -> Findings:
        owners = np.searchsorted(starts, rows, "right") - 1
        found = [one.explain(rows[owners == at] - starts[at]) for at, one in enumerate(parts)]
        places = np.argsort(np.argsort(owners, kind="stable"))
        confident, boxes = (np.concatenate([one[field] for one in found])[places] for field in (0, 1))
        details = {name: np.concatenate([one.details[name] for one in found])[places] for name in found[0].details}
        return Findings(confident, boxes, details)

    documents, odds = np.concatenate([one.documents for one in parts]), np.concatenate([one.odds for one in parts])
    return Evidence(documents, np.minimum(odds, BEYOND_DOUBT + SLOPE_BEYOND * (odds - BEYOND_DOUBT)), explain)


def _beside(first: Evidence, second: Evidence) -> Evidence:
    """The rows of the `first`, each no surer than the best row that the `second` has in its shot."""
    shots, places = np.unique(shot_keys(first.documents), return_inverse=True)
    others = best_rows(shot_keys(second.documents), second.odds, shots)[places]

    def explain(rows: np.ndarray) -> Findings:
        found = first.explain(rows)
        return found._replace(confident=found.confident & second.explain(others[rows]).confident)

    odds = np.where(others >= 0, np.minimum(first.odds, second.odds[others]), -np.inf)
    return Evidence(first.documents, odds, explain)
