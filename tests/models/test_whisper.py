import shutil
import subprocess
import sys
import wave

import av
import footage
import numpy as np
import pytest

from insearch import Index
from insearch.errors import InputError, ModelError
from insearch.media.subtitles.cues import Cue
from insearch.media.video.tracks import SAMPLE_RATE, read_sound
from insearch.models.whisper.passages import PASSAGE, Passage, as_cues, passages
from insearch.models.whisper.transcription import Whisper

RATE = 22050
TINY = "openai/whisper-tiny"


def film(path, sound, late=0):
    """A new picture every five seconds, with `sound`. Its timestamps begin at `late`."""
    with av.open(path, "w") as container:
        video = container.add_stream("libx264", 2, width=footage.WIDTH, height=footage.HEIGHT)
        audio = container.add_stream("aac", RATE, layout="mono")
        for second, samples in enumerate(sound.astype(np.float32).reshape(-1, 1, RATE)):
            for half in range(2):
                frame = av.VideoFrame.from_ndarray(footage.scene(second // 5), "rgb24")
                frame.pts = 2 * (late + second) + half
                container.mux(video.encode(frame))
            piece = av.AudioFrame.from_ndarray(samples, "flt", "mono")
            piece.sample_rate, piece.pts = RATE, (late + second) * RATE
            container.mux(audio.encode(piece))
        container.mux(video.encode() + audio.encode())
    return str(path)


@pytest.mark.parametrize(("name", "late"), [("film.mp4", 0), ("film.ts", 100)])
def test_sound_comes_at_a_player_s_times(tmp_path, name, late):
    sound = np.zeros(4 * RATE)
    sound[2 * RATE : 3 * RATE] = np.sin(np.arange(RATE) / 5) / 2
    pieces = list(read_sound(film(tmp_path / name, sound, late)))
    loud = np.concatenate([time + np.flatnonzero(abs(samples) > 0.25) / SAMPLE_RATE for time, samples in pieces])
    assert (loud[0], loud[-1]) == pytest.approx((2, 3), abs=0.06)
    assert list(read_sound(str(footage.write(tmp_path / "mute.mp4", footage.stills(2))))) == []


def loud_spans(samples):
    edges = np.flatnonzero(np.diff(samples != 0, prepend=False, append=False))
    return list(map(tuple, edges.reshape(-1, 2).tolist()))


@pytest.mark.parametrize("seed", range(5))
def test_passages_hold_each_utterance_whole_and_once(seed):
    chance = np.random.default_rng(seed)
    tenths = np.repeat(np.arange(40) % 2, chance.choice([3, 20, 100, 250], 40))
    pieces = [(n / 10, np.full(SAMPLE_RATE // 10, on, np.float32)) for n, on in enumerate(tenths)]
    # Most of the silence has no packets at all, as in a call or a damaged recording.
    found = list(passages((piece for piece in pieces if piece[1][0] or piece[0] % 20 < 12), loud_spans))
    heard = [[one.time + at / SAMPLE_RATE for at in span] for one in found for span in one.spoken]
    assert np.array(heard) == pytest.approx(np.array(loud_spans(tenths)) / 10, abs=1e-3)
    assert max(len(one.samples) for one in found) <= PASSAGE


def test_speech_without_a_pause_is_cut_into_passages():
    found = list(passages(((n, np.ones(SAMPLE_RATE, np.float32)) for n in range(70)), loud_spans))
    assert [(one.time, one.spoken) for one in found] == [
        (0, [(0, PASSAGE)]),
        (30, [(0, PASSAGE)]),
        (60, [(0, PASSAGE // 3)]),
    ]


def test_words_become_short_cues_within_the_speech():
    passage = Passage(100, np.zeros(0), [(0, 2 * SAMPLE_RATE), (10 * SAMPLE_RATE, 16 * SAMPLE_RATE)])
    words = [(0, 0.5, " Yes."), (0.5, 1, " I"), (1, 2, " do"), (2, 11, " like"), (11, 12, " green"), (12, 20, " tea")]
    wanted = [(100, 100.5, "Yes."), (100.5, 102, "I do"), (110, 112, "like green"), (112, 116, "tea")]
    assert as_cues(map(Cue._make, words), passage) == wanted


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ModelError, match=r"needs torch; install the extra `transcribe`"):
        Whisper(TINY, "auto", "cpu")


@pytest.fixture
def extra(use_threads):
    use_threads(1)
    for name in ("torch", "transformers", "silero_vad"):
        pytest.importorskip(name)


def test_a_folder_that_holds_no_model_is_named(extra, tmp_path):
    with pytest.raises(ModelError, match=f"{tmp_path} is damaged or not a Whisper model"):
        Whisper(str(tmp_path), "auto", "cpu")


@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="espeak-ng makes the speech")
def test_speech_is_found_when_it_is_spoken_and_music_has_no_words(extra, tmp_path):
    with pytest.raises(InputError, match=r"speech\.language must be auto or one of .* not 'klingon'"):
        Whisper(TINY, "klingon", "cpu")
    sound = np.random.default_rng(0).normal(0, 0.002, 75 * RATE)
    for at, text in [(6, "Thank you for the money."), (71, "Thank you for the chocolate.")]:
        subprocess.run(["espeak-ng", "-v", "en-us", "-s", "150", "-w", tmp_path / "said.wav", text], check=True)
        with wave.open(str(tmp_path / "said.wav")) as file:
            said = np.frombuffer(file.readframes(file.getnframes()), np.int16) / 32768
        sound[at * RATE :][: len(said)] += said
    time = np.arange(15 * RATE) / RATE
    sound[38 * RATE : 53 * RATE] += (
        sum(np.sin(pitch * time * (8 + time * 2 // 1 % 4)) for pitch in (173, 259, 346)) / 10
    )
    index = Index.open(tmp_path / "index", create=True, channels=["speech"], options={"speech.model": TINY})
    index.add(film(tmp_path / "talk.mp4", sound), transcribe=True)
    assert [index.search(text=text)[0].time for text in ("money", "chocolate")] == pytest.approx([6, 71], abs=0.5)
    assert index.info()["channels"]["speech"] == {"files": 1, "cues": 2, "transcribed": 1}
