"""The preset of the 2013 instance search paper. test_bags.py has its equation 1."""

import logging
import shutil
import subprocess
import sys
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import scenes
import scipy.sparse
import toy_faces
from cluster.test_cluster import ADDRESS, link  # noqa: F401
from PIL import Image

from insearch import Example, Index, InputError
from insearch.channels.evidence import Evidence
from insearch.channels.marks import NO_MARKS, Marks
from insearch.media.picture import as_picture
from insearch.models.faces.alignment import TEMPLATE, as_points
from insearch.models.runtime import Runtime
from insearch.papers import similes
from insearch.papers.cnn import as_odds
from insearch.papers.orange2013 import Orange2013Fusion, random_walk
from insearch.papers.simile_faces import GAMMA, PENALTY, SimileChannel, SimileOptions, svm_outputs
from insearch.retrieval.shots import shot_key

UNNEEDED = {"insearch.papers", "sklearn", "skimage", "torch"}


def evidence(odds, vectors=None):
    documents = np.array([[at + 1, 1, at] for at in range(len(odds))])
    return Evidence(documents, np.array(odds), None, None if vectors is None else np.array(vectors, float).__getitem__)


def test_each_run_takes_its_own_channels():
    answers = {
        ("person", "words"): evidence(np.log([4, 2, 1])),
        ("person", "faces"): evidence([np.log(0.1), np.log(0.4), -np.inf]),
        ("person", "cnn"): evidence(as_odds(np.array([0, 0.2, 0.6]))),
    }
    expected = {1: [0.2 + 0.8 / 4, 0.1 + 0.8, 0.05], 2: [1, 0.5, 0.25], 3: [0.5 / 0.8, 0.6 / 0.8, 1]}
    for run, scores in expected.items():
        assert Orange2013Fusion(run).fuse(answers, 10, NO_MARKS).scores == pytest.approx(scores)
    answers["place", "words"] = evidence(np.log([1, 1, 8]))
    assert Orange2013Fusion(2).fuse(answers, 10, NO_MARKS).scores == pytest.approx([1 / 8, 0.5 / 8, 0.25])
    with pytest.raises(InputError, match="--channels cnn"):
        Orange2013Fusion(3).fuse(answers, 10, NO_MARKS)


def test_a_walker_between_a_right_and_a_wrong_shot():
    edges = scipy.sparse.csr_array([[0, 3, 0, 0], [3, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 0]], dtype=float)
    values = random_walk(edges, np.array([1, 0.1, 0, 0.4]), np.array([True, False, True, False]), 0.8)
    assert values == pytest.approx([1, 0.2 * 0.1 + 0.8 * 3 / 4, 0, 0.4])


def test_the_walk_is_the_limit_of_its_steps():
    random = np.random.default_rng(0)
    edges, scores, marked = random.random((20, 20)), random.random(20), random.random(20) < 0.2
    values = scores
    for _ in range(200):
        values = np.where(marked, scores, 0.3 * scores + 0.7 * edges @ values / edges.sum(axis=1))
    assert random_walk(scipy.sparse.csr_array(edges), scores, marked, 0.7) == pytest.approx(values)


def test_run_4_lifts_what_is_like_a_right_shot_and_drops_what_is_like_a_wrong_one():
    answers = {("object", "words"): evidence(np.log([4, 3, 2, 1]), [[1, 0], [1, 0.1], [0, 1], [0.1, 1]])}
    marks = Marks(np.array([shot_key(1, 2)]), np.array([shot_key(1, 0)]))
    assert np.argsort(-Orange2013Fusion(2).fuse(answers, 10, marks).scores).tolist() == [2, 1, 3, 0]
    assert np.argsort(-Orange2013Fusion(4, neighbours=1).fuse(answers, 10, marks).scores).tolist() == [2, 3, 1, 0]
    with pytest.raises(InputError, match=r"fusion\.graph=cnn needs"):
        Orange2013Fusion(4, graph="cnn").fuse(answers, 10, marks)


def test_the_three_lbp_histograms_count_what_scikit_image_counts():
    lbp = pytest.importorskip("skimage.feature").local_binary_pattern
    parts = np.random.default_rng(0).integers(0, 256, (2, similes.SIDE, similes.SIDE), np.uint8)
    uniform, whole, _ = (similes.low_level(parts) / 255).reshape(3, 2, -1)[:, 1] ** 2
    cell = lbp(parts[1], 8, 1, "nri_uniform")[1:13, 13:25].astype(int)
    np.testing.assert_allclose(
        np.sort(uniform[59:118]), np.sort(np.bincount(cell.ravel(), minlength=59)) / 144, atol=3e-3
    )
    codes = lbp(parts[1], 8, 1)[1:-1, 1:-1].astype(int)
    np.testing.assert_allclose(whole[:256], np.bincount(codes.ravel(), minlength=256) / 36**2, atol=2e-3)
    ramp = np.tile(np.arange(similes.SIDE, dtype=np.uint8), (1, similes.SIDE, 1))
    assert np.count_nonzero(similes.low_level(ramp)[2]) == 9  # its gradient is the same everywhere


def test_twelve_components_follow_their_own_landmarks():
    pixels = cv2.GaussianBlur(np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8), (0, 0), 1.5)
    landmarks = as_points(TEMPLATE) + 40
    parts = similes.components(pixels, landmarks).astype(int)
    turned = similes.components(np.rot90(pixels).copy(), landmarks[:, ::-1] * [1, -1] + [0, 199])
    assert len(parts) == 12 and abs(parts - turned).max() <= 1
    landmarks[similes.NOSE] += (4, 0)
    moved = dict(zip(similes.COMPONENTS, abs(parts - similes.components(pixels, landmarks)).mean((1, 2)), strict=True))
    assert moved["nose"] > 5 * moved["left eye"]


def test_the_best_similes_are_kept_and_their_negatives_are_held_out():
    ridge = pytest.importorskip("sklearn.linear_model").Ridge
    random, people = np.random.default_rng(0), np.arange(24) % 3
    faces = random.integers(1, 60, (24, 2, 10))
    faces[np.arange(24), 1, people] += 150  # only the second block tells them apart
    trained = similes.Similes.train(faces, people, 3)
    assert trained.blocks.tolist() == [1, 1, 1]
    assert (trained.describe(faces).argmax(axis=1) == people).all()
    block, penalty = faces[:, 1], similes.RIDGE * faces[:, 1].var(axis=0).mean() * 24
    fits = (ridge(penalty).fit(np.delete(block, at, 0), np.delete(people == 0, at) - 1 / 3) for at in range(24))
    held_out = np.array([fit.predict(block[[at]])[0] for at, fit in enumerate(fits)])
    np.testing.assert_allclose(trained.negatives[:, 0], held_out / held_out.std(), atol=1e-4)


def test_the_svm_over_stored_cosines_is_libsvms():
    svc = pytest.importorskip("sklearn.svm").SVC
    vectors = np.random.default_rng(0).normal(size=(80, 16))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    table = SimpleNamespace(cosines=lambda queries: vectors[55:] @ queries.T)
    expected = svc(C=PENALTY, gamma=GAMMA).fit(vectors[:55], np.arange(55) < 5).decision_function(vectors[55:])
    np.testing.assert_allclose(svm_outputs(table, vectors[:5], vectors[5:55]), expected, atol=1e-4)


def portrait(person, seed):
    """A toy face, whose looks are a texture of the person's under fresh noise."""
    texture = np.random.default_rng(person).normal(size=(14, 14))
    face = 225 + 14 * cv2.resize(texture, (56, 56)) + np.random.default_rng([person, seed]).normal(0, 1, (56, 56))
    pixels = toy_faces.picture(size=(160, 128))
    pixels[36:92, 52:108] = face.clip(0, 255)[..., None]
    return pixels


def portraits(folder, people, name):
    for person in people:
        for seed in range(3):
            (path := folder / name.format(person, seed)).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(portrait(person, seed)).save(path)


def test_faces_come_with_reference_people_and_outlast_their_folder(tmp_path, caplog):
    pytest.importorskip("sklearn"), pytest.importorskip("skimage")
    portraits(tmp_path / "media", range(3), "{}-{}.png")
    portraits(tmp_path / "references", range(10, 16), "{}/{}.png")
    (tmp_path / "references" / "10" / "broken.jpg").write_bytes(b"no picture")
    report = Index.open(tmp_path / "index", create=True, preset="orange2013").add(tmp_path / "media")
    assert report.channels == ["words"] and "--set faces.references=DIR" in report.missing["faces"]

    options = {"faces.detector": "yunet", "faces.model": str(toy_faces.pack(tmp_path / "pack"))}
    with pytest.raises(InputError, match="has 0 people"):
        Index.open(tmp_path / "index", options=options | {"faces.references": tmp_path / "media"}).add(
            tmp_path / "media"
        )
    with caplog.at_level(logging.WARNING):
        index = Index.open(tmp_path / "index", options=options | {"faces.references": tmp_path / "references"})
        assert index.add(tmp_path / "media").filled == 9
    assert "broken.jpg" in caplog.text
    for folder in ("references", "media"):
        shutil.rmtree(tmp_path / folder)
    portraits(tmp_path / "later", [3], "{}-{}.png")
    index = Index.open(tmp_path / "index", options={"fusion.faces": 1})
    index.add(tmp_path / "later")
    assert index.info()["channels"]["faces"]["classifiers"] == 6 * 36
    for person in (1, 3):
        hits = index.search(person=portrait(person, 9), top=3)
        assert {hit.shot[0] for hit in hits} == {str(person)}
        assert scenes.overlap(hits[0].box, (52, 36, 108, 92)) > 0.8
    assert {hit.shot[0] for hit in index.search(person=portrait(1, 9), within=tmp_path / "later")} == {"3"}
    marked = index.search(person=portrait(1, 9), right=["2-0.png"], wrong=["1-0.png"], top=3)
    assert {hit.shot[0] for hit in marked} == {"2"}
    assert "faces" in [one.channel for one in index.compare(Example(portrait(1, 9)), "1-0.png", "person")]


@pytest.mark.usefixtures("link")
def test_a_cluster_trains_the_similes_once_and_ranks_as_one_process_does(tmp_path):
    pytest.importorskip("sklearn"), pytest.importorskip("skimage")
    portraits(tmp_path / "media", range(4), "{}-{}.png")
    portraits(tmp_path / "references", range(10, 13), "{}/{}.png")
    options = {"faces.detector": "yunet", "faces.model": str(toy_faces.pack(tmp_path / "pack"))}
    options |= {"faces.references": tmp_path / "references", "words.features.pairs": "hessian-sift,harris-sift"}
    rankings = []
    for folder, address in (("alone", None), ("shared", ADDRESS)):
        index = Index.open(tmp_path / folder, create=True, device="cpu", preset="orange2013", options=options)
        index.add(tmp_path / "media", cluster=address)
        assert len(list((index.folder / "segments").glob("faces-similes-*"))) == 1
        rankings.append({hit.shot: hit.score for hit in index.search(person=portrait(1, 9))})
    assert len(rankings[0]) == 12 and rankings[1] == pytest.approx(rankings[0], rel=1e-3)


def test_an_opencv_without_cascades_names_the_stand_in(tmp_path, monkeypatch):
    pytest.importorskip("sklearn"), pytest.importorskip("skimage")
    monkeypatch.delattr(cv2, "CascadeClassifier", raising=False)
    index = Index.open(tmp_path / "index", create=True, preset="orange2013", options={"faces.references": "people"})
    assert "--set faces.detector=yunet" in index.add().missing["faces"]


def test_viola_jones_finds_a_real_face_where_yunet_does(shared_data, monkeypatch):
    pytest.importorskip("sklearn"), pytest.importorskip("skimage")
    monkeypatch.setenv("INSEARCH_MODELS", str(shared_data.parent / "models"))
    photo = as_picture(np.asarray(Image.open(shared_data / "faces" / "examples" / "p00.0.jpg")))
    channels = [SimileChannel(SimileOptions("people", name), Runtime("cpu")) for name in ("viola-jones", "yunet")]
    ours, theirs = (channel.locate(photo)[0] for channel in channels)
    assert scenes.overlap(ours, theirs) > 0.8


def test_the_default_preset_imports_none_of_the_papers():
    code = "import sys, insearch.index, insearch.config as p; p.Configuration.new(None, None, {}).values()\n"
    subprocess.run([sys.executable, "-c", code + f"assert not {UNNEEDED} & sys.modules.keys()"], check=True)
