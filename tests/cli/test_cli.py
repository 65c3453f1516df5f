import json
import random
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import pytest
from PIL import Image
from scenes import insearch, insearch_json

from insearch import DeviceError, Index, InputError
from insearch.formats.topics import read_topics
from insearch.formats.trec import average_precisions, read_judgements, read_run
from insearch.native import device


def test_the_demo_finds_its_emblem_and_draws_the_result(tmp_path):
    done = insearch("demo", "--out", tmp_path / "demo")
    assert done.returncode == 0, done.stderr
    starts = sorted(line.split()[5].split("-")[0] for line in done.stdout.splitlines() if " yes " in line)
    assert starts == ["0:01.60", "0:06.40", "0:09.60", "0:12.80"]
    assert (0x35, 0xE0, 0x6B) in [
        colour for _, colour in Image.open(tmp_path / "demo" / "result.png").getcolors(1 << 24)
    ]


def test_index_search_and_info_give_json(collection, tmp_path):
    media = collection.root / "media"
    report = insearch_json("index", media, tmp_path / "gone", "--index", tmp_path / "i", "--channels", "words")
    assert (report["files"], report["shots"], report["channels"]) == (14, 16, ["words"])
    assert report["warnings"] == [{"file": str(media / "blank.png"), "reason": "it is blank, so nothing can match it"}]
    assert [set(one) for one in report["skipped"]] == [{"file", "reason"}]
    hits = insearch_json("search", "--index", tmp_path / "i", "--object", collection.example, "--top", 5)["hits"]
    assert hits == [hit.to_json() for hit in Index.open(tmp_path / "i").search(object=collection.example, top=5)]
    fields = ["shot", "file", "start", "end", "time", "box", "size", "score", "confident", "evidence", "video_track"]
    assert list(hits[0]) == [*fields, "probability", "name"] and hits[0]["shot"].startswith(hits[0]["name"])
    assert insearch_json("info", "--index", tmp_path / "i")["skipped"] == report["skipped"]
    assert "14 files, 16 shots, 15 keyframes" in insearch("info", "--index", tmp_path / "i").stdout


def test_files_that_are_passed_over_for_their_extension_are_counted(tmp_path):
    for name in ("a.DOC", "deep/b.doc", "deep/IMG_0001", "film.srt", ".DS_Store", "old/insearch.sqlite", "old/c.sums"):
        (tmp_path / "media" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "media" / name).touch()
    done = insearch("index", tmp_path / "media", "--index", tmp_path / "i", "--channels", "words", "--json")
    assert json.loads(done.stdout)["untried"] == {".doc": 2, "": 1}
    assert "passed over as neither pictures nor videos: 2 .doc, 1 without one;" in done.stderr


def test_a_files_name_stays_text_in_the_table_and_the_sheet(collection, tmp_path):
    name = '<script>"[red]\x1b[2J.jpg'
    shutil.copy(collection.root / "media" / "2.jpg", tmp_path / name)
    insearch_json("index", tmp_path / name, "--index", tmp_path / "i")
    done = insearch("search", "--index", tmp_path / "i", "--object", collection.example, "--html", tmp_path / "s.html")
    assert '<script>"[red]\\x1b[2J.jpg' in done.stdout
    tags, parser = {}, HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.update({tag: dict(attributes)})
    parser.feed((tmp_path / "s.html").read_text())
    assert "script" not in tags and tags["img"]["alt"] == name
    left, top = (float(part.split(":")[1][:-1]) for part in tags["i"]["style"].split(";")[:2])
    assert [left * 4, top * 3] == pytest.approx(collection.boxes["2.jpg"][:2], abs=5)


def test_run_and_eval(collection, tmp_path):
    topics = [
        {"id": "emblem", "object": [{"image": "example.png", "box": collection.box}], "keywords": ["unused"]},
        {"id": 2, "place": [{"video": "media/film.mp4", "start": 2.5}]},
    ]
    (tmp_path / "topics.json").write_text(json.dumps(topics), encoding="utf-16")
    right = "".join(f"emblem 0 {shot} 1\n" for shot in [*collection.boxes, "film.mp4#25"])
    (tmp_path / "qrels").write_text(right + "2 0 film.mp4#50 1\n2 0 absent 1\n")
    arguments = ("--index", collection.index.folder, "--examples", collection.root, "--out", tmp_path / "run")
    assert insearch("run", tmp_path / "topics.json", *arguments).returncode == 0
    assert (
        insearch("eval", tmp_path / "run", tmp_path / "qrels", "-q").stdout == "emblem 1.0000\n2 0.5000\nmAP 0.7500\n"
    )


def test_shots(collection):
    assert insearch_json("shots", collection.root / "media" / "film.mp4") == [
        {"first_frame": 25 * i, "last_frame": 25 * i + 24, "start": i, "end": i + 1} for i in range(3)
    ]


def test_doctor_finds_nothing_broken():
    findings = insearch_json("doctor")
    assert {"part": "cpu: vocabulary", "state": "ok", "detail": "runs"} in findings


def test_help_imports_nothing_heavy():
    code = "import sys, insearch.cli.commands; print({'numpy', 'PIL', 'av', 'cv2', 'scipy'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("search --index {tmp}/none --object {example}", "no index in"),
        ("search --index {index} --object {root}/example.png@900,10,950,60", "lies outside"),
        ("search --index {index}", "examples"),
        ("search --index {index} --object {example} --set words", "KEY=VALUE"),
        ("index {tmp}/none --index {tmp}/new --channels words", "no such file"),
        ("index {root}/media --index {root}", "something other than an index"),
        ("index {tmp} --index {tmp}/new --channels words", "nothing in"),
        ("search --index {index} --object {example} --html {tmp}/a.jpg", "named like a photo"),
        ("demo --out {root}", "holds other files"),
        ("shots {root}/example.png", "still picture"),
        ("eval {tmp}/none {tmp}/none", "can't read"),
    ],
)
def test_an_error_is_one_line(collection, tmp_path, arguments, message):
    names = {"tmp": tmp_path, "root": collection.root, "index": collection.index.folder, "example": collection.example}
    done = insearch(*arguments.format(**names).split())
    lines = [line for line in done.stderr.splitlines() if "device auto chose" not in line]
    assert done.returncode == 2 and len(lines) == 1 and lines[0].startswith("error: ") and message in lines[0]


def test_cuda_without_a_gpu_is_an_error(collection, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    refused = insearch("search", "--index", collection.index.folder, "--object", collection.example, "--device", "cuda")
    assert refused.returncode == 2 and refused.stderr.startswith("error: device cuda can't be used: ")


def test_a_gpu_that_fails_its_check_is_not_used(monkeypatch, caplog):
    def check(gpu):
        raise DeviceError("it miscounts")

    monkeypatch.setattr(device, "gpu", lambda: device.Device("cuda", "faulty", device.CPU.module))
    with pytest.raises(DeviceError, match="it miscounts"):
        device.choose("cuda", check)
    assert device.choose("auto", check) is device.CPU and "it miscounts" in caplog.text


def test_average_precision_by_hand():
    run = {"a": ["junk", "right", "wrong", "right", "unjudged", "also right"]}
    judged = {"a": {"junk": -1, "right": 1, "wrong": 0, "also right": 2, "missed": 1}, "b": {"x": 1}}
    assert average_precisions(run, judged) == {"a": pytest.approx((1 + 2 / 4) / 3), "b": 0}


@pytest.mark.parametrize("seed", range(3))
def test_eval_agrees_with_the_reference_scorer(shared_data, tmp_path, seed):
    chance = random.Random(seed)
    rows = [f"{t} Q0 s{chance.randrange(2500)} {chance.randrange(1400)} 0 x\n" for t in range(3) for _ in range(1300)]
    (tmp_path / "run").write_text("".join(rows))
    rows = [f"{t} 0 s{s} {chance.choice([-1, 0, 1, 1, 2])}\n" for t in range(1, 4) for s in range(900 * t)]
    (tmp_path / "qrels").write_text("".join(rows))
    files = (tmp_path / "run", tmp_path / "qrels", "-q")
    reference = subprocess.run(
        [sys.executable, shared_data.parent / "score.py", *files], capture_output=True, text=True
    )
    assert insearch("eval", *files).stdout == reference.stdout != ""


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf1 0 a.jpg 1\r\n\r\n1 0 b.jpg -1\r\n",
        "1\t0\ta.jpg\t1\n1\t0\tb.jpg\t-1".encode("utf-16"),
        b"1,0,a.jpg,1\n,,,\n1,0,b.jpg,-1.0\n",
        b'"1";"0";"a.jpg";"1"\n 1; 0; b.jpg; -1\n',
    ],
)
def test_judgements_as_people_save_them(tmp_path, saved):
    (tmp_path / "qrels").write_bytes(saved)
    assert read_judgements(tmp_path / "qrels") == {"1": {"a.jpg": 1, "b.jpg": -1}}


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (read_judgements, "1 0 a 1\n1 Q0 a 1 0.5 tag\n", "line 2: expected 'topic 0 shot relevance'"),
        (read_run, "1 Q0 a first 0.5 tag", "line 1"),
        (read_run, "\n", "is empty"),
        (read_topics, "[{]", "not valid JSON"),
        (read_topics, '[{"id": "a b", "object": [{"image": "x"}]}]', "without spaces"),
        (read_topics, '[{"id": "a", "objects": []}]', "the key 'objects'"),
        (read_topics, '[{"id": "a", "object": [{"box": [1, 2, 3, 4]}]}]', "one path"),
        (read_topics, '[{"id": "a"}]', "needs a list of examples"),
    ],
)
def test_a_malformed_file_is_named(tmp_path, read, text, message):
    (tmp_path / "file").write_text(text)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "file")
