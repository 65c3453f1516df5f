"""Which segments to merge: small ones of about one size, so that each row is rewritten only a few times."""

import collections
import math
from collections.abc import Iterable

from insearch.store.segments import Segment

MERGE_FACTOR = 4
"""The ratio between the sizes of one tier and the next, and so the number of segments that make a tier due."""


def full_tiers(segments: Iterable[Segment], size: str, capacity: int) -> list[list[Segment]]:
    """The groups that are due. `size` names the fact that counts a segment's rows; one over half full is left alone."""
    tiers = collections.defaultdict(list)
    for segment in segments:
        if segment.facts[size] <= capacity // 2:
            tiers[int(math.log(max(segment.facts[size], 1), MERGE_FACTOR))].append(segment)
    return [tier for tier in tiers.values() if len(tier) >= MERGE_FACTOR]
