"""Keeps the picture libraries off standard error. On a damaged file they warn and log, and Pillow's libtiff prints."""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator

from PIL import Image

from insearch.common.quiet import silenced
from insearch.common.shared_setting import SharedSetting


@functools.cache
def _tiff_handler_setter() -> Callable[[int | None], int | None]:
    """libtiff's function that sets its error handler and returns the old one. Pillow may lack libtiff, or hide it."""
    try:
        setter = ctypes.CDLL(Image.core.__file__).TIFFSetErrorHandler
    except (AttributeError, OSError):
        return lambda _: None
    setter.argtypes, setter.restype = [ctypes.c_void_p], ctypes.c_void_p
    return setter


@contextlib.contextmanager
def _silence() -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        undo.callback(_tiff_handler_setter(), _tiff_handler_setter()(None))
        for package in ("PIL", "tifffile", "imagecodecs", "psd_tools", "pypdfium2"):
            undo.enter_context(silenced(package))
        yield


quiet_pillow = SharedSetting(_silence).held
