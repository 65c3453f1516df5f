"""Which of the given media must be read."""

import collections
import functools
import hashlib
import logging
import os
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from insearch.common.arguments import checked_path
from insearch.errors import InputError, Problem
from insearch.indexing.identity import Identities
from insearch.indexing.names import Namer
from insearch.media.files.finding import Found, find_media
from insearch.media.picture import checked_pixels
from insearch.media.shots.table import Span, read_shot_table
from insearch.store import links
from insearch.store.catalogue import CATALOGUE
from insearch.store.reader import FileRecord, absolute, encode_name
from insearch.store.writer import Writer

log = logging.getLogger(__name__)

ROUND_FILES = 4096
ROUND_BYTES = 16 << 30
"""The most in one round of files. Channels train between rounds, so the speed of threads can't affect what they see."""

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
    """A file, or the caller's decoded media, that is to be read."""

    path: str
    name: str
    size: int | None = None
    mtime_ns: int | None = None
    spans: Sequence[Span] | None = None
    decoded: Decoded | None = None
    keyframes: Collection[tuple[int, int]] | None = None
    """The frames to read, where the file has been indexed before and only lacks a channel."""

    @property
    def shot_table(self) -> str | None:
        return _digest(self.spans)


@dataclass
class Plan:
    """What is new or changed among the media that were given."""

    writer: Writer
    table: ShotTable | None
    only_under: Sequence[Path] | None = None
    removed: int = 0
    """The files that were passed over because they had been removed."""
    sources: dict[str, Source] = field(default_factory=dict)
    unchanged: dict[str, int] = field(default_factory=dict)
    """The ids of the files that needn't be read, by their paths."""
    others: collections.Counter[str] = field(default_factory=collections.Counter)
    """By extension, the files in the folders that aren't named as media."""
    skipped: list[Problem] = field(default_factory=list)
    doubts: list[Problem] = field(default_factory=list)
    """Warnings that are reported and not stored, as of a file that stays out because it may be a removed one."""
    _spellings: dict[Path, set[str]] = field(default_factory=dict)
    """By the real path of each file or folder that was given, the paths by which it was given."""
    _roots: dict[Path, list[Found]] = field(default_factory=dict)
    """By the real path that was given, the files whose path, size and times don't match a record."""
    _listed: dict[str, str] = field(default_factory=dict)
    """By its name in the shot table, the path of each video that has been found."""

    def add_all(self, media: Media | Iterable[Media]) -> None:
        for one in media if isinstance(media, Iterable) and not isinstance(media, str | np.ndarray) else [media]:
            self._add(one)
        self._identify()
        if self.table is not None:
            self._check_table(self.table)

    def _add(self, media: Media) -> None:
        if isinstance(media, np.ndarray):
            media = Decoded(f"array-{hashlib.sha256(media.tobytes()).hexdigest()[:16]}", media)
        if isinstance(media, Decoded):
            if not isinstance(media.name, str) or not media.name.strip("/"):
                raise InputError(f"decoded media need a name, not {media.name!r}")
            if isinstance(media.frames, np.ndarray):
                checked_pixels(media.frames)  # a bad array is refused before any work is done
            known = self.writer.file_at(media.name)
            name = known.name if known else self._namer.unique(encode_name(media.name), "decoded", media.name)
            self.sources[media.name] = Source(media.name, name, decoded=media)
        elif not isinstance(media, str | os.PathLike):
            raise InputError(f"media must be paths, arrays or Decoded, not {media!r}")
        else:
            path, given = absolute(checked_path("media", media)), os.path.abspath(media)  # noqa: PTH100 - keeps links
            self._spellings.setdefault(path, set()).add(given if absolute(given) == path else str(path))
            self._add_path(path)

    def add_lacking(self, channels: Collection[str]) -> None:
        """Take the indexed files that lack one of these channels. Only those that are unchanged are read."""
        paths = dict.fromkeys(gap.path for gap in self.writer.lacking() if gap.channel in channels)
        # The path of decoded media is only a name, which a file might have by chance.
        on_disk = (path for path in paths if (file := self.writer.file_at(path)) and file.size is not None)
        present = {path for path in on_disk if Path(path).is_file()}
        self.add_all(path for path in paths if path in present)
        self.sources.clear()
        for path in paths.keys() - self.unchanged.keys():
            cause = "it has changed since it was indexed" if path in present else "it isn't where it was indexed"
            self.doubts.append(Problem(path, f"it still lacks a channel: {cause}"))

    def add_again(self, files: set[int]) -> None:
        """Read these indexed files again, with the shots that they have, even if they haven't changed."""
        for path, known in self.writer.files_under(None).items():
            if known.id not in files or path in self.sources:
                continue
            found = next(find_media(Path(path)), None) if known.size is not None else None
            if isinstance(found, Found):
                self._read_again(found, known)
            else:
                self.skipped.append(Problem(path, "it can't be read again, so it keeps its earlier vocabulary"))

    def _add_path(self, path: Path) -> None:
        self.writer.forget_skipped(str(path))
        stamps, doubtful = self.writer.stamps_under(str(path)), self._roots.setdefault(path, [])
        given, inside, linked = str(path), f"{str(path).rstrip('/')}/", set()
        for found in find_media(path, CATALOGUE, self.only_under, self.others, stamps):
            if isinstance(found, Problem):
                self.skipped.append(found)
                continue
            if self._spans(found.path) == []:
                self.writer.vacate(found.path)
                self.skipped.append(Problem(found.path, "the video list marks it as a sample, which no run may hold"))
                continue
            if found.path not in (inside + found.name, given):  # it lies behind a link
                if links.is_linked(self.writer.db, found.path):  # the link may have moved, with its folder
                    self._note_links(path, found)
                if found.path not in stamps and (folder := found.path.rpartition("/")[0]) not in linked:
                    linked.add(folder)
                    stamps |= self.writer.stamps_under(folder)
            stamp = stamps.get(found.path)
            if stamp and stamp[:3] == found[2:] and self._spans(found.path) is None:
                self.unchanged[found.path] = stamp[3]
            else:
                doubtful.append(found)

    def _identify(self) -> None:
        """Tell new files from moved and changed ones. All paths are listed first, as a file may move between them."""
        roots, self._roots = self._roots, {}
        identities = Identities(self.writer, named=set(map(str, roots)))
        identities.follow({found.path: found for doubtful in roots.values() for found in doubtful}.values())
        moved = set(identities.moves.values())
        for path, doubtful in roots.items():
            new = []
            for found in doubtful:
                if found.path in moved:
                    self._note_links(path, found)
                if found.path in identities.same:
                    self._keep(found, identities.same[found.path])
                elif found.path in identities.changed:
                    self._read_again(found, identities.changed[found.path])
                elif found.path not in identities.removed and found.path not in self.sources:
                    new.append(found)
            if new:
                names = self._namer.names_under(path if path.is_dir() else path.parent, new)
                for found, name in zip(new, names, strict=True):
                    self._read(found, name)
                    self._note_links(path, found)
        self.doubts += identities.doubts
        self.removed += len(identities.removed)

    def _note_links(self, root: Path, found: Found) -> None:
        """Record the paths by which a file was reached from `root`, the real path of what was given."""
        tail = "" if found.path == str(root) else f"/{found.name}"
        links.note(self.writer.db, found.path, (one.rstrip("/") + tail for one in {str(root), *self._spellings[root]}))

    def _keep(self, found: Found, known: FileRecord) -> None:
        """A file with its old content is read again only if it is damaged, or its shot table has changed."""
        if known.id in self._damaged or _digest(self._spans(found.path)) not in (None, known.shot_table):
            self._read_again(found, known)
        else:
            self.unchanged[found.path] = known.id

    @functools.cached_property
    def _namer(self) -> Namer:
        return Namer(self.writer)

    @functools.cached_property
    def _damaged(self) -> set[int]:
        return {file.id for file in self.writer.damaged().values()}

    def _read_again(self, found: Found, known: FileRecord) -> None:
        if known.shot_table and self._spans(found.path) is None:
            reason = "reading it again needs its shot table; its earlier version stays in the index"
            self.skipped.append(Problem(found.path, reason))
        else:
            self.unchanged.pop(found.path, None)
            self._read(found, known.name)

    def _read(self, found: Found, name: str) -> None:
        self.sources[found.path] = Source(found.path, name, found.size, found.mtime_ns, self._spans(found.path))

    def _check_table(self, table: ShotTable) -> None:
        paths = {span.name: source.path for source in self.sources.values() for span in source.spans or ()}
        for shot, _, _, path in self.writer.shots_named(list(paths)):
            if path not in self.sources:
                raise InputError(f"the table gives {paths[shot]} the shot {shot}, which the index has in {path}")
        if absent := [name for name, spans in table.items() if spans and name not in self._listed]:
            log.warning("%d of the shot table's videos aren't among the media, such as %s", len(absent), absent[0])

    def _spans(self, path: str) -> Sequence[Span] | None:
        if self.table is None or (name := unicodedata.normalize("NFC", Path(path).name)) not in self.table:
            return None
        if self._listed.setdefault(name, path) != path:
            raise InputError(f"the video list names {name}, which is both {self._listed[name]} and {path}")
        return self.table[name]


def read_table(shots: str | os.PathLike[str] | None, collection: str | os.PathLike[str] | None) -> ShotTable | None:
    if shots is None and collection is None:
        return None
    if shots is None or collection is None:
        raise InputError("a shot table and its video list go together: give both shots and collection")
    return read_shot_table(checked_path("shots", shots), checked_path("collection", collection))


def rounds(sources: Iterable[Source]) -> Iterator[Sequence[Source]]:
    current: list[Source] = []
    size = 0
    for source in sources:
        current.append(source)
        size += source.size or 0
        if len(current) == ROUND_FILES or size >= ROUND_BYTES:
            yield current
            current, size = [], 0
    if current:
        yield current


def _digest(spans: Sequence[Span] | None) -> str | None:
    return None if spans is None else hashlib.sha256(repr(list(spans)).encode()).hexdigest()[:16]
