"""The most that this GPU does with each instruction of the older tiers: python -m benchmarks.ceilings [-o FILE]"""

import ctypes
import statistics
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.report import new_parser, report
from convolt.base.target import Target
from convolt.compiler.nvrtc import FIRST_WITH_OWN_CACHE, library_for
from convolt.runtime import Device
from convolt.runtime.cuda.driver import cuda

# Each kernel, and the multiply-adds of a warp in one step of one chain.
PRODUCTS = {
    "mma_k16": 16 * 8 * 16,
    "mma_k8": 16 * 8 * 8,
    "mma_fp16_sums": 16 * 8 * 16,
    "mma_int8": 16 * 8 * 32,
    "fma_fp32": 32 * 4,
    "dp4a": 32 * 4 * 4,
}
_CHAINS, _THREADS, _BLOCKS_A_MULTIPROCESSOR = 8, 256, 4
_TRIAL_STEPS, _MS_A_RUN, _RUNS = 4096, 20, 9


def compiled(target: Target) -> bytes:
    source = Path(__file__).with_suffix(".cu")
    options = [f"-arch={target.name}", "-std=c++17", "-default-device", f"-DCHAINS={_CHAINS}"]
    nvrtc = library_for(target)
    options += ["--no-cache"] * (nvrtc.version >= FIRST_WITH_OWN_CACHE)
    is_compiled, log, cubin, _ = nvrtc.compile(source.name, {source.name: source.read_text()}, options)
    if not is_compiled:
        raise SystemExit(log)
    return cubin


def measure(gpu: Device) -> dict[str, float]:
    """In 10^12 operations a second, two to a multiply-add."""
    module, blocks = cuda.cuModuleLoadData(compiled(gpu.target())), _BLOCKS_A_MULTIPROCESSOR * gpu.sm_count
    noise = np.random.default_rng(0).normal(0, 0.3, 12 * _THREADS).astype(np.float16)
    seeds, result = (int(cuda.cuMemAlloc(noise.nbytes)) for _ in range(2))
    cuda.cuMemcpyHtoD(seeds, noise, noise.nbytes)

    def rate(name: str) -> float:
        kernel = cuda.cuModuleGetFunction(module, name.encode())

        def launch(steps: int) -> None:
            arguments = (seeds, result, steps), (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int)
            cuda.cuLaunchKernel(kernel, blocks, 1, 1, _THREADS, 1, 1, 0, 0, arguments, 0)

        steps = _TRIAL_STEPS * max(1, round(_MS_A_RUN / _median_ms(lambda: launch(_TRIAL_STEPS))))
        operations = 2 * PRODUCTS[name] * steps * _CHAINS * blocks * _THREADS // 32
        return round(operations / _median_ms(lambda: launch(steps)) / 1e9, 1)

    return {name: rate(name) for name in PRODUCTS}


def _median_ms(launch: Callable[[], None]) -> float:
    events = [cuda.cuEventCreate(0) for _ in range(_RUNS + 1)]
    for event in events:  # the first launch is not timed
        launch()
        cuda.cuEventRecord(event, 0)
    cuda.cuEventSynchronize(events[-1])
    return statistics.median(map(cuda.cuEventElapsedTime, events, events[1:]))


def main() -> None:
    args, gpu = new_parser(__doc__).parse_args(), Device()
    with gpu:
        report(args, {"tflops": measure(gpu)})


if __name__ == "__main__":
    main()
