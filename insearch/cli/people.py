"""The commands that list, name and correct the people of an index."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click
from click import argument, option

from insearch.cli.arguments import PATH, index_option, json_option, open_index, threads_option
from insearch.cli.console import progress_bars, show, show_json, show_table, tell

if TYPE_CHECKING:
    from insearch.analysis.people.library import People, Person

SHOTS_SHOWN = 3


def _people(folder: Path) -> "People":
    return open_index(folder, device="cpu").people


def _show(found: Sequence["Person"], json: bool) -> None:
    if json:
        show_json({"people": list(map(vars, found))})
    elif found:
        rows = [(one.id, one.name or "", len(one.shots), " ".join(one.shots[:SHOTS_SHOWN])) for one in found]
        show_table(("id", "name", "shots", "such as"), rows)
    else:
        tell("the index has no face that is clear or seen twice")


@click.group(invoke_without_command=True)
@option("--index", "folder", type=PATH, metavar="DIR", help="The index's folder.")
@option("--top", type=click.IntRange(1), metavar="N", help="The most people to list. Default: all.")
@threads_option
@json_option
@click.pass_context
def people(context: click.Context, folder: Path | None, top: int | None, json: bool) -> None:
    """Group the faces of an index, and list the people, the most often seen first.

    The groups are kept in the index. Later calls add the new faces, and leave the ids as they are.
    """
    if context.invoked_subcommand:
        if folder or top or json:
            raise click.UsageError(f"give the options after {context.invoked_subcommand}")
        return
    if folder is None:
        raise click.UsageError("Missing option '--index'.")
    with progress_bars() as progress:
        found = _people(folder).all(limit=top, progress=progress)
    _show(found, json)


@people.command()
@argument("id", type=int)
@argument("name")
@index_option
@json_option
def name(id: int, name: str, folder: Path, json: bool) -> None:
    """Name a person, for `search --named`. An empty NAME takes the name away."""
    _show([_people(folder).name(id, name or None)], json)


@people.command()
@argument("id", type=int)
@argument("other", type=int)
@index_option
@json_option
def merge(id: int, other: int, folder: Path, json: bool) -> None:
    """Give the person ID all the faces of OTHER, who is the same person."""
    _show([_people(folder).merge(id, other)], json)


@people.command("take-out")
@argument("id", type=int)
@argument("shot")
@index_option
@json_option
def take_out(id: int, shot: str, folder: Path, json: bool) -> None:
    """Take a wrong face out of a person's group, by its SHOT. It becomes a new person, who is listed."""
    _show([_people(folder).take_out(id, shot)], json)


@people.command()
@index_option
@click.confirmation_option(prompt="Erase all groups, names and corrections?", help="Don't ask first.")
def forget(folder: Path) -> None:
    """Erase all groups, names and corrections. The faces stay in the index."""
    _people(folder).forget()
    show("erased the groups, names and corrections")
