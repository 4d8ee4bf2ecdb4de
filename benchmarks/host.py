"""What the host adds around the GPU: python -m benchmarks.host [-o FILE]

NumPy calls in float32 against the GPU's time plus the bus's, a process's first `map`, and runs in several contexts.
"""

import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import torch

import convolt
from benchmarks.measure import export
from benchmarks.report import new_parser, report
from benchmarks.timing import milliseconds
from benchmarks.workloads import make

CALLED = "fcn-alexnet-720p", "mobilenetv2-b32", "yolov3-608"
_BUS_BYTES_A_MS = 40e6
_CONTEXTS = 4


def build(name: str, **options: int) -> tuple[convolt.Engine, np.ndarray]:
    model, x = make(name)
    with tempfile.TemporaryDirectory() as folder:
        return convolt.compile(export(model, x, Path(folder, "model.onnx")), tuple(x.shape), **options), x.numpy()


def gpu_ms(engine: convolt.Engine, x: np.ndarray) -> float:
    return milliseconds(engine.bind(torch.from_numpy(x).cuda()), 0.1)


def call(engine: convolt.Engine, x: np.ndarray, calls: int = 200) -> dict[str, float]:
    """The inputs take turns, so that they do not stay in the CPU's cache."""
    results, times = engine(x), []
    crossing = x.nbytes + sum(y.nbytes for y in (results if isinstance(results, tuple) else [results]))
    for given in islice(cycle([x.copy() for _ in range(8)]), calls):
        started = time.perf_counter()
        results = engine(given)
        times.append(1e3 * (time.perf_counter() - started))
    least, taken = gpu_ms(engine, x) + crossing / _BUS_BYTES_A_MS, statistics.median(times)
    return {"gpu_and_bus_ms": round(least, 3), "call_ms": round(taken, 3), "ratio": round(taken / least, 2)}


def first_map(engine: convolt.Engine, x: np.ndarray, steps: int = 1000) -> float:
    """As a share of the GPU's own rate. Nothing may have been copied from the host before."""
    sources, gpu = [x.copy() for _ in range(16)], gpu_ms(engine, x)
    started = time.perf_counter()
    for _ in engine.map(islice(cycle(sources), steps)):
        pass
    return round(gpu * steps / 1e3 / (time.perf_counter() - started), 3)


def images_a_second(engine: convolt.Engine, x: np.ndarray, steps: int = 300) -> dict[str, int]:
    """At batch 1: from four streams with bound runs, and from four threads with NumPy calls."""
    runs = [(engine.bind(torch.from_numpy(x).cuda()), torch.cuda.Stream()) for _ in range(_CONTEXTS)]

    def on_streams(count: int) -> None:
        for run, stream in runs * count:
            run(stream)
        torch.cuda.synchronize()

    def on_threads(count: int) -> None:
        with ThreadPoolExecutor(_CONTEXTS) as pool:
            list(pool.map(lambda _: all(engine(x) is not None for _ in range(count)), range(_CONTEXTS)))

    rates = {}
    for name, work in ("streams", on_streams), ("threads", on_threads):
        work(steps // 10)
        started = time.perf_counter()
        work(steps)
        rates[name] = round(_CONTEXTS * steps / (time.perf_counter() - started))
    return rates


def main() -> None:
    args = new_parser(__doc__).parse_args()
    figures = {
        "first_map": first_map(*build("reversi-b1600")),
        "calls": {name: call(*build(name)) for name in CALLED},
        "contexts": {count: images_a_second(*build("yolo11n-640", contexts=count)) for count in (1, _CONTEXTS)},
    }
    report(args, figures)


if __name__ == "__main__":
    main()
