"""Time the leading tilings of many layers: python -m benchmarks.tiles.sweep TIER [--random N] [WORKLOAD...]"""

import argparse
import json
import multiprocessing
from collections.abc import Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.report import head
from benchmarks.tiles.kernels import KERNELS, Kernel
from benchmarks.tiles.layers import (
    Layer,
    prologue_layers,
    random_layers,
    thin_layers,
    transformer_layers,
    workload_layers,
)
from benchmarks.tiles.records import Record
from convolt.base.arrays import itemsize, round_up
from convolt.base.target import Target
from convolt.compiler import nvrtc
from convolt.graph.node import Node
from convolt.kernels.core.task import Call
from convolt.kernels.core.view import View
from convolt.plan.plan import FLAG_BYTES, OVERFLOW_FLAGS, Buffer, KernelImage, Launch, Plan, Program
from convolt.runtime import Device, Player
from convolt.runtime.cuda.driver import cuda
from convolt.runtime.cuda.timing import milliseconds

_SECONDS_A_TILING = 0.004
_NOISE = np.random.default_rng(0).normal(0, 0.3, 2**21).astype(np.float16)


def build(tier: str, layer: Layer, schedule: Any) -> tuple[Program, str]:
    views: dict[Node, View] = {}
    call = KERNELS[tier].call_for(layer.lowered(schedule.target, views), schedule)
    return in_a_row(call, views.values(), schedule.target)


def in_a_row(call: Call, views: Iterable[View], target: Target) -> tuple[Program, str]:
    """The launch several times, each waiting for the one before, as in a network; and the compiler's log."""
    buffers, end = {}, 0
    for view in views:
        size = round_up(view.shape[0] * view.strides[0] * itemsize(view.dtype), 1024)
        buffers[view.buffer], end = Buffer("arena", size, end), end + size
    count = int(np.clip(200 / (call.predicted_us or 20), 2, 24))
    buffers[OVERFLOW_FLAGS] = Buffer("flags", FLAG_BYTES * count)
    shape = call.grid, call.threads, call.shared_bytes, call.cluster, call.arguments
    launches = tuple(Launch("layer", *shape, (index - 1,) * (index > 0), "", ()) for index in range(count))
    plan = Plan(1, (), (), round_up(end, _NOISE.nbytes), buffers, launches)
    compiled = nvrtc.compile_kernel(call.source, target)
    image = KernelImage(compiled.code, call.source.entry)
    return Program(target, [plan], {"layer": image}), compiled.log


def time_one_launch(program: Program, device: Device) -> float:
    player = Player(program, device)
    arena, filled = player.arena().address, _NOISE.nbytes
    with device:  # zeros would draw less power than real data, and run faster
        cuda.cuMemcpyHtoD(arena, _NOISE.ctypes.data, filled)
        while (size := min(filled, player.resident.arena_bytes - filled)) > 0:
            cuda.cuMemcpyDtoD(arena + filled, arena, size)
            filled += size
    time = milliseconds(player.bind([]), device, seconds=_SECONDS_A_TILING)
    player.close()
    return 1000 * time / len(program.plans[0].launches)


def leading(kernel: Kernel, layer: Layer, count: int) -> Sequence[Any]:
    """Most are the cost model's favourites. The rest are spread over the others, so that a new fit can correct it."""
    order = kernel.ranked(layer.lowered(kernel.target, {}).problem, kernel.target)
    favourites, others = order[: count * 2 // 3], order[count * 2 // 3 : 4 * count]
    return favourites + others[:: max(len(others) * 3 // count, 1)][: count - len(favourites)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tier", choices=KERNELS)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD")
    parser.add_argument("--random", type=int, default=0, help="seeded layers to add")
    parser.add_argument("--thin", type=int, default=0, help="seeded layers with few channels to add")
    parser.add_argument("--prologues", type=int, default=0, help="seeded layers with a prologue to add")
    parser.add_argument("--blocks", nargs="*", default=[], metavar="TOKENSxWIDTH", help="of transformers, to add")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--tilings", type=int, default=24, help="for each layer")
    parser.add_argument("-o", "--output", type=Path, help="default: the committed sweep")
    parser.add_argument("--commit", default=head())
    args = parser.parse_args()

    device, kernel = Device(), KERNELS[args.tier]
    layers = [layer for name in args.workloads for layer in workload_layers(name)]
    layers += random_layers(args.random, args.seed) + thin_layers(args.thin, args.seed)
    layers += prologue_layers(args.prologues, args.seed)
    layers += [layer for block in args.blocks for layer in transformer_layers(*map(int, block.split("x")))]
    if kernel.multiplies_bytes:
        layers = [replace(layer, int8=True) for layer in layers if layer.inputs >= 16 and not layer.prologue]
    output = args.output or kernel.sweep_file
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool, output.open("w") as file:
        print(json.dumps({"gpu": device.name, "commit": args.commit}), file=file)
        builds = {
            layer: {s.tiling: pool.submit(build, args.tier, layer, s) for s in leading(kernel, layer, args.tilings)}
            for layer in dict.fromkeys(layers)
        }
        for layer, programs in builds.items():
            timings = {}
            for tiling, future in programs.items():
                program, log = future.result()
                if " 0 bytes spill stores" not in log or "Performance Loss" in log:
                    print(f"spills or serialises: {layer} {tiling!r}")
                timings[tiling] = time_one_launch(program, device)
            print(Record(layer, timings).line(), file=file, flush=True)


if __name__ == "__main__":
    main()
