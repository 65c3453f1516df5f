from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp

from insearch.errors import DeviceError, InputError, StoreError
from insearch.native.arrayfile import save_arrays
from insearch.native.device import CPU, Device
from insearch.native.inverted import InvertedIndex, Statistics, self_check


def cosines(counts, queries, collection=None):
    """The score of every document for every query, in float64."""
    counts, queries = sp.csr_array(counts, dtype=float, copy=True), sp.csr_array(queries, dtype=float, copy=True)
    collection = counts if collection is None else collection
    frequencies = (collection > 0).sum(axis=0)
    idf = np.where(frequencies > 0, np.log(collection.shape[0] / np.maximum(frequencies, 1)), 0)

    def unit(rows):
        rows = rows @ sp.diags_array(idf)
        norms = np.sqrt(rows.power(2).sum(axis=1))
        return sp.diags_array(1 / np.where(norms > 0, norms, 1)) @ rows

    return (unit(queries) @ unit(counts).T).toarray()


def assert_best(result, expected, k):
    documents, scores = result
    assert documents.shape == scores.shape == (len(expected), k)
    for found, got, truth in zip(documents, scores, expected, strict=True):
        matches = min(k, np.count_nonzero(truth))
        assert (found[matches:] == -1).all() and not got[matches:].any()
        found, got = found[:matches], got[:matches]
        assert len(set(found)) == matches and (found >= 0).all() and (got > 0).all()
        np.testing.assert_allclose(got, truth[found], rtol=1e-5, atol=1e-7)
        np.testing.assert_allclose(got, -np.sort(-truth)[:matches], rtol=1e-5, atol=1e-7)
        assert ((np.diff(got) < 0) | (np.diff(got) == 0) & (np.diff(found) > 0)).all()


def assert_same(result, expected):
    np.testing.assert_array_equal(result[0], expected[0])
    np.testing.assert_array_equal(result[1], expected[1])


def bags(seed, rows, words, length, skew=1.0, values=None):
    """Rows of up to `length` unsorted words, with duplicates. A larger `skew` favours the first words."""
    random = np.random.default_rng(seed)
    starts = np.concatenate([[0], np.cumsum(random.integers(0, length + 1, rows))])
    columns = (words * random.random(starts[-1]) ** skew).astype(np.int64)
    data = values(random, starts[-1]) if values else np.ones(starts[-1], np.int32)
    return sp.csr_array((data, columns, starts), shape=(rows, words))


def any_size(random, size):
    return 1 << random.integers(0, 40, size)


def fractions(random, size):
    return random.random(size) * (random.random(size) < 0.9)


CASES = {
    "short runs in two tiles": (70_000, 3000, 6, 1, None),
    "long runs in small tiles": (9000, 100, 20, 1, None),
    "dense, long and short runs": (70_000, 5000, 8, 8, None),
    "every word in most documents": (5000, 7, 30, 1, None),
    "a few documents over a million words": (37, 1_000_000, 500, 4, None),
    "huge counts": (3000, 400, 10, 4, any_size),
    "fractions and explicit zeros": (3000, 400, 10, 4, fractions),
}


@pytest.mark.parametrize("case", CASES)
def test_search_finds_the_best_documents(device, case):
    rows, words, length, skew, values = CASES[case]
    counts = bags(1, rows, words, length, skew, values)
    queries = sp.vstack([bags(2, 2, words, 60, skew, fractions), counts[[rows - 1]]])
    assert_best(InvertedIndex(counts, device=device).search(queries, 40), cosines(counts, queries), 40)


@pytest.mark.parametrize("seed", range(5))
def test_random_shapes(device, seed):
    random = np.random.default_rng(seed)
    rows, words, length, k = (int(2 ** random.uniform(0, most)) for most in (14, 14, 5, 12))
    counts, queries = bags(seed, rows, words, length, 3), bags(seed + 100, 1, words, 3000, 3)
    assert_best(InvertedIndex(counts, device=device).search(queries, k), cosines(counts, queries), k)


def test_every_width_of_field(device):
    """Word w has counts up to 2^w, once in a dense run and once in a sparse one."""
    random = np.random.default_rng(3)
    counts = random.integers(1, 2 ** np.tile(np.arange(27), 2) + 1, (600, 54))
    counts *= random.random(counts.shape) < np.repeat([0.6, 0.1], 27)
    query = 0.5 ** np.tile(np.arange(27), 2)
    documents, scores = InvertedIndex(counts, device=device).search(query, 600)
    assert_best((documents, scores), cosines(counts, query[None]), 600)
    if device is CPU:
        np.testing.assert_allclose(scores[0], cosines(counts, query[None])[0, documents[0]], rtol=1e-5)


def test_equal_documents_tie_and_come_in_order(device):
    """The copies lie in dense runs in some tiles and in sparse runs in others, and far outnumber k."""
    model = np.array([[3, 1, 7, 2, 5, 0, 0, 0]])
    copies = np.concatenate([np.arange(5, 4096, 40), np.arange(4096, 9000)])
    counts = np.zeros((9000, 8), int)
    counts[:, 7], counts[copies] = 1, model
    index = InvertedIndex(counts, device=device)
    for k in (3, 200):
        documents, scores = index.search(np.array([0.3, 1.7, 0.9, 2.2, 0.1, 0, 0, 0]), k)
        assert documents[0].tolist() == copies[:k].tolist()
        assert len(set(scores[0])) == 1


def test_rows_without_enough_matches_are_filled(device):
    counts = np.array([[1, 1, 0, 0], [1, 0, 2, 0], [1, 0, 0, 0]])
    queries = np.array([[0, 5, 0, 9], [0, 0, 0, 0], [4, 0, 0, 0]])
    documents, scores = InvertedIndex(counts, device=device).search(queries, 5)
    assert documents.tolist() == [[0, -1, -1, -1, -1], [-1] * 5, [-1] * 5]
    np.testing.assert_allclose(scores, [[1, 0, 0, 0, 0], [0] * 5, [0] * 5], rtol=1e-6)


@pytest.mark.parametrize("shape", [(0, 5), (4, 5), (4, 0)])
def test_an_empty_index_matches_nothing(device, shape):
    index = InvertedIndex(sp.csr_array(shape), device=device)
    assert index.search(np.ones(shape[1]), 2)[0].tolist() == [[-1, -1]]
    assert index.search(sp.csr_array((0, shape[1])), 2)[0].shape == (0, 2)


def test_results_do_not_depend_on_threads_or_batches(device, use_threads):
    counts, queries = bags(4, 13_000, 50, 12), bags(5, 10, 50, 20)
    index = InvertedIndex(counts, device=device)
    use_threads(1)
    documents, scores = index.search(queries, 30)
    use_threads(4)
    assert_same(index.search(queries, 30), (documents, scores))
    with ThreadPoolExecutor(3) as pool:
        for row, result in enumerate(pool.map(lambda row: index.search(queries[[row]], 30), range(3))):
            assert_same(result, (documents[[row]], scores[[row]]))


@pytest.mark.parametrize(
    "convert",
    [sp.csr_matrix, sp.csc_array, sp.coo_array, sp.lil_array, sp.dok_array, sp.csr_array.toarray]
    + [lambda matrix, dtype=dtype: matrix.astype(dtype) for dtype in (np.uint8, np.int16, np.uint64, np.float64)],
)
def test_any_format_gives_the_same_index(convert):
    counts, queries = bags(6, 200, 90, 20), bags(7, 3, 90, 20)
    expected = InvertedIndex(counts, device="cpu").search(queries, 9)
    assert_same(InvertedIndex(convert(counts), device="cpu").search(convert(queries), 9), expected)


def test_the_input_is_left_as_it_was():
    counts = bags(8, 50, 20, 30)
    before = counts.indices.copy()
    InvertedIndex(counts, device="cpu").search(counts)
    np.testing.assert_array_equal(counts.indices, before)


def test_blocks_build_what_one_matrix_does(monkeypatch):
    counts = bags(9, 9000, 60, 20)
    whole = InvertedIndex(counts, device="cpu")
    monkeypatch.setattr("insearch.native.inverted._POSTINGS_A_STEP", 1000)
    blocks = (counts[first:end] for first, end in [(0, 4000), (4000, 4000), (4000, 4001), (4001, 9000)])
    streamed = InvertedIndex.from_blocks(blocks, device="cpu")
    np.testing.assert_equal(streamed.arrays(), whole.arrays())
    np.testing.assert_array_equal(streamed.frequencies, (counts > 0).sum(axis=0))


def test_segments_score_as_the_whole_collection_does(device):
    counts, queries = bags(10, 300, 2000, 30, 2), bags(11, 2, 2000, 200, 2)
    segments = [InvertedIndex(counts[:40], device="cpu"), InvertedIndex(counts[40:], device="cpu")]
    statistics = Statistics(300, sum(segment.frequencies for segment in segments))
    expected = cosines(counts, queries)
    reopened = InvertedIndex.from_arrays(segments[0].arrays(), statistics=statistics, device=device)
    assert_best(reopened.search(queries, 20), expected[:, :40], 20)
    built = InvertedIndex(counts[40:], statistics=statistics, device=device)
    assert_best(built.search(queries, 20), expected[:, 40:], 20)
    alone = InvertedIndex.from_arrays(built.arrays(), device=device)
    assert_best(alone.search(queries, 20), cosines(counts[40:], queries), 20)


def test_a_saved_index_is_mapped_and_answers_the_same(device, tmp_path):
    counts, queries = bags(12, 500, 300, 30), bags(13, 2, 300, 30)
    built = InvertedIndex(counts, device=device)
    built.save(tmp_path / "index")
    loaded = InvertedIndex.load(tmp_path / "index", device=device)
    assert_same(loaded.search(queries, 10), built.search(queries, 10))
    assert (loaded.shape, loaded.nbytes) == ((500, 300), built.nbytes)
    again = InvertedIndex.from_arrays(loaded.arrays(), device=device).arrays()
    assert all(np.shares_memory(again[name], loaded.arrays()[name]) for name in ("lists", "inverse_norms"))


def test_size():
    """A word in one document of 1,000, as at 1.5M documents of 1,000 words out of a million."""
    counts = bags(14, 1 << 19, 1000, 2)
    index = InvertedIndex(counts, device="cpu")
    assert index.nbytes - index.arrays()["inverse_norms"].nbytes < 1.8 * counts.nnz
    assert InvertedIndex(bags(15, 3, 1_000_000, 100), device="cpu").nbytes < 10_000


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        (np.array([[1, -2]]), "counts must hold numbers from 0 to 1e\\+20, not -2"),
        (np.array([[1, np.nan]]), "not nan"),
        (np.array([[1, np.inf]]), "not inf"),
        (sp.csr_array(np.array([[1j]])), "real numbers"),
        (np.array([["a"]]), "real numbers"),
        (np.ones((2, 2, 2)), "shape"),
        (None, "sparse matrix"),
        (sp.coo_array((1, 2**40)), "at most"),
        (sp.csr_array(([1], [2**32], [0, 1]), shape=(1, 3)), "column index"),
        (sp.csr_array(([1, 1], [0, 1], [0, 9, 2]), shape=(2, 3)), "indptr"),
    ],
)
def test_bad_counts_are_refused(counts, message):
    with pytest.raises(InputError, match=message):
        InvertedIndex(counts, device="cpu")


def test_bad_arguments_are_refused(device):
    index = InvertedIndex(np.eye(3), device=device)
    for message, call in {
        r"queries must have shape \(any, 3\)": lambda: index.search(np.ones((1, 4))),
        "queries must hold numbers": lambda: index.search(np.array([1, np.nan, 0])),
        "column index": lambda: index.search(sp.csr_array(([1], [7], [0, 1]), shape=(1, 3))),
        "k must be a whole number": lambda: index.search(np.ones(3), 0),
        "not 1000000000000": lambda: index.search(np.ones(3), 10**12),
        "blocks must be an iterable": lambda: InvertedIndex.from_blocks(None, device=device),
        "blocks is empty": lambda: InvertedIndex.from_blocks([], device=device),
        r"counts must have shape \(any, 3\)": lambda: InvertedIndex.from_blocks([np.eye(3), np.eye(4)], device=device),
        "must have 3 frequencies": lambda: InvertedIndex(np.eye(3), statistics=Statistics(5, [1]), device=device),
        "frequencies must be from 0 to 5": lambda: Statistics(5, [6]),
        "whole numbers": lambda: Statistics(5, [0.5]),
    }.items():
        with pytest.raises(InputError, match=message):
            call()


def test_files_of_another_kind_are_refused(tmp_path):
    arrays = InvertedIndex(np.eye(3), device="cpu").arrays()
    for changed, message in [
        ({"other": np.zeros(3)}, "no inverted index"),
        (arrays | {"header": arrays["header"] + 1}, "format"),
        (arrays | {"offsets": arrays["offsets"][::-1]}, "damaged"),
        (arrays | {"lists": arrays["lists"][:-1]}, "damaged"),
    ]:
        save_arrays(tmp_path / "index", changed)
        with pytest.raises(StoreError, match=message):
            InvertedIndex.load(tmp_path / "index", device="cpu")


def test_damaged_postings_are_never_read_out_of_bounds(device):
    """A search either notices, or returns documents that exist."""
    arrays = InvertedIndex(bags(16, 5000, 40, 6, 4), device="cpu").arrays()
    random = np.random.default_rng(0)
    noticed = 0
    for trial in range(8):
        lists = arrays["lists"].copy()
        lists[random.integers(0, len(lists), 50)] = random.integers(0, 256, 50)
        lists[int(random.choice(arrays["offsets"][:-1])) + trial] ^= 0xFF
        try:
            documents, _ = InvertedIndex.from_arrays(arrays | {"lists": lists}, device=device).search(np.ones(40), 50)
            assert documents.min() >= -1 and documents.max() < 5000
        except InputError as error:
            noticed += "damaged" in str(error)
    assert noticed


def test_self_check_passes_a_sound_device_and_fails_a_wrong_one(device):
    self_check(device)

    def wrong_idf(documents, *arguments):
        return device.module.InvertedIndex(documents, *arguments[:6], 2 * documents, *arguments[7:])

    with pytest.raises(DeviceError):
        self_check(Device("cuda", "faulty", SimpleNamespace(InvertedIndex=wrong_idf)))
