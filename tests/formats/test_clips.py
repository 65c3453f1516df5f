"""Clips, against videos whose frames carry their number in the picture."""

import csv
import resource
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import av
import footage
import numpy as np
import pytest
import scenes

from insearch import Copy, InputError
from insearch.cli.copies import copies
from insearch.formats.clips import write_clips

FILES = SimpleNamespace(media=Path)


def numbered(count, first=0, size=(128, 48)):
    """Eight bars, which spell each frame's number in binary."""
    bars = [np.unpackbits(np.uint8(first + number)) * np.uint8(255) for number in range(count)]
    return [np.tile(one[np.arange(size[0]) * 8 // size[0], None], (size[1], 1, 3)) for one in bars]


def read(path, turns=0):
    """The frames' numbers and times, and the clip's size and length."""
    with av.open(path) as container:
        frames, stream = list(container.decode(video=0)), container.streams.video[0]
        rows = [np.rot90(frame.to_ndarray(format="gray"), turns)[20] for frame in frames]
        numbers = [int(np.packbits(row[8::16] > 127)[0]) for row in rows]
        seconds = float(stream.duration * stream.time_base)
        return numbers, [frame.time for frame in frames], (frames[0].width, frames[0].height), seconds


def stretch(path, start, end, video_track=0):
    return Copy("", 0, 1, str(path), start, end, False, 1, video_track=video_track)


def clip_of(path, *place):
    return write_clips([stretch(path, *place)], FILES, path.parent / "clips")[0]


@pytest.mark.parametrize(
    ("name", "codec", "rate"),
    [("a.mp4", "libx264", Fraction(24000, 1001)), ("a.mkv", "libx264", 30), ("a.ts", "mpeg2video", 25)],
)
@pytest.mark.parametrize(("first", "after"), [(0, 1), (17, 31), (37, 40)])
def test_cut_to_the_frame_among_b_frames(tmp_path, name, codec, rate, first, after):
    options = {"x264-params": "b-adapt=0:scenecut=0"} if codec == "libx264" else {}
    source = footage.write(tmp_path / name, numbered(40), codec, rate=rate, bf="3", **options)
    numbers, _, size, seconds = read(clip_of(source, round(float(first / rate), 3), round(float(after / rate), 3)))
    assert (numbers, size) == (list(range(first, after)), (128, 48))
    assert seconds == pytest.approx(float((after - first) / rate), abs=1e-3)


def test_a_variable_frame_rate_is_kept(tmp_path):
    ticks = np.cumsum([0, *np.random.default_rng(0).integers(1, 40, 29)])
    source = footage.write(tmp_path / "a.mp4", numbered(30), ticks=ticks.tolist(), rate=100)
    numbers, times, _, seconds = read(clip_of(source, ticks[9] / 100, ticks[21] / 100))
    assert numbers == list(range(9, 21))
    assert [*times, seconds] == pytest.approx((ticks[9:22] - ticks[9]) / 100)


def test_a_turned_video_is_upright_and_an_odd_size_is_kept(tmp_path):
    def setup(stream):
        stream.codec_context.pix_fmt = "yuv444p"
        stream.set_display_rotation(90)

    source = footage.write(tmp_path / "a.mp4", numbered(9, size=(129, 49)), setup=setup)
    numbers, _, size, _ = read(clip_of(source, 0.08, 0.2), turns=-1)
    assert (numbers, size) == ([2, 3, 4], (49, 129))


def test_a_second_video_track(tmp_path):
    source = footage.write_tracks(tmp_path / "a.mkv", numbered(9), numbered(9, 100, (128, 64)))
    numbers, _, size, _ = read(clip_of(source, 0.08, 0.2, 1))
    assert (numbers, size) == ([102, 103, 104], (128, 64))


def test_every_sound_track_keeps_its_channels_and_its_time(tmp_path):
    tracks = [(44100, "stereo"), (48000, "5.1"), (48000, "10 channels")]
    with av.open(tmp_path / "a.mkv", "w") as container:
        video = container.add_stream("libx264", 25, width=128, height=48)
        for rate, layout, stream in [
            (*one, container.add_stream("flac" if "5.1" in one else "pcm_s16le", one[0], layout=one[1]))
            for one in tracks
        ]:
            samples, times = np.zeros((av.AudioLayout(layout).nb_channels, 2 * rate), np.float32), np.arange(2 * rate)
            samples[1] = np.sin(times / 9) * (times >= 1.5 * rate) / 2
            frame = av.AudioFrame.from_ndarray(samples, "fltp", layout)
            frame.sample_rate = rate
            container.mux(stream.encode(frame))
        for pixels in numbered(50):
            container.mux(video.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(video.encode())
    clip = clip_of(tmp_path / "a.mkv", 1.2, 1.8)
    # The ten channels have no layout, so they become ten tracks, of which the second has the tone.
    for number, rate, layout, channel in [(0, 44100, "stereo", 1), (1, 48000, "5.1", 1), (3, 48000, "mono", 0)]:
        with av.open(clip) as container:
            stream = container.streams.audio[number]
            loud = np.abs(np.hstack([frame.to_ndarray() for frame in container.decode(stream)])) > 0.2
            assert (stream.codec_context.rate, stream.codec_context.layout.name) == (rate, layout)
            assert len(container.streams.audio) == 12
            assert float(stream.duration * stream.time_base) == pytest.approx(0.6, abs=2e-3)
        assert np.flatnonzero(loud.any(axis=1)).tolist() == [channel]
        assert loud[channel].argmax() / rate == pytest.approx(0.3, abs=2e-3)


def test_names_are_safe_and_nothing_is_overwritten(tmp_path, caplog):
    source = footage.write(tmp_path / "-$(é) a:b\n.mp4", numbered(9))
    found = [stretch(source, None, None), stretch(source, 0.2, 0.28), stretch(tmp_path / "gone.mp4", 0, 1)]
    photo, first, gone = write_clips(found, FILES, tmp_path / "clips")
    assert (photo, first.name, gone) == (None, "002_é_a_b_00h00m00.200s.mp4", None)
    assert "number 1 gets no clip" in caplog.text and "number 3 gets no clip" in caplog.text
    first.write_text("edited")
    second = write_clips(found, FILES, tmp_path / "clips")[1]
    assert first.read_text() == "edited" and set(first.parent.iterdir()) == {first, second}


def test_no_partial_file_is_left(tmp_path):
    found = [stretch(footage.write(tmp_path / "a.mp4", footage.stills(*[1] * 30)), 0, 1.2)]

    def interrupt(_stage, fraction):
        if fraction > 0.9:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_clips(found, FILES, tmp_path / "clips", progress=interrupt)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))  # writes fail past this size, as on a full disk
    try:
        with pytest.raises(InputError, match="can't write a clip"):
            write_clips(found, FILES, tmp_path / "clips")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list((tmp_path / "clips").iterdir())


def test_a_search_hands_over_its_confident_appearances(archive, tmp_path):
    query = ["--index", archive.index.folder, "--object", f"{archive.picture}@{','.join(map(str, archive.box))}"]
    outputs = ["--csv", tmp_path / "a.csv", "--edl", tmp_path / "a.edl", "--clips", tmp_path / "clips"]
    answer = scenes.insearch_json("search", *query, "--appearances", "--confident", *outputs)
    assert all(one["confident"] for one in answer["hits"] + answer["appearances"])
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text("utf-8-sig").splitlines(keepends=True)))
    (row,) = (row for row in rows if row["start"])
    assert (float(row["start"]), float(row["end"])) == (1, 2) and len(rows) == len(answer["appearances"])
    assert "00:00:01:00 00:00:02:00" in (tmp_path / "a.edl").read_text()
    (clip,) = (tmp_path / "clips").iterdir()
    assert clip.name == f"{int(row['number']):03}_film_00h00m01.000s.mp4" and read(clip)[3] == pytest.approx(1)


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        ({"csv": "file/a.csv"}, "can't write"),
        ({"clips": "file/clips"}, "can't write"),
        ({"edl": "a.MP4"}, "named like a photo or a video"),
        ({"csv": "a", "edl": "a"}, "same path as --csv"),
        ({"csv": "file"}, "same path as the video"),
        ({"csv": "index/insearch.sqlite"}, "index's folder"),
    ],
)
def test_outputs_are_checked_before_the_index_is_opened(tmp_path, monkeypatch, outputs, message):
    monkeypatch.chdir(tmp_path)
    Path("file").touch()
    with pytest.raises(InputError, match=message):
        copies(["file", "--index=index", *(f"--{name}={path}" for name, path in outputs.items())])
