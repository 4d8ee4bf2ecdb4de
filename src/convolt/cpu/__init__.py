"""The CPU path: the source model on ONNX Runtime."""
