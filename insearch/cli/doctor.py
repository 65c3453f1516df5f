"""`insearch doctor`: is each part installed, and does each kernel and model work on this machine?"""

import functools
import importlib
import importlib.metadata
import platform
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from insearch.errors import DeviceError, ModelError
from insearch.models import cache
from insearch.models.files import locate, one_line
from insearch.models.runner import SAMPLE_SIDE
from insearch.models.runtime import InferenceOptions, Runtime
from insearch.native import dense, features, graph, inverted, signed, vocabulary
from insearch.native.device import CPU, Device, SelfCheck, check_name, count_gpus, gpu, threads

KERNELS: dict[str, SelfCheck] = {
    "features": features.self_check,
    "vocabulary": vocabulary.self_check,
    "inverted index": inverted.self_check,
    "signed index": signed.self_check,
    "dense scan": dense.self_check,
    "graph": graph.self_check,
}
LIBRARIES = (
    "numpy",
    "scipy",
    "PIL",
    "pi_heif",
    "imagecodecs",
    "tifffile",
    "rawpy",
    "psd_tools",
    "pypdfium2",
    "av",
    "cv2",
    "chardet",
    "onnx",
    "onnxruntime",
    "safetensors",
    "huggingface_hub",
)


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
    wheels = functools.cache(importlib.metadata.packages_distributions)  # which reads the list of every installed file
    findings += [
        _attempt("opencv wheels", lambda: _one_wheel(wheels().get("cv2", ()))),
        _attempt("onnxruntime wheels", lambda: _one_wheel(wheels().get("onnxruntime", ()))),
    ]
    findings += [_attempt("video", _video_round_trip)]
    findings += _kernels(CPU, f"{CPU.description}, {threads()} threads")
    if device != "cpu":
        try:
            findings += _kernels(gpu(), gpu().description)
        except DeviceError as error:
            findings.append(Finding("cuda", "broken" if device == "cuda" else "absent", str(error)))
    return [*findings, *_models(device)]


def _attempt(part: str, test: Callable[..., str], *arguments: object) -> Finding:
    try:
        return Finding(part, "ok", test(*arguments))
    except Exception as error:
        return Finding(part, "broken", one_line(error))


def _kernels(device: Device, description: str) -> list[Finding]:
    def run(check: SelfCheck) -> str:
        check(device)
        return "runs" if device is CPU else "agrees with the CPU"

    return [
        Finding(device.name, "ok", description),
        *(_attempt(f"{device.name}: {k}", run, KERNELS[k]) for k in KERNELS),
    ]


def _version(module: str) -> str:
    """Importing it is the check. pypdfium2 tells its version only through its distribution, of the same name."""
    return str(getattr(importlib.import_module(module), "__version__", None) or importlib.metadata.version(module))


def _one_wheel(providers: Iterable[str]) -> str:
    wheels = sorted(set(providers))
    if len(wheels) > 1:
        raise ImportError(f"{' and '.join(wheels)} overwrite each other; uninstall them all and install one")
    return "".join(wheels)


def _models(device: str) -> Iterator[Finding]:
    from insearch.media.drawing import street
    from insearch.models.checkup import MODELS

    yield _attempt("model cache", lambda: str(cache.folder()))
    runtimes = {"cpu": Runtime("cpu")}
    if device != "cpu" and count_gpus():
        backends = dict(_gpu_backends())
        usable = [name for name in backends if backends[name].state == "ok"]
        yield from backends.values()
        if not usable:
            yield Finding("cuda: networks", "broken" if device == "cuda" else "absent", "no back end; see docs/gpu.md")
        runtimes |= {f"cuda, {name}": Runtime("cuda", InferenceOptions(name)) for name in usable}
    picture = np.asarray(street(0, (SAMPLE_SIDE, SAMPLE_SIDE)))
    for name, model in MODELS.items():
        try:
            path = locate(model.file)
        except ModelError as error:
            yield Finding(name, "broken", str(error))
            continue
        if path is None:
            yield Finding(name, "absent", f"downloaded at first use; or put {model.file.url} in INSEARCH_MODELS")
            continue
        yield Finding(name, "ok", str(path))
        for place, runtime in runtimes.items():
            yield _attempt(f"{place}: {name}", model.compare, runtime, picture)


def _gpu_backends() -> Iterator[tuple[str, Finding]]:
    """A finding for each back end of networks on a GPU. One that isn't installed is absent, and not broken."""
    for name in ("onnxruntime", "tensorrt", "torch"):
        finding = _attempt(f"cuda, {name}", _installed, name)
        yield name, finding if finding.state == "ok" else finding._replace(state="absent")


def _installed(backend: str) -> str:
    from insearch.models.backends.gpu_providers import CUDA, TENSORRT, require

    if backend != "torch":
        require(TENSORRT if backend == "tensorrt" else CUDA)
    elif not importlib.import_module("torch").cuda.is_available():
        raise DeviceError("this torch sees no GPU; install a CUDA build that the driver supports")
    return "installed"


def _video_round_trip() -> str:
    from insearch.media.drawing import street, write_video
    from insearch.media.video import frames_at

    with tempfile.TemporaryDirectory() as folder:
        write_video(path := Path(folder, "clip.mp4"), [street(0, (64, 48))] * 3)
        frames_at(path, 0)
    return "H.264 is encoded and decoded"
