"""The commands and their arguments. Each imports what it needs when it runs, so that `--help` is quick."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from insearch.cli import reports
from insearch.cli.console import progress_bars, show, show_json, show_table, tell, write_text
from insearch.errors import InputError

if TYPE_CHECKING:
    from insearch.index import Index

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)

Folder = Annotated[Path, typer.Option("--index", metavar="DIR", help="The index's folder.", readable=False)]
Device = Annotated[str, typer.Option(metavar="auto|cpu|cuda", help="Where the kernels run.")]
Threads = Annotated[int | None, typer.Option(min=1, max=1024, metavar="N", help="Default: every core.")]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="An option of the preset; `info` lists them.")
]
Json = Annotated[bool, typer.Option("--json", help="Write one JSON document to standard output.")]
Examples = Annotated[list[str] | None, typer.Option(metavar="EX", help="An example; repeat the option for more.")]


def _show_version(asked: bool) -> None:
    if asked:
        import importlib.metadata

        show(f"insearch {importlib.metadata.version('insearch')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Find every shot where an object or a place appears in an archive of video and photos."""


def _use_threads(threads: int | None) -> None:
    from insearch.native.device import set_threads

    if threads is not None:
        set_threads(threads)


def _options(settings: Sequence[str] | None) -> dict[str, str]:
    for setting in settings or ():
        if "=" not in setting:
            raise InputError(f"--set takes KEY=VALUE, not {setting!r}")
    return {key.strip(): value for key, value in (setting.split("=", 1) for setting in settings or ())}


def _open(folder: Path, device: str, threads: int | None, settings: Sequence[str] | None, **more: Any) -> "Index":
    from insearch.index import Index

    _use_threads(threads)
    return Index.open(folder, device=device, options=_options(settings), **more)


@app.command()
def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where its files go.")] = Path("insearch-demo"),
    device: Device = "auto",
    threads: Threads = None,
) -> None:
    """Make a small video, index it, and find an emblem in it."""
    from insearch.demo import run_demo

    _use_threads(threads)
    with progress_bars() as progress:
        result = run_demo(out, device, progress)
    reports.show_demo(result)


@app.command()
def index(
    folder: Folder,
    media: Annotated[list[Path] | None, typer.Argument(help="Folders, photos and videos.", readable=False)] = None,
    preset: Annotated[str | None, typer.Option(metavar="NAME", help="For a new index. Default: default.")] = None,
    channels: Annotated[str | None, typer.Option(metavar="A,B", help="Default: the preset's.")] = None,
    retrain: Annotated[bool, typer.Option("--retrain", help="Train the vocabulary afresh.")] = False,
    shots: Annotated[Path | None, typer.Option(metavar="TABLE", help="NIST's master shot table.")] = None,
    collection: Annotated[Path | None, typer.Option(metavar="XML", help="NIST's video list, for --shots.")] = None,
    device: Device = "auto",
    threads: Threads = None,
    settings: Settings = None,
    json: Json = False,
) -> None:
    """Index what is new or changed in MEDIA. After an interruption, run it again to resume."""
    import os

    if not media and not retrain:
        raise InputError("name the folders, photos or videos to index")
    if media and not any(map(os.path.lexists, media)):
        raise InputError(f"{media[0]}: no such file or folder")
    names = None if channels is None else [name.strip() for name in channels.split(",")]
    opened = _open(folder, device, threads, settings, create=bool(media), preset=preset, channels=names)
    with progress_bars() as progress:
        report = opened.add(media or (), shots=shots, collection=collection, retrain=retrain, progress=progress)
    reports.show_indexed(report, json)
    if media and not report.files and not report.unchanged:
        raise InputError(f"nothing in {', '.join(map(str, media))} is a photo or video that could be indexed")


@app.command()
def search(
    folder: Folder,
    object: Examples = None,
    person: Examples = None,
    place: Examples = None,
    within: Annotated[Path | None, typer.Option(metavar="PATH", help="Only this indexed file or folder.")] = None,
    top: Annotated[int, typer.Option(min=1, metavar="N", help="The most hits to give.")] = 20,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a contact sheet.")] = None,
    device: Device = "auto",
    threads: Threads = None,
    settings: Settings = None,
    json: Json = False,
) -> None:
    """Find the shots that show what the examples show.

    \b
    An example EX is one of:
      photo.jpg   photo.jpg@x1,y1,x2,y2   photo.jpg@mask.png
      clip.mp4@12.5s   clip.mp4@12.5s@x1,y1,x2,y2   clip.mp4@12.5s-15s
    """
    opened = _open(folder, device, threads, settings)
    hits = opened.search(object=object or (), person=person or (), place=place or (), within=within, top=top)
    if html is not None:
        from insearch.formats.sheet import contact_sheet

        write_text(html, contact_sheet(hits, opened.thumbnail))
    if json:
        show_json({"hits": [hit.to_json() for hit in hits]})
    else:
        reports.show_hits(hits)


@app.command()
def run(
    topics: Annotated[Path, typer.Argument(help="A JSON file of topics.")],
    folder: Folder,
    out: Annotated[Path, typer.Option(metavar="RUN", help="The TREC run to write.")],
    examples: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: the folder of TOPICS.")] = None,
    device: Device = "auto",
    threads: Threads = None,
    settings: Settings = None,
) -> None:
    """Search for each topic, and write the best 1,000 shots of each as a TREC run."""
    from insearch.formats.topics import read_topics
    from insearch.formats.trec import format_run

    if out.suffix.lower() == ".xml":
        raise InputError(f"{out}: runs are written as TREC text, not XML; give a name that doesn't end in .xml")
    wanted, opened = read_topics(topics, examples), _open(folder, device, threads, settings)
    with progress_bars() as progress:
        results = opened.run(wanted, progress=progress)
    write_text(out, format_run({id: [(hit.shot, hit.score) for hit in hits] for id, hits in results.items()}))
    tell(f"wrote {len(results)} topics to {out}")


@app.command("eval")
def evaluate(
    run: Annotated[Path, typer.Argument(help="Lines of 'topic Q0 shot rank score tag'.")],
    qrels: Annotated[Path, typer.Argument(help="Lines of 'topic 0 shot relevance'; -1 is junk.")],
    each: Annotated[bool, typer.Option("--each", "-q", help="Also give each topic's average precision.")] = False,
    json: Json = False,
) -> None:
    """Give a run's mean average precision."""
    from insearch.formats.trec import average_precisions, read_judgements, read_run

    ranked, judged = read_run(run), read_judgements(qrels)
    scores = average_precisions(ranked, judged)
    if missing := [topic for topic in judged if topic not in ranked]:
        tell(f"warning: {run} lacks {len(missing)} judged topics, such as {missing[0]}; they score 0")
    mean = sum(scores.values()) / len(scores)
    if json:
        return show_json({"mAP": mean, "topics": scores})
    for topic, score in scores.items() if each else ():
        show(f"{topic} {score:.4f}")
    return show(f"mAP {mean:.4f}")


@app.command()
def shots(video: Path, threads: Threads = None, settings: Settings = None, json: Json = False) -> None:
    """List a video's shots. The frames of a fade or a dissolve lie between two of them."""
    from insearch.formats.sheet import clock
    from insearch.media.stream import detect_shots
    from insearch.presets import Configuration

    _use_threads(threads)
    options = Configuration.new(None, None, _options(settings)).sections()["media"]
    with progress_bars() as progress:
        found = detect_shots(video, options, lambda fraction: progress("reading", fraction))
    fields = ("first_frame", "last_frame", "start", "end")
    if json:
        show_json([{name: getattr(shot, name) for name in fields} for shot in found])
    else:
        show_table(fields, [(shot.first_frame, shot.last_frame, clock(shot.start), clock(shot.end)) for shot in found])


@app.command()
def info(folder: Folder, json: Json = False) -> None:
    """Say what an index holds, its options, and which files gave trouble."""
    facts = _open(folder, "cpu", None, None).info()
    if json:
        show_json(facts)
    else:
        reports.show_info(facts)


@app.command()
def doctor(device: Device = "auto", json: Json = False) -> None:
    """Check the installation and the GPU. The exit status is 1 if something is broken."""
    from insearch.doctor import examine

    findings = examine(device)
    if json:
        show_json([finding._asdict() for finding in findings])
    else:
        show_table(("part", "state", "detail"), findings)
    raise typer.Exit(any(finding.state == "broken" for finding in findings))
