"""The user's cache of what is slow to make: sums of large files, and prepared graphs.

Anything in it may be deleted at any time. A file appears by a rename, so processes share it without a lock.
Once a write to the cache has failed, the process writes to a temporary folder instead.
"""

import atexit
import contextlib
import hashlib
import logging
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from insearch.errors import ModelError

log = logging.getLogger(__name__)

T = TypeVar("T")

SMALL = 1 << 20
"""Up to this size in bytes, a file's SHA-256 is cheaper to compute again than to look up."""
CLOCK_TICK = 0.02
"""A second write within this many seconds may leave a file's times as they were, so its sum isn't kept yet."""
UNUSED = 30 * 86400
"""Seconds after which an entry that nothing has used is deleted."""


_stand_ins: dict[Path, Path] = {}
"""The temporary folder for each cache that this process couldn't write to."""


class CacheError(ModelError):
    """Neither the cache nor a temporary folder can be written to."""


def folder() -> Path:
    """The cache's folder, or its temporary stand-in if it can't be written to."""

    def probe(root: Path) -> Path:
        with tempfile.TemporaryFile(dir=root) as file:
            file.write(b"probe")
        return root

    return _writing("", probe)


def digest(path: str | Path) -> str:
    """The SHA-256 of a file, remembered for as long as the file's size and times stay."""
    path = Path(path)
    try:
        status = path.stat()
        if status.st_size <= SMALL:
            return _sha256(path)
        note = Path("sums", key(path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        for root in _roots():
            with contextlib.suppress(OSError, ValueError):
                value, check = (root / note).read_text().split()
                if check == key(value):
                    return value
        value = _sha256(path)
    except OSError as error:
        raise ModelError(f"{path} can't be read: {error.strerror}") from error
    if time.time() - status.st_ctime > CLOCK_TICK:
        with contextlib.suppress(CacheError):
            _publish("sums", lambda draft: draft.write_text(f"{value} {key(value)}"), lambda _: note.name)
    return value


def key(*parts: object) -> str:
    """A file name that stands for `parts`."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def cached(name: str, write: Callable[[Path], object], ending: str = "onnx") -> Path:
    """The file kept under `name`, which `write` makes if it is missing or damaged."""
    for root in _roots():
        for path in root.glob(f"graphs/{name}.*.{ending}"):
            with contextlib.suppress(ModelError):
                if digest(path) == path.name.split(".")[-2]:
                    with contextlib.suppress(OSError):
                        (path.parent / f"{name}.used").touch()
                    return path
            log.info("%s is damaged, and is made again", path)
    path = _publish("graphs", write, lambda draft: f"{name}.{_sha256(draft)}.{ending}")
    _prune(path.parent)
    digest(path)
    return path


def subfolder(name: str) -> Path:
    """A folder for what another library caches, with an empty file `lock`. It lives as long as a graph does."""

    def touch(path: Path) -> Path:
        (path / "lock").touch()
        os.utime(path)
        return path

    return _writing(f"graphs/{name}", touch)


def _roots() -> list[Path]:
    """The cache's folder, followed by its stand-in if it has one."""
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111  Path's raises without a home
    root = Path(os.environ.get("INSEARCH_CACHE") or Path(base, "insearch"))
    return [root, _stand_ins[root]] if root in _stand_ins else [root]


def _writing(part: str, write: Callable[[Path], T]) -> T:
    """Call `write` with the folder `part` of the cache. If that raises `OSError`, call it with a temporary one."""

    def write_in(root: Path) -> T:
        (root / part).mkdir(parents=True, exist_ok=True)
        return write(root / part)

    root = _roots()[0]
    problem, advice = f"the cache {root} can't be written", "name another folder in INSEARCH_CACHE"
    try:
        if root not in _stand_ins:
            try:
                return write_in(root)
            except OSError as error:
                log.warning("%s (%s), so models are prepared at every start; %s", problem, _reason(error), advice)
            stand_in = Path(tempfile.mkdtemp(prefix="insearch-"))
            atexit.register(_remove, stand_in, os.getpid())
            _stand_ins.setdefault(root, stand_in)
        return write_in(_stand_ins[root])
    except OSError as error:
        raise CacheError(f"{problem}, nor can a temporary folder ({_reason(error)})", advice=advice) from error


def _reason(error: OSError) -> str:
    return error.strerror or str(error)


def _remove(stand_in: Path, owner: int) -> None:
    """A forked child leaves the folder to its parent."""
    if os.getpid() == owner:
        shutil.rmtree(stand_in, ignore_errors=True)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _publish(part: str, write: Callable[[Path], object], name: Callable[[Path], str]) -> Path:
    """Have `write` make a draft, and move it into the folder `part` under the name that `name` gives it."""

    def publish_in(target: Path) -> Path:
        with tempfile.TemporaryDirectory(dir=target, prefix="draft-") as drafts:
            write(draft := Path(drafts, "draft.onnx"))
            return draft.replace(target / name(draft))

    return _writing(part, publish_in)


def _prune(graphs: Path) -> None:
    with contextlib.suppress(OSError):
        paths = list(graphs.iterdir())
        recent = {path.name.partition(".")[0] for path in paths if time.time() - path.stat().st_mtime < UNUSED}
        for path in paths:
            if path.name.partition(".")[0] not in recent:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
