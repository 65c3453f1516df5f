"""Settings of the whole process that several threads may want at once."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any


class SharedSetting:
    """The first thread to hold it makes the setting, and the last to let go undoes it."""

    def __init__(self, make: Callable[[], contextlib.AbstractContextManager[Any]]) -> None:
        self._make, self._undo, self.holders = make, contextlib.ExitStack(), 0
        self._new_lock()
        os.register_at_fork(after_in_child=self._new_lock)

    def _new_lock(self) -> None:
        self._lock = threading.RLock()  # the garbage collector may close a generator that holds the setting

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if not self.holders:
                self._undo.enter_context(self._make())
            self.holders += 1
        try:
            yield
        finally:
            with self._lock:
                self.holders -= 1
                if not self.holders:
                    self._undo.close()


@functools.cache
def _pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


one_blas_thread = SharedSetting(lambda: _pools().limit(limits=1, user_api="blas")).held
"""Keeps BLAS to one thread. After each product, the idle threads of its pool would compete with the kernels'."""

searches = SharedSetting(one_blas_thread)
"""Each search holds it. While there are several, a network's call on the CPU stays on the calling thread."""


@contextlib.contextmanager
def _limit_opencv() -> Iterator[None]:
    import cv2

    before = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        yield
    finally:
        cv2.setNumThreads(before)


one_opencv_thread = SharedSetting(_limit_opencv).held

one_network_thread = SharedSetting(contextlib.nullcontext)
"""While it is held, a network's call on the CPU stays on the calling thread."""


@contextlib.contextmanager
def single_threaded() -> Iterator[None]:
    """Keeps OpenCV, BLAS and ONNX Runtime to the calling thread. Indexing already has a thread for each core."""
    with one_opencv_thread(), one_blas_thread(), one_network_thread.held():
        yield
