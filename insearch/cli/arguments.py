"""The options that several commands share."""

from pathlib import Path

import click

PATH = click.Path(readable=False, path_type=Path)
"""Unchecked: the library names what is wrong with a path, and one bad file among many isn't fatal."""


def _use_threads(_context: click.Context, _parameter: click.Parameter, count: int | None) -> None:
    if count is not None:
        from insearch.native.device import set_threads

        set_threads(count)


device_option = click.option("--device", default="auto", metavar="auto|cpu|cuda", help="Where the kernels run.")
threads_option = click.option(
    "--threads",
    type=click.IntRange(1, 1024),
    metavar="N",
    callback=_use_threads,
    expose_value=False,
    help="Default: every core.",
)
json_option = click.option("--json", is_flag=True, help="Write one JSON document to standard output.")
