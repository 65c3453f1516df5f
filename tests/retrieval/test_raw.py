"""Raw descriptors are compressed once, to a set size, and stay as they are from then on."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import scenes

from insearch import Index, StoreError
from insearch.common.progress import silent
from insearch.media.drawing import emblem
from insearch.retrieval.postings import raw as raw_module
from insearch.retrieval.postings.raw import RawDescriptors, Rows
from insearch.retrieval.postings.transform import BLOCK, Rate, TransformCode, deflated, inflated
from insearch.store.reader import reading
from insearch.store.segments import FILE
from insearch.store.writer import writing

EMBLEM = np.asarray(emblem(0))
RATE = Rate(bytes=8, whitening=0)


def gaussian(seed, count, deviations):
    """Descriptors whose principal components have these standard deviations."""
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(len(deviations),) * 2))[0]
    values = np.random.default_rng(seed).normal(size=(count, len(deviations))) * deviations
    return np.rint(128 + values @ axes).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize(("dimensions", "size"), [(128, 32), (40, 12), (136, 40)])
def test_the_error_is_near_the_least_that_the_size_allows(dimensions, size):
    deviations = np.geomspace(24, 10, dimensions)
    code = TransformCode.train(gaussian(1, 8000, deviations), Rate(size, 0), 10**9)
    unseen = gaussian(2, BLOCK + 1500, deviations)
    arrays = deflated(levels := code.encode(unseen)) | code._asdict() | {"positions": unseen[:, 0]}
    np.testing.assert_array_equal(inflated(arrays), levels)
    assert len(arrays["blocks"]) / len(unseen) == pytest.approx(size, rel=0.03)
    shannon = np.exp(np.log(deviations**2).mean()) * 2 ** (-2 * 8 * size / dimensions)
    error = np.mean((code.decode(levels) - unseen.astype(float)) ** 2)
    assert shannon < error < 2 * shannon  # rounding each component alone costs a factor of 1.42


def test_a_descriptor_has_the_same_levels_among_any_others():
    descriptors = gaussian(1, 3000, np.geomspace(60, 1, 384))
    code, order = TransformCode.train(descriptors, Rate(44, 0), 10**9), np.random.default_rng(0).permutation(3000)[:77]
    levels = code.encode(descriptors)
    np.testing.assert_array_equal(code.encode(descriptors[order]), levels[order])
    np.testing.assert_array_equal(code.decode(levels[order]), code.decode(levels)[order])


@pytest.mark.parametrize("count", [1, 500])
def test_descriptors_that_are_all_alike_come_back_exactly(count):
    descriptors = np.tile(np.arange(0, 256, 2, dtype=np.uint8), (count, 1))
    code = TransformCode.train(descriptors, Rate(32, 0.3), count)
    np.testing.assert_array_equal(code.decode(code.encode(descriptors)), descriptors)


def add_file(writer, name, seed, keyframes=1):
    file, count = writer.begin_file(name, name, None, None, None, None), 20 * keyframes
    documents = np.array([(1000 * file + row, file, row) for row in range(keyframes)], np.int64)
    columns = [gaussian(seed, count, np.geomspace(30, 3, 32)), np.arange(count, dtype=np.uint32) + 10_000 * seed]
    RawDescriptors(writer.storage("test")).add(Rows(documents, np.full(keyframes, 20), columns))
    writer.finish_file(file, name, ())


def by_position(storage):
    descriptors, positions = Rows.join(list(RawDescriptors(storage))).columns
    return dict(zip(positions.tolist(), map(bytes, descriptors), strict=True))


def compressed(storage):
    return [segment.facts["documents"] for segment in storage.segments("raw") if segment.facts.get("compressed")]


def test_keyframes_wait_until_they_are_worth_a_code_and_are_rounded_only_once(tmp_path):
    with writing(Index.open(tmp_path / "index", create=True).folder) as writer:
        raw = RawDescriptors(storage := writer.storage("test"))
        seen = []
        for seed, keyframes in enumerate([99, 29, 2, 1]):
            add_file(writer, str(seed), seed, keyframes)
            raw.compress(RATE, 100, silent)
            seen.append(compressed(storage))
        assert seen == [[], [128], [128], [128, 3]]
        before = by_position(storage)
        add_file(writer, "0", 4, 50)  # which replaces the first
        raw.compress(RATE, 0, silent)
        raw.drop_dead(0)
        assert sorted(compressed(storage)) == [3, 29, 50] and raw.count() == 82 * 20
        after = by_position(storage)
        assert {at: one for at, one in after.items() if at < 40_000} == {
            at: one for at, one in before.items() if at >= 10_000
        }
        assert sorted(map(bytes, raw.sample(raw.count(), 10_000))) == sorted(after.values())


def test_the_order_of_reading_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(raw_module, "COMPRESSED_FEATURES", 1000)
    monkeypatch.setattr(raw_module, "MERGED_FEATURES", 1)
    results = []
    for order in ([0, 1, 2, 3, 4], [3, 1, 4, 0, 2]):
        with writing(Index.open(tmp_path / str(order), create=True).folder) as writer:
            for seed in order:
                add_file(writer, str(seed), seed, 20)
            (raw := RawDescriptors(storage := writer.storage("test"))).compress(RATE, 0, silent)
            assert compressed(storage) == [40, 40, 20]
            results.append((by_position(storage), raw.sample(2000, 300).tobytes()))
    assert results[0] == results[1]


def raw_segments(folder):
    with reading(folder) as reader:
        return reader.storage("words").segments("raw")


def test_a_compressed_index_grows_retrains_erases_and_is_repaired(tmp_path):
    media = tmp_path / "media"
    index = Index.open(tmp_path / "index", create=True, channels=["words"], options={"words.vocabulary.exact": 2})
    for numbers in ([1, 2], [3, 4, 5]):
        scenes.photos(media, numbers)
        index.add(media)
    first, second = raw_segments(index.folder)
    assert all(one.path.stat().st_size < 38 * one.facts["features"] for one in (first, second))
    hits = index.search(object=EMBLEM)
    assert scenes.confident(hits) == ["2.jpg", "5.jpg"]
    index.add(retrain=True)
    hits = index.search(object=EMBLEM)
    index.add(retrain=True)
    assert index.search(object=EMBLEM) == hits and raw_segments(index.folder) == [first, second]
    index.remove(media / "2.jpg")
    assert scenes.confident(index.search(object=EMBLEM)) == ["5.jpg"]
    assert [len(set(one.load()["documents"][:, FILE])) for one in raw_segments(index.folder)] == [3, 1]
    data = bytearray(second.path.read_bytes())
    data[-5000] ^= 1
    second.path.write_bytes(data)
    with pytest.raises(StoreError, match="fails its checksum"):
        index.add(retrain=True)
    assert index.check(repair=True).ok and scenes.confident(index.search(object=EMBLEM)) == ["5.jpg"]


@pytest.mark.parametrize("format", ["1", "2", "3"])
def test_an_earlier_format_is_compressed_by_its_next_writer(tmp_path, format):
    folder = shutil.copytree(Path(__file__).parents[1] / "indexes" / format, tmp_path / format) / "index"
    scenes.photos(tmp_path / "media", [9])
    with reading(folder) as reader:
        before = RawDescriptors(reader.storage("words")).count()
    index = Index.open(folder, channels=["words"], options={"words.vocabulary.exact": 0})
    index.add(tmp_path / "media" / "9.jpg")
    assert [one.facts["compressed"] for one in raw_segments(folder)] == [True]
    index.add(retrain=True)
    assert index.info()["channels"]["words"]["features"] == before + (250 if format == "1" else 200)
    assert "9.jpg" in scenes.confident(index.search(object=EMBLEM)) and not index.check().damage
