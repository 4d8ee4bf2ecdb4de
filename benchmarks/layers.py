"""Seeded single layers beside cuDNN, to find cliffs: python -m benchmarks.layers [--count N] [-o FILE]"""

import random
import statistics
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import partial
from itertools import cycle, islice
from typing import Any

import torch
import torch.nn.functional as F
from onnx import TensorProto, helper, numpy_helper

import convolt
from benchmarks.meaning import relative_error
from benchmarks.measure import compile_like_the_peers
from benchmarks.report import new_parser, report
from benchmarks.timing import as_cuda_graph, queued_milliseconds

KINDS = "plain", "grouped", "depthwise", "dilated", "transposed"


@dataclass(frozen=True)
class Layer:
    kind: str
    batch: int
    side: int
    inputs: int
    outputs: int
    size: int
    stride: int
    dilation: int
    groups: int

    @property
    def pad(self) -> int:
        return max(self.size - self.stride, 0) // 2 if self.kind == "transposed" else self.size // 2 * self.dilation

    @property
    def shape(self) -> tuple[int, ...]:
        return self.batch, self.inputs, self.side, self.side

    def filters(self) -> torch.Tensor:
        first, second = (self.inputs, self.outputs) if self.kind == "transposed" else (self.outputs, self.inputs)
        shape = first, second // self.groups, self.size, self.size
        return torch.randn(shape, generator=torch.Generator().manual_seed(0)).half().float() / (4 * self.size)

    def engine(self) -> convolt.Engine:
        geometry = {"strides": [self.stride] * 2, "pads": [self.pad] * 4, "dilations": [self.dilation] * 2}
        op = "ConvTranspose" if self.kind == "transposed" else "Conv"
        node = helper.make_node(op, ["x", "w"], ["y"], group=self.groups, **geometry)
        x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [None] * 4) for name in "xy")
        graph = helper.make_graph([node], "layer", [x], [y], [numpy_helper.from_array(self.filters().numpy(), "w")])
        return compile_like_the_peers(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)]), self.shape)

    def peer(self) -> Callable[..., torch.Tensor]:
        function = F.conv_transpose2d if self.kind == "transposed" else F.conv2d
        return partial(function, stride=self.stride, padding=self.pad, dilation=self.dilation, groups=self.groups)


def seeded_layers() -> Iterator[Layer]:
    rng = random.Random(0)
    for kind in cycle(KINDS):
        while not _is_of_a_usual_size(layer := _any_layer(kind, rng)):
            pass
        yield layer


def _any_layer(kind: str, rng: random.Random) -> Layer:
    inputs, outputs = (rng.choice([3, 16, 21, 32, 48, 64, 75, 96, 128, 200, 256, 512]) for _ in range(2))
    size, stride, groups = rng.choice([1, 3, 3, 3, 3, 5, 7, 11, 17]), rng.choice([1, 1, 2]), 1
    if kind == "grouped":
        groups = rng.choice([2, 3, 4, 8, 32])
        inputs, outputs = (groups * rng.choice([4, 8, 12, 16, 32, 58, 64]) for _ in range(2))
    if kind == "transposed":
        size, stride = rng.choice([(2, 2), (3, 1), (3, 2), (4, 2), (4, 2), (8, 4), (9, 3), (16, 8), (17, 2), (63, 32)])
    if kind == "depthwise":
        size = rng.choice([3, 3, 3, 5, 7, 9, 13, 31, 63])
    if kind == "depthwise" or (kind == "transposed" and rng.random() < 0.25):
        groups = outputs = inputs
    dilation = rng.choice([2, 4, 12]) if kind == "dilated" else 1
    batch, side = rng.choice([1, 1, 4, 32]), rng.choice([7, 14, 19, 28, 45, 56, 112, 150, 256])
    return Layer(kind, batch, side, inputs, outputs, max(size, 3) if dilation > 1 else size, stride, dilation, groups)


def _is_of_a_usual_size(layer: Layer) -> bool:
    pixels = layer.batch * layer.side**2
    outputs = pixels * layer.outputs * layer.stride ** (2 if layer.kind == "transposed" else -2)
    weights = layer.inputs // layer.groups * layer.outputs * layer.size**2
    products = weights * (pixels if layer.kind == "transposed" else pixels / layer.stride**2)
    fits = 1e5 < max(pixels * layer.inputs, outputs) < 3e7 and weights < 1e7 and 3e6 < products < 3e10
    return fits and (layer.kind == "transposed" or layer.size * layer.dilation < 2 * layer.side)


def compare(layer: Layer, engine: convolt.Engine) -> dict[str, Any]:
    x, filters = (
        t.to("cuda", torch.half, memory_format=torch.channels_last) for t in (torch.randn(layer.shape), layer.filters())
    )
    bound, peer = engine.bind(x), partial(layer.peer(), x, filters)
    ours = queued_milliseconds(partial(bound, torch.cuda.current_stream()))
    theirs = queued_milliseconds(as_cuda_graph(peer))
    times = {"convolt_us": round(1000 * ours, 1), "cudnn_us": round(1000 * theirs, 1), "ratio": round(theirs / ours, 2)}
    return asdict(layer) | times | {"difference": relative_error(bound.outputs, peer().float())}


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--count", type=int, default=150)
    parser.add_argument("--quick", action="store_true", help="let cuDNN choose by heuristics, not by timing")
    args = parser.parse_args()
    torch.backends.cudnn.benchmark = not args.quick

    layers, rows = list(islice(seeded_layers(), args.count)), []
    with ThreadPoolExecutor() as pool:
        engines = list(pool.map(Layer.engine, layers))
    for layer, engine in zip(layers, engines, strict=True):
        with engine:
            rows.append(compare(layer, engine))
        print(*rows[-1].values(), flush=True)
    ratios = [row["ratio"] for row in rows]
    summary = {"median_ratio": statistics.median(ratios), "worst_ratio": min(ratios)}
    report(args, {"cudnn": torch.backends.cudnn.version(), **summary, "layers": rows})
    if wrong := [row for row in rows if not row["difference"] < 1e-2]:
        raise SystemExit(f"outputs differ from cuDNN's: {wrong}")


if __name__ == "__main__":
    main()
