"""A calibrated model in Q/DQ form: what the GPU compiles, the CPU runs and `export` writes."""

from collections.abc import Iterator
from copy import deepcopy

import onnx
from onnx import helper, version_converter

from convolt.base.errors import Error
from convolt.cpu.widening import rename, widen_halves
from convolt.graph.from_onnx import inlined, needed_nodes
from convolt.graph.from_onnx.layer import name_of
from convolt.graph.from_onnx.support import STANDARD_DOMAINS, names_read
from convolt.quantise.filters import output_axis
from convolt.quantise.names import ONE, PREFIX, named, quantised_layers
from convolt.quantise.placement import Placement, parts_of

_FIRST_WITH_AXIS = 13
FIRST_WITH_LONE_INITIALIZERS = 4  # IR version; before it, each had to be an input too


def as_qdq(model: onnx.ModelProto) -> onnx.ModelProto:
    """Any other model is returned as it is."""
    if not quantised_layers(model):
        return model
    result = with_scales_by_channel(model)
    Writer(result).write()
    return result


def opset_of(model: onnx.ModelProto) -> int:
    return int(next(entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS))


def with_scales_by_channel(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy with no functions and no float16, in an opset that has such scales."""
    result = onnx.ModelProto()
    result.CopyFrom(inlined(model))
    widen_halves(result.graph, f"{PREFIX}wide/")
    result.ir_version = max(result.ir_version, FIRST_WITH_LONE_INITIALIZERS)
    if (opset := opset_of(result)) >= _FIRST_WITH_AXIS:
        return result
    try:
        converted = version_converter.convert_version(result, _FIRST_WITH_AXIS)
    except (RuntimeError, ValueError, version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        raise Error(
            f"eight bits need opset {_FIRST_WITH_AXIS}, and the model's {opset} cannot be converted ({error}); "
            "export it with a later one"
        ) from None
    _number_new_tensors(converted.graph, {name for node in result.graph.node for name in node.output})
    return converted


def _number_new_tensors(graph: onnx.GraphProto, old: set[str]) -> None:
    """The converter's own names for them depend on all else that the model holds."""
    new = [name for node in graph.node for name in node.output if name not in old]
    names = {name: f"{PREFIX}converted/{number}" for number, name in enumerate(new)}
    rename(graph, names)
    for value in graph.value_info:
        value.name = names.get(value.name, value.name)


def levels_of(tensor: str) -> str:
    return f"{PREFIX}levels/{tensor}"


def rounded(tensor: str) -> str:
    return f"{PREFIX}rounded/{tensor}"


class Writer:
    """Changes a model in place. The nodes that it adds are named after the layer that they belong to."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.graph, self.placement = model.graph, Placement.of(model)
        self._stored = {tensor.name: tensor for tensor in model.graph.initializer}

    def write(self) -> None:
        inputs = (port.name for port in self.graph.input if port.name in self.placement.rounded)
        nodes = [made for name in inputs for made in self.rounding(name, name)]
        for old in self.placement.nodes:
            node = deepcopy(old)
            node.name = name_of(old)
            nodes += self.rewritten(node)
            for index, name in enumerate(old.output):
                if name in self.placement.rounded:
                    nodes += self.rounding(name, _output_name(node, index))
        self.graph.ClearField("node")
        self.graph.node.extend(nodes)
        _drop_unread(self.graph)

    def rewritten(self, node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
        if node.output[0] in self.placement.layers:
            return self._multiplying_levels(node)
        if node.output[0] in self.placement.passed_on:
            return self._passing_levels(node)
        return iter([self.reading_floats(node)])

    def reading_floats(self, node: onnx.NodeProto) -> onnx.NodeProto:
        node.input[:] = [rounded(name) if name in self.placement.rounded else name for name in node.input]
        return node

    def rounding(self, tensor: str, layer: str) -> Iterator[onnx.NodeProto]:
        stored, offset, lifted = f"{PREFIX}bytes/{tensor}", named("offset", tensor), tensor
        if has_offset := offset in self._stored:
            yield helper.make_node("Add", [tensor, offset], [lifted := f"{PREFIX}lifted/{tensor}"], f"{layer}/lift")
        inputs = [lifted, named("scale", tensor), named("zero", tensor)]
        axis = 1 if len(self._stored[named("steps", tensor)].dims) > 1 else -1
        yield helper.make_node("QuantizeLinear", inputs, [stored], f"{layer}/quantise", axis=axis)
        # With no zero point to tell it the type, ONNX Runtime's optimiser takes the levels to have no sign.
        zero = helper.make_tensor(f"{stored}/zero", self._stored[inputs[2]].data_type, [], [0])
        yield helper.make_node("Constant", [], [zero.name], value=zero)
        yield helper.make_node("DequantizeLinear", [stored, ONE, zero.name], [levels_of(tensor)], f"{layer}/levels")
        yield _dequantising(tensor, f"{lifted}/rounded" if has_offset else rounded(tensor), layer)
        if has_offset:
            yield helper.make_node("Sub", [f"{lifted}/rounded", offset], [rounded(tensor)], f"{layer}/lower")

    def _passing_levels(self, node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
        parts, results = parts_of(node), list(filter(None, node.output))
        node.input[: len(parts)], node.output[: len(results)] = map(levels_of, parts), map(levels_of, results)
        yield node
        yield from (_dequantising(name, name, _output_name(node, index)) for index, name in enumerate(results))

    def _multiplying_levels(self, node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
        result, layer = node.output[0], node.name
        filters, shift = f"{PREFIX}rounded_filters/{result}", named("shift", result)
        stored = named("filters", result), named("filter_scale", self.placement.layers[result])
        yield helper.make_node("DequantizeLinear", stored, [filters], f"{layer}/filters", axis=output_axis(node))
        node.input[:2] = levels_of(node.input[0]), filters
        yield from with_bias(node, shift)


def with_bias(layer: onnx.NodeProto, bias: str) -> Iterator[onnx.NodeProto]:
    """The layer, with that added to its result."""
    result, name = layer.output[0], f"{layer.name}/bias"
    if layer.op_type == "MatMul":
        layer.output[0] = f"{PREFIX}product/{result}"
        yield from (layer, helper.make_node("Add", [layer.output[0], bias], [result], name))
        return
    if any(layer.input[2:]):
        yield helper.make_node("Add", [layer.input[2], bias], [bias := f"{PREFIX}bias/{result}"], name)
    layer.input[2:] = [bias]
    yield layer


def _output_name(node: onnx.NodeProto, index: int) -> str:
    return f"{node.name}/{index}" if index else str(node.name)


def _dequantising(tensor: str, result: str, layer: str) -> onnx.NodeProto:
    return helper.make_node("Mul", [levels_of(tensor), named("steps", tensor)], [result], f"{layer}/dequantise")


def _drop_unread(graph: onnx.GraphProto) -> None:
    nodes = needed_nodes(graph)
    read = {name for node in nodes for name in names_read(node)} | {port.name for port in graph.output}
    unread = {tensor.name for tensor in graph.initializer} - read
    for field in graph.initializer, graph.input:
        for index in reversed(range(len(field))):
            if field[index].name in unread:
                del field[index]
    made = {name for node in nodes for name in node.output}
    for index in reversed(range(len(graph.node))):
        if made.isdisjoint(graph.node[index].output):
            del graph.node[index]
