"""The commands and their arguments. Each imports what it needs when it runs, so that `--help` is quick."""

import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click import argument, option

from insearch.cli import reports
from insearch.cli.arguments import PATH, device_option, json_option, threads_option
from insearch.cli.console import progress_bars, show, show_json, show_table, tell, write_text
from insearch.errors import InputError

if TYPE_CHECKING:
    from insearch.index import Index

index_option = option("--index", "folder", type=PATH, required=True, metavar="DIR", help="The index's folder.")
set_option = option(
    "--set",
    "options",
    multiple=True,
    metavar="KEY=VALUE",
    help="An option of the preset; `info` lists them.",
    callback=lambda _context, _parameter, settings: _options(settings),
)
channels_option = option(
    "--channels",
    metavar="A,B",
    help="Of words, scene, faces and speech. Default: all that the index has.",
    callback=lambda _context, _parameter, names: None if names is None else [one.strip() for one in names.split(",")],
)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="insearch")
def app() -> None:
    """Find every shot where an object, a person or a place appears in an archive of video and photos."""


def _options(settings: Sequence[str]) -> dict[str, str]:
    for setting in settings:
        if "=" not in setting:
            raise InputError(f"--set takes KEY=VALUE, not {setting!r}")
    return {key.strip(): value for key, value in (setting.split("=", 1) for setting in settings)}


def _open(folder: Path, **opening: Any) -> "Index":
    from insearch.index import Index

    return Index.open(folder, **opening)


@app.command()
@option("--out", type=PATH, default="insearch-demo", metavar="DIR", show_default=True, help="Where its files go.")
@device_option
@threads_option
def demo(out: Path, device: str) -> None:
    """Make a small video, index it, and find an emblem in it."""
    from insearch.demo import run_demo

    with progress_bars() as progress:
        result = run_demo(out, device, progress)
    reports.show_demo(result)


@app.command()
@argument("media", nargs=-1, type=PATH)
@index_option
@option("--preset", metavar="NAME", help="For a new index. Default: default.")
@channels_option
@option("--retrain", is_flag=True, help="Train the vocabularies afresh.")
@option("--transcribe", is_flag=True, help="Make the text of videos that have none, with Whisper.")
@option("--shots", type=PATH, metavar="TABLE", help="NIST's master shot table.")
@option("--collection", type=PATH, metavar="XML", help="NIST's video list, for --shots.")
@device_option
@threads_option
@set_option
@json_option
def index(
    media: Sequence[Path],
    retrain: bool,
    transcribe: bool,
    shots: Path | None,
    collection: Path | None,
    json: bool,
    **opening: Any,
) -> None:
    """Index what is new or changed among folders, photos and videos.

    After an interruption, run it again to resume.
    """
    if not media and not retrain:
        raise InputError("name the folders, photos or videos to index")
    if media and not any(map(os.path.lexists, media)):
        raise InputError(f"{media[0]}: no such file or folder")
    opened = _open(create=bool(media), **opening)
    with progress_bars() as progress:
        report = opened.add(
            media, shots=shots, collection=collection, retrain=retrain, transcribe=transcribe, progress=progress
        )
    reports.show_indexed(report, json)
    if media and not (report.files or report.unchanged or report.removed):
        raise InputError(f"nothing in {', '.join(map(str, media))} is a photo or video that could be indexed")


@app.command()
@argument("files", nargs=-1, required=True, type=PATH)
@index_option
@json_option
def remove(files: Sequence[Path], folder: Path, json: bool) -> None:
    """Take files, or all that a folder holds, out of an index. The media aren't touched.

    Indexing their folder doesn't bring them back; naming a file itself does.
    """
    removed = _open(folder, device="cpu").remove(files)
    if json:
        show_json({"removed": removed})
    else:
        show(f"removed {removed[0] if len(removed) == 1 else f'{len(removed):,} files'}")


@app.command()
@index_option
@option("--object", multiple=True, metavar="EX", help="An example of an object; repeat the option for more.")
@option("--person", multiple=True, metavar="EX", help="An example of a person.")
@option("--place", multiple=True, metavar="EX", help="An example of a place.")
@option("--text", multiple=True, metavar="WORDS", help="Spoken words. With examples, they are a bonus.")
@option("--within", type=PATH, metavar="PATH", help="Only this indexed file or folder.")
@option("--top", type=int, default=20, metavar="N", show_default=True, help="The most hits to give.")
@option("--html", type=PATH, metavar="FILE", help="Also write a contact sheet.")
@channels_option
@device_option
@threads_option
@set_option
@json_option
def search(
    folder: Path,
    device: str,
    options: dict[str, str],
    channels: list[str] | None,
    html: Path | None,
    json: bool,
    **query: Any,
) -> None:
    """Find the shots that show what the examples show.

    \b
    An example EX is one of:
      photo.jpg   photo.jpg@x1,y1,x2,y2   photo.jpg@mask.png
      clip.mp4@12.5s   clip.mp4@12.5s@x1,y1,x2,y2   clip.mp4@12.5s-15s
    """
    from insearch.media.files import EXTENSIONS

    if html is not None and html.suffix.lower() in EXTENSIONS:
        raise InputError(f"--html {html} is named like a photo or a video; give a name that ends in .html")
    if device == "auto":
        device = "cpu"
        tell("device auto chose cpu: one search is over before a GPU would have started")
    opened = _open(folder, device=device, options=options, channels=channels)
    hits = opened.search(**query)
    if html is not None:
        from insearch.formats.sheet import contact_sheet

        write_text(html, contact_sheet(hits, opened.thumbnail))
    if json:
        show_json({"hits": [hit.to_json() for hit in hits]})
    else:
        reports.show_hits(hits)


@app.command()
@index_option
@option("--host", default="127.0.0.1", show_default=True, help="Any but loopback needs a token.")
@option("--port", type=click.IntRange(0, 65535), default=8000, metavar="N", show_default=True, help="0: a free one.")
@option("--add-from", multiple=True, type=PATH, metavar="DIR", help="A folder whose media may be added; repeat it.")
@option("--token", envvar="INSEARCH_TOKEN", show_envvar=True, help="The secret that every caller must give.")
@option("--allow-host", "hosts", multiple=True, metavar="NAME", help="Another name by which the server is reached.")
@channels_option
@device_option
@threads_option
@set_option
def serve(host: str, port: int, add_from: Sequence[Path], token: str | None, hosts: list[str], **opening: Any) -> None:
    """Search by eye in a web page, and serve the HTTP API."""
    try:
        from insearch import server
    except ModuleNotFoundError as error:
        raise InputError(f"serving needs {error.name}; get it with: pip install 'insearch[serve]'") from error

    def ready(address: str) -> None:
        show(address)
        sys.stdout.flush()
        tell("open that address in a browser; Ctrl-C stops the server")

    opened = _open(create=bool(add_from), **opening)
    server.serve(opened, host, port, add_from=add_from, token=token, hosts=hosts, ready=ready)


@app.command()
@argument("topics", type=PATH)
@index_option
@option("--out", type=PATH, required=True, metavar="RUN", help="A TREC run, or NIST's XML if it ends in .xml.")
@option("--examples", type=PATH, metavar="DIR", help="Where the examples are. Default: the folder of TOPICS.")
@option("--feedback", type=PATH, metavar="QRELS", help="Play a user who marks the top 20 in each of three rounds.")
@channels_option
@device_option
@threads_option
@set_option
def run(topics: Path, out: Path, examples: Path | None, feedback: Path | None, **opening: Any) -> None:
    """Write the best 1,000 shots for each topic of a JSON file, or of NIST's topic XML."""
    from insearch.formats.nist import format_run_xml
    from insearch.formats.topics import read_topics
    from insearch.formats.trec import format_run, read_judgements

    for name, source in (("topics", topics), ("judgements", feedback)):
        if source and out.exists() and source.exists() and out.samefile(source):
            raise InputError(f"--out {out} would overwrite the {name}")
    judged = read_judgements(feedback) if feedback else None
    wanted, opened = read_topics(topics, examples), _open(**opening)
    ranked, seconds = {}, {}
    with progress_bars() as progress:
        for done, (id, topic) in enumerate(wanted.items()):
            progress("searching", done / len(wanted))
            began = time.perf_counter()
            ranked[id] = [(hit.shot, hit.score) for hit in opened.run({id: topic}, feedback=judged)[id]]
            seconds[id] = time.perf_counter() - began
    given = (one for topic in wanted.values() for some in topic.values() for one in some)
    example_set = "E" if any(getattr(one, "start", None) is not None for one in given) else "A"
    is_xml = out.suffix.lower() == ".xml"
    write_text(out, format_run_xml(ranked, seconds, example_set=example_set) if is_xml else format_run(ranked))
    tell(f"wrote {len(ranked)} topics to {out}")


@app.command("eval")
@argument("run", type=PATH)
@argument("qrels", type=PATH)
@option("--each", "-q", is_flag=True, help="Also give each topic's average precision.")
@json_option
def evaluate(run: Path, qrels: Path, each: bool, json: bool) -> None:
    """Give a run's mean average precision.

    RUN has lines of 'topic Q0 shot rank score tag', and QRELS of 'topic 0 shot relevance', where -1 is junk.
    """
    from insearch.formats.trec import average_precisions, read_judgements, read_run

    ranked, judged = read_run(run), read_judgements(qrels)
    scores = average_precisions(ranked, judged)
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


@app.command()
@argument("video", type=PATH)
@threads_option
@set_option
@json_option
def shots(video: Path, options: dict[str, str], json: bool) -> None:
    """List a video's shots. The frames of a fade or a dissolve lie between two of them."""
    from insearch.formats.sheet import clock
    from insearch.media.stream import detect_shots
    from insearch.presets import Configuration

    media = Configuration.new(None, None, options).sections()["media"]
    with progress_bars() as progress:
        found = detect_shots(video, media, lambda fraction: progress("reading", fraction))
    fields = ("first_frame", "last_frame", "start", "end")
    if json:
        show_json([{name: getattr(shot, name) for name in fields} for shot in found])
    else:
        show_table(fields, [(shot.first_frame, shot.last_frame, clock(shot.start), clock(shot.end)) for shot in found])


@app.command()
@index_option
@json_option
def info(folder: Path, json: bool) -> None:
    """Say what an index holds, its options, and which files gave trouble."""
    facts = _open(folder, device="cpu").info()
    if json:
        show_json(facts)
    else:
        reports.show_info(facts)


@app.command()
@device_option
@json_option
def doctor(device: str, json: bool) -> None:
    """Check the installation and the GPU. The exit status is 1 if something is broken."""
    from insearch.doctor import examine

    findings = examine(device)
    if json:
        show_json([finding._asdict() for finding in findings])
    else:
        show_table(("part", "state", "detail"), findings)
    raise SystemExit(int(any(finding.state == "broken" for finding in findings)))
