"""Time each workload in several precisions, in turns, and give each one's error against float32.

It fails if a float16 build's error is over twice that of PyTorch's own float16 run, plus 1e-3.
"""

import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch

import convolt
from benchmarks import workloads
from benchmarks.measure import compile_like_the_peers, export, relative_error
from benchmarks.report import new_parser, report
from benchmarks.suites import SUITES
from benchmarks.timing import BURSTS, burst, burst_length

BUILDS: dict[str, dict[str, Any]] = {
    "fp16": {},
    "bf16": {"precision": "bf16"},
    "mma": {"tier": "mma"},
    "mma-sums": {"tier": "mma", "sums": "fp16"},
    "sm_86": {"target": "sm_86"},
    "sm_86-sums": {"target": "sm_86", "sums": "fp16"},
}
_SECONDS_EACH = 0.2


def measure(name: str, builds: list[str], folder: Path) -> dict[str, Any]:
    model, x = workloads.make(name)
    file = export(model, x, folder / f"{name}.onnx")

    def build(options: dict[str, Any]) -> convolt.Engine:
        return compile_like_the_peers(file, tuple(x.shape), **options)

    with ThreadPoolExecutor() as pool:
        engines = list(pool.map(build, [BUILDS[each] for each in builds]))
    halves = x.half().cuda().contiguous(memory_format=torch.channels_last)
    bound = [engine.bind(halves) for engine in engines]
    runs = [partial(each, stream=torch.cuda.current_stream()) for each in bound]
    exact = model.cuda()(halves.float())
    torch_error = relative_error(model.half()(halves), exact)
    lengths = [burst_length(run, _SECONDS_EACH) for run in runs]
    turns = [[burst(run, length) for run, length in zip(runs, lengths, strict=True)] for _ in range(BURSTS)]
    errors = {build: relative_error(each.outputs, exact) for build, each in zip(builds, bound, strict=True)}
    times = (round(statistics.median(each), 4) for each in zip(*turns, strict=True))
    return {
        "name": name,
        "ms": dict(zip(builds, times, strict=True)),
        "errors": errors,
        "torch_error": torch_error,
        "accurate": all(error <= 2 * torch_error + 1e-3 for build, error in errors.items() if build != "bf16"),
    }


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", default=SUITES["workloads"])
    parser.add_argument("--builds", nargs="+", choices=BUILDS, default=list(BUILDS))
    args = parser.parse_args()
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False
    with tempfile.TemporaryDirectory() as folder:
        rows = [measure(name, args.builds, Path(folder)) for name in args.names]
    report(args, {"workloads": rows})
    if failed := [row["name"] for row in rows if not row["accurate"]]:
        sys.exit(f"too far from float32: {', '.join(failed)}")


if __name__ == "__main__":
    main()
