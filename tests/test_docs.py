import re
import runpy
import shutil

import click
import numpy as np
import pytest
import scenes
from PIL import Image
from worked_examples import DOCS, ROOT, commands_of, follow, python_examples

import insearch
from insearch.cli.commands import app
from insearch.cli.demo import run_demo
from insearch.common.progress import silent
from insearch.media.drawing import street

PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]


@pytest.mark.parametrize("page", ["README.md", "docs/search.md"])
def test_the_search_examples_run(collection, tmp_path, monkeypatch, capsys, page):
    for name in ("media", "example.png"):
        (tmp_path / name).symlink_to(collection.root / name)
    monkeypatch.chdir(tmp_path)
    exec(python_examples(ROOT / page)[0], {})
    assert re.search(r"media/\S+ .* \[\d+, \d+, \d+, \d+\] True", capsys.readouterr().out)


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
    exec(python_examples(DOCS / "ranking.md")[0], names := {})
    assert names["hits"][0].score > 0.5 > names["hits"][1].score


def test_the_embedding_example_runs(collection, tmp_path, monkeypatch):
    for name, target in (("archive", "index"), ("example.png", "example.png")):
        (tmp_path / name).symlink_to(collection.root / target)
    monkeypatch.chdir(tmp_path)
    exec(python_examples(DOCS / "embedding.md")[0], names := {})
    assert names["found"]["hits"][0]["box"]


def test_the_export_example_runs(passing, tmp_path, monkeypatch):
    for name, target in (("archive", passing.index.folder), ("example.png", passing.picture)):
        (tmp_path / name).symlink_to(target)
    monkeypatch.chdir(tmp_path)
    run_examples("exports")
    assert [path.name for path in (tmp_path / "logo").iterdir()] == ["001_film_00h00m01.000s.mp4"]


def run_examples(page, **names):
    names = {"insearch": insearch, **names}
    for example in python_examples(DOCS / f"{page}.md"):
        exec(example.replace("words=1_000_000", "words=50"), names)
    return names


def test_the_kernels_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    vectors, counts = random.integers(256, size=(200, 128), dtype=np.uint8), random.integers(3, size=(20, 30))
    found = run_examples(
        "reference/kernels",
        np=np,
        photo=np.asarray(street(0)),
        frame=np.asarray(street(1).convert("L")),
        descriptors=vectors,
        counts=counts,
        queries=counts[7:8],
        parts=[insearch.InvertedIndex(half) for half in np.split(counts, 2)],
        vectors=vectors,
        relevance=random.random(200),
    )
    assert found["spread"].shape == (200,) and found["vocabulary"].assign(vectors, k=3)[0].shape == (200, 3)
    assert found["documents"][0, 0] == found["parts"][0].search(counts[7:8], 1)[0][0, 0] == 7
    assert found["first"].descriptors.shape == (len(found["first"].frames), 128)


def test_the_examples_of_media_and_upkeep_run(collection, tmp_path, monkeypatch, capsys):
    for name, target in (("archive", "index"), ("clip.mp4", "media/film.mp4")):
        (tmp_path / name).symlink_to(collection.root / target)
    monkeypatch.chdir(tmp_path)
    assert run_examples("upkeep")["checked"].ok
    run_examples("reference/media")
    assert capsys.readouterr().out.count("(300, 400, 3)") == 3


def test_the_backbone_example_runs(dinov2):
    assert run_examples("install")["tokens"].shape == (17, 23, 384)


@pytest.mark.parametrize("page", [page for page in PAGES if commands_of(page)], ids=lambda page: page.name)
def test_every_command_in_the_manual_is_one_that_the_program_takes(page):
    for arguments in commands_of(page):
        command = app
        while isinstance(command, click.Group) and not arguments[0].startswith("--"):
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


def test_the_generated_pages_are_current():
    pages = runpy.run_path(str(ROOT / "tools" / "reference.py"))["pages"]()
    stale = [page.name for page, text in pages.items() if page.read_text(encoding="utf-8") != text]
    assert stale == [], "run python tools/reference.py"


def test_the_manual_shows_every_public_name_and_the_readme_links_every_page():
    manual = "".join(page.read_text() for page in PAGES)
    assert [name for name in insearch.__all__ if not re.search(rf"[`.]{name}\b", manual)] == []
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in PAGES[0].read_text()] == []


@pytest.fixture(scope="module")
def demo_folder(tmp_path_factory, dinov2):
    folder = tmp_path_factory.mktemp("demo")
    run_demo(folder, "cpu", silent)
    return folder


@pytest.fixture
def in_demo(demo_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(demo_folder, tmp_path / "insearch-demo"))
    return tmp_path / "insearch-demo"


WITH_EMBLEM = {"film.mp4#40", "film.mp4#160", "film.mp4#240", "film.mp4#320"}


def test_the_archivists_example(in_demo):
    follow("archivist")
    assert "Confident hits: 4" in (in_demo / "hits.html").read_text()


def test_the_investigators_example(in_demo):
    _, names = follow("investigator")
    assert {hit.shot for hit in names["hits"] if hit.confident} == WITH_EMBLEM
    assert "film.mp4#320" in (in_demo / "sightings.csv").read_text()


def test_the_researchers_example(in_demo):
    (*_, words, scene), _ = follow("researcher")
    assert words == "mAP 1.0000\n" and float(scene.split()[1]) > 0.5


def test_the_engineers_example(in_demo):
    _, names = follow("engineer")
    assert names["best"].confident and len(names["match"].points) >= 10 and (in_demo / "matches.png").exists()
