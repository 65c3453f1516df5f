"""Batches, a GPU's memory, repeated keyframes and the bounds of the queues."""

import itertools
import threading

import cv2
import footage
import networks
import numpy as np
import pytest
import scenes
import toy_faces
from PIL import Image, ImageDraw

from insearch import Decoded, DeviceError, Index
from insearch.channels.faces.channel import FacesChannel, FacesOptions
from insearch.channels.words.channel import WordsChannel
from insearch.indexing.batches import Batching, Extractors
from insearch.indexing.pipeline import Extracted, Pipeline
from insearch.indexing.plan import Source
from insearch.indexing.repeats import repeats
from insearch.indexing.stopwatch import Stopwatch
from insearch.media.drawing import emblem, place, street, write_video
from insearch.media.events import Keyframe
from insearch.media.options import MediaOptions
from insearch.media.picture import as_picture
from insearch.media.shots.table import Span
from insearch.models.runtime import Runtime
from insearch.native.features import Extractor, FeatureOptions

GPU = Batching(batch=4, at_once=12, on_gpu=True)
WAIT = 20


class Means:
    """A channel on a GPU that holds `room` pictures, whichever threads bring them."""

    takes_glimpses = False

    def __init__(self, room=1000):
        self.room, self.batches, self.on_gpu = room, [], []
        self.entered, self.go = threading.Event(), threading.Event()
        self.go.set()

    def extract(self, frames):
        mine = [object() for _ in frames.keyframes]
        self.on_gpu += mine
        try:
            self.entered.set()
            assert self.go.wait(WAIT)
            if len(self.on_gpu) > self.room:
                raise DeviceError("CUDA: out of memory")
            self.batches.append(len(frames.keyframes))
            return [pixels.mean() for pixels in frames.pixels]
        finally:
            for one in mine:
                self.on_gpu.remove(one)


def arrays(count):
    return [Source(str(k), str(k), decoded=Decoded(str(k), np.full((8, 8), k, np.uint8))) for k in range(count)]


def extracted(sources, channel, batching):
    events = Pipeline(MediaOptions(), batching).extract(sources, {"mean": channel})
    return [(source.name, event) for source, event in events if isinstance(event, Extracted)]


def held_up(channel, count, batching=GPU):
    """The results for pictures that all arrive while the GPU is busy."""
    channel.go.clear()
    extractors = Extractors({"mean": channel}, batching, Stopwatch())
    futures = [extractors.submit(Keyframe(0, k, None, as_picture(np.full((8, 8), k, np.uint8)))) for k in range(count)]
    assert channel.entered.wait(WAIT)
    channel.go.set()
    try:
        return [future.result(WAIT).features["mean"] for future in futures]
    finally:
        extractors.join()


def test_a_busy_gpu_gets_batches_and_the_cpu_one_picture_a_call(use_threads):
    use_threads(2)
    gpu, cpu = Means(), Means()
    assert held_up(gpu, 24) == list(range(24)) and max(gpu.batches) == 4
    assert held_up(cpu, 6, Batching.of("cpu", 1024)) == list(range(6)) and cpu.batches == [1] * 6


@pytest.mark.parametrize("room", [1, 3])
def test_all_threads_together_keep_to_what_fits(room):
    assert held_up(Means(room), 2 * room + 2, Batching(4, room, True)) == list(range(2 * room + 2))


def test_batches_are_sized_from_the_free_memory(shim, use_threads):
    use_threads(4)
    sizes = []
    for room in (0, 10 << 20, 20 << 20, 1 << 30):
        shim.leave(room)
        sizes.append(Batching.of(shim.device, 100).at_once)
    assert sizes == [1, 10, 20, 32]


def test_the_extractor_gives_the_same_on_a_nearly_full_gpu(shim, use_threads):
    use_threads(1)

    class Local(Means):
        def extract(self, frames):
            return [found.descriptors.tobytes() for found in extractor.extract(frames.pixels)]

    extractor = Extractor(FeatureOptions(count=20, enlarge_below=0), shim.device)
    sources = [Source(str(k), str(k), decoded=Decoded(str(k), footage.scene(k, 64, 48))) for k in range(6)]
    wanted = dict(extracted(sources, Local(), Batching(1, 1, False)))
    shim.leave(200_000)  # for one picture, and not for two
    assert dict(extracted(sources, Local(), Batching(4, 4, True))) == wanted
    shim.leave(20_000)
    with pytest.raises(DeviceError, match=r"64x48.* out of memory"):
        extracted(sources, Local(), Batching(4, 4, True))


def test_another_fault_of_the_gpu_is_not_tried_again():
    class Faulty(Means):
        def extract(self, frames):
            self.batches += frames.keyframes
            raise DeviceError("CUDA: an illegal memory access")

    channel = Faulty()
    with pytest.raises(DeviceError, match=r"^CUDA: an illegal"):
        extracted(arrays(1), channel, GPU)
    assert len(channel.batches) == 1


def test_a_full_gpu_ends_the_run_and_keeps_what_was_committed(tmp_path, monkeypatch, use_threads):
    use_threads(1)
    scenes.photos(tmp_path / "media", range(8))
    index = Index.open(tmp_path / "index", create=True, channels=["words"])
    extract, left = WordsChannel.extract, iter(range(6))

    def failing(self, frames):
        if any(next(left, None) is None for _ in frames.keyframes):
            raise DeviceError("CUDA: out of memory")
        return extract(self, frames)

    with monkeypatch.context() as patch:
        patch.setattr(Batching, "of", lambda *_: Batching(2, 2, True))
        patch.setattr("insearch.indexing.pipeline.GPU_COMMIT_KEYFRAMES", 2)
        patch.setattr(WordsChannel, "extract", failing)
        with pytest.raises(DeviceError, match="out of memory"):
            index.add(tmp_path / "media")
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("insearch")]
    kept = index.info()["files"]
    assert kept >= 1 and index.add(tmp_path / "media").files == 8 - kept
    assert scenes.confident(index.search(object=np.asarray(emblem(0)))) == ["2.jpg", "5.jpg"]


def test_an_index_made_in_batches_answers_the_same(tmp_path, monkeypatch):
    scenes.photos(tmp_path / "media", range(6))
    street(9, (200, 300)).save(tmp_path / "media" / "upright.png")
    write_video(tmp_path / "media" / "film.mp4", scenes.film([20, 21, 22], with_emblem=[21], frames=12))
    options, hits = {"scene.model": networks.backbone(tmp_path / "toy.onnx")}, []
    for name, batching in (("alone", Batching(1, 1, False)), ("batched", Batching(8, 8, True))):
        monkeypatch.setattr(Batching, "of", lambda *_, batching=batching: batching)
        index = Index.open(tmp_path / name, create=True, channels=["words", "scene"], options=options)
        assert set(index.add(tmp_path / "media").stages) >= {"reading", "words", "scene", "storing", "training"}
        hits.append({hit.shot: hit.score for hit in index.search(object=np.asarray(emblem(0)))})
    assert hits[1] == pytest.approx(hits[0], rel=1e-4) and len(hits[0]) == 10


def test_the_faces_of_a_batch_are_those_of_each_picture(tmp_path):
    channel = FacesChannel(FacesOptions(model=str(toy_faces.pack(tmp_path / "pack"))), Runtime("cpu"))
    red, green, blue = (64, 64, toy_faces.RED), (200, 96, toy_faces.GREEN), (96, 96, toy_faces.BLUE)
    drawn = [toy_faces.picture(*faces) for faces in ([red, green], [], [blue])]
    pictures = [*drawn[:2], toy_faces.picture(red, size=(160, 224)), drawn[2]]
    together = channel.extract(toy_faces.frames(*pictures))
    assert [len(seen["boxes"]) if seen else 0 for seen in together] == [2, 0, 1, 1]
    for picture, seen in zip(pictures, together, strict=True):
        (alone,) = channel.extract(toy_faces.frames(picture))
        assert (seen is None) == (alone is None)
        for column in seen or ():
            assert np.allclose(seen[column], alone[column], atol=1e-6)


def test_readers_wait_for_a_slow_commit_but_extraction_runs_a_commit_ahead(monkeypatch):
    monkeypatch.setattr("insearch.indexing.pipeline.COMMIT_KEYFRAMES", 20)
    enough, done = threading.Event(), itertools.count(1)

    class Counted(Means):
        def extract(self, frames):
            if next(done) > 20:
                enough.set()
            return super().extract(frames)

    events = Pipeline(MediaOptions(), Batching(1, 2, False)).extract(arrays(200), {"mean": Counted()})
    next(events)
    assert enough.wait(WAIT)
    events.close()
    assert next(done) < 30 + Batching.of("cpu", 1024).at_once


def test_a_repeated_keyframe_takes_the_features_and_keeps_its_time(tmp_path):
    still, changed = street(1, scenes.SIZE), street(1, scenes.SIZE)
    place(changed, emblem(0), (250, 150), 30)
    footage.write(tmp_path / "still.mp4", map(np.asarray, [still] * 30 + [changed] * 20), crf="0")
    spans = [Span(f"shot{k}", 10 * k, 10 * k + 9) for k in range(5)]
    channel = Means()
    found = [new for _, new in extracted([Source(str(tmp_path / "still.mp4"), "", spans=spans)], channel, GPU)]
    assert [int(new.time / 0.4 + 1e-6) for new in found] == [new.shot for new in found] == list(range(5))
    assert [new.features == found[0].features for new in found] == [True, True, True, False, False]
    assert sum(channel.batches) == 2


def test_a_slow_change_adds_up(tmp_path):
    pages = [Image.fromarray(footage.scene(0) // 2 + level) for level in range(7)]
    pages[0].save(tmp_path / "pages.tif", save_all=True, append_images=pages[1:])
    found = extracted([Source(str(tmp_path / "pages.tif"), "")], Means(), GPU)
    means = np.array([new.features["mean"] for _, new in found])
    assert (means - means[0]).round().tolist() == [0, 0, 0, 3, 3, 3, 6]


@pytest.mark.parametrize("seed", range(8))
def test_no_small_change_counts_as_a_repeat(seed):
    random = np.random.default_rng(seed)
    old = footage.scene(seed, 768, 576).clip(40, 200)
    noisy = old + random.integers(0, 2, old.shape, np.uint8)
    x, y = random.integers(0, 600), random.integers(0, 480)
    faint, face, tinted, captioned = old.copy(), old.copy(), old.copy(), Image.fromarray(old)
    faint[y : y + 94, x : x + 94] += 3
    face[y : y + 12, x : x + 12] += cv2.circle(np.zeros((12, 12, 3), np.uint8), (6, 6), 5, (6, 6, 6), -1)
    tinted[y : y + 12, x : x + 12, 2] += 4
    ImageDraw.Draw(captioned).text((x, y), "1", "white")
    assert repeats(as_picture(old), as_picture(noisy))
    for new in (faint, face, tinted, captioned, old[:-1]):
        assert not repeats(as_picture(old), as_picture(new))


def test_pictures_of_odd_shapes_pass_through_all_channels(tmp_path):
    (media := tmp_path / "media").mkdir()
    for width, height in ((1, 1), (2, 3), (9, 9), (30_000, 3), (2, 30_000), (5000, 40)):
        noise = np.random.default_rng(0).integers(0, 256, (-(-height // 2), -(-width // 200) + 1, 3), np.uint8)
        Image.fromarray(noise).resize((width, height), Image.Resampling.NEAREST).save(media / f"{width}.png")
    options = {
        "scene.model": networks.backbone(tmp_path / "toy.onnx"),
        "faces.model": toy_faces.pack(tmp_path / "pack"),
    }
    flat = [np.full(shape, 9, np.uint8) for shape in ((1, 1), (200, 300, 3), (1, 5000))]
    report = Index.open(tmp_path / "index", create=True, options=options).add([media, *flat])
    assert (report.files, report.skipped, report.missing) == (8, [], {}) and report.keyframes >= 6


def test_the_libraries_get_their_threads_back(tmp_path):
    before = cv2.getNumThreads()
    cv2.setNumThreads(3)
    during = []
    index = Index.open(tmp_path, create=True, channels=["words"])
    index.add(np.asarray(emblem(0)), progress=lambda *_: during.append(cv2.getNumThreads()))
    after = cv2.getNumThreads()
    cv2.setNumThreads(before)
    assert (set(during), after) == ({1}, 3) or before == after == 1
