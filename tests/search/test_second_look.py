"""Look-alikes: packets of one brand, which share their upper half and differ in the lower."""

import numpy as np
import pytest
import scenes
from PIL import Image, ImageEnhance, ImageOps
from scenes import confident

from insearch import Decoded, Example, Index
from insearch.media.drawing import emblem, place, street

SHOTS = 6


def packet(flavour):
    picture = Image.new("RGB", (240, 320))
    picture.paste(emblem(0).resize((240, 190)))
    colour = ("red", "blue", "green")[flavour]
    picture.paste(ImageOps.colorize(emblem(10 + flavour).convert("L"), colour, "white").resize((240, 130)), (0, 190))
    return picture


def photo(thing, seed):
    picture = street(seed, scenes.SIZE)
    place(picture, thing, (200, 150), 150 + 10 * (seed % 5), 6 * (seed % 7) - 18)
    return np.asarray(ImageEnhance.Brightness(picture).enhance(0.7 + 0.1 * (seed % 4)))


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    index = Index.open(tmp_path_factory.mktemp("shop"), create=True, channels=["words"])
    photos = [Decoded(f"{at // SHOTS}-{at % SHOTS}", photo(packet(at // SHOTS), at)) for at in range(3 * SHOTS)]
    grey = np.asarray(Image.fromarray(photo(packet(0), 50)).convert("L").convert("RGB"))
    index.add([*photos, Decoded("grey", grey)])
    return index


@pytest.mark.parametrize("flavour", [1, 2])
def test_only_the_same_product_is_confident(shop, flavour):
    wanted, example = [f"{flavour}-{at}" for at in range(SHOTS)], np.asarray(packet(flavour))
    hits = [hit for hit in shop.search(object=example) if hit.shot != "grey"]
    assert confident(hits) == sorted(hit.shot for hit in hits[:SHOTS]) == wanted
    unaided = Index.open(shop.folder, options={"fusion.second_look": 0}).search(object=example)
    assert len(confident(unaided)) > 2 * SHOTS


def test_black_and_white_loses_nothing_for_its_lack_of_colour(shop):
    assert "grey" in confident(shop.search(object=np.asarray(packet(0))))
    found = confident(shop.search(object=np.asarray(packet(0).convert("L").convert("RGB"))))
    assert {f"0-{at}" for at in range(SHOTS)} <= set(found)


def test_what_a_mask_leaves_out_is_not_compared(shop):
    brand = np.zeros((320, 240), bool)
    brand[:185], brand[-2:, :2] = True, True
    assert len(confident(shop.search(object=Example(np.asarray(packet(0)), mask=brand)))) == 3 * SHOTS + 1


def test_a_hit_does_not_depend_on_how_many_are_asked_for(shop):
    example = np.asarray(packet(1))
    assert shop.search(object=example, top=3) == shop.search(object=example)[:3]
