"""Where and how networks run. It is light to import."""

from dataclasses import dataclass, field

from insearch.native.checks import one_of
from insearch.native.device import check_name
from insearch.store.placement import ShardPlacement


@dataclass(frozen=True)
class InferenceOptions:
    backend: str = "auto"
    """`onnxruntime`, `tensorrt` or `torch`. On a GPU, `auto` is the first that works of TensorRT, CUDA and torch. On an
    x86 CPU it is insearch's own kernels for the default networks, and ONNX Runtime for the others."""
    precision: str = "auto"
    """`auto` is int8 for transformers and SFace on the CPU and fp16 on a GPU; `fp32` is the reference."""

    def __post_init__(self) -> None:
        one_of("inference.backend", self.backend, ("auto", "onnxruntime", "tensorrt", "torch"))
        one_of("inference.precision", self.precision, ("auto", "fp32"))


@dataclass(frozen=True)
class Runtime:
    device: str = "auto"
    options: InferenceOptions = field(default_factory=InferenceOptions)
    placement: ShardPlacement = field(default_factory=ShardPlacement, compare=False)
    """Where the channels search their segments."""

    def __post_init__(self) -> None:
        check_name(self.device)
