"""Default concepts from end to end, on a toy network."""

import json
import re
import shutil
from pathlib import Path

import kinds
import numpy as np
import pytest
from PIL import Image
from scenes import confident, insearch, insearch_json, overlap
from serving import ok, running

from insearch import Box, Example, Index, InputError, NotFoundError, Search, StoreError
from insearch.analysis.concepts import finding, learning
from insearch.media.drawing import write_video
from insearch.search.default_fusion import averaged
from insearch.server import create_app
from insearch.store.writer import writing

ALL, TAUGHT = range(48), range(26)
LABELS = {name: kinds.labels(name, TAUGHT) for name in kinds.EVERY}


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    index = kinds.indexed(tmp_path_factory.mktemp("concepts"), ALL, ["scene", "speech"])
    index.concepts.train(LABELS)
    return index


@pytest.fixture
def index(taught, tmp_path):
    return Index.open(shutil.copytree(taught.folder, tmp_path / "index"))


def best(hits, count):
    return {hit.shot for hit in hits[:count]}


def finds(index, name, numbers, **more):
    wanted = kinds.having(name, numbers)
    return best(index.search(concept=name, **more), len(wanted)) == wanted


@pytest.mark.parametrize("name", kinds.EVERY)
def test_unlabelled_shots_are_found_boxed_and_confident(taught, name):
    hits, wanted = Index.open(taught.folder).search(concept=name), kinds.having(name, ALL)
    assert hits == taught.search(concept=[name]) and best(hits, len(wanted)) == wanted
    assert set(confident(hits)) <= wanted and len(confident(hits)) >= 0.8 * len(wanted)
    assert np.median([overlap(hit.box, kinds.picture(int(hit.shot))[1][name]) for hit in hits[: len(wanted)]]) > 0.4
    assert hits[0].evidence == {"concept": {name: {"score": pytest.approx(hits[0].score), "confident": True}}}


def test_examples_alone_are_enough_and_boxes_say_what_is_meant(index):
    both = dict.fromkeys(["0", "12", "24", "36"], 1)
    boxes = {name: [Box(shot, kinds.picture(int(shot))[1][name]) for shot in both] for name in kinds.EVERY}
    trained = index.concepts.train(dict.fromkeys(kinds.EVERY, both), boxes=boxes)
    assert [(one.examples, one.counter_examples, one.boxes) for one in trained] == [(4, 0, 4)] * 2
    for name in kinds.EVERY:
        wanted = kinds.having(name, ALL)
        assert len(best(index.search(concept=name), len(wanted)) & wanted) >= len(wanted) - 2


def test_labels_that_mean_nothing_make_no_other_shot_confident(index):
    random, confidences = np.random.default_rng(0), []
    for _ in range(15):
        examples = set(map(str, random.choice(40, 6, replace=False)))
        (concept,) = index.concepts.train({"noise": {str(n): int(str(n) in examples) for n in range(40)}})
        assert set(confident(index.search(concept="noise"))) <= examples
        confidences.append(concept.confidence)
    assert np.median(confidences) < 0.4


def test_a_large_collection_goes_through_a_shortlist(taught, monkeypatch):
    whole = taught.search(concept="dots")
    monkeypatch.setattr(finding, "SHORTLIST", 14)
    monkeypatch.setattr(finding, "SURVEY", 6)
    assert taught.search(concept="dots", top=6) == whole[:6]
    assert {hit.shot: hit.box for hit in taught.search(concept="dots")} == {hit.shot: hit.box for hit in whole}


def test_a_concept_doesnt_depend_on_the_order_of_indexing(taught, tmp_path):
    other = kinds.indexed(tmp_path, list(ALL)[::-1])
    other.concepts.train(LABELS)
    ours, theirs = ({hit.shot: hit.score for hit in one.search(concept="dots")} for one in (taught, other))
    assert ours == pytest.approx(theirs, abs=1e-3)


def test_held_out_scores_are_those_of_fitting_again_without_the_row():
    random = np.random.default_rng(0)
    taught, tested, is_right = *random.standard_normal((2, 20, 6), np.float32), np.arange(20) < 7
    scores = learning._ridge(taught, tested, is_right).held_out
    for row in range(20):
        x, y = np.delete(taught, row, axis=0), np.delete(is_right, row).astype(float)
        centred = x - x.mean(axis=0)
        weights = np.linalg.solve(
            centred.T @ centred + learning.RIDGE * taught.var(axis=0).sum() * np.eye(6), centred.T @ y
        )
        assert scores[row] == pytest.approx((tested[row] - x.mean(axis=0)) @ weights + y.mean(), abs=1e-4)


def test_a_pair_is_averaged_by_confidence_or_plainly(index):
    odds = [np.log([0.9 / 0.1]), np.log([0.2 / 0.8])]
    assert 1 / (1 + np.exp(-averaged(odds, [0.6, 0.2]))) == pytest.approx((0.6 * 0.9 + 0.2 * 0.2) / 0.8)
    hits = index.search(concept=["stripes", "dots"])
    assert best(hits, 4) == {"0", "12", "24", "36"} >= set(confident(hits)) != set()
    index.concepts.train({"scene": {str(n): int(n % 7 == 1) for n in TAUGHT}})  # named like a channel
    weights = {one.name: one.confidence for one in index.concepts.all() if one.name != "stripes"}
    for pairs, shares in (("confidence", weights), ("average", dict.fromkeys(weights, 1))):
        for hit in Index.open(index.folder, options={"fusion.pairs": pairs}).search(concept=list(weights), top=5):
            scores = [hit.evidence["concept"][name]["score"] for name in shares]
            assert hit.score == pytest.approx(np.average(scores, weights=list(shares.values())), abs=1e-3)


def test_with_an_example_marks_and_a_scope(taught):
    pixels, boxes = kinds.picture(9)
    hits = taught.search(concept="dots", object=Example(pixels, boxes["stripes"]))
    assert best(hits, 4) == {"0", "12", "24", "36"} and set(hits[0].evidence) == {"concept", "object"}
    hits = taught.search(concept="dots", right=["33"], wrong=["4"])
    assert hits[0].shot == "33" and "4" not in best(hits, 100)
    assert [hit.shot for hit in taught.search(concept="dots", within="28")] == ["28"]


def test_a_video_that_is_added_later_is_found_first_where_the_text_is_said(index, tmp_path):
    write_video(tmp_path / "film.mp4", [kinds.picture(number)[0] for number in (101, 105, 103) for _ in range(25)])
    (tmp_path / "film.vtt").write_text("WEBVTT\n\n00:00.100 --> 00:00.700\nkettle\n\n00:01.200 --> 00:01.800\nkettle\n")
    index.add(tmp_path / "film.mp4")
    hits = index.search(concept="stripes", text="kettle")
    assert (hits[0].shot, hits[0].said) == ("film.mp4#25", "kettle") and best(hits[1:], 16) == kinds.having(
        "stripes", ALL
    )


def test_a_concept_outlasts_new_vocabularies(tmp_path):
    index = kinds.indexed(tmp_path, range(10))
    index.concepts.train({"stripes": kinds.labels("stripes", range(10))})
    words = index.info()["channels"]["scene"]["words"]
    index.add(kinds.drawn(later := [number for number in range(10, 70) if number % 3 or number % 12 == 3]))
    assert index.info()["channels"]["scene"]["words"] > words
    assert finds(index, "stripes", [*range(10), *later])


def test_examples_under_a_retired_vocabulary_find_shots_under_the_new_one(tmp_path):
    index = kinds.indexed(tmp_path, TAUGHT, **{"scene.vocabulary.freeze": 1000})
    index.concepts.train(LABELS)
    index.add(kinds.drawn(ALL[26:]), retrain=True)  # arrays can't be read again
    assert index.info()["channels"]["scene"]["generations"] == 2 and finds(index, "stripes", ALL)


def test_a_removed_file_leaves_nothing_in_a_concept(index, tmp_path):
    Image.fromarray(kinds.picture(300)[0]).save(secret := tmp_path / "the-secret-name.png")
    index.add(secret)
    index.concepts.train({"few": {secret.name: 1, "3": 1}, "stripes": LABELS["stripes"] | {secret.name: 1}})
    index.remove(secret)
    assert [(one.name, one.examples) for one in index.concepts.all()] == [("dots", 7), ("few", 1), ("stripes", 9)]
    kept = list((index.folder / "segments").glob("concepts-*"))
    assert len(kept) == 3 and not any(b"secret" in path.read_bytes() or "model" in path.name for path in kept)
    assert finds(index, "stripes", ALL) and index.check().ok
    with pytest.raises(InputError, match=r"concept few: it needs at least 2 examples.*has 1; label more"):
        index.search(concept="few")


GOOD = {"0": 1, "3": 1}


@pytest.mark.parametrize(
    ("labels", "boxes", "message"),
    [
        ({"b": {"0": 1, "1": 0, "3": -1}}, None, "concept b: it needs at least 2 examples .* has 1"),
        ({"b": dict.fromkeys(map(str, ALL), 1)}, None, "at least 2 other shots"),
        ({"b": GOOD | {"gone.jpg": 0}}, None, "lacks 1 of its labelled shots, such as 'gone.jpg'.*--skip-unknown"),
        *(({name: GOOD}, None, "name must be 1 to 200") for name in ("", " b", "a\nb", "\ud800", "b" * 201, 7)),
        ({"b": ["0", "3"]}, None, "must map shot ids to 1, 0 or -1"),
        ({"b": {"0": "yes"}}, None, "not '0' to 'yes'"),
        ({}, {"c": []}, "boxes for 'c', and no labels"),
        ({}, {"dots": [Box("0", (9, 9, 1, 20))]}, "x1 < x2"),
        ({}, {"dots": [Box("0", (0, 0, np.nan, 20))]}, "x1 < x2"),
        ({}, {"dots": [Box("0", (0, 0, 900, 20))]}, r"box 0,0,900,20 lies outside 0 \(400x300\)"),
        ({"b": GOOD | {"1": 0}}, {"b": [Box("1", (0, 0, 9, 9))]}, "1 has a box but isn't labelled as an example"),
    ],
)
def test_bad_labels_are_refused_and_nothing_is_stored(taught, labels, boxes, message):
    before = taught.concepts.all(), sorted((taught.folder / "segments").iterdir())
    with pytest.raises(InputError, match=message):
        taught.concepts.train({"dots": GOOD} | labels, boxes=boxes)
    assert (taught.concepts.all(), sorted((taught.folder / "segments").iterdir())) == before


def test_what_is_missing_is_named_with_the_way_out(index, archive, tmp_path):
    for call in (lambda: index.search(concept="dot"), lambda: index.concepts.remove(["dots", "dot"])):
        with pytest.raises(NotFoundError, match="no concept 'dot'; choose from dots, stripes, or teach it"):
            call()
    with pytest.raises(InputError, match=r"which the index lacks; add it with: .* --channels scene"):
        archive.copy().concepts.train({"a": {"1.jpg": 1, "2.jpg": 1}})
    with pytest.raises(InputError, match="which the chosen channels leave out"):
        Index.open(index.folder, channels=["speech"]).search(concept="dots")
    with pytest.raises(InputError, match="holds no media yet"):
        Index.open(tmp_path / "empty", create=True).concepts.train({"a": GOOD})
    with pytest.raises(InputError, match="no detector; train it with boxes"):
        index.concepts.locate("dots", ["0"])
    with writing(index.folder), pytest.raises(StoreError, match="is being written"):
        index.concepts.train({"a": GOOD})
    assert len(index.concepts.all()) == 2


def test_the_commands(index, tmp_path):
    at = "--index", index.folder
    lines = [f"café 0 {shot} {value}" for shot, value in (LABELS["dots"] | {"gone": 1}).items()]
    (tmp_path / "labels").write_text("\n".join(lines), encoding="utf-8")
    (tmp_path / "boxes").write_text("café 4 {},{},{},{}\n".format(*kinds.picture(4)[1]["dots"]), encoding="utf-8")
    train = "concept", "train", tmp_path / "labels", *at, "--boxes", tmp_path / "boxes", "--skip-unknown"
    refused = insearch(*train, "--preset", "orange2013-concepts")
    assert refused.returncode == 2 and "made with preset default; use another folder" in refused.stderr
    (trained,) = insearch_json(*train)["concepts"]
    assert trained.pop("confidence") > 0.9
    assert trained == {"name": "café", "examples": 7, "counter_examples": 19, "boxes": 1}
    hits = insearch_json("search", "--concept", "cafe\u0301", "--top", 12, *at)["hits"]
    assert {hit["shot"] for hit in hits} == kinds.having("dots", ALL)
    (tmp_path / "topics.json").write_text(json.dumps([{"id": 1, "concept": ["café", "stripes"]}]))
    assert insearch("run", tmp_path / "topics.json", "--out", tmp_path / "run", *at).returncode == 0
    assert (tmp_path / "run").read_text().split()[2] in ("0", "12", "24", "36")
    assert insearch_json("concept", "remove", "dots", "café", *at) == {"removed": ["café", "dots"]}
    assert insearch("concept", "list", *at).stdout.split()[5:8] == ["stripes", "9", "17"]


def test_over_http(index):
    saved = index.saved.save(Search("Dots", text=["a"], right=["0", "4", "8", "12", "16"], wrong=["3", "6"]))
    with running(app := create_app(index)) as client:
        assert ok(client.post("api/concepts", json={"name": "a/..", "saved": saved.id}))["counter_examples"] == 2
        answer = ok(client.post("api/search", json={"concept": ["a/.."]}))
        assert answer["hits"] == [vars(hit) for hit in index.search(concept="a/..")]
        ok(client.post("api/concepts", json={"name": "a/..", "right": ["3", "6", "9"]}))
        assert ok(client.post("api/search", json={"concept": ["a/.."]})) != answer
        assert [one["name"] for one in ok(client.get("api/concepts"))] == ["a/..", "dots", "stripes"]
        assert [client.delete("api/concepts", params={"name": "a/.."}).status_code for _ in range(2)] == [204, 404]
        assert client.post("api/search", json={"concept": ["a/.."]}).status_code == 404
        for bad in ({"right": ["0"]}, {"right": ["0", "3"], "wrong": ["3"]}, {"saved": saved.id, "right": ["0"]}):
            assert client.post("api/concepts", json={"name": "b"} | bad).status_code == 422
        app.state.service.jobs._waiting.append(None)
        assert client.post("api/concepts", json={"name": "b", "saved": saved.id}).status_code == 409
        app.state.service.jobs._waiting.clear()


def test_a_search_with_concepts_is_saved(index):
    saved = index.saved.save(Search("Dots", concept="dots", wrong=["4"]))
    hits = index.search(concept="dots", wrong=["4"])
    assert Index.open(index.folder).search(**index.saved.get(saved.id).arguments()) == hits
    with running(create_app(index)) as client:
        ok(client.put(f"api/saved/{saved.id}", json={"name": "Both", "concept": ["dots", "stripes"]}))
        assert ok(client.get(f"api/saved/{saved.id}"))["concept"] == ["dots", "stripes"]


def test_the_manuals_example_runs(index, monkeypatch):
    (example,) = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/concepts.md").read_text(), re.S)
    shutil.move(index.folder, index.folder.with_name("archive"))
    monkeypatch.chdir(index.folder.parent)
    exec(example.replace(".jpg", ""), names := {})
    assert names["hits"][0].shot in kinds.having("stripes", ALL) and names["sign"].examples == 3


def test_marks_against_all_examples_drop_those_shots_and_still_find_the_rest(taught):
    examples = [shot for shot, label in kinds.labels("dots", TAUGHT).items() if label == 1]
    others = [hit.shot for hit in taught.search(concept="dots") if hit.confident and hit.shot not in examples]
    hits = taught.search(concept="dots", wrong=examples, top=len(others))
    assert others and {hit.shot for hit in hits} == set(others)
