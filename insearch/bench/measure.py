"""What a suite is given, what it yields, and how it times things.

A suite is a module of this package with `run(settings: Settings) -> Iterator[Row]`.
"""

import importlib.util
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from insearch.native.device import Device


@dataclass(frozen=True)
class Settings:
    device: Device
    quick: bool = False
    """Small sizes, so that a suite takes seconds."""
    pictures: tuple[Path, ...] = ()
    """Folders of the user's photos to take real descriptors from; without them, drawn pictures."""
    video: Path | None = None
    """The user's video to index."""


@dataclass(frozen=True)
class Row:
    """One method on one piece of work. Rows of the same `work` are compared with its first, which is ours."""

    work: str
    method: str
    seconds: float | None = None
    """None for a peer that can't run here; `note` then says why."""
    items: int = 1
    """How many descriptors, queries or frames those seconds cover."""
    quality: str = ""
    """Recall, error or objective, with its name."""
    memory: int | None = None
    """Bytes that the method's data structure takes."""
    note: str = ""


def time_of(work: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    """The seconds of one call."""
    began = clock()
    work()
    return clock() - began


def timed(work: Callable[[], object], repeats: int = 5) -> float:
    """The median seconds of `repeats` calls, after one to warm up."""
    work()
    return statistics.median(time_of(work) for _ in range(repeats))


def torch_on_gpu() -> Any:
    """torch, if it is installed and sees a GPU, or else None."""
    torch = importlib.util.find_spec("torch") and importlib.import_module("torch")
    return torch if torch and torch.cuda.is_available() else None
