"""The ways to cut a convolution into tiles, and what follows from each."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

from convolt.base.arrays import ceil_div, round_up
from convolt.base.target import Target
from convolt.graph.ops.conv import Pair
from convolt.kernels.conv_hopper.problem import Problem
from convolt.plan.expr import Size, blocks_for

_RESERVED_BYTES = 1024  # of shared memory, by the driver for each block
_BARRIER_BYTES = 1024
_MOST_SLOTS = 24


class Walk(IntEnum):
    """How a tile's rows map to pixels."""

    LINEAR = 0  # consecutive output pixels; every tap loads them again
    PATCH = 1  # a rectangle, loaded once with its border; a tap is only another start address
    STRIP = 2  # as PATCH, but consecutive positions of the padded images, which wastes less on small ones


@dataclass(frozen=True)
class Tiling:
    walk: Walk
    warpgroups: int  # in a team
    blocks: int  # of 64 rows, for each warpgroup
    columns: int
    chunk: int  # input channels a step
    teams: int = 1
    resident: int = 1  # blocks that may share a multiprocessor
    split: int = 1  # blocks of a cluster that share a tile's input channels
    # To gather in place of TMA: how many pixels down and across make one cell. The filter is then one over cells.
    fold: Pair | None = None

    @property
    def rows(self) -> int:
        return 64 * self.warpgroups * self.blocks

    @property
    def sums(self) -> int:
        """In each multiplying thread."""
        return self.blocks * self.columns // 2

    @property
    def loader_registers(self) -> int:
        """Beside a large tile, the loaders are a whole warpgroup that keeps only so many. 0 if all share alike."""
        is_tight = self.sums > 96 and self.warpgroups * self.teams * self.resident == 2
        # The assembler wants a single product to fit in the registers that a thread starts with.
        is_tight &= self.resident == 1 or self.blocks > 1
        return 40 if is_tight and not self.fold else 0

    @property
    def threads(self) -> int:
        return 128 * self.warpgroups * self.teams + (160 if self.fold else 128 if self.loader_registers else 64)

    @property
    def registers(self) -> int:
        """The most that a multiplying thread may use. A warp stays in one of a multiprocessor's four partitions."""
        share = min(512 // ceil_div(self.resident * self.threads // 32, 4) // 8 * 8, 255)
        spare = share - self.loader_registers if self.loader_registers else 0
        return share + spare // (self.warpgroups * self.teams)

    def __str__(self) -> str:
        notes = [f"{self.rows}x{self.columns}x{self.chunk}", self.walk.name.lower()]
        notes += ["gather"] * bool(self.fold) + ["two teams"] * (self.teams > 1)
        return ", ".join(notes + [f"split {self.split}"] * (self.split > 1))


@dataclass(frozen=True)
class Rings:
    pixel_slots: int
    filter_slots: int
    slot_taps: int  # in one slot of the filter ring


@dataclass(frozen=True)
class Schedule:
    """A tiling applied to a problem."""

    problem: Problem
    tiling: Tiling
    target: Target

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
        fold = self.tiling.fold or (1, 1)
        return fold[0] * fold[1] * self.problem.inputs

    @cached_property
    def chunks(self) -> int:
        return ceil_div(self.depth, self.tiling.chunk)

    @cached_property
    def last_chunk(self) -> int:
        """Values that are multiplied in it."""
        chunk = self.tiling.chunk
        return chunk if self.tiling.split > 1 else round_up(self.depth - (self.chunks - 1) * chunk, 16)

    @property
    def run(self) -> int:
        """Neighbouring output channels that one thread holds."""
        own = self.tiling.columns // self.tiling.split
        return next(run for run in (8, 4, 2) if own % (4 * run) == 0) if self.problem.output_is_pixels else 2

    @cached_property
    def patch_size(self) -> Pair:
        """With its border."""
        down, across = ((taps - 1) * step for taps, step in zip(self.taps, self.problem.dilations, strict=True))
        return 8 * self.tiling.blocks + down, 8 * self.tiling.warpgroups + across

    @cached_property
    def extent(self) -> Pair:
        """An image, in the units that the walk counts."""
        problem, (height, width) = self.problem, self.problem.output_size
        if self.tiling.walk == Walk.PATCH:
            return ceil_div(height, 8 * self.tiling.blocks), ceil_div(width, 8 * self.tiling.warpgroups)
        if self.tiling.walk == Walk.LINEAR:
            return height, width

        def period(axis: int) -> int:
            """The padding after one line is also the padding before the next."""
            size, pad, outputs = problem.input_size[axis], problem.pads[axis], problem.output_size[axis]
            return max(size + pad, outputs + problem.reach(axis) - pad, outputs)

        return period(0), period(1)

    @cached_property
    def loaded_rows(self) -> int:
        """In one slot of the pixel ring."""
        if self.tiling.walk == Walk.PATCH:
            return self.patch_size[0] * self.patch_size[1]
        if self.tiling.walk == Walk.STRIP:
            return round_up(self.tiling.rows + self.problem.reach(0) * self.extent[1] + self.problem.reach(1), 8)
        return self.tiling.rows

    @cached_property
    def column_tiles(self) -> int:
        return self.problem.groups * ceil_div(self.problem.outputs, self.tiling.columns)

    def tiles(self, batch: Size) -> Size:
        down, across = self.extent
        positions = batch * (down * across)
        if self.tiling.walk == Walk.STRIP:  # nothing is computed after the last image's last pixel
            height, width = self.problem.output_size
            positions = positions + ((height - down) * across + width - across)
        return blocks_for(positions, 1 if self.tiling.walk == Walk.PATCH else self.tiling.rows) * self.column_tiles

    @cached_property
    def pixel_steps(self) -> int:
        return self.chunks // self.tiling.split * (self.tap_count if self.tiling.walk == Walk.LINEAR else 1)

    @cached_property
    def filter_taps(self) -> int:
        """Taps times chunks that one block multiplies for a tile."""
        return self.chunks // self.tiling.split * self.tap_count

    @cached_property
    def pixel_slot_bytes(self) -> int:
        return round_up(self.loaded_rows * self.tiling.chunk * 2, 1024)

    @cached_property
    def tap_bytes(self) -> int:
        return self.tiling.columns * self.tiling.chunk * 2

    @cached_property
    def _fixed_bytes(self) -> int:
        tiling, own_columns = self.tiling, self.tiling.columns // self.tiling.split
        partial_sums = tiling.rows * tiling.columns * 4 if tiling.split > 1 else 0
        vectors = 4 * tiling.warpgroups * self.problem.vectors * own_columns * 4
        residual = tiling.rows * own_columns * 2 if self.problem.has_residual else 0
        return partial_sums + tiling.teams * (vectors + residual) + _BARRIER_BYTES

    @cached_property
    def rings(self) -> Rings | None:
        """Filters stay whole where that leaves the pixels enough room. None if even a short pipeline does not fit."""
        tiling, linear = self.tiling, self.tiling.walk == Walk.LINEAR
        room = (self.target.shared_bytes + _RESERVED_BYTES) // tiling.resident - _RESERVED_BYTES - self._fixed_bytes
        blocks = self.target.sm_count * tiling.resident
        tiles_each = 1 if tiling.split > 1 else ceil_div(self.tile_count, blocks)
        useful = min(self.pixel_steps * tiles_each, _MOST_SLOTS)
        # Ring slots are released a step late, so a ring that goes round needs two at the very least.
        fewest = min(self.pixel_steps, 2)

        slot_taps = 1 if linear else self.tap_count if self.tap_count <= 16 else self.taps[1]
        pixel_slots = min((room - self.filter_taps * self.tap_bytes) // self.pixel_slot_bytes, useful)
        can_stay = (tiles_each == 1 or self.column_tiles <= blocks) and self.filter_taps // slot_taps <= _MOST_SLOTS
        if can_stay and pixel_slots >= min(useful, 4 if linear else 2):
            return Rings(pixel_slots, self.filter_taps // slot_taps, slot_taps)

        slot_taps = self.taps[1] if not linear and self.taps[1] * self.tap_bytes <= room // 5 else 1
        slot_bytes = slot_taps * self.tap_bytes
        if linear:
            pixel_slots = min(room // (self.pixel_slot_bytes + slot_bytes), useful)
        else:
            pixel_slots = min(max(room // 3 // self.pixel_slot_bytes, 2), useful, 4)
        steps = self.filter_taps // slot_taps
        filter_slots = min((room - pixel_slots * self.pixel_slot_bytes) // slot_bytes, _MOST_SLOTS)
        if filter_slots == steps and not can_stay:  # the kernel would take that to mean that they stay
            filter_slots -= 1
        enough = pixel_slots >= fewest and filter_slots >= min(steps, 3)
        return Rings(pixel_slots, filter_slots, slot_taps) if enough else None

    @cached_property
    def tile_count(self) -> int:
        count = self.tiles(self.problem.batch)
        assert isinstance(count, int)
        return count

    @property
    def filters_stay(self) -> bool:
        assert self.rings
        return self.rings.filter_slots * self.rings.slot_taps == self.filter_taps

    @property
    def shared_bytes(self) -> int:
        assert self.rings
        filters = self.rings.filter_slots * self.rings.slot_taps * self.tap_bytes
        used = self.rings.pixel_slots * self.pixel_slot_bytes + filters + self._fixed_bytes
        # Blocks that start early go wherever there is room, even two to one multiprocessor while another has none.
        return max(used, (self.target.shared_bytes + _RESERVED_BYTES) // 2) if self.tiling.resident == 1 else used
