import contextlib
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import scenes
import toy_faces
from PIL import Image
from scenes import confident

from insearch import Decoded, Index, StoreError
from insearch.drawing import emblem, write_video
from insearch.native.arrayfile import load_arrays, save_arrays
from insearch.store.catalogue import FORMAT

EMBLEM = np.asarray(emblem(0))

# Indexes with small commits, and kills itself at the Nth time that it would sync a file or a folder.
KILLED = """
import itertools, os, signal, sys
import insearch, insearch.indexing.indexer
insearch.indexing.pipeline.COMMIT_KEYFRAMES = 2
calls = itertools.count(1)
os.fsync = lambda _: next(calls) == int(sys.argv[3]) and os.kill(os.getpid(), signal.SIGKILL)
insearch.Index.open(sys.argv[1], create=True, channels=["words"], device="cpu").add(sys.argv[2])
"""


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """Media, and the hits of an index that was built from them undisturbed."""
    root = tmp_path_factory.mktemp("small")
    scenes.photos(root / "media", [1, 2, 5])
    write_video(root / "media" / "0.mp4", scenes.film(range(20, 25), with_emblem=[20, 24], frames=15))
    index = Index.open(root / "index", create=True, channels=["words"], device="cpu")
    index.add(root / "media")
    return root / "media", index.search(object=EMBLEM)


@pytest.mark.parametrize("moment", [1, 3, 5, 6, 9, 13, 17, 19, 20, 21])
def test_a_killed_run_opens_and_resumes_to_the_same_result(small, tmp_path, moment):
    media, wanted = small
    done = subprocess.run([sys.executable, "-c", KILLED, tmp_path / "index", media, str(moment)])
    assert done.returncode == -signal.SIGKILL
    index = Index.open(tmp_path / "index", device="cpu")
    committed = index.info()["files"]
    if committed:
        assert set(confident(index.search(object=EMBLEM))) <= set(confident(wanted))
    report = index.add(media)
    assert (report.unchanged, report.files) == (committed, 4 - committed)
    assert index.search(object=EMBLEM) == wanted
    with contextlib.closing(sqlite3.connect(index.folder / "insearch.sqlite")) as db:
        assert sorted(os.listdir(index.folder / "segments")) == sorted(
            row[0] for row in db.execute("SELECT file FROM segments")
        )


def test_readers_see_whole_commits_and_a_second_writer_is_refused(small, tmp_path, monkeypatch):
    media, wanted = small
    monkeypatch.setattr("insearch.indexing.pipeline.COMMIT_KEYFRAMES", 1)
    writer, reader = (
        Index.open(tmp_path, create=True, channels=["words"], device="cpu"),
        Index.open(tmp_path, device="cpu"),
    )
    writer.add(media / "2.jpg")
    seen, stop = [], threading.Event()

    def read():
        while not stop.is_set():
            seen.append(set(confident(reader.search(object=EMBLEM))))

    def try_to_write(stage, fraction):
        with pytest.raises(StoreError, match=f"being written by process {os.getpid()}"):
            reader.add(media)

    thread = threading.Thread(target=read)
    thread.start()
    try:
        writer.add(media, retrain=True, progress=try_to_write)
    finally:
        stop.set()
        thread.join()
    assert seen and all("2.jpg" in shots and ("0.mp4#0" in shots) == ("0.mp4#60" in shots) for shots in seen)
    assert reader.search(object=EMBLEM) == wanted


def test_an_interrupt_stops_the_threads_and_frees_the_lock(small, tmp_path):
    def interrupt(stage, fraction):
        raise KeyboardInterrupt

    index = Index.open(tmp_path, create=True, channels=["words"], device="cpu")
    before = set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt):
        index.add(small[0], progress=interrupt)
    assert set(threading.enumerate()) <= before
    assert index.add(small[0]).files == 4


def test_a_full_disk_is_named_and_loses_nothing(small, tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    index = Index.open(tmp_path, create=True, channels=["words"], device="cpu")
    index.add(small[0] / "2.jpg")
    with monkeypatch.context() as patch, pytest.raises(StoreError, match="No space left"):
        patch.setattr(os, "fsync", full)
        index.add(small[0])
    assert confident(index.search(object=EMBLEM)) == ["2.jpg"]


def test_a_folder_of_something_else_is_refused_and_untouched(tmp_path):
    (tmp_path / "thesis.txt").write_text("years of work")
    for folder in (tmp_path, tmp_path / "thesis.txt"):
        with pytest.raises(StoreError, match="something other than an index"):
            Index.open(folder, create=True, channels=["words"])
    assert os.listdir(tmp_path) == ["thesis.txt"] and (tmp_path / "thesis.txt").read_text() == "years of work"


@pytest.mark.parametrize(
    ("pragma", "message"), [("user_version = 99", "upgrade"), ("application_id = 1", "not the catalogue")]
)
def test_a_newer_or_foreign_catalogue_is_refused(tmp_path, pragma, message):
    Index.open(tmp_path, create=True, channels=["words"])
    with contextlib.closing(sqlite3.connect(tmp_path / "insearch.sqlite")) as db:
        db.execute(f"PRAGMA {pragma}")
    with pytest.raises(StoreError, match=message):
        Index.open(tmp_path, create=True, channels=["words"])


def test_a_moved_index_works_and_a_cut_segment_is_named(collection, tmp_path):
    folder = shutil.copytree(collection.index.folder, tmp_path / "what? #1%")
    assert Index.open(folder).search(object=EMBLEM) == collection.index.search(object=EMBLEM)
    (postings,) = folder.glob("segments/words-postings*")
    os.truncate(postings, 1000)
    with pytest.raises(StoreError, match=postings.name):
        Index.open(folder).search(object=EMBLEM)


def test_an_index_of_format_1_is_searched_and_added_to(tmp_path):
    """tests/indexes/1 is never made again: it stands for the indexes that users have."""
    saved = Path(__file__).parent / "indexes" / "1"
    index = Index.open(shutil.copytree(saved / "index", tmp_path / "index"))
    hit = index.search(object=saved / "example.jpg")[0]
    assert (hit.shot, hit.start, hit.end, hit.confident) == ("film#25", 1, 2, True)
    assert scenes.overlap(hit.box, [170, 70, 330, 230]) > 0.85 and index.thumbnail(hit).startswith(b"\xff\xd8")
    assert index.info()["format"] == 1
    index.add(Decoded("added", np.asarray(Image.open(saved / "example.jpg"))))
    assert index.info()["format"] == FORMAT
    assert confident(index.search(object=saved / "example.jpg")) == ["added", "film#25"]


def test_an_index_of_format_2_answers_in_every_channel(tmp_path):
    """Nor is tests/indexes/2. Its models are toys that lie beside it."""
    saved = shutil.copytree(Path(__file__).parent / "indexes" / "2", tmp_path / "2")
    models = {"scene.model": str(saved / "backbone.onnx"), "faces.model": str(saved / "pack")}

    def best(channel, **query):
        hit = Index.open(saved / "index", channels=[channel], options=models).search(**query)[0]
        return hit.shot, hit.confident

    assert best("words", object=EMBLEM) == best("speech", text="creme brulee") == ("film.mp4#25", True)
    assert best("scene", place=np.asarray(next(scenes.film([20])))) == ("film.mp4#0", True)
    index = Index.open(saved / "index", options=models)
    face = next(hit for hit in index.search(person=toy_faces.picture((200, 96, toy_faces.RED))) if hit.time is None)
    assert (face.shot, face.confident) == ("face.png", True) and scenes.overlap(face.box, [36, 68, 92, 124]) > 0.8
    assert index.info()["files"] == 3 and index.info()["channels"]["scene"]["files_without"] == 1
    assert index.add(Decoded("added", EMBLEM)).files == 1 and "added" in confident(index.search(object=EMBLEM))


def test_a_mapping_holds_no_descriptor(tmp_path):
    save_arrays(tmp_path / "file", {"a": np.arange(3)})
    before = len(os.listdir("/dev/fd"))
    held = [load_arrays(tmp_path / "file") for _ in range(50)]
    assert len(os.listdir("/dev/fd")) == before and not held[0]["a"].flags.writeable


def test_arrays_come_back_aligned_and_equal(tmp_path):
    arrays = {"a": np.arange(7, dtype=np.uint8), "none": np.zeros((0, 3)), "turned": np.arange(6.0).reshape(2, 3).T}
    save_arrays(tmp_path / "file", arrays)
    for name, array in load_arrays(tmp_path / "file").items():
        np.testing.assert_array_equal(array, arrays[name], strict=True)
        assert not array.size or array.ctypes.data % 64 == 0
