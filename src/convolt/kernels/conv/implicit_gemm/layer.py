"""A convolution task, whichever op it comes as."""

from dataclasses import dataclass, replace

from convolt.base.arrays import itemsize, round_up
from convolt.base.dtypes import Instruction, product_for
from convolt.graph.node import Node
from convolt.graph.ops.conv import Conv
from convolt.graph.ops.conv_variants import JoinedConv, PhaseConv, PreparedConv, PrologueConv
from convolt.graph.ops.eight_bits import conv_of, typed_like
from convolt.graph.ops.geometry import Pair
from convolt.graph.ops.normed_conv import NormedConv, PixelSums
from convolt.graph.ops.pool import Pool
from convolt.graph.ops.resize import Resize
from convolt.graph.ops.results import FurtherResult
from convolt.graph.ops.volumes import PlaneStack, StackConv
from convolt.kernels.conv.implicit_gemm.operands import Operands
from convolt.kernels.conv.implicit_gemm.problem import Problem
from convolt.kernels.conv.implicit_gemm.prologue import is_product
from convolt.kernels.core.channel_means import means_asked_of
from convolt.kernels.core.task import Task
from convolt.kernels.core.view import View

_FEWEST_STAGED_CHANNELS = 16  # the pixels of fewer share their sectors anyway


@dataclass(frozen=True)
class GemmConv:
    task: Task
    instruction: Instruction
    problem: Problem
    sources: tuple[View, ...]  # one, or two whose channels follow one another
    filters: Node
    operands: Operands
    phases: Pair
    crop_start: Pair | None  # None unless the result is scattered over phases

    @property
    def repeats(self) -> Pair:
        """How often a further result has each pixel, down and across."""
        node, further = self.task.node, self.task.further
        large = next((x for x in further if isinstance(x.op, FurtherResult) and isinstance(x.op.meaning, Resize)), node)
        return large.shape[2] // node.shape[2], large.shape[3] // node.shape[3]

    @staticmethod
    def of(task: Task) -> "GemmConv | None":
        task, stack = _without_stack(task)
        core, inputs = conv_of(task.node), task.node.op_inputs
        instruction = product_for(task.target, task.narrow)
        if not instruction or not isinstance(core, (Conv, JoinedConv, PhaseConv, PreparedConv)):
            return None
        conv = core if isinstance(core, Conv) else core.conv
        sources, filters, output = tuple(map(task.view_of, task.node.images)), inputs[1], task.output
        phases, crop_start = (core.phases, core.crop_start) if isinstance(core, PhaseConv) else ((1, 1), None)
        result = conv.shape(*inputs) if isinstance(core, PhaseConv) else output.shape
        operands = Operands.of(task, output.shape[1] // conv.groups)
        runs_are_whole = output.shape[1] // conv.groups % 8 == 0 or (conv.groups, phases) == (1, (1, 1))
        stores_vectors = output.has_vectors(1, 8) and runs_are_whole
        has_long_pixels = output.strides[1] == 1 and output.shape[1] // conv.groups >= _FEWEST_STAGED_CHANNELS
        piece = 16 // itemsize(task.narrow)
        are_pixels = all(source.dtype == task.narrow and _is_pixels(source, piece) for source in sources)
        prologue = operands.prologue
        are_pixels &= prologue.has_vectors
        further = next((x.op.meaning for x in task.further if isinstance(x.op, FurtherResult)), None)
        problem = Problem(
            batch=output.shape[0],
            input_size=(inputs[0].shape[2], inputs[0].shape[3]),
            output_size=(result[2], result[3]),
            groups=conv.groups,
            inputs=filters.shape[1] // (stack.taps if stack else 1),
            outputs=filters.shape[0] // conv.groups,
            filter_size=(filters.shape[2], filters.shape[3]),
            strides=conv.strides,
            dilations=conv.dilations,
            pads=conv.pads_before,
            input_is_pixels=are_pixels and (conv.groups == 1 or filters.shape[1] % piece == 0),
            input_is_dense=all(map(is_dense, sources)),
            vectors=len(operands.vectors),
            has_residual=operands.residual is not None,
            output_bytes=itemsize(output.dtype),
            output_is_pixels=stores_vectors,
            stages_results=has_long_pixels and not stores_vectors and task.writes_output and crop_start is None,
            pools=isinstance(further, Pool),
            read_parts=inputs[2].shape[1] // 2 if isinstance(core, NormedConv) else 0,
            written_parts=further.parts if isinstance(further, PixelSums) else 0,
            powers=len(means_asked_of(task).powers),
            means_run=means_asked_of(task).run,
            has_gate=operands.gate is not None,
            has_prologue=isinstance(core, PrologueConv),
            factors=len(prologue.factors),
            prologue_is_gate=is_product(prologue.formula) and prologue.factors[0].dtype == task.narrow,
            has_sample_factors=prologue.is_for_each_sample,
            operand_bytes=itemsize(instruction.operands),
            residual_bytes=itemsize(operands.residual_type),
            product_depth=instruction.depth,
            stack=stack,
            first_inputs=sources[0].shape[1] * (len(sources) > 1),
            longest_run=16 if _moves_bytes_by_16(task, operands, output.shape[1] // conv.groups) else 8,
        )
        return GemmConv(task, instruction, problem, sources, filters, operands, phases, crop_start)


def _without_stack(task: Task) -> tuple[Task, PlaneStack | None]:
    """A 3-D convolution as the 2-D one of its stack, whose view is that of the planes."""
    node, op = task.node, conv_of(task.node)
    if not isinstance(op, StackConv):
        return task, None
    planes, filters = node.op_inputs
    stacked = op.stack(planes)
    flat = typed_like(node, op.conv)(stacked, filters, *node.operands, epilogue=node.epilogue, layers=node.layers)
    return replace(task, node=flat, view_of=lambda x: task.view_of(planes if x is stacked else x)), op.stack


def pixel_strides(view: View) -> tuple[int, int, int]:
    """Between samples, rows and columns. An axis of length 1 gets the stride that a dense tensor would have."""
    (batch, channels, height, width), (sample, _, row, column) = view.shape, view.strides
    if width == 1:
        column = row if height > 1 else sample if batch > 1 else round_up(channels, max(16 // itemsize(view.dtype), 8))
    if height == 1:
        row = column * width
    return sample if batch > 1 else row * height, row, column


def _moves_bytes_by_16(task: Task, operands: Operands, group_outputs: int) -> bool:
    views = task.output, *map(task.view_of, filter(None, [operands.residual]))
    return group_outputs % 16 == 0 and all(itemsize(x.dtype) == 1 and x.has_vectors(1, 16) for x in views)


def _is_pixels(view: View, piece: int) -> bool:
    return view.has_vectors(1, piece) and min(pixel_strides(view)) > 0


def is_dense(view: View) -> bool:
    sample, row, column = pixel_strides(view)
    return row == column * view.shape[3] and sample == row * view.shape[2]
