"""Builds with empty caches, beside torch.compile's: python -m benchmarks.cold_builds [NAME...]

Each is timed to its first result, one at a time, in a process that has only imported torch and started CUDA.
"""

import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat
from pathlib import Path

import torch

import convolt
from benchmarks.report import new_parser, report
from benchmarks.workloads import WORKLOADS, make

BUILDERS = "from_onnx", "from_module", "torch_compile"


def export_into(folder: str, name: str) -> Path:
    from benchmarks.measure import export  # which imports onnx, as a timed process must not have done

    return export(*make(name), Path(folder, f"{name}.onnx"))


def seconds_to_first_result(name: str, builder: str, file: Path) -> float:
    model, x = make(name)
    on_gpu = x.to("cuda", torch.half, memory_format=torch.channels_last)
    with tempfile.TemporaryDirectory() as cache, torch.no_grad():
        os.environ.update(dict.fromkeys(["CONVOLT_CACHE", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"], cache))
        if builder == "torch_compile":
            model.to("cuda", torch.half, memory_format=torch.channels_last)
        started = time.perf_counter()
        if builder == "torch_compile":
            torch.compile(model, options={"freezing": True})(on_gpu)
        else:
            source = file if builder == "from_onnx" else model
            convolt.compile(source, convolt.Input(x.shape, "float16", "channels_last"))(on_gpu)
        torch.cuda.synchronize()
        return round(time.perf_counter() - started, 2)


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", default=list(WORKLOADS), help="default: every workload")
    args, rows = parser.parse_args(), []
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["benchmarks.cold_builds"])
    with tempfile.TemporaryDirectory() as folder:
        with ProcessPoolExecutor(mp_context=processes) as pool:
            files = list(pool.map(export_into, repeat(folder), args.names))
        for name, file in zip(args.names, files, strict=True):
            seconds = {}
            for builder in BUILDERS:
                with ProcessPoolExecutor(1, processes) as process:
                    seconds[builder] = process.submit(seconds_to_first_result, name, builder, file).result()
            print(name, seconds, flush=True)
            rows.append({"name": name, "seconds": seconds})
    report(args, {"torch": torch.__version__, "workloads": rows})


if __name__ == "__main__":
    main()
