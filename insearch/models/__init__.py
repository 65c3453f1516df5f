"""Neural networks: where their files come from, their ONNX graphs, and the one runner."""
