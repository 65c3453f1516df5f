"""DINOv2 as a backbone: pictures into patches, and position embeddings for any grid."""

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from insearch.errors import ModelError
from insearch.models.backbones.base import Backbone, Embedding
from insearch.models.backbones.pixels import IMAGENET, resize_grid
from insearch.models.files import ModelFile, digest, one_line
from insearch.models.fused import FusedNetwork, Fusion, Run
from insearch.models.runtime import Runtime
from insearch.native import networks
from insearch.native.arrayfile import Arrays
from insearch.native.device import Device
from insearch.native.device_array import DeviceArray, upload

if TYPE_CHECKING:
    import onnx

SMALL = ModelFile(
    "facebook/dinov2-small",
    "model.safetensors",
    "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    "ed25f3a31f01632728cabb09d1542f84ab7b0056",
)
GREY = 128
"""The pixel value that the graph subtracts, so that a patch of this grey adds nothing to its token."""
HEAD = 64
"""The dimensions of an attention head, in every size of DINOv2."""
GRIDS = 32
"""For how many sizes of grid the interpolated position embeddings are cached."""


class Dinov2(Backbone):
    """From a safetensors file with the names that `transformers` gives the weights."""

    def __init__(self, path: Path, runtime: Runtime) -> None:
        with _weights(path) as weights:
            kernel, bias, first, table = (
                weights.get_tensor(f"embeddings.{name}").astype(np.float32, copy=False)
                for name in (
                    "patch_embeddings.projection.weight",
                    "patch_embeddings.projection.bias",
                    "cls_token",
                    "position_embeddings",
                )
            )
            self.dimensions, self.stride = len(kernel), kernel.shape[-1]
            self._first = first[0] + table[0, :1]
            self._table = table[0, 1:].reshape(*[math.isqrt(table.shape[1] - 1)] * 2, self.dimensions)
            self._grey = bias + (kernel.sum((2, 3)) * (GREY / 255 - IMAGENET.mean) / IMAGENET.deviation).sum(1)
        self.identity = f"dinov2:{digest(path)[:16]}"
        fusion, read_int8 = Fusion(_packed, _started, "int8"), functools.partial(_graph, int8=True)
        self.network = FusedNetwork(path, runtime, fusion, read=_graph, read_int8=read_int8, smallest=2)
        self._positions = functools.lru_cache(GRIDS)(self._interpolate)
        self._uploaded_positions = functools.lru_cache(GRIDS)(self._upload_positions)

    def embed_on_gpu(self, pictures: DeviceArray) -> tuple[np.ndarray, DeviceArray]:
        """For a batch on the network's GPU: the vectors, and the tokens (n, rows, columns, d), left there."""
        count, (rows, columns) = len(pictures), self.grid(pictures[0])
        # A strip is one line of one patch. The class token's strips, which come first, are made up.
        strips = np.arange(rows * self.stride * columns).reshape(rows, self.stride, columns).swapaxes(1, 2)
        order = np.concatenate([np.full(self.stride, -1), strips.ravel()])
        patches = pictures.reshape(count, strips.size, -1).take(order, 1, GREY).reshape(count, 1 + rows * columns, -1)
        positions = self._uploaded_positions(pictures.device, rows, columns).take(np.zeros(count), 0)
        tokens = self.network(patches, positions)[0]
        grids = tokens.take(np.arange(1, 1 + rows * columns), 1).reshape(count, rows, columns, -1)
        return np.asarray(tokens.take([0], 1))[:, 0], grids

    def _upload_positions(self, device: Device, rows: int, columns: int) -> DeviceArray:
        return upload(device, [self._positions(rows, columns).astype(np.float32)])[0]

    def _embed(self, pictures: Sequence[np.ndarray]) -> list[Embedding]:
        grids = [self.grid(picture) for picture in pictures]
        requests = [(self._patches(p), self._positions(*grid)) for p, grid in zip(pictures, grids, strict=True)]
        tokens = (outputs[0][0] for outputs in self.network.each(requests))
        return [(one[0], one[1:].reshape(*grid, -1)) for one, grid in zip(tokens, grids, strict=True)]

    def _patches(self, picture: np.ndarray) -> np.ndarray:
        rows, columns = self.grid(picture)
        patches = picture.reshape(rows, self.stride, columns, -1).swapaxes(1, 2).reshape(1, rows * columns, -1)
        return np.concatenate([np.full_like(patches[:, :1], GREY), patches], axis=1)

    def _interpolate(self, rows: int, columns: int) -> np.ndarray:
        grid = resize_grid(self._table, rows, columns, cubic=True)
        positions = np.concatenate([self._first, grid.reshape(rows * columns, -1) + self._grey])[None]
        return rotate(positions) if self.network.precision == "int8" else positions


def spread(vectors: np.ndarray) -> np.ndarray:
    """An orthogonal map of the last axis that shares out any one large value: fixed signs, then Hartley's transform."""
    signs = np.random.RandomState(0).choice(np.array([-1, 1], np.float32), vectors.shape[-1])
    spectrum = np.fft.fft(vectors * signs, norm="ortho")
    return spectrum.real - spectrum.imag


def rotate(vectors: np.ndarray) -> np.ndarray:
    """Into the int8 graph's residual stream, which leaves out the mean that every norm would subtract."""
    return spread(vectors - vectors.mean(-1, keepdims=True))


@contextlib.contextmanager
def _weights(path: Path) -> Iterator[Any]:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy") as weights:
            names = set(weights.keys())
            if "encoder.layer.0.mlp.fc1.weight" not in names or "embeddings.register_tokens" in names:
                raise ModelError(f"{path} isn't DINOv2 small, base or large; name other networks as timm/NAME or .onnx")
            yield weights
    except (SafetensorError, OSError, KeyError, ValueError, TypeError) as error:
        raise ModelError(f"{path} is damaged or isn't DINOv2's weights", advice=one_line(error)) from error


def _graph(path: Path, int8: bool = False) -> "onnx.ModelProto":
    from insearch.models.backbones.dinov2_graph import Int8Transformer, Transformer

    with _weights(path) as file:
        return (Int8Transformer if int8 else Transformer)(_tensors(file)).model()


def _packed(path: Path) -> Arrays:
    from insearch.models.backbones.dinov2_graph import Int8Transformer

    with _weights(path) as file:
        transformer = Int8Transformer(_tensors(file))
        kernel = transformer.patch_kernel()
        return networks.pack_transformer(transformer.fused_layers((kernel, -GREY * kernel.sum(0))))


def _started(arrays: Arrays, instructions: str) -> Run:
    encode = networks.Transformer(arrays, instructions)
    return lambda inputs, on_all_cores: [encode(inputs[0], inputs[1], on_all_cores)]


def _tensors(file: Any) -> dict[str, np.ndarray]:
    tensors = {name: file.get_tensor(name).astype(np.float32, copy=False) for name in file.keys()}  # noqa: SIM118
    if not all(np.isfinite(tensor).all() for tensor in tensors.values()):
        raise ValueError("some of its weights aren't numbers")
    return tensors
