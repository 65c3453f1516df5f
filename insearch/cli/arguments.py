"""The options that several commands share."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from insearch.cli import completion
from insearch.errors import InputError

if TYPE_CHECKING:
    from insearch.index import Index


class GivenPath(click.Path):
    """Refuses an empty path, as from an unset variable, which would otherwise mean the working folder."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value == "":
            self.fail("the path is empty", param, ctx)
        return super().convert(value, param, ctx)


PATH = GivenPath(readable=False, path_type=Path)
"""It needn't exist: the library names what is wrong with a path, and one bad file among many isn't fatal."""


def _use_threads(_context: click.Context, _parameter: click.Parameter, count: int | None) -> None:
    if count is not None:
        from insearch.native.device import set_threads

        set_threads(count)


device_option = click.option(
    "--device",
    default="auto",
    metavar="auto|cpu|cuda",
    help="Where the kernels run.",
    shell_complete=completion.one_of(completion.DEVICES),
)
threads_option = click.option(
    "--threads",
    type=click.IntRange(1, 1024),
    metavar="N",
    callback=_use_threads,
    expose_value=False,
    help="The most cores to use. Default: all.",
)
cluster_option = click.option(
    "--cluster", metavar="ADDRESS", help="HOST:PORT or auto for a Ray cluster, or local for a process on each GPU."
)
json_option = click.option("--json", is_flag=True, help="Write one JSON document to standard output.")
index_option = click.option("--index", "folder", type=PATH, required=True, metavar="DIR", help="The index's folder.")
set_option = click.option(
    "--set",
    "options",
    multiple=True,
    metavar="KEY=VALUE",
    help="An option of the preset; `info` lists them.",
    callback=lambda _context, _parameter, settings: _options(settings),
)
channels_option = click.option(
    "--channels",
    metavar="A,B",
    shell_complete=completion.channels,
    help="Of words, scene, faces, speech, description, ocr, embedding and those of other packages. "
    "Default: all that the index has.",
    callback=lambda _context, _parameter, names: None if names is None else [one.strip() for one in names.split(",")],
)


def opening_options(command: Callable[..., None]) -> Callable[..., None]:
    """The options of the commands that index or search, which say how the index is opened."""
    for add in (set_option, threads_option, device_option, cluster_option, channels_option):
        command = add(command)
    return command


def _options(settings: Sequence[str]) -> dict[str, str]:
    for setting in settings:
        if "=" not in setting:
            raise InputError(f"--set takes KEY=VALUE, not {setting!r}")
    return {key.strip(): value for key, value in (setting.split("=", 1) for setting in settings)}


def open_index(folder: Path, **opening: Any) -> "Index":
    from insearch.index import Index

    return Index.open(folder, **opening)
