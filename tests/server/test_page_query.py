"""On the page, marks and results belong to the query that they were made for, and a change to it can be undone."""

import functools
import json

import pytest
import scenes
import toy_siglip
from browsing import downloaded, expect, give, searched, shots
from sites import SURE, button, judge, search_picture, search_words, visit

from insearch import Index
from insearch.channels.description.channel import DescriptionChannel, DescriptionOptions

SAID = "film.mp4#25"


@pytest.fixture
def site(archive, browser):
    with visit(browser, archive.copy()) as site:
        yield site


def marks_in(request):
    return request["right"], request["wrong"]


def test_marks_and_results_dont_outlive_their_words(site):
    page, words = site.page, site.page.get_by_label("Spoken words")
    search_words(page, "kettle")
    judge(page, SAID, "right")
    words.fill("zebra xylophone")
    expect(page.get_by_text("These results are old")).to_be_visible()
    expect(button(page, "Export")).to_be_disabled()
    words.blur()
    page.keyboard.press("n")  # the old hit takes no mark
    assert marks_in(search_words(page, "zebra xylophone")) == ([], []) and shots(page) == []
    assert marks_in(search_words(page, "kettle")) == ([SAID], [])

    judge(page, SAID, "wrong")
    searched(page, button(page, "Refine").click)
    expect(page.get_by_text("Nothing was found")).to_be_visible()
    assert marks_in(search_words(page, "onerror")) == ([], []) and shots(page) == [SAID]
    words.press("Escape")
    expect(page.get_by_text("Show it what to find")).to_be_visible()
    assert searched(page, button(page, "Undo").click)["text"] == ["onerror"]


def test_marks_stay_with_their_subject_and_every_change_can_be_undone(archive, site, tmp_path):
    page = site.page
    scenes.example(tmp_path / "other.png", seed=1)
    (first,) = search_picture(page, archive.picture, archive.box)["object"]
    judge(page, "2.jpg", "right")
    judge(page, "5.jpg", "wrong")
    made = (["2.jpg"], ["5.jpg"])
    assert marks_in(search_words(page, "kettle")) == made
    expect(page.get_by_label("Spoken words")).to_have_accessible_description(
        "Beside a picture, words only lift its hits. They find none of their own."
    )
    assert searched(page, lambda: page.get_by_label("Spoken words").press("Escape"))["text"] == []
    assert marks_in(search_picture(page, archive.media / "2.jpg")) == made  # another view of the same thing

    sent = searched(page, page.get_by_label("Remove Object 1").click)
    page.get_by_label("Remove Object 1").dispatch_event("click", {"detail": 2})  # Firefox's driver counts no clicks
    assert len(sent["object"]) == page.locator(".example").count() == 1 and marks_in(sent) == ([], [])
    sent = searched(page, lambda: page.keyboard.press("Control+z"))
    assert sent["object"][0] == first and marks_in(sent) == made

    button(page, "New").click()
    button(page, "Discard it").click()
    expect(page.locator(".example")).to_have_count(0)
    assert searched(page, button(page, "Undo").click) == sent

    searched(page, page.get_by_label("Remove Object 2").click)
    page.get_by_label("Remove Object 1").click()
    assert marks_in(search_picture(page, tmp_path / "other.png")) == ([], [])
    searched(page, page.reload)
    expect(page.get_by_text("2 marks for an earlier query")).to_be_visible()
    assert marks_in(searched(page, button(page, "Use them here").click)) == made


def test_a_wrong_mark_can_be_seen_and_taken_off_and_clearing_searches_again(archive, site):
    page = site.page
    search_picture(page, archive.picture, archive.box)
    for shot in ("2.jpg", "5.jpg"):
        judge(page, shot, "wrong")
    searched(page, button(page, "Refine").click)
    assert shots(page, ".confident") == [SAID]
    page.get_by_role("button", name="2 wrong").click()
    expect(page.get_by_role("dialog").locator("img")).to_have_count(2)
    judge(page, "5.jpg", "wrong")
    assert marks_in(searched(page, button(page, "Close").click)) == ([], ["2.jpg"]) and "5.jpg" in shots(page)

    button(page, "Clear").click()
    searched(page, button(page, "Clear them").click)
    assert sorted(shots(page, ".confident")) == SURE
    assert marks_in(searched(page, button(page, "Undo").click)) == ([], ["2.jpg"])


def test_results_follow_the_collection(archive, site):
    page = site.page
    both = [archive.picture, archive.media / "2.jpg"]
    assert len(searched(page, lambda: page.locator("input[type=file]").set_input_files(both))["object"]) == 2
    judge(page, "5.jpg", "right")
    page.get_by_role("link", name="Collection", exact=True).click()
    page.get_by_label("Remove 5.jpg").click()
    button(page, "Remove").click()
    expect(page.locator(".job[data-state=done]")).to_be_visible()
    expect(page.locator("#facts")).to_contain_text("4 files")
    page.get_by_role("link", name="Search", exact=True).click()
    expect(page.locator(".tally")).to_be_empty()
    expect(page.locator("#results")).to_have_attribute("data-status", "ready")
    assert "5.jpg" not in shots(page) and SAID in shots(page) and not page.locator("#results .warning").count()

    site.index.remove([archive.media / "film.mp4"])  # by someone else, so the page hasn't been told
    button(page, "Export").click()
    page.get_by_label("JSON").check()
    page.get_by_label("All but").check()
    exported = {hit["shot"] for hit in json.loads(downloaded(lambda: page.keyboard.press("Enter")))["hits"]}
    assert "2.jpg" in exported and not any(shot.startswith("film") for shot in exported)

    site.index.add(archive.media / "5.jpg")
    page.evaluate("dispatchEvent(new Event('focus'))")
    expect(page.get_by_text("The collection has changed since this search")).to_be_visible()
    searched(page, button(page, "Update the results").click)
    assert "5.jpg" in shots(page)


def test_whoever_waits_for_a_search_that_is_replaced_gets_the_new_results(site):
    search_words(site.page, "kettle")
    script = """async () => {
        const {run, state} = await import("./page/state.js");
        const awaited = run();  // as an export does
        run();  // as the end of a removal does
        await awaited;
        return state.status;
    }"""
    assert site.page.evaluate(script) == "ready"


def test_hits_that_are_all_unlikely_are_folded_away(site, tmp_path):
    page = site.page
    box = scenes.example(tmp_path / "absent.png", seed=7)
    search_picture(page, tmp_path / "absent.png", box)
    expect(page.get_by_role("heading", name="Nothing matched")).to_be_visible()
    assert shots(page) == []
    page.get_by_role("button", name="nearest shot").click()
    assert shots(page) and shots(page, ".confident") == []

    (hit,) = site.index.search(text="kettle")
    for score, probability, shown in ((0.9, 0.4, []), (0.01, 0.6, [SAID])):  # the score has no say
        one = vars(hit) | {"score": score, "probability": probability, "confident": False}
        answer = {"hits": [one], "warnings": [], "unknown": []}
        page.route("**/api/search", lambda route, _request, answer=answer: route.fulfill(json=answer))
        search_words(page, str(score))
        assert shots(page) == shown


def test_a_masked_example_outlasts_a_restart_and_a_new_token_is_asked_for(archive, site):
    page = site.page
    give(page, archive.picture, "drop")
    button(page, "Paint").click()
    page.get_by_label("Brush size").fill("120")
    page.locator(".editor .fitted").click()
    site.restart("another")  # while the mask is only in the editor
    page.locator(".editor .primary").click()
    page.get_by_label("Token").fill("another")
    page.keyboard.press("Enter")
    expect(page.locator("#results")).to_have_attribute("data-status", "ready")
    found, sent = shots(page), page.evaluate("JSON.parse(lastSearch)")
    assert sent["object"][0]["mask"] and found
    page.wait_for_function("() => [...document.querySelectorAll('.example img')].every((one) => one.naturalWidth)")

    site.restart("another")
    page.reload()  # now the page doesn't have the file either
    expect(page.get_by_role("alert")).to_contain_text("Add the same picture again")
    give(page, archive.picture, "drop")
    expect(page.locator("#results")).to_have_attribute("data-status", "ready")
    assert (shots(page), page.evaluate("JSON.parse(lastSearch)")) == (found, sent)


def test_a_description_offers_its_channel_and_is_searched_once_that_is_added(browser, tmp_path):
    model = toy_siglip.write(tmp_path / "siglip")
    index = Index.open(tmp_path / "index", create=True, channels=["words"])
    scenes.photos(tmp_path / "media", [0, 1, 2])
    index.add(tmp_path / "media")
    with visit(browser, index) as site, pytest.MonkeyPatch.context() as patch:
        patch.setattr(DescriptionChannel, "Options", functools.partial(DescriptionOptions, model))
        page = site.page
        page.get_by_label("Description").fill("a red tractor")
        page.keyboard.press("Enter")
        expect(page.get_by_text("needs the description channel")).to_be_visible()
        button(page, "Add search by description…").click()
        expect(page.get_by_text("reads 3 files again")).to_be_visible()
        button(page, "Start").click()
        expect(page.locator("#results")).to_have_attribute("data-status", "ready")
        assert json.loads(page.evaluate("lastSearch"))["description"] == ["a red tractor"]
        expect(button(page, "Add search by description…")).to_be_hidden()
        page.get_by_label("Description").press("Escape")
        expect(page.get_by_text("Show it what to find")).to_be_visible()
        assert searched(page, button(page, "Undo").click)["description"] == ["a red tractor"]
        expect(page.get_by_label("Description")).to_have_value("a red tractor")
    assert Index.open(index.folder).info()["channels"]["description"].get("files_without", 0) == 0
