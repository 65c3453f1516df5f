"""Taking files out of an index, adding from named folders only, and commits among busy readers."""

import shutil
import subprocess
import sys
import threading
import time

import click
import pytest
import scenes
from PIL import ExifTags, Image
from scenes import confident

from insearch import Example, Index, InputError, NotFoundError, Search
from insearch.cli.commands import app
from insearch.media.drawing import street, write_video
from insearch.store import links
from insearch.store.reader import reading
from insearch.store.writer import writing

SUBTITLES = "1\n00:00:00,100 --> 00:00:00,400\nThe kettle is on\n"


@pytest.fixture
def small(tmp_path):
    scenes.photos(tmp_path / "media", [1, 2, 5])
    write_video(tmp_path / "media" / "film.mp4", scenes.film([21], with_emblem=[21], frames=12))
    (tmp_path / "media" / "film.srt").write_text(SUBTITLES)
    index = Index.open(tmp_path / "index", create=True, channels=["words", "speech"])
    index.add(tmp_path / "media")
    return index, tmp_path / "media", f"{tmp_path}/media/2.jpg@55,95,205,245"


def test_a_removed_file_is_gone_until_it_is_named_again(small):
    index, media, example = small
    (said,) = index.search(text="kettle")
    assert index.remove([media / "film.mp4", "5.jpg"]) == [str(media / "5.jpg"), str(media / "film.mp4")]
    assert {hit.shot for hit in index.search(object=example)} <= {"1.jpg", "2.jpg"}
    assert index.search(text="kettle") == [] and index.thumbnail(said) is None
    (media / "5.jpg").rename(media / "moved.jpg")
    report = index.add(media)
    assert (report.files, report.unchanged, report.removed) == (0, 2, 2)
    assert index.add(media / "film.mp4").files == 1
    assert confident(index.search(object=example)) == ["2.jpg", "film.mp4#0"]
    assert index.search(text="kettle") == [said]
    assert index.add(media).removed == 1


@pytest.mark.parametrize("bad", ["nothing.jpg", "", 3])
def test_nothing_is_removed_if_one_path_is_wrong(small, bad):
    index, media, _ = small
    with pytest.raises(InputError):
        index.remove([media / "1.jpg", bad])
    assert index.info()["files"] == 4


def test_the_command_removes_a_folder(small):
    index, media, _ = small
    assert len(scenes.insearch_json("remove", media, "--index", index.folder)["removed"]) == 4
    assert scenes.insearch_json("index", media, "--index", index.folder)["removed"] == 4
    assert index.info()["shots"] == 0


def test_the_command_counts_files_that_were_only_skipped(small):
    index, media, _ = small
    (media / "broken").mkdir()
    for name in ("a.jpg", "b.mp4"):
        (media / "broken" / name).touch()
    index.add(media)
    assert scenes.insearch("remove", media / "broken", "--index", index.folder).stdout == "removed 2 files\n"


@pytest.mark.parametrize("renamed", [False, True])
def test_a_removed_file_that_is_moved_over_an_indexed_one_leaves_no_record_there(small, renamed):
    index, media, _ = small
    index.remove(media / "5.jpg")
    if renamed:
        (media / "2.jpg").rename(media / "aside.jpg")
    (media / "5.jpg").rename(media / "2.jpg")
    report = index.add(media)
    assert (report.files, report.removed) == (0, 1)
    kept = ["1.jpg", *["aside.jpg"] * renamed, "film.mp4"]
    assert [file.path for file in index.collection.files()] == [str(media / name) for name in kept]
    assert index.check().ok


def test_links_lead_nowhere_beyond_the_named_folders(small, tmp_path):
    index, media, _ = small
    inbox = tmp_path / "inbox"
    scenes.photos(inbox, [7])
    scenes.photos(tmp_path / "private", [8])
    write_video(inbox / "news.mp4", scenes.film([22], frames=12))
    (inbox / "news.srt").symlink_to(media / "film.srt")
    (inbox / "photo.jpg").symlink_to(tmp_path / "private" / "8.jpg")
    (inbox / "folder").symlink_to(tmp_path / "private")
    report = index.add(inbox, only_under=[inbox])
    assert report.files == 2
    refused = [one.file for one in report.skipped + report.warnings]
    assert refused == [str(inbox / name) for name in ("folder", "photo.jpg", "news.srt")]
    assert [hit.shot for hit in index.search(text="kettle")] == ["film.mp4#0"]


def test_another_process_commits_while_readers_overlap_without_end(small):
    index, media, _ = small
    done = threading.Event()

    def read():
        while not done.is_set():
            with reading(index.folder):
                time.sleep(0.1)

    readers = [threading.Thread(target=read) for _ in range(8)]
    for reader in readers:
        reader.start()
        time.sleep(0.013)
    try:
        command = [sys.executable, "-m", "insearch", "remove", media / "1.jpg", "--index", index.folder]
        subprocess.run(command, check=True, timeout=60)
    finally:
        done.set()
        for reader in readers:
            reader.join()
    assert index.info()["files"] == 3


def speech_index(folder):
    """An index that keeps thumbnails and extracts no features, for tests of the catalogue alone."""
    return Index.open(folder / "index", create=True, channels=["speech"])


def paths(index):
    return sorted(file.path for file in index.collection.files())


def draw(path, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    street(seed, (200, 150)).save(path)
    return path


@pytest.mark.parametrize("link", ["there", "deleted", "from format 3"])
def test_a_folder_takes_with_it_what_was_indexed_through_its_links(tmp_path, link):
    index, media = speech_index(tmp_path), tmp_path / "media"
    kept = [draw(media / "public.jpg", 0), draw(tmp_path / "own" / "own.jpg", 1)]
    erased = [draw(tmp_path / "disk" / "deep" / "witness.jpg", 2), draw(media / "private" / "near.jpg", 3)]
    draw(media / "private" / "moved.jpg", 4)
    index.add(tmp_path / "own")
    for target in ("disk", "own"):
        (media / "private" / f"to {target}").symlink_to(tmp_path / target)
    index.add(media)
    kept.append((media / "private" / "moved.jpg").rename(tmp_path / "own" / "moved.jpg"))
    index.add(tmp_path / "own")
    if link == "deleted":
        shutil.rmtree(media / "private")
    if link == "from format 3":
        with writing(index.folder) as writer:
            writer.db.execute("DELETE FROM links")
            links.recover(writer.db)
            writer.commit()
    assert index.remove(media / "private") == sorted(map(str, erased)) and paths(index) == sorted(map(str, kept))
    assert not any(b"witness" in data for data in scenes.contents(index.folder).values())


@pytest.mark.parametrize("renamed", ["media/private", "disk/deep", "disk/deep/witness.jpg"])
def test_what_lies_behind_a_link_is_still_erased_after_a_move(tmp_path, renamed):
    index, media = speech_index(tmp_path), tmp_path / "media"
    kept = draw(media / "public.jpg", 0)
    draw(tmp_path / "disk" / "deep" / "witness.jpg", 1)
    (media / "private").mkdir()
    (media / "private" / "link").symlink_to(tmp_path / "disk")
    index.add(media)
    (tmp_path / renamed).rename((tmp_path / renamed).with_stem("renamed"))
    assert index.add(media).files == 0
    [folder] = filter(lambda path: path.is_dir(), media.iterdir())
    assert index.remove(folder) == [str(next((tmp_path / "disk").rglob("*.jpg")))] and paths(index) == [str(kept)]


def test_a_name_never_comes_to_mean_another_file(tmp_path, monkeypatch):
    index, (a, b) = speech_index(tmp_path), (draw(tmp_path / f"cam{n}" / "DSC_0001.jpg", n) for n in range(2))
    index.add(a.parent)
    index.remove("DSC_0001.jpg")
    index.add(b.parent)
    with pytest.raises(InputError, match="no indexed file"):
        index.remove("DSC_0001.jpg")
    monkeypatch.chdir(b.parent)
    with pytest.raises(NotFoundError):
        index.collection.file("DSC_0001.jpg")
    index.add(a)
    assert [file.name for file in index.collection.files()] == ["DSC_0001.jpg", "cam1/DSC_0001.jpg"]
    assert index.remove("DSC_0001.jpg") == [str(b)]  # a path from the working folder
    for _ in ("while the file is there", "and once it is deleted"):
        with pytest.raises(InputError, match="taken as a path"):
            index.remove("DSC_0001.jpg")
        b.unlink(missing_ok=True)
    assert paths(index) == [str(a)]


def test_a_path_is_taken_wherever_a_name_is(small, monkeypatch):
    index, media, _ = small
    collection, (hit,) = index.collection, index.search(text="kettle")
    monkeypatch.chdir(media.parent)
    for path in (hit.file, media / "film.mp4", "media/film.mp4"):
        assert collection.file(path) == collection.file("film.mp4") and collection.media(path) == media / "film.mp4"
        assert collection.shots(path)[0].shot == hit.shot
    assert collection.clip(hit.file, 0, 0.2)[4:8] == b"ftyp"


def retag(path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Artist] = 6, "Someone"
    Image.open(path).copy().save(path, exif=exif)


EDITS = {
    "retagged and turned": retag,
    "saved anew": lambda path: Image.open(path).resize((150, 112)).save(path, quality=30),
    "trimmed": lambda path: Image.open(path).crop((20, 15, 180, 135)).save(path),
    "unreadable": lambda path: path.write_text("half a picture"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_a_removed_picture_stays_out_and_another_at_its_path_does_not(tmp_path, edit):
    index, photo = speech_index(tmp_path), draw(tmp_path / "card" / "witness.jpg", 1)
    original = photo.read_bytes()
    index.add(photo.parent)
    index.remove(photo)
    EDITS[edit](photo)
    report = index.add(photo.parent)
    assert (report.files, report.removed, [one.file for one in report.warnings]) == (0, 1, [str(photo)])
    assert not any(b"witness" in data for data in scenes.contents(index.folder).values())
    draw(photo, 2)
    photo.with_name("elsewhere.jpg").write_bytes(original)
    report = index.add(photo.parent)
    assert (report.files, report.removed, report.warnings, paths(index)) == (1, 1, [], [str(photo)])
    retag(draw(photo, 1))
    assert index.add(photo.parent).removed == 2 and paths(index) == []
    assert index.add(photo).files == 1
    draw(photo, 1).write_bytes(photo.read_bytes() + b"a tag")
    assert index.add(photo.parent).files == 1


def test_a_removed_video_stays_out_when_it_is_cut_and_encoded_again(tmp_path):
    index, video = speech_index(tmp_path), tmp_path / "clip.mp4"
    write_video(video, scenes.film([20, 21], frames=13))
    index.add(tmp_path)
    index.remove(video)
    write_video(video, [frame.resize((320, 240)) for frame in scenes.film([22, 21], frames=13)])
    assert index.add(tmp_path).removed == 1
    write_video(video, scenes.film([22, 23], frames=13))
    assert index.add(tmp_path).files == 1


def test_frames_of_the_next_video_at_a_removed_ones_path_stay_in_saved_searches(tmp_path):
    index, video = speech_index(tmp_path), tmp_path / "clip.mp4"
    for seed in (20, 21):
        write_video(video, scenes.film([seed], frames=5))
        index.add([tmp_path, draw(tmp_path / "other.jpg", seed)])
        index.saved.save(Search("Frame", object=[Example(video, start=0)]))
        index.remove(video if seed == 20 else tmp_path / "other.jpg")
    assert [len(one.object) for one in index.saved.all()] == [1, 0]


def test_every_path_of_every_command_is_refused_when_empty():
    commands = [*app.commands.values(), *app.commands["concept"].commands.values()]
    types = [one.type for command in commands for one in command.params if isinstance(one.type, click.Path)]
    assert len(types) > 20
    for type in types:
        with pytest.raises(click.BadParameter, match="empty"):
            type.convert("", None, None)
