"""Networks that have fused kernels of their own (`native/networks.py`), which x86 runs in place of their graphs."""

import functools
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from insearch.errors import ModelError
from insearch.models import cache
from insearch.models.backends.base import Arrays, Input, Recipe, Session, cores_of_a_call, side_by_side
from insearch.models.files import one_line
from insearch.models.runner import Network
from insearch.models.runtime import Runtime
from insearch.native import arrayfile, networks

log = logging.getLogger(__name__)

Run = Callable[[Arrays, bool], list[np.ndarray]]
"""From the graph's inputs to its outputs. The flag says whether it may take all cores."""


class Fusion(NamedTuple):
    pack: Callable[[Path], arrayfile.Arrays]
    """Reads the model's file. The result is cached."""
    start: Callable[[arrayfile.Arrays, str], Run]
    """Takes what `pack` gave, and the name of an instruction set."""
    precision: str


class FusedNetwork(Network):
    """The kernels stand in for ONNX Runtime on the CPU, unless the options ask for a back end or for fp32."""

    def __init__(self, source: Path, runtime: Runtime, fusion: Fusion | None, **graph: Any) -> None:
        self._fusion = fusion
        super().__init__(source, runtime, **graph)

    def _on_cpu(self) -> Session:
        options, instructions = self._runtime.options, networks.instruction_sets()
        if self._fusion and instructions and options.backend == options.precision == "auto":
            return FusedSession(self._recipe, self._fusion, instructions[-1])
        return super()._on_cpu()


class FusedSession(Session):
    def __init__(self, recipe: Recipe, fusion: Fusion, instructions: str) -> None:
        self.description, self.precision = (
            f"fused {instructions} kernels on the CPU, {fusion.precision}",
            fusion.precision,
        )
        self._recipe = recipe
        name = recipe.key(cache.digest(networks.__file__), "fused")
        try:
            path = cache.cached(name, lambda draft: arrayfile.save_arrays(draft, fusion.pack(recipe.source)), "arrays")
            arrays: arrayfile.Arrays = arrayfile.load_arrays(path)
        except cache.CacheError as error:
            log.warning("%s is prepared in memory, since %s", recipe.source.name, error)
            arrays = fusion.pack(recipe.source)
        self._run = fusion.start(arrays, instructions)

    @functools.cached_property
    def inputs(self) -> list[Input]:  # type: ignore[override]
        from insearch.models import graphs

        return graphs.inputs(self._recipe.graph())

    def each(self, requests: Sequence[Arrays]) -> list[list[np.ndarray]]:
        cores = cores_of_a_call()
        try:
            return side_by_side(lambda request: self._run(request, len(requests) < cores), requests, cores)
        except ValueError as error:
            raise ModelError(f"{self._recipe.source} can't run on its input", advice=one_line(error)) from error
