"""Keeps postings in few segments, since each one adds to a query's time, and rids them of dead documents."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np

from insearch.common.progress import Progress
from insearch.native.arrayfile import Pieces
from insearch.native.merging import merged
from insearch.native.signed import MOST_DOCUMENTS
from insearch.retrieval.tiers import full_tiers
from insearch.store.segments import Segment, SegmentStorage

T = TypeVar("T")

MOST_FEATURES = 1 << 26
"""The most features in a segment, which is 1.7 GB. This bounds the time of one merge, and of erasing one file."""


def postings_of(storage: SegmentStorage, generation: int) -> list[Segment]:
    return [one for one in storage.segments("postings") if one.facts["generation"] == generation]


def add_postings(
    storage: SegmentStorage, generation: int, arrays: Mapping[str, np.ndarray | Pieces], rows: np.ndarray
) -> None:
    """Store the arrays of a `SignedIndex`, whose documents are `rows`."""
    facts = {"generation": generation, "features": arrays["positions"].shape[0], "documents": len(rows)}
    storage.add("postings", {**arrays, "documents": rows}, **facts)


def merge_tiers(storage: SegmentStorage, generation: int) -> None:
    while due := _due(storage, generation):
        for segments in due:
            _rewrite(storage, segments)


def drop_dead(storage: SegmentStorage, share: float, progress: Progress) -> None:
    """Rewrite the segments in which more than this share of the documents is dead."""
    due = [one for one in storage.segments("postings") if storage.dead_share(one) > share]
    for done, segment in enumerate(due):
        progress("rewriting segments", done / len(due))
        _rewrite(storage, [segment])


def fitting(parts: Iterable[T], size: Callable[[T], tuple[int, int]], most_features: int) -> Iterator[list[T]]:
    """Group consecutive parts so that each group fits in one segment. `size` gives a part's features and documents."""
    group: list[T] = []
    held = np.zeros(2, int)
    for part in parts:
        own = np.array(size(part))
        if group and (held + own > (most_features, MOST_DOCUMENTS)).any():
            yield group
            group, held = [], 0 * held
        group.append(part)
        held += own
    if group:
        yield group


def _due(storage: SegmentStorage, generation: int) -> list[list[Segment]]:
    def size(segment: Segment) -> tuple[int, int]:
        return segment.facts["features"], len(segment.load()["documents"])

    small = [one for one in postings_of(storage, generation) if one.facts.get("documents", 0) <= MOST_DOCUMENTS // 2]
    tiers = full_tiers(small, "features", MOST_FEATURES)
    return [group for tier in tiers for group in fitting(tier, size, MOST_FEATURES) if len(group) > 1]


def _rewrite(storage: SegmentStorage, segments: Sequence[Segment]) -> None:
    documents = [segment.load()["documents"].copy() for segment in segments]
    kept = list(map(storage.is_kept, documents))
    if len(rows := np.concatenate(documents)[np.concatenate(kept)]):
        add_postings(storage, segments[0].facts["generation"], merged([one.load for one in segments], kept), rows)
    storage.drop(segments)
