"""Looking through what an index holds: its files and shots, and their pictures."""

import os
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from insearch.common.arguments import checked_path, checked_seconds, checked_text, is_file_name
from insearch.errors import InputError, MediaError, NotFoundError
from insearch.media.events import video_track_of
from insearch.media.files.digests import fingerprint
from insearch.media.files.finding import name_key
from insearch.media.picture import FilePath, Picture
from insearch.media.video.timecode import Timecode, read_timecode
from insearch.native.checks import whole_number
from insearch.store.database import format_of
from insearch.store.reader import Reader, reading

MOST_ROWS = 1 << 62

_FILES = """
SELECT f.name, f.path, coalesce(last.number + 1, 0),
       CASE WHEN instr(last.name, '#track') THEN (SELECT max(end) FROM shots WHERE file = f.id) ELSE last.end END,
       k.id, coalesce(k.width, 0), coalesce(k.height, 0)
FROM (SELECT * FROM files WHERE state = 'live' AND {} ORDER BY name LIMIT ? OFFSET ?) f
LEFT JOIN shots last ON last.file = f.id AND last.number = (SELECT max(number) FROM shots WHERE file = f.id)
LEFT JOIN keyframes k ON k.id = (SELECT id FROM keyframes WHERE file = f.id ORDER BY shot LIMIT 1)
ORDER BY f.name"""
# Nearly all names are ASCII with no escape but that of a space, and SQLite reads those without calling Python.
# A file that was renamed keeps its name in the index, so its path no longer holds that, and its new name counts too.
_MATCHES = """(
instr(CASE WHEN instr(replace(name, '%20', ''), '%') THEN folded(name) ELSE lower(replace(name, '%20', ' ')) END, ?1)
OR NOT instr('/' || path, '/' || replace(name, '%20', ' ')) AND instr(folded_base(path), ?1))"""
_SHOTS = """
SELECT s.name, f.name, s.number, s.first_frame, s.last_frame, s.start, s.end, k.time, k.id
FROM files f JOIN shots s ON s.file = f.id
LEFT JOIN keyframes k ON k.id = (SELECT min(id) FROM keyframes WHERE file = f.id AND shot = s.number)
WHERE f.state = 'live' AND {} ORDER BY s.number"""
_SAID = """
SELECT c.text FROM files f JOIN transcripts t ON t.file = f.id JOIN cues c ON c.transcript = t.id
JOIN cue_shots p ON p.cue = c.id AND p.shot = ? WHERE f.name = ? AND f.state = 'live' ORDER BY t.id, c.start"""


@dataclass(frozen=True)
class File:
    name: str
    """Its percent-encoded path under the folder that was indexed. No other file of the index has it."""
    path: str
    shots: int
    duration: float | None
    """Where its last shot ends, in seconds; None for a photo."""
    keyframe: int | None
    """The id of its first keyframe, for `Collection.thumbnail`; None if it is blank."""
    size: list[int]


@dataclass(frozen=True)
class Shot:
    shot: str
    file_name: str
    number: int
    """Its place among the shots of its file."""
    first_frame: int
    last_frame: int
    start: float | None
    end: float | None
    time: float | None
    """The time of its first keyframe."""
    keyframe: int | None
    video_track: int = 0
    """Which of its file's video tracks it is in; 0 is the main one."""


class Collection:
    """`Index.collection`. Files are known by name or path, and shots by their ids; others raise `NotFoundError`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def files(self, matching: str = "", offset: int = 0, limit: int = MOST_ROWS) -> list[File]:
        """In order of name, those whose decoded name, or whose base name on disk, holds `matching` in either case."""
        values = _key(matching), *_window(offset, limit)
        with reading(self._folder) as reader:
            rows = _matching(reader, _FILES.format(_MATCHES), values)
            return [_file(reader, row) for row in rows]

    def count(self, matching: str = "") -> int:
        key = _key(matching)
        with reading(self._folder) as reader:
            query = f"SELECT count(*) FROM files WHERE state = 'live' AND {_MATCHES}"
            return int(_matching(reader, query, (key,))[0][0])

    def file(self, name: FilePath) -> File:
        with reading(self._folder) as reader:
            return _file(reader, reader.db.execute(_FILES.format("name = ?"), (_name(reader, name), 1, 0)).fetchone())

    def shots(self, name: FilePath, offset: int = 0, limit: int = MOST_ROWS) -> list[Shot]:
        """Those of a file, from the one whose number is `offset`."""
        limit, offset = _window(offset, limit)
        with reading(self._folder) as reader:
            query = _SHOTS.format("f.name = ? AND s.number BETWEEN ? AND ?")
            return list(map(_shot, reader.db.execute(query, (_name(reader, name), offset, offset + limit - 1))))

    def shot(self, id: str) -> Shot:
        id = checked_text("a shot's id", id)
        with reading(self._folder) as reader:
            if (row := reader.db.execute(_SHOTS.format("s.name = ?"), (id,)).fetchone()) is None:
                raise NotFoundError(f"the index has no shot {id}; it may have been removed")
            return _shot(row)

    def around(self, id: str, count: int = 3) -> list[Shot]:
        """A shot, among up to `count` neighbours on each side."""
        shot, count = self.shot(id), whole_number("count", count, 0, MOST_ROWS // 4)
        first = max(shot.number - count, 0)
        near = self.shots(shot.file_name, first, shot.number + count + 1 - first)
        return [one for one in near if one.video_track == shot.video_track]

    def said(self, id: str) -> list[str]:
        """The text that is spoken in a shot, cue by cue."""
        shot = self.shot(id)
        with reading(self._folder) as reader:
            rows = reader.db.execute(_SAID, (shot.number, shot.file_name)) if format_of(reader.db) >= 2 else ()
            return [text for (text,) in rows]

    def thumbnail(self, keyframe: int) -> bytes:
        """A small JPEG, which needs no media."""
        keyframe = whole_number("keyframe", keyframe, 0, MOST_ROWS)
        with reading(self._folder) as reader:
            if (jpeg := reader.thumbnail(keyframe)) is None:
                raise NotFoundError(f"the index has no keyframe {keyframe}")
            return jpeg

    def media(self, name: FilePath) -> Path:
        """Where a file is. Raises `MediaError` unless what lies there is what was indexed."""
        query = "SELECT path, size, fingerprint FROM files WHERE name = ? AND state = 'live'"
        with reading(self._folder) as reader:
            stored, size, content = reader.db.execute(query, (_name(reader, name),)).fetchone()
            path = reader.path(stored)
        if size is None:
            raise MediaError(path, "it was indexed from arrays, so there is no file to show")
        if not os.path.isfile(path):  # noqa: PTH113 - never raises
            raise MediaError(path, "it isn't there now; put it back, or index the folder that it has moved to")
        if (Path(path).stat().st_size, fingerprint(path)) != (size, content):
            raise MediaError(path, "it has changed since it was indexed, or can't be read; index it again")
        return Path(path)

    def timecode(self, name: FilePath) -> Timecode:
        """A video's frame rate and the timecode of its first frame. Before format 4, only the file itself has them."""
        query = "SELECT timecode FROM files WHERE name = ? AND state = 'live'"
        with reading(self._folder) as reader:
            name = _name(reader, name)
            stored = reader.db.execute(query, (name,)).fetchone()[0] if format_of(reader.db) >= 4 else None
        return Timecode.from_text(stored) if stored else read_timecode(self.media(name))

    def frame(
        self,
        name: FilePath,
        time: float | None = None,
        page: int = 0,
        max_side: int | None = None,
        video_track: int = 0,
    ) -> Picture:
        """What a video shows at `time` seconds, or a photo, or a `page` of a file that has several."""
        from insearch.media.images.pages import read_page
        from insearch.media.video import frames_at

        time = 0 if time is None else checked_seconds("time", time)
        max_side = None if max_side is None else whole_number("max_side", max_side, 1)
        if self.file(name).duration is None:
            return read_page(self.media(name), whole_number("page", page, 0), max_side)
        return frames_at(self.media(name), time, max_side=max_side, video_track=video_track)[0][1]

    def clip(self, name: FilePath, start: float, end: float, video_track: int = 0) -> bytes:
        """A stretch of a video as an MP4 that any browser plays, whatever the file's own codecs."""
        from insearch.media.video.preview import clip

        return clip(self.media(name), checked_seconds("start", start), checked_seconds("end", end), video_track)


def _name(reader: Reader, file: FilePath) -> str:
    path = checked_path("a file's name or path", file)
    if (name := reader.name_of(file)) is None:
        raise NotFoundError(f"the index has no file {path}; it may have been removed")
    return name


def _key(matching: str) -> str:
    if not isinstance(matching, str) or not is_file_name(matching):
        raise InputError(f"matching must be a part of a file's name, not {matching!r:.80}")
    return name_key(os.fsencode(matching).decode(errors="replace"))


def _matching(reader: Reader, query: str, values: tuple) -> list[tuple]:
    reader.db.create_function("folded", 1, lambda name: name_key(unquote(name)))
    reader.db.create_function(
        "folded_base", 1, lambda path: name_key(path.rpartition(b"/")[2].decode(errors="replace"))
    )
    return reader.db.execute(query, values).fetchall()


def _window(offset: int, limit: int) -> tuple[int, int]:
    return whole_number("limit", limit, 0, MOST_ROWS), whole_number("offset", offset, 0, MOST_ROWS - 1)


def _file(reader: Reader, row: tuple) -> File:
    name, path, shots, duration, keyframe, *size = row
    return File(name, reader.path(path), shots, duration, keyframe, size)


def _shot(row: tuple) -> Shot:
    return Shot(*row, video_track_of(row[0]))  # type: ignore[call-arg]
