"""Media that change and move, indexes that move, and indexes that grow."""

import os
import shutil
import statistics

import numpy as np
import pytest
import scenes
from PIL import Image

from insearch import Decoded, Index, Search
from insearch.formats.trec import average_precisions
from insearch.indexing.identity import Identities
from insearch.media.drawing import emblem, place, street
from insearch.media.files.digests import fingerprint
from insearch.store.reader import reading

SIDE = 200
OPTIONS = {"words.features.count": 300}


def draw(path, seed):
    """All have one size in bytes, and one time."""
    path.parent.mkdir(parents=True, exist_ok=True)
    emblem(seed, SIDE).convert("RGB").save(path)
    os.utime(path, (5, 5))


def best(index, seed, **options):
    hit = index.search(object=np.asarray(emblem(seed, SIDE)), **options)[0]
    return (hit.shot, hit.file) if hit.confident else None


@pytest.fixture
def home(tmp_path):
    """An index beside its media."""
    for seed, name in enumerate("abc"):
        draw(tmp_path / "home" / "media" / f"{name}.bmp", seed)
    Index.open(tmp_path / "home/index", create=True, channels=["words"], options=OPTIONS).add(tmp_path / "home/media")
    return tmp_path / "home"


def test_a_change_is_seen_though_size_and_time_stay_and_a_touch_is_none(home):
    index, media = Index.open(home / "index"), home / "media"
    assert best(index, 0)
    draw(media / "a.bmp", 7)
    os.utime(media / "b.bmp")
    report = index.add(media)
    assert (report.files, report.unchanged) == (1, 2)
    assert best(index, 7) == ("a.bmp", str(media / "a.bmp")) and best(index, 0) is None


def test_a_change_in_the_middle_of_a_file_is_seen(tmp_path):
    picture, path = street(0, (600, 400)), tmp_path / "large.bmp"
    index = Index.open(tmp_path / "index", create=True, channels=["words"], options=OPTIONS)
    for colour in ("red", "blue"):
        picture.paste(colour, (300, 200, 310, 210))
        picture.save(path)
        os.utime(path, (5, 5))
        assert index.add(path).files == 1


def test_an_unchanged_folder_makes_no_commit(home):
    before = scenes.contents(home / "index")
    assert Index.open(home / "index").add(home / "media").unchanged == 3
    assert scenes.contents(home / "index") == before


def test_unchanged_files_cost_no_query_each_wherever_links_lead(home, monkeypatch):
    (home / "links").mkdir()
    (home / "links" / "disk").symlink_to(home / "media")
    monkeypatch.delattr("insearch.store.reader.Reader.file_at")
    for folder in ("media", "links"):
        assert Index.open(home / "index").add(home / folder).unchanged == 3


def test_files_that_swap_names_keep_their_ids(home):
    index, (a, b, c) = Index.open(home / "index"), sorted((home / "media").iterdir())
    spare = a.rename(home / "spare")
    b.rename(a), c.rename(b), spare.rename(c)
    assert index.add([a, b, c]).unchanged == 3
    assert [best(index, seed) for seed in range(3)] == [("a.bmp", str(c)), ("b.bmp", str(a)), ("c.bmp", str(b))]


def test_a_file_that_is_moved_over_another_replaces_it(home):
    index, (a, b, _) = Index.open(home / "index"), sorted((home / "media").iterdir())
    a.replace(b)
    draw(a, 7)
    report = index.add(home / "media")
    assert (report.files, report.unchanged, index.info()["files"]) == (1, 2, 3) and index.check().ok
    assert [best(index, seed) for seed in (0, 1, 7)] == [("a.bmp", str(b)), None, ("media/a.bmp", str(a))]


def test_a_disk_that_is_away_loses_nothing(home):
    index, media = Index.open(home / "index"), home / "media"
    away = media.rename(home / "away")
    media.mkdir()
    index.add(media)
    assert best(index, 1) == ("b.bmp", str(media / "b.bmp"))
    (home / "backup").mkdir()
    shutil.copy(away / "b.bmp", home / "backup")
    index.add(home / "backup")
    away.replace(media)
    report = index.add([media, home / "backup"])
    assert (report.files, report.unchanged) == (1, 3) and index.check().ok


@pytest.mark.parametrize("how", ["move", "copy", "copy without times"])
def test_an_index_and_its_media_go_together(home, tmp_path, how):
    new = tmp_path / "deeper" / "new"
    new.parent.mkdir()
    Index.open(home / "index").saved.save(Search("Mine", text="kettle", within=str(home / "media")))
    if how == "move":
        home.rename(new)
    else:
        shutil.copytree(home, new, copy_function=shutil.copy2 if how == "copy" else shutil.copy)
    index, media, before = Index.open(new / "index"), new / "media", scenes.contents(new / "index")
    for within in (None, media, media / "b.bmp", new, tmp_path):
        assert best(index, 1, within=within) == ("b.bmp", str(media / "b.bmp"))
    assert index.collection.media("a.bmp") == media / "a.bmp" and index.collection.frame("a.bmp").size == (SIDE, SIDE)
    assert [file.path for file in index.collection.files()] == sorted(map(str, media.iterdir()))
    assert index.saved.all()[0].within == str(media)
    assert index.check().ok and scenes.contents(new / "index") == before
    assert index.remove(media / "c.bmp") == [str(media / "c.bmp")]
    draw(media / "d.bmp", 7)
    report = index.add(media)
    assert (report.files, report.unchanged, report.removed) == (1, 2, 1) and best(index, 7)[0] == "d.bmp"
    assert index.saved.all()[0].within == str(media)


def test_an_index_inside_its_media_goes_with_them(tmp_path):
    draw(tmp_path / "old" / "a.bmp", 0), draw(tmp_path / "old" / "sub" / "b.bmp", 1)
    Index.open(tmp_path / "old" / ".index", create=True, channels=["words"], options=OPTIONS).add(tmp_path / "old")
    new = shutil.copytree(tmp_path / "old", tmp_path / "new")
    index = Index.open(new / ".index")
    assert [best(index, seed, within=new)[1] for seed in (0, 1)] == [str(new / "a.bmp"), str(new / "sub/b.bmp")]
    assert index.add(new).unchanged == 2


def test_an_index_that_moves_alone_is_not_misled_by_other_media(home, tmp_path):
    draw(tmp_path / "other" / "media" / "b.bmp", 7)
    index = Index.open((home / "index").rename(tmp_path / "other" / "index"))
    for _ in ("before a writer has been there", "and after"):
        assert best(index, 1, within=home) == ("b.bmp", str(home / "media" / "b.bmp"))
        assert index.add(home / "media").unchanged == 3


def paths(index):
    return sorted(file.path for file in index.collection.files())


def test_an_index_that_moves_to_an_indexed_copy_of_its_media_keeps_both(home, tmp_path):
    Index.open(home / "index").add(shutil.copytree(home / "media", tmp_path / "backup" / "media"))
    index = Index.open((home / "index").rename(tmp_path / "backup" / "index"))
    index.add()
    assert paths(index) == sorted(map(str, tmp_path.glob("*/media/*"))) and index.check().ok


def test_a_move_may_give_one_file_the_old_path_of_another(home, tmp_path):
    draw(home / "media" / "media" / "a.bmp", 7)
    Index.open(home / "index").add(home / "media")
    spare = home.rename(tmp_path / "spare")
    home.mkdir()
    index = Index.open(spare.rename(home / "media") / "index")
    index.add()
    assert paths(index) == sorted(map(str, home.rglob("*.bmp"))) and index.check().ok


def test_thumbnails_are_merged_and_those_of_replaced_files_go(tmp_path):
    index, wanted = Index.open(tmp_path, create=True, channels=["speech"]), {}
    for seed in range(60):
        index.add(Decoded(name := str(seed % 20), np.asarray(street(seed, (64, 48)))))
        wanted[name] = index.collection.thumbnail(index.collection.file(name).keyframe)
    assert {file.name: index.collection.thumbnail(file.keyframe) for file in index.collection.files()} == wanted
    with reading(tmp_path) as reader:
        segments = reader.storage("pictures").all()
    assert len(segments) == len(os.listdir(tmp_path / "segments")) <= 8 and index.check().ok
    assert sum(segment.facts["rows"] for segment in segments) <= 20 * 4 / 3


def test_an_index_grown_from_three_photos_is_as_good_as_one_built_at_once(tmp_path):
    photos, judgements = [], {}
    for number in range(40):
        picture, shown = street(number, (240, 180)), number % 5
        place(picture, emblem(shown), (120, 90), 60 + number, 37 * number, 0.7 + number % 4 / 10)
        photos.append(Decoded(str(number), np.asarray(picture)))
        judgements.setdefault(str(shown), {})[str(number)] = 1
    scores = []
    for steps in ([40], [3, 4, 7, 14, 22, 31, 40]):
        index = Index.open(tmp_path / str(len(steps)), create=True, channels=["words"], options=OPTIONS)
        for start, end in zip([0, *steps], steps, strict=False):
            index.add(photos[start:end])
        run = {id: [hit.shot for hit in index.search(object=np.asarray(emblem(int(id), 128)))] for id in judgements}
        scores.append(statistics.mean(average_precisions(run, judgements).values()))
    assert scores[0] > 0.7 and abs(scores[0] - scores[1]) <= 0.02, scores


def test_any_number_of_look_alike_scans_are_followed_with_one_try_each(tmp_path, monkeypatch):
    (old := tmp_path / "old").mkdir()
    for number in range(80):
        page = Image.new("L", (200, 700), 255)
        page.paste(street(number // 2, (200, 20)), (0, 340))  # they come in identical pairs
        page.save(old / f"{number}.bmp")
    assert len(set(map(fingerprint, old.iterdir()))) == 1
    index = Index.open(tmp_path / "index", create=True, channels=["speech"])
    index.add(old)
    for number in range(80):
        (old / f"{number}.bmp").rename(old / f"page {number * 7 % 80}.bmp")
    tries, has_left = [], Identities._has_left
    monkeypatch.setattr(Identities, "_has_left", lambda *given: tries.append(1) or has_left(*given))
    assert index.add(old).unchanged == index.collection.count() == 80 and len(tries) <= 3 * 80
    for file in index.collection.files():
        twins = [old / f"page {(int(file.name[:-4]) ^ bit) * 7 % 80}.bmp" for bit in (0, 1)]
        assert file.path in map(str, twins)
    assert len(index.remove(old)) == 80
