"""From a caller's examples and words to each channel's features."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from insearch.channels.base import KINDS, Channel, Target
from insearch.channels.faces import FacesChannel
from insearch.errors import InputError, ModelError, NoFeaturesError
from insearch.search.example import ExampleLike, as_examples
from insearch.search.people import without_people

log = logging.getLogger(__name__)

MOST_EXAMPLES = 256
WORDS = ("text", "keywords")

Examples = ExampleLike | Sequence[ExampleLike]


@dataclass(frozen=True)
class Query:
    features: dict[tuple[str, str], list[Any]]
    """By kind of example and channel."""
    phrases: dict[str, list[str]]
    """Under `text` and `keywords`, where there are any."""


@dataclass(frozen=True)
class Preparer:
    """Knows what an index can answer."""

    channels: Mapping[str, Channel]
    """Those that the search may use, built or not."""
    gaps: Mapping[str, int]
    """By channel, how many of the `files` lack it."""
    files: int
    has_speech: bool
    load: Callable[[str], None]
    max_side: int
    hide_people: bool

    def prepare(self, given: Mapping[str, Any], lenient: bool) -> Query:
        """With `lenient`, an example with no features is left out with a warning if its kind has others."""
        if unknown := [key for key in given if key not in (*KINDS, *WORDS)]:
            raise InputError(f"a search takes {', '.join((*KINDS, *WORDS))}, not {unknown[0]!r}")
        examples = {kind: found for kind in KINDS if (found := as_examples(given.get(kind, ())))}
        phrases = {key: said for key in WORDS if (said := _phrases(key, given.get(key, ())))}
        if (count := sum(map(len, examples.values()))) > MOST_EXAMPLES or not (count or phrases):
            wanted = f"text, or 1 to {MOST_EXAMPLES} examples of an object, person or place"
            raise InputError(f"a search takes {wanted}, not {count}")
        if phrases and not self.has_speech:
            if "text" in phrases or not examples:
                raise InputError("the index has no speech channel; add it with: index MEDIA --channels speech")
            log.info("the index has no speech channel, so keywords aren't used")
            phrases = {}
        features: dict[tuple[str, str], list[Any]] = {}
        for kind, of_kind in examples.items():
            names = self._serving(kind)
            targets = [example.read(self.max_side) for example in of_kind]
            if kind == "place" and self.hide_people:
                targets = self._without_people(targets)
            features |= self._features(kind, names, targets, lenient)
        return Query(features, phrases)

    def _serving(self, kind: str) -> list[str]:
        """The channels that answer a kind of example, with their models loaded."""
        names = [name for name, channel in self.channels.items() if kind in channel.kinds]
        if not names and kind == "person" and (names := [name for name in ("words", "scene") if name in self.channels]):
            log.warning("the index has no faces, so a person is found only where they look just as in an example")
        if not names:
            raise InputError(f"no channel of this search finds the kind {kind}; that takes words or scene")
        built = [name for name in names if self._is_built(name)]
        for name in names:
            if not built:
                self.load(name)  # its error says how to get the model
                raise InputError(f"no file has the {name} channel yet; run index on the media again to add it")
            if lacking := self.gaps.get(name):
                covered = f"{self.files - lacking:,} of the {self.files:,} files"
                log.warning("the %s channel covers %s; run index on the media again to complete it", name, covered)
        for name in built:
            self.load(name)
        return built

    def _is_built(self, name: str) -> bool:
        return name in self.channels and self.gaps.get(name, 0) < self.files

    def _without_people(self, examples: list[list[Target]]) -> list[list[Target]]:
        faces = self.channels.get("faces")
        if not isinstance(faces, FacesChannel) or not self._is_built("faces"):
            return examples
        try:
            self.load("faces")
        except ModelError as error:
            log.warning("people aren't left out of the examples of the place: %s", error)
            return examples
        return [[without_people(target, faces.locate(target.whole)) for target in targets] for targets in examples]

    def _features(
        self, kind: str, names: Sequence[str], examples: Sequence[Sequence[Target]], lenient: bool
    ) -> dict[tuple[str, str], list[Any]]:
        """An example is too plain only if it is so for every channel."""
        features: dict[tuple[str, str], list[Any]] = {}
        plain = []
        for targets in examples:
            errors = []
            for name in names:
                try:
                    found = self.channels[name].prepare(kind, targets)
                    features.setdefault((kind, name), []).extend(found)
                except NoFeaturesError as error:
                    errors.append(error)
            plain += errors[:1] if len(errors) == len(names) else []
        if plain and not (lenient and features):
            raise plain[0]
        for one in plain:
            log.warning("%s; the topic's other examples are used", one)
        return features


def _phrases(key: str, given: Any) -> list[str]:
    phrases = list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(phrase, str) for phrase in phrases):
        raise InputError(f"{key} must be a string or a list of strings, not {given!r:.80}")
    return phrases
