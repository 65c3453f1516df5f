"""Digests by which a file is recognised after its times or its path have changed."""

import contextlib
import hashlib
import os
from pathlib import Path

DIGESTED_BYTES = 8 << 20


def fingerprint(path: str) -> str | None:
    """A digest of a file's first and last 64 KiB, which is quick to make; None if it can't be read."""
    return _digest_of(path, 2)


def digest(path: str) -> str | None:
    """A digest of a whole file of up to DIGESTED_BYTES, or of that many bytes spread evenly over a larger one."""
    return _digest_of(path, DIGESTED_BYTES >> 16)


def stamp_of(path: str, size: int | None, mtime_ns: int | None) -> tuple[int | None, str | None]:
    """A file's ctime and its digest. Both are None if the file has changed since it was listed."""
    if size is not None:
        with contextlib.suppress(OSError):
            content, status = digest(path), Path(path).stat()
            if (status.st_size, status.st_mtime_ns) == (size, mtime_ns):
                return status.st_ctime_ns, content
    return None, None


def _digest_of(path: str, blocks: int) -> str | None:
    hashed = hashlib.sha256()
    try:
        with Path(path).open("rb", buffering=0) as file:
            last = file.seek(0, os.SEEK_END) - (1 << 16)
            file.seek(0)
            for block in range(blocks):
                file.seek(max(file.tell(), last * block // (blocks - 1)))
                if not (data := file.read(1 << 16)):
                    break
                hashed.update(data)
    except OSError:
        return None
    return hashed.hexdigest()[:32]
