"""What the catalogue and the saved searches share: connections to a SQLite file, locks, and the file's digest.

SQLite has no checksums, and its `integrity_check` passes a changed value. So NAME.digest, beside NAME.sqlite, holds
the CRC-32 of the whole file. A writer deletes it before its first commit, and writes it again when it ends.
It verifies the old one first, since the new one would otherwise pass whatever damage the file already had.
"""

import collections
import contextlib
import fcntl
import logging
import os
import sqlite3
import threading
import zlib
from collections.abc import Iterator
from pathlib import Path

from insearch.common.forking import unforked
from insearch.errors import StoreError

log = logging.getLogger(__name__)

ASK_CHECK = "run insearch check --index DIR"
BUSY_SECONDS = 600
"""How long a connection waits for another's lock."""
_READ_BYTES = 1 << 18
_SYSTEM_FAULTS = ("BUSY", "CANTOPEN", "FULL", "INTERRUPT", "IOERR", "LOCKED", "NOLFS", "PERM", "PROTOCOL", "READONLY")
"""SQLite's result codes that say nothing about the file's content."""
_FORMAT_3_MAGIC, _FORMAT_3_UNFINISHED, _FORMAT_3_PAGE_BYTES = b"inssums1", b"changing", 4096

# Closing any descriptor of a file drops all of the process's POSIX locks on it, SQLite's among them. So the descriptor
# through which a digest reads the file is closed only when the process has no connection to that file.
_guard = threading.Lock()
_connections: collections.Counter[Path] = collections.Counter()
_descriptors: dict[Path, int] = {}


class DamageError(StoreError):
    """A file of the index isn't as it was written."""

    def __init__(self, cause: str, *, advice: str = ASK_CHECK) -> None:
        super().__init__(cause, advice=advice)


def store_error(subject: str, error: OSError | sqlite3.Error) -> StoreError:
    """`error` in one line after `subject`. It is a `DamageError` only if SQLite found fault with the file's content."""
    if isinstance(error, OSError):
        return StoreError(f"{subject}: {error.strerror or error}")
    code = getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_")
    is_damage = not code.startswith(_SYSTEM_FAULTS) and not isinstance(error, sqlite3.ProgrammingError)
    return (DamageError if is_damage else StoreError)(f"{subject}: {' '.join(str(error).split())}")


@contextlib.contextmanager
def connect(path: Path, mode: str = "rw") -> Iterator[sqlite3.Connection]:
    """A connection that begins no transaction by itself, and overwrites what it deletes."""
    address = f"{path.absolute().as_uri()}?mode={mode}"
    with unforked():
        with _guard:
            _connections[path] += 1
        try:
            with contextlib.closing(sqlite3.connect(address, BUSY_SECONDS, isolation_level=None, uri=True)) as db:
                db.execute("PRAGMA cache_spill = OFF")  # a spill would lock readers out until the commit
                db.execute("PRAGMA secure_delete = ON")
                yield db
        finally:
            with _guard:
                _connections[path] -= 1
                if not _connections[path] and path in _descriptors:
                    os.close(_descriptors.pop(path))


def format_of(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def require_integrity(db: sqlite3.Connection) -> None:
    """Raises `DamageError` if SQLite finds fault with the file's structure."""
    if (verdict := db.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
        raise DamageError(" ".join(verdict.split()))


def vacuum(db: sqlite3.Connection) -> None:
    """Rewrite the file, outside a transaction, so that it holds nothing that has been deleted.

    `secure_delete` overwrites a row where it is deleted, but not the copies that it left when it moved between pages.
    """
    db.executescript("PRAGMA cache_spill = ON; VACUUM; PRAGMA cache_spill = OFF")


@contextlib.contextmanager
def locked(path: Path, operation: int) -> Iterator[int]:
    """A regular file under `flock`, as a descriptor. On NFS, the lock of a folder wouldn't reach other machines.

    Only an exclusive lock creates the file, so a shared one works in a read-only folder.
    """
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT if operation & fcntl.LOCK_EX else os.O_RDONLY, 0o666)
    try:
        fcntl.flock(descriptor, operation)
        try:
            yield descriptor
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing isn't enough once a child process shares it
    finally:
        os.close(descriptor)


def sync_folder(folder: Path) -> None:
    """Make the names in a folder outlast a loss of power."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Digest:
    """The digest of the SQLite file `database`. Whoever changes it must keep other writers out."""

    def __init__(self, database: Path) -> None:
        self.database, self.path = database, database.with_suffix(".digest")
        self._page_sums = database.with_suffix(".sums")
        """Format 3 has this in place of a digest: a CRC-32 for each page."""
        self._is_wrong = False

    def exists(self) -> bool:
        """There is no digest while a writer is at work, after one was killed, or in format 1 or 2."""
        return bool(self._stored())

    def matches(self) -> bool | None:
        """Whether the file is as its last writer left it; None if there is no digest."""
        with self._read_locked() as descriptor:
            if not (stored := self._stored()):
                return None
            if stored.startswith(_FORMAT_3_MAGIC):
                sums = (zlib.crc32(page).to_bytes(4, "little") for page in _blocks(descriptor, _FORMAT_3_PAGE_BYTES))
                return stored == _FORMAT_3_MAGIC + b"".join(sums)
            return stored == _digest(descriptor)

    def withdraw(self) -> None:
        """Call this before each commit. A digest that already fails is kept, so that no commit hides damage."""
        if self._is_wrong or not self.exists():
            return
        if self.matches():
            self.delete()
        else:
            log.warning("%s differs from its digest; %s", self.database, ASK_CHECK)
            self._is_wrong = True

    def delete(self) -> None:
        self.path.unlink(missing_ok=True)
        self._page_sums.unlink(missing_ok=True)
        if self.path.parent.exists():
            sync_folder(self.path.parent)

    def renew(self) -> None:
        """Call this after the last commit. It writes the digest of the file as it is, unless there still is one."""
        if not self.exists():
            self._page_sums.unlink(missing_ok=True)
            with self._read_locked() as descriptor, self.path.open("wb", buffering=0) as file:
                file.write(_digest(descriptor))
                os.fsync(file.fileno())

    def _stored(self) -> bytes:
        """Format 3's sums come first, since release 0.3.0 may have saved a search after this one did."""
        for path in (self._page_sums, self.path):
            with contextlib.suppress(FileNotFoundError):
                stored = path.read_bytes()
                return b"" if stored.startswith(_FORMAT_3_UNFINISHED) else stored
        return b""

    @contextlib.contextmanager
    def _read_locked(self) -> Iterator[int]:
        """The file's descriptor. A read transaction holds off commits, and undoes one that a kill cut short."""
        with connect(self.database) as db:
            db.executescript("BEGIN; PRAGMA schema_version")
            with _guard:
                if self.database not in _descriptors:
                    _descriptors[self.database] = os.open(self.database, os.O_RDONLY)
            yield _descriptors[self.database]


def require_sound(database: Path) -> bool:
    """Raises `DamageError` if a file differs from its digest. Returns whether it has one."""
    try:
        matches = Digest(database).matches()
    except (OSError, sqlite3.Error) as error:
        raise store_error(f"can't read {database}", error) from error
    except UnicodeDecodeError as error:  # SQLite's complaint quotes the damaged bytes
        raise DamageError(f"can't read {database}: its schema is damaged") from error
    if matches is False:
        raise DamageError(f"can't read {database}: it differs from its digest")
    return bool(matches)


def _digest(descriptor: int) -> bytes:
    """libdeflate's CRC-32 has the same value as zlib's, and is several times as fast."""
    try:
        from imagecodecs import deflate_crc32
    except ImportError:  # bench/gpu.sh runs from the tree, on machines that lack the decoders
        from zlib import crc32 as deflate_crc32  # type: ignore[assignment]

    crc32 = 0
    for block in _blocks(descriptor, _READ_BYTES):
        crc32 = deflate_crc32(block, crc32)
    return b"%08x\n" % crc32


def _blocks(descriptor: int, size: int) -> Iterator[bytes]:
    return (os.pread(descriptor, size, start) for start in range(0, os.fstat(descriptor).st_size, size))
