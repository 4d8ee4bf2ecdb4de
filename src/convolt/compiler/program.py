"""The compiler's front door."""

import difflib
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from convolt.base.arrays import Layout, Precision, Sums
from convolt.base.cores import usable_cores
from convolt.base.errors import Error
from convolt.base.target import Target
from convolt.compiler import images
from convolt.compiler.passes import specialise
from convolt.compiler.planning import Chooser, make_plan
from convolt.compiler.weights import WeightStore
from convolt.graph.graph import Graph
from convolt.graph.node import Node
from convolt.graph.rewrites import optimise
from convolt.kernels.core.source import KernelSource
from convolt.kernels.families import choose_kernels
from convolt.plan.plan import KernelImage, PackedWeight, Port, Program

# For the plan of a batch and one of its launches, the `Task.rank` to build it with.
RankOf = Callable[[int, int], int]

_MOST_PACKING_THREADS = 4  # more would only wait for the GIL


def _favourite(batch: int, launch: int) -> int:
    return 0


@dataclass(frozen=True)
class Storage:
    """How an input or output lies in GPU memory."""

    dtype: str
    layout: Layout = "contiguous"


@dataclass
class Draft:
    """A program whose kernels are not yet compiled, nor its weights packed."""

    program: Program
    sources: dict[str, KernelSource]
    weights: WeightStore

    def finish(self, kernels: Mapping[str, KernelImage], packed: Mapping[str, PackedWeight]) -> Program:
        """Those that are given need not be made."""
        program, weights = self.program, self.weights
        used = dict.fromkeys(name for plan in program.plans for name in plan.buffers if name in weights)
        unpacked = sorted([name for name in used if name not in packed], key=weights.size, reverse=True)
        missing = {key: source for key, source in self.sources.items() if key not in kernels}
        with ThreadPoolExecutor(min(usable_cores(), _MOST_PACKING_THREADS)) as pool:  # NumPy packs while NVRTC compiles
            packing = {name: pool.submit(weights.pack, name) for name in unpacked}
            compiled = images.build_images(list(missing.values()), program.target) if missing else []
            kernels = {**kernels, **dict(zip(missing, compiled, strict=True))}
            program.kernels = {key: kernels[key] for key in self.sources}
            program.weights = {name: packed.get(name) or packing[name].result() for name in used}
        return program


def build_program(
    graph: Graph,
    target: Target,
    precision: Precision,
    inputs: Mapping[str, Storage],
    outputs: Mapping[str, Storage],
    batches: Sequence[int] | None = None,
    rewrite: bool = True,
    rank_of: RankOf = _favourite,
    sums: Sums = "fp32",
) -> Program:
    """One plan for each of `batches` (by default the graph's own), with their kernels compiled and weights packed."""
    return draft_program(graph, target, precision, inputs, outputs, batches, rewrite, rank_of, sums).finish({}, {})


def draft_program(
    graph: Graph,
    target: Target,
    precision: Precision,
    inputs: Mapping[str, Storage],
    outputs: Mapping[str, Storage],
    batches: Sequence[int] | None = None,
    rewrite: bool = True,
    rank_of: RankOf = _favourite,
    sums: Sums = "fp32",
    for_any_size: Chooser | None = None,
) -> Draft:
    if rewrite:
        graph = optimise(graph)
    require_kept_layers(graph)
    frozen, tied = tuple(sorted(graph.frozen_weights)), tuple(sorted(graph.tied_weights))
    draft = Draft(Program(target, frozen_weights=frozen, tied_weights=tied), {}, WeightStore())
    for batch in sorted(batches or [graph.batch]):
        sized = _at_batch(graph, batch)
        if rewrite:
            sized = specialise(sized, target, precision, any_size=for_any_size is not None)
        ports = _ports(sized.inputs, inputs), _ports(sized.outputs, outputs)
        rank, choose = partial(rank_of, batch), for_any_size or choose_kernels
        plan, sources = make_plan(sized, target, precision, *ports, draft.weights, rank, sums, choose)
        draft.program.plans.append(plan)
        draft.sources |= sources
    return draft


def _at_batch(graph: Graph, batch: int) -> Graph:
    return graph if batch == graph.batch else graph.with_batch(batch)


def require_kept_layers(graph: Graph) -> None:
    known = {name for node in graph.nodes for name in node.layers}
    for name in sorted(graph.keep_fp32 - known):
        close = ", ".join(map(repr, difflib.get_close_matches(name, known)))
        hint = f"the closest names are {close}" if close else "`convolt inspect` lists the names"
        raise Error(f"keep_fp32 names {name!r}, but no such layer is computed; {hint}")


def _ports(nodes: Mapping[str, Node], storage: Mapping[str, Storage]) -> dict[str, Port]:
    return {
        name: Port(name, node.shape, storage[name].dtype, storage[name].layout, node.batched)
        for name, node in nodes.items()
    }
