"""Picks the tiling that a cost model expects to be fastest."""

from functools import lru_cache

from convolt.base.arrays import ceil_div
from convolt.base.target import Target
from convolt.kernels.conv_hopper.candidates import candidates
from convolt.kernels.conv_hopper.problem import Problem
from convolt.kernels.conv_hopper.tiling import Schedule


@lru_cache(maxsize=4096)
def choose(problem: Problem, target: Target) -> Schedule:
    return min(candidates(problem, target), key=microseconds)


def microseconds(schedule: Schedule) -> float:
    tiling, problem, sms = schedule.tiling, schedule.problem, schedule.target.sm_count
    blocks = schedule.tile_count * tiling.split
    each = ceil_div(blocks, sms)
    depth = (schedule.chunks - 1) * tiling.chunk + schedule.last_chunk
    products = schedule.tap_count * depth / 16 / tiling.split * tiling.rows / 64
    multiply = products * max(tiling.columns / 2, 20 + tiling.columns / 4)
    pixel_bytes = schedule.pixel_steps * schedule.pixel_slot_bytes
    filter_bytes = 0 if schedule.filters_stay else schedule.filter_taps * schedule.tap_bytes
    load = (pixel_bytes + filter_bytes) / 45
    if tiling.fold:
        load += schedule.loaded_rows * schedule.depth / 6 + 800 / tiling.resident
    store = tiling.rows * tiling.columns / tiling.split * (1 + problem.has_residual / 2) / 16 + 200
    overlapped = each > 1 and tiling.teams * tiling.resident > 1
    tile = max(multiply, load, store) + 0.2 * store if overlapped else max(multiply, load) + store
    exchange = 500 + tiling.rows * tiling.columns / 10 if tiling.split > 1 else 0
    return (each * tile + exchange + 2500 + 400 * (schedule.shared_bytes > 113_000)) / 1750
