import logging
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scenes
from PIL import Image, ImageOps
from scenes import confident, overlap
from threadpoolctl import threadpool_info, threadpool_limits

from insearch import Decoded, Example, Index, InputError, StoreError
from insearch.channels.words.matching import odds_of_totals
from insearch.common.shared_setting import one_blas_thread
from insearch.media.drawing import emblem, place, street, write_video

LOOKS = ["words", "scene"]
RIGHT = ["2.jpg", "5.jpg", "9.jpg", "film.mp4#25"]
LEAST_OVERLAP = {"5.jpg": 0.75, "9.jpg": 0.7}
"""Where the square emblem is turned, its box leaves out the tips of its corners."""


def matched(hit):
    """How much `words` matched of an object, from 0 to 1. Its calibrated score is too flat near 0 to show a hint."""
    totals = np.geomspace(1e-6, 1e3, 10_000)
    scores = 1 / (1 + np.exp(-odds_of_totals(totals, is_place=False)))
    total = np.interp(hit.evidence["object"].get("words", {"score": 0})["score"], scores, totals)
    return total / (total + 5)


def test_an_object_is_found_with_its_file_time_and_box(collection):
    hits = collection.index.search(object=collection.example)
    assert confident(hits) == confident(hits[:4]) == RIGHT
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)
    for hit in hits[:4]:
        assert hit.size == list(scenes.SIZE)
        assert overlap(hit.box, collection.boxes.get(hit.shot, [170, 70, 330, 230])) > LEAST_OVERLAP.get(hit.shot, 0.85)
        assert hit.file == str(collection.root / "media" / hit.shot.partition("#")[0])
        if "#" in hit.shot:
            assert (hit.start, hit.end) == pytest.approx((1, 2)) and 1 <= hit.time < 2
        else:
            assert hit.start is hit.end is hit.time is None


def test_a_mask_an_array_and_a_moment_of_video_find_the_same(collection, tmp_path):
    x1, y1, x2, y2 = collection.box
    mask = np.zeros(scenes.SIZE[::-1], bool)
    mask[y1:y2, x1:x2] = True
    Image.fromarray(mask).save(tmp_path / "m@sk.png")
    photo = shutil.copy(collection.root / "example.png", tmp_path / "me@home.png")
    for example in (
        f"{photo}@{tmp_path / 'm@sk.png'}",
        Example(np.asarray(Image.open(photo)), mask=mask),
        np.asarray(emblem(0)),
        f"{collection.root}/media/film.mp4@0:01.50@170,70,330,230",
        f"{collection.root}/media/film.mp4@1.1s-1.9s@170,70,330,230",
    ):
        assert confident(collection.index.search(object=example)) == RIGHT


def test_a_mask_picks_the_target_within_its_bounds(collection):
    picture = street(3, scenes.SIZE)
    x1, y1, x2, y2 = place(picture, emblem(0), (200, 150), 150)
    around = np.ones(scenes.SIZE[::-1], bool)
    around[y1 - 8 : y2 + 8, x1 - 8 : x2 + 8] = False
    assert confident(collection.index.search(place=Example(np.asarray(picture), mask=around))) == ["3.jpg"]


def test_a_background_without_features_changes_nothing(collection):
    picture = Image.new("RGB", scenes.SIZE, "grey")
    place(picture, emblem(0), (200, 150), 100)
    example = Example(np.asarray(picture), (1, 1, scenes.SIZE[0] - 1, scenes.SIZE[1] - 1))
    index = Index.open(collection.index.folder, channels=["words"])
    query = index.prepare(object=[example, example])
    assert [len(views.background.positions) for views in query.features["object", "words"]] == [0, 0]
    without = Index.open(index.folder, channels=["words"], options={"words.background": 0})
    assert index.search(query) == without.search(object=[example, example])
    assert confident(index.search(query)) == RIGHT


def test_an_expansion_may_have_nothing_left_to_verify(collection):
    index = Index.open(collection.index.folder, channels=["words"])
    for within, shot in (("media/2.jpg", "2.jpg"), ("media/film.mp4", "film.mp4#25")):
        assert confident(index.search(object=collection.example, within=collection.root / within)) == [shot]
    narrow = Index.open(index.folder, channels=["words"], options={"words.shortlist": 4})  # which the example verifies
    assert confident(narrow.search(object=collection.example)) == RIGHT


def test_the_background_is_a_hint_and_never_a_match(collection):
    picture = street(3, scenes.SIZE)
    box = place(picture, emblem(0), (200, 150), 130)
    example = Example(np.asarray(picture), box)
    hits = collection.index.search(object=example)
    assert confident(hits) == confident(hits[:4]) == RIGHT
    without = Index.open(collection.index.folder, options={"words.background": 0}).search(object=example)
    scores = [{hit.shot: matched(hit) for hit in some} for some in (hits, without)]
    gains = {shot: score - scores[1].get(shot, 0) for shot, score in scores[0].items()}
    assert max(gains, key=gains.get) == "3.jpg" and gains["3.jpg"] > 0.05


def test_a_negative_print_is_found(collection):
    assert confident(collection.index.search(object=np.asarray(ImageOps.invert(emblem(0))))) == RIGHT


@pytest.mark.parametrize("kind", ["object", "place"])
def test_mirrored_footage_is_found_with_its_box(collection, kind):
    picture = street(77, scenes.SIZE)
    x1, y1, x2, y2 = place(picture, emblem(0), (120, 150), 160)
    example = Example(np.asarray(ImageOps.mirror(picture)), (scenes.SIZE[0] - x2, y1, scenes.SIZE[0] - x1, y2))
    hits = Index.open(collection.index.folder, channels=["words"]).search(**{kind: example})
    assert confident(hits) == RIGHT
    assert all(overlap(hit.box, collection.boxes[hit.shot]) > 0.7 for hit in hits[:4] if hit.time is None)
    plain = Index.open(collection.index.folder, channels=["words"], options={"words.mirrored": False})
    assert not confident(plain.search(**{kind: example}))


@pytest.mark.parametrize("seed", range(1, 7))
def test_what_is_absent_gives_no_confident_hit(collection, seed):
    hits = collection.index.search(object=np.asarray(emblem(seed)))
    hits += collection.index.search(place=np.asarray(street(500 + seed, scenes.SIZE)))
    assert hits and not confident(hits)
    assert "blank.png" not in [hit.shot for hit in hits]


def test_several_examples_find_what_each_shows_and_several_kinds_need_them_all(collection):
    media = collection.root / "media"
    assert confident(collection.index.search(place=[media / "1.jpg", media / "7.jpg"])) == ["1.jpg", "7.jpg"]
    hits = collection.index.search(object=collection.example, place=np.asarray(street(5, scenes.SIZE)))
    assert confident(hits) == [hits[0].shot] == ["5.jpg"]
    assert set(hits[0].evidence) == {"object", "place"}
    assert overlap(hits[0].box, collection.boxes["5.jpg"]) > LEAST_OVERLAP["5.jpg"]


def test_expansion_reaches_a_view_that_the_example_cannot(tmp_path):
    """Each photo shows the mural more foreshortened than the last."""
    mural, media = emblem(3), [Decoded(f"other {seed}", np.asarray(street(seed, scenes.SIZE))) for seed in range(6)]
    for step, squeeze in enumerate([0.72, 0.52, 0.37, 0.27]):
        picture = street(50 + step, scenes.SIZE)
        box = place(picture, mural, (200, 150), 280, squeeze=squeeze)
        media.append(Decoded(str(step), np.asarray(picture)))
    Index.open(tmp_path, create=True, channels=["words"]).add(media)
    plain = Index.open(tmp_path, options={"words.expansions": 0}).search(object=np.asarray(mural))
    expanded = Index.open(tmp_path).search(object=np.asarray(mural))
    assert set(confident(plain)) <= set(confident(expanded)) <= set("0123")
    assert [hit.shot for hit in expanded[:4]] == list("0123")
    before, after = (next(hit for hit in hits if hit.shot == "3") for hits in (plain, expanded))
    assert not before.confident and matched(after) > matched(before) + 0.1
    assert after.evidence["object"]["words"]["expanded"] and overlap(after.box, box) > 0.7


def test_a_hit_never_vouches_for_itself(tmp_path):
    Index.open(tmp_path, create=True, channels=LOOKS).add(np.asarray(street(0, scenes.SIZE)))
    view = np.asarray(street(0, scenes.SIZE).rotate(30))
    (hit,) = Index.open(tmp_path, options={"words.expansions": 0}).search(place=view)
    nearly = Index.open(tmp_path, options={"words.certainty": hit.evidence["place"]["words"]["certainty"] * 1.1})
    assert not confident(nearly.search(place=view))


def test_a_scene_that_fills_the_archive_is_found_from_another_view(tmp_path):
    """The vocabulary then has a word for each of its features."""
    scene, noise = street(0, (240, 180)), np.random.default_rng(0)
    index = Index.open(tmp_path, create=True, channels=["words"])
    index.add([(scene + noise.normal(0, 2, (180, 240, 3))).clip(0, 255).astype(np.uint8) for _ in range(150)])
    view = scene.crop((60, 60, 180, 180)).resize((150, 190)).rotate(20, Image.Resampling.BICUBIC)
    assert len(confident(index.search(object=np.asarray(view), top=200))) == 150


def test_a_run_goes_on_without_a_blank_example(collection, caplog):
    blank = collection.root / "media" / "blank.png"
    assert confident(collection.index.run({"a": {"object": [blank, collection.example]}})["a"]) == RIGHT
    assert "blank.png has no features" in caplog.text
    with pytest.raises(InputError, match=r"topic b: .*blank\.png has no features"):
        collection.index.run({"b": {"object": [blank]}})


def test_every_one_of_many_appearances_is_verified(tmp_path):
    index = Index.open(tmp_path, create=True, channels=LOOKS, options={"words.shortlist": 4, "words.expansions": 0})
    media = []
    for number in range(20):
        picture = street(number, (240, 200))
        place(picture, emblem(0), (120, 100), 120 + 2 * number)
        media.append(np.asarray(picture))
    index.add(media)
    assert len(confident(index.search(object=np.asarray(emblem(0))))) == 20


def test_boxes_are_in_the_pixels_of_a_large_picture(tmp_path):
    picture = street(0, (600, 450)).resize((3000, 2250))
    box = place(picture, emblem(0), (2100, 900), 700)
    index = Index.open(tmp_path, create=True, channels=LOOKS)
    index.add(np.asarray(picture))
    for example in (np.asarray(emblem(0)), Example(np.asarray(picture), box)):
        (hit,) = index.search(object=example)
        assert hit.confident and hit.size == [3000, 2250] and overlap(hit.box, box) > 0.9


def test_a_second_of_a_long_fixed_take_is_found(tmp_path):
    scene, shown = street(0, (640, 480)), street(0, (640, 480))
    box = place(shown, emblem(0), (500, 380), 79)  # 2% of the frame
    write_video(tmp_path / "camera.mp4", (shown if 401 <= frame < 411 else scene for frame in range(600)), rate=10)
    index = Index.open(tmp_path / "index", create=True, channels=LOOKS)
    assert index.add(tmp_path).keyframes < 8
    hit = index.search(object=np.asarray(emblem(0)))[0]
    assert hit.confident and 40.1 <= hit.time < 41.1 and overlap(hit.box, box) > 0.7


def test_within_and_top(collection):
    search, film = collection.index.search, collection.root / "media" / "film.mp4"
    for within in (film, "film.mp4"):
        hits = search(object=collection.example, within=within)
        assert {hit.file for hit in hits} == {str(film)} and confident(hits) == ["film.mp4#25"]
    assert search(object=collection.example, top=2) == search(object=collection.example)[:2]
    with pytest.raises(InputError, match="no indexed file lies within"):
        search(object=collection.example, within=collection.root / "med")


def test_threads_get_the_same_answer(collection):
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: collection.index.search(object=collection.example), range(8)))
    assert all(answer == answers[0] for answer in answers)


def test_a_person_is_searched_by_texture_with_a_warning(collection, caplog):
    with caplog.at_level(logging.WARNING):
        assert confident(collection.index.search(person=collection.example)) == RIGHT
    assert "no faces" in caplog.text


@pytest.mark.parametrize(
    ("example", "message"),
    [
        ("{photo}@900,10,950,60", r"box 900,10,950,60 lies outside .*example.png \(400x300\)"),
        ("{photo}@300,10,600,200", "lies partly outside"),
        ("{photo}@50,50,20,90", "is empty"),
        ("{photo}@0.1,0.1,0.6,0.6", "not fractions"),
        ("{photo}@1,2,3", "is not a box"),
        ("{photo}@", "must follow"),
        ("{photo}x@1,2,30,40", "names no file"),
        ("{media}/blank.png", "has no features"),
        ("{media}/blank.png@10,10,90,90", "has no features"),
        ("{media}/film.mp4@99s", "film.mp4"),
        ("{media}/film.mp4@2s-1s", "in order"),
        ("{media}/film.mp4", "is a video; say when"),
        (Example(np.zeros((9, 9), np.uint8), mask=np.zeros((9, 9))), "is empty"),
        (Example(np.zeros((9, 9), np.uint8), mask=np.ones((5, 7))), "is 7x5, but"),
        (Example(np.zeros((9, 9), np.uint8), box=[0, 0, np.nan, 4]), "NaN"),
        (Example(np.zeros((9, 9), np.uint8), box=[0, 0, 4]), "shape"),
        (np.full((9, 9, 3), np.nan), "uint8"),
        (np.zeros((2, 9, 9, 3), np.uint8), "shape"),
        (7, "path or a NumPy array"),
        ([], "examples"),
    ],
)
def test_a_bad_example_is_named(collection, example, message):
    if isinstance(example, str):
        example = example.format(photo=collection.root / "example.png", media=collection.root / "media")
    with pytest.raises(InputError, match=message):
        collection.index.search(object=example)


def test_a_missing_or_empty_index_is_an_error(collection, tmp_path):
    with pytest.raises(StoreError, match="no index in"):
        Index.open(tmp_path / "nowhere")
    with pytest.raises(InputError, match="holds no media"):
        Index.open(tmp_path / "new", create=True, channels=LOOKS).search(object=collection.example)


def test_blas_is_held_to_one_thread_until_the_last_holder_lets_go():
    def counts():
        return {
            pool["num_threads"]
            for pool in threadpool_info()
            if pool["user_api"] == "blas" and "numpy" in pool["filepath"]
        }

    with threadpool_limits(2, "blas"):
        before, first, second = counts(), one_blas_thread(), one_blas_thread()
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        assert counts() <= {1}
        second.__exit__(None, None, None)
        assert counts() == before
