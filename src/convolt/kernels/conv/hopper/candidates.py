"""Every tiling that is legal for a problem and not plainly wasteful."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from convolt.base.arrays import ceil_div, round_up
from convolt.base.target import Target
from convolt.graph.ops.geometry import Pair
from convolt.kernels.conv.hopper.tiling import Schedule, Tiling
from convolt.kernels.conv.implicit_gemm.problem import Problem
from convolt.kernels.conv.implicit_gemm.schedule import Walk, even_share, gathering_walks

_WIDTHS = (8, 16, 24, 32, 48, 64, 80, 96, 112, 128, 144, 160, 176, 192, 208, 224, 240, 256)  # ptx_wgmma.cuh's
# Warpgroups a team, blocks a warpgroup, teams, and resident blocks.
_SHAPES = (
    *((1, 1, 1, 1), (2, 1, 1, 1), (2, 2, 1, 1)),
    *((1, 1, 1, 2), (2, 1, 1, 2), (1, 2, 1, 2)),
    *((1, 1, 2, 1), (1, 2, 2, 1), (1, 4, 2, 1)),
)
_MATRIX_SHAPES = ((3, 1, 1, 1),)
_SPARE_REGISTERS, _REGISTERS_A_BLOCK = 24, 8  # beside the sums
_PROLOGUE_REGISTERS = 8  # beside the pixels
_LEVEL_REGISTERS = 20  # for a residual beside sums of bytes, with its scale
_LONG_DEPTH = 256  # channels
_GATHER_REGISTERS = 96, 160  # for a cell of one chunk, and of several

# What the fields of a tensor map can hold.
_MOST_STRIDE, _MOST_BOX, _MOST_IM2COL_ROWS = 8, 256, 1024
_IM2COL_BITS = 16  # that all the axes share, for a corner or for a tap's offsets


def candidates(problem: Problem, target: Target) -> list[Schedule]:
    schedules = (Schedule(problem, tiling, target) for tiling in _tilings(problem))
    return [schedule for schedule in schedules if _is_sensible(schedule) and is_legal(schedule)]


def is_legal(schedule: Schedule) -> bool:
    return _is_within_limits(schedule) and schedule.rings is not None


class WalkedAxis(NamedTuple):
    """One axis of an im2col load. The corners of its box are offsets from the image's first and last pixel."""

    lower: int
    upper: int
    stride: int
    reach: int


def im2col_axes(problem: Problem, extent: Pair) -> list[WalkedAxis]:
    """Width comes first, then height, then any depth."""

    def walked(length: int, first: int, stops: int, stride: int, reach: int) -> WalkedAxis:
        return WalkedAxis(first, first + (stops - 1) * stride - (length - 1), stride, reach)

    axes = [
        walked(problem.input_size[axis], -problem.pads[axis], extent[axis], problem.strides[axis], problem.reach(axis))
        for axis in (1, 0)
    ]
    if stack := problem.stack:
        axes.append(walked(stack.depth, stack.first, stack.stops, stack.stride, (stack.taps - 1) * stack.dilation))
    return axes


def _tilings(problem: Problem) -> Iterator[Tiling]:
    shapes = _SHAPES + _MATRIX_SHAPES * _is_long_product(problem)
    for (walk, fold), shape, columns in product(_walks(problem), shapes, _column_choices(problem)):
        if problem.pools and walk != Walk.PATCH:
            continue
        if shape in _MATRIX_SHAPES and walk != Walk.LINEAR:
            continue
        warpgroups, blocks, teams, resident = shape
        depth = problem.cell_depth(fold)
        chunk = problem.fitting_chunk(depth)
        for split in (1, 2, 4, 8) if teams == blocks == 1 and not fold else (1,):
            if columns % (8 * split) == 0 and ceil_div(depth, chunk) * problem.depth_taps % split == 0:
                yield Tiling(walk, fold, columns, chunk, blocks, warpgroups, teams, resident, split)


def _is_long_product(problem: Problem) -> bool:
    """Each pixel it loads serves one tap only, so it is bound by L2 sooner than other convolutions are.

    Bytes take so few waves that a third size of tile also pays with several taps.
    """
    is_linear = problem.is_matrix or problem.operand_bytes == 1
    return is_linear and problem.input_is_pixels and problem.inputs >= _LONG_DEPTH


def _walks(problem: Problem) -> list[tuple[Walk, Pair | None]]:
    has_taps = problem.filter_size != (1, 1)
    walks: list[tuple[Walk, Pair | None]] = []
    if problem.input_is_pixels:
        walks.append((Walk.LINEAR, None))
        if has_taps and problem.strides == (1, 1):
            walks += [(Walk.PATCH, None), (Walk.STRIP, None)] + [(Walk.LINES, None)] * (min(problem.filter_size) > 1)
        if problem.inputs >= problem.piece and _im2col_reaches(problem, problem.output_size):
            return walks
    return walks + gathering_walks(problem)


def _column_choices(problem: Problem) -> list[int]:
    """For each usual width, the narrowest that covers the channels in as many tiles."""
    needed = (even_share(problem.outputs, width) for width in (16, 32, 64, 128, 256, *(96, 192) * problem.is_matrix))
    widths = [width for width in _WIDTHS if width % problem.column_step == 0]
    return sorted({next(width for width in widths if width >= columns) for columns in needed})


def _im2col_reaches(problem: Problem, extent: Pair) -> bool:
    axes = im2col_axes(problem, extent)
    values = 2 ** (_IM2COL_BITS // len(axes))
    return all(
        axis.stride <= _MOST_STRIDE and axis.reach < values and max(abs(axis.lower), abs(axis.upper)) < values // 2
        for axis in axes
    )


def _is_within_limits(schedule: Schedule) -> bool:
    problem, tiling = schedule.problem, schedule.tiling
    multiplying = tiling.sums + _SPARE_REGISTERS + _REGISTERS_A_BLOCK * max(tiling.blocks, 2)
    multiplying += problem.has_prologue * (_PROLOGUE_REGISTERS + tiling.blocks * tiling.chunk // 4)
    multiplying += (problem.operand_bytes == 1 and problem.has_residual) * _LEVEL_REGISTERS
    gathering = 0 if not tiling.fold else _GATHER_REGISTERS[schedule.chunks > 1]
    if max(multiplying, gathering) > tiling.registers or tiling.sums > 128:
        return False
    if not (schedule.can_count_its_pixels and schedule.has_room_for_its_sums and schedule.can_fetch_its_residual):
        return False
    if tiling.fold:
        return True
    if tiling.walk == Walk.PATCH:
        return max(schedule.patch_size) <= _MOST_BOX
    return schedule.loaded_rows <= _MOST_IM2COL_ROWS and _im2col_reaches(problem, schedule.extent)


def _is_sensible(schedule: Schedule) -> bool:
    tiling, sm_count = schedule.tiling, schedule.target.sm_count
    if tiling.split > 1:
        return schedule.tile_count * tiling.split <= max(sm_count * tiling.resident, 8)
    too_narrow = tiling.columns < min(round_up(schedule.problem.outputs, 8), 64) // 2 + 1
    if schedule.tile_count > 4 * sm_count and too_narrow:
        return False
    return tiling.teams == 1 or schedule.tile_count > sm_count
