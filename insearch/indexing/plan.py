"""Which of the given media must be read, and what each is called."""

import hashlib
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from insearch.errors import InputError
from insearch.media.files import Found, find_media
from insearch.media.shot_table import Span, read_shot_table
from insearch.store.reader import FileRecord, Problem, absolute, encode_name
from insearch.store.writer import Writer

ShotTable = Mapping[str, Sequence[Span]]


@dataclass(frozen=True)
class Decoded:
    """Media from the caller's own decoder: one RGB or grey uint8 array, or a video as (seconds, array) pairs.

    `name` stands for the file in hits and shot ids. Adding the same name again replaces it.
    """

    name: str
    frames: np.ndarray | Iterable[tuple[float, np.ndarray]]


Media = str | os.PathLike[str] | np.ndarray | Decoded


@dataclass(frozen=True)
class Source:
    """One thing to read."""

    path: str
    name: str
    size: int | None = None
    mtime_ns: int | None = None
    spans: Sequence[Span] | None = None
    decoded: Decoded | None = None
    table_expected: bool = False
    """Whether a video that has no `spans` deserves a warning."""

    @property
    def shot_table(self) -> str | None:
        return _digest(self.spans)


@dataclass
class Plan:
    """What is new or changed among the media that were given."""

    writer: Writer
    table: ShotTable | None
    sources: dict[str, Source] = field(default_factory=dict)
    unchanged: set[str] = field(default_factory=set)
    skipped: list[Problem] = field(default_factory=list)
    _names: set[str] = field(default_factory=set)
    _listed: dict[str, str] = field(default_factory=dict)

    def add_all(self, media: Media | Iterable[Media]) -> None:
        for one in media if isinstance(media, Iterable) and not isinstance(media, str | np.ndarray) else [media]:
            self._add(one)

    def _add(self, media: Media) -> None:
        if isinstance(media, np.ndarray):
            media = Decoded(f"array-{hashlib.sha256(media.tobytes()).hexdigest()[:16]}", media)
        if isinstance(media, Decoded):
            if not isinstance(media.name, str) or not media.name.strip("/"):
                raise InputError(f"decoded media need a name, not {media.name!r}")
            known = self.writer.files_under(media.name).get(media.name)
            name = known.name if known else self._free_name(encode_name(media.name), "decoded")
            self.sources[media.name] = Source(media.name, name, decoded=media)
        elif not isinstance(media, str | os.PathLike) or not os.fspath(media):
            raise InputError(f"media must be paths, arrays or Decoded, not {media!r}")
        else:
            self._add_path(absolute(media))

    def add_again(self, files: set[int]) -> None:
        """Read these indexed files again, with the shots that they have, even if they haven't changed."""
        for path, known in self.writer.files_under(None).items():
            if known.id not in files or path in self.sources:
                continue
            found = next(find_media(Path(path), None), None) if known.size is not None else None
            spans = self._spans(path) if found else None
            if not isinstance(found, Found):
                self.skipped.append(Problem(path, "it can't be read again, so it keeps its earlier vocabulary"))
            elif known.shot_table and spans is None:
                self.skipped.append(Problem(path, "give its shot table to read it again; it keeps its vocabulary"))
            else:
                self.unchanged.discard(path)
                self.sources[path] = Source(path, known.name, found.size, found.mtime_ns, spans)

    def _add_path(self, path: Path) -> None:
        known = self.writer.files_under(str(path))
        new = []
        for found in find_media(path, self.writer.folder):
            if not isinstance(found, Found):
                self.skipped.append(Problem(found.file, found.reason))
            elif found.path in known:
                self._add_if_changed(found, known[found.path])
            elif found.path not in self.sources:
                new.append(found)
        if new:
            root = path if path.is_dir() else path.parent
            prefix = self._prefix(root, new)
            for found in new:
                self._add_file(found, self._free_name(prefix + encode_name(found.name), root.name))

    def _add_if_changed(self, found: Found, known: FileRecord) -> None:
        table = _digest(self._spans(found.path)) or known.shot_table
        if (found.size, found.mtime_ns, table) == (known.size, known.mtime_ns, known.shot_table):
            self.unchanged.add(found.path)
        else:
            self._add_file(found, known.name, had_table=known.shot_table is not None)

    def _add_file(self, found: Found, name: str, had_table: bool = False) -> None:
        expected = had_table or self.table is not None
        spans = self._spans(found.path)
        self.sources[found.path] = Source(found.path, name, found.size, found.mtime_ns, spans, table_expected=expected)

    def _spans(self, path: str) -> Sequence[Span] | None:
        if self.table is None or (name := Path(path).name) not in self.table:
            return None
        if self._listed.setdefault(name, path) != path:
            raise InputError(f"the video list names {name}, which is both {self._listed[name]} and {path}")
        return self.table[name]

    def _prefix(self, root: Path, new: Sequence[Found]) -> str:
        """What the names under a folder begin with: nothing, unless they would collide when it is first seen."""
        prefix = self.writer.roots().get(str(root))
        if prefix is None:
            names = [encode_name(found.name) for found in new]
            prefix = next(p for p in _prefixes(root.name) if not any(self._is_taken(p + name) for name in names))
            self.writer.add_root(str(root), prefix)
        return prefix

    def _free_name(self, name: str, folder: str) -> str:
        name = next(prefix + name for prefix in _prefixes(folder) if not self._is_taken(prefix + name))
        self._names.add(name)
        return name

    def _is_taken(self, name: str) -> bool:
        return name in self._names or self.writer.has_name(name)


def read_table(shots: str | os.PathLike[str] | None, collection: str | os.PathLike[str] | None) -> ShotTable | None:
    if shots is None and collection is None:
        return None
    if shots is None or collection is None:
        raise InputError("a shot table and its video list go together: give both shots and collection")
    return read_shot_table(shots, collection)


def _prefixes(folder: str) -> Iterator[str]:
    stem = encode_name(folder or "root")
    return itertools.chain(["", f"{stem}/"], (f"{stem}-{number}/" for number in itertools.count(2)))


def _digest(spans: Sequence[Span] | None) -> str | None:
    return None if spans is None else hashlib.sha256(repr(list(spans)).encode()).hexdigest()[:16]
