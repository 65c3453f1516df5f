"""A pooled ONNX model as the `embedding` channel, and `Index.vectors`."""

import re
from pathlib import Path

import networks
import numpy as np
import onnxruntime
import pytest
import scenes
import toy_faces
from PIL import Image

from insearch import Index, InputError, ModelError
from insearch.channels.evidence import Evidence, odds_by_contrast
from insearch.media.drawing import street
from insearch.search.default_fusion import DefaultFusion

NORMALISATIONS = {
    "imagenet": ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    "clip": ([0.4815, 0.4578, 0.4082], [0.2686, 0.2613, 0.2758]),
    "0.5": (0.5, 0.5),
    "none": (0, 1),
}


def pooled(path, shape="n,3,h,w", flat=True, seed=0):
    """The greatest response to each of 24 filters, so the vector depends on the size and the scale of the pixels."""
    output, last = ("n,24", "Flatten") if flat else ("n,24,1,1", "Identity")
    nodes = f"a = Conv<strides=[5,5]>(x, k, b) c = GlobalMaxPool(a) y = {last}(c)"
    weights = {"k": networks.noise(24, 3, 5, 5, seed=seed), "b": 5 * networks.noise(24)}
    return networks.save(path, f"g (float[{shape}] x) => (float[{output}] y) {{ {nodes} }}", **weights)


def run(model, photo, size, normalisation="imagenet"):
    """The model's output, from ONNX Runtime itself."""
    mean, deviation = NORMALISATIONS[normalisation]
    pixels = (np.asarray(Image.open(photo).resize(size, Image.Resampling.BILINEAR)) / 255 - mean) / deviation
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    return session.run(None, {"x": pixels.transpose(2, 0, 1)[None].astype(np.float32)})[0][0]


def assert_vectors(found, wanted):
    """`wanted` has the vectors by shot, at any length. Those that are stored are rounded to 8 bits."""
    assert sorted(found.shots) == sorted(wanted) and found.vectors.dtype == np.float32
    for shot, vector in zip(*found, strict=True):
        unit = wanted[shot].ravel() / np.linalg.norm(wanted[shot])
        np.testing.assert_allclose(vector, unit, atol=np.abs(unit).max() / 150)


@pytest.fixture
def media(tmp_path):
    (folder := tmp_path / "media").mkdir()
    for number in range(4):
        street(number, (160, 160)).save(folder / f"{number}.png")
    return folder


def new(media, channel, **options):
    options = {f"{channel}.{key}": value for key, value in options.items()}
    index = Index.open(media.parent / "index", create=True, device="cpu", channels=[channel], options=options)
    index.add(media)
    return index


@pytest.mark.parametrize(
    ("shape", "flat", "options", "size"),
    [
        ("n,3,h,w", True, {}, (224, 224)),
        ("n,3,h,w", False, {"side": 75, "normalisation": "clip"}, (75, 75)),
        ("1,3,299,299", True, {"normalisation": "0.5"}, (299, 299)),
        ("n,3,40,90", False, {"normalisation": "none"}, (90, 40)),
    ],
)
def test_a_pooled_model_gives_the_vectors_of_onnx_runtime(media, tmp_path, shape, flat, options, size):
    model, normalisation = pooled(tmp_path / "model.onnx", shape, flat), options.get("normalisation", "imagenet")
    index = new(media, "embedding", model=model, **options)
    wanted = {photo.name: run(model, photo, size, normalisation) for photo in media.iterdir()}
    assert_vectors(index.vectors("embedding"), wanted)
    assert Index.open(index.folder).search(object=media / "2.png")[0].shot == "2.png"


def test_the_manuals_command_and_program_run(media, tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parents[2] / "docs/channels.md").read_text()
    media.rename(tmp_path / "videos")
    pooled(tmp_path / "model.onnx")
    monkeypatch.chdir(tmp_path)
    scenes.insearch(*re.findall(r"```sh\ninsearch (.*)", page)[0].split(), check=True)
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[-1], {})
    assert capsys.readouterr().out.count(".png") == 4


def test_an_index_keeps_its_normalisation_and_its_weights(media, tmp_path):
    index = new(media, "embedding", model=pooled(tmp_path / "model.onnx"), normalisation="clip")
    with pytest.raises(InputError, match=r"made with embedding\.normalisation=clip"):
        Index.open(index.folder, options={"embedding.normalisation": "none"})
    other = Index.open(index.folder, options={"embedding.model": pooled(tmp_path / "other.onnx", seed=1)})
    with pytest.raises(ModelError, match="can't be mixed"):
        other.search(object=media / "0.png")


@pytest.mark.parametrize(("value", "message"), [("bgr", "one of imagenet, clip"), ("clip", "only for an ONNX file")])
def test_a_normalisation_that_would_not_apply_is_refused(media, value, message):
    with pytest.raises(InputError, match=message):
        new(media, "embedding", normalisation=value)


@pytest.mark.parametrize("flat", [True, False])
@pytest.mark.parametrize(("channel", "options"), [("scene", {}), ("embedding", {"cells": 2})])
def test_a_pooled_model_is_refused_where_a_feature_map_is_needed(media, tmp_path, flat, channel, options):
    with pytest.raises(ModelError, match="neither a feature map"):
        new(media, channel, model=pooled(tmp_path / "model.onnx", flat=flat), **options)


@pytest.mark.parametrize("channel", ["scene", "embedding"])
def test_vectors_follow_a_replacement_and_a_removal(media, tmp_path, channel):
    model = networks.backbone(tmp_path / "model.onnx")
    index = new(media, channel, model=model, **({"tokens": 400} if channel == "scene" else {"side": 160}))

    def wanted():
        return {photo.name: run(model, photo, (160, 160)).mean((1, 2)) for photo in media.iterdir()}

    assert_vectors(index.vectors(channel), wanted())
    street(9, (160, 160)).save(media / "1.png")
    index.add(media)
    assert_vectors(index.vectors(channel), wanted())
    index.remove(media / "2.png")
    (media / "2.png").unlink()
    assert_vectors(index.vectors(channel), wanted())
    index.remove(media)
    assert index.vectors(channel).shots == [] and not len(index.vectors(channel).vectors)


def test_each_face_has_a_vector(tmp_path):
    (media := tmp_path / "media").mkdir()

    def draw(name, *colours):
        faces = [(64 + 128 * at, 96, colour) for at, colour in enumerate(colours)]
        Image.fromarray(toy_faces.picture(*faces)).save(media / name)

    def people():
        """Each row's shot, and which of red, green and blue has its direction in the toy network."""
        shots, vectors = index.vectors("faces")
        directions = np.random.default_rng(0).standard_normal((3, 512), "f")
        cosines = vectors @ directions.T / np.linalg.norm(directions, axis=1)
        assert (cosines.max(axis=1) > 0.99).all()
        return sorted(zip(shots, cosines.argmax(axis=1).tolist(), strict=True))

    draw("two.png", toy_faces.RED, toy_faces.BLUE)
    draw("one.png", toy_faces.RED)
    draw("nobody.png")
    index = new(media, "faces", model=toy_faces.pack(tmp_path / "pack"))
    assert people() == [("one.png", 0), ("two.png", 0), ("two.png", 2)]
    draw("one.png", toy_faces.GREEN)
    index.add(media)
    assert people() == [("one.png", 1), ("two.png", 0), ("two.png", 2)]
    index.remove(media / "two.png")
    assert people() == [("one.png", 1)]


@pytest.mark.parametrize(
    ("channel", "message"),
    [
        ("words", "the words channel stores no vectors"),
        ("speech", "the speech channel stores no vectors"),
        ("scene", "needs the scene channel, which the index lacks"),
        ("scenes", "there is no channel 'scenes'"),
        (None, "channel must be a channel's name"),
    ],
)
def test_vectors_that_the_index_lacks_are_refused(tmp_path, channel, message):
    with pytest.raises(InputError, match=message):
        Index.open(tmp_path, create=True, channels=["words", "speech"]).vectors(channel)


def test_contrast_ignores_the_scale_and_gives_only_an_outlier_good_odds():
    similarities = np.append(np.random.default_rng(0).standard_normal(10_000), 12)
    odds = odds_by_contrast(similarities)
    np.testing.assert_allclose(odds_by_contrast(0.9 + similarities / 1000), odds, atol=1e-6)
    assert np.flatnonzero(odds > 0).tolist() == [10_000] and np.median(odds) < -12
    assert (np.diff(odds[similarities.argsort()]) > 0).all()
    assert (odds_by_contrast(np.ones(5)) < 0).all() and not len(odds_by_contrast(np.empty(0)))


def test_the_graph_never_raises_the_least_similar_shots_of_a_place_over_the_best():
    vectors = networks.noise(200, 16)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    cosines, ids = vectors @ vectors[0], np.arange(1, 201)
    documents = np.column_stack([ids, ids, 0 * ids])
    evidence = Evidence(documents, odds_by_contrast(cosines), None, vectors.__getitem__)
    scores = DefaultFusion(neighbours=0).fuse({("place", "embedding"): evidence}, 200).scores
    assert scores.argmax() == 0 and (cosines[scores.argsort()[-10:]] > 0).all()
