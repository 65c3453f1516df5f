import contextlib
import fcntl
import os
import shutil
import sqlite3
import stat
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

from insearch import Decoded, Index, Search, StoreError, check
from insearch.media.drawing import emblem, write_video
from insearch.native.arrayfile import load_arrays, save_arrays
from insearch.store.catalogue import FORMAT

EMBLEM = np.asarray(emblem(0))
INDEXES = Path(__file__).parents[1] / "indexes"
KEPT = sorted((path.name for path in INDEXES.iterdir() if path.name.isdigit()), key=int)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """Media, and the hits of an index that was built from them undisturbed."""
    root = tmp_path_factory.mktemp("small")
    scenes.photos(root / "media", [1, 2, 5])
    write_video(root / "media" / "0.mp4", scenes.film(range(20, 25), with_emblem=[20, 24], frames=15))
    index = Index.open(root / "index", create=True, channels=["words"], device="cpu")
    index.add(root / "media")
    return root / "media", index.search(object=EMBLEM)


def test_kills_a_full_disk_and_flipped_bytes():
    root = Path(__file__).parents[2]
    command = [sys.executable, root / "bench" / "faults.py", "--kills", "4", "--full-disks", "4", "--flips", "1"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": str(root)})
    assert done.returncode == 0 and " 4  kills\n" in done.stdout, done.stdout + done.stderr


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
    if message == "upgrade":
        with pytest.raises(StoreError, match=message):
            check(tmp_path, repair=True)


def test_a_moved_index_works_and_a_cut_segment_is_named(collection, tmp_path):
    folder = shutil.copytree(collection.index.folder, tmp_path / "what? #1%")
    assert Index.open(folder).search(object=EMBLEM) == collection.index.search(object=EMBLEM)
    (postings,) = folder.glob("segments/words-postings*")
    os.truncate(postings, 1000)
    with pytest.raises(StoreError, match=postings.name):
        Index.open(folder).search(object=EMBLEM)


def test_an_index_of_format_1_is_searched_and_added_to(tmp_path):
    """tests/indexes/1 is never made again: it stands for the indexes that users have."""
    saved = INDEXES / "1"
    index = Index.open(shutil.copytree(saved / "index", tmp_path / "index"))
    hit = index.search(object=saved / "example.jpg")[0]
    assert (hit.shot, hit.start, hit.end, hit.confident) == ("film#25", 1, 2, True)
    assert scenes.overlap(hit.box, [170, 70, 330, 230]) > 0.85 and index.thumbnail(hit).startswith(b"\xff\xd8")
    assert index.info()["format"] == 1
    index.add(Decoded("added", np.asarray(Image.open(saved / "example.jpg"))))
    assert index.info()["format"] == FORMAT
    assert confident(index.search(object=saved / "example.jpg")) == ["added", "film#25"]


@pytest.mark.parametrize("name", KEPT)
def test_a_kept_index_is_checked_without_a_change_and_migrates(tmp_path, name):
    folder = shutil.copytree(INDEXES / name / "index", tmp_path / "index")
    files = Index.open(folder).collection.files()
    assert check(folder).ok and Index.open(folder).info()["format"] == int(name)
    assert scenes.contents(folder) == scenes.contents(INDEXES / name / "index")
    Index.open(folder).remove(files[0].name)
    assert check(folder).ok and not check(folder).warnings
    assert Index.open(folder).collection.files() == files[1:] and Index.open(folder).info()["format"] == FORMAT


@pytest.mark.parametrize("name", KEPT[1:])
def test_a_kept_index_answers_in_every_channel(tmp_path, name):
    """Nor are the others, which tests/indexes/make.py made. Their models are toys that lie beside them."""
    saved = shutil.copytree(INDEXES / name, tmp_path / name)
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


def test_the_kept_index_of_format_4_keeps_its_people_and_retrains_from_compressed_descriptors(tmp_path):
    saved = shutil.copytree(INDEXES / "4", tmp_path / "4")
    models = {"scene.model": str(saved / "backbone.onnx"), "faces.model": str(saved / "pack")}
    index = Index.open(saved / "index", options=models)
    assert any("blocks" in load_arrays(path) for path in (index.folder / "segments").glob("words-raw-*"))
    index.add(Decoded("added", EMBLEM), retrain=True)
    assert "face.png" in confident(index.search(named="Red"))
    assert {"added", "film.mp4#25"} <= set(confident(index.search(object=EMBLEM)))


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


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o750), (0o002, 0o770), (0o077, 0o700)])
def test_a_new_index_is_closed_to_others_and_the_umask_decides_for_the_group(tmp_path, umask, mode):
    before = os.umask(umask)
    try:
        (tmp_path / "empty").mkdir()
        for name in ("new", "empty"):
            Index.open(tmp_path / name, create=True, channels=["speech"])
            assert (tmp_path / name).stat().st_mode & 0o777 == mode
    finally:
        os.umask(before)


def test_in_a_folder_that_cannot_be_closed_the_contents_are(tmp_path, monkeypatch):
    def chmod(path, mode):
        if path == tmp_path:
            raise PermissionError
        os.chmod(path, mode)

    monkeypatch.setattr(Path, "chmod", chmod)
    index = Index.open(tmp_path, create=True, channels=["speech"])
    index.add(Decoded("added", EMBLEM))
    index.saved.save(Search("Words", text="kettle"))
    assert not any((tmp_path / name).stat().st_mode & 0o7 for name in ("insearch.sqlite", "segments", "saved"))


def test_only_regular_files_are_locked_and_in_the_modes_that_nfs_needs(tmp_path, monkeypatch):
    def flock(descriptor, operation):
        assert stat.S_ISREG(os.fstat(descriptor).st_mode)
        assert not operation & fcntl.LOCK_EX or fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDWR
        operations.add(operation)

    operations = set()
    monkeypatch.setattr(fcntl, "flock", flock)
    index = Index.open(tmp_path, create=True, channels=["speech"])
    index.add(Decoded("added", EMBLEM))
    index.saved.save(Search("Words", text="kettle"))
    assert index.remove("added") and index.check().ok and {fcntl.LOCK_SH, fcntl.LOCK_EX} < operations
