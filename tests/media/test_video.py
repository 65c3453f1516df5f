import contextlib
import json
import os
import tarfile
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from footage import HEIGHT, WIDTH, Reading, error, scene, stills, write
from PIL import Image

from insearch.errors import InputError, MediaError
from insearch.media.options import MediaOptions
from insearch.media.stream import detect_shots, read_frames, read_media
from insearch.media.video import frames_at
from insearch.media.video.timeline import timeline

THREE = stills(30, 20, 25)
TIMES = [(0, 1.2), (1.2, 2), (2, 3)]


def assert_three(reading):
    assert np.allclose(reading.times, TIMES)
    assert [error(key.picture.pixels, scene(key.shot)) < 6 for key in reading.keyframes] == [True] * 3
    assert not reading.damage


@pytest.mark.parametrize(
    ("format", "codec", "first_tick"),
    [
        ("mp4", "libx264", 0),
        ("matroska", "libx264", 250),
        ("mpegts", "libx264", 90000),
        ("vob", "mpeg2video", 0),
        ("avi", "mpeg4", 0),
        ("avi", "libx264", 0),
        ("flv", "libx264", 0),
        ("h264", "libx264", 0),
    ],
)
def test_times_are_a_players_in_any_container(tmp_path, format, codec, first_tick):
    path = write(tmp_path / "named wrongly.jpg", THREE, codec, format=format, ticks=range(first_tick, 10**6))
    reading = Reading(path)
    assert_three(reading)
    assert detect_shots(path, MediaOptions()) == reading.shots
    for key in reading.keyframes:
        for time in (key.time, key.time + 0.03):
            [(shown, picture)] = frames_at(path, time)
            assert shown == key.time and np.array_equal(picture.pixels, key.picture.pixels)


def test_variable_frame_rate(tmp_path):
    path = write(tmp_path / "a.mp4", stills(3, 1, 3), ticks=[0, 1, 20, 40, 140, 141, 160], bf="0")
    assert [shot.start for shot in Reading(path).shots] == [0, 1.6, 5.6]
    assert frames_at(path, 5.5)[0][0] == 1.6


def test_an_edit_list_hides_the_first_frames(tmp_path):
    assert_three(Reading(write(tmp_path / "a.mp4", [scene(9)] * 5 + THREE, ticks=range(-5, 100))))


def test_recordings_joined_end_to_end(tmp_path):
    parts = [write(tmp_path / "part.ts", stills(50, seed=seed)).read_bytes() for seed in range(3)]
    path = tmp_path / "joined.ts"
    path.write_bytes(b"".join(parts))
    assert Reading(path).times == [(0, 2), (2, 4), (4, 6)]
    assert [error(frames_at(path, 1 + 2 * k)[0][1].pixels, scene(k)) < 6 for k in range(3)] == [True] * 3


@pytest.mark.parametrize("stamps", [[0, 1, 900, 3, 4], [0, 1, -900, 3, 4], [0, None, 2, None, 4], [0, 1, 2, 0, 1]])
def test_odd_timestamps(stamps):
    assert [shown[:2] for shown in timeline((stamp, 1, None) for stamp in stamps)] == [(k, k + 1) for k in range(5)]


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_the_display_matrix(tmp_path, turns, mirrored):
    path = write(tmp_path / "a.mp4", THREE[:2], setup=lambda s: s.set_display_rotation(90 * turns, hflip=mirrored))
    wanted = np.rot90(scene(0), turns)[:, :: -1 if mirrored else 1]
    picture = Reading(path).keyframes[0].picture
    assert picture.size == wanted.shape[1::-1] and error(picture.pixels, wanted) < 6


def test_pixels_that_arent_square(tmp_path):
    def setup(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    picture = Reading(write(tmp_path / "a.ts", THREE[:9], setup=setup), max_side=160).keyframes[0].picture
    assert (picture.size, picture.pixels.shape) == ((320, 120), (60, 160, 3))


def test_interlacing_leaves_no_comb(tmp_path):
    woven = scene(0)
    woven[1::2] = np.roll(woven, 8, axis=1)[1::2]
    path = write(tmp_path / "a.ts", [woven] * 4, flags="+ildct+ilme")
    grey = [cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) for pixels in (frames_at(path, 0)[0][1].pixels, woven, scene(0))]
    assert error(grey[0], grey[2]) < error(grey[1], grey[2]) / 3


@pytest.mark.parametrize("transfer", [16, 18])
def test_hdr_is_tone_mapped(tmp_path, transfer):
    wanted = scene(0) * 0.8
    to_2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
    nits = 203 * (wanted / 255) ** 2.2 @ to_2020.T
    if transfer == 16:
        power = (nits / 10000) ** (2610 / 16384)
        code = ((3424 + 2413 * 32 * power) / (4096 + 2392 * 32 * power)) ** (2523 / 32)
    else:
        light = (nits / 1000) ** (1 / 1.2)
        code = np.where(light < 1 / 12, (3 * light) ** 0.5, 0.1788 * np.log(np.abs(12 * light - 0.2847)) + 0.5599)
    frame = av.VideoFrame.from_ndarray((code * 65535).astype(np.uint16), "rgb48le")
    frame = frame.reformat(format="yuv444p10le", dst_colorspace="BT2020", dst_color_range="MPEG")
    frame.color_trc = transfer

    def setup(stream):
        context = stream.codec_context
        context.pix_fmt, context.color_trc, context.colorspace = "yuv444p10le", transfer, 9

    assert (
        error(Reading(write(tmp_path / "a.mkv", [frame], "ffv1", setup=setup)).keyframes[0].picture.pixels, wanted) < 3
    )


@pytest.mark.parametrize(("codec", "layout"), [("png", "gray"), ("qtrle", "rgb24"), ("mjpeg", "yuvj422p")])
def test_other_pixel_formats(tmp_path, codec, layout):
    path = write(
        tmp_path / "a.mov", THREE, codec, setup=lambda stream: setattr(stream.codec_context, "pix_fmt", layout)
    )
    assert Reading(path).times == TIMES


def test_a_large_frame_keeps_its_size_and_colours(tmp_path):
    large = cv2.resize(scene(0), (4 * WIDTH, 4 * HEIGHT), interpolation=cv2.INTER_CUBIC)
    picture = Reading(write(tmp_path / "a.mp4", [large] * 3), max_side=WIDTH).keyframes[0].picture
    assert picture.size == (4 * WIDTH, 4 * HEIGHT) and error(picture.pixels, scene(0)) < 6


@pytest.mark.parametrize(("name", "muxer"), [("a.mp4", {"movflags": "faststart"}), ("a.mkv", None), ("a.avi", None)])
def test_a_cut_download_gives_what_it_has_and_a_warning(tmp_path, name, muxer):
    path = write(tmp_path / name, stills(30, 30, 90), muxer=muxer)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    reading = Reading(path)
    assert reading.ranges[:2] == [(0, 29), (30, 59)] and len(reading.damage) == 1


def test_reading_goes_on_after_a_hole(tmp_path):
    path = write(tmp_path / "a.mp4", stills(30, 60, 30))
    data = bytearray(path.read_bytes())
    data[len(data) * 4 // 10 : len(data) // 2] = bytes(len(data) // 2 - len(data) * 4 // 10)
    path.write_bytes(data)
    reading = Reading(path)
    assert reading.times[-1] == (3.6, 4.8) and reading.damage


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["a.mp4", "a.ts", "a.mkv", "a.avi", "a.jpg", "a.png", "a.gif", "a.tif", "a.webp"])
def test_random_damage_raises_nothing_but_media_errors(tmp_path, name):
    path, random = tmp_path / name, np.random.default_rng(0)
    if path.suffix in Image.registered_extensions():
        first, second = (Image.fromarray(scene(seed, 48, 32)) for seed in range(2))
        first.save(path, **({} if name == "a.jpg" else {"save_all": True, "append_images": [second]}))
    else:
        write(path, stills(6, 6))
    sound, read = np.fromfile(path, np.uint8), 0
    for _ in range(15):
        data = sound[: random.integers(len(sound) // 2, 2 * len(sound))].copy()
        data[(random.random(4) ** 3 * len(data)).astype(int)] = random.integers(0, 256, 4)
        data.tofile(path)
        with contextlib.suppress(MediaError):
            read += len(Reading(path).shots)
    assert read


def test_a_file_cant_make_ffmpeg_read_another(tmp_path):
    write(tmp_path / "other.ts", THREE)
    playlist = "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXT-X-MEDIA-SEQUENCE:0\n#EXTINF:3,\nother.ts\n#EXT-X-ENDLIST\n"
    for name, text in [("list.m3u8", playlist), ("script.mp4", "ffconcat version 1.0\nfile other.ts\n")]:
        (tmp_path / name).write_text(text)
        with pytest.raises(MediaError, match="known format"):
            Reading(tmp_path / name)


@pytest.mark.parametrize("name", ["concat:other.mp4", "take%d.png", "-", "été #1?.mp4"])
def test_a_name_is_only_a_name(tmp_path, monkeypatch, name):
    write(tmp_path / "a.mp4", THREE).rename(tmp_path / name)
    monkeypatch.chdir(tmp_path)
    assert len(detect_shots(name, MediaOptions())) == 3


def test_files_without_video(tmp_path):
    with av.open(tmp_path / "song.mp4", "w") as container:
        stream = container.add_stream("aac", 8000, layout="mono")
        sound = av.AudioFrame.from_ndarray(np.zeros((1, 4096), np.float32), "fltp", "mono")
        sound.sample_rate = 8000
        container.mux(stream.encode(sound) + stream.encode())
    (tmp_path / "unfinished.mp4").write_bytes(write(tmp_path / "a.mp4", THREE).read_bytes()[:5000])
    os.mkfifo(tmp_path / "pipe.mp4")
    for name, reason in [("song", "no video"), ("unfinished", "index is missing"), ("pipe", "not a regular file")]:
        with pytest.raises(MediaError, match=reason):
            Reading(tmp_path / f"{name}.mp4")


def test_frames_of_a_range(tmp_path):
    path = write(tmp_path / "a.mp4", THREE)
    found = frames_at(path, 0, 3, max_side=80, most=3)
    assert [(time, picture.pixels.shape) for time, picture in found] == [(t, (60, 80, 3)) for t in (0.48, 1.48, 2.48)]
    assert len(frames_at(path, 1.0, 1.02)) == 1
    for times, message in [((3.5,), "lasts 3.00 s"), ((1e30,), "past the end"), ((-1,), "from 0"), ((2, 1), "earlier")]:
        with pytest.raises(InputError, match=message):
            frames_at(path, *times)


def test_progress_rises_to_one_and_its_errors_are_the_callers(tmp_path):
    path, fractions = write(tmp_path / "a.mp4", THREE), []
    list(read_media(path, MediaOptions(), progress=fractions.append))
    assert fractions == sorted(fractions) and 0 < fractions[-2] < fractions[-1] == 1
    with pytest.raises(ZeroDivisionError):
        list(read_media(path, MediaOptions(), progress=lambda _: 1 / 0))


def test_several_threads_at_once(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        for reading in pool.map(Reading, [write(tmp_path / "a.mp4", THREE)] * 6):
            assert_three(reading)


def test_a_callers_decoder_may_reuse_its_buffer():
    buffer = THREE[0].copy()
    assert_three(Reading(np.copyto(buffer, frame) or buffer for frame in THREE))
    for bad in ([], [THREE[0]], [(0, THREE[0]), (0, THREE[0])], [(np.nan, THREE[0])], [(0, THREE[0] / 255)]):
        with pytest.raises(InputError):
            list(read_frames(bad, MediaOptions()))


def test_awkward_files(shared_data, tmp_path):
    with tarfile.open(shared_data / "awkward.tar") as archive:
        archive.extractall(tmp_path, filter="data")
    root = tmp_path / "awkward"
    for case in json.loads((root / "expected.json").read_text(encoding="utf-8")):
        if case.get("skipped"):
            with pytest.raises(MediaError):
                Reading(root / "media" / case["file"])
        elif "query" in case:
            wanted = Image.open(root / case["query"]).convert("L").resize((12, 12), Image.Resampling.BOX)
            likeness = [0]
            for key in Reading(root / "media" / case["file"]).keyframes:
                if "start" not in case or case["start"] <= key.time <= case["end"]:
                    image = Image.fromarray(key.picture.pixels).convert("L")
                    part = image.resize((12, 12), Image.Resampling.BOX, tuple(np.multiply(case["box"], image.size * 2)))
                    likeness.append(np.corrcoef(np.ravel(part), np.ravel(wanted))[0, 1])
            assert max(likeness) > 0.8, case["case"]
