import json
from types import SimpleNamespace

import numpy as np
import pytest
import scenes
from scenes import insearch

from insearch import Decoded, Index, InputError
from insearch.media.drawing import street
from insearch.search.feedback import play_user


def test_right_shots_lead_and_wrong_ones_go(collection, caplog):
    query = collection.index.prepare(object=collection.example)
    assert collection.index.search(query) == collection.index.search(object=collection.example)
    hits = collection.index.search(query, right=["7.jpg", "gone.jpg"], wrong=["2.jpg"])
    assert hits[0].shot == "7.jpg" and hits[0].confident and "2.jpg" not in [hit.shot for hit in hits]
    assert {hit.shot for hit in hits[1:4]} == {"5.jpg", "9.jpg", "film.mp4#25"}
    assert "such as gone.jpg" in caplog.text


@pytest.mark.parametrize("channel", ["words", "scene"])
def test_a_right_shot_leads_to_what_the_example_does_not_show(request, tmp_path, channel):
    """Three views along one street, of which the first and the last share nothing."""
    if channel == "scene":
        request.getfixturevalue("dinov2")
    whole = np.asarray(street(0, (900, 300)))
    index = Index.open(
        tmp_path, create=True, channels=[channel], options={"words.expansions": 0} if channel == "words" else {}
    )
    others = [Decoded(str(seed), np.asarray(street(seed, scenes.SIZE))) for seed in range(1, 10)]
    index.add([Decoded("middle", whole[:, 280:680]), Decoded("far", whole[:, 420:820]), *others])
    query = index.prepare(place=whole[:, :400])
    before, after = ({hit.shot: hit.score for hit in index.search(query, right=right)} for right in ([], ["middle"]))
    assert list(after)[:2] == ["middle", "far"]
    leads = [scores.get("far", 0) / max(scores.get(one.name, 0) for one in others) for scores in (before, after)]
    assert leads[1] > 1.5 * max(leads[0], 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"right": "2.jpg"}, "list of up to"),
        ({"right": None}, "list of up to"),
        ({"wrong": [3]}, "shot ids"),
        ({"right": ["2.jpg"], "wrong": ["2.jpg"]}, "both right and wrong"),
        ({"object": "2.jpg"}, "what prepare gave"),
    ],
)
def test_bad_marks_are_named(collection, arguments, message):
    with pytest.raises(InputError, match=message):
        collection.index.search(collection.index.prepare(text="words"), **arguments)


def test_a_right_shot_is_listed_though_no_channel_has_it_but_never_outside_the_scope(collection):
    hits = collection.index.search(text="nothing", right=["7.jpg", "blank.png"])
    assert [(hit.shot, hit.confident, hit.size) for hit in hits] == [
        ("7.jpg", True, [400, 300]),
        ("blank.png", True, [0, 0]),
    ]
    hits = collection.index.search(place=collection.root / "media" / "7.jpg", right=["7.jpg"], within="film.mp4")
    assert {hit.shot.partition("#")[0] for hit in hits} == {"film.mp4"}


def test_the_played_user_sees_only_sixty_labels():
    asked = []

    def search(right, wrong):
        asked.append((right, wrong))
        return [SimpleNamespace(shot=str(number)) for number in range(100) if str(number) not in wrong]

    play_user(search, {"3": 1, "4": -1, "25": 1, "60": 1})
    assert [right for right, _ in asked] == [[], ["3"], ["3", "25"], ["3", "25"]]
    assert asked[-1][1] == [str(number) for number in range(60) if number not in (3, 4, 25)]


def test_run_plays_a_user(collection, tmp_path):
    topics = [{"id": "t", "object": [{"image": str(collection.root / "example.png"), "box": list(collection.box)}]}]
    (tmp_path / "topics.json").write_text(json.dumps(topics))
    (tmp_path / "qrels").write_text("t 0 7.jpg 1\nt 0 5.jpg 1\n")
    run = ("run", tmp_path / "topics.json", "--index", collection.index.folder, "--feedback", tmp_path / "qrels")
    assert insearch(*run, "--out", tmp_path / "run").returncode == 0
    assert [line.split()[2] for line in (tmp_path / "run").read_text().splitlines()] == ["5.jpg", "7.jpg"]
    assert "would overwrite the judgements" in insearch(*run, "--out", tmp_path / "qrels").stderr
