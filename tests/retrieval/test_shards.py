"""A large index's search, at a small size: shards, cells, the crowd of faces, and the budgets of postings."""

import dataclasses
import pickle

import networks
import numpy as np
import pytest
import scenes

from insearch import Index
from insearch.channels.base import Scope
from insearch.channels.faces import gallery as face_gallery
from insearch.channels.faces.gallery import Gallery
from insearch.channels.faces.matching import MatchingOptions, match
from insearch.channels.marks import Marks
from insearch.channels.scene import regions
from insearch.channels.scene.codebook import TokenCodebook
from insearch.channels.words import probes
from insearch.models.faces.embedding import Views
from insearch.models.runtime import Runtime
from insearch.native.signed import SignedGroup
from insearch.retrieval import vectors as dense
from insearch.retrieval.postings.reader import Postings
from insearch.retrieval.shots import shot_key
from insearch.retrieval.vectors import Vectors, VectorStore, unit
from insearch.store.placement import SegmentCache, ShardPlacement
from insearch.store.reader import reading
from insearch.store.writer import writing


class Dealt(ShardPlacement):
    """A placement that deals the segments out in turn, answers last first, and shares no memory with the caller."""

    def __init__(self, count):
        super().__init__()
        self.count, self.requests = count, []

    def spread(self, make, segments, device):
        shards = [make(own, device, SegmentCache()) for at in range(self.count) if (own := segments[at :: self.count])]
        requests = self.requests

        class Shards:
            def ask(self, *call):
                method, *arguments = pickle.loads(pickle.dumps(call))
                requests.append(method.__name__)
                return [pickle.loads(pickle.dumps(method(shard, *arguments))) for shard in reversed(shards)]

        return Shards()


@pytest.fixture(scope="module")
def scattered(tmp_path_factory):
    """An index of many segments, one of whose files has been replaced."""
    root = tmp_path_factory.mktemp("scattered")
    boxes, box = scenes.photos(root / "media", range(10)), scenes.example(root / "example.png")
    options = {
        "scene.model": networks.backbone(root / "toy.onnx"),
        "words.vocabulary.freeze": 1,
        "scene.vocabulary.freeze": 1,
    }
    index = Index.open(root / "index", create=True, channels=["words", "scene"], options=options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("insearch.retrieval.postings.merging.MOST_FEATURES", 1)
        for files in (range(5), [5, 6], [7], [8], [9]):
            index.add([root / "media" / f"{number}.jpg" for number in files])
        (root / "media" / "4.jpg").write_bytes((root / "media" / "9.jpg").read_bytes())
        index.add(root / "media")
    return index, index.prepare(object=f"{root / 'example.png'}@{','.join(map(str, box))}"), boxes


@pytest.mark.parametrize("name", ["words", "scene"])
@pytest.mark.parametrize("files", [None, np.array([2, 6, 9])])
def test_shards_give_the_evidence_of_one_process(scattered, name, files):
    index, query, _ = scattered
    assert index.info()["channels"][name]["segments"] >= 5
    channel, found = index._channels.chosen[name], []
    for runtime in (Runtime("cpu"), Runtime("cpu", placement=Dealt(2)), Runtime("cpu", placement=Dealt(9))):
        with reading(index.folder) as reader:
            searching = type(channel)(channel._options, runtime)
            stored = searching.store.read(reader.storage(name))
            evidence = searching.search(stored, query.features["object", name], Scope("object", files))
            found.append((evidence.documents, evidence.odds, evidence.explain(np.arange(len(evidence.odds))).boxes))
    assert np.isfinite(found[0][1]).any()
    np.testing.assert_equal(found[1:], [found[0]] * 2)


def test_more_examples_make_no_more_requests(scattered):
    (index, query, _), placement, counts = scattered, Dealt(2), []
    words = index._channels.chosen["words"]
    channel = type(words)(words._options, Runtime("cpu", placement=placement))
    with reading(index.folder) as reader:
        stored = channel.store.read(reader.storage("words"))
        for examples in (1, 1, 4):
            placement.requests.clear()
            assert channel.search(stored, query.features["object", "words"] * examples, Scope("object")).verified.any()
            counts.append(len(placement.requests))
    assert counts[0] - 1 == counts[1] == counts[2] <= 4  # only the first search asks for the words' frequencies


def test_a_words_frequency_counts_the_documents_of_all_shards(scattered):
    with reading(scattered[0].folder) as reader:
        tokens = Postings(reader.storage("scene"), TokenCodebook, Runtime("cpu", placement=Dealt(3)))
    held = [set(segment.features(document)[0]) for _, segment, document in map(tokens.stored, range(len(tokens)))]
    ((generation, codebook),) = tokens.codebooks.items()
    words = np.random.default_rng(0).permutation(len(codebook))
    assert tokens.frequencies(generation, words).tolist() == [sum(word in own for own in held) for word in words]


def test_rows_are_gathered_in_the_order_asked(scattered):
    with reading(scattered[0].folder) as reader:
        tokens = Postings(reader.storage("scene"), TokenCodebook, Runtime("cpu", placement=Dealt(3)))
    rows = np.random.default_rng(0).integers(len(tokens), size=15)
    starts, signatures, positions = tokens.gather(rows)
    for row, first, last in zip(rows, starts, starts[1:], strict=False):
        _, segment, document = tokens.stored(row)
        np.testing.assert_equal(
            (signatures[first:last].view("u1"), positions[first:last]), segment.features(document)[1:]
        )


def test_a_budget_of_postings_reads_less_and_still_finds_the_target(scattered, monkeypatch):
    (index, query, _), read, score = scattered, [], SignedGroup.score
    monkeypatch.setattr(SignedGroup, "score", lambda *given: read.append(len(given[1].words)) or score(*given))
    before, in_full = {hit.shot for hit in index.search(query) if hit.confident}, sum(read)
    for module in (probes, regions):
        monkeypatch.setattr(module, "SMALL_COLLECTION", 300)
    assert {hit.shot for hit in index.search(query) if hit.confident} == before != set()
    assert sum(read) - in_full < 0.7 * in_full


@pytest.fixture
def faces(tmp_path, monkeypatch):
    """Thirty faces of each of 200 people, in segments with cells. A face's shot is its number, and its file the first
    digit of that in base 1,000."""
    monkeypatch.setattr(dense, "LEAST_FOR_CELLS", 1000)
    random = np.random.default_rng(0)
    people = unit(random.normal(size=(200, 128))).astype(np.float32)
    vectors = unit(np.tile(people, (30, 1)) + 0.7 * unit(random.normal(size=(6000, 128))))
    with writing(Index.open(tmp_path, create=True).folder) as writer:
        for numbers in np.split(np.arange(6000), [300, 600, 900, 1200, 1500, 4000]):
            columns = {"clarities": np.full(len(numbers), 200, np.uint8), "boxes": numbers.repeat(4).reshape(-1, 4)}
            documents = np.column_stack([numbers, numbers // 1000 + 1, numbers])
            VectorStore(Runtime("cpu"), cells=True).add_rows(
                writer.storage("faces"), documents, vectors[numbers], **columns
            )
        yield writer.storage("faces"), people, vectors


def test_cells_keep_each_row_whole_and_find_the_nearest(faces, monkeypatch):
    storage, people, vectors = faces
    table = Vectors(storage, Runtime("cpu"))
    numbers = table.documents[:, 0]
    assert sorted(numbers) == list(range(6000)) != numbers.tolist()
    np.testing.assert_array_equal(table.column("boxes")[:, 0], numbers)
    np.testing.assert_allclose(table.vectors(np.arange(6000)), vectors[numbers], atol=0.005)
    assert all((numbers[table.nearest(people[at], 30).rows] % 200 == at).all() for at in range(20))
    monkeypatch.setattr(dense, "EXACT_ROWS", 1)
    assert len(table.nearest(people[0], 6000).rows) < 2500
    assert np.mean([numbers[table.nearest(people[at], 30).rows] % 200 == at for at in range(50)]) > 0.95
    spread = Vectors(storage, Runtime("cpu", placement=Dealt(2)))
    np.testing.assert_equal(spread.nearest(people[0], 99), table.nearest(people[0], 99))


def test_a_crowd_gives_the_odds_of_the_whole_gallery(faces, monkeypatch):
    gallery, query = Gallery(faces[0], Runtime("cpu")), [Views(faces[1][7:8], np.array([0.9]))]

    def odds(allowed=gallery.live, marks=Marks()):  # noqa: B008
        evidence = match(gallery, query, dataclasses.replace(MatchingOptions(), classifier=False), allowed, marks)
        np.testing.assert_array_equal(evidence.explain(np.arange(9)).boxes[:, 0], evidence.documents[:9, 0])
        return {id: value for id, value in zip(evidence.documents[:, 0], evidence.odds, strict=True) if value > -np.inf}

    whole = odds()
    monkeypatch.setattr(face_gallery, "CROWD", (1000, 1000))
    crowd, own = odds(), range(7, 6000, 200)
    assert (len(whole), len(crowd)) == (6000, 1000)
    np.testing.assert_allclose([crowd[id] for id in own], [whole[id] for id in own], atol=0.05)
    assert odds(gallery.documents[:, 1] == 3).keys() == set(range(2000, 3000))
    farthest = int(min(whole, key=whole.get))
    assert farthest not in crowd
    assert farthest in odds(marks=Marks(np.array([shot_key(farthest // 1000 + 1, farthest)])))
