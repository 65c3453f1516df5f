"""What a search asks for. The fields of `Query` are the one table of kinds, from which every interface is made.

The command line reads that table at start-up, so this module imports nothing heavy.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias, get_args, get_origin

from insearch.common.arguments import checked_strings, checked_text
from insearch.errors import InputError

if TYPE_CHECKING:
    from insearch.search.example import ExampleLike

Examples: TypeAlias = "ExampleLike | Sequence[ExampleLike]"
Strings: TypeAlias = str | Sequence[str]

MOST_EXAMPLES = 256
"""The most examples in a query, of all kinds together."""
EXAMPLES, NAMES, DESCRIPTIONS, WORDS = "examples", "names", "descriptions", "words"


@dataclass(frozen=True)
class Kind:
    """One thing that a query can ask for."""

    takes: str
    """EXAMPLES (pictures), NAMES, DESCRIPTIONS or WORDS. Beside another kind, words are only a bonus for shots that
    have them, whereas each of the others must hold."""
    most: int
    """How many values a query may give it."""
    help: str
    """Describes it in `--help` and in the HTTP API."""
    stand_in: str | None = None
    """The kind whose channels answer in its place, with a warning, where it has none of its own."""
    is_hint: bool = False
    """It only helps other kinds: beside them it is dropped where no channel answers it, and a topic needs more."""


@dataclass(frozen=True, kw_only=True)
class Query:
    """Each kind takes one value or a list. The examples of one kind are views of one thing, and several kinds must all
    be in one shot."""

    object: Annotated[Examples, Kind(EXAMPLES, MOST_EXAMPLES, "An example of an object.")] = ()
    person: Annotated[Examples, Kind(EXAMPLES, MOST_EXAMPLES, "An example of a person.", stand_in="object")] = ()
    named: Annotated[Strings, Kind(NAMES, 8, "A person who has been named in the index's people.")] = ()
    place: Annotated[Examples, Kind(EXAMPLES, MOST_EXAMPLES, "An example of a place.")] = ()
    description: Annotated[Strings, Kind(DESCRIPTIONS, 16, "What is seen, in your own words and any language.")] = ()
    concept: Annotated[Strings, Kind(NAMES, 16, "A concept that the index has been taught.")] = ()
    text: Annotated[Strings, Kind(WORDS, 64, "Words that are said or shown. With examples, they are a bonus.")] = ()
    keywords: Annotated[Strings, Kind(WORDS, 64, "Words, of which any may be said or shown.", is_hint=True)] = ()
    within: str | os.PathLike[str] | None = None
    """Limits the search to one indexed file or folder."""
    right: Sequence[str] = ()
    """The ids of the shots that a user has marked as showing the target."""
    wrong: Sequence[str] = ()
    """The ids of those marked as not showing it."""

    def arguments(self) -> dict[str, Any]:
        """The keyword arguments of `Index.search` that run this query."""
        return {name: getattr(self, name) for name in FIELDS}

    def clauses(self) -> dict[str, list[Any]]:
        """The kinds that it asks for, each with its checked list of `Example`s or strings."""
        return clauses_of({name: getattr(self, name) for name in KINDS})


FIELDS = tuple(one.name for one in fields(Query))
KINDS: Mapping[str, Kind] = {
    one.name: get_args(one.type)[1] for one in fields(Query) if get_origin(one.type) is Annotated
}
EXAMPLE_KINDS = tuple(name for name, kind in KINDS.items() if kind.takes == EXAMPLES)
CONCEPT, NAMED = "concept", "named"


def clauses_of(given: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Check what a caller gave for each kind. Returns the kinds that aren't empty, in the table's order."""
    from insearch.analysis.concepts.labels import checked_name
    from insearch.search.example import as_examples

    if unknown := [name for name in given if name not in KINDS]:
        raise InputError(f"a search takes {', '.join(KINDS)}, not {unknown[0]!r}")
    clauses: dict[str, list[Any]] = {}
    for name, kind in KINDS.items():
        values = given.get(name, ())
        values = as_examples(values) if kind.takes == EXAMPLES else checked_strings(name, values)
        if kind.takes == NAMES:
            whose = "a person's" if name == NAMED else f"a {name}'s"
            values = list(dict.fromkeys(checked_name(one, whose) for one in values))
        if kind.takes == DESCRIPTIONS and not all(checked_text(name, one).strip() for one in values):
            raise InputError(f"a {name} can't be blank; say what is seen, such as 'a red tractor in snow'")
        if len(values) > kind.most:
            raise InputError(f"a search takes up to {kind.most} {kind.takes} under {name}, not {len(values)}")
        clauses[name] = values
    if (count := sum(len(clauses[name]) for name in EXAMPLE_KINDS)) > MOST_EXAMPLES:
        raise InputError(f"a search takes up to {MOST_EXAMPLES} examples in all, not {count}")
    return {name: values for name, values in clauses.items() if values}
