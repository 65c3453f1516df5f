"""The names of new files. A name begins the ids of the file's shots, so no two files of an index may share one."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from insearch.media.files.finding import Found
from insearch.store import removed
from insearch.store.reader import encode_name
from insearch.store.writer import Writer


class Namer:
    """Names the new files of one run by their paths under the indexed folder, with a prefix where those collide."""

    def __init__(self, writer: Writer) -> None:
        self._writer, self._given = writer, set[str]()

    def names_under(self, root: Path, new: Sequence[Found]) -> list[str]:
        """A folder gets its prefix when it is first indexed, and keeps it."""
        names = [(encode_name(found.name), found.path) for found in new]
        if (prefix := self._writer.prefix_of(str(root))) is None:
            prefix = next(
                prefix
                for prefix in _prefixes(root.name)
                if not any(self._is_taken(prefix + name, path) for name, path in names)
            )
            self._writer.add_root(str(root), prefix)
        return [self.unique(prefix + name, root.name, path) for name, path in names]

    def unique(self, name: str, folder: str, path: str) -> str:
        """`name` for the file at `path`, after a prefix that is made from `folder` if the name is taken."""
        name = next(prefix + name for prefix in _prefixes(folder) if not self._is_taken(prefix + name, path))
        self._given.add(name)
        return name

    def _is_taken(self, name: str, path: str) -> bool:
        """Whether the file at `path` can't have this name, because another file has it or had it."""
        writer = self._writer
        return name in self._given or writer.has_name(name) or removed.is_reserved(writer.db, writer.folder, name, path)


def _prefixes(folder: str) -> Iterator[str]:
    """The prefixes that are tried in turn: none, `folder/`, `folder-2/` and so on."""
    stem = encode_name(folder or "root")
    return itertools.chain(["", f"{stem}/"], (f"{stem}-{number}/" for number in itertools.count(2)))
