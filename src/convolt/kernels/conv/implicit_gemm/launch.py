"""The declarations and arguments that both kernels take."""

from dataclasses import replace

from convolt.base.arrays import format_shape, round_up
from convolt.base.dtypes import NARROW_FLOAT
from convolt.graph.ops.conv_variants import PhaseVector, PrologueConv
from convolt.graph.ops.normed_conv import NormedConv
from convolt.graph.ops.phases import FoldFilters
from convolt.kernels.conv.implicit_gemm.layer import GemmConv
from convolt.kernels.conv.implicit_gemm.packing import InterleavePlanes, PackTileFilters, PackTileVectors
from convolt.kernels.conv.implicit_gemm.prologue import may_overflow_before
from convolt.kernels.conv.implicit_gemm.schedule import Tile, TiledProblem
from convolt.kernels.conv.planes import plane_constants
from convolt.kernels.core.arguments import divisor
from convolt.kernels.core.channel_means import means_in_parts, power_constants
from convolt.kernels.core.overflow import keeps_finite, may_overflow
from convolt.kernels.core.source import declare
from convolt.plan.arguments import Argument, Int32, Struct


def with_room_for_means(layer: GemmConv, schedule: TiledProblem[Tile]) -> GemmConv:
    """Each tile and phase leaves its own part of them."""
    means = means_in_parts(layer.task, schedule.sample_tiles * layer.phases[0] * layer.phases[1])
    task = replace(layer.task, further={**layer.task.further, **means})
    return replace(layer, task=task, operands=replace(layer.operands, task=task))


def declarations(layer: GemmConv, schedule: TiledProblem[Tile], own_constants: dict[str, int]) -> str:
    constants = _problem_constants(schedule) | _layer_constants(layer, gathers=schedule.tiling.fold is not None)
    task = layer.task
    further = next(iter(task.further.values()), task.output)
    types = {
        "Output": task.output.dtype,
        "Further": further.dtype,
        "Stored": layer.sources[0].dtype,
        "Narrow": task.narrow,
        "Sum": layer.instruction.sums,
        "Gate": NARROW_FLOAT[task.precision],
        "Measured": NARROW_FLOAT[task.precision],
        "Residual": layer.operands.residual_type,
    }
    macros = "#define MULTIPLIES_BYTES\n" * (layer.problem.operand_bytes == 1)
    formulas = layer.operands.prologue.declarations() + layer.operands.declarations()
    return macros + declare(constants | own_constants, types) + formulas


def arguments_after_the_inputs(layer: GemmConv, schedule: TiledProblem[Tile]) -> tuple[Argument, ...]:
    """The filters, `Operands` and `Geometry`. Where there are no per-channel vectors, their address is never read."""
    task, problem, tiling, output = layer.task, layer.problem, schedule.tiling, layer.task.output
    columns, phases = round_up(problem.outputs, tiling.columns), layer.phases[0] * layer.phases[1]
    pack_filters = PackTileFilters(
        problem.groups, columns, tiling.chunk, schedule.run, tiling.fold or (1, 1), narrow=layer.instruction.filters
    )
    pack_vectors = PackTileVectors(problem.groups, problem.outputs // phases, phases, columns)
    ordered = (
        InterleavePlanes(runs, tiling.chunk)(layer.filters) if (runs := schedule.plane_runs) > 1 else layer.filters
    )
    filters = task.view_of(pack_filters(ordered, layers=task.node.layers)).address
    compact = [x.inputs[0] if isinstance(x.op, PhaseVector) else x for x in layer.operands.vectors]
    vectors = task.view_of(pack_vectors(*compact)).address if compact else filters
    sizes = (output.rows, *problem.output_size, *output.shape[2:], *(layer.crop_start or (0, 0)))
    sizes += (*problem.input_size, *problem.pads, schedule.tiles(output.rows), schedule.sample_tiles * phases)
    sizes += (schedule.tiles(output.rows), -1) if task.backwards else (0, 0)
    geometry = Struct(
        (divisor(schedule.extent[1]), divisor(schedule.extent[0]), *map(Int32, sizes), task.overflow_flag)
    )
    return filters, layer.operands.argument(vectors), geometry


def summary(instruction: str, layer: GemmConv, tiling: Tile) -> str:
    """A convolution that was widened is described as it was before."""
    filters, notes, fold = layer.filters, tiling.notes(), 1
    if isinstance(filters.op, FoldFilters):
        fold, filters = filters.op.fold, filters.inputs[0]
        notes.append(f"{fold} pixels a row")
    notes += ["int8"] * (layer.problem.operand_bytes == 1)
    kind = "deconv" if layer.crop_start and (fold == 1 or layer.phases != (1, fold)) else "conv"
    problem = layer.problem
    extras = ", prologue" * problem.has_prologue + ", normed" * bool(problem.read_parts)
    extras += ", pool" * problem.pools + ", sums" * bool(problem.written_parts) + ", means" * bool(problem.powers)
    channels = f"{problem.groups * filters.shape[1] // problem.depth_taps}->{layer.task.output.shape[1]}{extras}"
    size = (problem.depth_taps,) * bool(problem.stack) + filters.shape[2:]
    return f"{instruction} {kind} {format_shape(size)} {channels} ({', '.join(notes)})"


def _layer_constants(layer: GemmConv, gathers: bool) -> dict[str, int]:
    source, op = layer.sources[0], layer.task.node.op
    further = next(iter(layer.task.further.values()), layer.task.output)
    run = 8 if layer.problem.pools else layer.problem.longest_run
    channel_stride, column_stride = 1 if source.shape[1] == 1 else source.strides[1], source.strides[3]
    columns_are_fixed = gathers and 1 in (channel_stride, column_stride) and source.shape[3] > 1
    has_constant_factors = isinstance(op, PrologueConv) and all(x.is_constant for x in layer.task.node.op_inputs[2:])
    is_plain = set(layer.task.node.operands) <= {*layer.operands.vectors, layer.operands.residual}
    return {
        "SECOND_STARTS": source.shape[1],
        "IS_UNBOUNDED": may_overflow(layer.task.node.epilogue, "float16"),
        "KEEPS_FINITE": is_plain and keeps_finite(layer.task.node.epilogue),
        "PROLOGUE_IS_UNBOUNDED": may_overflow_before(layer.task.node),
        "PROLOGUE_IS_GATE": layer.problem.prologue_is_gate,
        "PROLOGUE_KEEPS_FINITE": has_constant_factors and keeps_finite(layer.operands.prologue.formula),
        "STORES_RESULT": layer.task.writes_output,
        "POOLS": layer.problem.pools,
        "REPEATS_Y": layer.repeats[0],
        "REPEATS_X": layer.repeats[1],
        "FURTHER_VECTORS": bool(layer.task.further) and further.has_vectors(1, run) and further.shape[1] % run == 0,
        "CENTRES": isinstance(op, NormedConv) and op.norm.centres,
        **power_constants(layer.task),
        "MEANS_RUN": layer.problem.means_run,
        "SCATTERS": layer.crop_start is not None,
        "PHASES_Y": layer.phases[0],
        "PHASES_X": layer.phases[1],
        "CHANNEL_STRIDE": int(gathers and channel_stride == 1),
        "COLUMN_STRIDE": column_stride if columns_are_fixed else 0,
    }


def _problem_constants(schedule: TiledProblem[Tile]) -> dict[str, int]:
    problem, tiling = schedule.problem, schedule.tiling
    constants = {
        "GROUPS": problem.groups,
        "GROUP_INPUTS": problem.inputs,
        "GROUP_OUTPUTS": problem.outputs,
        "PACKED_COLUMNS": round_up(problem.outputs, tiling.columns),
        "VECTORS": problem.vectors,
        "HAS_RESIDUAL": problem.has_residual,
        "STORES_VECTORS": problem.output_is_pixels,
        "STAGES_RESULTS": problem.stages_results,
        "STAGED_RESULTS_AT": schedule.staged_results_at,
        "READ_PARTS": problem.read_parts,
        "WRITTEN_PARTS": problem.written_parts,
        "STAGED_SUMS_AT": schedule.staged_sums_at,
        "HAS_PROLOGUE": problem.has_prologue,
        "FACTORS": problem.factors,
        "TILE_SAMPLES": schedule.tile_samples,
        "FACTORS_AT": schedule.factors_at,
        "HAS_GATE": problem.has_gate,
        "STAGED_GATES_AT": schedule.staged_gates_at,
        "IS_MATRIX": problem.is_matrix,
        "WALK": int(tiling.walk),
        "GATHERS": tiling.fold is not None,
        "BLOCKS": tiling.blocks,
        "BLOCKS_TOGETHER": schedule.blocks_together,
        "TILE_ROWS": tiling.rows,
        "TILE_COLUMNS": tiling.columns,
        "OWN_COLUMNS": tiling.own_columns,
        "PATCH_HEIGHT": tiling.patch[0],
        "PATCH_WIDTH": tiling.patch[1],
        "RUN": schedule.run,
        "CHUNK": tiling.chunk,
        "CHUNKS": schedule.chunks,
        "LOADED_ROWS": schedule.loaded_rows,
        "ROW_BYTES": schedule.row_bytes,
        "TAP_BYTES": schedule.tap_bytes,
        "WARP_VECTOR_BYTES": schedule.warp_vector_bytes,
        "WARP_RESIDUAL_BYTES": schedule.warp_residual_bytes,
    }
    for axis, name in enumerate("YX"):
        constants[f"TAPS_{name}"] = schedule.taps[axis]
        constants[f"STRIDE_{name}"] = problem.strides[axis]
        constants[f"DILATION_{name}"] = problem.dilations[axis]
        constants[f"FOLD_{name}"] = tiling.fold[axis] if tiling.fold else 1
    return constants | plane_constants(problem.stack)
