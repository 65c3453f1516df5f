"""Appearances and copies in the page."""

import pytest
from browsing import downloaded, expect, give, searched, watched
from serving import running

from insearch.server import create_app


@pytest.fixture
def page(passing, browser):
    with running(create_app(passing.index)) as client, watched(browser, str(client.base_url)) as page:
        page.goto("/")
        expect(page.locator("#facts")).to_contain_text("files")
        yield page


def follow(page, passing):
    give(page, passing.picture, "drop")
    searched(page, page.locator(".editor").get_by_role("button", name="Search").click)
    page.get_by_role("button", name="Find appearances").click()
    expect(page.locator(".appearances")).to_contain_text("2.0 s on screen, in 1 appearance")


def test_the_box_follows_the_target_while_it_is_on_screen(page, passing):
    follow(page, passing)
    page.locator("#results .appearance").click()
    expect(page.locator("video")).to_have_css("opacity", "1")
    box = page.locator(".box.following")
    for number in (30, 65):
        page.locator("video").evaluate("(video, time) => (video.pause(), (video.currentTime = time))", number / 25)
        centre = "parseFloat(box.style.left) + parseFloat(box.style.width) / 2"
        is_there = f"([box, percent]) => !box.hidden && Math.abs({centre} - percent) < 4"
        page.wait_for_function(is_there, arg=[box.element_handle(), (50 + 3 * number) / 4])
    page.locator("video").evaluate("(video) => (video.currentTime = 3.5)")
    expect(box).to_be_hidden()


def test_appearances_are_exported_and_go_with_their_query(page, passing):
    follow(page, passing)
    page.get_by_role("button", name="Export").click()
    page.get_by_label("EDL").check()
    assert b"00:00:01:00 00:00:03:00" in downloaded(page.locator("dialog").get_by_role("button", name="Export").click)
    expect(page.locator(".screen-time")).to_contain_text("2.0 s")
    page.locator("#results .tile [data-verdict=wrong]").first.click()
    expect(page.locator(".screen-time")).to_contain_text("0.0 s")
    searched(page, page.get_by_role("button", name="Place").click)
    expect(page.get_by_role("button", name="Find appearances")).to_be_visible()
    expect(page.locator(".appearance, .screen-time")).to_have_count(0)


def test_a_dropped_video_is_searched_for_copies(page, passing, browser):
    give(page, passing.reused, "drop", "<img src=x>.mp4")
    row = page.locator(".copies tbody tr")
    expect(row).to_contain_text("mirrored")
    expect(row).to_contain_text("<img src=x>.mp4")
    row.get_by_role("button", name="film.mp4").click()
    page.wait_for_function("() => document.querySelector('video')?.currentTime >= 3.7")
    page.keyboard.press("Escape")
    if browser.browser_type.name == "chromium":
        with page.expect_file_chooser() as chooser:
            page.get_by_role("button", name="Choose a video").click()
        chooser.value.set_files(passing.reused)
        expect(row).to_contain_text("reused.mp4")
