"""SigLIP's two towers. Each is an encoder under the runner, and a small head that makes one vector of its tokens."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from insearch.models.backbones.base import squeezed
from insearch.models.fused import FusedNetwork, Fusion, Run
from insearch.models.runner import Network
from insearch.models.runtime import Runtime
from insearch.models.siglip.checkpoint import Checkpoint
from insearch.models.siglip.weights import opened
from insearch.native import networks
from insearch.native.arrayfile import Arrays

if TYPE_CHECKING:
    import onnx

EPSILON = 1e-6
"""The epsilon of the published model's layer norms."""


class VisionTower:
    """Its head is attention with one learned query, and a perceptron.

    The query is a constant, so it is folded into the keys' matrix, and the values' matrix is applied after the tokens
    have been averaged. No token then goes through either.
    """

    def __init__(self, checkpoint: Checkpoint, runtime: Runtime) -> None:
        self._side, self._patch, heads = checkpoint.side, checkpoint.patch, checkpoint.vision_heads
        with opened(checkpoint.weights, "vision") as weights:
            probe = weights["head.probe"].ravel()
            queries, keys, self._values = weights["head.attention.in_proj_weight"].reshape(3, heads, -1, len(probe))
            query_bias, _, self._value_bias = weights["head.attention.in_proj_bias"].reshape(3, heads, -1)
            self._keys = np.einsum("hk,hkd->hd", queries @ probe + query_bias, keys) / keys.shape[1] ** 0.5
            self._layers = [weights.layer(f"head.{name}") for name in ("attention.out_proj", "mlp.fc1", "mlp.fc2")]
            self._scale, self._shift = weights.layer("head.layernorm")
        self.network = _encoder(checkpoint.weights, "vision", heads, len(probe), runtime)

    def __call__(self, pictures: Sequence[np.ndarray]) -> np.ndarray:
        requests = [[self._patches(one)] for one in squeezed(pictures, self._side, self._side)]
        return np.array([self._head(outputs[0][0]) for outputs in self.network.each(requests)])

    def _patches(self, picture: np.ndarray) -> np.ndarray:
        """With patches of 14 in a side of 384, the last six rows and columns of pixels are left out."""
        count, patch = self._side // self._patch, self._patch
        grid = picture[: count * patch, : count * patch].reshape(count, patch, count, -1)
        return grid.swapaxes(1, 2).reshape(1, count * count, -1)

    def _head(self, tokens: np.ndarray) -> np.ndarray:
        project, expand, contract = self._layers
        shares = np.exp((scores := self._keys @ tokens.T) - scores.max(axis=1, keepdims=True))
        means = shares / shares.sum(axis=1, keepdims=True) @ tokens
        x = _apply(project, ((self._values @ means[..., None])[..., 0] + self._value_bias).ravel())
        hidden = _apply(expand, (x - x.mean()) / np.sqrt(x.var() + EPSILON) * self._scale + self._shift)
        gate = (1 + np.tanh((2 / np.pi) ** 0.5 * (hidden + 0.044715 * hidden**3))) / 2
        return x + _apply(contract, hidden * gate)


class TextTower:
    """It runs on the CPU, which is done with a text before a GPU has started. Its head reads the last token."""

    def __init__(self, checkpoint: Checkpoint, runtime: Runtime) -> None:
        self._path = checkpoint.weights
        with opened(self._path, "text") as weights:
            self._head = weights.layer("head")
        on_cpu = Runtime("cpu", runtime.options)
        self.network = _encoder(self._path, "text", checkpoint.text_heads, len(self._head[0]), on_cpu)

    def __call__(self, texts: Sequence[Sequence[int]]) -> np.ndarray:
        """From each text's token ids. Their table is half of the model's file, and only their own rows are read."""
        with opened(self._path, "text") as weights:
            rows = {id: weights.row("embeddings.token_embedding.weight", id) for id in set().union(*texts)}
        requests = [[np.array([[rows[id] for id in ids]])] for ids in texts]
        return np.array([_apply(self._head, outputs[0][0, -1]) for outputs in self.network.each(requests)])


def _apply(layer: networks.Layer, vector: np.ndarray) -> np.ndarray:
    return vector @ layer[0] + layer[1]


def _encoder(path: Path, tower: str, heads: int, width: int, runtime: Runtime) -> Network:
    read, read_int8 = (functools.partial(_graph, tower, heads, int8) for int8 in (False, True))
    fusion = Fusion(functools.partial(_packed, tower, heads), _started, "int8")
    return FusedNetwork(
        path, runtime, fusion if width == heads * networks.HEAD else None, read=read, read_int8=read_int8
    )


def _graph(tower: str, heads: int, int8: bool, path: Path) -> "onnx.ModelProto":
    from insearch.models.siglip.graph import Encoder, Int8Encoder

    with opened(path, tower) as weights:
        return (Int8Encoder if int8 else Encoder)(weights, heads).model()


def _packed(tower: str, heads: int, path: Path) -> Arrays:
    from insearch.models.siglip.graph import Int8Encoder

    with opened(path, tower) as weights:
        return Int8Encoder(weights, heads).packed()


def _started(arrays: Arrays, instructions: str) -> Run:
    encode = networks.Transformer(arrays, instructions)
    return lambda inputs, on_all_cores: [encode(inputs[0], arrays["positions"][None], on_all_cores)]
