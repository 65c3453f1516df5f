"""Face embeddings: SFace (Zhong et al., 2021), or an ArcFace model."""

import itertools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from insearch.models.faces.alignment import SIDE, similarity
from insearch.models.faces.detection import Run
from insearch.models.pictures import Pictures, cut_outs, gpu_of, planes
from insearch.native.device_array import AnyArray

if TYPE_CHECKING:
    import onnx

BATCH, GPU_BATCH = 8, 256
"""How many faces are aligned and embedded together, on the CPU and on a GPU."""

Curve = tuple[tuple[float, ...], tuple[float, ...]]
"""A piecewise linear function, by the x and the y of its corners."""
SFACE_CLARITY: Curve = ((7, 9, 11, 12, 14), (0.12, 0.37, 0.63, 0.73, 0.85))
"""Clarity by the length of SFace's vector, which is the shorter, the less can be seen of a face."""
EVEN_CLARITY: Curve = ((0,), (0.7,))
RESOLVED: Curve = ((0.25, 0.5), (0, 0.3))
GOOD_CLARITY = 0.63
"""A short vector tells more of a face that is turned away than of one that has too few pixels. So, by the picture's
pixels to one of the aligned face, RESOLVED gives the share of its way up to GOOD_CLARITY that a low clarity is raised.
The share was measured on profiles."""


class Views(NamedTuple):
    """Embedded faces."""

    vectors: np.ndarray
    """Of unit length."""
    clarities: np.ndarray
    """The expected cosine between each vector and its person's true one."""

    @classmethod
    def join(cls, parts: Iterable[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class Embedder:
    def __init__(self, network: Run, centred: bool, clarity: Curve) -> None:
        """A `centred` network takes RGB from -1 to 1, and any other from 0 to 255."""
        self._network, self._centred, self._clarity = network, centred, clarity

    def views(self, faces: Sequence[tuple[AnyArray, np.ndarray]]) -> Views:
        """For one or more faces, each given as the pixels of its picture and its landmarks there."""
        pictures, landmarks = zip(*faces, strict=True)
        scales, shifts = similarity(np.array(landmarks))
        step = GPU_BATCH if gpu_of(pictures) else BATCH
        batches = np.split(np.arange(len(faces)), range(step, len(faces), step))
        vectors, clarities = self._embed(cut_outs(pictures, rows, scales[rows], shifts[rows], SIDE) for rows in batches)
        return Views(vectors, clarities + np.interp(abs(scales), *RESOLVED) * np.maximum(GOOD_CLARITY - clarities, 0))

    def __call__(self, faces: Iterable[np.ndarray]) -> Views:
        """For one or more aligned faces."""
        faces = iter(faces)
        return self._embed(iter(lambda: list(itertools.islice(faces, BATCH)), []))

    def _embed(self, batches: Iterable[Pictures]) -> Views:
        parts = []
        for faces in batches:
            batch = planes(faces, divisor=127.5, offset=-1) if self._centred else planes(faces)
            parts.append(np.asarray(self._network(batch)[0]).reshape(len(batch), -1))
        vectors = np.nan_to_num(np.concatenate(parts), posinf=0, neginf=0)
        lengths = np.linalg.norm(vectors, axis=1)
        return Views(vectors / np.maximum(lengths, 1e-12)[:, None], np.interp(lengths, *self._clarity))


def without_prelu(model: "onnx.ModelProto") -> "onnx.ModelProto":
    """Write each PReLU of a feature map as `a x + (1 - a) relu(x)`, with 1x1 depthwise convolutions for the products.

    ONNX Runtime's CPU convolutions work in a blocked layout that its PReLU lacks, and that PReLU isn't vectorised.
    This is the same function, and takes SFace half the time.
    """
    from onnx import helper, numpy_helper

    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for at, node in reversed(list(enumerate(graph.node))):
        if node.op_type != "PRelu" or node.input[1] not in constants or constants[node.input[1]].dims[-2:] != [1, 1]:
            continue
        x, y = node.input[0], node.output[0]
        slopes = numpy_helper.to_array(constants[node.input[1]]).reshape(-1, 1, 1, 1)
        if len(slopes) == 1:
            continue
        for name, weights in (("slopes", slopes), ("rest", 1 - slopes)):
            graph.initializer.append(numpy_helper.from_array(weights, f"{y}.{name}"))
        each: dict[str, Any] = {"group": len(slopes), "kernel_shape": [1, 1]}
        del graph.node[at]
        graph.node.insert(at, helper.make_node("Relu", [x], [f"{y}.relu"]))
        graph.node.insert(at + 1, helper.make_node("Conv", [f"{y}.relu", f"{y}.rest"], [f"{y}.bent"], **each))
        graph.node.insert(at + 2, helper.make_node("Conv", [x, f"{y}.slopes"], [f"{y}.straight"], **each))
        graph.node.insert(at + 3, helper.make_node("Add", [f"{y}.straight", f"{y}.bent"], [y]))
    return model
