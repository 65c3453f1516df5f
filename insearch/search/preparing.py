"""From a query's clauses to each channel's features."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from insearch.channels.base import Channel, Clause, coverage, how_to_add
from insearch.channels.faces.channel import FacesChannel
from insearch.channels.faces.named import NamedPerson
from insearch.channels.faces.people import without_people
from insearch.channels.target import Target
from insearch.errors import InputError, ModelError, NoFeaturesError
from insearch.search.query import CONCEPT, EXAMPLES, KINDS, NAMED, NAMES

log = logging.getLogger(__name__)

SHORTEST_NAME = 3
"""The fewest letters of a first name or a surname that is sought by itself."""


@dataclass(frozen=True)
class PreparedQuery:
    """A query whose examples have been through the models, for any number of searches."""

    features: dict[tuple[str, str], list[Any]]
    """The features by kind and channel."""
    concepts: tuple[str, ...] = ()
    """The concepts' names. Each search takes a concept as it is at that time."""
    warnings: tuple[str, ...] = ()
    examples: Mapping[str, Sequence[Sequence[Target]]] = field(default_factory=dict)
    """The targets of each example of an object or a place. A search that finds an overlay prepares them again."""
    named: tuple[str, ...] = ()
    """The people's names. Each search takes a person's faces as they are at that time."""

    def with_faces(self, people: Sequence[NamedPerson]) -> "PreparedQuery":
        """The query in which the people who were `named` stand for a `person`."""
        part = "person", "faces"
        features = self.features | {part: [*self.features.get(part, ()), *people]}
        return replace(self, features=dict(sorted(features.items(), key=lambda item: list(KINDS).index(item[0][0]))))


@dataclass
class Preparer:
    """Prepares one query, knowing what the index can answer."""

    channels: Mapping[str, Channel]
    """The channels that the search may use, whether or not any file has them."""
    faces: FacesChannel | None
    """The channel that leaves people out of places, if that is wanted."""
    lacking: Mapping[str, int]
    """For each of the index's channels, how many of the `files` lack it."""
    files: int
    load: Callable[[str], None]
    """Loads a channel's models, and checks that they are the index's."""
    max_side: int
    unanswered: Callable[[str], InputError]
    """Gives the error for a kind that none of `channels` answers."""
    lenient: bool = False
    """If true, an example with no features is left out with a warning, provided that its kind has others."""
    warnings: list[str] = field(default_factory=list)

    def prepare(self, clauses: Mapping[str, Sequence[Any]]) -> PreparedQuery:
        if not clauses:
            raise InputError(f"a search needs examples, names or words under one or more of {', '.join(KINDS)}")
        named = tuple(clauses.get(NAMED, ()))
        said = [words for name in named for words in _as_words(name)]
        if said and any(map(self._is_built, self._answering("keywords"))):
            clauses = {**clauses, "keywords": [*clauses.get("keywords", ()), *said]}
        if named and (lacking := self.lacking.get("faces")):
            self._warn(coverage("faces", lacking, self.files))
        serving = {kind: self._serving(kind, len(clauses) > 1) for kind in clauses if KINDS[kind].takes != NAMES}
        features: dict[tuple[str, str], list[Any]] = {}
        examples = {}
        for kind, names in serving.items():
            if names:
                read = [self._clause(kind, value) for value in clauses[kind]]
                features |= self._features(kind, names, read)
                if kind in ("object", "place"):  # a clip can't be pickled, and only a person's is read
                    examples[kind] = [[replace(target, clip=None) for target in one.targets] for one in read]
        return PreparedQuery(features, tuple(clauses.get(CONCEPT, ())), tuple(self.warnings), examples, named)

    def _warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)
            log.warning("%s", message)

    def _answering(self, kind: str | None) -> list[str]:
        return [name for name, channel in self.channels.items() if kind in channel.kinds]

    def _is_built(self, name: str) -> bool:
        return self.lacking.get(name, self.files) < self.files

    def _serving(self, kind: str, has_others: bool) -> list[str]:
        """The channels that answer or support a kind, with their models loaded."""
        names = self._answering(kind)
        if not names and (names := self._answering(KINDS[kind].stand_in)):
            self._warn(f"with no faces to go by, a {kind} is found only where they look just as in an example")
        if not (built := list(filter(self._is_built, names))):
            if KINDS[kind].is_hint and has_others:
                log.info("%s", self.unanswered(kind))
                return []
            if not names or names[0] not in self.lacking:
                raise self.unanswered(kind)
            self.load(names[0])  # if the model is what is missing, its error says how to get it
            raise InputError(f"no file has the {names[0]} channel yet", advice=how_to_add(names[0]))
        supporting = [name for name, one in self.channels.items() if kind in one.supports and self._is_built(name)]
        for name in names + supporting:
            if lacking := self.lacking.get(name, self.files):
                self._warn(coverage(name, lacking, self.files))
        for name in built + supporting:
            if name in supporting or self.channels[name].searches_with_models:
                self.load(name)
        return built + supporting

    def _clause(self, kind: str, value: Any) -> Clause:
        if KINDS[kind].takes != EXAMPLES:
            return Clause(kind, text=value, warn=self._warn)
        targets = value.read(self.max_side)
        if kind == "place" and self.faces is not None and self._can_find_people():
            targets = [without_people(target, self.faces.locate) for target in targets]
        return Clause(kind, targets, warn=self._warn)

    def _can_find_people(self) -> bool:
        try:
            if not self._is_built("faces"):
                raise ModelError("no file has the faces channel yet")
            self.load("faces")
        except ModelError as error:
            self._warn(f"people aren't left out of the examples of the place: {error.cause}")
            return False
        return True

    def _features(self, kind: str, names: Sequence[str], clauses: Sequence[Clause]) -> dict[tuple[str, str], list[Any]]:
        """An example is too plain only if it is so for every channel that answers the kind."""
        features: dict[tuple[str, str], list[Any]] = {}
        answering, plain = [name for name in names if kind not in self.channels[name].supports], []
        for clause in clauses:
            errors: list[NoFeaturesError] = []
            for name in names:
                if len(errors) == len(answering):  # the supporting channels come last
                    break
                try:
                    found = self.channels[name].prepare(clause)
                    features.setdefault((kind, name), []).extend(found)
                except NoFeaturesError as error:
                    errors += [error] if name in answering else []
            plain += errors[:1] if len(errors) == len(answering) else []
        if plain and not (self.lenient and features):
            raise plain[0]
        for one in plain:
            self._warn(f"{one}; the topic's other examples are used")
        return features


def _as_words(name: str) -> list[str]:
    """How a person's name may be said or shown: whole, or by its first or its last word."""
    words = name.split()
    parts = [word for word in (words[0], words[-1]) if len(word) >= SHORTEST_NAME and word.isalpha()]
    return list(dict.fromkeys([name, *parts])) if any(map(str.isalnum, name)) else []
