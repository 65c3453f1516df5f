"""From marked frames to shots with their keyframes."""

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

from insearch.media.events import Damage, Event, Keyframe, Shot
from insearch.media.options import MediaOptions
from insearch.media.shots.boundaries import keep_long_effects, mark_boundaries, takes
from insearch.media.shots.frame import Frame
from insearch.media.shots.keyframes import Candidate, View, ViewFinder, choose_candidates
from insearch.media.shots.parts import PartFilter
from insearch.media.shots.table import Span

_BRIEF = 15.0  # seconds up to which a shot between cuts is about one thing

Relay = Callable[[Iterator[Frame]], Iterator[Frame]]
"""Passes frames from one stage to the next. No stage changes what an earlier one reads, so each may have a thread."""


def by_detection(
    frames: Iterable[Frame], options: MediaOptions, relay: Relay, part_filter: PartFilter
) -> Iterator[Event]:
    """The keyframes and shots between the boundaries that are detected in the frames."""
    numbers = itertools.count()
    candidates = relay(choose_candidates(frames, options))
    marked = relay(keep_long_effects(mark_boundaries(candidates, options), options.min_seconds))
    take, edited = None, False
    for run in takes(part_filter.admit(marked, lambda frame: frame, _begins_take)):
        if take is not None:
            edited = True
            yield from take.finish(edited)
        take = _Take(numbers, options)
        for frame in run:
            yield from take.add(frame)
    if take is not None:
        yield from take.finish(edited or part_filter.has_neighbours())


def _begins_take(before: Frame, frame: Frame) -> bool:
    return not frame.gradual and (frame.cut or before.gradual)


def by_table(
    frames: Iterable[Frame], spans: Sequence[Span], options: MediaOptions, relay: Relay, part_filter: PartFilter
) -> Iterator[Event]:
    """The keyframes and shots of a shot table's `spans`, which may overlap."""
    numbers = itertools.count()
    current: dict[Span, _Take] = {}
    held: collections.deque[list[Span]] = collections.deque()
    found = set()
    placed = ((one, held.popleft()) for one in relay(choose_candidates(_mark_spans(frames, spans, held), options)))
    for frame, holders in part_filter.admit(placed, lambda pair: pair[0], _begins_spans):
        for span in [span for span in current if span not in holders]:
            yield from current.pop(span).finish()
        for span in holders:
            if span not in current:
                found.add(span)
                current[span] = _Take(numbers, options, span)
            yield from current[span].add(frame)
    for take in current.values():
        yield from take.finish()
    if missing := [span.name for span in spans if span not in found and part_filter.holds((span.start + span.end) / 2)]:
        yield Damage(f"the video has no frames for {len(missing)} of the table's shots, the first being {missing[0]}")


def _begins_spans(before: tuple[Frame, list[Span]], now: tuple[Frame, list[Span]]) -> bool:
    return now[0].cut and set(before[1]).isdisjoint(now[1])


def _mark_spans(frames: Iterable[Frame], spans: Sequence[Span], held: collections.deque[list[Span]]) -> Iterator[Frame]:
    """Appends to `held` the spans of each frame, and marks a cut wherever they change."""
    coming = sorted(spans, key=lambda span: span.start, reverse=True)
    begun: list[Span] = []
    before: list[Span] = []
    for frame in frames:
        while coming and coming[-1].start < frame.end:
            begun.append(coming.pop())
        begun = [span for span in begun if span.end > frame.time]
        holders = [span for span in begun if span.holds(frame.time, frame.end)]
        frame.cut, before = holders != before, holders
        held.append(holders)
        yield frame


class _Take:
    """The frames between two boundaries. It holds its views back until it knows whether it is one shot or several."""

    def __init__(self, numbers: Iterator[int], options: MediaOptions, span: Span | None = None) -> None:
        self._numbers, self._span, self._long_take = numbers, span, options.long_take
        self._number = next(numbers)
        self._finder = ViewFinder(options)
        self._views: list[View] = []
        self._first: tuple[int, float] | None = None
        self._began, self._last_frame, self._end = 0.0, 0, 0.0
        self._has_keyframe = False

    def add(self, frame: Frame) -> Iterator[Event]:
        if self._first is None:
            self._first, self._began = (frame.number, frame.time), frame.time
        self._last_frame, self._end = frame.number, frame.end
        if frame.sample is not None:
            self._views += self._finder.add(Candidate(frame))
            if self._is_long():
                yield from self._release()

    def finish(self, edited: bool = True) -> Iterator[Event]:
        self._views += self._finder.finish()
        if not self._is_long():
            self._views = self._finder.thin(self._views, edited and self._end - self._began <= _BRIEF)
        yield from self._release()
        yield self._shot(self._last_frame, self._end)

    def _is_long(self) -> bool:
        return self._end - self._began > self._long_take

    def _release(self) -> Iterator[Event]:
        while self._views:
            view = self._views.pop(0)
            if self._has_keyframe and self._span is None and self._is_long():
                yield self._shot(view.first_frame - 1, view.start)
                self._number, self._first = next(self._numbers), (view.first_frame, view.start)
            self._has_keyframe = True
            time = view.key.time if self._span is None else max(view.key.time, self._span.start)
            yield Keyframe(self._number, view.key.number, time, view.key.pixels.picture())

    def _shot(self, last_frame: int, end: float) -> Shot:
        assert self._first is not None
        first_frame, start = self._first
        name = None
        if self._span is not None:  # one frame of a still screen may outlast the span
            name, start, end = self._span.name, max(start, self._span.start), min(end, self._span.end)
        return Shot(self._number, first_frame, last_frame, start, end, f"#{first_frame}", name)
