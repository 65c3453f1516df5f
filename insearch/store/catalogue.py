"""The catalogue's schema, and how its folder is made and opened.

- `settings` has JSON values: the preset, channels and options, the digests of the `models`, a token for the last
  `commit`, the index's folder at that time (`home`), and a `checksum` of the others.
- `roots` has each indexed folder, with the prefix of the names under it.
- `files` has each version of a file. `fingerprint` covers its first and last 64 KiB, and `digest` 8 MiB spread over it.
- `shots`, `keyframes` and `segments` have a row for each of those, and `problems` for each skipped or half-read file.
- `lacking` has the files that lack a channel, with their last keyframe that has it.
- `damaged` has the files that lost a segment in a repair, and `tallies` the counts that no search should have to make.
`lettering.py`, `links.py`, `removed.py` and `transcripts.py` have the other tables.
"""

import contextlib
import fcntl
import json
import os
import re
import secrets
import shutil
import sqlite3
import stat
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from insearch.errors import InsearchError, StoreError
from insearch.native.arrayfile import UnreadableError
from insearch.store import lettering, links, removed, transcripts
from insearch.store.database import ASK_CHECK, DamageError, connect, format_of, locked, store_error

FORMAT = 4
CATALOGUE = "insearch.sqlite"
SEGMENTS = "segments"
COMMIT_LOCK = "commit.lock"
"""A commit locks this file exclusively, and each transaction waits for that before it starts. SQLite sees the threads
of one process as one reader, so a busy server would otherwise never let a commit through."""
LIVE_FILES, LACKING, DROPPED_TEXT, UNERASED = "live files", "lacking ", "dropped text", "unerased"
"""The names of the counts in the table `tallies`. LACKING is followed by a channel's name. DROPPED_TEXT counts the
transcripts that have been deleted since the last erasure, and UNERASED the files that have been removed since then."""
DROPPED_LETTERING = "dropped lettering"
"""The count of the cues of shown text that have been deleted since the last erasure."""

_APPLICATION_ID = int.from_bytes(b"insr")
_PARTIAL = ".insearch-partial-"
_CHECKSUM = "checksum"
_KERNEL_DAMAGE = re.compile("the [a-z ]+ (is|are) damaged")
"""How a kernel refuses inconsistent arrays. It raises `InputError`, since it can't tell that they are an index's."""

# Paths are blobs, since a file's name need not be valid text.
_SCHEMA = """
CREATE TABLE settings (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE roots (path BLOB PRIMARY KEY, prefix TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE files (
    id INTEGER PRIMARY KEY AUTOINCREMENT, path BLOB NOT NULL, name TEXT NOT NULL, size INTEGER, mtime_ns INTEGER,
    fingerprint TEXT, shot_table TEXT, state TEXT NOT NULL CHECK (state IN ('pending', 'live', 'deleted')));
CREATE INDEX files_by_path ON files (path);
CREATE INDEX files_by_name ON files (name);
CREATE INDEX files_by_content ON files (size, fingerprint);
CREATE INDEX hidden_files ON files (id) WHERE state != 'live';
CREATE TABLE problems (
    path BLOB PRIMARY KEY, kind TEXT NOT NULL CHECK (kind IN ('skipped', 'warnings')), reason BLOB NOT NULL
) WITHOUT ROWID;
CREATE TABLE shots (
    file INTEGER, number INTEGER, name TEXT NOT NULL, first_frame INTEGER, last_frame INTEGER, start REAL, end REAL,
    PRIMARY KEY (file, number)) WITHOUT ROWID;
CREATE TABLE keyframes (
    id INTEGER PRIMARY KEY AUTOINCREMENT, file INTEGER NOT NULL, shot INTEGER NOT NULL, frame INTEGER, time REAL,
    width INTEGER NOT NULL, height INTEGER NOT NULL, thumbnails INTEGER NOT NULL, thumbnail INTEGER NOT NULL);
CREATE INDEX keyframes_by_shot ON keyframes (file, shot);
CREATE TABLE segments (
    id INTEGER PRIMARY KEY AUTOINCREMENT, channel TEXT NOT NULL, kind TEXT NOT NULL, file TEXT NOT NULL,
    facts TEXT NOT NULL);
"""


def _tally_trigger(trigger: str, event: str, name: str, change: str) -> str:
    return f"""CREATE TRIGGER {trigger} AFTER {event} BEGIN
        INSERT INTO tallies VALUES ({name}, {change}) ON CONFLICT (name) DO UPDATE SET count = count + excluded.count;
    END"""


_ADDITIONS = {
    2: (
        "CREATE TABLE lacking (channel TEXT, file INTEGER, done INTEGER NOT NULL, PRIMARY KEY (file, channel))",
        "CREATE INDEX shots_by_name ON shots (name)",
        *transcripts.SCHEMA,
        "CREATE TABLE removed (path BLOB PRIMARY KEY, size INTEGER, fingerprint TEXT) WITHOUT ROWID",
        "CREATE INDEX removed_by_size ON removed (size)",
    ),
    3: (
        "ALTER TABLE files ADD ctime_ns INTEGER",
        "ALTER TABLE files ADD digest TEXT",
        "UPDATE files SET path = x'', name = '', size = NULL, mtime_ns = NULL, fingerprint = NULL, shot_table = NULL "
        "WHERE state = 'deleted'",
        "CREATE INDEX segments_by_kind ON segments (channel, kind)",
        "CREATE INDEX keyframes_by_thumbnails ON keyframes (thumbnails)",
        "CREATE TABLE damaged (file INTEGER PRIMARY KEY)",
        "CREATE TABLE tallies (name TEXT PRIMARY KEY, count INTEGER NOT NULL) WITHOUT ROWID",
        f"INSERT INTO tallies SELECT '{LIVE_FILES}', count(*) FROM files WHERE state = 'live'",
        f"INSERT INTO tallies SELECT '{LACKING}' || channel, count(*) FROM lacking GROUP BY channel",
        f"INSERT INTO tallies SELECT '{UNERASED}', count(*) FROM removed",
        f"INSERT INTO tallies VALUES ('{DROPPED_TEXT}', 1)",
        _tally_trigger("file_added", "INSERT ON files", f"'{LIVE_FILES}'", "new.state = 'live'"),
        _tally_trigger(
            "file_changed", "UPDATE OF state ON files", f"'{LIVE_FILES}'", "(new.state = 'live') - (old.state = 'live')"
        ),
        _tally_trigger("gap_opened", "INSERT ON lacking", f"'{LACKING}' || new.channel", "1"),
        _tally_trigger("gap_closed", "DELETE ON lacking", f"'{LACKING}' || old.channel", "-1"),
        _tally_trigger("text_dropped", "DELETE ON transcripts", f"'{DROPPED_TEXT}'", "old.cues > 0"),
        "DROP TABLE removed",
        *removed.FORMAT_3,
    ),
    4: (
        "ALTER TABLE files ADD timecode TEXT",
        "ALTER TABLE keyframes ADD tile_left INTEGER",
        "ALTER TABLE keyframes ADD tile_top INTEGER",
        *removed.FORMAT_4,
        *links.SCHEMA,
        *lettering.SCHEMA,
        _tally_trigger("lettering_dropped", "DELETE ON lettering", f"'{DROPPED_LETTERING}'", "1"),
    ),
}
"""What each format adds to the one before. `_SCHEMA` is format 1."""


class NewerFormatError(StoreError):
    """The index was written by a later release."""


def create_folder(folder: Path, settings: Callable[[], Mapping[str, Any]]) -> None:
    """Make an empty index where there is none. It appears whole or not at all; a folder in use is left alone.

    It will hold thumbnails and faces, so it is closed to other users. The umask says what the group may do.
    """
    try:
        if (folder / CATALOGUE).exists():
            return
        exists = folder.exists()
        if exists and (not folder.is_dir() or any(not one.name.startswith(_PARTIAL) for one in folder.iterdir())):
            raise StoreError(f"{folder} holds something other than an index; name a new or empty folder")
        first_settings = settings()
        partial = (folder if exists else folder.parent) / f"{_PARTIAL}{secrets.token_hex(4)}"
        partial.mkdir(0o770, parents=True)
        try:
            with contextlib.closing(new_catalogue(partial / CATALOGUE)) as db:
                write_settings(db, first_settings)
                db.execute("COMMIT")
            if exists:
                try:
                    _close_to_others(folder)
                except PermissionError:  # the folder is another user's, as a mounted volume often is
                    _close_to_others(partial / CATALOGUE)
                (partial / CATALOGUE).rename(folder / CATALOGUE)
            else:
                partial.rename(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    except (OSError, sqlite3.Error) as error:
        if not os.path.exists(folder / CATALOGUE):  # noqa: PTH110 - otherwise another process has just made it
            raise store_error(f"can't create an index in {folder}", error) from error


def _close_to_others(path: Path) -> None:
    path.chmod(stat.S_IMODE(path.stat().st_mode) & ~stat.S_IRWXO)


def make_subfolder(folder: Path, name: str) -> None:
    """Make a folder in an index, unless it exists. It is closed to other users if the catalogue is."""
    (folder / name).mkdir(0o777 if (folder / CATALOGUE).stat().st_mode & stat.S_IROTH else 0o770, exist_ok=True)


def new_catalogue(path: Path, version: int = FORMAT) -> sqlite3.Connection:
    """An empty catalogue of the given format, in a transaction that the caller commits."""
    db = sqlite3.connect(path, isolation_level=None)
    db.executescript(f"BEGIN; PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = 1;{_SCHEMA}")
    migrate(db, path.parent, version)
    return db


def migrate(db: sqlite3.Connection, folder: Path, target: int = FORMAT) -> None:
    """Bring the catalogue to this program's format, as part of the open transaction. Only a writer does so."""
    # Format 2 has the paths of removed files, which become digests.
    hidden = db.execute("SELECT path, size, fingerprint FROM removed").fetchall() if format_of(db) == 2 else []
    for version in range(format_of(db) + 1, target + 1):
        for statement in _ADDITIONS[version]:
            db.execute(statement)
        db.execute(f"PRAGMA user_version = {version}")
        _write_checksum(db)
    for path, size, fingerprint in hidden:
        removed.remember(db, folder, os.fsdecode(path), removed.content_digests(size, fingerprint, None))


@contextlib.contextmanager
def transaction(folder: Path) -> Iterator[sqlite3.Connection]:
    """A connection that sees one commit until it commits itself. What it hasn't committed at the end is undone.

    The journal is SQLite's default, since WAL fails on network folders. So a commit waits for open readers, and a
    segment file can't be deleted under one.
    """
    try:
        if not (folder / CATALOGUE).is_file():
            raise StoreError(f"there is no index in {folder}", advice="make one with: insearch index MEDIA --index DIR")
        with connect(folder / CATALOGUE) as db:
            db.execute("BEGIN")
            # There is no lock file until a writer of format 4 has been here. SQLite's own locks still keep this safe.
            with contextlib.suppress(OSError), locked(folder / COMMIT_LOCK, fcntl.LOCK_SH):
                pass
            if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
                raise DamageError(f"{folder / CATALOGUE} is not the catalogue of an index, or is damaged")
            if (version := format_of(db)) > FORMAT:
                raise NewerFormatError(
                    f"{folder} has format {version} and this program reads up to {FORMAT}",
                    advice=f"upgrade it, or if no newer one has written there, {ASK_CHECK}",
                )
            yield db
    except InsearchError as error:
        if not isinstance(error, UnreadableError) and not _KERNEL_DAMAGE.match(str(error)):
            raise
        raise DamageError(f"can't use the index in {folder}: {error}") from error
    except (sqlite3.DatabaseError, PermissionError) as error:
        raise store_error(f"can't use the index in {folder}", error) from error


def read_settings(db: sqlite3.Connection) -> dict[str, Any]:
    """The settings have a checksum of their own, since a damaged option would pass for the user's mistake."""
    rows = dict(db.execute("SELECT key, value FROM settings"))
    if rows.pop(_CHECKSUM, None) not in (_checksum(rows), None):
        raise DamageError("the index's settings fail their checksum")
    return {key: json.loads(value) for key, value in rows.items()}


def write_settings(db: sqlite3.Connection, settings: Mapping[str, Any]) -> None:
    """Store the settings that differ from the stored ones. If none does, there is nothing to commit."""
    stored = read_settings(db)
    rows = [(key, json.dumps(value)) for key, value in settings.items()]
    if rows := [(key, text) for key, text in rows if key not in stored or json.loads(text) != stored[key]]:
        db.executemany("REPLACE INTO settings VALUES (?, ?)", rows)
        _write_checksum(db)


def _write_checksum(db: sqlite3.Connection) -> None:
    rows = dict(db.execute("SELECT key, value FROM settings WHERE key != ?", (_CHECKSUM,)))
    db.execute("REPLACE INTO settings VALUES (?, ?)", (_CHECKSUM, _checksum(rows)))


def _checksum(rows: Mapping[str, str]) -> str:
    return str(zlib.crc32(json.dumps(sorted(rows.items())).encode()))
