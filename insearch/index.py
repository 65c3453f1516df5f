"""The library's front door."""

import dataclasses
import logging
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from insearch.channels.base import KINDS, Channel, Target
from insearch.errors import InputError, NoFeaturesError
from insearch.formats.trec import DEPTH
from insearch.media.picture import FilePath
from insearch.models.runtime import Runtime
from insearch.native.checks import whole_number
from insearch.native.device import choose
from insearch.presets import CHANNELS, Configuration
from insearch.progress import Progress, silent
from insearch.search.example import ExampleLike, as_examples
from insearch.search.ranking import Hit, rank
from insearch.store.catalogue import FORMAT, create_folder, write_settings
from insearch.store.reader import Reader, absolute, reading

if TYPE_CHECKING:
    from insearch.indexing.indexer import Report
    from insearch.indexing.plan import Media

log = logging.getLogger(__name__)

MOST_EXAMPLES = 256

Examples = ExampleLike | Sequence[ExampleLike]


class Index:
    """A searchable collection in a folder. Any number of threads and processes may search while one adds to it."""

    def __init__(self, folder: Path, configuration: Configuration, device: str) -> None:
        """Use `Index.open`."""
        self.folder, self._configuration = folder, configuration
        sections = configuration.sections()
        self._media = sections["media"]
        runtime = Runtime(device, sections["inference"])
        self._channels = {name: CHANNELS[name](sections[name], runtime) for name in configuration.channels}

    @classmethod
    def open(
        cls,
        folder: FilePath,
        *,
        create: bool = False,
        device: str = "auto",
        preset: str | None = None,
        channels: Sequence[str] | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> Self:
        """Open the index in `folder`; with `create`, make one if the folder is new or empty.

        `options` maps keys such as `words.expansions` to values. `add` stores them, and until then they hold for this
        object alone.
        """
        folder, options = Path(os.path.realpath(folder)), options or {}
        choose(device)
        if create:
            create_folder(folder, lambda: dataclasses.asdict(Configuration.new(preset, channels, options)))
        with reading(folder) as reader:
            configuration = Configuration.stored(reader.settings())
        return cls(folder, configuration.changed(preset, channels, options), device)

    def add(
        self,
        media: "Media | Iterable[Media]" = (),
        *,
        shots: FilePath | None = None,
        collection: FilePath | None = None,
        retrain: bool = False,
        progress: Progress = silent,
    ) -> "Report":
        """Index what is new or changed among `media`: folders, files, uint8 arrays and `Decoded` media.

        A file that can't be read is named in the report, and the rest are indexed. `shots` and `collection` are NIST's
        master shot table and video list. `retrain` trains the vocabularies afresh on the whole collection.
        """
        from insearch.indexing.indexer import Indexer
        from insearch.indexing.plan import Plan, read_table
        from insearch.store.writer import writing

        began = time.perf_counter()
        table = read_table(shots, collection)
        with writing(self.folder) as writer:
            if not writer.is_empty():
                self._warn_of_late_options(Configuration.stored(writer.settings()))
            write_settings(writer.db, dataclasses.asdict(self._configuration))
            plan = Plan(writer, table)
            plan.add_all(media)
            if retrain:
                for name, channel in self._channels.items():
                    plan.add_again(channel.retrain(writer.shelf(name)))
            report = Indexer(writer, self._media, self._channels, progress).run(plan)
        report.seconds = time.perf_counter() - began
        return report

    def _warn_of_late_options(self, stored: Configuration) -> None:
        before = stored.values()
        for key, value in self._configuration.values().items():
            if value != before[key] and key.startswith("media."):
                log.warning("%s=%s applies only to files that are read from now on", key, value)
            elif value != before[key] and ".vocabulary." in key:
                log.warning("%s=%s applies from the next training, which retrain brings about", key, value)

    def search(
        self,
        *,
        object: Examples = (),
        person: Examples = (),
        place: Examples = (),
        within: FilePath | None = None,
        top: int = 100,
    ) -> list[Hit]:
        """The `top` shots, best first, that show what the examples show. Several kinds mean all of them in one shot.

        `within` limits the search to one indexed file or folder.
        """
        top = whole_number("top", top, 1)
        return self._answer(self._prepare(dict(zip(KINDS, (object, person, place), strict=True))), within, top)

    def run(self, topics: Mapping[str, Mapping[str, Examples]], *, progress: Progress = silent) -> dict[str, list[Hit]]:
        """The best 1,000 shots for each topic, which is the example arguments of `search`.

        An example with no features is left out with a warning if its topic has others, so that a long run goes on.
        """
        results = {}
        for done, (id, topic) in enumerate(topics.items()):
            progress("searching", done / len(topics))
            try:
                results[id] = self._answer(self._prepare(topic, lenient=True), None, DEPTH)
            except InputError as error:
                raise InputError(f"topic {id}: {error}") from error
        return results

    def _prepare(self, given: Mapping[str, Examples], lenient: bool = False) -> dict[tuple[str, str], list[Any]]:
        """Each channel's features for each kind of example."""
        examples = {kind: found for kind in given if (found := as_examples(given[kind]))}
        if not 1 <= (count := sum(map(len, examples.values()))) <= MOST_EXAMPLES:
            raise InputError(f"a search takes 1 to {MOST_EXAMPLES} examples of an object, person or place, not {count}")
        if "person" in examples:
            log.warning("the index has no faces, so a person is found only where they look just as in an example")
        queries = {}
        for kind, of_kind in examples.items():
            targets = [example.read(self._media.max_side) for example in of_kind]
            for name, channel in self._channels.items():
                queries[kind, name] = _features(channel, kind, targets, lenient)
        return queries

    def _answer(self, queries: Mapping[tuple[str, str], Any], within: FilePath | None, top: int) -> list[Hit]:
        with reading(self.folder) as reader:
            if reader.is_empty():
                raise InputError(f"the index in {self.folder} holds no media yet")
            commit, files = reader.settings()["commit"], _files_within(reader, within)
            parts = {
                (kind, name): self._channels[name].search(reader.shelf(name), commit, query, files)
                for (kind, name), query in queries.items()
            }
            return rank(reader, parts, top)

    def thumbnail(self, hit: Hit) -> bytes | None:
        """A small JPEG of the keyframe that matched, or None if its file has been replaced since the search."""
        with reading(self.folder) as reader:
            return reader.thumbnail(hit.keyframe)

    def info(self) -> dict[str, Any]:
        """What the index holds, how it was made, and the files that were skipped or only partly read."""
        with reading(self.folder) as reader:
            return {
                "format": FORMAT,
                **reader.totals(),
                "bytes": reader.bytes_on_disk(),
                "preset": self._configuration.preset,
                "channels": {name: channel.describe(reader.shelf(name)) for name, channel in self._channels.items()},
                "options": self._configuration.values(),
                **{kind: [one._asdict() for one in reader.problems(kind)] for kind in ("skipped", "warnings")},
            }


def _features(channel: Channel, kind: str, examples: Sequence[Sequence[Target]], lenient: bool) -> list[Any]:
    features: list[Any] = []
    plain = []
    for targets in examples:
        try:
            features += channel.prepare(kind, targets)
        except NoFeaturesError as error:
            plain.append(error)
    if plain and not (lenient and features):
        raise plain[0]
    for one in plain:
        log.warning("%s; the topic's other examples are used", one)
    return features


def _files_within(reader: Reader, within: FilePath | None) -> np.ndarray | None:
    """The ids of the files under a path on disk or, failing that, under a path as it stands in shot ids."""
    if within is None:
        return None
    files = [file.id for file in reader.files_under(str(absolute(within))).values()] or reader.files_named(within)
    if not files:
        raise InputError(f"no indexed file lies within {within}")
    return np.array(files)
