"""The HTTP API against the same calls in Python, and what it refuses."""

import asyncio
import http.client
import io
import json
import math
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
import scenes
from fastapi import FastAPI
from PIL import Image
from serving import ended, ok, running, until, upload

from insearch import Example, Index, InputError
from insearch.search.ranking import Hits
from insearch.server import create_app, limits, pictures, serve, service
from insearch.store.writer import writing

TOKEN = "a-token-for-the-tests"


@pytest.fixture(scope="module")
def client(archive):
    with running(create_app(archive.copy(), add_from=[archive.media])) as client:
        yield client


@pytest.fixture(scope="module")
def example(archive, client):
    return {"picture": upload(client, archive.picture), "box": archive.box}


def test_a_search_and_its_refinement_are_pythons_and_run_the_models_once(archive, client, example, monkeypatch):
    prepared, prepare = [], Index.prepare
    monkeypatch.setattr(Index, "prepare", lambda *given, **more: prepared.append(1) or prepare(*given, **more))
    for more in ({}, {"right": ["5.jpg", "gone.jpg"], "wrong": ["2.jpg"], "top": 3}, {"within": "film.mp4"}):
        answer = ok(client.post("api/search", json={"object": [example], "text": ["kettle"], **more}))
        hits = archive.index.search(object=Example(archive.picture, archive.box), text="kettle", **more)
        assert hits and answer["hits"] == [vars(hit) for hit in hits]
        assert ["gone.jpg" in warning for warning in answer["warnings"]] == [True] * ("right" in more)
    assert len(prepared) == 1
    (found,) = ok(client.post("api/compare", json={"example": example, "shot": "film.mp4#25"}))
    assert found == vars(archive.index.compare(Example(archive.picture, archive.box), "film.mp4#25")[0])


def test_the_collection_is_browsed_and_played(archive, client):
    listed = ok(client.get("api/files", params={"limit": 1}))
    (odd,) = listed["files"]
    assert listed["total"] == 5 and odd["path"] == str(archive.media / scenes.ODD_NAME)
    assert Image.open(io.BytesIO(client.get("api/frame", params={"name": odd["name"]}).content)).size == scenes.SIZE
    around = ok(client.get("api/shot", params={"id": "film.mp4#25"}))
    assert around["neighbours"] == ok(client.get("api/shots?name=film.mp4")) and around["said"] == [scenes.ODD_WORDS]
    assert ok(client.get("api/playback?name=film.mp4")) == {"direct": True}
    part = client.get("api/video?name=film.mp4", headers={"Range": "bytes=4-99"})
    assert (part.status_code, part.content) == (206, (archive.media / "film.mp4").read_bytes()[4:100])
    frame = ok(client.post("api/pictures/take", json={"name": "film.mp4", "time": 2.5}))
    (hit,) = ok(client.post("api/search", json={"place": [{"picture": frame["id"]}], "top": 1}))["hits"]
    assert hit["shot"] == "film.mp4#50"


def test_exports_hold_the_hits_that_were_sent(client, example):
    answer = ok(client.post("api/search", json={"object": [example], "top": 3}))
    shots = [hit["shot"] for hit in answer["hits"]]
    files = {
        to: client.post(f"api/export/{to}", json=answer | {"title": "a b\n"}) for to in ("csv", "json", "trec", "edl")
    }
    assert all(file.headers["content-disposition"].startswith("attachment") for file in files.values())
    assert [line.split()[:3] for line in files["trec"].text.splitlines()] == [["a%20b%0A", "Q0", one] for one in shots]
    assert [hit["shot"] for hit in files["json"].json()["hits"]] == shots
    assert len(files["csv"].text.splitlines()) == 4 and files["edl"].text.count("FROM CLIP NAME") == 3


@pytest.mark.parametrize("figure", [math.nan, [1, {"deep": -math.inf}]])
def test_an_export_is_refused_numbers_that_json_lacks(client, example, figure):
    answer = ok(client.post("api/search", json={"object": [example], "top": 1}))
    answer["hits"][0]["evidence"]["object"]["words"]["score"] = figure
    refused = client.post("api/export/json", content=json.dumps(answer), headers={"content-type": "application/json"})
    assert refused.status_code == 422 and "evidence" in refused.json()["detail"]


def test_the_most_hits_that_a_search_gives_can_be_exported(client, example):
    (hit,) = ok(client.post("api/search", json={"object": [example], "top": 1}))["hits"]
    hit["evidence"] |= {"text": {"speech": {"text": "a long speech " * 80}}}
    answer = client.post("api/export/trec", json={"hits": [hit] * limits.MOST_HITS})
    assert len(answer.request.content) > limits.JSON_BYTES and len(answer.text.splitlines()) == limits.MOST_HITS


def test_saved_searches_survive_a_restart(archive):
    index = archive.copy()
    with running(create_app(index)) as client:
        query = {"object": [{"picture": upload(client, archive.picture), "box": archive.box}], "right": ["2.jpg"]}
        id = ok(client.post("api/saved", json=query | {"name": "first"}))["id"]
        ok(client.put(f"api/saved/{id}", json=query | {"name": "<b>emblem</b>"}))
        ok(client.patch(f"api/saved/{id}/marks", json={"5.jpg": False}))
        before = ok(client.post("api/search", json=query | {"wrong": ["5.jpg"]}))
    with running(create_app(Index.open(index.folder))) as client:
        (saved,) = ok(client.get("api/saved"))
        assert (saved.pop("id"), saved.pop("name")) == (id, "<b>emblem</b>") and saved.pop("changed")
        assert ok(client.post("api/search", json=saved)) == before
        assert [client.delete(f"api/saved/{id}").status_code for _ in range(2)] == [204, 404]
        assert not any(index.saved.pictures.iterdir())
        assert ok(client.post("api/search", json=saved)) == before  # as a page that still has it open does


def test_a_saved_search_within_a_file_outlasts_a_move_of_the_media(archive, tmp_path):
    (media := tmp_path / "media").mkdir()
    for name in ("2.jpg", "5.jpg"):
        shutil.copy(archive.media / name, media / f"é {name}")
    (index := Index.open(tmp_path / "index", create=True, channels=["words"])).add(media)
    with running(create_app(index)) as client:
        query = {"object": [{"picture": upload(client, archive.picture)}], "within": str(media / "é 5.jpg")}
        saved = ok(client.post("api/saved", json=query | {"name": "one file"}))
        index.add(media.rename(tmp_path / "moved"))
        (hit,) = ok(client.post("api/search", json=query | {"within": saved["within"]}))["hits"]
        assert hit["file"] == str(tmp_path / "moved" / "é 5.jpg")


def test_jobs_add_and_remove_without_a_restart(archive, tmp_path):
    index, inbox = archive.copy(), tmp_path / "inbox"
    scenes.photos(inbox, [9])
    photo = str((inbox / "9.jpg").rename(inbox / os.fsdecode(b"caf\xe9.jpg")))
    (inbox / "link.png").symlink_to(archive.picture)
    with running(create_app(index, add_from=[inbox])) as client:
        query = {"object": [{"picture": upload(client, archive.picture), "box": archive.box}]}

        def job(action, path):
            return ended(client, ok(client.post("api/jobs", json={"action": action, "paths": [str(path)]})))

        def found():
            return [hit for hit in ok(client.post("api/search", json=query))["hits"] if hit["file"] == photo]

        assert ok(client.get("api/folder", params={"path": str(inbox)}))["entries"] == [
            {"path": photo, "is_folder": False}
        ]
        with writing(index.folder):
            assert "being written" in job("add", inbox)["error"]
        assert not found()
        report = job("add", inbox)["result"]
        assert report["files"] == 1 and [one["file"] for one in report["skipped"]] == [str(inbox / "link.png")]
        (hit,) = found()
        addresses = [f"api/thumbnails/{hit['keyframe']}", "api/frame?name=caf%25E9.jpg", "api/shot?id=caf%25E9.jpg"]
        assert hit["confident"] and [client.get(one).status_code for one in addresses] == [200] * 3
        assert job("remove", "caf%E9.jpg")["result"] == {"removed": [photo]}
        assert not found() and [client.get(one).status_code for one in addresses] == [404] * 3
        assert job("remove", "nothing.jpg")["state"] == "failed"
        for path in (tmp_path, f"{inbox}/../inbox-2", inbox / "link.png", "inbox", "http://localhost/a.jpg"):
            assert client.post("api/jobs", json={"action": "add", "paths": [str(path)]}).status_code == 403
            assert client.get("api/folder", params={"path": str(path)}).status_code == 403


def test_jobs_report_progress_wait_their_turn_and_stop(archive, monkeypatch):
    def endless(self, paths, only_under, progress):
        until(lambda: progress("reading", 0.25))

    monkeypatch.setattr(Index, "add", endless)
    with running(create_app(archive.index, add_from=[archive.media])) as client:
        answers = [client.post("api/jobs", json={"action": "add", "paths": [str(archive.media)]}) for _ in range(66)]
        assert [one.status_code for one in answers] == [202] * 65 + [503]
        first, second, third = (f"api/jobs/{one.json()['id']}" for one in answers[:3])
        until(lambda: ok(client.get(first))["fraction"] == 0.25)
        assert ok(client.delete(second))["state"] == "cancelled" and ok(client.get(third))["state"] == "queued"
        client.delete(first)
        until(lambda: ok(client.get(third))["stage"] == "reading")
        assert ok(client.get(first))["state"] == "cancelled"


@pytest.mark.parametrize(
    ("change", "status", "words"),
    [
        ({"box": [500, 0, 600, 50]}, 422, "lies outside object 1 (400x300)"),
        ({"box": [1, 2, 3]}, 422, "the request's object 1 box 4 is missing"),
        ({"picture": "0" * 64}, 404, "add it again"),
        ({"picture": "../../example.png"}, 422, "object 1 picture isn't of the form"),
        ({"url": "http://localhost/a.jpg"}, 422, "object 1 url isn't something"),
    ],
)
def test_a_bad_example_is_named(client, example, change, status, words):
    answer = client.post("api/search", json={"object": [example | change]})
    assert answer.status_code == status and words in answer.json()["detail"]


def test_bad_requests_get_one_line_and_never_a_500(archive, client):
    searches = [
        "", "{", "[]", "{}", '{"text": ["a"], "top": 0}', '{"text": ["\\ud800"]}', '{"text": ["!"]}', "[" * 100_000,
        '{"text": ["a"], "within": "\\u0000"}', '{"text": ["a"], "within": "\\ud800"}',
        '{"text": ["a"], "within": "x"}',
        '{"text": ["a"], "right": ["1.jpg"], "wrong": ["1.jpg"]}', '{"text": ["a"], "\\ud800": 1}',
        '{"object": [{"picture": "' + "0" * 64 + '", "box": [NaN, 0, 1, 1]}]}',
    ]  # fmt: skip
    addresses = [
        f"frame?name={archive.picture}", "frame?name=../example.png", "video?name=film.vtt", "video?name=1.jpg",
        "frame?name=film.mp4&time=99", "frame?name=film.mp4&time=nan", "frame?name=1.jpg&page=3", "shots?name=%00",
        "clip?name=1.jpg&start=0&end=1", "clip?name=film.mp4&start=0&end=1e7", f"thumbnails/{1 << 70}",
        f"saved/{1 << 70}", "files?offset=-1", "jobs/none", "folder?path=%00", f"folder?path={archive.media}/1.jpg",
        f"folder?path={archive.media}/{'a' * 5000}", "shot?id=%ff", "../page/%2e%2e/app.py", "thumbnails/999",
        "shot?id=a%0Ab", f"folder?path={archive.media}/a%0Ab",
    ]  # fmt: skip
    answers = [client.post("api/search", content=one, headers={"content-type": "application/json"}) for one in searches]
    answers += [client.get(f"api/{address}") for address in addresses]
    uploads = (b"", b"<svg onload=alert(1)>", b"\xff\xd8\xff\0", (archive.media / "film.mp4").read_bytes())
    answers += [client.post("api/pictures", content=data) for data in uploads]
    for answer in answers:
        assert answer.status_code in (400, 404, 422), (answer.url, answer.request.content[:80])
        assert re.fullmatch(r".{5,400}", answer.json()["detail"])


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "elsewhere.example"},
        {"Host": "localhost.elsewhere.example"},
        {"Host": "localhost@elsewhere.example"},
        {"Host": "192.0.2.1"},
        {"Origin": "http://elsewhere.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_other_sites_are_refused(client, headers):
    assert client.get("api/info", headers=headers).status_code == 403
    assert client.post("api/search", json={"text": ["kettle"]}, headers=headers).status_code == 403
    assert client.get("api/info", headers={"Host": "localhost:1", "Origin": "http://localhost:1"}).status_code == 200


def test_a_mounted_app_with_a_token_gives_nothing_without_it(archive):
    outer = FastAPI()
    outer.mount("/a/b", create_app(archive.index, token=TOKEN, hosts="Archive.example:8443"))
    with running(outer) as client:
        client.base_url = client.base_url.join("/a/b/")
        bearer = {"Authorization": f"Bearer {TOKEN}"}
        paths = ok(client.get("openapi.json", headers=bearer | {"Host": "archive.example"}))["paths"]
        assert "text/csv" in paths["/api/export/{format}"]["post"]["responses"]["200"]["content"]
        assert len(paths) > 20 and client.get("").is_success and client.get("page/main.js").is_success
        for path, methods in paths.items():
            for method, described in methods.items():
                assert described["description"]
                for headers in ({}, {"Authorization": f"Bearer {TOKEN}x"}):
                    assert client.request(method, re.sub("{.*?}", "1", path[1:]), headers=headers).status_code == 401
        assert "HttpOnly" in client.post("api/session", headers=bearer).headers["set-cookie"]
        assert client.get("api/thumbnails/1").is_success
        assert client.post("api/pictures", content=bytes(limits.JSON_BYTES + 1)).status_code == 422


def test_without_a_token_only_loopback_is_served(archive):
    async def status(**options):
        """The address only stands in the request's scope; no socket is opened."""
        transport = httpx.ASGITransport(create_app(archive.index, **options))
        async with httpx.AsyncClient(transport=transport) as client:
            return (await client.get("http://192.0.2.1/api/info", headers={"Host": "localhost"})).status_code

    assert (asyncio.run(status()), asyncio.run(status(protected=True))) == (403, 200)
    for host in ("0.0.0.0", "::", ""):
        with pytest.raises(InputError, match="needs --token"):
            serve(archive.index, host, 0)
    with pytest.raises(InputError, match="not empty"):
        create_app(archive.index, token="")
    for host in ("https://archive.example", "*"):
        with pytest.raises(InputError, match="a host must be a name"):
            create_app(archive.index, hosts=[host])
    with pytest.raises(InputError, match=r"Index\.open"):
        create_app(archive.index.folder)


def test_large_and_stalled_bodies_are_refused_before_they_have_come(client, monkeypatch):
    def announce(path, length):
        connection = http.client.HTTPConnection(client.base_url.host, client.base_url.port, timeout=30)
        connection.request("POST", path, headers={"Content-Length": str(length)})
        with connection.getresponse() as response:
            return response.status

    assert announce("/api/pictures", limits.PICTURE_BYTES + 1) == announce("/api/search", limits.JSON_BYTES + 1) == 413
    assert announce("/api/export/csv", limits.EXPORT_BYTES + 1) == 413
    assert client.post("api/search", content=(b" " * (1 << 20) for _ in range(9))).status_code == 413
    monkeypatch.setattr(limits, "BODY_SECONDS", 0.05)
    assert announce("/api/pictures", 10) == 408


def test_searches_past_the_queue_are_refused_while_the_rest_is_served(archive, monkeypatch, use_threads):
    use_threads(2)
    monkeypatch.setattr(service, "QUEUE", 3)
    release = threading.Event()
    monkeypatch.setattr(Index, "search", lambda *_, **__: Hits() if release.wait(60) else None)
    with running(create_app(archive.index)) as client, ThreadPoolExecutor(8) as pool:
        sent = [pool.submit(client.post, "api/search", json={"text": ["kettle"]}) for _ in range(8)]
        until(lambda: sum(one.done() for one in sent) == 3)
        assert all(one.result().headers["retry-after"] for one in sent if one.done())
        assert client.get("api/thumbnails/1").is_success
        release.set()
        assert sorted(one.result().status_code for one in sent) == [200] * 5 + [503] * 3


def test_the_uploads_used_longest_ago_make_room(archive, monkeypatch):
    monkeypatch.setattr(pictures, "MOST_FILES", 2)
    with running(create_app(archive.index)) as client:
        ids = [upload(client, archive.media / f"{number}.jpg") for number in (1, 2, 1, 5)]
        assert [client.get(f"api/pictures/{id}").status_code for id in ids] == [200, 404, 200, 200]


def test_the_command_prints_its_address_and_stops_on_ctrl_c(archive, tmp_path):
    folder = shutil.copytree(archive.index.folder, tmp_path / "index")
    command = [sys.executable, "-m", "insearch", "serve", "--index", folder, "--port", "0", "--token", TOKEN]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            page, port = re.fullmatch(rf"(http://127.0.0.1:(\d+)/)#token={TOKEN}\n", process.stdout.readline()).groups()
            held = http.client.HTTPConnection("127.0.0.1", int(port))  # a request that is still open at the end
            held.request("POST", "/api/pictures", headers={"Content-Length": "9", "Authorization": f"Bearer {TOKEN}"})
            with httpx.Client(headers={"Authorization": f"Bearer {TOKEN}"}, timeout=60, trust_env=False) as client:
                assert ok(client.get(f"{page}api/info"))["files"] == 5
            with pytest.raises(InputError, match="already in use"):
                serve(archive.index, port=int(port))
        finally:
            process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0 and "Traceback" not in process.stderr.read()
        held.close()


def test_ctrl_c_ends_a_server_whose_job_is_stuck(archive):
    program = """if True:
        import logging, signal, sys, threading, insearch, insearch.server
        logging.basicConfig()
        signal.alarm(120)  # so that a failure doesn't hang the test
        signal.signal(signal.SIGINT, signal.default_int_handler)
        insearch.Index.remove = lambda *_: print(flush=True) or threading.Event().wait()  # as on a disk that has gone
        insearch.server.serve(insearch.Index.open(sys.argv[1]), port=0, ready=lambda page: print(page, flush=True))
    """
    command = [sys.executable, "-c", program, archive.index.folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            address, job = f"{process.stdout.readline().strip()}api/jobs", {"action": "remove", "paths": ["1.jpg"]}
            ok(httpx.post(address, json=job, timeout=60, trust_env=False))
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert "waiting for the running job" in process.stderr.readline()
            until(lambda: process.send_signal(signal.SIGINT) or process.poll() is not None)
        finally:
            process.kill()


def test_the_manuals_examples_run(archive, tmp_path, monkeypatch):
    for name, target in {
        "archive": archive.copy().folder,
        "media": archive.media,
    }.items():
        (tmp_path / name).symlink_to(target)
    manual, names = (Path(__file__).parents[2] / "docs/serve.md").read_text(), {}
    monkeypatch.chdir(tmp_path)
    exec("".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)), names)
    with running(names["app"]) as client:
        assert ok(client.get("archive/api/files", headers={"Host": "example.org"}))
