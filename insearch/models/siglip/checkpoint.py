"""SigLIP 2's published files: where they come from, and the sizes that their weights don't tell."""

import json
import os
import re
from pathlib import Path
from typing import NamedTuple, Self

from insearch.errors import ModelError
from insearch.models.files import ModelFile, fetch, one_line, places_of

DEFAULT = "google/siglip2-base-patch16-224"
REVISION = "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2"
FILES = {
    "config.json": "fe8b5fe6d5734360678fd71c11c21e1ea3364bd8598d34295d9206335973ffd7",
    "tokenizer.model": "61a7b147390c64585d6c3543dd6fc636906c9af3865a5548f27f31aee1d4c8e2",
    "model.safetensors": "612923381c76ec5a9bed335d1c48827e3f2e506ac31b044b63b2031fadee6a0b",
}
"""The SHA-256 of each of the default model's files. The small ones come first, so that a wrong name fails early."""
USUAL = {"num_attention_heads": 12, "image_size": 224, "patch_size": 16}
"""The values of `transformers` for what a config.json leaves out."""


class Checkpoint(NamedTuple):
    """The files of one size of the model."""

    weights: Path
    tokenizer: Path
    side: int
    """Pictures are squeezed into a square of this many pixels."""
    patch: int
    vision_heads: int
    text_heads: int

    @classmethod
    def named(cls, name: str) -> Self:
        """`name` is a model on the hub, or a folder with its files."""
        config = _file(name, "config.json")
        try:
            settings = json.loads(config.read_bytes())
            if settings["model_type"] != "siglip":
                raise ValueError(f"its type is {settings['model_type']}")
            vision, text = (USUAL | settings[f"{tower}_config"] for tower in ("vision", "text"))
        except (OSError, ValueError, KeyError, TypeError) as error:
            advice = f"{one_line(error)}; name one such as {DEFAULT}"
            raise ModelError(f"{name} isn't a SigLIP 2 with a fixed resolution", advice=advice) from error
        tokenizer, weights = _file(name, "tokenizer.model"), _file(name, "model.safetensors")
        heads = vision["num_attention_heads"], text["num_attention_heads"]
        return cls(weights, tokenizer, vision["image_size"], vision["patch_size"], *heads)


def _file(model: str, name: str) -> Path:
    if model == DEFAULT:
        return fetch(ModelFile(model, name, FILES[name], REVISION))
    if folder := next(filter(os.path.isdir, places_of(model)), None):
        if not os.path.isfile(folder / name):  # noqa: PTH113  Path's raises if access is denied.
            raise ModelError(f"{folder} has no {name}", advice=f"a folder of SigLIP 2 needs {', '.join(FILES)}")
        return folder / name
    if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", model):
        return fetch(ModelFile(model, name, None))
    raise ModelError(f"there is no model {model!r}", advice=f"name a folder, or a SigLIP 2 such as {DEFAULT}")
