"""The commands, on names that a shell, a URL, SQLite or an example's syntax could take for something else."""

import json
import sys

import pytest
from footage import scene, write
from PIL import Image

from insearch import InputError
from insearch.cli.commands import app

ODD = "-a b@1#2%41?x=\u00e9u\u0308" + ("\udce9" if sys.platform == "linux" else "")


@pytest.fixture
def insearch(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def insearch(*arguments):
        app(list(arguments), standalone_mode=False)
        return capsys.readouterr().out

    return insearch


def test_odd_names_with_the_index_and_the_outputs_among_the_media(insearch, tmp_path):
    (media := tmp_path / ODD).mkdir()
    (media / "loop").symlink_to(media)
    for seed, name in enumerate((ODD, "other")):
        Image.fromarray(scene(seed, 320, 240)).save(media / f"{name}.JPG", "JPEG")
    Image.new("L", (320, 240), 255).save(f"{ODD}.png")
    index, picture = ("--index", f"{ODD}/{ODD}"), f"{ODD}/{ODD}.JPG"
    assert json.loads(insearch("index", *index, "--channels", "words", "--json", "--", ODD))["files"] == 2
    query = ("--object", f"{picture}@{ODD}.png", "--top", "9" * 30, "--html", f"{ODD}/{ODD}.html", "--json")
    first = json.loads(insearch("search", *index, *query))["hits"][0]
    assert (tmp_path / picture).samefile(first["file"])
    (tmp_path / "topics").write_text(json.dumps([{"id": 1, "object": [{"image": picture}]}]))
    (tmp_path / "qrels").write_text(f"1 0 {first['shot']} 1")
    for run in (f"{ODD}/run.txt", f"{ODD}/run.xml"):
        insearch("run", "topics", *index, "--out", run)
        assert insearch("eval", "--", run, "qrels") == "mAP 1.0000\n"
    again = json.loads(insearch("index", *index, "--json", "--", ODD))
    assert (again["files"], again["unchanged"], again["skipped"]) == (0, 2, [])


def test_a_video_list_finds_a_name_whose_accents_are_apart(insearch, tmp_path):
    write(tmp_path / "e\u0301.mp4", [scene(0)] * 10)
    (tmp_path / "list").write_text("<VideoFile><id>1</id><filename>&#233;.mp4</filename></VideoFile>")
    (tmp_path / "table").write_text("1 a T0:0:0:0F25 T0:0:0:4F25\n1 b T0:0:0:5F25 T0:0:0:9F25")
    options = ("--index", "index", "--channels", "words", "--shots", "table", "--collection", "list", "--json")
    assert json.loads(insearch("index", ".", *options))["shots"] == 2


@pytest.mark.parametrize(("out", "cause"), [("run", "gone.png"), (".", "can't write"), ("topics/run", "can't write")])
def test_a_run_that_would_fail_stops_before_it_opens_the_index(insearch, tmp_path, out, cause):
    (tmp_path / "topics").write_text('[{"id": 1, "text": "tea"}, {"id": 2, "object": [{"image": "gone.png"}]}]')
    with pytest.raises(InputError, match=cause):
        insearch("run", "topics", "--index", "absent", "--out", out)
