"""People in the page, and so in the HTTP API."""

import cast
import pytest
from browsing import expect, searched, shots, watched
from serving import ok, running
from toy_faces import GREEN, RED

from insearch.server import create_app

NAME = "<img src=x onerror=alert(1)> Anna"


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    return cast.indexed(tmp_path_factory.mktemp("cast"))


@pytest.fixture
def client(index):
    index.people.forget()
    with running(create_app(index)) as client:
        yield client


def test_the_api_lists_names_and_searches(client):
    assert ok(client.get("api/people/overview")) == {"grouped": False, "people": []}
    assert ok(client.get("api/people"))["people"][2] == {"id": 3, "name": None, "shots": ["blue.png"]}
    for person, wanted in ((3, {"blue.png"}), (2, {"blue.png", *cast.SHOTS[GREEN]})):  # the prepared query is kept
        assert ok(client.patch(f"api/people/{person}", json={"name": "Ben"}))["name"] == "Ben"
        hits = ok(client.post("api/search", json={"named": "Ben"}))["hits"]
        assert {hit["shot"] for hit in hits if hit["confident"]} == wanted
    unknown = client.post("api/search", json={"named": "Benn"})
    assert (unknown.status_code, unknown.json()["detail"]) == (404, "nobody is named 'Benn'; did you mean 'Ben'?")
    assert client.post("api/people/1/merge", json={"other": 9}).status_code == 404


def test_people_are_grouped_named_corrected_and_searched_for(index, client, browser):
    with watched(browser, str(client.base_url)) as page:
        page.goto("/#people")
        tiles, dialog = page.locator("#people .tile"), page.locator("dialog")
        expect(page.get_by_role("button", name="Group the faces")).to_be_visible()
        assert not index.people.is_grouped()
        page.get_by_role("button", name="Group the faces").click()
        expect(tiles.locator(".badge")).to_have_text(["4 shots", "3 shots", "1 shot"])
        expect(tiles.locator("img").first).to_have_js_property("naturalWidth", 160)
        page.get_by_role("button", name="Name Person 3").click()
        dialog.get_by_label("Name").fill(NAME)
        dialog.get_by_role("button", name="Save").click()
        page.get_by_label(f"Choose {NAME}").check()
        page.get_by_label("Choose Person 1").check()
        page.get_by_role("button", name="Merge").click()
        dialog.get_by_role("button", name="Merge").click()
        expect(tiles.locator(".name")).to_have_text([NAME, "Person 2"])

        tiles.locator(".stage").first.click()
        for shot in ("red.png", "pair.png"):
            tiles.filter(has_text=shot).get_by_role("button", name="This isn't").click()
            expect(tiles.filter(has_text=shot)).to_have_count(0)
        page.locator("#people").get_by_role("button", name="Undo").click()
        expect(tiles).to_have_count(4)
        assert searched(page, page.locator("#people").get_by_role("button", name="Search").click)["named"] == [NAME]
        assert set(shots(page, ".confident")) == cast.SHOTS[RED] - {"red.png"} | {"blue.png"}
        expect(page.locator("#query").get_by_label(NAME)).to_be_checked()

        page.get_by_role("link", name="People").click()
        page.get_by_role("button", name="Open Person 2").click()
        searched(page, page.locator("#people").get_by_role("button", name="Search").click)
        assert set(shots(page, ".confident")) == cast.SHOTS[GREEN]
