"""The text of videos in the catalogue: its cues, their full-text index, and the shots in which each is spoken.

`cue_index` holds nothing that `cues` doesn't, so FTS5's `rebuild` command makes it afresh.
"""

import itertools
import json
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from insearch.errors import Problem
from insearch.media.events import video_track_of
from insearch.media.subtitles.cues import Cue
from insearch.store.terms import RUNS_ON, terms_of

SCHEMA: Sequence[str] = (
    """CREATE TABLE transcripts (
        id INTEGER PRIMARY KEY, file INTEGER NOT NULL, source BLOB NOT NULL, stamp TEXT NOT NULL,
        cues INTEGER NOT NULL, placed INTEGER NOT NULL, problem BLOB, UNIQUE (file, source))""",
    "CREATE INDEX unplaced_transcripts ON transcripts (id) WHERE NOT placed",
    """CREATE TABLE cues (
        id INTEGER PRIMARY KEY, transcript INTEGER NOT NULL, start REAL NOT NULL, end REAL NOT NULL,
        text TEXT NOT NULL, terms TEXT NOT NULL)""",
    "CREATE INDEX cues_by_transcript ON cues (transcript)",
    "CREATE VIRTUAL TABLE cue_index USING fts5 (terms, content = cues, content_rowid = id, tokenize = ascii)",
    """CREATE TABLE cue_shots (
        cue INTEGER, shot INTEGER, file INTEGER NOT NULL, keyframe INTEGER NOT NULL, time REAL NOT NULL,
        overlap REAL NOT NULL, PRIMARY KEY (cue, shot)) WITHOUT ROWID""",
)

EMBEDDED, TRANSCRIBED = "/embedded", "/transcribed"
"""The two sources of text within the video. Any other is a subtitle file's path relative to the video's folder."""

LONGEST_PAUSE = 3.0
"""The most seconds between two cues of one phrase, and between a cue that overlaps no shot and the nearest one."""
LEAST_OVERLAP = 0.25
"""Seconds by which a cue must reach into a shot, unless that is half of either."""
MOST_SHOTS = 64
"""The most shots that one cue is placed in, as when a title stays on screen."""

_CUES_OF = "SELECT id FROM cues WHERE transcript = ?"


class Source(NamedTuple):
    """A subtitle file, the tracks in the video or a transcription, as it was last read."""

    id: int
    stamp: str
    """Changes when the source does."""
    cues: int


class Video(NamedTuple):
    id: int
    sources: dict[str, Source]


class Place(NamedTuple):
    """A cue in a shot: when it begins there, for how many seconds, and the keyframe nearest to it, or -1."""

    cue: int
    shot: int
    file: int
    keyframe: int
    time: float
    overlap: float


def videos_among(db: sqlite3.Connection, paths: Iterable[str]) -> Iterator[tuple[str, Video]]:
    """Those of the paths that are indexed files with times, each with the sources that have been read."""
    waiting = iter(paths)
    while batch := [os.fsencode(path) for path in itertools.islice(waiting, 500)]:
        rows = db.execute(
            f"""SELECT f.path, f.id, t.source, t.id, t.stamp, t.cues
                FROM files f LEFT JOIN transcripts t ON t.file = f.id
                WHERE f.path IN ({",".join("?" * len(batch))}) AND f.state = 'live' AND f.size IS NOT NULL
                AND (SELECT start FROM shots WHERE file = f.id LIMIT 1) IS NOT NULL""",
            batch,
        )
        videos: dict[bytes, Video] = {}
        for path, file, source, id, stamp, cues in rows:
            video = videos.setdefault(path, Video(file, {}))
            if source is not None:
                video.sources[os.fsdecode(source)] = Source(id, stamp, cues)
        yield from ((os.fsdecode(path), video) for path, video in videos.items())


def span_of(db: sqlite3.Connection, file: int) -> tuple[float, float]:
    """The seconds between which a video has shots."""
    return db.execute("SELECT min(start), max(end) FROM shots WHERE file = ?", (file,)).fetchone()


def add(db: sqlite3.Connection, file: int, source: str, stamp: str, cues: Sequence[Cue], problem: str | None) -> Source:
    row = (file, os.fsencode(source), stamp, len(cues), problem and os.fsencode(problem))
    id = db.execute("INSERT INTO transcripts VALUES (NULL, ?, ?, ?, ?, 1, ?)", row).lastrowid or 0
    if cues:
        close = [a.start <= b.start <= a.end + LONGEST_PAUSE for a, b in itertools.pairwise(cues)]
        terms = (terms_of(cue.text) + f" {RUNS_ON}" * on for cue, on in zip(cues, [*close, False], strict=True))
        rows = ((id, *cue, its) for cue, its in zip(cues, terms, strict=True))
        db.executemany("INSERT INTO cues VALUES (NULL, ?, ?, ?, ?, ?)", rows)
        db.execute("INSERT INTO cue_index (rowid, terms) SELECT id, terms FROM cues WHERE transcript = ?", (id,))
        _place(db, id, file)
    return Source(id, stamp, len(cues))


def remove(db: sqlite3.Connection, transcript: int) -> None:
    for statement in (
        "INSERT INTO cue_index (cue_index, rowid, terms) SELECT 'delete', id, terms FROM cues WHERE transcript = ?",
        f"DELETE FROM cue_shots WHERE cue IN ({_CUES_OF})",
        "DELETE FROM cues WHERE transcript = ?",
        "DELETE FROM transcripts WHERE id = ?",
    ):
        db.execute(statement, (transcript,))


def forget(db: sqlite3.Connection, file_id: int) -> None:
    """Drop the text of a version of a file. If the same bytes are being read again, the new version inherits it."""
    transcripts = db.execute("SELECT id FROM transcripts WHERE file = ?", (file_id,)).fetchall()
    same = """SELECT new.id FROM files old JOIN files new USING (path, size, mtime_ns, fingerprint)
              WHERE old.id = ? AND new.id > old.id AND new.state = 'pending'"""
    successor = db.execute(same, (file_id,)).fetchone() if transcripts else None
    for (id,) in transcripts:
        if successor:
            db.execute(f"DELETE FROM cue_shots WHERE cue IN ({_CUES_OF})", (id,))
            db.execute("UPDATE transcripts SET file = ?, placed = 0 WHERE id = ?", (*successor, id))
        else:
            remove(db, id)


def place_inherited(db: sqlite3.Connection) -> int:
    """Find the shots of the cues that `forget` handed on. Returns the number of transcripts."""
    inherited = db.execute("SELECT id, file FROM transcripts WHERE NOT placed").fetchall()
    for id, file in inherited:
        _place(db, id, file)
    db.execute("UPDATE transcripts SET placed = 1 WHERE NOT placed")
    return len(inherited)


def _place(db: sqlite3.Connection, transcript: int, file: int) -> None:
    """Each video track has the whole of the sound, so a cue is placed in the shots of each."""
    tracks: dict[int, list[tuple[int, float, float]]] = {}
    for row in db.execute("SELECT name, number, start, end FROM shots WHERE file = ? ORDER BY start", (file,)):
        tracks.setdefault(video_track_of(row[0]), []).append(row[1:])
    for shots in tracks.values():
        _place_in(db, transcript, file, shots)


def _place_in(db: sqlite3.Connection, transcript: int, file: int, shots: Sequence[tuple[int, float, float]]) -> None:
    keyframes: dict[int, list[tuple[int, float]]] = {}
    for shot, id, time in db.execute("SELECT shot, id, time FROM keyframes WHERE file = ?", (file,)):
        keyframes.setdefault(shot, []).append((id, time))
    cues = db.execute("SELECT id, start, end FROM cues WHERE transcript = ?", (transcript,)).fetchall()
    firsts = np.searchsorted(np.maximum.accumulate([shot[2] for shot in shots]), [cue[1] for cue in cues], "right")
    lasts = np.searchsorted([shot[1] for shot in shots], [cue[2] for cue in cues], "right")
    places = []
    for (cue, start, end), first, last in zip(cues, firsts.tolist(), lasts.tolist(), strict=True):
        near = shots[max(first - 1, 0) : min(last + 1, first + MOST_SHOTS)]
        for shot, time, overlap in _overlaps(start, end, near):
            distances = ((abs(at - time - overlap / 2), id) for id, at in keyframes.get(shot, ()))
            places.append(Place(cue, shot, file, min(distances, default=(0, -1))[1], time, overlap))
    db.executemany("INSERT INTO cue_shots VALUES (?, ?, ?, ?, ?, ?)", places)


def _overlaps(start: float, end: float, shots: Sequence[tuple[int, float, float]]) -> list[tuple[int, float, float]]:
    """The shots of a cue, each with a time and an overlap. One that falls in a dissolve goes to the nearest shot."""
    end = max(end, start + 1e-3)
    found = [
        (min(end, last) - max(start, first), number, max(first, min(start, last - 1e-3)), last - first)
        for number, first, last in shots
    ]
    real = [one for one in found if one[0] >= min(LEAST_OVERLAP, (end - start) / 2, one[3] / 2)]
    nearest = [one for one in sorted(found)[-1:] if one[0] > -LONGEST_PAUSE]
    return [(number, time, max(overlap, 1e-3)) for overlap, number, time, _ in real or nearest]


def places_of(db: sqlite3.Connection, cues: Iterable[int]) -> Iterator[Place]:
    query = "SELECT cue_shots.* FROM json_each(?) CROSS JOIN cue_shots ON cue = value"
    return map(Place._make, db.execute(query, (json.dumps(sorted(cues)),)))


def text_of(db: sqlite3.Connection, first: int, last: int) -> str:
    return " ".join(text for (text,) in db.execute("SELECT text FROM cues WHERE id BETWEEN ? AND ?", (first, last)))


def totals(db: sqlite3.Connection) -> dict[str, int]:
    query = "SELECT count(DISTINCT file), total(cues), total(source = ?) FROM transcripts WHERE cues"
    counts = db.execute(query, (os.fsencode(TRANSCRIBED),)).fetchone()
    return dict(zip(("files", "cues", "transcribed"), map(int, counts), strict=True))


def problems(db: sqlite3.Connection) -> list[Problem]:
    query = "SELECT path, source, problem FROM transcripts t JOIN files f ON f.id = t.file WHERE problem IS NOT NULL"
    rows = (map(os.fsdecode, row) for row in db.execute(query))
    return sorted({Problem(path_of(video, source), problem) for video, source, problem in rows})


def path_of(video: str, source: str) -> str:
    """The file that holds a source."""
    return video if source in (EMBEDDED, TRANSCRIBED) else f"{video.rpartition('/')[0]}/{source}"
