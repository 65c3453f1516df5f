"""Which detector and embedder to use: YuNet and SFace, or those of an insightface pack."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from insearch.errors import ModelError
from insearch.models.faces.alignment import SIDE
from insearch.models.faces.detection import Detector, Scrfd, YuNet
from insearch.models.faces.embedding import EVEN_CLARITY, SFACE_CLARITY, Embedder, without_prelu
from insearch.models.faces.fused import FUSED_SFACE, FUSED_YUNET
from insearch.models.files import ModelFile, digest, fetch, places_of
from insearch.models.fused import FusedNetwork
from insearch.models.runner import Network
from insearch.models.runtime import Runtime

if TYPE_CHECKING:
    import onnx

YUNET = ModelFile(
    "opencv/face_detection_yunet",
    "face_detection_yunet_2023mar.onnx",
    "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
)
SFACE = ModelFile(
    "opencv/face_recognition_sface",
    "face_recognition_sface_2021dec_int8bq.onnx",
    "fb143eea07838aa532d1c95df5f69899974ea0140e1fba05e94204be13ed74ee",
)
PICTURE_AXES = (0, 2, 3)


class FaceModels(NamedTuple):
    detector: Detector
    embedder: Embedder
    identities: dict[str, str]
    """The SHA-256 of each, by role."""
    on_gpu: bool = False
    """Whether both run on a GPU."""


def load_face_models(pack: str, runtime: Runtime) -> FaceModels:
    """The defaults if `pack` is empty; otherwise it is a pack's folder or name."""
    detector: Detector
    if pack:
        folder = _pack_folder(pack)
        outlines = {path: _outline(path) for path in sorted(folder.glob("*.onnx"))}
        detecting, embedding = _detector_in(folder, outlines), _embedder_in(folder, outlines)
        finding = Network(detecting, runtime, free_axes=PICTURE_AXES)
        detector = Scrfd(finding, outlines[detecting].outputs // 3)
        centred, clarity = not outlines[embedding].centres, EVEN_CLARITY
    else:
        detecting, embedding = fetch(YUNET), fetch(SFACE)
        finding = FusedNetwork(detecting, runtime, FUSED_YUNET, free_axes=PICTURE_AXES)
        detector = YuNet(finding)
        centred, clarity = False, SFACE_CLARITY
    describing = FusedNetwork(embedding, runtime, None if pack else FUSED_SFACE, prepare=without_prelu)
    identities = {"detector": digest(detecting), "embedder": digest(embedding)}
    return FaceModels(
        detector, Embedder(describing, centred, clarity), identities, finding.on_gpu and describing.on_gpu
    )


def _pack_folder(pack: str) -> Path:
    places = places_of(pack, "~/.insightface/models")
    # Some packs' archives unpack into a folder within one of the same name.
    for folder in (one for place in places for one in (place, place / place.name)):
        if os.path.isdir(folder) and any(folder.glob("*.onnx")):  # noqa: PTH112 - never raises
            return folder
    tried = ", ".join(dict.fromkeys(map(str, places)))
    raise ModelError(
        f"faces.model={pack} names no folder of ONNX files; unpack the insightface pack in one of: {tried}"
    )


class _Outline(NamedTuple):
    shape: tuple[int, ...]
    """Of the first input, with 0 for a free axis."""
    inputs: int
    outputs: int
    centres: bool
    """The graph centres and scales the pixels itself, as those that came from MXNet do."""


def _outline(path: Path) -> _Outline:
    from insearch.models import graphs

    graph: onnx.GraphProto = graphs.read(path).graph
    constants = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in constants]
    shape = tuple(max(axis.dim_value, 0) for value in inputs[:1] for axis in value.type.tensor_type.shape.dim)
    first = [node.op_type for node in graph.node if node.op_type not in ("Constant", "Identity", "Cast")][:2]
    return _Outline(shape, len(inputs), len(graph.output), sorted(first) == ["Mul", "Sub"])


def _detector_in(folder: Path, outlines: Mapping[Path, _Outline]) -> Path:
    found = [path for path, one in outlines.items() if one.outputs in (9, 15) and one.shape[1:] == (3, 0, 0)]
    return _only(folder, found, "SCRFD detector with landmarks that takes pictures of any size")


def _embedder_in(folder: Path, outlines: Mapping[Path, _Outline]) -> Path:
    found = [path for path, one in outlines.items() if (*one[1:3], one.shape[1:]) == (1, 1, (3, SIDE, SIDE))]
    return _only(folder, found, f"recognition model for {SIDE}x{SIDE} faces")


def _only(folder: Path, found: Sequence[Path], wanted: str) -> Path:
    if len(found) != 1:
        names = " and ".join(path.name for path in found) or "none"
        raise ModelError(f"the pack {folder} must hold one {wanted}, but has {names}")
    return found[0]
