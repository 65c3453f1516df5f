"""Video in each browser: looping a hit, converted clips and their sound, and all of it through a proxy with TLS."""

import contextlib
from types import SimpleNamespace

import footage
import httpx
import pytest
import trustme
from browsing import expect, give, searched, shots, watched
from fastapi import FastAPI, Request, Response
from serving import running

from insearch import Index
from insearch.server import create_app

TOKEN = "a-token-for-the-tests"
VIDEO = "document.querySelector('video')"
# Both give times with the peak of the sound at each. The first listens to the player. Firefox runs no live audio
# graph on a machine without a sound device, so the second has the browser decode the same clips.
LISTEN = """async () => {
    const [video, sound] = [document.querySelector("video"), new AudioContext()];
    const [analyser, samples, heard] = [sound.createAnalyser(), new Float32Array(2048), []];
    sound.createMediaElementSource(video).connect(analyser);
    video.currentTime = 2;
    while (video.currentTime < 5.5) {
        await new Promise((resolve) => setTimeout(resolve, 20));
        analyser.getFloatTimeDomainData(samples);
        heard.push([video.currentTime, Math.max(...samples)]);
    }
    return heard;
}"""
DECODE = """async () => {
    const heard = [];
    for (const start of [0, 4]) {
        const clip = await (await fetch(`api/clip?name=tape.avi&start=${start}&end=${start + 4}`)).arrayBuffer();
        const samples = (await new OfflineAudioContext(1, 1, 32000).decodeAudioData(clip)).getChannelData(0);
        for (let at = 0; at < samples.length; at += 3200) {
            heard.push([start + at / 32000, Math.max(...samples.slice(at, at + 3200))]);
        }
    }
    return heard;
}"""


@pytest.fixture(scope="session")
def tapes(tmp_path_factory):
    """Ten shots of a second each, with a tone from 3 s, in codecs that no browser plays."""
    root = tmp_path_factory.mktemp("tapes")
    index = Index.open(root / "index", create=True, channels=["words"])
    index.add(footage.with_sound(root / "tape.avi", "mpeg4", "ac3", seconds=10, tone_from=3))
    return index


@contextlib.contextmanager
def opened(browser, index):
    with running(create_app(index)) as client, watched(browser, str(client.base_url)) as page:
        yield page


def open_hit(page):
    """The film's middle shot, from 1 s to 2 s."""
    page.get_by_label("Spoken words").fill("kettle")
    searched(page, lambda: page.keyboard.press("Enter"))
    page.locator("#results .tile .stage").first.click()
    expect(page.locator("video")).to_have_css("opacity", "1")


def test_a_hit_loops_until_the_user_leaves_it(archive, browser):
    with opened(browser, archive.index) as page:
        page.goto("/")
        open_hit(page)
        page.evaluate(f"""() => {{
            window.loops = [];
            {VIDEO}.addEventListener("seeked", ({{target}}) => loops.push(target.currentTime));
        }}""")
        page.wait_for_function("() => loops.length >= 2")
        assert all(1 <= time < 2 for time in page.evaluate("loops"))
        page.locator(".shots button").nth(2).click()
        expect(page.locator(".viewer")).to_contain_text("left the hit")
        page.wait_for_function(f"() => {VIDEO}.ended")
        page.get_by_role("button", name="Back to the match").click()
        expect(page.locator(".viewer")).not_to_contain_text("left the hit", use_inner_text=True)


def test_converted_clips_outlast_a_failed_request_and_have_their_sound(browser, tapes):
    with opened(browser, tapes) as page:
        page.goto("/#collection")
        page.route("**/api/clip?*start=4*", lambda route: route.fulfill(status=503, json={"detail": "busy"}), times=1)
        page.route("**/api/clip?*start=0*", lambda route: route.abort(), times=1)
        page.get_by_label("Open tape.avi").click()
        expect(page.locator("video")).to_have_css("opacity", "1")
        if browser.browser_type.name == "chromium":
            heard = page.evaluate(LISTEN)
        else:
            page.evaluate(f"{VIDEO}.currentTime = 3.5")
            page.wait_for_function(f"() => {VIDEO}.currentTime > 4.2 && {VIDEO}.mozHasAudio")
            heard = page.evaluate(DECODE)
        for start, end, amplitude in ((2, 2.5, 0), (3.2, 4, 0.5), (4.5, 5.5, 0.5)):  # the second clip begins at 4 s
            assert max(peak for time, peak in heard if start <= time < end) == pytest.approx(amplitude, abs=0.1)

        page.evaluate(f"() => {{ {VIDEO}.pause(); {VIDEO}.currentTime = 8.01; }}")
        page.wait_for_function(f"() => !{VIDEO}.seeking")
        page.keyboard.press("f")
        page.locator(".editor").get_by_role("button", name="Place").click()
        searched(page, page.locator(".editor .primary").click)
        assert shots(page)[0] == "tape.avi#200"


@contextlib.contextmanager
def behind_tls(upstream, folder):
    """A reverse proxy on loopback, set up as the manual says. Like nginx with gzip, it makes ETags weak."""
    trustme.CA().issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(pem := folder / "proxy.pem")
    proxy, seen = FastAPI(openapi_url=None), []

    @proxy.api_route("/{path:path}", methods=["GET", "POST", "PUT", "PATCH"])
    async def forward(request: Request):
        address = upstream.copy_with(path=request.url.path, query=request.url.query.encode())
        headers = [*request.headers.items(), ("X-Forwarded-Proto", "https")]
        sent = httpx.Request(request.method, address, headers=headers, content=await request.body())
        async with httpx.AsyncHTTPTransport() as transport:
            answer = await transport.handle_async_request(sent)
            body = await answer.aread()
        if "etag" in answer.headers:
            answer.headers["etag"] = f"W/{answer.headers['etag']}"
        seen.append((request.method, request.url.path, answer.status_code))
        return Response(body, answer.status_code, answer.headers)

    with running(proxy, ssl_certfile=pem, date_header=False, server_header=False) as client:
        yield SimpleNamespace(address=f"https://localhost:{client.base_url.port}", seen=seen)


def test_the_page_works_behind_a_proxy_with_tls(archive, browser, tmp_path):
    with (
        running(create_app(index := archive.copy(), token=TOKEN)) as client,
        behind_tls(client.base_url, tmp_path) as proxy,
        watched(browser, proxy.address, ignore_https_errors=True) as page,
    ):
        page.goto(f"/#token={TOKEN}")
        open_hit(page)
        page.keyboard.press("Escape")
        (cookie,) = page.context.cookies()
        assert cookie["secure"] and cookie["httpOnly"] and TOKEN not in cookie["value"]
        page.get_by_role("button", name="Save", exact=True).click()
        page.get_by_label("Name", exact=True).fill("Kettle")
        with page.expect_response("**/api/saved"):
            page.keyboard.press("Enter")
        give(page, archive.picture, "drop")
        searched(page, page.locator(".editor .primary").click)
        page.get_by_role("button", name="Save", exact=True).click()
        with page.expect_response(lambda answer: answer.request.method == "PUT"):
            page.keyboard.press("Enter")
        assert len(index.saved.get(1).object) == 1
        assert ("GET", "/api/video", 206) in proxy.seen and all(status < 400 for *_, status in proxy.seen)
