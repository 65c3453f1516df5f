"""Where and how networks run. It is light to import."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class InferenceOptions:
    backend: str = "auto"


@dataclass(frozen=True)
class Runtime:
    device: str = "auto"
    options: InferenceOptions = field(default_factory=InferenceOptions)
