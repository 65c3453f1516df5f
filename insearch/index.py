"""`Index`, through which a program indexes media and searches them."""

import dataclasses
import functools
import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from insearch.channel_set import ChannelSet
from insearch.channels.target import Target
from insearch.channels.words.channel import WordsChannel
from insearch.cluster import Cluster
from insearch.collection import Collection
from insearch.common.arguments import checked_path, checked_paths, checked_strings, require
from insearch.common.forking import unforked
from insearch.common.progress import Progress, silent
from insearch.common.shared_setting import searches
from insearch.config import Configuration
from insearch.errors import InputError, concerning
from insearch.formats.trec import DEPTH, Judgements
from insearch.media.picture import FilePath
from insearch.native.checks import one_of, whole_number
from insearch.native.device import choose
from insearch.operations.summary import summary
from insearch.saved.searches import SavedSearches
from insearch.search.comparison import Comparison, bounds_of, compare
from insearch.search.example import ExampleLike, one_target
from insearch.search.feedback import play_user
from insearch.search.preparing import PreparedQuery, Preparer
from insearch.search.query import EXAMPLE_KINDS, Examples, Query, clauses_of
from insearch.search.ranking import Hit, Hits
from insearch.search.searcher import Searcher
from insearch.search.stored_vectors import ShotVectors, stored_vectors
from insearch.store.catalogue import create_folder
from insearch.store.placement import ShardPlacement
from insearch.store.reader import reading

if TYPE_CHECKING:
    from insearch.analysis.copies.copy import Copies
    from insearch.analysis.people.library import People
    from insearch.indexing.indexer import Report
    from insearch.indexing.plan import Media
    from insearch.operations.appearances import Appearances
    from insearch.operations.checking import Checked

log = logging.getLogger(__name__)


class Index:
    """A searchable collection in a folder. Any number of threads and processes may search while one adds to it."""

    def __init__(
        self, folder: Path, configuration: Configuration, channels: Sequence[str], device: str, cluster: Cluster | None
    ) -> None:
        """Use `Index.open`."""
        self.folder, self._cluster = folder, cluster
        self.hosts = ShardPlacement() if cluster is None else cluster.hosts()
        """With a cluster, `hosts.close()` ends the actors that searches have started."""
        self._device = device
        own_device = "auto" if cluster and device == "cuda" else device  # only a cluster's nodes need to have a GPU
        self.collection, self.saved = Collection(folder), SavedSearches(folder)
        self._use(ChannelSet(configuration, channels, own_device, self.hosts))

    def _use(self, channels: ChannelSet) -> None:
        self._channels, self._configuration, self._sections = channels, channels.configuration, channels.sections
        self.concepts = channels.concepts(self.folder)
        vars(self).pop("people", None)

    @functools.cached_property
    def people(self) -> "People":
        """The faces in groups, of one person each, and their names."""
        from insearch.analysis.people.library import People

        return People(self.folder, self._channels.chosen.get("faces"))

    @classmethod
    @unforked()
    def open(
        cls,
        folder: FilePath,
        *,
        create: bool = False,
        device: str = "auto",
        preset: str | None = None,
        channels: Sequence[str] | None = None,
        options: Mapping[str, Any] | None = None,
        cluster: str | None = None,
    ) -> Self:
        """Open the index in `folder`; with `create`, make one if the folder is new or empty.

        This object uses only `channels` if they are given, and `add` gives the index those that it lacks. `options`
        maps keys such as `words.expansions` to values. `add` stores them; until then they hold for this object alone.
        `cluster` is the address of a Ray cluster that is to do the work, or `local` for processes on this machine.
        """
        folder, options = Path(os.path.realpath(checked_path("folder", folder))), options or {}
        require("options", options, Mapping, "a mapping of keys to values")
        channels = None if channels is None else checked_strings("channels", channels)
        if (shared := None if cluster is None else Cluster(cluster, device)) is None:
            choose(device)
        if create:
            create_folder(folder, lambda: _first_settings(Configuration.new(preset, channels, options)))
        with reading(folder) as reader:
            configuration = Configuration.stored(reader.settings(), channels).changed(preset, channels, options)
        names = [name for name in configuration.channels if channels is None or name in channels]
        return cls(folder, configuration, names, device, shared)

    def add(
        self,
        media: "Media | Iterable[Media]" = (),
        *,
        shots: FilePath | None = None,
        collection: FilePath | None = None,
        retrain: bool = False,
        transcribe: bool = False,
        only_under: FilePath | Sequence[FilePath] | None = None,
        cluster: str | None = None,
        progress: Progress = silent,
    ) -> "Report":
        """Index what is new or changed among `media`: folders, files, uint8 arrays and `Decoded` media.

        A file that can't be read is named in the report, and the rest are indexed. `shots` and `collection` are NIST's
        master shot table and video list. `retrain` trains the vocabularies afresh on the whole collection. `transcribe`
        makes the text of videos that have none. A channel whose model can't be had is left for a later call.
        With `only_under`, nothing is read that doesn't really lie in one of those folders, whatever links lead to it.
        `cluster` is as in `open`, for this call alone.
        """
        from insearch.operations.adding import Request, add

        shared = self._cluster if cluster is None else Cluster(cluster, self._device)
        only_under = None if only_under is None else checked_paths("only_under", only_under)
        request = Request(media, self._device, shots, collection, retrain, transcribe, only_under, shared)
        return add(self.folder, self._channels, self.concepts, request, progress)

    def add_channels(self, channels: str | Sequence[str], *, progress: Progress = silent) -> "Report":
        """Give these channels to every indexed file that lacks them, and search with them from now on.

        The files are read again where they were indexed. One that is offline or has changed is named in `warnings`.
        """
        from insearch.operations.adding import Request, add

        names, ours = checked_strings("channels", channels), self._channels
        wider = self._configuration.changed(None, names, {})
        new = ChannelSet(wider, names, ours.device, self.hosts)
        try:
            return add(self.folder, new, self.concepts, Request(None, self._device, cluster=self._cluster), progress)
        finally:  # what was filled before an interruption can be searched too
            with reading(self.folder) as reader:
                if set(names) <= set(reader.settings()["channels"]):
                    self._use(ChannelSet(wider, [*ours.chosen, *names], ours.device, self.hosts))

    def remove(self, paths: FilePath | Iterable[FilePath], *, progress: Progress = silent) -> list[str]:
        """Erase these indexed files, or all that are in these folders, from the index for good. Returns their paths.

        Indexing their folder doesn't bring them back, and naming a file itself does. The media aren't touched.
        """
        from insearch.operations.removal import remove

        return remove(self.folder, checked_paths("paths", paths), self._channels.device, progress)

    def check(self, *, repair: bool = False, progress: Progress = silent) -> "Checked":
        """Verify every byte of the index. `repair` discards what is damaged, and reads the files concerned again.

        `insearch.check(folder)` does the same for an index that is too damaged to open.
        """
        from insearch.operations.checking import check

        return check(self.folder, repair=repair, device=self._channels.device, progress=progress)

    def prepare(self, **kinds: Examples) -> PreparedQuery:
        """Extract the features of a query's kinds, such as `object=`, once for any number of calls of `search`."""
        return self._prepare(kinds)

    def search(
        self,
        query: Query | PreparedQuery | None = None,
        *,
        right: Sequence[str] = (),
        wrong: Sequence[str] = (),
        within: FilePath | None = None,
        top: int = 100,
        **kinds: Examples,
    ) -> Hits:
        """The `top` shots, best first, for a `Query`, for what `prepare` gave, or for a `Query`'s fields as keywords.

        `right`, `wrong` and `within` are as in `Query`. Where they are given, they replace those of `query`.
        """
        if query is not None and (kinds or not isinstance(query, Query | PreparedQuery)):
            raise InputError("search takes a Query, what prepare gave, or else keywords such as object=")
        if isinstance(query, Query):
            right, wrong = right or query.right, wrong or query.wrong
            within = query.within if within is None else within
            kinds, query = dict(query.clauses()), None
        top = whole_number("top", top, 1)
        return self._answer(query or self._prepare(kinds), within, top, right, wrong)

    def appearances(
        self,
        query: Query | None = None,
        *,
        hits: Sequence[Hit] | None = None,
        top: int = 20,
        progress: Progress = silent,
        **fields: Any,
    ) -> "Appearances":
        """From when to when the target of a `Query`, or of its fields as keywords, is on screen.

        The video is read again round the `top` hits, or round `hits` if the same query has been searched already.
        An exception that `progress` raises stops the work.
        """
        from insearch.operations.appearances import AppearanceSearch

        if query is not None and (fields or not isinstance(query, Query)):
            raise InputError("appearances takes a Query, or else keywords such as object=")
        clauses_of({name: value for name, value in fields.items() if name not in ("within", "right", "wrong")})
        query = query or Query(**fields)
        hits = self.search(query, top=top) if hits is None else hits
        require("hits", hits, Sequence, "what search gave")
        for hit in hits:
            require("each of hits", hit, Hit, "a Hit")
        return AppearanceSearch(self.folder, self._channels, self.search, query, hits, progress).run()

    def copies(self, video: FilePath | None = None, *, progress: Progress = silent) -> "Copies":
        """Which stretches of `video`, which may also be a photo, are in the index, and where.

        Without `video`, gives the footage and photos that recur within the index. An exception that `progress` raises
        stops the work.
        """
        from insearch.analysis.copies.finding import find_copies

        path = None if video is None else checked_path("video", video)
        if not isinstance(words := self._channels.chosen.get("words"), WordsChannel):
            raise self._configuration.missing("finding copies", "words")
        return find_copies(self.folder, words, path, self._sections["media"].max_side, progress)

    def run(
        self,
        topics: Mapping[str, Query | Mapping[str, Any]],
        *,
        feedback: Judgements | None = None,
        progress: Progress = silent,
    ) -> dict[str, list[Hit]]:
        """The best 1,000 shots for each topic, which is a `Query` or a mapping of its fields.

        An example with no features is left out with a warning if its topic has others, so that a long run goes on.
        With `feedback`, a user is played who marks the best 20 new shots by it, in each of three rounds.
        """
        return dict(self.run_each(topics, feedback=feedback, progress=progress))

    def run_each(
        self,
        topics: Mapping[str, Query | Mapping[str, Any]],
        *,
        feedback: Judgements | None = None,
        progress: Progress = silent,
    ) -> Iterator[tuple[str, list[Hit]]]:
        """As `run`, but gives each topic's id and hits as soon as it is done."""
        require("topics", topics, Mapping, "a mapping of ids to topics")
        for done, (id, topic) in enumerate(topics.items()):
            require(f"topic {id}", topic, Query | Mapping, "a Query or a mapping of its fields")
            kinds = topic.arguments() if isinstance(topic, Query) else dict(topic)
            within, *marks = kinds.pop("within", None), kinds.pop("right", ()), kinds.pop("wrong", ())
            progress("searching", done / len(topics))
            with concerning(f"topic {id}"):
                search = functools.partial(self._answer, self._prepare(kinds, lenient=True), within, DEPTH)
                if feedback is not None and id not in feedback:
                    log.warning("topic %s has no judgements, so it gets no feedback", id)
                hits = play_user(search, feedback[id], *marks) if feedback and id in feedback else search(*marks)
            yield id, hits

    @unforked()
    @searches.held()
    def _prepare(self, given: Mapping[str, Any], lenient: bool = False) -> PreparedQuery:
        """Extract the features of a query's kinds. The models run outside a transaction, so a writer needn't wait."""
        with reading(self.folder) as reader:
            settings, files, gaps = reader.settings(), reader.count_files(), reader.gaps()
        if not files:
            raise InputError(f"the index in {self.folder} holds no media yet")
        channels, fusion = self._channels, self._sections["fusion"]
        return Preparer(
            channels.chosen,
            channels.faces if fusion.hide_people else None,
            {name: gaps.get(name, 0) for name in settings["channels"]},
            files,
            lambda name: channels.check(name, settings.get("models", {})),
            self._sections["media"].max_side,
            channels.unanswered,
            lenient,
        ).prepare(fusion.usable(clauses_of(given)))

    @unforked()
    @searches.held()
    def _answer(
        self,
        query: PreparedQuery,
        within: FilePath | None,
        top: int,
        right: Sequence[str] = (),
        wrong: Sequence[str] = (),
    ) -> Hits:
        within = None if within is None else checked_path("within", within)
        fusion, limits = self._sections["fusion"], Query(within=within, right=right, wrong=wrong)
        if query.named:
            query = query.with_faces(self.people.known_as(query.named))
        with reading(self.folder) as reader:
            searcher = Searcher(reader, query, limits, self._channels.faces if fusion.hide_people else None)
            return searcher.hits(self._channels.chosen, self._channels.load, self.concepts, fusion, top)

    @unforked()
    def faces(self, picture: ExampleLike) -> list[list[int]]:
        """The boxes of the faces in a picture or a moment of video, from left to right."""
        boxes = self._faces(one_target(picture, self._sections["media"].max_side))
        return sorted(boxes.round().astype(int).tolist())

    def _faces(self, target: Target) -> np.ndarray:
        if (channel := self._channels.faces) is None:
            raise self._configuration.missing("finding faces", "faces")
        return channel.locate(target.whole)

    @unforked()
    def compare(
        self, example: ExampleLike, shot: str, kind: str = "object", prepared: PreparedQuery | None = None
    ) -> list[Comparison]:
        """What each channel matches between an example and a shot. `prepared` is `prepare` of that example alone."""
        one_of("kind", kind, EXAMPLE_KINDS)
        require("shot", shot, str, "a shot's id")
        require("prepared", prepared, PreparedQuery | None, "what prepare gave")
        target = one_target(example, self._sections["media"].max_side)
        features = (prepared or self._prepare({kind: example})).features
        faces = self._faces(target) if (kind, "faces") in features else np.empty((0, 4))
        with reading(self.folder) as reader:
            return compare(reader, self._channels.chosen, features, bounds_of(target, faces), shot)

    def thumbnail(self, hit: Hit) -> bytes | None:
        """A small JPEG of the keyframe that matched, or None if the shot is blank or its file has been replaced."""
        require("hit", hit, Hit, "a Hit (collection.thumbnail takes a keyframe's number)")
        with reading(self.folder) as reader:
            return reader.thumbnail(hit.keyframe)

    @unforked()
    def vectors(self, channel: str) -> ShotVectors:
        """The unit vectors that a channel has stored, with the shot of each. `scene` has one for each keyframe."""
        require("channel", channel, str, "a channel's name")
        if channel not in self._channels.chosen:
            raise self._configuration.missing("reading its vectors", channel)
        with reading(self.folder) as reader:
            return stored_vectors(reader, channel, self._channels.chosen[channel].store)

    def info(self) -> dict[str, Any]:
        """What the index holds, how it was made, and the files that were skipped or only partly read."""
        with reading(self.folder) as reader:
            return summary(reader, self._channels)


def _first_settings(configuration: Configuration) -> dict[str, Any]:
    """The settings of a new index. Its channels are made once beforehand, so that it records none that can't work."""
    ChannelSet(configuration, configuration.channels, "cpu")
    return dataclasses.asdict(configuration)
