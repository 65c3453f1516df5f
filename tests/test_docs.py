import re
import shlex
import shutil
from pathlib import Path

import click
import numpy as np
import pytest
import scenes
from PIL import Image

import insearch
from insearch.cli.commands import app
from insearch.media.drawing import street

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def python_examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", ["README.md", "docs/search.md"])
def test_the_search_examples_run(collection, tmp_path, monkeypatch, capsys, page):
    for name in ("media", "example.png"):
        (tmp_path / name).symlink_to(collection.root / name)
    monkeypatch.chdir(tmp_path)
    exec(python_examples(page)[0], {})
    assert re.search(r"media/\S+ .* \[\d+, \d+, \d+, \d+\] True", capsys.readouterr().out)


def test_the_signed_index_example_holds():
    (example,) = python_examples("docs/signed-index.md")
    assert "assert" in example
    exec(example, {})


def anchors_of(page):
    """As GitHub makes them of the headings."""
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def broken_links(page):
    for link in re.findall(r"\]\((?!http)([^)]+)", page.read_text()):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            yield link


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    assert list(broken_links(page)) == []


def test_a_link_to_a_missing_page_or_heading_is_noticed(tmp_path):
    links = "[a](#nists-run) [b](a.md#nists-run) [c](#comment) [d](a.md#run) [e](b.md)"
    (tmp_path / "a.md").write_text(f"## NIST's `run`\n```sh\n# comment\n```\n{links}")
    assert list(broken_links(tmp_path / "a.md")) == ["#comment", "a.md#run", "b.md"]


def test_the_feedback_example_runs(collection, tmp_path, monkeypatch):
    for name, target in (("archive", "index"), ("example.png", "example.png")):
        (tmp_path / name).symlink_to(collection.root / target)
    monkeypatch.chdir(tmp_path)
    exec(python_examples("docs/fusion.md")[0], names := {})
    assert names["hits"][0].score > 0.5 > names["hits"][1].score


def test_the_manual_gives_the_default_of_each_option_of_words_scene_and_fusion(collection):
    rows = dict(re.findall(r"^\| `(\w+\.[\w.]+)` \| (\S+) \|", (ROOT / "docs/scene.md").read_text(), re.MULTILINE))
    rows |= dict(re.findall(r"`(fusion\.\w+)` ([\w.']+)", (ROOT / "docs/fusion.md").read_text()))
    options = collection.index.info()["options"]
    wanted = {key: options[key] for key in options if re.match(r"(words|scene|fusion)\.(?!features)", key)}
    assert {key: eval(text, {"true": True}) for key, text in rows.items()} == wanted


def test_the_embedding_example_runs(collection, tmp_path, monkeypatch):
    for name, target in (("archive", "index"), ("example.png", "example.png")):
        (tmp_path / name).symlink_to(collection.root / target)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("logging.basicConfig", lambda **_: None)
    exec(python_examples("docs/embedding.md")[0], names := {})
    assert names["found"]["hits"][0]["box"]


def run_examples(page, **names):
    names = {"insearch": insearch, **names}
    for example in python_examples(f"docs/{page}.md"):
        exec(example.replace("words=1_000_000", "words=50"), names)
    return names


def test_the_kernels_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    vectors, counts = random.integers(256, size=(200, 128), dtype=np.uint8), random.integers(3, size=(20, 30))
    assert run_examples("graph", vectors=vectors, scores=random.random(200))["scores"].shape == (200,)
    assert run_examples("vocabulary", descriptors=vectors)["words"].shape == (200, 3)
    parts = [insearch.InvertedIndex(half) for half in np.split(counts, 2)]
    found = run_examples("inverted-index", counts=counts, queries=counts[7:8], parts=parts)
    assert found["documents"][0, 0] == found["parts"][0].search(counts[7:8], 1)[0][0, 0] == 7
    found = run_examples("features", photo=np.asarray(street(0)), frame=np.asarray(street(1).convert("L")))
    assert found["first"].descriptors.shape == (len(found["first"].frames), 128)


def test_the_examples_of_media_and_upkeep_run(collection, tmp_path, monkeypatch, capsys):
    for name, target in (("archive", "index"), ("clip.mp4", "media/film.mp4")):
        (tmp_path / name).symlink_to(collection.root / target)
    monkeypatch.chdir(tmp_path)
    assert run_examples("upkeep")["checked"].ok
    run_examples("media")
    assert capsys.readouterr().out.count("(300, 400, 3)") == 3


def test_the_backbone_example_runs(dinov2):
    assert run_examples("models")["tokens"].shape == (17, 23, 384)


def commands_of(page):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)
    lines = re.findall(r"^ *insearch .*", "".join(blocks).replace("\\\n", ""), re.MULTILINE)
    return [shlex.split(line, comments=True)[1:] for line in lines]


@pytest.mark.parametrize("page", [page for page in PAGES if commands_of(page)], ids=lambda page: page.name)
def test_every_command_in_the_manual_is_one_that_the_program_takes(page):
    for arguments in commands_of(page):
        command = app
        while isinstance(command, click.Group):
            command = command.commands[arguments.pop(0)]
        assert not command.make_context(command.name, arguments).args


def test_the_readmes_commands_index_and_find(collection, tmp_path):
    scenes.photos(tmp_path / "photos", [1, 2])
    (tmp_path / "videos").mkdir()
    shutil.copy(collection.root / "media" / "film.mp4", tmp_path / "videos")
    Image.open(collection.root / "example.png").convert("RGB").save(tmp_path / "example.jpg")
    index, search, _ = commands_of(PAGES[0])
    for arguments in ([*index, "--channels", "words"], search):
        done = scenes.insearch(*arguments, cwd=tmp_path, check=True)
    assert re.search(r"2\.jpg", done.stdout) and "film.mp4" in (tmp_path / "hits.html").read_text()
