"""Reductions, ArgMax and TopK."""

from collections.abc import Callable

import numpy as np

from convolt.graph.from_onnx.layer import Layer, axis_of, imports
from convolt.graph.from_onnx.ops.common import clamp, full
from convolt.graph.node import Node
from convolt.graph.ops.elementwise import apply, cast
from convolt.graph.ops.indexing import GatherElements
from convolt.graph.ops.ranking import TopK
from convolt.graph.ops.reduce import Reduce, ReduceKind
from convolt.graph.ops.views import reshape

Axes = tuple[int, ...]

_LARGEST_FLOAT = float(np.finfo(np.float32).max)


def _over(kind: ReduceKind, x: Node, axes: Axes) -> Node:
    return Reduce(kind, axes)(x) if axes else x


def _sum_of_squares(x: Node, axes: Axes) -> Node:
    return _over("sum", apply("multiply", x, x), axes)


def _log_sum_exp(x: Node, axes: Axes) -> Node:
    peak = clamp(_over("max", x, axes), -_LARGEST_FLOAT, _LARGEST_FLOAT)  # inf - inf would be NaN
    return apply("add", apply("log", _over("sum", apply("exp", apply("subtract", x, peak)), axes)), peak)


def _in_floats(reduction: Callable[[Node, Axes], Node]) -> Callable[[Node, Axes], Node]:
    return lambda x, axes: cast(reduction(cast(x, "float32"), axes), x.dtype)


_REDUCTIONS: dict[str, Callable[[Node, Axes], Node]] = {
    "ReduceSum": lambda x, axes: _over("sum", x, axes),
    "ReduceMean": lambda x, axes: _over("mean", x, axes),
    "ReduceMax": lambda x, axes: _over("max", x, axes),
    "ReduceMin": lambda x, axes: _over("min", x, axes),
    "ReduceProd": lambda x, axes: _over("product", x, axes),
    "ReduceL1": lambda x, axes: _over("sum", apply("abs", x), axes),
    "ReduceL2": _in_floats(lambda x, axes: apply("sqrt", _sum_of_squares(x, axes))),
    "ReduceSumSquare": _sum_of_squares,
    "ReduceLogSum": _in_floats(lambda x, axes: apply("log", _over("sum", x, axes))),
    "ReduceLogSumExp": _in_floats(_log_sum_exp),
}


@imports(*_REDUCTIONS)
def _reduce(layer: Layer) -> Node:
    x, since = layer.x, 13 if layer.proto.op_type == "ReduceSum" else 18
    axes = tuple(sorted({axis_of(axis, x.shape) for axis in layer.moved_list("axes", 1, since)}))
    if not (layer.opset >= since and layer.flag("noop_with_empty_axes")):
        axes = axes or tuple(range(x.rank))
    return _drop_axes(layer, _REDUCTIONS[layer.proto.op_type](x, axes), axes)


@imports("ArgMax", "ArgMin")
def _arg_extreme(layer: Layer) -> Node:
    axes = (layer.axis(0),)
    op = Reduce("argmax" if layer.proto.op_type == "ArgMax" else "argmin", axes, layer.flag("select_last_index"))
    return _drop_axes(layer, op(layer.x), axes)


def _drop_axes(layer: Layer, x: Node, axes: Axes) -> Node:
    if layer.flag("keepdims", True):
        return x
    shape = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
    return reshape(x, shape) if x.size else full(shape, 0, x.dtype)


@imports("TopK")
def _top_k(layer: Layer) -> list[Node]:
    layer.ignore("sorted")  # a sorted result serves both
    axis, k = layer.axis(-1), layer.required("k") if layer.opset < 10 else layer.read(1).item()
    indices = TopK(axis, k, layer.flag("largest", True))(layer.x)
    return [GatherElements(axis)(layer.x, indices), indices]
