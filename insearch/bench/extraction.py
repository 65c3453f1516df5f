"""Local features of 768x576 frames beside cv2.SIFT and pyhesaff, with as many features and on the same threads.

The quality is measured under known warps. Repeatability is the share of features, among those that stay in view,
that are found again within three pixels; the matching score is the share whose nearest descriptor is such a one.
"""

import functools
import importlib.util
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import cv2
import numpy as np

from insearch.bench.descriptors import root_sift
from insearch.bench.measure import Row, Settings, timed
from insearch.bench.pictures import SIZE, frames_for
from insearch.native.device import CPU, Device, threads
from insearch.native.features import Extractor, FeatureOptions, Features

COUNT = 1500
"""The features of a frame, for every method."""
TOLERANCE = 3
"""The distance in pixels within which a feature counts as found again."""

Extract = Callable[[Sequence[np.ndarray]], list[Features]]


@dataclass(frozen=True)
class Warp:
    """A known change of view and light. The linear map is taken about the picture's centre."""

    degrees: float = 0
    zoom: float = 1
    squeeze: float = 1
    blur: float = 0
    gamma: float = 1
    noise: float = 0

    def matrix(self, picture: np.ndarray) -> np.ndarray:
        """The 2x3 map from the picture's pixels to those of its warped copy."""
        cos, sin = math.cos(math.radians(self.degrees)), math.sin(math.radians(self.degrees))
        linear = self.zoom * np.array([[cos, -sin], [sin, cos]]) * [self.squeeze, 1]
        centre = (np.array(picture.shape[1::-1]) - 1) / 2
        return np.column_stack([linear, centre - linear @ centre])

    def apply(self, picture: np.ndarray) -> np.ndarray:
        height, width = picture.shape[:2]
        doubled = 2 * self.matrix(picture) + [0, 0, 0.5]  # drawn twice as large, so that shrinking doesn't alias
        large = cv2.warpAffine(picture, doubled, (2 * width, 2 * height), borderMode=cv2.BORDER_REPLICATE)
        warped: np.ndarray = cv2.resize(large, (width, height), interpolation=cv2.INTER_AREA).astype(np.float32)
        if self.blur:
            warped = cv2.GaussianBlur(warped, (0, 0), self.blur)
        lit = 255 * (warped / 255) ** self.gamma + np.random.default_rng(0).normal(0, self.noise, warped.shape)
        return lit.round().clip(0, 255).astype(np.uint8)


WARPS = {
    "rotation": Warp(degrees=35),
    "scale": Warp(zoom=0.55),
    "viewpoint": Warp(degrees=10, squeeze=0.55),
    "blur": Warp(zoom=0.95, blur=2),
    "gamma and noise": Warp(zoom=0.9, gamma=2.2, noise=5),
}


def agreement(before: Features, after: Features, warp: Warp, picture: np.ndarray) -> tuple[float, float]:
    """The repeatability and the matching score of a picture's features and those of its warped copy."""
    matrix = warp.matrix(picture)
    moved = before.frames[:, :2] @ matrix[:, :2].T + matrix[:, 2]
    in_view = ((moved >= 0) & (moved < picture.shape[1::-1])).all(1)
    if not in_view.any() or not len(after):
        return 0.0, 0.0
    x, y = moved[in_view].T
    near = np.hypot(x[:, None] - after.frames[:, 0], y[:, None] - after.frames[:, 1]) < TOLERANCE
    ours, theirs = before.descriptors[in_view].astype(np.float32), after.descriptors.astype(np.float32)
    nearest = ((theirs**2).sum(1) - 2 * ours @ theirs.T).argmin(1)
    return float(near.any(1).mean()), float(near[np.arange(len(near)), nearest].mean())


@dataclass
class _Frames:
    """The frames that every method is timed and scored on."""

    frames: list[np.ndarray]
    repeats: int
    views: list[tuple[int, Warp, np.ndarray]] = field(init=False)

    def __post_init__(self) -> None:
        pairs = zip(range(2 * len(WARPS)), itertools.cycle(WARPS.values()))
        self.views = [(i % len(self.frames), warp, warp.apply(self.frames[i % len(self.frames)])) for i, warp in pairs]

    def row(self, work: str, method: str, extract: Extract, copies: int = 1) -> Row:
        before, after = extract(self.frames), extract([view for _, _, view in self.views])
        scores = [agreement(before[i], f, warp, view) for (i, warp, view), f in zip(self.views, after, strict=True)]
        repeatability, matching = np.mean(scores, 0)
        batch = self.frames * copies
        return Row(
            work,
            method,
            timed(lambda: extract(batch), self.repeats),
            len(batch),
            f"repeatability {repeatability:.3f}, matching score {matching:.3f}",
            note=f"{np.mean([len(features) for features in before]):,.0f} features",
        )

    def ours(self, work: str, name: str, options: FeatureOptions, device: Device) -> Iterator[Row]:
        if device is not CPU:
            yield self.row(work, f"{name}, cuda", Extractor(options, device).extract, math.ceil(448 / len(self.frames)))
        yield self.row(work, f"{name}, cpu", Extractor(options, CPU).extract)


def run(settings: Settings) -> Iterator[Row]:
    count = threads() * math.ceil((2 if settings.quick else 16) / threads())
    trial = _Frames(frames_for(settings, count), 1 if settings.quick else 3)
    options = FeatureOptions(count=COUNT, affine=False, upright=False)
    frame = f"{SIZE[0]}x{SIZE[1]} frames, {COUNT:,} features"
    before = cv2.getNumThreads()
    try:
        cv2.setNumThreads(threads())
        yield from _latency(f"one of the {frame}", trial, options, settings.device)
        cv2.setNumThreads(1)  # a frame to each thread is the peers' best throughput
        with ThreadPoolExecutor(threads()) as pool:
            yield from trial.ours(frame, "insearch", options, settings.device)
            yield trial.row(frame, "cv2.SIFT", lambda pictures: list(pool.map(opencv_sift, pictures)))
            work = f"{frame}, affine shapes"
            yield from trial.ours(work, "insearch", replace(options, affine=True), settings.device)
            if importlib.util.find_spec("pyhesaff") is None:
                yield Row(work, "pyhesaff", note="pyhesaff isn't installed")
            else:
                hesaff = _Hesaff()
                yield trial.row(work, "pyhesaff", lambda pictures: list(pool.map(hesaff, pictures)))
    finally:
        cv2.setNumThreads(before)
    if not settings.quick:
        for name, variant in (
            ("Hessian", options),
            ("Hessian, colour SIFT", replace(options, descriptor="colour")),
            ("Harris-Laplace", replace(options, detector="harris")),
        ):
            yield from trial.ours(f"{frame}, other options", name, variant, settings.device)


def _latency(work: str, trial: _Frames, options: FeatureOptions, device: Device) -> Iterator[Row]:
    """A query's picture, with every thread free to work on it."""
    picture, repeats = trial.frames[0], 3 * trial.repeats
    for extractor in [Extractor(options, on) for on in dict.fromkeys([device, CPU])]:
        seconds = timed(functools.partial(extractor.extract, [picture]), repeats)
        yield Row(work, f"insearch, {extractor.device.name}", seconds)
    yield Row(work, "cv2.SIFT", timed(lambda: opencv_sift(picture), repeats))


def _peer_features(places: Any, descriptors: Any) -> Features:
    """A peer's output, with its descriptors made RootSIFT as ours are. Only the frames' centres are filled."""
    return Features(np.asarray(places, np.float32).reshape(-1, 2), root_sift(descriptors))


def opencv_sift(picture: np.ndarray) -> Features:
    """RootSIFT from OpenCV's strongest keypoints in an RGB picture."""
    keypoints, descriptors = cv2.SIFT.create(COUNT).detectAndCompute(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), None)
    return _peer_features(cv2.KeyPoint.convert(keypoints), descriptors)


class _Hesaff:
    """pyhesaff has a threshold and no count. The first call on a picture, which isn't timed, finds the threshold."""

    def __init__(self) -> None:
        self._thresholds: dict[int, float] = {}

    def __call__(self, picture: np.ndarray) -> Features:
        if id(picture) not in self._thresholds:
            threshold = 16 / 3
            for _ in range(3):
                threshold *= (max(len(self._extract(picture, threshold)), COUNT / 4) / COUNT) ** 0.7
            self._thresholds[id(picture)] = threshold
        return self._extract(picture, self._thresholds[id(picture)])

    @staticmethod
    def _extract(picture: np.ndarray, threshold: float) -> Features:
        import pyhesaff

        grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
        keypoints, descriptors = pyhesaff.detect_feats_in_image(grey, threshold=threshold, rotation_invariance=True)
        return _peer_features(keypoints[:, :2], descriptors)
