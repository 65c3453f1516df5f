"""The grouping of made-up faces, whose true people are known."""

import numpy as np
import pytest

from insearch.analysis.people.grouping import group
from insearch.models.faces.embedding import Views
from insearch.retrieval.vectors import unit


def pairwise_f(people, labels):
    """The F measure of the pairs of faces that share a label, against those that show one person."""
    true, found = (np.triu(np.equal.outer(one, one), 1) for one in (people, labels))
    return 2 * (true & found).sum() / (true.sum() + found.sum())


def faces_of(people, clarities, random):
    true, noise = (unit(random.standard_normal((count, 128))) for count in (people.max() + 1, len(people)))
    vectors = clarities[:, None] * true[people] + np.sqrt(1 - clarities[:, None] ** 2) * noise
    return Views(unit(vectors).astype(np.float32), clarities)


def afresh(faces):
    return group(faces, np.zeros(len(faces.vectors), np.int64))


@pytest.mark.parametrize("seed", range(3))
def test_the_groups_are_the_people(seed):
    random = np.random.default_rng(seed)
    people = np.unique(random.zipf(1.3, 1500), return_inverse=True)[1]
    labels = afresh(faces_of(people, random.uniform(0.65, 0.85, len(people)), random))
    rare = np.bincount(people)[people] < 20
    assert min(pairwise_f(people, labels), pairwise_f(people[rare], labels[rare])) > 0.97


def test_known_groups_keep_their_labels_and_take_in_new_faces():
    random, people = np.random.default_rng(0), np.arange(300) % 10
    known = np.where((np.arange(300) < 100) & (people < 8), people + 1, 0)
    known[:50:10] = 99  # half of one person's faces
    labels = group(faces_of(people, np.full(300, 0.8), random), known)
    assert (labels == known)[known > 0].all()
    assert [set(labels[people == one]) for one in range(8)] == [{1, 99}, *({one + 1} for one in range(1, 8))]
    assert len(set(labels[people >= 8])) == 2
    assert (labels[people >= 8] < 0).all()


def test_a_face_that_is_like_two_people_does_not_join_them():
    people = np.arange(41) // 20
    faces = faces_of(people, np.full(41, 0.85), np.random.default_rng(0))
    faces.vectors[40] = unit(faces.vectors[0] + faces.vectors[20])
    assert pairwise_f(people[:40], afresh(faces)[:40]) == 1


def test_a_thousand_copies_of_a_face_are_one_group():
    people = np.arange(2000) % 2
    two = faces_of(np.arange(2), np.full(2, 0.8), np.random.default_rng(0))
    assert pairwise_f(people, afresh(Views(two.vectors[people], two.clarities[people]))) == 1
