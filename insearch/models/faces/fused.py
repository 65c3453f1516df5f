"""YuNet and SFace on the fused kernels, with the inputs and outputs of their graphs. Pixels must be whole numbers."""

from pathlib import Path

import numpy as np

from insearch.models.backends.base import Arrays
from insearch.models.fused import Fusion, Run
from insearch.native import arrayfile
from insearch.native.networks import Convolutions

HEADS = (slice(0, 1), slice(1, 2), slice(2, 6), slice(6, 16))
"""The channels of YuNet's class, object, box and landmarks."""


def _pack_yunet(path: Path) -> arrayfile.Arrays:
    from insearch.models.faces.packing import pack_yunet

    return pack_yunet(path)


def _pack_sface(path: Path) -> arrayfile.Arrays:
    from insearch.models.faces.packing import pack_sface

    return pack_sface(path)


def _start_yunet(arrays: arrayfile.Arrays, instructions: str) -> Run:
    network = Convolutions(arrays, instructions)

    def run(inputs: Arrays, on_all_cores: bool) -> list[np.ndarray]:
        maps = network(_interleaved(inputs[0][:, ::-1]), on_all_cores)
        levels = [one.reshape(len(one), -1, one.shape[3]) for one in maps]
        outputs = [level[..., head] for head in HEADS for level in levels]
        return [0.5 + 0.5 * np.tanh(0.5 * logits) for logits in outputs[:6]] + outputs[6:]  # the sigmoid

    return run


def _start_sface(arrays: arrayfile.Arrays, instructions: str) -> Run:
    network = Convolutions(arrays, instructions)
    return lambda inputs, on_all_cores: [network(_interleaved(inputs[0]), on_all_cores)[0][:, 0, 0]]


def _interleaved(planes: np.ndarray) -> np.ndarray:
    """This copies nothing of what `pictures.planes` gives."""
    return np.ascontiguousarray(planes.transpose(0, 2, 3, 1), np.uint8)


FUSED_YUNET, FUSED_SFACE = Fusion(_pack_yunet, _start_yunet, "fp32"), Fusion(_pack_sface, _start_sface, "int8")
