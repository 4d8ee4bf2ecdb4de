"""YOLO11n with an open height and width, at sizes that it has not seen: python -m benchmarks.new_sizes [-o FILE]

The engine is saved and loaded, and each size is compared with an engine that names it in `sizes`.
"""

import os
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import convolt
from benchmarks.host import gpu_ms
from benchmarks.measure import export
from benchmarks.report import new_parser, report
from benchmarks.yolo11 import Yolo11nOfAnySize

SHAPES = [(1, 3, 640, 640), (1, 3, 384, 640), (1, 3, 736, 1280), (1, 3, 224, 352)]


def measure(folder: Path) -> dict[str, object]:
    torch.manual_seed(0)
    large = torch.zeros(1, 3, 2048, 2048)  # which `export` leaves open
    model = export(Yolo11nOfAnySize().eval(), large, folder / "model.onnx")
    os.environ["CONVOLT_CACHE"] = str(folder / "first")
    started = time.perf_counter()
    file = convolt.compile(model).to_bytes()
    results: dict[str, object] = {"build_s": round(time.perf_counter() - started, 1)}

    os.environ["CONVOLT_CACHE"] = str(cache := folder / "second")
    engine, inputs, rows = convolt.load(file), [np.random.default_rng(0).random(x, np.float32) for x in SHAPES], []
    for x in inputs:
        started = time.perf_counter()
        engine(x)
        rows.append({"size": x.shape[2:], "first_call_s": round(time.perf_counter() - started, 2)})
    results["kernels_compiled_for_calls"] = len(list(cache.rglob("*.image")))

    os.environ["CONVOLT_CACHE"] = str(folder / "first")
    named = convolt.compile(model, sizes=SHAPES)
    for row, x in zip(rows, inputs, strict=True):
        row |= {"gpu_ms": round(gpu_ms(engine, x), 3), "named_gpu_ms": round(gpu_ms(named, x), 3)}
    return results | {"sizes": rows}


def main() -> None:
    args = new_parser(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        report(args, measure(Path(folder)))


if __name__ == "__main__":
    main()
