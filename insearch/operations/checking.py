"""Finding damage in an index, and mending it. Nothing here needs the index to open."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from insearch.analysis.people.library import People
from insearch.channel_set import ChannelSet
from insearch.common.arguments import checked_path
from insearch.common.progress import Progress, silent
from insearch.errors import Problem, StoreError
from insearch.media.picture import FilePath
from insearch.native.arrayfile import UnreadableError, load_array, verify_arrays
from insearch.operations.removal import finish_erasing
from insearch.saved.searches import SavedSearches
from insearch.store import thumbnails
from insearch.store.catalogue import CATALOGUE, NewerFormatError
from insearch.store.consistency import require_consistent
from insearch.store.database import DamageError, Digest, require_sound
from insearch.store.reader import Reader, reading
from insearch.store.salvage import is_legible, salvage
from insearch.store.segments import FILE, Segment
from insearch.store.side_database import changing
from insearch.store.writer import writing

_Damaged = tuple[str, Segment, str]
"""A damaged segment, with its storage's name before it and the reason after it."""


@dataclass
class Checked:
    """What `check` found."""

    damage: list[Problem] = field(default_factory=list)
    """The index's own files that are damaged or missing."""
    reindex: list[str] = field(default_factory=list)
    """The media that must be read again to make up for that, or for an earlier repair."""
    repaired: list[Problem] = field(default_factory=list)
    """The damage that a repair has just dealt with."""
    warnings: list[str] = field(default_factory=list)
    """What isn't damage, such as an erasure that was cut short."""
    segments: int = 0
    bytes: int = 0

    @property
    def ok(self) -> bool:
        return not self.damage and not self.reindex

    def to_json(self) -> dict[str, Any]:
        problems = {kind: [problem._asdict() for problem in getattr(self, kind)] for kind in ("damage", "repaired")}
        return {"ok": self.ok} | vars(self) | problems


def check(folder: FilePath, *, repair: bool = False, device: str = "auto", progress: Progress = silent) -> Checked:
    """Verify every byte of the index in `folder`, which others may search and write meanwhile.

    `repair` discards what is damaged and reads the files concerned again. The result is what is wrong after that.
    """
    folder = Path(os.path.realpath(checked_path("folder", folder)))
    if not (folder / CATALOGUE).is_file():
        raise StoreError(f"there is no index in {folder}, or it has lost {CATALOGUE}")
    before = _Inspection(folder, progress)
    if not repair or (before.checked.ok and not before.checked.warnings):
        return before.checked
    _repair(before, device, progress)
    after = _Inspection(folder, progress).checked
    after.repaired = [problem for problem in before.checked.damage if problem not in after.damage]
    for what, file in (("saved searches", before.saved.file), ("people", before.people.file)):
        if before.is_damaged(file) and file in before.usable:
            after.warnings.append(f"the {what} were damaged and can still be read; look through them for changes")
    if any(problem.file == str(before.people.file) for problem in after.damage):
        after.warnings.append("the people can't be read; restore a copy, or erase them with: insearch people forget")
    return after


class _Inspection:
    """One pass over an index. `checked` is the result, and the other attributes say what a repair must do."""

    def __init__(self, folder: Path, progress: Progress) -> None:
        self.folder, self.catalogue, self.saved = folder, folder / CATALOGUE, SavedSearches(folder)
        self.people, self.checked = People(folder), Checked()
        self.lost: list[int] = []
        """The ids of the segments that a repair drops."""
        self.files: set[int] = set()
        """The ids of the files that it reads again."""
        self.usable: set[Path] = set()
        """The databases that can be read and agree with themselves, whatever their digests say."""
        segments = self._check_catalogue()
        damaged = self._check_segments(segments, progress)
        self._check_side_database(self.saved.file, self._check_saved)
        self._check_side_database(self.people.file, self.people.verify)
        with self._noting_damage(self.catalogue), reading(folder) as reader:
            self._find_consequences(reader, damaged)

    def is_damaged(self, path: Path) -> bool:
        return any(problem.file == str(path) for problem in self.checked.damage)

    def _note(self, path: Path, reason: str) -> None:
        self.checked.damage.append(Problem(str(path), reason.removeprefix(f"can't read {path}: ")))

    @contextlib.contextmanager
    def _noting_damage(self, database: Path) -> Iterator[None]:
        """Ends the block at damage, and notes the first that is found in each database."""
        try:
            yield
        except DamageError as error:
            if not self.is_damaged(database):
                self._note(database, error.cause)
        except NewerFormatError:
            if not self.is_damaged(database):  # or else the damage may be in the format's number
                raise

    def _check_digest(self, database: Path) -> None:
        with self._noting_damage(database):
            if not require_sound(database):
                self.checked.warnings.append(f"{database} has no checksum until a writer or check --repair has ended")

    def _check_catalogue(self) -> list[tuple[str, Segment]]:
        """Returns the segments that it names, each with its storage. Commits wait for this part of the check alone."""
        segments = []
        self._check_digest(self.catalogue)
        with self._noting_damage(self.catalogue), reading(self.folder) as reader:
            require_consistent(reader)
            segments = [(name, one) for name in reader.storage_names() for one in reader.storage(name).all()]
            self.checked.bytes = reader.bytes_on_disk()
            if not self.is_damaged(self.catalogue) or is_legible(reader.db):
                self.usable.add(self.catalogue)
            if count := reader.count_unerased():
                self.checked.warnings.append(
                    f"the erasure of {count:,} removed file{'s' * (count > 1)} is unfinished; "
                    "the next index, remove or check --repair finishes it"
                )
        return segments

    def _check_segments(self, segments: list[tuple[str, Segment]], progress: Progress) -> list[_Damaged]:
        damaged = []
        for done, (name, segment) in enumerate(segments):
            progress("checking", done / len(segments))
            try:
                verify_arrays(segment.path)
            except UnreadableError as error:
                damaged.append((name, segment, str(error)))
        self.checked.segments = len(segments)
        return damaged

    def _check_side_database(self, file: Path, check_content: Callable[[], None]) -> None:
        if not file.exists():
            if Digest(file).exists():
                self._note(file, "it is missing")
            return
        self._check_digest(file)
        with self._noting_damage(file):
            check_content()
            self.usable.add(file)

    def _check_saved(self) -> None:
        self.saved.all()
        for name in sorted(self.saved.damaged_pictures()):
            self._note(self.saved.pictures / name, "it is missing, or fails its checksum")

    def _find_consequences(self, reader: Reader, damaged: list[_Damaged]) -> None:
        live = reader.files_under(None) if damaged or self.is_damaged(self.catalogue) else {}
        everything = {file.id for file in live.values()}
        if self.is_damaged(self.catalogue):
            self.files |= everything
        for name, segment, reason in damaged:
            if reader.storage(name).segment(segment.id):  # otherwise a writer has merged it away meanwhile
                self._note(segment.path, reason + (f" ({name}: {its})" if (its := segment.facts.get("name")) else ""))
                lost, files = _lost_with(reader, name, segment, everything)
                self.lost += [one.id for one in lost]
                self.files |= files & everything
        self.checked.reindex = sorted({path for path in live if live[path].id in self.files} | reader.damaged().keys())


def _lost_with(reader: Reader, name: str, segment: Segment, everything: set[int]) -> tuple[list[Segment], set[int]]:
    """The segments that are of no use without a damaged one, and the files that have something in them."""
    if name == thumbnails.STORAGE:
        rows = reader.db.execute("SELECT file FROM keyframes WHERE thumbnails = ?", (segment.id,))
        return [segment], {file for (file,) in rows}
    with contextlib.suppress(StoreError, KeyError):
        return [segment], set(load_array(segment.path, "documents")[:, FILE].tolist())
    if "files" in segment.facts:
        first, last = segment.facts["files"]
        return [segment], {file for file in everything if first <= file <= last}
    if name not in reader.settings()["channels"]:
        return [segment], set()
    return reader.storage(name).all(), everything  # a vocabulary, or an older segment that doesn't say what it holds


def _repair(found: _Inspection, device: str, progress: Progress) -> None:
    folder = found.folder
    if _keep_readable(found, found.saved.file):
        found.saved.drop_pictures(found.saved.damaged_pictures())
    if _keep_readable(found, found.people.file):
        with changing(found.people.file):
            Digest(found.people.file).renew()
    if found.catalogue not in found.usable:
        salvage(folder)
        found = _Inspection(folder, progress)
    with writing(folder) as writer:
        channels = ChannelSet.stored(writer, device)  # refuses before anything is discarded, if one isn't installed
        writer.discard(found.lost, found.files)
        writer.commit()
        if found.is_damaged(found.catalogue):
            writer.digest.delete()  # only now, so that a kill can't leave the damage forgotten
        again = [path for path, file in writer.damaged().items() if file.size is not None and os.path.lexists(path)]
        finish_erasing(writer, device, progress)
    if again:
        from insearch.operations.adding import Request, add

        add(folder, channels, channels.concepts(folder), Request(again, device), progress)


def _keep_readable(found: _Inspection, file: Path) -> bool:
    """What users have made can't be made again. So it is kept if it can be read, and otherwise left to the user."""
    if not file.exists() or (file in found.usable and found.is_damaged(file)):
        Digest(file).delete()
    return file in found.usable
