"""Hits as a CSV table, for a spreadsheet."""

import csv
import io
from collections.abc import Collection, Sequence

from insearch.search.ranking import Hit

COLUMNS = "rank shot file start end time x1 y1 x2 y2 width height score confident mark said probability".split()  # noqa: SIM905


def format_csv(hits: Sequence[Hit], right: Collection[str] = (), wrong: Collection[str] = ()) -> str:
    marks = dict.fromkeys(right, "right") | dict.fromkeys(wrong, "wrong")
    out = io.StringIO()
    table = csv.writer(out, quoting=csv.QUOTE_NONNUMERIC)
    table.writerow(COLUMNS)
    for rank, hit in enumerate(hits, 1):
        place = (hit.start, hit.end, hit.time, *(hit.box or (None,) * 4), *hit.size)
        verdict = (hit.score, "yes" if hit.confident else "no", marks.get(hit.shot, ""))
        table.writerow(
            (rank, _as_text(hit.shot), _as_text(hit.file), *place, *verdict, _as_text(hit.said), hit.probability)
        )
    return out.getvalue()


def _as_text(cell: str) -> str:
    """With an apostrophe before what a spreadsheet would take for a formula."""
    return f"'{cell}" if cell.lstrip().startswith(tuple("=+-@\uff1d\uff0b\uff0d\uff20")) else cell
