"""Appearances in drawn films, where the true box of every frame is known by construction."""

import dataclasses
import itertools
import json
import shutil
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import scenes
import toy_faces
from PIL import Image, ImageDraw
from worked_examples import DOCS, python_examples

from insearch import Appearance, Example, Index, InputError, Query
from insearch.analysis.appearances.appearance import TrackPoint, intersection, joined
from insearch.analysis.appearances.footage import Footage
from insearch.media.drawing import emblem, place, street, write_video

RATE = 25
PILLAR = (150, 0, 330, 300)


def act(number, *paths, pillar=False):
    """Frames of one street. Each path is an emblem's seed and its x in each frame, which is None while it is absent."""
    backdrop, things = street(number, scenes.SIZE), [emblem(seed).resize((110, 110)) for seed, _ in paths]
    for places in zip(*(xs for _, xs in paths), strict=True):
        picture = backdrop.copy()
        boxes = [x and place(picture, thing, (x, 170), 110) for thing, x in zip(things, places, strict=True)]
        if pillar:
            ImageDraw.Draw(picture).rectangle(PILLAR, "dimgrey")
        yield picture, boxes[0]


def glide(first, last, frames):
    return np.linspace(first, last, frames).tolist()


def films():
    """By name, the frames of each film, with the box of emblem 0 in each."""
    stranger = [None] * 32 + glide(90, 300, 26) + [None] * 27
    return {
        "returns.mp4": act(20, (0, [None] * 7 + glide(90, 200, 22) + [None] * 32 + glide(310, 240, 24)), (1, stranger)),
        "cut.mp4": itertools.chain(act(21, (0, glide(100, 160, 25))), act(22, (0, glide(300, 240, 15) + [None] * 15))),
        "hidden.mp4": act(23, (0, glide(70, 240, 20) + [240] * 20 + glide(240, 70, 20)), pillar=True),
    }


@pytest.fixture(scope="module")
def filmed(tmp_path_factory):
    root, truth = tmp_path_factory.mktemp("filmed"), {}
    scenes.photos(root / "media", [1, 2, 3])
    for name, frames in films().items():
        pictures, truth[name] = zip(*frames, strict=True)
        write_video(root / "media" / name, pictures, RATE)
    example = Example(root / "example.png", scenes.example(root / "example.png"))
    return SimpleNamespace(root=root, truth=truth, example=example)


@pytest.fixture(scope="module")
def plain(filmed):
    """An index with no network."""
    index = Index.open(filmed.root / "archive", create=True, channels=["words"])
    index.add(filmed.root / "media")
    return index


@pytest.fixture(scope="module", params=["words", "words,scene"])
def found(request, filmed, plain):
    index = plain
    if "scene" in request.param:
        request.getfixturevalue("dinov2")
        index = Index.open(filmed.root / "with-scene", create=True, channels=["words", "scene"])
        index.add(filmed.root / "media")
    found = index.appearances(object=filmed.example)
    assert any("colours and edges alone" in one for one in found.warnings) == (index is plain)
    return found


def frames_of(found, name):
    return [(round(one.start * RATE), round(one.end * RATE)) for one in found if one.name == name and one.confident]


def test_a_target_is_found_to_the_frame_when_it_leaves_and_returns_and_a_stranger_isnt_taken_for_it(found):
    assert frames_of(found, "returns.mp4") == [(7, 29), (61, 85)]


def test_stretches_join_across_a_cut(found):
    assert frames_of(found, "cut.mp4") == [(0, 40)]
    assert next(one.shots for one in found if one.name == "cut.mp4") == ["cut.mp4#0", "cut.mp4#25"]


def test_a_target_that_is_hidden_is_not_on_screen(found):
    (start, hides), (emerges, end) = frames_of(found, "hidden.mp4")
    # It touches the pillar in frame 3 and is wholly behind it from frame 15, and comes back in the same way.
    assert (start, end) == (0, 60) and 4 <= hides <= 16 and 44 <= emerges <= 56


@pytest.mark.parametrize("name", ["returns.mp4", "cut.mp4"])
def test_the_track_has_the_true_box_in_every_frame(found, filmed, name):
    for one in (one for one in found if one.name == name and one.confident):
        for frame in range(round(one.start * RATE), round(one.end * RATE)):
            assert scenes.overlap(one.box_at(frame / RATE), filmed.truth[name][frame]) > 0.6, frame


def test_a_photo_is_an_appearance_that_adds_no_screen_time(found):
    (photo,) = (one for one in found if one.start is None)
    assert (photo.name, photo.confirmed_by, photo.seconds, len(photo.track)) == ("2.jpg", "shot", 0, 1)
    frames = sum(end - start for name in films() for start, end in frames_of(found, name))
    assert found.seconds == pytest.approx(frames / RATE)


def test_following_lifts_a_doubtful_hit_and_drops_a_wrong_one(filmed, plain):
    (hit, *_) = plain.search(object=filmed.example, within="returns.mp4")
    doubtful = dataclasses.replace(hit, confident=False, probability=0.3)
    assert plain.appearances(object=filmed.example, hits=[dataclasses.replace(doubtful, evidence={})]).hits[0].confident
    # With its geometry, such a hit has been judged a look-alike, which following can't tell from the target.
    assert not plain.appearances(object=filmed.example, hits=[doubtful]).hits[0].confident
    other = Example(np.random.default_rng(0).integers(99, size=(200, 200, 3), dtype=np.uint8) * np.uint8([0, 2, 0]))
    (hit, *_) = plain.search(object=filmed.example, within="cut.mp4")
    wrong = plain.appearances(object=other, hits=[dataclasses.replace(hit, evidence={})])
    assert hit.confident and not wrong.hits[0].confident and wrong.seconds == 0


def test_two_kinds_must_both_hold(filmed, plain):
    found = plain.appearances(object=filmed.example, place=np.asarray(street(22, scenes.SIZE)))
    assert [frames_of(found, name) for name in films()] == [[], [(25, 40)], []]


def test_offline_media_give_the_shots_and_say_so(filmed, tmp_path):
    index = Index.open(tmp_path / "index", create=True, channels=["words"])
    index.add(video := shutil.copy(filmed.root / "media" / "cut.mp4", tmp_path))
    (tmp_path / "cut.mp4").unlink()
    found = index.appearances(object=filmed.example)
    assert frames_of(found, "cut.mp4") == [(0, index.collection.shots("cut.mp4")[1].last_frame + 1)]
    assert found[0].confirmed_by == "shot" and any(video in one and "whole" in one for one in found.warnings)


def test_progress_rises_to_the_end_and_can_stop_the_work(filmed, plain):
    fractions, query = [], Query(object=filmed.example, within="cut.mp4")
    plain.appearances(query, progress=lambda _, fraction: fractions.append(fraction))
    assert fractions == sorted(fractions) and fractions[-1] == 1 and len(fractions) > 10

    class Stop(Exception):
        pass

    for error in (KeyboardInterrupt, Stop):

        def stop(_, fraction, error=error, calls=itertools.count()):  # noqa: B008
            if next(calls) == 5:
                raise error

        with pytest.raises(error):
            plain.appearances(query, progress=stop)


@pytest.mark.parametrize(
    "arguments", [{"objects": "a.png"}, {"query": "a.png"}, {"text": "a", "hits": 3}, {"text": "a", "hits": ["a"]}, {}]
)
def test_bad_arguments_are_refused(plain, arguments):
    with pytest.raises(InputError):
        plain.appearances(**arguments)


def test_the_command_and_the_manuals_example_agree(filmed, plain, monkeypatch, capsys):
    monkeypatch.chdir(filmed.root)
    exec(python_examples(DOCS / "appearances.md")[0], names := {})
    answer = scenes.insearch_json("search", "--index", "archive", "--object", names["example"], "--appearances")
    assert answer == json.loads(json.dumps(names["found"].to_json())) and answer["seconds"] > 3
    assert answer["appearances"][0]["track"][0].keys() == {"time", "box"}
    assert "returns.mp4 0.28 1.16" in capsys.readouterr().out


@pytest.mark.parametrize("step", [0, 0.12])
def test_footage_gives_the_same_span_both_ways(filmed, step):
    footage = Footage(filmed.root / "media" / "returns.mp4", 0, lambda _: None)
    ahead, back = (
        [round(one.start * RATE) for one in read(0.2, 3.4, step)] for read in (footage.forwards, footage.backwards)
    )
    for frames in (ahead, back[::-1]):
        assert (frames[0], frames[-1]) == (5, 84) and set(np.diff(frames)) <= ({1, 2, 3} if step else {1})


def test_a_longer_take_needs_no_more_memory(tmp_path):
    backdrop, thing, peaks = street(30, (240, 180)), emblem(0), []
    box = place(backdrop, thing, (120, 90), 100)
    for seconds in (30, 90):
        write_video(video := tmp_path / f"{seconds}.mp4", [backdrop] * seconds, rate=1)
        index = Index.open(tmp_path / str(seconds), create=True, channels=["words"])
        index.add(video)
        hits = index.search(query := Query(object=Example(np.asarray(backdrop), box)))
        tracemalloc.start()
        assert index.appearances(query, hits=hits).seconds == seconds
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]


def figure(number, xs, faces, coat):
    """A toy person in a dark street. Their face is a bright square while they face the camera."""
    backdrop, clothes = (
        Image.eval(street(number, scenes.SIZE), lambda level: level // 3),
        emblem(coat).resize((140, 180)),
    )
    clothes = Image.eval(clothes, lambda level: level // 2)
    for x, face in zip(xs, faces, strict=True):
        picture, x = backdrop.copy(), round(x)
        picture.paste(clothes, (x - 70, 100))
        picture.paste(face or (90, 60, 30), (x - 28, 44, x + 28, 100))
        yield picture


def test_a_person_is_followed_when_they_turn_away_and_found_by_their_look_nearby(tmp_path, dinov2):
    shots = [
        figure(1, glide(96, 96, 10) + glide(96, 250, 20), [toy_faces.RED] * 10 + [None] * 20, coat=3),
        figure(2, glide(200, 200, 20), [toy_faces.GREEN] * 20, coat=3),
        figure(3, glide(280, 200, 20), [None] * 20, coat=3),
    ]
    write_video(tmp_path / "film.mp4", itertools.chain(*shots), RATE)
    options = {"faces.model": str(toy_faces.pack(tmp_path / "pack"))}
    index = Index.open(tmp_path / "index", create=True, channels=["scene", "faces"], options=options)
    index.add(tmp_path / "film.mp4")
    found = index.appearances(person=toy_faces.picture((96, 96, toy_faces.RED)))
    # The second shot has someone else in the same coat.
    assert frames_of(found, "film.mp4") == [(0, 30), (50, 70)]
    assert [one.confirmed_by for one in found if one.confident] == ["face", "look"]
    assert scenes.overlap(found[0].box_at(29 / RATE), (180, 44, 320, 280)) > 0.5


def test_joining_and_intersecting_agree_with_sets_of_frames():
    random = np.random.default_rng(0)

    def stretch(start, end):
        track = [TrackPoint(time, [time, 0, time + 9, 9]) for time in (start, end)]
        return Appearance("a", start, end, True, track, "look", ["a#0"], [99, 99], "a")

    def frames(appearances):
        return [frame for one in appearances for frame in range(one.start, one.end)]

    for _ in range(50):
        one, other = (np.flatnonzero(random.random(30) < 0.7).tolist() for _ in range(2))
        first, second = (joined(stretch(at, at + 1) for at in random.permutation(own).tolist()) for own in (one, other))
        assert frames(first) == one and all(a.end < b.start for a, b in itertools.pairwise(first))
        both = intersection(first, second)
        assert frames(both) == sorted(set(one) & set(other))
        assert all(part.box_at(at)[0] == at for part in both for at in frames([part]))
