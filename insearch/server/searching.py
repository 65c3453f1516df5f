"""Searches for the API. The examples' features are kept, so that a refinement doesn't run the models again."""

import dataclasses
import functools
import math
import threading
import time
from collections import OrderedDict
from typing import Any

import numpy as np

from insearch.common.progress import Progress
from insearch.errors import NotFoundError
from insearch.index import Index
from insearch.saved.losses import unknown_shots
from insearch.search.comparison import Comparison
from insearch.search.preparing import PreparedQuery
from insearch.search.query import FIELDS, KINDS, Query
from insearch.search.query_json import from_json, read_stored_example
from insearch.search.ranking import Hits
from insearch.server import schemas
from insearch.server.jobs import Work
from insearch.server.pictures import Pictures
from insearch.store.reader import reading

MOST_QUERIES = 64
MOST_BYTES = 256 << 20
"""The limits on the prepared queries that are kept. Beyond either, those that were used longest ago are dropped."""
COVERAGE_SECONDS = 2
"""How long the index's list of channels, and of the files that lack each, is taken as current."""


class CachingSearcher:
    def __init__(self, index: Index, pictures: Pictures) -> None:
        self._index, self._pictures = index, pictures
        self._kept: OrderedDict[str, tuple[PreparedQuery, int]] = OrderedDict()
        self._lock = threading.Lock()
        self._covered = (-math.inf, "")

    def arguments(self, request: schemas.Query) -> dict[str, Any]:
        """The arguments of the library's `Query` that a request stands for."""
        document = request.model_dump(include=set(FIELDS)) | {"within": request.within and self.path_of(request.within)}
        return from_json(document, functools.partial(read_stored_example, self._pictures.path))

    def search(self, request: schemas.SearchRequest) -> dict[str, Any]:
        hits = self._hits(request, self.arguments(request))
        warnings = [self._pictures.with_names(warning, request) for warning in hits.warnings]
        return {"hits": list(map(vars, hits)), "warnings": warnings, "unknown": self._unknown(request)}

    def follower(self, request: schemas.SearchRequest) -> Work:
        """The job that finds appearances. The search is done at once, so that a bad query is refused at once."""
        arguments = self.arguments(request)
        hits = self._hits(request, arguments)

        def follow(progress: Progress) -> dict[str, Any]:
            with self._pictures.named(request):
                found = self._index.appearances(Query(**arguments), hits=hits, progress=progress)
            return found.to_json() | {"warnings": [self._pictures.with_names(one, request) for one in found.warnings]}

        return follow

    def _hits(self, request: schemas.SearchRequest, arguments: dict[str, Any]) -> Hits:
        query, within = self._prepared(request, arguments), arguments["within"]
        return self._index.search(query, right=request.right, wrong=request.wrong, within=within, top=request.top)

    def compare(self, request: schemas.ComparisonRequest) -> list[Comparison]:
        query = schemas.Query.model_validate({request.kind: [request.example]})
        arguments = self.arguments(query)
        return self._index.compare(
            arguments[request.kind], request.shot, request.kind, self._prepared(query, arguments)
        )

    def path_of(self, name_or_path: str) -> str:
        try:
            return self._index.collection.file(name_or_path).path if name_or_path.isascii() else name_or_path
        except NotFoundError:
            return name_or_path

    def _unknown(self, request: schemas.SearchRequest) -> list[str]:
        if not (marked := request.right + request.wrong):
            return []
        with reading(self._index.folder) as reader:
            return unknown_shots(reader, marked)

    def _prepared(self, request: schemas.Query, arguments: dict[str, Any]) -> PreparedQuery:
        key = f"{self._coverage()} {request.model_dump_json(include=set(KINDS))}"
        with self._lock:
            if key in self._kept:
                self._kept.move_to_end(key)
                return self._kept[key][0]
        with self._pictures.named(request):
            query = self._index.prepare(**{kind: arguments[kind] for kind in KINDS})
        with self._lock:
            self._kept[key] = query, _bytes_of([*query.features.values(), *query.examples.values()]) + len(key)
            while len(self._kept) > MOST_QUERIES or sum(size for *_, size in self._kept.values()) > MOST_BYTES:
                self._kept.popitem(last=False)
        return query

    def _coverage(self) -> str:
        """What is prepared depends on the index's channels and on how many files lack each. That seldom changes."""
        read_at, coverage = self._covered
        if time.monotonic() > read_at + COVERAGE_SECONDS:
            with reading(self._index.folder) as reader:
                coverage = f"{reader.settings()['channels']} {reader.gaps()}"
            self._covered = time.monotonic(), coverage
        return coverage


def _bytes_of(features: Any) -> int:
    if dataclasses.is_dataclass(features):
        features = list(vars(features).values())
    if isinstance(features, list | tuple):
        return sum(map(_bytes_of, features))
    return features.nbytes if isinstance(features, np.ndarray) else 0
