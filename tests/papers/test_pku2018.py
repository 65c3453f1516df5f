"""The preset from end to end, with toy networks: a person is a colour, and a place is a dim street."""

import itertools
import shutil
import sys
from types import SimpleNamespace

import clusters
import networks
import numpy as np
import pytest
import scenes
import toy_faces
from PIL import Image
from toy_faces import BLUE, GREEN, RED

from insearch import Example, Index, InputError, ModelError
from insearch.channels.embedding import EmbeddingOptions
from insearch.media.drawing import street, write_video
from insearch.models.faces.alignment import TEMPLATE, as_points
from insearch.models.runtime import Runtime
from insearch.papers.cnn import CnnChannel
from insearch.papers.head import Head
from insearch.papers.pku_faces import Face
from insearch.retrieval.vectors import Vectors
from insearch.store.reader import reading
from insearch.store.writer import writing

pytest.importorskip("sklearn")

SIZE = (256, 192)
PEOPLE = {"red": RED, "green": GREEN, "blue": BLUE}
LIGHT = ["vgg", "googlenet", "faces"]


def scene(place, colour=None, x=64):
    pixels = np.asarray(street(place, SIZE)) // 2
    if colour:
        pixels[108:164, x - 28 : x + 28] = colour
    return pixels


@pytest.fixture(scope="module")
def soap(tmp_path_factory):
    root = tmp_path_factory.mktemp("pku")
    for place, (name, colour) in itertools.product(range(9), PEOPLE.items()):
        (root / "media" / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(scene(place, colour)).save(root / "media" / name / f"{place}.png")
    options = {"faces.model": toy_faces.pack(root / "pack"), "words.features.count": 60, "words.features.max_side": 128}
    options |= {"words.features.pairs": "hessian-sift", "words.features.enlarge_below": 0}
    for seed, name in enumerate(["vgg", "googlenet"]):
        network = {"model": networks.backbone(root / f"{name}.onnx", seed), "side": 64, "cells": 4}
        options |= {f"{name}.{key}": value for key, value in network.items()}
    index = Index.open(root / "index", create=True, preset="pku2018", options=options)
    index.add(root / "media")

    def copy(**opening):
        return Index.open(shutil.copytree(index.folder, tmp_path_factory.mktemp("copy") / "index"), **opening)

    topic = {"person": toy_faces.picture((96, 96, RED)), "place": scene(4)}
    return SimpleNamespace(root=root, index=index, copy=copy, topic=topic, options=options)


def test_a_cluster_gives_the_same_hits(soap, monkeypatch, use_threads):
    link = clusters.StandIn(2).install(monkeypatch)
    spread = Index.open(soap.index.folder, cluster=link.address)
    assert spread.search(**soap.topic) == soap.index.search(**soap.topic) != [] and link.calls


@pytest.mark.parametrize("run", [1, 2, 3, 4])
def test_a_person_is_found_in_a_place(soap, run):
    hits = Index.open(soap.index.folder, options={"fusion.run": run}).search(**soap.topic, keywords="Red")
    assert hits[0].shot == "red/4.png" and scenes.confident(hits) == ["red/4.png"] and len(hits) == 27
    assert scenes.overlap(hits[0].box, (36, 108, 92, 164)) > 0.8
    assert set(hits[0].evidence["place"]) == {"words", "vgg", "googlenet"}


def test_per_sim_is_the_cosine_plus_the_svm(soap):
    hits = soap.index.search(person=soap.topic["person"])
    for hit in hits:
        faces, is_red = hit.evidence["person"]["faces"], hit.shot.startswith("red")
        assert (faces["svm"] > 0.5) == hit.confident == is_red
        assert hit.score / (1 - hit.score) == pytest.approx(max(faces["cosine"] + faces["svm"], 0), abs=2e-3)


def test_a_head_scans_as_it_maps_and_parts_its_classes(soap):
    with reading(soap.index.folder) as reader:
        table = Vectors(reader.storage("vgg"), Runtime("cpu"))
    vectors = table.vectors(np.arange(len(table)))
    head = Head.train(vectors[:5], vectors[5:])
    assert head.products(table, vectors[7]) == pytest.approx(head(vectors) @ vectors[7], abs=2e-3)

    def gap(tuned):
        return (tuned[:5] @ tuned[:5].T).mean() - (tuned[:5] @ tuned[5:].T).mean()

    assert gap(head(vectors)) > gap(head._replace(images=head.basis)(vectors)) > gap(vectors)


def test_each_person_and_place_is_learned_once_and_without_the_media(soap, monkeypatch, tmp_path):
    trained, train, index = [], Head.train, soap.copy()
    monkeypatch.setattr(Head, "train", lambda *arguments: trained.append(1) or train(*arguments))
    people = {name: toy_faces.picture((96, 96, PEOPLE[name])) for name in ("red", "blue")}
    topics = {f"{name}/{n}.png": {"person": people[name], "place": scene(n)} for name in people for n in (1, 2)}
    away = (soap.root / "media").rename(tmp_path / "away")
    try:
        assert [hits[0].shot for hits in index.run(topics).values()] == list(topics)
    finally:
        away.rename(soap.root / "media")
    assert len(trained) == 2 + 2 * 2


def test_marks_and_within(soap):
    index = Index.open(soap.index.folder, channels=LIGHT, options={"fusion.run": 4})
    query = index.prepare(**soap.topic)
    before, after = (index.search(query, **marks) for marks in ({}, {"right": ["red/7.png"], "wrong": ["red/4.png"]}))
    assert after[0].shot == "red/7.png" and "red/4.png" not in [hit.shot for hit in after]
    for name in ("vgg", "googlenet"):
        old, new = ({hit.shot: hit.evidence["place"][name]["cosine"] for hit in hits} for hits in (before, after))
        assert new["red/7.png"] == pytest.approx((old["red/7.png"] + 1) / 2, abs=0.01)
    redder = index.search(person=toy_faces.picture((96, 96, (255, 200, 0))), right=["green/0.png"])
    assert redder[1].shot.startswith("green")
    hits = index.search(**soap.topic, within=soap.root / "media" / "blue")
    assert hits[0].shot == "blue/4.png" and {hit.shot[:4] for hit in hits} == {"blue"}


def test_the_runs_a_leave_out_video_examples(soap, tmp_path):
    write_video(tmp_path / "clip.mp4", [scene(7, GREEN)] * 10)
    clip = Example(tmp_path / "clip.mp4", start=0, end=0.3)
    with_videos, without = (Index.open(soap.index.folder, options={"fusion.videos": on}) for on in (True, False))
    assert with_videos.search(person=clip, place=[scene(4), clip])[0].shot == "green/7.png"
    assert without.search(place=[scene(4), clip]) == with_videos.search(place=scene(4))
    with pytest.raises(InputError, match="leaves no example under person"):
        without.search(person=clip)


def test_it_grows_in_steps_and_erases(soap, tmp_path):
    options = {key: value for key, value in soap.options.items() if not key.startswith("words")}
    index = Index.open(tmp_path / "index", create=True, preset="pku2018", channels=LIGHT, options=options)
    index.add(soap.root / "media" / "red" / "4.png")
    assert index.search(**soap.topic)[0].shot == "4.png"
    index.add(soap.root / "media")
    grown, whole = (one.search(**soap.topic) for one in (index, Index.open(soap.index.folder, channels=LIGHT)))
    assert {hit.file: hit.score for hit in grown} == pytest.approx({hit.file: hit.score for hit in whole}, abs=1e-3)
    index.remove(soap.root / "media" / "red")
    with writing(index.folder) as writer:
        for name, channel in index._channels.chosen.items():
            channel.store.erase(writer.storage(name), lambda *_: None)
            assert len(Vectors(writer.storage(name), Runtime("cpu"))) == 18
        writer.commit()
    assert len(index.search(**soap.topic)) == 18


def test_srcnn_is_trained_on_the_faces_and_kept(soap, caplog):
    pytest.importorskip("torch")
    from click.testing import CliRunner

    from insearch.cli.commands import app

    index = soap.copy()
    query = index.prepare(person=soap.topic["person"])
    index.search(query)
    assert "bicubic" in caplog.text and index.info()["channels"]["faces"]["srcnn"] == "untrained"
    done = CliRunner().invoke(app, ["srcnn", "--index", str(index.folder), "--faces", "10", "--steps", "3"])
    assert "SRCNN from 10 faces" in done.output
    caplog.clear()
    with writing(index.folder) as writer:  # one that turns every face white, which shows that it is used
        (segment,) = (storage := writer.storage("faces")).segments("srcnn")
        storage.add("srcnn", {**segment.load(), "bias2": np.ones(1, np.float32)})
        storage.drop([segment])
        writer.commit()
    for way, wanted in (("srcnn", 3), ("bicubic", 1), ("none", 1)):
        hits = Index.open(index.folder, options={"faces.super_resolution": way}).search(query)
        assert len({hit.shot[:3] for hit in hits if hit.confident}) == wanted
    assert not caplog.text


def test_srcnn_needs_faces_and_its_preset(soap, archive):
    pytest.importorskip("torch")
    from insearch.papers.srcnn_training import train_srcnn

    (index := soap.copy()).remove(soap.root / "media")
    for one, message in ((index, "takes 8 faces"), (archive.index, "was made with default")):
        with pytest.raises(InputError, match=message):
            train_srcnn(one.folder)


@pytest.mark.parametrize("scale", [0.3, 0.8j, 1.5])
def test_enlarging_a_face_does_not_move_it(scale):
    y, x = np.mgrid[:250, :250].astype(np.uint8)
    landmarks = as_points((TEMPLATE - 56 - 56j) * scale + 120 + 130j)
    face = Face.cut_out(np.dstack([x, y, x]), landmarks)
    wanted = as_points((np.arange(112) + 1j * np.arange(112)[:, None] - 56 - 56j) * scale + 120 + 130j)
    for enlarge in (True, False):
        error = face.aligned(enlarge, None)[..., :2] - wanted
        assert abs(error).max() <= 1.5 and abs(error.mean()) < 0.2


def test_cells_are_averages_of_the_feature_map(tmp_path):
    pool = "g (float[n,3,h,w] x) => (float[] y) { y = AveragePool<kernel_shape=[8,8], strides=[8,8]>(x) }"
    channel = CnnChannel(EmbeddingOptions(str(networks.save(tmp_path / "pool.onnx", pool)), 32, 2), Runtime("cpu"))
    picture = scene(0)[80:112, :32]
    means = (picture.reshape(2, 16, 2, 16, 3).mean((1, 3)) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    assert channel.embed([picture])[0] == pytest.approx(means.ravel() / np.linalg.norm(means), abs=1e-4)


def test_bad_input(soap, monkeypatch):
    for key, value in (("faces.super_resolution", "gan"), ("faces.svm", -1), ("vgg.copies", 999)):
        with pytest.raises(InputError, match=key.partition(".")[2]):
            Index.open(soap.index.folder, options={key: value})
    with pytest.raises(InputError, match="blank, too plain"):
        soap.index.search(place=np.zeros((99, 99, 3), np.uint8))
    monkeypatch.setitem(sys.modules, "sklearn.linear_model", None)
    with pytest.raises(ModelError, match="install the extra `papers`"):
        Index.open(soap.index.folder).search(**soap.topic)


@pytest.mark.parametrize("channel", LIGHT)
def test_the_extra_is_asked_for_before_indexing_unless_nothing_is_trained(soap, monkeypatch, tmp_path, channel):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    options = {key: value for key, value in soap.options.items() if key.startswith(channel)}
    index = Index.open(tmp_path / "index", create=True, preset="pku2018", channels=[channel], options=options)
    with pytest.raises(ModelError, match="needs sklearn; install the extra `papers`"):
        index.add(soap.root / "media" / "red")
    assert index.info()["files"] == 0
    untrained = {f"{channel}.fine_tune": 0} | ({"faces.svm": 0} if channel == "faces" else {})
    assert Index.open(index.folder, options=untrained).add(soap.root / "media" / "red" / "0.png").files == 1
