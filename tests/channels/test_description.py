"""The `description` channel through every interface, with a toy model that has been taught three colours."""

import contextlib
import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import scenes
import toy_siglip
from PIL import Image
from serving import ok, running

from insearch import Index, InputError, ModelError, Search
from insearch.channels.description.odds import FAINT, squeezed
from insearch.channels.target import Target
from insearch.formats.topics import read_topics
from insearch.media.drawing import emblem, place, street, write_video
from insearch.media.picture import Picture
from insearch.server import create_app

COLOURS = {"a red tractor": (230, 20, 20), "green grass": (20, 200, 20), "the blue sky": (20, 40, 240)}
RED, GREEN, BLUE = COLOURS
EMBLEM = np.asarray(emblem(0))


def tinted(number, description, with_emblem=False):
    picture = Image.blend(street(number, scenes.SIZE), Image.new("RGB", scenes.SIZE, COLOURS[description]), 0.7)
    if with_emblem:
        place(picture, emblem(0), (200, 150), 130)
    return picture


@pytest.fixture(scope="module")
def described(tmp_path_factory):
    """Red and green photos, of which the first two of each have the emblem, and a film with a shot of each colour."""
    root = tmp_path_factory.mktemp("described")
    toy_siglip.write(root / "model")
    lessons = {text: [np.asarray(tinted(number, text)) for number in range(50, 54)] for text in COLOURS}
    options = {"description.model": toy_siglip.teach(root / "model", lessons)}
    (media := root / "media").mkdir()
    for number in range(4):
        tinted(number, RED, number < 2).save(media / f"red{number}.png")
        tinted(number + 4, GREEN, number < 2).save(media / f"green{number}.png")
    write_video(media / "film.mp4", [tinted(8, GREEN)] * 25 + [tinted(9, RED)] * 25)
    index = Index.open(root / "index", create=True, channels=["words", "description"], options=options)
    index.add(media)
    return SimpleNamespace(index=index, media=media, options=options)


def shots(hits):
    return [hit.shot for hit in hits]


def confident(hits):
    return {hit.shot for hit in hits if hit.confident}


REDS = {"red0.png", "red1.png", "red2.png", "red3.png", "film.mp4#25"}


def test_a_description_finds_its_shots_and_an_absent_one_is_not_confident(described):
    hits = described.index.search(description="A red  tractor")
    assert set(shots(hits[:5])) == confident(hits) == REDS and len(hits) == 10
    assert all(hit.box is None and hit.said == "" for hit in hits)
    assert hits[0].evidence["description"]["description"]["cosine"] > 0.8
    assert max(hit.probability for hit in described.index.search(description=BLUE)) < 0.01


def test_a_description_must_hold_together_with_an_example(described):
    for text, colour in ((RED, "red"), (GREEN, "green")):
        hits = described.index.search(object=EMBLEM, description=text)
        assert set(shots(hits[:2])) == confident(hits) == {f"{colour}0.png", f"{colour}1.png"} and hits[0].box
    assert not confident(described.index.search(object=EMBLEM, description=BLUE))


def test_among_equal_matches_of_an_object_those_that_look_like_the_example_lead(described):
    def evidence(colour, **options):
        index = Index.open(described.index.folder, options=options)
        hits = index.search(object=f"{described.media / f'{colour}0.png'}@100,50,300,250")
        return {hit.shot: hit.evidence["object"] for hit in hits}

    for colour, other in (("red", "green"), ("green", "red")):
        found = evidence(colour)
        looks = {shot: one["description"] for shot, one in found.items()}
        assert list(found)[:2] == [f"{colour}0.png", f"{colour}1.png"]
        assert looks[f"{colour}3.png"]["cosine"] > 0 > looks[f"{other}3.png"]["cosine"]
        assert not any(one["confident"] for one in looks.values())
    assert not any("description" in one for one in evidence("red", **{"description.examples": 0}).values())


def test_the_channel_answers_neither_a_place_nor_an_object_alone(described):
    assert all(list(hit.evidence["place"]) == ["words"] for hit in described.index.search(place=EMBLEM))
    with pytest.raises(InputError, match="words"):
        Index.open(described.index.folder, channels=["description"]).search(object=EMBLEM)
    with pytest.raises(InputError, match="too plain"):
        described.index.search(object=np.tile(np.arange(200, dtype=np.uint8)[:, None], (200, 1, 3)))


def test_the_network_is_not_shown_what_is_left_out_of_an_example():
    pixels = np.random.default_rng(0).integers(0, 100, (40, 60, 3), np.uint8)
    whole, crop = Picture(pixels, (120, 80)), Picture(pixels[10:, 20:], (80, 60))
    hidden = np.array([[0, 60, 100, 80]])
    for target, rows, columns in (
        (Target("whole", whole), np.s_[30:], np.s_[:50]),
        (Target("boxed", whole, (50, 30, 110, 70), crop, (40, 20, 120, 80)), np.s_[20:], np.s_[:30]),
    ):
        wanted = (target.crop or whole).pixels.copy()
        wanted[rows, columns] = 128
        np.testing.assert_array_equal(target.without(hidden).blanked().crop.pixels, wanted)
    assert pixels.max() < 100


def test_marks_pull_up_and_push_down_the_shots_that_are_like_them(described):
    query = described.index.prepare(description=BLUE)
    for right, wrong, colour in (("red2.png", "green2.png", "red"), ("green2.png", "red2.png", "green")):
        found = shots(described.index.search(query, right=[right], wrong=[wrong]))
        photos = [shot for shot in found if shot.endswith(".png")]
        assert found[0] == right and wrong not in found and all(shot.startswith(colour) for shot in photos[:4])


def test_a_wrong_mark_lowers_its_look_alikes_unless_another_kind_may_be_what_is_wrong(described):
    def score(**query):
        hits = described.index.search(description=RED, **query)
        return next(hit for hit in hits if hit.shot == "red0.png").evidence["description"]["description"]["score"]

    wrong = sorted(REDS - {"red0.png"})
    assert score(wrong=wrong) < 0.99 < score() == score(object=EMBLEM, wrong=wrong)


def test_a_probability_does_not_depend_on_the_rest_of_the_index(described, tmp_path):
    alone = Index.open(tmp_path / "index", create=True, channels=["description"], options=described.options)
    alone.add(described.media / "green2.png")
    for text in COLOURS:
        (within,) = described.index.search(description=text, within=described.media / "green2.png")
        assert alone.search(description=text)[0].probability == pytest.approx(within.probability, rel=1e-3)


def test_faint_odds_keep_their_order_and_stay_above_the_floor_of_fusion():
    odds = np.sort(np.random.default_rng(0).uniform(-200, 20, 1000))
    got = squeezed(odds)
    assert (np.diff(got) > 0).all() and got.min() > -20
    np.testing.assert_array_equal(got[odds > FAINT], odds[odds > FAINT])


def test_every_interface_gives_the_same_hits(described, tmp_path):
    index = Index.open(shutil.copytree(described.index.folder, tmp_path / "index"))
    wanted = shots(index.search(description=RED))
    assert shots(index.search(index.saved.get(index.saved.save(Search("Red", description=RED)).id))) == wanted
    (tmp_path / "topics.json").write_text(json.dumps([{"id": 1, "description": RED}]))
    assert shots(index.run(read_topics(tmp_path / "topics.json"))["1"]) == wanted
    with running(create_app(index)) as client:
        assert [hit["shot"] for hit in ok(client.post("api/search", json={"description": RED}))["hits"]] == wanted
        assert "blank" in client.post("api/search", json={"description": " "}).json()["detail"]
    command = [sys.executable, "-m", "insearch", "search", "--index", index.folder, "--description", RED, "--json"]
    assert [hit["shot"] for hit in json.loads(subprocess.check_output(command))["hits"]] == wanted
    spans = [(one.start, one.end) for one in index.appearances(description=RED) if one.name == "film.mp4"]
    assert spans == [(1, 2)]


def test_a_cluster_adds_the_channel_and_searches_it_and_a_removal_erases_it(described, tmp_path):
    Index.open(tmp_path / "index", create=True, channels=["speech"]).add(described.media)
    with pytest.raises(InputError, match=r"description channel, which the index lacks.*--channels description"):
        Index.open(tmp_path / "index").search(description=RED)
    index = Index.open(tmp_path / "index", channels=["description"], options=described.options, cluster="local")
    with contextlib.closing(index.hosts):
        index.add(described.media)
        assert shots(index.search(description=RED)) == shots(described.index.search(description=RED))
    index = Index.open(index.folder)
    index.remove(described.media / "red0.png")
    assert confident(index.search(description=RED)) == REDS - {"red0.png"}
    assert "red0.png" not in index.vectors("description").shots and index.check().ok


def test_odd_descriptions_are_refused_or_warned_of(described):
    for text, message in (("", "blank"), ("\n", "blank"), ("\udcff", "valid Unicode"), ([RED] * 17, "up to 16")):
        with pytest.raises(InputError, match=message):
            described.index.search(description=text)
    assert "only the beginning" in described.index.search(description=RED * 1000).warnings[0]
    assert len(described.index.search(description=["\u200b", "🚜\0"])) == 10


def test_other_weights_are_refused(described, tmp_path):
    other = Index.open(described.index.folder, options={"description.model": toy_siglip.write(tmp_path, seed=1)})
    with pytest.raises(ModelError, match="can't be mixed"):
        other.search(description=RED)
