"""A timm network as the ONNX file that `OnnxBackbone` takes."""

import io
import warnings
from pathlib import Path
from typing import Any

import timm
import torch

from insearch.errors import ModelError
from insearch.models.backbones.pixels import IMAGENET
from insearch.models.files import one_line


class _Features(torch.nn.Module):
    """The last feature map or tokens, from pixels with ImageNet's normalisation whatever the network's own is."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network
        mean, deviation = (torch.tensor(network.pretrained_cfg[key]) for key in ("mean", "std"))
        self.scale = (torch.tensor(IMAGENET.deviation) / deviation)[:, None, None]
        self.shift = ((torch.tensor(IMAGENET.mean) - mean) / deviation)[:, None, None]

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        features = self.network.forward_features(pixels * self.scale + self.shift)
        return features.permute(0, 3, 1, 2) if getattr(self.network, "output_fmt", "") == "NHWC" else features


def export(name: str, weights: Path, target: Path) -> None:
    graph = io.BytesIO()  # so that a failed write isn't taken for a failed export
    try:
        network = timm.create_model(name, pretrained=True, pretrained_cfg_overlay={"file": str(weights)}).eval()
        sides = {} if network.pretrained_cfg.get("fixed_input_size") else {2: "height", 3: "width"}
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            torch.onnx.export(
                _Features(network).eval(),
                (torch.zeros(2, *network.pretrained_cfg["input_size"]),),
                graph,
                input_names=["pixels"],
                dynamic_axes={"pixels": {0: "batch", **sides}},
                opset_version=17,
                dynamo=False,
            )
    except Exception as error:
        raise ModelError(f"timm/{name} can't be exported from {weights}", advice=one_line(error)) from error
    target.write_bytes(graph.getbuffer())
