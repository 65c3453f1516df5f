"""The commands that search, and that score a run."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click import argument, option

from insearch.cli import reports
from insearch.cli.arguments import (
    PATH,
    index_option,
    json_option,
    open_index,
    opening_options,
)
from insearch.cli.completion import paths
from insearch.cli.console import check_writable, progress_bars, show, show_json, tell, write_text
from insearch.cli.exports import Exports, export_options
from insearch.common.extras import install
from insearch.errors import InputError
from insearch.search.query import DESCRIPTIONS, EXAMPLES, KINDS, NAMES, WORDS

if TYPE_CHECKING:
    from insearch.search.ranking import Hit

_METAVARS = {EXAMPLES: "EX", NAMES: "NAME", DESCRIPTIONS: "WORDS", WORDS: "WORDS"}


def _kind_options(command: Callable[..., None]) -> Callable[..., None]:
    """An option for each kind of `Query`."""
    for name, kind in reversed(list(KINDS.items())):
        flag, complete = "--" + name.replace("_", "-"), paths if kind.takes == EXAMPLES else None
        add = option(flag, multiple=True, metavar=_METAVARS[kind.takes], shell_complete=complete, help=kind.help)
        command = add(command)
    return command


@click.command()
@index_option
@_kind_options
@option("--within", type=PATH, metavar="PATH", help="Only this indexed file or folder.")
@option("--top", type=int, default=20, metavar="N", show_default=True, help="The most hits to give.")
@option("--appearances", is_flag=True, help="Follow the target round the hits, and say from when to when it is seen.")
@option("--confident", is_flag=True, help="Leave out the hits and appearances that aren't confident.")
@option("--html", type=PATH, metavar="FILE", help="Also write a contact sheet.")
@export_options
@opening_options
@json_option
def search(top: int, appearances: bool, confident: bool, json: bool, **opening: Any) -> None:
    """Find the shots that show what the examples show.

    Repeat an option for more examples, names or words. --csv, --edl and --clips hand over the hits' whole shots, or
    with --appearances, the appearances.

    \b
    An example EX is one of:
      photo.jpg   photo.jpg@x1,y1,x2,y2   photo.jpg@mask.png
      clip.mp4@12.5s   clip.mp4@12.5s@x1,y1,x2,y2   clip.mp4@12.5s-15s
    """
    from insearch.formats.table import format_appearances_csv, format_csv
    from insearch.native.device import gpu_is_installed

    exports = Exports(*map(opening.pop, ("csv", "edl", "clips", "html")))
    exports.check(opening["folder"])
    query = {field: opening.pop(field) for field in (*KINDS, "within")}
    if opening["device"] == "auto":
        opening["device"] = "cpu"
        if gpu_is_installed():
            tell("device auto chose cpu: one search is over before a GPU would have started")
    opened = open_index(**opening)
    with contextlib.redirect_stdout(sys.stderr):  # Ray prints the death of a worker on standard output
        hits: Sequence[Hit] = opened.search(**query, top=top)
        found = None
        if appearances:
            with progress_bars() as progress:
                found = opened.appearances(**query, hits=hits, progress=progress)
            hits = found.hits
    if confident:
        hits = [hit for hit in hits if hit.confident]
        if found is not None:
            found[:], found.hits = [one for one in found if one.confident], hits
    if exports.html is not None:
        from insearch.formats.sheet import contact_sheet

        write_text(exports.html, contact_sheet(hits, opened.thumbnail))
    if json:
        show_json({"hits": [hit.to_json() for hit in hits]} if found is None else found.to_json())
    elif found is not None:
        reports.show_appearances(found)
    else:
        reports.show_hits(hits)
        reports.tell_if_unsure(hits, is_all=not confident)
    if found is None:
        exports.write(hits, format_csv, opened.collection)
    else:
        exports.write(found, format_appearances_csv, opened.collection)


@click.command()
@index_option
@option("--host", default="127.0.0.1", show_default=True, help="Where to listen. Only loopback needs no token.")
@option("--port", type=click.IntRange(0, 65535), default=8000, metavar="N", show_default=True, help="0: a free one.")
@option("--add-from", multiple=True, type=PATH, metavar="DIR", help="A folder whose media may be added; repeat it.")
@option("--token", envvar="INSEARCH_TOKEN", show_envvar=True, help="The secret that every caller must give.")
@option("--allow-host", "hosts", multiple=True, metavar="NAME", help="Another name by which the server is reached.")
@opening_options
def serve(host: str, port: int, add_from: Sequence[Path], token: str | None, hosts: list[str], **opening: Any) -> None:
    """Search by eye in a web page, and serve the HTTP API."""
    try:
        from insearch import server
    except ModuleNotFoundError as error:
        raise InputError(f"serving needs {error.name}; {install('serve')}") from error

    def ready(address: str) -> None:
        show(address)
        sys.stdout.flush()
        tell("open that address in a browser; Ctrl-C stops the server")

    from insearch.native.device import CPU, cores

    if "MALLOC_ARENA_MAX" not in os.environ:
        CPU.module.limit_arenas(cores())
    opened = open_index(create=bool(add_from), **opening)
    opened.hosts.connect()
    server.serve(opened, host, port, add_from=add_from, token=token, hosts=hosts, ready=ready)


@click.command()
@argument("topics", type=PATH)
@index_option
@option("--out", type=PATH, required=True, metavar="RUN", help="A TREC run, or NIST's XML if it ends in .xml.")
@option("--examples", type=PATH, metavar="DIR", help="Where the examples are. Default: the folder of TOPICS.")
@option("--feedback", type=PATH, metavar="QRELS", help="Play a user who marks the top 20 in each of three rounds.")
@opening_options
def run(topics: Path, out: Path, examples: Path | None, feedback: Path | None, **opening: Any) -> None:
    """Write the best 1,000 shots for each topic of a JSON file, or of NIST's topic XML."""
    from insearch.formats.nist import format_run_xml
    from insearch.formats.topics import check_files, read_topics
    from insearch.formats.trec import format_run, read_judgements
    from insearch.search.query_json import examples_in

    for name, source in (("topics", topics), ("judgements", feedback)):
        if source and all(map(os.path.exists, (out, source))) and out.samefile(source):
            raise InputError(f"--out {out} would overwrite the {name}")
    check_writable(out)
    judged = read_judgements(feedback) if feedback else None
    wanted = read_topics(topics, examples)
    check_files(topics, wanted)
    opened = open_index(**opening)
    ranked, seconds = {}, {}
    with progress_bars() as progress:
        began = time.perf_counter()
        for id, hits in opened.run_each(wanted, feedback=judged, progress=progress):
            ranked[id] = [(hit.shot, hit.score) for hit in hits]
            seconds[id], began = time.perf_counter() - began, time.perf_counter()
    has_video = any(one.start is not None for topic in wanted.values() for one in examples_in(topic))
    example_set = "E" if has_video else "A"
    is_xml = out.suffix.lower() == ".xml"
    write_text(out, format_run_xml(ranked, seconds, example_set=example_set) if is_xml else format_run(ranked))
    tell(f"wrote {len(ranked)} topics to {out}")


@click.command("eval")
@argument("run", type=PATH)
@argument("qrels", type=PATH)
@option("--each", "-q", is_flag=True, help="Also give each topic's average precision.")
@option("--keep-junk", is_flag=True, help="A shot judged below 0 keeps its rank and is wrong, as in trec_eval.")
@json_option
def evaluate(run: Path, qrels: Path, each: bool, keep_junk: bool, json: bool) -> None:
    """Give a run's mean average precision.

    RUN has lines of 'topic Q0 shot rank score tag', and QRELS of 'topic 0 shot relevance', where -1 is junk.
    """
    from insearch.formats.trec import average_precisions, read_judgements, read_run

    ranked, judged = read_run(run), read_judgements(qrels)
    scores = average_precisions(ranked, judged, keep_junk=keep_junk)
    if missing := [topic for topic in judged if topic not in ranked]:
        tell(f"warning: {run} lacks {len(missing)} judged topics, such as {missing[0]}; they score 0")
    if not any(shot in judged.get(topic, ()) for topic in ranked for shot in ranked[topic]):
        tell(f"warning: no shot of {run} is judged in {qrels}; do their ids differ?")
    mean = sum(scores.values()) / len(scores)
    if json:
        return show_json({"mAP": mean, "topics": scores})
    for topic, score in scores.items() if each else ():
        show(f"{topic} {score:.4f}")
    return show(f"mAP {mean:.4f}")
