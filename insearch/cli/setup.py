"""The commands that try an installation, and set it up."""

from pathlib import Path

import click
from click import argument, option

from insearch.cli import reports
from insearch.cli.arguments import PATH, device_option, json_option, threads_option
from insearch.cli.completion import SHELLS, script
from insearch.cli.console import progress_bars, show_json, show_table


@click.command()
@option("--out", type=PATH, default="insearch-demo", metavar="DIR", show_default=True, help="Where its files go.")
@device_option
@threads_option
def demo(out: Path, device: str) -> None:
    """Make a small video, index it, and find an emblem in it."""
    from insearch.cli.demo import run_demo

    with progress_bars() as progress:
        result = run_demo(out, device, progress)
    reports.show_demo(result)


@click.command()
@device_option
@json_option
def doctor(device: str, json: bool) -> None:
    """Check the installation and the GPU. The exit status is 1 if something is broken."""
    from insearch.cli.doctor import examine

    findings = examine(device)
    if json:
        show_json([finding._asdict() for finding in findings])
    else:
        show_table(("part", "state", "detail"), findings)
    raise SystemExit(int(any(finding.state == "broken" for finding in findings)))


@click.command()
@argument("shell", type=click.Choice(list(SHELLS)))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that makes a shell complete commands, options and paths.

    \b
    bash or zsh:  eval "$(insearch completion bash)"
    fish:         insearch completion fish | source
    """
    print(script(shell, context.find_root().command))
