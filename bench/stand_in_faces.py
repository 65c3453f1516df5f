"""Networks with random weights and about the layers of YuNet and SFace, for timing where those can't be had.

The detector takes `FACE`, a magenta square, for a face, so that all the steps after it have work to do.
"""

import math

import numpy as np
from onnx import TensorProto, helper

from insearch.models.backbones.graph_builder import GraphBuilder
from insearch.models.faces.alignment import TEMPLATE, as_points

SIDE = 56
FACE = np.full((SIDE, SIDE, 3), (255, 0, 255), np.uint8)
FAINT = 1e-4
"""The weight of what the detector's random layers add to its outputs."""


class Layers(GraphBuilder):
    def __init__(self):
        super().__init__({})
        self.random, self.width = np.random.default_rng(0), 3

    def conv(self, x, width, side=1, stride=1, depthwise=False):
        shape = width, 1 if depthwise else self.width, side, side
        kernel, self.width = self.random.normal(0, math.prod(shape[1:]) ** -0.5, shape), width
        layout = {"strides": [stride] * 2, "pads": [side // 2] * 4, "group": width if depthwise else 1}
        return self.op("Conv", x, kernel, self.random.normal(0, 0.1, width), **layout)

    def separable(self, x, *widths):
        for width in widths:
            x = self.op("Relu", self.conv(self.conv(x, width), width, 3, depthwise=True))
        return x

    def pool(self, kind, x, side, stride, **more):
        return self.op(kind, x, kernel_shape=[side] * 2, strides=[stride] * 2, **more)

    def write(self, path, side, outputs):
        pixels = helper.make_tensor_value_info("pixels", TensorProto.FLOAT, [1, 3, side, side])
        model = self.finish(path.stem, [pixels], outputs[0])
        model.graph.output.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs[1:])
        path.write_bytes(model.SerializeToString())
        return path


def write_detector(path):
    net = Layers()
    x, grids = net.separable(net.conv(net.op("Div", "pixels", 255.0), 16, 3, 2), 16), []
    for widths in ((16, 32, 32, 64), (64, 64, 64), (64, 64, 64), (64, 64, 64)):
        grids.append(x := net.separable(net.pool("MaxPool", x, 2, 2), *widths))
    marked = net.op("Relu", net.op("Conv", "pixels", np.reshape([1.0, -2, 1], (1, 3, 1, 1)) / 255, [-1.0]))
    covered = net.pool("AveragePool", marked, 8, 8)
    covered = net.pool("AveragePool", covered, SIDE // 8, 1, pads=[SIDE // 16] * 4, count_include_pad=1)
    box, landmarks = [0.5, 0.5, *[math.log(SIDE / 8)] * 2], (as_points(TEMPLATE).ravel() - SIDE) / 16 + 0.5
    outputs = []
    for constant in ([0.0], [0.0], box, landmarks):  # two scores, the box and the landmarks, on each of three grids
        for grid in grids[1:]:
            net.width = 64
            y = net.op("Mul", net.separable(grid, len(constant)), FAINT)
            y = net.op("Add", y, covered) if len(constant) == 1 and grid == grids[1] else y
            y = net.op("Reshape", net.op("Transpose", y, perm=[0, 2, 3, 1]), [1, -1, len(constant)])
            outputs.append(net.op("Add", y, np.array(constant)))
    return net.write(path, 640, outputs)


def write_embedder(path):
    """A MobileNet."""
    net = Layers()

    def activated(x):
        return net.op("PRelu", x, np.full((net.width, 1, 1), 0.5))

    x = activated(net.conv(net.op("Div", "pixels", 255.0), 32, 3))
    for width in (64, 128, 128, 256, 256, *[512] * 6, 1024, 1024):
        x = activated(net.conv(x, net.width, 3, 2 if 64 <= net.width < width else 1, depthwise=True))
        x = activated(net.conv(x, width))
    inputs = 7 * 7 * net.width
    vector = net.op("MatMul", net.op("Flatten", x), net.random.normal(0, 10 * inputs**-0.5, (inputs, 128)))
    return net.write(path, 112, [vector])
