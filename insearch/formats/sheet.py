"""A contact sheet of hits: one HTML file that needs nothing else."""

import base64
from collections.abc import Callable, Sequence
from html import escape
from pathlib import Path

from insearch.search.ranking import Hit

_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>insearch: hits</title>
<style>
body { font: 14px system-ui, sans-serif; margin: 24px; background: #16181d; color: #e6e8ec }
h2 { font-size: 17px; font-weight: 600; margin: 28px 0 12px }
section { display: grid; grid-template-columns: repeat(auto-fill, minmax(256px, 1fr)); gap: 20px; align-items: end }
figure { margin: 0; overflow-wrap: anywhere; --box: #f5b83d }
figure.confident { --box: #35e06b }
figure div { position: relative; width: fit-content }
img { display: block; max-width: 100% }
i { position: absolute; box-sizing: border-box; border: 2px solid var(--box); outline: 1px solid #000 }
figcaption { margin-top: 6px }
small { display: block; color: #9aa1ad }
</style>
"""


def clock(seconds: float | None) -> str:
    """`m:ss.cc` or `h:mm:ss.cc`; nothing for a photo."""
    if seconds is None:
        return ""
    minutes, hundredths = divmod(round(seconds * 100), 6000)
    hours, minutes = divmod(minutes, 60)
    return (f"{hours}:{minutes:02}" if hours else f"{minutes}") + f":{hundredths / 100:05.2f}"


def contact_sheet(hits: Sequence[Hit], thumbnail: Callable[[Hit], bytes | None]) -> str:
    parts = [_PAGE]
    for confident, title in ((True, "Confident hits"), (False, "Nearest other shots")):
        figures = [_figure(rank, hit, thumbnail(hit)) for rank, hit in enumerate(hits, 1) if hit.confident == confident]
        if figures or confident:
            parts += [f"<h2>{title}: {len(figures)}</h2>\n<section>\n", *figures, "</section>\n"]
    return "".join(parts) + "</html>\n"


def _figure(rank: int, hit: Hit, jpeg: bytes | None) -> str:
    box = ""
    if hit.box:
        left, top, right, bottom = (value / hit.size[i % 2] for i, value in enumerate(hit.box))
        box = f'<i style="left:{left:.1%};top:{top:.1%};width:{right - left:.1%};height:{bottom - top:.1%}"></i>'
    name = escape(Path(hit.file).name)
    span = f", shot {clock(hit.start)} to {clock(hit.end)}" if hit.time is not None else ""
    source = base64.b64encode(jpeg or b"").decode()
    picture = f'<img alt="{name}" src="data:image/jpeg;base64,{source}">' if jpeg else "<small>a blank shot</small>"
    return (
        f'<figure class="{"confident" if hit.confident else "near"}" title="{escape(hit.file)}">'
        f"<div>{picture}{box}</div>"
        f"<figcaption>{rank}. {name} {clock(hit.time)}"
        f"<small>score {hit.score:.3f}{span}</small></figcaption></figure>\n"
    )
