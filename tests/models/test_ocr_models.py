"""Where the OCR models come from, and how a recogniser's output is read, with graphs that give a fixed answer."""

import dataclasses

import numpy as np
import pytest
from onnx import helper
from toy_faces import save

from insearch import ModelError
from insearch.models.files import digest
from insearch.models.ocr import loading
from insearch.models.ocr.reader import TextReader
from insearch.models.runtime import Runtime

CHARACTERS = ["~", "=", "1", "'", "y", "\u3000", "中"]
"""YAML would take some of these for other things than text."""
STEPS = [0, 1, 1, 0, 1, 2, 8, 3, 3, 4, 5, 7, 0]
"""The recogniser's best class at each step: 0 is the blank, and the last is the space."""


@pytest.fixture
def folder(tmp_path):
    """In the makers' layout. The detector marks what is bright."""
    det, rec = (tmp_path / file.repository / file.name for file in (loading.DETECTOR, loading.RECOGNISER))
    for path in (det, rec):
        path.parent.mkdir(parents=True)
    nodes = [helper.make_node("ReduceMax", ["input.1"], ["top"], axes=[1]), helper.make_node("Relu", ["top"], ["map"])]
    save(det, nodes, ("n", 3, "h", "w"), ["map"], {})
    steps = {"steps": np.eye(len(CHARACTERS) + 2, dtype="f")[None, STEPS]}
    nodes = [helper.make_node("ReduceMax", ["input.1"], ["white"], keepdims=0)]
    nodes.append(helper.make_node("Mul", ["white", "steps"], ["read"]))
    save(rec, nodes, ("n", 3, 48, "w"), ["read"], steps)
    listed = "".join(f"  - {one}\n" for one in CHARACTERS).replace("'", "''''")
    rec.with_name("inference.yml").write_text(f"PostProcess:\n  name: CTCLabelDecode\n  character_dict:\n{listed}")
    return tmp_path


def read(name):
    pixels = np.zeros((96, 160, 3), np.uint8)
    pixels[40:50, 30:130] = 255
    (lines,) = TextReader(loading.load_ocr_models(name, Runtime("cpu"))).read([pixels], [2])
    return lines


def test_a_folder_of_the_makers_is_read_with_its_list_of_characters(folder):
    (line,) = read(str(folder / "PaddlePaddle"))
    assert line.text == "~~= 1'y中"
    margin = 1.4 * (100 * 10) / (2 * 110)  # the makers' ratio, times the area over the perimeter
    wanted = np.array([(30, 40), (130, 40), (130, 50), (30, 50)]) + margin * np.array(
        [(-1, -1), (1, -1), (1, 1), (-1, 1)]
    )
    assert line.corners == pytest.approx(wanted, abs=1)


def test_the_default_models_are_taken_from_the_models_folder_and_checked(folder, monkeypatch):
    monkeypatch.setenv("INSEARCH_MODELS", str(folder))
    monkeypatch.setenv("HF_HUB_CACHE", str(folder / "empty"))
    with pytest.raises(ModelError, match="damaged or another version"):
        read("")
    for name in ("DETECTOR", "RECOGNISER", "SETTINGS"):
        file = getattr(loading, name)
        monkeypatch.setattr(
            loading, name, dataclasses.replace(file, sha256=digest(folder / file.repository / file.name))
        )
    assert [line.text for line in read("")] == ["~~= 1'y中"]


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        (None, "has no list of characters; put its inference.yml beside it"),
        ("PostProcess: [", "has no list under PostProcess.character_dict"),
        ("PostProcess: {character_dict: [a, b]}", "knows 7 characters, and its list has 2"),
    ],
)
def test_a_wrong_list_of_characters_is_refused(folder, settings, error):
    (path := folder / loading.SETTINGS.repository / loading.SETTINGS.name).unlink()
    if settings:
        path.write_text(settings)
    with pytest.raises(ModelError, match=error):
        read(str(folder / "PaddlePaddle"))


def test_a_folder_without_one_model_of_each_kind_is_refused(folder):
    with pytest.raises(ModelError, match="names no folder"):
        read(str(folder / "gone"))
    with pytest.raises(ModelError, match=r"must hold one \*det\*\.onnx .* but has none"):
        read(str(folder))
