"""Edit decision lists, as OpenTimelineIO reads them back."""

import logging
from fractions import Fraction
from types import SimpleNamespace

import footage
import pytest

from insearch.collection import Collection
from insearch.errors import MediaError
from insearch.formats.edl import format_edl
from insearch.media.video.timecode import Timecode, read_timecode
from insearch.search.ranking import Hit

otio = pytest.importorskip("opentimelineio")

NTSC = 30000 / 1001


class Timecodes(Collection):
    """Videos that have only a timecode, or an error in its place. A file's name is its path."""

    def __init__(self, timecodes):
        self._timecodes = timecodes

    def shots(self, name):
        return [SimpleNamespace(last_frame=49, end=2, video_track=0)]

    def timecode(self, name):
        if isinstance(found := self._timecodes[name], Exception):
            raise found
        return found


def hit(file, start=None, end=None):
    return Hit(file, file, start, end, start, None, [1, 1], 1, True, {}, 0)


def read_back(hits, timecodes, rate):
    timeline = otio.adapters.read_from_string(format_edl(hits, Timecodes(timecodes)), "cmx_3600", rate=rate)
    return list(timeline.video_tracks()[0])


def test_every_clip_has_its_media_and_its_times():
    hits = [hit("/a b/é.png"), hit("/tape 1.mov", 2, 3.2), hit("/c.jpg"), hit("/tape 1.mov", 0, 1)]
    clips = read_back(hits, {"/tape 1.mov": Timecode.parse("10:00:00:00", 25)}, 25)
    assert [(clip.name, clip.media_reference.target_url) for clip in clips] == [
        (one.file.rpartition("/")[2], one.file) for one in hits
    ]
    ranges = [(clip.source_range.start_time.to_seconds(), clip.duration().to_seconds()) for clip in clips]
    assert ranges == [(0, 4), (36002, 1.2), (0, 4), (36000, 1)]


@pytest.mark.parametrize(
    ("own", "rate"),
    [(120, 60), (240, 60), (100, 50), (4 * NTSC, 2 * NTSC), (15, 30), (12.5, 25), (1, 24), (29.83, NTSC), (48, 48)],
)
def test_a_list_has_a_rate_that_timecode_has(own, rate):
    (clip,) = read_back([hit("/a.mp4", 100.9, 103.9)], {"/a.mp4": Timecode.parse("", own)}, rate)
    assert clip.source_range.start_time.to_seconds() == pytest.approx(100.9, abs=0.51 / rate)
    assert clip.duration().to_seconds() == pytest.approx(3, abs=1.01 / rate)


@pytest.mark.parametrize(
    ("label", "rate", "after"), [("23:59:59:00", 25, "00:00:02:00"), ("23:59:59;00", NTSC, "00:00:02;00")]
)
def test_shots_across_and_after_midnight(tmp_path, label, rate, after):
    def stamp(stream):
        stream.metadata["timecode"] = label

    exact = Fraction(rate).limit_denominator(1001)
    timecode = read_timecode(footage.write(tmp_path / "a.mov", footage.stills(2), rate=exact, setup=stamp))
    across, later = read_back([hit("/a.mov", 0, 3), hit("/a.mov", 3, 4)], {"/a.mov": timecode}, rate)
    assert across.source_range.start_time == otio.opentime.from_timecode(label, rate)
    assert across.duration().value == 3 * round(rate)
    assert later.source_range.start_time == otio.opentime.from_timecode(after, rate)


def test_a_list_of_more_than_a_day():
    clips = read_back([hit("/a.mp4", 0, 36000)] * 3, {"/a.mp4": Timecode.parse("", 25)}, 25)
    assert [clip.duration().to_seconds() for clip in clips] == [36000] * 3


def test_a_timecode_that_cannot_be_had_is_named(caplog):
    with caplog.at_level(logging.WARNING):
        (clip,) = read_back([hit("/a.mov", 1, 2)], {"/a.mov": MediaError("/a.mov", "it isn't there now")}, 25)
    assert "timecode is unknown" in clip.metadata["cmx_3600"]["comments"][-1]
    assert "/a.mov: its timecode is unknown" in caplog.text
