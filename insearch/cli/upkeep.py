"""The commands that look after an index."""

import sys
from collections.abc import Sequence
from pathlib import Path

import click
from click import argument, option

from insearch.cli import reports
from insearch.cli.arguments import PATH, device_option, index_option, json_option, open_index, threads_option
from insearch.cli.console import progress_bars, show, show_json, tell


@click.command()
@argument("files", nargs=-1, required=True, type=PATH)
@index_option
@json_option
def remove(files: Sequence[Path], folder: Path, json: bool) -> None:
    """Erase files, or all that a folder holds, from an index for good. The media aren't touched.

    Indexing their folder doesn't bring them back; naming a file itself does.
    """
    with progress_bars() as progress:
        removed = open_index(folder, device="cpu").remove(files, progress=progress)
    if json:
        show_json({"removed": removed})
    else:
        show(f"removed {removed[0] if len(removed) == 1 else f'{len(removed):,} files'}")


@click.command()
@index_option
@option("--repair", is_flag=True, help="Discard what is damaged, and read the files concerned again.")
@device_option
@threads_option
@json_option
def check(folder: Path, repair: bool, device: str, json: bool) -> None:
    """Verify an index's checksums and catalogue, and name the files to index again. Exits with 1 if it is damaged."""
    from insearch.operations.checking import check

    with progress_bars() as progress:
        checked = check(folder, repair=repair, device=device, progress=progress)
    for warning in checked.warnings:
        tell(f"warning: {warning}")
    if json:
        show_json(checked.to_json())
    else:
        for label, problems in (("repaired", checked.repaired), ("damaged", checked.damage)):
            for problem in problems:
                show(f"{label}: {problem.file}: {problem.reason}")
        for path in checked.reindex:
            show(f"to index again: {path}")
        if checked.ok:
            show(f"the index is sound: {checked.segments:,} segments and the catalogue, {checked.bytes / 1e6:,.1f} MB")
        elif checked.damage and not repair:
            show("the index is damaged; add --repair to discard the damage and read those files again")
    sys.exit(0 if checked.ok else 1)


@click.command()
@index_option
@json_option
def info(folder: Path, json: bool) -> None:
    """Say what an index holds, its options, and which files gave trouble."""
    facts = open_index(folder, device="cpu").info()
    if json:
        show_json(facts)
    else:
        reports.show_info(facts)
