"""Text files, in whatever encoding they were saved, and the tables in them."""

import contextlib
import itertools
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from insearch.errors import InputError

T = TypeVar("T")

MAX_BYTES = 512 << 20
LONGEST_ROW = 1 << 16
"""Characters in one row of a table."""
LINE_BREAK = re.compile(r"\r{0,2}\n|\r")

_PIECE = 1 << 20
"""Characters that are split into lines at a time."""
_MARKS = '",;|\ufeff'
_FIELD = re.compile(rf"[^\s{_MARKS}]+")
_NUMBER = re.compile(r"[-+]?\d+(?:\.\d*)?")
_HEADINGS = 5
"""How many lines a table may have before its first row."""
_STRAY_CONTROL = re.compile(rb"[\x07\x1a]|\x1b(?!\$[@AB()]|\([BIJ])")
"""A bell, DOS's end-of-file mark or an escape that isn't ISO 2022's. Each makes chardet take short texts for binary."""
_SPREADSHEET_ERROR = re.compile(r"#(?:[^\W\d][\w/]*[!?]|N/[ADV]|NV|GETTING_DATA|\u00a1[\w/]+!|\u00bf\w+\?)")
"""A cell such as `#DIV/0!`, `#NAME?` or `#N/A`, in any language of the spreadsheet."""


def read_text(path: str | os.PathLike[str], most: int | None = None) -> str:
    """The text of a file. One of more than `most` bytes, by default MAX_BYTES, is refused."""
    import chardet

    most, data = most or MAX_BYTES, bytearray()
    try:
        with Path(path).open("rb") as file:
            too_large = os.fstat(file.fileno()).st_size > most
            while not too_large and (piece := file.read(1 << 20)):  # a pipe has no size
                data += piece
                too_large = len(data) > most
    except (OSError, ValueError) as error:
        raise InputError(f"can't read {path}: {getattr(error, 'strerror', error)}") from error
    if too_large:
        raise InputError(f"{path} is larger than the {most >> 20} MiB that such a file may have")
    sample = _STRAY_CONTROL.sub(b" ", data)
    if b"\x1b$" not in sample:  # terminals also send ISO 2022's return to ASCII, in text that never left it
        sample = sample.replace(b"\x1b", b" ")
    encoding = chardet.detect(sample, max_bytes=max(len(data), 1), prefer_superset=True)["encoding"]
    if encoding is None:
        raise InputError(f"{path} isn't a text file")
    return data.decode(encoding, errors="replace")


def read_rows(
    path: str | os.PathLike[str],
    layout: str,
    parse: Callable[[list[str]], T],
    text: str | None = None,
    data: re.Pattern[str] = _NUMBER,
) -> Iterator[tuple[int, T]]:
    """Each row's line number, and what `parse` makes of its fields, which spaces or else `,`, `;` or `|` separate.

    `parse` raises `ValueError` for a bad row, or `InputError` if it can say more than that it isn't `layout`. Blank
    rows and `#` comments are passed over, and so are a title and a header: up to five first lines in which no
    field matches `data`. `text` is the file's content, if that has been read.
    """
    rows, headings, text = 0, 0, read_text(path) if text is None else text
    is_plain = not any(mark in text for mark in _MARKS)  # as programs write it, which is quicker to split
    for number, line in enumerate(itertools.chain.from_iterable(_lines(text)), 1):
        if len(line) > LONGEST_ROW:
            raise InputError(f"{path}, line {number} is longer than the {LONGEST_ROW:,} characters of a row")
        if not (fields := line.split() if is_plain else _FIELD.findall(line)):
            continue
        if fields[0][0] == "#" and fields[0].isupper() and _SPREADSHEET_ERROR.fullmatch(fields[0]):
            raise InputError(f"{path}, line {number}: {fields[0]} is a spreadsheet's error, not a value")
        try:
            row = parse(fields) if is_plain else _parsed(line, fields, parse)
        except ValueError as error:
            if fields[0].startswith("#"):
                continue
            heading = fields == layout.split() or not any(map(data.fullmatch, fields))
            if heading and not rows and (headings := headings + 1) <= _HEADINGS:
                if _is_reordered(fields, layout.split()):
                    raise InputError(f"{path}, line {number}: the columns must be '{layout}', in that order") from None
                continue
            cause = error if isinstance(error, InputError) else f"expected '{layout}', not {line.strip()[:80]!r}"
            raise InputError(f"{path}, line {number}: {cause}") from None
        if fields[0] != "#":
            rows += 1
            yield number, row
    if not rows:
        raise InputError(f"{path} is empty or has only a header; expected lines of '{layout}'")


def _lines(text: str) -> Iterator[list[str]]:
    """The lines in batches, since a list of them all would take many times the file's size."""
    start = 0
    while found := LINE_BREAK.search(text, start + _PIECE):
        yield _split(text[start : found.end()])[:-1]
        start = found.end()
    yield _split(text[start:])


def _split(text: str) -> list[str]:
    """As `LINE_BREAK.split` does, but several times as fast."""
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n").split("\n")


def _is_reordered(header: list[str], columns: list[str]) -> bool:
    """Whether most of a header's names are those of the columns, and one is out of its place."""
    known = {at: name for at, name in enumerate(map(str.lower, header)) if name in columns}
    return len(known) > max(len(header) / 2, 1) and any(columns.index(name) != at for at, name in known.items())


def _parsed(line: str, fields: list[str], parse: Callable[[list[str]], T]) -> T:
    """Tries to split at spaces, then at semicolons too, and only then at commas, which may be in a name or number."""
    for coarse in (line, line.replace(";", " ")):
        with contextlib.suppress(ValueError):
            return parse([word for field in coarse.split() if (word := field.strip(_MARKS))])
    return parse(fields)
