"""A database in a subfolder of an index, for what users make: saved searches, and the names of people.

It has a lock and a digest of its own, so it can be changed while the index's writer is at work.
"""

import contextlib
import fcntl
import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from insearch.errors import InsearchError
from insearch.store.catalogue import NewerFormatError, make_subfolder
from insearch.store.database import Digest, connect, format_of, locked, require_sound, store_error, vacuum


@dataclass(frozen=True)
class SideDatabase:
    contents: str
    """What errors call it."""
    version: int
    schema: Sequence[str]

    @contextlib.contextmanager
    def transaction(self, file: Path, write: bool = False, wipe: bool = False) -> Iterator[sqlite3.Connection]:
        """Reading leaves the folder as it is, so an index may be read-only. `wipe` clears what was deleted."""
        try:
            with _writing(file, wipe) if write else _reading(file) as db:
                if (version := format_of(db)) > self.version:
                    raise NewerFormatError(
                        f"{file} has version {version} and this program reads {self.version}; upgrade it"
                    )
                for statement in () if version else (*self.schema, f"PRAGMA user_version = {self.version}"):
                    db.execute(statement)
                yield db
        except (OSError, sqlite3.DatabaseError) as error:
            raise store_error(f"can't use {self.contents} in {file.parent}", error) from error
        except InsearchError:
            raise
        except Exception:
            if file.exists():
                require_sound(file)
            raise


@contextlib.contextmanager
def _reading(file: Path) -> Iterator[sqlite3.Connection]:
    if file.exists():
        with connect(file) as db:
            db.execute("BEGIN")
            if format_of(db):  # its first writer has committed
                yield db
                return
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        yield db


@contextlib.contextmanager
def changing(file: Path) -> Iterator[None]:
    """Keeps other writers of the database out."""
    make_subfolder(file.parent.parent, file.parent.name)
    with locked(file.with_suffix(".lock"), fcntl.LOCK_EX):
        yield


@contextlib.contextmanager
def _writing(file: Path, wipe: bool) -> Iterator[sqlite3.Connection]:
    with changing(file):
        digest = Digest(file)
        if not file.exists():
            digest.delete()
        with connect(file, "rwc") as db:
            db.execute("BEGIN IMMEDIATE")
            yield db
            digest.withdraw()
            db.execute("COMMIT")
            if wipe:
                vacuum(db)
        digest.renew()
