"""From a prepared query to hits, within one commit."""

import collections
import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from insearch.analysis.concepts.library import Concepts
from insearch.channels.base import Channel, Clause, Scope
from insearch.channels.evidence import Evidence
from insearch.channels.faces.channel import FacesChannel
from insearch.channels.faces.people import figures
from insearch.channels.marks import Marks
from insearch.channels.target import Target
from insearch.errors import InputError, NoFeaturesError
from insearch.native.device import side_by_side
from insearch.retrieval.shots import file_and_number
from insearch.retrieval.text import TextStore
from insearch.search.feedback import read_marks
from insearch.search.fusion import Fusion, Part
from insearch.search.preparing import PreparedQuery
from insearch.search.query import CONCEPT, EXAMPLE_KINDS, KINDS, WORDS, Query
from insearch.search.ranking import Hits, best_hits
from insearch.search.static_parts import static_parts
from insearch.store.reader import Reader
from insearch.store.segments import FILE

log = logging.getLogger(__name__)

ROUNDS = 2
"""How often a search may be repeated without static parts. One overlay can hide another that is anchored elsewhere."""


class Searcher:
    """One search. `limits` gives its `within` and its marks, and `faces` finds the people in front of a place."""

    def __init__(self, reader: Reader, query: PreparedQuery, limits: Query, faces: FacesChannel | None) -> None:
        self._reader, self._query, self._faces, self._warnings = reader, query, faces, list(query.warnings)
        self._commit, self._files = reader.settings()["commit"], None
        if limits.within is not None:
            if not (files := reader.files_within(limits.within)):
                raise InputError(f"no indexed file lies within {limits.within}")
            self._files = np.array(files)
        self._marks = read_marks(reader, limits.right, limits.wrong, self._warn)
        self._overlays = collections.defaultdict[str, np.ndarray](lambda: np.empty((0, 4)))
        """For a kind whose example has an overlay, its boxes in the keyframes."""

    def hits(
        self,
        channels: Mapping[str, Channel],
        load: Callable[[str], object],
        concepts: Concepts,
        fusion: Fusion,
        top: int,
    ) -> Hits:
        """`load` loads a channel's models, which are needed only if an example must be prepared again."""
        answers = self._answers(channels, self._query.features)
        for kind, examples in self._query.examples.items():
            for _ in range(ROUNDS):
                if (trimmed := self._without_static_parts(kind, examples, answers)) is None:
                    break
                answers |= self._answers(channels, self._prepare_again(channels, load, kind, examples := trimmed))
        for name in self._query.concepts:
            answers[CONCEPT, name] = concepts.evidence(self._reader, name, self._scope(CONCEPT))
        right, wrong = self._marks
        if self._files is not None:
            right = right[np.isin(file_and_number(right)[0], self._files)]
        answers = dict(sorted(answers.items(), key=lambda item: item[0][0] not in (*EXAMPLE_KINDS, CONCEPT)))
        fused = fusion.fuse(answers, top, Marks(right, wrong), self._reader.thumbnails)
        return Hits(best_hits(self._reader, answers, fused, top), self._warnings)

    def _without_static_parts(
        self, kind: str, examples: Sequence[Sequence[Target]], answers: Mapping[Part, Evidence]
    ) -> list[list[Target]] | None:
        """A kind's examples without their overlays and fixed backgrounds, or None if they have none."""
        placed = {id(one.example): one for part in answers if part[0] == kind for one in answers[part].placements}
        trimmed = {}
        for target in (target for targets in examples for target in targets if id(target.whole) in placed):
            if parts := static_parts(kind, target, placed[id(target.whole)], self._reader):
                trimmed[id(target)] = target.without(parts.example)
                if len(parts.keyframes):
                    self._overlays[kind] = np.vstack([self._overlays[kind], parts.keyframes])
                    self._warn("a logo, caption or watermark in an example was left out; box it to search for it")
        return [[trimmed.get(id(one), one) for one in targets] for targets in examples] if trimmed else None

    def _prepare_again(
        self, channels: Mapping[str, Channel], load: Callable[[str], object], kind: str, examples: list[list[Target]]
    ) -> dict[Part, list[Any]]:
        """A channel that finds nothing in what is left has no features."""
        features: dict[Part, list[Any]] = {part: [] for part in self._query.features if part[0] == kind}
        for (_, name), found in features.items():
            load(name)
            for targets in examples:
                with contextlib.suppress(NoFeaturesError):
                    found += channels[name].prepare(Clause(kind, targets, warn=self._warn))
        return features

    def _answers(self, channels: Mapping[str, Channel], query: Mapping[Part, list[Any]]) -> dict[Part, Evidence]:
        """Examples are searched side by side. A store of text stays on this thread, since it is in the catalogue."""
        calls: dict[Part, Callable[[], Evidence]] = {}
        for (kind, name), features in query.items():
            if name not in channels:
                raise InputError(f"the query was prepared with the {name} channel, which this search lacks")
            stored = self._open(name, channels[name])
            search = functools.partial(channels[name].search, stored, features, self._scope(kind))
            calls[kind, name] = search if features or query is self._query.features else Evidence.none
        parallel = [part for part in calls if part[0] in EXAMPLE_KINDS and not _is_text(channels[part[1]])]
        answers = dict(zip(parallel, side_by_side([calls[part] for part in parallel]), strict=True))
        answers |= {part: call() for part, call in calls.items() if part not in answers}
        for kind, name in answers:
            if not type(channels[name]).__module__.startswith("insearch."):
                answers[kind, name] = self._vetted(name, answers[kind, name])
        return answers

    def _vetted(self, name: str, evidence: Evidence) -> Evidence:
        """Another package's evidence, without the rows that may not be found, whether or not it has left them out.

        This is one more pass over every row, which the built-in channels are spared.
        """
        documents, odds = evidence.documents, np.asarray(evidence.odds, float)
        if odds.shape != (len(documents),) or not (odds < np.inf).all():
            raise InputError(f"the {name} channel must give odds for each of its rows, and none may be NaN or infinity")
        allowed = self._reader.storage(name).is_live(documents)
        if self._files is not None:
            allowed &= np.isin(documents[:, FILE], self._files)
        return dataclasses.replace(evidence, odds=np.where(allowed, odds, -np.inf))

    def _open(self, name: str, channel: Channel) -> Any:
        return channel.store.open(self._reader.storage(name), self._commit)

    def _scope(self, kind: str) -> Scope:
        sought = len({its for its, _ in self._query.features if KINDS[its].takes != WORDS}) + len(self._query.concepts)
        # Where several things are sought, a wrong shot may well show this one.
        scope = Scope(kind, self._files, self._marks if sought == 1 else Marks(self._marks.right), warn=self._warn)
        overlay = self._overlays[kind]
        if kind != "place" or self._faces is None:
            return scope._replace(hidden=lambda _: overlay)
        gallery = self._open("faces", self._faces)
        return scope._replace(hidden=lambda keyframe: np.vstack([overlay, figures(gallery.boxes_in(keyframe))]))

    def _warn(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.append(message)
            log.warning("%s", message)


def _is_text(channel: Channel) -> bool:
    return isinstance(channel.store, TextStore)
