"""Channels that other packages register under the entry point `insearch.channels`."""

import re
from collections.abc import Mapping
from importlib.metadata import EntryPoint, entry_points

from insearch.channels.base import Channel
from insearch.errors import InputError
from insearch.search.query import CONCEPT, KINDS

GROUP = "insearch.channels"
TAKEN_NAMES = ("media", "inference", "fusion", "fused", "thumbnails", "concepts")
"""These name sections of the options, sources of evidence, or the index's own segments."""


def registered() -> Mapping[str, EntryPoint]:
    return {point.name: point for point in entry_points(group=GROUP)}


def load_channel(point: EntryPoint) -> type[Channel]:
    """Import a registered channel, and check what it declares."""
    about = f"the channel {point.name!r} of {point.value}"
    if point.name in TAKEN_NAMES or not re.fullmatch(r"[a-z][a-z0-9_]*", point.name):
        raise InputError(f"{about} needs a name of small letters, digits and _, other than {', '.join(TAKEN_NAMES)}")
    try:
        channel = point.load()
    except (ImportError, AttributeError) as error:
        raise InputError(f"{about} can't be imported: {error}") from error
    if not (isinstance(channel, type) and issubclass(channel, Channel)):
        raise InputError(f"{about} must be a subclass of insearch.channels.base.Channel")
    answerable = [kind for kind in KINDS if kind != CONCEPT]
    if not (kinds := getattr(channel, "kinds", ())) or not set(kinds) <= set(answerable):
        raise InputError(f"{about} must list under `kinds` some of {', '.join(answerable)}, not {kinds!r}")
    return channel
