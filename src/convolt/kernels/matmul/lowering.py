"""From a matrix product to a launch."""

from convolt.graph.ops.elementwise import split_epilogue
from convolt.graph.ops.matmul import MatMul
from convolt.kernels.epilogue import epilogue_views, node_epilogue
from convolt.kernels.job import Call, Job
from convolt.kernels.matmul.tiling import QUAD, TILE_SOURCE, choose_tiling
from convolt.kernels.source import KernelSource, declare
from convolt.kernels.tensors import Loops, axes_of, counter, most_places, places
from convolt.kernels.view import View
from convolt.plan.arguments import Int32


def lower_matmul(job: Job) -> Call | None:
    core, inputs, _, _ = split_epilogue(job.node)
    if not isinstance(core, MatMul):
        return None
    left, right = (_along_dense_axis(job.view_of(source)) for source in inputs)
    views, last = epilogue_views(job), job.node.rank - 1
    writes = Loops(views, axes_of(views), along=last).widened_for(0, limit=QUAD)
    epilogue = node_epilogue(job, writes)

    *stack, rows, columns = writes.axes
    depth = inputs[0].shape[-1]
    tiling = choose_tiling(most_places(stack), rows.largest, columns.largest, depth, job.target)
    tiles = [*stack, rows.in_steps_of(tiling.rows), columns.in_steps_of(tiling.columns)]
    constants = tiling.constants | {
        "RANK": job.node.rank,
        "LEFT_WIDTH": left.width,
        "LEFT_ALONG_DEPTH": left.along == last,
        "RIGHT_WIDTH": right.width,
        "RIGHT_ALONG_DEPTH": right.along != last,
        "OUTPUT_WIDTH": writes.width,
        "WRITES_DOWN": abs(rows.strides[0]) == 1,
    }
    tensors = left.declare_tensor("Left", 0) + right.declare_tensor("Right", 0)
    sizes = map(Int32, (rows.size, columns.size, depth))
    return Call(
        KernelSource("matmul/matmul.cu", epilogue.declarations + declare(constants) + tensors, (TILE_SOURCE,)),
        grid=(places(tiles), 1, 1),
        threads=tiling.threads,
        arguments=(left.tensor(0), right.tensor(0), epilogue.argument, counter(tiles), *sizes),
        summary=f"matmul {rows.largest}x{depth}x{columns.largest} ({tiling})",
        shared_bytes=tiling.shared_bytes,
    )


def _along_dense_axis(view: View) -> Loops:
    axes = axes_of([view])
    along = len(axes) - (2 if abs(axes[-2].strides[0]) == 1 else 1)
    return Loops([view], axes, along).widened_for(0, limit=QUAD)
