"""The browsers that the page is tested in: the system's Chromium and Firefox, both driven by Playwright.

A test that takes the `browser` fixture runs in both, and opens its tabs with `watched`.
"""

import base64
import contextlib
import mimetypes
import os
import re
import shutil
import socket
import tempfile
from pathlib import Path

import numpy as np
import pytest
import scenes
from serving import until

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=30_000)

DOWNLOADS = tempfile.TemporaryDirectory(prefix="insearch-downloads-")
CHROMIUM_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-domain-reliability"]
FIREFOX_PREFERENCES = {
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disablePrefetch": True,
    "network.trr.mode": 5,  # no DNS over HTTPS
    "services.settings.server": "data:,#remote-settings-dummy/v1",  # Mozilla's own value for "no remote settings"
    "toolkit.telemetry.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "app.normandy.enabled": False,
    "browser.region.network.url": "",
    "dom.push.connection.enabled": False,
    "media.autoplay.default": 0,  # videos may start without a click
    "fission.autostart": False,  # fewer processes to start for each test
    "dom.ipc.processPrelaunch.enabled": False,
}
# Playwright can't read a request's body in Firefox.
RECORD_SEARCHES = """{
    const send = fetch;
    window.fetch = (address, options) => {
        if (address === "api/search") window.lastSearch = options.body;
        return send(address, options);
    };
}"""


def _chromium(driver, program, proxy):
    return driver.chromium.launch(
        executable_path=program,
        downloads_path=DOWNLOADS.name,
        args=[*CHROMIUM_FLAGS, f"--proxy-server=127.0.0.1:{proxy}"],
    )


def _firefox(driver, program, proxy):
    """The channel `moz-firefox` is a stock Firefox, which Playwright drives over WebDriver BiDi."""
    proxied = {"type": 1, "failover_direct": False, "allow_bypass": False}
    proxied |= {"http": "127.0.0.1", "http_port": proxy, "ssl": "127.0.0.1", "ssl_port": proxy}
    return driver.firefox.launch(
        channel="moz-firefox",
        executable_path=program,
        downloads_path=DOWNLOADS.name,
        firefox_user_prefs=FIREFOX_PREFERENCES | {f"network.proxy.{name}": value for name, value in proxied.items()},
        env=os.environ | {"MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"},  # without it, a release build ignores the server above
    )


@contextlib.contextmanager
def launched(name):
    """Anything that it sends beyond loopback goes to a proxy's port that refuses it, so nothing leaves the machine."""
    if not (program := shutil.which(f"{name}-esr") or shutil.which(name)):
        pytest.skip(f"{name} isn't installed")
    launch = {"chromium": _chromium, "firefox": _firefox}[name]
    with socket.socket() as refusing, playwright.sync_playwright() as driver:
        refusing.bind(("127.0.0.1", 0))
        with contextlib.closing(launch(driver, program, refusing.getsockname()[1])) as browser:
            yield browser


@contextlib.contextmanager
def watched(browser, address, **options):
    """A tab of a fresh profile, whose `context.new_page()` gives further tabs. `options` are the context's.

    The test fails if, in any tab, a script fails, markup in a name runs, or anything is fetched from another address.
    """
    faults = []

    def watch(page):
        # A reload cuts off the requests in flight, which the page that is going takes for a server that is away.
        page.on("pageerror", lambda error: "the server doesn't answer" in error.message or faults.append(error))
        page.on("dialog", lambda alert: alert.accept() if alert.type == "beforeunload" else fail(alert))
        page.on("console", lambda said: re.search("Security.Policy", said.text) and faults.append(said.text))
        page.on("request", lambda sent: sent.url.startswith((address, "blob:", "data:")) or faults.append(sent.url))

    def fail(alert):
        faults.append(alert.message)
        alert.dismiss()

    options = {"viewport": {"width": 1200, "height": 800}, "base_url": address, **options}
    with contextlib.closing(browser.new_context(**options)) as context:
        context.on("page", watch)
        context.add_init_script(RECORD_SEARCHES)
        yield context.new_page()
        assert not faults, faults
        assert not any(page.locator("img[src=x]").count() for page in context.pages)


def give(page, path, how, name="given.png"):
    """Hands the page a file; `how` is "drop" or "paste"."""
    script = """([data, how, name, type]) => {
        const carried = new DataTransfer();
        carried.items.add(new File([Uint8Array.from(atob(data), (letter) => letter.charCodeAt(0))], name, {type}));
        const event = new Event(how, {bubbles: true});  // Firefox empties the clipboard of a ClipboardEvent made here
        document.body.dispatchEvent(Object.assign(event, {dataTransfer: carried, clipboardData: carried}));
    }"""
    page.evaluate(script, [base64.b64encode(path.read_bytes()).decode(), how, name, mimetypes.guess_type(name)[0]])


def drag(page, *points):
    """Through pixels of the picture in the editor."""
    where = page.locator(".editor .fitted").bounding_box()
    for number, (x, y) in enumerate(np.array(points) * where["width"] / scenes.SIZE[0]):
        page.mouse.move(where["x"] + x, where["y"] + y)
        if not number:
            page.mouse.down()
    page.mouse.up()


def searched(page, action):
    """The request that an action leads to, once its results are shown."""
    with page.expect_response("**/api/search"):
        action()
    expect(page.locator("#results")).not_to_have_attribute("data-status", "loading")
    return page.evaluate("JSON.parse(lastSearch)")


def shots(page, selector=".tile"):
    return page.locator(f"#results {selector}").evaluate_all("(tiles) => tiles.map((tile) => tile.dataset.shot)")


def downloaded(action):
    """The bytes of the file that an action saves. Firefox doesn't tell Playwright of a download from a blob."""
    folder = Path(DOWNLOADS.name)
    before = set(folder.iterdir())
    action()

    def finished():
        new = set(folder.iterdir()) - before
        return len(new) == 1 and (path := new.pop()).suffix not in (".part", ".crdownload") and path.read_bytes()

    return until(finished)
