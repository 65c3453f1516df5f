import json
from xml.etree import ElementTree

import pytest

from insearch import InputError
from insearch.formats.nist import format_run_xml
from insearch.formats.topics import read_topics

FILES = (
    "images/9069.1.src.bmp images/9069.1.mask.bmp images/9069.2.src.png images/9069.2.mask.png "
    "people/jim.1.src.png people/jim.1.mask.png people/unmasked.1.src.png "
    "places/pub.1.src.png places/pub.1.src.bmp places/pub.2.src.png places/pub.mp4 places/laun.1.src.png "
    "places/LR1.1.src.png places/kitchen1.1.src.png places/Kitchen_2/a.jpg"
)
JIM = '<imageExample src="jim.1.src.png" shotID="shot1_2"/>'


@pytest.fixture
def read(tmp_path):
    for name in FILES.split():
        (tmp_path / "examples" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "examples" / name).touch()

    def read(text, name="topics.xml"):
        (tmp_path / name).write_text(text, "latin-1")
        topics = read_topics(tmp_path / name, tmp_path / "examples")
        return {id: {key: list(map(brief, given)) for key, given in topic.items()} for id, topic in topics.items()}

    return read


def brief(one):
    return one if isinstance(one, str) else one.source.name + (f"@{one.mask.name}" if one.mask else "")


def nist(attributes, examples=JIM, copies=1):
    topic = f"<videoInstanceTopic\n {attributes}>{examples}</videoInstanceTopic>"
    head = '<?xml version="1.0" encoding="ISO-8859-1"?>\n<!DOCTYPE videoInstanceTopics SYSTEM "topics.dtd">\n'
    return f"{head}<videoInstanceTopics>{topic * copies}</videoInstanceTopics>"


@pytest.mark.parametrize(("type", "kind"), [("OBJECT", "object"), ("PERSON", "person"), ("LOCATION", "place")])
def test_nist_topics_find_their_pictures_and_masks(read, type, kind):
    examples = '<imageExample src="9069.1.src.bmp"/><imageExample src="9069.2.src.bmp"/>'
    topics = read(nist(f'text="this man in a hat" num="9069" type="{type}"', examples))
    assert topics == {"9069": {kind: ["9069.1.src.bmp@9069.1.mask.bmp", "9069.2.src.png@9069.2.mask.png"]}}


@pytest.mark.parametrize(
    ("attributes", "name", "places"),
    [
        ('text="Find Jim in the Pub"', "Jim", ["pub.1.src.png", "pub.2.src.png"]),
        ('text="Find Zoë at Kitchen 1" type="PERSON"', "Zoë", ["kitchen1.1.src.png"]),
        ('text="Jim+Kitchen2" type="PERSON+LOCATION"', "Jim", ["a.jpg"]),
        ('text="Find Big Mo in this Living Room 1"', "Big Mo", ["LR1.1.src.png"]),
        ('text="anything" person="Jim" location="Laundrette"', "Jim", ["laun.1.src.png"]),
        ('text="Jim" type="PERSON"', "Jim", None),
    ],
)
def test_a_person_s_place_is_found_by_its_name(read, attributes, name, places):
    wanted = {"person": ["jim.1.src.png@jim.1.mask.png"], "keywords": [name]} | ({"place": places} if places else {})
    assert read(nist(f'num="9159" {attributes}')) == {"9159": wanted}


@pytest.mark.parametrize(
    ("attributes", "name", "action"),
    [
        ('person="Jim" action="laughing"', "Jim", "laughing"),
        ('text="Jim" action="holding_glass"', "Jim", "holding glass"),
        ('text="Find Jim Holding a glass" type="PERSON and ACTION"', "Jim", "holding a glass"),
        ('text="Find Big Mo sitting in a car" type="PERSON+ACTION"', "Big Mo", "sitting in a car"),
        ('text="Jim and open_door_enter" type="ACTION"', "Jim", "open door enter"),
    ],
)
def test_an_action_becomes_a_description(read, attributes, name, action):
    wanted = {"person": ["jim.1.src.png@jim.1.mask.png"], "keywords": [name], "description": [f"a person {action}"]}
    assert read(nist(f'num="9249" {attributes}')) == {"9249": wanted}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (nist('num="7" type="ANIMAL"'), "topic 7: its type must be .* not 'ANIMAL'"),
        (nist('num="7" type="OBJECT"', ""), "topic 7: it needs one or more <imageExample>"),
        (nist('num="7" type="OBJECT"', '<imageExample src="no.png"/>'), "topic 7: its example no.png is not under"),
        (nist('num="7" type="PERSON"', '<imageExample src="unmasked.1.src.png"/>'), "topic 7: .* no mask"),
        (nist('num="7" text="Find Jim in the Kitchen"'), "topic 7: there are no pictures of the place 'Kitchen'"),
        (nist('num="7" text="Jim" type="PERSON+LOCATION"'), "topic 7: its text must name a person and a place"),
        (nist('num="7" text="Jim" type="PERSON+ACTION"'), "topic 7: it must name a person and an action"),
        (nist('num="7" type="PERSON"', copies=2), "topic 7 needs a num of its own"),
        (nist('type="PERSON"'), "topic 1 needs a num"),
        (nist('num="7" type="PERSON"')[:-5], "well-formed XML.* line"),
        ("<VideoFileList/>", "no <videoInstanceTopic>"),
        ("", "well-formed"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>', "entities"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_malformed_nist_topic_is_named_with_its_file_and_cause(read, text, cause):
    with pytest.raises(InputError, match=rf"topics\.xml.*{cause}"):
        read(text)


def test_json_topics_carry_keywords_and_text(read):
    entries = [{"id": 1, "person": [{"image": "a.png"}], "keywords": ["Pat", " "]}, {"id": "b", "text": "tea"}]
    wanted = {"1": {"person": ["a.png"], "keywords": ["Pat"]}, "b": {"text": ["tea"]}}
    assert read(json.dumps(entries), "topics.json") == wanted


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"text": ["?"]}, "'text': .* no letter"),
        ({"text": "a", "keywords": [1]}, "keywords must be a string"),
        ({"text": ["a"] * 65}, "up to 64"),
        ({"keywords": ["Pat"]}, "needs a list of examples"),
    ],
)
def test_bad_words_in_a_json_topic_are_refused_before_any_search(read, entry, cause):
    with pytest.raises(InputError, match=rf"topics\.json, topic 1.*{cause}"):
        read(json.dumps([{"id": 1, **entry}]), "topics.json")


def test_a_run_has_nist_s_layout():
    results = {"9069": [(f"shot1_{n}", 1 / n) for n in range(1, 1200)], 'é<&"': []}
    text = format_run_xml(results, {"9069": 1.25, 'é<&"': 0})
    root = ElementTree.fromstring(text.encode("ascii"))
    (run,) = root.findall("videoSearchRunResult")
    assert "/tv2016/dtds/videoSearchResults.dtd" in text and root.tag == "videoSearchResults"
    assert list(run.attrib) == ["pType", "pid", "priority", "exampleSet", "desc"]
    first, second = run.findall("videoSearchTopicResult")
    assert first.attrib == {"tNum": "9069", "elapsedTime": "1.250", "searcherId": "insearch"}
    assert [item.attrib for item in first] == [{"seqNum": str(n), "shotId": f"shot1_{n}"} for n in range(1, 1001)]
    assert second.get("tNum") == 'é<&"' and len(second) == 0
