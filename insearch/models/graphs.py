"""Reading published ONNX files, and mending what keeps them from running in batches on every back end."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from onnx import numpy_helper

from insearch.errors import ModelError
from insearch.models import cache
from insearch.models.backends.base import Input, Recipe
from insearch.models.backends.cpu import Level, save_optimised
from insearch.models.files import one_line


def read(path: Path) -> onnx.ModelProto:
    try:
        model = onnx.load(path, format="protobuf")
    except Exception as error:
        raise ModelError(f"{path} is damaged or isn't an ONNX model", advice=one_line(error)) from error
    if not (model.graph.node and model.graph.input and model.graph.output):
        raise ModelError(f"{path} is damaged or isn't an ONNX model: it holds no graph")
    return model


def clean(model: onnx.ModelProto, free_axes: Sequence[int]) -> onnx.ModelProto:
    """Keep only the true inputs, let them take any size along `free_axes`, and expand quantised weights."""
    graph = model.graph
    made = {tensor.name for tensor in graph.initializer} | {name for node in graph.node for name in node.output}
    needed = {name for node in graph.node for name in node.input} - made
    for value in [value for value in graph.input if value.name not in needed]:
        graph.input.remove(value)
    model.ir_version = max(model.ir_version, 4)  # Earlier ones require every weight to be an input.
    for value in graph.input:
        for axis, size in enumerate(value.type.tensor_type.shape.dim):
            if axis in free_axes or size.dim_value <= 0:
                size.dim_param = f"axis{axis}"
    for value in graph.output:
        value.type.tensor_type.ClearField("shape")
    graph.ClearField("value_info")
    _expand_weights(graph)
    return model


def folded(recipe: Recipe) -> onnx.ModelProto:
    """The graph with constants computed and batch norms folded into weights, whose factors may overflow in fp16."""
    write = functools.partial(save_optimised, recipe, Level.ORT_ENABLE_BASIC)
    return onnx.load(cache.cached(recipe.key(ort.__version__, "folded"), write))


def inputs(model: onnx.ModelProto) -> list[Input]:
    def describe(name: str, tensor: onnx.TypeProto.Tensor) -> Input:
        shape = tuple(size.dim_value or None for size in tensor.shape.dim)
        return Input(name, shape, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))

    return [describe(value.name, value.type.tensor_type) for value in model.graph.input]


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}


def _expand_weights(graph: onnx.GraphProto) -> None:
    """Replace each blocked `DequantizeLinear` of constants, which few providers have, with its result."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in list(graph.node):
        if node.op_type != "DequantizeLinear" or not all(name in constants for name in node.input):
            continue
        options = attributes(node)
        if block := options.get("block_size"):
            axis = options.get("axis", 1)
            values, *blocked = (numpy_helper.to_array(constants[name]).astype(np.float32) for name in node.input)
            scale, *zero = (array.take(np.arange(values.shape[axis]) // block, axis) for array in blocked)
            graph.initializer.append(numpy_helper.from_array((values - sum(zero)) * scale, node.output[0]))
            graph.node.remove(node)
    used = {name for node in graph.node for name in node.input} | {value.name for value in graph.output}
    if not any(attribute.HasField("g") for node in graph.node for attribute in node.attribute):
        for index in reversed(range(len(graph.initializer))):
            if graph.initializer[index].name not in used:
                del graph.initializer[index]
