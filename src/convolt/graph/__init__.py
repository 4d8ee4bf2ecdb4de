"""A small typed graph, and the way to it from ONNX."""
