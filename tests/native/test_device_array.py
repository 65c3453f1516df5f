"""Our arrays on the GPU and the kernels that work on them, against NumPy, Pillow and OpenCV."""

import numpy as np
import pytest

from insearch import DeviceError, InputError
from insearch.bench.pictures import drawn_picture
from insearch.channels.scene.codebook import TokenCodebook, as_bytes
from insearch.channels.words.codebook import Codebook
from insearch.common.progress import silent
from insearch.models import pictures
from insearch.native.device_array import all_finite, concatenate, upload
from insearch.native.features import Extractor, FeatureOptions

pytestmark = pytest.mark.parametrize("device", ["shim", "cuda"], indirect=True)


def differences(ours, theirs):
    ours, theirs = np.asarray(ours).astype(int), np.asarray(theirs)
    assert ours.shape == theirs.shape
    return np.abs(ours - theirs)


@pytest.mark.parametrize(("dtype", "width"), [(np.uint8, 7), (np.float32, 3), (np.float32, 8)])
def test_rows_move_as_numpys_do(device, dtype, width):
    random = np.random.default_rng(width)
    hosts = [random.integers(0, 256, (count, 5, width)).astype(dtype) for count in (3, 0, 4)]
    host, array = np.concatenate(hosts), concatenate(upload(device, [one[:, ::-1] for one in hosts]))
    array = array.take([4, 3, 2, 1, 0], 1)
    for view in (lambda a: a, lambda a: a[2:5], lambda a: a[-1], lambda a: a[6:2], lambda a: a[1:].reshape(-1, width)):
        np.testing.assert_array_equal(np.asarray(view(array)), view(host))
    for axis in range(3):
        for rows in (random.integers(host.shape[axis], size=9), np.empty(0, int)):
            np.testing.assert_array_equal(np.asarray(array.take(rows, axis)), host.take(rows, axis))
    assert set(np.asarray(array.take([0, -1], 0, 9))[1].tobytes()) == {9}
    for wrong in (lambda: array.take([7], 0), lambda: array[::2], lambda: array.reshape(-1, 11)):
        with pytest.raises(InputError):
            wrong()


def test_one_value_that_isnt_finite_is_found(device):
    for value, finite in ((3e38, True), (np.inf, False), (np.nan, False)):
        assert all_finite(upload(device, [np.zeros(300, "f"), np.float32([1] * 700 + [value])])) == finite


@pytest.mark.parametrize(
    ("method", "size"),
    [("bicubic", (28, 14)), ("bicubic", (98, 70)), ("bicubic", (1, 3)), ("area", (23, 17)), ("linear", (96, 72))],
)
def test_resizing_is_that_of_the_cpu(device, method, size):
    noise = np.random.default_rng(0).integers(0, 256, (39, 57, 3), np.uint8)
    given = [drawn_picture(1, (64, 48)), noise]
    found = differences(pictures.resized(upload(device, given), size, method), pictures.resized(given, size, method))
    assert found.max() <= 1 and found.mean() < 0.2


def test_a_picture_is_turned(device):
    picture = drawn_picture(1, (12, 9))
    for quarters in (1, 2, 3):
        np.testing.assert_array_equal(
            pictures.rotated(*upload(device, [picture]), quarters), np.rot90(picture, quarters)
        )


def test_cut_outs_are_those_of_the_cpu(device):
    random, given = np.random.default_rng(0), [drawn_picture(2, (160, 120)), drawn_picture(3, (90, 130))]
    scales = np.exp(random.uniform(-1.5, 2, 60) + 1j * random.uniform(0, 7, 60))
    shifts = random.uniform(-20, 150, (60, 2)).view(complex)[:, 0] - scales * (8 + 8j)
    scales[0], shifts[1] = 1e9, -1e7
    cuts = random.integers(2, size=60), scales, shifts, 16
    found = differences(pictures.cut_outs(upload(device, given), *cuts), pictures.cut_outs(given, *cuts))
    assert found.max() <= 8 and found.mean() < 0.2  # Before 5.0, OpenCV rounds places to a 32nd of a pixel.


@pytest.mark.parametrize(
    "ways", [{}, {"margin": 3, "step": 8, "bgr": True}, {"mirrored": True, "divisor": 9, "offset": -1}]
)
def test_planes_are_those_of_the_cpu(device, ways):
    given = np.random.default_rng(0).integers(0, 256, (3, 9, 13, 3), np.uint8)
    for batch in (upload(device, given), upload(device, [given])[0]):
        np.testing.assert_allclose(pictures.planes(batch, **ways), pictures.planes(given, **ways), atol=1e-5)


def test_pictures_of_several_sizes_share_a_canvas(device):
    given = [drawn_picture(0, (20, 17)), drawn_picture(1, (25, 28))]
    wanted = np.concatenate([pictures.planes([one], margin=2, step=16) for one in given])
    for batch in (given, upload(device, given)):
        np.testing.assert_array_equal(pictures.planes(batch, margin=2, step=16), wanted)


def test_a_gpu_that_resamples_wrongly_is_refused(device, monkeypatch):
    pictures.self_check(device)
    cut = device.module.cut_out
    monkeypatch.setattr(device.module, "cut_out", lambda *given: cut(*given[:3], given[3] + 1, given[4]))
    with pytest.raises(DeviceError, match="resamples"):
        pictures.self_check(device)


def test_descriptors_stay_and_are_coded_there(device):
    given = [drawn_picture(4, (64, 48)), np.zeros((20, 30, 3), np.uint8), drawn_picture(5, (50, 60))]
    extractor = Extractor(FeatureOptions(count=15, enlarge_below=0), device)
    wanted = extractor.extract(given)
    frames, descriptors = extractor.extract_in_place(upload(device, given))
    assert list(map(len, descriptors)) == list(map(len, wanted)) and len(descriptors[0]) and not len(descriptors[1])
    np.testing.assert_array_equal(frames, np.concatenate([one.frames for one in wanted]))
    host = np.concatenate([one.descriptors for one in wanted])
    np.testing.assert_array_equal(descriptors := concatenate(descriptors), host)
    arrays = Codebook.train(host, 5, 1, "cpu", silent).arrays()
    coded = Codebook.from_arrays(arrays, device).encode(descriptors, 2)
    np.testing.assert_equal(coded, Codebook.from_arrays(arrays, "cpu").encode(host, 2))


@pytest.mark.parametrize("depth", [40, 150])
def test_tokens_are_coded_as_on_the_cpu(device, depth):
    tokens = np.random.default_rng(0).normal(1, 2, (403, depth)).astype(np.float32)
    tokens[7] = 0
    host = as_bytes(tokens)
    assert differences(as_bytes(upload(device, [tokens[:43]])[0]), host[:43]).mean() < 1e-3
    ours = TokenCodebook.train(host, 6, 1, "cpu", silent)
    theirs = TokenCodebook.from_arrays(ours.arrays(), device)
    (words, signatures), wanted = theirs.encode(upload(device, [host[:43]])[0], 1), ours.encode(host[:43], 1)
    assert (words == wanted[0]).mean() > 0.95 and np.unpackbits(signatures ^ wanted[1]).mean() < 1e-3
    assert len(set(words[:, 0])) > 2
