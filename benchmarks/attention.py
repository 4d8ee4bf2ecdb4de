"""The attention kernel alone, beside PyTorch's fastest back end: python -m benchmarks.attention [--tilings N] [CASE...]

Both read heads as views of packed float16 projections. A run is one CUDA graph of launches that follow one another.
"""

import statistics
import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from benchmarks.report import new_parser, report
from benchmarks.timing import as_cuda_graph, queued_milliseconds
from convolt.base.arrays import dense_strides
from convolt.base.target import Target
from convolt.compiler.images import build_images
from convolt.compiler.weights import WeightStore
from convolt.graph.node import Node, graph_input, literal
from convolt.graph.ops.attention import Attention
from convolt.graph.ops.window_attention import WindowAttention
from convolt.kernels.core.task import Task
from convolt.kernels.core.view import View
from convolt.kernels.fused.attention.cost import Tiling
from convolt.kernels.fused.attention.lowering import ranked
from convolt.kernels.fused.attention.operands import Operands
from convolt.plan.arguments import Address, Struct
from convolt.plan.plan import FLAG_BYTES, OVERFLOW_FLAGS, Buffer, Launch, Plan, Port, Program
from convolt.runtime import Device, GpuArray, Player

_LAUNCHES = 4
_BACK_ENDS = SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH


@dataclass(frozen=True)
class Case:
    batch: int
    heads: int
    queries: int
    keys: int
    size: int
    windows: int = 1
    bias_windows: int = 0  # of a constant bias: 1 if all windows have the same
    causal: bool = False
    listed: bool = False  # convolt finds the windows' tokens through a table, where PyTorch is given them in order

    @property
    def packed_shape(self) -> tuple[int, ...]:
        return self.batch, self.windows, max(self.queries, self.keys), 3, self.heads, self.size

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.batch, self.windows, self.queries, self.heads, self.size

    @cached_property
    def bias(self) -> np.ndarray:
        shape = 1, self.bias_windows, self.heads, self.queries, self.keys
        return np.random.default_rng(0).normal(size=shape).astype(np.float16).astype(np.float32)

    def operands(self, target: Target, weights: WeightStore) -> Operands:
        def heads(buffer: str, tokens: int, strides: Sequence[int], offset: int = 0) -> View:
            if self.listed:
                shape = self.batch, self.heads, self.windows * tokens, self.size
                return View(buffer, shape, (strides[0], self.size, strides[2], 1), "float16", self.batch, offset)
            windowed = self.batch, self.windows, self.heads, tokens, self.size
            return View(buffer, windowed, (*strides[:2], self.size, strides[2], 1), "float16", self.batch, offset)

        views: dict[Node, View] = {}
        for part, tokens in enumerate((self.queries, self.keys, self.keys)):
            view = heads("packed", tokens, dense_strides(self.packed_shape), part * self.heads * self.size)
            views[graph_input("", view.shape, "float32", batched=False)] = view
        op = Attention(self.size**-0.5, self.causal)
        biases = [literal(self.bias)] if self.bias_windows else []
        table = literal(np.arange(self.windows * self.keys, dtype=np.int32).reshape(self.windows, -1))
        node = WindowAttention(op)(*views, table, *biases) if self.listed else op(*views, *biases)
        output = heads("result", self.queries, dense_strides(self.output_shape))
        operands = Operands.of(Task(node, output, lambda x: views.get(x) or weights.store(x), target, "fp16"))
        assert operands
        return operands

    def tilings(self, target: Target) -> Sequence[Tiling]:
        return ranked(self.operands(target, WeightStore()))

    def program(self, tiling: Tiling) -> Program:
        weights = WeightStore()
        call = tiling.call(self.operands(tiling.target, weights))
        addresses = (x.fields[0] if isinstance(x, Struct) else x for x in call.arguments)
        packed = {x.buffer: weights.pack(x.buffer) for x in addresses if isinstance(x, Address) and x.buffer in weights}
        source = Port("packed", self.packed_shape, "float16", "contiguous", False)
        result = Port("result", self.output_shape, "float16", "contiguous", False)
        buffers = {name: Buffer("weight", weights.size(name)) for name in packed}
        buffers[OVERFLOW_FLAGS] = Buffer("flags", FLAG_BYTES * _LAUNCHES)
        buffers["packed"] = Buffer("input", 2 * int(np.prod(source.shape)))
        buffers["result"] = Buffer("output", 2 * int(np.prod(result.shape)))
        shape = call.grid, call.threads, call.shared_bytes, call.cluster, call.arguments
        launches = tuple(Launch("attention", *shape, (i - 1,) * (i > 0), call.summary, ()) for i in range(_LAUNCHES))
        kernels = {"attention": build_images([call.source], tiling.target)[0]}
        return Program(tiling.target, [Plan(1, (source,), (result,), 0, buffers, launches)], kernels, packed)

    def peer(self, packed: torch.Tensor) -> partial[torch.Tensor]:
        query, key, value = packed.flatten(0, 1).permute(2, 0, 3, 1, 4)
        mask = None
        if self.bias_windows:  # with rows that start at multiples of 16 bytes, as the fast back ends want
            padded = np.pad(self.bias[0], [(0, 0)] * 3 + [(0, -self.keys % 8)])
            repeats = self.batch if self.bias_windows > 1 else 1
            mask = torch.from_numpy(padded).to(packed).repeat(repeats, 1, 1, 1)[..., : self.keys]
        inputs = query[:, :, : self.queries], key[:, :, : self.keys], value[:, :, : self.keys]
        return partial(scaled_dot_product_attention, *inputs, mask, is_causal=self.causal)


CASES = {
    "windows-49": Case(16, 3, 49, 49, 32, windows=64, bias_windows=1),
    "shifted-windows-49": Case(16, 3, 49, 49, 32, windows=64, bias_windows=64, listed=True),
    "late-windows-49": Case(16, 12, 49, 49, 32, windows=4, bias_windows=4, listed=True),
    "windows-49-alone": Case(1, 3, 49, 49, 32, windows=64, bias_windows=64, listed=True),
    "tokens-50": Case(64, 12, 50, 50, 64),
    "windows-144": Case(4, 8, 144, 144, 32, windows=16, bias_windows=1, listed=True),
    "patches-16": Case(16, 4, 16, 16, 60, windows=4, listed=True),
    "patches-64": Case(16, 4, 64, 64, 48, windows=4, listed=True),
    "patches-256": Case(16, 4, 256, 256, 36, windows=4, listed=True),
    "tokens-197": Case(32, 12, 197, 197, 64),
    "tokens-197-alone": Case(1, 12, 197, 197, 64),
    "tokens-197-few": Case(8, 6, 197, 197, 64),
    "tokens-197-bias": Case(16, 12, 197, 197, 64, bias_windows=1),
    "tokens-257-wide": Case(8, 16, 257, 257, 80),
    "tokens-400": Case(8, 4, 400, 400, 32),
    "tokens-577-alone": Case(1, 12, 577, 577, 64),
    "tokens-577": Case(8, 16, 577, 577, 64),
    "cross-100": Case(1, 8, 100, 850, 32),
    "tokens-850": Case(1, 8, 850, 850, 32),
    "reduced-keys": Case(1, 1, 16384, 256, 64),
    "reduced-keys-narrow": Case(2, 2, 4096, 256, 32),
    "tokens-1370-large": Case(1, 16, 1370, 1370, 64),
    "tokens-1370": Case(1, 6, 1370, 1370, 64),
    "causal-1024": Case(8, 12, 1024, 1024, 64, causal=True),
    "tokens-2048": Case(4, 16, 2048, 2048, 128),
    "tokens-4096": Case(2, 12, 4096, 4096, 64),
    "decoder-4096": Case(1, 1, 4096, 4096, 512),
}


def name_of(tiling: Tiling) -> str:
    return f"{tiling.kernel} {tiling}"


def time_peers(peer: partial[torch.Tensor]) -> dict[str, float]:
    """The unfused back end is tried only where no other serves."""
    times: dict[str, float] = {}
    for back_end in _BACK_ENDS:
        if back_end == SDPBackend.MATH and times:
            break
        with sdpa_kernel(back_end), warnings.catch_warnings(), suppress(RuntimeError):
            warnings.simplefilter("ignore")
            peer()
            times[back_end.name.lower()] = _microseconds(as_cuda_graph(lambda: [peer() for _ in range(_LAUNCHES)]))
    return times


def compare(case: Case, programs: Mapping[Tiling, Program], device: Device) -> dict[str, Any]:
    """The first program is the one that convolt would choose."""
    packed = torch.randn(case.packed_shape, device="cuda", dtype=torch.half)
    expected = case.peer(packed.float())().transpose(1, 2).reshape(case.output_shape)
    result, tilings = torch.empty_like(expected, dtype=torch.half, memory_format=torch.contiguous_format), {}
    arrays = [[GpuArray(device, x.data_ptr(), tuple(x.shape), "float16", x.stride(), x)] for x in (packed, result)]
    for tiling, program in programs.items():
        player = Player(program, device)
        result.fill_(torch.nan)
        time = _microseconds(partial(player.bind(*arrays), torch.cuda.current_stream()))
        difference = float((result - expected).norm() / expected.norm())
        tilings[name_of(tiling)] = {"us": time, "difference": round(difference, 5)}
        player.close()
    ours, peers = next(iter(tilings.values()))["us"], time_peers(case.peer(packed))
    ratio = round(min(peers.values()) / ours, 2)
    return asdict(case) | {"convolt_us": ours, "pytorch_us": peers, "ratio": ratio, "tilings": tilings}


def _microseconds(run: Any) -> float:
    return round(1000 * queued_milliseconds(run) / _LAUNCHES, 2)


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", default=CASES, help=", ".join(CASES))
    parser.add_argument("--tilings", type=int, default=1, help="how many of the leading ones to time")
    parser.add_argument("--tier", default=None)
    args = parser.parse_args()

    device, rows = Device(), []
    target = Target.of_device(device.chip.capability, device.chip.sm_count, device.chip.shared_bytes, args.tier)
    with ThreadPoolExecutor() as pool:
        cases = {name: CASES[name] for name in args.cases}
        builds = {
            name: {tiling: pool.submit(case.program, tiling) for tiling in case.tilings(target)[: args.tilings]}
            for name, case in cases.items()
        }
    for name, case in cases.items():
        programs = {tiling: build.result() for tiling, build in builds[name].items()}
        rows.append({"name": name} | compare(case, programs, device))
        print(name, rows[-1]["convolt_us"], rows[-1]["pytorch_us"], rows[-1]["ratio"], flush=True)
    ratios = [row["ratio"] for row in rows]
    summary = {"median_ratio": statistics.median(ratios), "worst_ratio": min(ratios)}
    report(args, {"torch": torch.__version__, **summary, "cases": rows})
    if wrong := [row["name"] for row in rows if not all(x["difference"] < 2e-3 for x in row["tilings"].values())]:
        raise SystemExit(f"outputs differ from PyTorch's in float32: {wrong}")


if __name__ == "__main__":
    main()
