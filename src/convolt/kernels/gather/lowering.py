"""From a gather to a launch."""

import math
from dataclasses import replace

from convolt.graph.ops.formula import IDENTITY
from convolt.graph.ops.indexing import Gather, GatherElements
from convolt.kernels.core.epilogue import formula_epilogue
from convolt.kernels.core.source import KernelSource, declare
from convolt.kernels.core.task import Call, Task
from convolt.kernels.core.tensors import WIDEST_VECTOR, Loops, axes_of, counter, in_memory_order, merged, places
from convolt.kernels.core.view import View
from convolt.plan.arguments import Int64
from convolt.plan.expr import blocks_for

_OUTPUT, _DATA, _INDICES = range(3)
_THREADS = 128


def lower_gather(task: Task) -> Call | None:
    op = task.node.op
    if not isinstance(op, (Gather, GatherElements)):
        return None
    data, indices = map(task.view_of, task.node.inputs)
    length, stride = data.shape[op.axis], data.strides[op.axis]
    views = [task.output, *_with_output_axes(op, data, indices)]
    axes = merged(in_memory_order(axes_of(views), _OUTPUT), len(views))
    loops = Loops(views, axes, along=len(axes) - 1)
    if axes[-1].strides[_INDICES] == 0:  # then one index serves a whole vector
        loops = loops.widened_for(_DATA, limit=math.gcd(stride, WIDEST_VECTOR))
    epilogue = formula_epilogue(IDENTITY, [task.node.dtype], loops, task.overflow_flag)

    vectors = loops.vector_axes
    constants = {"THREADS": _THREADS, "RANK": len(axes), "WIDTH": loops.width}
    constants["ZEROS_PAST_END"] = isinstance(op, Gather) and op.zeros_past_end
    tensors = loops.declare_tensor("Data", _DATA) + loops.declare_tensor("Indices", _INDICES)
    sources = loops.tensor(_DATA), loops.tensor(_INDICES)
    return Call(
        KernelSource("gather/gather.cu", epilogue.declarations + declare(constants) + tensors),
        grid=(blocks_for(places(vectors), _THREADS), 1, 1),
        threads=_THREADS,
        arguments=(*sources, epilogue.argument, counter(vectors), Int64(length), Int64(stride)),
        summary=f"gather along axis {op.axis}",
    )


def _with_output_axes(op: Gather | GatherElements, data: View, indices: View) -> tuple[View, View]:
    """The data's first slice and the indices, with axes of length 1 wherever they repeat in the output."""
    if isinstance(op, GatherElements):
        return _spliced(data, op.axis, op.axis + 1, 1), indices
    rank, after = len(indices.shape), len(data.shape) - op.axis - 1
    return _spliced(data, op.axis, op.axis + 1, rank), _spliced(_spliced(indices, rank, rank, after), 0, 0, op.axis)


def _spliced(view: View, start: int, stop: int, count: int) -> View:
    """With `count` axes of length 1 in place of those from `start` to `stop`."""
    shape = (*view.shape[:start], *(1,) * count, *view.shape[stop:])
    return replace(view, shape=shape, strides=(*view.strides[:start], *(0,) * count, *view.strides[stop:]))
