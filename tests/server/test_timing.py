"""Appearances, copies and clips over HTTP."""

import csv
import io
import tempfile
import threading

import av
import pytest
from serving import ended, ok, running, until, upload

from insearch import Index
from insearch.server import create_app, limits


@pytest.fixture
def client(passing, tmp_path, monkeypatch):
    """The server's temporary files lie in `tmp_path`."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with running(create_app(passing.index)) as client:
        yield client


def table(response):
    return list(csv.DictReader(io.StringIO(response.content.decode("utf-8-sig"))))


def test_appearances_and_their_exports(client, passing, tmp_path):
    query = {"object": [{"picture": upload(client, passing.picture)}]}
    found = ended(client, ok(client.post("api/appearances", json=query)))["result"]
    (one,) = (one for one in found["appearances"] if one["confident"])
    assert (one["start"], one["end"], found["seconds"]) == (1, 3, 2)
    (row,) = table(client.post("api/export/csv", json={"appearances": [one]}))
    assert (row["start"], row["end"]) == ("1.0", "3.0")
    assert "00:00:01:00 00:00:03:00" in client.post("api/export/edl", json={"appearances": [one]}).text
    assert ok(client.post("api/export/json", json={"appearances": [one]})) == {"appearances": [one]}
    assert client.post("api/export/trec", json={"appearances": [one]}).status_code == 422
    assert client.post("api/appearances", json={}).status_code == 422
    place = {key: one[key] for key in ("name", "start", "end")}
    with av.open(io.BytesIO(client.get("api/cut", params=place).content)) as clip:
        assert [frame.width for frame in clip.decode(video=0)] == [400] * 50
    assert client.get("api/cut", params=place | {"end": 602}).status_code == 422
    until(lambda: not list(tmp_path.rglob("*.mp4")))


def test_copies_of_an_upload(client, passing, tmp_path, monkeypatch):
    def send(content):
        return client.post("api/copies/upload", params={"name": "=../a.mp4"}, content=content)

    copies = ended(client, ok(send(passing.reused.read_bytes())))["result"]["copies"]
    (row,) = table(client.post("api/export/csv", json={"copies": copies}))
    assert (row["query_file"], row["mirrored"]) == ("'=../a.mp4", "yes") and row["file"].endswith("film.mp4")
    assert (float(row["start"]), float(row["end"])) == pytest.approx((4, 6), abs=0.3)
    assert ended(client, ok(send(b"no video")))["error"].startswith("=../a.mp4: not a picture or a video")
    monkeypatch.setattr(limits, "VIDEO_BYTES", 10)
    assert send(b"-" * 11).status_code == send(iter([b"-" * 11])).status_code == 413
    until(lambda: not list(tmp_path.rglob("upload*")))


def test_long_work_holds_up_no_search_and_can_be_cancelled(client, passing, tmp_path, monkeypatch):
    def endless(_index, _video, progress):
        while not threading.Event().wait(0.01):
            progress("finding copies", 0.5)

    monkeypatch.setattr(Index, "copies", endless)
    first = ok(client.post("api/copies", json={}))
    until(lambda: ok(client.get(f"api/jobs/{first['id']}"))["fraction"] == 0.5)
    waiting = [ok(client.post("api/copies/upload", content=b"-")) for _ in range(limits.UPLOADS)]
    assert client.post("api/copies/upload", content=b"-").status_code == 503
    assert ok(client.post("api/search", json={"object": [{"picture": upload(client, passing.picture)}]}))["hits"]
    for job in (*waiting, first):
        assert ended(client, ok(client.delete(f"api/jobs/{job['id']}")))["state"] == "cancelled"
    assert not list(tmp_path.rglob("upload*"))
