"""Presets, and the options of an index.

An option's key is the path to a field of a frozen dataclass: `media.max_side`, `words.features.count`.
"""

import dataclasses
import importlib
import math
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from insearch.channels.base import Channel, how_to_add
from insearch.channels.description.channel import DescriptionChannel
from insearch.channels.embedding import EmbeddingChannel
from insearch.channels.faces.channel import FacesChannel
from insearch.channels.ocr.channel import OcrChannel
from insearch.channels.scene.channel import SceneChannel
from insearch.channels.speech.channel import SpeechChannel
from insearch.channels.words.channel import WordsChannel
from insearch.errors import InputError
from insearch.media.options import MediaOptions
from insearch.models.runtime import InferenceOptions
from insearch.search.default_fusion import DefaultFusion
from insearch.search.fusion import Fusion

PAPERS: dict[str, str] = {
    "orange2013": "insearch.papers.orange2013",
    "orange2013-concepts": "insearch.papers.orange2013_concepts",
    "pku2018": "insearch.papers.pku2018",
}
"""The module of each paper's preset, with its CHANNELS, FUSION and OPTIONS. It is imported only when it is used."""


@dataclass(frozen=True)
class Preset:
    """A set of channels, the fusion that joins them, and some values for options."""

    channels: Mapping[str, type[Channel]]
    fusion: type[Fusion]
    options: Mapping[str, Any] = field(default_factory=dict)
    optional: Sequence[str] = ()
    """The channels that an index gets only where they are named."""

    @property
    def is_open(self) -> bool:
        """Whether it takes channels from other packages. The papers' fusions know only their own."""
        return self.fusion is DefaultFusion

    def channel(self, name: str) -> type[Channel]:
        """One of its own channels, or one from another package."""
        if name in self.channels:
            return self.channels[name]
        from insearch.plugins import load_channel, registered

        _check_known("channel", [name], {**self.channels, **registered()} if self.is_open else self.channels)
        return load_channel(name)

    def provides(self, name: str) -> bool:
        """Whether the channel is built in or installed. The slow look through the packages is made only if needed."""
        if name in self.channels:
            return True
        from insearch.plugins import registered

        return name in registered()


DEFAULT = Preset(
    {
        "words": WordsChannel,
        "scene": SceneChannel,
        "faces": FacesChannel,
        "speech": SpeechChannel,
        "description": DescriptionChannel,
        "ocr": OcrChannel,
        "embedding": EmbeddingChannel,
    },
    DefaultFusion,
    optional=["description", "ocr", "embedding"],
)
BUILT_IN = {"default": DEFAULT, "full": dataclasses.replace(DEFAULT, optional=["embedding"])}


def preset_named(name: str) -> Preset:
    _check_known("preset", [name], [*BUILT_IN, *PAPERS])
    if name in BUILT_IN:
        return BUILT_IN[name]
    module = importlib.import_module(PAPERS[name])
    return Preset(module.CHANNELS, module.FUSION, module.OPTIONS, getattr(module, "OPTIONAL", ()))


@dataclass(frozen=True)
class Configuration:
    """A preset with a user's choice of channels and options. An index stores the fields as its settings."""

    preset: str
    channels: Sequence[str]
    options: Mapping[str, Any]
    """The options that a user set, and the pinned ones. The rest follow the program's defaults."""

    @classmethod
    def new(cls, preset: str | None, channels: Sequence[str] | None, options: Mapping[str, Any]) -> Self:
        preset = "default" if preset is None else preset
        parts = preset_named(preset)
        names = [name for name in parts.channels if name not in parts.optional] if channels is None else channels
        return cls(preset, [], {}).changed(preset, names, options)

    @classmethod
    def stored(cls, settings: Mapping[str, Any], needed: Sequence[str] | None = None) -> Self:
        """An index's settings. A channel whose package isn't installed is left out, unless it is `needed`.

        By default all are needed, as they are by a writer, which has to keep every channel's store up to date.
        """
        parts = preset_named(settings["preset"])
        absent = [name for name in settings["channels"] if not parts.provides(name)]
        for name in absent:
            if needed is None or name in needed:
                raise InputError(
                    f"the index has the channel {name!r}, which no installed package provides",
                    advice="install that package; until then, a search can name the other channels with --channels",
                )
        channels = [name for name in settings["channels"] if name not in absent]
        options = {key: value for key, value in settings["options"].items() if key.partition(".")[0] not in absent}
        return cls(settings["preset"], channels, options)

    @property
    def parts(self) -> Preset:
        return preset_named(self.preset)

    def changed(self, preset: str | None, channels: Sequence[str] | None, options: Mapping[str, Any]) -> Self:
        """A copy with the channels and options that a user asks for now. They must not contradict pinned ones."""
        if preset not in (None, self.preset):
            way = f"use another folder for {preset}"
            if preset_named(str(preset)).is_open and self.parts.is_open:
                way = "leave the preset out, and name the channels that are to be added"
            raise InputError(f"the index was made with preset {self.preset}; {way}")
        if channels is not None:
            for name in channels or [""]:  # an empty list gets the same error as an unknown name
                self.parts.channel(name)
        names = list(dict.fromkeys([*self.channels, *(channels or [])]))
        result = dataclasses.replace(self, channels=names, options={**self.options, **options})
        before, after = self.values(), result.values()
        for key in options:
            # A model may be named anew, as when its file has moved: the index knows it by its content.
            if key in before and self.pins(key) and after[key] != before[key] and not key.endswith(".model"):
                raise InputError(f"the index was made with {key}={before[key]}; use another folder for {after[key]}")
        stored = {key: value for key, value in after.items() if key in result.options or result.pins(key)}
        return dataclasses.replace(result, options=stored)

    def pins(self, key: str) -> bool:
        """Whether an option shapes what is stored, so that the index keeps the value that it was made with."""
        section, _, rest = key.partition(".")
        return section in self.channels and rest.startswith(self.parts.channel(section).pinned)

    def missing(self, purpose: str, channel: str) -> InputError:
        """The error for a `purpose`, such as "text", whose channel isn't among those that a search may use."""
        needs = f"{purpose} needs the {channel} channel"
        if channel in self.channels:
            return InputError(f"{needs}, which the chosen channels leave out")
        if self.parts.is_open:
            self.parts.channel(channel)  # raises if there is no such channel
        elif channel not in self.parts.channels:
            advice = "index into another folder with preset default"
            return InputError(f"{needs}, which preset {self.preset} doesn't have", advice=advice)
        return InputError(f"{needs}, which the index lacks", advice=how_to_add(channel))

    def sections(self) -> dict[str, Any]:
        """The options dataclass of each common stage and of each channel."""
        parts = self.parts
        classes = {"media": MediaOptions, "inference": InferenceOptions, "fusion": parts.fusion}
        classes |= {name: parts.channel(name).Options for name in self.channels}
        defaults, chosen = {name: one() for name, one in classes.items()}, {**parts.options, **self.options}
        _check_known("option", list(self.options), dict(_flatten(defaults)))
        return {name: _apply(section, f"{name}.", chosen) for name, section in defaults.items()}

    def values(self) -> dict[str, Any]:
        """Every option, by its key."""
        return dict(_flatten(self.sections()))


def _check_known(what: str, names: Sequence[str], known: Collection[str]) -> None:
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
    if key.endswith(".model") and os.path.exists(text):  # noqa: PTH110 - never raises
        return str(Path(text).absolute())
    try:
        if kind is bool:
            return {"true": True, "1": True, "false": False, "0": False}[text.lower()]
        if kind is str or math.isfinite(kind(text)):
            return kind(text)
    except (KeyError, ValueError, OverflowError):
        pass
    wanted = {bool: "true or false", int: "a whole number", float: "a number"}[kind]
    raise InputError(f"option {key} must be {wanted}, not {value!r}")
