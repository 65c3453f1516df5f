"""Whole indexing, from the files to the last commit, with the CPU time of each stage and the share of cores busy.

It runs on the user's `pictures` and `video` if there are any, and otherwise on drawn media.
"""

import contextlib
import functools
import importlib.util
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from insearch.bench import plain_script
from insearch.bench.measure import Row, Settings
from insearch.bench.pictures import SIZE, drawn_picture, photos_in
from insearch.bench.weights import dinov2_weights
from insearch.errors import InputError, ModelError
from insearch.index import Index
from insearch.indexing.plan import Decoded, Media
from insearch.media.drawing import write_video
from insearch.media.picture import read_picture
from insearch.models.faces.loading import SFACE, YUNET
from insearch.models.files import fetch
from insearch.native.device import CPU, threads

SCRIPT = "PySceneDetect, cv2.SIFT, faiss, transformers, OpenCV's faces"
SHOT_FRAMES = 40
SMALL_SIDE = 256


def run(settings: Settings) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        trial, drawn = _Indexing(settings, folder), not (settings.pictures or settings.video)
        count = threads() * (3 if settings.quick or settings.device is not CPU else 30)
        if settings.device is not CPU or (drawn and not importlib.util.find_spec("av")):
            views = _views(count if settings.device is CPU else 256 if settings.quick else 4096)
            decoded = [Decoded(str(number), view) for number, view in enumerate(views)]
            yield trial.ours(f"{trial.title} on decoded keyframes of {SIZE[0]}x{SIZE[1]}", decoded)
        if settings.video:
            yield from trial.on_video(settings.video)
        elif drawn and importlib.util.find_spec("av"):
            write_video(folder / "drawn.mp4", _shots(min(count, 120)))
            yield from trial.on_video(folder / "drawn.mp4")
        elif drawn:
            yield Row("all channels on a video", "insearch", note="PyAV isn't installed")
        if drawn or settings.pictures:
            photos = photos_in(settings.pictures) or _saved(_views(4 * count), folder / "photos")
            yield from trial.on_photos(photos[: 4 * count] if settings.quick else photos, count)


class _Indexing:
    """Indexes media with whichever of the default channels can run on this machine."""

    def __init__(self, settings: Settings, folder: Path) -> None:
        self._device, self._folder = settings.device.name, folder
        self._weights, note = dinov2_weights(folder)
        self._options = {"scene.model": self._weights} if note else {}
        try:
            fetch(YUNET), fetch(SFACE)
            self._channels, self.title = ["words", "scene", "faces"], f"all channels{note}"
        except ModelError:
            self._channels, self.title = ["words", "scene"], f"words and scene{note} (no face models here)"
        self.ours("", [drawn_picture(0)])  # fills the cache of graphs

    def on_video(self, video: Path) -> Iterator[Row]:
        work = f"{self.title} on {video.name}, by keyframe"
        yield self.ours(work, [video])
        if lacking := [name for name in plain_script.NEEDS if not importlib.util.find_spec(name)]:
            yield Row(work, SCRIPT, note=f"needs {', '.join(lacking)}")
            return
        script = plain_script.PlainScript(self._weights, "faces" in self._channels, self._device, self._folder)
        with contextlib.closing(script):
            yield _row(work, SCRIPT, lambda: (script.index(video), {}))

    def on_photos(self, photos: Sequence[Path], small: int) -> Iterator[Row]:
        work = f"words on {len(photos):,} photos"
        yield self.ours(work, photos, ["words"])
        yield _row(work, "cv2.SIFT, only reading and describing", lambda: (plain_script.describe_photos(photos), {}))
        reduced = _saved(
            (read_picture(path, SMALL_SIDE).pixels for path in photos[: 2 * small]), self._folder / "small"
        )
        yield self.ours(f"{self.title} on {len(reduced):,} photos of {SMALL_SIDE} pixels", reduced)

    def ours(self, work: str, media: Sequence[Media], channels: Sequence[str] = ()) -> Row:
        """The time includes loading the models."""

        def index(folder: str) -> tuple[int, dict[str, float]]:
            options = {} if channels else self._options
            chosen = channels or self._channels
            report = Index.open(folder, create=True, device=self._device, channels=chosen, options=options).add(media)
            if report.missing:
                raise ModelError("; ".join(report.missing.values()))
            if not report.keyframes:
                raise InputError(f"{work}: {report.skipped[0].reason if report.skipped else 'there are no keyframes'}")
            return report.keyframes, report.stages

        with tempfile.TemporaryDirectory(dir=self._folder) as folder:
            return _row(work, "insearch", functools.partial(index, folder))


def _row(work: str, method: str, job: Callable[[], tuple[int, dict[str, float]]]) -> Row:
    """`job` returns its number of keyframes and the CPU seconds of its stages."""
    began, used = time.perf_counter(), time.process_time()
    count, stages = job()
    seconds, used = time.perf_counter() - began, time.process_time() - used
    times = ", ".join(f"{name} {1e3 * part / count:.1f}" for name, part in ({"all": used} | stages).items())
    busy = f"{used / seconds / threads():.0%} of cores busy"
    return Row(work, method, seconds, count, busy, note=f"CPU ms for each of {count:,} keyframes: {times}")


def _views(count: int) -> list[np.ndarray]:
    """Different windows on a few drawings, which take long to draw."""
    drawings = [drawn_picture(seed, (SIZE[0] + 256, SIZE[1] + 256)) for seed in range(min(count, 16))]
    corners = np.random.default_rng(0).integers(0, 256, (count, 2))
    return [drawings[k % 16][y : y + SIZE[1], x : x + SIZE[0]] for k, (x, y) in enumerate(corners)]


def _shots(count: int) -> Iterator[np.ndarray]:
    """The frames of `count` shots, each of which is a slow pan."""
    return (np.roll(view, step // 2, axis=1) for view in _views(count) for step in range(SHOT_FRAMES))


def _saved(pictures: Iterable[np.ndarray], folder: Path) -> list[Path]:
    folder.mkdir()
    for number, pixels in enumerate(pictures):
        Image.fromarray(pixels).save(folder / f"{number}.jpg", quality=90)
    return sorted(folder.iterdir())
