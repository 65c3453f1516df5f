"""The page in each browser, used as an archivist would. The app is mounted under a path, and has a token."""

import csv
import io
import re
from types import SimpleNamespace

import kinds
import numpy as np
import pytest
import scenes
import toy_faces
from browsing import downloaded, drag, expect, give, searched, shots, watched
from fastapi import FastAPI
from PIL import Image
from serving import running, until

from insearch import Decoded, Example, Index, Search
from insearch.server import create_app

TOKEN = "a-token+for/the&tests"
SURE = ["2.jpg", "5.jpg", "film.mp4#25"]


@pytest.fixture(scope="module")
def site(archive, browser, tmp_path_factory):
    """Each browser gets fresh indexes."""
    root = tmp_path_factory.mktemp("site")
    options = {"faces.model": str(toy_faces.pack(root / "toy"))}
    people = Index.open(root / "people", create=True, channels=["faces"], options=options)
    people.add([Decoded(name, toy_faces.picture((96, 96, getattr(toy_faces, name)))) for name in ("RED", "GREEN")])
    outer, index = FastAPI(), archive.copy()
    outer.mount("/archive", create_app(index, token=TOKEN))
    outer.mount("/people", create_app(people))
    outer.mount("/empty", create_app(Index.open(root / "empty", create=True, channels=["words"])))
    outer.mount("/kinds", create_app(kinds.indexed(root / "kinds", range(12))))
    with running(outer) as client:
        yield SimpleNamespace(address=str(client.base_url), index=index)


@pytest.fixture
def page(browser, site):
    with watched(browser, site.address) as page:
        page.goto("/archive/#token=a-token%2Bfor%2Fthe%26tests")
        expect(page.get_by_text("Show it what to find")).to_be_visible()
        yield page


def test_from_a_dropped_picture_to_a_saved_and_exported_search(archive, page):
    give(page, archive.picture, "drop")
    drag(page, archive.box[:2], (250, 200))
    drag(page, (250, 200), archive.box[2:])
    assert searched(page, page.locator(".editor .primary").click)["object"][0]["box"] == archive.box
    assert sorted(shots(page, ".confident")) == SURE and page.locator(".confident .box").count() == 3
    first, second, third = shots(page)[:3]
    for key in "nyyu":
        page.keyboard.press(key)
    page.keyboard.press("ArrowLeft")
    page.keyboard.press("u")
    sent = searched(page, lambda: page.keyboard.press("r"))
    assert (sent["wrong"], sent["right"]) == ([first], [second])
    assert shots(page)[0] == second and first not in shots(page)
    assert shots(page, ".tile:focus") == shots(page)[1:2]  # the next key judges a hit that has no mark yet

    page.keyboard.press("s")
    page.get_by_label("Name", exact=True).fill("<i>Emblem</i>")
    page.keyboard.press("Enter")
    expect(page.locator("#query h1")).to_have_text("<i>Emblem</i>")
    with page.expect_response("**/marks"):
        page.locator(f'.tile[data-shot="{third}"] [data-verdict=right]').click()
    page.get_by_role("button", name="New", exact=True).click()
    page.reload()
    page.get_by_role("link", name="Saved").click()
    assert searched(page, page.get_by_label("Open <i>Emblem</i>").click)["right"] == [second, third]

    page.get_by_role("button", name="Export").click()
    page.get_by_label(re.compile("^Marked right")).check()
    rows = csv.DictReader(io.StringIO(downloaded(lambda: page.keyboard.press("Enter")).decode("utf-8-sig")))
    assert {row["shot"]: row["mark"] for row in rows} == {second: "right", third: "right"}


def test_a_concept_is_taught_from_marks_searched_for_and_deleted(page, tmp_path):
    page.goto("/kinds/")
    Image.fromarray(kinds.picture(99)[0]).save(tmp_path / "example.png")
    expect(page.get_by_text("Show it what to find")).to_be_visible()
    give(page, tmp_path / "example.png", "drop")
    searched(page, page.locator(".editor .primary").click)
    for shot, verdict in {"0": "right", "3": "right", "6": "right", "1": "wrong"}.items():
        page.locator(f'.tile[data-shot="{shot}"] [data-verdict={verdict}]').click()
    page.get_by_role("button", name="Teach a concept").click()
    page.get_by_label("Name", exact=True).fill(name := "<img src=x> a/b")
    page.keyboard.press("Enter")
    assert searched(page, page.get_by_role("checkbox", name=name).check)["concept"] == [name]
    page.get_by_role("link", name="Concepts").click()
    expect(page.locator("#concepts")).to_contain_text("3 right, 1 wrong")
    page.get_by_label(f"Find {name}").click()
    sent = searched(page, page.get_by_role("button", name="Discard it").click)
    assert (sent["concept"], sent["object"]) == ([name], []) and set(shots(page)[:4]) == {"0", "3", "6", "9"}
    page.locator("#results .tile .stage").first.click()
    expect(page.get_by_text("Why it matched the concept")).to_be_visible()
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Save", exact=True).click()
    with page.expect_response(lambda answer: answer.url.endswith("/saved")):
        page.keyboard.press("Enter")
    page.get_by_role("button", name="New", exact=True).click()
    page.get_by_role("link", name="Saved").click()
    assert searched(page, page.get_by_label(f"Open {name}").click)["concept"] == [name]
    page.get_by_role("link", name="Concepts").click()
    page.locator("#concepts").get_by_label(f"Delete {name}").click()
    page.get_by_role("button", name="Delete", exact=True).click()
    expect(page.get_by_text("No concepts yet")).to_be_visible()


def test_no_mark_of_a_saved_search_is_lost(archive, page, site):
    def stored():
        search = site.index.saved.get(id)
        return search.right, search.wrong

    id = site.index.saved.save(Search("Kept", object=[Example(archive.picture, archive.box)])).id
    page.get_by_role("link", name="Saved").click()
    searched(page, page.get_by_label("Open Kept").click)
    first, second, third = shots(page)[:3]
    page.context.set_offline(True)
    page.keyboard.press("y")
    expect(page.locator("#toast")).to_contain_text("aren't saved yet")
    page.context.set_offline(False)
    until(lambda: page.wait_for_timeout(50) or stored() == ([first], []))
    page.route("**/marks", lambda route: route.abort())
    page.keyboard.press("n")
    searched(page, page.reload)
    page.unroute("**/marks")
    site.index.saved.mark(id, {third: True})  # as another tab would
    page.keyboard.press("s")
    with page.expect_response(lambda answer: answer.request.method == "PUT"):
        page.keyboard.press("Enter")
    expect(page.locator(".tally")).to_contain_text("2 right1 wrong")
    page.get_by_role("button", name="Clear").click()
    assert stored() == ([first, third], [second])
    with page.expect_response("**/marks"):
        page.get_by_role("button", name="Clear them").click()
    assert stored() == ([], [])


def test_a_hit_shows_its_thumbnail_until_its_video_has_reached_it(page):
    page.get_by_label("Spoken words").fill("kettle")
    searched(page, lambda: page.keyboard.press("Enter"))
    page.get_by_label("Spoken words").blur()
    page.route("**/api/video?*", lambda _route: None)  # held until the route is taken off
    with page.expect_request("**/api/video?*"):
        page.keyboard.press("Enter")
    expect(page.locator(".viewer .watch .fitted img")).to_be_visible()
    expect(page.locator("video")).to_have_css("opacity", "0")
    page.unroute("**/api/video?*")
    expect(page.locator("video")).to_have_css("opacity", "1")


def test_a_painted_mask_finds_a_hit_that_plays_and_is_explained(archive, page):
    give(page, archive.picture, "paste")
    page.get_by_role("button", name="Paint").click()
    page.get_by_label("Brush size").fill("120")
    drag(page, (150, 100), (250, 100), (250, 150), (150, 150), (150, 200), (250, 200))
    (example,) = searched(page, page.locator(".editor .primary").click)["object"]
    mask = np.asarray(Image.open(io.BytesIO(page.request.get(f"/archive/api/pictures/{example['mask']}").body())))
    assert mask[150, 200].min() > 200 and mask[20, 20].max() < 50 and sorted(shots(page, ".confident")) == SURE
    page.keyboard.press("g")
    page.evaluate("""() => addEventListener("playing", ({target}) => window.began ??= target.currentTime, true)""")
    page.locator(".timeline .sure").click()
    expect(page.locator(".viewer .shots button")).to_have_count(3)
    expect(page.locator(".said")).to_have_text(scenes.ODD_WORDS)
    expect(page.locator(".pair").nth(15)).to_be_attached()
    assert page.wait_for_function("() => window.began !== undefined") and page.evaluate("began") >= 1


def test_a_click_on_a_face_searches_for_that_person(page, tmp_path):
    Image.fromarray(toy_faces.picture((64, 96, toy_faces.RED), (160, 96, toy_faces.GREEN))).save(tmp_path / "two.png")
    page.goto("/people/")
    expect(page.get_by_text("Show it what to find")).to_be_visible()
    page.locator("input[type=file]").set_input_files(tmp_path / "two.png")
    page.get_by_label("Face 2").click()
    assert searched(page, page.locator(".editor .primary").click)["person"][0]["box"] == [132, 68, 188, 124]
    assert shots(page)[0] == "GREEN"
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Enter")
    expect(page.locator(".viewer .warning")).to_contain_text("Only the thumbnail")


def test_empty_and_failed_states_say_what_to_do(archive, page, tmp_path):
    page.set_viewport_size({"width": 380, "height": 700})
    for words, shown in (("kettle", scenes.ODD_WORDS), ("zebra", "Nothing was found")):
        page.get_by_label("Spoken words").fill(words)
        searched(page, lambda: page.keyboard.press("Enter"))
        expect(page.locator("#results")).to_contain_text(shown)
        assert page.evaluate("[...document.querySelectorAll('html, main')].every((one) => one.scrollWidth <= 380)")
    give(page, archive.media / "film.vtt", "drop")
    expect(page.locator("#toast")).to_contain_text("not a picture")
    Image.new("RGB", (99, 99)).save(tmp_path / "blank.png")
    give(page, tmp_path / "blank.png", "drop")
    searched(page, page.locator(".editor .primary").click)
    expect(page.get_by_role("alert")).to_contain_text("Object 1 has no features")
    page.context.set_offline(True)
    page.get_by_role("button", name="Try again").click()
    expect(page.get_by_role("alert")).to_contain_text("doesn't answer")
    page.context.set_offline(False)
    page.context.clear_cookies()
    page.reload()
    for token, shown in (("wrong", "That isn't the token"), (TOKEN, "What to find")):
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", name=shown)).to_be_visible()
    page.goto("/empty/")
    expect(page.get_by_text("The collection is empty")).to_be_visible()
