"""Results as a person reads them."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from insearch.cli.console import show, show_json, show_table, tell

if TYPE_CHECKING:
    from insearch.cli.demo import DemoResult
    from insearch.indexing.indexer import Report
    from insearch.operations.appearances import Appearances
    from insearch.search.ranking import Hit

MOST_KINDS = 8
"""How many extensions the line about files that were passed over names."""


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _contents(facts: Mapping[str, Any]) -> str:
    return ", ".join(_count(facts[f"{noun}s"], noun) for noun in ("file", "shot", "keyframe"))


def _problems(facts: Mapping[str, Any]) -> list[str]:
    labels = {"skipped": "skipped", "warnings": "warning:"}
    return [f"{label} {one['file']}: {one['reason']}" for kind, label in labels.items() for one in facts[kind]]


def short_path(file: str) -> Path:
    path = Path(file)
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def show_indexed(report: "Report", json: bool) -> None:
    facts = report.to_json()
    for line in _problems(facts):
        tell(line)
    if report.untried:
        kinds = [f"{count:,} {ending or 'without one'}" for ending, count in report.untried.items()]
        listed = ", ".join(kinds[:MOST_KINDS]) + (" and others" if kinds[MOST_KINDS:] else "")
        tell(f"passed over as neither pictures nor videos: {listed}; a file that is named itself is always tried")
    if json:
        show_json(facts)
    else:
        rest = f"{report.unchanged:,} unchanged, {len(report.skipped):,} skipped"
        rest += f"; {_count(report.filled, 'file')} got a channel that was lacking" if report.filled else ""
        rest += f"; {report.removed:,} stay removed until they are named themselves" if report.removed else ""
        show(f"indexed {_contents(facts)} in {report.seconds:.1f} s; {rest}")


def show_hits(hits: Sequence["Hit"]) -> None:
    from insearch.formats.sheet import clock

    rows = [
        (
            rank,
            f"{hit.score:.3f}",
            f"{hit.probability:.2f}",
            "yes" if hit.confident else "no",
            clock(hit.time),
            "" if hit.time is None else f"{clock(hit.start)}-{clock(hit.end)}",
            ",".join(map(str, hit.box or ())),
            short_path(hit.file),
            hit.said,
            hit.shown,
        )
        for rank, hit in enumerate(hits, 1)
    ]
    show_table(("rank", "score", "probability", "confident", "time", "shot", "box", "file", "said", "shown"), rows)


def show_appearances(found: "Appearances") -> None:
    from insearch.formats.sheet import clock

    rows = [
        (
            clock(one.start),
            clock(one.end),
            "" if one.start is None else f"{one.seconds:.2f}",
            "yes" if one.confident else "no",
            one.confirmed_by,
            short_path(one.file),
        )
        for one in found
    ]
    show_table(("start", "end", "seconds", "confident", "confirmed by", "file"), rows)
    confident = _count(sum(one.confident for one in found), "confident appearance")
    show(f"screen time {found.seconds:.2f} s, in {confident}")


def tell_if_unsure(hits: Sequence["Hit"], is_all: bool = True) -> None:
    if not any(hit.confident for hit in hits):
        nearest = "; these are only the nearest shots" if hits else ", and no shot is even near"
        tell("no confident hit" + (nearest if is_all else ""))


def show_info(facts: Mapping[str, Any]) -> None:
    show(f"{_contents(facts)}; {facts['bytes'] / 1e6:,.1f} MB; format {facts['format']}; preset {facts['preset']}")
    for name, figures in facts["channels"].items():
        show(f"channel {name}: " + ", ".join(f"{key} {value}" for key, value in figures.items()))
    for line in _problems(facts):
        show(line)
    show("")
    show_table(("option", "value"), list(facts["options"].items()))


def show_demo(result: "DemoResult") -> None:
    show(f"Made {result.video} and indexed it: {_contents(vars(result.report))} in {result.report.seconds:.1f} s.")
    show("The search, which you can run yourself:")
    show(f"  insearch search --index {shlex.quote(str(result.index))} --object {shlex.quote(result.example)}")
    show("")
    show_hits(result.hits)
    tell_if_unsure(result.hits)
    show("")
    _show_picture(result.picture)
    show(f"A picture of the result: {result.picture}")


def _show_picture(path: Path) -> None:
    """Two pixels to a character, on a terminal that has the colours and the glyph."""
    from PIL import Image
    from rich.console import Console
    from rich.text import Text

    console = Console()
    if console.color_system not in ("256", "truecolor") or not console.encoding.startswith("utf"):
        return
    picture = Image.open(path).convert("RGB")
    picture.thumbnail((min(console.width, 160), 200))
    for y in range(0, picture.height - 1, 2):
        styles = (f"rgb{picture.getpixel((x, y))} on rgb{picture.getpixel((x, y + 1))}" for x in range(picture.width))
        console.print(Text.assemble(*(("▀", style.replace(", ", ",")) for style in styles)))
