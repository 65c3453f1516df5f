"""From a prepared query to hits, within one commit."""

import dataclasses
import functools
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from insearch.analysis.concepts.library import Concepts
from insearch.channels.base import Channel, Scope
from insearch.channels.evidence import Evidence
from insearch.channels.faces.channel import FacesChannel
from insearch.channels.faces.people import figures
from insearch.channels.marks import Marks
from insearch.errors import InputError
from insearch.native.device import side_by_side
from insearch.retrieval.shots import file_and_number
from insearch.search.feedback import read_marks
from insearch.search.fusion import Fusion, Part
from insearch.search.preparing import PreparedQuery
from insearch.search.query import CONCEPT, EXAMPLE_KINDS, Query
from insearch.search.ranking import Hits, best_hits
from insearch.store.reader import Reader
from insearch.store.segments import FILE

log = logging.getLogger(__name__)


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

    def hits(self, channels: Mapping[str, Channel], concepts: Concepts, fusion: Fusion, top: int) -> Hits:
        answers = self._answers(channels)
        for name in self._query.concepts:
            answers[CONCEPT, name] = concepts.evidence(self._reader, name, self._scope(CONCEPT))
        right, wrong = self._marks
        if self._files is not None:
            right = right[np.isin(file_and_number(right)[0], self._files)]
        answers = dict(sorted(answers.items(), key=lambda item: item[0][0] not in (*EXAMPLE_KINDS, CONCEPT)))
        fused = fusion.fuse(answers, top, Marks(right, wrong), self._reader.thumbnails)
        return Hits(best_hits(self._reader, answers, fused, top), self._warnings)

    def _answers(self, channels: Mapping[str, Channel]) -> dict[Part, Evidence]:
        """Examples are searched side by side. Words stay on this thread, since their store is in the catalogue."""
        calls = {}
        for (kind, name), features in self._query.features.items():
            if name not in channels:
                raise InputError(f"the query was prepared with the {name} channel, which this search lacks")
            stored = self._open(name, channels[name])
            calls[kind, name] = functools.partial(channels[name].search, stored, features, self._scope(kind))
        parallel = [part for part in calls if part[0] in EXAMPLE_KINDS]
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
        sought = len({its for its, _ in self._query.features if its in EXAMPLE_KINDS}) + len(self._query.concepts)
        # Where several things are sought, a wrong shot may well show this one.
        scope = Scope(kind, self._files, self._marks if sought == 1 else Marks(self._marks.right), warn=self._warn)
        if kind != "place" or self._faces is None:
            return scope
        gallery = self._open("faces", self._faces)
        return scope._replace(hidden=lambda keyframe: figures(gallery.boxes_in(keyframe)))

    def _warn(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.append(message)
            log.warning("%s", message)
