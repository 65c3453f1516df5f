"""A channel's vectors, for callers who want to cluster, plot or search them in their own way."""

from typing import NamedTuple

import numpy as np

from insearch.errors import InputError
from insearch.retrieval.base import Store
from insearch.retrieval.vectors import VectorStore
from insearch.store.reader import Reader
from insearch.store.segments import KEYFRAME


class ShotVectors(NamedTuple):
    """Row i of `vectors` (float32, of length 1) belongs to the shot `shots[i]`. Rows are in the order of indexing."""

    shots: list[str]
    vectors: np.ndarray


def stored_vectors(reader: Reader, channel: str, store: Store) -> ShotVectors:
    for member, storage in store.members(reader.storage(channel)):
        if isinstance(member, VectorStore):
            table = member.read(storage)
            if not len(rows := np.flatnonzero(table.live)):
                return ShotVectors([], np.empty((0, 0), np.float32))
            rows = rows[np.argsort(table.documents[rows, KEYFRAME], kind="stable")]
            return ShotVectors([record.shot for record in reader.shots(table.documents[rows])], table.vectors(rows))
    raise InputError(f"the {channel} channel stores no vectors")
