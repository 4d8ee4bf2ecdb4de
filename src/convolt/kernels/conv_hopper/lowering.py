"""From a convolution job to a launch."""

from convolt.base.arrays import format_shape, itemsize, round_up
from convolt.graph.ops.conv import Conv
from convolt.graph.ops.elementwise import split_epilogue
from convolt.kernels.arguments import divisor, image
from convolt.kernels.conv_hopper import chooser
from convolt.kernels.conv_hopper.candidates import im2col_corners
from convolt.kernels.conv_hopper.operands import Operands
from convolt.kernels.conv_hopper.packing import PackHopperFilters, PackHopperVectors
from convolt.kernels.conv_hopper.problem import Problem
from convolt.kernels.conv_hopper.tiling import Schedule, Walk
from convolt.kernels.job import Call, Job
from convolt.kernels.source import KernelSource, declare
from convolt.kernels.view import View
from convolt.plan.arguments import Int32, Struct, TensorMap
from convolt.plan.expr import SM_COUNT, Size, maximum, minimum

_PARTS = ("include/pipeline.cuh", "conv_hopper/tiles.cuh", "conv_hopper/loaders.cuh", "conv_hopper/epilogue.cuh")


def lower_conv_hopper(job: Job) -> Call | None:
    if not isinstance(split_epilogue(job.node)[0], Conv) or job.target.tier != "hopper" or job.precision != "fp16":
        return None
    return call_for(job, chooser.choose(describe(job), job.target))


def call_for(job: Job, schedule: Schedule) -> Call:
    problem, tiling = schedule.problem, schedule.tiling
    source, filters = job.view_of(job.node.inputs[0]), job.node.inputs[1]
    operands = Operands.of(job, problem.outputs)
    columns = round_up(problem.outputs, tiling.columns)
    packer = PackHopperFilters(problem.groups, columns, tiling.chunk, schedule.run, tiling.fold or (1, 1))
    packed_filters = packed_vectors = job.view_of(packer(filters, layers=job.node.layers)).address
    if operands.vectors:
        packed_vectors = job.view_of(
            PackHopperVectors(problem.groups, problem.outputs, columns)(*operands.vectors)
        ).address

    declarations = declare(_constants(schedule), {"Output": job.output.dtype, "Stored": source.dtype})
    declarations += f"using Source = {'Image<Stored>' if tiling.fold else 'TensorMap'};\n" + operands.declarations()
    tiles = schedule.tiles(source.rows)
    sizes = (source.rows, *problem.output_size, *problem.input_size, *problem.pads, tiles)
    return Call(
        KernelSource("conv_hopper/conv_hopper.cu", declarations, _PARTS),
        grid=(_blocks(schedule, tiles), 1, 1),
        threads=tiling.threads,
        arguments=(
            image(source) if tiling.fold else _tensor_map(schedule, source),
            packed_filters,
            operands.argument(packed_vectors),
            Struct((divisor(schedule.extent[1]), divisor(schedule.extent[0]), *map(Int32, sizes))),
        ),
        summary=f"wgmma conv {format_shape(problem.filter_size)} {source.shape[1]}->{job.output.shape[1]} ({tiling})",
        shared_bytes=schedule.shared_bytes,
        cluster=tiling.split,
    )


def describe(job: Job) -> Problem:
    conv, inputs, _, _ = split_epilogue(job.node)
    assert isinstance(conv, Conv)
    source, filters, output = job.view_of(inputs[0]), inputs[1].shape, job.output
    outputs = filters[0] // conv.groups
    operands = Operands.of(job, outputs)
    sample, row, column = _pixel_strides(source)
    readable = source.dtype == "float16" and source.has_vectors(1, 8) and min(sample, row, column) > 0
    return Problem(
        batch=source.shape[0],
        input_size=(source.shape[2], source.shape[3]),
        output_size=(output.shape[2], output.shape[3]),
        groups=conv.groups,
        inputs=filters[1],
        outputs=outputs,
        filter_size=(filters[2], filters[3]),
        strides=conv.strides,
        dilations=conv.dilations,
        pads=conv.pads_before,
        input_is_pixels=readable and (conv.groups == 1 or filters[1] % 8 == 0),
        input_is_dense=row == column * source.shape[3] and sample == row * source.shape[2],
        vectors=len(operands.vectors),
        has_residual=operands.residual is not None,
        output_bytes=itemsize(output.dtype),
        output_is_pixels=output.has_vectors(1, 8) and (conv.groups == 1 or outputs % 8 == 0),
    )


def _pixel_strides(view: View) -> tuple[int, int, int]:
    """Between samples, rows and columns. An axis of length 1 gets the stride that a dense tensor would have."""
    (batch, channels, height, width), (sample, _, row, column) = view.shape, view.strides
    if width == 1:
        column = row if height > 1 else sample if batch > 1 else round_up(channels, 8)
    if height == 1:
        row = column * width
    return sample if batch > 1 else row * height, row, column


def _constants(schedule: Schedule) -> dict[str, int]:
    problem, tiling, rings = schedule.problem, schedule.tiling, schedule.rings
    assert rings
    constants = {
        "GROUPS": problem.groups,
        "GROUP_INPUTS": problem.inputs,
        "GROUP_OUTPUTS": problem.outputs,
        "PACKED_COLUMNS": round_up(problem.outputs, tiling.columns),
        "VECTORS": problem.vectors,
        "HAS_RESIDUAL": problem.has_residual,
        "STORES_VECTORS": problem.output_is_pixels,
        "IS_MATRIX": problem.is_matrix,
        "WALK": int(tiling.walk),
        "GATHERS": tiling.fold is not None,
        "WARPGROUPS": tiling.warpgroups,
        "BLOCKS": tiling.blocks,
        "TEAMS": tiling.teams,
        "RESIDENT": tiling.resident,
        "SPLIT": tiling.split,
        "TILE_COLUMNS": tiling.columns,
        "RUN": schedule.run,
        "CHUNK": tiling.chunk,
        "CHUNKS": schedule.chunks,
        "LAST_CHUNK": schedule.last_chunk,
        "LOADED_ROWS": schedule.loaded_rows,
        "PIXEL_SLOTS": rings.pixel_slots,
        "FILTER_SLOTS": rings.filter_slots,
        "SLOT_TAPS": rings.slot_taps,
        "SHARED_BYTES": schedule.shared_bytes,
    }
    for axis, name in enumerate("YX"):
        constants[f"TAPS_{name}"] = schedule.taps[axis]
        constants[f"STRIDE_{name}"] = problem.strides[axis]
        constants[f"DILATION_{name}"] = problem.dilations[axis]
        constants[f"FOLD_{name}"] = tiling.fold[axis] if tiling.fold else 1
    return constants


def _blocks(schedule: Schedule, tiles: Size) -> Size:
    if schedule.tiling.split > 1:
        return tiles * schedule.tiling.split
    fit = SM_COUNT * schedule.tiling.resident
    if schedule.filters_stay:  # then all of a block's tiles must have the same columns
        fit = maximum(fit // schedule.column_tiles, 1) * schedule.column_tiles
    return minimum(tiles, fit)


def _tensor_map(schedule: Schedule, source: View) -> TensorMap:
    problem, chunk = schedule.problem, schedule.tiling.chunk
    (height, width), channels = problem.input_size, source.shape[1]
    stride_bytes = tuple(2 * stride for stride in reversed(_pixel_strides(source)))
    if problem.is_matrix:
        matrix = (channels, source.rows * (height * width))
        return TensorMap(source.address, matrix, stride_bytes[:1], (chunk, schedule.loaded_rows), (1, 1), 2 * chunk)
    sizes = (channels, width, height, source.rows)
    if schedule.tiling.walk == Walk.PATCH:
        box = (chunk, schedule.patch_size[1], schedule.patch_size[0], 1)
        return TensorMap(source.address, sizes, stride_bytes, box, (1, 1, 1, 1), 2 * chunk)
    steps = (1, problem.strides[1], problem.strides[0], 1)
    corners = im2col_corners(schedule)
    return TensorMap(source.address, sizes, stride_bytes, (chunk, schedule.loaded_rows), steps, 2 * chunk, corners)
