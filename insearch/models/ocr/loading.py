"""Which detector and recogniser to use: PP-OCRv6's small pair from its makers, or those in a folder."""

import os
from pathlib import Path
from typing import NamedTuple

from insearch.errors import ModelError
from insearch.models.files import ModelFile, digest, fetch, one_line, places_of
from insearch.models.ocr.detection import Detector
from insearch.models.ocr.recognition import Recogniser
from insearch.models.runner import Network
from insearch.models.runtime import Runtime

DETECTOR = ModelFile(
    "PaddlePaddle/PP-OCRv6_small_det_onnx",
    "inference.onnx",
    "d73e0058b7a8086bbd57f3d10b8bcd4ff95363f67e06e2762b5e814fe9c9410e",
    "28fe5895c24fd108c19eb3e8479f4ab385fbfc62",
)
RECOGNISER = ModelFile(
    "PaddlePaddle/PP-OCRv6_small_rec_onnx",
    "inference.onnx",
    "5435fd747c9e0efe15a96d0b378d5bd157e9492ed8fd80edf08f30d02fa24634",
    "b8f84f0b80c529de40b4fbb3544b84fa7233a513",
)
SETTINGS = ModelFile(
    RECOGNISER.repository,
    "inference.yml",
    "ab078671bb49f06228eadccd34f1bb501e157f7a047095ffb943ba81512c77d1",
    RECOGNISER.revision,
)
"""The recogniser's settings, which list its characters."""


class OcrModels(NamedTuple):
    detector: Detector
    recogniser: Recogniser
    identities: dict[str, str]
    """The SHA-256 of each, by role."""


def load_ocr_models(folder: str, runtime: Runtime) -> OcrModels:
    """The defaults if `folder` is empty."""
    if folder:
        detecting, recognising = _graph_in(folder, "det"), _graph_in(folder, "rec")
        settings = recognising.with_name(SETTINGS.name)
    else:
        detecting, recognising, settings = map(fetch, (DETECTOR, RECOGNISER, SETTINGS))
    characters = _characters_in_graph(recognising) if not settings.is_file() else _characters_in_settings(settings)
    return OcrModels(
        Detector(Network(detecting, runtime, free_axes=(0, 2, 3))),
        Recogniser(Network(recognising, runtime, free_axes=(0, 3)), characters),
        {"detector": digest(detecting), "recogniser": digest(recognising)},
    )


def _graph_in(name: str, role: str) -> Path:
    """The ONNX file that has `role` in its own name or, as the makers lay them out, in its subfolder's."""
    if (folder := next(filter(os.path.isdir, places_of(name)), None)) is None:
        raise ModelError(f"ocr.model={name} names no folder")
    found = sorted([*folder.glob(f"*{role}*.onnx"), *folder.glob(f"*{role}*/{DETECTOR.name}")])
    if len(found) != 1:
        names = " and ".join(str(path.relative_to(folder)) for path in found) or "none"
        raise ModelError(f"{folder} must hold one *{role}*.onnx or *{role}*/{DETECTOR.name}, but has {names}")
    return found[0]


def _characters_in_settings(path: Path) -> list[str]:
    import yaml

    try:
        # The base loader keeps every item as text, where another would take `~` for nothing and `=` for an error.
        settings = yaml.load(path.read_bytes(), getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        return list(settings["PostProcess"]["character_dict"])
    except (OSError, yaml.YAMLError, KeyError, TypeError) as error:
        raise ModelError(f"{path} has no list under PostProcess.character_dict", advice=one_line(error)) from error


def _characters_in_graph(path: Path) -> list[str]:
    """Some exports keep the list in the graph's metadata, one to a line."""
    from insearch.models import graphs

    for entry in graphs.read(path).metadata_props:
        if entry.key == "character":
            return entry.value.removesuffix("\n").split("\n")
    raise ModelError(f"{path} has no list of characters", advice=f"put its {SETTINGS.name} beside it")
