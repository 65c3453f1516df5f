"""The `insearch` command."""

import os


def main() -> None:
    # The kernels have threads of their own, and BLAS's idle ones would spin against them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from insearch.cli.commands import app
    from insearch.cli.console import run_app

    run_app(app, "insearch")
