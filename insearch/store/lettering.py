"""The text that is shown in pictures, as the catalogue keeps it.

A row of `lettering` is a cue: some lines of one picture, about as much as a subtitle holds. Triggers keep its two
full-text indexes current and delete it with its keyframe, so a cluster's worker only has to hand over the rows.
"""

import itertools
import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from insearch.store.terms import PAUSE, RUNS_ON, grams_of, terms_of
from insearch.store.transcripts import Place

INDEXES = {"lettering_index": "terms", "lettering_grams": "grams"}
"""The full-text indexes, each with the column that it is built from."""
SCHEMA: Sequence[str] = (
    # `time` is NULL in the keyframe itself. `text` has a line of the picture on each line, and `boxes` is JSON.
    """CREATE TABLE lettering (
        id INTEGER PRIMARY KEY, channel TEXT NOT NULL, keyframe INTEGER NOT NULL, time REAL, text TEXT NOT NULL,
        boxes TEXT NOT NULL, terms TEXT NOT NULL, grams TEXT NOT NULL)""",
    "CREATE INDEX lettering_by_keyframe ON lettering (keyframe, channel)",
    """CREATE VIRTUAL TABLE lettering_index USING fts5 (
        terms, content = lettering, content_rowid = id, tokenize = ascii)""",
    """CREATE VIRTUAL TABLE lettering_grams USING fts5 (
        grams, content = lettering, content_rowid = id, tokenize = "ascii tokenchars '_'", detail = none)""",
    *(
        f"""CREATE TRIGGER {index}_added AFTER INSERT ON lettering BEGIN
            INSERT INTO {index} (rowid, {column}) VALUES (new.id, new.{column}); END"""
        for index, column in INDEXES.items()
    ),
    *(
        f"""CREATE TRIGGER {index}_dropped AFTER DELETE ON lettering BEGIN
            INSERT INTO {index} ({index}, rowid, {column}) VALUES ('delete', old.id, old.{column}); END"""
        for index, column in INDEXES.items()
    ),
    """CREATE TRIGGER keyframe_dropped AFTER DELETE ON keyframes BEGIN
        DELETE FROM lettering WHERE keyframe = old.id; END""",
)

CUE_CHARACTERS = 120
"""A cue takes further lines while it stays within this length. So a strap or a sign is one cue, and a page is many."""


class Line(NamedTuple):
    """A line of text in a keyframe."""

    text: str
    box: Sequence[float]
    """(x1, y1, x2, y2) as fractions of the keyframe's longer side."""
    time: float | None = None
    """Its second in the video, if it is in one of the keyframe's glimpses and not in the keyframe itself."""


def add(db: sqlite3.Connection, channel: str, keyframe: int, lines: Sequence[Line]) -> None:
    """Store a keyframe's lines, which come in reading order."""
    for time, together in itertools.groupby(lines, lambda line: line.time):
        cues = _cues(line._replace(text=" ".join(line.text.split())) for line in together)
        for cue in cues:
            text = "\n".join(line.text for line in cue)
            boxes = json.dumps([[round(float(edge), 4) for edge in line.box] for line in cue], separators=(",", ":"))
            terms = terms_of(text)
            row = (channel, keyframe, time, text, boxes, terms + f" {RUNS_ON}" * (cue is not cues[-1]), grams_of(terms))
            db.execute("INSERT INTO lettering VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", row)


def _cues(lines: Iterable[Line]) -> list[list[Line]]:
    cues: list[list[Line]] = []
    for line in lines:
        if terms_of(line.text) in ("", PAUSE):
            continue
        if not cues or sum(len(one.text) for one in [*cues[-1], line]) > CUE_CHARACTERS:
            cues.append([])
        cues[-1].append(line)
    return cues


def new_rows(db: sqlite3.Connection) -> list[tuple[object, ...]]:
    """All the rows without their ids, for another catalogue to add to its own."""
    query = "SELECT NULL, channel, keyframe, time, text, boxes, terms, grams FROM lettering ORDER BY id"
    return db.execute(query).fetchall()


def rebuild(db: sqlite3.Connection) -> None:
    """Make the full-text indexes afresh, so that they keep no trace of deleted cues."""
    for index in INDEXES:
        db.execute(f"INSERT INTO {index} ({index}) VALUES ('rebuild')")


def places_of(db: sqlite3.Connection, channel: str, cues: Iterable[int]) -> Iterator[Place]:
    """A glimpse may lie in a later shot than the keyframe that it came with, and then takes that shot's first."""
    query = """
        SELECT l.id, s.number, k.file, CASE WHEN s.number = k.shot THEN k.id ELSE
               (SELECT coalesce(min(id), -1) FROM keyframes WHERE file = k.file AND shot = s.number) END, l.time, 1
        FROM json_each(?) CROSS JOIN lettering l ON l.id = value AND l.channel = ?
        CROSS JOIN keyframes k ON k.id = l.keyframe CROSS JOIN files f ON f.id = k.file AND f.state = 'live'
        CROSS JOIN shots s ON s.file = k.file AND s.number = CASE WHEN l.time IS NULL THEN k.shot ELSE
            (SELECT min(number) FROM shots WHERE file = k.file AND number >= k.shot AND end > l.time) END
        WHERE l.time IS NULL OR s.start <= l.time"""
    return map(Place._make, db.execute(query, (json.dumps(sorted(cues)), channel)))


def cues_in(db: sqlite3.Connection, files: Iterable[int]) -> list[int]:
    query = """SELECT l.id FROM json_each(?) CROSS JOIN keyframes k ON k.file = value
               CROSS JOIN lettering l ON l.keyframe = k.id"""
    return [id for (id,) in db.execute(query, (json.dumps(list(files)),))]


def lines_of(db: sqlite3.Connection, first: int, last: int) -> list[Line]:
    rows = db.execute("SELECT text, boxes, time FROM lettering WHERE id BETWEEN ? AND ?", (first, last))
    return [
        Line(line, box, time)
        for text, boxes, time in rows
        for line, box in zip(text.split("\n"), json.loads(boxes), strict=True)
    ]


def has_any(db: sqlite3.Connection) -> bool:
    """Whether any text is stored. Formats before 4 have no table for it."""
    exists = db.execute("SELECT 1 FROM sqlite_master WHERE name = 'lettering'").fetchone()
    return bool(exists and db.execute("SELECT 1 FROM lettering").fetchone())


def totals(db: sqlite3.Connection, channel: str) -> dict[str, int]:
    query = "SELECT count(DISTINCT keyframe), count(*) FROM lettering WHERE channel = ?"
    return dict(zip(("keyframes", "cues"), db.execute(query, (channel,)).fetchone(), strict=True))
