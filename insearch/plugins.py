"""Channels that other packages register under the entry point `insearch.channels`."""

import dataclasses
import functools
import inspect
import re
from collections.abc import Iterator, Mapping
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from insearch.channels.base import Channel
from insearch.errors import InputError
from insearch.search.query import CONCEPT, KINDS

GROUP = "insearch.channels"
TAKEN_NAMES = ("media", "inference", "fusion", "fused", "pictures", "concepts")
"""These name sections of the options, sources of evidence, or the index's own segments."""


@functools.cache
def registered() -> Mapping[str, set[str]]:
    """For each registered name, the classes that claim it, as `module:Class`."""
    points = entry_points(group=GROUP)
    return {name: {point.value for point in points.select(name=name)} for name in sorted(points.names)}


def load_channel(name: str) -> type[Channel]:
    """Import a registered channel and check what it declares, so that no index records one that can't work."""
    source, *rivals = sorted(registered()[name])
    if rivals:
        raise InputError(f"both {source} and {rivals[0]} are registered as the channel {name!r}; uninstall one")
    about = f"the channel {name!r} of {source}"
    if name in TAKEN_NAMES or not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise InputError(f"{about} needs a name of small letters, digits and _, other than {', '.join(TAKEN_NAMES)}")
    try:
        channel: type[Channel] = EntryPoint(name, source, GROUP).load()
    except Exception as error:  # importing runs another package's code, which may raise anything
        raise InputError(f"{about} can't be imported: {type(error).__name__}: {error}") from error
    if fault := next(_faults(channel), None):
        raise InputError(f"{about} must {fault}")
    return channel


def _faults(channel: Any) -> Iterator[str]:
    """What the class must do and doesn't. Each check relies on those before it, so only the first fault counts."""
    if not (isinstance(channel, type) and issubclass(channel, Channel)):
        yield "be a subclass of insearch.channels.base.Channel"
    if inspect.isabstract(channel):
        yield f"define {' and '.join(sorted(channel.__abstractmethods__))}"
    reader = "extract" if channel.reads_keyframes else "read_files"
    if getattr(channel, reader) is getattr(Channel, reader):
        yield f"define {reader}"
    answerable = [kind for kind in KINDS if kind != CONCEPT]
    if not (kinds := getattr(channel, "kinds", ())) or not set(kinds) <= set(answerable):
        yield f"list under `kinds` some of {', '.join(answerable)}, not {kinds!r}"
    if not isinstance(channel.pinned, tuple):
        yield f"give `pinned` as a tuple, not {channel.pinned!r}"
    if not _are_options(channel.Options):
        yield "give `Options` as a dataclass whose fields default to a bool, int, float, str or another such dataclass"


def _are_options(options: Any) -> bool:
    if not dataclasses.is_dataclass(options):
        return False
    defaults = [
        field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        for field in dataclasses.fields(options)
    ]
    return all(type(one) in (bool, int, float, str) or _are_options(one) for one in defaults)
