from types import SimpleNamespace

import numpy as np
import pytest

from insearch.errors import DeviceError, InputError
from insearch.native.device import Device
from insearch.native.graph import KnnGraph, self_check


def affinities(vectors):
    """Equation 7, clipped at zero."""
    vectors = np.asarray(vectors, float)
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    units = vectors / np.where(lengths > 0, lengths, 1)
    return np.maximum(units @ units.T, 0) * (1 - np.eye(len(vectors)))


def paper(vectors, k, scores, alpha):
    """Equation 8 and steps 4 and 5, as they are written."""
    weights = affinities(vectors)
    np.put_along_axis(weights, np.argsort(-weights, axis=1, kind="stable")[:, k:], 0, axis=1)
    weights = np.maximum(weights, weights.T)
    degrees = weights.sum(axis=1)
    scale = 1 / np.sqrt(np.where(degrees > 0, degrees, 1))
    spread, result = scale[:, None] * weights * scale, scores
    for _ in range(int(20 / (1 - alpha))):
        result = alpha * spread @ result + (1 - alpha) * scores
    return np.where(degrees > 0, result, scores)


def assert_exact(graph, vectors):
    """The neighbours are the nearest, up to ties in float32, and the matrix is their union."""
    truth, (nodes, cosines) = affinities(vectors), graph.neighbours()
    np.testing.assert_allclose(cosines, -np.sort(-truth)[:, : graph.k], atol=1e-6)
    rows, places = np.nonzero(nodes >= 0)
    np.testing.assert_allclose(cosines[rows, places], truth[rows, nodes[rows, places]], atol=1e-6)
    chosen = np.zeros_like(truth)
    chosen[rows, nodes[rows, places]] = cosines[rows, places]
    assert np.count_nonzero(chosen) == len(rows) == np.count_nonzero(cosines)
    np.testing.assert_array_equal(graph.matrix().toarray(), np.maximum(chosen, chosen.T))
    np.testing.assert_allclose(graph.degrees, np.maximum(chosen, chosen.T).sum(axis=1))


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


CASES = {
    "several blocks": (normal(420, 33), 10),
    "many dimensions": (normal(100, 700), 50),
    "nearer than int16 can tell": (normal(1, 64, seed=1) + 0.005 * normal(260, 64), 7),
    "each nearer than the last": (np.stack([np.ones(250), np.linspace(0, 3, 250)], axis=1), 4),
    "duplicates and zeros": (np.tile(normal(5, 8) * np.arange(5)[:, None], (50, 1)), 3),
    "mostly orthogonal": (np.eye(70)[np.arange(160) % 70], 5),
    "one dimension": (normal(60, 1), 40),
    "bytes": (np.random.default_rng(0).integers(0, 256, (90, 128), np.uint8), 8),
    "fewer vectors than k": (normal(7, 5), 50),
    "one vector": (normal(1, 5), 50),
    "no vectors": (normal(0, 5), 50),
}


@pytest.mark.parametrize("case", CASES)
def test_neighbours_are_exact(device, case):
    vectors, k = CASES[case]
    graph = KnnGraph(vectors, k, device=device)
    assert_exact(graph, vectors)
    assert np.isfinite(graph.propagate(np.ones(len(vectors)))).all()


@pytest.mark.parametrize("seed", range(6))
def test_random_shapes(device, seed):
    random = np.random.default_rng(seed)
    size, dimensions, k = (int(2 ** random.uniform(1, most)) for most in (8, 7, 7))
    vectors = normal(size, dimensions, seed=seed) + random.uniform(0, 3)
    assert_exact(KnnGraph(vectors, k, device=device), vectors)


def test_a_larger_graph(device):
    if "shim" in device.description:
        pytest.skip("the shim would take too long")
    vectors = normal(2200, 16)
    assert_exact(KnnGraph(vectors, device=device), vectors)


@pytest.mark.parametrize("alpha", [0, 0.5, 0.9, 0.99])
def test_propagation_is_the_limit_of_the_papers_iteration(device, alpha):
    vectors, scores = normal(60, 6), normal(60, seed=1).astype(float)
    vectors[3] = 0
    result = KnnGraph(vectors, 4, device=device).propagate(scores, alpha)
    np.testing.assert_allclose(result, paper(vectors, 4, scores, alpha), atol=1e-6)
    assert result[3] == scores[3]


def test_of_equal_vectors_the_first_are_chosen(device):
    nodes, _ = KnnGraph(np.ones((200, 3)), 2, device=device).neighbours()
    assert nodes.tolist() == [[1, 2], [0, 2]] + [[0, 1]] * 198


def test_opposite_and_orthogonal_vectors_keep_their_scores(device):
    graph = KnnGraph([[1, 0], [-1, 0], [0, 1]], device=device)
    assert graph.matrix().nnz == 0
    assert graph.propagate([3, -1, 2]).tolist() == [3, -1, 2]


@pytest.mark.parametrize("scale", [1e-300, 1e-30, 1e30, 1e300])
def test_scale_does_not_matter(scale):
    vectors, scores = normal(50, 9).astype(float), normal(50, seed=1).astype(float)
    expected = KnnGraph(vectors, 5, device="cpu").propagate(scores)
    scaled = KnnGraph(vectors * scale, 5, device="cpu").propagate(scores * scale)
    np.testing.assert_allclose(scaled / scale, expected, atol=1e-6)


def test_several_rankings_at_once():
    graph, scores = KnnGraph(normal(50, 9), 5, device="cpu"), normal(50, 3, seed=1).astype(float) * [1, 0, 2]
    given = scores.copy()
    result = graph.propagate(given)
    np.testing.assert_array_equal(result.T, [graph.propagate(column) for column in scores.T])
    np.testing.assert_array_equal(given, scores)


def test_results_do_not_depend_on_threads(use_threads):
    vectors, results = normal(1500, 12).round(), []
    for count in (1, 5):
        use_threads(count)
        graph = KnnGraph(vectors, 9, device="cpu")
        results.append((*graph.neighbours(), graph.propagate(vectors[:, 0])))
    np.testing.assert_equal(*results)


def test_bad_arguments_are_refused(device):
    graph = KnnGraph(normal(4, 3), device=device)
    for message, call in {
        "vectors holds NaN": lambda: KnnGraph([[1, np.nan]], device=device),
        "or infinity": lambda: KnnGraph(np.full((3, 40), np.inf, np.float32), device=device),
        "vectors must have shape": lambda: KnnGraph(np.ones(3), device=device),
        "columns": lambda: KnnGraph(np.ones((3, 0)), device=device),
        "k must be a whole number at least 1": lambda: KnnGraph(np.eye(3), 0, device=device),
        "to 500, not 9999": lambda: KnnGraph(np.broadcast_to(1, (10**6, 4)), 9999, device=device),
        r"scores must have shape \(4\)": lambda: graph.propagate(np.ones(5)),
        "scores holds NaN": lambda: graph.propagate([1, 2, np.nan, 4]),
        "not 1$": lambda: graph.propagate(np.ones(4), 1),
        "not nan": lambda: graph.propagate(np.ones(4), np.nan),
    }.items():
        with pytest.raises(InputError, match=message):
            call()


def test_self_check_passes_a_sound_device_and_fails_a_wrong_one(device):
    self_check(device)
    faulty = SimpleNamespace(Graph=lambda vectors, k: device.module.Graph(vectors + 0.01, k))
    with pytest.raises(DeviceError):
        self_check(Device("cuda", "faulty", faulty))


def test_several_rankings_may_be_nested_lists():
    graph, scores = KnnGraph(np.array([[1.0, 0], [1, 1]]), device="cpu"), [[1, 2], [3, 4]]
    np.testing.assert_array_equal(graph.propagate(scores), graph.propagate(np.array(scores)))
