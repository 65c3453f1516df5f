"""Indexing has a thread for each core, against which the pools of OpenCV, BLAS and ONNX Runtime would only spin."""

import contextlib
from collections.abc import Iterator

from insearch.models.crowd import crowd
from insearch.native.shared_setting import SharedSetting, one_blas_thread


@contextlib.contextmanager
def _narrow_opencv() -> Iterator[None]:
    import cv2

    before = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        yield
    finally:
        cv2.setNumThreads(before)


_one_opencv_thread = SharedSetting(_narrow_opencv).held


@contextlib.contextmanager
def single_threaded() -> Iterator[None]:
    with _one_opencv_thread(), one_blas_thread(), crowd.join():
        yield
