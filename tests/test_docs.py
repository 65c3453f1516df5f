import re
from pathlib import Path

import pytest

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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_manual_gives_the_default_of_each_words_option(collection):
    rows = dict(re.findall(r"^\| `(words\.[\w.]+)` \| (\S+) \|", (ROOT / "docs/search.md").read_text(), re.MULTILINE))
    options = collection.index.info()["options"]
    wanted = {key: value for key, value in options.items() if key.startswith("words.") and ".features." not in key}
    assert {key: eval(text.title()) for key, text in rows.items()} == wanted
