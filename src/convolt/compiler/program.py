"""The compiler's front door."""

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from convolt.base.arrays import Layout, Precision
from convolt.base.target import Target
from convolt.compiler import images
from convolt.compiler.planning import make_plan
from convolt.compiler.specialise import specialise
from convolt.compiler.weights import WeightStore
from convolt.graph.graph import Graph
from convolt.graph.node import Node
from convolt.kernels.source import KernelSource
from convolt.plan.plan import Port, Program
from convolt.rewrites import optimise

# For the plan of a batch and one of its launches, the `Job.rank` to build it with.
RankOf = Callable[[int, int], int]


@dataclass(frozen=True)
class Storage:
    """How an input or output lies in GPU memory."""

    dtype: str
    layout: Layout = "contiguous"


def build_program(
    graph: Graph,
    target: Target,
    precision: Precision,
    inputs: Mapping[str, Storage],
    outputs: Mapping[str, Storage],
    batches: Sequence[int] | None = None,
    rewrite: bool = True,
    rank_of: RankOf = lambda batch, launch: 0,
) -> Program:
    """One plan for each of `batches` (by default the graph's own), with their kernels compiled and weights packed."""
    if rewrite:
        graph = optimise(graph)
    program = Program(target, frozen_weights=tuple(sorted(graph.frozen_weights)))
    weights = WeightStore()
    sources: dict[str, KernelSource] = {}
    for batch in sorted(batches or [graph.batch]):
        sized = graph if batch == graph.batch else graph.with_batch(batch)
        if rewrite:
            sized = specialise(sized, target, precision)
        ports = _ports(sized.inputs, inputs), _ports(sized.outputs, outputs)
        plan, plan_sources = make_plan(sized, target, precision, *ports, weights, partial(rank_of, batch))
        program.plans.append(plan)
        sources |= plan_sources

    used = list(dict.fromkeys(name for plan in program.plans for name in plan.buffers if name in weights))
    with ThreadPoolExecutor(os.cpu_count()) as pool:  # NumPy packs while NVRTC compiles
        packed = pool.map(weights.pack, used)
        program.kernels = dict(zip(sources, images.build_images(list(sources.values()), target), strict=True))
        program.weights = dict(zip(used, packed, strict=True))
    return program


def _ports(nodes: Mapping[str, Node], storage: Mapping[str, Storage]) -> dict[str, Port]:
    return {
        name: Port(name, node.shape, storage[name].dtype, storage[name].layout, node.batched)
        for name, node in nodes.items()
    }
