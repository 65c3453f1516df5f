"""Saved searches on the page: in several tabs, while the server is away, and after files are removed."""

import json

import pytest
import scenes
from browsing import downloaded, expect, searched, shots
from serving import until
from sites import button, expect_saved, judge, keep, marks_of, open_saved, save, search_picture, visit


@pytest.fixture
def site(archive, browser):
    with visit(browser, archive.copy()) as site:
        yield site


def test_one_tab_never_overwrites_the_examples_of_another(archive, site):
    saved, id = site.index.saved, keep(site.index, archive, "Emblem")
    a, b = site.page, site.tab()
    for page in (a, b):
        open_saved(page, "Emblem")
    search_picture(a, archive.media / "2.jpg")
    save(a)
    expect_saved(a)
    assert len(searched(b, b.reload)["object"]) == 2
    button(b, "Rename").click()
    b.get_by_label("Name", exact=True).fill("Badge")
    b.keyboard.press("Enter")
    expect(b.locator("#query h1")).to_have_text("Badge")
    assert saved.get(id).name == "Badge" and [one.source.exists() for one in saved.get(id).object] == [True, True]

    searched(b, b.get_by_label("Remove Object 2").click)
    search_picture(a, archive.media / "5.jpg")
    save(a)
    expect_saved(a)
    save(b)
    button(b, "Save mine as a copy").click()
    expect_saved(b)
    assert [(one.name, len(one.object)) for one in saved.all()] == [("Badge", 1), ("Badge", 3)]

    a.get_by_role("link", name="Saved").click()
    a.get_by_label("Rename Badge").first.click()
    a.get_by_label("Name", exact=True).fill("Copy")
    a.keyboard.press("Enter")
    expect(a.locator("#saved .name")).to_have_text(["Copy", "Badge"])


def test_a_copy_for_another_subject_leaves_the_original_alone(archive, site):
    page, id = site.page, keep(site.index, archive, "Emblem", right=["2.jpg"], wrong=["1.jpg"])
    original = site.index.saved.get(id).changed
    open_saved(page, "Emblem")
    search_picture(page, archive.media / "1.jpg")
    button(page, "New").click()
    expect(page.get_by_text("Emblem has changes that aren't saved")).to_be_visible()
    button(page, "Cancel").click()
    sent = searched(page, page.get_by_label("Remove Object 1").click)
    assert sent["right"] == sent["wrong"] == []
    judge(page, "1.jpg", "right")
    page.keyboard.press("s")
    expect(page.get_by_text("Saving over it drops its 1 mark")).to_be_visible()
    page.get_by_label("Name", exact=True).fill("Street")
    page.keyboard.press("Enter")  # a copy, since that loses nothing
    expect_saved(page)
    copy = site.index.saved.all()[0]
    assert (copy.name, copy.right, copy.wrong) == ("Street", ["1.jpg"], [])
    assert marks_of(site.index, id) == (["2.jpg"], ["1.jpg"]) and site.index.saved.get(id).changed == original


def test_a_search_that_was_opened_twice_can_be_edited(archive, site):
    page, id = site.page, keep(site.index, archive, "Emblem", right=["2.jpg"], keywords=["kettle"])
    for _ in range(2):
        open_saved(page, "Emblem")
    page.get_by_label("Edit Object 1").click()
    page.locator(".editor .primary").press("ArrowRight")
    moved = searched(page, lambda: page.keyboard.press("Enter"))["object"][0]["box"]
    assert moved[0] > archive.box[0]
    searched(page, button(page, "Place").click)
    save(page)
    expect_saved(page)
    stored = site.index.saved.get(id)
    assert (stored.object, list(stored.place[0].box), stored.right) == ([], moved, ["2.jpg"])
    assert list(stored.keywords) == ["kettle"]  # which the page has no box for
    open_saved(page, "Emblem")
    assert searched(page, page.get_by_label("Remove Place 1").click)["place"] == []


def test_marks_made_while_the_server_is_away_outlast_their_tab(archive, site):
    id, page = keep(site.index, archive, "Emblem"), site.tab()
    site.page.goto("about:blank")
    open_saved(page, "Emblem")
    page.route("**/api/**", lambda route: route.abort())
    judge(page, "2.jpg", "right")
    judge(page, "5.jpg", "wrong")
    expect(page.locator("#query")).to_contain_text("Not saved yet: 2 marks")
    expect(button(page, "Saved")).to_have_count(0)
    page.close()

    other = archive.copy()  # is served at the same address, and has a search with the same id
    assert keep(other, archive, "Other") == id
    site.restart(index=other)
    page = site.tab()
    assert open_saved(page, "Other")["right"] == [] and marks_of(other, id) == marks_of(site.index, id) == ([], [])
    page.close()

    site.restart()
    page = site.tab()
    until(lambda: page.wait_for_timeout(20) or marks_of(site.index, id) == (["2.jpg"], ["5.jpg"]))
    open_saved(page, "Emblem")
    page.route("**/api/saved/*", lambda route: route.fulfill(status=404, body="A proxy has lost its server"))
    judge(page, "film.mp4#25", "right")
    expect(page.locator("#query")).to_contain_text("Not saved yet: 1 mark")
    page.unroute("**/api/saved/*")
    expect_saved(page)
    assert marks_of(site.index, id) == (["2.jpg", "film.mp4#25"], ["5.jpg"])


def test_the_marks_of_other_tabs_are_counted_used_copied_and_cleared(archive, site):
    page, saved, id = site.page, site.index.saved, keep(site.index, archive, "Emblem")
    open_saved(page, "Emblem")
    saved.mark(id, {"2.jpg": True})  # as another tab would
    expect(page.locator(".tally")).to_contain_text("1 right0 wrong")
    saved.mark(id, {"5.jpg": False})
    sent = searched(page, button(page, "Refine").click)
    assert (sent["right"], sent["wrong"]) == (["2.jpg"], ["5.jpg"])

    saved.mark(id, {"film.mp4#25": True})
    button(page, "Export").click()
    page.get_by_label("JSON").check()
    assert json.loads(downloaded(lambda: page.keyboard.press("Enter")))["right"] == ["2.jpg", "film.mp4#25"]

    saved.mark(id, {"1.jpg": False})
    save(page, "Copy", "Save as a copy")
    expect(page.locator("#query h1")).to_have_text("Copy")
    copy = saved.all()[0].id
    assert marks_of(site.index, copy) == marks_of(site.index, id) == (["2.jpg", "film.mp4#25"], ["1.jpg", "5.jpg"])

    saved.mark(copy, {"film.mp4#0": False})
    button(page, "Clear").click()
    searched(page, button(page, "Clear them").click)
    expect_saved(page)
    assert marks_of(site.index, copy) == ([], [])

    judge(page, "2.jpg", "right")
    expect_saved(page)
    saved.delete(copy)
    expect(page.locator("#query h1")).to_have_text("What to find")
    expect(page.locator(".tally")).to_contain_text("1 right0 wrong")


def test_a_search_shows_what_a_removal_left_and_never_writes_the_frame_back(archive, site):
    page, id = site.page, keep(site.index, archive, "Emblem", right=["2.jpg", "5.jpg"])
    open_saved(page, "Emblem")
    page.locator('.tile[data-shot="5.jpg"] .stage').click()
    page.get_by_role("button", name="Search with this picture").click()
    searched(page, button(page, "Add to this search").click)
    save(page)
    expect_saved(page)
    frame = site.index.saved.get(id).object[1].source

    page.get_by_label("Spoken words").fill(scenes.ODD_WORDS)  # an edit, which keeps the tab's own query in place
    site.index.remove([archive.media / "5.jpg"])
    save(page)
    assert len(searched(page, button(page, "Load the saved version").click)["object"]) == 1
    assert "5.jpg" not in shots(page) and not frame.exists()
    expect(page.locator("#query")).to_contain_text("1 picture and 1 mark went with removed files")
    expect(page.locator(".tally")).to_contain_text("1 right")
    page.get_by_role("link", name="Saved").click()
    expect(page.locator("#saved .loss")).to_have_text("1 picture and 1 mark went with removed files.")
