"""Fusion and re-ranking, on evidence that is made up."""

import dataclasses
import itertools

import numpy as np
import pytest

from insearch import InputError
from insearch.channels.evidence import Evidence, Findings, odds_of_strengths
from insearch.channels.marks import Marks
from insearch.channels.scene import regions
from insearch.channels.words import matching
from insearch.retrieval import greatest
from insearch.search import fusion, reranking, verdict
from insearch.search.default_fusion import DefaultFusion

PLAIN = DefaultFusion(graph=0, neighbours=0)


def evidence(odds, files=None, vectors=None):
    """Row i is shot i of one file, or the first shots of `files`."""
    numbers = np.arange(len(odds))
    files = np.ones(len(odds), int) if files is None else np.asarray(files)
    documents = np.column_stack([numbers, files, numbers - np.searchsorted(files, files)])

    def explain(rows):
        return Findings(np.zeros(len(rows), bool))

    return Evidence(
        documents, np.asarray(odds, float), explain, None if vectors is None else lambda rows: vectors[rows]
    )


def looks(kind, words, scene, vectors=None, sure=()):
    """From the totals of `words` and the scores of `scene`. The rows in `sure` are verified."""
    vectors = np.eye(len(words)) if vectors is None else vectors
    matched = evidence(matching.odds_of_totals(np.asarray(words), is_place=kind == "place"))
    return {
        (kind, "words"): dataclasses.replace(matched, verified=np.isin(np.arange(len(words)), sure)),
        (kind, "scene"): evidence(odds_of_strengths(np.divide(scene, regions.EVEN_SCORE)), vectors=vectors),
    }


def scores(answers, options=PLAIN, **more):
    """By the first part's rows."""
    fused, first = options.fuse(answers, 10, **more), next(iter(answers))
    result = np.full(len(answers[first].odds), np.nan)
    result[fused.rows[first][fused.rows[first] >= 0]] = fused.scores[fused.rows[first] >= 0]
    return result


def ranking(*arguments, **more):
    return np.argsort(-scores(*arguments, **more), kind="stable").tolist()


@pytest.mark.parametrize("seed", range(5))
def test_strong_evidence_is_not_outvoted_by_the_other_channels_noise(seed):
    random = np.random.default_rng(seed)
    words, scene = random.exponential(0.4, 200), random.exponential(0.05, 200)
    words[:4] = random.uniform(12, 60, 4)
    assert set(ranking(looks("object", words, scene))[:4]) == {0, 1, 2, 3}
    words, scene = random.exponential(0.4, 200), random.uniform(0.01, 0.06, 200)
    scene[:4] = random.uniform(0.13, 0.3, 4)
    assert set(ranking(looks("place", words, scene))[:4]) == {0, 1, 2, 3}


def test_a_small_verified_object_outranks_mere_likeness():
    words, scene = [2, 0.1, 0.1], [0.02, 0.1, 0.03]
    assert ranking(looks("object", words, scene)) == [1, 0, 2]
    assert ranking(looks("object", words, scene, sure=[0])) == [0, 1, 2]


def test_kinds_multiply_as_probabilities():
    person, place = np.array([9, 9, -4, 1.0]), np.array([2, -3, 9, 1.0])
    found = scores({("person", "faces"): evidence(person), ("place", "words"): evidence(place)})
    np.testing.assert_allclose(found, 1 / (1 + np.exp(-person)) / (1 + np.exp(-place)))


def test_a_shot_that_only_one_side_puts_forward_is_scored_by_both(monkeypatch):
    monkeypatch.setattr(fusion, "DEPTH", 10)
    person, place = np.full((2, 1000), -9.0)
    person[:300], place[300:600] = 5, 5
    person[[700, 800]], place[[700, 800]] = (6, 3), (4, 6)
    found = scores({("person", "faces"): evidence(person), ("place", "words"): evidence(place)})
    assert np.isnan(found).sum() > 900 and np.argsort(-np.nan_to_num(found))[:2].tolist() == [700, 800]


def test_neighbours_lend_their_place_but_not_their_person_and_never_across_files():
    files, options = [1] * 7 + [2] * 3, DefaultFusion(graph=0)
    shown = [-4, -4, -4, -4, 5, -4, 5, -4, -4, -4]
    place = scores({("place", "words"): evidence(shown, files)}, options)
    assert place[5] > 10 * place[3] > 20 * place[0] and place[7] == pytest.approx(place[9])
    person = scores({("person", "faces"): evidence(shown, files)}, options)
    assert person[5] == person[0]


@pytest.mark.parametrize("seed", range(4))
def test_what_neighbours_lend_is_the_posterior_of_a_markov_chain(seed):
    """Five shots, between four on either side that show nothing of the place."""
    odds, stay = np.random.default_rng(seed).uniform(-reranking.MOST_AGAINST, 4, 5), 0.7
    states = np.array(list(itertools.product([0, 1], repeat=13)))
    chances = np.exp(states @ np.pad(odds, 4, constant_values=-reranking.MOST_AGAINST))
    chances *= np.where(np.diff(states) == 0, 1 + stay, 1 - stay).prod(axis=1)
    wanted = np.log(chances @ states / (chances @ (1 - states)))[4:9]
    np.testing.assert_allclose(odds + reranking.lent(np.arange(5), odds, stay), wanted)


def test_a_photo_gains_nothing_by_having_no_neighbours():
    found = scores({("place", "words"): evidence([-5, -5, 0, -5, -5, -0.1], [1] * 5 + [2])}, DefaultFusion(graph=0))
    assert found[2] > found[5]


def clusters(random):
    """Shots 0 to 5 look alike, as do 6 to 11, and so on."""
    return np.repeat(random.normal(size=(10, 64)), 6, axis=0) + random.normal(0, 0.3, (60, 64))


def test_the_graph_lifts_a_weak_shot_that_looks_like_strong_ones():
    random = np.random.default_rng(0)
    scene = random.uniform(0.02, 0.03, 60)
    scene[:5], scene[5], scene[30] = 0.3, 0.03, 0.06
    answers = looks("object", np.full(60, 0.1), scene, clusters(random))
    assert ranking(answers)[5] == 30
    assert set(ranking(answers, DefaultFusion())[:6]) == set(range(6))


def test_right_shots_lead_wrong_ones_go_and_the_graph_carries_the_marks():
    random = np.random.default_rng(0)
    scene = random.uniform(0.02, 0.03, 60)
    scene[:6], scene[6:12] = 0.1, 0.08
    answers = looks("object", np.full(60, 0.1), scene, clusters(random))
    marks = Marks((1 << 32) + np.array([6, 7, 40]), (1 << 32) + np.array([0, 1, 2]))
    found = scores(answers, DefaultFusion(), marks=marks)
    assert set(np.argsort(-found)[:3]) == {6, 7, 40} and (found[:3] == -1).all()
    assert found[8:12].min() > found[3:6].max()


def test_spoken_words_are_a_bonus_and_no_more():
    answers = {("person", "faces"): evidence([0.1, 0, -6, 4]), ("keywords", "speech"): evidence([-2, 5, 5, -np.inf])}
    assert ranking(answers) == [3, 1, 0, 2]
    assert ranking(answers, DefaultFusion(speech=0)) == [3, 0, 1, 2]


@pytest.mark.parametrize("option", [{"graph": 1}, {"neighbours": -0.1}, {"speech": -1}])
def test_options_are_checked(option):
    with pytest.raises(InputError, match=f"fusion.{next(iter(option))} must be"):
        DefaultFusion(**option)


@pytest.mark.parametrize("count", [0, 1, 300, 20_000, 300_000])
@pytest.mark.parametrize("kind", ["spread", "ties", "sparse", "hidden from the sample"])
def test_the_greatest_values_are_found_exactly(count, kind):
    values = np.random.default_rng(count).normal(size=200_000)
    if kind == "hidden from the sample":
        values[:: greatest.STRIDE] += 9
    values = {"ties": values.round(), "sparse": values * (values > 3)}.get(kind, values)
    rows = greatest.greatest(values, count)
    assert len(set(rows)) == len(rows)
    np.testing.assert_array_equal(values[rows], np.sort(values[values > 0])[::-1][:count])


def chances(odds, is_place, **measures):
    measures = {name: np.array(values, float) for name, values in measures.items()}
    return verdict.probabilities(fusion.Judged(np.array(odds, float)), np.arange(len(odds)), measures, is_place)


def test_evidence_that_only_ranks_changes_the_order_and_not_the_probability():
    random = np.random.default_rng(0)
    answers = looks("object", random.exponential(1, 9), random.exponential(0.1, 9), random.random((9, 4)), sure=[0, 1])
    last = ranking(answers)[-1]
    extra = evidence(odds_of_strengths(0.5 + 99 * (np.arange(9) == last) + 50 * (np.arange(9) < 2)))
    supported = answers | {("object", "extra"): dataclasses.replace(extra, only_ranks=True)}
    assert last in ranking(supported)[:3]
    measures = {"similarity": np.full(9, 0.1), "matches": np.ones(9)}
    before, after = (
        verdict.probabilities(DefaultFusion().fuse(one, 10).kinds["object"], np.arange(9), measures, False)
        for one in (answers, supported)
    )
    np.testing.assert_array_equal(after, before)


def test_a_place_alone_must_be_in_view_or_the_nearest():
    seen = {"matches": [30, 30, 30], "similarity": [0.1, 0.3, 0.1], "layout": [0.005, 0.15, 0.005]}
    assert (chances([4, 3, 2], True, **seen) >= verdict.CONFIDENT).tolist() == [True, True, False]
    assert (chances([4, 3, 2], False, **seen) >= verdict.CONFIDENT).all()


@pytest.mark.parametrize(("layout", "wanted"), [([0.03, 0.03], [True, False]), ([0.01, 0.03], [False, False])])
def test_a_faint_place_is_sure_in_its_best_shot_if_the_layout_is_kept(layout, wanted):
    assert (chances([0, -1], True, similarity=[0.08, 0.06], layout=layout) >= verdict.CONFIDENT).tolist() == wanted


@pytest.mark.parametrize("is_place", [False, True])
@pytest.mark.parametrize("names", [["matches"], ["similarity", "layout"], ["matches", "similarity", "layout"]])
def test_more_evidence_never_lowers_a_probability(is_place, names):
    random = np.random.default_rng(0)
    odds = random.normal(0, 4, 200)
    measures = {name: random.exponential(5 if name == "matches" else 0.05, 200) for name in names}
    before = chances(odds, is_place, **measures)
    assert ((before >= 0) & (before <= 1)).all() and (chances(odds + 1, is_place, **measures) >= before).all()
    for name, values in measures.items():
        assert (chances(odds, is_place, **measures | {name: 1.5 * values}) >= before).all()
