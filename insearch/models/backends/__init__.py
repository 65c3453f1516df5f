"""The libraries that run an ONNX graph: ONNX Runtime on the CPU, its GPU providers, and torch."""
