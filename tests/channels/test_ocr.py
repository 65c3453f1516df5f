"""Shown words, from the pixels to the hits, with the real models."""

import json
import shutil
import sqlite3
from types import SimpleNamespace

import clusters
import lettered
import numpy as np
import pytest
import scenes
from click.testing import CliRunner
from lettered import SIZE, strapped
from PIL import Image
from serving import ok, running

from insearch import Decoded, Example, Index, InputError, Search, check
from insearch.cli.commands import app
from insearch.media.drawing import street, write_video
from insearch.models.ocr.loading import load_ocr_models
from insearch.models.ocr.reader import TextReader
from insearch.models.runtime import Runtime
from insearch.server import create_app

RATE = 10
STRAPS = {"Quentin Marlowe": 1.0, "Zofia Wrobel": 19.5}
"""The second from which each is shown, for two seconds of a long shot."""


def new_index(folder):
    options = {"ocr.model": lettered.models(), "ocr.least_side": 320}
    return Index.open(folder, create=True, channels=["speech", "ocr"], options=options, device="cpu")


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    root = tmp_path_factory.mktemp("shown")
    index = new_index(root / "index")
    (media := root / "media").mkdir()
    lettered.write(sign := street(1, SIZE), "Harbour Street", (20, 20))
    box = lettered.write(sign, "Xylophone Repairs", (90, 140))
    sign.save(media / "sign.png")
    sign.resize((3 * SIZE[0], 3 * SIZE[1]), Image.Resampling.BICUBIC).crop((0, 300, 960, 576)).save(media / "large.png")
    frames = [street(2, SIZE)] * 26 * RATE
    for name, start in STRAPS.items():
        frames[int(start * RATE) : int((start + 2) * RATE)] = [strapped(2, name, height=14)] * 2 * RATE
    write_video(media / "film.mp4", frames, RATE)
    (media / "film.srt").write_text("1\n00:00:05,000 --> 00:00:06,000\nIt is in Harbour Street\n")
    index.add(media)
    return SimpleNamespace(index=index, media=media, box=box)


def test_a_hit_has_the_box_and_the_words_as_read(shown):
    hits = {hit.shot: hit for hit in shown.index.search(text="xylophone")}
    assert {shot: (hit.shown, hit.confident) for shot, hit in hits.items()} == dict.fromkeys(
        ["sign.png", "large.png"], ("Xylophone Repairs", True)
    )
    assert hits["sign.png"].box == pytest.approx(shown.box, abs=8)
    assert hits["large.png"].box == pytest.approx(np.multiply(shown.box, 3) - (0, 300, 0, 300), abs=24)


def test_words_are_found_whether_said_or_shown(shown):
    hits = shown.index.search(text="harbour street")
    found = {hit.name: (hit.said, hit.shown) for hit in hits if hit.confident}
    assert found == {"sign.png": ("", "Harbour Street"), "film.mp4": ("It is in Harbour Street", "")}


@pytest.mark.parametrize("name", STRAPS)
def test_a_strap_of_two_seconds_is_found_at_its_time(shown, name):
    (hit,) = shown.index.search(text=name)
    assert hit.confident and hit.shown == name and 0 <= hit.time - STRAPS[name] < 2
    assert hit.box == pytest.approx(lettered.write(street(2, SIZE), name, height=14), abs=8)


def test_every_way_of_asking_gives_the_same_hits(shown, tmp_path):
    index, text = Index.open(shutil.copytree(shown.index.folder, tmp_path / "index")), "Quentin Marlove"
    (hit,) = index.search(text=text)
    assert hit.shown == "Quentin Marlowe"
    assert index.run({"topic": {"text": text}}) == {"topic": [hit]}
    assert index.search(index.saved.get(index.saved.save(Search("strap", text=[text])).id)) == [hit]
    command = ["search", "--index", str(index.folder), "--text", text]
    assert json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout)["hits"] == [hit.to_json()]
    assert hit.shown in CliRunner().invoke(app, command).stdout
    with running(create_app(index)) as client:
        (served,) = ok(client.post("api/search", json={"text": [text]}))["hits"]
    assert (served["box"], served["evidence"]) == (hit.box, hit.evidence)


def test_the_page_shows_the_words_as_read(shown, browser):
    from browsing import expect, searched, watched

    with running(create_app(shown.index)) as client, watched(browser, str(client.base_url)) as page:
        page.goto("/")
        page.get_by_placeholder("Words that are said or shown").fill("zofiawrobel")
        searched(page, lambda: page.keyboard.press("Enter"))
        expect(page.locator("#results .tile")).to_contain_text(["Zofia Wrobel"])


def test_a_cluster_reads_what_one_process_does(shown, tmp_path, monkeypatch, use_threads):
    stand_in = clusters.StandIn(2).install(monkeypatch)
    monkeypatch.setattr("faulthandler.enable", lambda _: None)
    monkeypatch.setattr("insearch.cluster.executor.PART_SECONDS", (10, 10))
    (index := new_index(tmp_path)).add(shown.media, cluster=stand_in.address)
    stand_in.close()
    assert any(job.part for _, job in stand_in.jobs())
    for text in ("xylophone", *STRAPS):
        ours, wanted = ({(h.shot, h.shown, h.time) for h in one.search(text=text)} for one in (index, shown.index))
        assert ours == wanted


def test_remove_erases_the_words_and_check_misses_them_in_the_text_index(shown, tmp_path):
    index = Index.open(shutil.copytree(shown.index.folder, tmp_path / "index"))

    def traces():
        stored = b"".join(scenes.contents(index.folder).values()).lower()
        return [word for word in (b"quentin", b"uentin", b"wrobel", b"zofia", b"xylophone") if word in stored]

    assert len(traces()) == 5
    index.remove(shown.media / "film.mp4")
    assert traces() == [b"xylophone"] and not index.search(text="Zofia Wrobel")
    assert len(index.search(text="xylofone")) == 2 and check(index.folder).ok
    with sqlite3.connect(index.folder / "insearch.sqlite") as db:
        db.execute("INSERT INTO lettering_grams (lettering_grams) VALUES ('delete-all')")
    db.close()
    assert not check(index.folder).ok


def test_a_line_that_stays_is_read_once_and_a_changed_digit_is_read_again(monkeypatch):
    models, counts = load_ocr_models(lettered.models(), Runtime("cpu")), []
    read = models.recogniser.read
    monkeypatch.setattr(models.recogniser, "read", lambda lines: counts.append(len(lines)) or read(lines))
    reader, random = TextReader(models), np.random.default_rng(0)
    for number, score in enumerate([18, 18, 18, 19]):
        lettered.write(picture := Image.new("RGB", SIZE, (60 * number, 120, 90)), f"Leeds {score} Hull 7")
        noisy = (np.asarray(picture) + random.normal(0, 2, (*SIZE[::-1], 1))).clip(0, 255).astype(np.uint8)
        assert [line.text for line in reader.read([noisy], [1])[0]] == [f"Leeds {score} Hull 7"]
    assert counts == [1, 1]


def test_the_words_within_an_example_raise_shots_that_show_them_but_prove_nothing(tmp_path):
    options = {"ocr.model": lettered.models(), "ocr.least_side": 320}
    index = Index.open(tmp_path, create=True, channels=["words", "ocr"], options=options, device="cpu")
    texts = {"same": "XYLOPHONE", "beside": "HARBOUR", "other": "KETTLE"}
    index.add([Decoded(name, np.asarray(strapped(seed, text))) for seed, (name, text) in enumerate(texts.items())])
    lettered.write(example := street(9, SIZE), "harbour", (20, 100), height=30)
    left, top, right, bottom = lettered.write(example, "xylophone", (20, 30), height=30)
    boxed = Example(np.asarray(example), box=(left - 8, top - 6, right + 8, bottom + 6))
    hits = index.search(object=boxed)
    read = {hit.shot: one["text"] for hit in hits if (one := hit.evidence["object"].get("ocr"))}
    assert read == {"same": "XYLOPHONE"} and hits[0].shot == "same"
    without = {hit.shot: hit for hit in Index.open(tmp_path, options={"ocr.labels": 0}).search(object=boxed)}
    assert hits[0].score > without["same"].score and hits[0].probability == without["same"].probability
    with pytest.raises(InputError, match="too plain"):
        index.search(object=np.full((99, 99, 3), 128, np.uint8))


def test_an_index_without_any_text_says_how_to_add_the_channel(collection):
    (warning,) = collection.index.search(text="harbour").warnings
    assert warning.endswith("insearch index --index DIR --channels ocr")
