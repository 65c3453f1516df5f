"""Channels from other packages. The one in docs/channels.md is built from that page, into a temporary folder."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import clusters
import networks
import numpy as np
import pytest
import scenes
from PIL import Image
from serving import ok, running, upload

import insearch
from insearch import Index, InputError, plugins
from insearch.channel_set import ChannelSet
from insearch.cluster import has_ray
from insearch.config import DEFAULT, Configuration
from insearch.media.drawing import street, write_video
from insearch.native.arrayfile import load_arrays
from insearch.server.app import create_app

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/channels.md").read_text()
CODE = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)[0]
(PROJECT,) = re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL)
OTHERS = {
    "careless": "odd_channels:Careless",
    "grouped": "odd_channels:Grouped",
    "undefined": "odd_channels:Undefined",
}


def register(site, package, channels):
    (folder := site / f"{package}-1.dist-info").mkdir()
    (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1\n")
    lines = [f"{name} = {source}\n" for name, source in channels.items()]
    (folder / "entry_points.txt").write_text("[insearch.channels]\n" + "".join(lines))


@contextlib.contextmanager
def on_path(site):
    """For this process and those that it starts."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        patch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
        plugins.registered.cache_clear()
        try:
            yield
        finally:
            plugins.registered.cache_clear()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    source, site = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    (source / "colour_channel.py").write_text(CODE)
    (source / "pyproject.toml").write_text(PROJECT)
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", *offline, "--target", site, source], check=True)
    shutil.copy(Path(__file__).parents[1] / "odd_channels.py", site)
    register(site, "odd", OTHERS)
    return site


@pytest.fixture
def installed(site):
    with on_path(site):
        yield


def tinted(number, tint):
    return Image.fromarray((np.asarray(street(number, (200, 150))) * tint).astype(np.uint8))


def colour_blind(path):
    """A backbone that weighs red, green and blue alike."""
    graph = "g (float[n,3,h,w] x) => (float[n,40,r,c] y) { y = Conv<strides=[8,8]>(x, k) }"
    return networks.save(path, graph, k=networks.noise(40, 1, 8, 8).repeat(3, axis=1))


RED, GREEN, BLUE, GREY = (1, 0.2, 0.2), (0.2, 1, 0.2), (0.2, 0.2, 1), (1, 1, 1)


@pytest.fixture(scope="module")
def built(site, tmp_path_factory):
    """An index to which the command line has added `colour`. The example is the grey photo a/2.png, in red."""
    root = tmp_path_factory.mktemp("built")
    for folder, tints in {"a": [RED, GREEN, GREY, GREY, GREY], "b": [BLUE, GREEN, GREY, GREY]}.items():
        (root / "media" / folder).mkdir(parents=True)
        for number, tint in enumerate(tints):
            tinted(number + ord(folder) * 10, tint).save(root / "media" / folder / f"{number}.png")
    write_video(root / "media" / "film.mp4", scenes.film([20, 21], frames=15))
    tinted(2 + ord("a") * 10, RED).save(root / "red.png")
    options = {"words.features.count": 100, "scene.model": colour_blind(root / "toy.onnx"), "scene.tokens": 64}
    Index.open(root / "index", create=True, channels=["words", "scene"], options=options).add(root / "media")
    with on_path(site):
        report = scenes.insearch_json("index", root / "media", "--index", root / "index", "--channels", "colour")
    return SimpleNamespace(media=root / "media", folder=root / "index", example=root / "red.png", report=report)


@pytest.fixture
def copy(built, tmp_path):
    return shutil.copytree(built.folder, tmp_path / "index")


def histogram(path):
    """The page's features, by NumPy's own histogram."""
    pixels = np.asarray(Image.open(path)).reshape(-1, 3)
    return np.sqrt(np.histogramdd(pixels, 6, [(0, 256)] * 3)[0].ravel() / len(pixels))


def shots(hits):
    return [hit.shot for hit in hits]


def test_the_page_shows_a_whole_channel_in_a_short_file():
    assert len(CODE.splitlines()) < 80


def test_it_is_added_to_an_index_and_listed(built, installed):
    assert (built.report["filled"], built.report["files"]) == (10, 0)
    info = Index.open(built.folder).info()
    assert info["channels"]["colour"]["vectors"] == info["keyframes"] and info["options"]["colour.levels"] == 6
    assert "channel colour: vectors" in scenes.insearch("info", "--index", built.folder).stdout
    with pytest.raises(InputError, match=r"made with colour\.levels=6"):
        Index.open(built.folder, options={"colour.levels": 4})


def test_it_changes_the_ranking_and_its_figures_are_in_the_evidence(built, installed):
    hits = scenes.insearch_json("search", "--index", built.folder, "--place", built.example)["hits"]
    without = Index.open(built.folder, channels=["words", "scene"]).search(place=built.example)
    ranks = [ranking.index("a/0.png") for ranking in ([hit["shot"] for hit in hits], [*shots(without), "a/0.png"])]
    assert ranks[0] < ranks[1]
    photos = {hit["file"]: hit["evidence"]["place"]["colour"]["cosine"] for hit in hits if hit["time"] is None}
    wanted = {str(path): histogram(path) @ histogram(built.example) for path in built.media.glob("*/*.png")}
    assert photos == pytest.approx(wanted, abs=0.01)


def test_fusion_names_no_channel():
    for name in ("fusion", "default_fusion", "verdict", "second_look", "reranking"):
        source = (ROOT / "insearch/search" / f"{name}.py").read_text()
        assert not re.findall(rf"""["'](?:{"|".join(DEFAULT.channels)})["']""", source)


def test_the_table_and_the_contact_sheet_show_its_hits_within_a_folder(built, installed, tmp_path):
    query = ["--object", built.example, "--channels", "colour", "--within", built.media / "b"]
    done = scenes.insearch("search", "--index", built.folder, *query, "--html", tmp_path / "hits.html", check=True)
    assert sorted(set(re.findall(r"[ab]/\d\.png", done.stdout))) == [f"b/{number}.png" for number in range(4)]
    assert (tmp_path / "hits.html").read_text().count("<figure") == 4


def test_the_shell_completes_its_name(installed):
    words = {
        "_INSEARCH_COMPLETE": "bash_complete",
        "COMP_WORDS": "insearch index --channels words,co",
        "COMP_CWORD": "3",
    }
    assert scenes.insearch(env=os.environ | words).stdout.split() == ["plain,words,colour"]


def test_feedback_reaches_it(built, installed):
    index = Index.open(built.folder, channels=["colour"])
    before = shots(index.search(object=built.example))
    after = shots(index.search(object=built.example, right=["a/1.png"], wrong=["a/0.png"]))
    assert "b/1.png" not in before[:3] and after[:2] == ["a/1.png", "b/1.png"] and "a/0.png" not in after


def test_it_is_served_and_exported(built, installed):
    with running(create_app(Index.open(built.folder))) as client:
        example = {"picture": upload(client, built.example)}
        best = ok(client.post("api/search", json={"place": [example]}))["hits"][0]
        assert set(best["evidence"]["place"]["colour"]) >= {"score", "cosine"}
        compared = ok(client.post("api/compare", json={"kind": "place", "example": example, "shot": best["shot"]}))
        assert "colour" not in json.dumps(compared)  # it gives no box
        assert "colour" in ok(client.get("api/info"))["channels"]
        assert best["shot"] in client.post("api/export/csv", json={"hits": [best]}).text


def damage(folder):
    (segment,) = (folder / "segments").glob("colour-*")
    content = bytearray(segment.read_bytes())
    content[content.index(load_arrays(segment)["codes"].tobytes())] ^= 1
    segment.write_bytes(content)


def test_damage_is_found_and_repaired(built, copy, installed):
    damage(copy)
    done = scenes.insearch("check", "--index", copy)
    assert done.returncode == 1 and "colour-vectors" in done.stdout
    assert scenes.insearch_json("check", "--index", copy, "--repair")["ok"]
    repaired, sound = (Index.open(one, channels=["colour"]).search(place=built.example) for one in (copy, built.folder))
    assert repaired == sound


def test_a_removed_files_bytes_are_gone(built, copy, installed):
    vector = histogram(built.media / "a/0.png")
    code = np.round(127 * vector / vector.max()).astype(np.int8).tobytes()
    assert any(code in content for content in scenes.contents(copy).values())
    scenes.insearch("remove", built.media / "a/0.png", "--index", copy, check=True)
    assert not any(code in content for content in scenes.contents(copy).values())
    assert len(Index.open(copy, channels=["colour"]).search(place=built.example)) == 10


def index_and_search(address, built, folder):
    cluster = ["--index", folder, "--cluster", address, "--device", "cpu"]
    scenes.insearch_json("index", built.media, "--channels", "colour", *cluster)
    return scenes.insearch_json("search", "--place", built.example, *cluster)["hits"]


def assert_as_in_one_process(hits, built):
    wanted = Index.open(built.folder, channels=["colour"]).search(place=built.example)
    assert {hit["shot"]: hit["score"] for hit in hits} == pytest.approx({hit.shot: hit.score for hit in wanted})


def test_it_runs_on_local_workers(built, installed, tmp_path):
    assert_as_in_one_process(index_and_search("local", built, tmp_path / "index"), built)


@pytest.mark.skipif(not has_ray() or sys.platform != "linux", reason="needs the cluster extra, and /proc")
def test_it_runs_on_ray(built, installed, tmp_path):
    with contextlib.closing(clusters.RealCluster(tmp_path, [(1, 0)])) as cluster:
        hits = cluster.drive(index_and_search, built, tmp_path / "index")
    assert_as_in_one_process(hits, built)


def test_without_the_package_an_index_is_checked_and_searched_and_never_changed(built, copy):
    assert insearch.check(copy).ok
    index = Index.open(copy, channels=["words"])
    assert index.search(object=built.media / "a/2.png")[0].shot == "a/2.png"
    damage(copy)
    before = clusters.contents(copy), scenes.contents(copy / "segments")
    for refused in (
        lambda: Index.open(copy),
        lambda: Index.open(copy, channels=["colour"]),
        lambda: index.add(built.example),
        lambda: index.remove(built.media / "a"),
        lambda: index.check(repair=True),
    ):
        with pytest.raises(InputError, match="channel 'colour', which no installed package provides"):
            refused()
    done = scenes.insearch("remove", built.media / "a", "--index", copy)
    assert done.returncode != 0 and "install that package" in done.stderr and "Traceback" not in done.stderr
    assert (clusters.contents(copy), scenes.contents(copy / "segments")) == before


def test_a_channel_that_ignores_its_scope_leaks_nothing(built, installed, tmp_path):
    media = shutil.copytree(built.media, tmp_path / "media")
    index = Index.open(tmp_path / "index", create=True, channels=["careless"])
    index.add(media)
    tinted(5, BLUE).save(media / "a/0.png")
    index.add(media)
    assert index.info()["channels"]["careless"]["vectors"] > index.info()["keyframes"]  # the old row is still stored
    hits = index.search(object=built.example)
    (replaced,) = [hit.evidence["object"]["careless"]["cosine"] for hit in hits if hit.shot == "a/0.png"]
    assert replaced == pytest.approx(histogram(media / "a/0.png") @ histogram(built.example), abs=0.01)
    assert len(hits) == 11
    assert sorted(shots(index.search(object=built.example, within=media / "b"))) == [f"b/{k}.png" for k in range(4)]


def test_odds_that_are_not_numbers_are_refused(built, installed, tmp_path):
    index = Index.open(tmp_path / "index", create=True, channels=["undefined"])
    index.add(built.media / "a")
    with pytest.raises(InputError, match=r"the undefined channel must give odds .* NaN"):
        index.search(object=built.example)


@pytest.mark.parametrize("cluster", [None, "local"])
def test_a_group_of_postings_and_vectors_is_trained_searched_and_erased(built, installed, tmp_path, cluster):
    index = Index.open(tmp_path / "index", create=True, channels=["grouped"], device="cpu")
    index.add(built.media, cluster=cluster)
    assert index.info()["channels"]["grouped"]["words"] > 1
    for name in ("a/2.png", "b/3.png"):
        best = index.search(object=built.media / name)[0]
        assert best.shot == name and best.evidence["object"]["grouped"]["cosine"] == pytest.approx(1, abs=0.01)
    index.remove(built.media / "a")
    assert not any(shot.startswith("a/") for shot in index.vectors("grouped").shots)
    assert index.search(object=built.media / "b/3.png")[0].shot == "b/3.png" and index.check().ok


SOUND = """
from dataclasses import dataclass
from colour_channel import Channel, ColourChannel
@dataclass
class Unset:
    model: str | None = None
"""


@pytest.mark.parametrize(
    ("name", "code", "message"),
    [
        ("lost", "", "can't be imported: AttributeError"),
        ("broken", "def", "can't be imported: SyntaxError"),
        ("needy", "import absent_library", "can't be imported: .*absent_library"),
        ("fusion", "Bad = ColourChannel", "needs a name"),
        ("Has.Dot", "Bad = ColourChannel", "needs a name"),
        ("colour", "Bad = ColourChannel", "both .* are registered as the channel 'colour'"),
        ("plain", "class Bad: pass", "must be a subclass"),
        ("empty", "class Bad(Channel): pass", "must define __init__ and prepare and search"),
        ("idle", "class Bad(ColourChannel): extract = Channel.extract", "must define extract"),
        ("kindless", "class Bad(ColourChannel): kinds = 'object'", "must list under `kinds` some of object"),
        ("listed", "class Bad(ColourChannel): pinned = ['levels']", "`pinned` as a tuple"),
        ("unset", "class Bad(ColourChannel): Options = Unset", "`Options` as a dataclass whose fields default to"),
    ],
)
def test_a_faulty_channel_is_refused_before_an_index_records_it(installed, tmp_path, name, code, message):
    module = f"faulty_{name.replace('.', '_')}"
    (tmp_path / f"{module}.py").write_text(SOUND + code)
    register(tmp_path, module, {name: f"{module}:Bad"})
    with on_path(tmp_path), pytest.raises(InputError, match=message):
        Index.open(tmp_path / "index", create=True, channels=["words", name])
    assert not (tmp_path / "index/insearch.sqlite").exists()


def test_a_channel_without_a_store_is_refused_before_an_index_records_it(installed, tmp_path):
    code = "class Bad(ColourChannel):\n    def __init__(self, options, runtime): pass"
    (tmp_path / "storeless.py").write_text(SOUND + code)
    register(tmp_path, "storeless", {"storeless": "storeless:Bad"})
    with on_path(tmp_path), pytest.raises(InputError, match="'storeless' must set `store`"):
        Index.open(tmp_path / "index", create=True, channels=["storeless"])
    assert not (tmp_path / "index").exists()


def test_indexing_warns_of_a_channel_that_has_a_built_in_name(tmp_path, caplog):
    register(tmp_path, "rival", {"words": "rival:Words"})
    with on_path(tmp_path):
        index = Index.open(tmp_path / "index", create=True, channels=["words"], device="cpu")
        assert index.add(np.asarray(tinted(0, GREY))).keyframes == 1
    assert "rival:Words isn't used: 'words' is the name of a built-in channel" in caplog.text


def test_a_kind_that_no_known_channel_answers_gets_an_error_that_names_it():
    channels = ChannelSet(Configuration.new(None, ["words"], {}), ["words"], "cpu")
    assert "no channel of this index answers melody" in str(channels.unanswered("melody"))
    assert "--channels speech" in str(channels.unanswered("text"))


def test_an_unknown_name_is_answered_with_the_installed_ones(installed, tmp_path):
    with pytest.raises(InputError, match=r"there is no channel 'color'; choose from words, .*colour"):
        Index.open(tmp_path, create=True, channels=["color"])
