"""The page's main ways through, as an archivist would take them, and its keys."""

import csv
import io
import re

import kinds
import numpy as np
import pytest
import scenes
from browsing import downloaded, drag, expect, give, searched, shots
from PIL import Image
from sites import SURE, TOKEN, button, expect_saved, judge, save, search_picture, search_words, visit

from insearch import Index, Search


@pytest.fixture
def page(archive, browser):
    with visit(browser, archive.copy()) as site:
        yield site.page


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
    expect_saved(page)
    button(page, "New").click()
    page.reload()
    page.get_by_role("link", name="Saved").click()
    assert searched(page, page.get_by_label("Open <i>Emblem</i>").click)["right"] == [second, third]

    page.get_by_role("button", name="Export").click()
    page.get_by_label(re.compile("^Marked right")).check()
    rows = csv.DictReader(io.StringIO(downloaded(lambda: page.keyboard.press("Enter")).decode("utf-8-sig")))
    assert {row["shot"]: row["mark"] for row in rows} == {second: "right", third: "right"}


def test_a_concept_is_taught_from_marks_searched_for_and_deleted(browser, tmp_path):
    Image.fromarray(kinds.picture(99)[0]).save(tmp_path / "example.png")
    with visit(browser, kinds.indexed(tmp_path, range(12))) as site:
        page, name = site.page, "<img src=x> a/b"
        search_picture(page, tmp_path / "example.png")
        for shot, verdict in {"0": "right", "3": "right", "6": "right", "1": "wrong", "2": "wrong"}.items():
            judge(page, shot, verdict)
        site.index.remove(["2"])  # its mark mustn't block the lesson
        button(page, "Teach a concept").click()
        page.get_by_label("Name", exact=True).fill(name)
        page.keyboard.press("Enter")
        assert searched(page, page.get_by_role("checkbox", name=name).check)["concept"] == [name]
        page.get_by_role("link", name="Concepts").click()
        expect(page.locator("#concepts")).to_contain_text("3 right, 1 wrong")
        sent = searched(page, page.get_by_label(f"Find {name}").click)
        assert (sent["concept"], sent["object"]) == ([name], []) and set(shots(page)[:4]) == {"0", "3", "6", "9"}
        page.locator("#results .tile .stage").first.click()
        expect(page.get_by_text("Why it matched the concept")).to_be_visible()
        page.get_by_label("Close (Esc)").click()
        search_picture(page, tmp_path / "example.png")
        save(page, "Striped streets")
        expect_saved(page)
        site.index.saved.save(Search("Stripes alone", concept=[name]))

        page.get_by_role("link", name="Concepts").click()
        page.locator("#concepts").get_by_label(f"Delete {name}").click()
        expect(page.get_by_role("dialog")).to_contain_text("2 saved searches use it")
        assert set(page.get_by_role("dialog").locator("li").all_inner_texts()) == {"Striped streets", "Stripes alone"}
        sent = searched(page, button(page, "Delete").click)
        assert sent["concept"] == [] and len(sent["object"]) == 1  # what is left of the search in hand
        expect(page.get_by_text("No concepts yet")).to_be_visible()
        page.get_by_role("link", name="Saved").click()
        expect(page.locator("#saved .loss")).to_have_text([f"The concept {name} has been deleted."] * 2)
        page.get_by_label("Open Stripes alone").click()
        expect(page.get_by_text("Nothing is left to search with")).to_be_visible()


def test_the_keys_act_on_the_hit_that_is_highlighted_and_in_view(archive, page):
    search_words(page, "kettle")
    page.keyboard.press("y")
    assert shots(page, "[data-mark=right]") == ["film.mp4#25"]
    expect(page.get_by_label("Spoken words")).to_have_value("kettle")
    search_words(page, "zebra")
    expect(page.get_by_label("Spoken words")).to_be_focused()  # there is nothing to judge

    page.set_viewport_size({"width": 770, "height": 400})
    search_picture(page, archive.picture, archive.box)
    assert shots(page, '[tabindex="0"]') == shots(page)[:1]
    expect(page.locator("#results .tile").first).to_have_css("outline-style", "solid")
    page.locator("#results .tile").last.scroll_into_view_if_needed()
    page.keyboard.press("n")
    (in_view,) = shots(page, ".tile:focus")
    assert shots(page, "[data-mark=wrong]") == [] and in_view != shots(page)[0]
    page.keyboard.press("n")
    assert shots(page, "[data-mark=wrong]") == [in_view]

    button(page, "Export").click()
    button(page, "Cancel").click()
    page.keyboard.press("Space")
    expect(page.get_by_role("dialog")).to_have_attribute("aria-label", "Viewer")


def test_the_viewer_judges_only_its_hit_and_back_closes_it(page):
    search_words(page, "kettle")
    page.route("**/api/playback?*", lambda route: route.fulfill(status=404, json={"detail": "it is offline"}))
    page.keyboard.press("Enter")
    expect(page.locator(".viewer")).to_contain_text("Only the thumbnail")
    page.unroute("**/api/playback?*")
    button(page, "Try again").click()
    page.wait_for_function("() => document.querySelector('video')?.paused === false")
    right = page.locator(".viewer [data-verdict=right]")
    right.click()
    page.keyboard.press("Space")
    page.wait_for_function("() => document.querySelector('video').paused")
    expect(right).to_have_attribute("aria-pressed", "true")

    page.locator(".viewer .shots button").last.click()
    expect(page.locator(".viewer").get_by_text("You have left the hit")).to_be_visible()
    expect(page.get_by_text("A confident match")).to_be_hidden()
    page.keyboard.press("n")
    expect(right).to_have_attribute("aria-pressed", "true")
    button(page, "Back to the match").click()
    expect(right).to_be_enabled()

    page.evaluate("history.back()")
    expect(page.locator(".viewer")).to_have_count(0)
    page.keyboard.press("Enter")
    page.get_by_label("Close (Esc)").click()
    page.wait_for_function("() => history.state === null")  # closing it leaves no step to go back through
    assert shots(page) == ["film.mp4#25"]


def test_a_hit_shows_its_thumbnail_until_its_video_has_reached_it(page):
    search_words(page, "kettle")
    held = []
    page.route("**/api/video?*", lambda route: held.append(route), times=1)
    with page.expect_request("**/api/video?*"):
        page.keyboard.press("Enter")
    expect(page.locator(".viewer .watch .fitted img")).to_be_visible()
    expect(page.locator("video")).to_have_css("opacity", "0")
    held.pop().continue_()  # a route that is never answered breaks Playwright when another thread collects it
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


def test_a_second_look_and_the_evidence_of_another_packages_channel_are_put_in_words(page):
    script = """async (object) => {
        const {explain} = await import("./page/why.js");
        const hit = {probability: 0.748, evidence: {object}};
        const [verdict, [section]] = explain(hit, {}, {marks: new Map(), query: {examples: []}});
        return [verdict.lastChild, ...section.querySelectorAll("dt, dd")].map((one) => one.textContent);
    }"""
    unknown = {"colours": {"score": 0.126, "bins": 3, "confident": True}, "fused": {"graph": 0}}
    assert page.evaluate(script, unknown) == ["probability 74%", "colours", "score 0.13, bins 3"]
    for mismatch, pattern, words in ((0, 0.4, "colours fit"), (0.15, 0.9, "other colours"), (0.08, 0.3, "look-alike")):
        _, title, text = page.evaluate(script, {"fused": {"mismatch": mismatch, "pattern": pattern}})
        assert title == "Second look" and words in text


def test_empty_and_failed_states_say_what_to_do(archive, browser, page, tmp_path):
    page.set_viewport_size({"width": 380, "height": 700})
    for words, shown in (("kettle", scenes.ODD_WORDS), ("zebra", "Nothing was found")):
        search_words(page, words)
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
    with visit(browser, Index.open(tmp_path / "empty", create=True, channels=["words"])) as empty:
        expect(empty.page.get_by_text("The collection is empty")).to_be_visible()
