"""Keyframes: as few frames of a take as show everything that stays on screen for a while.

1. The sharpest frame of each quarter of `min_seconds` is a candidate.
2. A take is a run of views. A view lasts while its keyframe shows all that the candidates do.
3. In a take of ordinary length, the views are grouped as in the 2013 paper: a 100x100 grey picture, 64 DCT
   coefficients, and single-link clustering into at most three. Each cluster gives one keyframe, and its other members
   stay only if they show something more. In a long take, each view is a shot.
"""

import collections
import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from insearch.media.options import MediaOptions
from insearch.media.shots import novelty
from insearch.media.shots.frame import Frame, Sample, is_blank, kernels

_JUMP = 4.0  # grey levels of mean difference from which a step may be a cut or a flash
_PAN = 0.3  # the share of the picture that a moving camera brings in between keyframes
_MARGIN = 0.1  # the share that needs a keyframe once the camera stops
_SHARPER = 1.3  # how many times as sharp a frame must be to replace a keyframe that shows the same
_CLUSTERS = 3  # the most in a take, as in the 2013 paper
_LINK = 8.0  # grey levels, root mean square, within which two pictures are linked
_LARGE = 0.25  # the share of the picture that must be new for a brief shot to get a fourth keyframe
_HISTORY = 8  # how many candidates tell how much each place usually changes


def choose_candidates(frames: Iterable[Frame], options: MediaOptions) -> Iterator[Frame]:
    """Gives the sharpest frame of each short stretch a `sample`, and drops the pixels of the others.

    A stretch also ends at a frame marked `cut` and at a sudden change, so that the shortest shot has a candidate.
    """
    period = options.min_seconds / 4
    stretch: list[Frame] = []
    best, sharpness = None, 0.0
    steps = collections.deque([0.0], maxlen=3)
    for frame in frames:
        if stretch:
            step = kernels.difference(stretch[-1].thumbnail, frame.thumbnail)
            jump = step > _JUMP and step > 1.5 * max(steps)
            steps.append(min(step, 1.5 * max(steps) + _JUMP))  # so that one cut doesn't hide the next
            due = frame.time // period != stretch[0].time // period or frame.end - frame.time >= period
            if frame.cut or jump or due or len(stretch) > 1000:
                yield from _close_stretch(stretch, best, sharpness)
                stretch, best = [], None
        stretch.append(frame)
        assert frame.pixels is not None
        measured = kernels.sharpness(frame.pixels.planes()[0], frame.pixels.bits)
        loser: Frame | None = frame
        if (best is None or measured > sharpness) and not is_blank(frame.thumbnail):
            loser, best, sharpness = best, frame, measured
        if loser is not None:
            loser.pixels = None
    yield from _close_stretch(stretch, best, sharpness)


def _close_stretch(stretch: list[Frame], best: Frame | None, sharpness: float) -> list[Frame]:
    if best is not None and best.pixels is not None:
        best.sample = Sample(stretch[0].number, stretch[0].time, stretch[-1].end, sharpness)
        best.pixels.compact()
    return stretch


class Candidate:
    """A frame that may become a keyframe, with the small copy (`detail`) by which it is compared."""

    def __init__(self, frame: Frame) -> None:
        assert frame.pixels is not None and frame.sample is not None
        self.number, self.time, self.pixels, self.sample = frame.number, frame.time, frame.pixels, frame.sample
        self.seconds = self.sample.end - self.sample.start
        planes = kernels.shrink(self.pixels.planes(), self.pixels.bits, novelty.WIDTH, novelty.HEIGHT)
        self.detail = cv2.GaussianBlur(cv2.merge(list(planes)), (3, 3), 0)
        self.restless: np.ndarray | float = 0.0  # how much each place usually changes, as leaves and waves do
        self.noise, self.novelty = novelty.NOISE, 0.0  # a novelty over 1 means that it shows something new

    @functools.cached_property
    def signature(self) -> np.ndarray:
        """The 64 lowest frequencies, at a standard exposure, scaled so that distances are in grey levels."""
        grey = cv2.resize(self.detail[..., 0], (100, 100), interpolation=cv2.INTER_AREA)
        return cv2.dct((grey - grey.mean()) * (50 / (grey.std() + 1)))[:8, :8].ravel() / 100


@dataclass
class View:
    """A stretch of a take, all of which its keyframe `key` shows."""

    key: Candidate
    first_frame: int
    start: float


class ViewFinder:
    """Divides the candidates of one take into views, as they come."""

    def __init__(self, options: MediaOptions) -> None:
        self._compare = novelty.Comparer(options.min_area)
        # A change must last three stretches to start a view. So many fit into any span of `min_seconds`.
        self._least_seconds = 0.65 * options.min_seconds
        self._view: View | None = None
        self._waiting: list[Candidate] = []  # the latest candidates, which all differ from the view's key
        self._outside = 0.0
        self._recent: collections.deque[np.ndarray] = collections.deque(maxlen=_HISTORY + 1)
        self._steps: collections.deque[np.ndarray | None] = collections.deque(maxlen=_HISTORY + 1)

    def add(self, candidate: Candidate) -> list[View]:
        """The views that this candidate brings to an end."""
        self._recent.append(candidate.detail)
        self._steps.append(None)
        candidate.noise = novelty.noise_level(self._recent, candidate.pixels.planes()[0], candidate.sample.sharpness)
        ended = []
        if self._view is None or self._is_novel(candidate, self._view):
            held_long = candidate.seconds >= self._least_seconds
            if held_long:
                ended += self._resolve_waiting()
            self._waiting.append(candidate)
            if held_long or self._waited() >= self._least_seconds:
                ended += self._start_view()
        else:
            ended += self._resolve_waiting()
            if ended:
                self._waiting.append(candidate)
        return ended

    def finish(self) -> list[View]:
        ended = self._start_view() if self._waiting and self._view is None else self._resolve_waiting()
        return ended if self._view is None else [*ended, self._view]

    def thin(self, views: list[View], brief: bool) -> list[View]:
        """The sharpest view of each cluster, and the others that show something more, in order of time.

        In a `brief` shot of edited video, where captions and gestures never rest, only something large gets a fourth
        keyframe.
        """
        if len(views) < 2:
            return views
        signatures = np.array([view.key.signature for view in views])
        distances = np.linalg.norm(signatures[:, None] - signatures, axis=2)
        clusters = single_link(distances, _LINK, _CLUSTERS)
        members = [np.flatnonzero(clusters == cluster).tolist() for cluster in np.unique(clusters)]
        kept = [max(cluster, key=lambda k: views[k].key.sample.sharpness) for cluster in members]
        for index in sorted(set(range(len(views))) - set(kept), key=lambda k: -views[k].key.novelty):
            nearest = sorted(kept, key=distances[index].__getitem__)[:3]
            coarse = brief and len(kept) >= _CLUSTERS
            if not any(self._shows(views[k].key, views[index].key, coarse) for k in nearest):
                kept.append(index)
        return [views[k] for k in sorted(kept)]

    def _shows(self, key: Candidate, other: Candidate, coarse: bool) -> bool:
        difference = self._compare(key.detail, other.detail, min(key.noise, other.noise))
        if coarse:
            return difference.area() <= _LARGE
        return difference.outside <= _MARGIN and difference.strength(other.restless) <= 1

    def _is_novel(self, candidate: Candidate, view: View) -> bool:
        """Whether it shows more than the view's key. If it shows the same and is much sharper, it becomes the key."""
        difference = self._compare(view.key.detail, candidate.detail, candidate.noise)
        if difference.strength() > 1:
            candidate.restless = self._restlessness()
        candidate.novelty = difference.strength(candidate.restless)
        stopped = difference.outside < self._outside + 0.01
        self._outside = difference.outside
        if candidate.novelty > 1 or difference.outside > (_MARGIN if stopped else _PAN):
            return True
        sharper = candidate.sample.sharpness > _SHARPER * view.key.sample.sharpness
        if (
            sharper
            and not self._waiting
            and difference.outside < _MARGIN / 2
            and candidate.seconds > self._least_seconds / 4
        ):
            view.key = candidate
        return False

    def _restlessness(self) -> np.ndarray | float:
        """How much each place changes from one candidate to the next, both usually and just now."""
        for k in range(1, len(self._recent)):
            if self._steps[k] is None:
                self._steps[k] = self._compare(self._recent[k - 1], self._recent[k]).residual
        steps = [step for step in self._steps if step is not None]
        if len(steps) < 2:
            return 0.0
        return np.minimum(steps[-1], np.sort(steps, axis=0)[(len(steps) - 1) // 2])

    def _waited(self) -> float:
        return sum(candidate.seconds for candidate in self._waiting)

    def _resolve_waiting(self) -> list[View]:
        """Decides on the waiting candidates early. They get a view if they lasted most of the required time."""
        if self._waited() >= 0.6 * self._least_seconds:
            return self._start_view()
        self._waiting = []
        return []

    def _start_view(self) -> list[View]:
        waiting, before = self._waiting, self._view
        most_novelty = max(candidate.novelty for candidate in waiting) or 1.0

        def merit(index: int) -> float:
            candidate = waiting[index]
            lasting = min(1.0, 4 * candidate.seconds / self._least_seconds)  # so that a flash isn't chosen
            return candidate.sample.sharpness * lasting * (1 + candidate.novelty / most_novelty) * (4 + index)

        chosen = max(range(len(waiting)), key=merit)
        first = waiting[0].sample
        self._view = view = View(waiting[chosen], first.first_frame, first.start)
        self._outside, self._waiting = 0.0, []
        self._waiting = [candidate for candidate in waiting[chosen + 1 :] if self._is_novel(candidate, view)]
        return [] if before is None else [before]


def single_link(distances: np.ndarray, threshold: float, most: int) -> np.ndarray:
    """A cluster for each point: the nearest clusters merge while they are within `threshold` or more than `most`."""
    clusters = np.arange(len(distances))
    count = len(distances)
    first, second = np.triu_indices(count, 1)
    for pair in np.argsort(distances[first, second], kind="stable"):
        a, b = first[pair], second[pair]
        if distances[a, b] > threshold and count <= most:
            break
        if clusters[a] != clusters[b]:
            clusters[clusters == clusters[b]] = clusters[a]
            count -= 1
    return clusters
