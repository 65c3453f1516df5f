"""Writing an ONNX graph node by node."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class GraphBuilder:
    """The base of a network that is built from its published `weights`."""

    opsets: Mapping[str, int] = {"": 17}

    def __init__(self, weights: Mapping[str, np.ndarray]) -> None:
        self.weights = weights
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def node(self, kind: str, inputs: Sequence[Any], count: int, **attributes: Any) -> list[str]:
        """Add a node, whose inputs are values' names or constants, and return the names of its `count` values."""
        names = [value if isinstance(value, str) else self.constant(np.asarray(value)) for value in inputs]
        outputs = [f"{kind}{len(self.nodes)}.{index}" for index in range(count)]
        self.nodes.append(helper.make_node(kind, names, outputs, outputs[0], **attributes))
        return outputs

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        return self.node(kind, inputs, 1, **attributes)[0]

    def constant(self, value: np.ndarray) -> str:
        value = value.astype(np.float32) if value.dtype == np.float64 else value
        self.constants.append(numpy_helper.from_array(value, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def finish(self, name: str, inputs: Sequence[onnx.ValueInfoProto], output: str) -> onnx.ModelProto:
        outputs = [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)]
        graph = helper.make_graph(self.nodes, name, inputs, outputs, self.constants)
        return helper.make_model(
            graph, opset_imports=[helper.make_opsetid(*o) for o in self.opsets.items()], ir_version=8
        )
