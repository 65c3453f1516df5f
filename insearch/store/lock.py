"""The lock that gives an index one writer at a time."""

import contextlib
import fcntl
import os
import socket
import time
from collections.abc import Iterator
from pathlib import Path

from insearch.common.forking import unforked
from insearch.errors import StoreError
from insearch.store.catalogue import SEGMENTS, make_subfolder
from insearch.store.database import locked

LOCK = "writer.lock"


@contextlib.contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    """Turns an `OSError`, such as that of a full disk, into a `StoreError` that names the folder."""
    try:
        yield
    except OSError as error:
        raise StoreError(f"can't write in {folder}: {error.strerror}") from error


@contextlib.contextmanager
def holding(folder: Path) -> Iterator[int]:
    """The writer's lock, as a descriptor. The system releases it if the process dies."""
    with unforked(writes=True), contextlib.ExitStack() as stack:
        with writing_in(folder):
            try:
                lock = stack.enter_context(locked(folder / LOCK, fcntl.LOCK_EX | fcntl.LOCK_NB))
            except BlockingIOError:
                holder = (folder / LOCK).read_text(errors="replace").strip() or "another process"
                raise StoreError(f"{folder} is being written by {holder}; wait for it") from None
            make_subfolder(folder, SEGMENTS)
        yield lock


def sign(folder: Path, lock: int) -> None:
    """Name this process in the lock's file, for a writer that is turned away."""
    holder = f"process {os.getpid()} on {socket.gethostname()}, since {time.strftime('%F %T')}"
    with writing_in(folder):
        os.ftruncate(lock, os.pwrite(lock, holder.encode(), 0))
