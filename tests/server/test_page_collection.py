"""The page's Collection in each browser: adding and removing media, and what it says of that work."""

import re
import shutil
import threading
from types import SimpleNamespace

import footage
import pytest
from browsing import expect, watched
from PIL import Image
from serving import running, until

from insearch import Decoded, Index, Search
from insearch.indexing.indexer import Report
from insearch.server import create_app
from insearch.store.writer import writing


@pytest.fixture
def site(browser, tmp_path):
    """An empty index, and the page open at its collection."""
    (inbox := tmp_path / "inbox").mkdir()
    index = Index.open(tmp_path / "index", create=True, channels=["words"])
    with running(create_app(index, add_from=[inbox])) as client, watched(browser, str(client.base_url)) as page:
        yield SimpleNamespace(page=page, index=index, inbox=inbox)


def photo(path, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(footage.scene(seed)).save(path)
    return path


def add_all(page):
    page.locator(".toolbar").get_by_role("button", name="Add media").click()
    page.locator(".entries").get_by_role("checkbox").check()
    page.get_by_role("button", name="Add", exact=True).click()


def remove(page, name):
    page.get_by_label(f"Remove {name} from").first.click()
    page.get_by_role("button", name="Remove", exact=True).click()


def test_a_job_names_what_it_left_out_and_a_stale_tab_removes_no_other_file(site):
    page, first = site.page, photo(site.inbox / "camA" / "DSC_0001.jpg", 1)
    (site.inbox / "camA" / "<img src=x>.jpg").write_text("no picture")
    (site.inbox / "notes.docx").write_text("no media")
    page.goto("/#collection")
    add_all(page)
    expect(page.locator(".job")).to_contain_text(re.compile(r"1 file couldn't be read; 1 file passed over.*docx"))
    page.get_by_role("button", name="1 file gave trouble").click()
    expect(page.locator(".problems")).to_contain_text("camA/<img src=x>.jpg")
    expect(page.locator(".problems")).to_contain_text("Not a picture or a video in a known format.")
    page.keyboard.press("Escape")

    site.index.saved.save(Search("Mine", text=["a"], within=first, right=["camA/DSC_0001.jpg"]))
    page.get_by_label("Remove DSC_0001.jpg").click()
    expect(page.locator(".removal")).to_contain_text("Mineloses 1 mark and the only file that it searches")
    site.index.remove(first)
    photo(site.inbox / "camB" / "camA" / "DSC_0001.jpg", 2)  # the same path under the indexed folder
    site.index.add(site.inbox / "camB")
    page.get_by_role("button", name="Remove", exact=True).click()
    expect(page.locator(".job[data-state=failed]")).to_be_visible()
    (survivor,) = site.index.collection.files()
    assert "camB" in survivor.path

    shutil.move(survivor.path, site.inbox / "camB" / "camA" / "Été DSC_0001.jpg")
    site.index.add(site.inbox / "camB")
    page.get_by_label("Filter by name").fill("éTÉ")
    expect(page.get_by_label("Open Été DSC_0001.jpg")).to_be_visible()


def test_removals_keep_the_view_and_a_failure_shows_until_it_is_dismissed(site):
    page, picture = site.page, footage.scene(0, 48, 48)
    site.index.add([Decoded(f"{number:03}", picture + number) for number in range(130)])
    page.goto("/#collection")
    page.get_by_label("Open 119").scroll_into_view_if_needed()
    page.get_by_label("Open 129").scroll_into_view_if_needed()
    for name in ("129", "128"):
        remove(page, name)
        expect(page.get_by_label(f"Open {name}")).to_have_count(0)
        expect(page.get_by_label("Open 127")).to_be_in_viewport()
    expect(page.locator(".job")).to_have_text(["Remove 128Removed 1 file."])
    with writing(site.index.folder):
        remove(page, "127")
        expect(failure := page.locator(".job[data-state=failed]")).to_be_in_viewport()
    page.reload()
    expect(failure).to_contain_text("being written")
    expect(page.locator("#busy")).to_have_text("Removing failed")
    failure.get_by_label("Dismiss").click()
    with page.expect_response("**/api/jobs"):
        page.reload()
    expect(page.get_by_label("Open 000")).to_be_visible()
    expect(page.locator(".job")).to_have_count(0)


def test_a_running_job_is_counted_and_its_progress_never_falls(site, monkeypatch, request):
    page, add, stage, end = site.page, Index.add, ["reading", 0.99], threading.Event()
    request.addfinalizer(end.set)  # also after a failure, since the server waits for a removal before it stops

    def slowly(index, _paths, only_under, progress):
        add(index, Decoded("first", footage.scene(1)))
        until(lambda: progress(*stage) or end.is_set())
        return Report()

    monkeypatch.setattr(Index, "add", slowly)
    monkeypatch.setattr(Index, "remove", lambda _index, _paths: until(end.is_set) and [])
    page.goto("/#collection")
    add_all(page)
    expect(page.locator("#busy")).to_have_text("Indexing: 99%")
    expect(page.locator("#facts")).to_have_text("1 shot in 1 file")
    stage[:] = "assigning words", 0.5
    expect(page.locator(".job span")).to_have_text("Assigning words.")
    assert "%" not in page.inner_text("#busy") and page.get_by_label("Read so far").evaluate("bar => bar.value") == 0.99
    page.get_by_role("button", name="Stop").click()
    remove(page, "first")
    expect(page.locator("#busy")).to_have_text("Removing")
    page.route("**/api/jobs", lambda route: route.fulfill(json=[]))  # as a server that has been restarted answers
    expect(page.get_by_role("alert")).to_contain_text("The server was restarted")
