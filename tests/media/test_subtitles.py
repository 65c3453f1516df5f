import os
import random
from fractions import Fraction

import av
import footage
import pytest

from insearch.media.subtitles import reading as subtitles
from insearch.media.subtitles.reading import read_subtitles
from insearch.media.subtitles.sidecars import find_subtitles
from insearch.media.video.tracks import read_text_tracks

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
MICRODVD = "{20}{50}{y:i}Hello|/there\n{1265}{1280}1984\n"
SBV = "0:00:01.000,0:00:02.500\nHello\nthere\n\n0:01:03.250,0:01:04.000\n1984\n"
SAMI = """<SAMI><HEAD><TITLE>not spoken</TITLE><STYLE><!-- .EN {lang: en} --></STYLE></HEAD><BODY>
<SYNC Start=1000><P Class=EN ID=Source>Ann<P Class=EN><font color="red">Hello</font><br>there
<sync start="2500"><p class="en">&nbsp
<!-- <SYNC Start=9000><P Class=EN>not spoken -->
<SYNC Start=63250 End=64000><P Class=EN>1984</P></SYNC>
</BODY></SAMI>"""
FORMATS = {
    "srt": SRT,
    "vtt": VTT,
    "ass": ASS,
    "ttml": TTML,
    "microdvd at the video's rate": MICRODVD,
    "microdvd at its own rate": "{1}{1}40.000\n{40}{100}Hello|there\n{2530}{2560}1984\n",
    "sbv": SBV,
    "subviewer": "[INFORMATION]\n[TITLE]no\n[END INFORMATION]\n[SUBTITLE]\n" + SBV.replace("o\n", "o[br]"),
    "sami": SAMI,
}


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return str(footage.write(tmp_path_factory.mktemp("video") / "film.mp4", footage.stills(2), rate=20))


@pytest.fixture
def read(tmp_path, video):
    def read(text, name="film.srt", encoding="utf-8", video=video):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode(encoding))
        return read_subtitles(str(tmp_path / name), str(video))

    return read


@pytest.mark.parametrize("text", FORMATS.values(), ids=FORMATS)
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
        SRT.replace("<i>", "\x1b[32m"),
        "\x1b" + SRT.replace("\n00:01", "\n\x1b00:01") + "\x1a",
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
        (MICRODVD.replace("{50}", "{5o}"), CUES[1:], "line 1"),
        (SBV.replace("02.500", "xx"), CUES[1:], "line 1"),
        (SAMI.replace("63250", "soon"), CUES[:1], "soon"),
        (b"\x00\x00\x01\xba" + bytes(99), [], "pictures of words"),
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


@pytest.mark.parametrize(
    ("text", "cues"),
    [
        ("[10][25]/Hello|there\n[632][]1984", [(1, 2.5, "Hello there"), (63.2, 70.2, "1984")]),
        ("{1}{1}12,5\n{25}{}one\n{50}{75}two", [(2, 4, "one"), (4, 6, "two")]),
        ("{0}{40}1984\n", [(0, 2, "1984")]),
        ("0:00:01.000,0:00:02.000\n[Ann] 1\n2\n0:00:03.000,0:00:04.000\nb", [(1, 2, "[Ann] 1 2"), (3, 4, "b")]),
        ("00:00:01:Hello|there\n00:00:03:1984\n", [(1, 3, "Hello there"), (3, 10, "1984")]),
        ("[00:01.00]<00:01.10>Hello\n[00:03.25]1984\n", [(1, 3.25, "Hello"), (3.25, 10.25, "1984")]),
        ("-->> 000020\nHello\n-->> 000050\n\n", [(1, 2.5, "Hello")]),
        ("$FontName = Arial\n00:00:01:00 , 00:00:02:00 , Hello|there\n", [(1, 2, "Hello there")]),
        ("Notes on the film\n", []),
    ],
    ids=["mpl2", "comma", "no rate", "bracket", "tmplayer", "lrc", "aqtitle", "spruce", "no subtitles"],
)
def test_rarer_formats_and_forms(read, text, cues):
    assert read(text, "film.txt") == (cues, None)


def test_each_language_of_sami_has_its_own_times(read):
    text = """<SAMI><SYNC Start=1000><P Class=KR>&nbsp;<P Class=EN>good<SYNC Start=2000><P Class=EN>morning
        <SYNC Start=1500><P Class=KR>안녕하세요 여러분<SYNC Start=4000><P>&nbsp;</SAMI>"""
    assert sorted(read(text).cues) == [(1, 2, "good"), (1.5, 4, "안녕하세요 여러분"), (2, 4, "morning")]


@pytest.mark.parametrize("code", ["\x1b[1m", "\x1b(B\x1b[m", "\x1b[2J\x1b[K", "\x1b\x07"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1251"])
def test_an_escape_byte_costs_nothing(read, encoding, code):
    words = "Доброе утро, это самые последние новости из нашего города"
    assert read(f"00:01,000 --> 00:02,000\n{code}{words}\x1b[0m\n", encoding=encoding) == ([(1, 2, words)], None)


def test_the_escapes_of_iso_2022_still_tell_the_encoding(read):
    assert read("00:01,000 --> 00:02,000\nおはよう\n", encoding="iso2022_jp") == ([(1, 2, "おはよう")], None)


def vtt(cues):
    return "WEBVTT\n\n" + "".join(f"00:{a:06.3f} --> 00:{b:06.3f}\n{text}\n\n" for a, b, text in cues)


@pytest.mark.parametrize("style", ["two rows", "three rows", "flashes", "pauses", "lingering", "word by word"])
@pytest.mark.parametrize("seed", range(8))
def test_rolling_captions_give_each_word_once_at_the_time_it_is_said(read, style, seed):
    chance = random.Random(seed)
    lines = [f"line{n} of {chance.choice(['this', 'that'])}" for n in range(8)]
    again = chance.randrange(1, 8)
    lines[again] = lines[again - 1]
    shown = []
    for n, line in enumerate(lines):
        above = lines[max(n - (2 if style == "three rows" else 1), 0) : n]
        if style == "lingering":
            shown.append((3 * n, min(3 * n + 6, 24), line))
        elif style == "word by word":
            shown += [
                (3 * n + k, 3 * n + k + 1, "\n".join([*above, " ".join(line.split()[: k + 1])])) for k in range(3)
            ]
        else:
            shown.append((3 * n, 3 * n + (2 if style == "pauses" else 2.99), "\n".join([*above, line])))
            shown += [(3 * n + 2.99, 3 * n + 3, line)] * (style == "flashes")
    cues = read(vtt(shown)).cues
    assert [" ".join(text for a, b, text in cues if a < 3 * n + 3 and b > 3 * n) for n in range(8)] == lines


@pytest.mark.parametrize(
    "cues",
    [
        [(0, 1, "No."), (1, 2, "No."), (2, 3, "No."), (3, 4, "No.")],
        [(0, 1, "Look at the lighthouse"), (1, 2, "the lighthouse is purple"), (2, 3, "So it is.")],
        [(0, 1, "one two"), (10, 11, "two three"), (20, 21, "three four"), (30, 31, "four five")],
        [(0, 2, "one"), (0.5, 2.5, "un"), (3, 5, "two"), (3.5, 5.5, "deux")],
    ],
)
def test_what_is_really_said_again_or_at_once_is_kept(read, cues):
    assert read(vtt(cues)) == (cues, None)


def test_what_cannot_be_subtitles_is_not_read(read, tmp_path, monkeypatch):
    assert read("<movie><title>A film</title></movie>", "film.xml") == ([], None)
    os.mkfifo(tmp_path / "pipe.srt")
    assert read_subtitles(str(tmp_path / "pipe.srt"), "") == ([], "not a regular file")
    monkeypatch.setattr(subtitles, "MAX_BYTES", 10)
    assert "larger than" in read(SRT).problem


@pytest.mark.parametrize("text", FORMATS.values(), ids=FORMATS)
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
        ("film.mp4", "", "film2.srt film.part2.srt film.2.srt film-noir.srt film.doc ._film.srt films/film.srt"),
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
