import os
import random
import shutil
from types import SimpleNamespace
from unittest import mock

import footage
import numpy as np
import pytest
from scenes import insearch

from insearch import Index, InputError
from insearch.channels.base import FileBatch, Scope
from insearch.channels.speech.channel import SpeechChannel, SpeechOptions
from insearch.errors import MediaError, ModelError
from insearch.media.files.digests import fingerprint
from insearch.media.subtitles import reading as subtitles
from insearch.media.subtitles.cues import Cue, Transcript
from insearch.media.video import tracks
from insearch.models.runtime import Runtime
from insearch.store import transcripts
from insearch.store.reader import reading
from insearch.store.writer import NewKeyframe, writing


def srt(cues):
    def clock(seconds):
        return f"00:{int(seconds // 60):02}:{seconds % 60:06.3f}".replace(".", ",")

    return "".join(f"{n}\n{clock(a)} --> {clock(b)}\n{text}\n\n" for n, (a, b, text) in enumerate(cues, 1))


class Library:
    """An index whose videos have the shots that a test gives them, with keyframes a quarter in from each end."""

    def __init__(self, folder, clip, writer):
        self.folder, self.clip, self.writer = folder, clip, writer
        self.speech, self.ids = SpeechChannel(SpeechOptions(), Runtime("cpu")), {}

    def video(self, name="film", cues=None, shots=None, blank=()):
        path = self.folder / f"{name}.mp4"
        if not path.exists():
            shutil.copy(self.clip, path)
        if cues is not None:
            path.with_suffix(".srt").write_text(srt(cues))
        status = path.stat()
        id = self.writer.begin_file(str(path), name, status.st_size, status.st_mtime_ns, fingerprint(path), None)
        keyframes = []
        for number, (start, end) in enumerate(shots or [(at, at + 10) for at in range(0, 600, 10)]):
            self.writer.add_shot(id, number, f"{name}#{number}", (0, 0), (start, end))
            for part in (0.25, 0.75) * (number not in blank):
                keyframes.append(NewKeyframe(id, number, 0, start + part * (end - start), 1, 1, b"x"))
        self.writer.add_keyframes(keyframes)
        self.writer.finish_file(id, str(path), [])
        self.ids[name] = id

    def update(self, **options):
        """The problems, and the number of files that had cues written or removed."""
        before, batch = self._with_cues(), FileBatch(list(self.writer.files_under(None)), **options)
        with mock.patch.object(transcripts, "add", wraps=transcripts.add) as add:
            problems = self.speech.read_files(self.writer, batch)
        written = {file for _, file, _, _, cues, _ in (call.args for call in add.call_args_list) if cues}
        removed = {file for file, _ in before - self._with_cues()}
        return SimpleNamespace(files=len(written | removed), problems=problems)

    def _with_cues(self):
        videos = dict(transcripts.videos_among(self.writer.db, list(self.writer.files_under(None)))).values()
        return {(video.id, name) for video in videos for name, source in video.sources.items() if source.cues}

    def problems(self):
        return self.speech.store.problems(self.writer.storage("speech"))

    def say(self, *lines):
        """One line in each shot, too far apart to run on."""
        self.video(cues=[(10 * n + 1, 10 * n + 2, line) for n, line in enumerate(lines)])
        self.update()

    def search(self, *phrases, files=None, any_of=False):
        stored = self.speech.store.read(self.writer.storage("speech"))
        evidence = self.speech.search(stored, list(phrases), Scope("keywords" if any_of else "text", files))
        rows = np.argsort(-evidence.odds, kind="stable")
        return evidence.documents[rows], evidence.odds[rows], evidence.explain(rows)

    def shots(self, *phrases, **options):
        """The confident ones, best first."""
        documents, odds, findings = self.search(*phrases, **options)
        assert (findings.confident == (odds >= 0)).all()
        return documents[findings.confident, 2].tolist()


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return footage.write(tmp_path_factory.mktemp("clip") / "clip.mp4", footage.stills(2))


@pytest.fixture(scope="module")
def silent_film(tmp_path_factory, clip):
    index = Index.open(tmp_path_factory.mktemp("silent"), create=True, channels=["words", "speech"])
    index.add(clip)
    return index


@pytest.fixture
def library(tmp_path, clip):
    (tmp_path / "media").mkdir()
    Index.open(tmp_path / "index", create=True, channels=["words"])
    with writing(tmp_path / "index") as writer:
        yield Library(tmp_path / "media", clip, writer)
        writer.db.execute("INSERT INTO cue_index (cue_index, rank) VALUES ('integrity-check', 1)")


@pytest.mark.parametrize(
    ("spoken", "found", "missed"),
    [
        ("Smörgåsbord at the CAFÉ", ["smorgasbord", "cafe", "Cafe\u0301", "\uff43afé"], ["caf", "board"]),
        ("Straße in Łódź, İstanbul", ["STRASSE", "lodz", "istanbul"], []),
        ("Is that Rowan\u2019s coat?", ["rowan", "Rowan's coat"], ["row"]),
        ("Οδυσσέας и ёлка", ["ΟΔΥΣΣΕΑΣ", "елка"], []),
        ("مَرْحَبًا שָׁלוֹם", ["مرحبا", "שלום"], []),
        ("मेरा काम", ["काम"], ["कम"]),
        ("我们明天去北京看猫\uff0c好吗", ["北京", "猫", "明天 北京", "去北京看猫好吗"], ["京北", "猫好", "狗"]),
        ("東京タワーでiPhoneを買ったガス", ["東京", "タワー", "ﾀﾜｰ", "iphone", "買った"], ["京都", "カス"]),
        ("서울에서 만나요", ["서울", "만나"], ["울서", "설"]),
        ("ฉันกินข้าวที่บ้าน", ["ข้าว", "บ้าน"], ["ข่าว", "ขาว"]),
    ],
)
def test_words_are_found_in_any_case_and_script(library, spoken, found, missed):
    library.say("something else", spoken)
    assert [library.shots(text) for text in found + missed] == [[1]] * len(found) + [[]] * len(missed)


def test_a_phrase_ranks_above_its_words_and_those_above_some_of_them(library):
    long = "well I never thought that we would see the red balloon again after all these years"
    library.say("a balloon", "the balloon is red", long, "red balloon", "red", "red", "red wine", *["filler"] * 9)
    documents, _, findings = library.search("red balloon")
    assert documents[:, 2].tolist() == [3, 2, 1, 0]
    assert findings.confident.tolist() == [True, True, True, False]
    assert findings.details["text"][:2].tolist() == ["red balloon", long] and findings.boxes is None


def test_several_texts_must_all_be_in_a_shot_unless_they_are_aliases(library):
    library.video(cues=[(1, 2, "Pat"), (8, 9, "Frank"), (14, 15, "Mrs Butcher"), (24, 25, "Frank")])
    library.update()
    assert library.shots("pat", "frank") == [0]
    assert sorted(library.shots("Pat", "Mrs Butcher", "Patricia", any_of=True)) == [0, 1]


@pytest.mark.parametrize(
    "text",
    ['"tea" OR (cake)', "tea* or ^cake", "tea OR cake'; --", 'tea "OR cake', "tea:{or}\0cake", "tea ¶ or \ud800cake"],
)
def test_operators_are_only_text(library, text):
    library.say("tea", "cake", "Tea or cake?", "teacake")
    assert library.shots(text) == [2]


@pytest.mark.parametrize(
    ("phrases", "cause"),
    [
        ([""], "no letter"),
        (['"*" -'], "no letter"),
        (["a " * 501], "1000"),
        (["a"] * 65, "64"),
        ([], "needs examples"),
        ([7], "7"),
    ],
)
def test_text_with_nothing_or_too_much_to_search_for_is_refused(silent_film, phrases, cause):
    with pytest.raises(InputError, match=cause):
        silent_film.search(text=phrases)


def test_the_longest_texts_are_answered(library):
    texts = ["".join(map(chr, range(0x4E00, 0x4E00 + 1000))), " ".join(map(chr, range(0x6000, 0x6000 + 500)))]
    library.say(*texts)
    assert [library.shots(text) for text in texts] == [[0], [1]]


def test_cues_belong_to_the_shots_that_they_really_overlap(library):
    cues = [(3, 7, "across"), (9.9, 12, "early"), (14.2, 14.8, "dissolve"), (21, 22, "dark"), (40, 41, "beyond")]
    library.video(cues=cues, shots=[(0, 4), (4, 10), (10, 14), (14.9, 20), (20, 25)], blank=[4])
    library.update()
    documents, _, findings = library.search("across")
    assert documents[:, 2].tolist() == [1, 0] and findings.times.tolist() == [4, 3] and findings.confident.all()
    times = dict(library.writer.db.execute("SELECT id, time FROM keyframes"))
    assert [times[id] for id in documents[:, 0]] == [5.5, 3]
    assert [library.shots(word) for word in ("early", "dissolve", "beyond")] == [[2], [3], []]
    assert library.search("dark")[0].tolist() == [[-1, library.ids["film"], 4]]


def test_phrases_are_found_wherever_cues_split_them(library):
    chance = random.Random(0)
    cues = [
        (10 * n + 1, 10 * n + chance.choice([2, 9, 9]), chance.choices("abcd", k=chance.randint(1, 4)))
        for n in range(60)
    ]
    library.video(cues=[(start, end, " ".join(words)) for start, end, words in cues])
    library.update()
    stream = [
        pair for n, (_, end, words) in enumerate(cues) for pair in [(n, w) for w in words + ["-"] * (end % 10 == 2)]
    ]
    for _ in range(60):
        phrase = chance.choices("abcd", k=chance.randint(1, 5))
        windows = (stream[at : at + len(phrase)] for at in range(len(stream)))
        exact = {n for window in windows if [word for _, word in window] == phrase for n, _ in window}
        scattered = {n for n, (_, _, words) in enumerate(cues) if set(phrase) <= set(words)}
        shots = library.shots(" ".join(phrase))
        assert set(shots[: len(exact)]) == exact and set(shots) == exact | scattered


def test_phrases_stay_within_a_file_and_searches_within_the_files_given(library):
    library.video("a", [(1, 2, "good morning")])
    library.video("b", [(2, 3, "vietnam morning")])
    library.update()
    assert library.shots("good morning vietnam") == []
    assert library.search("morning", files=np.array([library.ids["b"]]))[0][:, 1].tolist() == [library.ids["b"]]


def test_a_search_for_words_says_when_there_are_no_subtitles(tmp_path):
    index = Index.open(tmp_path / "index", create=True, channels=["words", "speech"])
    index.add(film := footage.write(tmp_path / "film.mp4", footage.stills(5)))
    told = insearch("search", "--index", index.folder, "--text", "kettle").stderr
    assert "has no subtitles" in told and "transcribe" in told
    (warning,) = index.search(text="kettle").warnings
    assert warning in told
    film.with_suffix(".srt").write_text(srt([(0, 1, "teapot")]))
    index.add(film)
    assert index.search(text="kettle").warnings == []
    assert "no shot is even near" in insearch("search", "--index", index.folder, "--text", "kettle").stderr


def test_text_that_an_earlier_release_read_is_read_again(library, monkeypatch):
    library.video(cues=[(1, 2, "right")])
    with monkeypatch.context() as patch:
        patch.setattr("insearch.channels.speech.sources.READERS", "earlier")
        patch.setattr(subtitles, "read_subtitles", lambda *_: Transcript([Cue(1, 2, "misread")]))
        patch.setattr(tracks, "read_text_tracks", lambda _: Transcript([Cue(1, 2, "garbled")]))
        library.update()
    assert library.shots("misread") == library.shots("garbled") == [0]
    assert library.update().files == 1 and library.update().files == 0
    assert library.shots("right") == [0] and library.shots("misread") == library.shots("garbled") == []


def test_subtitle_files_are_followed_while_the_video_is_unchanged(library, monkeypatch):
    library.video()
    assert library.update().files == 0
    monkeypatch.setattr(tracks, "read_text_tracks", None)
    sidecar = library.folder / "film.en.srt"
    sidecar.write_text(srt([(1, 2, "first")]))
    assert library.update().files == 1 and library.shots("first") == [0]
    sidecar.write_text(srt([(11, 12, "second"), (13, 14, "more")]))
    assert library.update().files == 1 and (library.shots("first"), library.shots("second")) == ([], [1])
    with monkeypatch.context() as patch:
        patch.setattr(subtitles, "read_subtitles", None)
        assert library.update().files == 0
    with reading(library.writer.folder) as reader:
        assert library.speech.store.describe(reader.storage("speech")) == {"files": 1, "cues": 2, "transcribed": 0}
    sidecar.unlink()
    assert library.update().files == 1 and library.shots("second") == []


def test_media_that_are_offline_keep_their_text(library):
    library.say("kept")
    library.folder.rename(library.folder.with_name("away"))
    assert library.update().files == 0
    library.folder.mkdir()  # as a mount point is
    assert library.update().files == 0 and library.shots("kept") == [0]


def test_a_subtitle_folder_that_cannot_be_listed_keeps_its_text(library, monkeypatch):
    library.video()
    (library.folder / "Subs").mkdir()
    (library.folder / "Subs/film.srt").write_text(srt([(1, 2, "kept")]))
    library.update()
    listdir = os.listdir

    def failing(path):
        if path.endswith("Subs"):
            raise PermissionError(13, "Permission denied", path)
        return listdir(path)

    monkeypatch.setattr(os, "listdir", failing)
    assert library.update().problems == [
        (str(library.folder / "Subs"), "its subtitles can't be listed: permission denied")
    ]
    assert library.shots("kept") == [0]


def test_a_broken_file_costs_only_its_own_text_and_is_listed_until_mended(library):
    library.video(cues=[(1, 2, "sound")])
    broken, late = library.folder / "film.fr.srt", library.folder / "film.de.srt"
    broken.write_text("<html>Not found</html>")
    late.write_text(srt([(700, 701, "late")]))
    problems = library.update().problems
    assert [file for file, _ in problems] == [str(late), str(broken)] and "ends at 600.0 s" in problems[0].reason
    assert library.update().problems == [] and library.problems() == problems
    assert library.shots("sound") == [0]
    broken.write_text(srt([(1, 2, "mended")]))
    late.unlink()
    assert library.update().problems == library.problems() == []


def test_a_changed_video_leaves_no_text_behind(library):
    library.say("old words")
    os.utime(library.folder / "film.mp4", ns=(0, 0))
    library.video()
    for table in ("transcripts", "cues", "cue_shots", "cue_index('old')"):
        assert library.writer.db.execute(f"SELECT * FROM {table}").fetchall() == []


class Listener:
    """In Whisper's place."""

    def __init__(self, failure=None):
        self.calls, self.failure = 0, failure

    def transcribe(self, sound, progress):
        self.calls += 1
        if self.failure:
            raise self.failure
        return Transcript([Cue(11, 12, "heard")])


def test_only_videos_without_text_are_transcribed_and_only_once(library):
    library.speech._whisper = listener = Listener()
    library.video("written", [(1, 2, "written")])
    library.video("bare")
    assert library.update().files == 1 and listener.calls == 0
    assert library.update(transcribe=True).files == 1 and library.shots("heard") == [1]
    library.video("bare", shots=[(0, 5), (5, 10), (10, 15)])  # read again, as for a new vocabulary
    library.speech.read_files(library.writer, FileBatch([]))
    assert library.shots("heard") == [2]
    assert library.update(transcribe=True).files == 0 and listener.calls == 1


def test_a_failure_to_transcribe_costs_no_subtitles(library):
    library.video("written", [(1, 2, "written")])
    library.video("bare")
    library.speech._whisper = Listener(ModelError("no model"))
    with pytest.raises(ModelError):
        library.update(transcribe=True)
    with reading(library.writer.folder) as reader:
        assert transcripts.totals(reader.db)["cues"] == 1
    library.speech._whisper = Listener(MediaError("bare", "no decoder"))
    assert library.update(transcribe=True).problems == [
        (str(library.folder / "bare.mp4"), "not transcribed: no decoder")
    ]
    (library.folder / "bare.srt").write_text(srt([(1, 2, "typed")]))
    library.update()
    assert library.problems() == []
