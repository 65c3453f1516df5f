"""Runs, judgements, lists and names, as people and their programs write them."""

import json
import random
import unicodedata

import footage
import pytest
from scenes import insearch

from insearch import Index, InputError
from insearch.analysis.concepts.labels import Box, read_boxes
from insearch.formats.nist import format_run_xml
from insearch.formats.topics import read_topics
from insearch.formats.trec import average_precisions, read_judgements, read_run
from insearch.media.shots.table import Span, read_shot_table
from insearch.search.example import Example


@pytest.fixture
def file(tmp_path):
    def file(text, name="file"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return file


@pytest.mark.parametrize(
    "text",
    [
        "My run\n\ntopic,iter,shot,rank,score,tag\n7,Q0,b,1,0.9,x\n7,Q0,a,2,0.5,x\n,,,,,\n",
        "# 2 shots\r7;Q0;a;2;0,5;x\r7;Q0;b;1;0,9;x\r",
        "7 Q0 a 0 0.5 x\n\ufeff7 Q0 b 0 0.9 x\n",
        "7 | Q0 | b | 1 | 0.9\n7 | Q0 | a | 2 | 0.5",
        format_run_xml({"7": [("b", 0.9), ("a", 0.5)]}, {"7": 1}),
    ],
    ids=range(5),
)
def test_a_run(file, text):
    assert read_run(file(text)) == {"7": ["b", "a"]}


@pytest.mark.parametrize("text", ["7 Q0 a 1.000 0.5 x", "7 Q0 a 1 high x", "<a/>", "topic shot rank"])
def test_an_unclear_run_is_refused(file, text):
    with pytest.raises(InputError, match="file"):
        read_run(file(text))


@pytest.mark.parametrize("cell", ["#DIV/0!", "#N/A", "#NAME?", "#REF!", "#WERT!", "#¡VALOR!", "#SPILL!"])
@pytest.mark.parametrize("row", ["{} 0 b 1", "{},0,b,1", "{0};{0};{0};{0}"])
def test_a_spreadsheet_s_error_is_no_comment(file, cell, row):
    with pytest.raises(InputError, match=r"line 3: .* is a spreadsheet's error"):
        read_judgements(file(f"#really!\n7 0 a 1\n{row.format(cell)}\n"))


def test_a_shot_that_is_judged_twice_is_named(file, caplog):
    assert read_judgements(file("topic 0 shot relevance\n1 0 a 1\n1 0 a 1\n1 0 a 0\n")) == {"1": {"a": 0}}
    assert "line 4" in caplog.text


@pytest.mark.parametrize("text", ["bus a 1,2,3.5,4 9", "concept,shot,box\nbus,a,1,2,3.5,4,9", "bus;a;1;2;3.5;4;9"])
def test_boxes(file, text):
    assert read_boxes(file(text)) == {"bus": [Box("a", (1, 2, 3.5, 4), 9)]}


def test_a_video_list_in_any_case_and_a_table_with_a_title(file):
    videos = file("<L><x:VIDEOFILE><ID>7</ID><FileName>Q&A.mp4</FileName></x:VIDEOFILE></L>", "videos")
    row = "7 a T00:00:00:00F25 T00:00:01:04F25\n"
    assert read_shot_table(file(f"TRECVID 2018 shots\n#{row}{row}"), videos) == {"Q&A.mp4": [Span("a", 0, 29)]}


def test_nist_s_sample_video_is_left_out(tmp_path, file):
    clips = [footage.write(tmp_path / f"{id}.mp4", footage.stills(5, seed=id)) for id in (0, 1)]
    entry = "<VideoFile><id>{0}</id><filename>{0}.mp4</filename><use>{1}</use></VideoFile>"
    videos = file(f"<VideoFileList>{entry.format(0, 'sample')}{entry.format(1, 'test')}</VideoFileList>", "videos")
    table = file("".join(f"{id} shot{id}_1 T00:00:00:00F25 T00:00:00:04F25\n" for id in (0, 1)))
    index = Index.open(tmp_path / "index", create=True, channels=["words"])
    index.add(clips[0])
    (skipped,) = index.add(clips, shots=table, collection=videos).skipped
    assert skipped.file == str(clips[0]) and "sample" in skipped.reason
    assert [one.name for one in index.collection.files()] == ["1.mp4"]


def test_eval_drops_junk_unless_it_is_told_to_keep_it(file):
    files = file("7 Q0 a 1 0.9 x\n7 Q0 b 2 0.5 x\n", "run"), file("7 0 a -1\n7 0 b 1\n")
    assert insearch("eval", *files).stdout == "mAP 1.0000\n"
    assert insearch("eval", *files, "--keep-junk").stdout == "mAP 0.5000\n"


@pytest.mark.parametrize("seed", range(5))
def test_keeping_junk_gives_what_trec_eval_gives(seed):
    trec_eval, chance = pytest.importorskip("pytrec_eval"), random.Random(seed)
    shots = [f"s{number}" for number in range(200)]
    run = {topic: chance.sample(shots, 120) for topic in "abc"}
    judged = {topic: {shot: chance.choice([-1, 0, 1, 2]) for shot in chance.sample(shots, 150)} for topic in run}
    scores = {topic: {shot: -float(rank) for rank, shot in enumerate(ranked)} for topic, ranked in run.items()}
    found = trec_eval.RelevanceEvaluator(judged, {"map"}).evaluate(scores)
    assert average_precisions(run, judged, keep_junk=True) == pytest.approx({key: found[key]["map"] for key in run})


def test_a_key_that_is_given_twice_is_refused(file):
    with pytest.raises(InputError, match="'text' is given twice"):
        read_topics(file('[{"id": 1, "text": "a", "text": "b"}]'))


def test_accents_may_be_composed_or_apart(file):
    picture = file("", unicodedata.normalize("NFD", "café.1.png"))
    typed = unicodedata.normalize("NFC", str(picture))
    example = Example.parse(f"{typed}@{typed}")
    assert picture.samefile(example.source) and picture.samefile(example.mask)
    topics = read_topics(file(json.dumps([{"id": 1, "place": [{"image": typed}]}])))
    assert picture.samefile(topics["1"]["place"][0].source)
    nist = '<VIDEOINSTANCETOPIC NUM="1" TEXT="Jim in the Cafe"><imageexample SRC="Café.1.bmp"/></VIDEOINSTANCETOPIC>'
    topic = read_topics(file(nist))["1"]
    assert topic["person"][0].source == topic["place"][0].source == picture


@pytest.mark.parametrize("header", ["relevance,shot,iter,topic", "Topic Shot Iteration Relevance"])
def test_columns_in_another_order_are_refused(file, header):
    with pytest.raises(InputError, match="line 1: the columns must be 'topic 0 shot relevance'"):
        read_judgements(file(f"{header}\n1 a 0 7\n"))
    assert read_judgements(file("Relevance judgements by topic\n7 0 a 1\n")) == {"7": {"a": 1}}


def test_judgements_in_place_of_a_run_are_named_as_such(file):
    with pytest.raises(InputError, match="as judgements do"):
        read_run(file("7 0 a 1\n"))


def test_ranks_that_contradict_the_scores_count_with_a_warning(file, caplog):
    assert read_run(file("7 Q0 a 1 0.9 x\n7 Q0 b 2 0.9 x\n")) == {"7": ["a", "b"]} and not caplog.text
    assert read_run(file("7 Q0 a 1 0.1 x\n7 Q0 b 2 0.9 x\n")) == {"7": ["a", "b"]} and "topic 7" in caplog.text


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize("piece", range(6, 12))
def test_lines_are_counted_alike_wherever_a_long_file_is_divided(file, monkeypatch, ending, piece):
    monkeypatch.setattr("insearch.media.files.text._PIECE", piece)
    lines = ending.join(f"7 0 {shot} 1" for shot in "abcde")
    assert read_judgements(file(lines)) == {"7": dict.fromkeys("abcde", 1)}
    with pytest.raises(InputError, match="line 6"):
        read_judgements(file(f"{lines}{ending}7 0"))


@pytest.mark.parametrize(
    ("example", "cause"),
    [
        ({"image": "a.jpg", "box": "1,2,30,40"}, "four numbers"),
        ({"image": "a.jpg", "box": ["1", "2", "30", "40"]}, "four numbers"),
        ({"image": "a.jpg", "box": [1, 2, 30]}, "four numbers"),
        ({"video": "a.mp4", "start": "1:02"}, "seconds"),
        ({"video": "a.mp4", "start": float("nan")}, "seconds"),
        ({"video": "a.mp4", "start": 5, "end": 3}, "seconds"),
        ({"video": "a.mp4"}, "seconds"),
    ],
)
def test_a_malformed_example_is_refused_before_any_search(file, example, cause):
    with pytest.raises(InputError, match=f"topic 1: .*{cause}"):
        read_topics(file(json.dumps([{"id": 1, "object": [example]}])))
