"""torch as a back end: an interpreter of the same ONNX graphs.

What depends on the inputs' values lives on the device, in the working precision. Shapes and the arithmetic on them stay
on the host, so no operator waits for the GPU. What depends on nothing is computed, and moved, once.
On a GPU, each network has a stream of its own, and the shapes that it meets again and again run as CUDA graphs.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch

from insearch.errors import DeviceError
from insearch.models import graphs
from insearch.models.backends.base import Arrays, Recipe
from insearch.models.backends.gpu import GpuSession
from insearch.models.backends.torch_fusion import fused
from insearch.models.backends.torch_graphs import CudaGraphs
from insearch.models.backends.torch_operators import OPERATORS, TAKE_SETTINGS, as_tensor
from insearch.native.device import Device
from insearch.native.device_array import AnyArray, DeviceArray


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
        self._stream = torch.cuda.Stream() if device == "cuda" else None
        try:
            with self._in_own_stream():
                self._plan(model)
        except torch.OutOfMemoryError as error:
            raise DeviceError(f"the GPU has too little free memory for {recipe.source.name}") from error
        except Exception as error:
            raise recipe.damaged(error) from error
        self._graphs = CudaGraphs(recipe.source.name, self._capturable) if self._stream else None

    def _plan(self, model: onnx.ModelProto) -> None:
        opset = next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
        constants: dict[str, Any] = {"": None} | {tensor.name: as_tensor(tensor) for tensor in model.graph.initializer}
        live = {value.name for value in self.inputs}
        self._steps: list[Step] = []
        self._capturable = True
        """Whether no step copies a value to or from the device, which a CUDA graph can't repeat."""
        for node in fused(model.graph):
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
                elif on_device[index] != (name in live):
                    self._capturable = False
            self._steps.append(step)
            if is_live and node.op_type != "Shape":
                live.update(node.output)
        self._capturable &= live.issuperset(self._outputs)
        self._last_use = {name: step for step in self._steps for name in step.inputs if name not in self._outputs}
        self._constants = {name: constants[name] for name in constants.keys() & {*self._last_use, *self._outputs}}

    def _run(self, batch: Arrays) -> Arrays:
        # Not inference_mode: in some releases of torch, a capture within it makes the program's own captures fail.
        with torch.no_grad(), self._in_own_stream():
            inputs = [self._tensor(array, value.dtype) for value, array in zip(self.inputs, batch, strict=True)]
            inputs = list(map(self._place, inputs))
            results = self._graphs.run(self._forward, inputs) if self._graphs else self._forward(inputs)
            if isinstance(batch[0], DeviceArray):
                return [_as_device_array(result, batch[0].device) for result in results]
            return [result.cpu().numpy() for result in results]

    def _release(self) -> None:
        if self._graphs:
            self._graphs.clear()

    @contextlib.contextmanager
    def _in_own_stream(self) -> Iterator[None]:
        """All the work within is done at its end."""
        with torch.cuda.stream(self._stream) if self._stream else contextlib.nullcontext():
            try:
                yield
            finally:
                self._wait()

    def _wait(self) -> None:
        if self._stream:
            self._stream.synchronize()

    def _tensor(self, array: AnyArray, dtype: np.dtype) -> torch.Tensor:
        """A copy of an input. That of a `DeviceArray` is made within the GPU."""
        if not isinstance(array, DeviceArray):
            return torch.tensor(array.astype(dtype, copy=False))
        tensor = torch.empty(array.shape, dtype=getattr(torch, dtype.name), device=self._device)
        self._wait()  # torch's memory is only its own stream's to use until then
        array.device.module.concatenate([array.lend()], _as_device_array(tensor, array.device).lend())
        return tensor

    def _forward(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        values = self._constants | {value.name: tensor for value, tensor in zip(self.inputs, inputs, strict=True)}
        for step in self._steps:
            self._apply(step, values)
            for name in {name for name in step.inputs if self._last_use.get(name) is step}:
                del values[name]
        results = [values[name].to(self._device) for name in self._outputs]
        return [(result.float() if result.is_floating_point() else result).contiguous() for result in results]

    def _apply(self, step: Step, values: dict[str, Any]) -> None:
        places = zip(step.inputs, step.on_device, strict=True)
        results = step.run(step.attributes, *(self._place(values[name]) if on else values[name] for name, on in places))
        values.update(zip(step.outputs, results if isinstance(results, Sequence) else [results], strict=False))

    def _place(self, tensor: Any) -> Any:
        if tensor is None:
            return None
        return tensor.to(self._device, self._dtype if tensor.is_floating_point() else tensor.dtype)


def _as_device_array(tensor: torch.Tensor, device: Device) -> DeviceArray:
    """A view of a contiguous tensor."""
    return DeviceArray(device, tensor, tensor.data_ptr(), tuple(tensor.shape), _numpy_type(tensor.dtype))


@functools.cache
def _numpy_type(dtype: torch.dtype) -> np.dtype:
    return np.dtype(str(dtype).removeprefix("torch."))
