"""Transformers and separable convolutions as fused kernels for x86. csrc/networks/networks.h has the method.

A network is a dict of packed arrays, so that it can be saved once and then mapped.
"""

import enum
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from insearch.native.arrayfile import Arrays
from insearch.native.device import CPU

STRIP, HEAD = 16, 64
"""A layer's outputs are a multiple of STRIP, and an attention head has HEAD dimensions."""

Layer = tuple[np.ndarray, np.ndarray]
"""A matrix (inputs, outputs) and a bias."""


def instruction_sets() -> list[str]:
    """Those of this processor for which there are kernels, slowest first. There may be none."""
    return CPU.module.network_instructions()


def quantise(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """int8 weights, no pair of which adds up to more than 128, and each column's step."""
    pairs = matrix[::2] + matrix[1::2]
    largest = abs(matrix).max(0).clip(abs(pairs).max(0))
    steps = (largest / 127).clip(1e-30)
    return (matrix / steps).round().astype(np.int8), steps


def pack_transformer(layers: Iterable[Layer], float_expansions: int = 0) -> dict[str, np.ndarray]:
    """From the embedding, four layers for each block, and a layer that reads the final norm.

    A block's layers give the queries, keys and values side by side, read attention's result, expand and contract.
    The norms only divide by the root mean square. The first `float_expansions` blocks expand in floats, not in int8.
    """
    arrays: dict[str, np.ndarray] = {}
    floats = {0, *(4 * block + 3 for block in range(float_expansions))}
    for number, layer in enumerate(layers):
        arrays |= _packed(number, layer, int8=number not in floats)
    return arrays


class Transformer:
    def __init__(self, arrays: Arrays, instructions: str) -> None:
        count = sum(name.endswith(".terms") for name in arrays)
        self._native = CPU.module.Transformer([_layer(arrays, number) for number in range(count)], instructions)

    def __call__(self, inputs: np.ndarray, positions: np.ndarray, on_all_cores: bool) -> np.ndarray:
        """The tokens (batch, count, width). `positions`, of the same shape, is added to the embedding of `inputs`."""
        pairs = zip(inputs, positions, strict=True)
        return np.stack([self._native.encode(*pair, on_all_cores) for pair in pairs])


class Operation(enum.IntEnum):
    """As in networks.h. The matrices of STEM, DEPTHWISE and DENSE have their rows in the order of the pixels."""

    STEM = 0
    POINTWISE = 1
    DEPTHWISE = 2
    POOL = 3
    MERGE = 4
    DENSE = 5


class Step(NamedTuple):
    """It makes the next feature map. Map 0 is the picture."""

    operation: Operation
    input: int
    layer: Layer = (np.empty((0, 0)), np.empty(0))
    slopes: np.ndarray | None = None
    """By channel, the factor for negative results, which is 0 for ReLU."""
    stride: int = 1
    coarser: int = 0
    int8: bool = False


def pack_convolutions(steps: Sequence[Step], outputs: Sequence[int], centre: float = 0) -> dict[str, np.ndarray]:
    """`outputs` are the numbers of the maps that the network gives. `centre` is subtracted from the picture."""
    table = [(step.operation, step.input, step.coarser, step.stride) for step in steps]
    arrays = {"steps": np.array(table), "outputs": np.array(outputs), "centre": np.array([centre], float)}
    for number, step in enumerate(steps):
        if step.layer[0].size:
            arrays |= _packed(number, step.layer, step.int8)
        if step.slopes is not None:
            arrays[f"{number}.slopes"] = step.slopes.astype(np.float32)
    return arrays


class Convolutions:
    def __init__(self, arrays: Arrays, instructions: str) -> None:
        steps = [
            (*row, _layer(arrays, number) if f"{number}.terms" in arrays else None, arrays.get(f"{number}.slopes"))
            for number, row in enumerate(arrays["steps"].tolist())
        ]
        self._native = CPU.module.Convolutions(steps, arrays["centre"].item(), instructions)
        self._outputs = arrays["outputs"].tolist()

    def __call__(self, pictures: np.ndarray, on_all_cores: bool) -> list[np.ndarray]:
        """For uint8 (n, height, width, 3) pictures, each output as (n, rows, columns, channels)."""
        return self._native.run(pictures, self._outputs, on_all_cores)


def _packed(number: int, layer: Layer, int8: bool) -> dict[str, np.ndarray]:
    matrix, bias = layer
    if int8:
        whole, steps = quantise(matrix)
        words = np.ascontiguousarray(whole.reshape(-1, 4, len(bias)).swapaxes(1, 2)).view(np.int32)
        terms = [bias, steps, whole.sum(0)]
    else:
        words, terms = np.ascontiguousarray(matrix, np.float32).view(np.int32), [bias]
    strips = np.ascontiguousarray(words.reshape(len(words), -1, STRIP).swapaxes(0, 1))
    return {f"{number}.weights": strips, f"{number}.terms": np.array(terms, np.float32)}


def _layer(arrays: Arrays, number: int) -> tuple[np.ndarray, np.ndarray]:
    return arrays[f"{number}.weights"], arrays[f"{number}.terms"]
