"""An index that is served to a browser tab, and the steps that the page's tests share."""

import contextlib
from urllib.parse import quote

from browsing import drag, expect, give, searched, watched
from fastapi import FastAPI
from serving import running

from insearch import Example, Search
from insearch.server import create_app

TOKEN = "a-token+for/the&tests"
SURE = ["2.jpg", "5.jpg", "film.mp4#25"]
"""The shots of the `archive` fixture that show its example's emblem."""


class Site:
    """The app is mounted under a path, and has a token."""

    def __init__(self, index):
        self.index, self.page = index, None
        self.restart()

    def restart(self, token=TOKEN, index=None):
        """A new app takes the old one's place, so uploads and jobs are forgotten as at a real restart."""
        self._app = create_app(index or self.index, token=token)

    async def __call__(self, *request):
        await self._app(*request)

    def tab(self):
        return _load(self.page.context.new_page(), "")


def _load(page, fragment):
    page.goto(f"/archive/{fragment}")
    expect(page.locator("#results .notice")).to_be_visible()
    return page


@contextlib.contextmanager
def visit(browser, index):
    """A `Site` whose `page` has been signed in."""
    outer, site = FastAPI(), Site(index)
    outer.mount("/archive", site)
    with running(outer) as client, watched(browser, str(client.base_url)) as page:
        site.page = _load(page, f"#token={quote(TOKEN, safe='')}")
        yield site


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def search_picture(page, picture, box=None):
    """Adds a picture to the search in hand. Returns the request."""
    give(page, picture, "drop")
    if box:
        drag(page, box[:2], box[2:])
    return searched(page, page.locator(".editor .primary").click)


def search_words(page, words):
    page.get_by_label("Spoken words").fill(words)
    return searched(page, lambda: page.keyboard.press("Enter"))


def judge(page, shot, verdict):
    page.locator(f'.tile[data-shot="{shot}"] [data-verdict={verdict}]').last.click()


def keep(index, archive, name, **more):
    """Saves a search for the archive's emblem. Returns its id."""
    return index.saved.save(Search(name, object=[Example(archive.picture, archive.box)], **more)).id


def open_saved(page, name):
    page.get_by_role("link", name="Saved").click()
    return searched(page, page.get_by_label(f"Open {name}", exact=True).click)


def save(page, name=None, choice="Save"):
    page.locator("#query").get_by_role("button", name="Save").click()
    if name:
        page.get_by_label("Name", exact=True).fill(name)
    button(page.get_by_role("dialog"), choice).click()


def expect_saved(page):
    expect(button(page, "Saved")).to_be_visible()


def marks_of(index, id):
    search = index.saved.get(id)
    return sorted(search.right), sorted(search.wrong)
