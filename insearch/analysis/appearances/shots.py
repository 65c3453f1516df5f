"""Which shots are read again for one kind of a query: those of its hits, and those that the target may go on into."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from insearch.analysis.appearances.finding import SECTION, ShotSearch, Stretch
from insearch.analysis.appearances.footage import Footage
from insearch.analysis.appearances.sought import Lead, Sought
from insearch.collection import Collection, Shot

REACH = 3.0
"""Seconds that are scanned on each side of a doubtful hit other than the best, and from the cut into a neighbour."""
LONGEST_TRANSITION = 5.0
"""A longer gap between two shots, in seconds, is something that a shot table leaves out."""
NEARBY = 2
"""A person is sought by their look in so many shots on each side of one that shows their face."""


def neighbour(collection: Collection, shot: Shot, direction: int) -> Shot | None:
    """The shot after this one in its video track, or with a `direction` of -1 the one before."""
    beside = (one for one in collection.around(shot.shot, 1) if one.video_track == shot.video_track)
    return next((one for one in beside if one.number == shot.number + direction), None)


def with_transition(collection: Collection, shot: Shot) -> Shot:
    """A dissolve lies in no shot, and the target may stay through it, so it is read with the shot before it."""
    following = neighbour(collection, shot, 1)
    if following is None or not 0 < _span(following)[0] - _span(shot)[1] < LONGEST_TRANSITION:
        return shot
    return dataclasses.replace(shot, end=following.start)


def _span(shot: Shot) -> tuple[float, float]:
    return shot.start or 0.0, shot.end or 0.0


def search_hit(sought: Sought, footage: Footage, shot: Shot, lead: Lead, is_best: bool) -> list[Stretch]:
    """The stretches of a hit's shot. All of it is read only once the target has been found, or is expected."""
    start, end = _span(shot)
    search, candidates = ShotSearch(sought, footage, start, end), []
    if (frame := footage.at(lead.time, end)) is not None:
        candidates = sought.at_hit(frame, lead)
    search.follow_best([one for one in candidates if one.proven or one.sighting.sureness >= sought.bars.sure])
    if not search.is_found():
        reach = SECTION / 2 if lead.confident or is_best else REACH
        search.follow_best(candidates + search.candidates(lead.time - reach, lead.time + reach), lead.confident)
    if search.is_found():
        search.scan()
    return search.stretches()


def search_beyond(
    sought: Sought,
    footage: Footage,
    origin: Shot,
    found: dict[str, list[Stretch]],
    collection: Collection,
    is_open: Callable[[Shot], bool],
) -> None:
    """Go on from the shot `origin` in both directions, for as long as the target is found, and add to `found`.

    Only a shot that `is_open` is read.
    """
    for direction in (1, -1):
        shot, misses = origin, 0
        while misses < (NEARBY if sought.proof == "face" else 1):
            following = neighbour(collection, shot, direction)
            if following is None or not is_open(following):
                break
            last = found.get(shot.shot, [])[::direction][-1:]
            hints = [one.points[::direction][-1].box for one in last]
            shot = with_transition(collection, following)
            stretches = _search_neighbour(sought, footage, shot, direction, hints)
            if any(one.confident for one in stretches):
                found[shot.shot] = stretches
            # A look alone doesn't lead further than NEARBY shots from a face.
            misses = 0 if any(one.confident and one.confirmed_by == sought.proof for one in stretches) else misses + 1


def _search_neighbour(
    sought: Sought, footage: Footage, shot: Shot, direction: int, hints: Sequence[np.ndarray]
) -> list[Stretch]:
    start, end = _span(shot)
    search = ShotSearch(sought, footage, start, end)
    edge = footage.forwards(start, end, 0) if direction > 0 else footage.backwards(start, end, 0)
    with contextlib.closing(edge):
        if (frame := next(edge, None)) is not None:
            search.follow_best(sought.candidates(frame, hints))
    if not search.is_found():
        search.follow_best(search.candidates(*((start, start + REACH) if direction > 0 else (end - REACH, end))))
    if search.is_found():
        search.scan()
    return search.stretches()
