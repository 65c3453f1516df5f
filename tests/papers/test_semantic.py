"""The preset orange2013-concepts: each equation against a value worked out by hand, and the whole on drawn pictures."""

import shutil
import sys

import cv2
import kinds
import numpy as np
import pytest
from PIL import Image
from scenes import confident, insearch_json, overlap
from scipy.ndimage import map_coordinates

from insearch import Box, Decoded, Index, InputError, ModelError
from insearch.media.drawing import write_video
from insearch.models.runtime import Runtime
from insearch.papers.semantic import classifiers, coding, descriptors, dpm, dpm_training, nine, store
from insearch.store.reader import reading

PRESET = {"preset": "orange2013-concepts", "options": {"semantic.side": 128}}
ALL, TAUGHT = range(30), range(18)


def test_a_super_vector():
    z, centroids = np.array([[1, 0], [3, 0], [0, 5]]), np.array([[1.0, 1], [0, 4], [9, 9]])
    # Two of three descriptors have the first word: 1/3 / sqrt(2/3) = 0.40825. The other: 1/3 / sqrt(1/3) = 0.57735.
    wanted = [0.40825, 0.81650, -0.81650, 0.28868, 0, 0.57735, 0, 0, 0]
    assert descriptors.super_vector(z, np.array([0, 0, 1]), centroids, s=0.5) == pytest.approx(wanted, abs=1e-5)


def test_olbp_of_a_ramp():
    # On g = 3x at radius 2, d_p = 6 cos(45p degrees) at each of the 4 x 5 inner pixels, which share one bin.
    sums = descriptors.olbp(3 * np.indices((8, 9), np.float32)[1], 2)
    (used,) = np.flatnonzero(sums.any(axis=1))
    assert sums[used] == pytest.approx([120, 84.853, 0, -84.853, -120, -84.853, 0, 84.853], abs=1e-2)


@pytest.mark.parametrize("radius", descriptors.RADII)
def test_olbp_is_the_papers_sum_over_pixels(radius):
    plane = np.random.default_rng(radius).random((14, 17), np.float32) * 255
    codes = [f"{code:08b}" for code in range(256)]
    uniform = [code for code in codes if sum(a != b for a, b in zip(code, code[1:] + code[0], strict=True)) <= 2]
    wanted, angles = np.zeros((len(uniform) + 1, 8)), np.arange(8) * np.pi / 4
    for y, x in np.ndindex(14 - 2 * radius, 17 - 2 * radius):
        places = np.round([y + radius + radius * np.sin(angles), x + radius + radius * np.cos(angles)], 6)
        f = map_coordinates(plane, places, order=1) - plane[y + radius, x + radius]
        code = "".join("01"[int(d >= 0)] for d in f[::-1])
        wanted[uniform.index(code) if code in uniform else -1] += f
    assert descriptors.olbp(plane, radius) == pytest.approx(wanted, abs=0.05)


def test_dense_sift_is_like_opencvs():
    grey = cv2.cvtColor(kinds.picture(1)[0], cv2.COLOR_RGB2GRAY)
    ours = descriptors.dense_sift(grey.astype(np.float32))[::5, ::5]
    grid = [cv2.KeyPoint(11.5 + 30 * x, 11.5 + 30 * y, 4, 0) for y, x in np.ndindex(ours.shape[:2])]
    theirs = (
        cv2.SIFT.create().compute(grey, grid)[1].reshape(-1, 16, 8)[..., -np.arange(8)]
    )  # its angles go the other way
    ours = ours.reshape(-1, 128).astype(float)
    full = np.linalg.norm(ours, axis=1) > 500
    assert full.sum() > 40 and np.median((ours * theirs.reshape(-1, 128)).sum(axis=1)[full]) / 512**2 > 0.93


def test_the_opponent_colours_and_the_papers_dimensions():
    planes = descriptors.opponent(np.full((1, 1, 3), (200, 100, 30), np.uint8))
    assert np.ravel(planes) == pytest.approx([70.711, 97.980, 190.526], abs=1e-2)
    pictures = [coding.shrunk(pixels, 128) for pixels in (kinds.picture(0)[0], np.zeros((900, 3, 3), np.uint8))]
    coder = coding.SuperVectorCoder.train(map(coding.some_descriptors, pictures), "cpu")
    for vectors in map(coder.encode, pictures):
        sizes = {"dss": 132096, "doss": 197120, "olbp": 5664, "9f": sum(nine.SIZES.values())}
        assert {name: len(one) for name, one in vectors.items() if np.isfinite(one).all()} == sizes


def test_the_composite_kernel():
    a, b = np.zeros((2, 1, sum(nine.SIZES.values())))
    b[0, 0], b[0, 225] = 1, 2  # the first feature differs by 1, the second by 2, and seven agree
    kernel = classifiers.composite_kernel(classifiers.squared_distances(a, b), np.full(9, 2))
    assert kernel.item() == pytest.approx((0.60653 + 0.13534 + 7) / 9, abs=1e-5)


def test_single_map_as_weight_and_the_third_runs_scores():
    # The right rows rank 1 and 2 in the first column, and 2 and 4 in the second: average precisions of 1 and 1/2.
    trained, is_right = np.array([[4, 3], [3, 1], [2, 4], [1, 2]]), np.array([True, True, False, False])
    assert classifiers.map_weights(trained, is_right) == pytest.approx([2 / 3, 1 / 3])
    assert classifiers.reranked(np.array([0.5, 0.4]), np.array([-0.3, 0.25]), 1) == pytest.approx([0.5, 0.65])
    # Above 0.1 there are 3 right and 1 wrong, F = 6/7; above 0.6, F = 4/5; above -1, F = 6/8.
    assert dpm_training.threshold(np.array([0.9, 0.8, 0.3]), np.array([0.6, 0.1, -1])) == 0.1


def test_liblinear_learns_which_classifier_to_believe():
    pytest.importorskip("sklearn")
    is_right = np.arange(200) < 60
    trained = np.random.default_rng(0).normal(size=(200, 2)) + np.outer(is_right, [3, 0])
    middle, good, noisy = classifiers.late_fusion(
        np.array([[1.5, 0], [2.5, 0], [1.5, 1]]), trained, is_right, "liblinear"
    )
    assert good - middle > 5 * abs(noisy - middle) and abs(middle - np.log(60 / 140)) < 0.7


def test_a_windows_score_is_its_root_and_its_parts_best_places_less_their_costs():
    random, level = np.random.default_rng(0), dpm.pyramid(coding.shrunk(kinds.picture(0)[0], 96))[0]
    root, parts = (random.standard_normal((*shape, dpm.DEPTH), np.float32) for shape in ((3, 4), (2, 4, 4)))
    costs = np.array([[0.1, -0.2, 0.5, 0.3], [0, 0.3, 0.1, 0.9]], np.float32)
    model = dpm.Component(root, parts, np.array([[0, 1], [2, 4]]), costs, np.array([0.5], np.float32))
    ((_, scores),) = model.scores([level])
    for y, x in [(0, 0), (4, 7), np.subtract(scores.shape, 1)]:
        wanted = (level.coarse[y : y + 3, x : x + 4] * root).sum() + 0.5
        for part, (top, left), cost in zip(parts, model.anchors + np.array([2 * y + 2, 2 * x + 2]), costs, strict=True):
            wanted += max(
                (level.fine[top + dy :][:4, left + dx :][:, :4] * part).sum() - cost @ [dx, dy, dx * dx, dy * dy] / 4
                for dy in range(-2, 3)
                for dx in range(-2, 3)
            )
        assert scores[y, x] == pytest.approx(wanted, abs=1e-3)
        assert model.features(level, y, x) @ np.concatenate([root, parts, costs], axis=None) + 0.5 == pytest.approx(
            wanted, abs=1e-3
        )


@pytest.fixture(scope="module")
def untaught(tmp_path_factory):
    pytest.importorskip("sklearn")
    index = Index.open(tmp_path_factory.mktemp("semantic") / "index", create=True, **PRESET)
    index.add(kinds.drawn(ALL))
    return index


@pytest.fixture(scope="module")
def taught(untaught):
    index = Index.open(shutil.copytree(untaught.folder, untaught.folder.with_name("taught")))
    boxes = [Box(shot, kinds.picture(int(shot))[1]["stripes"]) for shot in sorted(kinds.having("stripes", TAUGHT))]
    index.concepts.train({name: kinds.labels(name, TAUGHT) for name in kinds.EVERY}, boxes={"stripes": boxes})
    return index


def best(hits, count):
    return {hit.shot for hit in hits[:count]}


@pytest.mark.parametrize("name", classifiers.FEATURES)
def test_each_classifiers_decisions_are_those_of_a_plain_svm(taught, name):
    from sklearn.metrics.pairwise import euclidean_distances
    from sklearn.svm import SVC

    vectors = stored(taught, [name])
    kernel = vectors @ vectors[TAUGHT].T
    if name == "9f":
        parts = np.split(vectors, np.cumsum(list(nine.SIZES.values()))[:-1], axis=1)
        distances = [euclidean_distances(part, part[TAUGHT], squared=True) for part in parts]
        kernel = sum(np.exp(-one / one[TAUGHT].mean()) for one in distances) / 9
    labels = [number % 4 == 0 for number in TAUGHT]
    wanted = SVC(C=classifiers.COST, kernel="precomputed", class_weight="balanced").fit(kernel[TAUGHT], labels)
    hits = Index.open(taught.folder, options={"semantic.features": name}).search(concept="dots")
    decisions = {int(hit.shot): hit.evidence["concept"]["dots"][name] for hit in hits}
    assert [decisions[number] for number in ALL] == pytest.approx(wanted.decision_function(kernel), abs=0.01)


@pytest.mark.parametrize("weights", ["liblinear", "map"])
def test_the_late_fusion_ranks_unseen_shots(taught, weights):
    hits = Index.open(taught.folder, options={"semantic.weights": weights}).search(concept="dots")
    assert best(hits, 9) >= kinds.having("dots", ALL) and hits[0].box is None


def test_examples_alone_find_the_matches_among_the_shots_that_stood_in_for_counter_examples(taught, tmp_path):
    index = Index.open(shutil.copytree(taught.folder, tmp_path / "index"))
    index.concepts.train({"stripes": dict.fromkeys(kinds.having("stripes", ALL[:22]), 1)})
    assert best(index.search(concept="stripes"), 12) >= kinds.having("stripes", ALL)


def test_the_detector_reranks_and_boxes_the_top_shots_and_a_pair_needs_both(taught):
    hits, wanted = taught.search(concept="stripes"), kinds.having("stripes", ALL)
    assert best(hits, 10) == wanted >= set(confident(hits)) != set()
    assert all(overlap(hit.box, kinds.picture(int(hit.shot))[1]["stripes"]) > 0.5 for hit in hits[:10])
    few = Index.open(taught.folder, options={"semantic.candidates": 3}).search(concept="stripes")
    assert sum(hit.box is not None for hit in few) == 3
    assert best(taught.search(concept=["stripes", "dots"]), 3) == {"0", "12", "24"}


def test_a_video_that_is_added_later_is_localised_in_each_frame(taught, tmp_path):
    index, (pixels, boxes) = Index.open(shutil.copytree(taught.folder, tmp_path / "index")), kinds.picture(33)
    write_video(tmp_path / "pan.mp4", [np.roll(pixels, 2 * frame, axis=1) for frame in range(20)])
    index.add(tmp_path / "pan.mp4")
    frames = index.concepts.locate("stripes", ["pan.mp4#0"], every=0)
    assert [frame.time for frame in frames] == pytest.approx(np.arange(20) / 25)
    assert all(overlap(one.box, np.add(boxes["stripes"], [2 * at, 0] * 2)) > 0.5 for at, one in enumerate(frames))
    found = insearch_json("concept", "locate", "stripes", "--index", index.folder, "--within", "pan.mp4")
    assert [frame["shot"] for frame in found["frames"]] == ["pan.mp4#0"] * 2


def stored(index, names=store.KINDS):
    """Each keyframe's vectors, by its shot."""
    with reading(index.folder) as reader:
        rows = store.SemanticReader(reader.storage("semantic"), Runtime("cpu"))
        order = np.argsort([int(one.shot) for one in reader.shots(rows.documents)])
        return np.hstack([part for name in names for part in rows.slices(name, order)])


def test_growing_in_steps_gives_the_same_features_and_concepts_follow(untaught, tmp_path):
    index = Index.open(tmp_path, create=True, **PRESET)
    index.add(kinds.drawn(range(7)))
    index.concepts.train({"stripes": kinds.labels("stripes", range(7))})
    for step in (ALL[7:10], ALL[10:12], ALL[12:14], ALL[20:], ALL[14:20]):
        index.add(kinds.drawn(step))
    assert np.array_equal(stored(index), stored(untaught))
    with reading(index.folder) as reader:
        (model,), (codebook,) = (
            reader.storage("concepts").segments("model"),
            reader.storage("semantic").segments("coder"),
        )
    assert model.facts["edition"] == f"[{codebook.id}]"
    assert len(best(index.search(concept="stripes"), 10) & kinds.having("stripes", ALL)) >= 8


def test_a_frozen_codebook_codes_at_once_and_is_retrained_without_the_media(untaught, tmp_path):
    index = Index.open(tmp_path, create=True, **PRESET | {"options": PRESET["options"] | {"semantic.freeze": 3}})
    index.add(kinds.drawn(ALL[:4]))
    before = stored(index)
    index.add(kinds.drawn(ALL[4:]))
    assert np.array_equal(stored(index)[:4], before) and index.info()["channels"]["semantic"]["vocabulary"] == "frozen"
    index.add(retrain=True)
    assert np.array_equal(stored(index), stored(untaught))


@pytest.mark.parametrize("sampled", [200, 10])
def test_a_removed_example_leaves_the_shelf_and_the_models(taught, tmp_path, monkeypatch, sampled):
    monkeypatch.setattr(store, "SAMPLED", sampled)
    index = Index.open(shutil.copytree(taught.folder, tmp_path / "index"))
    index.concepts.remove("stripes")
    with reading(index.folder) as reader:
        rows = store.SemanticReader(reader.storage("semantic"), Runtime("cpu"))
        row = [one.shot for one in reader.shots(rows.documents)].index("4")
        traces = [next(rows.slices("9f", np.array([row])))[0, :64].tobytes()]
    traces.append(store.as_jpeg(coding.shrunk(kinds.picture(4)[0], 128))[-400:].tobytes())

    def left():
        files = [path.read_bytes() for path in (index.folder / "segments").iterdir()]
        return [any(trace in data for data in files) for trace in traces]

    assert left() == [True, True]
    index.remove("4")
    assert left() == [False, False] and index.check().ok and len(stored(index)) == len(ALL) - 1
    assert len(list((index.folder / "segments").glob("concepts-model-*"))) == 1
    assert best(index.search(concept="dots"), 4) <= kinds.having("dots", ALL)


def test_what_the_preset_cannot_do_is_said(untaught, tmp_path, monkeypatch):
    Image.fromarray(kinds.picture(0)[0]).save(tmp_path / "example.png")
    with pytest.raises(InputError, match="answers only concepts; index with default"):
        untaught.search(object=tmp_path / "example.png")
    for key, value in {"features": "dss,dss", "weights": "equal", "side": 64, "detection": -1}.items():
        with pytest.raises(InputError, match=f"semantic.{key} must"):
            Index.open(untaught.folder, options={f"semantic.{key}": value})
    blank = Index.open(tmp_path / "blank", create=True, **PRESET)
    blank.add([Decoded(name, np.zeros((50, 50, 3), np.uint8)) for name in "ab"])
    with pytest.raises(InputError, match="concept a: "):
        blank.concepts.train({"a": {"a": 1, "b": 1}})
    monkeypatch.setitem(sys.modules, "sklearn.svm", None)
    with pytest.raises(ModelError, match="install the extra `papers`"):
        untaught.concepts.train({"dots": kinds.labels("dots", TAUGHT)})
    assert untaught.concepts.all() == []
    monkeypatch.setitem(sys.modules, "sklearn", None)
    with pytest.raises(ModelError, match="needs sklearn"):
        blank.add(tmp_path / "example.png")
    assert blank.info()["files"] == 2


def test_a_channel_of_another_preset_is_not_offered(untaught):
    for call in (lambda: untaught.search(text="dots"), lambda: untaught.faces(kinds.picture(0)[0])):
        with pytest.raises(InputError, match="which preset orange2013-concepts doesn't have; index into another"):
            call()


def test_the_last_file_can_be_removed_from_under_a_concept(tmp_path, caplog):
    pytest.importorskip("sklearn")
    (media := tmp_path / "media").mkdir()
    for n in range(4):
        Image.fromarray(kinds.picture(n)[0]).save(media / f"{n}.png")
    index = Index.open(tmp_path / "index", create=True, **PRESET)
    index.add(media)
    index.concepts.train({"a": {"0.png": 1, "1.png": 1}})
    index.add(Decoded("blank", np.zeros((50, 50, 3), np.uint8)))
    assert len(index.remove(media)) == 4 and "concept a: " in caplog.text
    assert index.concepts.all()[0].examples == 0
