"""The copies that have been found so far. Pieces of one copy are joined, and each pair of stretches is listed once."""

import collections
from dataclasses import replace
from typing import NamedTuple, Self

from insearch.analysis.copies.copy import Copy
from insearch.media.events import video_track_of
from insearch.store.reader import ShotRecord

GAP, SLACK = 1.0, 0.3
"""In seconds: the longest gap between two pieces of one copy, and how far the second may lie off the first's line."""
ESTIMATED_GAP, ESTIMATED_SLACK = 5.0, 2.5
"""The same for estimates, since keyframes are seconds apart."""


class Track(NamedTuple):
    """A photo or a video track. `name` is empty if it isn't taken from the index."""

    path: str
    name: str = ""
    video_track: int = 0

    @classmethod
    def of(cls, record: ShotRecord) -> Self:
        return cls(record.file, record.file_name, video_track_of(record.shot))


class Stretch(NamedTuple):
    """From `start` to `end` seconds of a track. In a photo, both are 0."""

    track: Track
    start: float
    end: float

    def meets(self, other: "Stretch", margin: float = 0) -> bool:
        return self.track == other.track and max(self.start, other.start) <= min(self.end, other.end) + margin

    def union(self, other: "Stretch") -> "Stretch":
        return Stretch(self.track, min(self.start, other.start), max(self.end, other.end))

    @property
    def seconds(self) -> float:
        return self.end - self.start

    def times(self) -> tuple[float | None, float | None]:
        return (round(self.start, 3), round(self.end, 3)) if self.seconds else (None, None)


class Piece(NamedTuple):
    """A copy, or a part of one."""

    query: Stretch
    source: Stretch
    mirrored: bool
    score: float
    exact: bool

    @property
    def speed(self) -> float:
        return self.source.seconds / self.query.seconds if self.source.seconds and self.query.seconds else 1

    def swapped(self) -> "Piece":
        return self._replace(query=self.source, source=self.query)

    def continues(self, other: "Piece") -> bool:
        gap, slack = (GAP, SLACK) if self.exact else (ESTIMATED_GAP, ESTIMATED_SLACK)
        if self.mirrored != other.mirrored or not self.query.meets(other.query, gap):
            return False
        if not self.source.meets(other.source, 2 * gap):
            return False
        junction = (max(self.query.start, other.query.start) + min(self.query.end, other.query.end)) / 2
        ours, theirs = (one.source.start + one.speed * (junction - one.query.start) for one in (self, other))
        return not (self.source.seconds and self.query.seconds) or abs(ours - theirs) <= slack

    def joined(self, other: "Piece") -> "Piece":
        """An estimate keeps the offset of the better piece, whose keyframe is the nearer to its sample's moment."""
        best = max(self, other, key=lambda one: one.score)
        query, source = self.query.union(other.query), self.source.union(other.source)
        if not self.exact and query.seconds and source.seconds:
            offset = best.source.start - best.query.start
            query = query._replace(start=max(query.start, -offset))
            source = Stretch(source.track, query.start + offset, query.end + offset)
        return best._replace(query=query, source=source)

    def repeats(self, other: "Piece") -> bool:
        """Whether both explain much the same part of the query by the same part of the source.

        Estimates can't tell the parts of a video apart, so for them any two parts count as the same.
        """
        shortest = min(self.query.seconds, other.query.seconds)
        return self.query.meets(other.query, -shortest / 2) and (not self.exact or self.source.meets(other.source))

    def to_copy(self) -> Copy:
        ours, theirs = self.query.track, self.source.track
        copy = Copy(
            ours.path, *self.query.times(), theirs.path, *self.source.times(), self.mirrored, round(self.score, 3)
        )
        copy = replace(copy, name=theirs.name, video_track=theirs.video_track, exact=self.exact)
        speed = round(self.speed, 2) if self.exact else 1.0
        return replace(copy, query_name=ours.name, query_video_track=ours.video_track, speed=float(speed))


class Ledger:
    def __init__(self) -> None:
        self._pieces: dict[frozenset[Track], list[Piece]] = collections.defaultdict(list)

    def add(self, piece: Piece) -> None:
        pieces, kept = self._pieces[frozenset((piece.query.track, piece.source.track))], []
        for known in pieces:
            same = next((one for one in (piece, piece.swapped()) if one.continues(known) or one.repeats(known)), None)
            if same is None:
                kept.append(known)
            elif same.continues(known):
                piece = same.joined(known)
            else:
                piece = max(known, same, key=lambda one: (one.query.seconds * one.score, one.score))
        pieces[:] = [*kept, piece]

    def between(self, query: Track, source: Track) -> list[Piece]:
        """The pieces that join two tracks, each both ways round."""
        return [one for piece in self._pieces.get(frozenset((query, source)), ()) for one in (piece, piece.swapped())]

    def copies(self) -> list[Copy]:
        """Within the archive, the stretch that is first by path and time is taken as the query."""
        pieces = (piece for some in self._pieces.values() for piece in some)
        return [
            one.to_copy() for one in sorted(min(one, one.swapped()) if one.query.track.name else one for one in pieces)
        ]
