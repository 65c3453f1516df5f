"""The faces channel from end to end, with a toy pack."""

import re

import footage
import numpy as np
import pytest
import toy_faces
from PIL import Image
from toy_faces import BLUE, GREEN, RED, picture

from insearch import Example, Index, InputError, MediaError
from insearch.channels.base import Clause
from insearch.channels.faces.channel import FacesChannel, FacesOptions
from insearch.errors import ModelError, NoFeaturesError
from insearch.media.picture import Picture
from insearch.models.faces.loading import load_face_models
from insearch.models.runtime import Runtime

PAIR = picture((64, 96, RED), (160, 96, GREEN))


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    return toy_faces.pack(tmp_path_factory.mktemp("packs") / "toy")


@pytest.fixture(scope="module")
def channel(pack):
    return FacesChannel(FacesOptions(model=str(pack)), Runtime("cpu"))


def people(channel, example):
    """The colour of each view that the example gives."""
    known = channel.extract(toy_faces.frames(*(picture((96, 96, colour)) for colour in (RED, GREEN, BLUE))))
    (views,) = channel.prepare(Clause("person", example.read(1024)))
    cosines = views.vectors @ np.vstack([one["vectors"] for one in known]).T
    return [(RED, GREEN, BLUE)[row] for row in cosines.argmax(1)]


@pytest.mark.parametrize("levels", [3, 5])
def test_scrfd_is_decoded(tmp_path, levels):
    detector = load_face_models(str(toy_faces.pack(tmp_path / "toy", levels)), Runtime("cpu")).detector
    centres = [(200, 40), (48, 104)]
    found = detector(np.stack([picture((x, y, RED), size=(250, 150)) for x, y in centres]), 0.5)
    for faces, (x, y) in zip(found, centres, strict=True):
        np.testing.assert_allclose(faces.distinct().boxes, [[x - 28, y - 28, x + 28, y + 28]])
        np.testing.assert_allclose(faces.distinct().landmarks[0], np.add(toy_faces.LANDMARKS, (x, y)), atol=1e-4)


@pytest.mark.parametrize("centres", [False, True])
def test_an_arcface_model_gets_the_pixels_that_it_expects(tmp_path, centres):
    embedder = load_face_models(str(toy_faces.pack(tmp_path / "toy", centres=centres)), Runtime("cpu")).embedder
    faces = np.random.default_rng(1).integers(0, 256, (11, 1, 1, 3), np.uint8)
    scaled = faces[:, 0, 0] / 127.5 - 1
    wanted = np.where(scaled > 0, scaled, scaled * (0.01, -0.02, 0.03)) @ np.random.default_rng(0).standard_normal(
        (3, 512), "f"
    )
    found = embedder(np.tile(faces, (1, 112, 112, 1))).vectors
    np.testing.assert_allclose(found, wanted / np.linalg.norm(wanted, axis=1, keepdims=True), atol=1e-3)


def test_a_pack_is_found_by_name(tmp_path, monkeypatch, channel):
    toy_faces.pack(tmp_path / "toy" / "toy")
    monkeypatch.setenv("INSEARCH_MODELS", str(tmp_path))
    assert load_face_models("toy", Runtime("cpu")).identities == channel.load()
    with pytest.raises(ModelError, match=rf"faces.model=absent names no folder.*{tmp_path}/absent"):
        load_face_models("absent", Runtime("cpu"))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: (folder / "rec.onnx").unlink(), "one recognition model .* but has none"),
        (lambda folder: toy_faces.embedder(folder / "more.onnx"), "but has more.onnx and rec.onnx"),
        (lambda folder: toy_faces.detector(folder / "det.onnx", kinds=("score", "bbox")), "with landmarks"),
        (lambda folder: toy_faces.detector(folder / "det.onnx", shape=(1, 3, 640, 640)), "of any size"),
        (lambda folder: (folder / "det.onnx").write_bytes(b"<html>"), "det.onnx is damaged"),
    ],
)
def test_an_unfit_pack_is_refused(tmp_path, spoil, message):
    spoil(toy_faces.pack(tmp_path / "toy"))
    with pytest.raises(ModelError, match=message):
        load_face_models(str(tmp_path / "toy"), Runtime("cpu"))


def test_faces_are_located_in_displayed_pixels(channel):
    boxes = channel.locate(Picture(PAIR, (640, 384)))
    np.testing.assert_allclose(sorted(boxes.tolist()), [[72, 136, 184, 248], [264, 136, 376, 248]], atol=8)


@pytest.mark.parametrize("shape", [(1, 1), (1, 900), (33, 2)])
def test_pictures_of_any_shape_are_read(channel, shape):
    assert channel.extract(toy_faces.frames(np.zeros(shape, np.uint8))) == [None]


def test_a_person_is_found_and_boxed(tmp_path, pack):
    (tmp_path / "media").mkdir()
    for name, pixels in {"pair": PAIR, "green": picture((96, 64, GREEN)), "nobody": picture()}.items():
        Image.fromarray(pixels).save(tmp_path / "media" / f"{name}.png")
    index = Index.open(tmp_path / "index", create=True, channels=["faces"], options={"faces.model": str(pack)})
    index.add(tmp_path / "media")
    hits = Index.open(tmp_path / "index").search(person=picture((200, 96, RED)))
    assert [(hit.shot, hit.confident) for hit in hits[:2]] == [("pair.png", True), ("green.png", False)]
    np.testing.assert_allclose(hits[0].box, [36, 68, 92, 124], atol=4)
    assert index.info()["channels"]["faces"]["faces"] == 3
    assert not any(hit.confident for hit in index.search(person=picture((200, 96, BLUE))))


def test_a_box_or_mask_picks_the_face(channel):
    body = np.zeros(PAIR.shape[:2], bool)
    body[64:128, 128:192] = body[128:, 20:260] = True  # its bounds hold both faces
    assert people(channel, Example(PAIR, mask=body)) == [GREEN]
    assert people(channel, Example(PAIR, box=(36, 68, 92, 124))) == [RED]
    assert people(channel, Example(PAIR, box=(30, 60, 165, 130))) == [RED]
    assert people(channel, Example(PAIR, box=(60, 60, 195, 130))) == [GREEN]


def test_an_example_without_a_face_is_named(channel, tmp_path):
    Image.fromarray(picture()).save(tmp_path / "empty.png")
    Image.fromarray(PAIR).save(tmp_path / "pair.png")
    with pytest.raises(NoFeaturesError, match=r"no face was found in .*empty.png"):
        people(channel, Example(tmp_path / "empty.png"))
    with pytest.raises(NoFeaturesError, match=r"within the box of .*pair.png"):
        people(channel, Example(tmp_path / "pair.png", box=(176, 40, 300, 150)))  # a sliver of a neighbour


@pytest.mark.parametrize("moment", ["", "@0.5s", "@0.5s-1s"])
def test_several_faces_are_listed_as_boxes_to_paste(channel, tmp_path, moment):
    path = footage.write(tmp_path / "pair.mp4", [PAIR] * 30) if moment else tmp_path / "pair.png"
    if not moment:
        Image.fromarray(PAIR).save(path)
    with pytest.raises(InputError, match="shows 2 faces") as raised:
        people(channel, Example.parse(f"{path}{moment}"))
    assert not isinstance(raised.value, NoFeaturesError)
    suggestion, boxes = re.search(r"as in (\S+) \(largest first: (.*)\)", str(raised.value)).groups()
    assert len(people(channel, Example.parse(suggestion))) == 1
    assert {people(channel, Example.parse(f"{path}{moment}@{box}"))[0] for box in boxes.split()} == {RED, GREEN}


def test_a_face_is_tracked_out_of_its_box_and_not_across_a_cut(channel, tmp_path):
    empty = [picture()] * 5
    walk = [picture((48 + 8 * step, 56, RED), (240 - 8 * step, 136, GREEN)) for step in range(25)]
    cut = [picture((240, 56, BLUE))] * 15
    back = [picture((240, 56, BLUE), (64, 136, RED))] * 15
    path = footage.write(tmp_path / "clip.mp4", empty + walk + cut + back, rate=25)
    assert people(channel, Example(path, box=(10, 20, 90, 95), start=0, end=2.4)) == [RED] * 8
    with pytest.raises(NoFeaturesError, match=r"clip.mp4 at 0.04 s"):
        people(channel, Example(path, start=0.05))
    with pytest.raises(MediaError, match=r"clip.mp4: 9 s is past the end"):
        people(channel, Example(path, start=1, end=9))
