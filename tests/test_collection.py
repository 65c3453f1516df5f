"""What the page needs of the library: browsing, frames and clips, matched points, saved searches and exports."""

import csv
import dataclasses
import io
import re
import shutil
import sqlite3
from fractions import Fraction

import av
import footage
import numpy as np
import pytest
import scenes
import toy_faces
from PIL import Image

from insearch import Decoded, Example, Index, InputError, MediaError, NotFoundError, Search, StoreError
from insearch.formats.edl import format_edl
from insearch.formats.table import format_csv
from insearch.media.video.preview import browser_type, clip
from insearch.media.video.timecode import Clock
from insearch.store.writer import writing


def test_files_and_shots_are_listed(archive):
    held = archive.index.collection
    assert [file.path for file in held.files("JPG", 1, 2)] == [str(archive.media / name) for name in ("1.jpg", "2.jpg")]
    assert (held.count(), held.count('"é"'), held.count("_")) == (5, 1, 0)
    film = held.file("film.mp4")
    assert (film.shots, film.duration, film.size) == (3, 3, [400, 300])
    assert [(shot.shot, shot.start) for shot in held.shots("film.mp4", 1)] == [("film.mp4#25", 1), ("film.mp4#50", 2)]
    assert [shot.number for shot in held.around("film.mp4#0", 1)] == [0, 1]
    assert [held.said(f"film.mp4#{frame}") for frame in (0, 25)] == [[], [scenes.ODD_WORDS]]
    assert Image.open(io.BytesIO(held.thumbnail(film.keyframe))).size == (256, 192)
    assert footage.error(held.frame("film.mp4", 2.5).pixels, np.asarray(next(scenes.film([22])))) < 8
    for ask in (held.file, held.shots, held.shot, held.media):
        with pytest.raises(NotFoundError):
            ask("../example.png")


def test_files_are_filtered_by_their_names_as_people_read_them(archive):
    index = archive.copy()
    names = ["Rue 2020", "rue du port", "\u00c9cole", "e\u0301cole du soir", "100%20"]
    index.add([Decoded(name, footage.scene(seed)) for seed, name in enumerate(names)])
    for matching, expected in (("20", [0, 4]), ("RUE D", [1]), ("\u00e9cole", [2, 3]), ("c3", []), ("%20", [4])):
        assert {file.path for file in index.collection.files(matching)} == {names[at] for at in expected}
        assert index.collection.count(matching) == len(expected)


def test_only_the_file_that_was_indexed_is_opened(archive, tmp_path):
    pages = [Image.fromarray(footage.scene(seed)) for seed in (0, 1)]
    pages[0].save(scan := tmp_path / "scan.tif", save_all=True, append_images=pages[1:])
    index = archive.copy()
    index.add([scan, Decoded(str(archive.picture), footage.scene(2))])
    assert (index.collection.frame("scan.tif", page=1).pixels == pages[1]).all()
    with pytest.raises(MediaError, match="no page 2"):
        index.collection.frame("scan.tif", page=2)
    with pytest.raises(MediaError, match="from arrays"):
        index.collection.frame(index.collection.files("example")[0].name)
    scan.unlink()
    with pytest.raises(MediaError, match="isn't there"):
        index.collection.frame("scan.tif")
    scan.symlink_to(archive.picture)
    with pytest.raises(MediaError, match="has changed"):
        index.collection.frame("scan.tif")


@pytest.mark.parametrize(
    ("name", "codec", "sound", "plays"),
    [("a.mp4", "libx264", "aac", True), ("a.mov", "libx264", "ac3", False), ("a.ts", "mpeg2video", "mp2", False)],
)
def test_a_clip_keeps_pictures_and_sound_in_time(tmp_path, name, codec, sound, plays):
    path = footage.with_sound(tmp_path / name, codec, sound)
    assert browser_type(path) == ("video/mp4" if plays else None)
    with av.open(io.BytesIO(clip(path, 1.5, 3))) as container:
        assert [stream.codec_context.name for stream in container.streams] == ["h264", "aac"]
        frames = list(container.decode())
    pictures = [frame for frame in frames if isinstance(frame, av.VideoFrame)]
    second = [footage.error(frame.to_ndarray(format="rgb24"), footage.scene(2)) < 10 for frame in pictures]
    assert pictures[0].time == 0 and pictures[second.index(True)].time == pytest.approx(0.5, abs=0.02)
    samples = np.concatenate([frame.to_ndarray()[0] for frame in frames if isinstance(frame, av.AudioFrame)])
    assert len(samples) / 32000 == pytest.approx(1.5, abs=0.04)
    assert np.argmax(abs(samples) > 0.2) / 32000 == pytest.approx(1, abs=0.03)
    for start, end in ((9, 10), (2, 1), (0, 61)):
        with pytest.raises(InputError):
            clip(path, start, end)


@pytest.mark.parametrize("variant", ["plain", "negative", "mirrored"])
def test_matched_points_follow_the_planted_emblem(archive, variant):
    pixels = np.asarray(Image.open(archive.picture))
    pixels = {"plain": pixels, "negative": 255 - pixels, "mirrored": pixels[:, ::-1].copy()}[variant]
    example = Example(pixels, archive.box)  # the emblem is in the middle, so its box is the same when mirrored
    (found,) = archive.index.compare(example, "2.jpg")
    points = np.array(found.points)
    assert found.channel == "words" and len(points) > 15 and found.example_box == archive.box
    scale = np.array([-1 if variant == "mirrored" else 1, 1]) * 150 / 160
    errors = (points[:, :2] - (200, 150)) * scale + (130, 170) - points[:, 2:]
    assert np.median(np.hypot(*errors.T)) < 2 and abs(errors).max() < 12
    assert scenes.overlap(found.box, archive.boxes["2.jpg"]) > 0.85
    assert sum(len(one.points) for one in archive.index.compare(example, "1.jpg")) < 8
    with pytest.raises(NotFoundError):
        archive.index.compare(example, "9.jpg")


def test_faces_are_listed_and_compared(archive, tmp_path):
    options = {"faces.model": str(toy_faces.pack(tmp_path / "toy"))}
    index = Index.open(tmp_path / "index", create=True, channels=["faces"], options=options)
    index.add(Decoded("pair", toy_faces.picture((64, 96, toy_faces.GREEN), (224, 96, toy_faces.RED))))
    photo = toy_faces.picture((64, 96, toy_faces.RED), (160, 96, toy_faces.BLUE))
    assert index.faces(photo) == [[36, 68, 92, 124], [132, 68, 188, 124]]
    (found,) = index.compare(Example(photo, (20, 50, 110, 140)), "pair", "person")
    assert found.example_box == [36, 68, 92, 124] and found.box == pytest.approx([196, 68, 252, 124], abs=1)
    with pytest.raises(InputError, match="faces channel"):
        archive.index.faces(photo)


def test_a_saved_search_outlives_its_pictures_and_waits_for_no_writer(archive, tmp_path):
    index, photo = archive.copy(), shutil.copy(archive.picture, tmp_path)
    mask = np.zeros((300, 400), bool)
    mask[70:230, 170:330] = True
    examples = [Example(photo, archive.box), Example(archive.media / "film.mp4", mask=mask, start=1.5)]
    expected = index.search(object=examples, text="kettle", right=["5.jpg"], wrong=["1.jpg"])
    assert index.saved.all() == [] and not (index.folder / "saved").exists()
    with writing(index.folder):
        first = index.saved.save(Search("Emblem", object=examples, text=["kettle"], right=["2.jpg", "5.jpg"]))
        second = index.saved.save(Search("Again", place=[photo]))
        index.saved.mark(first.id, {"2.jpg": None, "1.jpg": False})
    (tmp_path / "example.png").unlink()
    saved = Index.open(index.folder).saved
    assert [one.name for one in saved.all()] == ["Emblem", "Again"]
    assert index.search(**saved.get(first.id).arguments()) == expected
    saved.delete(first.id)
    assert list(saved.pictures.iterdir()) == [second.place[0].source]
    with pytest.raises(NotFoundError):
        saved.mark(first.id, {"1.jpg": True})
    for bad in (
        Search(" "),
        Search("a", right=["x"], wrong=["x"]),
        Search("a", object=[Example(archive.picture, (0, 0, 0, 0))]),
    ):
        with pytest.raises(InputError):
            saved.save(bad)
    sqlite3.connect(index.folder / "saved" / "searches.sqlite").execute("PRAGMA user_version = 2").connection.close()
    with pytest.raises(StoreError, match="version 2"):
        saved.all()


def test_names_and_subtitles_stay_text_in_exports(archive):
    hits = archive.index.search(text="kettle") + archive.index.search(place=archive.media / scenes.ODD_NAME, top=1)
    said, odd = csv.DictReader(io.StringIO(format_csv(hits, right=["film.mp4#25"]), newline=""))
    assert (said["said"], said["mark"], said["start"]) == (f"'{scenes.ODD_WORDS}", "right", "1.0")
    assert (odd["file"], odd["start"]) == (str(archive.media / scenes.ODD_NAME), "")
    assert '"\'-2.jpg","\'@home"' in format_csv([dataclasses.replace(hits[0], shot="-2.jpg", file="@home")])
    lines = format_edl(hits, archive.index.collection, "a\n003  title").splitlines()
    assert [line.split() for line in lines if re.match(r"\d", line)] == [
        ["001", "AX", "B", "C", "00:00:01:00", "00:00:02:00", "01:00:00:00", "01:00:01:00"],
        ["002", "AX", "V", "C", "00:00:00:00", "00:00:04:00", "01:00:01:00", "01:00:05:00"],
    ]
    photo = dataclasses.replace(hits[1], file="/a\u3000b\u202fc\u2028d\x85e.png")
    assert "* FROM CLIP NAME: a\u3000b\u202fc_d_e.png" in format_edl([photo], archive.index.collection).splitlines()


def test_an_edl_counts_from_the_files_own_timecode(archive, tmp_path):
    def stamp(stream):
        stream.metadata["timecode"] = "10:00:59;20"

    tape = footage.write(tmp_path / "tape.mov", footage.stills(20, 20), rate=Fraction(30000, 1001), setup=stamp)
    index = archive.copy()
    index.add(tape)
    hits = index.search(place=footage.scene(1), within=tape, top=1)
    edl = format_edl(hits, index.collection)
    assert "FCM: DROP FRAME" in edl and "10:01:00;12 10:01:01;02 01:00:00;00 01:00:00;20" in edl
    tape.unlink()
    assert format_edl(hits, index.collection) == edl
    with writing(index.folder) as writer:  # as an earlier release left it
        writer.db.execute("UPDATE files SET timecode = NULL")
        writer.commit()
    edl = format_edl(hits, index.collection)
    assert "00:00:00:20 00:00:01:10" in edl and "WARNING: its timecode is unknown" in edl


def test_an_edl_keeps_the_timecode_of_a_file_at_another_rate_and_outlasts_its_removal(archive, tmp_path):
    def stamp(stream):
        stream.metadata["timecode"] = "10:00:00:00"

    reel = footage.write(tmp_path / "reel.mov", footage.stills(36, 24), rate=Fraction(24000, 1001), setup=stamp)
    index = archive.copy()
    index.add(reel)
    hits = 2 * index.search(text="kettle") + index.search(place=footage.scene(1), within=reel, top=1)
    assert "10:00:01:12 10:00:02:12 01:00:02:00 01:00:03:00" in format_edl(hits, index.collection)
    index.remove(reel)
    assert "003  AX       B     C        00:00:01:13 00:00:02:13" in format_edl(hits, index.collection)


def test_drop_frame_labels_are_those_left_after_skipping():
    every = [(0, minute, second, frame) for minute in range(12) for second in range(60) for frame in range(30)]
    kept = [one for one in every if not (one[1] % 10 and one[2] == 0 and one[3] < 2)]
    clock = Clock(29.97, True)
    assert [clock.frames(*one) for one in kept] == list(range(len(kept)))
    assert [clock.like(clock, frames) for frames in range(len(kept))] == list(range(len(kept)))
    assert clock.label(clock.like(Clock(25), 25 * 60)) == "00:01:00;02"
    assert list(map(clock.label, range(len(kept)))) == ["{:02}:{:02}:{:02};{:02}".format(*one) for one in kept]
