"""ResNets (He et al., 2016) as ONNX graphs, built from timm's published weights without timm or torch.

The graph is what `OnnxBackbone` takes: normalised pixels in, the last feature map out. Batch norms are folded into the
convolutions. A bottleneck has its stride in the 3x3 convolution, as torchvision's and timm's have.
"""

import itertools
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

from insearch.errors import ModelError
from insearch.models.backbones.graph_builder import GraphBuilder
from insearch.models.files import one_line

EPSILON = 1e-5
"""torch's default for batch norms."""


class ResNet(GraphBuilder):
    def model(self) -> onnx.ModelProto:
        x = self.op("Relu", self.convolve("pixels", "conv1", "bn1", 2))
        x = self.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        for stage in range(1, 5):
            blocks = (f"layer{stage}.{number}" for number in itertools.count())
            for number, block in enumerate(itertools.takewhile(lambda name: self.has(f"{name}.conv1"), blocks)):
                x = self.block(x, block, 2 if stage > 1 and number == 0 else 1)
        pixels = helper.make_tensor_value_info("pixels", TensorProto.FLOAT, ["batch", 3, "height", "width"])
        return self.finish("resnet", [pixels], x)

    def has(self, layer: str) -> bool:
        return f"{layer}.weight" in self.weights

    def block(self, x: str, name: str, stride: int) -> str:
        y = x
        for number, step in enumerate((1, stride, 1) if self.has(f"{name}.conv3") else (stride, 1), 1):
            y = self.convolve(y if y == x else self.op("Relu", y), f"{name}.conv{number}", f"{name}.bn{number}", step)
        if self.has(f"{name}.downsample.0"):
            x = self.convolve(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return self.op("Relu", self.op("Add", y, x))

    def convolve(self, x: str, layer: str, norm: str, stride: int) -> str:
        kernel = self.weights[f"{layer}.weight"]
        scale = self.weights[f"{norm}.weight"] / np.sqrt(self.weights[f"{norm}.running_var"] + EPSILON)
        bias = self.weights[f"{norm}.bias"] - scale * self.weights[f"{norm}.running_mean"]
        sides = {"kernel_shape": kernel.shape[2:], "strides": [stride] * 2, "pads": [kernel.shape[2] // 2] * 4}
        return self.op("Conv", x, kernel * scale[:, None, None, None], bias, **sides)


def write(weights: Path, target: Path) -> None:
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    try:
        model = ResNet({name: tensor.astype(np.float32) for name, tensor in load_file(weights).items()}).model()
    except (SafetensorError, KeyError, ValueError) as error:
        raise ModelError(f"{weights} is damaged or isn't a ResNet's weights", advice=one_line(error)) from error
    onnx.save(model, target)
