"""However a video is decoded, its shots and keyframes are the same."""

import logging
import threading

import av
import footage
import numpy as np
import pytest

from insearch.media.flow import Budget, Stopped, ahead
from insearch.media.options import MediaOptions
from insearch.media.shots.table import Span
from insearch.media.stream import Decoding, Keyframe, read_media
from insearch.media.video.decoder import Video

ON_GPU = Decoding(staged=True, on_gpu=True)


def edit():
    old, new = footage.scene(7), footage.scene(8)
    pan = [np.roll(footage.scene(9), 2 * step, axis=1) for step in range(60)]
    dissolve = [(old + share * (new - old.astype(float))).astype(np.uint8) for share in np.linspace(0, 1, 15)]
    return [*footage.stills(20, 5, 30), *[old] * 20, *dissolve, *[new] * 20, *pan]


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return footage.write(tmp_path_factory.mktemp("video") / "edit.mp4", edit())


def events(path, decoding=None, spans=None):
    found = read_media(path, MediaOptions(), spans, decoding=decoding or Decoding(cores=1))
    return [(e.shot, e.frame, e.time, e.picture.pixels.tobytes()) if isinstance(e, Keyframe) else e for e in found]


@pytest.fixture
def any_size(monkeypatch, caplog):
    caplog.set_level(logging.INFO, "insearch")
    monkeypatch.setattr("insearch.media.video.gpu_decoder.LEAST_PIXELS", 0)
    monkeypatch.setattr("insearch.media.video.gpu_decoder.LEAST_SECONDS", 0)


@pytest.fixture
def gpu(monkeypatch, any_size):
    """A stand-in that hands over frames in a GPU's layout. Each goes through the list's one function first."""
    faults, decoded = [lambda video, number, frame: frame], Video._decoded

    def frames(self):
        for number, frame in enumerate(decoded(self)):
            layout = "nv12" if frame.format.name == "yuv420p" else "p010le"
            yield faults[0](self, number, frame).reformat(format=layout) if self._on_gpu else frame

    monkeypatch.setattr("av.codec.hwaccel.HWAccel", lambda *_, **__: None)
    monkeypatch.setattr(Video, "_decoded", frames)
    return faults


@pytest.mark.parametrize("spans", [None, [Span("a", 5, 37), Span("b", 38, 150)]])
def test_stages_on_their_own_threads_change_nothing(video, spans):
    assert events(video, Decoding(cores=3, staged=True), spans) == events(video, spans=spans)


def test_closing_a_staged_reading_ends_its_threads(video):
    reading = read_media(video, MediaOptions(), decoding=Decoding(staged=True))
    next(reading)
    reading.close()
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("insearch-ahead")]


def test_a_real_gpu_or_the_lack_of_one_changes_nothing(video, any_size, caplog, request):
    assert events(video, ON_GPU) == events(video)
    assert not (request.config.getoption("--require-gpu") and caplog.records), caplog.text


@pytest.mark.parametrize("layout", ["yuv420p", "yuv420p10le"])
def test_a_gpu_that_agrees_decodes_it_all(tmp_path, gpu, caplog, layout):
    path = footage.write(tmp_path / "a.mp4", edit()[:70], setup=lambda s: setattr(s.codec_context, "pix_fmt", layout))
    seen = []
    gpu[0] = lambda video, number, frame: seen.append(number) or frame
    assert events(path, ON_GPU) == events(path) and len(seen) == 70 and not caplog.records


def test_the_gpu_decodes_every_track_and_untagged_hd_as_the_cpu_does(tmp_path, gpu, caplog):
    tracks = ([footage.scene(seed, 1280, 32)] * 14 for seed in (0, 1))
    path, seen = footage.write_tracks(tmp_path / "a.mp4", *tracks), []
    gpu[0] = lambda video, number, frame: seen.append(video.track) or frame
    assert events(path, ON_GPU) == events(path) and seen == [0] * 14 + [1] * 14 and not caplog.records


def inverted(frame):
    other = av.VideoFrame.from_ndarray(255 - frame.to_ndarray(), frame.format.name)
    other.pts, other.duration = frame.pts, frame.duration
    return other


def differs(video, number, frame):
    return inverted(frame) if number > 3 else frame


def breaks(video, number, frame):
    if number == 60:
        raise MemoryError
    return frame


def conceals(video, number, frame):
    video.errors += number == 90
    return inverted(frame) if number >= 90 else frame


@pytest.mark.parametrize(
    ("fault", "reason"), [(differs, "differently"), (breaks, "can't decode it"), (conceals, "can't decode all of it")]
)
def test_the_cpu_takes_over_where_a_gpu_fails(video, gpu, caplog, fault, reason):
    gpu[0] = fault
    assert events(video, ON_GPU) == events(video)
    assert "edit.mp4 is decoded by the CPU" in caplog.text and reason in caplog.text


def test_a_codec_that_leaves_rounding_open_stays_on_the_cpu(tmp_path, gpu, caplog):
    path = footage.write(tmp_path / "a.avi", footage.stills(20, 20), "mpeg4")
    gpu[0] = differs
    assert events(path, ON_GPU) == events(path) and "may not decode mpeg4 exactly" in caplog.text


def test_a_stage_runs_only_so_far_ahead_and_passes_on_its_error():
    made = []

    def items():
        for number in range(100):
            made.append(number)
            yield number
        raise KeyError

    with ahead(items(), lambda _: 1 / 4) as handed:
        assert next(handed) == 0
    assert len(made) <= 20
    with ahead(items(), lambda _: 1 / 4) as handed, pytest.raises(KeyError):
        list(handed)


def test_a_budget_grants_more_than_itself_only_alone_and_stops_its_waiters():
    budget, stopped = Budget(10), []

    def wait():
        with pytest.raises(Stopped):
            budget.take(1)
        stopped.append(True)

    with budget.holding(50):
        waiters = [threading.Thread(target=wait) for _ in range(3)]
        for waiter in waiters:
            waiter.start()
        budget.close()
        for waiter in waiters:
            waiter.join(20)
    assert len(stopped) == 3 and budget.used == 0
