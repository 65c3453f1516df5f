"""Output. Results go to standard output, and messages and progress to standard error."""

import contextlib
import io
import json
import logging
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from insearch.common.progress import Progress
from insearch.errors import InputError, InsearchError


def printable(text: object) -> str:
    """`text` with escapes in place of what a terminal would obey or choke on, such as in a file's name."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(text))


def show(line: str) -> None:
    print(printable(line))


def tell(message: str) -> None:
    print(printable(message), file=sys.stderr)


def show_json(document: Any) -> None:
    print(json.dumps(document, allow_nan=False))


def show_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Aligned columns, one line a row however long, without the columns that are empty in every row."""
    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    columns = [column for column in zip(*cells, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    for row in zip(*columns, strict=True):
        show("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def check_writable(path: Path, is_folder: bool = False) -> None:
    """Raise `InputError` unless `path` can be written, so that long work isn't done in vain. Nothing is written."""
    nearest = next(filter(os.path.lexists if is_folder else os.path.exists, (path, *path.absolute().parents)))
    if nearest.is_dir() != (is_folder or nearest != path) or not os.access(nearest, os.W_OK):
        raise InputError(f"can't write {path}; name {'a' if is_folder else 'a file in a'} folder that you may write to")


def write_text(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8", errors="replace")
    except OSError as error:
        raise InputError(f"can't write {path}: {error.strerror}") from error


class _OnceHandler(logging.Handler):
    """Writes each of the library's log messages to standard error, once."""

    def __init__(self) -> None:
        super().__init__()
        self._told: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._told:
            self._told.add(message)
            tell(f"warning: {message}" if record.levelno >= logging.WARNING else message)


class _StandardOutput(io.FileIO):
    """Turns a failed write, by whichever library, into a one-line error. A closed pipe ends the program quietly."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())  # or the exit would try the same write again
            if isinstance(error, BrokenPipeError):
                sys.exit(1)
            raise InputError(f"can't write to standard output: {error.strerror}") from error


def run_app(app: Callable[..., object], name: str) -> None:
    """Run a command line. An error that the user can mend is one line on standard error, and exit status 2."""
    log = logging.getLogger("insearch")
    log.addHandler(_OnceHandler())
    log.setLevel(logging.INFO)
    try:
        if sys.stdout is None:
            raise InputError("standard output is closed")
        raw, by_line = _StandardOutput(1, "w", closefd=False), sys.stdout.isatty() or "PYTHONUNBUFFERED" in os.environ
        sys.stdout = io.TextIOWrapper(
            io.BufferedWriter(raw), sys.stdout.encoding, "backslashreplace", line_buffering=by_line
        )
        try:
            app(prog_name=name)
        finally:
            sys.stdout.flush()
    except InsearchError as error:
        tell(f"error: {error}")
        sys.exit(2)


@contextlib.contextmanager
def progress_bars() -> Iterator[Progress]:
    """A bar with the time remaining for each stage. Where standard error is a log, a line every half minute."""
    import rich.console
    import rich.progress as bars

    console = rich.console.Console(stderr=True)
    columns = (bars.TextColumn("{task.description}"), bars.BarColumn(), bars.TaskProgressColumn())
    times = (bars.TimeElapsedColumn(), bars.TimeRemainingColumn(), bars.TextColumn("left"))
    tasks: dict[str, bars.Task] = {}
    display = bars.Progress(
        *columns, *times, console=console, transient=True, disable=not console.is_terminal, speed_estimate_period=120
    )
    logged = display.get_time()

    def update(stage: str, fraction: float) -> None:
        nonlocal logged
        if stage not in tasks or fraction < tasks[stage].completed - 0.5:
            display.add_task(stage, total=1)
            tasks[stage] = display.tasks[-1]
        display.update(tasks[stage].id, completed=fraction)
        if not console.is_terminal and display.get_time() > logged + 30:
            logged, left = display.get_time(), tasks[stage].time_remaining
            tell(f"{stage}: {fraction:.0%}" + ("" if left is None else f", {left:.0f} s left"))

    # Ray prints the death of a worker on standard output, where it would be mixed into the results.
    with contextlib.redirect_stdout(sys.stderr), display if console.is_terminal else contextlib.nullcontext():
        yield update
