"""Small ONNX files."""

import numpy as np
import onnx
from onnx import numpy_helper, parser


def save(path, text, opset=17, **weights):
    """`text` is a graph in ONNX's own syntax. A weight is an array, or the shape of a seeded one."""
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> {text}')
    random = np.random.default_rng(0)
    for name, value in weights.items():
        array = random.standard_normal(value, np.float32) / 3 if isinstance(value, tuple) else np.asarray(value)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    onnx.save(model, path)
    return path


def doubler(path):
    return save(path, "g (float[1, w] x) => (float[1, w] y) { y = Add(x, x) }")


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def backbone(path, seed=0):
    """Each token is a random projection of its 8 x 8 pixels."""
    kernel = np.random.default_rng(seed).standard_normal((40, 3, 8, 8)).astype(np.float32)
    graph = "g (float[n,3,h,w] x) => (float[n,40,r,c] y) { y = Conv<strides=[8,8]>(x, k) }"
    return save(path, graph, k=kernel)
