"""Indexing has a thread for each core, against which the pools of OpenCV, BLAS and ONNX Runtime would only spin."""

import contextlib
from collections.abc import Iterator

from insearch.common.shared_setting import one_blas_thread, one_network_thread, one_opencv_thread


@contextlib.contextmanager
def single_threaded() -> Iterator[None]:
    """Within this block, each of those libraries keeps to the thread that calls it, in the whole process."""
    with one_opencv_thread(), one_blas_thread(), one_network_thread.held():
        yield
