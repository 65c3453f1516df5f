"""The one runner of every network."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from insearch.models import cache
from insearch.models.runtime import Runtime

if TYPE_CHECKING:
    import onnx


class Network:
    """An ONNX graph. `free_axes` of its input take any size. Each output has the batch as its first axis."""

    def __init__(
        self,
        source: Path,
        runtime: Runtime,
        *,
        prepare: "Callable[[onnx.ModelProto], onnx.ModelProto] | None" = None,
        free_axes: Sequence[int] = (0,),
        read: "Callable[[Path], onnx.ModelProto] | None" = None,
    ) -> None:
        import onnxruntime

        def write(path: Path) -> None:
            from insearch.models import graphs

            model = graphs.clean((read or graphs.read)(source), free_axes)
            path.write_bytes((prepare(model) if prepare else model).SerializeToString())

        name = cache.key(
            cache.digest(source),
            tuple(free_axes),
            prepare and cache.digest(getattr(prepare, "func", prepare).__code__.co_filename),
        )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self._session = onnxruntime.InferenceSession(cache.cached(name, write), options, ["CPUExecutionProvider"])
        self.description = "ONNX Runtime on the CPU"
        self.shape = tuple(size if isinstance(size, int) else None for size in self._session.get_inputs()[0].shape)

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]:
        names = [value.name for value in self._session.get_inputs()]
        outputs = self._session.run(None, dict(zip(names, inputs, strict=True)))
        count = len(inputs[0])
        return [o if len(o) == count else o.reshape(count, -1, *o.shape[1 + (len(o) == 1) :]) for o in outputs]
