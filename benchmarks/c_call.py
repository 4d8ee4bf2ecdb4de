"""The host-to-host time of a C call on reversi-b8, beside its GPU time: python -m benchmarks.c_call [-o FILE]"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import convolt
from benchmarks.report import new_parser, report
from convolt.cli.checkup.reversi import reversi_network
from convolt.runtime import Device, GpuArray, Stream, milliseconds

_CAPI = Path(__file__).parents[1] / "capi"
_SHAPE = (8, 8, 8, 8)


def _build_caller(folder: Path) -> Path:
    def run(*command: object) -> None:
        subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)

    run("cmake", "-S", _CAPI, "-B", folder)
    run("cmake", "--build", folder, "--parallel")
    linking = f"-L{folder}", "-lconvolt", f"-Wl,-rpath,{folder}"
    run("cc", "-O2", f"-I{_CAPI}/include", Path(__file__).with_suffix(".c"), *linking, "-o", folder / "c_call")
    return folder / "c_call"


def _gpu_microseconds(engine: convolt.Engine, boards: Any, device: Device) -> float:
    run, stream = engine.bind(GpuArray.from_numpy(device, boards)), Stream(device)
    return 1000 * milliseconds(lambda: run(stream=stream), device, stream)


def _rebuild_seconds(folder: Path) -> float:
    """`convolt build` with its kernels in the cache. Julia's `refit!` is this, and then the C refit."""
    onnx.save(reversi_network(), folder / "new.onnx")
    build = ["build", f"{folder}/new.onnx", "-o", f"{folder}/new.engine", "--shape", "x".join(map(str, _SHAPE))]
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "convolt", *build], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def measure(folder: Path, calls: int) -> dict[str, Any]:
    device, engine = Device(), convolt.compile(reversi_network(), _SHAPE, device="cuda")
    engine.save(folder / "reversi.engine")
    boards = np.random.default_rng(0).integers(0, 2, _SHAPE).astype(np.float32)
    outputs = b"".join(output.tobytes() for output in engine(boards))
    command = [str(_build_caller(folder)), str(folder / "reversi.engine"), str(calls)]
    answer = subprocess.run(command, input=boards.tobytes(), stdout=subprocess.PIPE, check=True).stdout
    refit, *times = np.frombuffer(answer, np.float64, offset=len(outputs))
    times = times[calls // 5 :]  # the first calls warm up
    gpu = _gpu_microseconds(engine, boards, device)
    return {
        "workload": "reversi-b8, float32 in and out",
        "same_bits_as_python": answer.startswith(outputs),
        "calls": len(times),
        "gpu_us": round(gpu, 1),
        "c_call_us": round(float(np.median(times)), 1),
        "c_call_p99_us": round(float(np.percentile(times, 99)), 1),
        "overhead_us": round(float(np.median(times)) - gpu, 1),
        "c_refit_ms": round(refit / 1000, 1),
        "rebuild_s": round(_rebuild_seconds(folder), 2),
    }


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--calls", type=int, default=10_000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        report(args, measure(Path(folder), args.calls))


if __name__ == "__main__":
    main()
