"""Build times with an empty cache and no GPU, from an ONNX file to an engine for sm_90: python -m benchmarks.builds"""

import os
import tempfile
import time
from pathlib import Path

from benchmarks.measure import compile_like_the_peers, export
from benchmarks.report import new_parser, report
from benchmarks.workloads import WORKLOADS, make


def seconds_to_build(model: Path, shape: tuple[int, ...]) -> float:
    with tempfile.TemporaryDirectory() as cache:
        os.environ["CONVOLT_CACHE"] = cache
        started = time.perf_counter()
        compile_like_the_peers(model, shape, target="sm_90").close()
        return round(time.perf_counter() - started, 1)


def main() -> None:
    args, seconds = new_parser(__doc__).parse_args(), {}
    with tempfile.TemporaryDirectory() as folder:
        for name in WORKLOADS:
            model, x = make(name)
            path = export(model, x, Path(folder, "model.onnx"))
            if not seconds:
                seconds_to_build(path, tuple(x.shape))  # pays for the imports
            seconds[name] = seconds_to_build(path, tuple(x.shape))
            if name == "unet-2048":
                seconds["unet-256"] = seconds_to_build(path, (1, 3, 256, 256))
    report(args, {"seconds": seconds})


if __name__ == "__main__":
    main()
