"""On the page: examples that no browser decodes, and hits in a panorama's tile, a page and a second video track."""

import footage
import imagecodecs
import numpy as np
import pytest
import scenes
import tifffile
from browsing import expect, shots
from PIL import Image
from sites import button, search_picture, visit

from insearch import Index
from insearch.media.drawing import emblem, place, street

PLANTED = {
    "wide.jpg": ((2625, 75, 2775, 225), (3600, 300), "hit"),
    "pages.pdf#1": ((170, 70, 330, 230), scenes.SIZE, "page 2"),
    "tracks.mkv#track1-25": ((70, 70, 230, 230), (300, 300), "0:01 to 0:02 · track 1"),
}
"""By shot: the emblem's box, the picture's size, and how the viewer's subtitle begins."""


@pytest.fixture(scope="session")
def index(tmp_path_factory):
    (media := tmp_path_factory.mktemp("kinds") / "media").mkdir()
    panorama = Image.new("RGB", (3600, 300), "grey")
    panorama.paste(street(0, scenes.SIZE), (2500, 0))
    place(panorama, emblem(0), (2700, 150), 150)
    panorama.save(media / "wide.jpg", quality=95)
    street(40, (300, 400)).save(media / "pages.pdf", save_all=True, append_images=[next(scenes.film([41], [41]))])
    square = [np.asarray(frame.crop((100, 0, 400, 300))) for frame in scenes.film([20, 21], [21])]
    footage.write_tracks(media / "tracks.mkv", list(map(np.asarray, scenes.film([30, 31]))), square)
    scenes.example(whole := media / "cut.jpg")
    whole.write_bytes(whole.read_bytes()[:40])
    index = Index.open(media.parent / "index", create=True, channels=["words"], options={"media.max_side": 400})
    index.add(media)
    return index


def write_dng(path, picture):
    """A 12-bit RGGB mosaic, from a sensor whose colours are those of sRGB."""
    rows, columns = np.indices(picture.size[::-1])
    mosaic = ((np.asarray(picture) / 255) ** 2.2 * 4095)[rows, columns, rows % 2 + columns % 2].astype(np.uint16)
    from_xyz = [n for value in (32406, -15372, -4986, -9689, 18758, 415, 557, -2040, 10570) for n in (value, 10000)]
    tags = [(271, "s", 0, "Maker"), (50706, "B", 4, (1, 4, 0, 0)), (50721, "2i", 9, from_xyz)]
    tags += [(50728, "2I", 3, (1,) * 6), (33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2)), (50717, "H", 1, 4095)]
    tifffile.imwrite(path, mosaic, photometric="cfa", extratags=tags, metadata=None)


def test_an_example_in_camera_raw_jpeg_xl_or_pdf_is_shown_and_boxed(archive, browser, index, tmp_path):
    with Image.open(archive.picture) as picture:
        write_dng(tmp_path / "a.dng", picture)
        (tmp_path / "a.jxl").write_bytes(imagecodecs.jpegxl_encode(np.asarray(picture), effort=1))
        picture.save(tmp_path / "a.pdf")
    with visit(browser, index) as site:
        page = site.page
        for name in ("a.dng", "a.jxl", "a.pdf"):
            assert [one["box"] for one in search_picture(page, tmp_path / name, archive.box)["object"]] == [archive.box]
            assert sorted(shots(page, ".confident")) == sorted(PLANTED), name
            page.wait_for_function("() => document.querySelector('.example img').naturalWidth === 400")
            button(page, "New").click()

        page.get_by_role("link", name="Collection", exact=True).click()
        page.get_by_role("button", name="1 file gave trouble").click()
        expect(page.locator(".problems")).to_contain_text("It is damaged, or of a kind that can't be decoded")


def test_a_hit_in_a_tile_a_page_or_a_second_track_is_boxed_where_it_is(archive, browser, index):
    with visit(browser, index) as site:
        page = site.page
        search_picture(page, archive.picture, archive.box)
        for shot, (box, size, subtitle) in PLANTED.items():
            page.keyboard.press("Escape")
            page.locator(f'.tile[data-shot="{shot}"] .stage').click()
            expect(page.locator(".viewer .pair").first).to_be_attached()
            assert page.inner_text(".viewer .title .quiet").startswith(subtitle)
            frame, drawn = (page.locator(f".watch .stage {part}").bounding_box() for part in (".fitted", ".box"))
            corner = np.array([drawn["x"] - frame["x"], drawn["y"] - frame["y"]])
            corners = np.r_[corner, corner + np.array([drawn["width"], drawn["height"]])]
            assert corners * size[0] / frame["width"] == pytest.approx(box, abs=15), shot

        shape = "() => { const video = document.querySelector('video'); return video.videoWidth / video.videoHeight }"
        assert page.wait_for_function(shape).json_value() == 1  # NaN, which is false, until the clip has loaded
        page.keyboard.press("Escape")
        page.wait_for_function("() => history.state === null")
        page.get_by_role("link", name="Collection", exact=True).click()
        page.get_by_label("Open tracks.mkv").click()
        for label, aspect in (("0:00 · track 1", 1), ("0:00", 4 / 3)):  # each track is shown in its own shape
            page.locator(".viewer .shots").get_by_text(label, exact=True).click()
            expect(page.locator("video")).to_have_css("opacity", "1")
            frame = page.locator(".watch .stage .fitted").bounding_box()
            assert frame["width"] / frame["height"] == pytest.approx(aspect, abs=0.02)
