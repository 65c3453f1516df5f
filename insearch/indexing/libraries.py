"""Indexing has a thread for each core, against which the pools of OpenCV, BLAS and ONNX Runtime would only spin."""

import contextlib
import threading
from collections.abc import Iterator

from insearch.models.crowd import crowd

_lock = threading.Lock()
_undo = contextlib.ExitStack()
_runs: list[None] = []


@contextlib.contextmanager
def single_threaded() -> Iterator[None]:
    """Those settings hold for the whole process, so the first run to begin makes them and the last undoes them."""
    import cv2
    from threadpoolctl import threadpool_limits

    with _lock:
        if not _runs:
            _undo.callback(cv2.setNumThreads, cv2.getNumThreads())
            cv2.setNumThreads(1)
            _undo.enter_context(threadpool_limits(1, "blas"))
        _runs.append(None)
    try:
        with crowd.join():
            yield
    finally:
        with _lock:
            _runs.pop()
            if not _runs:
                _undo.close()
