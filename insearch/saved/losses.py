"""What a saved search loses when files are removed from the index, or concepts are deleted."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from insearch.saved import pictures
from insearch.store import removed
from insearch.store.database import format_of
from insearch.store.reader import Reader


@dataclass(frozen=True)
class Loss:
    """What a saved search loses, or has lost. It is false if that is nothing."""

    id: int
    name: str
    examples: int = 0
    marks: int = 0
    within: bool = False
    """Whether no file is left in the file or folder that it is limited to."""
    concepts: list[str] = field(default_factory=list)
    """It keeps their names, and so has them again if they are taught again."""

    def __bool__(self) -> bool:
        return bool(self.examples or self.marks or self.within or self.concepts)


def has_removed(reader: Reader) -> bool:
    """Whether any file was ever removed. Formats before 3 kept no record of that."""
    return format_of(reader.db) >= 3 and removed.is_any(reader.db)


def is_of_removed_file(reader: Reader, picture: Path) -> bool:
    """Whether a picture is a copy of a file that was removed from the index, or a frame of one."""
    return has_removed(reader) and removed.has(reader.db, pictures.origins(picture))


def unknown_shots(reader: Reader, ids: Collection[str]) -> list[str]:
    """Those of the shot ids that the index doesn't have."""
    known = {shot.id for shot in reader.shots_named(list(ids))}
    return [id for id in ids if id not in known]


def digests_of(reader: Reader, file: int) -> list[str]:
    """The digests by which the index would know a file, and the pictures that came from it, once it was removed."""
    digest = "digest" if format_of(reader.db) >= 3 else "NULL"
    path, *content = reader.db.execute(
        f"SELECT path, size, fingerprint, {digest} FROM files WHERE id = ?", (file,)
    ).fetchone()
    return [*removed.place_digests(reader.path(path), reader.folder), *removed.content_digests(*content)[-1:]]
