"""Shot detection beside PySceneDetect, on a drawn video with cuts, dissolves, fades, pans and flashes."""

import functools
import importlib.util
import itertools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from insearch.bench.measure import Row, Settings, timed
from insearch.media.drawing import write_video
from insearch.media.options import MediaOptions
from insearch.media.stream import detect_shots

Boundary = tuple[int, int]
"""The first frame after the old shot and the first frame of the new one, which at a cut are the same."""

TOLERANCE = 2
"""How many frames a boundary may lie from the true one."""
_WIDTH, _HEIGHT = 768, 432


def run(settings: Settings) -> Iterator[Row]:
    if importlib.util.find_spec("av") is None:
        yield Row("shot detection", "insearch", note="PyAV isn't installed")
        return
    with tempfile.TemporaryDirectory() as folder:
        video = Path(folder, "drawn.mp4")
        truth: list[Boundary] = []
        write_video(video, _edit(7 if settings.quick else 31, truth))
        yield from compare(video, truth, f"shot detection, {_WIDTH}x{_HEIGHT}", 1 if settings.quick else 3)


def compare(video: Path, truth: Sequence[Boundary], work: str, repeats: int) -> Iterator[Row]:
    """Our row and the peer's, for the whole job from the file to the list of shots."""
    frames = detect_shots(video, MediaOptions())[-1].last_frame + 1

    def row(method: str, detect: Callable[[Path], list[Boundary]]) -> Row:
        found: list[list[Boundary]] = []
        seconds = timed(lambda: found.append(detect(video)), repeats)
        return Row(work, method, seconds, frames, f"F1 {f1(found[0], truth):.3f}")

    yield row("insearch", _ours)
    for name in ("AdaptiveDetector", "ContentDetector"):
        if importlib.util.find_spec("scenedetect") is None:
            yield Row(work, f"PySceneDetect {name}", note="scenedetect isn't installed")
        else:
            yield row(f"PySceneDetect {name}", functools.partial(_peers, name))


def f1(found: Sequence[Boundary], truth: Sequence[Boundary]) -> float:
    """A boundary is right if it comes within `TOLERANCE` frames of a true one. Each is matched once."""
    unmatched = list(truth)
    for first, last in found:
        near = [true for true in unmatched if first <= true[1] + TOLERANCE and last >= true[0] - TOLERANCE]
        if near:
            unmatched.remove(near[0])
    return 2 * (len(truth) - len(unmatched)) / (len(found) + len(truth)) if found or truth else 1.0


def _ours(video: Path) -> list[Boundary]:
    return [(a.last_frame + 1, b.first_frame) for a, b in itertools.pairwise(detect_shots(video, MediaOptions()))]


def _peers(detector: str, video: Path) -> list[Boundary]:
    import scenedetect

    scenes = scenedetect.detect(str(video), getattr(scenedetect, detector)())
    return [(start.frame_num, start.frame_num) for start, _ in scenes[1:]]


def _edit(shots: int, truth: list[Boundary]) -> Iterator[np.ndarray]:
    """The frames of so many shots, joined in turn by a cut, a dissolve, a cut and a fade, which go into `truth`."""
    random = np.random.default_rng(0)
    number, old = 0, None
    for index in range(shots):
        new = _take(random)
        if old is not None:
            length = int(random.integers(10, 30)) if index % 2 == 0 else 0
            truth.append((number, number + length))
            for share in np.linspace(0, 1, length + 2)[1:-1]:
                weights = (1 - share, share) if index % 4 else (max(0, 1 - 2 * share), max(0, 2 * share - 1))
                yield cv2.addWeighted(next(old), weights[0], next(new), weights[1], 0)
            number += length
        length = int(random.integers(40, 80))
        for step, frame in enumerate(itertools.islice(new, length)):
            yield cv2.convertScaleAbs(frame, alpha=2, beta=60) if index % 3 == 1 and step == 20 else frame
        number, old = number + length, new


def _take(random: np.random.Generator) -> Iterator[np.ndarray]:
    """A pan over clouds of colour."""
    scene = np.full((_HEIGHT, 2 * _WIDTH, 3), random.uniform(70, 180, 3), np.float32)
    for cells in (3, 10, 30, 100):
        noise = random.normal(0, 22, (cells, 4 * cells, 1)) + random.normal(0, 8, (cells, 4 * cells, 3))
        scene += cv2.resize(noise.astype(np.float32), (2 * _WIDTH, _HEIGHT), interpolation=cv2.INTER_CUBIC)
    pixels, speed = scene.clip(0, 255).astype(np.uint8), random.uniform(0, 4)
    return (pixels[:, int(speed * step) :][:, :_WIDTH].copy() for step in itertools.count())
