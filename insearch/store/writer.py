"""Changes to an index, by the one process that holds its lock."""

import contextlib
import fcntl
import os
import secrets
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from insearch.errors import Problem, StoreError
from insearch.store import transcripts
from insearch.store.catalogue import SEGMENTS, migrate, transaction, turnstile, write_settings
from insearch.store.reader import MOST_COPIES, UNDER, Reader, bounds_under

LOCK = "writer.lock"


class NewKeyframe(NamedTuple):
    file: int
    shot: int
    frame: int
    time: float | None
    width: int
    height: int
    thumbnail: bytes


class Gap(NamedTuple):
    """A file that lacks a channel, beyond the keyframe with the id `done`."""

    channel: str
    file: int
    done: int
    path: str


class Writer(Reader):
    """A file is `pending` while it is read, so a long one spans commits unseen; `finish_file` makes it `live`."""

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
    ) -> int:
        row = (os.fsencode(path), name, size, mtime_ns, fingerprint, shot_table)
        return self.db.execute("INSERT INTO files VALUES (NULL, ?, ?, ?, ?, ?, ?, 'pending')", row).lastrowid or 0

    def move_file(self, old: str, new: str) -> None:
        for table in ("files", "problems"):
            self.db.execute(
                f"UPDATE OR REPLACE {table} SET path = ? WHERE path = ?", (os.fsencode(new), os.fsencode(old))
            )

    def add_shot(
        self, file: int, number: int, name: str, frames: tuple[int, int], times: tuple[float | None, float | None]
    ) -> None:
        self.db.execute("INSERT INTO shots VALUES (?, ?, ?, ?, ?, ?, ?)", (file, number, name, *frames, *times))

    def add_keyframes(self, keyframes: Sequence[NewKeyframe]) -> np.ndarray:
        """Record keyframes and their thumbnails. Returns their `documents` array."""
        starts = np.cumsum([0, *(len(keyframe.thumbnail) for keyframe in keyframes)])
        jpeg = np.frombuffer(b"".join(keyframe.thumbnail for keyframe in keyframes), np.uint8)
        segment = self.shelf("pictures").add("thumbnails", {"starts": starts, "jpeg": jpeg})
        insert = "INSERT INTO keyframes VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)"
        ids = [self.db.execute(insert, (*new[:-1], segment.id, row)).lastrowid for row, new in enumerate(keyframes)]
        return np.array([(id, new.file, new.shot) for id, new in zip(ids, keyframes, strict=True)], np.int64)

    def finish_file(self, file: int, path: str, lacking: Sequence[str]) -> None:
        """Let a file be found, in place of any earlier version of it. It was read without the `lacking` channels."""
        self.db.executemany("INSERT INTO lacking VALUES (?, ?, 0)", [(channel, file) for channel in lacking])
        self._mark_deleted("path = ? AND state = 'live'", os.fsencode(path))
        self.db.execute("UPDATE files SET state = 'live' WHERE id = ?", (file,))
        for table in ("problems", "removed"):
            self.db.execute(f"DELETE FROM {table} WHERE path = ?", (os.fsencode(path),))

    def remove_file(self, file: int) -> str:
        """Hide a live file, and remember it so that indexing its folder passes it over. Returns its path."""
        row = self.db.execute("SELECT path, size, fingerprint FROM files WHERE id = ?", (file,)).fetchone()
        self.db.execute("REPLACE INTO removed VALUES (?, ?, ?)", row)
        self.db.execute("DELETE FROM problems WHERE path = ?", row[:1])
        self._mark_deleted("id = ?", file)
        return os.fsdecode(row[0])

    def was_removed(self, path: str, size: int, fingerprint: Callable[[], str | None]) -> bool:
        """Whether a file was removed from the index, at this path or at one from which it has been moved."""
        if self.db.execute("SELECT 1 FROM removed WHERE path = ?", (os.fsencode(path),)).fetchone():
            return True
        alike = self.db.execute("SELECT path, fingerprint FROM removed WHERE size = ? LIMIT ?", (size, MOST_COPIES))
        gone = {content for old, content in alike.fetchall() if not os.path.lexists(old)}
        return bool(gone) and fingerprint() in gone

    def add_channel(self, channel: str) -> None:
        """Note that no file has it yet."""
        self.db.execute("INSERT INTO lacking SELECT ?, id, 0 FROM files WHERE state = 'live'", (channel,))

    def lacking(self) -> list[Gap]:
        rows = self.db.execute("SELECT channel, file, done, path FROM lacking JOIN files ON id = file ORDER BY file")
        return [Gap(channel, file, done, os.fsdecode(path)) for channel, file, done, path in rows]

    def keyframes_after(self, file: int, keyframe: int) -> dict[int, list[tuple[int, int, int]]]:
        """By frame number, the rows for `documents` of a file's keyframes whose id is above `keyframe`."""
        query = "SELECT frame, id, file, shot FROM keyframes WHERE file = ? AND id > ? ORDER BY id"
        found: dict[int, list[tuple[int, int, int]]] = {}
        for row in self.db.execute(query, (file, keyframe)):
            found.setdefault(row[0], []).append(row[1:])
        return found

    def note_covered(self, channel: str, paths: set[str]) -> None:
        for gap in self.lacking():
            if gap.channel == channel and gap.path in paths:
                self.note_filled(channel, gap.file, None)

    def note_filled(self, channel: str, file: int, keyframe: int | None) -> None:
        """The channel now has the file up to this keyframe, or with None all of it."""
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
        """For a file or folder that is about to be tried again."""
        self.db.execute(f"DELETE FROM problems WHERE kind = 'skipped' AND {UNDER}", bounds_under(path))

    def _mark_deleted(self, condition: str, *values: object) -> None:
        """The file's row stays as the mark that hides its documents in the segments."""
        for (file,) in self.db.execute(f"SELECT id FROM files WHERE {condition}", values).fetchall():
            transcripts.forget(self.db, file)
            self.db.execute("UPDATE files SET state = 'deleted' WHERE id = ?", (file,))
            for table in ("shots", "keyframes", "lacking"):
                self.db.execute(f"DELETE FROM {table} WHERE file = ?", (file,))

    def commit(self) -> None:
        """Show readers all changes so far, then delete the segment files that the catalogue doesn't name."""
        write_settings(self.db, {"commit": secrets.token_hex(8)})
        with turnstile(self.folder, fcntl.LOCK_EX) as segments:
            os.fsync(segments)
            self.db.execute("COMMIT")
        self.db.execute("BEGIN")
        self._delete_unnamed_files()

    def drop_unused_thumbnails(self) -> None:
        used = "SELECT DISTINCT thumbnails FROM keyframes"
        self.db.execute(f"DELETE FROM segments WHERE kind = 'thumbnails' AND id NOT IN ({used})")

    def recover(self) -> None:
        """Discard what a writer that was killed left half done."""
        self._mark_deleted("state != 'live' AND state = 'pending'")
        self._delete_unnamed_files()

    def _delete_unnamed_files(self) -> None:
        named = {file for (file,) in self.db.execute("SELECT file FROM segments")}
        for path in (self.folder / SEGMENTS).glob("*.arrays*"):
            if path.name not in named:
                path.unlink()


@contextlib.contextmanager
def writing(folder: Path) -> Iterator[Writer]:
    """The index's only writer. The system releases its lock if the process dies."""
    with contextlib.ExitStack() as stack:
        try:
            lock = stack.enter_context((folder / LOCK).open("a+"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            stack.callback(fcntl.flock, lock, fcntl.LOCK_UN)  # closing isn't enough once a child shares the file
            lock.truncate(0)
            lock.write(f"process {os.getpid()} on {socket.gethostname()}, since {time.strftime('%F %T')}")
            lock.flush()
            (folder / SEGMENTS).mkdir(exist_ok=True)
        except BlockingIOError:
            raise StoreError(f"{folder} is being written by {(folder / LOCK).read_text()}; wait for it") from None
        except OSError as error:
            raise StoreError(f"can't write in {folder}: {error.strerror}") from error
        writer = Writer(stack.enter_context(transaction(folder)), folder)
        migrate(writer.db)
        writer.recover()
        yield writer
