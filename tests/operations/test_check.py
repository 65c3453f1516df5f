"""Finding damage and repairing it. bench/faults.py, which test_store.py runs, adds kills and searches."""

import contextlib
import errno
import json
import os
import random
import shutil
import sqlite3
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
import scenes

from insearch import Decoded, Index, Search, StoreError, check
from insearch.media.drawing import emblem, street
from insearch.native.arrayfile import save_arrays, verify_arrays
from insearch.store.reader import Reader, reading
from insearch.store.writer import writing

EMBLEM = np.asarray(emblem(0))


def flip(path, offset, bits=0xFF):
    np.memmap(path, np.uint8, "r+")[offset] ^= bits


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Two runs, so each kind of segment has 2.jpg apart from the others."""
    root = tmp_path_factory.mktemp("built")
    index = Index.open(root / "index", create=True, channels=["words"], options={"words.features.count": 400})
    for numbers in ([1, 3, 5], [2]):
        scenes.photos(root / "media", numbers)
        index.add(root / "media")
    index.saved.save(Search("Emblem", object=[EMBLEM, root / "media" / "5.jpg"], right=["5.jpg"]))
    return root


@pytest.fixture
def index(built, tmp_path):
    return Index.open(shutil.copytree(built / "index", tmp_path / "index"))


def root_page(database, name):
    """The offset of the first page of a table or an index."""
    with contextlib.closing(sqlite3.connect(database)) as db:
        query = "SELECT (rootpage - 1) * page_size FROM sqlite_master, pragma_page_size WHERE name = ?"
        return db.execute(query, (name,)).fetchone()[0]


def newest(index, channel, kind):
    with reading(index.folder) as reader:
        return reader.storage(channel).segments(kind)[-1].path


def test_every_byte_of_an_array_file_is_verified(tmp_path):
    arrays = {"a": np.arange(7, dtype=np.uint8), "none": np.zeros((0, 3)), "b": np.zeros((3, 5), np.float32)}
    save_arrays(path := tmp_path / "file", arrays)
    for offset in range(path.stat().st_size):
        flip(path, offset, bits := 1 << offset % 8)
        with pytest.raises(StoreError):
            verify_arrays(path)
        flip(path, offset, bits)
    verify_arrays(path)


def test_a_digest_is_of_the_whole_file_and_outlasts_an_interrupt(index):
    def interrupt(stage, fraction):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        index.add(Decoded("new", EMBLEM), progress=interrupt)
    index.saved.save(Search("Words", text="kettle"))
    for path in (index.folder / "insearch.sqlite", index.saved.file):
        assert int(path.with_suffix(".digest").read_text(), 16) == zlib.crc32(path.read_bytes())


def test_a_killed_writer_leaves_a_warning_and_no_damage(index):
    with writing(index.folder) as writer:
        writer.add_root("/media", "")
        writer.commit()
        left = shutil.copytree(index.folder, index.folder.parent / "as a kill leaves it")
    assert check(left).ok and "no checksum" in check(left).warnings[0]
    Index.open(left).add()
    assert check(left).ok and check(left).warnings == []


def test_verifying_leaves_the_locks_of_the_process_alone(index):
    probe = "import sqlite3, sys; sqlite3.connect(sys.argv[1], 0).execute('BEGIN EXCLUSIVE')"
    with reading(index.folder):
        assert index.check().ok
        done = subprocess.run([sys.executable, "-c", probe, index.folder / "insearch.sqlite"], capture_output=True)
    assert b"database is locked" in done.stderr


@pytest.mark.parametrize(
    "name", ["insearch.sqlite", "insearch.digest", "saved/searches.sqlite", "saved/searches.digest"]
)
def test_a_flipped_byte_in_a_database_is_found(index, name):
    path, chance = index.folder / name, random.Random(name)
    size = path.stat().st_size
    for offset in [0, *(one % size for one in (17, 63, 69)), size - 1, *chance.sample(range(size), 3)]:
        flip(path, offset, bits := chance.randrange(1, 256))
        assert [one.file for one in check(index.folder).damage] == [str(path.with_suffix(".sqlite"))]
        flip(path, offset, bits)
    assert check(index.folder).ok


@pytest.mark.parametrize("broken", ["keyframes", "keyframes_by_shot", "files_by_name", "cue_index_data"])
def test_a_broken_table_or_index_is_mended_by_reading_the_media_again(built, index, broken):
    wanted, catalogue = index.search(object=EMBLEM)[:2], index.folder / "insearch.sqlite"
    flip(catalogue, root_page(catalogue, broken))  # the page's type
    assert not check(index.folder).ok and check(index.folder, repair=True).ok
    assert {hit.shot for hit in wanted} == set(scenes.confident(index.search(object=EMBLEM)))
    assert index.saved.all()[0].right == ["5.jpg"] and index.check().warnings == []
    assert index.check().segments == len(list(index.folder.glob("segments/*")))


@pytest.mark.parametrize("text", [b"TABLE keyframes", b"width INTEGER", b"old.state"])
def test_a_damaged_schema_is_mended(index, text):
    catalogue = index.folder / "insearch.sqlite"
    flip(catalogue, catalogue.read_bytes().index(text), 1)
    assert not check(index.folder).ok and check(index.folder, repair=True).ok
    assert index.collection.count() == 4


def test_format_3_is_checked_by_its_page_sums_which_its_next_writer_deletes(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "indexes/3/index", tmp_path / "index")
    for database in folder.rglob("*.sqlite"):
        flip(database, 80)  # in the header's unused bytes
        assert [one.file for one in check(folder).damage] == [str(database)]
        flip(database, 80)
    Index.open(folder).remove("face.png")
    assert list(folder.rglob("*.sums")) == [] and check(folder).ok and check(folder).warnings == []


def test_saved_searches_that_can_still_be_read_are_kept(index):
    flip(index.saved.file, index.saved.file.read_bytes().index(b"Emblem"), 1)
    assert not index.check().ok
    checked = index.check(repair=True)
    assert checked.ok and "look through them" in checked.warnings[0] and index.saved.all()[0].name == "Dmblem"


@pytest.mark.parametrize("error", [TypeError, AttributeError, MemoryError])
def test_an_error_is_called_damage_only_if_a_checksum_fails(index, monkeypatch, error):
    def fail(*_):
        raise error

    monkeypatch.setattr(Reader, "shots", fail)
    monkeypatch.setattr(type(index.saved), "_search", fail)
    for call, path in (
        (lambda: index.search(object=EMBLEM), newest(index, "words", "raw")),
        (index.saved.all, index.saved.file),
    ):
        with pytest.raises(error):
            call()
        flip(path, 80)
        with pytest.raises(StoreError, match="run insearch check"):
            call()


def test_a_repair_discards_nothing_for_want_of_memory(index, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOMEM, "Cannot allocate memory")

    before = scenes.contents(index.folder)
    monkeypatch.setattr("insearch.native.arrayfile._mapped", fail)
    with pytest.raises(StoreError, match=r"Cannot allocate memory$"):
        index.check(repair=True)
    assert scenes.contents(index.folder) == before


def test_a_commit_does_not_hide_earlier_damage(index):
    catalogue = index.folder / "insearch.sqlite"
    flip(catalogue, catalogue.read_bytes().index(b"3.jpg3.jpg") + 5, 4)
    index.add(Decoded("new", np.asarray(street(7, (200, 150)))))
    assert not index.check().ok


@pytest.mark.parametrize(
    ("segment", "offset", "files"),
    [
        (("words", "postings"), 5000, ["2.jpg"]),
        (("words", "postings"), -30, ["2.jpg"]),
        (("words", "raw"), None, ["2.jpg"]),
        (("pictures", "thumbnails"), 3000, ["2.jpg"]),
        (("words", "codebook"), 5000, ["1.jpg", "2.jpg", "3.jpg", "5.jpg"]),
    ],
)
def test_a_damaged_segment_names_its_files_and_a_repair_reads_them(built, index, segment, offset, files):
    path = newest(index, *segment)
    path.unlink() if offset is None else flip(path, offset)
    found = index.check()
    assert [one.file for one in found.damage] == [str(path)]
    assert found.reindex == [str(built / "media" / name) for name in files]
    repaired = index.check(repair=True)
    assert repaired.ok and repaired.repaired == found.damage
    hits = index.search(object=EMBLEM)
    assert scenes.confident(hits) == ["2.jpg", "5.jpg"] and all(map(index.thumbnail, hits))


def test_a_file_that_is_offline_during_a_repair_is_read_by_the_next_index(tmp_path):
    scenes.photos(tmp_path / "media", [2])
    index = Index.open(tmp_path / "index", create=True, channels=["words"])
    index.add(tmp_path / "media")
    flip(newest(index, "words", "postings"), 5000)
    (tmp_path / "media").rename(tmp_path / "away")
    checked = index.check(repair=True)
    assert (checked.ok, checked.damage, checked.reindex) == (False, [], [str(tmp_path / "media" / "2.jpg")])
    assert index.add((tmp_path / "away").rename(tmp_path / "media")).files == 1 and index.check().ok


@pytest.mark.parametrize("format", ["1", "2"])
def test_an_earlier_format_that_has_lost_its_thumbnails_is_repaired(tmp_path, format):
    folder = shutil.copytree(Path(__file__).parents[1] / "indexes" / format, tmp_path / format) / "index"
    for path in (lost := sorted(folder.glob("segments/pictures-*"))):
        path.unlink()
    checked = check(folder, repair=True)
    assert checked.damage == [] and sorted(one.file for one in checked.repaired) == list(map(str, lost))


def test_a_merge_does_not_pass_damage_on(built, index):
    flip(newest(index, "words", "raw"), 9000)
    with pytest.raises(StoreError, match=r"fails its checksum; run insearch check"):
        index.remove(built / "media" / "2.jpg")
    assert index.check(repair=True).ok and index.check().warnings == []


def test_a_saved_search_that_damage_hides_is_not_said_to_be_deleted(index):
    flip(index.saved.file, root_page(index.saved.file, "searches") + 4, 8)  # the number of its rows
    with pytest.raises(StoreError, match="check"):
        index.saved.all()


def test_a_damaged_example_is_dropped_from_its_saved_search(index):
    flip(index.saved.all()[0].object[0].source, 100)
    assert not index.check().ok and index.check(repair=True).ok
    assert len(index.saved.all()[0].object) == 1


def test_a_catalogue_that_was_edited_or_ruined(index):
    with contextlib.closing(sqlite3.connect(index.folder / "insearch.sqlite")) as db, db:
        db.execute("UPDATE keyframes SET width = 12345, height = 23456")
    assert len(index.check().reindex) == 4 and index.check(repair=True).ok
    assert index.search(object=EMBLEM)[0].size == list(scenes.SIZE)
    os.truncate(index.folder / "insearch.sqlite", 5000)
    assert not check(index.folder).ok
    with pytest.raises(StoreError, match="beyond repair"):
        check(index.folder, repair=True)


def test_the_command_exits_with_1_until_the_repair(built, index):
    flip(newest(index, "words", "postings"), 5000)
    done = scenes.insearch("check", "--index", index.folder, "--json")
    assert done.returncode == 1 and json.loads(done.stdout)["reindex"] == [str(built / "media" / "2.jpg")]
    done = scenes.insearch("check", "--index", index.folder, "--repair")
    assert done.returncode == 0 and "repaired: " in done.stdout and "is sound" in done.stdout
