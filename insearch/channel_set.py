"""The channels of an open index: which of them can run, and whether their models are those that built it."""

import dataclasses
import logging
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from insearch.analysis.concepts.library import Concepts
from insearch.channels.base import Channel
from insearch.channels.faces.channel import FacesChannel
from insearch.config import DEFAULT, Configuration
from insearch.errors import InputError, ModelError
from insearch.models.runtime import Runtime
from insearch.retrieval.base import Store
from insearch.retrieval.text import TextStore
from insearch.search.query import EXAMPLE_KINDS
from insearch.store.catalogue import write_settings
from insearch.store.placement import ShardPlacement
from insearch.store.reader import Reader

if TYPE_CHECKING:
    from insearch.store.writer import Writer

log = logging.getLogger(__name__)

Models = Mapping[str, Mapping[str, str]]
"""By channel and role, what identifies each model."""


class ChannelsInRun(NamedTuple):
    """The part that each of an index's channels has in one run of the indexer."""

    running: dict[str, Channel]
    """The channels that extract from the keyframes."""
    afterwards: dict[str, Channel]
    """The channels that read whole files, once those have been indexed."""
    missing: dict[str, str]
    """The channels that were wanted and whose models can't be had, each with the reason."""
    lacking: list[str]
    """All the channels but the `running` ones. A new file is noted as lacking them."""
    built: list[str]
    """Those of `lacking` that read keyframes, and that some files do have."""


class ChannelSet:
    """`chosen` has the channels that are to be used. `faces` is there, chosen or not, since it locates people."""

    def __init__(
        self, configuration: Configuration, chosen: Sequence[str], device: str, hosts: ShardPlacement | None = None
    ) -> None:
        self.configuration, self.device, self.sections = configuration, device, configuration.sections()
        runtime, parts = Runtime(device, self.sections["inference"], hosts or ShardPlacement()), configuration.parts
        self._all = {name: parts.channel(name)(self.sections[name], runtime) for name in configuration.channels}
        for name, channel in self._all.items():
            if not isinstance(getattr(channel, "store", None), Store):
                raise InputError(f"the channel {name!r} must set `store` to a Store in its __init__")
        said = [name for name, one in self._all.items() if isinstance(one.store, TextStore) and not one.store.shown]
        if len(said) > 1:
            raise InputError(f"an index has one store of spoken text, and the channels {' and '.join(said)} want it")
        self.chosen = {name: channel for name, channel in self._all.items() if name in chosen}
        self.faces = next((channel for channel in self._all.values() if isinstance(channel, FacesChannel)), None)
        self._loaded: dict[str, dict[str, str]] = {}
        self._lock = threading.Lock()

    @classmethod
    def stored(cls, reader: Reader, device: str) -> Self:
        """All the index's channels, with the options that it has stored."""
        configuration = Configuration.stored(reader.settings())
        return cls(configuration, configuration.channels, device)

    def concepts(self, folder: Path) -> Concepts:
        return Concepts(folder, self.configuration.preset, self.chosen)

    def unanswered(self, kind: str) -> InputError:
        """The error for a kind that no chosen channel answers. It names a built-in channel that would."""
        known: list[tuple[str, Any]] = [*self._all.items()]
        known += [*self.configuration.parts.channels.items(), *DEFAULT.channels.items()]
        if (name := next((name for name, channel in known if kind in channel.kinds), None)) is None:
            return InputError(f"no channel of this index answers {kind}", advice="install and add one that does")
        return self.configuration.missing(f"an example under {kind}" if kind in EXAMPLE_KINDS else kind, name)

    def load(self, name: str) -> dict[str, str]:
        """The identities of a channel's models, loaded on first use. Raises `ModelError` if one is missing."""
        with self._lock:
            if name not in self._loaded:
                self._loaded[name] = self._all[name].load()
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

    def begin(self, writer: "Writer") -> ChannelsInRun:
        """Load the models, and store the settings. Another writer may have added channels since these were read."""
        for channel in self.chosen.values():
            channel.check_extras()
        self._warn_of_shadowed_plugins()
        settings, ours = writer.settings(), self.configuration
        stored, models = Configuration.stored(settings), settings.get("models", {})
        merged = stored.changed(None, ours.channels, ours.options)
        changed = {key for key, value in merged.options.items() if value != stored.options.get(key)}
        loaded, missing = self._load_chosen(models, changed)
        running = {name: channel for name, channel in loaded.items() if channel.reads_keyframes}
        if missing and not running:
            raise ModelError("; ".join(missing.values()))
        for name, reason in missing.items():
            log.warning("the %s channel is left out: %s; a later index of the same media adds it", name, reason)
        if writer.count_files():
            _warn_of_late_options(stored.values(), merged.values())
        for name in merged.channels:
            if name not in stored.channels:
                writer.add_channel(name)
        models |= {name: self.load(name) for name in loaded if name in running or self.load(name)}
        write_settings(writer.db, dataclasses.asdict(merged) | {"models": models})
        lacking, gaps = [name for name in merged.channels if name not in running], writer.gaps()
        built = [name for name in lacking if gaps.get(name, 0) < writer.count_files()]
        built = [name for name in built if merged.parts.channel(name).reads_keyframes]
        afterwards = {name: channel for name, channel in loaded.items() if name not in running}
        return ChannelsInRun(running, afterwards, missing, lacking, built)

    def _warn_of_shadowed_plugins(self) -> None:
        """Only indexing looks for these, since reading the installed packages' entry points would slow a search."""
        from insearch.plugins import registered

        for name in sorted(registered().keys() & self.configuration.parts.channels.keys()):
            sources = " and ".join(sorted(registered()[name]))
            log.warning("%s isn't used: %r is the name of a built-in channel, so it needs another", sources, name)

    def _load_chosen(self, models: Models, changed: set[str]) -> tuple[dict[str, Channel], dict[str, str]]:
        """The chosen channels whose models load, and the reason for each of the others. `changed` has option keys."""
        loaded, missing = {}, {}
        for name, channel in self.chosen.items():
            try:
                self.load(name)
            except ModelError as error:
                # Storing the name of a model that can't be loaded would break a channel that has worked so far.
                if name in models and f"{name}.model" in changed:
                    raise
                missing[name] = str(error)
            else:
                self.check(name, models)
                loaded[name] = channel
        return loaded, missing


def _warn_of_late_options(before: Mapping[str, Any], after: Mapping[str, Any]) -> None:
    for key, value in before.items():
        if after[key] != value and key.startswith("media."):
            log.warning("%s=%s applies only to files that are read from now on", key, after[key])
        elif after[key] != value and ".vocabulary." in key and not key.endswith(".exact"):
            log.warning("%s=%s applies from the next training, which retrain brings about", key, after[key])
