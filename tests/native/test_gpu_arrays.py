"""The kernel classes with torch's and CuPy's arrays. The reference is the same call with NumPy's."""

import contextlib
import sys
from types import SimpleNamespace

import gpus
import numpy as np
import pytest
import scipy.sparse

from insearch import DeviceError, InputError, InvertedIndex, KnnGraph, Probes, SignedIndex, Vocabulary
from insearch.native import vectors
from insearch.native.checks import numeric
from insearch.native.device import CPU, gpu
from insearch.native.features import Extractor, FeatureOptions
from insearch.native.libraries import Torch
from insearch.native.signed import selective_kernel

RANDOM = np.random.default_rng(0)
DESCRIPTORS = RANDOM.integers(0, 256, (500, 32), np.uint8)
PICTURE = RANDOM.integers(0, 256, (10, 12, 3), np.uint8).repeat(5, 0).repeat(5, 1)
FEW = FeatureOptions(count=12, enlarge_below=0)


@pytest.fixture
def cupy(shim, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", fake := gpus.FakeCupy(shim))
    return fake


def real_gpu(request):
    try:
        return gpu()
    except DeviceError as error:
        if request.config.getoption("--require-gpu"):
            raise
        pytest.skip(str(error))


@contextlib.contextmanager
def torch_library(place):
    torch = pytest.importorskip("torch")
    if place == "cuda" and not torch.cuda.is_available():
        pytest.skip("torch sees no GPU")

    def put(values):
        """On a GPU, the values arrive late in a stream of the caller's own."""
        source = torch.from_numpy(values.copy()).to(place)
        tensor = torch.zeros_like(source)
        if place == "cuda":
            torch.cuda._sleep(20_000_000)
        return tensor.copy_(source)

    def get(tensor):
        assert isinstance(tensor, torch.Tensor) and tensor.device.type == place
        return tensor.cpu().numpy()

    with torch.cuda.stream(torch.cuda.Stream()) if place == "cuda" else contextlib.nullcontext():
        yield put, get


@contextlib.contextmanager
def cupy_library():
    cupy = pytest.importorskip("cupy")
    busy = cupy.zeros(1 << 28, cupy.uint8)

    def put(values):
        source, array = cupy.asarray(values), cupy.zeros(values.shape, values.dtype)
        for _ in range(20):
            busy.fill(0)
        array[...] = source
        return array

    with cupy.cuda.Stream(non_blocking=True):
        yield put, cupy.ndarray.get


@pytest.fixture(params=["fake-shim", "fake-cpu", "torch-cpu", "torch-shim", "torch-cuda", "cupy-cuda"])
def caller(request, monkeypatch):
    """A library with `put` and `get` for its arrays, and the device that they are given to."""
    name, place = request.param.split("-")
    device = {"cpu": lambda: CPU, "shim": lambda: request.getfixturevalue("shim").device}.get(place)
    device = device() if device else real_gpu(request)
    if request.param == "torch-shim":  # tensors on the CPU, which claim to be on the GPU
        tensor = pytest.importorskip("torch").Tensor
        export = tensor.__dlpack__
        monkeypatch.setattr(tensor, "__dlpack__", lambda self, stream: gpus.on_gpu(export(self)))
        monkeypatch.setattr(Torch, "gpu", property(lambda _: 0, lambda *_: None))
    if name == "fake":
        library = contextlib.nullcontext((request.getfixturevalue("cupy").asarray, gpus.FakeArray.get))
    else:
        library = cupy_library() if name == "cupy" else torch_library("cuda" if place == "cuda" else "cpu")
    with library as (put, get):
        yield SimpleNamespace(put=put, get=get, device=device)


def assert_same(caller, got, wanted):
    for one, other in zip(got, wanted, strict=True):
        np.testing.assert_array_equal(caller.get(one), other, strict=True)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64, np.float16, np.int64])
def test_assignment(caller, dtype, monkeypatch):
    monkeypatch.setattr(vectors, "CHUNK_BYTES", 32 * 28)
    vocabulary, descriptors = Vocabulary(caller.put(DESCRIPTORS[40:]), device=caller.device), DESCRIPTORS.astype(dtype)
    np.testing.assert_array_equal(vocabulary.centroids, DESCRIPTORS[40:])
    for rows in (slice(40), slice(3, 40, 3), slice(0)):
        assert_same(
            caller, vocabulary.assign(caller.put(descriptors)[rows], 2), vocabulary.assign(descriptors[rows], 2)
        )


def test_training(caller):
    given = (caller.put(DESCRIPTORS[:60]), DESCRIPTORS[:60])
    got, wanted = (Vocabulary.train(one, 4, iterations=2, device=caller.device) for one in given)
    np.testing.assert_array_equal(got.centroids, wanted.centroids)


@pytest.mark.parametrize(
    ("dtype", "scale"), [(np.float32, 1), (np.float64, 1e-200), (np.float64, 1e200), (np.int8, 30)]
)
def test_the_graph(caller, dtype, scale):
    points = (np.random.default_rng(1).standard_normal((40, 74)) * scale).astype(dtype)
    points[3] = 0
    got, wanted = (KnnGraph(one[:, ::2], 4, device=caller.device) for one in (caller.put(points), points))
    np.testing.assert_array_equal(caller.get(got.neighbours()[0]), wanted.neighbours()[0])
    np.testing.assert_allclose(caller.get(got.neighbours()[1]), wanted.neighbours()[1], rtol=1e-5)
    scores = np.linspace(0, 1, 40)
    np.testing.assert_allclose(caller.get(got.propagate(caller.put(scores), 0.2)), wanted.propagate(scores, 0.2), 1e-5)


def test_the_inverted_index(caller):
    counts = (DESCRIPTORS[:60] > 200).astype(np.float32)
    index = InvertedIndex(caller.put(counts), device=caller.device)
    for queries in (counts[:2], counts[5]):
        wanted = InvertedIndex(counts, device=caller.device).search(queries, 5)
        assert_same(caller, index.search(caller.put(queries), 5), wanted)


def test_the_signed_index(caller):
    words, signatures = np.arange(100) % 7, DESCRIPTORS[:100, :16]
    stored, probes = (np.arange(0, 101, 20), words, signatures, words), (words[:9], signatures[:9], np.ones(9))
    kernel = selective_kernel(60, 1)
    got, asked = SignedIndex(*map(caller.put, stored), device=caller.device), Probes(*map(caller.put, probes), kernel)
    wanted, plain = SignedIndex(*stored, device=caller.device), Probes(*probes, kernel)
    assert_same(caller, [got.score(asked)], [wanted.score(plain)])
    assert_same(caller, got.match(asked, caller.put(np.array([4, 0]))), wanted.match(plain, [4, 0]))
    assert_same(caller, [got.frequencies(caller.put(words))], [wanted.frequencies(words)])


@pytest.mark.parametrize("detector", ["hessian", "mser"])
def test_extraction(caller, detector):
    extractor = Extractor(FeatureOptions(detector, count=12, enlarge_below=0), caller.device)
    got = extractor.extract([caller.put(PICTURE), PICTURE[:30], caller.put(PICTURE)[5:, :, 1]])
    wanted = extractor.extract([PICTURE, PICTURE[:30], PICTURE[5:, :, 1]])
    assert len(wanted[0]) and np.array_equal(got[1].descriptors, wanted[1].descriptors)
    for i in (0, 2):
        assert_same(caller, (got[i].frames, got[i].descriptors), (wanted[i].frames, wanted[i].descriptors))
    described = extractor.describe(caller.put(PICTURE), got[0].frames)
    assert_same(caller, [described], [extractor.describe(PICTURE, wanted[0].frames)])


def test_bad_arrays_are_named(caller):
    vocabulary, extractor = Vocabulary(DESCRIPTORS[:9], device=caller.device), Extractor(FEW, caller.device)
    for call, values, message in [
        (vocabulary.assign, np.full((2, 32), np.nan, np.float32), "NaN"),
        (vocabulary.assign, np.full((2, 32), 1e20), "scale them down"),
        (vocabulary.assign, np.ones((2, 31)), r"shape \(any, 32\)"),
        (vocabulary.assign, np.ones((2, 32), np.complex64), "real numbers"),
        (lambda one: KnnGraph(one, device=caller.device), np.full((3, 2), np.inf), "NaN or infinity"),
        (lambda one: extractor.extract([one]), np.ones((9, 9), np.float32), "must be uint8"),
        (extractor.extract, PICTURE, "must be a list"),
    ]:
        with pytest.raises(InputError, match=message):
            call(caller.put(values))


def test_large_arrays_never_leave_the_gpu(shim, cupy):
    vocabulary, extractor = Vocabulary(DESCRIPTORS[:300], device=shim.device), Extractor(FEW, shim.device)
    shim.count_afresh()
    vocabulary.assign(cupy.asarray(DESCRIPTORS[:20]))
    assert shim.uploaded == shim.downloaded == 0
    extractor.extract([cupy.asarray(PICTURE)])
    assert shim.uploaded < PICTURE.nbytes / 2
    shim.count_afresh()
    KnnGraph(cupy.asarray(points := RANDOM.random((20, 400), np.float32)), 2, device=shim.device)
    assert shim.uploaded + shim.downloaded < points.nbytes / 8 and cupy.fetched == 0
    assert len(cupy.behind) == 1


def test_another_gpu_is_refused(shim, cupy):
    with pytest.raises(InputError, match="descriptors is on GPU 1"):
        Vocabulary(DESCRIPTORS[:9], device=shim.device).assign(cupy.asarray(DESCRIPTORS, number=1))


def test_the_bindings_refuse_strides(shim, cupy):
    with pytest.raises(InputError, match="C-contiguous"):
        shim.device.module.BorrowedArray(cupy.asarray(DESCRIPTORS)[:, ::2])


def test_tensors_of_every_kind():
    torch = pytest.importorskip("torch")
    tensor = torch.from_numpy(DESCRIPTORS[:20]).float().requires_grad_()
    assert numeric("values", tensor, None, None).ctypes.data == tensor.data_ptr()
    vocabulary = Vocabulary(tensor, device="cpu")
    assert vocabulary.assign(tensor.bfloat16())[0][:, 0].tolist() == list(range(20))
    for unreadable in (tensor.to("meta"), tensor.detach().to_sparse()):
        with pytest.raises(InputError, match="descriptors must be an array"):
            vocabulary.assign(unreadable)


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("kind", ["torch-cpu", "torch-cuda", "cupy-cuda"])
def test_sparse_queries(request, kind):
    name, place = kind.split("-")
    counts = scipy.sparse.csr_matrix((DESCRIPTORS[:60] > 200).astype(np.float32))
    index = InvertedIndex(counts, device=real_gpu(request) if place == "cuda" else CPU)
    if name == "cupy":
        given = [pytest.importorskip("cupyx.scipy.sparse").csr_matrix(counts[:3])]
    else:
        with torch_library(place) as (put, _):
            dense = put(counts[:3].toarray()).cpu().to(place)
        given = [dense.to_sparse(), dense.to_sparse_csr()]
    for queries in given:
        found = index.search(queries, 4)[0]
        assert type(found).__module__.startswith(name) and found.tolist() == index.search(counts[:3], 4)[0].tolist()
