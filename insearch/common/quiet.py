"""Keeps other libraries off standard error while they work for us. What matters reaches the caller as an error."""

import contextlib
import logging
import warnings
from collections.abc import Iterator


@contextlib.contextmanager
def silenced(package: str) -> Iterator[None]:
    """Drops a package's warnings, and sends its log only to the host program's handlers. It isn't thread-safe.

    `catch_warnings` would also undo the filters that other threads add meanwhile.
    """
    logger = logging.getLogger(package)
    own = [handler for handler in logger.handlers if type(handler) is logging.StreamHandler]
    with contextlib.ExitStack() as undo:
        for handler in own:
            logger.removeHandler(handler)
            undo.callback(logger.addHandler, handler)
        logger.addHandler(nothing := logging.NullHandler())
        undo.callback(logger.removeHandler, nothing)
        warnings.filterwarnings("ignore", module=rf"{package}\b(?#insearch)")
        undo.callback(_drop_filter, warnings.filters[0])
        yield


def _drop_filter(entry: object) -> None:
    with contextlib.suppress(ValueError):  # the host has reset them
        warnings.filters.remove(entry)  # type: ignore[attr-defined]
