"""Where model files come from: the folder in `INSEARCH_MODELS`, then the hub's cache on this machine, then the hub.

Paths are tested and expanded with `os.path`, since `Path` raises where access is denied or there is no home folder.
"""

# ruff: noqa: PTH111, PTH113, PTH114

import contextlib
import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from insearch.common.quiet import silenced
from insearch.common.shared_setting import SharedSetting
from insearch.errors import ModelError
from insearch.models.cache import digest, key

__all__ = ["ModelFile", "digest", "fetch", "graph_digest", "locate", "models_folder", "one_line", "places_of"]

log = logging.getLogger(__name__)

PATIENCE = 5.0
"""How many seconds the hub has for its first answer."""


@dataclass(frozen=True)
class ModelFile:
    """A file in a repository of the Hugging Face hub."""

    repository: str
    name: str
    sha256: str | None
    """None only for a model that a user named, whose sum an index then records."""
    revision: str = "main"

    @property
    def url(self) -> str:
        return f"https://huggingface.co/{self.repository}/resolve/{self.revision}/{self.name}"


def fetch(file: ModelFile) -> Path:
    """The file, checked against its sum. It is downloaded only if it isn't on this machine."""
    return locate(file) or _checked(file, _download(file))


def locate(file: ModelFile) -> Path | None:
    """The file if it is on this machine, checked against its sum. It never touches the network."""
    damaged = None
    for path in filter(os.path.isfile, _candidates(file)):
        if file.sha256 is None or digest(path) == file.sha256:
            return path
        damaged = damaged or path
    return damaged and _checked(file, damaged)


def models_folder() -> Path | None:
    """The folder that `INSEARCH_MODELS` names, if it is set."""
    return Path(os.path.expanduser(named)).absolute() if (named := os.environ.get("INSEARCH_MODELS")) else None


def places_of(name: str, *others: str) -> list[Path]:
    """Where a model that a user named may be: at that path, in `models_folder`, or in one of the `others`."""
    folders = filter(None, [models_folder(), *map(os.path.expanduser, others)])
    return [Path(os.path.expanduser(name)), *(Path(folder, name) for folder in folders)]


def graph_digest(path: Path) -> str:
    """As `digest`, and with the weights that exporters put beside an ONNX file."""
    beside = [other for end in (".data", "_data") if (other := Path(f"{path}{end}")).is_file()]
    return key(*map(digest, [path, *beside])) if beside else digest(path)


def one_line(error: BaseException) -> str:
    """Another library's message, fit to quote in ours."""
    return " ".join(str(error).split())[:400] or type(error).__name__


def _candidates(file: ModelFile) -> Iterator[Path]:
    if folder := models_folder():
        for layout in (file.repository, file.repository.replace("/", "--"), file.repository.rpartition("/")[2]):
            yield folder / layout / file.name
        for cache in (folder, folder / "hub"):
            yield from _snapshots(cache, file)
        # Every model has a config.json and a model.safetensors, so only a sum tells whose a loose one is.
        loose = folder / file.name
        if loose.stem not in ("config", "model") or (os.path.isfile(loose) and digest(loose) == file.sha256):
            yield loose
    yield from _snapshots(_hub_cache(), file)


def _hub_cache() -> Path:
    """As huggingface_hub documents it. Importing that library to ask takes longer than a search."""
    home = os.environ.get("HF_HOME") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    cache = os.environ.get("HF_HUB_CACHE") or os.environ.get("HUGGINGFACE_HUB_CACHE") or Path(home, "hub")
    return Path(os.path.expanduser(os.path.expandvars(cache)))


def _snapshots(cache: Path, file: ModelFile) -> Iterator[Path]:
    """The file at its revision, then at any other unless it has other bytes there."""
    repository = cache / f"models--{file.repository.replace('/', '--')}"
    reference = repository / "refs" / file.revision
    commit = reference.read_text().strip() if os.path.isfile(reference) else file.revision
    yield repository / "snapshots" / commit / file.name
    if file.sha256:
        # Only the bytes tell: the name of a blob in the hub's shared store isn't its SHA-256, and a copy has no blobs.
        others = (snapshot / file.name for snapshot in repository.glob("snapshots/*"))
        yield from (path for path in others if not os.path.isfile(path) or digest(path) == file.sha256)


def _checked(file: ModelFile, path: Path) -> Path:
    if file.sha256 not in (None, digest(path)):
        raise ModelError(
            f"{path.resolve() if path.is_symlink() else path} is damaged or another version of {file.name}: its "
            f"SHA-256 begins {digest(path)[:12]}, not {str(file.sha256)[:12]}",
            advice=f"delete it, or replace it with {file.url}",
        )
    return path


@contextlib.contextmanager
def _silence_hub() -> Iterator[None]:
    import huggingface_hub.utils.logging  # noqa: F401 - it adds the handler that is to be taken away
    from huggingface_hub.utils import are_progress_bars_disabled, disable_progress_bars, enable_progress_bars

    with silenced("huggingface_hub"), contextlib.ExitStack() as undo:
        if not are_progress_bars_disabled():
            disable_progress_bars()
            undo.callback(enable_progress_bars)
        yield


_quiet_hub = SharedSetting(_silence_hub).held


@_quiet_hub()
def _download(file: ModelFile) -> Path:
    import huggingface_hub as hub

    try:
        # The download retries for minutes, so one request first finds out whether the hub answers at all.
        hub.get_hf_file_metadata(hub.hf_hub_url(file.repository, file.name, revision=file.revision), timeout=PATIENCE)
        log.info("downloading %s of %s", file.name, file.repository)
        return Path(hub.hf_hub_download(file.repository, file.name, revision=file.revision, cache_dir=_hub_cache()))
    except Exception as error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        reason = f"the hub answered {status}" if status else one_line(error)[:120]
        if links := [path for path in _candidates(file) if os.path.islink(path)]:
            reason += f"; {links[0]} links to a missing file, so copy the hub's cache whole or with cp -rL"
        folder = models_folder()
        advice = f"{reason}; save {file.url} as {Path(folder or 'DIR', file.repository, file.name)}"
        raise ModelError(
            f"{file.name} of {file.repository} isn't on this machine and can't be downloaded",
            advice=advice if folder else f"{advice} and set INSEARCH_MODELS=DIR",
        ) from error
