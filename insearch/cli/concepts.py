"""The commands that teach and manage concepts."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click import argument, option

from insearch.cli.arguments import PATH, index_option, json_option, open_index, set_option, threads_option
from insearch.cli.console import progress_bars, show, show_json, show_table, tell

if TYPE_CHECKING:
    from insearch.analysis.concepts.library import Concept


def _show(concepts: Sequence["Concept"], json: bool) -> None:
    if json:
        show_json({"concepts": list(map(vars, concepts))})
    elif concepts:
        rows = [(one.name, one.examples, one.counter_examples, one.boxes, f"{one.confidence:.2f}") for one in concepts]
        show_table(("concept", "examples", "counter-examples", "boxes", "confidence"), rows)
    else:
        tell("the index has no concepts; teach one with: insearch concept train LABELS")


@click.group()
def concept() -> None:
    """Teach kinds of thing or of scene, for `search --concept`."""


@concept.command()
@argument("labels", type=PATH)
@index_option
@option("--boxes", type=PATH, metavar="FILE", help="Lines of 'concept shot x1,y1,x2,y2 [seconds]'.")
@option("--skip-unknown", is_flag=True, help="Leave out the labels of shots that the index lacks.")
@option("--preset", metavar="NAME", help="Refuse an index that was made with another.")
@threads_option
@set_option
@json_option
def train(labels: Path, boxes: Path | None, skip_unknown: bool, json: bool, **opening: Any) -> None:
    """Learn a concept for each topic of LABELS, in place of any of that name.

    LABELS has lines of 'concept 0 shot relevance', where 1 is an example, 0 a counter-example and -1 junk.
    """
    from insearch.analysis.concepts.labels import read_boxes
    from insearch.formats.trec import read_judgements

    judged, boxed = read_judgements(labels), read_boxes(boxes) if boxes else None
    concepts = open_index(device="cpu", **opening).concepts
    with progress_bars() as progress:
        trained = concepts.train(judged, boxes=boxed, skip_unknown=skip_unknown, progress=progress)
    _show(trained, json)


@concept.command()
@argument("name")
@index_option
@option("--top", type=int, default=20, metavar="N", show_default=True, help="The best shots, to look through.")
@option("--within", type=PATH, metavar="PATH", help="Only this indexed file or folder.")
@option("--every", type=float, default=0.5, metavar="SECONDS", show_default=True, help="0: every frame.")
@threads_option
@set_option
@json_option
def locate(name: str, top: int, within: Path | None, every: float, json: bool, **opening: Any) -> None:
    """Box a concept in the frames of its best shots, with a detector of preset orange2013-concepts."""
    from insearch.formats.sheet import clock

    index = open_index(device="cpu", **opening)
    shots = [hit.shot for hit in index.search(concept=name, within=within, top=top)]
    with progress_bars() as progress:
        found = index.concepts.locate(name, shots, every=every, progress=progress)
    if json:
        show_json({"frames": list(map(vars, found))})
    else:
        rows = [(one.shot, clock(one.time), f"{one.score:.2f}", ",".join(map(str, one.box or "-"))) for one in found]
        show_table(("shot", "time", "score", "box"), rows)


@concept.command("list")
@index_option
@json_option
def list_concepts(folder: Path, json: bool) -> None:
    """List the concepts of an index."""
    _show(open_index(folder, device="cpu").concepts.all(), json)


@concept.command()
@argument("names", nargs=-1, required=True)
@index_option
@json_option
def remove(names: Sequence[str], folder: Path, json: bool) -> None:
    """Take concepts, with their labels, out of an index."""
    removed = open_index(folder, device="cpu").concepts.remove(names)
    if json:
        show_json({"removed": removed})
    else:
        show(f"removed {', '.join(removed)}")
