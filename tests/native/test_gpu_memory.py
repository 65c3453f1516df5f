"""What stays on the GPU, what is streamed, and what happens when its memory runs out."""

import gc

import numpy as np
import pytest
from retrieval.test_vectors import add_file, running_on, writer  # noqa: F401

from insearch import DeviceError, InputError, InvertedIndex, KnnGraph, Probes, SignedIndex, Vocabulary
from insearch.channels.words.codebook import Codebook
from insearch.channels.words.probes import probes_of
from insearch.native.dense import DenseSegment, DenseTable
from insearch.native.device import CPU, resident_share
from insearch.native.features import Extractor, FeatureOptions
from insearch.native.signed import SignedGroup, Signer, selective_kernel
from insearch.retrieval.postings.raw import Sample
from insearch.retrieval.postings.reader import Postings
from insearch.retrieval.vectors import Vectors
from insearch.store.reader import reading

SEGMENTS, FEATURES = 4, 3000


def signed_segments(device):
    random = np.random.default_rng(0)
    return [
        SignedIndex(
            np.arange(0, FEATURES + 1, 100),
            random.integers(100, size=FEATURES),
            random.integers(256, size=(FEATURES, 16), dtype=np.uint8),
            np.arange(FEATURES),
            device=device,
        )
        for _ in range(SEGMENTS)
    ]


def some_probes(count):
    random = np.random.default_rng(1)
    signatures = random.integers(256, size=(count, 16), dtype=np.uint8)
    return Probes(random.integers(110, size=count), signatures, random.random(count), selective_kernel(60, 1))


@pytest.mark.parametrize(("room", "resident"), [(10**6, 4), (170_000, 2), (25_000, 0)])
def test_postings_stay_as_far_as_they_fit(shim, use_threads, room, resident):
    use_threads(1)  # two segments that are streamed at once may not fit
    probes, documents = some_probes(90), np.arange(0, 120, 7)
    wanted, group = SignedGroup(signed_segments(CPU)), SignedGroup(signed_segments(shim.device))
    shim.leave(room)
    np.testing.assert_allclose(group.score(probes), wanted.score(probes), rtol=1e-5)
    assert group.resident == resident and (shim.refusals > 0) == (resident == 0)
    np.testing.assert_array_equal(group.frequencies(probes.words), wanted.frequencies(probes.words))
    assert all(map(np.array_equal, group.match(probes, documents), wanted.match(probes, documents)))


def test_resident_segments_are_scored_with_one_wait_and_streamed_ones_send_only_their_lists(shim):
    group, probes = SignedGroup(signed_segments(shim.device)), some_probes(5)
    assert group.resident == SEGMENTS
    shim.count_afresh()
    group.score(probes)
    assert shim.waits == 1 and shim.uploaded < 1000
    del group
    shim.leave(30_000)
    SignedGroup(signed_segments(shim.device)).score(probes)
    assert 1000 < shim.uploaded < SEGMENTS * FEATURES * 18 / 10


def test_a_streamed_segment_moves_in_once_there_is_room(shim):
    segments = signed_segments(shim.device)
    shim.leave(170_000)
    before = shim.used
    assert SignedGroup(segments).resident == 2
    del segments[:2]
    gc.collect()
    assert shim.used == before and SignedGroup(segments).resident == 2


@pytest.mark.parametrize(("room", "resident"), [(10**6, 3), (25_000, 2), (2000, 1)])
def test_vectors_stay_as_far_as_they_fit(shim, room, resident):
    random = np.random.default_rng(0)
    parts = [(random.integers(-127, 128, (n, 40), np.int8), random.random(n, np.float32)) for n in (300, 1, 300)]
    queries = random.standard_normal((3, 40))
    wanted, table = (DenseTable([DenseSegment(*part, one) for part in parts], one) for one in (CPU, shim.device))
    shim.leave(room)
    np.testing.assert_array_equal(table.products(queries), wanted.products(queries))
    assert table.resident == resident


def test_with_no_share_everything_is_streamed(device):
    if device is CPU:
        pytest.skip("it needs a GPU")
    random, probes = np.random.default_rng(0), some_probes(30)
    part, queries = (random.integers(-127, 128, (90, 40), np.int8), random.random(90, np.float32)), np.ones((2, 40))
    groups = [SignedGroup(signed_segments(one)) for one in (CPU, device)]
    tables = [DenseTable([DenseSegment(*part, one)] * 2, one) for one in (CPU, device)]
    device.module.set_resident_share(0)
    try:
        assert groups[1].resident == tables[1].resident == 0
    finally:
        device.module.set_resident_share(resident_share())
    np.testing.assert_allclose(*(group.score(probes) for group in groups), rtol=1e-5)
    np.testing.assert_array_equal(*(table.products(queries) for table in tables))


@pytest.mark.parametrize("text", ["half", "1.5", "nan"])
def test_a_bad_share_is_named(monkeypatch, text):
    monkeypatch.setenv("INSEARCH_GPU_SHARE", text)
    with pytest.raises(InputError, match="INSEARCH_GPU_SHARE must be a number from 0 to 1"):
        resident_share()


def test_a_new_reader_uploads_only_new_vectors(shim, writer):  # noqa: F811
    runtime = running_on(shim.device)
    add_file(writer, "a", np.ones((400, 64)))
    reader = Vectors(writer.storage("test"), runtime)
    reader.cosines(np.ones((1, 64)))
    assert shim.uploaded > 400 * 64
    add_file(writer, "b", np.ones((10, 64)))
    shim.count_afresh()
    reader = Vectors(writer.storage("test"), runtime)
    np.testing.assert_allclose(reader.cosines(np.ones((1, 64))), np.full((410, 1), 8), rtol=1e-3)
    assert 10 * 64 < shim.uploaded < 30 * 64


def test_a_new_reader_of_postings_uploads_no_segment_again(shim, collection):
    with reading(collection.index.folder) as store:
        runtime, uploads = running_on(shim.device), []
        for _ in range(2):
            shim.count_afresh()
            postings = Postings(store.storage("words"), Codebook, runtime)
            (query,) = probes_of(postings, [Sample(np.full((1, 128), 40, np.uint8), np.zeros(1, np.uint32))], 1)
            scores = postings.scores(query.scoring)
            uploads.append(shim.uploaded)
    assert len(scores) == len(postings) and uploads[0] > 100_000 and uploads[1] < uploads[0] / 100


def assignment(device):
    descriptors = np.random.default_rng(0).integers(0, 256, (400, 32), np.uint8)
    vocabulary = Vocabulary(descriptors[100:], device=device)
    return lambda: vocabulary.assign(descriptors[:100])[0], 20_000


def signing(device):
    random = np.random.default_rng(0)
    descriptors, words = random.integers(0, 256, (100, 32), np.uint8), random.integers(0, 9, (100, 2), np.uint32)
    signer = Signer(descriptors[:9], random.integers(-99, 99, (128, 32), np.int16), device)
    return lambda: signer.sign(descriptors, words), 2000


def tf_idf(device):
    counts = (np.random.default_rng(0).random((2000, 20)) < 0.2).astype(np.float32)
    index = InvertedIndex(counts, device=device)
    return lambda: index.search(counts[:4], 1)[1].round(4), 45_000


def graph(device):
    vectors = np.random.default_rng(0).standard_normal((140, 8))
    return lambda: KnnGraph(vectors, 3, device=device).neighbours()[0], 2_500_000


def extraction(device):
    picture = np.random.default_rng(0).integers(0, 256, (10, 12), np.uint8).repeat(4, 0).repeat(4, 1)
    extractor = Extractor(FeatureOptions(count=5, enlarge_below=0), device)
    return lambda: [one.descriptors for one in extractor.extract([picture] * 3)], 150_000


@pytest.mark.parametrize("kernel", [assignment, signing, tf_idf, graph, extraction])
def test_a_batch_shrinks_until_it_fits_and_then_the_error_is_clear(shim, kernel):
    call, room = kernel(shim.device)
    wanted = call()
    shim.leave(room)
    before = shim.used
    np.testing.assert_array_equal(call(), wanted)
    assert shim.refusals > 0
    shim.leave(50)
    with pytest.raises(DeviceError, match="out of memory; free some of it or use device cpu"):
        call()
    assert shim.used == before
