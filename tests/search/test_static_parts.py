"""Overlays and fixed backgrounds are left out of an example, unless they are what it is meant to show."""

import pickle

import numpy as np
import pytest
from PIL import Image, ImageDraw
from scenes import confident

from insearch import Decoded, Example, Index
from insearch.media.drawing import emblem, place, street
from insearch.native.device import CPU

SIZE = (480, 360)
OUTLINED = {"fill": "white", "stroke_width": 2, "stroke_fill": "black"}


@pytest.fixture(params=CPU.module.simd_levels())
def simd(request):
    CPU.module.set_simd(request.param)
    yield
    CPU.module.set_simd(CPU.description)


def stamps(draw, width, height, seed):
    draw.text((12, 10), f"2031-07-24 Thu 14:{seed + 10}:{59 - seed}", font_size=24, **OUTLINED)
    draw.text((width - 160, height - 40), f"Back gate {seed % 10}", font_size=24, **OUTLINED)


def banner(draw, width, height, seed):
    draw.ellipse((width - 70, 10, width - 10, 70), "red")
    draw.text((width - 62, 26), "TV7", "white", font_size=24)
    draw.rectangle((0, height - 85, width, height), "navy")
    draw.text((10, height - 80), "BRIDGE SHUT: queues for miles", "white", font_size=30)
    draw.text(
        (-9 * seed, height - 35), "Gales by night - Bank holds rates - Zoo has twins - Jam at Exeter", font_size=22
    )


def watermark(draw, width, height, _):
    for left, top in np.ndindex(2, 3):
        corner = (20 + left * width / 2, 40 + top * height / 3)
        draw.text(corner, "Jackdaw Stock", (255, 255, 255, 170), font_size=30, stroke_width=1)


def under(overlay, picture, seed):
    overlay(ImageDraw.Draw(layer := Image.new("RGBA", picture.size)), *picture.size, seed)
    return np.asarray(Image.alpha_composite(picture.convert("RGBA"), layer).convert("RGB"))


def indexed(folder, pictures):
    index = Index.open(folder, create=True, channels=["words"])
    index.add([Decoded(str(number), np.asarray(picture)) for number, picture in enumerate(pictures)])
    return index


def verified(hits):
    return [hit for hit in hits if any(kind["words"]["confident"] for kind in hit.evidence.values())]


def most_inliers(hits):
    return max((hit.evidence["object"]["words"]["inliers"] for hit in hits), default=0)


@pytest.mark.parametrize("overlay", [stamps, banner, watermark])
def test_an_overlay_matches_nothing_and_the_picture_under_it_is_found(tmp_path, simd, overlay):
    index = indexed(tmp_path, [under(overlay, street(seed, SIZE), seed) for seed in range(5)])
    absent = index.search(object=under(overlay, street(20, SIZE), 20))
    assert not confident(absent)
    assert most_inliers(absent) < 15
    assert "box it" in absent.warnings[0]
    closer = street(3, SIZE).resize(SIZE, box=(40, 30, 440, 330))
    assert confident(index.search(place=under(overlay, closer, 21))) == ["3"]


@pytest.mark.parametrize("size", [(640, 360), (560, 420)])
def test_stamps_are_recognised_in_frames_of_another_shape_or_size(tmp_path, size):
    index = indexed(tmp_path, [under(stamps, street(seed, SIZE), seed) for seed in range(5)])
    query = pickle.loads(pickle.dumps(index.prepare(object=under(stamps, street(20, size), 20))))
    assert not confident(hits := index.search(query))
    assert most_inliers(hits) < 15


@pytest.mark.parametrize("box", [(405, 5, 475, 75), (385, 0, 480, 95), (0, 275, 440, 320)])
def test_a_boxed_overlay_is_found(tmp_path, box):
    index = indexed(tmp_path, [under(banner, street(seed, SIZE), seed) for seed in range(5)])
    hits = index.search(object=Example(under(banner, street(20, SIZE), 20), box))
    assert len(verified(hits)) >= 4
    assert not hits.warnings


def view(*things):
    """One street from a fixed camera, with emblems at these places."""
    picture = street(0, SIZE)
    for seed, centre in things:
        place(picture, emblem(seed), centre, 100, 0, 1)
    return np.asarray(picture)


def test_a_thing_is_told_from_the_fixed_background_in_its_box(tmp_path, simd):
    index = indexed(tmp_path, [view(), view((2, (80, 90))), view((3, (400, 280))), view((1, (90, 260)))])
    assert confident(index.search(object=Example(view((1, (240, 180))), (160, 100, 320, 260)))) == ["3"]


def test_what_stays_in_a_fixed_view_is_found_behind_passers_by(tmp_path, simd):
    index = indexed(tmp_path, [view((seed, (180 + 30 * seed, 180)), (seed + 9, (70, 60 * seed))) for seed in range(5)])
    for query in ({"place": view((7, (400, 90)))}, {"object": Example(view(), (140, 80, 340, 280))}):
        assert len(verified(hits := index.search(**query))) == 5
        assert not hits.warnings
