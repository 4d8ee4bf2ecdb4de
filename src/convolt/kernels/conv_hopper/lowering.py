"""From a convolution job to a launch."""

from convolt.base.arrays import format_shape, round_up
from convolt.kernels.arguments import divisor, image
from convolt.kernels.conv_hopper import chooser
from convolt.kernels.conv_hopper.candidates import im2col_corners
from convolt.kernels.conv_hopper.layer import Layer, pixel_strides
from convolt.kernels.conv_hopper.packing import PackHopperFilters, PackHopperVectors
from convolt.kernels.conv_hopper.tiling import Schedule, Walk
from convolt.kernels.job import Call, Job
from convolt.kernels.source import KernelSource, declare
from convolt.kernels.view import View
from convolt.plan.arguments import Address, Int32, Struct, TensorMap
from convolt.plan.expr import SM_COUNT, Size, maximum, minimum

_PARTS = ("include/pipeline.cuh", "conv_hopper/tiles.cuh", "conv_hopper/loaders.cuh", "conv_hopper/epilogue.cuh")


def lower_conv_hopper(job: Job) -> Call | None:
    if job.target.tier != "hopper" or job.precision != "fp16" or not (layer := Layer.of(job)):
        return None
    schedules = chooser.ranked(layer.problem, job.target)
    return call_for(layer, job.pick(schedules)) if schedules else None


def call_for(layer: Layer, schedule: Schedule) -> Call:
    problem, tiling, output = layer.problem, schedule.tiling, layer.job.output
    declarations = declare(
        _tile_constants(schedule) | _layer_constants(layer, gathers=tiling.fold is not None),
        {"Output": output.dtype, "Stored": layer.sources[0].dtype},
    )
    declarations += f"using Source = {'Image<Stored>' if tiling.fold else 'TensorMap'};\n"
    sources = [image(source) if tiling.fold else _tensor_map(schedule, source) for source in layer.sources]
    filters, vectors = _packed_constants(layer, schedule)
    tiles = schedule.tiles(output.rows)
    sizes = (output.rows, *problem.output_size, *output.shape[2:], *(layer.crop_start or (0, 0)))
    sizes += (*problem.input_size, *problem.pads, tiles)
    geometry = Struct((divisor(schedule.extent[1]), divisor(schedule.extent[0]), *map(Int32, sizes)))
    kind = f"{'deconv' if layer.crop_start else 'conv'} {format_shape(problem.filter_size)}"
    return Call(
        KernelSource("conv_hopper/conv_hopper.cu", declarations + layer.operands.declarations(), _PARTS),
        grid=(_blocks(schedule, tiles), 1, 1),
        threads=tiling.threads,
        arguments=(sources[0], sources[-1], filters, layer.operands.argument(vectors), geometry),
        summary=f"wgmma {kind} {problem.groups * problem.inputs}->{output.shape[1]} ({tiling})",
        shared_bytes=schedule.shared_bytes,
        cluster=tiling.split,
    )


def _packed_constants(layer: Layer, schedule: Schedule) -> tuple[Address, Address]:
    """The filters and the per-channel vectors. Where there are no vectors, their address is never read."""
    job, problem, tiling = layer.job, layer.problem, schedule.tiling
    columns, phases = round_up(problem.outputs, tiling.columns), layer.phases[0] * layer.phases[1]
    pack_filters = PackHopperFilters(problem.groups, columns, tiling.chunk, schedule.run, tiling.fold or (1, 1))
    pack_vectors = PackHopperVectors(problem.groups, problem.outputs // phases, phases, columns)
    filters = job.view_of(pack_filters(layer.filters, layers=job.node.layers)).address
    return filters, job.view_of(pack_vectors(*layer.operands.vectors)).address if layer.operands.vectors else filters


def _layer_constants(layer: Layer, gathers: bool) -> dict[str, int]:
    source = layer.sources[0]
    channel_stride, column_stride = 1 if source.shape[1] == 1 else source.strides[1], source.strides[3]
    return {
        "SECOND_STARTS": source.shape[1],
        "SCATTERS": layer.crop_start is not None,
        "PHASES_Y": layer.phases[0],
        "PHASES_X": layer.phases[1],
        "CHANNEL_STRIDE": int(gathers and channel_stride == 1),
        "COLUMN_STRIDE": column_stride
        if gathers and 1 in (channel_stride, column_stride) and source.shape[3] > 1
        else 0,
    }


def _tile_constants(schedule: Schedule) -> dict[str, int]:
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
        "THREADS": tiling.threads,
        "REGISTERS": tiling.registers,
        "LOADER_REGISTERS": tiling.loader_registers,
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
    stride_bytes = tuple(2 * stride for stride in reversed(pixel_strides(source)))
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
