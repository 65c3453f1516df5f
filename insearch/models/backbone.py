"""Backbones by name."""

import os
import re
from pathlib import Path

from insearch.errors import ModelError
from insearch.models.backbones.base import Backbone
from insearch.models.backbones.dinov2 import SMALL, Dinov2
from insearch.models.backbones.onnx_backbone import OnnxBackbone, exported
from insearch.models.backbones.pixels import IMAGENET, Normalisation
from insearch.models.files import ModelFile, digest, fetch, graph_digest, places_of
from insearch.models.runtime import Runtime

__all__ = ["DEFAULT", "Backbone", "load_backbone"]

DEFAULT = SMALL.repository


def load_backbone(
    name: str, runtime: Runtime, *, needs_tokens: bool = True, normalisation: Normalisation = IMAGENET
) -> Backbone:
    """`name` is a DINOv2 on the hub or in a folder, an ONNX file, or `timm/NAME`.

    Unless it `needs_tokens`, an ONNX file may give only a pooled vector, which then stands as a grid of one token.
    `normalisation` is that of an ONNX file. The other models know their own.
    """
    if name == DEFAULT:
        return Dinov2(fetch(SMALL), runtime)
    if name.lower().endswith(".onnx"):
        path = _own_file(name)
        return OnnxBackbone(path, f"onnx:{graph_digest(path)[:16]}", runtime, needs_tokens, normalisation)
    if name.endswith(".safetensors"):
        return Dinov2(_own_file(name), runtime)
    if re.fullmatch(r"timm/\w[\w.-]*", name):
        weights = fetch(ModelFile(name, SMALL.name, None))
        return OnnxBackbone(exported(name.removeprefix("timm/"), weights), f"timm:{digest(weights)[:16]}", runtime)
    if os.path.isfile(path := Path(os.path.expanduser(name), SMALL.name)):  # noqa: PTH111, PTH113  These never raise.
        return Dinov2(path, runtime)
    if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) and "dino" in name.lower():
        return Dinov2(fetch(ModelFile(name, SMALL.name, None)), runtime)
    raise ModelError(f"there is no backbone {name!r}; name a DINOv2 such as {DEFAULT}, timm/NAME or an .onnx file")


def _own_file(name: str) -> Path:
    for place in places_of(name):
        if os.path.isfile(place):  # noqa: PTH113  Path's raises if access is denied.
            return place
    raise ModelError(
        f"there is no file {name}", advice="give its full path, or put it in the folder that INSEARCH_MODELS names"
    )
