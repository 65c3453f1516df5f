"""DINOv2 (Oquab et al., 2023) as an ONNX graph, built from its published weights.

The inputs are `patches` (batch, tokens, pixels) in uint8, the class token's first and mid-grey, and `positions`
(batch, tokens, d), which is added to their embeddings. So the graph knows no grid, and has two free axes. The pixels'
normalisation, the norms' scales and shifts, the layer scales and attention's 1/8 are all folded into the weights.

`Transformer` has standard operators, for every back end. `Int8Transformer` is the same with integer products, for
ONNX Runtime on the CPU, and gives its layers to the kernels that x86 runs instead. It needs no calibration pictures:

- A few channels of the residual stream are far larger than the rest. The stream is kept rotated, as in QuaRot (Ashkboos
  et al., 2024), which spreads them evenly, so that one fixed scale fits whatever comes out of a norm.
- GELU's output can't be rotated for free, so it has a scale for each token.
- AVX2's `vpmaddubsw` adds two neighbouring products in 16 bits and saturates. Each column's scale keeps the sum of each
  such pair of weights within 128, which loses half a bit where 7-bit weights lose one.
"""

from collections.abc import Iterator, Mapping

import numpy as np
import onnx
from onnx import TensorProto, helper

from insearch.models.backbones.dinov2 import GREY, HEAD, rotate, spread
from insearch.models.backbones.graph_builder import GraphBuilder
from insearch.models.backbones.pixels import IMAGENET
from insearch.native.networks import Layer, quantise

EPSILON = 1e-6
"""The epsilon of the published model's layer norms."""
NORMED_LIMIT = 4.2
"""Standard deviations at which a normed, rotated token is clipped."""
KEY_LIMIT = 90.0
"""The int8 value of the largest attention key. It leaves room for negative keys and for the sum of a pair."""
GELU_ZERO, GELU_LEAST = 12, -0.17
"""The byte that stands for zero after GELU, and GELU's minimum."""


class Transformer(GraphBuilder):
    """SigLIP's towers (`models/siglip/graph.py`) are made of these blocks too."""

    head = HEAD

    def __init__(self, weights: Mapping[str, np.ndarray]) -> None:
        super().__init__(weights)
        self.width = len(weights["layernorm.bias"])

    def model(self) -> onnx.ModelProto:
        kernel = self.patch_kernel()
        pixels = self.op("Sub", self.op("Cast", "patches", to=TensorProto.FLOAT), float(GREY))
        x = self.op("Add", self.op("MatMul", pixels, kernel), "positions")
        inputs = [
            helper.make_tensor_value_info("patches", TensorProto.UINT8, ["batch", "tokens", len(kernel)]),
            helper.make_tensor_value_info("positions", TensorProto.FLOAT, ["batch", "tokens", self.width]),
        ]
        return self.finish("dinov2", inputs, self.encode(x))

    def encode(self, x: str) -> str:
        for block in self.blocks():
            x = self.op("Add", x, self.attention(x, block))
            x = self.op("Add", x, self.perceptron(x, block))
        return self.last_norm(x, self.weights["layernorm.weight"], self.weights["layernorm.bias"])

    def patch_kernel(self) -> np.ndarray:
        kernel = self.weights["embeddings.patch_embeddings.projection.weight"].transpose(2, 3, 1, 0)
        return self.to_stream((kernel / (255 * IMAGENET.deviation[:, None])).reshape(-1, self.width))

    def blocks(self) -> list[str]:
        return [f"encoder.layer.{index}" for index in range(sum(name.endswith(".norm1.bias") for name in self.weights))]

    def attention_layers(self, block: str) -> list[Layer]:
        """Those of the queries, the keys, the values and the result."""
        query, key, value = (
            self.reader(f"{block}.norm1", f"{block}.attention.attention.{name}") for name in ("query", "key", "value")
        )
        matrix, bias = self.writer(f"{block}.attention.output.dense", f"{block}.layer_scale1")
        # The keys' bias adds the same to all scores of a query, which softmax ignores.
        readers = [part / self.head**0.5 for part in query], (key[0], 0 * key[1]), value
        return [*((self.to_heads(m), self.to_heads(b)) for m, b in readers), (self.to_heads(matrix.T).T, bias)]

    def perceptron_layers(self, block: str) -> list[Layer]:
        expand = self.reader(f"{block}.norm2", f"{block}.mlp.fc1")
        return [expand, self.writer(f"{block}.mlp.fc2", f"{block}.layer_scale2")]

    def attention(self, x: str, block: str) -> str:
        (*readers, writer), normed = self.attention_layers(block), self.norm(x)
        q, k, v = (self.op("Reshape", self.read(normed, *layer), [0, 0, -1, self.head]) for layer in readers)
        shares = self.op("Softmax", self.scores(q, k), axis=-1)
        mixed = self.op("MatMul", shares, self.op("Transpose", v, perm=[0, 2, 1, 3]))
        mixed = self.op("Reshape", self.op("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, -1])
        return self.write(mixed, *writer)

    def perceptron(self, x: str, block: str) -> str:
        expand, contract = self.perceptron_layers(block)
        return self.activate_and_write(self.read(self.norm(x), *expand), *contract)

    def reader(self, norm: str, name: str) -> Layer:
        """A layer that reads the stream, with the scale and shift of the norm before it."""
        matrix, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        scale, shift = self.weights[f"{norm}.weight"], self.weights[f"{norm}.bias"]
        return self.to_stream(matrix * scale).T, bias + (matrix * shift).sum(1)

    def writer(self, name: str, layer_scale: str) -> Layer:
        """A layer that adds to the stream, with the layer scale after it."""
        matrix, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        scale = self.weights[f"{layer_scale}.lambda1"]
        return self.to_stream(matrix.T * scale), self.to_stream(bias * scale)

    def to_stream(self, vectors: np.ndarray) -> np.ndarray:
        return vectors

    def to_heads(self, vectors: np.ndarray) -> np.ndarray:
        return vectors

    def norm(self, x: str) -> str:
        return self.last_norm(x, np.ones(self.width), np.zeros(self.width))

    def last_norm(self, x: str, scale: np.ndarray, shift: np.ndarray) -> str:
        return self.op("LayerNormalization", x, scale, shift, epsilon=EPSILON)

    def read(self, x: str, matrix: np.ndarray, bias: np.ndarray) -> str:
        return self.op("Add", self.op("MatMul", x, matrix), bias)

    def write(self, x: str, matrix: np.ndarray, bias: np.ndarray) -> str:
        return self.read(x, matrix, bias)

    def scores(self, q: str, k: str) -> str:
        return self.op("MatMul", *self.by_head(q, k))

    def by_head(self, q: str, k: str) -> tuple[str, str]:
        return self.op("Transpose", q, perm=[0, 2, 1, 3]), self.op("Transpose", k, perm=[0, 2, 3, 1])

    def activate_and_write(self, x: str, matrix: np.ndarray, bias: np.ndarray) -> str:
        return self.write(self.gelu(x), matrix, bias)

    def gelu(self, x: str) -> str:
        gate = self.op("Add", self.op("Erf", self.op("Div", x, 2**0.5)), 1.0)
        return self.op("Mul", self.op("Mul", x, gate), 0.5)


class Int8Transformer(Transformer):
    """For one picture at a time, since queries and keys have one scale for a whole call."""

    opsets: Mapping[str, int] = {"": 17, "com.microsoft": 1}

    def fused_layers(self, embedding: Layer) -> Iterator[Layer]:
        """What `native.networks.pack_transformer` takes, given the layer that starts the stream."""
        yield embedding
        for block in self.blocks():
            *readers, writer = self.attention_layers(block)
            matrices, biases = zip(*readers, strict=True)
            yield from ((np.hstack(matrices), np.hstack(biases)), writer, *self.perceptron_layers(block))
        yield rotate(np.diag(self.weights["layernorm.weight"])).T, self.weights["layernorm.bias"]

    def to_stream(self, vectors: np.ndarray) -> np.ndarray:
        return rotate(vectors)

    def to_heads(self, vectors: np.ndarray) -> np.ndarray:
        return spread(vectors.reshape(*vectors.shape[:-1], -1, self.head)).reshape(vectors.shape)

    def unit(self, x: str) -> str:
        return self.op("SimplifiedLayerNormalization", x, np.ones(self.width), epsilon=EPSILON)

    def norm(self, x: str) -> str:
        return self.op("QuantizeLinear", self.unit(x), NORMED_LIMIT / 127, np.uint8(128))

    def last_norm(self, x: str, scale: np.ndarray, shift: np.ndarray) -> str:
        """The final norm, which also rotates the tokens back out of the residual stream."""
        return self.op("Add", self.op("MatMul", self.unit(x), rotate(np.diag(scale)).T), shift)

    def read(self, x: str, matrix: np.ndarray, bias: np.ndarray) -> str:
        return self.product(x, NORMED_LIMIT / 127, 128, matrix, bias)

    def write(self, x: str, matrix: np.ndarray, bias: np.ndarray) -> str:
        largest = self.op("ReduceMax", self.op("Abs", x), axes=[-1])
        return self.product_by_token(x, self.op("Max", self.op("Div", largest, 127.0), 1e-12), 128, matrix, bias)

    def scores(self, q: str, k: str) -> str:
        q, q_step, q_zero = self.node("DynamicQuantizeLinear", [q], 3)
        k_step = self.op("Max", self.op("Div", self.op("ReduceMax", k, keepdims=0), KEY_LIMIT), 1e-12)
        q, k = self.by_head(q, self.op("QuantizeLinear", k, k_step, np.int8(0)))
        return self.op("MatMulIntegerToFloat", q, k, q_step, k_step, q_zero, domain="com.microsoft")

    def activate_and_write(self, x: str, matrix: np.ndarray, bias: np.ndarray) -> str:
        x = self.op("FastGelu", x, domain="com.microsoft")
        step = self.op("Div", self.op("ReduceMax", x, axes=[-1]), 255.0 - GELU_ZERO)
        return self.product_by_token(x, self.op("Max", step, -GELU_LEAST / GELU_ZERO), GELU_ZERO, matrix, bias)

    def product_by_token(self, x: str, steps: str, zero: int, matrix: np.ndarray, bias: np.ndarray) -> str:
        flat = self.op("Reshape", steps, [-1])
        zeros = self.op("Expand", np.uint8(zero), self.op("Shape", flat))
        product = self.product(self.op("QuantizeLinear", x, flat, zeros, axis=1), 1.0, zero, matrix, 0 * bias)
        return self.op("Add", self.op("Mul", product, steps), bias)

    def product(self, x: str, step: float, zero: int, matrix: np.ndarray, bias: np.ndarray) -> str:
        """The zero point's share is a constant, so it goes into the bias."""
        whole, steps = quantise(matrix)
        bias = bias - zero * step * steps * whole.sum(0)
        return self.op("MatMulIntegerToFloat", x, whole, step, steps, "", "", bias, domain="com.microsoft")
