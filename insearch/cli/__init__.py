"""The `insearch` command."""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Callable


def main() -> None:
    # The kernels have threads of their own, and BLAS's idle ones would spin against them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make many objects and no garbage, and at the end the system takes everything back.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    _interruptible(_run)


def _run() -> None:
    from insearch.cli.commands import app
    from insearch.cli.console import run_app

    run_app(app, "insearch")


def _interruptible(program: Callable[[], None]) -> None:
    """Run a whole program, which Ctrl-C ends with status 1 and no traceback, as it does inside click's commands."""
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:  # as in a script's background job
        return program()

    def interrupt(*_: object) -> None:
        # An import that is interrupted may raise any error, so from now on none gets a traceback.
        sys.excepthook = lambda *_: print("\nAborted!", file=sys.stderr)
        sys.unraisablehook = _stop_if_interrupted
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    try:
        return program()
    except KeyboardInterrupt:
        sys.exit("\nAborted!")


def _stop_if_interrupted(unraisable: "sys.UnraisableHookArgs") -> None:
    """Python drops an exception in a finaliser or an exit handler, so Ctrl-C there has to end the process itself."""
    if unraisable.exc_type is KeyboardInterrupt:
        os._exit(1)
