"""A video read in parts, against the same video read whole."""

import contextlib
import dataclasses
import functools

import clusters
import footage
import pytest

from insearch.media.options import MediaOptions
from insearch.media.shots.parts import Seam, divide
from insearch.media.shots.table import Span
from insearch.media.stream import Damage, Keyframe, Shot, read_media
from insearch.media.video.decoder import Video

edited = functools.cache(clusters.edited)


def plain(event, shots_before=0):
    if isinstance(event, Keyframe):
        return event.shot + shots_before, event.frame, event.time, event.picture.pixels.tobytes()
    return dataclasses.replace(event, number=event.number + shots_before) if isinstance(event, Shot) else event


def in_parts(path, seconds, spans=None):
    """The events, and the number of parts that had any. Each must enter where the last one left."""
    with contextlib.closing(Video(path, None)) as video:
        parts = divide(video.frame_times(), seconds)
    events, left, used = [], None, 0
    for part in parts:
        if part.first and (left is None or left.number >= part.stop):
            continue
        own, shots = list(read_media(path, MediaOptions(), spans, part=part)), sum(isinstance(e, Shot) for e in events)
        entered, leaving = (event.mark for event in own if isinstance(event, Seam))
        assert not part.first or entered == left
        events += [plain(event, shots) for event in own if not isinstance(event, Seam)]
        left, used = leaving, used + 1
    return events, used


@pytest.mark.parametrize(
    ("film", "name", "codec", "options"),
    [
        ((0, 90), "a.mp4", "libx264", {}),
        ((1, 45, 8), "open.mkv", "libx264", {"x264-params": "open-gop=1:scenecut=0", "g": "70"}),
        ((1, 45, 8), "a.ts", "mpeg2video", {"bf": "2"}),
        ((2, 45, 8), "a.avi", "mpeg4", {"bf": "2"}),
        ((2, 45, 8), "uneven.mkv", "libx264", {"ticks": [k + k // 7 + 30 for k in range(900)]}),
    ],
)
def test_the_parts_give_the_shots_and_keyframes_of_the_whole(tmp_path, film, name, codec, options):
    path = footage.write(tmp_path / name, edited(*film), codec, rate=10, **options)
    events, used = in_parts(path, 15)
    assert used >= 3 and events == list(map(plain, read_media(path, MediaOptions())))


def test_the_parts_follow_a_shot_table(tmp_path):
    path = footage.write(tmp_path / "a.mp4", edited(0, 90), rate=10)
    ranges = [(0, 99), (100, 640), (600, 799), (900, 1190), (1191, 1700), (1701, 2249), (3000, 3100)]
    spans = [Span(f"shot{k}", *ticks) for k, ticks in enumerate(ranges)]
    events, used = in_parts(path, 15, spans)
    assert used >= 4 and events == list(map(plain, read_media(path, MediaOptions(), spans)))
    assert [event.reason[-5:] for event in events if isinstance(event, Damage)] == ["shot6"]


def test_the_last_part_reads_the_further_video_tracks(tmp_path):
    path = footage.write_tracks(tmp_path / "a.mp4", edited(1, 45, 8), footage.stills(20, 20), rate=10)
    events, used = in_parts(path, 15)
    assert used >= 3 and events == list(map(plain, read_media(path, MediaOptions())))
    assert events[-1].suffix == "#track1-20"


def test_one_take_stays_in_one_part_and_a_raw_stream_has_no_parts(tmp_path):
    path = footage.write(tmp_path / "a.mp4", footage.stills(300), rate=10)
    assert in_parts(path, 15) == (list(map(plain, read_media(path, MediaOptions()))), 1)
    with contextlib.closing(Video(footage.write(tmp_path / "a.h264", footage.stills(50), format="h264"), None)) as raw:
        assert len(divide(raw.frame_times(), 0.5)) == 1
