"""Segments stay open, and on the card, from one commit's reader to the next."""

import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from insearch.native.arrayfile import Arrays
from insearch.native.device import Device
from insearch.store.shelf import Segment

T = TypeVar("T")

_in_use: weakref.WeakValueDictionary[tuple[Any, ...], Any] = weakref.WeakValueDictionary()


def opened(segment: Segment, device: str | Device, read: Callable[[Arrays], T]) -> T:
    """`read(segment.load())`, or the result of an earlier call that some reader still holds.

    A segment never changes, and its file's name is never used again. A kind of segment has one `read`.
    """
    key = (segment.path, device)
    if (value := _in_use.get(key)) is None:
        value = _in_use[key] = read(segment.load())
    return value
