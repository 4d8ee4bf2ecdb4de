"""View ops as arithmetic on strides."""

import math
from dataclasses import replace

from convolt.base.arrays import Shape, same_strides
from convolt.graph.node import Op
from convolt.graph.ops.views import Repeat, Reshape, Slice, Transpose
from convolt.kernels.core.view import View
from convolt.plan.expr import Size

VIEW_OPS = (Reshape, Transpose, Slice, Repeat)


def view_after(op: Op, source: View, shape: Shape, rows: Size) -> View | None:
    """The result of a view op, or None for a reshape that strides cannot say."""
    strides, offset = list(source.strides), source.offset
    if isinstance(op, Transpose):
        strides = [strides[axis] for axis in op.order]
    elif isinstance(op, Slice):
        offset += op.start * strides[op.axis]
        strides[op.axis] *= op.step
    elif isinstance(op, Repeat):
        strides[op.axis] = 0
    else:
        return _reshaped(source, shape, rows)
    return replace(source, shape=shape, strides=tuple(strides), offset=offset, rows=rows)


def view_before(op: Op, result: View, shape: Shape, rows: Size) -> View | None:
    """Where the input of a view op must lie for its result to lie at `result`, if the op can be undone."""
    if isinstance(op, Transpose):
        inverse = Transpose(tuple(op.order.index(axis) for axis in range(len(shape))))
        return view_after(inverse, result, shape, rows)
    return _reshaped(result, shape, rows) if isinstance(op, Reshape) else None


def same_place(a: View, b: View) -> bool:
    """Whether two views of one shape name the same elements."""
    return (a.buffer, a.offset) == (b.buffer, b.offset) and same_strides(a.shape, a.strides, b.strides)


def _reshaped(view: View, shape: Shape, rows: Size) -> View | None:
    if math.prod(shape) == 0:
        return replace(view, shape=shape, strides=(0,) * len(shape), rows=rows)
    runs: list[tuple[int, int]] = []  # evenly spaced stretches of elements as (length, stride), outermost first
    for size, stride in zip(view.shape, view.strides, strict=True):
        if size > 1:
            continues = runs and runs[-1][1] == size * stride
            runs.append((size * (runs.pop()[0] if continues else 1), stride))
    strides = []
    left, stride = 1, 1
    for size in reversed(shape):
        if size > 1 and left == 1:
            left, stride = runs.pop()
        if left % size:
            return None
        strides.append(stride)
        left, stride = left // size, stride * size
    return replace(view, shape=shape, strides=tuple(reversed(strides)), rows=rows)
