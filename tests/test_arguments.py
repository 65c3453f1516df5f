"""A caller's slip in Python is named as one, and is never taken for damage or for something else."""

import shutil

import numpy as np
import pytest

from insearch import Example, Index, InputError, Search, check
from insearch.formats.topics import read_topics
from insearch.models import cache, files

SLIPS = {
    "folder": [
        lambda _: Index.open(None),
        lambda _: Index.open("", create=True),
        lambda _: Index.open("a\0"),
        lambda _: check(""),
    ],
    "media": [lambda index: index.add(""), lambda index: index.add([3])],
    "shots": [lambda index: index.add(shots="", collection="list.xml")],
    "paths": [
        lambda index: index.remove(None),
        lambda index: index.remove(b"1.jpg"),
        lambda index: index.remove("\ud800"),
    ],
    "an example": [
        lambda index: index.search(object=b"1.jpg"),
        lambda index: index.search(place=memoryview(b"")),
        lambda index: index.search(place=Example("")),
        lambda index: index.saved.save(Search("a", object=b"1.jpg")),
    ],
    "matching": [lambda index: index.collection.files(None), lambda index: index.collection.count("\ud800")],
    "a file's name": [
        lambda index: index.collection.file(index.search(text="kettle")[0]),
        lambda index: index.collection.shots(index.collection.files()[0]),
        lambda index: index.collection.media(["1.jpg"]),
        lambda index: index.collection.frame(""),
    ],
    "keyframe": [lambda index: index.collection.thumbnail("1"), lambda index: index.collection.thumbnail(1 << 70)],
    "count": [lambda index: index.collection.around("1.jpg", 1 << 70)],
    "time": [lambda index: index.collection.frame("film.mp4", "1")],
    "max_side": [lambda index: index.collection.frame("1.jpg", max_side=0)],
    "end": [lambda index: index.collection.clip("film.mp4", 0, None)],
    "options": [lambda index: Index.open(index.folder, options=["words.expansions"])],
    "within": [
        lambda index: index.search(text="kettle", within=["film.mp4"]),
        lambda index: index.search(text="kettle", within=""),
        lambda index: index.saved.save(Search("a", within=5)),
    ],
    "only_under": [lambda index: index.add(only_under=[None])],
    "topic": [lambda index: index.run([{"text": "kettle"}]), lambda index: index.run({"1": "kettle"})],
    "shot": [lambda index: index.compare("a.jpg", index.search(text="kettle")[0])],
    "prepared": [lambda index: index.compare("a.jpg", "1.jpg", prepared="a.jpg")],
    "hit": [lambda index: index.thumbnail(1)],
    "a saved search's id": [
        lambda index: index.saved.get(1 << 70),
        lambda index: index.saved.delete(Search("a")),
        lambda index: index.saved.mark("1", {}),
    ],
    "a saved search's name": [lambda index: index.saved.save(Search("\ud800"))],
    "search": [lambda index: index.saved.save("a")],
    "text": [lambda index: index.saved.save(Search("a", text=None))],
    "right": [lambda index: index.saved.save(Search("a", right="1.jpg"))],
    "marks": [lambda index: index.saved.mark(1, ["1.jpg"])],
    "the mark": [lambda index: index.saved.mark(1, {"1.jpg": "wrong"})],
    "a shot's id": [
        lambda index: index.saved.mark(1, {1: True}),
        lambda index: index.collection.shot(index.search(text="kettle")[0]),
        lambda index: index.collection.around(None),
        lambda index: index.collection.said("\ud800"),
    ],
}


@pytest.mark.parametrize("name", SLIPS)
def test_an_argument_of_the_wrong_kind_is_named(archive, name):
    index = archive.copy()
    saved = index.saved.save(Search("Kept", text="kettle"))
    for slip in SLIPS[name]:
        with pytest.raises(InputError, match=f"^{name}.* must be"):
            slip(index)
    assert index.saved.all() == [saved]


@pytest.mark.parametrize("example", ['{"image": ""}', '{"image": "a.jpg", "mask": ""}'])
def test_an_empty_path_in_a_topic_is_refused(tmp_path, example):
    (tmp_path / "topics").write_text(f'[{{"id": 1, "object": [{example}]}}]')
    with pytest.raises(InputError, match="empty path"):
        read_topics(tmp_path / "topics")


@pytest.mark.parametrize(
    ("variable", "use"), [("INSEARCH_MODELS", files.models_folder), ("INSEARCH_CACHE", cache._roots)]
)
def test_an_empty_path_in_the_environment_counts_as_unset(monkeypatch, variable, use):
    monkeypatch.delenv(variable, raising=False)
    unset = use()
    monkeypatch.setenv(variable, "")
    assert use() == unset


def test_numpys_numbers_are_numbers(archive):
    collection = archive.index.collection
    shot = collection.shots("film.mp4")[0]
    assert collection.thumbnail(np.int64(shot.keyframe)) == collection.thumbnail(shot.keyframe)
    assert collection.around(shot.shot, np.int64(1)) == collection.around(shot.shot, 1)
    frames = (collection.frame("film.mp4", kind(1), max_side=kind(64)).pixels for kind in (np.int32, int))
    assert np.array_equal(*frames)


def test_one_string_stands_for_a_list_of_one(archive, tmp_path):
    index = Index.open(tmp_path / "index", create=True, channels="words")
    (inbox := tmp_path / "inbox").mkdir()
    shutil.copy(archive.media / "1.jpg", inbox)
    (inbox / "outside.jpg").symlink_to(archive.media / "2.jpg")
    report = index.add(inbox, only_under=str(inbox))
    assert (report.channels, report.files) == (["words"], 1)
    assert [one.file for one in report.skipped] == [str(inbox / "outside.jpg")]


def test_a_saved_search_means_the_same_from_another_working_folder(archive, tmp_path, monkeypatch):
    index = archive.copy()
    monkeypatch.chdir(archive.media.parent)
    saved = [index.saved.save(Search("a", text="kettle", within=within)) for within in ("media", "media/film.mp4")]
    monkeypatch.chdir(tmp_path)
    assert [one.within for one in saved] == [str(archive.media), "film.mp4"]
    assert all(index.search(**one.arguments()) == index.search(text="kettle") != [] for one in saved)
