"""A convolution cut into tiles, as far as both kernels cut it alike."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Generic, TypeVar

from convolt.base.arrays import ceil_div, round_up
from convolt.base.target import Target
from convolt.graph.ops.geometry import Pair
from convolt.kernels.conv.implicit_gemm.problem import Problem
from convolt.plan.expr import Size, blocks_for

_MOST_POSITIONS = 2**31 - 1  # the kernels count pixels in 32 bits
_JOINING = 1.75  # instructions for each result of a block of rows, to add up over lanes
_REGISTERS_FOR_ROWS, _OTHER_REGISTERS = 6, 44  # in the epilogue: for the places of a block's rows, and for all else


class Walk(IntEnum):
    """How a tile's rows map to pixels."""

    LINEAR = 0  # consecutive output pixels; every tap loads them again
    PATCH = 1  # a rectangle, loaded once with its border; a tap is only another start address
    STRIP = 2  # as PATCH, but consecutive positions of the images, which wastes less on small ones
    LINES = 3  # as STRIP, but loaded again for each line of the filter, so that a tall filter needs no tall border


@dataclass(frozen=True)
class Tile(ABC):
    walk: Walk
    # To gather any dtype and layout: how many pixels down and across make one cell. The filter is then one over cells.
    fold: Pair | None
    columns: int
    chunk: int  # input channels a step
    blocks: int  # of 16 rows, for each warp

    @property
    @abstractmethod
    def rows(self) -> int: ...

    @property
    @abstractmethod
    def patch(self) -> Pair:
        """The rows as a rectangle of pixels."""

    @property
    @abstractmethod
    def own_columns(self) -> int:
        """Those that one warp finishes."""

    @property
    @abstractmethod
    def sums(self) -> int:
        """In each multiplying thread."""

    @property
    @abstractmethod
    def registers(self) -> int:
        """The most that such a thread may use."""

    def notes(self) -> list[str]:
        return [f"{self.rows}x{self.columns}x{self.chunk}", self.walk.name.lower(), *["gather"] * bool(self.fold)]


AnyTile = TypeVar("AnyTile", bound=Tile, covariant=True)


@dataclass(frozen=True)
class TiledProblem(Generic[AnyTile]):
    problem: Problem
    tiling: AnyTile
    target: Target
    model: "TiledProblem[AnyTile] | None" = None  # the same tiling at another size, whose kernel is to serve here

    @cached_property
    def taps(self) -> Pair:
        (height, width), fold = self.problem.filter_size, self.tiling.fold or (1, 1)
        return ceil_div(height, fold[0]), ceil_div(width, fold[1])

    @cached_property
    def tap_count(self) -> int:
        return self.taps[0] * self.taps[1]

    @cached_property
    def depth(self) -> int:
        """Values under one tap."""
        return self.problem.cell_depth(self.tiling.fold)

    @cached_property
    def plane_runs(self) -> int:
        """Each chunk of channels is loaded from so many planes in turn. A gathered cell holds them all."""
        return 1 if self.tiling.fold else self.problem.depth_taps

    @cached_property
    def chunks(self) -> int:
        return ceil_div(self.depth, self.tiling.chunk) * self.plane_runs

    @cached_property
    def row_bytes(self) -> int:
        return self.tiling.chunk * self.problem.operand_bytes

    @cached_property
    def tap_bytes(self) -> int:
        return self.tiling.columns * self.row_bytes

    @cached_property
    def warp_vector_bytes(self) -> int:
        return 4 * self.problem.vectors * self.tiling.own_columns

    @cached_property
    def staged_sums_at(self) -> int:
        problem = self.problem
        return 16 * self.tiling.blocks * self.tiling.own_columns * problem.residual_bytes * problem.has_residual

    @cached_property
    def staged_gates_at(self) -> int:
        return self.staged_sums_at + 16 * self.tiling.blocks * 8 * self.problem.read_parts

    @cached_property
    def staged_results_at(self) -> int:
        return self.staged_gates_at + self.problem.has_gate * self.tile_samples * 2 * self.tiling.own_columns

    @cached_property
    def warp_residual_bytes(self) -> int:
        """With the sums for a norm of the input, the gates and staged results. Its channels' sums take their place."""
        results = self.problem.stages_results * 16 * (32 * self.problem.output_bytes + 16)  # sixteen of `StagedRow`
        return max(self.staged_results_at + results, 4 * self.problem.powers * self.tiling.own_columns)

    @property
    def run(self) -> int:
        """Neighbouring output channels that one thread holds."""
        runs = (16, 8, 4, 2) if self.problem.longest_run == 16 and self._has_registers_for(16, 1) else (8, 4, 2)
        return (
            next(run for run in runs if self.tiling.own_columns % (4 * run) == 0)
            if self.problem.output_is_pixels
            else 2
        )

    @property
    def blocks_together(self) -> int:
        """Sums of bytes need so many constants that reading them for each block would bound the epilogue."""
        gains = self.problem.operand_bytes == 1 and not self.problem.powers and not self.problem.stages_results
        counts = (count for count in (4, 2) if gains and self.tiling.blocks % count == 0)
        return next((count for count in counts if self._has_registers_for(self.run, count)), 1)

    def _has_registers_for(self, run: int, blocks: int) -> bool:
        epilogue = run * self.problem.vectors + _REGISTERS_FOR_ROWS * blocks + _OTHER_REGISTERS
        return self.tiling.sums + epilogue <= self.tiling.registers

    @cached_property
    def patch_size(self) -> Pair:
        """With its border."""
        (height, width), (down, across) = self.tiling.patch, self.problem.dilations
        return height + (self.taps[0] - 1) * down, width + (self.taps[1] - 1) * across

    @cached_property
    def extent(self) -> Pair:
        """An image, in the units that the walk counts."""
        height, width = self.problem.output_size
        if self.tiling.walk == Walk.PATCH:
            return ceil_div(height, self.tiling.patch[0]), ceil_div(width, self.tiling.patch[1])
        if self.tiling.walk == Walk.LINEAR:
            return height, width
        return self.period(0) if self.tiling.walk == Walk.STRIP else height, self.period(1)

    def period(self, axis: int) -> int:
        """An image's length in a strip."""
        return self.problem.output_size[axis]

    @cached_property
    def taps_a_load(self) -> int:
        return {Walk.LINEAR: 1, Walk.LINES: self.taps[1]}.get(self.tiling.walk, self.tap_count)

    @cached_property
    def loaded_rows(self) -> int:
        """In one slot of the pixels' ring."""
        if self.tiling.walk == Walk.PATCH:
            return self.patch_size[0] * self.patch_size[1]
        if self.tiling.walk == Walk.LINEAR:
            return self.tiling.rows
        lines = self.problem.reach(0) if self.tiling.walk == Walk.STRIP else 0
        return round_up(self.tiling.rows + lines * self.extent[1] + self.problem.reach(1), 8)

    @property
    def tile_samples(self) -> int:
        """Those whose factors a tile needs. It may start at a sample's last pixel."""
        problem, (down, across) = self.problem, self.extent
        if self.tiling.walk == Walk.PATCH or not (problem.has_sample_factors or problem.has_gate):
            return 1
        needed = min(ceil_div(self.tiling.rows - 1, down * across) + 1, problem.batch)
        return max(needed, self.model.tile_samples) if self.model else needed

    @property
    def sample_tiles(self) -> int:
        """The most that one image's pixels lie in."""
        (down, across), (height, width), rows = self.extent, self.problem.output_size, self.tiling.rows
        if self.tiling.walk == Walk.PATCH:
            return down * across
        latest_start = rows - math.gcd(down * across, rows) if self.problem.batch > 1 else 0
        return ceil_div(latest_start + (height - 1) * across + width, rows)

    @property
    def means_instructions(self) -> float:
        """Of all threads together, to add up a tile's channels for each sample in it."""
        problem, tiling, (down, across) = self.problem, self.tiling, self.extent
        samples = 1 if tiling.walk == Walk.PATCH else min(1 + tiling.rows / (down * across), problem.batch)
        shuffling = problem.powers * _JOINING / (tiling.blocks * problem.means_run)
        return bool(problem.powers) * samples * tiling.rows * tiling.own_columns * (1.5 + problem.powers + shuffling)

    @property
    def factors_at(self) -> int:
        return self.loaded_rows * self.row_bytes

    @property
    def factor_bytes(self) -> int:
        return 0 if self.tiling.fold else self.problem.factors * self.tile_samples * 4 * self.tiling.chunk

    @cached_property
    def column_tiles(self) -> int:
        return self.problem.groups * ceil_div(self.problem.outputs, self.tiling.columns)

    def tiles(self, batch: Size) -> Size:
        down, across = self.extent
        positions = batch * (down * across)
        if self.tiling.walk >= Walk.STRIP:  # nothing is computed after the last image's last pixel
            height, width = self.problem.output_size
            positions = positions + ((height - down) * across + width - across)
        return blocks_for(positions, 1 if self.tiling.walk == Walk.PATCH else self.tiling.rows) * self.column_tiles

    @cached_property
    def tile_count(self) -> int:
        count = self.tiles(self.problem.batch)
        assert isinstance(count, int)
        return count

    @property
    def has_room_for_its_sums(self) -> bool:
        used = round_up(self.problem.outputs, self.tiling.columns) // self.tiling.own_columns
        return not 0 < self.problem.written_parts < used

    @property
    def can_fetch_its_residual(self) -> bool:
        return not self.problem.has_residual or self.run * self.problem.residual_bytes >= 4

    @property
    def can_count_its_pixels(self) -> bool:
        return self.tile_count * self.tiling.rows // self.column_tiles <= _MOST_POSITIONS


def even_share(outputs: int, width: int) -> int:
    """The fewest columns that cover the outputs in as many tiles as this width does."""
    return ceil_div(outputs, ceil_div(outputs, width))


def gathering_walks(problem: Problem) -> list[tuple[Walk, Pair | None]]:
    """The whole filter as one cell, or cells of one stride's lines where the filter's taps can share them."""
    walks: list[tuple[Walk, Pair | None]] = [(Walk.LINEAR, problem.filter_size)]
    (height, width), (down, across) = problem.filter_size, problem.strides
    if problem.dilations == (1, 1) and height > down:
        walks += [(Walk.PATCH, (down, fold)) for fold in sorted({min(across, width), width})]
    return walks
