"""SigLIP's two towers as ONNX graphs, built from the published weights.

Both are made of the same blocks as DINOv2, whose module explains the int8 form. The vision tower takes `patches`
(batch, tokens, pixels) in uint8, and the text tower takes `tokens` (batch, length, d), which are rows of its table.
Each gives one vector.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from insearch.models.backbones.dinov2_graph import Int8Transformer, Layer, Transformer

HALF = 127.5
"""The model wants pixels from -1 to 1."""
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


class TowerWeights(Mapping[str, np.ndarray]):
    """One tower's tensors under DINOv2's names. Each is read from the open `file` when it is needed."""

    def __init__(self, file: Any, tower: str) -> None:
        self._file, self._names, prefix = file, {}, f"{tower}_model."
        for published in filter(lambda name: name.startswith(prefix), file.keys()):
            name = published.removeprefix(prefix)
            for theirs, ours in RENAMED.items():
                name = name.replace(theirs, ours)
            self._names[name] = published

    def __getitem__(self, name: str) -> np.ndarray:
        tensor = self._file.get_tensor(self._names[name]).astype(np.float32, copy=False)
        if not np.isfinite(tensor).all():
            raise ValueError("some of its weights aren't numbers")
        return tensor

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class Tower(Transformer):
    def __init__(self, weights: Mapping[str, np.ndarray], heads: int) -> None:
        super().__init__(weights)
        self.heads, self.head = heads, self.width // heads

    def vision(self) -> onnx.ModelProto:
        kernel, bias = self.layer("embeddings.patch_embedding")
        kernel = kernel.transpose(1, 0, 2, 3).reshape(-1, self.width)
        positions = self.weights["embeddings.position_embedding.weight"] + bias
        pixels = self.op("Sub", self.op("Cast", "patches", to=TensorProto.FLOAT), HALF)
        x = self.op("Add", self.op("MatMul", pixels, self.to_stream(kernel / HALF)), self.to_stream(positions))
        pooled = self.pool(self.encode(x))
        normed = Transformer.last_norm(self, pooled, *self.layer("head.layernorm"))
        hidden = self.gelu(self.dense(normed, *self.layer("head.mlp.fc1")))
        vector = self.op("Add", pooled, self.dense(hidden, *self.layer("head.mlp.fc2")))
        patches = helper.make_tensor_value_info("patches", TensorProto.UINT8, ["batch", len(positions), len(kernel)])
        return self.finish("siglip-vision", [patches], vector)

    def text(self) -> onnx.ModelProto:
        positions = self.weights["embeddings.position_embedding.weight"]
        x = self.op("MatMul", self.op("Add", "tokens", positions), self.to_stream(np.eye(self.width)))
        last = self.op("Gather", self.encode(x), len(positions) - 1, axis=1)
        tokens = helper.make_tensor_value_info("tokens", TensorProto.FLOAT, ["batch", *positions.shape])
        return self.finish("siglip-text", [tokens], self.dense(last, *self.layer("head")))

    def encode(self, x: str) -> str:
        for index in range(sum(name.endswith(".norm1.bias") for name in self.weights)):
            x = self.op("Add", x, self.attention(x, f"encoder.layer.{index}"))
            x = self.op("Add", x, self.perceptron(x, f"encoder.layer.{index}"))
        return self.last_norm(x, *self.layer("layernorm"))

    def pool(self, tokens: str) -> str:
        """Attention with one learned query. Since that is a constant, it is folded into the keys' matrix, and the
        values' matrix is applied after the tokens have been averaged, so no token goes through either."""
        matrices = self.weights["head.attention.in_proj_weight"].reshape(3, self.heads, self.head, self.width)
        biases = self.weights["head.attention.in_proj_bias"].reshape(3, self.heads, self.head)
        query = (matrices[0] @ self.weights["head.probe"].ravel() + biases[0]) / self.head**0.5
        scores = self.op("MatMul", tokens, np.einsum("hk,hkd->dh", query, matrices[1]))
        shares = self.op("Softmax", self.op("Transpose", scores, perm=[0, 2, 1]), axis=-1)
        means = self.op("Reshape", self.op("MatMul", shares, tokens), [0, self.heads, 1, -1])
        values = self.op("Reshape", self.op("MatMul", means, matrices[2].swapaxes(1, 2)), [0, -1])
        return self.dense(self.op("Add", values, biases[2].ravel()), *self.layer("head.attention.out_proj"))

    def layer(self, name: str) -> Layer:
        return self.weights[f"{name}.weight"].T, self.weights[f"{name}.bias"]

    def dense(self, x: str, matrix: np.ndarray, bias: np.ndarray) -> str:
        """In floating point at any precision, for what is done once for each picture or text."""
        return Transformer.read(self, x, matrix, bias)

    def writer(self, name: str, layer_scale: str) -> Layer:
        """SigLIP has no layer scales."""
        matrix, bias = self.layer(name)
        return self.to_stream(matrix), self.to_stream(bias)

    def gelu(self, x: str) -> str:
        """The approximation by tanh, with which the model was trained, written as a sigmoid."""
        slope = 2 * (2 / np.pi) ** 0.5
        factor = self.op("Add", self.op("Mul", self.op("Mul", x, x), 0.044715 * slope), slope)
        return self.op("Mul", x, self.op("Sigmoid", self.op("Mul", x, factor)))


class Int8Tower(Tower, Int8Transformer):
    def perceptron(self, x: str, block: str) -> str:
        """The first block's reads in floating point. It amplifies a few faint channels, whose rounding made two thirds
        of the whole vision tower's error."""
        if block != "encoder.layer.0":
            return super().perceptron(x, block)
        hidden = self.dense(self.unit(x), *self.reader(f"{block}.norm2", f"{block}.mlp.fc1"))
        return self.activate_and_write(hidden, *self.writer(f"{block}.mlp.fc2", ""))
