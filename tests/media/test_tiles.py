"""Panoramas and very large scans are indexed as overlapping tiles too, and hits are told in the whole picture."""

import io

import numpy as np
import pytest
import toy_faces
from PIL import Image

from insearch import Index
from insearch.media.drawing import emblem, place, street
from insearch.media.picture import Picture, fit
from insearch.media.tiles import MOST_TILES, side_to_decode, with_tiles


def tiles_of(size, max_side=64):
    """Red and green count the columns and rows of the whole picture, from 0 to 255."""
    width, height = fit(size, side_to_decode(size, max_side))
    columns, rows = np.meshgrid((np.arange(width) + 0.5) / width, (np.arange(height) + 0.5) / height)
    pixels = np.rint(np.dstack([columns, rows, rows]) * 255).astype(np.uint8)
    return list(with_tiles(Picture(pixels, size), max_side))


@pytest.mark.parametrize("size", [(640, 480), (4032, 3024), (4000, 6000), (8160, 6144), (4096, 1716), (2000, 300)])
def test_an_ordinary_picture_gets_no_tiles_and_is_decoded_no_finer(size):
    assert side_to_decode(size, 1024) == 1024
    assert [corner for _, corner in tiles_of(size, 1024)] == [None]


@pytest.mark.parametrize("size", [(10800, 2400), (900, 5000), (9000, 12000), (20000, 20000), (60000, 1500)])
def test_tiles_are_few_and_overlap_and_show_what_lies_at_their_corners(size):
    (whole, _), *tiles = tiles_of(size)
    assert whole.size == size
    assert 1 < len(tiles) <= MOST_TILES
    for axis, length in enumerate(size):
        starts, side = sorted({corner[axis] for _, corner in tiles}), tiles[0][0].size[axis]
        assert (starts[0], starts[-1] + side) == (0, length)
        assert (np.diff(starts) <= 0.81 * side).all()
    for tile, corner in tiles:
        assert max(tile.pixels.shape[:2]) <= 64
        middle = (np.array(corner) + np.array(tile.size) / 2) / size
        assert tile.pixels[..., :2].mean(axis=(0, 1)) / 255 == pytest.approx(middle, abs=0.01)


@pytest.mark.parametrize("as_file", [True, False])
def test_a_small_thing_in_a_panorama_is_found_where_it_is(tmp_path, as_file):
    panorama = Image.new("RGB", (3600, 300), "grey")
    panorama.paste(street(0, (400, 300)), (2500, 0))
    box = place(panorama, emblem(0), (2700, 150), 150)
    exif = Image.Exif()
    exif[0x0112] = 6  # stored on its side
    panorama.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "wide.jpg", exif=exif, quality=95)
    index = Index.open(tmp_path / "index", create=True, channels=["words"], options={"media.max_side": 320})
    index.add([tmp_path / "wide.jpg" if as_file else np.asarray(panorama), np.asarray(street(1, (240, 180)))])
    hit = index.search(object=np.asarray(emblem(0)))[0]
    assert (hit.confident, hit.size) == (True, [3600, 300])
    assert hit.box == pytest.approx(box, abs=10)
    assert Image.open(io.BytesIO(index.thumbnail(hit))).size == (256, 22)
    (compared,) = index.compare(np.asarray(emblem(0)), hit.shot)
    assert (compared.keyframe, compared.size) == (hit.keyframe, hit.size)
    assert compared.box == pytest.approx(box, abs=10)
    assert np.median(compared.points, axis=0)[2:] == pytest.approx((2700, 150), abs=40)


def test_a_channel_that_comes_late_gets_the_tiles_too(tmp_path):
    Image.fromarray(toy_faces.picture((1096, 96, toy_faces.RED), size=(1600, 192))).save(tmp_path / "wide.png")
    options = {"media.max_side": 320, "faces.model": str(tmp_path / "pack")}
    index = Index.open(tmp_path / "index", create=True, channels=["words", "faces"], options=options)
    assert "faces" in index.add(tmp_path / "wide.png").missing
    toy_faces.pack(tmp_path / "pack")
    index = Index.open(tmp_path / "index")
    assert index.add(tmp_path / "wide.png").filled == 1
    (hit,) = index.search(person=toy_faces.picture((160, 96, toy_faces.RED)))
    assert hit.box == pytest.approx([1068, 68, 1124, 124], abs=6)
