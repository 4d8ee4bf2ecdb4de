"""The shapes that `tile.cuh` comes in, and the choice among them."""

from dataclasses import asdict, dataclass

from convolt.base.arrays import ceil_div
from convolt.base.target import Target

TILE_SOURCE = "matmul/tile.cuh"
QUAD = 4  # floats in one access to shared memory, and the padding of a line there

# Estimates, in cycles or in instructions of one lane.
_LANES = 128
_LOAD_LATENCY = 700
_ISSUE_INTERVAL = 2  # between instructions of one warp
_STAGING_COST = 6  # to bring one element to shared memory
_SHARED_READ_COST = 1.5  # to bring one from there to a register
_FINISHING_COST = 10


@dataclass(frozen=True)
class Tiling:
    rows: int
    columns: int
    thread_rows: int
    thread_columns: int
    slices: int
    chunk: int
    resident: int

    @property
    def threads(self) -> int:
        return self.rows // self.thread_rows * (self.columns // self.thread_columns) * self.slices

    @property
    def shared_bytes(self) -> int:
        panels = self.chunk * (self.rows + self.columns + 2 * QUAD)
        return 4 * max(panels, self.slices * self.rows * (self.columns + QUAD))

    @property
    def constants(self) -> dict[str, int]:
        return {name.upper(): value for name, value in asdict(self).items()}

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns}x{self.chunk}"


TILINGS = (
    Tiling(128, 64, 8, 8, slices=1, chunk=16, resident=2),
    Tiling(128, 32, 8, 4, slices=1, chunk=16, resident=3),
    Tiling(128, 16, 4, 4, slices=1, chunk=16, resident=3),
    Tiling(128, 4, 4, 4, slices=4, chunk=16, resident=3),
    Tiling(64, 64, 4, 4, slices=1, chunk=32, resident=2),
    Tiling(32, 32, 4, 4, slices=4, chunk=32, resident=2),
    Tiling(32, 32, 4, 4, slices=4, chunk=64, resident=2),
    Tiling(16, 16, 4, 4, slices=16, chunk=128, resident=2),
)


def choose_tiling(count: int, rows: int, columns: int, depth: int, target: Target) -> Tiling:
    """For `count` products of [rows, depth] and [depth, columns]."""

    def cycles(tiling: Tiling) -> float:
        blocks = count * ceil_div(rows, tiling.rows) * ceil_div(columns, tiling.columns)
        blocks_an_sm, chunks = ceil_div(blocks, target.sm_count), ceil_div(depth, tiling.chunk)
        area = tiling.rows * tiling.columns
        step = area * (1 + _SHARED_READ_COST * (1 / tiling.thread_rows + 1 / tiling.thread_columns))
        chunk = tiling.chunk * (step + _STAGING_COST * (tiling.rows + tiling.columns))
        work = chunks * chunk + area * (_FINISHING_COST + tiling.slices)
        alone = (chunks + 1) * max(_LOAD_LATENCY, chunk / tiling.threads * _ISSUE_INTERVAL)
        return max(blocks_an_sm * work / _LANES, ceil_div(blocks_an_sm, tiling.resident) * alone)

    return min(TILINGS, key=cycles)
