"""People from end to end, with a toy pack."""

import io
import json
import os
import shutil

import cast
import numpy as np
import pytest
import scenes
from cast import SHOTS, groups
from click.testing import CliRunner
from PIL import Image
from toy_faces import BLUE, GREEN, RED
from worked_examples import DOCS, python_examples

import insearch
from insearch import Index, InputError, NotFoundError, Search, StoreError
from insearch.cli.commands import app
from insearch.formats.topics import read_topics
from insearch.store.writer import writing

FIRST = {1: (None, SHOTS[RED]), 2: (None, SHOTS[GREEN]), 3: (None, {"blue.png"})}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return cast.indexed(tmp_path_factory.mktemp("cast"))


@pytest.fixture
def index(built, tmp_path):
    """A copy of the index, with its media beside it."""
    return Index.open(shutil.copytree(built.folder.parent, tmp_path / "copy") / "index")


@pytest.fixture
def media(index):
    return index.folder.parent / "media"


@pytest.fixture
def corrected(index):
    """The groups, once red is Anna without one of her shots, and green and blue are both Ben."""
    index.people.all()
    index.people.name(1, "Anna Berg")
    index.people.name(3, "Ben")
    index.people.merge(2, 3)
    index.people.take_out(1, "film.mp4#0")
    return {
        1: ("Anna Berg", SHOTS[RED] - {"film.mp4#0"}),
        2: ("Ben", SHOTS[GREEN] | {"blue.png"}),
        4: (None, {"film.mp4#0"}),
    }


def found(index, **query):
    return set(scenes.confident(index.search(**query)))


def test_nothing_is_grouped_until_it_is_asked_for(index, media):
    with pytest.raises(NotFoundError, match="no names yet"):
        index.search(named="Anna")
    with pytest.raises(NotFoundError, match="haven't been grouped"):
        index.people.name(1, "Anna")
    index.remove(media / "nobody.png")
    assert index.check().ok
    assert not index.people.is_grouped()
    assert not (index.folder / "people").exists()
    assert list(groups(index).items()) == list(FIRST.items())


def test_new_faces_join_their_people_and_no_id_moves(index, media):
    index.people.all()
    for number in range(4):
        cast.photo(media / f"a{number}.png", BLUE, y=64 + 8 * number)
    index.add(media)
    assert groups(index) == FIRST | {3: (None, {"blue.png", "a0.png", "a1.png", "a2.png", "a3.png"})}
    assert [(one.id, one.count) for one in index.people.summaries(limit=2)] == [(3, 5), (1, 4)]


def test_a_name_finds_the_person_as_corrected(index, corrected):
    assert groups(index) == corrected
    assert found(index, named="anna berg") == corrected[1][1]
    assert found(index, named="Ben") == corrected[2][1]
    (both,) = (hit for hit in index.search(named=["Ben", "Anna Berg"]) if hit.confident)
    assert (both.shot, both.box) == ("pair.png", [132, 68, 188, 124])
    index.people.merge(1, 4)
    assert found(index, named="Anna Berg") == SHOTS[RED]


def test_the_shot_where_the_name_is_said_is_raised(index):
    index.people.all()
    scores = {}
    for name in ("Cleo", "Anna Berg"):
        index.people.name(1, name)
        scores[name] = {hit.shot: hit.score for hit in index.search(named=name)}
    assert [shot for shot, score in scores["Anna Berg"].items() if score > scores["Cleo"][shot]] == ["film.mp4#50"]
    assert next(iter(scores["Anna Berg"])) == "film.mp4#50" != next(iter(scores["Cleo"]))


def test_a_prepared_query_follows_the_name(index, corrected):
    prepared = index.prepare(named="Ben")
    index.people.name(2, None)
    index.people.name(4, "Ben")
    assert "red.png" in scenes.confident(index.search(prepared))


def test_topics_saved_searches_and_appearances_take_a_name(index, corrected, tmp_path):
    (tmp_path / "topics.json").write_text('[{"id": 1, "named": "Ben"}]')
    assert set(scenes.confident(index.run(read_topics(tmp_path / "topics.json"))["1"])) == corrected[2][1]
    saved = index.saved.get(index.saved.save(Search("Ben's", named="Ben")).id)
    assert set(scenes.confident(index.search(saved))) == corrected[2][1]
    in_film = index.appearances(named="Ben", within="film.mp4")
    assert [(one.start, one.end, one.confirmed_by) for one in in_film if one.confident] == [(1, 2, "face")]


def test_bad_input_is_refused_and_changes_nothing(index, corrected):
    people = index.people
    for call, message in [
        (lambda: index.search(named="Ana"), "did you mean 'Anna Berg'"),
        (lambda: index.search(named="Zoe"), "the names are '"),
        (lambda: index.search(named=""), "a person's name must be"),
        (lambda: index.appearances(named=["Ben", "Anna Berg"]), "one person at a time"),
        (lambda: people.name(3, "Cleo"), "no person 3; it may have been merged"),
        (lambda: people.name(1, "a\nb"), "a person's name must be"),
        (lambda: people.name("1", "Cleo"), "a person's id"),
        (lambda: people.merge(1, 1), "with itself"),
        (lambda: people.take_out(1, "green.png"), "no face in green.png"),
        (lambda: people.take_out(1, "red.png", 999), "no face 999"),
        (lambda: people.take_out(4, "film.mp4#0"), "only face"),
        (lambda: people.portrait(999), "no face 999"),
        (lambda: Index.open(index.folder, channels=["speech"]).people.all(), "leave out"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
    assert groups(index) == corrected


def test_a_face_has_its_box_and_its_portrait_even_offline(index, media):
    index.people.all()
    (face,) = (one for one in index.people.faces(2) if one.shot == "pair.png")
    assert face.box == [132, 68, 188, 124]
    for _ in range(2):
        pixels = np.asarray(Image.open(io.BytesIO(index.people.portrait(face.id))))
        np.testing.assert_allclose([pixels[36:124, 36:124].mean(axis=(0, 1)), pixels[80, 8]], [GREEN, [0] * 3], atol=12)
        (media / "pair.png").unlink(missing_ok=True)


def test_one_of_two_faces_in_a_shot_is_taken_out(index):
    index.people.all()
    index.people.merge(1, 2)
    (green,) = (one for one in index.people.faces(1) if one.shot == "pair.png" and one.box[0] > 100)
    assert index.people.faces(index.people.take_out(1, "pair.png", green.id).id) == [green]
    assert "pair.png" in groups(index)[1][1]


def test_names_and_corrections_outlast_indexing_again(index, media, corrected):
    cast.photo(media / "pair.png", GREEN, RED, y=64)
    cast.photo(media / "blue.png", BLUE, y=128)
    (media / "red.png").rename(media / "moved.png")
    index.add(media, retrain=True)
    assert found(index, named="Anna Berg") == corrected[1][1]
    assert groups(index) == corrected
    for segment in (index.folder / "segments").glob("faces-*"):
        segment.unlink()
    assert index.check(repair=True).ok
    assert found(index, named="Anna Berg") == corrected[1][1]
    assert groups(index) == corrected


def test_names_wait_for_a_damaged_file_that_is_offline(index, media, corrected):
    index.add(media)  # from now on the copy doesn't fall back on the original's media
    for segment in (index.folder / "segments").glob("faces-*"):
        segment.unlink()
    away = media.rename(media.with_name("away"))
    assert index.check(repair=True).reindex
    assert groups(index) == corrected
    index.add(away.rename(media))
    assert groups(index) == corrected


def test_removing_erases_the_faces_and_a_name_that_has_no_others(index, media):
    index.people.all()
    index.people.name(3, "Zebedee")
    shots, vectors = index.vectors("faces")
    blue = vectors[shots.index("blue.png")]
    traces = [b"Zebedee", b"blue.png", (127 * blue / abs(blue).max()).round().astype(np.int8).tobytes()]
    assert all(trace in index.people.file.read_bytes() for trace in traces)
    index.remove([media / "blue.png", media / "pair.png"])
    assert not [trace for content in scenes.contents(index.folder).values() for trace in traces if trace in content]
    assert groups(index) == {1: (None, SHOTS[RED] - {"pair.png"}), 2: (None, SHOTS[GREEN] - {"pair.png"})}
    index.add(media / "blue.png")
    assert groups(index)[4] == (None, {"blue.png"})
    assert index.check().ok


def test_check_finds_damage_and_keeps_what_can_be_read(index, corrected):
    file = index.people.file
    file.write_bytes(file.read_bytes().replace(b"Anna Berg", b"Anna Burg"))
    assert [one.file for one in index.check().damage] == [str(file)]
    repaired = index.check(repair=True)
    assert repaired.ok
    assert "look through them" in repaired.warnings[0]
    assert groups(index)[1][0] == "Anna Burg"
    file.write_bytes(b"x" * 5000)
    assert "people forget" in insearch.check(index.folder, repair=True).warnings[-1]
    with pytest.raises(StoreError, match="can't use the people"):
        index.people.all()
    index.people.forget()
    assert index.check().ok
    assert groups(index) == FIRST


def test_people_are_grouped_and_named_beside_a_writer(index):
    with writing(index.folder):
        assert groups(index) == FIRST
        index.people.name(1, "Anna")
        assert found(index, named="Anna") == SHOTS[RED]


def test_a_read_only_index_is_grouped_in_memory(index, media, corrected, monkeypatch, caplog):
    cast.photo(media / "new.png", BLUE, y=64)
    index.add(media)
    before = scenes.contents(index.folder)
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)  # permissions don't bind root
    assert groups(index)[2] == ("Ben", corrected[2][1] | {"new.png"})
    assert "aren't kept" in caplog.text
    assert all(index.people.portrait(face.id) for face in index.people.faces(2))
    assert "new.png" in found(index, named="Ben")
    with pytest.raises(StoreError, match="read-only"):
        index.people.name(1, "Cleo")
    assert scenes.contents(index.folder) == before


def test_an_index_of_a_cluster_is_grouped_and_searched_on_it(tmp_path):
    index = cast.indexed(tmp_path, cluster="local")
    try:
        assert groups(index) == FIRST
        index.people.name(2, "Ben")
        assert found(index, named="Ben") == SHOTS[GREEN]
    finally:
        index.hosts.close()


def test_the_example_of_the_docs_runs(index, monkeypatch):
    monkeypatch.chdir(index.folder.rename(index.folder.with_name("archive")).parent)
    exec(python_examples(DOCS / "people.md")[0], names := {})
    assert set(scenes.confident(names["hits"])) == SHOTS[RED]


def test_the_commands(index):
    def run(*arguments):
        done = CliRunner().invoke(app, [*arguments, "--index", str(index.folder)], catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.stdout

    assert json.loads(run("people", "--json"))["people"][2] == {"id": 3, "name": None, "shots": ["blue.png"]}
    run("people", "name", "3", "Ben")
    run("people", "merge", "2", "3")
    run("people", "take-out", "2", "green.png")
    assert run("people").splitlines()[2].split()[:3] == ["2", "Ben", "3"]
    hits = json.loads(run("search", "--named", "Ben", "--confident", "--json"))["hits"]
    assert {hit["shot"] for hit in hits} == {"blue.png", "film.mp4#25", "pair.png"}
    run("people", "name", "2", "")
    assert index.people.names() == []
    run("people", "forget", "--yes")
    assert not index.people.is_grouped()
