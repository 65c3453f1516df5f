"""DINOv2 (Oquab et al., 2023) as an ONNX graph, built from its published weights."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def build(path: Path) -> onnx.ModelProto:
    w = load_file(path)
    nodes, constants = [], []

    def op(kind: str, *inputs: object, **options: object) -> str:
        names = []
        for value in inputs:
            if not isinstance(value, str):
                constants.append(numpy_helper.from_array(np.asarray(value), f"c{len(constants)}"))
                value = constants[-1].name
            names.append(value)
        nodes.append(helper.make_node(kind, names, [f"v{len(nodes)}"], **options))
        return nodes[-1].output[0]

    def linear(x: str, name: str) -> str:
        return op("Add", op("MatMul", x, w[f"{name}.weight"].T), w[f"{name}.bias"])

    def norm(x: str, name: str) -> str:
        return op("LayerNormalization", x, w[f"{name}.weight"], w[f"{name}.bias"], epsilon=1e-6)

    kernel = w["embeddings.patch_embeddings.projection.weight"].transpose(2, 3, 1, 0)
    d = kernel.shape[-1]
    kernel = (kernel / (255 * DEVIATION[:, None])).astype(np.float32)
    x = op("Sub", op("Cast", "patches", to=1), np.tile(255 * MEAN, 196).astype(np.float32))
    x = op("Add", op("MatMul", x, kernel.reshape(-1, d)), w["embeddings.patch_embeddings.projection.bias"])
    first = w["embeddings.cls_token"] + w["embeddings.position_embeddings"][:, :1]
    x = op(
        "Concat",
        op("Add", op("Mul", op("Slice", x, [0], [1], [1]), np.float32(0)), first),
        op("Add", x, "positions"),
        axis=1,
    )
    for layer in range(sum(name.endswith("norm1.bias") for name in w)):
        p = f"encoder.layer.{layer}"
        y = norm(x, f"{p}.norm1")
        q, k, v = (
            op("Transpose", op("Reshape", linear(y, f"{p}.attention.attention.{n}"), [0, 0, -1, 64]), perm=perm)
            for n, perm in (("query", [0, 2, 1, 3]), ("key", [0, 2, 3, 1]), ("value", [0, 2, 1, 3]))
        )
        y = op("MatMul", op("Softmax", op("MatMul", op("Mul", q, np.float32(0.125)), k)), v)
        y = linear(op("Reshape", op("Transpose", y, perm=[0, 2, 1, 3]), [0, 0, -1]), f"{p}.attention.output.dense")
        x = op("Add", x, op("Mul", y, w[f"{p}.layer_scale1.lambda1"]))
        y = linear(op("Gelu", linear(norm(x, f"{p}.norm2"), f"{p}.mlp.fc1")), f"{p}.mlp.fc2")
        x = op("Add", x, op("Mul", y, w[f"{p}.layer_scale2.lambda1"]))
    output = helper.make_tensor_value_info(norm(x, "layernorm"), TensorProto.FLOAT, None)
    inputs = [
        helper.make_tensor_value_info("patches", TensorProto.UINT8, ["batch", "tokens", 588]),
        helper.make_tensor_value_info("positions", TensorProto.FLOAT, ["batch", "tokens", d]),
    ]
    graph = helper.make_graph(nodes, "dinov2", inputs, [output], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
