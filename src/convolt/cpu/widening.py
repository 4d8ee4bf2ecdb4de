"""A model's float16 as float32, the only float that every opset quantises. The compiler reads them alike."""

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from convolt.graph.from_onnx.layer import name_of

_HALF, _FLOAT = TensorProto.FLOAT16, TensorProto.FLOAT


def widen_halves(graph: onnx.GraphProto, prefix: str) -> None:
    """In place. Its inputs and outputs keep their types, and their float32 twins are named with the prefix."""
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [port.name for port in graph.input if _is_half(port) and port.name not in weights]
    outputs = [port.name for port in graph.output if _is_half(port) and port.name not in (*inputs, *weights)]
    inner = {name: prefix + name for name in (*inputs, *outputs)}
    for node in graph.node:
        if not inner.keys().isdisjoint(node.output):  # one with no name is known by its output's
            node.name = name_of(node)
    rename(graph, inner)
    _widen(graph, [port for port in (*graph.input, *graph.output) if port.name in weights])
    for name in inputs:
        graph.node.insert(0, helper.make_node("Cast", [name], [inner[name]], to=_FLOAT))
    graph.node.extend(helper.make_node("Cast", [inner[name]], [name], inner[name], to=_HALF) for name in outputs)


def _widen(graph: onnx.GraphProto, ports: list[onnx.ValueInfoProto]) -> None:
    for value in filter(_is_half, (*ports, *graph.value_info)):
        value.type.tensor_type.elem_type = _FLOAT
    attributes = [item for node in graph.node for item in node.attribute]
    for tensor in (*graph.initializer, *(item.t for item in attributes if item.HasField("t"))):
        if tensor.data_type == _HALF:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))
    for item in attributes:
        if item.name in ("to", "dtype") and item.i == _HALF:
            item.i = _FLOAT
        if item.HasField("g"):
            _widen(item.g, [*item.g.input, *item.g.output])


def rename(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    """The tensors that its nodes read and make. Its own inputs and outputs stay."""
    for node in graph.node:
        node.input[:], node.output[:] = ([names.get(x, x) for x in side] for side in (node.input, node.output))
        for branch in (item.g for item in node.attribute if item.HasField("g")):
            rename(branch, names)


def _is_half(value: onnx.ValueInfoProto) -> bool:
    return bool(value.type.tensor_type.elem_type == _HALF)
