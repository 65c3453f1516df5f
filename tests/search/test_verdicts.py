"""`confident` must not depend on the processor, so each case runs at every SIMD level and network precision."""

import random

import numpy as np
import pytest
import scenes
from PIL import Image, ImageDraw
from scenes import confident

from insearch import Decoded, Example, Index
from insearch.media.drawing import place, street
from insearch.native.device import CPU


@pytest.fixture(params=CPU.module.simd_levels())
def simd(request):
    CPU.module.set_simd(request.param)
    yield
    CPU.module.set_simd(CPU.description)


@pytest.fixture(params=["auto", "fp32"])
def new_index(request, simd, dinov2, tmp_path):
    options = {"inference.precision": request.param}
    return lambda: Index.open(tmp_path, create=True, channels=["words", "scene"], options=options)


def test_pages_of_other_words_are_not_confident(new_index):
    def page(seed):
        chance, picture = random.Random(seed), Image.new("RGB", (480, 360), "white")
        for top in range(20, 330, 28):
            line = " ".join("".join(chance.choices("etaoinshrdlucm", k=chance.randint(2, 8))) for _ in range(9))
            ImageDraw.Draw(picture).text((20, top), line, "black", font_size=20)
        return np.asarray(picture)

    index = new_index()
    index.add([Decoded(str(seed), page(seed)) for seed in range(6)])
    assert confident(index.search(object=page(2)[60:250, 40:400])) == ["2"]
    assert not confident(index.search(object=page(7)))


def test_another_wall_of_the_same_bricks_is_not_confident(dinov2, tmp_path):
    def wall(seed):
        chance, picture = random.Random(seed), Image.new("RGB", (480, 360), "silver")
        for row, column in np.ndindex(13, 9):
            left, top, light = 62 * column - 31 * (row % 2) - seed, 28 * row, chance.uniform(0.7, 1.2)
            colour = tuple(round(light * level) for level in (150, 70, 50))
            ImageDraw.Draw(picture).rectangle((left, top, left + 56, top + 23), colour)
        return np.asarray(picture)

    index = Index.open(tmp_path, create=True, channels=["scene"])
    index.add([Decoded("wall", wall(0)), *(Decoded(str(seed), np.asarray(street(seed))) for seed in range(3))])
    hits = index.search(object=wall(9))
    assert hits[0].shot == "wall"
    assert not confident(hits)
    assert confident(index.search(object=np.asarray(street(1))))[0] == "1"


def test_signs_in_one_typeface_are_told_apart_and_a_half_hidden_one_is_confident(tmp_path, simd):
    def sign(seed):
        chance, picture = random.Random(seed), Image.new("RGB", (320, 320), "ivory")
        for top in range(15, 280, 60):
            ImageDraw.Draw(picture).text((15, top), "".join(chance.choices("AEKNRSGBHM", k=8)), "navy", font_size=50)
        return picture

    def shot(name, seed, thing):
        picture = street(seed, scenes.SIZE)
        place(picture, thing, (200, 150), 260, 5 * seed - 20, 0.85)
        return Decoded(name, np.asarray(picture))

    hidden = sign(0)
    hidden.paste(street(30, (160, 320)))
    index = Index.open(tmp_path, create=True, channels=["words"])
    index.add([shot("hidden", 8, hidden), *(shot(str(seed), seed, sign(seed)) for seed in range(8))])
    found = [confident(index.search(object=np.asarray(sign(seed)))) for seed in (0, 1, 2, 20, 21, 22)]
    assert found == [["0", "hidden"], ["1"], ["2"], [], [], []]


@pytest.mark.parametrize(("text", "corner"), [("(c) County Record Office", (20, 420)), ("NEWS\nLIVE 24", (20, 15))])
def test_a_shared_watermark_is_no_match_unless_it_is_the_target(new_index, text, corner):
    def marked(seed):
        picture = street(seed)
        style = {"font_size": 26, "stroke_width": 2}
        ImageDraw.Draw(picture).text(corner, text, "white", stroke_fill="black", **style)
        return np.asarray(picture), ImageDraw.Draw(picture).textbbox(corner, text, **style)

    index = new_index()
    index.add([marked(seed)[0] for seed in range(6)])
    for seed in (20, 21, 22):
        assert not confident(index.search(place=marked(seed)[0]))
    assert len(confident(index.search(object=Example(*marked(20))))) == 6


def test_a_target_that_stays_in_place_and_is_mostly_hidden_is_confident(new_index):
    scene = street(0)
    hidden = scene.copy()
    hidden.paste(street(1).crop((0, 0, 400, 480)), (265, 0))
    index = new_index()
    index.add(Decoded("hidden", np.asarray(hidden)))
    assert confident(index.search(object=Example(np.asarray(scene), (200, 150, 480, 470)))) == ["hidden"]
