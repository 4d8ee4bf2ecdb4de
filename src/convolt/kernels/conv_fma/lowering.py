"""From any convolution to a launch."""

import math
from dataclasses import dataclass

import numpy as np

from convolt.base.arrays import Array, Shape, ceil_div, format_shape, round_up
from convolt.graph.node import Node, Op
from convolt.graph.ops.conv import Conv
from convolt.graph.ops.elementwise import split_epilogue
from convolt.kernels.epilogue import image_epilogue
from convolt.kernels.job import Call, Job
from convolt.kernels.matmul.tiling import QUAD, TILE_SOURCE, choose_tiling
from convolt.kernels.source import KernelSource, declare
from convolt.kernels.tensors import axes_of, counter, image_loops, most_places, places
from convolt.plan.arguments import Int32
from convolt.plan.expr import blocks_for


@dataclass(frozen=True)
class PackFmaFilters(Op):
    """[K, C, R, S] to [group, R, S, C, column], with a group's columns padded to whole vectors."""

    groups: int

    def shape(self, *inputs: Node) -> Shape:
        return self._packed_shape(inputs[0].shape)

    def evaluate(self, *inputs: Array) -> Array:
        grouped = inputs[0].reshape(self.groups, -1, *inputs[0].shape[1:])
        packed = np.zeros(self._packed_shape(inputs[0].shape), np.float32)
        # A few columns at a time stay in the CPU's cache, which is faster than one transpose.
        for start in range(0, grouped.shape[1], 64):
            columns = grouped[:, start : start + 64]
            packed[..., start : start + columns.shape[1]] = columns.transpose(0, 3, 4, 2, 1)
        return packed

    def _packed_shape(self, filters: Shape) -> Shape:
        return self.groups, *filters[2:], filters[1], round_up(filters[0] // self.groups, QUAD)


def lower_conv_fma(job: Job) -> Call | None:
    conv, inputs, _, _ = split_epilogue(job.node)
    if not isinstance(conv, Conv):
        return None
    source, filters = job.view_of(inputs[0]), inputs[1]
    group_inputs, group_outputs = filters.shape[1], filters.shape[0] // conv.groups
    reads = image_loops(source).widened_for(0, limit=math.gcd(group_inputs, QUAD))
    output_width = QUAD if conv.groups == 1 else math.gcd(group_outputs, QUAD)
    epilogue = image_epilogue(job, output_width)

    samples, _, rows, columns = axes_of([job.output])
    pixels = [samples, rows, columns]
    tiling = choose_tiling(conv.groups, most_places(pixels), group_outputs, math.prod(filters.shape[1:]), job.target)
    constants = tiling.constants | {
        "GROUPS": conv.groups,
        "GROUP_INPUTS": group_inputs,
        "GROUP_OUTPUTS": group_outputs,
        "INPUT_WIDTH": reads.width,
        "OUTPUT_WIDTH": output_width,
        "WRITES_DOWN": abs(columns.strides[0]) == 1,
    }
    for axis, name in enumerate("YX"):
        constants[f"TAPS_{name}"] = filters.shape[2 + axis]
        constants[f"STRIDE_{name}"] = conv.strides[axis]
        constants[f"DILATION_{name}"] = conv.dilations[axis]
    declarations = epilogue.declarations + declare(constants) + reads.declare_tensor("Input", 0)
    packed = job.view_of(PackFmaFilters(conv.groups)(filters, layers=job.node.layers))
    sizes = map(Int32, (*source.shape[2:], *conv.pads_before))
    return Call(
        KernelSource("conv_fma/conv_fma.cu", declarations, (TILE_SOURCE,)),
        grid=(blocks_for(places(pixels), tiling.rows) * (conv.groups * ceil_div(group_outputs, tiling.columns)), 1, 1),
        threads=tiling.threads,
        arguments=(reads.tensor(0), packed.address, epilogue.argument, counter(pixels), *sizes),
        summary=f"fma conv {format_shape(filters.shape[2:])} {source.shape[1]}->{job.output.shape[1]} ({tiling})",
        shared_bytes=tiling.shared_bytes,
    )
