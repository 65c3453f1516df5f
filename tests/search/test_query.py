"""The table of kinds, and the JSON form that topics, HTTP and saved searches share."""

import functools
import json
import random
import subprocess
import sys
from pathlib import Path

import pytest
from serving import ok, running, upload

from insearch import Example, Query, Search, StoreError
from insearch.formats.topics import read_topics
from insearch.saved.database import transaction
from insearch.search.query import EXAMPLE_KINDS, KINDS
from insearch.search.query_json import from_json, read_stored_example, to_json, write_stored_example
from insearch.server import create_app, schemas


def random_query(chance: random.Random, folder: Path) -> Query:
    def some(make):
        return [make() for _ in range(chance.choice([0, 0, 1, 3]))]

    def word():
        return "a" + "".join(chance.choices("bé\"\\<'{@,猫😀", k=chance.randrange(6)))

    def example():
        picture, mask = (folder / chance.randbytes(32).hex() for _ in range(2))
        box = [chance.uniform(0, 4000) for _ in range(4)]
        return Example(picture, chance.choice([None, box]), chance.choice([None, mask]))

    kinds = {name: some(example if name in EXAMPLE_KINDS else word) for name in KINDS}
    kinds["text"].append(word())  # a topic can't be empty
    return Query(**kinds, within=chance.choice([None, word()]), right=some(word), wrong=some(word))


def contents(query: Query) -> dict:
    """`Example`s compare by identity, so they are spelt out."""
    examples = {kind: list(map(vars, getattr(query, kind))) for kind in EXAMPLE_KINDS}
    return {name: given for name, given in (vars(query) | examples).items() if given}


def test_a_query_comes_back_whole_from_json_a_request_and_a_topic(tmp_path):
    chance, read = random.Random(1), functools.partial(read_stored_example, tmp_path.joinpath)
    queries = [random_query(chance, tmp_path) for _ in range(100)]
    for query in queries:
        text = json.dumps(to_json(query, write_stored_example))
        for document in (json.loads(text), schemas.Query.model_validate_json(text).model_dump(mode="json")):
            assert contents(Query(**from_json(document, read))) == contents(query)

    def by_path(example):
        return [{"image": example.source.name, "box": example.box, "mask": example.mask and example.mask.name}]

    topics = [{"id": id} | to_json(query, by_path) for id, query in enumerate(queries)]
    (tmp_path / "topics.json").write_text(json.dumps(topics))
    read_back = [Query(**topic) for topic in read_topics(tmp_path / "topics.json").values()]
    assert list(map(contents, read_back)) == list(map(contents, queries))


def test_one_query_finds_the_same_shots_everywhere(archive, tmp_path):
    index = archive.copy()
    whole = [hit.shot for hit in index.search(object=Example(archive.picture, archive.box))]
    common = {"text": "kettle", "keywords": "tea", "within": str(archive.media), "wrong": whole[:1]}
    query = Query(object=Example(archive.picture, archive.box), **common)
    expected = [hit.shot for hit in index.search(query)]
    assert expected and whole[0] not in expected
    saved = index.saved.save(Search("Mine", **query.arguments()))
    assert [hit.shot for hit in index.search(saved)] == expected and saved.keywords == ["tea"]
    topic = {"id": 1, "object": [{"image": str(archive.picture), "box": archive.box}]} | common
    (tmp_path / "topics.json").write_text(json.dumps([topic]))
    for hits in index.run(read_topics(tmp_path / "topics.json") | {"saved": saved}).values():
        assert [hit.shot for hit in hits] == expected
    assert whole[0] not in [hit.shot for hit in index.run({"1": query}, feedback={"1": {whole[0]: 1}})["1"]]
    with running(create_app(index)) as client:
        request = {"object": [{"picture": upload(client, archive.picture), "box": archive.box}]} | common
        assert [hit["shot"] for hit in ok(client.post("api/search", json=request))["hits"]] == expected
        for route, more in (("search", {}), ("saved", {"name": "a"})):
            assert client.post(f"api/{route}", json=request | more | {"within": ""}).json()["field"] == "body.within"


WITH_NEW_KINDS = """
import importlib.util, json, pathlib, sys

spec = importlib.util.find_spec("insearch.search.query")
module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
fields = '''
    logo: Annotated[Examples, Kind(EXAMPLES, 4, "A logo.")] = ()
    sung_words: Annotated[Strings, Kind(WORDS, 4, "Words that are sung.")] = ()
    within:'''
exec(pathlib.Path(spec.origin).read_text().replace("\\n    within:", fields), vars(module))

from serving import ok, running, upload
from insearch import Index
from insearch.channels.speech.channel import SpeechChannel
from insearch.channels.words.channel import WordsChannel
from insearch.cli.commands import app
from insearch.formats.topics import read_topics
from insearch.server import create_app

WordsChannel.kinds += ("logo",)
SpeechChannel.kinds += ("sung_words",)
folder, picture, topics = map(pathlib.Path, sys.argv[1:])
index = Index.open(folder)
topics.write_text(json.dumps([{"id": 1, "logo": [{"image": str(picture)}], "sung_words": "kettle"}]))
with running(create_app(index)) as client:
    request = {"logo": [{"picture": upload(client, picture)}], "sung_words": ["kettle"]}
    answers = [ok(client.post("api/search", json=request))["hits"]]
    id = ok(client.post("api/saved", json=request | {"name": "New"}))["id"]
answers += [list(map(vars, hits)) for hits in (index.search(index.saved.get(id)), index.run(read_topics(topics))["1"])]
print(json.dumps({"answers": answers, "version": index.saved.get(1).version}))
app(["search", "--index", str(folder), "--logo", str(picture), "--sung-words", "kettle", "--top", "100", "--json"])
"""


def test_a_new_kind_reaches_every_interface_and_changes_no_stored_search(archive, tmp_path):
    index = archive.copy()
    old = index.saved.save(Search("Old", object=archive.picture, text="kettle"))
    command = [sys.executable, "-c", WITH_NEW_KINDS, index.folder, archive.picture, tmp_path / "topics.json"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[1])
    assert done.returncode == 0, done.stderr
    told, printed = map(json.loads, done.stdout.split("\n", 1))
    assert told["version"] == old.version
    for hits in (*told["answers"], printed["hits"]):
        assert [hit["shot"] for hit in hits] == [hit.shot for hit in index.search(old)]
        assert {kind for hit in hits for kind in hit["evidence"]} == {"logo", "sung_words"}
    with pytest.raises(StoreError, match=r"newer insearch.*'logo'"):  # this program must not search without it
        index.saved.get(2)


def test_a_search_that_was_stored_without_a_kind_reads_the_same(archive):
    saved = archive.copy().saved
    search = saved.save(Search("Words", text="kettle"))
    with transaction(saved.file, write=True) as records:
        record = records.get(search.id)
        record.query = {"text": ["kettle"], "within": None, "object": [], "person": [], "place": []}
        records.put(record)
    assert saved.get(search.id) == search and saved.get(search.id).version == search.version
