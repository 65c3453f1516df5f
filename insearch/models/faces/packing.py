"""The published YuNet and SFace as steps for the fused kernels. Their files are pinned, so their layouts are known."""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from insearch.models import graphs
from insearch.native.networks import Operation, Step, pack_convolutions

Constants = dict[str, np.ndarray]


def pack_yunet(path: Path) -> Constants:
    """In fp32, since its layers are too narrow to gain by int8. It takes RGB, where the file takes BGR.

    Each of its three outputs has a level's four heads side by side: the logits of class and object, then the box and
    the landmarks.
    """
    graph, constants = _read(path)
    stem = graph.node[0].input[1]
    constants[stem] = constants[stem][:, ::-1]
    steps, maps = _steps(graph, constants)
    heads = [steps[maps[value.name] - 1] for value in graph.output]
    merged, outputs = steps[: min(head.input for head in heads) - 1], []
    for level in range(3):
        merged.append(_side_by_side([steps[head.input - 1] for head in heads[level::3]]))
        merged.append(_side_by_side(heads[level::3])._replace(input=len(merged)))
        outputs.append(len(merged))
    return pack_convolutions(merged, outputs)


def pack_sface(path: Path) -> Constants:
    """With its pointwise and dense layers in int8."""
    graph, constants = _read(path)
    nodes = {node.op_type: node for node in graph.node}
    centre, scale = (constants[nodes[kind].input[1]].item() for kind in ("Sub", "Mul"))
    stem = next(node for node in graph.node if node.op_type == "Conv").input[1]
    constants[stem] = constants[stem] * scale
    steps = [step._replace(int8=step.operation == Operation.POINTWISE) for step in _steps(graph, constants)[0]]
    # The dense layer lies between the last two batch norms, and reads the map channel by channel.
    before, after = [_norm(node, constants) for node in graph.node if node.op_type == "BatchNormalization"][-2:]
    matrix, bias = (constants[name] for name in nodes["Gemm"].input[1:])
    matrix = matrix.reshape(len(bias), len(before[0]), -1).T
    bias = (bias + before[1] @ matrix.sum(0)) * after[0] + after[1]
    matrix = (matrix * before[0][:, None] * after[0]).reshape(-1, len(bias))
    steps.append(Step(Operation.DENSE, len(steps), (matrix, bias), int8=True))
    return pack_convolutions(steps, [len(steps)], centre)


def _read(path: Path) -> tuple[onnx.GraphProto, Constants]:
    graph = graphs.clean(graphs.read(path), ()).graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Reshape" and node.input[0] in constants:
            constants[node.output[0]] = constants[node.input[0]].reshape(constants[node.input[1]])
    return graph, constants


def _steps(graph: onnx.GraphProto, constants: Constants) -> tuple[list[Step], dict[str, int]]:
    """The convolutions with their batch norms and activations, the pools and the sums; and each value's map."""
    steps: list[Step] = []
    maps, previous = {graph.input[0].name: 0}, ""
    for node in (node for node in graph.node if node.input and node.input[0] in maps):
        kind, source, count = node.op_type, maps[node.input[0]], len(steps)
        if kind == "Conv":
            steps.append(_convolution(node, source, constants))
        elif kind == "MaxPool":
            steps.append(Step(Operation.POOL, source))
        elif kind == "Add":
            steps.append(Step(Operation.MERGE, source, coarser=maps[node.input[1]]))
        elif kind == "BatchNormalization" and previous == "Conv":
            (matrix, bias), (scale, shift) = steps[-1].layer, _norm(node, constants)
            steps[-1] = steps[-1]._replace(layer=(matrix * scale, bias * scale + shift))
        elif kind in ("Relu", "PRelu"):
            slopes = constants[node.input[1]].ravel() if kind == "PRelu" else 0 * steps[-1].layer[1]
            steps[-1] = steps[-1]._replace(slopes=slopes)
        maps[node.output[0]], previous = len(steps) if len(steps) > count else source, kind
    return steps, maps


def _convolution(node: onnx.NodeProto, source: int, constants: Constants) -> Step:
    kernel = constants[node.input[1]]
    bias = constants[node.input[2]] if len(node.input) > 2 else np.zeros(len(kernel), np.float32)
    operation = Operation.STEM if not source else Operation.POINTWISE if kernel.shape[2] == 1 else Operation.DEPTHWISE
    matrix = kernel.transpose(2, 3, 1, 0).reshape(-1, len(kernel))
    return Step(operation, source, (matrix, bias), stride=graphs.attributes(node)["strides"][0])


def _norm(node: onnx.NodeProto, constants: Constants) -> tuple[np.ndarray, np.ndarray]:
    """A batch norm's scale and shift."""
    gain, bias, mean, variance = (constants[name] for name in node.input[1:])
    scale = gain / np.sqrt(variance + graphs.attributes(node)["epsilon"])
    return scale, bias - mean * scale


def _side_by_side(steps: list[Step]) -> Step:
    matrices, biases = zip(*(step.layer for step in steps), strict=True)
    return steps[0]._replace(layer=(np.hstack(matrices), np.hstack(biases)))
