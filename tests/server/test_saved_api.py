"""Saved searches that several callers change at once, and that outlive the files and concepts which they use."""

import dataclasses
import shutil
from concurrent.futures import ThreadPoolExecutor

import kinds
from serving import ended, ok, running, upload

from insearch import ConflictError, Example, Search
from insearch.server import create_app


def remove(client, path):
    return ended(client, ok(client.post("api/jobs", json={"action": "remove", "paths": [str(path)]})))


def test_a_stale_version_replaces_nothing_and_a_new_name_changes_nothing_else(archive):
    with running(create_app(archive.copy())) as client:
        first, second = ({"picture": upload(client, archive.media / name)} for name in ("1.jpg", "2.jpg"))
        stale = {"If-Match": client.post("api/saved", json={"name": "a", "object": [first]}).headers["etag"]}
        assert client.get("api/saved/1").headers["etag"] == stale["If-Match"]
        grown = client.put("api/saved/1", json={"name": "a", "object": [first, second]}, headers=stale)
        assert client.put("api/saved/1", json={"name": "b", "object": [first]}, headers=stale).status_code == 412
        renamed = client.patch("api/saved/1", json={"name": " b "})
        assert ok(renamed) | {"changed": 0} == ok(grown) | {"name": "b", "changed": 0}
        marked = client.patch("api/saved/1/marks", json={"1.jpg": True})
        tags = [answer.headers["etag"] for answer in (grown, renamed, marked)]
        assert len(set(tags)) == 3
        for condition, status in ((tags[1], 412), ("", 412), (f"{tags[0]}, W/{tags[2]}", 200), ("*", 200)):
            assert client.put("api/saved/1", json={"name": "c"}, headers={"If-Match": condition}).status_code == status
        assert client.patch("api/saved/1", json={"name": " "}).status_code == 422
        assert client.patch("api/saved/2", json={"name": "d"}).status_code == 404


def test_of_writers_who_read_one_version_just_one_replaces_it(archive):
    saved = archive.copy().saved
    read = saved.save(Search("a", text=["kettle"]))

    def replace(number):
        try:
            return saved.save(dataclasses.replace(read, text=[str(number)]), if_version=read.version)
        except ConflictError:
            return None

    with ThreadPoolExecutor(6) as pool:
        assert list(filter(None, pool.map(replace, range(6)))) == [saved.get(read.id)]


def test_a_removal_costs_what_was_foretold_and_an_old_tab_writes_none_of_it_back(archive):
    index = archive.copy()
    with running(create_app(index)) as client:
        frame = ok(client.post("api/pictures/take", json={"name": "film.mp4", "time": 1.5}))["id"]
        examples = [{"picture": frame}, {"picture": upload(client, archive.picture), "box": archive.box}]
        query = {"object": examples, "right": ["film.mp4#25", "2.jpg"], "wrong": ["film.mp4#0"]}
        ok(client.post("api/saved", json=query | {"name": "both"}))
        ok(client.post("api/saved", json={"name": "inside", "text": ["kettle"], "within": "film.mp4"}))
        ok(client.post("api/saved", json={"name": "apart", "object": examples[1:], "within": str(archive.media)}))
        expected = [
            {"id": 2, "name": "inside", "examples": 0, "marks": 0, "within": True, "concepts": []},
            {"id": 1, "name": "both", "examples": 1, "marks": 2, "within": False, "concepts": []},
        ]
        assert ok(client.get("api/losses")) == [] and ok(client.get("api/losses?file=film.mp4")) == expected
        kept_by_python = shutil.copy(index.saved.pictures / frame, index.folder.parent / "frame.png")
        assert remove(client, "film.mp4")["state"] == "done"
        assert ok(client.get("api/losses")) == expected and client.get(f"api/pictures/{frame}").status_code == 404

        assert client.put("api/saved/1", json=query | {"name": "both"}).status_code == 404
        left = query | {"object": examples[1:]}
        assert ok(client.post("api/search", json=left))["unknown"] == ["film.mp4#25", "film.mp4#0"]
        assert ok(client.put("api/saved/1", json=left | {"name": "both"}))["right"] == ["2.jpg"]
        assert ok(client.patch("api/saved/1/marks", json={"film.mp4#50": False}))["wrong"] == []
    copy = index.saved.save(Search("copy", object=[Example(kept_by_python)], within=archive.media / "film.mp4"))
    assert copy.object == [] and index.saved.losses()[0].examples == 1 and not (index.saved.pictures / frame).exists()
    assert b"film.mp4" not in index.saved.file.read_bytes()


def test_a_search_keeps_the_name_of_a_deleted_concept_and_a_removed_mark_blocks_no_teaching(tmp_path):
    with running(create_app(kinds.indexed(tmp_path / "index", range(12)))) as client:
        lesson = {"name": "dots", "right": ["0", "3", "6", "gone.jpg"], "wrong": ["1"]}
        assert ok(client.post("api/concepts", json=lesson))["examples"] == 3
        ok(client.post("api/saved", json={"name": "a", "concept": ["dots"]}))
        (foretold,) = ok(client.get("api/losses?concept=dots"))
        assert foretold["concepts"] == ["dots"] and ok(client.get("api/losses")) == []
        client.delete("api/concepts?name=dots")
        assert ok(client.get("api/losses")) == [foretold]
        ok(client.post("api/concepts", json=lesson))
        assert ok(client.get("api/losses")) == []
