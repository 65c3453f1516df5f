"""Checks of a caller's arguments. Each raises an `InputError` that names the argument and its value."""

import numbers
import os
from collections.abc import Iterable
from typing import Any

from insearch.errors import InputError


def require(name: str, value: Any, kind: Any, wanted: str) -> None:
    if not isinstance(value, kind):
        raise InputError(f"{name} must be {wanted}, not {value!r:.80}")


def checked_text(name: str, value: Any) -> str:
    """A string that SQLite can store, which rules out lone surrogates."""
    require(name, value, str, "a string")
    if any("\ud800" <= letter <= "\udfff" for letter in value):
        raise InputError(f"{name} must be valid Unicode, not {value!r:.80}")
    return str(value)


def checked_seconds(name: str, value: Any) -> float:
    require(name, value, numbers.Real, "a number of seconds")
    return float(value)


def is_file_name(text: str) -> bool:
    """Whether the system can take it as a path. Lone surrogates are allowed where they stand for undecodable bytes."""
    try:
        return b"\0" not in os.fsencode(text)
    except UnicodeEncodeError:
        return False


def checked_path(name: str, value: Any) -> str:
    """A path as a string. An empty one, as from an unset variable, is refused: it would mean the working folder."""
    path = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(path, str) or not path or not is_file_name(path):
        raise InputError(f"{name} must be a path, not {value!r:.80}")
    return path


def checked_paths(name: str, given: Any) -> list[str]:
    return [checked_path(name, one) for one in _several(given)]


def checked_strings(name: str, given: Any) -> list[str]:
    strings = _several(given)
    for one in strings:
        require(name, one, str, "a string or a list of strings")
    return strings


def _several(given: Any) -> list[Any]:
    """A single value counts as a list of one, so that a string is never taken letter by letter."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]
