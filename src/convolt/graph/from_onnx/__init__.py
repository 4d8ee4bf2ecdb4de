"""From an ONNX model to a `Graph`."""

from convolt.graph.from_onnx.batching import import_model, why_batch_is_fixed
from convolt.graph.from_onnx.declared import Declared, declared_inputs, declared_outputs
from convolt.graph.from_onnx.tensors import named_tensors

__all__ = ["Declared", "declared_inputs", "declared_outputs", "import_model", "named_tensors", "why_batch_is_fixed"]
