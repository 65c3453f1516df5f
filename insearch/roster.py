"""The channels of an open index, and the check that their models are those that built it."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

from insearch.channels.base import Channel
from insearch.channels.speech import Speech
from insearch.errors import ModelError
from insearch.models.runtime import Runtime
from insearch.presets import VISUAL

Models = Mapping[str, Mapping[str, str]]
"""By channel and role, what identifies each model."""


class Roster:
    def __init__(self, names: Sequence[str], sections: Mapping[str, Any], device: str) -> None:
        runtime = Runtime(device, sections["inference"])
        self.visual: dict[str, Channel] = {one: VISUAL[one](sections[one], runtime) for one in names if one in VISUAL}
        self.speech = Speech(sections["speech"], runtime) if "speech" in names else None
        self._loaded: dict[str, dict[str, str]] = {}
        self._lock = threading.Lock()

    def load(self, name: str) -> dict[str, str]:
        """The identities of a channel's models, loaded on first use. Raises `ModelError` if one is missing."""
        with self._lock:
            if name not in self._loaded:
                self._loaded[name] = self.visual[name].load()
            return self._loaded[name]

    def check(self, name: str, recorded: Models) -> None:
        """Raises `ModelError` unless the channel's models can be had, and are those that the index records."""
        ours = self.load(name)
        for role, theirs in recorded.get(name, {}).items():
            if ours.get(role) != theirs:
                raise ModelError(
                    f"the index's {name} channel was built with the {role} {theirs}, which can't be mixed with "
                    f"{ours.get(role)}; use that model, or another folder"
                )
