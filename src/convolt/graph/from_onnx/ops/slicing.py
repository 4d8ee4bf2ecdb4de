"""Cutting, joining and padding."""

import typing
from collections.abc import Sequence
from itertools import accumulate

from convolt.base import limits
from convolt.base.arrays import ceil_div, format_shape
from convolt.base.errors import Error
from convolt.graph.from_onnx.layer import Layer, axis_of, imports
from convolt.graph.from_onnx.ops.common import concatenate, full, take_range
from convolt.graph.node import Node
from convolt.graph.ops.formula import require_fit
from convolt.graph.ops.indexing import Pad, PadMode


@imports("Slice")
def _slice(layer: Layer) -> Node:
    x = layer.x
    starts, ends = layer.moved_list("starts", 1, since=10), layer.moved_list("ends", 2, since=10)
    axes = layer.moved_list("axes", 3, since=10) or range(len(starts))
    steps = layer.read_list(4) if layer.has(4) else [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        axis = axis_of(axis, x.shape)
        size = x.shape[axis]
        picked = range(size)[max(start, -size) : end : step]  # Python would let a backward slice start before 0
        x = take_range(x, axis, picked.start if picked else 0, len(picked), step)
    return x


@imports("Split")
def _split(layer: Layer) -> list[Node]:
    x, axis, count = layer.x, layer.axis(0), layer.setting("num_outputs", len(layer.proto.output))
    sizes = layer.moved_list("split", 1, since=13)
    if not sizes:
        limits.NODES.check(count, "its parts would be")
        size = ceil_div(x.shape[axis], count) if layer.opset >= 18 else x.shape[axis] // count
        sizes = [max(min(size, x.shape[axis] - index * size), 0) for index in range(count)]
    return split(x, axis, sizes)


def split(x: Node, axis: int, sizes: Sequence[int]) -> list[Node]:
    if sum(sizes) != x.shape[axis] or min(sizes, default=0) < 0:
        raise Error(f"cannot split axis {axis} of {format_shape(x.shape)} into {list(sizes)}")
    return [take_range(x, axis, end - size, size) for size, end in zip(sizes, accumulate(sizes), strict=True)]


@imports("Concat")
def _concat(layer: Layer) -> Node:
    parts = layer.inputs
    if len({part.dtype for part in parts}) > 1:
        raise Error(f"its inputs have different types: {', '.join(part.dtype for part in parts)}")
    return concatenate(parts, axis_of(layer.required("axis"), max(parts, key=lambda part: part.size).shape))


@imports("Pad")
def _pad(layer: Layer) -> Node:
    x, pads = layer.x, layer.moved_list("pads", 1, since=11)
    mode = typing.cast(PadMode, layer.choice("mode", *typing.get_args(PadMode)))
    given = layer.read_list(2) if layer.has(2) else []
    value = layer.setting("value", 0.0) if layer.opset < 11 else next(iter(given), 0)
    require_fit(value, x.dtype)
    axes = [axis_of(axis, x.shape) for axis in layer.read_list(3)] if layer.has(3) else range(x.rank)
    if len(pads) != 2 * len(axes):
        raise Error(f"pads {pads} do not fit {len(axes)} axes")
    before, after = [0] * x.rank, [0] * x.rank
    for axis, first, last in zip(axes, pads, pads[len(axes) :], strict=False):
        size, kept = first + x.shape[axis] + last, max(x.shape[axis] + min(first, 0) + min(last, 0), 0)
        if size < 0:
            raise Error(f"pads {pads} crop more than all of {format_shape(layer.x.shape)}")
        before[axis] = min(max(first, 0), size)
        after[axis] = size - kept - before[axis]
        x = take_range(x, axis, max(-first, 0) if kept else 0, kept)
    if not x.size and mode == "constant":
        return full(tuple(map(sum, zip(before, x.shape, after, strict=True))), value, x.dtype)
    return Pad(tuple(before), tuple(after), mode, value)(x) if any(before + after) else x
