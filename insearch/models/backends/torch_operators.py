"""ONNX operators in torch. Each takes the node's attributes, with `opset` and `outputs` added, and then its inputs."""

import contextlib
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

Attributes = Mapping[str, Any]

TYPES = {1: torch.float32, 2: torch.uint8, 3: torch.int8, 6: torch.int32, 7: torch.int64, 9: torch.bool}
TYPES |= {10: torch.float16, 11: torch.float64}
ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
"""All but cuDNN's, which torch prefers on an H100, and which is compiled anew for each shape of batch."""


def as_tensor(value: Any) -> Tensor:
    return torch.tensor(onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value)


def _setting(a: Attributes, name: str, given: Tensor | None, default: Any = None) -> Any:
    """What older opsets have as an attribute, and newer ones as an input."""
    return a.get(name, default) if given is None else given.tolist()


def _pads(a: Attributes, x: Tensor, kernel: Sequence[int]) -> list[int]:
    """Top, left, bottom and right."""
    if not (mode := a.get("auto_pad", b"")).startswith(b"SAME"):
        return a.get("pads", [0] * 4)
    axes = zip(x.shape[2:], kernel, a.get("strides", (1, 1)), a.get("dilations", (1, 1)), strict=True)
    totals = [max((-(-size // stride) - 1) * stride + (k - 1) * gap + 1 - size, 0) for size, k, stride, gap in axes]
    first = [(total + (mode == b"SAME_LOWER")) // 2 for total in totals]
    return [*first, totals[0] - first[0], totals[1] - first[1]]


def _padded(a: Attributes, x: Tensor, kernel: Sequence[int], value: float) -> tuple[Tensor, tuple[int, int]]:
    """`x`, and the padding that is left to torch, which only pads both sides alike."""
    top, left, bottom, right = _pads(a, x, kernel)
    if (top, left) == (bottom, right):
        return x, (top, left)
    return F.pad(x, (left, right, top, bottom), value=value), (0, 0)


def _conv(a: Attributes, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    x, pads = _padded(a, x, weight.shape[2:], 0)
    return F.conv2d(x, weight, bias, a.get("strides", 1), pads, a.get("dilations", 1), a.get("group", 1))


def _transposed_conv(a: Attributes, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if "output_shape" in a or a.get("auto_pad", b"").startswith(b"SAME"):
        raise NotImplementedError("ConvTranspose without explicit pads")
    steps, extra, gaps = a.get("strides", 1), a.get("output_padding", 0), a.get("dilations", 1)
    y = F.conv_transpose2d(x, weight, bias, steps, 0, extra, a.get("group", 1), gaps)
    top, left, bottom, right = a.get("pads", [0] * 4)
    return y[..., top : y.shape[2] - bottom, left : y.shape[3] - right]


def _max_pool(a: Attributes, x: Tensor) -> Tensor:
    x, pads = _padded(a, x, a["kernel_shape"], -math.inf)
    return F.max_pool2d(
        x, a["kernel_shape"], a.get("strides", 1), pads, a.get("dilations", 1), bool(a.get("ceil_mode"))
    )


def _average_pool(a: Attributes, x: Tensor) -> Tensor:
    def pool(x: Tensor) -> Tensor:
        x, pads = _padded(a, x, a["kernel_shape"], 0)
        return F.avg_pool2d(x, a["kernel_shape"], a.get("strides", 1), pads, bool(a.get("ceil_mode")))

    return pool(x) if a.get("count_include_pad") else pool(x) / pool(torch.ones_like(x[:1, :1]))


def _gemm(a: Attributes, x: Tensor, y: Tensor, bias: Tensor | None = None) -> Tensor:
    product = a.get("alpha", 1) * ((x.T if a.get("transA") else x) @ (y.T if a.get("transB") else y))
    return product if bias is None else product + a.get("beta", 1) * bias


def _resize(a: Attributes, x: Tensor, *settings: Tensor | None) -> Tensor:
    scales: Any
    sizes: Any
    scales, sizes = (_setting(a, "scales", (*settings, None)[0]), None) if a["opset"] < 11 else (*settings, None)[1:3]
    if sizes is None or not len(sizes):
        sizes = [size * float(scale) for size, scale in zip(x.shape, scales, strict=True)]
    size, mode = [int(side) for side in sizes[2:]], a.get("mode", b"nearest")
    grid = a.get("coordinate_transformation_mode", b"asymmetric" if a["opset"] < 11 else b"half_pixel")
    rounding = a.get("nearest_mode", b"floor" if a["opset"] < 11 else b"round_prefer_floor")
    if mode == b"nearest" and (grid, rounding) == (b"asymmetric", b"floor"):
        return F.interpolate(x, size, mode="nearest")
    if mode == b"nearest" and grid.endswith(b"half_pixel") and rounding.startswith(b"round"):
        return F.interpolate(x, size, mode="nearest-exact")
    if mode != b"nearest" and grid in (b"half_pixel", b"pytorch_half_pixel", b"align_corners"):
        return F.interpolate(x, size, mode=f"bi{mode.decode()}", align_corners=grid == b"align_corners")
    raise NotImplementedError(f"Resize by {mode.decode()} on a {grid.decode()} grid")


def _softmax(a: Attributes, x: Tensor) -> Tensor:
    return x.softmax(a.get("axis", -1)) if a["opset"] >= 13 else x.flatten(a.get("axis", 1)).softmax(-1).view_as(x)


def _layer_norm(a: Attributes, x: Tensor, scale: Tensor, shift: Tensor | None = None) -> Tensor:
    return F.layer_norm(x, x.shape[a.get("axis", -1) :], scale, shift, a.get("epsilon", 1e-5))


def _batch_norm(a: Attributes, x: Tensor, scale: Tensor, shift: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    return F.batch_norm(x, mean, variance, scale, shift, eps=a.get("epsilon", 1e-5))


def _reshape(a: Attributes, x: Tensor, shape: Tensor) -> Tensor:
    return x.reshape([size if size or a.get("allowzero") else x.shape[i] for i, size in enumerate(shape.tolist())])


def _slice(a: Attributes, x: Tensor, *settings: Tensor | None) -> Tensor:
    names = ("starts", "ends", "axes", "steps")
    starts, ends, axes, steps = (_setting(a, *pair) for pair in zip(names, (*settings, *[None] * 4), strict=False))
    for start, end, axis, step in zip(starts, ends, axes or range(x.ndim), steps or [1] * x.ndim, strict=False):
        start, end, step = slice(start, end, step).indices(size := x.shape[axis])
        if step < 0:
            x, start, end, step = x.flip(axis), size - 1 - start, size - 1 - end, -step
        x = x[(*[slice(None)] * (axis % x.ndim), slice(start, end, step))]
    return x


def _split(a: Attributes, x: Tensor, sizes: Tensor | None = None) -> Sequence[Tensor]:
    axis = a.get("axis", 0)
    return x.split(_setting(a, "split", sizes) or -(-x.shape[axis] // a["outputs"]), axis)


def _squeeze(a: Attributes, x: Tensor, axes: Tensor | None = None) -> Tensor:
    return x.squeeze(chosen) if (chosen := _setting(a, "axes", axes)) else x.squeeze()


def _unsqueeze(a: Attributes, x: Tensor, axes: Tensor | None = None) -> Tensor:
    chosen = _setting(a, "axes", axes)
    return functools.reduce(torch.unsqueeze, sorted(axis % (x.ndim + len(chosen)) for axis in chosen), x)


def _pad(a: Attributes, x: Tensor, pads: Tensor | None = None, value: Tensor | None = None) -> Tensor:
    sizes, mode = _setting(a, "pads", pads), a.get("mode", b"constant").decode()
    pairs = [size for axis in reversed(range(x.ndim)) for size in sizes[axis :: x.ndim]]
    if mode == "constant":
        return F.pad(x, pairs, value=a.get("value", 0) if value is None else value.item())
    return F.pad(x, pairs[:4], {"edge": "replicate", "wrap": "circular"}.get(mode, mode))


def _clip(a: Attributes, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    return x.clamp(_setting(a, "min", low), _setting(a, "max", high))


def _gather(a: Attributes, x: Tensor, indices: Tensor) -> Tensor:
    """Indexing with a single number that is on a GPU would fetch it from there."""
    axis = a.get("axis", 0) % x.ndim
    rows = x.index_select(axis, indices.flatten() % x.shape[axis])
    return rows.reshape([*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]])


def _attention(a: Attributes, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """The keys come transposed, as the graph had them for its product."""
    with sdpa_kernel(ATTENTION_KERNELS) if queries.is_cuda else contextlib.nullcontext():
        return F.scaled_dot_product_attention(queries, keys.mT, values, scale=a.get("scale", 1.0))


def _reduce(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def run(a: Attributes, x: Tensor, axes: Tensor | None = None) -> Tensor:
        return function(x, dim=_setting(a, "axes", axes) or list(range(x.ndim)), keepdim=bool(a.get("keepdims", 1)))

    return run


def _plain(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda _, *inputs: function(*inputs)


_PLAIN: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(torch, name.lower()) for name in ("Abs", "Add", "Ceil", "Erf", "Exp", "Floor", "MatMul", "Mul")},
    **{
        name: getattr(torch, name.lower()) for name in ("Neg", "Pow", "Relu", "Sigmoid", "Sqrt", "Sub", "Tanh", "Where")
    },
    "Div": lambda x, y: torch.div(x, y, rounding_mode=None if x.is_floating_point() else "trunc"),
    "Dropout": lambda x, *_: x,
    "Equal": torch.eq,
    "Expand": lambda x, shape: x.expand(torch.broadcast_shapes(x.shape, shape.tolist())),
    "FusedLinear": lambda x, weights, bias: F.linear(x, weights.T, bias),
    "GlobalAveragePool": lambda x: x.mean((2, 3), keepdim=True),
    "HardSwish": F.hardswish,
    "Identity": lambda x: x,
    "Max": lambda *inputs: functools.reduce(torch.maximum, inputs),
    "Min": lambda *inputs: functools.reduce(torch.minimum, inputs),
    "PRelu": lambda x, slope: torch.where(x < 0, x * slope, x),
    "Range": lambda start, end, step: torch.arange(start.item(), end.item(), step.item(), dtype=start.dtype),
}
OPERATORS: dict[str, Callable[..., Any]] = {name: _plain(function) for name, function in _PLAIN.items()} | {
    "AveragePool": _average_pool,
    "BatchNormalization": _batch_norm,
    "Cast": lambda a, x: x.to(TYPES[a["to"]]),
    "Clip": _clip,
    "Concat": lambda a, *inputs: torch.cat(inputs, a["axis"]),
    "Constant": lambda a: as_tensor(next(a[name] for name in a if name.startswith("value"))),
    "ConstantOfShape": lambda a, shape: as_tensor(a.get("value", 0.0)).reshape(()).expand(shape.tolist()),
    "Conv": _conv,
    "ConvTranspose": _transposed_conv,
    "Flatten": lambda a, x: x.reshape(math.prod(x.shape[: a.get("axis", 1)]), -1),
    "FusedAttention": _attention,
    "Gather": _gather,
    "Gelu": lambda a, x: F.gelu(x, approximate=a.get("approximate", b"none").decode()),
    "Gemm": _gemm,
    "HardSigmoid": lambda a, x: (x * a.get("alpha", 0.2) + a.get("beta", 0.5)).clamp(0, 1),
    "LayerNormalization": _layer_norm,
    "LeakyRelu": lambda a, x: F.leaky_relu(x, a.get("alpha", 0.01)),
    "MaxPool": _max_pool,
    "Mod": lambda a, x, y: torch.fmod(x, y) if a.get("fmod") else x % y,
    "Pad": _pad,
    "ReduceL2": _reduce(torch.linalg.vector_norm),
    "ReduceMax": _reduce(torch.amax),
    "ReduceMean": _reduce(torch.mean),
    "ReduceSum": _reduce(torch.sum),
    "Reshape": _reshape,
    "Resize": _resize,
    "Shape": lambda a, x: torch.tensor(x.shape[a.get("start", 0) : a.get("end")], dtype=torch.int64),
    "Slice": _slice,
    "Softmax": _softmax,
    "Split": _split,
    "Squeeze": _squeeze,
    "Transpose": lambda a, x: x.permute(a.get("perm") or list(reversed(range(x.ndim)))),
    "Unsqueeze": _unsqueeze,
    "Upsample": _resize,
}
TAKE_SETTINGS = frozenset(
    ["Clip", "Dropout", "Expand", "Pad", "Reshape", "Resize", "Slice", "Split", "Squeeze", "Unsqueeze", "Upsample"]
    + [name for name in OPERATORS if name.startswith("Reduce")]
)
"""Operators whose inputs after the first are settings, which stay on the host."""
