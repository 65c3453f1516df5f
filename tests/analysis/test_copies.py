"""Copies are cut from drawn footage and edited here, so their true times are known."""

import functools
import os
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import scenes
from PIL import Image
from worked_examples import DOCS, commands_of, python_examples

import insearch
from insearch.analysis.copies.film import Film
from insearch.analysis.copies.ledger import Ledger, Piece, Stretch, Track
from insearch.media.drawing import emblem, street, write_video

WIDTH, HEIGHT, RATE = 320, 180, 25


@functools.cache
def drawn(seed):
    return np.asarray(street(seed, (WIDTH + 120, HEIGHT))), [np.asarray(emblem(seed + k, 56)) for k in (100, 200)]


def frame(seed, time, pans=True):
    """A street in which two emblems wander, seen by a camera that pans unevenly."""
    background, things = drawn(seed)
    left = round(12 * time + 8 * np.sin(time) + 8) if pans else 0
    picture = background[:, left : left + WIDTH].copy()
    for k, thing in enumerate(things):
        x, y = round(130 + 110 * np.sin((0.5 + 0.3 * k) * time + seed + k)), round(55 + 45 * np.cos(0.9 * time + 2 * k))
        picture[y : y + 56, x : x + 56] = thing
    return picture


def footage(seed, start, end, speed=1.0, edit=lambda picture: picture, pans=True, rate=RATE):
    return [edit(frame(seed, time, pans)) for time in np.arange(start, end - 1e-6, speed / rate)]


def resized(picture, size=(WIDTH, HEIGHT)):
    return cv2.resize(picture, size, interpolation=cv2.INTER_AREA)


def banner(picture):
    picture = picture.copy()
    picture[145:], picture[8:38, 280:310] = (10, 20, 110), np.asarray(emblem(7, 30))
    return cv2.putText(picture, "THE NEWS AT TEN, LIVE", (6, 170), 0, 0.75, (255, 255, 255), 2)


def inset(picture):
    host = frame(50, 0)
    host[12:102, 150:310] = resized(picture, (160, 90))
    return host


def filmed(picture):
    corners = np.float32([[0, 0], [WIDTH, 0], [WIDTH, HEIGHT], [0, HEIGHT]])
    screen = cv2.getPerspectiveTransform(corners, np.float32([[30, 22], [295, 8], [305, 170], [22, 155]]))
    return cv2.blur(cv2.warpPerspective(picture, screen, (WIDTH, HEIGHT)), (3, 3))


EDITS = {
    "cropped": (lambda picture: resized(picture[30:150, 60:273]), 1),
    "mirrored": (lambda picture: picture[:, ::-1].copy(), 0.8),
    "inset": (inset, 1),
    "banner": (banner, 1.25),
    "graded": (lambda picture: (255 * (picture.mean(2, keepdims=True).repeat(3, 2) / 255) ** 2).astype(np.uint8), 1),
    "coarse": (lambda picture: resized(resized(picture, (112, 63))), 1.5),
    "filmed": (filmed, 1),
    "upright": (lambda picture: np.pad(picture[:, 90:230], ((0, 0), (90, 90), (0, 0))), 1),
}


def indexed(folder):
    index = insearch.Index.open(folder / "archive", create=True, channels=["words"], device="cpu")
    index.add(folder / "media")
    return index


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    (media := tmp_path_factory.mktemp("copies") / "media").mkdir()
    write_video(media / "street.mp4", footage(1, 0, 7))
    write_video(media / "news.mp4", footage(2, 0, 3, edit=banner))
    write_video(media / "camera.mp4", footage(3, 0, 3, pans=False))
    street(4, (WIDTH, HEIGHT)).save(media / "photo.png")
    return indexed(media.parent)


def copies_of(index, folder, frames, rate=RATE):
    write_video(folder / "programme.mp4", frames, rate)
    return index.copies(folder / "programme.mp4")


def times(copy):
    return copy.query_start, copy.query_end, copy.start, copy.end


@pytest.mark.parametrize("name", EDITS)
def test_an_edited_copy_is_found_with_its_times(index, tmp_path, name):
    edit, speed = EDITS[name]
    frames = footage(60, 0, 1) + footage(1, 2, 2 + 2 * speed, speed, edit) + footage(61, 0, 0.6)
    (copy,) = copies_of(index, tmp_path, frames)
    assert (copy.name, copy.mirrored, copy.exact) == ("street.mp4", name == "mirrored", True)
    assert times(copy) == pytest.approx((1, 3, 2, 2 + 2 * speed), abs=0.13)
    assert copy.speed == pytest.approx(speed, abs=0.1)


def test_a_long_copy_at_another_frame_rate_is_one(index, tmp_path):
    (copy,) = copies_of(index, tmp_path, footage(1, 0.5, 6.5, 1.04, rate=12), rate=12)
    assert times(copy) == pytest.approx((0, 6 / 1.04, 0.5, 6.5), abs=0.13)


def test_a_jump_cut_parts_two_copies(index, tmp_path):
    found = copies_of(index, tmp_path, footage(3, 1.4, 3, pans=False) + footage(3, 0, 1.2, pans=False))
    assert np.array([times(copy) for copy in found]) == pytest.approx(
        np.array([(0, 1.6, 1.4, 3), (1.6, 2.8, 0, 1.2)]), abs=0.13
    )


def test_shared_graphics_are_no_copy(index, tmp_path):
    assert copies_of(index, tmp_path, footage(60, 0, 2, edit=banner)) == []


def test_the_same_camera_at_another_time_is_no_copy(index, tmp_path):
    assert copies_of(index, tmp_path, footage(3, 9, 11, pans=False)) == []


def test_a_photo_is_found_in_a_video_and_by_itself(index, tmp_path):
    photo = np.asarray(street(4, (WIDTH, HEIGHT)))
    (copy,) = copies_of(index, tmp_path, footage(60, 0, 1) + [photo] * 50 + footage(61, 0, 1))
    assert (copy.name, copy.start, copy.end) == ("photo.png", None, None)
    assert times(copy)[:2] == pytest.approx((1, 3), abs=0.1)
    Image.fromarray(photo[10:170, 280:20:-1]).save(tmp_path / "cropped.jpg")
    (copy,) = index.copies(tmp_path / "cropped.jpg")
    assert (copy.name, copy.mirrored, times(copy)) == ("photo.png", True, (None,) * 4)


def test_an_indexed_file_is_no_copy_of_itself(index):
    assert index.copies(index.folder.parent / "media" / "street.mp4") == []


def test_what_recurs_within_the_archive_is_listed_once(tmp_path):
    (media := tmp_path / "media").mkdir()
    write_video(media / "a.mp4", footage(1, 0, 4, edit=banner))
    write_video(media / "b.mp4", footage(2, 0, 1, edit=banner) + footage(1, 1, 3.5, edit=EDITS["mirrored"][0]))
    write_video(media / "replay.mp4", footage(5, 0, 2) + footage(6, 0, 1) + footage(5, 0, 2))
    street(4).save(media / "c.png")
    street(4).crop((60, 40, 560, 440)).save(media / "d.jpg")
    street(8).save(media / "e.png")
    video, photo, replay = indexed(tmp_path).copies()
    assert (video.query_name, video.name, video.mirrored) == ("a.mp4", "b.mp4", True)
    assert times(video) == pytest.approx((1, 3.5, 1, 3.5), abs=0.13)
    assert (photo.query_name, photo.name, times(photo)) == ("c.png", "d.jpg", (None,) * 4)
    assert (replay.query_name, replay.name) == ("replay.mp4", "replay.mp4")
    assert times(replay) == pytest.approx((0, 2, 3, 5), abs=0.13)


def test_an_offline_video_gives_an_estimate_and_says_so(tmp_path):
    (media := tmp_path / "media").mkdir()
    write_video(media / "street.mp4", footage(1, 0, 7))
    index = indexed(tmp_path)
    shutil.rmtree(media)
    (copy,) = found = copies_of(index, tmp_path, footage(60, 0, 1) + footage(1, 2, 6) + footage(61, 0, 1))
    assert not copy.exact
    assert times(copy) == pytest.approx((1, 5, 2, 6), abs=0.5)
    assert ["estimated" in warning and "street.mp4" in warning for warning in found.warnings] == [True]


def test_progress_rises_and_can_stop_the_work(index, tmp_path):
    write_video(video := tmp_path / "programme.mp4", footage(1, 0, 3))
    fractions = []
    index.copies(video, progress=lambda _, fraction: fractions.append(fraction))
    assert fractions == sorted(fractions) and fractions[0] < fractions[-1] == 1

    def interrupt(stage, fraction):
        raise KeyboardInterrupt

    before = set(os.listdir("/dev/fd"))
    with pytest.raises(KeyboardInterrupt):
        index.copies(video, progress=interrupt)
    assert set(os.listdir("/dev/fd")) <= before


def test_bad_input_is_named(index, tmp_path):
    (tmp_path / "notes.mp4").write_text("not a video")
    for name in ("notes.mp4", "missing.mp4"):
        with pytest.raises(insearch.MediaError, match=name):
            index.copies(tmp_path / name)
    with pytest.raises(insearch.InputError, match="no media yet"):
        insearch.Index.open(tmp_path / "empty", create=True, channels=["words"]).copies()
    with pytest.raises(insearch.InputError, match="needs the words channel"):
        insearch.Index.open(tmp_path / "other", create=True, channels=["scene"]).copies()


def test_a_film_gives_the_frame_on_screen_in_any_order_with_bounded_memory(tmp_path, monkeypatch):
    monkeypatch.setattr("insearch.analysis.copies.film.KEPT", 40)
    write_video(tmp_path / "grey.mp4", (np.full((32, 32, 3), number, np.uint8) for number in range(250)), rate=10)
    film = Film(tmp_path / "grey.mp4")
    for tick in np.random.default_rng(0).integers(0, 625, 30).tolist():
        luma = 16 + (tick + 0.5) // 2.5 * 219 / 255
        assert film.frames(range(tick, tick + 1))[tick].mean() == pytest.approx(luma, abs=2)
    assert list(film.frames(range(623, 630))) == [623, 624]
    assert [tick for tick, _ in film.samples(100)] == list(range(50, 625, 100))
    film.close()


def test_pieces_on_one_line_are_joined_whichever_way_round_they_come():
    def piece(first, second):
        return Piece(Stretch(Track(first[0]), *first[1:]), Stretch(Track(second[0]), *second[1:]), False, 0.9, True)

    ledger = Ledger()
    for pair in ((("a", 0, 2), ("b", 10, 12)), (("b", 12.5, 15), ("a", 2.5, 5)), (("a", 5, 7), ("b", 16, 18))):
        ledger.add(piece(*pair))
    assert [times(copy) for copy in ledger.copies()] == [(0, 5, 10, 15), (5, 7, 16, 18)]


def test_the_manuals_example_runs(index, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("archive").symlink_to(index.folder)
    write_video("programme.mp4", footage(60, 0, 1) + footage(1, 2, 4, edit=EDITS["mirrored"][0]))
    printed = scenes.insearch(*commands_of(DOCS / "copies.md")[0], check=True).stdout
    assert printed.startswith("0:01.00 to 0:03.00 of programme.mp4 is 0:0")
    assert printed.endswith("street.mp4, mirrored\n")
    exec(python_examples(DOCS / "copies.md")[0], {})
    assert capsys.readouterr().out.startswith("1.0 3.0 street.mp4")
