import os
import random
from fractions import Fraction

import av
import footage
import pytest

from insearch.media import subtitles
from insearch.media.subtitles import read_subtitles
from insearch.media.subtitles_beside import find_subtitles
from insearch.media.tracks import read_text_tracks

SRT = "1\n00:00:01,000 --> 00:00:02,500\n<i>Hello</i>\nthere\n\n2\n00:01:03,250 --> 00:01:04,000\n{\\an8}1984\n"
CUES = [(1, 2.5, "Hello there"), (63.25, 64, "1984")]
VTT = """WEBVTT - title

STYLE
::cue { color: red }

first
00:01.000 --> 00:02.500 align:start
<v Ann><c.loud>Hello</c> <00:01.500>there

NOTE not spoken
at all

second cue
00:01:03.250 --> 00:01:04.000
<ruby>19<rt>nineteen</rt></ruby>84

NOTE nor this
"""
ASS = """[Script Info]
Title: not spoken

[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
Dialogue: 0,0:01:03.25,0:01:04.00,Default,,0,0,0,,{\\p1}m 0 0 l 9 9{\\p0}19{\\k20}84
Comment: 0,0:00:01.00,0:00:02.50,Default,,0,0,0,,not spoken
Dialogue: 0,0:00:01.00,0:00:02.50,Default,Ann,0,0,0,,{\\pos(1,2)}Hello\\Nthere{a note}
Dialogue: 1,0:00:01.00,0:00:02.50,Default,Ann,0,0,0,,{\\blur2}Hello\\Nthere
"""


def ttml(body, parameters=""):
    names = 'xmlns="http://www.w3.org/2006/10/ttaf1" xmlns:ttp="http://www.w3.org/2006/10/ttaf1#parameter"'
    return f"<tt {names} {parameters}><head><metadata>not spoken</metadata></head><body>{body}</body></tt>"


TTML = ttml(
    '<div><p begin="00:00:01.0" end="00:00:02.5"><span>Hello</span><br/>there</p>'
    '<div begin="1m"><p begin="3250ms" dur="0.75s">19<metadata>no</metadata>84</p></div></div>'
)


@pytest.fixture
def read(tmp_path):
    def read(text, name="film.srt", encoding="utf-8"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode(encoding))
        return read_subtitles(str(tmp_path / name))

    return read


@pytest.mark.parametrize("text", [SRT, VTT, ASS, TTML], ids=["srt", "vtt", "ass", "ttml"])
@pytest.mark.parametrize(("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-16"), ("\r", "utf-8-sig")])
def test_each_format_gives_only_the_spoken_words_whatever_its_name(read, text, newline, encoding):
    assert read(text.replace("\n", newline), encoding=encoding) == (CUES, None)


@pytest.mark.parametrize(
    "text",
    [
        SRT.replace(",", "."),
        SRT.replace(" --> ", "->"),
        SRT.replace("\n\n", "\n"),
        SRT.replace("\n", "\n\n"),
        SRT.replace("\n", " \r\r\n"),
        SRT.replace("1\n", "").replace("2\n", ""),
        SRT.replace("02,500", "02,5  X1:10 X2:90 Y1:5 Y2:9"),
        SRT.replace("<i>", '<font color="#fff">').replace("\nthere", "&nbsp;there"),
        SRT.replace("<i>", "\x1b[32m") + "\n" * 400,
        "Made by someone\n\n" + SRT,
    ],
)
def test_subrip_as_people_write_it(read, text):
    assert read(text) == (CUES, None)


@pytest.mark.parametrize("line", ["1 < 2 and 3 > 2", "AT&T, R&D &copy", "10:30 -> lunch", "go --> there", "{sighs}"])
def test_text_that_only_looks_like_markup_is_kept(read, line):
    assert read(f"1\n00:00:01,000 --> 00:00:02,000\n{line}\n") == ([(1, 2, line)], None)


@pytest.mark.parametrize(
    ("parameters", "time", "seconds"),
    [
        ('ttp:frameRate="25"', "00:00:02:10", 2.4),
        ('ttp:frameRate="25"', "60f", 2.4),
        ('ttp:frameRate="25"', "60t", 2.4),
        ("", "00:00:02:15", 2.5),
        ('ttp:tickRate="10000000"', "24000000t", 2.4),
        ('ttp:frameRate="30" ttp:frameRateMultiplier="1000 1001"', "00:10:00:15", 600.5005),
        ('ttp:timeBase="smpte" ttp:frameRate="30" ttp:frameRateMultiplier="1000 1001"', "00:10:00:00", 600.6),
        ('ttp:timeBase="smpte" ttp:frameRateMultiplier="1000 1001" ttp:dropMode="dropNTSC"', "00:10:00:00", 599.9994),
        ("", "1.5h", 5400),
    ],
)
def test_ttml_times(read, parameters, time, seconds):
    cues, problem = read(ttml(f'<div><p begin="{time}" dur="1s">word</p></div>', parameters))
    assert problem is None and cues == [(pytest.approx(seconds), pytest.approx(seconds + 1), "word")]


def test_ttml_spans_and_sequences_have_times_of_their_own(read):
    body = '<div timeContainer="seq"><p dur="2s">one</p><p dur="3s"><span><span begin="1s">two</span></span></p></div>'
    assert read(ttml(body)) == ([(0, 2, "one"), (3, 5, "two")], None)


def test_ttml_in_latin_1_with_loose_ampersands(read):
    text = ttml('<div><p begin="1s" end="2s">£5 at the café & Zoë&rsquo;s</p></div>')
    cues, _ = read(f'<?xml version="1.0" encoding="ISO-8859-1"?>\n{text}', "film.xml", "latin-1")
    assert cues == [(1, 2, "£5 at the café & Zoë\u2019s")]


@pytest.mark.parametrize(
    ("text", "kept", "cause"),
    [
        (SRT.replace("00:00:02,500", "00:00:xx"), CUES[1:], "line 2"),
        (SRT.replace("00:01:04", "00:00:04"), CUES[:1], "line 7"),
        (SRT[: SRT.index("--> 00:01:04")], CUES[:1], "line 7"),
        (ASS.replace("0:01:04.00", "soon"), CUES[:1], "line 6"),
        (TTML.replace("3250ms", "soon"), CUES[:1], "'soon' isn't a time"),
        (TTML[: TTML.index("<div begin") + 5], CUES[:1], "well-formed"),
        (TTML.replace("<br/>", "<br>"), CUES[1:], "that cue is left out"),
        (TTML.replace("there</p>", "there"), CUES[1:], "that cue is left out"),
        (ttml("<div><p>untimed</p></div>"), [], "has no time"),
        (ttml("", 'ttp:frameRate="0"'), [], "frameRate"),
        (ttml("<div>" * 5000 + "</div>" * 5000), [], "nested"),
        ('<!DOCTYPE tt [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]>' + ttml('<p end="1s">&b;</p>'), [], "entities"),
        ("<html>Not found</html>", [], "isn't SRT"),
        ("", [], "empty"),
        (random.Random(0).randbytes(4000), [], "isn't"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_damage_costs_only_the_cues_that_it_touches_and_is_named(read, text, kept, cause):
    cues, problem = read(text)
    assert cues == kept and cause in problem and "\n" not in problem


def test_what_cannot_be_subtitles_is_not_read(read, tmp_path, monkeypatch):
    assert read("<movie><title>A film</title></movie>", "film.xml") == ([], None)
    os.mkfifo(tmp_path / "pipe.srt")
    assert read_subtitles(str(tmp_path / "pipe.srt")) == ([], "not a regular file")
    monkeypatch.setattr(subtitles, "MAX_BYTES", 10)
    assert "larger than" in read(SRT).problem


@pytest.mark.parametrize("text", [SRT, VTT, ASS, TTML], ids=["srt", "vtt", "ass", "ttml"])
def test_no_damage_raises(read, text):
    chance = random.Random(1)
    for _ in range(100):
        at = chance.randrange(len(text))
        noise = "".join(chance.choices(':,.-><>{}\\\n 09&;"', k=chance.randrange(4)))
        cues, _ = read(text[:at] + noise + text[at + chance.randrange(8) :])
        assert all(0 <= start <= end and words for start, end, words in cues)


@pytest.mark.parametrize(
    ("videos", "own", "others"),
    [
        (
            "film.mp4",
            "film.srt FILM.EN.SRT film.mp4.srt film.pt-BR.forced.vtt film_eng.ass film.简体.ssa film.en.2.srt",
            "",
        ),
        ("film.mp4", "Subs/film.en.srt Subs/2_English.srt subtitles/film/3_x.srt", "Subs/other.srt Subs/other/en.srt"),
        ("film.mp4", "", "film2.srt film.part2.srt film.2.srt film-noir.srt film.txt ._film.srt films/film.srt"),
        ("film.mp4 film.part2.mp4 film.cut.mp4", "film.en.srt", "film.part2.srt film.part2.en.srt film.cut.en.srt"),
        ("film.mp4 film.2.mp4 film.mkv", "film.srt", "film.2.en.srt film.mkv.srt Subs/English.srt"),
        ("Café.[2019].mp4", "Cafe\u0301.[2019].en.srt", ""),
    ],
)
def test_subtitle_files_go_to_their_own_video(tmp_path, videos, own, others):
    for name in f"{videos} {own} {others}".split():
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / name).touch()
    video = videos.split()[0]
    found = find_subtitles(str(tmp_path), {video, "gone.mp4"})
    assert {name: sorted(paths) for name, paths in found.items()} == {video: sorted(own.split())}


@pytest.mark.parametrize("late", [0, 10])
def test_every_text_track_is_read_at_a_player_s_times(tmp_path, late):
    plain = footage.write(tmp_path / "plain.mkv", footage.stills(50), bf="0")
    texts = {"a.srt": SRT, "b.ass": ASS.replace("Hello", "Hallo, you"), "c.vtt": VTT.replace("Hello", "Olá")}
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    sources = [av.open(path) for path in (plain, *(tmp_path / name for name in texts))]
    with av.open(tmp_path / "film.mkv", "w") as out:
        streams = [out.add_stream_from_template(source.streams[0]) for source in sources]
        for source, stream in zip(sources, streams, strict=True):
            for packet in filter(lambda packet: packet.size, source.demux()):
                shift = int(Fraction(late) / packet.time_base)
                packet.pts += shift
                packet.dts, packet.stream = packet.pts, stream
                out.mux(packet)
            source.close()
    cues, problem = read_text_tracks(str(tmp_path / "film.mkv"))
    assert [cue for cue in cues if cue.start < 60] == [
        (1, 2.5, f"{word} there") for word in ("Hello", "Hallo, you", "Olá")
    ]
    assert problem is None and len(cues) == 6
    assert read_text_tracks(str(plain)) == ([], None)
