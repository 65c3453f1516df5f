"""The policy of the faces channel, on vectors drawn round made-up people."""

from types import SimpleNamespace

import numpy as np
import pytest

from insearch import Index, InputError
from insearch.channels.base import Scope
from insearch.channels.faces.channel import FacesChannel, FacesOptions, face_rows
from insearch.channels.faces.matching import without_outliers
from insearch.channels.faces.odds import blend, log_ratios
from insearch.channels.marks import NO_MARKS, Marks
from insearch.models.faces.embedding import Views
from insearch.models.runtime import Runtime
from insearch.retrieval.vectors import unit
from insearch.store.writer import writing

COMMON = 0.3 * unit(np.ones(128))  # what all faces share


class World:
    def __init__(self, writer):
        self.writer, self.rng, self.commits = writer, np.random.default_rng(0), 0

    def people(self, count):
        return unit(self.rng.standard_normal((count, 128), np.float32))

    def faces(self, people, clarity=0.8, each=1):
        people = np.atleast_2d(people).repeat(each, axis=0)
        vectors = unit(clarity * people + (1 - clarity**2) ** 0.5 * self.people(len(people)) + COMMON)
        return Views(vectors, np.full(len(people), clarity))

    def store(self, name, views):
        file = self.writer.begin_file(name, name, None, None, None, None)
        found = SimpleNamespace(boxes=np.tile([1, 2, 3, 4], (len(views.vectors), 1)))
        seen = face_rows(*views, found, np.zeros((10, 10, 3)))
        channel().store.add(self.writer.storage("faces"), np.array([[0, file, 0], [file, file, 0]]), [None, seen])
        self.writer.finish_file(file, name, ())
        return file

    def search(self, query, files=None, marks=NO_MARKS, **options):
        """Each face's file, odds, and whether it is confident."""
        faces = channel(**options)
        evidence = faces.search(faces.store.read(self.writer.storage("faces")), query, Scope("person", files, marks))
        return evidence.documents[:, 1], evidence.odds, evidence.explain(np.arange(len(evidence.odds))).confident


def channel(**options):
    return FacesChannel(FacesOptions(**options), Runtime("cpu"))


@pytest.fixture
def world(tmp_path):
    with writing(Index.open(tmp_path / "index", create=True).folder) as writer:
        yield World(writer)


def precision(odds, right):
    ranked = right[np.argsort(-odds)]
    return (ranked.cumsum() / np.arange(1, len(ranked) + 1))[ranked].mean()


@pytest.mark.parametrize(("own", "strangers"), [(1, 0), (1, 2), (6, 600), (900, 100), (3, 100_000)])
def test_confidence_holds_at_any_size_and_share(world, own, strangers):
    person = world.people(1)
    file = world.store("own", world.faces(person, each=own))
    world.store("others", world.faces(world.people(strangers)))
    files, odds, confident = world.search([world.faces(person), world.faces(person)])
    assert (confident == (files == file)).all()
    assert len(np.unique(odds)) > 0.9 * len(odds)
    for absent in world.people(5):
        _, odds, confident = world.search([world.faces(absent)])
        assert not confident.any()
        assert (1 / (1 + np.exp(-odds))).sum() < 2


def test_the_odds_are_calibrated_for_an_unclear_example(world):
    person = world.people(1)
    file = world.store("own", world.faces(person, 0.7, each=300))
    world.store("others", world.faces(world.people(3000), 0.7))
    files, odds, _ = world.search([world.faces(person, 0.45)], expansions=0)
    chances = 1 / (1 + np.exp(-odds))
    for low, high in ((0, 0.05), (0.05, 0.5), (0.5, 0.95)):
        within = (chances >= low) & (chances < high)
        assert (files[within] == file).mean() == pytest.approx(chances[within].mean(), abs=0.2)


def test_a_leading_actor_makes_neither_himself_nor_others_match(world):
    actor, *absent = world.people(6)
    world.store("actor", world.faces(actor, each=2000))
    world.store("others", world.faces(world.people(100)))
    assert not any(world.search([world.faces(one)])[2].any() for one in absent)


def test_expansion_finds_unclear_faces_without_drifting_to_a_look_alike(world):
    person, other = world.people(2)
    own = world.store("clear", world.faces(person, each=10)), world.store("unclear", world.faces(person, 0.4, 100))
    twin = world.store("twin", world.faces(unit(0.35 * person + other), each=200))
    world.store("others", world.faces(world.people(2000), 0.5))
    query = [world.faces(person, 0.65)]
    scores = []
    for options in ({"expansions": 0, "classifier": False}, {"classifier": False}, {}):
        files, odds, confident = world.search(query, **options)
        scores.append(precision(odds, np.isin(files, own)))
    assert scores[0] + 0.05 < scores[1] < scores[2]
    assert not confident[files == twin].any()


def test_an_example_of_someone_else_is_left_out(world):
    person, other = world.people(2)
    file = world.store("own", world.faces(person, each=20))
    world.store("other", world.faces(other, each=20))
    world.store("rest", world.faces(world.people(300)))
    files, _, confident = world.search([world.faces(one) for one in (person, other, person, person)])
    assert (confident == (files == file)).all()


@pytest.mark.parametrize("seed", range(5))
def test_outliers_follow_the_papers_inequality(seed):
    vectors = unit(np.random.default_rng(seed).normal(1, 1, (4, 16)))
    c = [sum(vectors[i] @ vectors[j] for j in range(4) if j != i) for i in range(4)]
    good = [i for i in range(4) if not c[i] + 0.05 < sum(c[j] for j in range(4) if j != i) / 3]
    np.testing.assert_array_equal(without_outliers(Views(vectors, np.ones(4)), 0.05).vectors, vectors[good])


def test_copies_of_a_view_count_once(world):
    views = world.faces(world.people(1), each=2)
    rows = [0, 1, 1, 1, 1]
    once, often = blend(*views), blend(views.vectors[rows], views.clarities[rows])
    np.testing.assert_allclose(often[0], once[0], atol=1e-6)
    assert often[1] == pytest.approx(once[1])


@pytest.mark.parametrize("clarity", [0.12, 0.3, 0.5, 0.85])
@pytest.mark.parametrize("query_clarity", [0.12, 0.6, 0.95])
def test_the_ratio_rises_strictly_with_the_cosine(clarity, query_clarity):
    ratios = log_ratios(np.linspace(-1, 1, 401, dtype="f"), np.full(401, clarity, "f"), query_clarity)
    assert (np.diff(ratios) > 0).all()


def test_replaced_files_are_left_out_and_narrowing_keeps_the_odds(world):
    person = world.people(1)
    query = [world.faces(person)]
    assert len(world.search(query)[1]) == 0
    old, kept, new = (world.store(name, world.faces(person, each=3)) for name in "aba")
    files, odds, _ = world.search(query)
    assert (np.isfinite(odds) == (files != old)).all()
    narrowed = world.search(query, np.array([old, kept]))[1]
    np.testing.assert_array_equal(narrowed, np.where(files == new, -np.inf, odds))


def test_a_face_in_a_right_shot_serves_as_an_example(world):
    person = world.people(1)
    marked = world.store("marked", world.faces(person, 0.6))
    own = world.store("own", world.faces(person, 0.6, each=20))
    world.store("others", world.faces(world.people(200)))
    query, stages = [world.faces(person, 0.35)], {"expansions": 0, "classifier": False}
    files, before, _ = world.search(query, **stages)
    after = world.search(query, marks=Marks(np.array([marked << 32])), **stages)[1]
    assert after[files == own].mean() > before[files == own].mean() + 2
    assert np.median(after[files > own]) < np.median(before[files > own])


@pytest.mark.parametrize("option", ["expansions", "outlier_margin", "track", "min_side"])
def test_options_are_checked(option):
    with pytest.raises(InputError, match=f"faces.{option} must"):
        FacesOptions(**{option: -1})
