"""The commands that read media."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from click import argument, option

from insearch.cli import completion, reports
from insearch.cli.arguments import (
    PATH,
    index_option,
    json_option,
    open_index,
    opening_options,
    set_option,
    threads_option,
)
from insearch.cli.console import progress_bars, show_json, show_table
from insearch.errors import InputError


@click.command()
@argument("media", nargs=-1, type=PATH)
@index_option
@option(
    "--preset",
    metavar="NAME",
    shell_complete=completion.one_of(completion.PRESETS),
    help="For a new index: default, full (which adds description and ocr), or that of a paper.",
)
@option("--retrain", is_flag=True, help="Train the vocabularies afresh.")
@option("--transcribe", is_flag=True, help="Make the text of videos that have none, with Whisper.")
@option("--shots", type=PATH, metavar="TABLE", help="NIST's master shot table.")
@option("--collection", type=PATH, metavar="XML", help="NIST's video list, for --shots.")
@opening_options
@json_option
def index(media: Sequence[Path], json: bool, **opening: Any) -> None:
    """Index what is new or changed among folders, photos and videos.

    After an interruption, run it again to resume. Without MEDIA, --channels gives those channels to every indexed file.
    """
    from insearch.cluster import cluster_for_gpus

    adding = {name: opening.pop(name) for name in ("shots", "collection", "retrain", "transcribe")}
    only_channels = not media and not any(adding.values()) and opening["channels"]
    if not media and not adding["retrain"] and not only_channels:
        raise InputError("name the folders, photos or videos to index")
    if media and not any(map(os.path.lexists, media)):
        raise InputError(f"{media[0]}: no such file or folder")
    if opening["cluster"] is None:
        opening["cluster"] = cluster_for_gpus(opening["device"])
    opened = open_index(create=bool(media), **opening)
    with progress_bars() as progress:
        if only_channels:
            report = opened.add_channels(only_channels, progress=progress)
        else:
            report = opened.add(media, **adding, progress=progress)
    reports.show_indexed(report, json)
    if media and not (report.files or report.unchanged or report.removed):
        raise InputError(f"nothing in {', '.join(map(str, media))} is a photo or video that could be indexed")


@click.command()
@argument("video", type=PATH)
@threads_option
@set_option
@json_option
def shots(video: Path, options: dict[str, str], json: bool) -> None:
    """List a video's shots. The frames of a fade or a dissolve lie between two of them."""
    from insearch.config import Configuration
    from insearch.formats.sheet import clock
    from insearch.media.stream import detect_shots

    media = Configuration.new(None, None, options).sections()["media"]
    with progress_bars() as progress:
        found = detect_shots(video, media, lambda fraction: progress("reading", fraction))
    fields = ("first_frame", "last_frame", "start", "end")
    if json:
        show_json([{name: getattr(shot, name) for name in fields} for shot in found])
    else:
        show_table(fields, [(shot.first_frame, shot.last_frame, clock(shot.start), clock(shot.end)) for shot in found])
