"""The equations of the 2018 paper, each against values worked out from it."""

import numpy as np
import pytest

from insearch import InputError
from insearch.channels.evidence import Evidence
from insearch.channels.faces.matching import without_outliers
from insearch.channels.marks import NO_MARKS, Marks
from insearch.media.drawing import street
from insearch.models.faces.embedding import Views
from insearch.papers import srcnn
from insearch.papers.cnn import as_odds
from insearch.papers.pku_faces import PersonOptions, best_faces
from insearch.papers.pku_fusion import Pku2018Fusion
from insearch.papers.pku_places import augmented
from insearch.retrieval.shots import shot_key

LOC_SIM, PER_SIM = np.array([2.0, 1.5, 0.5, 0.2]), np.array([1.0, 0.2, 1.6, 0.1])
WEIGHTS = {"candidates": 2, "mu": 1.5, "alpha": 1, "beta": 2, "omega": 2}


def evidence(odds, shots=None, files=1, vectors=None):
    shots = np.arange(len(odds)) if shots is None else shots
    documents = np.column_stack(np.broadcast_arrays(np.arange(len(odds)), files, shots))
    return Evidence(documents, np.array(odds, float), None, None if vectors is None else vectors.__getitem__)


def topic(files=1):
    return {
        ("person", "faces"): evidence(as_odds(PER_SIM / 2), files=files),
        ("place", "vgg"): evidence(as_odds(LOC_SIM / 3), files=files, vectors=np.eye(4) + 1),
        ("keywords", "speech"): evidence([1, 1, -1], [1, 2, 3]),
    }


def scores(answers, **options):
    """As the paper has them, before they are put between 0 and 1."""
    shown = Pku2018Fusion(**options).fuse(answers, 10, NO_MARKS).scores.clip(0)
    return shown / (1 - shown)


def test_equation_2_and_loc_sim():
    answers = {
        ("place", "words"): evidence(np.log([0.2, 0.1])),
        ("place", "vgg"): evidence(as_odds(np.array([0.6, 0.1, 0.3, 0.2])), [0, 1, 1, 2]),
        ("place", "googlenet"): evidence(as_odds(np.array([0.4, 0.5, 0.0]))),
    }
    assert scores(answers) == pytest.approx([0.2 + 3 * 0.5, 0.1 + 3 * 0.4, 3 * 0.1])
    assert scores({("place", "words"): answers["place", "words"]}) == pytest.approx([4, 2])


def test_negative_similarities_keep_their_order():
    found = scores({("place", "vgg"): evidence(as_odds(np.array([-0.5, 0.1, -0.1, -0.9])))})
    assert np.argsort(-found).tolist() == [1, 2, 0, 3] and found.min() > 0


def test_equations_3_to_5():
    """Shots 0 and 1 are the place's candidates, 0 and 2 the person's, and a keyword is said in 1 and 2."""
    assert scores(topic(), run=2, reach=1, **WEIGHTS) == pytest.approx([2 * (1 + 2 * 2), 1.5 * 0.2, 2 * 1.5 * 0.5, 0])
    assert scores(topic(), run=1, reach=1, **WEIGHTS) == pytest.approx([10, 0.2, 1, 0])


def test_equation_6_stays_within_a_file():
    found = scores(topic(), run=1, reach=3, theta=0.5, **WEIGHTS)
    assert found == pytest.approx([10 + 0.1 + 0.25, 0.2 + 5 + 0.5, 1 + 0.1 + 2.5, 0.5 + 0.05])
    found = scores(topic(files=[1, 1, 2, 2]), run=1, reach=3, theta=0.5, **WEIGHTS)
    assert found == pytest.approx([10 + 0.1, 0.2 + 5, 1, 0.5])


def test_equations_7_and_8_on_a_chain():
    """Cosines of 0.8 and 0.6 give S = (0.8 / 1.4) ** 0.5 and (0.6 / 1.4) ** 0.5, so G[1] = 2/3 S[0, 1] / 2."""
    frames = evidence(np.zeros(3), vectors=np.array([[2, 0], [0.8, 0.6], [0, 3]]))
    found = Pku2018Fusion(neighbours=1, graph=0.5).over_graph(
        shot_key(1, np.arange(3)), np.array([1, 1e-9, 1e-9]), frames
    )
    assert found == pytest.approx([0.59524, 0.25198, 0.08248], abs=1e-5)


def test_the_graph_is_of_the_keyframes_of_the_best_1000_shots():
    random = np.random.default_rng(0)
    owners, start = np.r_[np.arange(1010), 3, 3, 7], random.random(1010)
    vectors = random.random((len(owners), 8))
    frames = evidence(np.zeros(len(owners)), owners, vectors=vectors)
    found = Pku2018Fusion(neighbours=4, graph=0.6).over_graph(shot_key(1, np.arange(1010)), start, frames)
    rest = np.argsort(start)[:10]
    kept = ~np.isin(owners, rest)
    f, owners = vectors[kept] / np.linalg.norm(vectors[kept], axis=1, keepdims=True), owners[kept]
    w = f @ f.T - np.eye(len(f))
    w *= w >= np.sort(w)[:, [-4]]
    w = np.maximum(w, w.T)
    s, g = w / np.sqrt(np.outer(w.sum(1), w.sum(1))), start[owners]
    for _ in range(40):
        g = 0.6 * s @ g + 0.4 * start[owners]
    wanted = [g[owners == shot].mean() + start[rest].max() if shot in owners else start[shot] for shot in range(1010)]
    assert found == pytest.approx(wanted, abs=1e-4)


def test_only_run_3_has_the_graph_and_marks_lead_or_go():
    by_run = {run: scores(topic(), run=run).tolist() for run in (1, 2, 3, 4)}
    assert by_run[1] != by_run[2] == by_run[4] != by_run[3]
    fused = Pku2018Fusion(run=4).fuse(topic(), 10, Marks(shot_key(1, np.array([3])), shot_key(1, np.array([0]))))
    assert fused.scores[0] == -1 and fused.scores[3] > 0.5 > fused.scores[1:3].max() > 0


@pytest.mark.parametrize(("cosine", "kept"), [(0.49, 4), (0.47, 3)])
def test_a_bad_face(cosine, kept):
    """Three faces have 0.5 among them and x to a fourth, which is bad if 3 x + 0.05 < 1 + x: below 0.475."""
    cosines = np.full((4, 4), 0.5) + np.eye(4) / 2
    cosines[3, :3] = cosines[:3, 3] = cosine
    views = Views(np.linalg.cholesky(cosines), np.ones(4))
    assert np.array_equal(without_outliers(views, PersonOptions().outlier_margin).vectors, views.vectors[:kept])


def test_the_top_shots_give_one_face_each():
    documents = evidence(np.zeros(5), [0, 0, 1, 2, 3]).documents
    found = best_faces(documents, np.array([0.8, 0.9, 0.3, 0.95, 0.5]), np.arange(5) != 3, 2)
    assert found.tolist() == [1, 4]


def test_copies_are_scaled_blurred_and_noised():
    ramp = np.broadcast_to(np.arange(40, 200, dtype=np.uint8)[:, None], (90, 160, 3)).copy()
    copies = augmented(ramp, 3, 128)
    assert [np.ptp(one.mean((0, 2))) / 160 for one in copies] == pytest.approx([0.9, 0.6, 0.4], abs=0.03)
    assert max(one.std(0).mean() for one in copies) > 1 and np.array_equal(copies, augmented(ramp, 3, 128))
    dots = np.tile(np.uint8([[0, 255], [255, 0]])[..., None], (256, 256, 3))
    assert min(one.std() for one in augmented(dots, 3, 512)) < 10


def test_srcnn_is_three_convolutions_and_learns_to_beat_bicubic():
    torch = pytest.importorskip("torch")
    from scipy.signal import correlate

    pictures = [np.asarray(street(seed, (400, 300)).resize((100, 75))) for seed in range(8)]
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    weights = srcnn.train(pictures[2:], 60)
    torch.set_num_threads(before)
    assert srcnn.psnr(pictures[:2], weights) > srcnn.psnr(pictures[:2], None) + 0.3
    bicubic = srcnn.enlarged(pictures[0][:9, :12], None)
    x = np.pad(bicubic @ [0.299, 0.587, 0.114] / 255 - 0.5, 6, "reflect")[None]
    for layer, shape in enumerate([(64, 1, 9, 9), (32, 64, 1, 1), (1, 32, 5, 5)]):
        kernels, biases = weights[f"kernel{layer}"].reshape(shape), weights[f"bias{layer}"]
        x = np.concatenate([correlate(x, k, "valid") + b for k, b in zip(kernels, biases, strict=True)])
        x = x.clip(0) if layer < 2 else x
    wanted = (bicubic + 255 * x[0, ..., None]).clip(0, 255)
    assert srcnn.enlarged(pictures[0][:9, :12], weights) == pytest.approx(wanted, abs=0.51)


@pytest.mark.parametrize("options", [{"run": 5}, {"mu": 0.5}, {"graph": 1}, {"reach": 0}, {"theta": 2}])
def test_bad_options(options):
    with pytest.raises(InputError, match=f"fusion.{next(iter(options))} must"):
        Pku2018Fusion(**options)
