"""Why layers of an eight-bit network multiply floats."""

from collections.abc import Collection, Iterable

import onnx

from convolt.graph.from_onnx import declared_inputs, inlined, needed_nodes
from convolt.graph.from_onnx.layer import name_of
from convolt.plan.plan import Launch
from convolt.quantise.filters import LAYER_OPS
from convolt.quantise.names import REASONS, float_layers, is_calibrated, quantised_layers
from convolt.quantise.writing import with_scales_by_channel

_QUANTISED_LAYER_OPS = ("QLinearConv", "QLinearMatMul", "QGemm")
_VIEWS = ("Identity", "Cast", "Transpose", "Reshape")
_NOT_QUANTISED = "the model does not quantise both of its operands"
_NO_FILTERS = "it has no constant filters"
_UNFIT = (
    "the 8-bit kernels need 16 input channels, symmetric weights with scales per tensor or output channel, and no "
    "zero point before a transposed or 3-D convolution"
)


def why_in_floats(model: onnx.ModelProto, launches: Iterable[Launch] | None, kept: Collection[str]) -> dict[str, str]:
    """By name, in the model's order. With no `launches`, every layer that the model quantises counts as eight bits."""
    nodes = needed_nodes((with_scales_by_channel(model) if is_calibrated(model) else inlined(model)).graph)
    makers = {name: node for node in nodes for name in node.output}
    calibrated, left_out = set(quantised_layers(model)), float_layers(model)
    in_floats = {x for launch in launches or () if launch.work.multiplies_floats for x in launch.layers}
    activations = {port.name for port in declared_inputs(model)}
    for node in nodes:
        activations.update(() if activations.isdisjoint(node.input) else node.output)

    def is_dequantised(tensor: str) -> bool:
        maker = makers.get(tensor)
        if maker and maker.op_type in _VIEWS:
            return is_dequantised(maker.input[0])
        return bool(maker and maker.op_type == "DequantizeLinear")

    def reason(node: onnx.NodeProto) -> str | None:
        result = node.output[0]
        if result in left_out:
            return REASONS[left_out[result]]
        if name_of(node) not in in_floats:
            return None
        if name_of(node) in kept:
            return REASONS["kept"]
        if result in calibrated:
            return REASONS["no_kernel"]
        is_operator = node.op_type in _QUANTISED_LAYER_OPS
        if left_out or not activations.isdisjoint(node.input[3:4] if is_operator else node.input[1:2]):
            return _NO_FILTERS
        return _UNFIT if is_operator or all(map(is_dequantised, node.input[:2])) else _NOT_QUANTISED

    layers = (node for node in nodes if node.op_type in (*LAYER_OPS, *_QUANTISED_LAYER_OPS, "Attention", "Einsum"))
    return {name_of(node): why for node in layers if (why := reason(node))}
