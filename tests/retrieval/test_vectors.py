from types import SimpleNamespace

import numpy as np
import pytest

from insearch import Index, InputError
from insearch.common.progress import silent
from insearch.models.runtime import Runtime
from insearch.native import arrayfile
from insearch.retrieval import vectors as dense
from insearch.retrieval.vectors import Vectors, VectorStore, unit
from insearch.store.placement import ShardPlacement
from insearch.store.writer import writing

STORE = VectorStore(Runtime("cpu"))


@pytest.fixture
def writer(tmp_path):
    with writing(Index.open(tmp_path / "index", create=True).folder) as writer:
        yield writer


def running_on(device):
    """A `Runtime` takes only a device's name, which can't choose a SIMD level or the shim."""
    return SimpleNamespace(device=device, placement=ShardPlacement())


def add_file(writer, name, vectors):
    file = writer.begin_file(name, name, None, None, None, None)
    documents = np.array([(1000 * file + row, file, row) for row in range(len(vectors))], np.int64).reshape(-1, 3)
    STORE.add_rows(writer.storage("test"), documents, vectors, firsts=vectors[:, :2])
    writer.finish_file(file, name, ())


@pytest.mark.parametrize(("dimensions", "count"), [(128, 1), (128, 6), (384, 4), (37, 9), (2, 0)])
def test_cosines_are_numpys(writer, device, dimensions, count):
    rng, rows = np.random.default_rng(dimensions), 9000 if device.name == "cpu" else 700
    vectors, queries = rng.normal(size=(rows, dimensions)), 3 * rng.normal(size=(count, dimensions))
    vectors[5] = 0
    add_file(writer, "a", vectors[:-500])
    add_file(writer, "b", vectors[-500:])
    reader = Vectors(writer.storage("test"), running_on(device))
    cosines = reader.cosines(queries)
    np.testing.assert_array_equal(cosines, STORE.read(writer.storage("test")).cosines(queries))
    stored = reader.vectors(np.arange(len(reader)))
    np.testing.assert_allclose(stored, unit(vectors), atol=0.005)
    np.testing.assert_allclose(cosines, stored @ queries.T, atol=0.005)


def test_merging_keeps_rows_together_and_drops_dead_ones(writer):
    parts = np.random.default_rng(0).normal(size=(32, 5, 16))
    for number, part in enumerate(parts):
        add_file(writer, str(max(number, 1)), part)  # the second replaces the first
    reader = STORE.read(writer.storage("test"))
    figures = STORE.describe(writer.storage("test"))
    assert figures["vectors"] == 155
    assert figures["segments"] <= 3 * 3  # three to a tier
    rows = np.random.default_rng(1).permutation(len(reader))
    expected = parts[reader.documents[rows, 1] - 1, reader.documents[rows, 2]]
    assert reader.live.all()
    np.testing.assert_array_equal(reader.column("firsts", rows), expected[:, :2])
    np.testing.assert_array_equal(reader.column("firsts")[rows], expected[:, :2])
    np.testing.assert_allclose(reader.vectors(rows), unit(expected), atol=0.005)


def test_large_segments_are_rewritten_only_once_half_dead(writer, monkeypatch):
    monkeypatch.setattr(dense, "SEGMENT_BYTES", 64)
    for name in "abcda":
        add_file(writer, name, np.ones((5, 16)))
    assert STORE.read(writer.storage("test")).live.tolist() == [False] * 5 + [True] * 20
    STORE.train_and_merge(writer.storage("test"), silent, last=True)
    assert STORE.describe(writer.storage("test")) == {"vectors": 20, "segments": 4}


def test_a_reader_maps_each_segment_once(writer, monkeypatch):
    for name in "ab":
        add_file(writer, name, np.eye(4))
    mapped, map_file = [], arrayfile._mapped
    monkeypatch.setattr(arrayfile, "_mapped", lambda path: mapped.append(path) or map_file(path))
    assert len(STORE.read(writer.storage("test"))) == 8
    assert len(mapped) == len(set(mapped)) == 2


def test_an_empty_shelf_and_queries_that_do_not_fit(writer):
    add_file(writer, "a", np.ones((0, 16)))
    assert STORE.read(writer.storage("test")).cosines(np.ones((2, 16))).shape == (0, 2)
    add_file(writer, "b", np.ones((3, 16)))
    for queries in (np.ones((1, 15)), np.full((1, 16), np.nan)):
        with pytest.raises(InputError):
            STORE.read(writer.storage("test")).cosines(queries)
