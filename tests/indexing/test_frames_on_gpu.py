"""The default channels on frames that stay on the GPU: what they give, and what crosses to and from it."""

import contextlib
import logging

import gpus
import numpy as np
import pytest
import toy_faces

from insearch import Index
from insearch.bench.pictures import drawn_picture
from insearch.bench.weights import write_random_dinov2
from insearch.indexing.batches import Batching, Extractors
from insearch.indexing.stopwatch import Stopwatch
from insearch.media.events import Keyframe
from insearch.media.picture import as_picture
from insearch.native.device_array import DeviceArray, upload
from insearch.native.features import Extractor, FeatureOptions

pytest.importorskip("torch")

CHANNELS = ["words", "scene", "faces"]
FEATURES, WIDTH = 30, 128


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return {
        "inference.backend": "torch",
        "inference.precision": "fp32",
        "words.features.count": FEATURES,
        "words.features.enlarge_below": 0,
        "words.features.upright": True,
        "scene.tokens": 20,
        "scene.model": write_random_dinov2(folder / "scene.safetensors", WIDTH, layers=1, grid=4),
        "faces.model": toy_faces.pack(folder / "pack"),
    }


@pytest.fixture(params=["shim", "cuda"])
def any_gpu(request, options):
    """Makes device `cuda` the shim, or requires a real one."""
    if request.param == "shim":
        with gpus.standing_in(request.getfixturevalue("shim").device):
            yield
        return
    if not request.config.getoption("--require-gpu") and Batching.of("auto", 1024).home is None:
        pytest.skip("there is no GPU")
    yield


def pictures():
    """Two with a face, one of another shape, and one without features."""
    drawn = [drawn_picture(seed, size) // 3 for seed, size in enumerate([(96, 80), (96, 80), (64, 96)])]
    drawn[0][12:68, 20:76], drawn[1][20:76, 12:68] = toy_faces.RED, toy_faces.GREEN
    return [*drawn, np.full((80, 96, 3), 40, np.uint8)]


def channels_of(folder, options, device, names=CHANNELS):
    own = {key: value for key, value in options.items() if key.startswith(("inference", *names))}
    return Index.open(folder, create=True, channels=names, options=own, device=device)._channels.chosen


def extracted(channels, device, given):
    extractors = Extractors(channels, Batching.of(device, 96), Stopwatch())
    with contextlib.ExitStack() as stack:
        stack.callback(extractors.join)
        with extractors._lock:  # so that they make one batch
            futures = [extractors.submit(Keyframe(0, 0, None, as_picture(pixels))) for pixels in given]
        return [future.result().features for future in futures]


def test_each_channel_gives_what_it_does_on_the_cpu(tmp_path, options, any_gpu):
    ours, theirs = (extracted(channels_of(tmp_path / on, options, on), on, pictures()) for on in ("cuda", "cpu"))
    assert [bool(one["faces"]) for one in ours] == [True, True, False, False]
    for got, wanted in zip(ours, theirs, strict=True):
        for own, other, limit in ((got["words"], wanted["words"], 0.5), (got["scene"][0], wanted["scene"][0], 0.2)):
            assert isinstance(own.descriptors, DeviceArray) and own.descriptors.shape == other.descriptors.shape
            assert np.abs(np.asarray(own.descriptors, int) - other.descriptors).sum() <= limit * other.descriptors.size
            assert (own.positions != other.positions).sum() <= 1
        np.testing.assert_allclose(got["scene"][1], wanted["scene"][1], atol=0.02)
        for column in wanted["faces"] or ():
            np.testing.assert_allclose(got["faces"][column], wanted["faces"][column], atol=0.01)


def test_an_index_made_on_the_gpu_answers_as_the_cpus(tmp_path, options, any_gpu):
    scores, given = {}, pictures()
    for device in ("cuda", "cpu"):
        Index.open(tmp_path / device, create=True, channels=CHANNELS, options=options, device=device).add(given)
        index = Index.open(tmp_path / device, device="cpu")
        scores[device] = [
            index.search(object=given[2])[0],
            index.search(person=toy_faces.picture((96, 96, toy_faces.GREEN)))[0],
        ]
    for got, wanted in zip(*scores.values(), strict=True):
        assert got.shot == wanted.shot and got.score == pytest.approx(wanted.score, rel=0.1)
        assert got.box == pytest.approx(wanted.box, abs=3)


def test_pixels_go_up_once_and_only_postings_and_vectors_come_back(tmp_path, options, shim, monkeypatch):
    frozen = options | {"words.vocabulary.freeze": 1, "scene.vocabulary.freeze": 1}
    given = [np.roll(pictures()[0], step, 1) for step in range(0, 24, 8)]
    Index.open(tmp_path, create=True, channels=CHANNELS, options=frozen, device="cpu").add(pictures())
    monkeypatch.setattr("insearch.indexing.pipeline.GPU_COMMIT_KEYFRAMES", 1)
    module, ups, downs, codebooks = shim.device.module, [], [], []
    with gpus.standing_in(shim.device):
        index = Index.open(tmp_path, device="cuda")
        index.add(given[0])  # starts everything
        for name, log in (("upload", ups), ("download", downs), ("Forest", codebooks)):
            real = getattr(module, name)
            monkeypatch.setattr(module, name, lambda *all, real=real, log=log: (log.append(all), real(*all))[1])
        for name in ("torch.Tensor.numpy", "torch.tensor"):
            monkeypatch.setattr(name, lambda *_: pytest.fail("a network's input or output crossed"))
        assert index.add(given).keyframes == 3
    assert sum(one.shape == given[0].shape for arrays, _ in ups for one in arrays) == 3
    assert len(codebooks) == 2  # for three commits
    # Words and signatures; each picture's vector; and the faces' scores, boxes, landmarks and vectors.
    kinds = {("int32", 1), ("uint32", 4), ("float32", WIDTH), *(("float32", width) for width in (1, 4, 10, 512))}
    assert {(host.dtype.name, host.shape[-1]) for _, host in downs} == kinds
    assert sum(host.size for _, host in downs if host.shape[-1] == WIDTH) == 3 * WIDTH


def test_local_features_in_place_spare_the_copies_of_pixels_and_descriptors(shim):
    extractor, picture = Extractor(FeatureOptions(count=FEATURES, enlarge_below=0), shim.device), pictures()[2]
    uploaded = upload(shim.device, [picture])
    shim.count_afresh()
    (found,) = extractor.extract([picture])
    wanted = shim.uploaded - picture.nbytes, shim.downloaded - found.descriptors.nbytes
    shim.count_afresh()
    extractor.extract_in_place(uploaded)
    assert (shim.uploaded, shim.downloaded) == wanted and len(found)


def test_frames_stay_on_the_host_once_the_gpu_is_full(tmp_path, options, shim, caplog):
    with gpus.standing_in(shim.device):
        channels, given = channels_of(tmp_path, options, "cuda", ["words"]), pictures()[:1] * 4
        wanted = extracted(channels, "cuda", given[:1])[0]["words"]
        batching = Batching.of("cuda", 96)
        shim.leave(430_000)  # for one picture's pyramid, but not beside the four pictures
        with pytest.MonkeyPatch.context() as patch, caplog.at_level(logging.WARNING):
            patch.setattr(Batching, "of", lambda *_: batching)
            found = extracted(channels, "cuda", given)
    assert "frames stay on the host" in caplog.text
    for one in found:
        np.testing.assert_array_equal(one["words"].descriptors, wanted.descriptors)
