"""torch as a back end: an interpreter of the same ONNX graphs.

What depends on the inputs' values lives on the device, in the working precision. Shapes and the arithmetic on them stay
on the host, so no operator waits for the GPU. What depends on nothing is computed, and moved, once.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import onnx
import torch

from insearch.errors import DeviceError
from insearch.models import graphs
from insearch.models.backends.base import Arrays, Recipe
from insearch.models.backends.gpu import GpuSession
from insearch.models.backends.torch_operators import OPERATORS, TAKE_SETTINGS, as_tensor


class Step(NamedTuple):
    run: Callable[..., Any]
    attributes: dict[str, Any]
    inputs: list[str]
    outputs: list[str]
    on_device: list[bool]
    """Which of its inputs the operator wants on the device."""


class TorchSession(GpuSession):
    def __init__(self, recipe: Recipe, device: str, precision: str, largest: int) -> None:
        if device == "cuda" and not torch.cuda.is_available():
            raise DeviceError(f"torch {torch.__version__} sees no GPU; install a CUDA build that the driver supports")
        self.description = f"torch on the {'CPU' if device == 'cpu' else 'GPU'}, {precision}"
        self.precision, self._device = precision, device
        self._dtype = torch.float16 if precision == "fp16" else torch.float32
        model = graphs.folded(recipe) if precision == "fp16" else recipe.graph()
        if unknown := sorted({node.op_type for node in model.graph.node} - OPERATORS.keys()):
            raise DeviceError(
                f"torch lacks {', '.join(unknown)} for {recipe.source}; use inference.backend=onnxruntime"
            )
        super().__init__(recipe, graphs.inputs(model), largest)
        self._outputs = [value.name for value in model.graph.output]
        try:
            self._plan(model)
        except torch.OutOfMemoryError as error:
            raise DeviceError(f"the GPU has too little free memory for {recipe.source.name}") from error
        except Exception as error:
            raise recipe.damaged(error) from error

    def _plan(self, model: onnx.ModelProto) -> None:
        opset = next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
        constants: dict[str, Any] = {"": None} | {tensor.name: as_tensor(tensor) for tensor in model.graph.initializer}
        live = {value.name for value in self.inputs}
        self._steps: list[Step] = []
        for node in model.graph.node:
            data = node.input[:1] if node.op_type in TAKE_SETTINGS else node.input
            is_live = not live.isdisjoint(data)
            on_device = [is_live and index < len(data) for index in range(len(node.input))]
            attributes = graphs.attributes(node) | {"opset": opset, "outputs": len(node.output)}
            step = Step(OPERATORS[node.op_type], attributes, list(node.input), list(node.output), on_device)
            if all(name in constants for name in node.input):
                self._apply(step, constants)
                continue
            for index, name in enumerate(node.input):
                if on_device[index] and name in constants:
                    step.inputs[index] = f"{name} on the device"
                    constants[step.inputs[index]] = self._place(constants[name])
            self._steps.append(step)
            if is_live and node.op_type != "Shape":
                live.update(node.output)
        self._last_use = {name: step for step in self._steps for name in step.inputs if name not in self._outputs}
        self._constants = {name: constants[name] for name in constants.keys() & {*self._last_use, *self._outputs}}

    def _run(self, batch: Arrays) -> Arrays:
        values = dict(self._constants)
        with torch.inference_mode():
            for value, array in zip(self.inputs, batch, strict=True):
                values[value.name] = self._place(torch.tensor(array.astype(value.dtype, copy=False)))
            for step in self._steps:
                self._apply(step, values)
                for name in {name for name in step.inputs if self._last_use.get(name) is step}:
                    del values[name]
            results = [values[name] for name in self._outputs]
            return [(result.float() if result.is_floating_point() else result).cpu().numpy() for result in results]

    def _apply(self, step: Step, values: dict[str, Any]) -> None:
        places = zip(step.inputs, step.on_device, strict=True)
        results = step.run(step.attributes, *(self._place(values[name]) if on else values[name] for name, on in places))
        values.update(zip(step.outputs, results if isinstance(results, Sequence) else [results], strict=False))

    def _place(self, tensor: Any) -> Any:
        if tensor is None:
            return None
        return tensor.to(self._device, self._dtype if tensor.is_floating_point() else tensor.dtype)
