"""Hits, appearances or copies as a CSV table, for a spreadsheet."""

import csv
import io
from collections.abc import Collection, Iterable, Sequence

from insearch.analysis.appearances.appearance import Appearance
from insearch.analysis.copies.copy import Copy
from insearch.search.ranking import Hit

COLUMNS = (
    *("rank", "shot", "file", "start", "end", "time", "x1", "y1", "x2", "y2", "width", "height"),
    *("score", "confident", "mark", "said", "probability", "shown"),
)
APPEARANCE_COLUMNS = ("file", "start", "end", "seconds", "confident", "confirmed_by", "video_track")
COPY_COLUMNS = (
    *("query_file", "query_start", "query_end", "file", "start", "end"),
    *("mirrored", "speed", "score", "exact", "query_video_track", "video_track"),
)
UTF8_MARK = "\ufeff"
"""At the start of a file, it tells Excel that the text is UTF-8."""


def format_csv(hits: Sequence[Hit], right: Collection[str] = (), wrong: Collection[str] = ()) -> str:
    marks = dict.fromkeys(right, "right") | dict.fromkeys(wrong, "wrong")

    def row(hit: Hit) -> tuple[object, ...]:
        place = (hit.start, hit.end, hit.time, *(hit.box or (None,) * 4), *hit.size)
        verdict = (hit.score, hit.confident, marks.get(hit.shot, ""))
        return hit.shot, hit.file, *place, *verdict, hit.said, hit.probability, hit.shown

    return _numbered(COLUMNS, map(row, hits))


def format_appearances_csv(appearances: Sequence[Appearance]) -> str:
    return _attributes(APPEARANCE_COLUMNS, appearances)


def format_copies_csv(copies: Sequence[Copy]) -> str:
    return _attributes(COPY_COLUMNS, copies)


def _attributes(names: Sequence[str], found: Iterable[object]) -> str:
    def cell(value: object) -> object:
        return round(value, 6) if isinstance(value, float) else value

    return _numbered(("number", *names), ([cell(getattr(one, name)) for name in names] for one in found))


def _numbered(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    """The first column counts the rows from 1, as an edit decision list does its events and clips do in their names."""
    out = io.StringIO()
    table = csv.writer(out, quoting=csv.QUOTE_NONNUMERIC)
    table.writerow(header)
    table.writerows((number, *map(_cell, row)) for number, row in enumerate(rows, 1))
    return out.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return _as_text(value) if isinstance(value, str) else value


def _as_text(cell: str) -> str:
    """With an apostrophe before what a spreadsheet would take for a formula."""
    return f"'{cell}" if cell.lstrip().startswith(tuple("=+-@\uff1d\uff0b\uff0d\uff20")) else cell
