"""CEA-608 closed captions, in video streams and in Scenarist files."""

import io
from fractions import Fraction

import av
import footage
import numpy as np
import pytest

from insearch.media.subtitles.captions import decode_captions
from insearch.media.subtitles.reading import read_subtitles
from insearch.media.video import tracks
from insearch.media.video.tracks import read_text_tracks

RATE = Fraction(30000, 1001)
ERASE = b"\x14\x2c" * 2


def pop_on(text):
    return b"\x14\x20" * 2 + b"\x14\x2e" * 2 + b"\x14\x70" * 2 + text + b"\0" * (len(text) % 2) + b"\x14\x2f" * 2


def roll_up(text):
    return b"\x14\x26" * 2 + b"\x14\x2d" * 2 + b"\x14\x70" * 2 + text + b"\0" * (len(text) % 2)


def pairs(data):
    """With odd parity, as they are sent."""
    data = bytes(byte | 0x80 * (byte.bit_count() % 2 == 0) for byte in data)
    return [data[at : at + 2] for at in range(0, len(data), 2)]


SCRIPT = {0: roll_up(b"good day"), 15: roll_up(b"good day"), 30: roll_up(b"at sea"), 45: pop_on(b"the end"), 75: ERASE}
FRAMES = {first + n: pair for first, data in SCRIPT.items() for n, pair in enumerate(pairs(data))}
SAID = [(6, 17, "good day"), (21, 32, "good day"), (36, 55, "at sea"), (55, 75, "the end")]
"""In frames: a line begins with its first letters, and a pop-on caption with the command that shows it."""


def in_frames(transcript):
    assert transcript.problem is None
    return [(round(start * RATE), round(end * RATE), text) for start, end, text in transcript.cues]


def captioned(path, codec, format=None):
    """Encoded with B-frames, so that the captions are stored out of order. Each is an ATSC A/53 message."""
    options = {"bf": "2", "g": "12"} | ({"x265-params": "log-level=none"} if codec == "libx265" else {})
    with av.open(path, "w", format=format) as container:
        stream = container.add_stream(codec, RATE, options, width=64, height=64)
        frames = [av.VideoFrame.from_ndarray(np.full((64, 64, 3), n, np.uint8), "rgb24") for n in range(80)]
        for number, frame in enumerate(frames):
            frame.pts = number
        for packet in [packet for frame in [*frames, None] for packet in stream.encode(frame)]:
            message = b"GA94\x03\x42\xff\xfc" + FRAMES.get(packet.pts, b"\x80\x80") + b"\xfa\0\0\xff"
            data = bytes(packet)
            if codec == "mpeg2video":
                at, unit = data.index(b"\0\0\1\1"), b"\0\0\1\xb2" + message
            else:
                header, slices = (b"\x06", (1, 5)) if codec == "libx264" else (b"\x4e\x01", range(32))
                kind = (lambda byte: byte & 31) if codec == "libx264" else (lambda byte: byte >> 1)
                at = next(n for n in range(len(data)) if data[n : n + 3] == b"\0\0\1" and kind(data[n + 3]) in slices)
                unit = b"\0\0\1" + header + bytes((4, len(message) + 3)) + b"\xb5\0\x31" + message + b"\x80"
            changed = av.Packet(data[:at] + unit + data[at:])
            for name in ("stream", "time_base", "pts", "dts", "is_keyframe"):
                setattr(changed, name, getattr(packet, name))
            container.mux(changed)
    return str(path)


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.mp4", "libx264"),
        ("a.ts", "libx264"),
        ("a.h264", "libx264"),
        ("a.mkv", "libx265"),
        ("a.ts", "mpeg2video"),
        ("a.mpg", "mpeg2video"),
    ],
)
def test_captions_in_the_video_stream(tmp_path, name, codec):
    path = captioned(tmp_path / name, codec)
    with av.open(path) as container:  # FFmpeg's video decoder agrees that these are the frames' captions
        found = [bytes(frame.side_data["A53_CC"])[1:3] for frame in container.decode(video=0)]
    assert found == [FRAMES.get(number, b"\x80\x80") for number in range(80)]
    assert in_frames(read_text_tracks(path)) == SAID


def test_captions_go_on_in_a_recording_that_was_joined_to_another(tmp_path):
    captioned(tmp_path / "a.ts", "libx264")
    (tmp_path / "both.ts").write_bytes((tmp_path / "a.ts").read_bytes() * 2)
    later = [(start + 80, end + 80, text) for start, end, text in SAID]
    assert in_frames(read_text_tracks(str(tmp_path / "both.ts"))) == SAID + later


def test_only_the_start_of_a_video_without_captions_is_searched(tmp_path, monkeypatch):
    searched = []
    monkeypatch.setattr(tracks, "PROBED_PACKETS", 5)
    monkeypatch.setattr(tracks, "triplets_in", searched.append)
    assert read_text_tracks(str(footage.write(tmp_path / "a.mp4", footage.stills(20)))) == ([], None)
    assert len(searched) == 5


def test_channels_are_kept_apart_and_programme_data_is_no_caption():
    second_channel = pop_on(b"deux").replace(b"\x14", b"\x1c")
    first_field = pairs(pop_on(b"one")[:-4] + second_channel + b"\x14\x2f")
    second_field = pairs(roll_up(b"tres").replace(b"\x14\x2d", b"\x15\x2d") + b"\x01\x03NEWS\x0f\x1d")
    triplets = [b"\xfc" + pair for pair in first_field] + [b"\xfd" + pair for pair in second_field]
    channels = decode_captions((n / 30, triplet) for n, triplet in enumerate(triplets))
    assert [[cue.text for cue in cues] for cues in channels] == [["one"], ["deux"], ["tres"]]


@pytest.mark.parametrize(
    ("minute", "separator", "timecode", "offset"),
    [
        ("00:00", ":", None, 0),
        ("00:50", ":", None, 90000),
        ("00:50", ";", None, 89910),
        ("01:00", ";", None, 0),
        ("01:00", ":", "00:59:58:00", 60),
        ("00:00", ":", "10:00:00:00", 0),
    ],
)
def test_scenarist_files_count_from_the_video_s_timecode(tmp_path, minute, separator, timecode, offset):
    def stamp(stream):
        stream.metadata.update({"timecode": timecode} if timecode else {})

    video = footage.write(tmp_path / "a.mov", footage.stills(2), rate=RATE, setup=stamp)
    lines = [
        f"{minute}:{frame // 30:02}{separator}{frame % 30:02}\t{b''.join(pairs(data)).hex(' ', 2)}"
        for frame, data in SCRIPT.items()
    ]
    (tmp_path / "a.scc").write_text("\n\n".join(["Scenarist_SCC V1.0", *lines]))
    wanted = [(start + offset, end + offset, text) for start, end, text in SAID]
    assert in_frames(read_subtitles(str(tmp_path / "a.scc"), str(video))) == wanted


def test_a_track_of_pictures_is_named(tmp_path):
    plain = footage.write(tmp_path / "plain.mkv", footage.stills(5), bf="0")
    end_of_display = io.BytesIO(b"PG" + bytes(8) + b"\x80\0\0")
    with av.open(plain) as video, av.open(end_of_display, format="sup") as sup, av.open(tmp_path / "a.mkv", "w") as out:
        pictures, words = (out.add_stream_from_template(one.streams[0]) for one in (video, sup))
        words.metadata["language"] = "fre"
        for packet in filter(lambda packet: packet.size, video.demux()):
            packet.stream = pictures
            out.mux(packet)
    cues, problem = read_text_tracks(str(tmp_path / "a.mkv"))
    assert not cues and "track 1 (pgssub, fre) is left out" in problem
