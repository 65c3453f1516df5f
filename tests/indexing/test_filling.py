"""Models that are missing or different, and channels that are added later."""

import shutil
from pathlib import Path

import networks
import numpy as np
import pytest
import scenes
from PIL import Image

from insearch import Decoded, Index, InputError, ModelError
from insearch.channels.description.channel import DescriptionChannel
from insearch.channels.words.channel import WordsChannel
from insearch.config import Configuration
from insearch.media.drawing import street, write_video

EXAMPLE = np.asarray(street(22, scenes.SIZE))


@pytest.fixture(scope="module")
def media(tmp_path_factory):
    folder = tmp_path_factory.mktemp("media")
    scenes.photos(folder, [0, 1])
    write_video(folder / "film.mp4", scenes.film(range(20, 25), frames=15))
    street(7, scenes.SIZE).save(
        folder / "pages.tif", save_all=True, append_images=[Image.new("RGB", (9, 9)), street(8)]
    )
    return folder


def opened(folder, model, channels=("words", "scene")):
    return Index.open(folder, create=True, channels=channels, options={"scene.model": str(model)})


@pytest.fixture(scope="module")
def wanted(media, tmp_path_factory):
    root = tmp_path_factory.mktemp("whole")
    index = opened(root / "index", networks.backbone(root / "toy.onnx"))
    index.add(media)
    return index.search(place=EXAMPLE)


def test_a_missing_model_is_named_and_filled_in_later(media, wanted, tmp_path, monkeypatch, caplog):
    model = tmp_path / "toy.onnx"
    report = opened(tmp_path / "index", model).add(media)
    assert (report.files, report.channels) == (4, ["words"]) and str(model) in report.missing["scene"]
    assert "the scene channel is left out" in caplog.text
    index = Index.open(tmp_path / "index")
    assert index.search(place=EXAMPLE)[0].shot == "film.mp4#30" and "covers 0 of the 4 files" in caplog.text
    assert index.info()["channels"]["scene"]["files_without"] == 4
    with pytest.raises(ModelError, match=r"toy\.onnx"):
        Index.open(index.folder, channels=["scene"]).search(place=EXAMPLE)
    networks.backbone(model)
    with pytest.raises(InputError, match="no file has the scene channel yet"):
        Index.open(index.folder, channels=["scene"]).search(place=EXAMPLE)
    with monkeypatch.context() as patch:
        patch.setattr(WordsChannel, "extract", lambda *_: pytest.fail("words were extracted again"))
        assert index.add(media / "0.jpg").filled == 1
        index.search(place=EXAMPLE)
        assert "covers 1 of the 4 files" in caplog.text
        report = index.add(media)
    assert (report.files, report.unchanged, report.filled, report.missing) == (0, 4, 3, {})
    assert index.search(place=EXAMPLE) == wanted and index.add(media).filled == 0


@pytest.mark.parametrize("moment", [3, 5, 7])
def test_an_interrupted_filling_resumes(media, wanted, tmp_path, monkeypatch, use_threads, moment):
    use_threads(1)
    monkeypatch.setattr("insearch.indexing.pipeline.COMMIT_KEYFRAMES", 2)
    Index.open(tmp_path / "index", create=True, channels=["words"]).add(media)
    index, calls = opened(tmp_path / "index", networks.backbone(tmp_path / "toy.onnx")), []

    def interrupt(stage, fraction):
        calls.append(stage)
        if calls.count("adding scene") == moment:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        index.add(media, progress=interrupt)
    assert index.info()["channels"]["scene"]["features"] > 0
    Index.open(index.folder).add(media)
    assert index.search(place=EXAMPLE) == wanted


def test_a_run_without_a_channel_leaves_it_for_later(media, wanted, tmp_path):
    index = opened(tmp_path / "index", networks.backbone(tmp_path / "toy.onnx"))
    index.add(media / "0.jpg")
    assert Index.open(index.folder, channels=["words"]).add(media).channels == ["words"]
    assert index.add(media, retrain=True).filled == 3
    assert index.search(place=EXAMPLE) == wanted


def test_models_are_never_mixed_but_may_move(media, tmp_path):
    index = opened(tmp_path / "index", model := networks.backbone(tmp_path / "toy.onnx"))
    index.add(media / "0.jpg")
    before, other = index.info(), opened(index.folder, networks.backbone(tmp_path / "other.onnx", seed=1))
    for use in (lambda: other.add(media), lambda: other.search(place=EXAMPLE)):
        with pytest.raises(ModelError, match="can't be mixed"):
            use()
    assert Index.open(index.folder).info() == before
    assert opened(index.folder, shutil.move(model, tmp_path / "moved.onnx")).add(media).files == 3


def test_with_no_channel_to_run_nothing_is_indexed(media, tmp_path):
    with pytest.raises(ModelError, match=r"gone\.onnx"):
        opened(tmp_path, tmp_path / "gone.onnx", ["scene"]).add(media)


def test_a_writer_keeps_a_channel_that_another_added_meanwhile(media, tmp_path):
    early = Index.open(tmp_path / "index", create=True, channels=["words"])
    opened(early.folder, networks.backbone(tmp_path / "toy.onnx")).add(media / "0.jpg")
    early.add(media / "1.jpg")
    assert Index.open(early.folder).info()["channels"]["scene"]["files_without"] == 1


def test_a_mistyped_model_leaves_a_working_index_as_it_is(media, tmp_path):
    index = opened(tmp_path / "index", networks.backbone(tmp_path / "toy.onnx"))
    index.add(media / "0.jpg")
    with pytest.raises(ModelError, match=r"tyo\.onnx"):
        opened(index.folder, tmp_path / "tyo.onnx").add(media)
    assert Index.open(index.folder).info() == index.info()


def test_retraining_never_costs_another_channel(media, tmp_path):
    options = {"scene.model": str(networks.backbone(tmp_path / "toy.onnx")), "words.vocabulary.freeze": 100}
    index = Index.open(tmp_path / "index", create=True, channels=["words", "scene"], options=options)
    index.add(media / "0.jpg")
    before = index.info()
    with pytest.raises(InputError, match="would lose scene"):
        Index.open(index.folder, channels=["words"]).add(retrain=True)
    assert index.info() == before and index.add(retrain=True).files == 1


def test_text_that_was_not_read_is_a_gap_too(media, tmp_path, caplog):
    shutil.copy(media / "film.mp4", tmp_path)
    (tmp_path / "film.srt").write_text("1\n00:00:01,000 --> 00:00:02,000\nGood evening\n")
    index = Index.open(tmp_path / "index", create=True, channels=["words", "speech"])
    index.add(media / "0.jpg")
    narrow = Index.open(index.folder, channels=["words"])
    narrow.add(tmp_path)
    assert index.search(text="evening") == [] and "speech channel covers 1 of the 2 files" in caplog.text
    with pytest.raises(InputError, match="chosen channels leave out"):
        narrow.search(text="evening")
    with pytest.raises(InputError, match="prepared with the speech channel"):
        narrow.search(index.prepare(text="evening"))
    index.add(tmp_path)
    assert index.search(text="evening") and "files_without" not in index.info()["channels"]["speech"]


def test_a_model_may_be_a_link_and_a_relative_path(media, tmp_path, monkeypatch):
    """As in the hub's cache, whose files have no suffix."""
    (tmp_path / "toy.onnx").symlink_to(networks.backbone(tmp_path / "blob.onnx").rename(tmp_path / "blob"))
    monkeypatch.chdir(tmp_path)
    assert opened(tmp_path / "index", "toy.onnx").add(media / "0.jpg").missing == {}
    monkeypatch.chdir(media)
    assert "scene" in Index.open(tmp_path / "index").search(place=EXAMPLE)[0].evidence["place"]


def test_a_channel_is_added_to_all_indexed_files_without_naming_them(media, wanted, tmp_path):
    Index.open(tmp_path / "index", create=True, channels=["words"]).add(media)
    model = f"scene.model={networks.backbone(tmp_path / 'toy.onnx')}"
    report = scenes.insearch_json("index", "--index", tmp_path / "index", "--channels", "scene", "--set", model)
    assert (report["files"], report["filled"], report["warnings"]) == (0, 4, [])
    assert [hit.shot for hit in Index.open(tmp_path / "index").search(place=EXAMPLE)] == [hit.shot for hit in wanted]


def test_adding_a_channel_reads_no_file_that_has_changed_and_names_those_it_lacks(tmp_path, monkeypatch):
    scenes.photos(tmp_path / "media", [0, 1, 2, 3])
    model = networks.backbone(tmp_path / "toy.onnx")
    index = opened(tmp_path / "index", model, ["scene"])
    index.add([tmp_path / "media", Decoded("secret.jpg", EXAMPLE)])
    monkeypatch.chdir(tmp_path)
    street(9).save("secret.jpg")
    street(8).save("media/0.jpg")
    for name in ("1.jpg", "2.jpg"):
        (tmp_path / "media" / name).unlink()
    (tmp_path / "media/2.jpg").symlink_to(tmp_path / "secret.jpg")
    report = index.add_channels("words")
    assert (report.files, report.filled) == (0, 1)
    assert [Path(one.file).name for one in report.warnings] == ["0.jpg", "1.jpg", "2.jpg", "secret.jpg"]
    assert index.info()["channels"]["words"]["files_without"] == 4
    assert "words" in index.search(object=tmp_path / "media/3.jpg")[0].evidence["object"]


def test_a_channel_whose_model_is_missing_is_not_added(media, tmp_path, monkeypatch):
    def missing(_self):
        raise ModelError("no such model")

    monkeypatch.setattr(DescriptionChannel, "load", missing)
    index = Index.open(tmp_path, create=True, channels=["words"])
    index.add(media / "0.jpg")
    with pytest.raises(ModelError, match="no such model"):
        index.add_channels("description")
    with pytest.raises(InputError, match="add it with: insearch index --index DIR --channels description"):
        index.search(description="a street")


def test_the_preset_full_has_six_channels():
    names = ["words", "scene", "faces", "speech", "description", "ocr"]
    assert Configuration.new("full", None, {}).channels == names
    assert Configuration.new(None, None, {}).channels == names[:4]
