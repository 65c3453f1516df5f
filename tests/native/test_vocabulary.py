import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from insearch import DeviceError, InputError, StoreError
from insearch.native import vectors
from insearch.native.device import CPU, Device
from insearch.native.vocabulary import Vocabulary, self_check


def points(count, dims=128, dtype=np.uint8, seed=0):
    """Near a subspace of 12 dimensions, which makes them about as hard to search as SIFT."""
    basis = np.random.default_rng(dims).standard_normal((12, dims))
    random = np.random.default_rng(seed)
    values = 128 + 9 * random.standard_normal((count, 12)) @ basis + 4 * random.standard_normal((count, dims))
    return values.clip(0, 255).astype(dtype)


def all_distances(descriptors, centroids):
    origin = centroids.mean(axis=0, dtype=np.float64)
    a, b = descriptors - origin, centroids - origin
    table = (-2 * a) @ b.T
    table += np.square(a).sum(axis=1)[:, None]
    table += np.square(b).sum(axis=1)
    return table


def check(vocabulary, descriptors, k=1, **options):
    """Checks all that a result promises, and returns the share of descriptors whose nearest word was found."""
    words, distances = vocabulary.assign(descriptors, k, **options)
    assert words.shape == distances.shape == (len(descriptors), k)
    assert (words.dtype, distances.dtype) == (np.int32, np.float32)
    assert words.min() >= 0
    assert all(len(set(row)) == k for row in words.tolist())
    assert (distances[:, 1:] >= distances[:, :-1]).all()
    true = np.square(vocabulary.centroids[words].astype(np.float64) - descriptors[:, None]).sum(axis=2)
    np.testing.assert_allclose(distances, true, rtol=1e-5)
    table = all_distances(descriptors, vocabulary.centroids)
    return np.mean(table[np.arange(len(words)), words[:, 0]] <= table.min(axis=1) + 1e-7 * table.mean())


def on(device, vocabulary):
    return Vocabulary.from_arrays(vocabulary.arrays(), device=device)


def same(first, second):
    return all(map(np.array_equal, first, second))


# Exact search, then forests of one, two and three levels.
SHAPES = [(200, 128, "u1"), (700, 192, "f4"), (3000, 33, "f4"), (9000, 192, "u1"), (20000, 128, "u1")]


@pytest.fixture(scope="module", params=SHAPES, ids=str)
def case(request):
    size, dims, dtype = request.param
    vocabulary, queries = Vocabulary(points(size, dims, dtype), device=CPU), points(100, dims, dtype, seed=1)
    return vocabulary, queries, {k: vocabulary.assign(queries, k) for k in (1, 5)}


@pytest.fixture(scope="module")
def forest():
    return Vocabulary(points(9000), device=CPU)


@pytest.mark.parametrize("k", [1, 5])
def test_every_back_end_finds_the_same_near_words(case, device, k):
    vocabulary, queries, expected = case
    assert same(on(device, vocabulary).assign(queries, k), expected[k])
    assert check(vocabulary, queries, k) >= (1 if len(vocabulary) <= 256 else 0.9)


@pytest.mark.parametrize(("words", "descriptors"), [("u1", "f4"), ("f4", "u1"), ("f8", "i8"), ("i2", "f2")])
def test_types_mix(device, words, descriptors):
    vocabulary = Vocabulary(points(300, 70, words), device=device)
    assert check(vocabulary, points(40, 70, descriptors, seed=1), 2) == 1


def test_infinite_effort_is_exact(device):
    centroids, queries = points(1100, 20), points(6, 20, seed=1)
    words, _ = Vocabulary(centroids, device=device).assign(queries, 30, effort=math.inf)
    table = np.square(queries[:, None].astype(int) - centroids).sum(axis=2)
    assert np.array_equal(words, np.argsort(table, axis=1, kind="stable")[:, :30])


def test_recall_grows_with_effort(forest):
    queries = points(300, seed=1)
    recalls = [check(forest, queries, effort=effort) for effort in (1e-9, 0.3, 1, 1e300)]
    assert recalls == sorted(set(recalls))
    assert recalls[-1] == 1


def test_a_result_does_not_depend_on_its_batch_or_the_threads(forest, use_threads):
    queries = points(5000, seed=2)
    whole = forest.assign(queries, 3)
    use_threads(5)
    assert same(forest.assign(queries[::-1], 3), [part[::-1] for part in whole])
    assert same(forest.assign(queries[77:78], 3), [part[77:78] for part in whole])
    assert same(forest.assign(queries.astype(np.float32), 3), whole)


def test_threads_share_a_vocabulary(forest, device):
    vocabulary, batches = on(device, forest), np.split(points(80, seed=3), 4)
    with ThreadPoolExecutor(4) as pool:
        assert all(map(same, pool.map(vocabulary.assign, batches), map(forest.assign, batches)))


def test_many_batches(device, use_threads, monkeypatch):
    vocabulary, queries = Vocabulary(points(9000, 8), device=CPU), points(400, 8, seed=4)
    expected = vocabulary.assign(queries)
    monkeypatch.setattr(vectors, "CHUNK_BYTES", 1000)
    use_threads(3)
    assert same(on(device, vocabulary).assign(queries), expected)


def test_the_forest_is_the_same_everywhere(forest, device, use_threads):
    use_threads(3)
    again = Vocabulary(points(9000), device=device).arrays()
    assert all(np.array_equal(array, again[name]) for name, array in forest.arrays().items())


@pytest.mark.parametrize(("scale", "shift"), [(1e-12, 0), (1e12, 0), (-1, -5000), (1 / 512, 0)])
def test_any_scale_and_sign(scale, shift):
    centroids, queries = (points(count, dtype="f4", seed=count) * scale + shift for count in (3000, 200))
    assert check(Vocabulary(centroids, device=CPU), queries) >= 0.9


def test_data_without_structure_is_searched_more_widely(device):
    centroids, queries = np.split(np.random.default_rng(0).standard_normal((3060, 128), np.float32), [3000])
    assert check(Vocabulary(centroids, device=device), queries) >= 0.85


@pytest.mark.parametrize("size", [1, 40, 300, 1100, 8300])
def test_equal_words_are_still_different_answers(device, size):
    vocabulary, queries = Vocabulary(np.full((size, 3), 7, np.uint8), device=CPU), points(3, 3)
    for k in (1, min(size, 40)):
        assert check(on(device, vocabulary), queries, k) == 1
        assert same(on(device, vocabulary).assign(queries, k), vocabulary.assign(queries, k))


def test_descriptors_far_from_all_words(forest, device):
    queries = 1e6 * np.random.default_rng(0).standard_normal((20, 128), np.float32)
    check(forest, queries, 2)
    assert same(on(device, forest).assign(queries, 2), forest.assign(queries, 2))


@pytest.mark.parametrize("seed", range(4))
def test_random_shapes(device, seed):
    random = np.random.default_rng(seed)
    size, dims = int(np.exp(random.uniform(5, 9.5))), int(np.exp(random.uniform(0, 6)))
    k, effort = int(random.integers(1, 20)), float(np.exp(random.uniform(-3, 1)))
    centroids, queries = np.split(random.integers(0, 3, (size + 9, dims), np.uint8), [size])
    vocabulary = Vocabulary(centroids, device=CPU)
    check(vocabulary, queries, k, effort=effort)
    assert same(on(device, vocabulary).assign(queries, k, effort=effort), vocabulary.assign(queries, k, effort=effort))


@pytest.mark.parametrize("size", [300, 1025, 9000])
def test_the_most_neighbours(size):
    assert check(Vocabulary(points(size, 16), device=CPU), points(5, 16, seed=1), min(size, 1024), effort=0.01) == 1


def test_no_descriptors(forest, device):
    words, distances = on(device, forest).assign(np.empty((0, 128), np.float32), 3)
    assert words.shape == distances.shape == (0, 3)


def test_centroids_are_copied_and_read_only():
    given = points(10, dtype="f4")
    vocabulary = Vocabulary(given, device=CPU)
    given[:] = 0
    assert (len(vocabulary), vocabulary.dimensions) == (10, 128)
    assert np.array_equal(vocabulary.centroids, points(10, dtype="f4"))
    assert not vocabulary.centroids.flags.writeable


def test_a_saved_vocabulary_is_mapped_and_answers_the_same(forest, device, tmp_path):
    forest.save(tmp_path / "words")
    loaded, queries = Vocabulary.load(tmp_path / "words", device=device), points(20, seed=5)
    assert same(loaded.assign(queries, 2), forest.assign(queries, 2))
    assert not loaded.arrays()["codes"].flags.writeable
    assert np.shares_memory(on(device, loaded).arrays()["codes"], loaded.arrays()["codes"])


def test_the_arrays_mean_what_the_manual_says(forest):
    arrays = forest.arrays()
    weights = arrays["projection"].transpose(0, 2, 1).reshape(128, -1).astype(int)
    values = np.rint((arrays["centroids"] - arrays["mean"]) * arrays["scale"]).astype(int)
    expected = ((values @ weights + 2**14) >> 15).clip(-63, 63)[arrays["words"].ravel()]
    codes = arrays["codes"].transpose(0, 2, 1, 3).reshape(-1, weights.shape[1]).astype(int)
    short = np.square(expected).sum(axis=1) <= 180**2
    assert short.mean() > 0.95
    assert np.array_equal(codes[-len(expected) :][short], expected[short])
    assert np.array_equal(
        arrays["biases"].ravel(), (np.square(codes).sum(axis=1) // 2 + 64 * codes.sum(axis=1)) % 2**16
    )
    assert all(set(tree) == set(range(len(forest))) for tree in arrays["words"].tolist())


@pytest.mark.parametrize("name", ["mean", "projection", "scale", "codes", "biases", "words", "centroids"])
def test_damaged_values_never_reach_outside(forest, device, name):
    arrays = forest.arrays()
    noise = np.random.default_rng(0).integers(0, 256, arrays[name].nbytes, np.uint8)
    arrays[name] = noise.view(arrays[name].dtype).reshape(arrays[name].shape)
    words, _ = Vocabulary.from_arrays(arrays, device=device).assign(points(8, seed=1), 3)
    assert 0 <= words.min() <= words.max() < len(forest)


def test_arrays_that_are_missing_or_the_wrong_size_are_refused(forest, tmp_path):
    arrays = forest.arrays()
    for name in arrays:
        with pytest.raises(StoreError, match=name):
            Vocabulary.from_arrays({key: array for key, array in arrays.items() if key != name}, device=CPU)
        with pytest.raises(StoreError, match="damaged"):
            Vocabulary.from_arrays({**arrays, name: arrays[name][..., :-1].copy()}, device=CPU)
    with pytest.raises(StoreError, match="format 2"):
        Vocabulary.from_arrays({**arrays, "format": np.array([2])}, device=CPU)
    with pytest.raises(StoreError, match="can't read"):
        Vocabulary.load(tmp_path / "missing", device=CPU)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"descriptors": np.zeros(128)}, r"shape \(any, 128\), not \(128,\)"),
        ({"descriptors": np.zeros((2, 64))}, r"shape \(any, 128\), not \(2, 64\)"),
        ({"descriptors": np.full((2, 128), np.nan)}, "NaN"),
        ({"descriptors": np.full((2, 128), 1e300)}, "scale them down"),
        ({"descriptors": [["a"] * 128]}, "real numbers"),
        ({"k": 0}, "k must be"),
        ({"k": 1025}, "from 1 to 1024"),
        ({"effort": 0}, "effort must be"),
        ({"effort": math.nan}, "effort must be"),
        ({"effort": "high"}, "effort must be"),
    ],
)
def test_bad_arguments_of_assign(forest, arguments, message):
    with pytest.raises(InputError, match=message):
        forest.assign(**{"descriptors": points(2), **arguments})


@pytest.mark.parametrize("centroids", [np.zeros((0, 8)), np.zeros((3, 0)), np.zeros((3, 5000)), [[1, np.inf]], [1, 2]])
def test_bad_centroids(centroids):
    with pytest.raises(InputError, match="centroids"):
        Vocabulary(centroids, device=CPU)


def test_the_self_check_passes_a_sound_gpu_and_stops_a_broken_one(device):
    class Broken:
        class Forest(CPU.module.Forest):
            def search(self, descriptors, beams, words, distances):
                super().search(descriptors, beams, words, distances)
                words[-1] += 1

    self_check(device)
    with pytest.raises(DeviceError, match=r"nearest words .* differ"):
        self_check(Device("cuda", "a broken GPU", Broken))


def test_recall_on_real_descriptors(shared_data):
    from insearch.bench.descriptors import descriptors

    data = descriptors((shared_data / "oxford" / "media",), 15000, 8000)
    assert check(Vocabulary(data.collection, device=CPU), data.queries[::10]) >= 0.9
