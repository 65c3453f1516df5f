"""Changes to an index, by the one process that holds its lock."""

import contextlib
import fcntl
import math
import os
import secrets
import shutil
import sqlite3
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from insearch.errors import Problem
from insearch.media.events import video_track_of
from insearch.native.arrayfile import UnreadableError
from insearch.store import lettering, links, removed, transcripts
from insearch.store.catalogue import (
    CATALOGUE,
    COMMIT_LOCK,
    DROPPED_LETTERING,
    DROPPED_TEXT,
    SEGMENTS,
    UNERASED,
    migrate,
    transaction,
    write_settings,
)
from insearch.store.database import Digest, format_of, locked, sync_folder, vacuum
from insearch.store.lock import holding, sign, writing_in
from insearch.store.places import UNDER, bounds_under, change_paths
from insearch.store.reader import FileRecord, Reader
from insearch.store.thumbnails import Thumbnails

INCOMING = "incoming"
"""The subfolder in which other processes write segments for the writer."""
SKETCHED_KEYFRAMES = 8
"""How many of a removed file's keyframes are sketched, spread evenly over it."""
DEAD_THUMBNAILS = 0.25
"""The share of a segment's thumbnails that may be those of replaced files."""
_FILE_FACTS = ("size", "mtime_ns", "ctime_ns", "fingerprint", "digest", "shot_table", "timecode")


class NewKeyframe(NamedTuple):
    file: int
    shot: int
    frame: int
    time: float | None
    width: int
    height: int
    thumbnail: bytes
    corner: tuple[int, int] | None = None
    """A tile's left and top in the whole picture, which is its shot's first keyframe. Its size is the tile's own."""


KeyframeKey = tuple[int, int, tuple[int, int] | None]
"""What tells a file's keyframes apart: the video track, the frame, and a tile's corner."""


class Gap(NamedTuple):
    """A file that lacks a channel. The channel already has its keyframes up to the id `done`."""

    channel: str
    file: int
    done: int
    path: str


class Writer(Reader):
    """A file is `pending` while it is read, so a long one spans commits unseen; `finish_file` makes it `live`."""

    def __init__(self, db: sqlite3.Connection, folder: Path) -> None:
        super().__init__(db, folder)
        self.digest, self._thumbnails = Digest(folder / CATALOGUE), Thumbnails(db, folder)
        self._thinned: set[int] = set()
        """The ids of the thumbnails' segments that have lost keyframes."""
        self._committed_changes = db.total_changes

    def add_root(self, path: str, prefix: str) -> None:
        self.db.execute("REPLACE INTO roots VALUES (?, ?)", (os.fsencode(path), prefix))

    def begin_file(
        self,
        path: str,
        name: str,
        size: int | None,
        mtime_ns: int | None,
        fingerprint: str | None,
        shot_table: str | None,
        stamp: tuple[int | None, str | None] = (None, None),
        timecode: str | None = None,
    ) -> int:
        row = (os.fsencode(path), name, size, mtime_ns, fingerprint, shot_table, *stamp, timecode)
        insert = "INSERT INTO files VALUES (NULL, ?, ?, ?, ?, ?, ?, 'pending', ?, ?, ?)"
        return self.db.execute(insert, row).lastrowid or 0

    def stamps_under(self, path: str) -> dict[str, tuple[int, int, int, int]]:
        """Each undamaged file's size, mtime, ctime and id, by its path. It takes half as long as `files_under`."""
        query = f"""SELECT path, size, mtime_ns, ctime_ns, id FROM files
                    WHERE state = 'live' AND {UNDER} AND id NOT IN damaged"""
        codec = sys.getfilesystemencoding(), sys.getfilesystemencodeerrors()
        return {row[0].decode(*codec): row[1:] for row in self.db.execute(query, bounds_under(path))}

    def has_size(self, size: int) -> bool:
        return bool(self.db.execute("SELECT 1 FROM files WHERE size = ?", (size,)).fetchone())

    def files_like(self, size: int, fingerprint: str | None) -> dict[str, FileRecord]:
        return self._files("size = ? AND fingerprint = ?", size, fingerprint)

    def digests_of(self, file: int) -> tuple[str | None, str | None]:
        """A file's fingerprint, and its digest if it was indexed in format 3 or later."""
        return self.db.execute("SELECT fingerprint, digest FROM files WHERE id = ?", (file,)).fetchone()

    def note_times(self, file: int, mtime_ns: int, ctime_ns: int) -> None:
        """Record the new times of a file whose content hasn't changed."""
        self.db.execute("UPDATE files SET mtime_ns = ?, ctime_ns = ? WHERE id = ?", (mtime_ns, ctime_ns, file))

    def move_files(self, moves: Mapping[str, str]) -> None:
        """Give files new paths, all at once, so that they may swap places. One that is overwritten is deleted."""
        for path in set(moves.values()) - moves.keys():
            self.vacate(path)
        for table in ("files", "problems"):
            change_paths(self.db, table, moves)
        self.db.executemany("DELETE FROM links WHERE path = ?", [(os.fsencode(path),) for path in moves])

    def vacate(self, path: str) -> None:
        """Delete the file that was indexed at a path, where another now lies."""
        if known := self.file_at(path):
            removed.reserve_name(self.db, self.folder, known.name, path)
        self._delete_at(path)

    def _delete_at(self, path: str) -> None:
        self._mark_deleted("path = ? AND state = 'live'", os.fsencode(path))
        self.db.execute("DELETE FROM problems WHERE path = ?", (os.fsencode(path),))

    def add_shot(
        self, file: int, number: int, name: str, frames: tuple[int, int], times: tuple[float | None, float | None]
    ) -> None:
        self.db.execute("INSERT INTO shots VALUES (?, ?, ?, ?, ?, ?, ?)", (file, number, name, *frames, *times))

    def add_keyframes(self, keyframes: Sequence[NewKeyframe]) -> np.ndarray:
        """Record keyframes and their thumbnails. Returns their `documents` array."""
        segment = self._thumbnails.add([keyframe.thumbnail for keyframe in keyframes])
        insert = "INSERT INTO keyframes VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
        rows = [(*new[:-2], segment.id, row, *(new.corner or (None, None))) for row, new in enumerate(keyframes)]
        ids = [self.db.execute(insert, row).lastrowid for row in rows]
        return np.array([(id, new.file, new.shot) for id, new in zip(ids, keyframes, strict=True)], np.int64)

    def finish_file(self, file: int, path: str, lacking: Sequence[str]) -> None:
        """Let a file be found, in place of any earlier version of it. It was read without the `lacking` channels."""
        self.db.executemany("INSERT INTO lacking VALUES (?, ?, 0)", [(channel, file) for channel in lacking])
        self._delete_at(path)
        self.db.execute("UPDATE files SET state = 'live' WHERE id = ?", (file,))
        removed.note_indexed(self.db, self.folder, path, self._content(file))

    def remove_file(self, file: int) -> str:
        """Hide a live file until it is erased, and remember enough to keep it out. Returns its path."""
        stored, name = self.db.execute("SELECT path, name FROM files WHERE id = ?", (file,)).fetchone()
        removed.remember(self.db, self.folder, path := os.fsdecode(stored), self._content(file), self._sketches(file))
        removed.reserve_name(self.db, self.folder, name, path)
        self._delete_at(path)
        return path

    def _sketches(self, file: int) -> bytes:
        """A file's sketches, made from its thumbnails, since the file itself may be gone. Damaged ones give none."""
        from insearch.media.files.sketches import sketch

        query = "SELECT id FROM keyframes WHERE file = ? AND tile_left IS NULL ORDER BY id"
        ids = [id for (id,) in self.db.execute(query, (file,))]
        chosen = ids[:: math.ceil(len(ids) / SKETCHED_KEYFRAMES) or 1]
        with contextlib.suppress(OSError, UnreadableError):
            return b"".join(map(sketch, filter(None, self._thumbnails.get(chosen))))
        return b""

    def _content(self, file: int) -> list[str]:
        row = self.db.execute("SELECT size, fingerprint, digest FROM files WHERE id = ?", (file,)).fetchone()
        return removed.content_digests(*row)

    def remove_problems(self, path: str) -> list[str]:
        """Drop the problems at or under a path, and keep the files that were only skipped out. Returns their paths."""
        rows = self.db.execute(f"SELECT path FROM problems WHERE {UNDER}", bounds_under(path))
        for file in (files := [os.fsdecode(stored) for (stored,) in rows]):
            if not self.file_at(file):
                removed.remember(self.db, self.folder, file)
        self.db.execute(f"DELETE FROM problems WHERE {UNDER}", bounds_under(path))
        return files

    def note_unerased(self, count: int) -> None:
        """Count files that have been removed, and that `erase` has yet to take off the disk."""
        self.db.execute("UPDATE tallies SET count = count + ? WHERE name = ?", (count, UNERASED))

    def erase(self) -> None:
        """Rid the thumbnails and the catalogue of all that has been deleted, and commit.

        Call it after erasing the channels. The count of unerased files is reset last, so that after a kill the next
        writer erases again.
        """
        self._thumbnails.reclaim(None, 0)
        if self.tally(DROPPED_TEXT):  # FTS5 deletes by adding a marker, which holds the words too
            self.db.execute("INSERT INTO cue_index (cue_index) VALUES ('rebuild')")
        if self.tally(DROPPED_LETTERING):
            lettering.rebuild(self.db)
        for (root,) in self.db.execute("SELECT path FROM roots").fetchall():
            if not self.db.execute(f"SELECT 1 FROM files WHERE {UNDER}", bounds_under(os.fsdecode(root))).fetchone():
                self.db.execute("DELETE FROM roots WHERE path = ?", (root,))
        self.db.execute("DELETE FROM files WHERE state != 'live' AND state = 'deleted'")
        links.drop_unused(self.db)
        self.commit()
        self.delete_unnamed_files()
        with self._committing():
            self.db.execute("COMMIT")
            vacuum(self.db)
        reset = "UPDATE tallies SET count = 0 WHERE name IN (?, ?, ?)"
        self.db.execute(reset, (DROPPED_TEXT, DROPPED_LETTERING, UNERASED))
        self.commit()

    def discard(self, segments: Iterable[int], files: Iterable[int]) -> None:
        """Drop damaged segments, and note the files that must be read again to make up for them."""
        self.db.executemany("DELETE FROM segments WHERE id = ?", [(id,) for id in segments])
        insert = "INSERT OR IGNORE INTO damaged SELECT id FROM files WHERE id = ? AND state = 'live'"
        self.db.executemany(insert, [(file,) for file in files])

    def add_channel(self, channel: str) -> None:
        """Note that every file lacks a new channel."""
        self.db.execute("INSERT INTO lacking SELECT ?, id, 0 FROM files WHERE state = 'live'", (channel,))

    def lacking(self) -> list[Gap]:
        rows = self.db.execute("SELECT channel, file, done, path FROM lacking JOIN files ON id = file ORDER BY file")
        return [Gap(channel, file, done, os.fsdecode(path)) for channel, file, done, path in rows]

    def keyframes_after(self, file: int, keyframe: int) -> dict[KeyframeKey, list[tuple[int, int, int]]]:
        """The rows for `documents` of a file's keyframes whose id is above `keyframe`."""
        query = """SELECT s.name, frame, tile_left, tile_top, id, shot FROM keyframes k
                   JOIN shots s ON s.file = k.file AND number = shot WHERE k.file = ? AND id > ? ORDER BY id"""
        found: dict[KeyframeKey, list[tuple[int, int, int]]] = {}
        for name, frame, left, top, id, shot in self.db.execute(query, (file, keyframe)):
            corner = None if left is None else (left, top)
            found.setdefault((video_track_of(name), frame, corner), []).append((id, file, shot))
        return found

    def note_covered(self, channel: str, paths: Iterable[str]) -> None:
        """Record that these files no longer lack the channel."""
        if channel in self.gaps():
            delete = "DELETE FROM lacking WHERE channel = ? AND file IN (SELECT id FROM files WHERE path = ?)"
            self.db.executemany(delete, ((channel, os.fsencode(path)) for path in paths))

    def note_filled(self, channel: str, file: int, keyframe: int | None) -> None:
        """Record that the channel has the file up to this keyframe, or all of it if that is None."""
        if keyframe is None:
            self.db.execute("DELETE FROM lacking WHERE channel = ? AND file = ?", (channel, file))
        else:
            self.db.execute("UPDATE lacking SET done = ? WHERE channel = ? AND file = ?", (keyframe, channel, file))

    def abandon_file(self, file: int) -> None:
        self._mark_deleted("id = ?", file)

    def note_problem(self, kind: str, problem: Problem) -> None:
        row = (os.fsencode(problem.file), kind, os.fsencode(problem.reason))
        self.db.execute("REPLACE INTO problems VALUES (?, ?, ?)", row)

    def forget_skipped(self, path: str) -> None:
        """Drop the record of the files at or under a path that were skipped, since they are about to be tried again."""
        self.db.execute(f"DELETE FROM problems WHERE kind = 'skipped' AND {UNDER}", bounds_under(path))

    def _mark_deleted(self, condition: str, *values: object) -> None:
        """Delete all that is known of some files except their ids, by which their documents in segments are hidden."""
        blank = ", ".join(f"{column} = NULL" for column in _FILE_FACTS)
        for (file,) in self.db.execute(f"SELECT id FROM files WHERE {condition}", values).fetchall():
            transcripts.forget(self.db, file)
            self.db.execute(f"UPDATE files SET state = 'deleted', path = x'', name = '', {blank} WHERE id = ?", (file,))
            rows = self.db.execute("SELECT DISTINCT thumbnails FROM keyframes WHERE file = ?", (file,))
            self._thinned.update(segment for (segment,) in rows)
            for table in ("shots", "keyframes", "lacking", "damaged"):
                self.db.execute(f"DELETE FROM {table} WHERE file = ?", (file,))

    @property
    def has_changes(self) -> bool:
        return self.db.total_changes != self._committed_changes

    def commit(self) -> None:
        """Show readers any changes so far, then delete the files of the segments that were dropped."""
        if not self.has_changes:
            return
        self.drop_unused_thumbnails()
        self._thumbnails.merge()
        self._publish()

    def _publish(self) -> None:
        write_settings(self.db, {"commit": secrets.token_hex(8)})
        dropped = self.db.execute("SELECT file FROM temp.dropped").fetchall()
        self.db.execute("DELETE FROM temp.dropped")
        with self._committing():
            sync_folder(self.folder / SEGMENTS)
            self.db.execute("COMMIT")
        self._committed_changes = self.db.total_changes
        for (file,) in dropped:
            (self.folder / SEGMENTS / file).unlink(missing_ok=True)

    def drop_unused_thumbnails(self) -> None:
        """Drop the thumbnails of the files deleted since the last call, where that is worth rewriting a segment."""
        thinned, self._thinned = self._thinned, set()
        self._thumbnails.reclaim(sorted(thinned), DEAD_THUMBNAILS)

    def begin(self, after_failure: bool) -> None:
        """Bring the catalogue to this format and this folder, and discard what an earlier writer left half done."""
        self.db.execute("COMMIT")
        self.db.executescript("""
            PRAGMA temp_store = MEMORY;
            CREATE TEMP TABLE dropped (file TEXT);
            CREATE TEMP TRIGGER dropping AFTER DELETE ON main.segments BEGIN INSERT INTO dropped VALUES (old.file); END;
            BEGIN""")
        if after_failure:
            self.delete_unnamed_files()  # first, since the disk may be full
        knows_links = format_of(self.db) >= 4
        migrate(self.db, self.folder)
        if self.relocation.has_moved:
            self.relocation.store()
        if not knows_links:
            links.recover(self.db)
        write_settings(self.db, {"home": str(self.folder)})
        self._abandon_pending()
        if self.has_changes:
            self._publish()  # which reads no segment, since a repair has yet to drop the damaged ones

    def _abandon_pending(self) -> None:
        """Drop half-read files. A new one is listed as skipped, so that `remove` can erase what was stored of it."""
        pending = "state != 'live' AND state = 'pending'"  # the first term lets SQLite use the index hidden_files
        self.db.execute(
            f"""REPLACE INTO problems SELECT path, 'skipped', ? FROM files f WHERE {pending} AND size IS NOT NULL
                AND NOT EXISTS (SELECT 1 FROM files WHERE path = f.path AND state = 'live')""",
            (b"its reading was cut short",),
        )
        self._mark_deleted(pending)

    def delete_unnamed_files(self) -> None:
        shutil.rmtree(self.folder / INCOMING, ignore_errors=True)
        named = {file for (file,) in self.db.execute("SELECT file FROM segments")}
        for path in (self.folder / SEGMENTS).glob("*.arrays*"):
            if path.name not in named:
                path.unlink()

    @contextlib.contextmanager
    def _committing(self) -> Iterator[None]:
        """A block that changes the catalogue's file. New readers wait for it, and a new transaction follows it."""
        with writing_in(self.folder):
            self.digest.withdraw()
            with locked(self.folder / COMMIT_LOCK, fcntl.LOCK_EX):
                yield
        self.db.execute("BEGIN")


@contextlib.contextmanager
def writing(folder: Path) -> Iterator[Writer]:
    """The index's only writer. It empties its lock file if it ends cleanly; otherwise the next writer cleans up."""
    with holding(folder) as lock, transaction(folder) as db:
        after_failure, writer = os.fstat(lock).st_size > 0, Writer(db, folder)
        sign(folder, lock)
        writer.begin(after_failure)
        try:
            yield writer
        except BaseException:
            with contextlib.suppress(OSError, sqlite3.Error):  # the next writer tries again
                db.rollback()
                writer.delete_unnamed_files()
                writer.digest.renew()
            raise
        with writing_in(folder):
            writer.digest.renew()
        if not writer.has_changes:
            os.ftruncate(lock, 0)
