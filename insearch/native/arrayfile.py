"""Named arrays in one immutable, memory-mapped file. docs/reference/format.md gives the layout."""

import contextlib
import errno
import json
import math
import os
import re
import struct
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from insearch.errors import StoreError
from insearch.native.device import CPU

Arrays = Mapping[str, np.ndarray]

MAGIC = b"insearr1"
ALIGNMENT = 64
"""Each array starts at a multiple of this many bytes, which is a cache line."""
VERIFIED_BYTES, VERIFIED_FLOAT_BYTES = 1 << 16, 1 << 22
"""Arrays up to this size are verified whenever they are loaded, and so is `documents`: the rest depends on them. One
damaged float would spread to every score."""
_READ_BYTES = 1 << 20
_DTYPE = re.compile(r"\|[biu]1|<[iuf][248]|<c(?:8|16)|(?:\|S|<U)\d{1,6}")
_FOOTER = struct.Struct("<QI8s")  # the table's length, its CRC-32, MAGIC


class UnreadableError(StoreError):
    """A file of arrays is missing or damaged."""


class Pieces(NamedTuple):
    """An array that is written as it is made, since it may not fit in memory."""

    dtype: np.dtype
    shape: tuple[int, ...]
    pieces: Iterable[np.ndarray]


def save_arrays(path: str | os.PathLike[str], arrays: Mapping[str, np.ndarray | Pieces]) -> None:
    """Write `arrays` to `path`, which appears whole and synced or not at all."""
    partial = Path(f"{os.fspath(path)}.partial")
    table = {}
    try:
        with partial.open("wb") as file:
            file.write(MAGIC)
            for name, array in arrays.items():
                file.write(bytes(-file.tell() % ALIGNMENT))
                offset, crc32 = file.tell(), 0
                for piece in array.pieces if isinstance(array, Pieces) else [array]:
                    file.write(data := np.ascontiguousarray(piece).reshape(-1).view(np.uint8).data)
                    crc32 = zlib.crc32(data, crc32)
                table[name] = {"dtype": array.dtype.str, "shape": array.shape, "offset": offset, "crc32": crc32}
            text = json.dumps(table).encode()
            file.write(bytes(ALIGNMENT) + text + _FOOTER.pack(len(text), zlib.crc32(text), MAGIC))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def load_arrays(path: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    """Read-only views of the arrays in `path`. The mapping lasts as long as any of them."""
    with _reading(path):
        memory, table, _ = _mapped(path)
        arrays = {name: _view(memory, entry) for name, entry in table.items()}
        for name, array in arrays.items():
            most = VERIFIED_FLOAT_BYTES if array.dtype.kind == "f" else VERIFIED_BYTES
            if array.nbytes <= most or name == "documents":
                _compare(_crc32(array), table, name)
        return arrays


def load_array(path: str | os.PathLike[str], name: str) -> np.ndarray:
    """One array, verified, whatever state the others are in."""
    with _reading(path):
        memory, table, _ = _mapped(path)
        _compare(_crc32(array := _view(memory, table[name])), table, name)
        return array


def verify_arrays(path: str | os.PathLike[str]) -> None:
    """Raises `StoreError` unless every byte of the file is as it was written."""
    with _reading(path), Path(path).open("rb") as file:  # read, since mapped pages would count as the process's own
        memory, table, table_start = _mapped(path)
        if file.read(len(MAGIC)) != MAGIC:
            raise ValueError("its first bytes are damaged")
        for name, entry in table.items():
            if any(file.read(entry["offset"] - file.tell())):
                raise ValueError(f"the padding before its array {name} is damaged")
            crc32, size = 0, _view(memory, entry).nbytes
            for start in range(0, size, _READ_BYTES):
                crc32 = zlib.crc32(file.read(min(_READ_BYTES, size - start)), crc32)
            _compare(crc32, table, name)
        if any(file.read(table_start - file.tell())):
            raise ValueError("the padding before its table is damaged")


def _crc32(array: np.ndarray) -> int:
    return zlib.crc32(array.reshape(-1).view(np.uint8).data)


def _compare(crc32: int, table: Mapping[str, Any], name: str) -> None:
    if crc32 != table[name]["crc32"]:
        raise ValueError(f"its array {name} fails its checksum")


def _mapped(path: str | os.PathLike[str]) -> tuple[np.ndarray, dict[str, Any], int]:
    """The file's bytes, its table, and where that begins."""
    with Path(path).open("rb") as file:
        memory = CPU.module.map_file(file.fileno(), os.fstat(file.fileno()).st_size)
    length, checksum, magic = _FOOTER.unpack(memory[-_FOOTER.size :])
    start = len(memory) - _FOOTER.size - length
    if magic != MAGIC or start < 0 or zlib.crc32(text := memory[start : -_FOOTER.size]) != checksum:
        raise ValueError("it is cut short, damaged or of another kind")
    table = json.loads(text.tobytes())
    if not isinstance(table, dict) or not all(_is_sound(entry, start) for entry in table.values()):
        raise ValueError("its table doesn't describe arrays")
    return memory, table, start


def _is_sound(entry: Any, end: int) -> bool:
    """A checksum doesn't vouch for the writer, and the kernels count on aligned numbers."""
    match entry:
        case {"dtype": str(dtype), "shape": list(shape), "offset": int(offset), "crc32": int()}:
            sizes = all(type(size) is int and 0 <= size < 2**48 for size in shape) and math.prod(shape) <= end
            return sizes and 0 < offset <= end and not offset % ALIGNMENT and bool(_DTYPE.fullmatch(dtype))
    return False


def _view(memory: np.ndarray, entry: Mapping[str, Any]) -> np.ndarray:
    return np.frombuffer(memory, entry["dtype"], math.prod(entry["shape"]), entry["offset"]).reshape(entry["shape"])


@contextlib.contextmanager
def _reading(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, struct.error) as error:
        is_sound = getattr(error, "errno", None) in (errno.EACCES, errno.EMFILE, errno.ENFILE, errno.ENOMEM)
        kind = StoreError if is_sound else UnreadableError
        raise kind(f"can't read {path}: {getattr(error, 'strerror', None) or error}") from error
