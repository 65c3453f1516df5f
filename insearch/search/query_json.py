"""The JSON form of a query, which topics, the HTTP API and saved searches share.

It is an object with any of `Query`'s fields. A kind holds a list, or a single string in place of a list of strings.
Only the examples differ: a topic's name a file by its path, and the others name a stored picture by its id.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from insearch.common.arguments import checked_path, checked_strings, require
from insearch.errors import InputError
from insearch.search.example import Example, as_examples
from insearch.search.query import EXAMPLE_KINDS, FIELDS, Query


def from_json(document: Mapping[str, Any], read_example: Callable[[Any], Example]) -> dict[str, Any]:
    """All the arguments of a `Query`. This checks their types, and leaves their limits to the search."""
    check_keys("a query", document, FIELDS)
    arguments: dict[str, Any] = {}
    for name in FIELDS:
        given = document.get(name)
        if name == "within":
            arguments[name] = None if given is None else checked_path(name, given)
        elif given is None:
            arguments[name] = []
        elif name in EXAMPLE_KINDS:
            require(name, given, list, "a list of examples")
            arguments[name] = list(map(read_example, given))
        else:
            require(name, given, str | list, "a string or a list of strings")
            arguments[name] = checked_strings(name, given)
    return arguments


def to_json(query: Query, write_example: Callable[[Example], list[dict[str, Any]]]) -> dict[str, Any]:
    """All of a query's fields. An example may be written as several, as a stretch of video is as its frames."""
    document: dict[str, Any] = {}
    for name, given in query.arguments().items():
        if name == "within":
            document[name] = None if given is None else checked_path(name, given)
        elif name in EXAMPLE_KINDS:
            document[name] = [entry for example in as_examples(given) for entry in write_example(example)]
        else:
            document[name] = checked_strings(name, given)
    return document


def read_stored_example(path_of: Callable[[str], Path], entry: Mapping[str, Any]) -> Example:
    """`path_of` finds a picture or a mask by its id."""
    return Example(path_of(entry["picture"]), entry["box"], entry["mask"] and path_of(entry["mask"]))


def write_stored_example(example: Any) -> list[dict[str, Any]]:
    """For an `Example` whose picture and mask are stored already, so that their files' names are their ids."""
    return [{"picture": example.source.name, "box": example.box, "mask": example.mask and example.mask.name}]


def examples_in(document: Mapping[str, Any]) -> Iterator[Any]:
    """The examples of every kind, in the JSON form or among a query's arguments."""
    return (example for kind in EXAMPLE_KINDS for example in document.get(kind, ()))


def check_keys(what: str, entry: Any, known: Collection[str]) -> None:
    if not isinstance(entry, Mapping):
        raise InputError(f"{what} must be an object with the keys {', '.join(known)}")
    for key in entry:
        if key not in known:
            raise InputError(f"{what} has the key {key!r}; the known ones are {', '.join(known)}")
