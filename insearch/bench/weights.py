"""Random weights in DINOv2's layout, for timing where the published ones can't be had."""

from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from insearch.errors import ModelError
from insearch.models.backbones.dinov2 import SMALL
from insearch.models.files import fetch


def dinov2_weights(folder: Path) -> tuple[Path, str]:
    """The published weights and no note, or else random ones in `folder` and a note that says so."""
    try:
        return fetch(SMALL), ""
    except ModelError:
        return write_random_dinov2(folder / "random.safetensors"), ", with random weights"


def write_random_dinov2(path: Path, width: int = 384, layers: int = 12, grid: int = 37) -> Path:
    random, weights = np.random.default_rng(0), {}

    def add(name: str, *shape: int, mean: float = 0, deviation: float = 0.1) -> None:
        weights[name] = mean + deviation * random.standard_normal(shape, np.float32)

    def layer(name: str, outputs: int, *inputs: int) -> None:
        add(f"{name}.weight", outputs, *inputs, deviation=float(np.prod(inputs)) ** -0.5)
        add(f"{name}.bias", outputs)

    def norm(name: str) -> None:
        add(f"{name}.weight", width, mean=1)
        add(f"{name}.bias", width)

    add("embeddings.cls_token", 1, 1, width)
    add("embeddings.mask_token", 1, width)
    add("embeddings.position_embeddings", 1, 1 + grid * grid, width, deviation=0.5)
    layer("embeddings.patch_embeddings.projection", width, 3, 14, 14)
    for block in (f"encoder.layer.{index}" for index in range(layers)):
        for name in ("attention.query", "attention.key", "attention.value", "output.dense"):
            layer(f"{block}.attention.{name}", width, width)
        layer(f"{block}.mlp.fc1", 4 * width, width)
        layer(f"{block}.mlp.fc2", width, 4 * width)
        for half in (1, 2):
            norm(f"{block}.norm{half}")
            add(f"{block}.layer_scale{half}.lambda1", width, mean=0.5)
    norm("layernorm")
    save_file(weights, path, {"format": "pt"})
    return path
