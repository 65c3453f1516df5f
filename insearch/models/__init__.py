"""Neural networks: where their files come from, their ONNX graphs, and the one runner."""

import os

# Without this, ONNX Runtime's wheels report to their maker from the moment they start.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
