"""From a pad to a launch."""

import math
from typing import get_args

from convolt.graph.ops.formula import Formula, Step
from convolt.graph.ops.indexing import Pad, PadMode
from convolt.kernels.core.epilogue import epilogue_views, node_epilogue
from convolt.kernels.core.formula_code import formula_function
from convolt.kernels.core.source import KernelSource, declare
from convolt.kernels.core.task import Call, Task
from convolt.kernels.core.tensors import WIDEST_VECTOR, Loops, axes_of, counter, in_memory_order, places
from convolt.plan.arguments import Int32, Struct
from convolt.plan.expr import blocks_for

_OUTPUT, _INPUT = 0, -1  # among the views
_THREADS = 256


def lower_pad(task: Task) -> Call | None:
    pad = task.node.op
    if not isinstance(pad, Pad):
        return None
    source = task.view_of(task.node.inputs[0])
    views = [*epilogue_views(task), source]
    model_axes = axes_of(views)
    axes = in_memory_order(model_axes, _OUTPUT)
    order = [next(index for index, other in enumerate(model_axes) if other is axis) for axis in axes]
    loops = Loops(views, axes, along=len(axes) - 1)
    if pad.before[order[-1]] == pad.after[order[-1]] == 0:
        loops = loops.widened_for(_INPUT)
    elif pad.mode == "constant":
        loops = loops.widened_for(_INPUT, limit=math.gcd(pad.before[order[-1]], source.shape[order[-1]], WIDEST_VECTOR))
    epilogue = node_epilogue(task, loops)

    vectors = loops.vector_axes
    constants = {
        "THREADS": _THREADS,
        "RANK": len(axes),
        "WIDTH": loops.width,
        "MODE": get_args(PadMode).index(pad.mode),
    }
    declarations = epilogue.declarations + declare(constants) + loops.declare_tensor("Input", _INPUT)
    declarations += formula_function("filling", Formula(0, (Step("number", (), task.node.dtype, pad.value),)), [])
    extents = Struct(tuple(Int32(value) for axis in order for value in (pad.before[axis], source.sizes[axis])))
    return Call(
        KernelSource("pad/pad.cu", declarations),
        grid=(blocks_for(places(vectors), _THREADS), 1, 1),
        threads=_THREADS,
        arguments=(loops.tensor(_INPUT), epilogue.argument, counter(vectors), extents),
        summary=f"{pad.mode} pad",
    )
