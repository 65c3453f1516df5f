"""Presets, and the options of an index.

An option's key is the path to a field of a frozen dataclass: `media.max_side`, `words.features.count`.
"""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from insearch.channels.base import Channel
from insearch.channels.faces import FacesChannel
from insearch.channels.words import WordsChannel
from insearch.errors import InputError
from insearch.media.options import MediaOptions
from insearch.models.runtime import InferenceOptions

CHANNELS: dict[str, type[Channel]] = {"words": WordsChannel, "faces": FacesChannel}


@dataclass(frozen=True)
class Preset:
    channels: tuple[str, ...]
    options: Mapping[str, Any] = field(default_factory=dict)


PRESETS = {"default": Preset(channels=("words",))}


@dataclass(frozen=True)
class Configuration:
    """A preset with a user's choice of channels and options. An index stores the fields as its settings."""

    preset: str
    channels: Sequence[str]
    options: Mapping[str, Any]
    """Those that a user set, and the pinned ones. The rest follow the program's defaults."""

    @classmethod
    def new(cls, preset: str | None, channels: Sequence[str] | None, options: Mapping[str, Any]) -> Self:
        preset = "default" if preset is None else preset
        _check_known("preset", [preset], PRESETS)
        channels = PRESETS[preset].channels if channels is None else list(dict.fromkeys(channels))
        _check_known("channel", channels or [""], CHANNELS)
        chosen = cls(preset, channels, options)
        values = chosen.values()
        return cls(preset, channels, {key: values[key] for key in values if key in options or chosen._pins(key)})

    @classmethod
    def stored(cls, settings: Mapping[str, Any]) -> Self:
        return cls(settings["preset"], settings["channels"], settings["options"])

    def changed(self, preset: str | None, channels: Sequence[str] | None, options: Mapping[str, Any]) -> Self:
        """A stored configuration with what a user asks for now, which must not contradict it."""
        _check_known("preset", [self.preset if preset is None else preset], PRESETS)
        _check_known("channel", [*self.channels, *(channels or [])], CHANNELS)
        if preset not in (None, self.preset):
            raise InputError(f"the index was made with preset {self.preset}; use another folder for {preset}")
        result = dataclasses.replace(self, options={**self.options, **options})
        before, after = self.values(), result.values()
        for key in options:
            if self._pins(key) and after[key] != before[key]:
                raise InputError(f"the index was made with {key}={before[key]}; use another folder for {after[key]}")
        return dataclasses.replace(self, options={key: after[key] for key in result.options})

    def sections(self) -> dict[str, Any]:
        """The options dataclass of `media` and of each channel."""
        defaults = {"media": MediaOptions(), "inference": InferenceOptions()}
        defaults |= {name: CHANNELS[name].Options() for name in self.channels}
        chosen = {**PRESETS[self.preset].options, **self.options}
        _check_known("option", list(chosen), dict(_flatten(defaults)))
        return {name: _apply(section, f"{name}.", chosen) for name, section in defaults.items()}

    def values(self) -> dict[str, Any]:
        """Every option, by its key."""
        return dict(_flatten(self.sections()))

    def _pins(self, key: str) -> bool:
        section, _, rest = key.partition(".")
        return section in CHANNELS and rest.startswith(CHANNELS[section].pinned)


def _check_known(what: str, names: Sequence[str], known: Mapping[str, Any]) -> None:
    for name in names:
        if name not in known:
            raise InputError(f"there is no {what} {name!r}; choose from {', '.join(known)}")


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if dataclasses.is_dataclass(value):
            yield from _flatten(vars(value), f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _apply(section: Any, prefix: str, chosen: Mapping[str, Any]) -> Any:
    changes = {}
    for name, default in vars(section).items():
        if dataclasses.is_dataclass(default):
            changes[name] = _apply(default, f"{prefix}{name}.", chosen)
        elif prefix + name in chosen:
            changes[name] = _parse(prefix + name, chosen[prefix + name], type(default))
    return dataclasses.replace(section, **changes)


def _parse(key: str, value: Any, kind: type) -> Any:
    """`value`, or the text that a user typed for it, as a `kind`."""
    text = str(value).strip()
    try:
        if kind is bool:
            return {"true": True, "1": True, "false": False, "0": False}[text.lower()]
        if kind is str or math.isfinite(kind(text)):
            return kind(text)
    except (KeyError, ValueError, OverflowError):
        pass
    wanted = {bool: "true or false", int: "a whole number", float: "a number"}[kind]
    raise InputError(f"option {key} must be {wanted}, not {value!r}")
