"""The command that finds reused footage and photos."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from insearch.cli.arguments import PATH, index_option, json_option, open_index, threads_option
from insearch.cli.console import progress_bars, show, show_json, tell
from insearch.cli.exports import Exports, export_options
from insearch.cli.reports import short_path

if TYPE_CHECKING:
    from insearch.analysis.copies.copy import Copy


@click.command()
@click.argument("video", type=PATH, required=False)
@index_option
@click.option("--confident", is_flag=True, help="Leave out the copies whose times are only estimated.")
@export_options
@threads_option
@json_option
def copies(video: Path | None, folder: Path, confident: bool, json: bool, **paths: Any) -> None:
    """Say which stretches of VIDEO are in the archive, and where.

    VIDEO may also be a photo. Without it, list the footage and photos that recur within the archive.
    --edl and --clips hand over the archive's side of each copy.
    """
    from insearch.formats.table import format_copies_csv

    exports = Exports(**paths)
    exports.check(folder, video)
    opened = open_index(folder)
    with progress_bars() as progress:
        found = [copy for copy in opened.copies(video, progress=progress) if copy.exact or not confident]
    if json:
        show_json({"copies": [copy.to_json() for copy in found]})
    elif not found:
        tell("no copies found")
    for copy in () if json else found:
        show(_sentence(copy))
    exports.write(found, format_copies_csv, opened.collection)


def _sentence(copy: "Copy") -> str:
    query = _place(copy.query_file, copy.query_start, copy.query_end, copy.query_video_track)
    parts = [f"{query} is {_place(copy.file, copy.start, copy.end, copy.video_track)}"]
    parts += ["mirrored"] if copy.mirrored else []
    parts += [f"at {copy.speed:g} times the speed"] if abs(copy.speed - 1) > 0.05 else []
    parts += [] if copy.exact else ["times estimated"]
    return ", ".join(parts)


def _place(file: str, start: float | None, end: float | None, video_track: int) -> str:
    from insearch.formats.sheet import clock

    name = f"{short_path(file)}" + (f" (video track {video_track})" if video_track else "")
    return name if start is None else f"{clock(start)} to {clock(end)} of {name}"
