"""The fused kernels against NumPy in float64, on every instruction set of this processor."""

import itertools
import math

import numpy as np
import pytest

from insearch.errors import InputError
from insearch.native.networks import (
    HEAD,
    Convolutions,
    Operation,
    Step,
    Transformer,
    instruction_sets,
    pack_convolutions,
    pack_transformer,
)

pytestmark = pytest.mark.parametrize("instructions", instruction_sets())


def layer(random, inputs, outputs):
    return random.standard_normal((inputs, outputs)) / inputs**0.5, random.standard_normal(outputs) / 4


def error(got, wanted):
    assert got.shape == wanted.shape
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


def transformer_layers(random, width, hidden):
    block = [(width, 3 * width), (width, width), (width, hidden), (hidden, width)]
    return [layer(random, *shape) for shape in [(21, width), *block, *block, (width, width)]]


def encoded(layers, inputs, positions):
    def apply(x, layer):
        return x @ layer[0] + layer[1]

    def norm(x):
        return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 1e-6)

    x = apply(inputs, layers[0]) + positions
    for mix, project, expand, contract in zip(*[iter(layers[1:-1])] * 4, strict=True):
        queries, keys, values = apply(norm(x), mix).reshape(len(x), 3, -1, HEAD).transpose(1, 2, 0, 3)
        shares = np.exp(queries @ keys.mT)
        x = x + apply(np.hstack(shares / shares.sum(-1, keepdims=True) @ values), project)
        hidden = apply(norm(x), expand)
        x = x + apply(hidden * (1 + np.vectorize(math.erf)(hidden / 2**0.5)) / 2, contract)
    return apply(norm(x), layers[-1])


@pytest.mark.parametrize(("count", "width", "hidden"), [(1, 64, 16), (17, 128, 112), (61, 64, 256), (133, 192, 96)])
def test_a_transformer_agrees_with_numpy_on_any_number_of_threads(instructions, use_threads, count, width, hidden):
    random = np.random.default_rng(count)
    layers = transformer_layers(random, width, hidden)
    for matrix, _ in layers[1:-1:4]:
        matrix[:, :width] /= 4  # so that attention is neither even nor all on one token
    inputs, positions = (random.standard_normal((2, count, size), np.float32) for size in (21, width))
    network = Transformer(pack_transformer(layers, float_expansions=width // 128), instructions)
    got = network(inputs, positions, False)
    assert error(got, np.array([encoded(layers, *pair) for pair in zip(inputs, positions, strict=True)])) < 0.05
    use_threads(3)
    np.testing.assert_array_equal(network(inputs[::-1], positions[::-1], True)[::-1], got)


def convolution_steps(random, int8):
    def step(operation, source, inputs, outputs, stride=1, activated=True):
        slopes = random.random(outputs) if activated else None
        quantised = int8 and operation == Operation.POINTWISE
        return Step(operation, source, layer(random, inputs, outputs), slopes, stride, int8=quantised)

    return [
        step(Operation.STEM, 0, 27, 16, stride=1 + int8),
        step(Operation.POINTWISE, 1, 16, 112, activated=False),
        step(Operation.DEPTHWISE, 2, 9, 112),
        step(Operation.POINTWISE, 3, 112, 32),
        Step(Operation.POOL, 4),
        step(Operation.DEPTHWISE, 5, 9, 32, activated=False),
        Step(Operation.MERGE, 4, coarser=6),
        step(Operation.DEPTHWISE, 6, 9, 32, stride=2),
    ]


def convolved(steps, picture):
    maps = [picture]
    for step in steps:
        x, (matrix, bias) = maps[step.input], step.layer
        padded, (height, width, _) = np.pad(x, ((1, 1), (1, 1), (0, 0))), x.shape
        corners = itertools.product(range(3), repeat=2)
        windows = np.stack([padded[y : y + height : step.stride, k : k + width : step.stride] for y, k in corners], 2)
        match step.operation:
            case Operation.STEM:
                x = windows.reshape(*windows.shape[:2], -1) @ matrix + bias
            case Operation.POINTWISE:
                x = x @ matrix + bias
            case Operation.DEPTHWISE:
                x = np.einsum("yxkc,kc->yxc", windows, matrix) + bias
            case Operation.POOL:
                x = x.reshape(height // 2, 2, width // 2, 2, -1).max((1, 3))
            case Operation.MERGE:
                x = x + maps[step.coarser].repeat(2, 0).repeat(2, 1)
            case Operation.DENSE:
                x = x.reshape(1, 1, -1) @ matrix + bias
        maps.append(x if step.slopes is None else np.where(x < 0, x * step.slopes, x))
    return maps


@pytest.mark.parametrize("int8", [False, True])
@pytest.mark.parametrize("size", [(4, 4), (12, 20), (44, 196)])  # the last is too large for its maps to be kept whole
def test_convolutions_agree_with_numpy(instructions, int8, size):
    random = np.random.default_rng(size)
    steps, pictures = convolution_steps(random, int8), random.integers(0, 256, (2, *size, 3), np.uint8)
    flat = convolved(steps, pictures[0] - 100.5)[8].size
    steps.append(Step(Operation.DENSE, 8, layer(random, flat, 16), int8=int8))
    got = Convolutions(pack_convolutions(steps, [9, 7], 100.5), instructions)(pictures, True)
    for number, picture in enumerate(pictures):
        maps = convolved(steps, picture - 100.5)
        assert max(error(got[0][number], maps[9]), error(got[1][number], maps[7])) < (0.04 if int8 else 1e-5)


def test_what_does_not_fit_is_refused(instructions):
    random = np.random.default_rng(0)
    layers, steps = transformer_layers(random, 64, 32), convolution_steps(random, False)
    picture, tokens = np.zeros((1, 4, 4, 3), np.uint8), np.zeros((1, 5, 64), np.float32)

    def convolve(steps, outputs, pictures):
        return Convolutions(pack_convolutions(steps, outputs), instructions)(pictures, False)

    for call, message in (
        (lambda: Transformer(pack_transformer(layers), "mmx"), "no instruction set"),
        (lambda: Transformer(pack_transformer(layers[1:]), instructions), "four layers"),
        (lambda: Transformer(pack_transformer(layers[::-1][:-1] + layers[-1:]), instructions), "don't fit together"),
        (lambda: Transformer(pack_transformer(layers), instructions)(tokens, tokens, False), "tokens don't fit"),
        (lambda: convolve(steps, [8], picture[:, :3]), "size doesn't fit"),
        (lambda: convolve(steps, [8], picture[..., :2]), "must have the shape"),
        (lambda: convolve(steps[1:], [7], picture), "has no input"),
        (lambda: convolve(steps, [9], picture), "isn't in the network"),
    ):
        with pytest.raises(InputError, match=message):
            call()
