"""Searches for the API. The examples' features are kept, so that a refinement doesn't run the models again."""

import dataclasses
import math
import threading
import time
from collections import OrderedDict
from typing import Any

import numpy as np

from insearch.errors import NotFoundError
from insearch.index import Index
from insearch.saved import unknown_shots
from insearch.search.comparison import Comparison
from insearch.search.preparing import PreparedQuery
from insearch.search.query import EXAMPLE_KINDS
from insearch.server import schemas
from insearch.server.pictures import Pictures
from insearch.store.reader import reading

MOST_QUERIES = 64
MOST_BYTES = 256 << 20
"""The limits on prepared queries that are kept. Beyond either, those that were used longest ago are dropped."""
COVERAGE_SECONDS = 2
"""How long the server trusts its last look at which files have which channels."""


def labelled(query: schemas.Query) -> list[tuple[str, schemas.Example]]:
    return [(f"{kind} {number}", one) for kind in EXAMPLE_KINDS for number, one in enumerate(getattr(query, kind), 1)]


class Searcher:
    def __init__(self, index: Index, pictures: Pictures) -> None:
        self._index, self._pictures = index, pictures
        self._kept: OrderedDict[str, tuple[PreparedQuery, int]] = OrderedDict()
        self._lock = threading.Lock()
        self._covered = (-math.inf, "")

    def search(self, request: schemas.SearchRequest) -> dict[str, Any]:
        query = self._prepared(request)
        within = self.path_of(request.within) if request.within else None
        hits = self._index.search(query, right=request.right, wrong=request.wrong, within=within, top=request.top)
        warnings = [self._pictures.with_names(warning, labelled(request)) for warning in hits.warnings]
        return {"hits": list(map(vars, hits)), "warnings": warnings, "unknown": self._unknown(request)}

    def compare(self, request: schemas.ComparisonRequest) -> list[Comparison]:
        query = self._prepared(schemas.SearchRequest.model_validate({request.kind: [request.example]}))
        return self._index.compare(self._pictures.example(request.example), request.shot, request.kind, query)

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

    def _prepared(self, request: schemas.SearchRequest) -> PreparedQuery:
        examples: dict[str, Any] = {
            kind: list(map(self._pictures.example, getattr(request, kind))) for kind in EXAMPLE_KINDS
        }
        key = f"{self._coverage()} {request.model_dump_json(include={*EXAMPLE_KINDS, 'concept', 'text'})}"
        with self._lock:
            if key in self._kept:
                self._kept.move_to_end(key)
                return self._kept[key][0]
        with self._pictures.named(labelled(request)):
            query = self._index.prepare(**examples, concept=request.concept, text=request.text)
        with self._lock:
            self._kept[key] = query, _bytes_of(list(query.features.values())) + len(key)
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
