"""The pictures that examples are made of: temporary uploads and frames, and those of saved searches."""

import contextlib
import hashlib
import itertools
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path

from insearch.errors import InputError, MediaError, NotFoundError, StoreError
from insearch.media.picture import read_picture
from insearch.saved.losses import is_of_removed_file
from insearch.saved.pictures import keep_picture
from insearch.search.query import EXAMPLE_KINDS, Query
from insearch.search.query_json import examples_in
from insearch.server import schemas
from insearch.store.reader import Reader

MOST_BYTES = 1 << 30
MOST_FILES = 4096
"""The limits on temporary pictures. Beyond either, those that were used longest ago are deleted."""


class Pictures:
    """A picture's id is the SHA-256 of its bytes. `saved` is the folder of the saved searches' pictures."""

    def __init__(self, saved: Path) -> None:
        self._saved, self._temporary = saved, tempfile.TemporaryDirectory(prefix="insearch-")
        self._folder = Path(self._temporary.name)
        self._sizes: OrderedDict[str, int] = OrderedDict()
        self._lock = threading.Lock()

    def add(self, data: bytes) -> schemas.Picture:
        """Raises `InputError`, and keeps nothing, unless `data` is a picture."""
        id = hashlib.sha256(data).hexdigest()
        try:
            self._folder.mkdir(0o700, exist_ok=True)  # the system clears old temporary folders
            size = read_picture(keep_picture(self._folder, data), 64).size
        except MediaError as error:
            (self._folder / id).unlink(missing_ok=True)
            cause = error.cause.removeprefix(f"{error.file}: ")
            raise InputError(f"the upload can't be used: {cause}", advice=error.advice) from error
        except OSError as error:
            raise StoreError(f"can't keep the upload in {self._folder}: {error.strerror}") from error
        with self._lock:
            self._sizes[id] = len(data)
            self._sizes.move_to_end(id)
            while len(self._sizes) > MOST_FILES or sum(self._sizes.values()) > MOST_BYTES:
                (self._folder / self._sizes.popitem(last=False)[0]).unlink(missing_ok=True)
        return schemas.Picture(id=id, size=list(size))

    def hold(self, search: Query) -> None:
        """Keep a saved search's pictures for a while, as if they had been uploaded, for a page that has it open."""
        for path in {path for one in examples_in(search.arguments()) for path in (one.source, one.mask) if path}:
            with contextlib.suppress(FileNotFoundError, InputError):  # a damaged search can still be deleted
                self.add(path.read_bytes())

    def erase_removed(self, reader: Reader) -> None:
        """Delete the temporary pictures that came from files which have been removed from the index."""
        with self._lock:
            ids = list(self._sizes)
        for id in ids:
            with contextlib.suppress(FileNotFoundError):  # it has just made room for another
                if is_of_removed_file(reader, self._folder / id):
                    (self._folder / id).unlink()

    def close(self) -> None:
        self._temporary.cleanup()

    def path(self, id: str) -> Path:
        with self._lock, contextlib.suppress(KeyError):
            self._sizes.move_to_end(id)
        for path in (self._folder / id, self._saved / id):
            if path.exists():
                return path
        raise NotFoundError(f"the server no longer has the picture {id[:12]}; add it again")

    @contextlib.contextmanager
    def named(self, query: schemas.Query) -> Iterator[None]:
        """Errors name an example by its place in the query, as in "object 2", and not by a path on the server."""
        try:
            yield
        except InputError as error:
            error.cause = self.with_names(error.cause, query)
            raise

    def with_names(self, message: str, query: schemas.Query) -> str:
        """The message, with each example's name in place of the paths of its picture and mask."""
        for kind, folder in itertools.product(EXAMPLE_KINDS, (self._folder, self._saved)):
            for number, example in enumerate(getattr(query, kind), 1):
                message = message.replace(str(folder / example.picture), f"{kind} {number}")
                message = message.replace(str(folder / (example.mask or "none")), f"of {kind} {number}")
        return message
