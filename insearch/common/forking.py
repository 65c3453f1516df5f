"""What makes `fork` and exit safe while other threads use an index.

A child inherits locks without the threads that would release them: ours, SQLite's, and those of BLAS, OpenCV and ONNX
Runtime. So a fork waits for the calls in progress, and holds new ones back. It can't wait for a writer, which may take
hours; the child of such a fork gets an error where it would otherwise hang.
"""

import atexit
import concurrent.futures.thread  # noqa: F401 - its fork hook takes a lock that searches need, so it must run after ours
import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator

from insearch.common.shared_setting import one_opencv_thread
from insearch.errors import StoreError

PATIENCE = 30.0
"""Seconds that a fork, or the interpreter's exit, waits for the calls in progress."""

during_fork: list[Callable[[], contextlib.AbstractContextManager[None]]] = []
"""Contexts that are entered once a fork has finished waiting, and left after it in both processes."""


class _Gate:
    """The calls in progress and the forks that wait for them. It is `broken` in a child that inherited a call."""

    def __init__(self, broken: bool = False) -> None:
        self.changed = threading.Condition()
        self.calls: list[tuple[int, bool]] = []
        """For each call, its thread and whether it writes."""
        self.forks, self.broken = 0, broken
        self.last_thread: int | None = None
        """The thread that is ending the interpreter, if one is."""

    def is_clear(self) -> bool:
        """Whether every call in progress is this thread's own or a writer's, which aren't waited for."""
        not_awaited = {threading.get_ident(), *(thread for thread, writes in self.calls if writes)}
        return all(thread in not_awaited for thread, _ in self.calls)


_gate = _Gate()
_forker = threading.local()


@contextlib.contextmanager
def unforked(writes: bool = False) -> Iterator[None]:
    """A block that a fork waits for. If it `writes`, the fork goes ahead and its child can't use indexes. It nests."""
    gate, thread = _gate, threading.get_ident()
    if gate.broken:
        raise StoreError(
            "this process was forked while its parent was busy with an index, so it can't use one; "
            "fork before or after add, remove and check, or start workers with spawn"
        )
    with gate.changed:
        if all(thread != other for other, _ in gate.calls):
            gate.changed.wait_for(lambda: not gate.forks)
            if gate.last_thread not in (None, thread):
                raise SystemExit  # ends a daemon thread quietly
        gate.calls.append((thread, writes))
        gate.changed.notify_all()
    try:
        yield
    finally:
        if gate is _gate:
            with gate.changed:
                gate.calls.remove((thread, writes))
                gate.changed.notify_all()


def _before() -> None:
    _forker.undo = contextlib.ExitStack()
    with _gate.changed:
        _gate.forks += 1
        _gate.changed.wait_for(_gate.is_clear, PATIENCE)
    if "cv2" in sys.modules:  # this ends its pool's threads, which a child would wait for
        _forker.undo.enter_context(one_opencv_thread())
    for context in during_fork:
        _forker.undo.enter_context(context())


def _in_parent() -> None:
    _forker.undo.close()
    with _gate.changed:
        _gate.forks -= 1
        _gate.changed.notify_all()


def _in_child() -> None:
    global _gate
    _gate = _Gate(_gate.broken or bool(_gate.calls))
    _forker.undo.close()


@atexit.register
def _at_exit() -> None:
    """Python ends a daemon thread by unwinding its stack, which aborts the process if the thread is in C++."""
    with _gate.changed:
        _gate.last_thread = threading.get_ident()
        _gate.changed.wait_for(_gate.is_clear, PATIENCE)


os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
