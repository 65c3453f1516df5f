"""Backbones: networks that give a picture one vector and a grid of tokens."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from insearch.models.files import ModelFile, digest, fetch
from insearch.models.runner import Network
from insearch.models.runtime import Runtime

DEFAULT = "facebook/dinov2-small"
WEIGHTS = ModelFile(
    DEFAULT,
    "model.safetensors",
    "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    "ed25f3a31f01632728cabb09d1542f84ab7b0056",
)


def _build(path: Path) -> Any:
    from insearch.models.dinov2_graph import build

    return build(path)


class Backbone:
    def __init__(self, path: Path, runtime: Runtime) -> None:
        from safetensors import safe_open

        self.identity = f"dinov2:{digest(path)[:16]}"
        self.network = Network(path, runtime, read=_build)
        with safe_open(path, "numpy") as weights:
            table = weights.get_tensor("embeddings.position_embeddings")[0, 1:]
        self.stride, self.dimensions = 14, table.shape[1]
        table = table.reshape(math.isqrt(len(table)), -1, self.dimensions)
        self._positions = functools.lru_cache(32)(
            lambda r, c: _bicubic(_bicubic(table, r).swapaxes(0, 1), c).swapaxes(0, 1).reshape(1, r * c, -1)
        )

    def embed(self, pictures: Sequence[np.ndarray]) -> list[tuple[np.ndarray, np.ndarray]]:
        results = []
        for picture in pictures:
            rows, columns = picture.shape[0] // 14, picture.shape[1] // 14
            patches = picture.reshape(rows, 14, columns, 42).swapaxes(1, 2).reshape(1, -1, 588)
            tokens = self.network(patches, self._positions(rows, columns))[0][0]
            results.append((tokens[0], tokens[1:].reshape(rows, columns, -1)))
        return results


def _bicubic(table: np.ndarray, size: int) -> np.ndarray:
    """Resample the first axis as torch does: Keys' kernel with a = -0.75, pixel centres aligned, edges repeated."""
    centres = (np.arange(size) + 0.5) * len(table) / size - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    x = np.abs(taps - centres[:, None])
    weights = np.where(x <= 1, (1.25 * x - 2.25) * x * x + 1, -0.75 * (((x - 5) * x + 8) * x - 4))
    return np.einsum("st,st...->s...", weights.astype(np.float32), table[taps.clip(0, len(table) - 1)])


def load_backbone(name: str, runtime: Runtime) -> Backbone:
    return Backbone(fetch(WEIGHTS if name == DEFAULT else ModelFile(name, "model.safetensors", None)), runtime)
