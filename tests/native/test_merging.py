import numpy as np
import pytest

from insearch import InputError, SignedIndex
from insearch.native import merging
from insearch.native.arrayfile import load_arrays, save_arrays


def features(random, documents, words):
    lengths = random.integers(0, 30, documents)
    size = lengths.sum()
    signatures = random.integers(256, size=(size, 16), dtype=np.uint8)
    return lengths, random.integers(words, size=size), signatures, random.integers(2**32, size=size)


def built(lengths, *columns):
    return SignedIndex(np.concatenate([[0], lengths]).cumsum(), *columns, device="cpu").arrays()


def merge(path, parts, kept):
    save_arrays(path, merging.merged([lambda part=part: part for part in parts], kept))
    return load_arrays(path)


@pytest.mark.parametrize("seed", range(40))
def test_a_merge_is_the_index_of_the_kept_documents(seed, tmp_path, monkeypatch):
    random = np.random.default_rng(seed)
    monkeypatch.setattr(merging, "PIECE_BYTES", int(random.choice([1, 300, 1 << 20])))
    words, share = random.choice([1, 20, 100_000]), random.choice([0, 0.3, 0.9, 1])
    parts = [features(random, random.integers(1, 12), words) for _ in range(random.integers(1, 5))]
    kept = [random.random(len(part[0])) < share for part in parts]
    (lengths, *columns), mask = map(np.concatenate, zip(*parts, strict=True)), np.concatenate(kept)
    expected = built(lengths[mask], *(column[mask.repeat(lengths)] for column in columns))
    found = merge(tmp_path / "merged", [built(*part) for part in parts], kept)
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(found[name], array, strict=True, err_msg=name)


@pytest.mark.parametrize("name", ["word_starts", "posting_documents", "feature_starts"])
def test_a_merge_refuses_postings_that_point_outside_their_arrays(name, tmp_path):
    part = dict(built(*features(np.random.default_rng(0), 8, 20)))
    part[name][3] = 60_000
    with pytest.raises(InputError, match="damaged"):
        merge(tmp_path / "merged", [part], [np.ones(8, bool)])
