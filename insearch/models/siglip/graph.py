"""The encoder of either of SigLIP's towers, as an ONNX graph or as the layers of the fused kernels.

It is made of the same blocks as DINOv2, whose module explains the int8 form. Its input is (batch, tokens, values): a
picture's patches in uint8, or a text's rows of the token table. Its output is the tokens after the last norm.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper

from insearch.models.backbones.dinov2_graph import Int8Transformer, Transformer
from insearch.models.siglip.weights import Weights
from insearch.native.networks import Layer, pack_transformer

GREY = 127.5
"""The model wants pixels from -1 to 1."""
FLOAT_EXPANSIONS = 1
"""So many of the first blocks' perceptrons expand in floats. The first amplifies a few faint channels, whose rounding
was two thirds of the vision tower's whole error."""


class Encoder(Transformer):
    weights: Weights

    def __init__(self, weights: Weights, heads: int) -> None:
        super().__init__(weights)
        self.head, self.takes_pixels = self.width // heads, "embeddings.patch_embedding.bias" in set(weights)

    def model(self) -> onnx.ModelProto:
        (matrix, bias), positions = self.embedding(), self.positions()
        x = self.dense(self.op("Cast", "inputs", to=TensorProto.FLOAT), matrix, bias + positions)
        kind = TensorProto.UINT8 if self.takes_pixels else TensorProto.FLOAT
        inputs = helper.make_tensor_value_info("inputs", kind, ["batch", len(positions), len(matrix)])
        return self.finish("siglip", [inputs], self.encode(x))

    def embedding(self) -> Layer:
        """The layer from the input to the stream."""
        if not self.takes_pixels:
            return self.to_stream(np.eye(self.width)), np.zeros(self.width)
        kernel, bias = self.weights.layer("embeddings.patch_embedding")
        kernel = kernel.swapaxes(0, 1).reshape(-1, self.width)
        return self.to_stream(kernel / GREY), self.to_stream(bias - kernel.sum(0))

    def positions(self) -> np.ndarray:
        return self.to_stream(self.weights["embeddings.position_embedding.weight"])

    def dense(self, x: str, matrix: np.ndarray, bias: np.ndarray) -> str:
        """A layer in floats, whatever the precision of the others."""
        return Transformer.read(self, x, matrix, bias)

    def writer(self, name: str, layer_scale: str) -> Layer:
        """SigLIP has no layer scales."""
        matrix, bias = self.weights.layer(name)
        return self.to_stream(matrix), self.to_stream(bias)

    def gelu(self, x: str) -> str:
        """The approximation by tanh, with which the model was trained, written as a sigmoid."""
        slope = 2 * (2 / np.pi) ** 0.5
        factor = self.op("Add", self.op("Mul", self.op("Mul", x, x), 0.044715 * slope), slope)
        return self.op("Mul", x, self.op("Sigmoid", self.op("Mul", x, factor)))


class Int8Encoder(Encoder, Int8Transformer):
    def perceptron(self, x: str, block: str) -> str:
        if block not in self.blocks()[:FLOAT_EXPANSIONS]:
            return super().perceptron(x, block)
        expand, contract = self.perceptron_layers(block)
        return self.activate_and_write(self.dense(self.unit(x), *expand), *contract)

    def packed(self) -> dict[str, np.ndarray]:
        arrays = pack_transformer(self.fused_layers(self.embedding()), FLOAT_EXPANSIONS)
        return arrays | {"positions": np.ascontiguousarray(self.positions(), np.float32)}
