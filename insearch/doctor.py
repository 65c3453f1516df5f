"""`insearch doctor`: is each part installed, and does each kernel work on this machine?"""

import importlib
import importlib.metadata
import platform
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from insearch.errors import DeviceError
from insearch.native import features, graph, inverted, signed, vocabulary
from insearch.native.device import CPU, Device, SelfCheck, check_name, gpu, threads

KERNELS: dict[str, SelfCheck] = {
    "features": features.self_check,
    "vocabulary": vocabulary.self_check,
    "inverted index": inverted.self_check,
    "signed index": signed.self_check,
    "graph": graph.self_check,
}
LIBRARIES = ("numpy", "scipy", "PIL", "pi_heif", "av", "cv2", "chardet")


class Finding(NamedTuple):
    part: str
    state: str
    """`ok`, `absent` for what is optional, or `broken`."""
    detail: str


def examine(device: str) -> list[Finding]:
    """With `cpu` no GPU is tried; with `cuda` a missing one counts as broken."""
    check_name(device)
    findings = [Finding("python", "ok", f"{platform.python_version()} on {platform.platform()}")]
    findings += [_attempt(name, _version, name) for name in LIBRARIES]
    findings += [_attempt("opencv wheels", _one_opencv), _attempt("video", _video_round_trip)]
    findings += _kernels(CPU, f"{CPU.description}, {threads()} threads")
    if device != "cpu":
        try:
            findings += _kernels(gpu(), gpu().description)
        except DeviceError as error:
            findings.append(Finding("cuda", "broken" if device == "cuda" else "absent", str(error)))
    return findings


def _attempt(part: str, test: Callable[..., str], *arguments: object) -> Finding:
    try:
        return Finding(part, "ok", test(*arguments))
    except Exception as error:
        return Finding(part, "broken", " ".join(str(error).split()) or type(error).__name__)


def _kernels(device: Device, description: str) -> list[Finding]:
    def run(check: SelfCheck) -> str:
        check(device)
        return "runs" if device is CPU else "agrees with the CPU"

    return [
        Finding(device.name, "ok", description),
        *(_attempt(f"{device.name}: {k}", run, KERNELS[k]) for k in KERNELS),
    ]


def _version(module: str) -> str:
    return str(importlib.import_module(module).__version__)


def _one_opencv() -> str:
    wheels = sorted(set(importlib.metadata.packages_distributions().get("cv2", ())))
    if len(wheels) > 1:
        raise ImportError(f"{' and '.join(wheels)} overwrite each other; uninstall them all and install one")
    return "".join(wheels)


def _video_round_trip() -> str:
    from insearch.drawing import street, write_video
    from insearch.media.video import frames_at

    with tempfile.TemporaryDirectory() as folder:
        write_video(path := Path(folder, "clip.mp4"), [street(0, (64, 48))] * 3)
        frames_at(path, 0)
    return "H.264 is encoded and decoded"
