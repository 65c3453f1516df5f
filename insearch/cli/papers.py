"""The commands that only a paper's preset needs."""

from pathlib import Path

import click
from click import option

from insearch.cli.arguments import index_option, json_option, open_index, threads_option
from insearch.cli.console import progress_bars, show, show_json


@click.command()
@index_option
@option("--faces", default=200, metavar="N", help="The most faces to learn from. Default: 200.")
@option("--steps", default=2000, metavar="N", help="The steps of training. Default: 2000.")
@threads_option
@json_option
def srcnn(folder: Path, faces: int, steps: int, json: bool) -> None:
    """Train pku2018's super-resolution on the index's own faces.

    It reads those faces from the media again, and keeps the network in the index.
    """
    from insearch.papers.srcnn_training import train_srcnn

    with progress_bars() as progress:
        trained = train_srcnn(open_index(folder, device="cpu").folder, faces, steps, progress)
    if json:
        show_json(trained._asdict())
    else:
        show(f"SRCNN from {trained.faces:,} faces: {trained.srcnn:.2f} dB, where bicubic has {trained.bicubic:.2f} dB")
