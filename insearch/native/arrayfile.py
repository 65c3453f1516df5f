"""Named arrays in one immutable, memory-mapped file. docs/format.md gives the layout."""

import json
import math
import os
import struct
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from insearch.errors import StoreError
from insearch.native.device import CPU

Arrays = Mapping[str, np.ndarray]

MAGIC = b"insearr1"
ALIGNMENT = 64
_FOOTER = struct.Struct("<QI8s")  # the table's length, its CRC-32, MAGIC


def save_arrays(path: str | os.PathLike[str], arrays: Arrays) -> None:
    """Write `arrays` to `path`, which appears whole and synced or not at all."""
    partial = Path(f"{os.fspath(path)}.partial")
    table = {}
    try:
        with partial.open("wb") as file:
            file.write(MAGIC)
            for name, array in arrays.items():
                data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
                file.write(bytes(-file.tell() % ALIGNMENT))
                table[name] = {
                    "dtype": array.dtype.str,
                    "shape": array.shape,
                    "offset": file.tell(),
                    "crc32": zlib.crc32(data),
                }
                file.write(data)
            text = json.dumps(table).encode()
            file.write(bytes(ALIGNMENT) + text + _FOOTER.pack(len(text), zlib.crc32(text), MAGIC))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def load_arrays(path: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    """Read-only views of the arrays in `path`. The mapping lasts as long as any of them."""
    try:
        with Path(path).open("rb") as file:
            memory = CPU.module.map_file(file.fileno(), os.fstat(file.fileno()).st_size)
        length, checksum, magic = _FOOTER.unpack(memory[-_FOOTER.size :])
        text = memory[-_FOOTER.size - length : -_FOOTER.size].tobytes() if magic == MAGIC else None
        if text is None or zlib.crc32(text) != checksum:
            raise ValueError("it is cut short, damaged or of another kind")
        return {
            name: np.frombuffer(memory, entry["dtype"], math.prod(entry["shape"]), entry["offset"]).reshape(
                entry["shape"]
            )
            for name, entry in json.loads(text).items()
        }
    except (OSError, ValueError, struct.error) as error:
        raise StoreError(f"can't read {path}: {getattr(error, 'strerror', None) or error}") from error
