"""What has become of indexed files: which have only been touched, changed or moved, and which were removed."""

import collections
import functools
import os
from collections.abc import Collection, Iterable

from insearch.errors import MediaError, Problem
from insearch.media.files.digests import DIGESTED_BYTES, digest, fingerprint
from insearch.media.files.finding import Found
from insearch.media.files.sketches import resembles
from insearch.store import removed
from insearch.store.reader import FileRecord
from insearch.store.writer import Writer

_Known = tuple[str, FileRecord]
"""The path that the catalogue has for an indexed file, and its record."""


def _is_untouched(found: Found, known: FileRecord) -> bool:
    """Whether its size and both its times are as recorded, so that it needn't be read to be recognised."""
    return found[2:] == (known.size, known.mtime_ns, abs(known.ctime_ns or 0))


def _traits(path: str, mtime_ns: int | None) -> list[object]:
    """What a move often keeps, the most telling first. It decides between files whose content is the same."""
    parts = path.split("/")
    return [tuple(parts[-2:]), parts[-1], mtime_ns, None]


class _LookAlikes:
    """The indexed files that share a size and a fingerprint, as any number of scans with blank margins may."""

    def __init__(self, writer: Writer, size: int, ends: str | None) -> None:
        files = writer.files_like(size, ends)
        self.count = len(files)
        self.by_stamp: dict[tuple[object, ...], list[_Known]] = collections.defaultdict(list)
        """By the last part of the path and the two times, all of which outlast the move of a folder."""
        self.by_content: dict[tuple[object, ...], list[_Known]] = collections.defaultdict(list)
        """By digest and one of `_traits`, last path first. A file from before format 3 has the digest None."""
        for path, known in sorted(files.items(), reverse=True):
            self.by_stamp[path.rpartition("/")[2], known.mtime_ns, abs(known.ctime_ns or 0)].append((path, known))
            whole = writer.digests_of(known.id)[1]
            for trait in _traits(path, known.mtime_ns):
                self.by_content[whole, trait].append((path, known))


class Identities:
    """Sorts the files whose path, size and times match no record into `same`, `changed` and `removed`. Others are new.

    A removed file that is among the `named` paths is wanted again.
    """

    def __init__(self, writer: Writer, named: Collection[str]) -> None:
        self._writer, self._named = writer, named
        self._fingerprint, self._digest = functools.cache(fingerprint), functools.cache(digest)
        self._look_alikes: dict[tuple[int, str | None], _LookAlikes] = {}
        self._any_removed = removed.is_any(writer.db)
        self.same: dict[str, FileRecord] = {}
        self.changed: dict[str, FileRecord] = {}
        self.removed: set[str] = set()
        self.doubts: list[Problem] = []
        """Those of `removed` that aren't a removed file byte for byte, and why each stays out all the same."""
        self.moves: dict[str, str] = {}
        """The new path of each file that has moved, by its old one."""
        self._times: dict[int, tuple[int, int]] = {}

    def follow(self, files: Iterable[Found]) -> None:
        """Sort the files. New paths and times are stored at the end, so that each file is judged by the old ones."""
        unplaced = []
        for found in files:
            known = self._writer.file_at(found.path)
            if known and (_is_untouched(found, known) or self._has_content_of(found.path, found.size, known)):
                self._keep_or_reread(found, known, has_moved=(known.ctime_ns or 0) < 0)
            elif not self._is_removed_twin(found) and (origin := self._origin(found)):
                self.moves[origin[0]] = found.path
                self._keep_or_reread(found, origin[1], has_moved=True)
            else:
                unplaced.append((found, known))
        for found, known in unplaced:
            replaced = None if found.path in self.moves else known
            if self._stays_out(found, is_replacing=replaced is not None):
                self.removed.add(found.path)
                if replaced:
                    self._writer.vacate(found.path)
            elif replaced:
                self.changed[found.path] = replaced
        self._writer.move_files(self.moves)
        for file, times in self._times.items():
            self._writer.note_times(file, *times)

    def _has_content_of(self, path: str, size: int, known: FileRecord) -> bool:
        if size != known.size:
            return False
        ends, whole = self._writer.digests_of(known.id)
        return self._fingerprint(path) == ends and (whole is None or self._digest(path) == whole)

    def _keep_or_reread(self, found: Found, known: FileRecord, has_moved: bool) -> None:
        """A file with a new mtime counts as unchanged only if its digest covers every byte, or if it has moved."""
        is_sure = self._writer.digests_of(known.id)[1] is not None and (has_moved or found.size <= DIGESTED_BYTES)
        if found.mtime_ns == known.mtime_ns or is_sure:
            if (found.mtime_ns, found.ctime_ns) != (known.mtime_ns, known.ctime_ns):
                self._times[known.id] = found.mtime_ns, found.ctime_ns
            self.same[found.path] = known
        else:
            self.changed[found.path] = known

    def _origin(self, found: Found) -> _Known | None:
        """An indexed file with this content that is no longer at its own path."""
        if not self._writer.has_size(found.size):
            return None
        key = found.size, self._fingerprint(found.path)
        alike = self._look_alikes.get(key) or _LookAlikes(self._writer, *key)
        if alike.count > 1:
            self._look_alikes[key] = alike
        stamped = alike.by_stamp.get((found.path.rpartition("/")[2], found.mtime_ns, found.ctime_ns), [])
        if len(stamped) == 1 and self._has_left(*stamped[0]):
            return stamped[0]
        for whole in (self._digest(found.path), None) if alike.count else ():
            for trait in _traits(found.path, found.mtime_ns):
                candidates = alike.by_content.get((whole, trait), [])
                while candidates:  # the answer for a file won't change, so each is tried once
                    if self._has_left(*(candidate := candidates.pop())):
                        return candidate
        return None

    def _has_left(self, path: str, known: FileRecord) -> bool:
        """Whether a file has left its path, and isn't accounted for. One that merely can't be read hasn't left."""
        if path in self.moves:
            return False
        try:
            size = os.stat(path).st_size  # noqa: PTH116 - no Path for each file
        except (FileNotFoundError, NotADirectoryError):
            return not os.path.lexists(path)
        except OSError:
            return False
        return self._fingerprint(path) is not None and not self._has_content_of(path, size, known)

    def _is_removed_twin(self, found: Found) -> bool:
        """A removed file at its own path mustn't be taken for a copy that is still indexed and has gone offline."""
        if not self._any_removed or found.path in self._named:
            return False
        return bool(self._traces(found)) and self._has_removed_content(found)

    def _stays_out(self, found: Found, is_replacing: bool) -> bool:
        """Whether it is a removed file, or lies at the path of one and may show the same picture."""
        if not self._any_removed:
            return False
        if found.path in self._named:
            removed.forget_sketches(self._writer.db, self._writer.folder, found.path)
            return False
        if self._has_removed_content(found):
            return True
        if doubt := self._doubt(found, is_replacing):
            self.doubts.append(Problem(found.path, f"it is left out, since {doubt}; name it by itself to index it"))
        return doubt is not None

    def _doubt(self, found: Found, is_replacing: bool) -> str | None:
        """Why a file may be the one that was removed from its path. Cameras reuse names, so it may be another."""
        traces, unknown = self._traces(found), "it can't be compared with the file that was removed from its path"
        if not is_replacing and any(not trace.sketches and not trace.is_reused for trace in traces):
            return unknown
        try:
            if (sketches := b"".join(trace.sketches or b"" for trace in traces)) and resembles(found.path, sketches):
                return "it looks like the file that was removed from its path"
        except MediaError:
            return None if is_replacing else unknown
        return None

    def _traces(self, found: Found) -> list[removed.Trace]:
        return removed.traces_at(self._writer.db, self._writer.folder, found.path)

    def _has_removed_content(self, found: Found) -> bool:
        db, ends = self._writer.db, (found.size, self._fingerprint(found.path))
        return removed.may_have(db, *ends) and removed.has(db, removed.content_digests(*ends, self._digest(found.path)))
