"""Folders, text files and shot tables."""

import collections
import os
import random
import wave
import zipfile
from fractions import Fraction

import pytest
from footage import Reading, error, scene, stills, write
from PIL import Image

from insearch.errors import InputError, Problem
from insearch.media.files import text
from insearch.media.files.finding import find_media
from insearch.media.shots.table import Span, read_shot_table

LIST = "<VideoFileList><VideoFile><id>7</id><filename>été.mp4</filename></VideoFile></VideoFileList>"
ROWS = ["7 shot7_1 T00:00:00:00F25 T00:00:01:04F25", "7 shot7_2 T00:00:01:05F25 T01:00:00:00F25"]
SPANS = {"été.mp4": [Span("shot7_1", 0, 29), Span("shot7_2", 30, 90000)]}


def table(folder, content, encoding="utf-8", videos=LIST):
    (folder / "shots.txt").write_bytes(content.encode(encoding))
    (folder / "videos.xml").write_bytes(videos.encode(encoding))
    return read_shot_table(folder / "shots.txt", folder / "videos.xml")


def test_a_folder(tmp_path):
    wanted = ["a/deep/1.JPG", "a/x.mp4", "b.png", "folder.jpg/c.heic", "g.CR2"]
    ignored = [
        ".DS_Store",
        "a/._x.mp4",
        ".git/a.png",
        "a/@eaDir/x.mp4/thumbnail.jpg",
        "$RECYCLE.BIN/deleted.jpg",
        "notes.txt",
        "mp4",
        "old/insearch.sqlite",
        "old/t.jpg",
    ]
    for name in wanted + ignored:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    (tmp_path / "a/loop").symlink_to(tmp_path)
    (tmp_path / "gone.mp4").symlink_to("nowhere")
    (tmp_path / "self").symlink_to("self")
    os.mkfifo(tmp_path / "pipe.mp4")
    os.mkfifo(tmp_path / "pipe")
    entries = list(find_media(tmp_path, "insearch.sqlite"))
    assert [entry[:3] for entry in entries[:5]] == [(str(tmp_path / n), n, len(n)) for n in wanted]
    assert entries[0].mtime_ns == (tmp_path / wanted[0]).stat().st_mtime_ns
    assert [(type(entry), entry.file) for entry in entries[5:]] == [
        (Problem, str(tmp_path / name)) for name in ("gone.mp4", "pipe.mp4", "self")
    ]
    assert [found.name for found in find_media(tmp_path / "notes.txt", None)] == ["notes.txt"]


@pytest.mark.parametrize("ending", ["jpg", "png", "gif", "bmp", "webp", "avif", "tif", "jp2", "ppm", "qoi", "pdf"])
def test_a_picture_is_found_by_its_content(tmp_path, ending):
    Image.fromarray(scene(0)).save(path := tmp_path / f"a.{ending}")
    path.rename(tmp_path / "FILE0001.CHK")
    (found,) = find_media(tmp_path)
    assert error(Reading(tmp_path / found.name).keyframes[0].picture.pixels, scene(0)) < 8


@pytest.mark.parametrize("ending", ["mp4", "mov", "mkv", "avi", "ts", "m2ts", "flv", "mpg", "asf", "h264"])
def test_a_video_is_found_by_its_content(tmp_path, ending):
    write(tmp_path / f"a.{ending}", stills(5)).rename(tmp_path / "recording")
    (found,) = find_media(tmp_path)
    assert error(Reading(tmp_path / found.name).keyframes[0].picture.pixels, scene(0)) < 8


def test_other_content_is_counted_and_not_taken_for_media(tmp_path):
    texts = ["G" * 2000, "BMW and others", "GIF89a is a format", "P6 is a form", "The moov box", "#EXTM3U\na.ts", ""]
    chance = random.Random(0)
    contents = [one.encode() for one in texts] + [
        b"\0\0\0\x20ftypM4A ",
        b"ID3\x04\0",
        b"OggS\0\x02\x01vorbis",
        bytes(999),
    ]
    for number, content in enumerate(contents + [chance.randbytes(999) for _ in range(200)]):
        (tmp_path / str(number)).write_bytes(content)
    with wave.open(str(tmp_path / "sound"), "wb") as sound, zipfile.ZipFile(tmp_path / "letter", "w") as letter:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        letter.writestr("word/document.xml", "<a/>")
    others = collections.Counter()
    assert not list(find_media(tmp_path, others=others))
    assert others == {"": len(contents) + 202}
    assert [found.name for found in find_media(tmp_path, known={str(tmp_path / "0")})] == ["0"]


def test_a_link_to_a_folder_elsewhere_is_followed(tmp_path):
    for name in ("media", "disk"):
        (tmp_path / name).mkdir()
    (tmp_path / "disk/a.jpg").touch()
    (tmp_path / "media/link").symlink_to(tmp_path / "disk")
    assert [found[:2] for found in find_media(tmp_path / "media")] == [(str(tmp_path / "disk/a.jpg"), "link/a.jpg")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_text_in_any_encoding(tmp_path, encoding):
    content = (
        "topic 0 plain.jpg 1\n" * (3 if encoding == "cp1252" else 20000)
        + "La façade de l'hôtel a été rénovée près de la crèche.\n" * 5
    )
    (tmp_path / "a").write_bytes(content.encode(encoding))
    assert text.read_text(tmp_path / "a") == content


def test_text_that_cant_be_read(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="missing"):
        text.read_text(tmp_path / "missing")
    (tmp_path / "a").write_text("x" * 11)
    monkeypatch.setattr(text, "MAX_BYTES", 10)
    with pytest.raises(InputError, match="larger"):
        text.read_text(tmp_path / "a")


@pytest.mark.parametrize(
    "content",
    [
        "\n".join(ROWS),
        "\r\n\r\n".join(["videoId shotId start end", *reversed(ROWS), "# the end"]),
        "\n".join(row.replace(" ", ";") for row in ROWS),
        "\n".join('"' + row.replace(" ", '"\t"') + '"' for row in ROWS),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_shot_table(tmp_path, content, encoding):
    assert table(tmp_path, content, encoding) == SPANS


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("7 b T00:00:02:00F25", "3 fields"),
        ("7 b T00:00:02:25F25 T00:00:03:00F25", "isn't a time"),
        ("7 b T00:00:03:00F25 T00:00:02:00F25", "before its start"),
        ("8 b T00:00:02:00F25 T00:00:03:00F25", "video 8"),
        (ROWS[0], "already on line 1"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, message):
    with pytest.raises(InputError, match=rf"shots\.txt, line 2: .*{message}"):
        table(tmp_path, f"{ROWS[0]}\n{row}")


@pytest.mark.parametrize("videos", ["<a>", "<a/>", LIST.replace("7", "")])
def test_a_bad_video_list_is_named(tmp_path, videos):
    with pytest.raises(InputError, match=r"videos\.xml"):
        table(tmp_path, ROWS[0], videos=videos)


@pytest.mark.parametrize(("rate", "length"), [(25, 25), (50, 50), (10, 10), (Fraction(30000, 1001), 30)])
def test_spans_are_mapped_by_time(tmp_path, rate, length):
    path = write(tmp_path / "a.mkv", stills(length, length, length), rate=rate)
    reading = Reading(path, [Span("c", 50, 74), Span("a", 0, 24), Span("late", 500, 600)])
    assert [shot.name for shot in reading.shots] == ["a", "c"]
    assert reading.ranges == [(0, length - 1), (2 * length, 3 * length - 1)]
    assert [error(key.picture.pixels, scene(2 * key.shot)) < 6 for key in reading.keyframes] == [True, True]
    assert "late" in reading.damage[0]


def test_spans_of_one_frame_and_overlapping_spans_have_keyframes(tmp_path):
    reading = Reading(write(tmp_path / "a.mp4", stills(40)), [Span("a", 0, 20), Span("b", 18, 30), Span("c", 31, 31)])
    assert reading.ranges == [(0, 20), (18, 30), (31, 31)]
    assert [key.shot for key in reading.keyframes] == [0, 1, 2]
