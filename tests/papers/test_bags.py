"""The bags of words of both instance-search papers."""

import math
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import scenes
from PIL import Image

from insearch import Index, InputError, ModelError, Vocabulary
from insearch import config as presets
from insearch.channels.base import Clause, Scope
from insearch.channels.marks import Marks
from insearch.channels.target import Target
from insearch.common.progress import silent
from insearch.errors import NoFeaturesError
from insearch.media.drawing import street, write_video
from insearch.media.picture import Picture
from insearch.models.runtime import Runtime
from insearch.native.features import Extractor, FeatureOptions
from insearch.native.geometry import pack_positions
from insearch.papers import bag_scores, needed
from insearch.papers.bag_store import Quantiser
from insearch.papers.bags import CosineChannel, CosineOptions, LuceneChannel, LuceneOptions
from insearch.papers.local import PAIRS, LocalExtractor, LocalOptions
from insearch.retrieval.postings.raw import Sample
from insearch.retrieval.postings.store import PostingsStore, VocabularyOptions
from insearch.retrieval.shots import shot_key
from insearch.search.default_fusion import DefaultFusion
from insearch.store.writer import writing

A, B, C, D = range(4)
CENTROIDS = 200 * np.eye(4, 128, dtype=np.uint8)
VARIANCE = 50
STORE = PostingsStore(Runtime("cpu"), Quantiser, VocabularyOptions(), per_keyframe=5)
ON, OFF = 10, 90
"""Pixels from the left, within the target and outside it."""


def sample(*features):
    """Each feature is a word, or with its distance from that word and its place."""
    features = [(one, 0, ON) if isinstance(one, int) else one for one in features]
    descriptors, frames = np.zeros((len(features), 128), np.uint8), np.zeros((len(features), 6))
    for at, (word, distance, x) in enumerate(features):
        descriptors[at], descriptors[at, -1], frames[at] = CENTROIDS[word], distance, (x, 50, 2, 0, 0, 2)
    return Sample(descriptors, pack_positions(frames, 100))


@pytest.fixture
def storage(tmp_path):
    Index.open(tmp_path / "index", create=True, channels=["words"])
    with writing(tmp_path / "index") as writer:
        yield writer.storage("words")


def stock(storage, pair, keyframes, shots=None):
    """Each keyframe is a segment of its own, in the four known words."""
    part = storage.part(pair)
    if not part.segments("codebook"):
        quantiser = Quantiser(Vocabulary(CENTROIDS, device="cpu"), VARIANCE)
        part.add("codebook", quantiser.arrays(), state="frozen", features=0, words=4)
    for at, one in enumerate(keyframes):
        document = np.array([[at + 1, 1, at if shots is None else shots[at]]])
        STORE.add(part, document, [one])


def search(storage, kind, examples, pairs="hessian-sift", marks=None, hidden=None, **options):
    """The score of each listed keyframe. An example is a sample for each pair, and its left half is the target."""
    channel = kind(kind.Options(features=LocalOptions(pairs), **options), Runtime("cpu"))
    channel._samples = lambda pictures: examples
    target = Target("it", Picture(np.zeros((100, 100, 3), np.uint8), (100, 100)), (0, 0, 50, 100), hidden=hidden)
    query = channel.prepare(Clause("object", [target] * len(examples)))
    evidence = channel.search(channel.store.read(storage), query, Scope("object", marks=marks or Marks()))
    return dict(zip(evidence.documents[:, 0].tolist(), np.exp(evidence.odds).tolist(), strict=True))


def test_equation_1_of_2013_with_the_target_three_times_over(storage):
    stock(storage, "hessian-sift", [sample(A, A, A, A, B), sample(A, C), sample(B, C, C), sample(C)])
    # A and B are in two of the four keyframes, and D in none. The clauses are A, A, A, B and D.
    idf, idf_d = 1 + math.log(4 / 3), 1 + math.log(4 / 1)
    query_norm = 1 / math.sqrt(4 * idf**2 + idf_d**2)
    sums = {1: (3 * math.sqrt(4) + 1) / math.sqrt(5), 2: 3 / math.sqrt(2), 3: 1 / math.sqrt(3)}
    coords = {1: 4 / 5, 2: 3 / 5, 3: 1 / 5}
    example = [[sample(A, (B, 0, OFF), (D, 0, OFF))]]
    scores = search(storage, LuceneChannel, example)
    assert scores == pytest.approx({key: coords[key] * query_norm * idf**2 * sums[key] for key in sums})
    assert scores[1] == pytest.approx(1.1828, abs=1e-4)
    plain = search(storage, LuceneChannel, example, coordination=False)
    assert plain == pytest.approx({key: scores[key] / coords[key] for key in sums})


def test_a_weight_of_three_is_the_papers_three_copies(storage):
    stock(storage, "hessian-sift", [sample(A, A, B), sample(B, C), sample(A, D)])
    weighted = search(storage, LuceneChannel, [[sample(A, (B, 0, OFF))]])
    assert weighted == pytest.approx(search(storage, LuceneChannel, [[sample(A, A, A, (B, 0, OFF))]], target=1))
    assert search(storage, LuceneChannel, [[sample(A, (B, 0, OFF))]], background=0).keys() == {1, 3}
    behind = np.array([[80, 0, 100, 100]])
    assert search(storage, LuceneChannel, [[sample(A, (B, 0, OFF))]], hidden=behind).keys() == {1, 3}


def test_the_2018_bag_of_a_shot_is_weighted_by_closeness_and_region(storage):
    far = math.exp(-(10**2) / (2 * VARIANCE))
    stock(storage, "hessian-sift", [sample(A, (B, 10, ON)), sample(A, A, C), sample(B, D)], shots=[0, 0, 1])
    example = [[sample((A, 10, ON), (B, 0, OFF))]]

    def cosine(a, b):
        return np.dot(a, b) / np.linalg.norm(a) / np.linalg.norm(b)

    expected = {2: cosine([3 * far, 1, 0, 0], [3, far, 1, 0]), 3: cosine([3 * far, 1, 0, 0], [0, 1, 0, 1])}
    assert search(storage, CosineChannel, example, idf=False) == pytest.approx(expected)
    assert expected[2] == pytest.approx(0.7759, abs=1e-4)
    expected = {2: cosine([3, 1, 0, 0], [3, 1, 1, 0]), 3: cosine([3, 1, 0, 0], [0, 1, 0, 1])}
    assert search(storage, CosineChannel, example, idf=False, closeness=False) == pytest.approx(expected)
    rare = search(storage, CosineChannel, [[sample(B, D)]], closeness=False)
    assert rare[3] == pytest.approx(cosine([math.log(1 + 3 / 2), math.log(1 + 3 / 1)], [1, 1]))


def test_equation_1_of_2018_is_the_mean_over_the_pairs_of_all_examples_as_one_bag(storage):
    stock(storage, "hessian-sift", [sample(A, B), sample(C)])
    stock(storage, "mser-sift", [sample(D), sample(C)])
    stock(storage, "harris-sift", [sample(A)])
    examples = [[sample(A), sample(D), sample(B)], [sample(B), sample(C), sample()]]
    scores = search(storage, CosineChannel, examples, "hessian-sift,mser-sift,harris-sift", idf=False)
    assert scores == pytest.approx({1: (1 + 0.5**0.5 + 0) / 3, 2: (0 + 0.5**0.5 + 0) / 3})


def test_a_right_shot_is_searched_with(storage):
    stock(storage, "hessian-sift", [sample(A, B), sample(B), sample(C)])
    marks = Marks(np.array([shot_key(1, 0)]))
    scores = search(storage, CosineChannel, [[sample(A)]], marks=marks, idf=False)
    assert scores == pytest.approx({1: (0.5**0.5 + 1) / 2, 2: (0 + 0.5**0.5) / 2})
    assert search(storage, LuceneChannel, [[sample(A)]], marks=marks).keys() == {1, 2}


@pytest.mark.parametrize("seed", range(3))
def test_random_bags_score_as_dense_ones_do_whatever_lengths_are_stored(storage, monkeypatch, seed):
    monkeypatch.setattr(bag_scores, "FEATURES_A_STEP", 16)
    random = np.random.default_rng(seed)
    shots, words = random.integers(0, 9, 30), [random.integers(0, 4, random.integers(1, 6)).tolist() for _ in range(30)]
    channel = CosineChannel(CosineOptions(features=LocalOptions("hessian-sift")), Runtime("cpu"))
    stock(storage, "hessian-sift", [sample(*one) for one in words[:20]], shots)
    channel.store.train_and_merge(storage, silent, last=True)
    for at in range(20, 30):  # some shots grow after their lengths were stored
        STORE.add(storage.part("hessian-sift"), np.array([[at + 1, 1, shots[at]]]), [sample(*words[at])])
    dense = np.zeros((9, 4))
    for shot, one in zip(shots, words, strict=True):
        dense[shot] += np.bincount(one, minlength=4)
    expected = {s: bag @ [2, 1, 0, 0] / 5**0.5 / np.linalg.norm(bag) for s, bag in enumerate(dense) if bag[:2].any()}
    for _ in range(2):
        scores = search(storage, CosineChannel, [[sample(A, A, B)]], idf=False)
        assert {shots[keyframe - 1]: score for keyframe, score in scores.items()} == pytest.approx(expected)
        channel.store.train_and_merge(storage, silent, last=True)


def test_the_vectors_of_the_evidence_have_the_cosines_of_the_bags(storage):
    stock(storage, "hessian-sift", [sample(A, A, A, A, B), sample(A, B), sample(B, A)])
    channel = LuceneChannel(LuceneOptions(features=LocalOptions("hessian-sift")), Runtime("cpu"))
    channel._samples = lambda pictures: [[sample(A)]]
    query = channel.prepare(Clause("place", [Target("it", Picture(np.zeros((100, 100, 3), np.uint8), (100, 100)))]))
    vectors = channel.search(channel.store.read(storage), query, Scope("place")).vectors(np.array([2, 0, 1]))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    assert vectors[0] @ vectors.T == pytest.approx([1, 3 / 10**0.5, 1], abs=1e-5)


def test_sift_from_colour_sift_is_the_extractors_own():
    pixels = np.asarray(street(1, scenes.SIZE))
    found = dict(zip(PAIRS, LocalExtractor(LocalOptions(), "cpu").extract([pixels])[0], strict=True))
    for detector, affine in (("hessian", True), ("harris", False), ("mser", True)):
        own = Extractor(FeatureOptions(detector, affine, True, count=1000), "cpu").extract([pixels])[0]
        sift, colour = found[f"{detector}-sift"], found[f"{detector}-colour"]
        assert len(own) > 20 and colour.descriptors.shape == (len(own), 192)
        np.testing.assert_allclose(sift.frames, own.frames, atol=1e-3)
        assert np.quantile(abs(sift.descriptors.astype(int) - own.descriptors), 0.99) <= 2


@pytest.mark.parametrize("pairs", ["", "dog-sift", "mser-sift,mser-sift"])
def test_unknown_pairs_are_refused(pairs):
    with pytest.raises(InputError, match="hessian-sift,hessian-colour"):
        LocalOptions(pairs)


def test_a_missing_extra_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    with pytest.raises(ModelError, match=r"an SVM needs sklearn; install the extra `papers`"):
        needed("sklearn", "an SVM")


@pytest.mark.parametrize("channel", [LuceneChannel, CosineChannel])
def test_an_index_grows_finds_boxes_filters_and_erases(tmp_path, monkeypatch, channel):
    module = SimpleNamespace(CHANNELS={"words": channel}, FUSION=DefaultFusion, OPTIONS={})
    monkeypatch.setitem(sys.modules, "bags_alone", module)
    monkeypatch.setitem(presets.PAPERS, "bags", "bags_alone")
    boxes = scenes.photos(tmp_path / "first", [1, 2, 3]) | scenes.photos(tmp_path / "then", [4, 6, 7])
    write_video(tmp_path / "then" / "film.mp4", scenes.film([20, 21], with_emblem=[21]))
    example = f"{tmp_path / 'example.png'}@{','.join(map(str, scenes.example(tmp_path / 'example.png')))}"
    index = Index.open(tmp_path / "index", create=True, preset="bags", options={"words.features.count": 300})
    index.add(tmp_path / "first")
    index.add(tmp_path / "then")
    hits = index.search(object=example)
    assert {hit.shot for hit in hits[:2]} == {"2.jpg", "film.mp4#25"} == set(scenes.confident(hits))
    assert scenes.overlap(next(hit.box for hit in hits if hit.shot == "2.jpg"), boxes["2.jpg"]) > 0.8
    assert {hit.shot for hit in index.search(object=example, within=tmp_path / "first")} <= {"1.jpg", "2.jpg", "3.jpg"}
    with pytest.raises(NoFeaturesError):
        index.search(object=np.asarray(Image.new("RGB", (64, 64))))

    index.remove(tmp_path / "then" / "film.mp4")
    with writing(index.folder) as writer:
        storage = writer.storage("words")
        kept = [one.load()["documents"] for kind in ("raw", "postings") for one in storage.segments(kind)]
        files = {file for documents in kept for file in documents[:, 1].tolist()}
        assert len(files) == 6
        assert all(set((one.load()["shots"][:, 0] >> 32).tolist()) <= files for one in storage.segments("lengths"))
    assert scenes.confident(index.search(object=example)) == ["2.jpg"]
