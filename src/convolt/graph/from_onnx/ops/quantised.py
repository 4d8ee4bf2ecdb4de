"""Quantised models, in Q/DQ form and in operator form. Scales stay weights, but zero points are read."""

import numpy as np

from convolt.base.arrays import format_shape
from convolt.base.errors import Error
from convolt.graph.from_onnx.layer import IMPORTERS, RUNTIME_IMPORTERS, Layer, axis_of, imports
from convolt.graph.from_onnx.ops.linear import matrix_product
from convolt.graph.from_onnx.tensors import dtype_name
from convolt.graph.node import Node, literal
from convolt.graph.ops.eight_bits import Quantiser, last_function, only_picks
from convolt.graph.ops.elementwise import Elementwise, apply, cast
from convolt.graph.ops.formula import Formula, Step
from convolt.graph.ops.views import reshape

# Levels with a zero point are held without a sign, which turns the usual zero point of a ReLU, -128, into 0.
_SIGNED_FROM_LEVELS = Elementwise(
    Formula(1, (Step("number", (), "float32", -128), Step("add", (0, 1), "float32"), Step("cast", (2,), "int8")))
)
_MOST_PICKS = 8  # in a row; it bounds the search
_OPERANDS = {
    "QLinearAdd": 2,
    "QLinearMul": 2,
    "QLinearLeakyRelu": 1,
    "QLinearSigmoid": 1,
    "QLinearSoftmax": 1,
    "QLinearAveragePool": 1,
    "QLinearGlobalAveragePool": 1,
}


@imports("QuantizeLinear")
@imports("QuantizeLinear", table=RUNTIME_IMPORTERS)
def _quantize_linear(layer: Layer) -> Node:
    layer.ignore("saturate", "precision")  # the first is for 8-bit floats, and it always divides in float32
    code = layer.setting("output_dtype", 0)
    dtype = layer.input(2).dtype if layer.has(2) else dtype_name(code) if code else "uint8"
    return _quantised(cast(layer.x, "float32"), *_parameters(layer, layer.x, 1, _axis(layer)), dtype)


@imports("DequantizeLinear")
@imports("DequantizeLinear", table=RUNTIME_IMPORTERS)
def _dequantize_linear(layer: Layer) -> Node:
    layer.ignore("output_dtype")  # a float
    return _dequantised(layer.x, *_parameters(layer, layer.x, 1, _axis(layer)))


@imports("QLinearConv")
def _q_linear_conv(layer: Layer) -> Node:
    x, filters = layer.x, layer.constant(3)
    of_x, of_filters = _parameters(layer, x, 1, None), _parameters(layer, filters, 4, 0)
    operands = [_dequantised(x, *of_x), _dequantised(filters, *of_filters)]
    if layer.has(8):
        operands.append(_bias(layer.constant(8), of_x[0], of_filters[0]))
    return _requantised(layer, _float_op(layer, "Conv", operands), 6)


@imports("QLinearMatMul")
def _q_linear_matmul(layer: Layer) -> Node:
    left, right = layer.x, layer.input(3)
    left = _dequantised(left, *_parameters(layer, left, 1, -2))
    result = matrix_product(left, _dequantised(right, *_parameters(layer, right, 4, -1)))
    return _quantised(result, *_parameters(layer, result, 6, -2), layer.input(7).dtype)


@imports(*_OPERANDS, table=RUNTIME_IMPORTERS)
def _runtime_operator(layer: Layer) -> Node:
    """Each operand is followed by its scale and zero point, and those of the result come last."""
    if layer.flag("channels_last"):
        raise Error("channels_last is not supported; give the model as it was before ONNX Runtime optimised it")
    if "opset" in layer.attributes:  # of Softmax, whose meaning changed
        layer.opset = layer.setting("opset", 0)
    count = _OPERANDS[layer.proto.op_type]
    operands = [_operand(layer, 3 * index) for index in range(count)]
    return _requantised(layer, _float_op(layer, layer.proto.op_type.removeprefix("QLinear"), operands), 3 * count)


@imports("QLinearConcat", table=RUNTIME_IMPORTERS)
def _q_linear_concat(layer: Layer) -> Node:
    parts = [_operand(layer, index) for index in range(2, max(len(layer.values), 3), 3)]
    return _requantised(layer, _float_op(layer, "Concat", parts), 0, like=2)


@imports("QLinearWhere", table=RUNTIME_IMPORTERS)
def _q_linear_where(layer: Layer) -> Node:
    return _requantised(layer, _float_op(layer, "Where", [layer.x, _operand(layer, 1), _operand(layer, 4)]), 7, like=1)


@imports("QGemm", table=RUNTIME_IMPORTERS)
def _q_gemm(layer: Layer) -> Node:
    """Unlike Gemm's, its alpha scales the bias too."""
    weights, alpha = layer.input(3), layer.setting("alpha", 1.0)
    scale, zero = _parameters(layer, weights, 4, 0 if layer.attributes.get("transB") else 1)
    operands = [_operand(layer, 0), _dequantised(weights, scale, zero)]
    if layer.has(6):
        operands.append(_bias(layer.input(6), layer.constant(1), scale))
    layer.attributes |= {"alpha": alpha, "beta": alpha}
    result = _float_op(layer, "Gemm", operands)
    return _requantised(layer, result, 7) if layer.has(7) else result


def _operand(layer: Layer, index: int) -> Node:
    if (dtype := layer.input(index).dtype) not in ("uint8", "int8"):
        raise Error(f"input {layer.proto.input[index]!r} must be uint8 or int8, not {dtype}")
    return _dequantised(layer.input(index), *_parameters(layer, layer.input(index), index + 1, None))


def _bias(sums: Node, of_x: Node, of_weights: Node) -> Node:
    scale = apply("multiply", reshape(of_weights, (of_weights.size,)), reshape(of_x, ()))
    return apply("multiply", cast(sums, "float32"), scale)


def _float_op(layer: Layer, op_type: str, operands: list[Node]) -> Node:
    result = IMPORTERS[op_type](layer.as_op(op_type, operands))
    result = result[0] if isinstance(result, list) else result
    assert isinstance(result, Node)
    return result


def _requantised(layer: Layer, result: Node, index: int, like: int = 0) -> Node:
    """With the scale at input `index`. With no zero point after it, the type is that of input `like`."""
    dtype = layer.input(index + 1 if layer.has(index + 1) else like).dtype
    return _quantised(result, *_parameters(layer, result, index, None), dtype)


def _axis(layer: Layer) -> int:
    if layer.setting("block_size", 0):
        raise Error("scales for blocks are not supported; quantise with one for each tensor or channel")
    return layer.setting("axis", 1)


def _parameters(layer: Layer, x: Node, index: int, axis: int | None) -> tuple[Node, Node | int]:
    """The scale at this input and the zero point after it, shaped to broadcast. Equal zero points are one number."""
    scale = layer.constant(index)
    if not (np.isfinite(scale.value) & (scale.value > 0)).all():
        raise Error(f"its scale {layer.proto.input[index]!r} must be positive and finite")
    zeros = layer.read(index + 1) if layer.has(index + 1) else np.zeros(1)
    shape = [1] * x.rank
    if scale.size > 1:
        if axis is None or scale.shape != (x.shape[axis_of(axis, x.shape)],):
            raise Error(f"a scale of {format_shape(scale.shape)} does not fit a tensor of {format_shape(x.shape)}")
        shape[axis] = scale.size
    if zeros.size not in (1, scale.size):
        raise Error(f"it has {zeros.size} zero points for {scale.size} scale(s)")
    zero = int(zeros.flat[0]) if np.ptp(zeros.astype(float)) == 0 else literal(zeros.reshape(shape).astype(np.float32))
    return reshape(scale, shape), zero


def _quantised(x: Node, scale: Node, zero: Node | int, dtype: str) -> Node:
    if dtype == "float32":
        raise Error("its zero point must be an integer")
    if x.is_constant or dtype not in ("uint8", "int8") or isinstance(zero, Node):
        levels = apply("round", apply("divide", x, scale))
        if dtype == "int8" and zero == 0:
            return cast(apply("to_int8", levels), dtype)
        lowest, highest = (float(limit) for limit in (np.iinfo(dtype).min, min(np.iinfo(dtype).max, 2**31 - 128)))
        return cast(apply("minimum", apply("maximum", apply("add", levels, zero), lowest), highest), dtype)
    inverse = apply("divide", 1, scale)
    if dtype == "int8" and zero:
        return _SIGNED_FROM_LEVELS(Quantiser("to_uint8", zero + 128)(x, inverse))
    return cast(Quantiser(f"to_{dtype}", zero)(x, inverse), dtype)


def _dequantised(stored: Node, scale: Node, zero: Node | int) -> Node:
    levels = cast(stored, "float32")
    if isinstance(zero, int) and stored.dtype in ("uint8", "int8"):
        if stored.is_constant and (stored.dtype, zero) == ("uint8", 128):  # filters that are symmetric about it
            levels, zero = apply("to_int8", apply("subtract", levels, zero)), 0
        elif stored.dtype == "int8" and zero:
            levels = _levels_behind(stored, _SIGNED_FROM_LEVELS) or apply("to_uint8", apply("add", levels, 128))
            zero += 128
        else:  # the function changes no value, but says what they are
            levels = _levels_behind(stored, None) or apply(f"to_{stored.dtype}", levels)
    return apply("multiply", apply("subtract", levels, zero) if zero else levels, scale)


def _levels_behind(stored: Node, conversion: Elementwise | None, depth: int = _MOST_PICKS) -> Node | None:
    """What `_quantised` made these integers from, by that conversion or a cast. Ops that pick from them are redone."""
    if not stored.inputs or not depth:
        return None
    if only_picks(stored):
        parts = [part for source in stored.inputs if (part := _levels_behind(source, conversion, depth - 1))]
        return stored.with_inputs(*parts) if len(parts) == len(stored.inputs) else None
    is_cast = last_function(stored) == "cast" and last_function(stored.inputs[0]) == f"to_{stored.dtype}"
    return stored.inputs[0] if (stored.op == conversion if conversion else is_cast) else None
