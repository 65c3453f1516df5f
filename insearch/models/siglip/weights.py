"""One tower's tensors, under the names that the shared transformer blocks know."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from insearch.errors import ModelError
from insearch.models.files import one_line

RENAMED = {
    "encoder.layers.": "encoder.layer.",
    "layer_norm1": "norm1",
    "layer_norm2": "norm2",
    "self_attn.q_proj": "attention.attention.query",
    "self_attn.k_proj": "attention.attention.key",
    "self_attn.v_proj": "attention.attention.value",
    "self_attn.out_proj": "attention.output.dense",
    "post_layernorm": "layernorm",
    "final_layer_norm": "layernorm",
}
"""DINOv2's names for the parts of SigLIP's."""


class Weights(Mapping[str, np.ndarray]):
    """The file is mapped, and a tensor is read only when it is asked for."""

    def __init__(self, file: Any, tower: str) -> None:
        self._file, self._names, prefix = file, {}, f"{tower}_model."
        for published in filter(lambda name: name.startswith(prefix), file.keys()):
            name = published.removeprefix(prefix)
            for theirs, ours in RENAMED.items():
                name = name.replace(theirs, ours)
            self._names[name] = published
        self._names |= {name: name for name in ("logit_scale", "logit_bias")}  # which belong to both towers

    def __getitem__(self, name: str) -> np.ndarray:
        return _checked(self._file.get_tensor(self._names[name]))

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def shape(self, name: str) -> list[int]:
        return self._file.get_slice(self._names[name]).get_shape()

    def row(self, name: str, number: int) -> np.ndarray:
        return _checked(self._file.get_slice(self._names[name])[number : number + 1])[0]

    def layer(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """A matrix (inputs, outputs), or a norm's scale, and the bias."""
        return self[f"{name}.weight"].T, self[f"{name}.bias"]


@contextlib.contextmanager
def opened(path: Path, tower: str) -> Iterator[Weights]:
    """`tower` is `vision` or `text`."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy") as file:
            yield Weights(file, tower)
    except (SafetensorError, OSError, KeyError, ValueError, TypeError) as error:
        raise ModelError(f"{path} is damaged or isn't SigLIP 2's weights", advice=one_line(error)) from error


def _checked(tensor: np.ndarray) -> np.ndarray:
    if not np.isfinite(tensor).all():
        raise ValueError("some of its weights aren't numbers")
    return tensor.astype(np.float32, copy=False)
