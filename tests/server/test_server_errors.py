"""What the server tells the page when something goes wrong: the cause, and nothing that is meant for a terminal."""

import io
import pickle
import re

import kinds
import toy_faces
from PIL import Image
from serving import ended, ok, running, upload

from insearch import Decoded, Index, MediaError, StoreError
from insearch.server import create_app

FOR_A_TERMINAL = re.compile(r"--\w|insearch \w|run index|@\d|INSEARCH_|body\.|should|valid |DOS|truncated|\w+Error")


def test_an_error_keeps_its_advice_apart_also_between_processes():
    error = pickle.loads(pickle.dumps(MediaError("a.jpg", "it is empty", advice="run it again").about("topic 1")))
    assert (error.cause, error.reason) == ("topic 1: a.jpg: it is empty", "it is empty; run it again")
    assert str(error) == "topic 1: a.jpg: it is empty; run it again"


def test_refusals_name_their_cause_in_words_for_the_page(archive, tmp_path):
    options = {"faces.model": str(toy_faces.pack(tmp_path / "toy"))}
    people = Index.open(tmp_path / "people", create=True, channels=["faces"], options=options)
    people.add(Decoded("red", toy_faces.picture((96, 96, toy_faces.RED))))
    Image.fromarray(toy_faces.picture((64, 96, toy_faces.RED), (160, 96, toy_faces.GREEN))).save(tmp_path / "two.png")
    Image.new("1", (1, 1)).save(tiny := io.BytesIO(), "BMP")
    huge = tiny.getvalue()[:18] + (60_000).to_bytes(4, "little") * 2 + tiny.getvalue()[26:]
    with running(create_app(people)) as client, running(create_app(kinds.indexed(tmp_path / "kinds", [0]))) as other:
        two = [{"picture": upload(client, tmp_path / "two.png")}]
        answers = {
            "person 1 shows 2 faces": client.post("api/search", json={"person": two}),
            "words channel": client.post("api/search", json={"object": two}),
            "speech channel": client.post("api/search", json={"text": ["kettle"]}),
            "scene channel": client.post("api/concepts", json={"name": "a", "right": ["red"]}),
            "no concept 'cats'": other.post("api/search", json={"concept": ["cats"]}),
            "name can have up to 200 characters": client.post("api/saved", json={"name": "a" * 201}),
            "top must be at most 10,000": client.post("api/search", json={"top": 10_001}),
            "a path can't be empty": client.post("api/search", json={"text": ["a"], "within": ""}),
            "megapixels": client.post("api/pictures", content=huge),
            "can't be decoded": client.post("api/pictures", content=archive.picture.read_bytes()[:99]),
            "without any folder": client.post("api/jobs", json={"action": "add", "paths": [str(tmp_path)]}),
        }
        both = ok(client.post("api/search", json={"person": [two[0] | {"box": [0, 0, 224, 192]}]}))
    assert [warning.partition(";")[0] for warning in both["warnings"]] == ["the target in person 1 holds several faces"]
    for cause, answer in answers.items():
        assert cause in (detail := answer.json()["detail"]) and not FOR_A_TERMINAL.search(detail)
    assert answers["top must be at most 10,000"].json()["field"] == "body.top"


def test_advice_and_unexpected_errors_of_a_job_go_to_the_log(archive, monkeypatch, caplog):
    errors = [KeyError("inner"), StoreError("the index is damaged", advice="run insearch check")]

    def fail(_index, _paths):
        raise errors.pop()

    monkeypatch.setattr(Index, "remove", fail)
    with running(create_app(archive.index)) as client:
        for cause, logged in (("the index is damaged", "run insearch check"), ("unexpectedly", "inner")):
            job = ended(client, ok(client.post("api/jobs", json={"action": "remove", "paths": ["1.jpg"]})))
            assert cause in job["error"] and logged not in job["error"] and logged in caplog.text
