"""After `remove`, nothing of a file is in the bytes of its index."""

import contextlib
import os
import random
import shutil
import sqlite3
from pathlib import Path
from types import SimpleNamespace

import networks
import pytest
import scenes
import toy_faces
from PIL import Image

from insearch import Example, Index, InputError, Search, check
from insearch.media.drawing import street, write_video
from insearch.media.files.digests import fingerprint
from insearch.native.arrayfile import load_arrays
from insearch.retrieval.postings.store import PostingsStore
from insearch.store import writer as writer_module
from insearch.store.reader import REMOVED_PLACE
from insearch.store.segments import FILE
from insearch.store.writer import Writer, writing

SMALL = (200, 150)
WORDS = (b"zanzibar", b"quixotic", b"privateaffairs", b"witness")


def film(path, seed, words):
    face = Image.fromarray(toy_faces.picture((100, 72, (255, seed, 0)), size=SMALL))
    write_video(path, [street(seed, SMALL)] * 13 + [face] * 13)
    path.with_suffix(".srt").write_text(f"1\n00:00:00,100 --> 00:00:00,400\n{words}\n")


def traces(index, path):
    """Strings of bytes that only this file has put in the index: a thumbnail's end, descriptors, vectors."""
    with contextlib.closing(sqlite3.connect(index.folder / "insearch.sqlite")) as db:
        (id,) = db.execute("SELECT id FROM files WHERE path = ? AND state = 'live'", (os.fsencode(path),)).fetchone()
        keyframes = [key for (key,) in db.execute("SELECT id FROM keyframes WHERE file = ?", (id,))]
    found = {fingerprint(path).encode(), *(index.collection.thumbnail(key)[-200:] for key in keyframes[:1])}
    for segment in index.folder.glob("segments/*"):
        arrays = load_arrays(segment)
        own = arrays["documents"][:, FILE] == id if "documents" in arrays else None
        if "codes" in arrays:
            found.update(row.tobytes() for row in arrays["codes"][own])
        elif "descriptors" in arrays:
            own &= arrays["documents"][:, 0] == keyframes[0]
            found.update(row.tobytes() for row in arrays["descriptors"][own.repeat(arrays["lengths"])][::16])
    return found


def left(index, needles):
    files = scenes.contents(index.folder)
    return {(name, needle[:20]) for name, data in files.items() for needle in needles if needle in data}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """An index with two versions of a private film, and a private photo, both of which a saved search has."""
    root = tmp_path_factory.mktemp("built")
    (private := root / "media" / "privateaffairs").mkdir(parents=True)
    for number in range(4):
        street(number, SMALL).save(root / "media" / f"{number}.jpg")
    film(root / "media" / "public.mp4", 200, "The kettle is on")
    film(private / "witness.mp4", 30, "Zanzibar calling")
    street(50, SMALL).save(private / "witness.jpg")
    (private / "witness-broken.jpg").write_text("not a picture")
    models = {"scene.model": networks.backbone(root / "scene.onnx"), "faces.model": toy_faces.pack(root / "faces")}
    index = Index.open(root / "index", create=True, options={key: str(path) for key, path in models.items()})
    index.add(root / "media")
    needles = traces(index, private / "witness.mp4") | traces(index, private / "witness.jpg")
    examples = [Example(private / "witness.mp4", start=0.1), private / "witness.jpg", root / "media" / "1.jpg"]
    marks = ["privateaffairs/witness.mp4#0", "1.jpg"]
    saved = index.saved.save(Search("Mine", object=examples, within=str(private), right=marks))
    needles |= {Path(one.source).read_bytes()[1000:1100] for one in saved.object[:2]}
    film(private / "witness.mp4", 100, "A quixotic errand")
    index.add(root / "media")
    needles |= traces(index, private / "witness.mp4") | set(WORDS)
    assert len(needles) > 60
    return SimpleNamespace(root=root, private=private, needles=needles)


@pytest.fixture
def index(built, tmp_path):
    return Index.open(shutil.copytree(built.root / "index", tmp_path / "index"))


def test_nothing_of_a_removed_folder_is_left(built, index):
    for stray in ("segments/words-raw-0.arrays.partial", "incoming/0/segments/raw.arrays", "saved/pictures/partial-0"):
        (index.folder / stray).parent.mkdir(parents=True, exist_ok=True)
        (index.folder / stray).write_bytes(WORDS[0])
    kinds = {name.rsplit("-", 1)[0] for name, _ in left(index, built.needles)}
    assert {f"segments/{kind}" for kind in ("words-raw", "scene-raw", "scene-vectors", "faces-vectors")} < kinds
    assert len(index.remove(built.private)) == 3
    assert left(index, built.needles) == set()
    (saved,) = index.saved.all()
    assert (len(saved.object), saved.within, saved.right) == (1, REMOVED_PLACE, ["1.jpg"])
    with pytest.raises(InputError, match=r"within \(a removed file or folder\)"):  # and not everywhere
        index.search(**index.saved.save(saved).arguments())
    assert index.search(**saved.arguments() | {"within": None})[0].shot == "1.jpg"
    assert index.search(text="kettle")[0].confident
    assert index.check().ok and all(index.thumbnail(hit) for hit in index.search(place=built.root / "media/0.jpg"))


def test_a_file_that_was_only_skipped_can_be_removed(built, index):
    broken = built.private / "witness-broken.jpg"
    assert left(index, [b"witness-broken"]) and index.remove(broken) == [str(broken)]
    assert left(index, [b"witness-broken"]) == set()
    report = index.add(built.private)
    assert (report.removed, report.skipped) == (1, [])


def test_a_file_whose_reading_was_cut_short_can_be_removed(tmp_path, monkeypatch):
    def interrupt(writer, *_):
        writer.commit()
        raise KeyboardInterrupt

    write_video(video := tmp_path / "witness.mp4", [street(1, SMALL)] * 13)
    index = Index.open(tmp_path / "index", create=True, channels=["words"])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Writer, "finish_file", interrupt)
        index.add(tmp_path)
    assert left(index, [b"witness"]) and list(index.folder.glob("segments/words-raw*"))
    index.remove(video)
    assert left(index, [b"witness"]) == set() and list(index.folder.glob("segments/*")) == []
    assert index.add(tmp_path).removed == 1 and index.add(video).files == 1


def test_a_scan_with_the_size_and_the_margins_of_a_removed_one_is_another_file(tmp_path):
    def scan(seed):
        page = Image.new("RGB", (200, 400), "white")
        page.paste(street(seed, SMALL), (0, 125))
        page.save(path := tmp_path / f"{seed}.bmp")
        return path

    first, second = scan(1), scan(2)
    assert fingerprint(first) == fingerprint(second)
    index = Index.open(tmp_path / "index", create=True, channels=["speech"])
    index.add(first)
    index.saved.save(Search("Both", object=[first, second]))
    index.remove(first)
    assert [one.source.read_bytes() for one in index.saved.all()[0].object] == [second.read_bytes()]
    first.rename(tmp_path / "elsewhere.bmp")
    assert index.add(tmp_path).removed == 1 and [file.name for file in index.collection.files()] == ["2.bmp"]


def test_the_rest_answers_as_if_the_files_had_never_been_there(built, index, tmp_path):
    index.remove(built.private)
    options = {key: value for key, value in index.info()["options"].items() if key.endswith(".model")}
    fresh = Index.open(tmp_path / "fresh", create=True, options=options)
    fresh.add([path for path in sorted(built.root.glob("media/*.*")) if path.suffix != ".srt"])
    ours, theirs = (
        {hit.shot: hit.score for hit in one.search(place=built.root / "media/2.jpg")} for one in (index, fresh)
    )
    assert ours == pytest.approx(theirs, abs=1e-4)


@pytest.mark.parametrize(
    ("cut", "writer"),
    [((PostingsStore, "erase"), "add"), ((Writer, "erase"), "remove"), ((writer_module, "vacuum"), "repair")],
)
def test_the_next_writer_finishes_an_erasure(built, index, monkeypatch, cut, writer):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(*cut, interrupt)
        index.remove(built.private)
    checked = index.check()
    assert checked.ok and "erasure of 3 removed files is unfinished" in checked.warnings[0]
    assert index.info()["files"] == 5
    {"add": index.add, "remove": lambda: index.remove(built.private), "repair": lambda: index.check(repair=True)}[
        writer
    ]()
    assert index.check().warnings == [] and left(index, built.needles) == set()


def test_what_format_2_only_hid_is_erased(tmp_path):
    index = Index.open(shutil.copytree(Path(__file__).parents[1] / "indexes/2/index", tmp_path / "index"))
    needles = {b"1.jpg", b"ea79c42ef6d425288717e6100f55b9e7"}
    for arrays in map(load_arrays, index.folder.glob("segments/*raw*")):
        own = (arrays["documents"][:, FILE] == 2).repeat(arrays["lengths"])
        needles.update(row.tobytes() for row in arrays["descriptors"][own])
    assert len(left(index, needles)) > 100
    assert any("unfinished" in warning for warning in check(index.folder).warnings)
    assert check(index.folder, repair=True).warnings == [] and left(index, needles) == set()


def test_no_copy_of_a_row_stays_behind_in_a_large_catalogue(tmp_path):
    """Rows that come in random order move between pages, and SQLite leaves copies where they were."""
    index, chance = Index.open(tmp_path, create=True, channels=["speech"]), random.Random(0)
    with writing(tmp_path) as writer:
        for number in range(3000):
            name = f"{chance.random()}/{'witness' if number % 3 else 'kept'}{'x' * chance.randrange(60)}"
            file = writer.begin_file(name, name, None, None, None, None)
            writer.add_shot(file, 0, name, (0, 0), (None, None))
            writer.finish_file(file, name, [])
            if number % 500 == 499:
                writer.commit()
    index.remove([file.name for file in index.collection.files("witness")][::2])
    index.remove([file.name for file in index.collection.files("witness")])
    assert left(index, [b"witness"]) == set() and index.collection.count() == 1000 and index.check().ok


def test_a_removed_file_stays_out_when_edited_copied_or_moved_with_its_index(tmp_path):
    media = tmp_path / "old" / "media"
    scenes.photos(media, [1, 2, 3])
    index = Index.open(tmp_path / "old" / "index", create=True, channels=["words"])
    index.add(media)
    index.remove([media / "1.jpg", media / "2.jpg"])
    shutil.copy(media / "1.jpg", media / "copy.jpg")
    Image.open(media / "2.jpg").resize(SMALL).save(media / "2.jpg")
    new = (tmp_path / "old").rename(tmp_path / "new")
    report = Index.open(new / "index").add(new / "media")
    assert (report.files, report.unchanged, report.removed) == (0, 1, 3)
