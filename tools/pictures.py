"""Make the manual's pictures, by following its worked examples on the demo's drawn film: python tools/pictures.py

It needs the extra `test` and Chromium.
"""

import contextlib
import io
import sys
import tempfile
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont

import insearch
from insearch.cli.demo import run_demo
from insearch.common.progress import silent
from insearch.formats.trec import average_precisions, read_judgements, read_run

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import browsing
import sites
from worked_examples import DOCS, follow

WIDTH = 1100
"""The most pixels that a picture is wide."""


def screenshot(page: Any, **options: Any) -> Image.Image:
    page.wait_for_function("() => [...document.images].every((image) => image.complete)")
    return Image.open(io.BytesIO(page.screenshot(animations="disabled", **options)))


def archivist(browser: Any) -> Image.Image:
    """The contact sheet."""
    page = browser.new_page(viewport={"width": 1140, "height": 200})
    page.set_content(Path("hits.html").read_text())
    return screenshot(page, full_page=True)


def investigator(browser: Any) -> Image.Image:
    """The web page, with the example's saved search open."""
    with sites.visit(browser, insearch.Index.open("index")) as site:
        sites.open_saved(site.page, "The emblem")
        return screenshot(site.page)


def researcher(_browser: Any) -> Image.Image:
    """A row for each run, with its first five shots."""
    collection, judged = insearch.Index.open("index").collection, read_judgements("qrels.txt")
    sheet, font = Image.new("RGB", (1072, 412), "#16181d"), ImageFont.load_default(18)
    draw = ImageDraw.Draw(sheet)
    for row, channel in enumerate(("words", "scene")):
        run, top = read_run(f"{channel}.txt"), 12 + 200 * row
        draw.text((12, top), f"{channel}: mAP {average_precisions(run, judged)['emblem']:.3f}", "white", font)
        for rank, shot in enumerate(run["emblem"][:5]):
            frame = collection.frame("film.mp4", collection.shot(shot).start)
            left, colour = 12 + 212 * rank, "#35e06b" if judged["emblem"].get(shot) else "#9aa1ad"
            sheet.paste(Image.fromarray(frame.pixels).resize((200, 150)), (left, top + 32))
            draw.rectangle((left, top + 32, left + 199, top + 181), outline=colour, width=5)
    return sheet


def engineer(_browser: Any) -> Image.Image:
    """The picture that the example itself draws."""
    return Image.open("matches.png")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), browsing.launched("chromium") as browser:
        run_demo(Path(folder), "cpu", silent)
        for take in (archivist, researcher, engineer, investigator):
            follow(take.__name__)
            picture = take(browser).convert("RGB")
            picture.thumbnail((WIDTH, WIDTH))
            picture.save(DOCS / "pictures" / f"{take.__name__}.webp", quality=70, method=6)


if __name__ == "__main__":
    main()
