import os
import shutil

import numpy as np
import pytest
import scenes
from scenes import confident

from insearch import Decoded, Index, InputError
from insearch.media.drawing import emblem, street, write_video

EMBLEM = np.asarray(emblem(0))


def words(index):
    return index.info()["channels"]["words"]


def test_the_report_counts_what_was_indexed(collection):
    report = collection.report
    assert (report.files, report.shots, report.keyframes, report.skipped) == (14, 16, 15, [])
    assert [collection.index.info()[name] for name in ("files", "shots", "keyframes")] == [14, 16, 15]


def test_one_photo_is_an_index_that_needs_no_media(tmp_path):
    boxes = scenes.photos(tmp_path / "media", [2])
    index = Index.open(tmp_path / "index", create=True, channels=["words"])
    index.add(tmp_path / "media" / "2.jpg")
    shutil.rmtree(tmp_path / "media")
    (hit,) = index.search(object=EMBLEM)
    assert hit.confident and hit.shot == "2.jpg" and scenes.overlap(hit.box, boxes["2.jpg"]) > 0.85
    assert index.thumbnail(hit).startswith(b"\xff\xd8")
    assert not confident(index.search(object=np.asarray(emblem(1))))


def test_only_what_is_new_or_changed_is_read(tmp_path):
    media = tmp_path / "media"
    scenes.photos(media, [1, 2, 3])
    index = Index.open(media / "index", create=True, channels=["words"])
    index.add(media)
    again = index.add([media, media / "1.jpg"])
    assert (again.files, again.unchanged) == (0, 3)

    scenes.photos(media, [5, 9])
    street(77, scenes.SIZE).save(media / "2.jpg")
    (media / "9.jpg").replace(media / "3.jpg")
    report = index.add(media)
    assert (report.files, report.unchanged, index.info()["files"]) == (3, 1, 4)
    hits = index.search(object=EMBLEM)
    assert confident(hits) == ["3.jpg", "5.jpg"] and len({hit.shot for hit in hits}) == len(hits)


def test_unreadable_files_are_named_and_cost_nothing_else(tmp_path):
    media = tmp_path / "media"
    scenes.photos(media, [2, 5])
    (media / "empty.jpg").touch()
    (media / "text.mp4").write_text("not found")
    index = Index.open(tmp_path / "index", create=True, channels=["words"])
    report = index.add([media, tmp_path / "gone"])
    assert report.files == 2 and all(one.reason for one in report.skipped)
    assert [one.file for one in report.skipped] == [
        str(tmp_path / "gone"),
        str(media / "empty.jpg"),
        str(media / "text.mp4"),
    ]

    (media / "2.jpg").write_bytes(b"overwritten")
    shutil.copy(media / "5.jpg", media / "empty.jpg")
    index.add(media)
    assert confident(index.search(object=EMBLEM)) == ["2.jpg", "5.jpg", "empty.jpg"]
    (media / "text.mp4").unlink()
    index.add(media)
    skipped = {one["file"]: one["reason"] for one in index.info()["skipped"]}
    assert set(skipped) == {str(tmp_path / "gone"), str(media / "2.jpg")}
    assert "earlier version stays" in skipped[str(media / "2.jpg")]


def test_moved_and_linked_files_keep_their_ids_and_are_not_read_again(tmp_path):
    scenes.photos(tmp_path / "old", [1, 2, 5])
    index = Index.open(tmp_path / "index", create=True, channels=["words"])
    index.add(tmp_path / "old")
    new = (tmp_path / "old").rename(tmp_path / "new")
    (new / "5.jpg").rename(new / "renamed.jpg")
    (tmp_path / "links").mkdir()
    (tmp_path / "links" / "disk").symlink_to(new)
    for media in (tmp_path / "links", new):
        report = index.add(media)
        assert (report.files, report.unchanged) == (0, 3)
    hits = index.search(object=EMBLEM, within=tmp_path / "links" / "disk")
    assert {hit.shot: hit.file for hit in hits[:2]} == {"2.jpg": str(new / "2.jpg"), "5.jpg": str(new / "renamed.jpg")}


def test_a_move_that_changes_times_makes_no_second_copy(tmp_path):
    scenes.photos(tmp_path / "old", [2])
    index = Index.open(tmp_path / "index", create=True, channels=["words"])
    index.add(tmp_path / "old")
    os.utime((tmp_path / "old").rename(tmp_path / "new") / "2.jpg", (5, 5))
    assert index.add(tmp_path / "new").unchanged == 1
    assert [(hit.shot, hit.file) for hit in index.search(object=EMBLEM)] == [("2.jpg", str(tmp_path / "new/2.jpg"))]


def test_a_file_of_the_same_size_and_time_is_not_taken_for_a_moved_one(tmp_path):
    index = Index.open(tmp_path / "index", create=True, channels=["words"])
    for seed in range(2):
        street(seed, (200, 150)).save(path := tmp_path / f"{seed}.bmp")
        os.utime(path, (5, 5))
        assert index.add(path).files == 1
        path.unlink()


def test_ids_are_encoded_paths_and_a_colliding_folder_gets_a_prefix(tmp_path):
    for folder in ("a", "b", "c/b"):
        scenes.photos(tmp_path / folder, [2])
    odd = tmp_path / "a" / "sub dir" / os.fsdecode("é #1 ".encode() + b"\xff.jpg")
    scenes.photos(odd.parent, [5])
    (odd.parent / "5.jpg").rename(odd)
    index = Index.open(tmp_path / "index", create=True, channels=["words"])
    index.add([tmp_path / "a", tmp_path / "b"])
    scenes.photos(tmp_path / "b", [9])
    index.add([tmp_path / "b", tmp_path / "c/b", odd.parent])
    hits = index.search(object=EMBLEM)
    assert confident(hits) == ["2.jpg", "b-2/2.jpg", "b/2.jpg", "b/9.jpg", "sub%20dir/%C3%A9%20%231%20%FF.jpg"]
    assert str(odd) in [hit.file for hit in hits]


def test_a_shot_table_names_the_shots(tmp_path):
    write_video(tmp_path / "one.mp4", scenes.film([20, 21, 22], with_emblem=[21]))
    write_video(tmp_path / "unlisted.mp4", scenes.film([30]))
    table, videos = tmp_path / "shots.txt", tmp_path / "list.xml"
    table.write_text("1 shot1_1 T00:00:00:00F25 T00:00:00:19F25\n1 shot1_2 T00:00:00:20F25 T00:00:02:24F25\n")
    videos.write_text("<VideoFileList><VideoFile><id>1</id><filename>one.mp4</filename></VideoFile></VideoFileList>")
    index = Index.open(tmp_path / "index", create=True, channels=["words"])
    index.add(tmp_path / "one.mp4")
    report = index.add(tmp_path, shots=table, collection=videos)
    assert [one.file for one in report.warnings] == [str(tmp_path / "unlisted.mp4")]
    assert index.add(tmp_path).files == 0
    (hit,) = [hit for hit in index.search(object=EMBLEM) if hit.confident]
    assert (hit.shot, hit.start, hit.end) == ("shot1_2", pytest.approx(0.8), pytest.approx(3)) and 1 <= hit.time < 2
    with (tmp_path / "one.mp4").open("ab") as file:
        file.write(bytes(8))
    assert "needs its shot table" in index.add(tmp_path).skipped[0].reason
    assert confident(index.search(object=EMBLEM)) == ["shot1_2"]
    videos.write_text(videos.read_text().replace("one.mp4", "unlisted.mp4"))
    with pytest.raises(InputError, match=r"shot1_1, which the index has in .*one\.mp4"):
        index.add(tmp_path, shots=table, collection=videos)
    with pytest.raises(InputError, match="go together"):
        index.add(tmp_path, shots=table)


def test_frames_from_a_callers_decoder(tmp_path):
    def frames(shown):
        return ((number / 25, np.asarray(frame)) for number, frame in enumerate(scenes.film([1, 2, 3], [shown])))

    index = Index.open(tmp_path, create=True, channels=["words"])
    for shown, shot in ((2, "camera%201#25"), (3, "camera%201#50")):
        index.add(Decoded("camera 1", frames(shown)))
        assert confident(index.search(object=EMBLEM)) == [shot]
    with pytest.raises(InputError, match="uint8"):
        index.add(np.zeros((50, 50)))
    assert index.info()["files"] == 1


def test_the_result_does_not_depend_on_order_or_threads(tmp_path, use_threads):
    scenes.photos(tmp_path / "media", range(8))
    paths, results = sorted((tmp_path / "media").iterdir()), []
    for count, order in ((1, paths), (3, paths[::-1])):
        use_threads(count)
        index = Index.open(tmp_path / str(count), create=True, channels=["words", "scene"])
        index.add(order)
        results.append(index.search(object=EMBLEM))
    assert results[0] == results[1]


def test_a_young_index_retrains_as_it_grows_and_merges_its_segments(tmp_path):
    index, sizes = Index.open(tmp_path / "index", create=True, channels=["words"]), []
    for number in range(14):
        scenes.photos(tmp_path / "media", [number])
        index.add(tmp_path / "media")
        sizes.append(words(index)["words"])
    assert len(set(sizes)) in (3, 4) and sizes[-1] >= 4 * sizes[0]
    assert words(index)["segments"] < 7
    assert confident(index.search(object=EMBLEM)) == ["2.jpg", "5.jpg", "9.jpg"]

    at_once = Index.open(tmp_path / "once", create=True, channels=["words"])
    at_once.add(tmp_path / "media")
    assert index.add(retrain=True).files == 0
    assert index.search(object=EMBLEM) == at_once.search(object=EMBLEM)


def test_an_index_of_many_segments_answers_as_one_does(collection, tmp_path, monkeypatch):
    monkeypatch.setattr("insearch.indexing.pipeline.COMMIT_KEYFRAMES", 2)
    monkeypatch.setattr("insearch.retrieval.postings.store.BUILT_FEATURES", 2000)
    monkeypatch.setattr("insearch.retrieval.postings.merging.MOST_FEATURES", 2000)
    index = Index.open(tmp_path, create=True, channels=["words", "scene"])
    index.add(collection.root / "media")
    assert words(index)["segments"] > 3 and words(collection.index)["segments"] == 1
    many, one = ({hit.shot: hit.score for hit in each.search(object=EMBLEM)} for each in (index, collection.index))
    assert many == pytest.approx(one, rel=1e-4)


def test_a_frozen_index_drops_its_descriptors_and_retrains_from_the_media(tmp_path):
    media = tmp_path / "media"
    scenes.photos(media, range(6))
    index = Index.open(tmp_path / "index", create=True, channels=["words"], options={"words.vocabulary.freeze": 3000})
    index.add(media)
    scenes.photos(media, [9])
    index.add(media)
    assert words(index)["vocabulary"] == "frozen" and not list(index.folder.glob("segments/*raw*"))
    assert confident(index.search(object=EMBLEM)) == ["2.jpg", "5.jpg", "9.jpg"]

    (media / "5.jpg").rename(tmp_path / "offline.jpg")
    report = index.add(retrain=True)
    assert (report.files, len(report.skipped), words(index)["generations"]) == (6, 1, 2)
    assert confident(index.search(object=EMBLEM)) == ["2.jpg", "5.jpg", "9.jpg"]

    (tmp_path / "offline.jpg").rename(media / "5.jpg")
    index.add(retrain=True)
    assert words(index)["generations"] == 1
    assert confident(index.search(object=EMBLEM)) == ["2.jpg", "5.jpg", "9.jpg"]


def test_options_are_kept_and_those_that_shape_features_are_pinned(tmp_path):
    Index.open(
        tmp_path, create=True, channels=["words"], options={"words.features.count": "300", "words.expansions": 1}
    ).add(EMBLEM)
    assert Index.open(tmp_path, options={"words.expansions": 2}).info()["options"]["words.expansions"] == 2
    index = Index.open(tmp_path)
    assert index.info()["options"]["words.expansions"] == 1 and 0 < words(index)["features"] <= 300
    with pytest.raises(InputError, match=r"made with words\.features\.count=300"):
        Index.open(tmp_path, options={"words.features.count": 400})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"preset": "best"}, "no preset 'best'"),
        ({"channels": ["smell"]}, "no channel 'smell'"),
        ({"options": {"words.nothing": 1}}, "no option 'words.nothing'"),
        ({"options": {"words.expansions": "many"}}, "whole number"),
        ({"options": {"words.expansions": -1}}, "expansions"),
        ({"options": {"words.background": "nan"}}, "a number"),
        ({"device": "tpu"}, "auto, cpu or cuda"),
    ],
)
def test_a_bad_choice_leaves_no_folder(tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        Index.open(tmp_path / "index", create=True, **arguments)
    assert not list(tmp_path.iterdir())


def test_replacing_every_file_leaves_an_index_no_larger(tmp_path):
    index, sizes = Index.open(tmp_path / "index", create=True, channels=["words"]), []
    for turn in range(3):
        for number in range(4):
            street = 4 * turn + number
            scenes.photos(tmp_path / "media", [street])
            (tmp_path / "media" / f"{street}.jpg").rename(tmp_path / "media" / f"photo{number}.jpg")
        index.add(tmp_path / "media")
        sizes.append(index.info()["bytes"])
    assert max(sizes) < 1.3 * sizes[0]
