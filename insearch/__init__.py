"""Find every shot where an object, a person or a place appears in an archive of video and photos."""

import importlib
import logging
from typing import TYPE_CHECKING, Any

from insearch.errors import (
    ClusterError,
    ConflictError,
    DeviceError,
    InputError,
    InsearchError,
    MediaError,
    ModelError,
    NotFoundError,
    StoreError,
)

if TYPE_CHECKING:
    from insearch.analysis.appearances.appearance import Appearance
    from insearch.analysis.concepts.labels import Box
    from insearch.analysis.concepts.library import Concept
    from insearch.analysis.copies.copy import Copy
    from insearch.analysis.people.library import Person
    from insearch.index import Index
    from insearch.indexing.indexer import Report
    from insearch.indexing.plan import Decoded
    from insearch.native.device import set_threads
    from insearch.native.graph import KnnGraph
    from insearch.native.inverted import InvertedIndex
    from insearch.native.signed import Probes, SignedIndex
    from insearch.native.vocabulary import Vocabulary
    from insearch.operations.checking import check
    from insearch.saved.searches import Search
    from insearch.search.example import Example
    from insearch.search.preparing import PreparedQuery
    from insearch.search.query import Query
    from insearch.search.ranking import Hit

__all__ = [
    "Appearance", "Box", "ClusterError", "Concept", "ConflictError", "Copy", "Decoded", "DeviceError", "Example", "Hit",
    "Index", "InputError", "InsearchError", "InvertedIndex", "KnnGraph", "MediaError", "ModelError", "NotFoundError",
    "Person", "PreparedQuery", "Probes", "Query", "Report", "Search", "SignedIndex", "StoreError", "Vocabulary",
    "check", "set_threads",
]  # fmt: skip

# Imported on first use, so that `insearch --help` is quick and the kernels need no media library.
_HOMES = {
    "Appearance": "analysis.appearances.appearance",
    "Box": "analysis.concepts.labels",
    "Concept": "analysis.concepts.library",
    "Copy": "analysis.copies.copy",
    "Decoded": "indexing.plan",
    "Example": "search.example",
    "Hit": "search.ranking",
    "Index": "index",
    "InvertedIndex": "native.inverted",
    "KnnGraph": "native.graph",
    "Person": "analysis.people.library",
    "PreparedQuery": "search.preparing",
    "Probes": "native.signed",
    "Query": "search.query",
    "Report": "indexing.indexer",
    "Search": "saved.searches",
    "SignedIndex": "native.signed",
    "Vocabulary": "native.vocabulary",
    "check": "operations.checking",
    "set_threads": "native.device",
}

logging.getLogger(__name__).addHandler(logging.NullHandler())


if not TYPE_CHECKING:  # to a type checker, it would make every misspelt name valid

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'insearch' has no attribute {name!r}")
        return getattr(importlib.import_module(f"insearch.{_HOMES[name]}"), name)
