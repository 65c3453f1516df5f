"""Any ONNX image network as a backbone, timm's among them."""

import functools
import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from insearch.common.extras import install
from insearch.errors import ModelError
from insearch.models import cache
from insearch.models.backbones.base import Backbone, Embedding, squeezed
from insearch.models.backbones.pixels import IMAGENET, Normalisation, resize_grid
from insearch.models.files import one_line
from insearch.models.runner import SAMPLE_SIDE, Network
from insearch.models.runtime import Runtime

MOST_LEADING_TOKENS = 9
"""How many tokens may come before the grid's: a class token and up to eight registers."""
PLAIN_RESNET = re.compile(r"resnet(18|34|50|101|152)\.(a1|a2|a3|tv|tv2)_in1k")
"""timm's names for the original design, trained with ImageNet's normalisation."""


class OnnxBackbone(Backbone):
    """It takes normalised RGB (n, 3, h, w), and gives a feature map (n, d, h, w) or tokens (n, t, d).

    The vector is an output (n, d) if there is one, or else the class token, or else the mean of the tokens.
    Unless it `needs_tokens`, it may give only pooled outputs, (n, d) or (n, d, 1, 1), of which the first is used.
    """

    def __init__(
        self,
        path: Path,
        identity: str,
        runtime: Runtime,
        needs_tokens: bool = True,
        normalisation: Normalisation = IMAGENET,
    ) -> None:
        self.identity, self.network = identity, Network(path, runtime, free_axes=(), smallest=16)
        inputs = self.network.inputs
        if len(inputs) != 1 or len(inputs[0].shape) != 4 or inputs[0].shape[1] not in (3, None):
            found = " and ".join(str(value.shape).replace("None", "?") for value in inputs)
            raise ModelError(f"{path} must take one input of shape (n, 3, height, width), not {found}")
        self._fixed, self._normalisation = inputs[0].shape[2:], normalisation
        height, width = (size or SAMPLE_SIDE for size in self._fixed)
        outputs = self.network(np.zeros((1, 3, height, width), np.float32))
        shapes = [output.shape[1:] for output in outputs]
        self._is_pooled = not needs_tokens and all(shape and math.prod(shape[1:]) == 1 for shape in shapes)
        if self._is_pooled:
            self._output, self.dimensions, self.stride = 0, shapes[0][0], 1
        else:
            self._study(path, shapes, height, width)

    def _study(self, path: Path, shapes: Sequence[tuple[int, ...]], height: int, width: int) -> None:
        """Find out, from the outputs for one picture, where the tokens are and how far apart."""
        for index, shape in reversed(list(enumerate(shapes))):
            self._output = index
            if len(shape) == 3 and min(shape[1:]) > 1:
                self.dimensions, self.stride, self._leading = shape[0], max(round(height / shape[1]), 1), 0
                break
            strides = [
                stride
                for stride in range(2, 65)
                if len(shape) == 2
                and height % stride == width % stride == 0
                and 0 <= shape[0] - height * width // stride**2 <= MOST_LEADING_TOKENS
            ]
            if strides:
                self.dimensions, self.stride = shape[1], strides[0]
                self._leading = shape[0] - height * width // self.stride**2
                break
        else:
            found = " and ".join(str(("n", *shape)).replace("'", "") for shape in shapes)
            raise ModelError(
                f"{path} gives {found}, and neither a feature map (n, d, h, w) nor tokens (n, t, d)",
                advice="export it without its pooling and classifier, or use it as embedding.model",
            )
        self._vector = shapes.index((self.dimensions,)) if (self.dimensions,) in shapes else None

    def embed_whole(self, pictures: Sequence[np.ndarray], side: int) -> list[Embedding]:
        if not (self._is_pooled or all(self._fixed)):
            return super().embed_whole(pictures, side)
        return self._embed(squeezed(pictures, *(size or side for size in self._fixed)))

    def _embed(self, pictures: Sequence[np.ndarray]) -> list[Embedding]:
        fitted = [self._fit(picture) for picture in pictures]
        results = self.network.each([(self._normalisation.planes(picture[None]),) for picture in fitted])
        return [self._embedding(*parts) for parts in zip(results, fitted, pictures, strict=True)]

    def _fit(self, picture: np.ndarray) -> np.ndarray:
        import cv2

        height, width = (fixed or size for fixed, size in zip(self._fixed, picture.shape[:2], strict=True))
        shrinks = height * width < picture.shape[0] * picture.shape[1]
        return cv2.resize(picture, (width, height), interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_CUBIC)

    def _embedding(self, outputs: Sequence[np.ndarray], fitted: np.ndarray, picture: np.ndarray) -> Embedding:
        output = outputs[self._output][0].astype(np.float32, copy=False)
        if self._is_pooled:
            return output.ravel(), output.reshape(1, 1, -1)
        if output.ndim == 3:
            tokens = output.transpose(1, 2, 0)
        else:
            tokens = output[self._leading :].reshape(*self.grid(fitted), self.dimensions)
        if self._vector is not None:
            vector = outputs[self._vector][0].astype(np.float32)
        else:
            vector = output[0] if self._leading else tokens.mean((0, 1))
        return vector, np.ascontiguousarray(resize_grid(tokens, *self.grid(picture)))


def exported(name: str, weights: Path) -> Path:
    """The ONNX file of a timm network. Only making it needs torch and timm, and a plain ResNet needs neither."""
    plain = PLAIN_RESNET.fullmatch(name)
    code = ("resnet.py", "graph_builder.py") if plain else ("timm_export.py",)
    key = cache.key(name, cache.digest(weights), *(cache.digest(Path(__file__).with_name(file)) for file in code))
    return cache.cached(key, functools.partial(_build, weights) if plain else functools.partial(_export, name, weights))


def _build(weights: Path, target: Path) -> None:
    from insearch.models.backbones.resnet import write

    write(weights, target)


def _export(name: str, weights: Path, target: Path) -> None:
    try:
        from insearch.models.backbones.timm_export import export
    except (ImportError, RuntimeError) as error:
        raise ModelError(
            f"timm/{name} needs timm once, to export it", advice=f"{one_line(error)}; {install('timm')}"
        ) from error
    export(name, weights, target)
