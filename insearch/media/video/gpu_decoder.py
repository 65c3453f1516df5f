"""Video that the GPU decodes (NVDEC), with the CPU's decoder as a check and a stand-by.

FFmpeg parses the container and the headers on the CPU, and so notices damage there. The slices go to NVDEC unread,
and FFmpeg never asks for their decoding status, so the GPU conceals damage inside a slice without any report.
"""

import contextlib
import itertools
import logging
from collections.abc import Iterator

import numpy as np

from insearch.media.picture import describe
from insearch.media.shots.frame import Shown
from insearch.media.video.decoder import Video

log = logging.getLogger(__name__)

CODECS = ("h264", "hevc", "vp8", "vp9")
"""The codecs whose standards define every pixel. Those of MPEG-2, MPEG-4 and JPEG leave the rounding to the decoder."""
LEAST_PIXELS = 1280 * 720
LEAST_SECONDS = 20
"""A smaller or shorter video isn't worth a CUDA context and a copy of each frame from the GPU."""
COMPARED = 12
"""How many frames at the start are decoded on both, and compared."""


class GpuVideo:
    """Reads like a `Video`. The CPU takes over at the frame where the GPU differs, fails or reports damage."""

    def __init__(self, video: Video) -> None:
        self._cpu = self._active = video
        self._opened = contextlib.ExitStack()
        self._fault: str | None = None

    def close(self) -> None:
        self._opened.close()
        self._cpu.close()

    def fraction(self) -> float:
        return self._active.fraction()

    def damage(self) -> str | None:
        return self._active.damage()

    def frames(self) -> Iterator[Shown]:
        reference, on_gpu = self._cpu.frames(), self._on_gpu()
        given = 0
        for shown in itertools.islice(reference, COMPARED):
            if self._fault is None and not _same(shown, next(on_gpu, None)):
                self._fault = self._fault or "the GPU decodes it differently"
            given += 1
            yield shown
        compared = given
        for shown in () if self._fault else on_gpu:
            given += 1
            yield shown
        if self._fault:
            log.info("%s is decoded by the CPU from frame %d: %s", self._cpu.path, given, self._fault)
            self._opened.close()
            self._active = self._cpu
            # It decodes its way there, since a seek may not land on a frame's number.
            yield from itertools.islice(reference, given - compared, None)

    def _on_gpu(self) -> Iterator[Shown]:
        """The GPU's frames. On any error it sets `_fault` and ends early."""
        codec = self._cpu.codec_name
        if codec not in CODECS:
            self._fault = f"a GPU may not decode {codec} exactly as the CPU does"
        elif self._cpu.area < LEAST_PIXELS or 0 < self._cpu.seconds < LEAST_SECONDS:
            self._fault = "it is too small or too short to gain from the GPU"
        else:
            try:
                self._active = gpu = self._opened.enter_context(contextlib.closing(self._cpu.on_gpu()))
                yield from itertools.takewhile(lambda _: not gpu.errors, gpu.frames())
                if gpu.damage():  # which each decoder conceals in its own way
                    self._fault = "the GPU can't decode all of it"
            except Exception as error:
                self._fault = f"the GPU can't decode it ({describe(error)})"


def _same(ours: Shown, theirs: Shown | None) -> bool:
    if theirs is None or ours[:2] != theirs[:2]:
        return False
    a, b = ours[2].picture(), theirs[2].picture()
    planes = zip(ours[2].planes(), theirs[2].planes(), strict=True)
    return a.size == b.size and all(itertools.starmap(np.array_equal, [(a.pixels, b.pixels), *planes]))
