"""From the hits of a search to the stretches in which its target is on screen."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from insearch.analysis.appearances.appearance import Appearance, TrackPoint, intersection, joined
from insearch.analysis.appearances.finding import Stretch
from insearch.analysis.appearances.footage import Footage
from insearch.analysis.appearances.person import KnownFace, Person
from insearch.analysis.appearances.shots import search_beyond, search_hit, with_transition
from insearch.analysis.appearances.sought import Lead, Sought
from insearch.analysis.appearances.views import Viewer
from insearch.analysis.people.library import People
from insearch.channel_set import ChannelSet
from insearch.channels.base import Clause
from insearch.channels.faces.channel import FacesChannel
from insearch.channels.faces.odds import blend
from insearch.channels.scene.channel import SceneChannel
from insearch.channels.target import Target
from insearch.collection import Collection, Shot
from insearch.common.progress import Progress
from insearch.errors import InputError, MediaError, ModelError, NoFeaturesError
from insearch.models.faces.embedding import Views
from insearch.search.query import KINDS, NAMED, WORDS, Query
from insearch.search.ranking import Hit
from insearch.search.verdict import CONFIDENT
from insearch.store.reader import reading

log = logging.getLogger(__name__)

FOLLOWED = ("object", "person")
"""The kinds that move within a shot. Any other kind holds for the whole of a shot."""
WORTH_A_LOOK = 0.1
"""The least probability of a hit whose video is read again. The best hit's always is."""
STAGE = "following"


class Appearances(list[Appearance]):
    """A list of appearances: the file with the best hit comes first, and each file's are in order of time.

    `hits` are the search's, with the verdicts that following has changed, and `warnings` include the search's.
    """

    def __init__(self, appearances: Iterable[Appearance], hits: Sequence[Hit], warnings: Sequence[str] = ()) -> None:
        super().__init__(appearances)
        self.hits, self.warnings = list(hits), list(warnings)

    @property
    def seconds(self) -> float:
        """The screen time: how long the confident appearances last in all."""
        return round(sum(one.seconds for one in self if one.confident), 3)

    def to_json(self) -> dict[str, Any]:
        hits, appearances = [hit.to_json() for hit in self.hits], [one.to_json() for one in self]
        return {"hits": hits, "appearances": appearances, "seconds": self.seconds}


@dataclasses.dataclass
class AppearanceSearch:
    """One call of `Index.appearances`. `search` is `Index.search`."""

    folder: Path
    channels: ChannelSet
    search: Callable[..., Sequence[Hit]]
    query: Query
    hits: Sequence[Hit]
    progress: Progress

    def __post_init__(self) -> None:
        self.collection = Collection(self.folder)
        self._warnings: list[str] = list(getattr(self.hits, "warnings", ()))
        self._clauses = self.query.clauses()
        self._named = self._clauses.pop(NAMED, [])
        if len(self._named) > 1:
            raise InputError("appearances follow one person at a time, so they take only one name")
        if self._named:
            self._clauses.setdefault("person", [])
        self._kinds = [kind for kind in FOLLOWED if kind in self._clauses]
        self._found: dict[str, list[Appearance]] = {}
        """By shot, for the shots that have been read."""
        self._hits = {hit.shot: hit for hit in self.hits}
        self._sought: dict[str, Callable[[], Sought]] = {}

    def run(self) -> Appearances:
        likely = [hit for rank, hit in enumerate(self.hits) if hit.probability >= WORTH_A_LOOK or rank == 0]
        videos = [hit for hit in likely if hit.start is not None and self._kinds and self._may_show(hit.shot)]
        lengths = [(hit.end or 0) - (hit.start or 0) for hit in videos]
        for number, hit in enumerate(videos):
            self.progress(STAGE, (done := sum(lengths[:number])) / sum(lengths))
            if not any(one.confident for one in self._found.get(hit.shot, ())):
                self._read(hit, _Gauge(self.progress, done, lengths[number], sum(lengths)))
        if videos:
            self.progress(STAGE, 1)
        found = [one for own in self._found.values() for one in own]
        found += [_whole_shot(hit) for hit in self.hits if hit.confident and hit.shot not in self._found]
        ranks = {hit.name: rank for rank, hit in reversed(list(enumerate(self.hits)))}
        found.sort(key=lambda one: ranks[one.name])
        return Appearances(joined(found), [self._revised(hit) for hit in self.hits], self._warnings)

    def _read(self, hit: Hit, gauge: Callable[[float], None]) -> None:
        try:
            footage = Footage(self.collection.media(hit.name), hit.video_track, gauge)
            shot = with_transition(self.collection, self.collection.shot(hit.shot))
            sought = {kind: self._target(kind) for kind in self._kinds}
            by_kind = [
                {shot.shot: search_hit(sought[kind], footage, shot, self._lead(kind, hit), hit is self.hits[0])}
                for kind in self._kinds
            ]
            # Nothing tells whether a place or a concept still holds in a shot that isn't a hit.
            if all(kind in FOLLOWED or KINDS[kind].takes == WORDS for kind in self._clauses):
                for kind, found in zip(self._kinds, by_kind, strict=True):
                    if any(one.confident for one in found[shot.shot]):
                        search_beyond(sought[kind], footage, shot, found, self.collection, self._is_open)
        except MediaError as error:
            self._warn(f"the whole of each shot is given where a video can't be read again: {error}")
            return
        for id in by_kind[0]:
            own = ([self._appearance(hit, id, one) for one in found.get(id, ())] for found in by_kind)
            self._found[id] = functools.reduce(intersection, own)
        if hit.shot in self.query.right and not any(one.confident for one in self._found[hit.shot]):
            self._found[hit.shot] = [_whole_shot(hit)]  # the user has seen what couldn't be followed

    def _may_show(self, shot: str) -> bool:
        """A shot that was marked wrong doesn't, nor a look-alike: one that is unlikely though its geometry matches."""
        hit = self._hits.get(shot)
        if hit and hit.probability < 0.5 and hit.evidence.get("object", {}).get("words", {}).get("confident"):
            return False
        return shot not in self.query.wrong

    def _is_open(self, shot: Shot) -> bool:
        """Whether a neighbouring shot is to be read. A confident hit gets its own turn."""
        if not self._may_show(shot.shot) or (shot.shot in self._hits and self._hits[shot.shot].confident):
            return False
        return not any(one.confident for one in self._found.get(shot.shot, ()))

    def _lead(self, kind: str, hit: Hit) -> Lead:
        """A hit has the box of only one kind, so beside another the kind is searched for alone in the hit's file."""
        own: Hit | None = hit
        if sum(KINDS[other].takes != WORDS for other in self._clauses) > 1:
            own = self._alone(kind, hit.file).get(hit.shot)
        if own is None or own.time is None:
            return Lead(hit.time or 0, None, False, False)
        evidence = own.evidence.get(kind, {})
        is_verified = any(evidence.get(channel, {}).get("confident") for channel in ("words", "faces"))
        return Lead(own.time, own.box, own.confident, own.confident and is_verified)

    @functools.cached_property
    def _alone(self) -> Callable[[str, str], Mapping[str, Hit]]:
        @functools.cache
        def search(kind: str, file: str) -> Mapping[str, Hit]:
            top = self.collection.file(file).shots
            alone = {kind: self._clauses[kind], NAMED: self._named if kind == "person" else []}
            return {hit.shot: hit for hit in self.search(**alone, within=file, top=top)}

        return search

    def _appearance(self, hit: Hit, shot: str, stretch: Stretch) -> Appearance:
        """A stretch of a shot in the file of `hit`. It is confident only if the kinds that aren't followed are."""
        others = [kind for kind in self._clauses if kind not in FOLLOWED and KINDS[kind].takes != WORDS]
        holds = hit.confident or all(self._lead(kind, hit).confident for kind in others)
        track = [TrackPoint(round(point.start, 6), np.rint(point.box).astype(int).tolist()) for point in stretch.points]
        return dataclasses.replace(
            _whole_shot(hit),
            start=round(stretch.start, 6),
            end=round(stretch.end, 6),
            confident=stretch.confident and holds,
            track=track,
            confirmed_by=stretch.confirmed_by,
            shots=[shot],
        )

    def _revised(self, hit: Hit) -> Hit:
        """A hit that following has lifted or dropped has a probability just on that side of the bar."""
        if hit.shot not in self._found:
            return hit
        if (confident := any(one.confident for one in self._found[hit.shot])) == hit.confident:
            return hit
        return dataclasses.replace(hit, confident=confident, probability=CONFIDENT if confident else CONFIDENT - 0.01)

    def _target(self, kind: str) -> Sought:
        """An object's look is carried from hit to hit, and a person's begins afresh."""
        if kind not in self._sought:
            max_side = self.channels.sections["media"].max_side
            examples = [example.read(max_side) for example in self._clauses[kind]]
            if kind == "person" and (face := self._known_face(examples)) is not None:
                self._sought[kind] = functools.partial(Person, self._viewer, face)
            else:
                if not (usable := [one for targets in examples for one in targets if one.has_detail()]):
                    raise NoFeaturesError(examples[0][0].plain())
                sought = Sought(self._viewer, usable)
                self._sought[kind] = lambda: sought
        return self._sought[kind]()

    def _known_face(self, examples: Sequence[Sequence[Target]]) -> KnownFace | None:
        if type(channel := self.channels.chosen.get("faces")) is not FacesChannel:
            self._warn("without the default faces channel, a person is followed only where they look as in an example")
            return None
        views = [one for targets in examples for one in channel.prepare(Clause("person", targets, warn=self._warn))]
        if self._named:
            views += People(self.folder, channel).known_as(self._named)[0].looks
        with reading(self.folder) as reader:
            gallery = channel.store.open(reader.storage("faces"), reader.settings()["commit"])
            return KnownFace(channel, gallery, *blend(*gallery.centred(Views.join(views))))

    @functools.cached_property
    def _viewer(self) -> Viewer:
        reason = "this search has no scene channel"
        if isinstance(channel := self.channels.chosen.get("scene"), SceneChannel):
            try:
                return Viewer(channel.backbone)
            except ModelError as error:
                reason = error.cause
        self._warn(f"the target is followed by its colours and edges alone, which is less accurate: {reason}")
        return Viewer(None)

    def _warn(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.append(message)
            log.warning("%s", message)


@dataclasses.dataclass
class _Gauge:
    """Reports progress within one hit, by the share of its seconds in which a frame has been read."""

    progress: Progress
    before: float
    length: float
    total: float
    seconds: set[int] = dataclasses.field(default_factory=set)

    def __call__(self, time: float) -> None:
        self.seconds.add(int(time))
        self.progress(STAGE, (self.before + min(len(self.seconds) - 1, self.length)) / self.total)


def _whole_shot(hit: Hit) -> Appearance:
    """What stands for a hit in which nothing is followed."""
    track = [TrackPoint(hit.time, hit.box)] if hit.box else []
    return Appearance(
        hit.file, hit.start, hit.end, hit.confident, track, "shot", [hit.shot], hit.size, hit.name, hit.video_track
    )
