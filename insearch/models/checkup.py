"""What `insearch doctor` asks of the default models. Nothing is downloaded."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from insearch.errors import DeviceError
from insearch.models.backbones.dinov2 import SMALL, Dinov2
from insearch.models.faces.fused import FUSED_SFACE, FUSED_YUNET
from insearch.models.faces.loading import PICTURE_AXES, SFACE, YUNET
from insearch.models.files import ModelFile, fetch
from insearch.models.fused import FusedNetwork, Fusion
from insearch.models.runner import SAMPLE_SIDE, Network
from insearch.models.runtime import InferenceOptions, Runtime

LEAST_COSINE = 0.98
"""The least cosine between a back end's outputs and those of fp32 on the CPU."""


class ModelCheck(NamedTuple):
    file: ModelFile
    run: Callable[[Runtime, np.ndarray], tuple[Network, np.ndarray]]
    """Loads the network, and returns it with its outputs for a picture."""

    def compare(self, runtime: Runtime, picture: np.ndarray) -> str:
        """Run it on a uint8 picture of `SAMPLE_SIDE` pixels square, beside fp32 on the CPU."""
        network, got = self.run(runtime, picture)
        is_reference = runtime.device == "cpu" and network.precision == "fp32"
        wanted = got if is_reference else self.run(Runtime("cpu", InferenceOptions("onnxruntime", "fp32")), picture)[1]
        cosine = np.vdot(got, wanted) / np.linalg.norm(got) / np.linalg.norm(wanted)
        if not cosine >= LEAST_COSINE:
            raise DeviceError(
                f"{network.description} has cosine {cosine:.3f} to fp32 on the CPU; set inference.precision=fp32 "
                "or another inference.backend"
            )
        return network.description + ("" if is_reference else f"; cosine {cosine:.4f} to fp32 on the CPU")


def _dinov2(runtime: Runtime, picture: np.ndarray) -> tuple[Network, np.ndarray]:
    backbone = Dinov2(fetch(SMALL), runtime)
    return backbone.network, backbone.embed([picture])[0][1]


def _on_pixels(file: ModelFile, fusion: Fusion, side: int, free_axes: tuple[int, ...]) -> ModelCheck:
    def run(runtime: Runtime, picture: np.ndarray) -> tuple[Network, np.ndarray]:
        network = FusedNetwork(fetch(file), runtime, fusion, free_axes=free_axes)
        return network, np.concatenate(network(picture[None, :side, :side].transpose(0, 3, 1, 2)), None)

    return ModelCheck(file, run)


MODELS = {
    "DINOv2": ModelCheck(SMALL, _dinov2),
    "YuNet": _on_pixels(YUNET, FUSED_YUNET, SAMPLE_SIDE, PICTURE_AXES),
    "SFace": _on_pixels(SFACE, FUSED_SFACE, 112, (0,)),
}
