"""`python -m insearch.bench [SUITE...]`: each kernel beside its peers, in one run."""

import dataclasses
import importlib
import itertools
import platform
import re
import resource
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click

from insearch.bench.measure import Row, Settings
from insearch.cli.arguments import GivenPath, device_option, json_option, threads_option
from insearch.cli.console import run_app, show, show_json, show_table, tell
from insearch.errors import InputError
from insearch.native.device import CPU, Device, choose, threads

SUITES = ("extraction", "inference", "assign", "train", "scoring", "graph", "query", "shots", "indexing")


@click.command(epilog=f"The suites are {', '.join(SUITES)}; the default is all.")
@click.argument("suites", nargs=-1)
@click.option("--quick", is_flag=True, help="Small sizes, which take seconds and not minutes.")
@click.option(
    "--pictures",
    multiple=True,
    type=GivenPath(exists=True, path_type=Path),
    metavar="DIR",
    help="Photos to index or take descriptors from. Default: drawn pictures.",
)
@click.option(
    "--video",
    type=GivenPath(exists=True, dir_okay=False, path_type=Path),
    help="A video for the indexing suite. Default: a drawn one.",
)
@device_option
@threads_option
@json_option
def main(
    suites: tuple[str, ...], quick: bool, pictures: tuple[Path, ...], video: Path | None, device: str, json: bool
) -> None:
    """Time each kernel beside its peers. A peer that isn't installed is listed without a time."""
    for name in suites:
        if name not in SUITES:
            raise InputError(f"there is no suite {name!r}; choose from {', '.join(SUITES)}")
    settings = Settings(choose(device), quick, pictures, video)
    hardware, results = _hardware(settings.device), {}
    (tell if json else show)(", ".join(f"{name}: {value}" for name, value in hardware.items() if value))
    for name in suites or SUITES:
        tell(f"running {name}")
        results[name] = list(_compared(_run(name, settings)))
        if not json:
            _show_suite(results[name])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    if json:
        show_json({"hardware": hardware, "quick": quick, "peak_memory": peak, "suites": results})
    else:
        show(f"peak memory of this process, peers included: {peak / 1e6:,.0f} MB")


def _run(name: str, settings: Settings) -> list[Row]:
    from threadpoolctl import threadpool_limits

    suite = importlib.import_module(f"insearch.bench.{name}")
    with threadpool_limits(threads()):
        return list(map(_announced, suite.run(settings)))


def _announced(row: Row) -> Row:
    """The table waits for the whole suite, which may take minutes or be stopped."""
    if row.seconds is not None:
        rate = f", {row.items / row.seconds:,.0f} a second" if row.items > 1 and row.seconds else ""
        tell(f"  {row.work}: {row.method}: {row.seconds:.3g} s{rate}")
    return row


def _hardware(device: Device) -> dict[str, Any]:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", info.read_text() if info.exists() else "")
    return {
        "cpu": model[1] if model else platform.machine(),
        "simd": CPU.description,
        "threads": threads(),
        "gpu": None if device is CPU else device.description,
    }


def _compared(rows: list[Row]) -> Iterator[dict[str, Any]]:
    """Each row with its rate, and with how many times as fast as it the first row of its work is."""
    for work in dict.fromkeys(row.work for row in rows):
        group = [row for row in rows if row.work == work]
        rates = [row.items / row.seconds if row.seconds else None for row in group]
        for row, rate in zip(group, rates, strict=True):
            lead = rates[0] / rate if rates[0] and rate and row is not group[0] else None
            yield dataclasses.asdict(row) | {"per_second": rate, "our_lead": lead}


def _show_suite(rows: Iterable[dict[str, Any]]) -> None:
    def cells(row: dict[str, Any]) -> list[str]:
        seconds, rate, lead, memory = row["seconds"], row["per_second"], row["our_lead"], row["memory"]
        return [
            row["method"],
            "not run" if seconds is None else f"{seconds * 1e3:.3g} ms" if seconds < 0.999 else f"{seconds:.1f} s",
            f"{rate:,.{0 if rate > 100 else 1}f}" if rate and row["items"] > 1 else "",
            f"{lead:.2f}x" if lead else "",
            row["quality"],
            f"{memory / 1e6:,.1f} MB" if memory else "",
            row["note"],
        ]

    for work, group in itertools.groupby(rows, lambda row: row["work"]):
        show("")
        show(work)
        show_table(("method", "time", "a second", "our lead", "quality", "memory", "note"), list(map(cells, group)))
    show("")
    sys.stdout.flush()


if __name__ == "__main__":
    run_app(main, "python -m insearch.bench")
