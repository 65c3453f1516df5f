"""Files with several video tracks, and the colours of video without tags."""

import io

import av
import cv2
import footage
import numpy as np
import pytest
import scenes
from footage import Reading, error, scene, stills, write_tracks
from PIL import Image

from insearch import Example, Index, MediaError
from insearch.media.options import MediaOptions
from insearch.media.shots.table import Span
from insearch.media.stream import read_keyframes
from insearch.media.video import frames_at
from insearch.media.video.preview import browser_type, clip


def halved(frames):
    return [cv2.resize(frame, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) for frame in frames]


def decoded(data):
    with av.open(io.BytesIO(data)) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_each_track_has_its_own_shots_times_and_frames(tmp_path, name):
    path = write_tracks(tmp_path / name, stills(25, 25), stills(10, 40, seed=2), stills(50, seed=4))
    reading = Reading(path)
    assert [shot.suffix for shot in reading.shots] == ["#0", "#25", "#track1-0", "#track1-10", "#track2-0"]
    assert reading.times == pytest.approx(np.array([(0, 1), (1, 2), (0, 0.4), (0.4, 2), (0, 2)])) and not reading.damage
    again = read_keyframes(path, {(key.video_track, key.frame) for key in reading.keyframes}, MediaOptions())
    for seed, (key, same) in enumerate(zip(reading.keyframes, again, strict=True)):
        [(_, sought)] = frames_at(path, key.time, video_track=key.video_track)
        assert error(key.picture.pixels, scene(seed)) < 8
        assert error(key.picture.pixels, same.picture.pixels) == error(key.picture.pixels, sought.pixels) == 0
    with pytest.raises(MediaError, match="no video track 3"):
        frames_at(path, 0, video_track=3)


@pytest.mark.parametrize("step", [1, 2, 25])
def test_a_small_copy_is_left_out_and_named(tmp_path, step):
    film = [picture for seed, length in enumerate((25, 50, 25)) for picture in [scene(seed, 320, 240)] * length]
    reading = Reading(write_tracks(tmp_path / "a.mp4", film, halved(film[::step]), rates=(50, 50 // step)))
    assert len(reading.shots) == 3 and reading.damage == ["video track 1 is left out: it is a copy of the main track"]


@pytest.mark.parametrize("ending", ["a small thing", "more frames"])
def test_a_track_that_only_begins_like_the_main_one_is_indexed(tmp_path, ending):
    other = scene(0)
    other[50:70, 60:80] = scene(1, 20, 20)
    second = stills(50) + [other] * 25 if ending == "a small thing" else stills(100)
    reading = Reading(write_tracks(tmp_path / "a.mp4", stills(75), halved(second)))
    assert reading.shots[-1].suffix.startswith("#track1") and not reading.damage


def test_a_track_that_cant_be_read_or_that_a_table_ignores_is_named(tmp_path):
    path = write_tracks(tmp_path / "a.mp4", stills(25), stills(25, seed=1))
    assert Reading(path, [Span("a", 0, 24)]).damage[0].startswith("video track 1 is left out: the shot table")
    path.write_bytes(b"zzzz".join(path.read_bytes().rsplit(b"avc1", 1)))
    reading = Reading(path)
    assert len(reading.shots) == 1 and reading.damage == [
        "video track 1 is left out: there is no decoder for its video"
    ]


def test_a_programme_that_starts_late_is_indexed_or_named(tmp_path):
    first = footage.write(tmp_path / "a.ts", stills(50, 50)).read_bytes()
    for table, late in (("4096", ["#track1-0"]), ("500", [])):
        muxer = {"mpegts_start_pid": "400", "mpegts_pmt_start_pid": table}
        second = footage.write(tmp_path / "b.ts", stills(100, seed=2), muxer=muxer).read_bytes()
        (tmp_path / "joined.ts").write_bytes(first + second)
        reading = Reading(tmp_path / "joined.ts")
        assert [shot.suffix for shot in reading.shots] == ["#0", "#50", *late]
        assert ["another programme" in reason for reason in reading.damage] == [True] * (not late)


def test_cover_art_is_named(tmp_path):
    with av.open(tmp_path / "a.mkv", "w") as container:
        stream = container.add_stream("libx264", 25, width=160, height=120)
        Image.fromarray(scene(1)).save(cover := io.BytesIO(), "JPEG")
        container.add_attachment("cover.jpg", "image/jpeg", cover.getvalue())
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(scene(0), "rgb24")), *stream.encode()])
    reading = Reading(tmp_path / "a.mkv")
    assert len(reading.shots) == 1 and reading.damage == ["its cover art or chapter pictures are left out"]


def test_a_hit_in_a_second_track_leads_to_that_track(tmp_path):
    front, rear = ([np.asarray(frame) for frame in scenes.film(seeds, frames=25)] for seeds in ([20, 21, 22], [23, 24]))
    path = write_tracks(tmp_path / "car.mp4", front, rear)
    path.with_suffix(".srt").write_text("1\n00:00:01,200 --> 00:00:01,800\nlook behind\n")
    index = Index.open(tmp_path / "index", create=True, channels=("words", "speech"))
    index.add(path)
    held, hit = index.collection, index.search(object=Example.parse(f"{path}@track1@1.5s"))[0]
    assert (hit.shot, hit.video_track, hit.start, hit.end, hit.confident) == ("car.mp4#track1-25", 1, 1, 2, True)
    assert (held.shot(hit.shot).video_track, held.file("car.mp4").duration) == (1, 3)
    assert [one.shot for one in held.around(hit.shot)] == ["car.mp4#track1-0", hit.shot]
    assert held.said(hit.shot) == held.said("car.mp4#25") == ["look behind"]
    thumbnail = np.asarray(Image.open(io.BytesIO(held.thumbnail(hit.keyframe))))
    assert error(thumbnail, cv2.resize(rear[30], thumbnail.shape[1::-1], interpolation=cv2.INTER_AREA)) < 15
    assert error(held.frame("car.mp4", 1.2, video_track=1).pixels, rear[30]) < 8
    assert browser_type(path) is None
    assert error(decoded(held.clip("car.mp4", 1.2, 1.4, video_track=1))[0], rear[30]) < 10
    assert error(decoded(held.clip("car.mp4", 2.5, 3, video_track=1))[0], rear[-1]) < 10
    assert hit.shot in [one.shot for one in index.search(object=front[0], right=[hit.shot]) if one.confident]


@pytest.mark.parametrize(
    ("size", "tags", "red_and_blue"),
    [
        ((1280, 720), {}, (0.2126, 0.0722)),
        ((720, 1280), {}, (0.2126, 0.0722)),
        ((960, 720), {}, (0.2126, 0.0722)),
        ((1024, 576), {}, (0.299, 0.114)),
        ((1280, 720), {"colorspace": "smpte170m"}, (0.299, 0.114)),
        ((640, 480), {"colorspace": "bt709"}, (0.2126, 0.0722)),
    ],
)
def test_untagged_hd_is_bt709_and_sd_is_bt601(tmp_path, size, tags, red_and_blue):
    (kr, kb), colour = red_and_blue, np.array([30, 200, 60])
    luma = colour @ [kr, 1 - kr - kb, kb]
    yuv = (
        16 + luma * 219 / 255,
        *(128 + (colour[k] - luma) / (1 - share) * 112 / 255 for k, share in ((2, kb), (0, kr))),
    )
    planes = np.full((3, *size[::-1]), np.rint(yuv)[:, None, None], np.uint8)
    planes[0, :40] = 16  # so that it isn't blank
    frame = av.VideoFrame.from_ndarray(planes, "yuv444p")
    path = footage.write(tmp_path / "a.mp4", [frame], preset="ultrafast", **tags)
    indexed = [Reading(path, max_side=side).keyframes[0].picture.pixels for side in (128, 1024)]
    for pixels in (*indexed, frames_at(path, 0)[0][1].pixels, decoded(clip(path, 0, 0.04))[0]):
        assert np.abs(pixels[-20, 20] - colour).max() <= 4
