"""The scene channel from end to end."""

import networks
import numpy as np
import pytest
import scenes
import toy_faces
from PIL import Image, ImageDraw, ImageFilter
from scenes import confident, overlap

from insearch import Decoded, Example, Index, InputError
from insearch.media.drawing import emblem, place, street


def drawn(seeds):
    return [Decoded(str(seed), np.asarray(street(seed, scenes.SIZE))) for seed in seeds]


def with_mug(seed, x, y, side):
    """A street with a plain, soft-edged mug in it, and the mug's box."""
    mug = Image.new("RGBA", (200, 160), (240, 200, 30, 0))
    pen = ImageDraw.Draw(mug)
    pen.ellipse((110, 35, 195, 125), outline=(220, 180, 25), width=18)
    pen.rounded_rectangle((5, 15, 140, 155), 25, (240, 200, 30))
    pen.ellipse((5, 3, 140, 40), (120, 70, 20), (250, 220, 90), 6)
    mug = mug.filter(ImageFilter.GaussianBlur(2)).resize((side, side * 4 // 5))
    picture = street(seed, scenes.SIZE)
    picture.paste(mug, (x, y), mug)
    return np.asarray(picture), (x, y, x + side, y + side * 4 // 5)


def test_a_plain_thing_is_found_and_boxed(dinov2, tmp_path):
    planted = {"large": with_mug(20, 40, 120, 150), "small": with_mug(21, 290, 60, 64)}
    index = Index.open(tmp_path, create=True, channels=["words", "scene"])
    index.add(drawn(range(8)) + [Decoded(name, pixels) for name, (pixels, _) in planted.items()])
    example = Example(*with_mug(22, 150, 100, 110))
    for channels in (["scene"], None):
        hits = Index.open(tmp_path, channels=channels).search(object=example)
        assert {hit.shot for hit in hits[:2]} == set(planted) >= set(confident(hits))
        assert hits[1].score > 5 * hits[2].score
        assert all(overlap(hit.box, planted[hit.shot][1]) > 0.5 for hit in hits[:2])
    assert set(hits[0].evidence["object"]) == {"words", "scene", "fused"}
    compared = index.compare(example, "large")[-1]
    points = np.array(compared.points)
    assert compared.channel == "scene" and len(points) > 5 and overlap(compared.box, planted["large"][1]) > 0.5
    assert np.median(abs((points[:, :2] - (150, 100)) * 150 / 110 + (40, 120) - points[:, 2:])) < 20


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return str(networks.backbone(tmp_path_factory.mktemp("toy") / "toy.onnx"))


@pytest.mark.parametrize(
    "options", [{}, {"scene.shortlist": 0}, {"scene.shortlist": 2}, {"scene.vocabulary.size": 4096}]
)
def test_the_inverted_index_and_the_full_match_find_a_copy(toy, tmp_path, options):
    index = Index.open(tmp_path, create=True, channels=["scene"], options={"scene.model": toy, **options})
    index.add(drawn(range(14)))
    for seed in (3, 11):
        pixels = np.asarray(street(seed, scenes.SIZE)) + np.random.default_rng(0).normal(0, 4, (300, 400, 3))
        hits = index.search(place=pixels.clip(0, 255).astype(np.uint8))
        assert hits[0].shot == str(seed) and len(hits) == 14
        assert confident(hits) == ([] if options.get("scene.shortlist") == 0 else [str(seed)])


def test_two_generations_are_searched_as_one(toy, tmp_path):
    """Arrays can't be read again, so they stay in the retired generation."""
    options = {"scene.model": toy, "scene.vocabulary.freeze": 1000}
    index = Index.open(tmp_path, create=True, channels=["scene"], options=options)
    index.add(drawn(range(4)))
    index.add(drawn(range(4, 8)), retrain=True)
    assert index.info()["channels"]["scene"]["generations"] == 2
    for seed in (1, 6):
        hits = index.search(place=np.asarray(street(seed, scenes.SIZE)), right=["2", "7"])
        assert hits[2].shot == str(seed)


def test_a_blank_example_is_refused(toy, tmp_path):
    index = Index.open(tmp_path, create=True, channels=["scene"], options={"scene.model": toy})
    index.add(drawn([0]))
    for example in (np.full((99, 99, 3), 80, np.uint8), Example(drawn([0])[0].frames, (9, 9, 13, 90))):
        with pytest.raises(InputError, match="has no features"):
            index.search(object=example)


def test_people_do_not_decide_the_place(dinov2, tmp_path):
    def staged(seed, person):
        """A dim street, with someone in a loud coat in front of it."""
        pixels = np.asarray(street(seed, scenes.SIZE).filter(ImageFilter.GaussianBlur(1.5))) // 5
        face = toy_faces.picture((200, 56, toy_faces.RED), size=scenes.SIZE)
        pixels[90:, 115:285] = np.asarray(street(person, (340, 420)).resize((170, 210))) // 4
        return np.maximum(pixels, face)

    options = {"faces.model": str(toy_faces.pack(tmp_path / "pack"))}
    index = Index.open(tmp_path / "index", create=True, options=options)
    media = {"place": np.roll(staged(1, 51), 9, 1), "person": staged(2, 50), "neither": staged(3, 52)}
    index.add([Decoded(name, pixels) for name, pixels in media.items()])
    assert confident(index.search(place=staged(1, 50))) == ["place"]
    assert confident(Index.open(index.folder, channels=["words", "scene"]).search(place=staged(1, 50))) == ["place"]
    index.add(Decoded("both", staged(1, 50)))
    scores = {hit.shot: hit.score for hit in index.search(place=staged(1, 53), right=["both"])}
    assert scores["person"] < 3 * scores["neither"]
    whole = Index.open(index.folder, options={"fusion.hide_people": False}).search(place=staged(1, 50))
    assert next(hit for hit in whole if hit.shot == "person").evidence["place"]["words"]["confident"]


def test_a_wrong_mark_lowers_what_looks_like_it_and_raises_nothing(dinov2, tmp_path):
    def with_emblem(seed, design):
        picture = street(seed, scenes.SIZE)
        box = place(picture, emblem(design), (120 + 25 * seed, 150), 150)
        return np.asarray(picture), box

    index = Index.open(tmp_path, create=True, channels=["scene"])
    designs = {"right": 0, "target": 0, "wrong": 1, "twin": 1}
    index.add([Decoded(name, with_emblem(seed, designs[name])[0]) for seed, name in enumerate(designs)] + drawn([8, 9]))
    query = index.prepare(object=Example(*with_emblem(5, 0)))
    before, after = (
        {hit.shot: hit.score for hit in index.search(query, right=["right"], wrong=wrong)} for wrong in ([], ["wrong"])
    )
    assert after["twin"] < before["twin"] / 2 and after["target"] == pytest.approx(before["target"])
    assert all(after[shot] <= before[shot] + 1e-6 for shot in after)
