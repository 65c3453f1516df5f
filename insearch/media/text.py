"""Text files, in whatever encoding they were saved."""

import os
from pathlib import Path

from insearch.errors import InputError

MAX_BYTES = 512 << 20


def read_text(path: str | os.PathLike[str]) -> str:
    """The text of a file of up to 512 MiB."""
    import chardet

    try:
        with Path(path).open("rb") as file:
            too_large = os.fstat(file.fileno()).st_size > MAX_BYTES
            data = b"" if too_large else file.read(MAX_BYTES + 1)  # a pipe has no size
    except OSError as error:
        raise InputError(f"can't read {path}: {error.strerror}") from error
    if too_large or len(data) > MAX_BYTES:
        raise InputError(f"{path} is larger than the {MAX_BYTES >> 20} MiB that a text file may have")
    encoding = chardet.detect(data, max_bytes=max(len(data), 1), prefer_superset=True)["encoding"]
    if encoding is None:
        raise InputError(f"{path} isn't a text file")
    return data.decode(encoding, errors="replace")
