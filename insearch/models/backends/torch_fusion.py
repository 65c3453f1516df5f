"""Finds runs of ONNX nodes for which torch has one kernel: attention, a matrix product with its bias, and GELU."""

import collections
import math
from typing import Any

import onnx
from onnx import helper, numpy_helper

from insearch.models import graphs

Pattern = Any
"""A node as (operator, pattern of each input...), a number for a constant, or a name for any value.

The names `weights`, `bias` and `scale` take only constants, and a name that occurs twice takes the same value twice.
"""
RANKS = {"weights": 2, "bias": 1, "scale": 0}

_SCORES = ("MatMul", "queries", "keys")
_GATE = ("Add", ("Erf", ("Div", "x", math.sqrt(2))), 1.0)
FUSIONS: list[tuple[str, tuple[str, ...], Pattern]] = [
    ("FusedAttention", ("queries", "keys", "values"), ("MatMul", ("Softmax", _SCORES), "values")),
    ("FusedAttention", ("queries", "keys", "values"), ("MatMul", ("Softmax", ("Mul", _SCORES, "scale")), "values")),
    ("FusedLinear", ("x", "weights", "bias"), ("Add", ("MatMul", "x", "weights"), "bias")),
    ("Gelu", ("x",), ("Mul", ("Mul", "x", _GATE), 0.5)),
]
"""An operator of the interpreter, its inputs, and what it replaces."""


def fused(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The graph's nodes in their order, with one node in place of each run that can be fused."""
    matcher, nodes, replaced = _Matcher(graph), [], set()
    for node in reversed(graph.node):
        if node.output[0] in replaced:
            continue
        for operator, inputs, pattern in FUSIONS:
            bound: dict[str, str] = {}
            inner: list[str] = []
            if matcher.matches(node, pattern, bound, inner):
                scale: dict[str, Any] = {"scale": matcher.number(bound["scale"])} if "scale" in bound else {}
                node = helper.make_node(operator, [bound[name] for name in inputs], node.output, **scale)
                replaced.update(inner)
                break
        nodes.append(node)
    return nodes[::-1]


class _Matcher:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        uses = collections.Counter(name for node in graph.node for name in node.input)
        uses.update(value.name for value in graph.output)
        self._makers = {node.output[0]: node for node in graph.node if uses[node.output[0]] == 1}
        """The nodes that may vanish into the next, since nothing else reads them."""

    def number(self, name: str) -> float:
        return float(numpy_helper.to_array(self._constants[name]))

    def matches(self, node: onnx.NodeProto, pattern: Pattern, bound: dict[str, str], inner: list[str]) -> bool:
        """Fills `bound` with the value of each name, and `inner` with the values that fusing does away with."""
        operator, *inputs = pattern
        if node.op_type != operator or (operator == "Softmax" and graphs.attributes(node).get("axis") != -1):
            return False
        return all(self._value_matches(*pair, bound, inner) for pair in zip(node.input, inputs, strict=True))

    def _value_matches(self, name: str, pattern: Pattern, bound: dict[str, str], inner: list[str]) -> bool:
        rank = len(self._constants[name].dims) if name in self._constants else None
        if isinstance(pattern, tuple):
            inner.append(name)
            return name in self._makers and self.matches(self._makers[name], pattern, bound, inner)
        if isinstance(pattern, float):
            return rank == 0 and math.isclose(self.number(name), pattern, rel_tol=1e-6)
        return bound.setdefault(pattern, name) == name and rank == RANKS.get(pattern)
