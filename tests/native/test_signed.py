import numpy as np
import pytest

from insearch import InputError, Probes, SignedIndex
from insearch.native.arrayfile import load_arrays, save_arrays
from insearch.native.signed import SignedGroup, Signer, selective_kernel

# documents, the most features in one, words, probes
CASES = [
    (1, 1, 1, 1),
    (7, 40, 1, 5),
    (30, 60, 20, 50),
    (200, 30, 5000, 300),
    (3, 900, 2, 4),
    (5, 0, 3, 3),
    (4, 9, 3, 0),
]


def make(seed, documents, most, words, probes):
    random = np.random.default_rng(seed)
    starts = np.cumsum([0, *random.integers(most == 1, most + 1, documents)])

    def features(count):
        return random.integers(words, size=count), random.integers(256, size=(count, 16), dtype=np.uint8)

    stored = (starts, *features(starts[-1]), np.arange(starts[-1]))
    return stored, (*features(probes), random.random(probes) + 0.1, selective_kernel(60, 2))


def pairs_by_definition(stored, probe_words, probe_signatures, weights, kernel):
    """{(document, probe, feature): weight}"""
    starts, words, signatures, _ = stored
    pairs = {}
    for document in range(len(starts) - 1):
        rows = np.arange(starts[document], starts[document + 1])
        for probe, word in enumerate(probe_words):
            same = rows[words[rows] == word]
            values = kernel[np.unpackbits(signatures[same] ^ probe_signatures[probe], axis=1).sum(1, int)]
            for feature, value in zip(same[values > 0], values[values > 0], strict=True):
                pairs[document, probe, feature] = weights[probe] * value / np.sqrt((values > 0).sum())
    return pairs


@pytest.mark.parametrize("case", CASES)
def test_scores_and_matches_follow_the_definition(device, case):
    stored, probes = make(sum(case), *case)
    index, wanted = SignedIndex(*stored, device=device), pairs_by_definition(stored, *probes)
    scores = np.zeros(case[0])
    for (document, _, _), weight in wanted.items():
        scores[document] += weight
    np.testing.assert_allclose(index.score(Probes(*probes)), scores, rtol=1e-4)

    documents = np.arange(case[0])[::-1]
    matches = index.match(Probes(*probes), documents)
    keys = zip(np.repeat(documents, np.diff(matches.starts)), matches.probes, matches.positions, strict=True)
    assert dict(zip(keys, matches.weights, strict=True)) == pytest.approx(wanted, rel=1e-4)
    assert len(matches.weights) == len(wanted)


def test_a_group_is_its_indexes_one_after_another(device):
    parts = [make(seed, *case[:3], 0)[0] for seed, case in enumerate(CASES)]
    probes = make(9, 0, 0, 30, 60)[1]
    group = SignedGroup([SignedIndex(*stored, device=device) for stored in parts])
    lengths = np.concatenate([np.diff(stored[0]) for stored in parts])
    words, signatures = (np.concatenate([stored[column] for stored in parts]) for column in (1, 2))
    starts, rows = np.cumsum([0, *lengths]), np.concatenate([stored[3] for stored in parts])
    wanted, scores = {}, np.zeros(len(lengths))
    for (document, probe, feature), weight in pairs_by_definition((starts, words, signatures, rows), *probes).items():
        wanted[document, probe, rows[feature]] = weight
        scores[document] += weight
    np.testing.assert_allclose(group.score(Probes(*probes)), scores, rtol=1e-4)

    documents = np.random.default_rng(0).permutation(len(lengths))
    matches = group.match(Probes(*probes), documents)
    keys = zip(np.repeat(documents, np.diff(matches.starts)), matches.probes, matches.positions, strict=True)
    assert dict(zip(keys, matches.weights, strict=True)) == pytest.approx(wanted, rel=1e-4)
    asked, sets = [0, 0, 1, 7, 4999, 3, 2**32 - 1, 19], [set(part) for part in np.split(words, starts[1:-1])]
    assert group.frequencies(asked).tolist() == [sum(word in one for one in sets) for word in asked]


@pytest.mark.parametrize("name", ["word_starts", "feature_starts"])
def test_damaged_starts_are_refused(device, name):
    stored, probes = make(0, 30, 60, 20, 50)
    arrays = dict(SignedIndex(*stored, device="cpu").arrays())
    arrays[name][5] = 10**9
    with pytest.raises(InputError, match="damaged"):
        SignedIndex.from_arrays(arrays, device=device).match(Probes(*probes), np.arange(30))


def test_features_and_frequencies_survive_a_file(tmp_path):
    stored, _ = make(0, 30, 60, 20, 0)
    starts, words, signatures, _ = stored
    save_arrays(tmp_path / "index", SignedIndex(*stored, device="cpu").arrays())
    index = SignedIndex.from_arrays(load_arrays(tmp_path / "index"), device="cpu")
    for document in range(30):
        its_words, its_signatures, rows = index.features(document)
        assert sorted(rows) == list(range(starts[document], starts[document + 1]))
        assert (its_words == words[rows]).all() and (its_signatures == signatures[rows]).all()
    sets = [set(part) for part in np.split(words, starts[1:-1])]
    assert index.frequencies(np.arange(25)).tolist() == [sum(word in one for one in sets) for word in range(25)]


@pytest.mark.parametrize(("count", "dimensions"), [(0, 128), (300, 128), (40, 192), (5, 3)])
def test_signatures_are_the_signs_of_projected_residuals(device, count, dimensions):
    random = np.random.default_rng(count)
    descriptors, centroids = (random.integers(256, size=(rows, dimensions), dtype=np.uint8) for rows in (count, 9))
    words = random.integers(9, size=(count, 3), dtype=np.uint32)
    projection = random.integers(-4096, 4097, (128, dimensions), np.int16)
    signs = (descriptors[:, None].astype(int) - centroids[words]) @ projection.T > 0
    signatures = Signer(centroids, projection, device).sign(descriptors, words)
    np.testing.assert_array_equal(signatures, np.packbits(signs, 2, "little"))


def test_scores_do_not_depend_on_threads(use_threads):
    stored, probes = make(1, 300, 200, 10, 400)
    index, results = SignedIndex(*stored, device="cpu"), []
    for count in (1, 3):
        use_threads(count)
        results.append(index.score(Probes(*probes)))
    assert results[0].any() and np.array_equal(*results)


@pytest.mark.parametrize(
    ("argument", "value", "message"),
    [
        (0, [0, 5], "starts must rise"),
        (0, np.zeros(70_000, int), "65536 documents"),
        (1, [0.5, 1], "whole numbers"),
        (1, [-1, 1], "whole numbers"),
        (2, np.zeros((2, 8), np.uint8), "shape"),
        (2, np.zeros((2, 16)), "uint8"),
    ],
)
def test_bad_arguments_are_named(argument, value, message):
    arguments = [[0, 2], [1, 2], np.zeros((2, 16), np.uint8), [0, 0]]
    arguments[argument] = value
    with pytest.raises(InputError, match=message):
        SignedIndex(*arguments, device="cpu")


def test_a_document_that_starts_before_the_postings_is_damage():
    sound = SignedIndex([0, 2], [1, 2], np.zeros((2, 16), np.uint8), [0, 0], device="cpu").arrays()
    index = SignedIndex.from_arrays(sound | {"feature_starts": np.array([-(2**40), 2])}, device="cpu")
    with pytest.raises(InputError, match="damaged"):
        index.gather(np.array([0]))
