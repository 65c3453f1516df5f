"""Marking the target in a picture: its kind, its face, undoing, and the keyboard."""

import io

import numpy as np
import pytest
import scenes
import toy_faces
from browsing import drag, expect, give, searched, shots
from PIL import Image
from sites import button, judge, visit
from toy_faces import GREEN, RED

from insearch import Decoded, Index
from insearch.media.drawing import street

LEFT_FACE, RIGHT_FACE = [36, 68, 92, 124], [132, 68, 188, 124]


@pytest.fixture(scope="session")
def people(tmp_path_factory):
    """An index of two faces, and a folder of pictures with none, one and both of them."""
    root = tmp_path_factory.mktemp("people")
    options = {"faces.model": str(toy_faces.pack(root / "toy"))}
    index = Index.open(root / "index", create=True, channels=["faces"], options=options)
    index.add([Decoded(name, toy_faces.picture((96, 96, getattr(toy_faces, name)))) for name in ("RED", "GREEN")])
    for name, faces in {"one": [(64, 96, RED)], "two": [(64, 96, RED), (160, 96, GREEN)]}.items():
        Image.fromarray(toy_faces.picture(*faces, size=scenes.SIZE)).save(root / f"{name}.png")
    Image.fromarray(np.array(street(1, scenes.SIZE)) // 3).save(root / "building.png")  # too dark to be a toy face
    return index, root


def expect_kind(page, kind):
    expect(page.locator(".editor footer [aria-pressed=true]")).to_have_text(kind)


def test_a_picture_is_sought_as_what_it_shows(browser, people):
    index, root = people
    with visit(browser, index) as site:
        page = site.page
        give(page, root / "one.png", "drop")
        expect(page.get_by_label("Face 1")).to_be_visible()
        drag(page, (250, 150), (380, 280))
        expect_kind(page, "Object")
        drag(page, (20, 50), (110, 140))
        assert len(searched(page, page.locator(".editor .primary").click)["person"]) == 1 and shots(page)[0] == "RED"
        give(page, root / "building.png", "drop")
        sent = searched(page, button(page, "Start a new search").click)
        assert (len(sent["object"]), sent["person"]) == (1, [])
        button(page, "New").click()

        page.locator("input[type=file]").set_input_files([root / "one.png", root / "two.png"])
        page.locator(".editor .primary").click()
        expect(page.locator(".editor .hint")).to_contain_text("There are 2 faces")
        page.get_by_label("Face 1").click()
        sent = searched(page, page.locator(".editor .primary").click)
        assert [one["box"] for one in sent["person"]] == [None, LEFT_FACE]


def test_another_face_is_another_search(browser, people):
    index, root = people
    with visit(browser, index) as site:
        page = site.page
        give(page, root / "two.png", "drop")
        expect_kind(page, "Person")
        button(page.locator(".editor"), "Object").click()
        searched(page, page.locator(".editor .primary").click)
        button(page, "Person").click()  # which of the two?
        page.get_by_label("Face 2").press("Enter")
        assert searched(page, page.locator(".editor .primary").click)["person"][0]["box"] == RIGHT_FACE
        assert shots(page)[0] == "GREEN"
        judge(page, "GREEN", "right")
        page.get_by_label("Edit Person 1").click()
        page.get_by_label("Face 1").click()
        assert searched(page, page.locator(".editor .primary").click)["right"] == []
        assert shots(page, ".confident") == ["RED"]
        page.keyboard.press("Enter")
        expect(page.locator(".viewer .watch .warning")).to_contain_text("Only the thumbnail")


def test_a_stray_drag_is_undone_and_a_box_is_drawn_by_keys(archive, browser):
    def painted(example):
        answer = page.request.get(f"/archive/api/pictures/{example['mask']}")
        return np.asarray(Image.open(io.BytesIO(answer.body())).convert("L")) > 127

    with visit(browser, archive.index) as site:
        page = site.page
        give(page, archive.picture, "drop")
        button(page, "Paint").click()
        page.get_by_label("Brush size").fill("120")
        drag(page, (150, 150), (250, 150))
        drag(page, (30, 30), (40, 30))
        page.keyboard.press("Control+z")
        page.keyboard.press("b")
        drag(page, (300, 200), (350, 250))
        button(page.locator(".editor"), "Undo").click()
        (masked,) = searched(page, page.locator(".editor .primary").click)["object"]
        assert masked["box"] is None and painted(masked)[150, 200] and not painted(masked)[30, 30]

        page.get_by_label("Edit Object 1").click()
        expect(page.locator(".editor")).to_be_visible()
        for key in ("ArrowUp", "ArrowRight", "ArrowRight", "Shift+ArrowDown"):
            page.keyboard.press(key)
        (boxed,) = searched(page, lambda: page.keyboard.press("Enter"))["object"]
        assert (boxed["box"], boxed["mask"]) == ([100 + 16, 75, 300 + 16, 225 + 6], None)  # steps of 2% from the middle
        assert searched(page, button(page, "Undo").click)["object"] == [masked]
