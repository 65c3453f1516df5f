import tracemalloc

import numpy as np
import pytest
from native.test_vocabulary import all_distances, points

from insearch import InputError
from insearch.native import kmeans, vectors
from insearch.native.device import CPU
from insearch.native.vocabulary import Vocabulary


def objective(descriptors, centroids):
    return all_distances(descriptors, centroids).min(axis=1).mean()


def lloyd(descriptors, centroids, iterations):
    centroids = centroids.astype(np.float64)
    for _ in range(iterations):
        words = all_distances(descriptors, centroids).argmin(axis=1)
        sums, counts = np.zeros_like(centroids), np.bincount(words, minlength=len(centroids))[:, None]
        np.add.at(sums, words, descriptors)
        centroids = np.where(counts > 0, sums / np.maximum(counts, 1), centroids)
    return centroids


def first_centroids(descriptors, words):
    return kmeans.KMeans(descriptors, words, 0, CPU).centroids


def test_a_small_vocabulary_is_lloyds(device):
    descriptors = points(300, 24, "f4")
    vocabulary = Vocabulary.train(descriptors, 8, iterations=4, device=device)
    start = first_centroids(descriptors, 8)
    np.testing.assert_allclose(vocabulary.centroids, lloyd(descriptors, start, 4), atol=1e-3)
    assert vocabulary.history[0].objective == pytest.approx(objective(descriptors, start), rel=1e-5)


@pytest.mark.parametrize("dims", [128, 192])
def test_the_objective_is_within_a_hundredth_of_exact_k_means(dims):
    descriptors = points(5000, dims)
    vocabulary = Vocabulary.train(descriptors, 1200, iterations=5, device=CPU)
    exact = lloyd(descriptors, first_centroids(descriptors, 1200), 5)
    assert objective(descriptors, vocabulary.centroids) < 1.01 * objective(descriptors, exact)
    assert vocabulary.arrays()["centroids"].dtype == np.uint8


def test_a_poor_search_never_raises_the_objective(monkeypatch):
    monkeypatch.setattr(kmeans, "EFFORT", 0.01)
    seen = []
    vocabulary = Vocabulary.train(points(8000, 32, "f4"), 2000, iterations=12, device=CPU, progress=seen.append)
    assert tuple(seen) == vocabulary.history
    assert [iteration.number for iteration in seen] == list(range(1, 13))
    assert (np.diff([iteration.objective for iteration in seen]) < 0).all()
    assert seen[0].moved == 8000
    assert seen[-1].moved < 400
    assert all(iteration.imbalance >= 1 and iteration.seconds > 0 for iteration in seen)


@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_a_seed_gives_the_same_words_everywhere(device, use_threads, dtype):
    descriptors = points(1500, 16, dtype)
    use_threads(1)
    expected = Vocabulary.train(descriptors, 1100, iterations=2, seed=7, device=CPU).centroids
    use_threads(3)
    assert np.array_equal(Vocabulary.train(descriptors, 1100, iterations=2, seed=7, device=device).centroids, expected)
    assert not np.array_equal(Vocabulary.train(descriptors, 1100, iterations=2, seed=8, device=CPU).centroids, expected)


def test_a_mapped_file_is_streamed(tmp_path, monkeypatch):
    descriptors = points(40000, 64, "f8")
    expected = Vocabulary.train(descriptors, 20, iterations=2, device=CPU).centroids
    np.save(tmp_path / "descriptors.npy", descriptors)
    monkeypatch.setattr(vectors, "CHUNK_BYTES", 2**18)
    tracemalloc.start()
    vocabulary = Vocabulary.train(np.load(tmp_path / "descriptors.npy", mmap_mode="r"), 20, iterations=2, device=CPU)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(vocabulary.centroids, expected)
    assert peak < descriptors.nbytes / 10


def test_empty_words_are_seeded_again():
    rare = points(30, 16, seed=1)
    descriptors = np.concatenate([np.tile(points(1, 16), (3000, 1)), rare])
    vocabulary = Vocabulary.train(descriptors, 31, device=CPU)
    assert vocabulary.history[0].empty > 20
    assert (vocabulary.history[-1].empty, vocabulary.history[-1].objective) == (0, 0)


def test_small_values_are_not_rounded():
    bits = np.random.default_rng(0).integers(0, 2, (200, 16), np.uint8)
    np.testing.assert_allclose(Vocabulary.train(bits, 1, device=CPU).centroids[0], bits.mean(axis=0), atol=1e-6)


@pytest.mark.parametrize(("count", "words"), [(1, 1), (2, 2), (50, 1), (300, 300), (1200, 1200)])
@pytest.mark.parametrize("alike", [False, True])
def test_from_one_word_to_one_for_each_descriptor(count, words, alike):
    descriptors = np.zeros((count, 5)) if alike else points(count, 5, "f4")
    vocabulary = Vocabulary.train(descriptors, words, iterations=3, device=CPU)
    assert len(vocabulary) == words
    expected = descriptors.var(axis=0).sum() if words == 1 else 0
    assert vocabulary.assign(descriptors)[1].mean() == pytest.approx(expected, rel=1e-4, abs=0.1)


def test_an_error_in_progress_stops_the_training():
    def interrupt(iteration):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Vocabulary.train(points(50), 5, device=CPU, progress=interrupt)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"words": 0}, "words must be"),
        ({"words": 2.5}, "words must be"),
        ({"words": 11}, "only 10 descriptors"),
        ({"iterations": 0}, "iterations must be"),
        ({"seed": -1}, "seed must be"),
        ({"device": "tpu"}, "device must be"),
        ({"descriptors": np.zeros((0, 4))}, "only 0 descriptors"),
        ({"descriptors": np.zeros(10)}, "shape"),
        ({"descriptors": np.append(np.zeros((999, 1)), [[np.nan]], axis=0)}, "NaN"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(InputError, match=message):
        Vocabulary.train(**{"descriptors": points(10), "words": 2, "device": CPU, **arguments})


@pytest.mark.parametrize("mode", ["r+", "c"])
def test_training_leaves_a_mapped_array_as_it_was_written(tmp_path, mode):
    descriptors = np.random.default_rng(0).integers(1, 256, (2000, 32), np.uint8)
    np.zeros_like(descriptors).tofile(tmp_path / "raw")
    mapped = np.memmap(tmp_path / "raw", np.uint8, mode, shape=descriptors.shape)
    mapped[:] = descriptors
    ours, wanted = (Vocabulary.train(one, 16, iterations=2, device="cpu") for one in (mapped, descriptors))
    assert np.array_equal(mapped, descriptors) and np.array_equal(ours.centroids, wanted.centroids)
